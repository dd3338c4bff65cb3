"""Level 1, the graph: pure tensor ops. It says what is computed, and leaves engines and inner layouts open."""

from xdsl.ir import Dialect

from ..syntax import ValueAttr
from ..tensor import SizeType, TensorType
from .base import TensorOp
from .contractions import ConvOp, MatmulOp, PoolOp, ProductOp, SdpaOp, WindowOp
from .elementwise import ConcatenateOp, ConstantOp, GatherOp, IotaOp, PadOp, PointwiseOp, ScatterOp
from .graph import AliasOp, AtenOp, FunctionOp, GraphOp, OutputOp, ReturnOp, SizeOp, WriteOp, function_of
from .rows import LayerNormOp, NormOp, ReduceOp, RmsNormOp, RowOp, SoftmaxOp
from .views import BijectiveViewOp, BroadcastOp, PermuteOp, ReshapeOp, SliceOp, ViewOp

__all__ = [
    "CUDNN", "AliasOp", "AtenOp", "BijectiveViewOp", "BroadcastOp", "ConcatenateOp", "ConstantOp", "ConvOp",
    "FunctionOp", "GatherOp", "GraphOp", "IotaOp", "LayerNormOp", "MatmulOp", "NormOp", "OutputOp", "PadOp",
    "PermuteOp", "PointwiseOp", "PoolOp", "ProductOp", "ReduceOp", "ReshapeOp", "ReturnOp", "RmsNormOp", "RowOp",
    "ScatterOp", "SdpaOp", "SizeOp", "SliceOp", "SoftmaxOp", "TensorOp", "ViewOp", "WindowOp", "WriteOp", "function_of",
]  # fmt: skip

CUDNN = Dialect(
    "cudnn",
    [
        *(GraphOp, ReturnOp, SizeOp, OutputOp, AliasOp, WriteOp, AtenOp),
        *(ReshapeOp, PermuteOp, BroadcastOp, SliceOp),
        *(PointwiseOp, ConstantOp, IotaOp, ConcatenateOp, PadOp, GatherOp, ScatterOp),
        *(ReduceOp, SoftmaxOp, LayerNormOp, RmsNormOp),
        *(MatmulOp, ConvOp, PoolOp, SdpaOp),
    ],
    [TensorType, SizeType, ValueAttr],
)
