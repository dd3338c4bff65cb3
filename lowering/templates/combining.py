"""What the reductions of all templates share."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from .tracing import Value


def identity_of(combine: str, bits: int) -> float:
    limits = {"maximumf": -math.inf, "minimumf": math.inf, "maxsi": -(2 ** (bits - 1)), "minsi": 2 ** (bits - 1) - 1}
    return limits.get(combine, 1 if combine.startswith("mul") else 0)


def tree(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Combines them as a balanced tree."""
    half = len(values) // 2
    return reduce(combine, values if len(values) <= 2 else (tree(combine, values[:half]), tree(combine, values[half:])))
