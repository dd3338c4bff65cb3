"""Gives an attention the table of the cells that its kernel has to visit, as ordinary graph ops."""

import math
from collections.abc import Iterable
from functools import reduce

from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.attention import CELL, HIDING_DEPTH, IS_MASKED, MATTERS
from ...dialects.dtypes import F32, I32, I64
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
_SCORES_WORTH_A_LAUNCH = 2**24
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
    is_masking = bias is not None and _is_like_a_mask(bias) and table.is_worth_weighing(bias)
    blocks = table.of_bias(bias) if bias and is_masking else table.of_mask()
    if blocks is None or (table.cells.reduced and hint(op.key_count) <= _keys_worth_a_launch(op)):
        return op
    if bias and not is_masking:
        return substituted(op, with_region(b, op, applied("add", last, bias), bias=None, blocks=blocks))
    return substituted(op, b.changed(op, blocks=blocks))


def _keys_worth_a_launch(op: cudnn.SdpaOp) -> int:
    if hint(product(op.score_shape)) >= _SCORES_WORTH_A_LAUNCH:
        return 2 * CELL
    readers = {use.operation for use in (op.port("mask") or op.named_operands["bias"]).uses}
    is_shared = sum(isinstance(reader, cudnn.SdpaOp) for reader in readers) > 1
    return _KEYS_WORTH_A_SHARED_LAUNCH if is_shared else _KEYS_WORTH_A_LAUNCH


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
        self.b, self.op, self.mask = b, op, op.port("mask")
        self.formulas = Formulas()
        self.conditions = Conditions(Operands(b, self.formulas))
        self.cells = Cells(self.conditions.operands)
        base, terms = Terms(self.conditions).peeled(last)
        self.addends = [value for value in (*(term.addend for term in terms), op.port("bias")) if value]
        """What the region adds last, and the bias."""
        self.is_opaque = may_hide_keys(base) or any(term.selects for term in terms)
        """Whether the region may lower keys in other ways too."""

    def _entries(self, matters: SSAValue, is_untouched: SSAValue) -> SSAValue:
        f = self.b.pointwise
        visited = f("where", is_untouched, MATTERS, MATTERS | IS_MASKED, compute=I32)
        return f("where", matters, visited, IS_MASKED, compute=I32)

    def of_mask(self) -> SSAValue | None:
        f, fill = self.b.pointwise, self.op.fill
        if self.mask is None or not fill <= -HIDING_DEPTH or (fill != -math.inf and self.is_opaque):
            return None
        conjuncts = self.conditions.of_truth(self.mask)
        everywhere, somewhere = self.cells.of_all(conjuncts)
        if any(self._is_as_large_as_the_scores([value]) for value in self.cells.reduced):
            return None
        if fill == -math.inf:
            return self._entries(somewhere, everywhere)
        if not (keys := list(Band.of(self.op).keys_of_every_row())):
            return None
        if self.addends:
            sure = self.cells.of(self._any(self._lies_above_the_fill(self.mask, key) for key in keys)).low
        else:
            sure = self._any(self._rows_see(conjuncts, key) for key in keys)
        return self._entries(f("bitwise_or", somewhere, f("bitwise_not", sure)), everywhere)

    def _any(self, conditions: Iterable[SSAValue]) -> SSAValue:
        return reduce(lambda x, y: self.b.pointwise("bitwise_or", x, y), conditions)

    def _sum(self, values: Iterable[SSAValue]) -> SSAValue:
        return self.b.cast(reduce(lambda x, y: self.b.pointwise("add", x, y, compute=F32), values), F32)

    def _lies_above_the_fill(self, mask: SSAValue, key: Size) -> SSAValue:
        """For each row, whether it sees the key that this formula gives it, and no addend lowers that one as far."""
        b, f, shape = self.b, self.b.pointwise, self.op.score_shape
        start = key - point_in(shape)[2]
        position = f("add", b.iota(shape[2], 2, 4), start) if has_index(key) else b.constant(key, I64, ONE)

        def there(value: SSAValue) -> SSAValue:
            return value if tensor_of(value).shape[3] == 1 else b.take(value, {3: position})

        height = f("sub", self._sum(map(there, self.addends)), self.op.fill)
        return f("bitwise_and", there(mask), f("ge", height, HIDING_DEPTH))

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

    def is_worth_weighing(self, bias: SSAValue) -> bool:
        """Whether `of_bias` is right, and would not go through all pairs where the operands are only rows."""
        if self.is_opaque or self._is_as_large_as_the_scores([*self.addends, *filter(None, [self.mask])]):
            return False
        return len(long_axes(bias)) == 2 or not (self.op.left is not None or (self.mask and 2 in long_axes(self.mask)))

    def of_bias(self, bias: SSAValue) -> SSAValue:
        """A score is hidden if what is added to it is -inf, or far below the most that its row gets."""
        b, f, total = self.b, self.b.pointwise, self._sum(self.addends)
        floor = self.cells.reduction("min", b.reduce("max", GraphSteps(b, self.op).masked(total), [3]), F32)
        changes = f("ne", bias, 0.0)
        if self.mask:
            total, changes = f("where", self.mask, total, self.op.fill), f("where", self.mask, changes, True)
        ceiling, changes = self.cells.largest_of_both(total, b.cast(changes, F32))
        is_hidden = f("bitwise_or", f("ge", f("sub", floor, ceiling), HIDING_DEPTH), f("eq", ceiling, -math.inf))
        return self._entries(f("bitwise_not", is_hidden), f("eq", changes, 0.0))
