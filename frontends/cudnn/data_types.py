"""Frontend's data types as the graph dialect's, and other libraries' as Frontend's."""

from typing import Any

from ...dialects import dtypes
from .enums import data_type

DTYPES = {
    data_type.FLOAT: dtypes.F32,
    data_type.DOUBLE: dtypes.F64,
    data_type.HALF: dtypes.F16,
    data_type.BFLOAT16: dtypes.BF16,
    data_type.FP8_E4M3: dtypes.F8E4M3,
    data_type.FP8_E5M2: dtypes.F8E5M2,
    data_type.INT8: dtypes.I8,
    data_type.UINT8: dtypes.U8,
    data_type.INT32: dtypes.I32,
    data_type.INT64: dtypes.I64,
    data_type.BOOLEAN: dtypes.BOOL,
    data_type.BYTE_BOOLEAN: dtypes.BOOL,
    data_type.FAST_FLOAT_FOR_FP8: dtypes.F32,
}
"""The types that ops compute on. `encodings` reads and writes a few more."""

FRONTEND_TYPES = {dtype: own for own, dtype in reversed(DTYPES.items())}

TORCH_NAMES = {own: dtype.torch_name for own, dtype in DTYPES.items()} | {
    data_type.FP8_E8M0: "float8_e8m0fnu",
    data_type.FP4_E2M1: "float4_e2m1fn_x2",
    data_type.UINT32: "uint32",
}
_BY_NAME = {name: own for own, name in reversed(TORCH_NAMES.items())}


def as_data_type(given: Any) -> data_type | None:
    """Takes a `data_type`, or a dtype of torch, NumPy, JAX or DLPack. Unset is None."""
    if given is None or isinstance(given, data_type):
        return None if given is data_type.NOT_SET else given
    if (found := _BY_NAME.get(getattr(given, "__name__", str(given)).removeprefix("torch."))) is None:
        raise TypeError(f"{given!r} is no cudnn.data_type, and no dtype that has one")
    return found
