"""Checks a call's arguments against a plan, and copies those whose layout or alignment it cannot take."""

from collections.abc import Sequence
from typing import Any

import torch

from .errors import ArgumentError
from .program import Json


def check_kinds(arguments: Sequence[Any], expected: Sequence[Json]) -> None:
    if len(arguments) != len(expected):
        raise ArgumentError(f"the plan takes {len(expected)} argument(s), and got {len(arguments)}")
    for position, (argument, wanted) in enumerate(zip(arguments, expected, strict=True)):
        is_tensor = isinstance(argument, torch.Tensor)
        if "size" in wanted:
            if not isinstance(argument, int):
                raise ArgumentError(f"argument {position} must be an integer, not {type(argument).__name__}")
        elif not is_tensor or argument.dim() != len(wanted["shape"]):
            got = f"one of shape {list(argument.shape)}" if is_tensor else type(argument).__name__
            raise ArgumentError(f"argument {position} must be a tensor of rank {len(wanted['shape'])}, not {got}")


def check_values(arguments: Sequence[Any], expected: Sequence[Json]) -> None:
    for position, wanted in enumerate(expected):
        if "size" in wanted and arguments[position] != wanted["size"]:
            raise ArgumentError(f"argument {position} must be {wanted['size']}, not {arguments[position]}")


def check_unshared(arguments: Sequence[Any], written: Sequence[int], tensors: Sequence[int]) -> None:
    """A plan was compiled for arguments that do not see each other's changes."""
    spans = {
        n: (start := arguments[n].data_ptr(), start + _span(arguments[n]) * arguments[n].element_size())
        for n in tensors
    }
    for position in written:
        for other, (start, end) in spans.items():
            if other != position and max(start, spans[position][0]) < min(end, spans[position][1]):
                raise ArgumentError(
                    f"argument {position} is written, and shares memory with argument {other}; clone one"
                )


def signature_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.device, tensor.is_neg() or tensor.is_conj()


def signature_for(wanted: Json, device: torch.device) -> tuple[Any, ...]:
    return (
        getattr(torch, wanted["dtype"]),
        tuple(wanted["shape"]),
        tuple(wanted["strides"]),
        _home(wanted, device),
        False,
    )


def _home(wanted: Json, device: torch.device) -> torch.device:
    return torch.device("cpu") if wanted["by_value"] else device


def conformed(tensor: torch.Tensor, wanted: Json, position: int, device: torch.device) -> torch.Tensor:
    """The tensor, or a copy of it, with the plan's layout and alignment."""
    shape, strides, dtype = wanted["shape"], wanted["strides"], getattr(torch, wanted["dtype"])
    if (tensor.dtype, list(tensor.shape)) != (dtype, shape):
        got = f"{tensor.dtype} of shape {list(tensor.shape)}"
        raise ArgumentError(f"argument {position} must be {dtype} of shape {shape}, not {got}")
    if wanted["by_value"]:
        return tensor.cpu()
    if tensor.device != device and (tensor.dim() or tensor.device.type != "cpu"):
        raise ArgumentError(f"argument {position} is on {tensor.device}, and the others are on {device}")
    same = all(size == 1 or own == other for size, own, other in zip(shape, tensor.stride(), strides, strict=True))
    if not tensor.numel():
        return tensor
    if same and signature_of(tensor)[3:] == (device, False) and tensor.data_ptr() % wanted["align"] == 0:
        return tensor
    copy = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    if same:  # the memory as it is, which also serves strides that overlap
        memory_of(copy).copy_(memory_of(tensor.detach()))
        return copy
    if _span(copy) < copy.numel() or 0 in (stride for size, stride in zip(shape, strides, strict=True) if size > 1):
        raise ArgumentError(f"argument {position} must have the strides {strides}, not {list(tensor.stride())}")
    return copy.copy_(tensor.detach())


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """From the first element to the last, gaps included."""
    return tensor.as_strided([_span(tensor)], [1])


def _span(tensor: torch.Tensor) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return reach + 1 if tensor.numel() else 0
