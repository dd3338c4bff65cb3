"""Places values in memory and orders the launches: the plan level."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality, plan
from ..dialects.dispatch import CallOp, ChoiceOp
from ..dialects.legality import Level
from ..dialects.op import Op
from ..dialects.sizes import Size, hint, maximum, round_up
from ..dialects.tensor import tensor_of
from ..passes.layouts import memory_of
from ..passes.rewriting import erase, returned

ARENA_ALIGNMENT = 256


@dataclass(frozen=True)
class PlanMemoryPass(ModulePass):
    """Gives each value an output or a place in the arena, which values with disjoint lives share."""

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = legality.require(op, Level.KERNEL, self.name, layouts=True)
        block = Block(arg_types=graph.block.arg_types)
        places: dict[SSAValue, SSAValue] = dict(zip(graph.block.args, block.args, strict=True))
        for output in (inner for inner in graph.block.ops if isinstance(inner, cudnn.OutputOp)):
            places[output.result] = _add(block, plan.OutputOp.make((), [output.result.type]), output).result
        arena = _plan_block(graph.block, block, places, "arena")
        block.add_op(cudnn.ReturnOp.make([places[value] for value in returned(graph.block)]))
        program = plan.ProgramOp.make(
            (),
            (),
            [block],
            symbol=graph.symbol,
            symbol_table=graph.symbol_table,
            assumes=graph.assumes,
            by_value=graph.by_value,
            arena=arena,
        )
        program.location = graph.location
        op.body.block.insert_op_before(program, graph)
        erase(graph)


def _add(block: Block, op: Op, origin: Operation) -> Op:
    op.location = origin.location
    block.add_op(op)
    return op


def _plan_block(source: Block, block: Block, places: dict[SSAValue, SSAValue], space: str) -> Size:
    """`places` starts with the arguments and the outputs. Returns how many bytes of `space` the rest takes."""
    outputs = {memory_of(op.operands[0]): places[op.result] for op in source.ops if isinstance(op, cudnn.OutputOp)}
    offsets, total = _share_memory(source, outputs)
    for op in source.ops:
        if isinstance(op, cudnn.ViewOp | cudnn.AliasOp):
            offset = op.offset(op.source.layout) if isinstance(op, cudnn.ViewOp) else op.offset
            view = plan.ViewOp.make([places[op.operands[0]]], [op.result.type], offset=offset)
            places[op.result] = _add(block, view, op).result
        elif isinstance(op, cudnn.SizeOp):
            block.add_op(op.clone(places))
        elif isinstance(op, CallOp | ChoiceOp):
            for result in op.results:
                if result in offsets:
                    temporary = plan.TemporaryOp.make((), [result.type], space=space, offset=offsets[result])
                    places[result] = _add(block, temporary, op).result
                else:
                    base = outputs[result] if result in outputs else places[op.operands[0]]
                    same = base.type == result.type
                    places[result] = base if same else _add(block, plan.ViewOp.make([base], [result.type]), op).result
            if not op.results or any(tensor_of(result).numel != 0 for result in op.results):
                _add(block, _launch(op, places) if isinstance(op, CallOp) else _step(op, places), op)
    return total


def _launch(call: CallOp, places: Mapping[SSAValue, SSAValue]) -> plan.LaunchOp:
    buffers = [places[value] for value in (*call.operands, *call.results)]
    return plan.LaunchOp.make(buffers, symbol=call.symbol, label=call.label, sizes=call.sizes, writes=len(call.results))


def _step(choice: ChoiceOp, outer: Mapping[SSAValue, SSAValue]) -> plan.StepOp:
    alternatives = Block()
    for region in choice.regions:
        inner = (*region.block.args, *returned(region.block))
        places = {own: outer[value] for own, value in zip(inner, (*choice.operands, *choice.results), strict=True)}
        block = Block()
        scratch = _plan_block(region.block, block, places, "scratch")
        _add(alternatives, plan.AlternativeOp.make((), (), [block], scratch=scratch), choice)
    return plan.StepOp.make((), (), [alternatives])


@dataclass(eq=False)
class _Slot:
    sizes: dict[Size, None] = field(default_factory=dict[Size, None])
    typical: int = 0
    tenants: list[SSAValue] = field(default_factory=list[SSAValue])


def _share_memory(block: Block, outputs: Iterable[SSAValue]) -> tuple[dict[SSAValue, Size], Size]:
    """Slots rather than intervals, since sizes are symbolic: a slot is as large as its largest tenant."""
    steps = [op for op in block.ops if isinstance(op, CallOp | ChoiceOp)]
    last_use = {memory_of(value): op for op in steps for value in (*op.operands, *op.results)}
    outside, slots = set(outputs), list[_Slot]()
    free: list[_Slot] = []
    held: dict[SSAValue, _Slot] = {}
    for op in steps:
        for result in (result for result in op.results if memory_of(result) is result and result not in outside):
            size = round_up(tensor_of(result).span_bytes, ARENA_ALIGNMENT)
            typical = hint(size)
            slot = min(free, key=lambda slot: (slot.typical < typical, abs(slot.typical - typical)), default=None)
            if slot is None or slot.typical > 64 * typical:  # a small value must not keep a large slot from its peers
                slots.append(slot := _Slot())
            else:
                free.remove(slot)
            slot.sizes[size], slot.typical = None, max(slot.typical, typical)
            slot.tenants.append(result)
            held[result] = slot
        for owner in dict.fromkeys(map(memory_of, (*op.operands, *op.results))):
            if last_use[owner] is op and owner in held:
                free.append(held.pop(owner))
    offsets: dict[SSAValue, Size] = {}
    total: Size = 0
    for slot in slots:
        offsets.update(dict.fromkeys(slot.tenants, total))
        total += _largest(list(slot.sizes))
    return offsets, total


def _largest(sizes: list[Size]) -> Size:
    """As a balanced tree, since sizes that cannot be compared stay nested in the result."""
    half = len(sizes) // 2
    return maximum(_largest(sizes[:half]), _largest(sizes[half:])) if half else sizes[0]
