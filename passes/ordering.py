"""Puts a graph's sorts, scans and histograms in forms that kernels run, and lets one counting sort serve many of them.

Such a sort of small integers finds on its way the inverse of its permutation, their histogram, and the scan of that.
"""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cudnn
from ..dialects.builder import GraphBuilder
from ..dialects.sizes import Sizes, bounds, hint, product
from ..dialects.tensor import tensor_of
from . import ordering_steps as steps
from .ordering_limits import longest_sorted_row
from .ranges import without_renaming
from .rewriting import erase

_MOST_COUNTED_ROWS = 128
"""A counting sort gives a row a whole block, which pays for short rows only if they are few."""

Rows = tuple[SSAValue, Sizes]
"""A tensor's elements, in their order, as a matrix of this shape."""


def legalize_orderings(block: Block) -> None:
    """Everything is decided before anything is replaced, while the ops that prove ranges and permutations stand."""
    ops = [op for op in block.ops if isinstance(op, cudnn.OrderingOp | cudnn.ScatterOp)]
    rewriter, better = _Rewriter(), dict[Operation, Sequence[SSAValue]]()
    for op in sorted(ops, key=lambda op: not isinstance(op, cudnn.SortOp)):
        if values := rewriter.rewritten(op):
            better[op] = values
    for op in filter(better.__contains__, reversed(ops)):
        for old, new in zip(op.results, better[op], strict=True):
            old.replace_all_uses_with(new)
        erase(op)


def _rows(value: SSAValue, axis: int) -> Rows | None:
    """None unless the elements of a row follow each other."""
    shape = tensor_of(value).shape
    return (without_renaming(value), (product(shape[:axis]), shape[axis])) if product(shape[axis + 1 :]) == 1 else None


def _first_place_after(value: SSAValue) -> GraphBuilder:
    following = value.owner.first_op if isinstance(value.owner, Block) else value.owner.next_op
    assert following is not None
    return GraphBuilder(following)


