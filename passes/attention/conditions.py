"""Turns a tensor of a few known numbers, such as a mask, into the conditions under which it is one or another."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import BOOL
from ...dialects.sizes import hint
from ...dialects.tensor import tensor_of
from .formulas import point_in
from .numbers import number_in, rounded
from .operands import Opened, Operands

_FOLDED: dict[str, Callable[..., float]] = {
    **{mode: getattr(operator, mode) for mode in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")},
    "cast": lambda x: x,
    "div": lambda x, y: x / y if y else math.nan,
    "log": lambda x: {0.0: -math.inf, 1.0: 0.0}.get(x, math.nan),
}
_MOST_NUMBERS = 4
Numbers = frozenset[float]
TRUE, FALSE = frozenset([1.0]), frozenset([0.0])


class Conjunct(NamedTuple):
    """That a boolean tensor is as wanted."""

    value: SSAValue
    wanted: bool


Conjuncts = tuple[Conjunct, ...]


def joined(*parts: Iterable[Conjunct]) -> Conjuncts:
    return tuple(dict.fromkeys(conjunct for part in parts for conjunct in part))


def as_mask(b: GraphBuilder, conjuncts: Conjuncts) -> SSAValue | None:
    """A chain of `bitwise_and`, with the smallest conjuncts first."""
    values = [value if wanted else b.pointwise("bitwise_not", value) for value, wanted in conjuncts]
    values.sort(key=lambda value: hint(tensor_of(value).numel))
    return reduce(lambda x, y: b.pointwise("bitwise_and", x, y), values) if values else None


class Conditions:
    def __init__(self, operands: Operands) -> None:
        self.operands = operands
        self._numbers: dict[SSAValue, Numbers | None] = {}
        self._conjuncts: dict[tuple[SSAValue, Numbers], Conjuncts | None] = {}

    def of_truth(self, value: SSAValue, wanted: bool = True) -> Conjuncts:
        """Where `where` takes the value for true, or else for false."""
        value = self.operands.smallest(value)
        if tensor_of(value).dtype != BOOL:
            value = self.operands.b.cast(value, BOOL)
        found = self.conjuncts(value, TRUE if wanted else FALSE)
        return (Conjunct(value, wanted),) if found is None else found

    def numbers(self, value: SSAValue) -> Numbers | None:
        """All that an element can be, if those are few."""
        if value not in self._numbers:
            found = self._possible(value)
            self._numbers[value] = found if found and len(found) <= _MOST_NUMBERS else None
        return self._numbers[value]

    def _possible(self, value: SSAValue) -> Numbers | None:
        if (number := number_in(value)) is not None:
            return frozenset([number])
        if tensor_of(value).dtype == BOOL:
            return TRUE | FALSE
        opened = self.operands.opened(value)
        if opened and self._selects(opened):
            sides = [self.numbers(operand) for operand in opened.operands[1:]]
            return sides[0] | sides[1] if sides[0] and sides[1] else None
        table = opened and self._table(opened)
        return frozenset(table[1].values()) if table else None

    @staticmethod
    def _selects(opened: Opened) -> bool:
        op = opened.op
        return op.mode == "where" and {op.inputs[1].dtype, op.inputs[2].dtype, op.compute_dtype} == {op.output.dtype}

    def _table(self, opened: Opened) -> tuple[SSAValue, dict[float, float]] | None:
        """For an op on constants and one tensor of a few numbers: that tensor, and what becomes of each number."""
        op, constants = opened.op, [*map(number_in, opened.operands)]
        others = [operand for operand, number in zip(opened.operands, constants, strict=True) if number is None]
        if (op.mode not in _FOLDED and op.mode != "where") or len(others) > 1:
            return None
        source, table = (others or opened.operands)[0], dict[float, float]()
        for number in self.numbers(source) or ():
            given = [number if constant is None else constant for constant in constants]
            if op.compute_dtype.kind != "float" and any(rounded(x, op.compute_dtype) != x for x in given):
                return None
            exact = given[1 if given[0] else 2] if op.mode == "where" else float(_FOLDED[op.mode](*given))
            if (outcome := rounded(exact, op.output.dtype)) is None:
                return None
            table[number] = outcome
        return (source, table) if table else None

    def conjuncts(self, value: SSAValue, wanted: Numbers) -> Conjuncts | None:
        """They all hold exactly where the value is one of the wanted numbers. None if there are no such."""
        if (value, wanted) not in self._conjuncts:
            possible = self.numbers(value)
            if possible and possible <= wanted:
                found = ()
            else:
                found = self._taken_apart(value, wanted) if possible and possible & wanted else None
            if found is None and tensor_of(value).dtype == BOOL and wanted in (TRUE, FALSE):
                found = (Conjunct(value, wanted == TRUE),)
            self._conjuncts[value, wanted] = found
        return self._conjuncts[value, wanted]

    def _taken_apart(self, value: SSAValue, wanted: Numbers) -> Conjuncts | None:
        opened = self.operands.opened(value)
        if opened is None:
            return None
        mode, operands = opened.op.mode, opened.operands
        if opened.op.compute_dtype == BOOL and mode.startswith("bitwise"):
            if mode == "bitwise_not":
                return self.of_truth(operands[0], 0 in wanted)
            if mode == ("bitwise_and" if 1 in wanted else "bitwise_or"):
                return joined(*(self.of_truth(operand, 1 in wanted) for operand in operands))
            for side in (0, 1) if mode != "bitwise_xor" else ():  # either operand would do, but one never does
                if self.operands.formulas.holds(operands[side], point_in(tensor_of(value).shape), 0 in wanted):
                    return self.of_truth(operands[1 - side], 1 in wanted)
        if self._selects(opened):
            for side in (1, 2):
                other, inner = self.numbers(operands[3 - side]), self.conjuncts(operands[side], wanted)
                if other and not other & wanted and inner is not None:
                    return joined(self.of_truth(operands[0], side == 1), inner)
        elif table := self._table(opened):
            return self.conjuncts(table[0], frozenset(x for x, outcome in table[1].items() if outcome in wanted))
        return None
