"""Element types."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, repr=False)
class DType:
    name: str
    torch_name: str
    bytes: int
    kind: Literal["float", "int", "bool", "opaque"]
    """Graph ops do not compute on an opaque type; it can only pass between ATen calls, or be seen as bytes."""

    def __repr__(self) -> str:
        return self.name

    @property
    def is_half(self) -> bool:
        return self.kind == "float" and self.bytes == 2

    @property
    def is_float8(self) -> bool:
        return self.kind == "float" and self.bytes == 1


BOOL = DType("bool", "bool", 1, "bool")
U8 = DType("u8", "uint8", 1, "int")
I8 = DType("i8", "int8", 1, "int")
I16 = DType("i16", "int16", 2, "int")
I32 = DType("i32", "int32", 4, "int")
I64 = DType("i64", "int64", 8, "int")
F8E4M3 = DType("f8e4m3", "float8_e4m3fn", 1, "float")
F8E5M2 = DType("f8e5m2", "float8_e5m2", 1, "float")
F16 = DType("f16", "float16", 2, "float")
BF16 = DType("bf16", "bfloat16", 2, "float")
F32 = DType("f32", "float32", 4, "float")
F64 = DType("f64", "float64", 8, "float")
F8E8M0 = DType("f8e8m0", "float8_e8m0fnu", 1, "opaque")
F4E2M1X2 = DType("f4e2m1x2", "float4_e2m1fn_x2", 1, "opaque")

_RANKED = (BOOL, U8, I8, I16, I32, I64, F8E4M3, F8E5M2, F16, BF16, F32, F64)
_OPAQUE = (
    F8E8M0,
    F4E2M1X2,
    DType("u16", "uint16", 2, "opaque"),
    DType("u32", "uint32", 4, "opaque"),
    DType("u64", "uint64", 8, "opaque"),
    DType("c64", "complex64", 8, "opaque"),
    DType("c128", "complex128", 16, "opaque"),
)
DTYPES = {dtype.name: dtype for dtype in (*_RANKED, *_OPAQUE)}


def promote(*dtypes: DType) -> DType:
    """The narrowest type in which all of these can be computed together."""
    widest = max(dtypes, key=_RANKED.index)
    if widest == BF16 and F16 in dtypes:
        return F32
    if widest == F8E5M2 and F8E4M3 in dtypes:
        return F16
    return I16 if widest == I8 and U8 in dtypes else widest


def accumulator(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is carried out."""
    return F32 if dtype.is_half or dtype.is_float8 else dtype


def widest_accumulator(source: DType, result: DType) -> DType:
    return accumulator(max(source, result, key=lambda dtype: dtype.bytes))


def saturation_range(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of an integer or an 8-bit float."""
    if dtype.is_float8:
        return (-448.0, 448.0) if dtype == F8E4M3 else (-57344.0, 57344.0)
    count = 2 ** (8 * dtype.bytes)
    return (0, count - 1) if dtype == U8 else (-count // 2, count // 2 - 1)
