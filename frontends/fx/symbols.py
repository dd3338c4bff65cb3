"""Translates PyTorch's symbolic integers into sizes, and its symbolic floats into ops."""

import math
from functools import partial, reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv
from xdsl.ir import SSAValue

from ...dialects import sizes
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F64
from ...dialects.errors import UnsupportedError
from ...dialects.sizes import LARGEST_SYMBOL, Size, Symbol

_LARGEST_INTEGER = 2**62
_MOST_PARTS = 256
_FLOAT_MODES = {
    "Add": "add",
    "Mul": "mul",
    "IntTrueDiv": "div",
    "FloatTrueDiv": "div",
    "Pow": "pow",
    "FloatPow": "pow",
}


def _never_negative(size: Size, expr: Any, env: Any) -> bool:
    """Sizes divide only by positive numbers. Either side's bounds may be the tighter."""
    return sizes.bounds(size)[0] >= 0 or env.bound_sympy(expr).lower >= 0


class Symbols:
    """Symbols are named in order of appearance, so that equal graphs get equal text."""

    def __init__(self) -> None:
        self.found: dict[sympy.Symbol, Symbol] = {}
        self._sizes: dict[sympy.Symbol, Size] = {}
        """What each of PyTorch's symbols stands for, which is ours or a multiple of it."""

    def size(self, value: int | torch.SymInt) -> Size:
        return value if isinstance(value, int) else self._translate(value.node.expr, value.node.shape_env)

    def sizes(self, values: Any) -> sizes.Sizes:
        return tuple(map(self.size, values))

    def margin(self, condition: Any, env: Any) -> Size:
        """A size that is 0 or more exactly where a sympy condition holds."""
        if isinstance(condition, sympy.And | sympy.Or):
            parts = [self.margin(part, env) for part in condition.args]
            return reduce(sizes.minimum if isinstance(condition, sympy.And) else sizes.maximum, parts)
        if isinstance(condition, sympy.Not):
            return -1 - self.margin(condition.args[0], env)
        if condition in (sympy.true, sympy.false):
            return 0 if condition else -1
        if not isinstance(condition, sympy.Rel):
            raise UnsupportedError(f"the program assumes {condition}, which is no comparison of sizes")
        excess = self._translate(condition.lhs, env) - self._translate(condition.rhs, env)
        distance = sizes.maximum(excess, -excess)
        margins = {">=": excess, ">": excess - 1, "<=": -excess, "<": -excess - 1, "==": -distance, "!=": distance - 1}
        return margins[condition.rel_op]  # pyright: ignore[reportAttributeAccessIssue]

    def real(self, value: torch.SymFloat, builder: GraphBuilder) -> SSAValue:
        """As an f64 scalar, which is how Python computes it."""

        def compute(expr: Any) -> SSAValue:
            kind = type(expr).__name__
            if expr.is_number:
                return builder.constant(float(expr), F64)
            if kind == "ToFloat":
                return compute(expr.args[0])
            if kind == "OpaqueUnaryFn_sqrt":
                return builder.pointwise("sqrt", compute(expr.args[0]))
            if expr.is_integer:
                return builder.constant(self._translate(expr, value.node.shape_env), F64)
            if kind not in _FLOAT_MODES:
                raise UnsupportedError(f"the value {expr} is known only at run time")
            return reduce(partial(builder.pointwise, _FLOAT_MODES[kind]), map(compute, expr.args))

        return compute(value.node.expr)

    def _translate(self, expr: Any, env: Any) -> Size:
        if expr.is_Integer:
            return int(expr)
        if not expr.is_integer:
            raise UnsupportedError(f"a size depends on {expr}, which is no integer")
        if expr.is_Symbol:
            return self._symbol(expr, env)
        kind, parts = type(expr).__name__, [self._translate(part, env) for part in expr.args]
        match kind, parts:
            case "Add" | "Identity", _:
                return sum(parts)
            case "Mul", _:
                return sizes.product(parts)
            case "Pow" | "PowByNatural", [base, int() as power] if power >= 0:
                return sizes.product([base] * power)
            case "FloorDiv" | "CleanDiv", [left, right] if _never_negative(right, expr.args[1], env):
                return left // right
            case "Mod" | "PythonMod", [left, right] if _never_negative(right, expr.args[1], env):
                return left % right
            case "Max" | "Min", _:
                return reduce(sizes.maximum if kind == "Max" else sizes.minimum, parts)
            case "Abs", [inner]:
                return sizes.maximum(inner, 0 - inner)
            case _:
                raise UnsupportedError(f"the size {expr} is not a polynomial")

    def _symbol(self, symbol: sympy.Symbol, env: Any) -> Size:
        if symbol not in self._sizes:
            hints = env.backed_var_to_val
            if symbol not in hints:
                raise UnsupportedError(f"the size {symbol} depends on a tensor's values")
            known, hint = env.var_to_range[symbol], int(hints[symbol])
            # What may be negative is no size but any integer, such as a seed or a count of steps.
            largest = LARGEST_SYMBOL if known.lower >= 0 and hint <= LARGEST_SYMBOL else _LARGEST_INTEGER
            lower, upper = int(max(known.lower, -largest)), int(min(known.upper, largest))
            # PyTorch says 2 where it only knows that a size is neither 0 nor 1, yet passes 1 to exported programs.
            lower, parts = 1 if lower == 2 else lower, self._equal_parts(symbol, env)
            own = Symbol(f"s{len(self.found)}", lower=-(-lower // parts), upper=upper // parts, hint=hint // parts)
            self.found[symbol], self._sizes[symbol] = own, parts * sizes.of(own)
        return self._sizes[symbol]

    def _equal_parts(self, symbol: sympy.Symbol, env: Any) -> int:
        """A number that the guards show to divide the symbol, as when the halves of a `chunk(2)` must be alike."""
        equations = (env.replace(guard.expr) for guard in env.guards if isinstance(guard.expr, sympy.Eq))
        own: list[Any] = [each for each in equations if each.is_Equality and each.free_symbols == {symbol}]
        counts = {(each, int(part.args[1])) for each in own for part in each.atoms(FloorDiv) if part.args[1].is_Integer}
        return math.lcm(*(count for each, count in counts if _fails_with_any_remainder(each, count, env)))


def _fails_with_any_remainder(equation: Any, count: int, env: Any) -> bool:
    """Whether an equation in one symbol is proved false wherever `count` does not divide that."""
    probe, (symbol,) = Symbols(), equation.free_symbols
    whole = sizes.of(Symbol("whole", lower=-_LARGEST_INTEGER, upper=_LARGEST_INTEGER))

    def fails(remainder: int) -> bool:
        probe._sizes[symbol] = count * whole + remainder
        excess = probe._translate(equation.lhs, env) - probe._translate(equation.rhs, env)
        return isinstance(excess, int) and excess != 0

    try:
        return 1 < count <= _MOST_PARTS and all(map(fails, range(1, count)))
    except UnsupportedError:  # a guard need not be one that sizes can express
        return False
