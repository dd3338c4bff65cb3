"""Calls a plan on addresses, with outputs and workspace that the caller owns. It needs no array library."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from math import prod

from . import driver
from .errors import ArgumentError
from .program import Binding, Call, Json
from .replay import Replayer

_WORKSPACE_ALIGNMENT = 16


def span_of(tensor: Json) -> int:
    """In bytes, from the first element to the end of the last."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor["shape"], tensor["strides"], strict=True))
    return (reach + 1) * tensor["bytes"] if all(tensor["shape"]) else 0


def _in_step(callee: Json, launch: Json, argument: int, output: int) -> bool:
    """Whether the launch reads each element of the one only to write the same element of the other."""
    buffers = launch["buffers"]
    (written, *_), reads = ([n for n, own in enumerate(buffers) if own["base"] == base] for base in (output, argument))
    alike = all(
        buffers[n][part] == buffers[written][part] for n in reads for part in ("shape", "strides", "bytes", "offset")
    )
    if not alike or prod(buffers[written]["shape"]) < max(prod(own["shape"]) for own in buffers):
        return False
    if callee["kind"] == "backend":
        return all("POINTWISE" in entry["type"] or entry["type"] == "TENSOR" for entry in callee["descriptors"])
    return all([read, written] in callee["in_step"] for read in reads)


class DirectCall:
    """Addresses are those of the arguments and then the outputs. The extent of the `ragged` ones is not known."""

    def __init__(self, binding: Binding, device: int, ragged: Collection[int]) -> None:
        self._device, self._ragged, self._workspace_offset = device, ragged, binding.workspace_offset
        self._launch = Replayer(binding.launchers).launch
        self._tensors, self._first_output = [*binding.arguments, *binding.outputs], len(binding.arguments)
        self._spans = [span_of(tensor) for tensor in self._tensors]
        self._hazards = list(self._find_hazards(binding))
        self._on_device = [n for n, tensor in enumerate(self._tensors) if not tensor.get("by_value")]
        self._needs_workspace = binding.memory > 0

    def _find_hazards(self, binding: Binding) -> Iterator[tuple[int, int, bool]]:
        """Each argument that is read after an output may have been written, and whether the two may still coincide."""
        uses = [{buffer["base"] for buffer in launch["buffers"]} for launch in binding.launches]
        last = {base: step for step, used in enumerate(uses) for base in used}
        first = {base: step for step, used in reversed(list(enumerate(uses))) for base in used}
        in_memory = [
            n for n in last if n < len(self._tensors) and n not in self._ragged and not self._tensors[n].get("by_value")
        ]
        for output in (n for n in in_memory if n >= self._first_output):
            for argument in (n for n in in_memory if n < self._first_output and last[n] >= first[output]):
                launch = binding.launches[first[output]]
                is_last = last[argument] == first[output]
                yield (
                    argument,
                    output,
                    is_last and _in_step(binding.plan["callees"][launch["callee"]], launch, argument, output),
                )

    def _to_stage(self, addresses: Sequence[int], workspace: int) -> frozenset[int]:
        """The tensors that this call must copy: those that are misaligned, or would be overwritten too early."""
        if self._needs_workspace and (not workspace or workspace % _WORKSPACE_ALIGNMENT):
            raise ArgumentError(f"the plan needs a workspace, at a multiple of {_WORKSPACE_ALIGNMENT} bytes")
        staged = {n for n in self._on_device if addresses[n] % self._tensors[n]["align"]}
        if not staged.isdisjoint(self._ragged):
            raise ArgumentError("a ragged tensor must start at a multiple of 16 bytes")
        outputs = [n for n in range(self._first_output, len(addresses)) if n not in self._ragged]
        if any(
            n != other and self._overlap(addresses, n, other) for n in staged.intersection(outputs) for other in outputs
        ):
            raise ArgumentError("outputs that interleave must each start at a multiple of 16 bytes")
        for argument, output, may_coincide in self._hazards:
            if self._overlap(addresses, argument, output) and not (
                may_coincide and addresses[argument] == addresses[output]
            ):
                staged.add(argument)
        return frozenset(staged)

    def _overlap(self, addresses: Sequence[int], one: int, other: int) -> bool:
        return -self._spans[one] < addresses[one] - addresses[other] < self._spans[other]

    def bound_to(self, addresses: tuple[int, ...]) -> Callable[[int], None]:
        """A launch that takes only the stream. The last address is the workspace's."""
        staged = self._to_stage(addresses[:-1], addresses[-1])
        return partial(self._run_staged, addresses, staged) if staged else partial(self._run, addresses)

    def _run(self, addresses: Sequence[int], stream: int, replay: bool = True) -> None:
        driver.bind_context(self._device)
        self._launch(Call(addresses, (), stream, addresses[-1] + self._workspace_offset), replay)

    def _run_staged(self, addresses: Sequence[int], staged: frozenset[int], stream: int) -> None:
        """Outputs are copied both ways, so that their gaps keep what they held."""
        driver.bind_context(self._device)
        with ExitStack() as stack:
            copies = {
                n: stack.enter_context(driver.temporary(self._spans[n], stream)) for n in staged if self._spans[n]
            }
            for n, copy in copies.items():
                driver.call("cuMemcpyDtoDAsync", copy, addresses[n], self._spans[n], stream)
            self._run([copies.get(n, address) for n, address in enumerate(addresses)], stream, replay=False)
            for n in (n for n in copies if n >= self._first_output):
                driver.call("cuMemcpyDtoDAsync", addresses[n], copies[n], self._spans[n], stream)
