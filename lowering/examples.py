"""Seeded random arguments for a plan."""

from collections.abc import Sequence
from typing import Any

import torch

from ..runtime.arguments import memory_of
from ..runtime.program import Json

_OPAQUE_BYTES = (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2)


def random_arguments(arguments: Sequence[Json], device: torch.device) -> list[Any]:
    """Integers are 0 or 1, which makes a valid index and a valid mask. A number by value may be an epsilon."""
    generator, drawn = torch.Generator(device).manual_seed(0), list[Any]()
    for argument in arguments:
        if "size" in argument:
            drawn.append(argument["size"])
            continue
        dtype = getattr(torch, argument["dtype"])
        tensor = torch.empty_strided(argument["shape"], argument["strides"], dtype=dtype, device=device)
        memory = memory_of(tensor).view(torch.uint8) if dtype in _OPAQUE_BYTES else memory_of(tensor)
        noise = torch.randn(memory.shape, generator=generator, device=device)
        memory.copy_(
            noise > 0 if not memory.is_floating_point() else noise.sigmoid() if argument["by_value"] else noise
        )
        drawn.append(tensor.cpu() if argument["by_value"] else tensor)
    return drawn
