"""cuDNN's pointwise modes that are more than one step of arithmetic."""

from ..dtypes import I32, promote
from ..op import NATURAL, NUMBER, Param, one_of
from ..tensor import Tensor
from .base import CompositeOp


class ActivationOp(CompositeOp):
    """An activation of `source`, or with `loss` that times the activation's derivative at `source`.

    `relu` is `lower + slope * (x - lower)` below `lower`, and stops at `upper`. `beta` multiplies the argument of
    `softplus` and that of `silu`'s sigmoid, and is `elu`'s alpha.

        cudnn.activation(%x, loss = %dy) {mode = "relu", slope = 0.01}
    """

    name = "cudnn.activation"
    ports = ("source",)
    optional_ports = ("loss",)
    mode = Param(one_of(["relu", "elu", "softplus", "silu", "sigmoid", "tanh", "gelu", "gelu_tanh"]))
    lower = Param(NUMBER, 0.0)
    upper = Param(NUMBER.optional(), None)
    slope = Param(NUMBER, 0.0)
    beta = Param(NUMBER, 1.0)

    def infer(self, *operands: Tensor) -> Tensor:
        own = {"relu": {"lower", "upper", "slope"}, **{mode: {"beta"} for mode in ("elu", "softplus", "silu")}}
        for name in self.params.keys() - {"mode"} - own.get(self.mode, set()):
            self.require(False, f"'{name}' means nothing to {self.mode}")
        self.require(self.mode != "softplus" or self.beta != 0, "softplus needs a 'beta' other than 0")
        return Tensor(self.broadcast(operands), promote(*(operand.dtype for operand in operands)))


class PositionOp(CompositeOp):
    """The position along `axis` of each element of `source`. `cudnn.gen_index(%scores) {axis = 3}`"""

    name = "cudnn.gen_index"
    ports = ("source",)
    axis = Param(NATURAL)

    def infer(self, *operands: Tensor) -> Tensor:
        self.require_axes([self.axis], operands[0].rank)
        return Tensor(operands[0].shape, I32)
