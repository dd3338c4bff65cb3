"""8-bit floats to and from f32, in integer arithmetic that every GPU has."""

import math
from typing import TYPE_CHECKING

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects import scalar
from ...dialects.dtypes import F8E4M3, DType, saturation_range

if TYPE_CHECKING:
    from .scalars import Scalars

_F32_FRACTION, _F32_BIAS = 23, 127
_F32_EXPONENT = 0xFF << _F32_FRACTION
_SIGN, _SIGN_SHIFT = 0x80, 24
_NAN, _E5M2_INFINITY = 0x7F, 0x7C


def _format(dtype: DType) -> tuple[int, int]:
    """How many bits of f32's fraction it lacks, and its exponent's bias."""
    return (_F32_FRACTION - 3, 7) if dtype == F8E4M3 else (_F32_FRACTION - 2, 15)


def _as_bits(s: "Scalars", value: SSAValue) -> SSAValue:
    return s.op("bitcast", value, to=builtin.i32)


def _as_float(s: "Scalars", bits: SSAValue) -> SSAValue:
    return s.op("bitcast", bits, to=builtin.f32)


def decode(s: "Scalars", stored: SSAValue, dtype: DType) -> SSAValue:
    """The bits go to f32's places, and a product mends the exponent, of subnormal numbers too."""
    lacking, bias = _format(dtype)
    bits = s.op("extui", stored, to=builtin.i32)
    magnitude, sign = s.op("andi", bits, _SIGN - 1), s.op("shli", s.op("andi", bits, _SIGN), _SIGN_SHIFT)
    moved = s.op("ori", s.op("shli", magnitude, lacking), sign)
    number = s.op("mulf", _as_float(s, moved), 2.0 ** (_F32_BIAS - bias))
    is_special = s.compare("ge", magnitude, _NAN if dtype == F8E4M3 else _E5M2_INFINITY)
    return s.select(is_special, _as_float(s, s.op("ori", moved, _F32_EXPONENT)), number)


def finite(s: "Scalars", value: SSAValue, dtype: DType) -> SSAValue:
    """Infinity becomes the largest number, and NaN stays."""
    lowest, highest = saturation_range(dtype)
    return s.op("minimumf", s.op("maximumf", value, lowest), highest)


def encode(s: "Scalars", value: SSAValue, dtype: DType) -> SSAValue:
    """To the nearest, with ties to even. What is too large becomes the largest, but e5m2 keeps infinity."""
    if s.converts_float8:
        bits = s.add(scalar.NarrowOp.make([value], [builtin.i8], dtype=dtype))
        is_infinite = s.compare("eq", s.op("absf", value), math.inf)
        return bits if dtype == F8E4M3 else s.select(is_infinite, s.op("addi", bits, 1), bits)
    lacking, bias = _format(dtype)
    size = s.op("minimumf", s.op("absf", value), saturation_range(dtype)[1])
    least_normal = (_F32_BIAS + 1 - bias) << _F32_FRACTION
    exponent = s.op("maxsi", s.op("andi", _as_bits(s, size), _F32_EXPONENT), least_normal)
    # Adding a power of two whose last place is the format's own makes the hardware round.
    power = _as_float(s, s.op("addi", exponent, lacking << _F32_FRACTION))
    rounded = s.op("subf", s.op("addf", size, power), power)
    rebiased = s.op("mulf", rounded, 2.0 ** (bias - _F32_BIAS))
    magnitude = s.op("shrsi", _as_bits(s, rebiased), lacking)
    if dtype != F8E4M3:
        magnitude = s.select(s.compare("eq", s.op("absf", value), math.inf), _E5M2_INFINITY, magnitude)
    magnitude = s.select(s.compare("ne", value, value), _NAN, magnitude)
    sign = s.op("andi", s.op("shrsi", _as_bits(s, value), _SIGN_SHIFT), _SIGN)
    return s.op("trunci", s.op("ori", magnitude, sign), to=builtin.i8)
