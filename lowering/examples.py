"""Seeded random arguments for a plan."""

from collections.abc import Sequence
from typing import Any

import torch

from ..runtime.arguments import memory_of
from ..runtime.program import Json

_SCALE_OF_ONE = 127


def random_arguments(arguments: Sequence[Json], device: torch.device, block_scales: Sequence[int] = ()) -> list[Any]:
    """Integers are 0 or 1, which makes a valid index and a valid mask. `block_scales` are positive, and near 1."""
    generator, drawn = torch.Generator(device).manual_seed(0), list[Any]()
    for position, argument in enumerate(arguments):
        if "size" in argument:
            drawn.append(argument["size"])
            continue
        dtype = getattr(torch, argument["dtype"])
        tensor = torch.empty_strided(argument["shape"], argument["strides"], dtype=dtype, device=device)
        memory = memory_of(tensor)
        memory = memory.view(torch.uint8) if dtype in (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2) else memory
        noise = torch.randn(memory.shape, generator=generator, device=device)
        if memory.is_floating_point():
            memory.copy_(noise.abs() if position in block_scales else noise)
        else:
            is_scale = position in block_scales or dtype == torch.float8_e8m0fnu
            memory.copy_((noise > 0) + _SCALE_OF_ONE * is_scale)
        drawn.append(tensor.cpu() if argument["by_value"] else tensor)
    return drawn
