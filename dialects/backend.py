"""Level 3 for cuDNN: one op per backend descriptor, with cuDNN's own names, so that the runtime only transcribes.

Descriptor and attribute names drop their `CUDNN_BACKEND_`, `_DESCRIPTOR` and `CUDNN_ATTR_<descriptor>_` affixes.
"""

from typing import ClassVar

from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition

from .dispatch import KNOBS, CalleeOp
from .dtypes import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, I64, U8
from .op import FLAG, NATURAL, NUMBER, POSITIVE, SIZE, Kind, Op, Param, one_of
from .sizes import Expr, Size

DATA_TYPES = {
    F32: "FLOAT", F64: "DOUBLE", F16: "HALF", BF16: "BFLOAT16", F8E4M3: "FP8_E4M3", F8E5M2: "FP8_E5M2",
    I8: "INT8", U8: "UINT8", I32: "INT32", I64: "INT64", BOOL: "BOOLEAN",
}  # fmt: skip
_DATA_TYPE = one_of(DATA_TYPES.values())

ACTIVATIONS = {
    "relu": "RELU", "tanh": "TANH", "sigmoid": "SIGMOID", "silu": "SWISH", "gelu": "GELU",
    "gelu_tanh": "GELU_APPROX_TANH", "elu": "ELU", "softplus": "SOFTPLUS",
}  # fmt: skip
POINTWISE_MODES = {
    **{mode: mode.upper() for mode in ("add", "sub", "mul", "div", "pow", "neg", "abs", "exp", "log", "sqrt", "rsqrt")},
    **{mode: mode.upper() for mode in ("sin", "cos", "tan", "erf", "floor", "ceil")},
    **{mode: f"CMP_{mode.upper()}" for mode in ("eq", "lt", "le", "gt", "ge")},
    **{mode: f"{name}_FWD" for mode, name in ACTIVATIONS.items()},
    **{
        "ne": "CMP_NEQ",
        "maximum": "MAX",
        "minimum": "MIN",
        "fmax": "MAX",
        "fmin": "MIN",
        "fmod": "MOD",
        "cast": "IDENTITY",
        "where": "BINARY_SELECT",
    },
    **{"bitwise_and": "LOGICAL_AND", "bitwise_or": "LOGICAL_OR", "bitwise_not": "LOGICAL_NOT"},
}
"""cuDNN's names for the graph's modes. It has the bitwise ones on bool alone."""
REDUCTIONS = {"sum": "ADD", "prod": "MUL", "min": "MIN", "max": "MAX", "mean": "AVG", "amax": "AMAX"}
NORMS = {kind: f"{kind.upper()}_NORM" for kind in ("layer", "rms", "instance", "batch", "ada_layer")}


@irdl_attr_definition
class DescriptorType(ParametrizedAttribute, TypeAttribute):
    name = "backend.descriptor"


class DescriptorOp(Op):
    """Operands are the attributes whose values are descriptors, and parameters are all others."""

    refers_to: ClassVar[dict[str, type["DescriptorOp"]]] = {}
    """The ports that take something other than a tensor."""

    def check(self) -> None:
        self.require(isinstance(self.result.type, DescriptorType), "returns a !backend.descriptor")
        for name, operand in zip((*self.ports, *self.given_ports), self.operands, strict=True):
            kind = self.refers_to.get(name, TensorOp)
            self.require(isinstance(operand.owner, kind), f"'{name}' must be a {kind.name}")


class TensorOp(DescriptorOp):
    """Unique ids below the graph's `buffers` are the call's buffers.

    The runtime supplies the others that are not virtual: a `value` from the host, a `table` of floats on the device, or
    so many bytes of `workspace`.
    """

    name = "backend.tensor"
    optional_ports = ("ragged_offset_desc",)
    unique_id = Param(NATURAL)
    data_type = Param(_DATA_TYPE)
    dimensions = Param(SIZE.tuple())
    strides = Param(SIZE.tuple())
    byte_alignment = Param(POSITIVE)
    is_virtual = Param(FLAG, False)
    is_by_value = Param(FLAG, False)
    value = Param(Kind[float | Size]("a number", lambda v: isinstance(v, int | float | Expr)).optional(), None)
    table = Param(NUMBER.tuple(), ())
    workspace = Param(SIZE, 0)

    @property
    def is_buffer(self) -> bool:
        return not (self.is_virtual or self.table) and self.value is None and self.workspace == 0

    def check(self) -> None:
        super().check()
        self.require(1 <= len(self.dimensions) == len(self.strides) <= 8, "has 1 to 8 dimensions, each with a stride")
        self.require(self.value is None or not self.is_virtual, "a virtual tensor has no value")
        self.require(self.value is None or self.data_type in ("FLOAT", "INT32"), "values are FLOAT or INT32")


