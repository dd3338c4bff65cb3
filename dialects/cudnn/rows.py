"""Ops that reduce along some axes. A row is the set of elements that differ only on those."""

from ..op import FLAG, NATURAL, NUMBER, TEXT, Param, one_of
from ..tensor import Tensor
from .base import TensorOp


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
    """The reduced axes stay, with size 1. `cudnn.reduce(%x) {axes = [1], mode = "sum"}`"""

    name = "cudnn.reduce"
    mode = Param(one_of(["sum", "mean", "prod", "max", "min"]))

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        self.require_axes(self.axes, source.rank)
        self.require(source.dtype.kind != "bool", f"needs numbers; cast {source} first")
        self.require(self.mode != "mean" or source.dtype.kind == "float", f"a mean needs floats, not {source}")
        if self.mode in ("max", "min"):
            self.require(all(source.shape[axis] != 0 for axis in self.axes), f"an empty row has no {self.mode}")
        return Tensor(tuple(1 if axis in self.axes else size for axis, size in enumerate(source.shape)), source.dtype)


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
