"""8-bit floats to and from f32, in integer arithmetic that every GPU has."""

from typing import TYPE_CHECKING

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects.dtypes import F8E4M3, DType, saturation_range

if TYPE_CHECKING:
    from .scalars import Scalars

_F32_FRACTION, _F32_BIAS = 23, 127
_NAN, _E5M2_INFINITY = 0x7F, 0x7C


def _format(dtype: DType) -> tuple[int, int]:
    """How many bits of f32's fraction it lacks, and its exponent's bias."""
    return (_F32_FRACTION - 3, 7) if dtype == F8E4M3 else (_F32_FRACTION - 2, 15)


def decode(s: "Scalars", stored: SSAValue, dtype: DType) -> SSAValue:
    """The bits go to f32's places, and a product mends the exponent, of subnormal numbers too."""
    lacking, bias = _format(dtype)
    bits = s.op("extui", stored, to=builtin.i32)
    magnitude, sign = s.op("andi", bits, 0x7F), s.op("shli", s.op("andi", bits, 0x80), 24)
    moved = s.op("ori", s.op("shli", magnitude, lacking), sign)
    value = s.op("mulf", s.op("bitcast", moved, to=builtin.f32), 2.0 ** (_F32_BIAS - bias))
    special = s.op("bitcast", s.op("ori", moved, 0xFF << _F32_FRACTION), to=builtin.f32)
    return s.select(s.compare("ge", magnitude, _NAN if dtype == F8E4M3 else _E5M2_INFINITY), special, value)


def encode(s: "Scalars", value: SSAValue, dtype: DType) -> SSAValue:
    """To the nearest, with ties to even. What is too large becomes the largest, but e5m2 keeps infinity."""
    lacking, bias = _format(dtype)
    size = s.op("minimumf", s.op("absf", value), saturation_range(dtype)[1])
    # Adding a power of two whose last place is the format's own makes the hardware round.
    exponent = s.op(
        "maxsi",
        s.op("andi", s.op("bitcast", size, to=builtin.i32), 0xFF << _F32_FRACTION),
        (_F32_BIAS + 1 - bias) << _F32_FRACTION,
    )
    magic = s.op("bitcast", s.op("addi", exponent, lacking << _F32_FRACTION), to=builtin.f32)
    rounded = s.op("mulf", s.op("subf", s.op("addf", size, magic), magic), 2.0 ** (bias - _F32_BIAS))
    bits = s.op("shrsi", s.op("bitcast", rounded, to=builtin.i32), lacking)
    if dtype != F8E4M3:
        bits = s.select(s.compare("eq", s.op("absf", value), float("inf")), _E5M2_INFINITY, bits)
    bits = s.select(s.compare("ne", value, value), _NAN, bits)
    sign = s.op("andi", s.op("shrsi", s.op("bitcast", value, to=builtin.i32), 24), 0x80)
    return s.op("trunci", s.op("ori", bits, sign), to=builtin.i8)
