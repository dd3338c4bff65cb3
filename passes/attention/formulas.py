"""Closed forms for the tensors of whole numbers that are computed from positions alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from xdsl.ir import SSAValue

from ...dialects import cudnn, sizes
from ...dialects.cudnn.views import project
from ...dialects.dtypes import BOOL, DType, saturation_range
from ...dialects.sizes import Expr, Index, Max, Size, Sizes, Symbol, at_least
from ...dialects.tensor import tensor_of
from .numbers import SIGNIFICAND_BITS, number_in

_POSITION = "#a"
_MOST_STEPS = 32
_LONGEST = 2**27
"""A run-time size is taken to be below this, so that sums of a few positions fit in 32 bits."""

_ARITHMETIC: dict[str, Callable[..., Size | None]] = {
    "cast": lambda x: x,
    "neg": lambda x: -x,
    "abs": lambda x: sizes.maximum(x, -x),
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "floor_divide": lambda x, y: x // y if at_least(x, 0) and at_least(y, 1) else None,
    "remainder": lambda x, y: x % y if at_least(x, 0) and at_least(y, 1) else None,
}
OPPOSITE = {"lt": "ge", "ge": "lt", "le": "gt", "gt": "le", "eq": "ne", "ne": "eq"}


def point_in(shape: Sizes) -> Sizes:
    """Any one element."""
    return tuple(0 if size == 1 else sizes.of(Index(f"{_POSITION}{axis}", size)) for axis, size in enumerate(shape))


def _axis_of(position: Index) -> int:
    return int(position.name.removeprefix(_POSITION))


def moved_to(formula: Size, index: Sizes) -> Size:
    """A formula over `point_in`, at another element."""
    return sizes.substitute(formula, lambda leaf: index[_axis_of(leaf)] if isinstance(leaf, Index) else None)


def axes_in(*formulas: Size) -> set[int]:
    return {_axis_of(leaf) for formula in formulas for leaf in sizes.leaves(formula) if isinstance(leaf, Index)}


def linear_parts(formula: Size, rank: int) -> tuple[list[int], Size] | None:
    """The factor of each axis's position, and the rest."""
    factors, rest = [0] * rank, formula
    for monomial, factor in sizes.terms(formula):
        if len(monomial) == 1 and isinstance(monomial[0], Index):
            factors[_axis_of(monomial[0])], rest = factor, rest - sizes.of(monomial[0]) * factor
    return None if sizes.has_index(rest) else (factors, rest)


