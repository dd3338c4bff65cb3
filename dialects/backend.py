"""Level 3 for cuDNN: one op per backend descriptor, with cuDNN's own names, so that the runtime only transcribes.

Descriptor and attribute names drop their `CUDNN_BACKEND_`, `_DESCRIPTOR` and `CUDNN_ATTR_<descriptor>_` affixes.
"""

from typing import ClassVar

from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition

from .dispatch import CalleeOp
from .dtypes import BF16, BOOL, F16, F32, F64, I32
from .op import FLAG, NATURAL, NUMBER, POSITIVE, SIZE, TEXT, Op, Param, one_of

DATA_TYPES = {F32: "FLOAT", F64: "DOUBLE", F16: "HALF", BF16: "BFLOAT16", I32: "INT32", BOOL: "BOOLEAN"}
_DATA_TYPE = one_of(DATA_TYPES.values())

POINTWISE_MODES = {
    "add": "ADD", "sub": "SUB", "mul": "MUL", "div": "DIV", "neg": "NEG", "abs": "ABS", "exp": "EXP",
    "relu": "RELU_FWD", "tanh": "TANH_FWD", "sigmoid": "SIGMOID_FWD", "silu": "SWISH_FWD", "gelu": "GELU_FWD",
    "gelu_tanh": "GELU_APPROX_TANH_FWD",
}  # fmt: skip
"""The graph's modes that cuDNN may fuse, and its names for them."""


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
    """Unique ids below the graph's `buffers` are the call's buffers. A tensor with a `value` is passed by value."""

    name = "backend.tensor"
    unique_id = Param(NATURAL)
    data_type = Param(_DATA_TYPE)
    dimensions = Param(SIZE.tuple())
    strides = Param(SIZE.tuple())
    byte_alignment = Param(POSITIVE)
    is_virtual = Param(FLAG, False)
    value = Param(NUMBER.optional(), None)

    def check(self) -> None:
        super().check()
        self.require(1 <= len(self.dimensions) == len(self.strides) <= 8, "has 1 to 8 dimensions, each with a stride")
        self.require(self.value is None or not self.is_virtual, "a virtual tensor has no value")
        self.require(self.value is None or self.data_type == "FLOAT", "values are FLOAT")


class MatmulOp(DescriptorOp):
    name = "backend.matmul"
    comp_type = Param(_DATA_TYPE)


class PointwiseOp(DescriptorOp):
    name = "backend.pointwise"
    mode = Param(one_of([*POINTWISE_MODES.values(), "LOG", "GEN_INDEX", "CMP_GE", "BINARY_SELECT"]))
    math_prec = Param(_DATA_TYPE)
    nan_propagation = Param(one_of(["PROPAGATE_NAN"]).optional(), None)
    axis = Param(NATURAL.optional(), None)


class ReductionOp(DescriptorOp):
    name = "backend.reduction"
    operator = Param(one_of(["ADD", "MAX"]))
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


class OperationOp(DescriptorOp):
    """A node of the operation graph. Tensors are its edges."""


class MatmulOperationOp(OperationOp):
    name = "backend.operation_matmul"
    ports = ("desc", "adesc", "bdesc", "cdesc")
    refers_to: ClassVar = {"desc": MatmulOp}


class PointwiseOperationOp(OperationOp):
    name = "backend.operation_pointwise"
    ports = ("pw_descriptor", "xdesc", "ydesc")
    optional_ports = ("bdesc", "tdesc")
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
    errata = Param(TEXT.tuple().tuple(), ())
    """[first version, first version after, source] of each range of cuDNN that gets this graph wrong."""

    @property
    def buffer_count(self) -> int:
        return self.buffers

    def check(self) -> None:
        tensors = [op for op in self.block.ops if isinstance(op, TensorOp)]
        self.require(len({tensor.unique_id for tensor in tensors}) == len(tensors), "unique ids must be unique")
        real = sorted(tensor.unique_id for tensor in tensors if not tensor.is_virtual and tensor.value is None)
        self.require(
            len(real) == self.buffers and real == list(range(len(real))),
            f"the tensors in memory must be numbered 0 to {self.buffers - 1}",
        )
        self.require(all(len(erratum) == 3 for erratum in self.errata), "an erratum is two versions and a source")
        self.require(any(isinstance(op, OperationOp) for op in self.block.ops), "has no operation")


BACKEND = Dialect(
    "backend",
    [
        *(GraphOp, TensorOp, MatmulOp, PointwiseOp, ReductionOp, ConvolutionOp, ResampleOp),
        *(MatmulOperationOp, PointwiseOperationOp, ReductionOperationOp, ConvolutionOperationOp, ResampleOperationOp),
    ],
    [DescriptorType],
)