class _Rewriter:
    def __init__(self) -> None:
        self.permutations: dict[Rows | None, cudnn.DistributeOp | None] = {}
        """The indices of whole sorts, each with the counting sort that made them, if one did."""
        self.counted: dict[Rows | None, cudnn.DistributeOp] = {}
        """Rows whose numbers a counting sort took as its bins."""
        self.sorted: dict[Rows | None, cudnn.DistributeOp] = {}
        """The same numbers in order, which have the same histogram."""
        self.histograms: dict[SSAValue, cudnn.DistributeOp] = {}

    def rewritten(self, op: Operation) -> Sequence[SSAValue]:
        """What takes the place of each result; nothing if the op stays."""
        b = GraphBuilder(op)
        match op:
            case cudnn.SortOp() if op.output.numel == 0:
                return [b.constant(0, each.dtype, each.shape) for each in map(tensor_of, op.results)]
            case cudnn.SortOp():
                rows = self._inverse(b, op) or self._sort(b, op)
            case cudnn.HistogramOp():
                rows = self._histogram(b, op)
            case cudnn.ScanOp():
                rows = self._scan(b, op)
            case cudnn.ScatterOp():
                return self._unsort(b, op)
            case _:
                return []
        return [
            b.cast(steps.from_rows(b, new, op), tensor_of(old).dtype)
            for new, old in zip(rows, op.results, strict=False)
        ]

    def _inverse(self, b: GraphBuilder, op: cudnn.SortOp) -> Sequence[SSAValue]:
        rows = _rows(op.operands[0], op.axis)
        if rows is None or rows not in self.permutations or op.descending or op.kept != op.length:
            return []
        counting = self.permutations[rows]
        indices = counting.result if counting else steps.inverse(b, steps.as_rows(b, op.operands[0], op.axis))
        return [b.broadcast(b.iota(op.length, 1, 2), rows[1]), indices]

    def _sort(self, b: GraphBuilder, op: cudnn.SortOp) -> Sequence[SSAValue]:
        source, limits = op.operands[0], steps.key_range(op.operands[0])
        fits = bounds(op.length)[1] <= longest_sorted_row(op.inputs[0].dtype)
        is_whole, counting = op.kept == op.length, None
        if (
            is_whole
            and steps.takes_one_pass(limits)
            and (not fits or hint(product(op.rows_of())) <= _MOST_COUNTED_ROWS)
        ):
            counting = self._counting_sort(b, op, limits)
        if is_whole:
            self.permutations[_rows(op.results[1], op.axis)] = counting
        if counting:
            return counting.results[3:]
        return [] if fits else steps.sort(b, steps.as_rows(b, source, op.axis), op.kept, op.descending, limits)

    def _counting_sort(self, b: GraphBuilder, op: cudnn.SortOp, limits: tuple[int, int]) -> cudnn.DistributeOp:
        rows = _rows(op.operands[0], op.axis)
        if rows is None or op.descending or limits[0] != 0:
            return steps.counting_sort(b, steps.as_rows(b, op.operands[0], op.axis), limits, op.descending)
        if rows not in self.counted:
            early = _first_place_after(rows[0])  # a histogram may come before the sort
            early.location = op.location
            self.counted[rows] = steps.counting_sort(early, early.reshape(*rows), limits, descending=False)
        self.sorted[_rows(op.result, op.axis)] = self.counted[rows]
        return self.counted[rows]

    def _histogram(self, b: GraphBuilder, op: cudnn.HistogramOp) -> Sequence[SSAValue]:
        rows = _rows(op.operands[0], op.axis)
        if rows and (counting := self.counted.get(rows) or self.sorted.get(rows)) and counting.bins == op.bins:
            self.histograms[op.result] = counting
            return [counting.results[1]]
        return [steps.histogram(b, steps.as_rows(b, op.operands[0], op.axis), op.bins)]

    def _scan(self, b: GraphBuilder, op: cudnn.ScanOp) -> Sequence[SSAValue]:
        source = op.operands[0]
        while isinstance(inner := source.owner, cudnn.ReshapeOp) or _keeps_counts(inner):
            assert isinstance(inner, Operation)
            source = inner.operands[0]
        rows, counting = _rows(op.operands[0], op.axis), self.histograms.get(source)
        if rows and counting and op.mode == "sum" and rows[1] == tensor_of(ends := counting.results[2]).shape:
            return [ends]
        if steps.is_scanned_in_parts(op):
            return [steps.scan_in_parts(b, steps.as_rows(b, op.operands[0], op.axis), op.mode, op.output.dtype)]
        return []

    def _unsort(self, b: GraphBuilder, op: cudnn.ScatterOp) -> Sequence[SSAValue]:
        """A scatter by a permutation leaves nothing of its base, and is a gather by the inverse."""
        shape, indices = op.output.shape, op.unnamed_operands
        moved = [axis for axis, index in enumerate(indices) if not _is_position(index, axis, shape)]
        if op.add or op.inputs[1].shape != shape or len(moved) != 1:
            return []
        index = indices[axis := moved[0]]
        counting = self.permutations.get((without_renaming(index), (1, shape[axis])))
        if counting is None or tensor_of(index).shape[axis] != shape[axis]:
            return []
        return [b.take(op.operands[1], {axis: b.reshape(counting.result, tensor_of(index).shape)})]


def _keeps_counts(op: Operation | Block) -> bool:
    """A count in f32 is taken as exact: from 2^24 on, PyTorch's own is no count any more."""
    return (
        isinstance(op, cudnn.PointwiseOp)
        and op.mode == "cast"
        and min(op.output.dtype.bytes, op.compute_dtype.bytes) >= 4
    )


def _is_position(index: SSAValue, axis: int, shape: Sizes) -> bool:
    op = index.owner
    return isinstance(op, cudnn.IotaOp) and op.axis == axis and op.shape[axis] == shape[axis]