class Formulas:
    def __init__(self) -> None:
        self._known: dict[SSAValue, Size | None] = {}
        self._depth = 0

    def at(self, value: SSAValue, index: Sizes) -> Size | None:
        """The element, or the one that is broadcast there."""
        if value not in self._known:
            if self._depth == _MOST_STEPS:
                return None
            self._depth += 1
            found = self._computed(value) if isinstance(value.owner, cudnn.TensorOp) else None
            self._depth -= 1
            self._known[value] = found if found is not None and _is_exact(found, tensor_of(value).dtype) else None
        formula = self._known[value]
        return None if formula is None else moved_to(formula, index)

    def element(self, value: SSAValue, index: Sizes) -> tuple[SSAValue, Sizes]:
        """Where views and gathers take an element from."""
        index = project(index, tensor_of(value).shape)
        while (
            isinstance(op := value.owner, cudnn.ViewOp | cudnn.GatherOp)
            and (earlier := self._taken(op, index)) is not None
        ):
            value, index = op.operands[0], earlier
        return value, index

    def margins(self, condition: SSAValue, index: Sizes, wanted: bool) -> list[Size] | None:
        """Sizes that are all 0 or more exactly where a comparison has the wanted outcome."""
        value, index = self.element(condition, index)
        op = value.owner
        if not isinstance(op, cudnn.PointwiseOp) or op.mode not in OPPOSITE:
            return None
        left, right = (self.at(operand, index) for operand in op.operands)
        if left is not None and right is not None and all(_is_exact(x, op.compute_dtype) for x in (left, right)):
            excess = left - right
        elif op.compute_dtype.kind == "int" and len({self.element(each, index) for each in op.operands}) == 1:
            excess = 0
        else:
            return None
        distance = sizes.maximum(excess, -excess)
        margins = {
            "ge": excess,
            "gt": excess - 1,
            "le": -excess,
            "lt": -excess - 1,
            "eq": -distance,
            "ne": distance - 1,
        }
        return list(_without_maxima(margins[op.mode if wanted else OPPOSITE[op.mode]]))

    def holds(self, condition: SSAValue, index: Sizes, wanted: bool = True, steps: int = 8) -> bool:
        """Whether a boolean is proved to be as wanted. False says nothing."""
        value, index = self.element(condition, index)
        op = value.owner
        if isinstance(op, cudnn.PointwiseOp) and op.compute_dtype == BOOL and steps:
            if op.mode == "bitwise_not":
                return self.holds(op.operands[0], index, not wanted, steps - 1)
            if op.mode in ("bitwise_and", "bitwise_or"):
                combine = all if wanted == (op.mode == "bitwise_and") else any
                return combine(self.holds(operand, index, wanted, steps - 1) for operand in op.operands)
        margins = self.margins(value, index, wanted)
        return number_in(value) == wanted if margins is None else all(at_least(margin, 0) for margin in margins)

    def _taken(self, op: cudnn.ViewOp | cudnn.GatherOp, index: Sizes) -> Sizes | None:
        if isinstance(op, cudnn.ViewOp):
            return None if isinstance(op, cudnn.ReinterpretOp) else op.source_index(index)
        taken: list[Size] = []
        for operand, size in zip(op.operands[1:], op.inputs[0].shape, strict=True):
            position = self.at(operand, index)
            if position is None or not (at_least(position, 0) and at_least(size - 1, position)):
                return None
            taken.append(position)
        return tuple(taken)

    def _computed(self, value: SSAValue) -> Size | None:
        point = point_in(tensor_of(value).shape)
        match op := value.owner:
            case cudnn.IotaOp():
                return point[op.axis]
            case cudnn.ConstantOp(value=Expr() as size):
                return size
            case cudnn.ConstantOp():
                return int(number) if (number := number_in(value)) is not None and number.is_integer() else None
            case cudnn.ViewOp() | cudnn.GatherOp():
                return None if (index := self._taken(op, point)) is None else self.at(op.operands[0], index)
            case cudnn.PointwiseOp() if op.mode in OPPOSITE:
                return next((int(wanted) for wanted in (True, False) if self.holds(value, point, wanted)), None)
            case cudnn.PointwiseOp() if op.mode in _ARITHMETIC:
                operands = [self.at(operand, point) for operand in op.operands]
                if not all(each is not None and _is_exact(each, op.compute_dtype) for each in operands):
                    return None
                outcome = _ARITHMETIC[op.mode](*operands)
                return outcome if outcome is not None and _is_exact(outcome, op.compute_dtype) else None
            case cudnn.ScanOp() if op.mode == "sum":
                step = self.at(op.operands[0], point)
                return None if step is None or op.axis in axes_in(step) else step * (point[op.axis] + 1)
            case cudnn.ConcatenateOp():
                return self._continued(op)
            case _:
                return None

    def _continued(self, op: cudnn.ConcatenateOp) -> Size | None:
        """The formula of one part, if the others carry it on."""

        def shifted(point: Sizes, by: Size) -> Sizes:
            return (*point[: op.axis], point[op.axis] + by, *point[op.axis + 1 :])

        parts: list[tuple[Size, Sizes, Size]] = []
        start: Size = 0
        for operand, tensor in zip(op.operands, op.inputs, strict=True):
            point = point_in(tensor.shape)
            if (formula := self.at(operand, point)) is None:
                return None
            parts.append((formula, point, start))
            start += tensor.shape[op.axis]
        wholes = (moved_to(formula, shifted(point_in(op.output.shape), -start)) for formula, _, start in parts)
        return next((w for w in wholes if all(moved_to(w, shifted(p, s)) == own for own, p, s in parts)), None)


def _without_maxima(margin: Size) -> Iterator[Size]:
    """`c - max(a, b)` is 0 or more where both `c - a` and `c - b` are."""
    for monomial, factor in sizes.terms(margin):
        larger = monomial[0] if factor < 0 and len(monomial) == 1 else None
        if isinstance(larger, Max) and sizes.has_index(sizes.of(larger)):
            for side in (larger.left, larger.right):
                yield from _without_maxima(margin + (side - sizes.of(larger)) * factor)
            return
    yield margin


def _is_exact(formula: Size, dtype: DType) -> bool:
    if dtype.kind == "int":
        lowest, highest = saturation_range(dtype)
    elif dtype in SIGNIFICAND_BITS:
        lowest, highest = -(2 ** SIGNIFICAND_BITS[dtype]), 2 ** SIGNIFICAND_BITS[dtype]
    else:
        lowest, highest = 0, int(dtype == BOOL)
    low, high = sizes.bounds(sizes.substitute(formula, _shortened))
    return lowest <= low and high <= highest


def _shortened(leaf: Symbol | Index) -> Size | None:
    if isinstance(leaf, Index):
        return sizes.of(Index(leaf.name, sizes.substitute(leaf.extent, _shortened)))
    return sizes.of(replace(leaf, upper=min(leaf.upper, _LONGEST))) if 0 <= leaf.lower <= leaf.hint < _LONGEST else None
