"""Translates PyTorch's symbolic integers into sizes."""

from functools import reduce
from typing import Any

import sympy
import torch

from ...dialects import sizes
from ...dialects.errors import UnsupportedError
from ...dialects.sizes import LARGEST_SYMBOL, Size, Symbol


class Symbols:
    """Symbols are named in order of appearance, so that equal graphs get equal text."""

    def __init__(self) -> None:
        self.found: dict[sympy.Symbol, Symbol] = {}

    def size(self, value: int | torch.SymInt) -> Size:
        return value if isinstance(value, int) else self._translate(value.node.expr, value.node.shape_env)

    def sizes(self, values: Any) -> sizes.Sizes:
        return tuple(map(self.size, values))

    def _translate(self, expr: Any, env: Any) -> Size:
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol:
            return sizes.of(self._symbol(expr, env))
        kind = type(expr).__name__
        if kind not in (
            "Add",
            "Mul",
            "Pow",
            "PowByNatural",
            "FloorDiv",
            "CleanDiv",
            "Mod",
            "PythonMod",
            "Max",
            "Min",
            "Identity",
        ):
            raise UnsupportedError(f"the size {expr} is not integer arithmetic")
        parts = [self._translate(part, env) for part in expr.args]
        match kind, parts:
            case "Add" | "Identity", _:
                return sum(parts)
            case "Mul", _:
                return sizes.product(parts)
            case "Pow" | "PowByNatural", [base, int() as power] if power >= 0:
                return sizes.product([base] * power)
            case "FloorDiv" | "CleanDiv", [left, right] if sizes.bounds(right)[1] > 0:
                return left // right
            case "Mod" | "PythonMod", [left, right] if sizes.bounds(right)[1] > 0:
                return left % right
            case "Max" | "Min", _:
                return reduce(sizes.maximum if kind == "Max" else sizes.minimum, parts)
            case _:
                raise UnsupportedError(f"the size {expr} is not a polynomial")

    def _symbol(self, symbol: sympy.Symbol, env: Any) -> Symbol:
        if symbol not in self.found:
            hints = env.backed_var_to_val
            if symbol not in hints:
                raise UnsupportedError(f"the size {symbol} depends on a tensor's values")
            known, hint = env.var_to_range[symbol], int(hints[symbol])
            lower = int(max(known.lower, -LARGEST_SYMBOL))
            upper = int(min(known.upper, LARGEST_SYMBOL if hint <= LARGEST_SYMBOL else 2**62))
            # PyTorch says 2 where it only knows that a size is neither 0 nor 1, and still passes 1 to exported programs.
            self.found[symbol] = Symbol(f"s{len(self.found)}", lower=1 if lower == 2 else lower, upper=upper, hint=hint)
        return self.found[symbol]
