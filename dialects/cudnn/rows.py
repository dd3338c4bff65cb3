"""Ops that reduce along some axes. A row is the set of elements that differ only on those."""

from ..dtypes import I64, DType, accumulator
from ..op import FLAG, NATURAL, NUMBER, POSITIVE, TEXT, Param, one_of
from ..tensor import Tensor
from .base import CompositeOp, TensorOp

_MODES = ("sum", "prod", "max", "min", "argmax", "argmin", "logsumexp")


class RowOp(TensorOp):
    ports = ("source",)
    converts = True
    axes = Param(NATURAL.tuple())
    refusals = Param(TEXT.tuple(), ())
    """Why cuDNN did not take the composite op that this one was part of."""

    def infer(self, *operands: Tensor) -> Tensor:
        source = operands[0]
        self.require_axes(self.axes, source.rank)
        self.require(source.dtype.kind == "float", f"needs a float tensor, not {source}")
        for name, operand in zip(self.given_ports, operands[1:], strict=True):
            self.require_stretches(name, operand, source.shape)
        return Tensor(source.shape, source.dtype)


class ReduceOp(RowOp):
    """The reduced axes stay, with size 1. An index is that of the first best element, and NaN is the best.

    cudnn.reduce(%x) {axes = [1], mode = "sum"}
    """

    name = "cudnn.reduce"
    mode = Param(one_of([*_MODES, "mean"]))

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        self.require_axes(self.axes, source.rank)
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(source.shape))
        return Tensor(shape, _reduced_dtype(self, self.mode, source, self.axes))


class ReducePartsOp(CompositeOp):
    """Reduces each run of `length` elements along `axis`, or else all of them, into 32 bits or more.

    This is the form that a GEMM's epilogue takes. The last run may be short, and an index counts along the whole axis.

        cudnn.reduce_parts(%x) {axis = 1, mode = "max", length = 256}
    """

    name = "cudnn.reduce_parts"
    ports = ("source",)
    converts = False
    axis = Param(NATURAL)
    mode = Param(one_of(_MODES))
    length = Param(POSITIVE.optional(), None)

    def infer(self, *operands: Tensor) -> Tensor:
        (source,), axis = operands, self.axis
        self.require_axes([axis], source.rank)
        parts = (source.shape[axis] + (self.length - 1)) // self.length if self.length else 1
        dtype = _reduced_dtype(self, self.mode, source, (axis,))
        self.require(source.dtype.kind == "float" or source.dtype.bytes >= 4, f"needs 32-bit integers, not {source}")
        return Tensor((*source.shape[:axis], parts, *source.shape[axis + 1 :]), accumulator(dtype))


def _reduced_dtype(op: TensorOp, mode: str, source: Tensor, axes: tuple[int, ...]) -> DType:
    op.require(source.dtype.kind != "bool", f"needs numbers; cast {source} first")
    op.require(
        mode not in ("mean", "logsumexp") or source.dtype.kind == "float", f"a {mode} needs floats, not {source}"
    )
    if mode.endswith(("max", "min")):
        op.require(all(source.shape[axis] != 0 for axis in axes), f"an empty row has no {mode}")
    op.require(not mode.startswith("arg") or len(axes) == 1, f"{mode} takes one axis")
    return I64 if mode.startswith("arg") else source.dtype


class SoftmaxOp(RowOp):
    """`cudnn.softmax(%x) {axes = [1]}`. A row of -inf gives NaN, or zeros if `safe`."""

    name = "cudnn.softmax"
    log = Param(FLAG, False)
    safe = Param(FLAG, False)

    def infer(self, *operands: Tensor) -> Tensor:
        self.require(not (self.log and self.safe), "'log' and 'safe' exclude each other")
        return super().infer(*operands)


class NormOp(RowOp):
    optional_ports = ("scale", "bias")
    epsilon = Param(NUMBER)


class LayerNormOp(NormOp):
    """`cudnn.layer_norm(%x, scale = %g, bias = %b) {axes = [1], epsilon = 1.0e-05}`"""

    name = "cudnn.layer_norm"


class RmsNormOp(NormOp):
    """`cudnn.rms_norm(%x, scale = %g) {axes = [1], epsilon = 1.0e-06}`"""

    name = "cudnn.rms_norm"
