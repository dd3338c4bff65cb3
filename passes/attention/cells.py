"""What a mask is over each cell of 64 by 64 scores, by interval arithmetic where it can be and else by a reduction."""

from functools import reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.cudnn.attention import CELL
from ...dialects.dtypes import BOOL, I32, I64, DType
from ...dialects.sizes import Size, divisor
from ...dialects.tensor import tensor_of
from .conditions import Conjuncts
from .formulas import OPPOSITE, linear_parts, point_in
from .numbers import number_in
from .operands import Opened, Operands
from .scores import ONE

_CONNECTIVES = ("bitwise_and", "bitwise_or", "bitwise_not")
_MONOTONE = ("cast", "add", "minimum", "maximum", "floor_divide")
_ON_INTEGERS = (*OPPOSITE, *_MONOTONE, "sub", "neg", "abs")


class Interval(NamedTuple):
    """Bounds on the elements of each cell. For booleans: whether all surely are true, and whether some may be."""

    low: SSAValue
    high: SSAValue


def cell_count(size: Size) -> Size:
    return (size + (CELL - 1)) // CELL


def long_axes(value: SSAValue) -> list[int]:
    """Of the queries and the keys, those along which it varies."""
    return [axis for axis in (2, 3) if tensor_of(value).shape[axis] != 1]


