"""Gives strides to the values between dispatches, and copies a value only where no strides serve all its readers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import CallOp, DispatchOp
from ..dialects.legality import Level
from ..dialects.scalar import can_store
from ..dialects.sizes import Sizes, divisor
from ..dialects.target import target_of
from ..dialects.tensor import VECTOR_BYTES, Tensor, TensorType, axis_order, may_overlap, packed_strides, tensor_of
from .conventions import eager_strides
from .domain import anchor_of
from .engines import ENGINES, offer_for
from .engines.layout_rules import AlignedRows, Exactly, LayoutRule
from .rewriting import erase_unused, isolate, readers_through_views, returned, retype, views_above


@dataclass(frozen=True)
class AssignLayoutsPass(ModulePass):
    """Chooses the strides of every dispatch's results, and inserts the copies that cannot be avoided."""

    name = "assign-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block = legality.require(op, Level.DISPATCH, self.name).block
        for dispatch in (inner for inner in block.ops if isinstance(inner, DispatchOp)):
            offer_for(dispatch, target_of(op))
        assign_layouts(block)


def assign_layouts(block: Block) -> None:
    order = {op: position for position, op in enumerate(block.ops)}
    taken: set[SSAValue] = set()
    for op in order:
        if isinstance(op, cudnn.ViewOp):
            if viewed := viewed_type(op, op.source):
                retype(op.result, viewed)
        elif isinstance(op, DispatchOp):
            _place_dispatch(op, order)
        elif isinstance(op, cudnn.OutputOp):
            _place_output(op, taken)
    _place_writes([op for op in order if isinstance(op, cudnn.WriteOp)], block)
    erase_unused(block)


def memory_of(value: SSAValue) -> SSAValue:
    """The argument or result that owns the memory behind a value."""
    while True:
        value, _ = views_above(value)
        op = value.owner
        if not (isinstance(op, DispatchOp | CallOp) and op.in_place and value is op.result):
            return value
        value = op.operands[0]


def viewed_type(view: cudnn.ViewOp, source: Tensor) -> Tensor | None:
    strides = None if source.strides is None else view.result_strides(source.strides)
    if strides is None:
        return None
    align = math.gcd(source.align, divisor(view.offset(source.layout) * source.dtype.bytes))
    return view.output.with_strides(strides, align)


def viewed_through(views: list[cudnn.ViewOp], tensor: Tensor) -> Tensor | None:
    current: Tensor | None = tensor
    for view in views:
        current = current and viewed_type(view, current)
    return current


def operand_rules(op: Operation, position: int) -> list[LayoutRule]:
    if isinstance(op, cudnn.OutputOp):
        return [Exactly(tensor_of(op.result).layout)]
    if not isinstance(op, DispatchOp) or op.whole:
        return []
    engine, anchor = ENGINES[op.engine], anchor_of(op.block.ops) or op
    in_memory = (use for use in op.block.args[position].uses if not isinstance(use.operation, cudnn.ByValueOp))
    rules = (engine.operand_rule(anchor, use.operation, use.index) for use in in_memory)
    return [rule for rule in rules if rule is not None]


def _demands(value: SSAValue, views: list[cudnn.ViewOp]) -> Iterator[tuple[list[cudnn.ViewOp], LayoutRule]]:
    """What readers ask of a value, each through its chain of views."""
    for use in value.uses:
        op = use.operation
        if isinstance(op, cudnn.ViewOp):
            yield from _demands(op.result, [*views, op])
        elif isinstance(op, DispatchOp) and op.in_place and use.index == 0:
            yield from _demands(op.result, views)
        else:
            yield from ((views, rule) for rule in operand_rules(op, use.index))


def _proposal(tensor: Tensor, views: list[cudnn.ViewOp], rule: LayoutRule) -> Sizes | None:
    """The strides under which these views would give what the rule prefers."""
    strides: Sizes | None = rule.preferred(views[-1].output if views else tensor)
    for view in reversed(views):
        if strides is not None and isinstance(view, cudnn.BijectiveViewOp):
            strides = view.source_strides(strides)
        elif not isinstance(view, cudnn.BroadcastOp):
            return None
    return None if strides is None or may_overlap(tensor.shape, strides) else strides


def _choose(result: SSAValue, natural: Sizes, own: LayoutRule) -> Tensor:
    tensor, demands = tensor_of(result), list(_demands(result, []))
    proposals = (_proposal(tensor, views, rule) for views, rule in demands)
    candidates = [natural, *proposals, own.preferred(tensor)]
    able = [t for t in (tensor.with_strides(s) for s in candidates if s is not None) if own.fits(t)]

    def demands_met(candidate: Tensor) -> int:
        return sum(bool((seen := viewed_through(views, candidate)) and rule.fits(seen)) for views, rule in demands)

    return max(able, key=demands_met)


