"""Finds the softmax that gives a product its weights, however it is spelled, and the sink that takes part in it."""

from dataclasses import dataclass, replace

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import F32, DType
from ...dialects.tensor import tensor_of
from .axes import Axis, Factor, Placed, finest, source_axes
from .numbers import is_widening, number_in, rounded


@dataclass(frozen=True)
class Softmax:
    scores: Placed
    safe: bool
    sink: Placed | float | None = None


class SoftmaxFinder:
    def __init__(self) -> None:
        self.dtype: DType = F32
        """That of the values, to which the weights may be rounded."""
        self.passed: set[Operation] = set()
        """Every op between the scores and the weights."""

    def above(self, weights: Placed, keys: Axis) -> Softmax | None:
        weights = self.before_renaming(weights, may_round=True)
        cut = weights.value.owner
        return self._with_sink(cut, weights, keys) if isinstance(cut, cudnn.SliceOp) else self._plain(weights, keys)

    def divided_later(self, powers: Placed, total: Placed, keys: Axis) -> Softmax | None:
        """For weights that are not normalised, and the sums that the product is then divided by."""
        powers, total = (self.before_renaming(each, may_round=True) for each in (powers, total))
        rows = [() if set(axis) <= set(finest(keys)) else axis for axis in map(finest, powers.axes)]
        is_sum = [*map(finest, total.axes)] == rows and self._is_statistic(total.value, powers, keys, "sum")
        return self._of_powers(powers, keys, "max") if is_sum else None

    def before_renaming(self, placed: Placed, may_round: bool) -> Placed:
        while isinstance(op := placed.value.owner, cudnn.PointwiseOp | cudnn.BijectiveViewOp):
            if isinstance(op, cudnn.PointwiseOp):
                rounds = op.mode == "cast" and (op.inputs[0].dtype, op.output.dtype) == (F32, self.dtype)
                axes = placed.axes if is_widening(op) or (rounds and may_round) else None
            else:
                axes = source_axes(op, placed.axes)
            if axes is None:
                break
            self.passed.add(op)
            placed = Placed(op.operands[0], axes)
        return placed

    def _plain(self, weights: Placed, keys: Axis) -> Softmax | None:
        op = weights.value.owner
        if isinstance(op, cudnn.SoftmaxOp):
            if op.log or not _are_keys(weights, op.axes, keys) or op.output.dtype not in (F32, self.dtype):
                return None
            self.passed.add(op)
            scores = Placed(op.operands[0], weights.axes)
            return Softmax(scores, op.safe) if op.safe else Softmax(self._shifted(scores, keys, "max") or scores, False)
        if quotient := self._quotient(weights.value):
            powers = Placed(quotient[0], weights.axes)
            return (
                self._of_powers(powers, keys, "max") if self._is_statistic(quotient[1], powers, keys, "sum") else None
            )
        return self._of_powers(weights, keys, "logsumexp")

    def _of_powers(self, powers: Placed, keys: Axis, shift: str) -> Softmax | None:
        exponent = self._operands(powers.value, "exp")
        scores = self._shifted(Placed(exponent[0], powers.axes), keys, shift) if exponent else None
        return Softmax(scores, False) if scores else None

    def _quotient(self, value: SSAValue) -> tuple[SSAValue, ...]:
        factors = self._operands(value, "mul")
        for numerator, inverse in zip(factors, reversed(factors), strict=True):
            op = inverse.owner
            if isinstance(op, cudnn.PointwiseOp) and op.mode == "div" and number_in(op.operands[0]) == 1:
                return numerator, self._operands(inverse, "div")[-1]
        return self._operands(value, "div")

    def _shifted(self, difference: Placed, keys: Axis, mode: str) -> Placed | None:
        """The `x` of `x - reduce(x)`."""
        before = set(self.passed)
        if operands := self._operands(difference.value, "sub"):
            scores = Placed(operands[0], difference.axes)
            if self._is_statistic(operands[1], scores, keys, mode):
                return scores
        self.passed = before
        return None

    def _is_statistic(self, value: SSAValue, rows: Placed, keys: Axis, mode: str) -> bool:
        op = self._unwidened(value).owner
        if not isinstance(op, cudnn.ReduceOp) or op.mode != mode or op.output.dtype not in (F32, self.dtype):
            return False
        self.passed.add(op)
        return self._unwidened(op.operands[0]) is self._unwidened(rows.value) and _are_keys(rows, op.axes, keys)

    def _operands(self, value: SSAValue, mode: str) -> tuple[SSAValue, ...]:
        op = self._unwidened(value).owner
        if not isinstance(op, cudnn.PointwiseOp) or op.mode != mode or op.output.dtype not in (F32, self.dtype):
            return ()
        self.passed.add(op)
        return tuple(op.operands)

    def _unwidened(self, value: SSAValue) -> SSAValue:
        if isinstance(op := value.owner, Operation) and is_widening(op):
            self.passed.add(op)
            return op.operands[0]
        return value

    def _with_sink(self, cut: cudnn.SliceOp, weights: Placed, keys: Axis) -> Softmax | None:
        """One column is added to the scores, and the same one is dropped from the weights."""
        axis = _place_of(keys, weights)
        if axis is None or set(cut.step) != {1}:
            return None
        count, start = cut.shape[axis], cut.start[axis]
        if cut.source.shape != (*cut.shape[:axis], count + 1, *cut.shape[axis + 1 :]) or start not in (0, 1):
            return None
        self.passed.add(cut)
        columns = (Factor(count + 1),)
        wider = _with_axis(cut.operands[0], weights, axis, columns)
        found = self._plain(self.before_renaming(wider, may_round=True), columns)
        if found is None:
            return None
        joined = self.before_renaming(found.scores, may_round=False)
        op, axis = joined.value.owner, _place_of(columns, joined)
        if isinstance(op, cudnn.ConcatenateOp) and op.axis == axis and len(op.operands) == 2:
            scores, column = reversed(op.operands) if start else op.operands
            sink = _with_axis(column, joined, op.axis, ())
        elif isinstance(op, cudnn.PadOp) and axis is not None and op.low[axis] == start:
            others = (amount for side in (op.low, op.high) for other, amount in enumerate(side) if other != axis)
            scores, sink = op.operands[0], None if any(others) else rounded(op.value, op.output.dtype)
        else:
            return None
        if axis is None or sink is None or tensor_of(scores).shape[axis] != count:
            return None
        self.passed.add(op)
        return replace(found, scores=_with_axis(scores, joined, axis, keys), sink=sink)


def _are_keys(placed: Placed, axes: tuple[int, ...], keys: Axis) -> bool:
    return set(finest(*(placed.axes[axis] for axis in axes))) == set(finest(keys))


def _place_of(factors: Axis, placed: Placed) -> int | None:
    return next((place for place, axis in enumerate(placed.axes) if finest(axis) == finest(factors)), None)


def _with_axis(value: SSAValue, like: Placed, place: int, axis: Axis) -> Placed:
    return Placed(value, (*like.axes[:place], axis, *like.axes[place + 1 :]))