class Cells:
    """Sums and differences of 32 or 64 bits are taken not to overflow."""

    def __init__(self, operands: Operands) -> None:
        self.operands, self.b = operands, operands.b
        self.reduced: list[SSAValue] = []
        """The tensors that a kernel has to go through."""
        self._intervals: dict[SSAValue, Interval] = {}
        self._follows: dict[tuple[SSAValue, int], bool] = {}

    def of_all(self, conjuncts: Conjuncts) -> Interval:
        true = self.b.constant(True, BOOL, ONE)
        parts = [self.of(value) if wanted else self._negated(self.of(value)) for value, wanted in conjuncts]
        return reduce(lambda x, y: self._each("bitwise_and", x, y), parts) if parts else Interval(true, true)

    def of(self, value: SSAValue) -> Interval:
        if value not in self._intervals:
            self._intervals[value] = self._interval(value)
        return self._intervals[value]

    def _interval(self, value: SSAValue) -> Interval:
        if not (axes := long_axes(value)):
            return Interval(value, value)
        if parts := self._linear(value):
            return self._of_positions(value, *parts)
        opened = self._opened(value)
        is_mixed = opened and len(axes) == 2 and opened.op.mode in _CONNECTIVES
        if opened and (is_mixed or self.follows_from(value, len(axes) - 1)):
            return self._combined(opened, *map(self.of, opened.operands))
        return self._by_reduction(value)

    def follows_from(self, value: SSAValue, most_axes: int) -> bool:
        """Whether its bounds follow from those of positions, and of tensors with at most so many long axes."""
        if (value, most_axes) not in self._follows:
            found = len(long_axes(value)) <= most_axes or bool(self._linear(value))
            if not found and (opened := self._opened(value)):
                found = all(self.follows_from(operand, most_axes) for operand in opened.operands)
            self._follows[value, most_axes] = found
        return self._follows[value, most_axes]

    def _linear(self, value: SSAValue) -> tuple[list[int], Size] | None:
        formula = self.operands.formulas.at(value, point_in(tensor_of(value).shape))
        return None if formula is None or tensor_of(value).dtype.kind != "int" else linear_parts(formula, 4)

    def _opened(self, value: SSAValue) -> Opened | None:
        """None unless interval arithmetic has a rule for the op."""
        if (opened := self.operands.opened(value)) is None:
            return None
        op, compute = opened.op, opened.op.compute_dtype
        if op.mode in _CONNECTIVES:
            return opened if compute == op.output.dtype == BOOL else None
        widens = all(each.dtype.kind == "int" and each.dtype.bytes <= compute.bytes for each in op.inputs)
        keeps = op.mode in OPPOSITE or (op.output.dtype in (I32, I64) and op.output.dtype.bytes >= compute.bytes)
        is_exact = compute in (I32, I64) or (compute.kind == "int" and op.mode in (*OPPOSITE, "cast"))
        is_known = op.mode in _ON_INTEGERS and (op.mode != "floor_divide" or (number_in(opened.operands[1]) or 0) > 0)
        return opened if widens and keeps and is_exact and is_known else None

    def _of_positions(self, value: SSAValue, factors: list[int], rest: Size) -> Interval:
        f, shape = self.b.pointwise, tensor_of(value).shape
        total = Interval(*[self.b.constant(rest, I64, ONE)] * 2)
        for axis in (axis for axis, factor in enumerate(factors) if factor):
            ends = self.ends(shape[axis], axis) if axis >= 2 else [self.b.iota(shape[axis], axis, 4)] * 2
            scaled = [f("mul", end, factors[axis]) for end in ends]
            total = self._each("add", total, Interval(*(scaled if factors[axis] > 0 else reversed(scaled))))
        return total

    def ends(self, size: Size, axis: int) -> Interval:
        """The first and the last position of each cell."""
        f = self.b.pointwise
        first = f("mul", self.b.iota(cell_count(size), axis, 4), CELL)
        last = f("add", first, CELL - 1)
        return Interval(first, last if divisor(size) % CELL == 0 else f("minimum", last, size - 1))

    def _each(self, mode: str, x: Interval, y: Interval) -> Interval:
        compute = BOOL if mode in _CONNECTIVES else I64
        return Interval(*(self.b.pointwise(mode, *pair, compute=compute) for pair in zip(x, y, strict=True)))

    def _negated(self, x: Interval) -> Interval:
        mode = "bitwise_not" if tensor_of(x.low).dtype == BOOL else "neg"
        return Interval(self.b.pointwise(mode, x.high), self.b.pointwise(mode, x.low))

    def _combined(self, opened: Opened, x: Interval, y: Interval | None = None) -> Interval:
        mode = opened.op.mode
        if mode == "abs":
            larger = self._each("maximum", x, self._negated(x))
            return Interval(self.b.pointwise("maximum", larger.low, 0), larger.high)
        if y is None:
            return x if mode == "cast" else self._negated(x)
        if mode in OPPOSITE:
            return self._compared(mode, x, y)
        return self._each(mode, x, Interval(y.high, y.low) if mode == "sub" else y)

    def _compared(self, mode: str, x: Interval, y: Interval) -> Interval:
        if mode in ("eq", "ne"):
            equal = self._each("bitwise_and", self._compared("le", x, y), self._compared("ge", x, y))
            return equal if mode == "eq" else self._negated(equal)
        if mode in ("gt", "ge"):
            return self._each(mode, x, Interval(y.high, y.low))
        return self._each(mode, Interval(x.high, x.low), y)

    def _by_reduction(self, value: SSAValue) -> Interval:
        f, dtype = self.b.pointwise, tensor_of(value).dtype
        if dtype == BOOL:
            count = self.reduction("sum", value, I32)
            return Interval(f("eq", count, CELL ** len(long_axes(value))), f("gt", count, 0))
        cut, inner = self._cut(value)
        cut = self.b.cast(cut, dtype if dtype.bytes >= 4 else I32)
        # The largest complement gives the smallest number.
        both = self.b.reduce("max", self._stacked(f("bitwise_not", cut), cut), [axis + 1 for axis in inner])
        return Interval(*self._unstacked(self._stacked(f("bitwise_not", both), both, apart=False), value))

    def reduction(self, mode: str, value: SSAValue, dtype: DType) -> SSAValue:
        """A short cell is filled up with copies of its last element."""
        if not long_axes(value):
            return value
        cut, inner = self._cut(value)
        return self.b.reshape(self.b.reduce(mode, self.b.cast(cut, dtype), inner), self._cell_shape(value))

    def largest_of_both(self, first: SSAValue, second: SSAValue) -> list[SSAValue]:
        """In one launch. The second must broadcast to the first."""
        (one, inner), (other, _) = self._cut(first), self._cut(self.b.broadcast(second, tensor_of(first).shape))
        return self._unstacked(self.b.reduce("max", self._stacked(one, other), [axis + 1 for axis in inner]), first)

    def _stacked(self, first: SSAValue, second: SSAValue, apart: bool = True) -> SSAValue:
        """Along a new first axis, or unless `apart` along the one that both have."""
        is_first = self.b.pointwise("eq", self.b.iota(2, 0, tensor_of(first).rank + apart), 0)
        return self.b.pointwise("where", is_first, first, second)

    def _unstacked(self, both: SSAValue, source: SSAValue) -> list[SSAValue]:
        return [self.b.reshape(self.b.slice(both, 0, side, 1), self._cell_shape(source)) for side in (0, 1)]

    @staticmethod
    def _cell_shape(value: SSAValue) -> tuple[Size, ...]:
        shape = tensor_of(value).shape
        return (*shape[:2], *map(cell_count, shape[2:]))

    def _cut(self, value: SSAValue) -> tuple[SSAValue, list[int]]:
        """With each long axis as cells and places within them, and which the latter axes are.

        A tensor that is read along the queries and also along the keys gives the same ops both times.
        """
        b, f, shape = self.b, self.b.pointwise, tensor_of(value).shape
        sizes = [shape[axis] for axis in long_axes(value)]
        self.reduced.append(value)
        value = b.reshape(value, (*shape[:2], *sizes))
        whole = {
            axis: f("minimum", b.iota(cell_count(size) * CELL, axis, 2 + len(sizes)), size - 1)
            for axis, size in enumerate(sizes, 2)
            if divisor(size) % CELL
        }
        value = b.take(value, whole) if whole else value
        cells = [each for size in sizes for each in (cell_count(size), CELL)]
        return b.reshape(value, (*shape[:2], *cells)), [3, 5][: len(sizes)]
