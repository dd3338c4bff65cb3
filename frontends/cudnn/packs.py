"""A variant pack's arrays: which tensor each is for, where it lies, and whether it fits."""

import ctypes
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ...runtime.direct import span_of
from ...runtime.errors import ArgumentError
from ...runtime.program import Json
from . import buffers

_NUMBER_FORMATS = {"float32": "f", "float64": "d", "float16": "e", "int32": "i", "int64": "q"}
_LOWEST_ADDRESS = 4096


@dataclass(frozen=True)
class Slot:
    """A tensor that a call provides."""

    uid: int
    name: str
    is_ragged: bool = False
    is_bit_mask: bool = False
    """Whether Frontend would pack its booleans, eight to a byte."""
    default: float | None = None


class HostNumber:
    def __init__(self, content: bytes, dtype: str) -> None:
        self.content, self.dtype = ctypes.create_string_buffer(content, len(content)), dtype

    def data_ptr(self) -> int:
        return ctypes.addressof(self.content)


class Signature:
    """The slots of one plan. `keys` are further names for uids, and `bound` the arrays that a call may leave out."""

    def __init__(
        self, slots: Sequence[Slot], tensors: Sequence[Json], keys: Mapping[Any, int], bound: Mapping[int, Any]
    ) -> None:
        self.slots, self.tensors = slots, tensors
        names, by_uid = Counter(slot.name for slot in slots), {slot.uid: n for n, slot in enumerate(slots)}
        self._positions: dict[Any, int] = {slot.name: n for n, slot in enumerate(slots) if names[slot.name] == 1}
        self._positions |= by_uid | {key: by_uid[uid] for key, uid in keys.items() if uid in by_uid}
        self._defaults = [
            bound.get(slot.uid) if slot.default is None else self._number(n, slot.default)
            for n, slot in enumerate(slots)
        ]

    def arrays(self, pack: Mapping[Any, Any]) -> list[Any]:
        """In the slots' order, with None for each that is missing."""
        arrays, positions = self._defaults.copy(), self._positions
        for key, array in pack.items():
            position = positions.get(key)
            if position is None:  # a tensor of the graph that this one was serialized from, or one that is not needed
                position = positions.get(getattr(key, "uid", None))
            if position is not None:
                arrays[position] = array
        return arrays

    def _number(self, position: int, value: float) -> HostNumber:
        tensor = self.tensors[position] if position < len(self.tensors) else {}
        if not tensor.get("by_value") or tensor["dtype"] not in _NUMBER_FORMATS:
            raise ArgumentError(f"{self._name(position)} needs an array or an address, not a number")
        code = _NUMBER_FORMATS[tensor["dtype"]]
        return HostNumber(struct.pack(code, int(value) if code in "iq" else value), tensor["dtype"])

    def _name(self, position: int) -> str:
        return repr(self.slots[position].name) if position < len(self.slots) else "the workspace"

    def address(self, position: int, arrays: list[Any]) -> int:
        """A number is replaced by memory that holds it."""
        array: Any = arrays[position]
        if array is None or type(array) is int:
            return array or 0
        if isinstance(array, Real) and not isinstance(array, Integral):
            arrays[position] = self._number(position, float(array))
        array = arrays[position]
        if hasattr(array, "data_ptr"):
            return array.data_ptr()
        if not hasattr(array, "__dlpack__"):
            raise ArgumentError(
                f"{self._name(position)} needs a DLPack object or an address, not {type(array).__name__}"
            )
        return buffers.describe(array).address

    def are_on_host(self, arrays: Sequence[Any], packs_booleans: bool) -> bool:
        """Raises unless each array fits its slot. As in Frontend, an array's own shape and dtype do not count."""
        given = list(zip(self.slots, self.tensors, arrays, strict=False))
        if missing := [f"{slot.name!r} (uid {slot.uid})" for slot, _, array in given if array is None]:
            raise ArgumentError(f"the variant pack lacks {', '.join(missing)}")
        places = {_is_on_host(*each, packs_booleans) for each in given} - {None}
        if len(places) > 1:
            raise ArgumentError("some tensors are on the CPU and some on a GPU; only those passed by value may differ")
        return places == {True}


def _is_on_host(slot: Slot, tensor: Json, array: Any, packs_booleans: bool) -> bool | None:
    """None for one that is passed by value."""
    needed, by_value = 0 if slot.is_ragged else span_of(tensor), tensor.get("by_value")
    needed = -(-needed // 8) if slot.is_bit_mask and packs_booleans else needed
    if isinstance(array, HostNumber):
        return None
    buffer = None if isinstance(array, int) else buffers.describe(array)
    if slot.is_bit_mask and not packs_booleans and not (buffer and buffer.is_boolean):
        raise ArgumentError(
            f"only cuDNN packs {slot.name!r} into bits, and this plan is another; pass an array of bool"
        )
    if buffer is None:
        if needed and array < _LOWEST_ADDRESS:
            raise ArgumentError(f"{slot.name!r} got the integer {array}, which is no address; pass a number as a float")
        return None if by_value else False
    if buffer.bytes < needed:
        raise ArgumentError(f"{slot.name!r} reaches over {needed} bytes, and its array has {buffer.bytes}")
    if by_value and not buffer.on_host:
        raise ArgumentError(f"{slot.name!r} is passed by value, so its array must be on the CPU")
    return None if by_value else buffer.on_host