class MatmulOp(DescriptorOp):
    name = "backend.matmul"
    comp_type = Param(_DATA_TYPE)


class PointwiseOp(DescriptorOp):
    name = "backend.pointwise"
    mode = Param(one_of([*POINTWISE_MODES.values(), *(f"{name}_BWD" for name in ACTIVATIONS.values()), "GEN_INDEX"]))
    math_prec = Param(_DATA_TYPE)
    nan_propagation = Param(one_of(["PROPAGATE_NAN"]).optional(), None)
    axis = Param(NATURAL.optional(), None)
    relu_lower_clip = Param(NUMBER.optional(), None)
    relu_upper_clip = Param(NUMBER.optional(), None)
    relu_lower_clip_slope = Param(NUMBER.optional(), None)
    elu_alpha = Param(NUMBER.optional(), None)
    softplus_beta = Param(NUMBER.optional(), None)
    swish_beta = Param(NUMBER.optional(), None)


class ReductionOp(DescriptorOp):
    name = "backend.reduction"
    operator = Param(one_of(REDUCTIONS.values()))
    comp_type = Param(_DATA_TYPE)


class ConvolutionOp(DescriptorOp):
    name = "backend.convolution"
    comp_type = Param(_DATA_TYPE)
    conv_mode = Param(one_of(["CROSS_CORRELATION"]))
    spatial_dims = Param(POSITIVE)
    pre_paddings = Param(NATURAL.tuple())
    post_paddings = Param(NATURAL.tuple())
    dilations = Param(POSITIVE.tuple())
    filter_strides = Param(POSITIVE.tuple())


class ResampleOp(DescriptorOp):
    name = "backend.resample"
    mode = Param(one_of(["MAXPOOL", "AVGPOOL_INCLUDE_PADDING", "AVGPOOL_EXCLUDE_PADDING"]))
    comp_type = Param(_DATA_TYPE)
    nan_propagation = Param(one_of(["PROPAGATE_NAN"]))
    padding_mode = Param(one_of(["ZERO_PAD", "NEG_INF_PAD"]))
    spatial_dims = Param(POSITIVE)
    window_dims = Param(POSITIVE.tuple())
    pre_paddings = Param(NATURAL.tuple())
    post_paddings = Param(NATURAL.tuple())
    strides = Param(POSITIVE.tuple())


class RngOp(DescriptorOp):
    name = "backend.rng"
    distribution = Param(one_of(["BERNOULLI"]))
    bernoulli_dist_probability = Param(NUMBER)


class OperationOp(DescriptorOp):
    """A node of the operation graph. Tensors are its edges."""


class MatmulOperationOp(OperationOp):
    name = "backend.operation_matmul"
    ports = ("desc", "adesc", "bdesc", "cdesc")
    optional_ports = ("gemm_m_override_desc", "gemm_n_override_desc", "gemm_k_override_desc")
    refers_to: ClassVar = {"desc": MatmulOp}


class PointwiseOperationOp(OperationOp):
    name = "backend.operation_pointwise"
    ports = ("pw_descriptor", "xdesc")
    optional_ports = ("bdesc", "tdesc", "ydesc", "dydesc", "dxdesc")
    refers_to: ClassVar = {"pw_descriptor": PointwiseOp}


class ReductionOperationOp(OperationOp):
    name = "backend.operation_reduction"
    ports = ("desc", "xdesc", "ydesc")
    refers_to: ClassVar = {"desc": ReductionOp}


class ConvolutionOperationOp(OperationOp):
    name = "backend.operation_convolution_forward"
    ports = ("conv_desc", "x", "w", "y")
    refers_to: ClassVar = {"conv_desc": ConvolutionOp}
    alpha = Param(NUMBER)
    beta = Param(NUMBER)


class ConvolutionDataOperationOp(ConvolutionOperationOp):
    name = "backend.operation_convolution_backward_data"
    ports = ("conv_desc", "dy", "w", "dx")


class ConvolutionFilterOperationOp(ConvolutionOperationOp):
    name = "backend.operation_convolution_backward_filter"
    ports = ("conv_desc", "x", "dy", "dw")


