"""Each pointwise mode in the scalar language. Results of 16 bits use faster forms, whose error their rounding hides."""

import math
from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects.dtypes import BF16, F16, DType
from .scalars import FLOATS, Scalars

LOG2_E = math.log2(math.e)

# Mode: (op on floats, op on integers)
_DIRECT: dict[str, tuple[str, str]] = {
    **{name: (name, "") for name in ("exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "atan2")},
    **{name: (name, "") for name in ("sin", "cos", "tan", "tanh", "erf", "floor", "ceil", "trunc")},
    **{"add": ("addf", "addi"), "sub": ("subf", "subi"), "mul": ("mulf", "muli"), "div": ("divf", "")},
    **{
        "maximum": ("maximumf", "maxsi"),
        "minimum": ("minimumf", "minsi"),
        "pow": ("powf", ""),
        "round": ("roundeven", ""),
    },
    **{"bitwise_and": ("", "andi"), "bitwise_or": ("", "ori"), "bitwise_xor": ("", "xori"), "fmod": ("remf", "remsi")},
    "bitwise_right_shift": ("", "shrsi"),
    **{"fmax": ("maxnumf", "maxsi"), "fmin": ("minnumf", "minsi")},
}

# Minimax fits of log2(Phi(-t)) from the first power of t up. GELU's error is under 3e-6 for bf16 and 2e-7 for f16.
_LOG2_NORMAL_TAIL = {
    BF16: (-1.15071464, -0.460710317, -0.0508073233, 0.0065795877, -0.000392386049),
    F16: (-1.15114391, -0.458908409, -0.0532787628, 0.00802383386, -0.000759716728, 3.2784872e-05),
}
_TAIL_VANISHES = 12.0


def apply_mode(s: Scalars, mode: str, operands: Sequence[SSAValue], result: DType) -> SSAValue:
    x, is_float = operands[0], operands[-1].type in FLOATS
    fast = result.is_half and x.type == builtin.f32
    match mode:
        case _ if mode in _DIRECT:
            return s.op(_DIRECT[mode][not is_float], *operands)
        case "eq" | "ne" | "lt" | "le" | "gt" | "ge":
            return s.compare(mode, *operands)
        case "where":
            return s.select(*operands)
        case "neg":
            return s.op("negf", x) if is_float else s.op("subi", 0, x)
        case "abs":
            return s.op("absf", x) if is_float else s.op("maxsi", x, s.op("subi", 0, x))
        case "relu":
            return s.op("maximumf" if is_float else "maxsi", x, 0)
        case "bitwise_not":
            return s.op("xori", x, -1)
        case "floor_divide":
            return s.floor_divide(*operands)
        case "remainder":
            return s.op("subi", x, s.op("muli", s.floor_divide(*operands), operands[1]))
        case "exp":
            return exp(s, x, fast)
        case "sigmoid":
            return _over_logistic(s, s.constant(1, x.type), x, fast)
        case "silu":
            return _over_logistic(s, x, x, fast)
        case "gelu":
            return _fast_gelu(s, x, result) if fast else _gelu(s, x)
        case "gelu_tanh":
            slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is the logistic function of 2u
            inner = s.op("mulf", x, s.op("fma", s.op("mulf", x, x), 0.044715 * slope, slope))
            return _over_logistic(s, x, inner, fast)
        case _:
            assert mode == "cast", mode
            return x


def exp(s: Scalars, x: SSAValue, fast: bool, sign: int = 1) -> SSAValue:
    if fast:
        return s.op("exp2", s.op("mulf", x, sign * LOG2_E), approximate=True)
    return s.op("exp", x if sign == 1 else s.op("negf", x))


def _over_logistic(s: Scalars, numerator: SSAValue, x: SSAValue, fast: bool) -> SSAValue:
    return s.op("divf", numerator, s.op("addf", exp(s, x, fast, sign=-1), 1), approximate=fast)


def _gelu(s: Scalars, x: SSAValue) -> SSAValue:
    return s.op("mulf", s.op("mulf", x, 0.5), s.op("addf", s.op("erf", s.op("mulf", x, math.sqrt(0.5))), 1))


def _fast_gelu(s: Scalars, x: SSAValue, result: DType) -> SSAValue:
    """`relu(x) - |x| * Phi(-|x|)`: one exponential and no division, and no cancellation in the negative tail."""
    t = s.op("minimumf", s.op("absf", x), _TAIL_VANISHES)
    *lower, highest = (-1.0, *_LOG2_NORMAL_TAIL[result])
    exponent = s.constant(highest, x.type)
    for coefficient in reversed(lower):
        exponent = s.op("fma", exponent, t, coefficient)
    return s.op("fma", s.op("negf", t), s.op("exp2", exponent, approximate=True), s.op("maximumf", x, 0))
