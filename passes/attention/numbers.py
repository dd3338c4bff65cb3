"""Constants, as their dtypes hold them."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import BF16, BOOL, F16, F32, F64, DType, saturation_range
from ...dialects.sizes import Expr
from ..rewriting import views_above

SIGNIFICAND_BITS = {F16: 11, BF16: 8, F32: 24, F64: 53}
_SMALLEST_EXPONENT = {F16: -13, BF16: -125, F32: -125}


def rounded(number: float, dtype: DType) -> float | None:
    """What a cast makes of the number. None for NaN, and where that is not plain."""
    if math.isnan(number):
        return None
    if dtype == BOOL:
        return float(number != 0)
    if dtype.kind == "int":
        lowest, highest = saturation_range(dtype)
        return float(math.trunc(number)) if max(lowest, -(2**53)) <= number <= min(highest, 2**53) else None
    if dtype not in SIGNIFICAND_BITS:
        return None
    if dtype == F64 or math.isinf(number):
        return number
    step = spacing(number, dtype)
    nearest = round(number / step) * step
    return nearest if abs(nearest) < 2.0 ** (3 - _SMALLEST_EXPONENT[dtype]) else math.copysign(math.inf, number)


def spacing(number: float, dtype: DType) -> float:
    """Between the floats around the number."""
    return 2.0 ** (max(math.frexp(number)[1], _SMALLEST_EXPONENT.get(dtype, -1021)) - SIGNIFICAND_BITS[dtype])


def number_in(value: object) -> float | None:
    """The number that all elements of a constant are."""
    op = views_above(value)[0].owner if isinstance(value, SSAValue) else None
    return rounded(op.value, op.dtype) if isinstance(op, cudnn.ConstantOp) and not isinstance(op.value, Expr) else None


def is_widening(op: object) -> bool:
    """Whether it is a cast of 16-bit floats to f32, which changes no number."""
    if not isinstance(op, cudnn.PointwiseOp) or op.mode != "cast":
        return False
    return op.inputs[0].dtype.is_half and op.output.dtype == F32 and op.compute_dtype in (op.inputs[0].dtype, F32)


def constant_factor(mode: str, operands: tuple[object, ...]) -> tuple[int, float] | None:
    """For a product with a positive number, or a quotient by one: the other operand's position, and the factor."""
    for position in {"mul": (0, 1), "div": (0,)}.get(mode, ()):
        if (number := number_in(operands[1 - position])) and 2**-60 < number < 2**60:
            return position, number if mode == "mul" else 1 / number
    return None
