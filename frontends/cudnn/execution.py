"""From a variant pack to a launch."""

import ctypes
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...runtime.direct import DirectCall, span_of
from ...runtime.errors import ArgumentError, RunError
from ...runtime.program import Binding, Call, Json
from . import buffers
from .description import Tensor
from .enums import data_type
from .plans import Plan

_CALLS_KEPT = 1024
_NUMBER_FORMATS = {"float32": "f", "float64": "d", "float16": "e", "int32": "i", "int64": "q"}


@dataclass(frozen=True)
class Slot:
    """A tensor that a call provides."""

    uid: int
    name: str
    is_ragged: bool = False
    is_boolean: bool = False
    default: float | None = None

    @staticmethod
    def of(tensor: Tensor) -> "Slot":
        is_boolean = tensor.data_type is data_type.BOOLEAN
        return Slot(tensor.uid, tensor.name, tensor.ragged_offset is not None, is_boolean, tensor.pass_by_value)


class Runner:
    """Buffers are checked when their addresses are first seen together, so a repeated call costs one lookup."""

    def __init__(self, plan: Plan, slots: Sequence[Slot], keys: Sequence[Tensor], bound: Mapping[int, Any]) -> None:
        """`keys` are the slots' tensors, if at hand. `bound` holds the arrays that a call may leave out, by uid."""
        self._plan, self._slots, binding = plan, slots, plan.build()
        self._tensors: list[Json] = [*binding.arguments, *binding.outputs]
        self._workspace_bytes, gpu = binding.memory, plan.machine.gpu
        self._direct = gpu and DirectCall(binding, gpu.index, {n for n, slot in enumerate(slots) if slot.is_ragged})
        names = Counter(slot.name for slot in slots)
        self._positions: dict[Any, int] = {slot.name: n for n, slot in enumerate(slots) if names[slot.name] == 1}
        self._positions |= {slot.uid: n for n, slot in enumerate(slots)} | {key: n for n, key in enumerate(keys)}
        self._defaults = [
            bound.get(slot.uid) if slot.default is None else self._number(n, slot.default)
            for n, slot in enumerate(slots)
        ]
        self._staging: dict[tuple[int, ...], frozenset[int]] = {}

    def __call__(self, pack: Mapping[Any, Any], workspace: Any, stream: int) -> None:
        arrays, positions = self._defaults.copy(), self._positions
        for key, array in pack.items():
            position = positions.get(key)
            if position is None:  # a tensor of the graph that this one was serialized from, or one that is not needed
                position = positions.get(getattr(key, "uid", None))
            if position is not None:
                arrays[position] = array
        arrays.append(workspace)
        try:
            key = tuple([array.data_ptr() for array in arrays])
        except AttributeError:
            key = tuple([self._address(position, arrays) for position in range(len(arrays))])
        if (staged := self._staging.get(key)) is None and (staged := self._check(key, arrays)) is None:
            self._run_on_cpu(arrays[:-1])
        elif staged:
            self._direct.run_staged(key[:-1], key[-1], stream, staged)  # pyright: ignore[reportOptionalMemberAccess]
        else:
            self._direct.run(key, stream)  # pyright: ignore[reportOptionalMemberAccess]

    def _number(self, position: int, value: float) -> "_HostNumber":
        tensor = self._tensors[position]
        if not tensor.get("by_value") or tensor["dtype"] not in _NUMBER_FORMATS:
            raise ArgumentError(f"{self._slots[position].name!r} needs an array or an address, not a number")
        code = _NUMBER_FORMATS[tensor["dtype"]]
        return _HostNumber(struct.pack(code, int(value) if code in "iq" else value), tensor["dtype"])

    def _address(self, position: int, arrays: list[Any]) -> int:
        array = arrays[position]
        if isinstance(array, float):
            array = arrays[position] = self._number(position, array)
        if array is None or isinstance(array, int):
            return array or 0
        if hasattr(array, "data_ptr"):
            return array.data_ptr()
        if not hasattr(array, "__dlpack__"):
            name = repr(self._slots[position].name) if position < len(self._slots) else "the workspace"
            raise ArgumentError(f"{name} needs a DLPack object or an address, not {type(array).__name__}")
        return buffers.describe(array).address

    def _check(self, key: tuple[int, ...], arrays: list[Any]) -> frozenset[int] | None:
        """What must be staged, or None if the tensors are on the CPU."""
        if missing := [
            f"{slot.name!r} (uid {slot.uid})" for slot, array in zip(self._slots, arrays, strict=False) if array is None
        ]:
            raise ArgumentError(f"the variant pack lacks {', '.join(missing)}")
        on_host = {self._check_array(*each) for each in zip(self._slots, self._tensors, arrays, key, strict=False)} - {
            None
        }
        if on_host == {True}:
            return None
        if len(on_host) > 1:
            raise ArgumentError("some tensors are on the CPU and some on a GPU; only those passed by value may differ")
        if self._direct is None:
            raise RunError(f"the plan was built for {self._plan.machine.target.arch}, and no such GPU is here")
        if self._workspace_bytes and arrays[-1] is not None and not isinstance(arrays[-1], int):
            room = buffers.describe(arrays[-1])
            if room.on_host or room.bytes < self._workspace_bytes:
                raise ArgumentError(
                    f"the workspace must be {self._workspace_bytes} bytes on the GPU, and is {room.bytes}"
                )
        if len(self._staging) >= _CALLS_KEPT:
            self._staging.clear()
        return self._staging.setdefault(key, self._direct.to_stage(key[:-1], key[-1]))

    @staticmethod
    def _check_array(slot: Slot, tensor: Json, array: Any, address: int) -> bool | None:
        """Whether it is on the host, or None if it is passed by value. As in Frontend, its own shape does not count."""
        needed = 0 if slot.is_ragged else span_of(tensor)
        if isinstance(array, int):
            if slot.is_boolean:
                raise ArgumentError(
                    f"{slot.name!r} takes a byte an element, not a bit; to pass an address, declare it BYTE_BOOLEAN"
                )
            if needed and address < 4096:
                raise ArgumentError(
                    f"{slot.name!r} got the integer {address}, which is no address; pass a number as a float"
                )
        elif not isinstance(array, _HostNumber):
            buffer = buffers.describe(array)
            if buffer.bytes < needed:
                raise ArgumentError(f"{slot.name!r} reaches over {needed} bytes, and its array has {buffer.bytes}")
            if tensor.get("by_value") and not buffer.on_host:
                raise ArgumentError(f"{slot.name!r} is passed by value, so its array must be on the CPU")
            return None if tensor.get("by_value") else buffer.on_host
        return None if tensor.get("by_value") else False

    def _run_on_cpu(self, arrays: list[Any]) -> None:
        import torch

        from ...lowering import reference

        def to_the_end(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.as_strided([buffers.describe(tensor).bytes // tensor.element_size()], [1])

        def memory(array: Any) -> torch.Tensor:
            if isinstance(array, _HostNumber):
                return torch.frombuffer(bytearray(array.content), dtype=getattr(torch, array.dtype))
            return array.detach() if isinstance(array, torch.Tensor) else torch.from_dlpack(array)

        binding, lowered = Binding(self._plan.lowered.plan, ()), self._plan.lowered
        binding.choose(reference.cpu_launchers(lowered.module))
        given, count = [memory(array) for array in arrays], len(binding.arguments)
        owners = [*(to_the_end(tensor).clone() for tensor in given[:count]), *given[count:]]  # outputs may share memory
        owners.append(torch.full([binding.memory], 0xFF, dtype=torch.uint8))
        for launcher in binding.launchers:
            launcher.run(Call((), owners, 0, 0))


class _HostNumber:
    def __init__(self, content: bytes, dtype: str) -> None:
        self.content, self.dtype = ctypes.create_string_buffer(content, len(content)), dtype

    def data_ptr(self) -> int:
        return ctypes.addressof(self.content)
