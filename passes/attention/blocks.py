"""Gives an attention the table of the cells that its kernel has to visit, as ordinary graph ops."""

import math
from functools import reduce

from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.attention import CELL, HIDING_DEPTH, IS_MASKED, MATTERS
from ...dialects.dtypes import BOOL, F32, I32
from ...dialects.sizes import Size, has_index, hint, product
from ...dialects.tensor import tensor_of
from ..composites.attention import GraphSteps
from ..domain import ELEMENTWISE
from .bands import Band, open_conjuncts
from .cells import Cells, long_axes
from .conditions import Conditions, Conjunct, Conjuncts
from .formulas import Formulas, point_in
from .masks import has_plain_rows, may_hide_keys
from .numbers import number_in
from .operands import Operands
from .scores import ONE, Step, applied, read_region, substituted, with_region
from .terms import Terms

_KEYS_WORTH_A_LAUNCH = 512
_KEYS_WORTH_A_SHARED_LAUNCH = 256
_MOST_SEARCHED = 64


def list_blocks(op: cudnn.SdpaOp) -> cudnn.SdpaOp:
    """Puts an op with `blocks` in this one's place, if they can pay. It leaves unused ops for `simplify` to remove."""
    if op.port("blocks") or not (op.port("mask") or op.port("bias")) or hint(op.key_count) <= CELL:
        return op
    b = GraphBuilder(op)
    last = read_region(b, op) if has_plain_rows(op) else None
    if last is None:
        return op
    table, bias = _Table(b, op, last), op.port("bias")
    is_dense = bias is not None and not (_is_like_a_mask(bias) and table.can_weigh_addends())
    blocks = table.of_mask(hides_by_fill=not is_dense) if is_dense or not bias else table.of_addends()
    if blocks is None or (table.cells.reduced and hint(op.key_count) <= table.keys_worth_a_launch):
        return op
    if bias and is_dense:
        return substituted(op, with_region(b, op, applied("add", last, bias), bias=None, blocks=blocks))
    return substituted(op, b.changed(op, blocks=blocks))


def _is_like_a_mask(bias: SSAValue) -> bool:
    """A guess, on which only speed depends: all heads share it, and it is given or has a number that would hide."""
    pending, seen = [bias], set[SSAValue]()
    while pending and len(seen) < _MOST_SEARCHED and tensor_of(bias).shape[1] == 1 != tensor_of(bias).shape[3]:
        seen.add(value := pending.pop())
        is_given = isinstance(value.owner, Block) and tensor_of(value).dtype.kind == "float"
        if (is_given and tensor_of(value).numel != 1) or abs(number_in(value) or 0) >= HIDING_DEPTH:
            return True
        pending += [v for v in value.owner.operands if v not in seen] if isinstance(value.owner, ELEMENTWISE) else []
    return False


