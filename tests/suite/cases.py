from collections.abc import Callable
from dataclasses import dataclass, field

import torch

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64


@dataclass(frozen=True)
class Case:
    function: Callable
    inputs: Callable[[], tuple]
    engines: tuple[str, ...] | None = None
    """The engines or templates of its dispatches, in order, where the case pins them."""
    options: dict = field(default_factory=dict)


CASES: dict[str, Case] = {}


def case(name, function, inputs, engines=None, **options):
    assert name not in CASES, name
    CASES[name] = Case(function, inputs, engines and tuple(engines.split()), options)


def rand(*shape, dtype=BF16, scale=1.0):
    return (torch.randn(shape) * scale).to(dtype)


def weight(*shape, dtype=BF16):
    return rand(*shape, dtype=dtype, scale=max(torch.Size(shape[1:]).numel(), 1) ** -0.5)


def randint(high, *shape, low=0, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
