"""What the reductions of all templates share."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import cutlass
from cutlass import cute

from .tracing import Value, raw


def identity_of(combine: str, bits: int) -> float:
    limits = {"maximumf": -math.inf, "minimumf": math.inf, "maxsi": -(2 ** (bits - 1)), "minsi": 2 ** (bits - 1) - 1}
    return limits.get(combine, 1 if combine.startswith("mul") else 0)


def tree(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Combines them as a balanced tree."""
    half = len(values) // 2
    return reduce(combine, values if len(values) <= 2 else (tree(combine, values[:half]), tree(combine, values[half:])))


def across_lanes(combine: Callable[[Value, Value], Value], value: Value, count: int) -> Value:
    """Combines each run of `count` lanes of a warp, a power of two. All of them get the outcome."""
    for step in range(count.bit_length() - 1):
        other = cute.arch.shuffle_sync_bfly(cutlass.as_numeric(value), 1 << step)
        value = combine(value, other if isinstance(value, cutlass.Numeric) else raw(other))
    return value
