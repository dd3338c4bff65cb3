"""Whether cuDNN has a plan, and whether an unproven kernel passes its check, is known only on the GPU.

So each such dispatch gets further ways, on the engines that remain.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import ChoiceOp, DispatchOp
from ..dialects.legality import Level
from ..dialects.target import Target, target_of
from ..dialects.tilings import PROVEN_FAMILIES
from . import composites
from .attention import recognise_attention
from .attention.scores import substituted
from .engines import Gate
from .gate import legalize
from .layouts import assign_layouts
from .partition import partition
from .rewriting import erase, isolate, returned


@dataclass(frozen=True)
class AddAlternativesPass(ModulePass):
    """Wraps each dispatch that may be declined in a choice, whose last alternative cannot be if its op has parts."""

    name = "add-alternatives"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block, target = legality.require(op, Level.DISPATCH, self.name, layouts=True).block, target_of(op)
        doubtful = {"cudnn"} if target.family in PROVEN_FAMILIES else {"cudnn", "gemm", "chain", "attention"}
        for dispatch in list(block.ops):
            is_doubtful = isinstance(dispatch, DispatchOp) and dispatch.engine in doubtful
            if isinstance(dispatch, DispatchOp) and is_doubtful and (others := _other_ways(dispatch, target, doubtful)):
                _replace_with_choice(dispatch, [alone(dispatch), *others])


def _has_a_way(dispatch: DispatchOp, gate: Gate) -> bool:
    """An op without parts needs an engine that takes it whole."""
    whole = (op for op in dispatch.tensor_ops if isinstance(op, cudnn.CompositeOp) and any(composites.objections(op)))
    return all(gate.choose(op).engine.name in ("cudnn", "attention") for op in whole)


def engines_in(block: Block) -> set[str]:
    return {op.engine for op in block.ops if isinstance(op, DispatchOp)}


def _other_ways(dispatch: DispatchOp, target: Target, doubtful: set[str]) -> list[Block]:
    ways, used, without = list[Block](), {dispatch.engine}, frozenset[str]()
    while used & doubtful:
        without |= used & doubtful
        if not _has_a_way(dispatch, gate := Gate(target, without=without)):
            break
        used = engines_in(way := recompiled(dispatch, gate))
        ways += [] if "aten" in used else [way]
    return ways


def recompiled(dispatch: DispatchOp, gate: Gate) -> Block:
    """The dispatch's body, compiled as a graph of its own."""
    block = isolate(dispatch.tensor_ops, dispatch.block.args, returned(dispatch.block))
    end = block.last_op
    assert end is not None
    builder = GraphBuilder(end)
    builder.location = dispatch.location
    pairs = zip(end.operands, dispatch.result_types, strict=True)
    end.operands = [builder.insert(cudnn.OutputOp.make([value], [wanted])).result for value, wanted in pairs]
    _take_back_blocks(block)
    legalize(block, gate)
    partition(block, gate)
    assign_layouts(block)
    return block


def _take_back_blocks(block: Block) -> None:
    """With `blocks`, the gate may have moved a bias into the region, where cuDNN would refuse it."""
    for op in [op for op in block.ops if isinstance(op, cudnn.SdpaOp) and op.port("blocks")]:
        substituted(op, GraphBuilder(op).changed(op, blocks=None))
        recognise_attention(block)


def alone(dispatch: DispatchOp) -> Block:
    """A copy of the dispatch, in a block like those of `recompiled`."""
    block, inner = Block(arg_types=dispatch.operand_types), dispatch.clone()
    inner.operands = block.args
    outputs = [cudnn.OutputOp.make([result], [result.type]) for result in inner.results]
    returns: list[SSAValue] = [output.result for output in outputs]
    block.add_ops([inner, *outputs, cudnn.ReturnOp.make(returns)])
    return block


def _replace_with_choice(dispatch: DispatchOp, ways: list[Block]) -> None:
    choice = GraphBuilder(dispatch).insert(ChoiceOp.make(dispatch.operands, dispatch.result_types, ways))
    for old, new in zip(dispatch.results, choice.results, strict=True):
        old.replace_all_uses_with(new)
    erase(dispatch)
