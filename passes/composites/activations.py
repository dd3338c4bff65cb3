"""Activations and their derivatives as pointwise ops."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, accumulator

_TANH_SLOPE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def position(b: GraphBuilder, op: cudnn.PositionOp) -> SSAValue:
    return b.iota(op.output.shape[op.axis], op.axis, op.output.rank)


def activation(b: GraphBuilder, op: cudnn.ActivationOp) -> SSAValue:
    dtype = op.inputs[0].dtype
    wide = accumulator(dtype) if dtype.kind == "float" else F32
    x = b.cast(op.operands[0], wide)
    if (loss := op.port("loss")) is None:
        return _value(b, op, x)
    if op.mode != "relu":
        return b.pointwise("mul", loss, _derivative(b, op, x))
    below = b.pointwise("mul", loss, op.slope, compute=wide) if op.slope else 0.0
    passed = b.pointwise("where", b.pointwise("gt", x, op.lower), loss, below, compute=wide)
    return passed if op.upper is None else b.pointwise("where", b.pointwise("lt", x, op.upper), passed, 0.0)


def _value(b: GraphBuilder, op: cudnn.ActivationOp, x: SSAValue) -> SSAValue:
    f = b.pointwise
    match op.mode:
        case "relu":
            y = f("maximum", x, op.lower)
            y = f("add", y, f("mul", f("minimum", f("sub", x, op.lower), 0.0), op.slope)) if op.slope else y
            return y if op.upper is None else f("minimum", y, op.upper)
        case "elu":
            return f("where", f("gt", x, 0.0), x, f("mul", f("expm1", x), op.beta))
        case "softplus":
            scaled = f("mul", x, op.beta)
            return f("div", f("add", f("relu", scaled), f("log1p", f("exp", f("neg", f("abs", scaled))))), op.beta)
        case "silu":
            return f("mul", x, f("sigmoid", f("mul", x, op.beta)))
        case mode:
            return f(mode, x)


def _derivative(b: GraphBuilder, op: cudnn.ActivationOp, x: SSAValue) -> SSAValue:
    f = b.pointwise

    def logistic_slope(u: SSAValue) -> SSAValue:
        return f("mul", f("sigmoid", u), f("sigmoid", f("neg", u)))

    match op.mode:
        case "elu":
            return f("where", f("gt", x, 0.0), 1.0, f("mul", f("exp", x), op.beta))
        case "softplus":
            return f("sigmoid", f("mul", x, op.beta))
        case "sigmoid":
            return logistic_slope(x)
        case "tanh":
            return f("mul", logistic_slope(f("mul", x, 2.0)), 4.0)
        case "silu":
            scaled = f("mul", x, op.beta)
            return f("add", f("sigmoid", scaled), f("mul", scaled, logistic_slope(scaled)))
        case "gelu":
            density = f("mul", f("exp", f("mul", f("mul", x, x), -0.5)), 1 / math.sqrt(2 * math.pi))
            return f("add", f("mul", f("add", f("erf", f("mul", x, math.sqrt(0.5))), 1.0), 0.5), f("mul", x, density))
        case _:  # x * sigmoid(u), where u is twice the tanh's argument
            line = f("mul", x, 2 * _TANH_SLOPE)
            cube = f("mul", f("mul", f("mul", x, x), _TANH_CUBIC), line)
            u = f("add", line, cube)
            return f("add", f("sigmoid", u), f("mul", f("add", line, f("mul", cube, 3.0)), logistic_slope(u)))
