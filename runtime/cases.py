"""A small call of one kernel with the reference's answer, as plain data. It is judged without PyTorch.

    sizes      the kernel's
    sm_count   so few that each block takes several tiles
    buffers    each has a "dtype" and a "count". An output has its "answer", deflated and in base 64, and says if
               the kernel "spoils_gaps". An input has a "palette" of bit patterns to draw from, is "by_value" or not,
               and may be a matrix that "repeats" as [row stride, rows, columns]

A kernel for which no case could be made has only the reason, as "missing".
"""

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from .program import Json

_PERIOD = 8191
_TOLERANCES = {"float8_e4m3fn": 2**-3, "float8_e5m2": 2**-2}
_TOLERANCE = 2**-6
"""The factors' sums are exact, so this only leaves room for a fast function, and for one rounding to 16 bits."""


def content(buffer: Json, number: int) -> np.ndarray:
    """The bits that a buffer starts with. An output has all of them set, which is NaN. Stored cases rely on it."""
    bits = np.dtype(f"u{buffer['bytes']}")
    if "answer" in buffer:
        return np.full(buffer["count"], np.iinfo(bits).max, bits)
    stride, *period = buffer.get("repeats") or (_PERIOD, 1, _PERIOD)
    drawn = np.random.RandomState(number).choice(np.array(buffer["palette"], bits), period)  # a frozen stream
    return np.resize(drawn[:, np.arange(stride) % period[1]], buffer["count"])


def packed(answer: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(answer.tobytes())).decode()


def _numbers(bits: np.ndarray, dtype: str) -> np.ndarray | None:
    """For floats, up to a factor."""
    wide = bits.astype(np.uint32)
    match dtype:
        case "bfloat16":
            return (wide << 16).view(np.float32)
        case "float8_e5m2":
            return (wide << 8).astype(np.uint16).view(np.float16)
        case "float8_e4m3fn":
            moved = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).astype(np.uint16).view(np.float16)
            return np.where(wide & 0x7F == 0x7F, np.nan, moved)
        case _:
            return bits.view(dtype) if dtype.startswith("float") else None


def difference(case: Json, outcomes: Sequence[np.ndarray]) -> str | None:
    """How the buffers after a call differ from the answer."""
    for number, (buffer, bits) in enumerate(zip(case["buffers"], outcomes, strict=True)):
        if "answer" not in buffer:
            continue
        answer = np.frombuffer(zlib.decompress(base64.b64decode(buffer["answer"])), bits.dtype)
        agrees = bits == answer
        got, wanted = (_numbers(each, buffer["dtype"]) for each in (bits, answer))
        if got is not None and wanted is not None:
            wanted, tolerance = wanted.astype(np.float64), _TOLERANCES.get(buffer["dtype"], _TOLERANCE)
            finite = np.abs(wanted[np.isfinite(wanted)])
            typical = np.median(finite[finite > 0]) if finite.any() else 0
            agrees = np.isclose(got.astype(np.float64), wanted, tolerance, _TOLERANCE * typical, equal_nan=True)
        agrees |= (answer == np.iinfo(answer.dtype).max) & buffer["spoils_gaps"]
        if not agrees.all():
            return f"it gave a wrong result, in {np.count_nonzero(~agrees)} elements of buffer {number}"
    return None