class NormOperationOp(OperationOp):
    name = "backend.operation_norm_forward"
    ports = ("xdesc", "epsilon_desc", "ydesc")
    optional_ports = (
        *("scale_desc", "bias_desc", "exp_avg_factor_desc", "input_running_mean_desc", "input_running_var_desc"),
        *("mean_desc", "inv_variance_desc", "output_running_mean_desc", "output_running_var_desc"),
    )
    mode = Param(one_of(NORMS.values()))
    phase = Param(one_of(["INFERENCE", "TRAINING"]))


class NormBackwardOperationOp(OperationOp):
    name = "backend.operation_norm_backward"
    ports = ("dydesc", "xdesc", "inv_variance_desc", "dxdesc")
    optional_ports = ("mean_desc", "scale_desc", "dscale_desc", "dbias_desc")
    mode = Param(one_of(NORMS.values()))


class GroupedMatmulOperationOp(OperationOp):
    name = "backend.operation_moe_grouped_matmul"
    ports = ("token_desc", "weight_desc", "first_token_offset_desc", "output_desc")
    optional_ports = ("token_index_desc", "token_ks_desc")
    mode = Param(one_of(["NONE", "GATHER", "SCATTER"]))
    math_prec = Param(_DATA_TYPE)
    top_k = Param(POSITIVE.optional(), None)


class SdpaOperationOp(OperationOp):
    name = "backend.operation_sdpa_fwd"
    ports = ("qdesc", "kdesc", "vdesc", "odesc")
    optional_ports = (
        "statsdesc",
        "scaledesc",
        "block_mask_desc",
        "page_table_kdesc",
        "page_table_vdesc",
        "seq_len_qdesc",
        "seq_len_kvdesc",
    )


class PagedLoadOperationOp(OperationOp):
    name = "backend.operation_paged_cache_load"
    ports = ("container_desc", "sequence_desc", "page_table_desc", "ydesc")


class ReshapeOperationOp(OperationOp):
    name = "backend.operation_reshape"
    ports = ("xdesc", "ydesc")


class RngOperationOp(OperationOp):
    name = "backend.operation_rng"
    ports = ("desc", "seed", "offset_desc", "ydesc")
    refers_to: ClassVar = {"desc": RngOp}


class ResampleOperationOp(OperationOp):
    name = "backend.operation_resample_fwd"
    ports = ("desc", "xdesc", "ydesc")
    refers_to: ClassVar = {"desc": ResampleOp}
    alpha = Param(NUMBER)
    beta = Param(NUMBER)


class GraphOp(CalleeOp):
    """An operation graph. Its tensors' sizes may use the function's symbols, so it is planned once for each shape."""

    name = "backend.graph"
    region_names = ("body",)
    buffers = Param(POSITIVE)
    exact_f32 = Param(FLAG, False)
    """Rules out engines that round f32 operands to TF32."""
    errata = Param(Kind[str | int]("a string or an id", lambda v: isinstance(v, str | int)).tuple().tuple(), ())
    """[first version, first version after, source] of each range of cuDNN that gets this graph wrong.

    Any further entry is the id of an engine, and then only those engines are wrong.
    """
    knobs = Param(KNOBS, ())
    """An `ENGINE` and its knobs, by cuDNN's names, in place of those that the heuristics would choose."""

    @property
    def buffer_count(self) -> int:
        return self.buffers

    def check(self) -> None:
        tensors = [op for op in self.block.ops if isinstance(op, TensorOp)]
        self.require(len({tensor.unique_id for tensor in tensors}) == len(tensors), "unique ids must be unique")
        real = sorted(tensor.unique_id for tensor in tensors if tensor.is_buffer)
        self.require(
            len(real) == self.buffers and real == list(range(len(real))),
            f"the tensors in memory must be numbered 0 to {self.buffers - 1}",
        )
        self.require(all(len(erratum) >= 3 for erratum in self.errata), "an erratum is two versions and a source")
        self.require(any(isinstance(op, OperationOp) for op in self.block.ops), "has no operation")


BACKEND = Dialect(
    "backend",
    [
        *(GraphOp, TensorOp, MatmulOp, PointwiseOp, ReductionOp, ConvolutionOp, ResampleOp, RngOp),
        *(MatmulOperationOp, PointwiseOperationOp, ReductionOperationOp, ConvolutionOperationOp, ResampleOperationOp),
        *(ConvolutionDataOperationOp, ConvolutionFilterOperationOp, NormOperationOp, NormBackwardOperationOp),
        *(GroupedMatmulOperationOp, SdpaOperationOp, PagedLoadOperationOp, ReshapeOperationOp, RngOperationOp),
    ],
    [DescriptorType],
)