def _natural_layouts(op: DispatchOp) -> list[Sizes]:
    """The layouts that the dispatch writes fastest: those of its anchor, or else of what it reads."""
    anchor = anchor_of(op.block.ops)
    known: dict[SSAValue, Sizes] = {argument: tensor_of(argument).layout for argument in op.block.args}
    for inner in op.block.ops:
        if isinstance(inner, cudnn.AnyProduct):
            output = inner.output
            rule = (
                AlignedRows(fast=(output.rank - 1,)) if op.engine == "gemm" else ENGINES["cudnn"].result_rule(inner, 0)
            )
            known = ({} if inner is anchor else known) | {inner.result: rule.preferred(output)}
        elif isinstance(inner, cudnn.ReducePartsOp):
            known[inner.result] = packed_strides(inner.output.shape)
        elif not isinstance(anchor, cudnn.AnyProduct) or any(operand in known for operand in inner.operands):
            known.update({result: eager_strides(result, known) for result in inner.results})
    layouts: list[Sizes] = []
    for value in returned(op.block):
        shape = tensor_of(value).shape
        strides = known.get(value, packed_strides(shape))
        keeps_gaps = op.engine == "gemm"
        layouts.append(strides if keeps_gaps else packed_strides(shape, None if 0 in strides else axis_order(strides)))
    return layouts


def _place_dispatch(op: DispatchOp, order: dict[Operation, int]) -> None:
    for position, operand in enumerate(op.operands):
        tensor = tensor_of(operand)
        unmet = [rule for rule in operand_rules(op, position) if tensor.strides is None or not rule.fits(tensor)]
        if unmet or tensor.strides is None:
            op.operands[position] = _copy(operand, (unmet or [LayoutRule()])[0].preferred(tensor), op)
    if op.in_place:
        _own_first_operand(op, order)
    for operand, argument in zip(op.operands, op.block.args, strict=True):
        retype(argument, tensor_of(operand))
    for position, natural in enumerate(_natural_layouts(op)):
        result, own = op.results[position], ENGINES[op.engine].result_rule(anchor_of(op.block.ops) or op, position)
        retype(result, tensor_of(op.operands[0]) if op.in_place and position == 0 else _choose(result, natural, own))


def _own_first_operand(op: DispatchOp, order: dict[Operation, int]) -> None:
    """A scatter changes its base, which therefore must be its own, or the argument that its result is written to."""
    base = op.operands[0]
    inner = op.block.args[0]
    reads = [use for use in inner.uses if not (isinstance(use.operation, cudnn.ScatterOp) and use.index == 0)]
    if not reads and isinstance(base.owner, DispatchOp) and base.has_one_use():
        return
    if not reads and isinstance(base, BlockArgument):
        write = next((u.operation for u in op.result.uses if isinstance(u.operation, cudnn.WriteOp)), None)
        readers = [
            reader
            for reader in readers_through_views(base)
            if not (reader is write or isinstance(reader, cudnn.AliasOp))
        ]
        later = [reader for reader in readers if order.get(reader, -1) >= order[op]]
        if write and write.operands[0] is base and later == [op]:
            return
    if reads:  # they keep the old values, as an operand of their own
        op.operands = [*op.operands, base]
        old = op.block.insert_arg(inner.type, len(op.block.args))
        for use in reads:
            use.operation.operands[use.index] = old
    natural = packed_strides(tensor_of(base).shape)
    op.operands[0] = _copy(base, _choose(op.result, natural, LayoutRule()).layout, op)


def _place_output(op: cudnn.OutputOp, taken: set[SSAValue]) -> None:
    """The producer writes the output itself if it can; memory serves one output only."""
    value, wanted = op.operands[0], tensor_of(op.result)
    tensor, (root, views) = tensor_of(value), views_above(value)
    whole = all(isinstance(view, cudnn.BijectiveViewOp) for view in views)
    memory = memory_of(root)
    fresh = not isinstance(memory, BlockArgument) and memory not in taken
    if whole and fresh and tensor.strides is not None and Exactly(wanted.layout).fits(tensor):
        taken.add(memory)
    else:
        op.operands[0] = _copy(value, wanted.layout, op, wanted.align)


def _place_writes(writes: list[cudnn.WriteOp], block: Block) -> None:
    """Arguments change last, once everything that reads their old values has run."""
    end = block.last_op
    assert end is not None
    pending = [op for op in writes if not (op.operands[1].owner is not block and _changes(*op.operands))]
    targets = {op.operands[0] for op in pending}
    for op in writes:
        op.detach()
    for op in pending:
        value = op.operands[1]
        if memory_of(value) in targets:
            op.operands[1] = _copy(value, packed_strides(tensor_of(value).shape), end)
    for op in pending:
        op.operands[1] = _copy(op.operands[1], tensor_of(op.operands[0]).layout, end, onto=op.operands[0])
    block.insert_ops_before(writes, end)


def _changes(argument: SSAValue, value: SSAValue) -> bool:
    op = value.owner
    return isinstance(op, DispatchOp) and op.in_place and value is op.result and op.operands[0] is argument


def _copy(
    value: SSAValue, strides: Sizes, before: Operation, align: int = VECTOR_BYTES, onto: SSAValue | None = None
) -> SSAValue:
    """Views that no strides can express go inside the copy."""
    root, views = views_above(value)
    inside = [view for view in views if view.output.strides is None]
    source = inside[0].operands[0] if inside else value
    tensor = tensor_of(onto) if onto else tensor_of(value).with_strides(strides, align)
    body = isolate(inside, [source], [value])
    if onto:
        body.insert_arg(onto.type, 0)
    engine = "loop" if can_store(tensor.dtype) else "aten"
    operands = [onto, source] if onto else [source]
    copy = DispatchOp.make(operands, [TensorType(tensor)], [body], engine=engine, label="copy", in_place=bool(onto))
    builder = GraphBuilder(before)
    if not isinstance(before, DispatchOp) and isinstance(root.owner, Operation):
        builder.location = root.owner.location
    return builder.insert(copy).result
