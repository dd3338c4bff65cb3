"""Reads the ops that made an operand of attention as if they had all been written at the scores' rank."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.sizes import Sizes
from ...dialects.tensor import tensor_of
from ..rewriting import views_above
from .axes import Placed, new_axes, replayed
from .formulas import Formulas, axes_in, point_in
from .numbers import number_in
from .scores import ONE

_MOST_OPENED = 96
"""For one attention, which keeps the pass linear in the size of the graph."""


@dataclass(frozen=True)
class Opened:
    """A pointwise op, with the views that follow it moved onto its operands."""

    op: cudnn.PointwiseOp
    operands: tuple[SSAValue, ...]


class Operands:
    """It leaves unused views behind, which `simplify` removes."""

    def __init__(self, b: GraphBuilder, formulas: Formulas) -> None:
        self.b, self.formulas = b, formulas
        self._smallest: dict[tuple[SSAValue, Sizes, Sizes], SSAValue] = {}
        self._opened: dict[SSAValue, Opened] = {}

    def smallest(self, value: SSAValue) -> SSAValue:
        """With size 1 on the axes along which views only repeat it. Equal views of one tensor give one value."""
        value = self._without_gather(value)
        (root, views), tensor = views_above(value), tensor_of(value)
        index = point_in(tensor.shape)
        for view in reversed(views):
            index = view.source_index(index)
        index = () if isinstance(root.owner, cudnn.ConstantOp) else index
        shape = tuple(size if axis in axes_in(*index) else 1 for axis, size in enumerate(tensor.shape))
        if (root, index, shape) not in self._smallest:
            self._smallest[root, index, shape] = self._reduced(value, shape)
        return self._smallest[root, index, shape]

    def _without_gather(self, value: SSAValue) -> SSAValue:
        """One whose indices are each a whole axis's positions is a view."""
        if not isinstance(views_above(value)[0].owner, cudnn.GatherOp):
            return value
        shape = tensor_of(value).shape
        point, axes = point_in(shape), new_axes(shape)
        root, index = self.formulas.element(value, point)
        places = [point.index(position) for position in index if position != 0 and position in point]
        own = [size for size in tensor_of(root).shape if size != 1]
        if own != [shape[place] for place in places] or len(set(places)) < len(places):
            return value
        return Placed(self.b.reshape(root, own), tuple(axes[place] for place in places)).smallest_as(self.b, axes)

    def _reduced(self, value: SSAValue, shape: Sizes) -> SSAValue:
        tensor = tensor_of(value)
        if tensor.shape == shape:
            return value
        if (number := number_in(value)) is not None:
            return self.b.constant(number, tensor.dtype, ONE)
        axes = new_axes(tensor.shape)
        value = Placed(value, axes).smallest_as(self.b, axes)
        for axis, size in enumerate(tensor_of(value).shape):
            value = value if size == shape[axis] else self.b.slice(value, axis, 0, 1)
        return value

    def opened(self, value: SSAValue) -> Opened | None:
        root, views = views_above(value)
        op = root.owner
        if not isinstance(op, cudnn.PointwiseOp) or op.saturate or op.output.dtype != tensor_of(value).dtype:
            return None
        if value not in self._opened and len(self._opened) < _MOST_OPENED:
            self._opened[value] = Opened(op, tuple(self._moved(each, op, views) for each in op.operands))
        return self._opened.get(value)

    def _moved(self, operand: SSAValue, op: cudnn.PointwiseOp, views: list[cudnn.ViewOp]) -> SSAValue:
        if (number := number_in(operand)) is not None and views:
            return self.b.constant(number, tensor_of(operand).dtype, ONE)
        return self.smallest(replayed(self.b, views, self.b.broadcast(operand, op.output.shape)) if views else operand)