class _Table:
    def __init__(self, b: GraphBuilder, op: cudnn.SdpaOp, last: Step) -> None:
        self.b, self.op, self.mask, self.bias = b, op, op.port("mask"), op.port("bias")
        self.formulas = Formulas()
        self.conditions = Conditions(Operands(b, self.formulas))
        self.cells = Cells(self.conditions.operands)
        base, terms = Terms(self.conditions).peeled(last)
        self.addends = [term.addend for term in terms if term.addend]
        """What the region adds last."""
        self.is_opaque = may_hide_keys(base) or any(term.selects for term in terms)
        """Whether the region may lower keys in other ways too."""
        sharers = {use.operation for use in (self.mask or self.bias or op.result).uses}
        self.is_shared = sum(isinstance(each, cudnn.SdpaOp) for each in sharers) > 1
        self.keys_worth_a_launch = _KEYS_WORTH_A_SHARED_LAUNCH if self.is_shared else _KEYS_WORTH_A_LAUNCH

    def _entries(self, matters: SSAValue, is_untouched: SSAValue) -> SSAValue:
        f = self.b.pointwise
        visited = f("where", is_untouched, MATTERS, MATTERS | IS_MASKED, compute=I32)
        return f("where", matters, visited, IS_MASKED, compute=I32)

    def of_mask(self, hides_by_fill: bool) -> SSAValue | None:
        """`hides_by_fill` is false if a bias may lie as low as a finite fill."""
        f, fill = self.b.pointwise, self.op.fill
        if self.mask is None or fill > -HIDING_DEPTH:
            return None
        if fill != -math.inf and (self.addends or self.is_opaque or not hides_by_fill):
            return None
        conjuncts = self.conditions.of_truth(self.mask)
        everywhere, somewhere = self.cells.of_all(conjuncts)
        if any(self._is_as_large_as_the_scores([value]) for value in self.cells.reduced):
            return None
        if fill != -math.inf:
            witnesses = [self._rows_see(conjuncts, key) for key in Band.of(self.op).keys_of_every_row()]
            sure = reduce(lambda x, y: f("bitwise_or", x, y), witnesses, self.b.constant(False, BOOL, ONE))
            somewhere = f("bitwise_or", somewhere, f("bitwise_not", sure))
        return self._entries(somewhere, everywhere)

    def _rows_see(self, conjuncts: Conjuncts, key: Size) -> SSAValue:
        """Whether all rows of a cell surely see the key that this formula gives each."""
        b, f, shape = self.b, self.b.pointwise, self.op.score_shape
        conjuncts, first = open_conjuncts(self.formulas, conjuncts, shape, key), key - point_in(shape)[2]
        if key == 0 and (column := self._at_first_key(conjuncts)) is not None:
            return self.cells.of_all(column).low
        everywhere = self.cells.of_all(conjuncts).low
        if tensor_of(everywhere).shape[3] == 1:
            return everywhere
        if not has_index(key):
            return b.slice(everywhere, 3, key // CELL, 1)
        rows = self.cells.ends(shape[2], 2)
        ends = (b.take(everywhere, {3: f("floor_divide", f("add", row, first), CELL)}) for row in rows)
        return f("bitwise_and", *ends)

    def _at_first_key(self, conjuncts: Conjuncts) -> Conjuncts | None:
        """None if that would take another reduction."""
        smallest = self.conditions.operands.smallest
        column = tuple(Conjunct(smallest(self.b.slice(value, 3, 0, 1)), wanted) for value, wanted in conjuncts)
        return column if all(self.cells.follows_from(value, 0) for value, _ in column) else None

    def _is_as_large_as_the_scores(self, values: list[SSAValue]) -> bool:
        """Then going through them costs a lone attention more than it spares."""
        sizes = zip(*(tensor_of(value).shape for value in values), strict=True)
        count = math.prod(max(map(hint, each)) for each in sizes)
        return count == hint(product(self.op.score_shape)) and self.op.score_shape[1] != 1 != self.op.score_shape[2]

    def can_weigh_addends(self) -> bool:
        """Whether `of_addends` is right, and its reductions are worth it."""
        terms = [*self.addends, *filter(None, (self.bias, self.mask))]
        if self.is_opaque or self._is_as_large_as_the_scores(terms):
            return False
        is_dense = self.bias is not None and len(long_axes(self.bias)) == 2
        return is_dense or not (self.op.left is not None or (self.mask and len(long_axes(self.mask)) == 2))

    def of_addends(self) -> SSAValue:
        """A score is hidden if what is added to it is -inf, or far below the most that its row gets."""
        assert self.bias is not None
        b, f = self.b, self.b.pointwise
        total = reduce(lambda x, y: f("add", x, y, compute=F32), self.addends, b.cast(self.bias, F32))
        largest = b.reduce("max", GraphSteps(b, self.op).masked(total), [3])
        total = f("where", self.mask, total, self.op.fill) if self.mask else total
        is_far_below = f("ge", f("sub", largest, total), HIDING_DEPTH)
        is_hidden = f("bitwise_or", is_far_below, f("eq", total, -math.inf))
        is_untouched = f("eq", self.bias, 0.0)
        is_untouched = f("bitwise_and", is_untouched, self.mask) if self.mask else is_untouched
        codes = f("where", is_hidden, 0, 1, compute=I32), f("where", is_untouched, 0, 2 * CELL * CELL, compute=I32)
        counts = self.cells.summed(f("add", *codes))
        matters = f("gt", f("bitwise_and", counts, 2 * CELL * CELL - 1), 0)
        return self._entries(matters, f("lt", counts, 2 * CELL * CELL))
