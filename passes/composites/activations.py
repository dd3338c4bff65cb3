"""Activations and their derivatives as pointwise ops."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, promote

_TANH_SLOPE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def position(b: GraphBuilder, op: cudnn.PositionOp) -> SSAValue:
    return b.iota(op.output.shape[op.axis], op.axis, op.output.rank)


def activation(b: GraphBuilder, op: cudnn.ActivationOp) -> SSAValue:
    wide = promote(F32, op.output.dtype, *(operand.dtype for operand in op.inputs))
    x = b.cast(op.operands[0], wide)
    if (loss := op.port("loss")) is None:
        return _value(b, op, x)
    if op.mode == "relu":
        return _relu_gradient(b, op, x, b.cast(loss, wide))
    return b.pointwise("mul", loss, _derivative(b, op, x))


def _relu_gradient(b: GraphBuilder, op: cudnn.ActivationOp, x: SSAValue, loss: SSAValue) -> SSAValue:
    """It selects, so a clipped element gives 0 whatever its loss. NaN lies beyond neither clip."""
    f = b.pointwise
    passed = f("where", f("le", x, op.lower), f("mul", loss, op.slope) if op.slope else 0.0, loss)
    return passed if op.upper is None else f("where", f("ge", x, op.upper), 0.0, passed)


def _value(b: GraphBuilder, op: cudnn.ActivationOp, x: SSAValue) -> SSAValue:
    f = b.pointwise
    match op.mode:
        case "relu":
            y = f("maximum", x, op.lower)
            if op.slope:
                below = f("minimum", f("sub", x, op.lower), 0.0)
                y = f("add", y, f("mul", below, op.slope))
            return y if op.upper is None else f("minimum", y, op.upper)
        case "elu":
            return f("where", f("gt", x, 0.0), x, f("mul", f("expm1", x), op.beta))
        case "softplus":
            scaled = f("mul", x, op.beta)
            rest = f("log1p", f("exp", f("neg", f("abs", scaled))))  # in this form nothing overflows
            return f("div", f("add", f("relu", scaled), rest), op.beta)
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
            probability = f("mul", f("add", f("erf", f("mul", x, math.sqrt(0.5))), 1.0), 0.5)
            return f("add", probability, f("mul", x, density))
        case _:  # x * sigmoid(u), where u is twice the tanh's argument
            line = f("mul", x, 2 * _TANH_SLOPE)
            cube = f("mul", f("mul", f("mul", x, x), _TANH_CUBIC), line)
            u, x_times_slope = f("add", line, cube), f("add", line, f("mul", cube, 3.0))
            return f("add", f("sigmoid", u), f("mul", x_times_slope, logistic_slope(u)))
