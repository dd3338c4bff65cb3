"""Calls a plan on torch tensors, with memory from torch's allocator and on the current stream."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch

from . import arguments as checks
from . import driver, first_use
from .errors import ArgumentError, ArtifactError, RunError
from .launchers import on_gpu, tensor_at
from .program import Binding, Call, Prepare, Program, symbol_values
from .replay import Replayer

BINDINGS_KEPT = 256
_CPU = torch.device("cpu")
_loading = threading.RLock()
"""Threads that make their first calls together load each kernel, and plan each cuDNN graph, once."""


@dataclass(frozen=True, slots=True)
class _Ready:
    """Everything that calls with the same sizes on the same device share."""

    binding: Binding
    device: torch.device
    gpu: int | None
    inputs: list[tuple[int, int, tuple[Any, ...]]]
    """Each tensor's position, alignment and signature."""
    outputs: list[tuple[list[int], list[int], torch.dtype]]
    no_arena: torch.Tensor
    replayer: Replayer


class Executable:
    """`on_cpu` runs launches where the tensors are on the CPU. `device` is for a plan that takes no tensor."""

    def __init__(self, program: Program, on_cpu: Prepare | None = None, device: torch.device = _CPU) -> None:
        self.program, self._on_cpu, self._device = program, on_cpu, device
        self._expected = expected = program.plan["arguments"]
        self._tensors = [position for position, argument in enumerate(expected) if "dtype" in argument]
        self._written = [position for position in self._tensors if expected[position]["written"]]
        self._sources = [symbol["source"] for symbol in program.plan["symbols"]]
        self._ready = lru_cache(BINDINGS_KEPT)(self._bind)

    def __call__(self, arguments: Sequence[Any], *, trusted: bool = False) -> list[Any]:
        """`trusted` says that the caller has checked everything but alignment."""
        if not trusted:
            checks.check_kinds(arguments, self._expected)
        ready = self._ready(
            symbol_values(self._sources, arguments), self._device if trusted else self._device_of(arguments)
        )
        if not trusted and len(self._tensors) < len(arguments):
            checks.check_values(arguments, ready.binding.arguments)
        if not trusted and self._written:
            checks.check_unshared(arguments, self._written, self._tensors)
            torch.autograd.graph.increment_version([arguments[position] for position in self._written])
        if ready.gpu is not None and ready.gpu != torch.cuda.current_device():
            with torch.cuda.device(ready.gpu):
                return self._run(ready, arguments, trusted)
        return self._run(ready, arguments, trusted)

    def check(self, arguments: Sequence[Any]) -> None:
        """Raises `ArgumentError` unless the plan takes arguments of these kinds and sizes."""
        checks.check_kinds(arguments, self._expected)
        Binding(self.program.plan, symbol_values(self._sources, arguments))

    def _device_of(self, arguments: Sequence[Any]) -> torch.device:
        """As in PyTorch, a CPU scalar may go with tensors on a GPU."""
        for position in self._tensors:
            if not arguments[position].is_cpu:
                return arguments[position].device
        return _CPU if any(arguments[position].dim() for position in self._tensors) else self._device

    def _run(self, ready: _Ready, arguments: Sequence[Any], trusted: bool) -> list[Any]:
        binding, device, owners = ready.binding, ready.device, list(arguments)
        addresses, copied = [0] * len(owners), list[int]()
        for position, align, signature in ready.inputs:
            tensor = owners[position]
            addresses[position] = address = tensor.data_ptr()
            if address % align or not (trusted or checks.signature_of(tensor) == signature):
                owners[position] = checks.conformed(tensor, binding.arguments[position], position, device)
                addresses[position] = owners[position].data_ptr()
                copied += [position] if owners[position] is not tensor else []
        for shape, strides, dtype in ready.outputs:
            owners.append(output := torch.empty_strided(shape, strides, dtype=dtype, device=device))
            addresses.append(output.data_ptr())
        owners.append(
            torch.empty(binding.memory, dtype=torch.uint8, device=device) if binding.memory else ready.no_arena
        )
        addresses.append(arena := owners[-1].data_ptr())
        if ready.gpu is None:
            for launcher in binding.launchers:
                launcher.run(Call(addresses, owners, 0, 0))
        else:
            driver.bind_context(ready.gpu)
            stream = torch._C._cuda_getCurrentRawStream(ready.gpu)  # pyright: ignore[reportAttributeAccessIssue]
            ready.replayer.launch(Call(addresses, owners, stream, arena + binding.workspace_offset))
        for position in copied:
            if position in self._written:
                arguments[position].detach().copy_(owners[position])
            if arguments[position].stride() == owners[position].stride() and arguments[position].device == device:
                owners[position] = arguments[position]  # a returned view is a view of the original
        return [
            r["size"] if "size" in r else tensor_at(r, owners) if r["view"] else owners[r["base"]]
            for r in binding.returns
        ]

    def _bind(self, values: tuple[int, ...], device: torch.device) -> _Ready:
        binding, gpu = Binding(self.program.plan, values), device.index if device.type == "cuda" else None
        if device.type == "cpu" and self._on_cpu:
            binding.choose(self._on_cpu)
        else:
            self._choose_on_gpu(binding, device)
        inputs = [
            (n, binding.arguments[n]["align"], checks.signature_for(binding.arguments[n], device))
            for n in self._tensors
        ]
        outputs = [(output["shape"], output["strides"], getattr(torch, output["dtype"])) for output in binding.outputs]
        no_arena = torch.empty(0, dtype=torch.uint8, device=device)
        return _Ready(binding, device, gpu, inputs, outputs, no_arena, Replayer(binding.launchers))

    def _choose_on_gpu(self, binding: Binding, device: torch.device) -> None:
        driver.api()
        if device.type != "cuda":
            raise ArgumentError(f"the plan runs on a GPU, and its tensors are on {device}; move them with .cuda()")
        gpu, plan = driver.gpu(device.index), self.program.plan
        if gpu.arch != plan["target"]:
            fix = f"compile with target={gpu.arch!r}"
            raise ArtifactError(f"the plan was compiled for {plan['target']}, and {gpu.name} is {gpu.arch}; {fix}")
        with _loading, torch.cuda.device(device):
            driver.bind_context(gpu.index)
            if (
                any(c["kind"] == "backend" for c in plan["callees"].values())
                and torch.cuda.is_current_stream_capturing()
            ):
                raise RunError(
                    "cuDNN cannot plan during a CUDA graph capture; call once with these sizes before capturing"
                )
            first_use.check(self.program.kernels.values(), gpu)
            binding.choose(partial(on_gpu, gpu, self.program.kernels))
