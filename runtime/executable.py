"""Calls a plan on torch tensors: checks them, takes memory from torch's allocator, and launches on the current stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch

from . import driver
from .errors import ArgumentError, ArtifactError, RunError
from .launchers import on_gpu, tensor_at
from .program import Binding, Call, Json, Prepare, Program
from .replay import Replayer

BINDINGS_KEPT = 256


@dataclass(frozen=True)
class _Ready:
    binding: Binding
    signature: list[tuple[torch.dtype, tuple[int, ...], tuple[int, ...]] | None]
    outputs: list[tuple[list[int], list[int], torch.dtype]]
    replayer: Replayer


class Executable:
    """`on_cpu` runs launches where the tensors are on the CPU. `device` is for a plan that takes no tensor."""

    def __init__(self, program: Program, on_cpu: Prepare | None = None, device: torch.device | None = None) -> None:
        self.program, self._on_cpu, self._device = program, on_cpu, device
        plan = program.plan
        self._tensors = [position for position, argument in enumerate(plan["arguments"]) if "dtype" in argument]
        self._sources = [symbol["source"] for symbol in plan["symbols"]]
        self._align = [argument.get("align", 1) for argument in plan["arguments"]]
        self._uses_cudnn = any(callee["kind"] == "backend" for callee in plan["callees"].values())
        self._ready = lru_cache(BINDINGS_KEPT)(self._bind)

    def __call__(self, arguments: Sequence[Any], *, trusted: bool = False) -> list[Any]:
        """`trusted` says that the caller has checked devices, dtypes, shapes and strides. Alignment is always checked."""
        if not trusted:
            self._check_kinds(arguments)
        device = self._device if trusted and self._device else self.device_of(arguments)
        if device.type == "cuda" and torch.cuda.current_device() != device.index:
            with torch.cuda.device(device):
                return self._run(arguments, device, trusted)
        return self._run(arguments, device, trusted)

    def binding_for(self, arguments: Sequence[Any]) -> Binding:
        return self._ready(self._symbol_values(arguments), self.device_of(arguments)).binding

    def _run(self, arguments: Sequence[Any], device: torch.device, trusted: bool) -> list[Any]:
        is_gpu = device.type == "cuda"
        if is_gpu:
            driver.bind_context(device.index)
        ready = self._ready(self._symbol_values(arguments), device)
        binding, owners = ready.binding, list(arguments)
        addresses = [0] * len(owners)
        copied: list[int] = []
        for position in self._tensors:
            tensor = owners[position]
            address = tensor.data_ptr()
            fits = trusted or (_signature(tensor) == ready.signature[position] and tensor.device == device)
            if (not fits or address % self._align[position]) and (
                copy := _conformed(tensor, binding, position, device)
            ) is not None:
                owners[position], address = copy, copy.data_ptr()
                copied.append(position)
            addresses[position] = address
        if not trusted:
            _check_sizes(arguments, binding)
        for shape, strides, dtype in ready.outputs:
            owners.append(output := torch.empty_strided(shape, strides, dtype=dtype, device=device))
            addresses.append(output.data_ptr())
        if binding.memory:
            owners.append(arena := torch.empty(binding.memory, dtype=torch.uint8, device=device))
            addresses.append(arena.data_ptr())
        else:
            owners.append(_nothing(device))
            addresses.append(0)
        if is_gpu:
            stream = torch._C._cuda_getCurrentRawStream(device.index)  # pyright: ignore[reportAttributeAccessIssue]
            ready.replayer.launch(Call(addresses, owners, stream, addresses[-1] + binding.workspace_offset))
        else:
            for launcher in binding.launchers:
                launcher.run(Call(addresses, owners, 0, 0))
        for position in copied:
            if binding.arguments[position]["written"]:
                arguments[position].detach().copy_(owners[position])
            if arguments[position].stride() == owners[position].stride():  # a returned view is a view of the original
                owners[position] = arguments[position]
        return [
            r["size"] if "size" in r else tensor_at(r, owners) if r["view"] else owners[r["base"]]
            for r in binding.returns
        ]

    def _check_kinds(self, arguments: Sequence[Any]) -> None:
        expected = self.program.plan["arguments"]
        if len(arguments) != len(expected):
            raise ArgumentError(f"the plan takes {len(expected)} argument(s), and got {len(arguments)}")
        for position, (argument, wanted) in enumerate(zip(arguments, expected, strict=True)):
            if "size" in wanted and not isinstance(argument, int):
                raise ArgumentError(f"argument {position} must be an integer, not {type(argument).__name__}")
            if "dtype" in wanted and not (
                isinstance(argument, torch.Tensor) and argument.dim() == len(wanted["shape"])
            ):
                got = (
                    f"one of shape {list(argument.shape)}"
                    if isinstance(argument, torch.Tensor)
                    else type(argument).__name__
                )
                raise ArgumentError(f"argument {position} must be a tensor of rank {len(wanted['shape'])}, not {got}")

    def device_of(self, arguments: Sequence[Any]) -> torch.device:
        """As in PyTorch, a CPU scalar may go with tensors on a GPU."""
        devices = (arguments[position].device for position in self._tensors)
        on_cpu = torch.device("cpu") if self._tensors else self._device or torch.device("cpu")
        return next((device for device in devices if device.type != "cpu"), on_cpu)

    def _symbol_values(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        values: list[int] = []
        for position, part, axis, factor, constant in self._sources:
            argument = arguments[position]
            size = argument if part == "value" else argument.shape[axis] if part == "shape" else argument.stride(axis)
            values.append((size - constant) // factor)
        return tuple(values)

    def _bind(self, values: tuple[int, ...], device: torch.device) -> _Ready:
        binding = Binding(self.program.plan, values)
        binding.choose(self._preparer(device))
        signature = [
            (getattr(torch, a["dtype"]), tuple(a["shape"]), tuple(a["strides"])) if "dtype" in a else None
            for a in binding.arguments
        ]
        outputs = [(output["shape"], output["strides"], getattr(torch, output["dtype"])) for output in binding.outputs]
        return _Ready(binding, signature, outputs, Replayer(binding.launchers))

    def _preparer(self, device: torch.device) -> Prepare:
        if device.type == "cpu" and self._on_cpu:
            return self._on_cpu
        if device.type != "cuda":
            driver.api()  # a missing GPU is the likelier cause
            raise ArgumentError(f"the plan runs on a GPU, and its tensors are on {device}; move them with .cuda()")
        gpu, target = driver.gpu(device.index), self.program.plan["target"]
        if gpu.arch != target:
            raise ArtifactError(
                f"the plan was compiled for {target}, and {gpu.name} is {gpu.arch}; compile with target={gpu.arch!r}"
            )
        if self._uses_cudnn and torch.cuda.is_current_stream_capturing():
            raise RunError("cuDNN cannot plan during a CUDA graph capture; call once with these sizes before capturing")
        return partial(on_gpu, gpu, self.program.kernels)


@lru_cache
def _nothing(device: torch.device) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=device)


def _signature(tensor: torch.Tensor) -> tuple[torch.dtype, tuple[int, ...], tuple[int, ...]] | None:
    return None if tensor.is_neg() or tensor.is_conj() else (tensor.dtype, tensor.shape, tensor.stride())


def _check_sizes(arguments: Sequence[Any], binding: Binding) -> None:
    for position, wanted in enumerate(binding.arguments):
        if "size" in wanted and arguments[position] != wanted["size"]:
            raise ArgumentError(f"argument {position} must be {wanted['size']}, not {arguments[position]}")


def _conformed(tensor: torch.Tensor, binding: Binding, position: int, device: torch.device) -> torch.Tensor | None:
    """A copy with the plan's layout and alignment, or None if the tensor has them already."""
    wanted: Json = binding.arguments[position]
    shape, strides, dtype = wanted["shape"], wanted["strides"], getattr(torch, wanted["dtype"])
    if (tensor.dtype, list(tensor.shape)) != (dtype, shape):
        raise ArgumentError(
            f"argument {position} must be {dtype} of shape {shape}, not {tensor.dtype} of shape {list(tensor.shape)}"
        )
    if tensor.device != device and (tensor.dim() or tensor.device.type != "cpu"):
        raise ArgumentError(f"argument {position} is on {tensor.device}, and the others are on {device}")
    same = all(size == 1 or own == other for size, own, other in zip(shape, tensor.stride(), strides, strict=True))
    if not tensor.numel() or (
        same and _signature(tensor) and tensor.device == device and tensor.data_ptr() % wanted["align"] == 0
    ):
        return None
    copy = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    if same and _signature(tensor):  # the memory as it is, which also serves strides that overlap
        span = copy.untyped_storage().nbytes() // dtype.itemsize
        copy.as_strided([span], [1]).copy_(tensor.detach().as_strided([span], [1]))
    elif _overlaps(shape, strides):
        raise ArgumentError(
            f"argument {position} must have the strides {strides} that it was compiled with, not {list(tensor.stride())}"
        )
    else:
        copy.copy_(tensor.detach())
    return copy


def _overlaps(shape: list[int], strides: list[int]) -> bool:
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False
