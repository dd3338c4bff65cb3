"""Level 1, the graph: pure tensor ops. It says what is computed, and leaves engines and inner layouts open."""

from xdsl.ir import Dialect

from ..syntax import ValueAttr
from ..tensor import SizeType, TensorType
from .activations import ActivationOp, PositionOp
from .attention import AttentionOp, SdpaBackwardOp, SdpaOp
from .base import CompositeOp, TensorOp
from .contractions import (
    AnyMatmul,
    AnyProduct,
    ConvDataGradientOp,
    ConvFilterGradientOp,
    ConvGradientOp,
    ConvOp,
    GroupedMatmulOp,
    MatmulOp,
    PoolOp,
    ProductOp,
    ScaledMatmulOp,
    WindowOp,
)
from .elementwise import (
    ByValueOp,
    ConcatenateOp,
    ConstantOp,
    ExchangeOp,
    GatherOp,
    IotaOp,
    PadOp,
    PointwiseOp,
    ScatterOp,
)
from .graph import AliasOp, AtenOp, FunctionOp, GraphOp, OutputOp, ReturnOp, SizeOp, WriteOp, function_of
from .norms import NormalizationOp, NormalizeBackwardOp, NormalizeOp
from .ordering import BinsOp, DistributeOp, HistogramOp, OrderingOp, OrdinalOp, ScanOp, SortOp
from .rows import LayerNormOp, NormOp, ReduceOp, ReducePartsOp, RmsNormOp, RowOp, SoftmaxOp
from .views import BijectiveViewOp, BroadcastOp, PermuteOp, ReinterpretOp, ReshapeOp, SliceOp, ViewOp

__all__ = [
    "CUDNN", "ActivationOp", "AliasOp", "AnyMatmul", "AnyProduct", "AtenOp", "AttentionOp", "BijectiveViewOp", "BinsOp",
    "BroadcastOp", "ByValueOp", "CompositeOp", "ConcatenateOp", "ConstantOp", "ConvDataGradientOp",
    "ConvFilterGradientOp", "ConvGradientOp", "ConvOp", "DistributeOp", "ExchangeOp", "FunctionOp", "GatherOp",
    "GraphOp",
    "GroupedMatmulOp", "HistogramOp", "IotaOp", "LayerNormOp", "MatmulOp", "NormOp", "NormalizationOp",
    "NormalizeBackwardOp", "NormalizeOp", "OrderingOp", "OrdinalOp", "OutputOp", "PadOp", "PermuteOp", "PointwiseOp",
    "PoolOp", "PositionOp", "ProductOp", "ReduceOp", "ReducePartsOp", "ReinterpretOp", "ReshapeOp", "ReturnOp",
    "RmsNormOp", "RowOp", "ScaledMatmulOp", "ScanOp", "ScatterOp", "SdpaBackwardOp", "SdpaOp", "SizeOp", "SliceOp",
    "SoftmaxOp", "SortOp", "TensorOp", "ViewOp", "WindowOp", "WriteOp", "function_of",
]  # fmt: skip

CUDNN = Dialect(
    "cudnn",
    [
        *(GraphOp, ReturnOp, SizeOp, OutputOp, AliasOp, WriteOp, AtenOp),
        *(ReshapeOp, PermuteOp, BroadcastOp, SliceOp, ReinterpretOp),
        *(PointwiseOp, ConstantOp, ByValueOp, IotaOp, ConcatenateOp, PadOp, ExchangeOp, GatherOp, ScatterOp),
        *(ReduceOp, ReducePartsOp, SoftmaxOp, LayerNormOp, RmsNormOp),
        *(SortOp, ScanOp, HistogramOp, DistributeOp, OrdinalOp),
        *(MatmulOp, ScaledMatmulOp, ConvOp, PoolOp),
        *(SdpaOp, SdpaBackwardOp, ConvDataGradientOp, ConvFilterGradientOp, GroupedMatmulOp),
        *(NormalizeOp, NormalizeBackwardOp, ActivationOp, PositionOp),
    ],
    [TensorType, SizeType, ValueAttr],
)
