"""From a variant pack to a launch, on the GPU or on the reference executor."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from ...runtime import driver
from ...runtime.direct import DirectCall
from ...runtime.errors import ArgumentError, RunError
from ...runtime.program import Binding, Call
from . import buffers
from .packs import HostNumber, Signature, Slot
from .plans import Plan

_CALLS_KEPT = 1024

Run = Callable[[Mapping[Any, Any], Any, int], None]
"""Takes the variant pack, the workspace and the stream."""


class Runner:
    """Arrays are checked when their addresses are first seen together, so a repeated call costs one lookup."""

    def __init__(self, plan: Plan, slots: Sequence[Slot], keys: Mapping[Any, int], bound: Mapping[int, Any]) -> None:
        self.plan, binding, gpu = plan, plan.build(), plan.machine.gpu
        self.signature = Signature(slots, [*binding.arguments, *binding.outputs], keys, bound)
        self.workspace_bytes = binding.memory
        self._direct = gpu and DirectCall(binding, gpu.index, {n for n, slot in enumerate(slots) if slot.is_ragged})
        self._launches: dict[tuple[int, ...], Callable[[int], None]] = {}

    def run(self, pack: Mapping[Any, Any], workspace: Any, stream: int) -> None:
        arrays = self.signature.arrays(pack)
        arrays.append(workspace)
        try:
            addresses = tuple([array.data_ptr() for array in arrays])
        except AttributeError:
            addresses = tuple([self.signature.address(position, arrays) for position in range(len(arrays))])
        if launch := self._launches.get(addresses):
            launch(stream)
        elif self.signature.are_on_host(arrays, self.plan.lowered.packs_booleans):
            _run_on_cpu(self.plan, arrays[:-1])
        else:
            self._first_launch(addresses, workspace)(stream)

    def _first_launch(self, addresses: tuple[int, ...], workspace: Any) -> Callable[[int], None]:
        if self._direct is None:
            raise RunError(f"the plan was built for {self.plan.machine.target.arch}, and no such GPU is here")
        if self.workspace_bytes and workspace is not None and not isinstance(workspace, int):
            room = buffers.describe(workspace)
            if room.on_host or room.bytes < self.workspace_bytes:
                raise ArgumentError(
                    f"the workspace must be {self.workspace_bytes} bytes on the GPU, and is {room.bytes}"
                )
        if len(self._launches) >= _CALLS_KEPT:
            self._launches.clear()
        return self._launches.setdefault(addresses, self._direct.bound_to(addresses))


def by_kind_of_mask(with_bits: Runner, with_bytes: Callable[[], Runner]) -> Run:
    """An array of bool has a byte for each element, so it gets another plan than the bits that cuDNN would take."""
    masks, with_bytes = [n for n, slot in enumerate(with_bits.signature.slots) if slot.is_bit_mask], cache(with_bytes)

    def run(pack: Mapping[Any, Any], workspace: Any, stream: int) -> None:
        arrays = with_bits.signature.arrays(pack)
        described = [buffers.describe(arrays[n]) for n in masks if hasattr(arrays[n], "__dlpack__")]
        if not any(buffer.is_boolean for buffer in described):
            with_bits.run(pack, workspace, stream)
        elif described[0].on_host or not with_bytes().workspace_bytes:
            with_bytes().run(pack, None, stream)
        else:
            with driver.temporary(with_bytes().workspace_bytes, stream) as own:
                with_bytes().run(pack, own, stream)

    return run


def _run_on_cpu(plan: Plan, arrays: Sequence[Any]) -> None:
    import torch

    from ...lowering import reference

    def as_tensor(array: Any) -> torch.Tensor:
        if isinstance(array, HostNumber):
            return torch.frombuffer(bytearray(array.content), dtype=getattr(torch, array.dtype))
        return array.detach() if isinstance(array, torch.Tensor) else torch.from_dlpack(array)

    def copy_of_memory(tensor: torch.Tensor) -> torch.Tensor:
        """An output may lie in the same memory."""
        return tensor.as_strided([buffers.describe(tensor).bytes // tensor.element_size()], [1]).clone()

    binding = Binding(plan.lowered.plan, ())
    binding.choose(reference.cpu_launchers(plan.lowered.module))
    given, count = [*map(as_tensor, arrays)], len(binding.arguments)
    owners = [
        *map(copy_of_memory, given[:count]),
        *given[count:],
        torch.full([binding.memory], 0xFF, dtype=torch.uint8),
    ]
    for launcher in binding.launchers:
        launcher.run(Call((), owners, 0, 0))
