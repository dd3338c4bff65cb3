"""Turns the groups that `fusion` found into isolated dispatches, in an order in which they can run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import DispatchOp
from ..dialects.legality import Level
from ..dialects.target import target_of
from ..dialects.tensor import is_known
from .chains import merge_chains
from .composites import decompose
from .engines import Gate
from .engines.base import Offer
from .fusion import Fusion
from .groups import Group
from .products import restate_around_products
from .rewriting import erase, isolate, returned, views_above
from .simplify import simplify
from .splitting import split_reduction

_MOST_LABEL_PARTS = 5


@dataclass(frozen=True)
class PartitionPass(ModulePass):
    """Fuses ops into dispatches, and gives each to the engine that the cost model finds fastest."""

    name = "partition"
    prefer: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block = legality.require(op, Level.GRAPH, self.name).block
        for value in filter(is_known, returned(block)):
            if not isinstance(value.owner, cudnn.OutputOp | cudnn.AliasOp):
                cudnn.function_of(op).require(False, "partition needs the outputs marked; run infer-layouts first")
        partition(block, Gate(target_of(op), self.prefer))


def partition(block: Block, gate: Gate) -> None:
    restate_around_products(block, gate)
    fusion = Fusion(block, gate)
    while _mend_lone_reductions(fusion):
        simplify(block)
        fusion = Fusion(block, gate)
    old = list(block.ops)
    emitter = _Emitter(block, fusion)
    boundary = [op for op in old if not isinstance(op, cudnn.TensorOp | cudnn.AtenOp)]
    leaving = (views_above(operand)[0] for op in boundary for operand in op.operands)
    for group in _in_running_order([*fusion.groups, *(fusion.home[v] for v in leaving if v in fusion.home)], fusion):
        emitter.emit(group)
    for op in boundary:
        op.operands = [emitter.outside(operand) for operand in op.operands]
        op.detach()
        block.add_op(op)
    for op in reversed(old):
        if isinstance(op, cudnn.TensorOp | cudnn.AtenOp):
            erase(op)
    merge_chains(block, gate, label_of)


def _mend_lone_reductions(fusion: Fusion) -> bool:
    """Those that were left whole or restated for an epilogue, and that none took."""
    changed = False
    for op in (group.anchor for group in fusion.groups):
        if isinstance(op, cudnn.ReducePartsOp):
            decompose(op)
            changed = True
        elif isinstance(op, cudnn.ReduceOp) and (in_parts := split_reduction(GraphBuilder(op), op)):
            op.result.replace_all_uses_with(in_parts)
            changed = True
    return changed


def _in_running_order(wanted: Iterable[Group], fusion: Fusion) -> Iterator[Group]:
    """Each group comes as late as it can, which keeps its results' lives short."""
    done: set[Group] = set()
    for first in wanted:
        stack = [first]
        while stack:
            sources = (fusion.home.get(views_above(value)[0]) for value in stack[-1].reads)
            waiting = next((source for source in sources if source and source not in done), None)
            if waiting:
                assert waiting not in stack, "groups depend on each other"
                stack.append(waiting)
            elif (group := stack.pop()) not in done:
                done.add(group)
                yield group


class _Emitter:
    def __init__(self, block: Block, fusion: Fusion) -> None:
        self.block, self.fusion = block, fusion
        self.placed: dict[SSAValue, SSAValue] = {}

    def outside(self, value: SSAValue) -> SSAValue:
        """The value as it stands between dispatches."""
        for view in views_above(value)[1]:
            if view.result not in self.placed:
                self.block.add_op(view.clone(self.placed))
        return self.placed.get(value, value)

    def emit(self, group: Group) -> None:
        fusion, engine = self.fusion, group.verdict.engine
        members = [
            op for op in sorted(group.ops, key=fusion.order.__getitem__) if group.reads.keys().isdisjoint(op.results)
        ]
        results = [r for op in members for r in op.results if r in fusion.stored and fusion.home[r] is group]
        if isinstance(group.anchor, cudnn.AtenOp | cudnn.CompositeOp) and engine.name not in ("gemm", "attention"):
            results = list(group.anchor.results)
        ops = _needed(members, results, group.anchor)
        reads = list(dict.fromkeys(v for op in ops for v in op.operands if v in group.reads))
        scatters = isinstance(group.anchor, cudnn.ScatterOp) and engine.name == "loop"
        reads.sort(key=lambda value: not (scatters and value is group.anchor.operands[0]))
        offer = engine.offer(group.anchor, fusion.gate.target, [op for op in ops if op is not group.anchor])
        assert isinstance(offer, Offer)
        dispatch = DispatchOp.make(
            [self.outside(value) for value in reads],
            [result.type for result in results],
            [isolate(ops, reads, results)],
            in_place=scatters,
            engine=engine.name,
            label=label_of(ops),
            knobs=offer.knobs,
            refusals=group.verdict.refusals,
        )
        dispatch.location = group.anchor.location
        self.block.add_op(dispatch)
        self.placed.update(zip(results, dispatch.results, strict=True))


def _needed(ops: list[Operation], results: Sequence[SSAValue], anchor: Operation) -> list[Operation]:
    live = {*results, *anchor.results}
    kept: list[Operation] = []
    for op in reversed(ops):
        if op is anchor or live.intersection(op.results):
            live.update(op.operands)
            kept.append(op)
    return kept[::-1]


def label_of(ops: Iterable[Operation]) -> str:
    """Such as `matmul_bias_gelu`."""
    parts: list[str] = []
    for op in ops:
        if isinstance(op, cudnn.AtenOp):
            return op.target
        if isinstance(op, cudnn.PointwiseOp | cudnn.ReduceOp | cudnn.ReducePartsOp | cudnn.ActivationOp):
            parts.append(op.mode)
        elif isinstance(op, cudnn.TensorOp) and not isinstance(
            op, cudnn.ViewOp | cudnn.ConstantOp | cudnn.ByValueOp | cudnn.IotaOp
        ):
            parts.append(op.name.removeprefix("cudnn."))
            parts += ["bias"] if isinstance(op, cudnn.ProductOp) and op.port("bias") else []
    distinct = list(dict.fromkeys(parts))
    products = [part for part in distinct[:-_MOST_LABEL_PARTS] if part.endswith("matmul")]
    return "_".join(products + distinct[len(products) - _MOST_LABEL_PARTS :]) or "copy"
