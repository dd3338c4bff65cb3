"""How Frontend's JSON spells values, and the checked reading of one object's fields."""

import ctypes
import json
import math
import re
import struct
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple, NoReturn, TypeVar

from ...dialects.errors import InvalidError

SINGLE_FIELDS = {
    *("relu_lower_clip", "relu_upper_clip", "relu_lower_clip_slope", "swish_beta", "elu_alpha", "softplus_beta"),
    *("attn_scale_value", "dropout_probability", "rescale_threshold", "output_scale"),
}
"""Attributes that Frontend holds as float32, and writes as eight hexadecimal digits."""
DOUBLE_FIELDS = {"padding_value", "bernoulli_probability"}

SCALAR_CODES = {"INT64": "q", "INT32": "i", "HALF": "e", "FLOAT": "f", "DOUBLE": "d", "BFLOAT16": "f"}
"""The types of scalars with their `struct` codes, in the order of `pass_by_value`'s index."""


def to_bits(value: float, scalar_type: str = "FLOAT") -> str:
    code = SCALAR_CODES[scalar_type]
    bits = struct.pack(f">{code}", ctypes.c_float(value).value if code == "f" else value)  # C overflows to infinity
    return bits.hex().upper()[: 4 if scalar_type == "BFLOAT16" else None]


def from_bits(digits: str, scalar_type: str = "FLOAT") -> float:
    padded = digits + "0000" if scalar_type == "BFLOAT16" else digits
    return struct.unpack(f">{SCALAR_CODES[scalar_type]}", bytes.fromhex(padded))[0]


def as_double(value: float) -> float | str:
    """JSON has no number for an infinity or a NaN."""
    return value if math.isfinite(value) else to_bits(value)


class Kind(NamedTuple):
    wording: str
    accepts: Callable[[Any], object]


def bits_of(scalar_type: str) -> Kind:
    count = len(to_bits(0, scalar_type))
    digits = re.compile(f"[0-9A-Fa-f]{{{count}}}")
    return Kind(f"{count} hexadecimal digits", lambda value: type(value) is str and digits.fullmatch(value))


def one_of(*names: str) -> Kind:
    return Kind(f"one of {', '.join(map(json.dumps, names))}", lambda value: value in names)


def _is_plain(value: Any, depth: int = 2) -> bool:
    if type(value) is list:
        return depth > 0 and all(item is None or _is_plain(item, depth - 1) for item in value)
    return any(kind.accepts(value) for kind in (FLAG, NUMBER, TEXT))


FLAG = Kind("true or false", lambda value: type(value) is bool)
INTEGER = Kind("a 64-bit integer", lambda value: type(value) is int and -(2**63) <= value < 2**63)
NUMBER = Kind("a number", lambda value: type(value) is float or INTEGER.accepts(value))
TEXT = Kind("a string", lambda value: type(value) is str and not re.search("[\ud800-\udfff]", value))
LIST = Kind("a list", lambda value: type(value) is list)
OBJECT = Kind("an object", lambda value: type(value) is dict and all(map(TEXT.accepts, value)))
INTEGERS = Kind("a list of integers", lambda value: type(value) is list and all(map(INTEGER.accepts, value)))
PLAIN = Kind("a number, a flag, a name or a list of them", _is_plain)
_SINGLE = bits_of("FLOAT")
_REAL = Kind(f"a number or {_SINGLE.wording}", lambda value: NUMBER.accepts(value) or _SINGLE.accepts(value))

_Member = TypeVar("_Member", bound=Enum)


def shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


class Fields:
    """One JSON object. `where` leads each of its errors."""

    def __init__(self, values: Any, where: str) -> None:
        if not OBJECT.accepts(values):
            raise InvalidError(f"{where}: must be an object, not {shown(values)}")
        self.values: dict[str, Any] = values
        self.where = where

    def refuse(self, key: str, rule: str) -> NoReturn:
        raise InvalidError(f"{self.where}: {key!r} {rule}")

    def expect(self, *keys: str) -> None:
        for key in keys:
            if key not in self.values:
                self.refuse(key, "is missing")

    def required(self, key: str, kind: Kind) -> Any:
        self.expect(key)
        if not kind.accepts(value := self.values[key]):
            self.refuse(key, f"must be {kind.wording}, not {shown(value)}")
        return value

    def optional(self, key: str, kind: Kind, default: Any = None) -> Any:
        return default if self.values.get(key) is None else self.required(key, kind)

    def real(self, key: str) -> float:
        value = self.required(key, _REAL)
        return from_bits(value) if isinstance(value, str) else value

    def member(self, key: str, enumeration: type[_Member]) -> _Member | None:
        name = self.optional(key, one_of(*dict.fromkeys(["NOT_SET", *enumeration.__members__])), "NOT_SET")
        return None if name == "NOT_SET" else enumeration[name]

    def inner(self, key: str) -> "Fields":
        """Frontend writes null for an empty object."""
        return Fields(self.optional(key, OBJECT, {}), f"{self.where}: {key}")
