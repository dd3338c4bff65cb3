"""Decides which ops run together.

Ops are visited in order. An anchor (a product, a reduction, ...) opens a group. A pointwise op joins the newest group
that it depends on, if it can. All other ops stay free: each group that reads one computes it again, unless that costs
more than storing it, in which case it gets a group of its own.
"""

import itertools
import math
from collections.abc import Iterator

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ..dialects import cudnn
from ..dialects.sizes import hint
from ..dialects.tensor import is_known, tensor_of
from .domain import ELEMENTWISE, Domain, is_amax, is_anchor
from .engines import Gate
from .engines.base import work_of
from .epilogues import epilogue_before, is_amax_of_product
from .groups import Group, Grouping
from .products.merging import has_room, merge_siblings, share_launches
from .products.operands import suits_prologue
from .rewriting import views_above
from .splitting import MOST_CONCATENATED

MOST_FUSED_OPS = 64
CHEAP_WORK = 12
"""Up to this many instructions an element, computing a value again beats a trip through memory."""
_WORK_OF_A_LAUNCH = 30_000_000
_MOST_STORED_SCORE_BYTES = 2**25


class Fusion(Grouping):
    def __init__(self, block: Block, gate: Gate) -> None:
        super().__init__(block)
        self.gate, self._ranks = gate, itertools.count()
        self._leaving = {views_above(value)[0] for op in block.ops for value in _leaving_operands(op)}
        self._feeds_rows, self._masks = _feeders_of_rows(block), _whole_masks(block)
        for op in block.ops:
            if isinstance(op, cudnn.TensorOp | cudnn.AtenOp) and not self._join(op):
                if is_anchor(op):
                    self._open(op)
                elif self._is_unwieldy(op):
                    self._store(op.result)
        # Later values go first, so that the earlier ones which they are made from can share their kernels.
        for value in (result for op in reversed(block.ops) for result in op.results if result in self._leaving):
            self._store(value)
        share_launches(self)

    def _is_unwieldy(self, op: Operation) -> bool:
        """Whether a free op must be stored now, so that no body grows without bound."""
        ops, sources = self._free_tree(op.results[0])
        is_part = isinstance(op, cudnn.ConcatenateOp) and len(op.operands) == MOST_CONCATENATED
        return len(ops) >= MOST_FUSED_OPS or len(sources) >= MOST_FUSED_OPS or is_part

    def _open(self, anchor: Operation) -> None:
        domain = Domain.around(anchor) if isinstance(anchor, cudnn.TensorOp) else None
        group = Group(anchor, self.gate.choose(anchor), domain, next(self._ranks))
        self.groups[group] = None
        if group.is_gemm:
            self._take_prologue(group)
        self._add(group, anchor, take_sources=isinstance(anchor, cudnn.RowOp))

    def _take_prologue(self, group: Group) -> None:
        a = group.anchor.operands[0]
        root, views = views_above(a)
        is_free = root not in self.home and root not in self._leaving and a not in group.anchor.operands[1:]
        if is_free and isinstance(op := root.owner, Operation) and suits_prologue(group.anchor, *self._free_tree(a)):
            group.ops |= dict.fromkeys([op, *views])
            for operand in op.operands:
                self._compute(group, operand)

    def _store(self, value: SSAValue) -> None:
        """Make sure that the memory behind this value is written."""
        root, _ = views_above(value)
        if root not in self.home and isinstance(op := root.owner, cudnn.TensorOp):
            rank = max(
                (self.home[source].rank for source in self._free_tree(root)[1] if source in self.home), default=-1
            )
            group = Group(op, self.gate.choose(op), Domain.around(op), math.floor(rank) + 0.5)
            self._add(group, op, take_sources=isinstance(op, cudnn.PointwiseOp))
        self.stored.add(root)

    def _join(self, op: Operation) -> bool:
        """An older GEMM that nothing reads yet may wait for what else the op needs."""
        homes = {self.home[operand]: operand for operand in reversed(op.operands) if operand in self.home}
        if not homes or not isinstance(op, cudnn.TensorOp):
            return False
        newest, *older = sorted(homes, key=lambda group: -group.rank)
        return any(self._join_group(g, op, homes[g]) for g in (newest, *older) if g is newest or self.can_wait(g))

    def _join_group(self, group: Group, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        if group.domain is None or not is_anchor(group.anchor) or len(group.ops) >= MOST_FUSED_OPS:
            return False
        if isinstance(op, cudnn.PointwiseOp) and not isinstance(group.anchor, cudnn.RowOp | cudnn.SortOp):
            if op.result in self._feeds_rows:
                return False  # the row kernel reads these operands anyway, and stores less
            merge_siblings(self, group, op)
        domain, position = group.domain, group.domain.position(op)
        is_total = group.is_gemm and is_amax(op) and chained in domain.pinned and chained not in domain.reduced
        if (position is None and not is_total) or not group.verdict.engine.fuses(group.anchor, op, chained):
            return False
        if not has_room(group, op):
            return False
        others = [operand for operand in op.operands if operand not in domain.pinned]
        sources = {source for other in others for source in self._free_tree(other)[1] if source in self.home}
        own = (source for source in sources if source.owner in group.ops and source not in domain.pinned)
        sources -= {source for source in own if not isinstance(source.owner, cudnn.RowOp)}  # computed again
        if late := [self.home[source] for source in sources if self.home[source].rank >= group.rank]:
            if group in late or not self.can_wait(group):
                return False
            group.rank = next(self._ranks)
        if position is not None:
            domain.pin(op, position)
        self._add(group, op, take_sources=False)
        return True

    def _add(self, group: Group, op: Operation, take_sources: bool) -> None:
        engine = group.verdict.engine
        group.ops[op] = None
        self.home.update(dict.fromkeys(op.results, group))
        taken = self._take_sources(group, op) if take_sources and engine.evaluates_bodies else []
        for member in [op, *taken]:
            for position, operand in enumerate(member.operands):
                by_value = engine.name == "cudnn" and _takes_number(member, position) and _is_number(operand)
                is_own = self.home.get(operand) is group
                is_own = is_own or (position == 0 and operand.owner in group.ops)  # a prologue
                if by_value or is_own or engine.operand_rule(group.anchor, member, position) is None:
                    self._compute(
                        group, operand, member.port_at(position) if isinstance(member, cudnn.SdpaOp) else None
                    )
                else:
                    self._read(group, operand)
        # Only now, so that nothing which the group reads can come to depend on the group.
        for value in (source.results[0] for source in reversed(taken)):
            if value not in self.home and (
                value in self._leaving or not (value in self._masks or self._is_cheap(value))
            ):
                self.home[value] = group

    def _take_sources(self, group: Group, op: Operation) -> list[Operation]:
        """Take in the pointwise ops that lead to this one element by element."""
        assert group.domain is not None
        pending = list(op.operands[:1] if isinstance(op, cudnn.RowOp) else op.operands)
        taken: list[Operation] = []
        while pending:
            value = pending.pop()
            source = value.owner
            fits = isinstance(source, cudnn.PointwiseOp) and source.output.shape == group.domain.shape
            if fits and isinstance(source, Operation) and value not in self.home and source not in group.ops:
                group.ops[source] = None
                taken.append(source)
                pending += source.operands
        return taken

    def _compute(self, group: Group, value: SSAValue, port: str | None = None) -> None:
        """`port` is that of the attention which needs the value."""
        op = value.owner
        if op in group.ops:
            return
        if not isinstance(op, Operation) or not self._recomputes(group, value, port):
            self._read(group, value)
            return
        group.ops[op] = None
        for operand in op.operands:
            self._compute(group, operand, port)

    def _read(self, group: Group, value: SSAValue) -> None:
        self._store(value)
        group.reads[value] = None

    def _recomputes(self, group: Group, value: SSAValue, port: str | None) -> bool:
        if isinstance(value.owner, cudnn.ViewOp | cudnn.ConstantOp | cudnn.ByValueOp | cudnn.IotaOp):
            return True
        if value in self.home or value in self._leaving:
            return False
        if value in self._masks:
            return True
        assert group.domain is not None
        work = sum(map(work_of, self._free_tree(value)[0]))
        if isinstance(group.anchor, cudnn.SdpaOp) and port is not None:
            return _recomputes_for_scores(group.anchor, port, value, work)
        taps = math.prod(group.anchor.window) if isinstance(group.anchor, cudnn.PoolOp) else 1
        repeats = taps * math.prod(map(hint, group.domain.shape)) - hint(tensor_of(value).numel)
        if (
            work * taps > CHEAP_WORK
            and work * repeats > _WORK_OF_A_LAUNCH
            and not isinstance(group.anchor, cudnn.AnyProduct)
        ):
            return False
        is_per_row = group.is_gemm and tensor_of(value).shape[-1:] == (1,) != group.domain.shape[-1:]
        return is_per_row or _reader_count(value) == 1 or self._is_cheap(value)

    def _is_cheap(self, value: SSAValue) -> bool:
        ops, sources = self._free_tree(value)
        read = sum(tensor_of(source).typical_bytes for source in sources)
        return sum(map(work_of, ops)) <= CHEAP_WORK and read <= tensor_of(value).typical_bytes

    def _free_tree(self, value: SSAValue) -> tuple[set[Operation], set[SSAValue]]:
        """The free ops that make a value, and the arguments and grouped values that those start from."""
        ops: set[Operation] = set()
        sources: set[SSAValue] = set()
        pending = [value]
        while pending:
            current = pending.pop()
            if current in self.home or isinstance(current, BlockArgument):
                sources.add(current)
            elif isinstance(op := current.owner, Operation) and op not in ops:
                ops.add(op)
                pending += op.operands
        return ops, sources


def _recomputes_for_scores(op: cudnn.SdpaOp, port: str, value: SSAValue, work: int) -> bool:
    """A mask is needed only where a tile has an edge. Anything else is stored if that spares much, and it is small."""
    if work <= CHEAP_WORK or port in ("mask", "blocks") or (port == "bias" and op.port("blocks")):
        return True
    tensor, lengths = tensor_of(value), op.score_shape[2:]
    may_grow = not any(isinstance(length, int) for length in lengths) and tensor.numel % math.prod(lengths) == 0
    is_large = may_grow or tensor.typical_bytes > _MOST_STORED_SCORE_BYTES
    return is_large or work * math.prod(map(hint, op.score_shape)) < _WORK_OF_A_LAUNCH


def _is_number(value: SSAValue) -> bool:
    op = value.owner
    is_float = isinstance(op, cudnn.ConstantOp) and isinstance(op.value, float) and op.output.numel == 1
    return is_float or isinstance(op, cudnn.ByValueOp)


def _takes_number(op: Operation, position: int) -> bool:
    """Whether cuDNN takes this operand by value."""
    return isinstance(op, cudnn.TensorOp) and op.port_at(position) in (
        "",
        "epsilon",
        "momentum",
        "scale_by",
        "keep_scale",
    )


def _leaving_operands(op: Operation) -> Iterator[SSAValue]:
    if isinstance(op, cudnn.OutputOp | cudnn.WriteOp) and is_known(op.operands[-1]):
        yield op.operands[-1]


def _reader_count(value: SSAValue) -> int:
    readers = {use.operation for use in value.uses}
    return sum(_reader_count(op.result) if isinstance(op, cudnn.ViewOp) else 1 for op in readers)


def _whole_masks(block: Block) -> set[SSAValue]:
    """The masks of which a table of blocks is made, and the values of their size that they are computed from."""
    found: set[SSAValue] = set()
    for op in (op for op in block.ops if isinstance(op, cudnn.SdpaOp) and op.port("blocks")):
        pending, size = [*filter(None, map(op.port, ("mask", "bias")))], math.prod(map(hint, op.score_shape[2:]))
        while pending:
            value = pending.pop()
            if value not in found and isinstance(value.owner, ELEMENTWISE) and hint(tensor_of(value).numel) >= size:
                found.add(value)
                pending += value.owner.operands
    return found


def _feeders_of_rows(block: Block) -> set[SSAValue]:
    """The pointwise results that a row kernel reads, directly or through others that no epilogue has to reduce."""
    found = (epilogue_before(op.operands) for op in block.ops if isinstance(op, cudnn.ReducePartsOp))
    claimed = {value for epilogue in found if epilogue for value in epilogue.domain.pinned}
    feeders: set[SSAValue] = set()
    for op in reversed(block.ops):
        if isinstance(op, cudnn.RowOp) and not is_amax_of_product(op):
            feeders.add(op.operands[0])
        elif isinstance(op, cudnn.PointwiseOp) and op.result in feeders and op.result not in claimed:
            feeders.update(v for v in op.operands if tensor_of(v).shape == op.output.shape)
    return feeders - claimed
