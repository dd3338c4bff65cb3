"""Axes by identity. An axis is a run of factors, and a reshape regroups them, cutting one in two where it must."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.sizes import Size, Sizes, product
from ...dialects.tensor import tensor_of


@dataclass(eq=False)
class Factor:
    size: Size
    parts: tuple[Factor, ...] = ()
    """Once it has been cut: the slower part, and the faster."""


Axis = tuple[Factor, ...]
Axes = tuple[Axis, ...]


def new_axes(shape: Sizes) -> Axes:
    return tuple(() if size == 1 else (Factor(size),) for size in shape)


def finest(*axes: Iterable[Factor]) -> Axis:
    """The uncut factors of these axes, from the slowest to the fastest."""
    return tuple(part for axis in axes for factor in axis for part in (finest(factor.parts) or (factor,)))


def extent(axis: Iterable[Factor]) -> Size:
    return product(factor.size for factor in axis)


def stretched_from(axes: Axes, operand: SSAValue) -> Axes:
    """The axes of an operand that is broadcast to these."""
    return tuple(() if size == 1 else axis for axis, size in zip(axes, tensor_of(operand).shape, strict=True))


def source_axes(op: object, axes: Axes) -> Axes | None:
    """None for any op but a reshape, a permute or a broadcast, and for a reshape that mixes factors up."""
    match op:
        case cudnn.PermuteOp():
            return tuple(axes[op.order.index(axis)] for axis in range(len(axes)))
        case cudnn.BroadcastOp():
            return stretched_from(axes, op.operands[0])
        case cudnn.ReshapeOp():
            return _regrouped(list(finest(*axes)), op.source.shape)
        case _:
            return None


def _regrouped(factors: list[Factor], shape: Sizes) -> Axes | None:
    axes: list[Axis] = []
    for size in shape:
        axis: Axis = ()
        while size != 1:
            if not factors:
                return None
            first = factors.pop(0)
            if rest := _quotient(size, first.size):
                axis, size = (*axis, first), rest
            elif faster := _quotient(first.size, size):
                first.parts = (Factor(size), Factor(faster))
                factors[:0] = first.parts
            else:
                return None
        axes.append(axis)
    return tuple(axes)


def _quotient(whole: Size, part: Size) -> Size | None:
    return quotient if part != 0 and (quotient := whole // part) * part == whole else None


def replayed(b: GraphBuilder, views: Iterable[cudnn.ViewOp], value: SSAValue) -> SSAValue:
    """The same views of another tensor."""
    for view in views:
        value = b.op(type(view), value, **view.params)
    return value


@dataclass(frozen=True)
class Placed:
    """A value, and the factors that each of its axes consists of."""

    value: SSAValue
    axes: Axes

    def above_views(self) -> Placed:
        value, axes = self.value, self.axes
        while isinstance(op := value.owner, cudnn.ViewOp) and (earlier := source_axes(op, axes)) is not None:
            value, axes = op.operands[0], earlier
        return Placed(value, axes)

    def varies_along(self, factors: Iterable[Factor]) -> bool:
        return not set(finest(factors)).isdisjoint(finest(*self.axes))

    def smallest_as(self, b: GraphBuilder, wanted: Axes) -> SSAValue:
        """With size 1 on the axes along which it does not vary."""
        source = self.above_views()
        return source.viewed_as(b, tuple(axis if source.varies_along(axis) else () for axis in wanted))

    def viewed_as(self, b: GraphBuilder, wanted: Axes) -> SSAValue:
        """`wanted` holds all of the value's factors. Along any others, the value repeats."""
        places = {factor: place for place, factor in enumerate(finest(*self.axes))}
        runs: list[list[Factor]] = []
        for axis in map(finest, wanted):
            for before, factor in zip((None, *axis), axis, strict=False):
                if before and places.get(factor) == (places[before] + 1 if before in places else None):
                    runs[-1].append(factor)
                else:
                    runs.append([factor])
        held = [run for run in runs if run[0] in places]
        stored, value = sorted(held, key=lambda run: places[run[0]]), self.value
        if stored != held:
            value = b.permute(b.reshape(value, [*map(extent, stored)]), [*map(stored.index, held)])
        if held != runs:
            value = b.broadcast(b.reshape(value, [extent(r) if r in held else 1 for r in runs]), [*map(extent, runs)])
        return b.reshape(value, [*map(extent, wanted)])
