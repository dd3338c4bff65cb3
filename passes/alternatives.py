"""cuDNN's support is known only on the GPU, so each of its dispatches gets a second way, on our own templates."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import ChoiceOp, DispatchOp
from ..dialects.legality import Level
from ..dialects.target import target_of
from . import composites
from .engines import Gate
from .gate import legalize
from .layouts import assign_layouts
from .partition import partition
from .rewriting import erase, isolate, returned


@dataclass(frozen=True)
class AddAlternativesPass(ModulePass):
    """Wraps each cuDNN dispatch in a choice, whose second alternative does without cuDNN."""

    name = "add-alternatives"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block = legality.require(op, Level.DISPATCH, self.name, layouts=True).block
        gate = Gate(target_of(op), without="cudnn")
        for dispatch in list(block.ops):
            if isinstance(dispatch, DispatchOp) and dispatch.engine == "cudnn" and _has_parts(dispatch):
                other = _without_cudnn(dispatch, gate)
                if all(inner.engine != "aten" for inner in other.ops if isinstance(inner, DispatchOp)):
                    _offer_both(dispatch, other)


def _has_parts(dispatch: DispatchOp) -> bool:
    return not any(any(composites.objections(op)) for op in dispatch.tensor_ops if isinstance(op, cudnn.CompositeOp))


def _without_cudnn(dispatch: DispatchOp, gate: Gate) -> Block:
    """The dispatch's body, compiled as a graph of its own."""
    block = isolate(dispatch.tensor_ops, dispatch.block.args, returned(dispatch.block))
    end = block.last_op
    assert end is not None
    builder = GraphBuilder(end)
    builder.location = dispatch.location
    pairs = zip(end.operands, dispatch.result_types, strict=True)
    end.operands = [builder.insert(cudnn.OutputOp.make([value], [wanted])).result for value, wanted in pairs]
    legalize(block, gate)
    partition(block, gate)
    assign_layouts(block)
    return block


def _offer_both(dispatch: DispatchOp, other: Block) -> None:
    first = Block(arg_types=dispatch.operand_types)
    inner = dispatch.clone()
    inner.operands = first.args
    outputs = [cudnn.OutputOp.make([result], [result.type]) for result in inner.results]
    returns: list[SSAValue] = [output.result for output in outputs]
    first.add_ops([inner, *outputs, cudnn.ReturnOp.make(returns)])
    choice = GraphBuilder(dispatch).insert(ChoiceOp.make(dispatch.operands, dispatch.result_types, [first, other]))
    for old, new in zip(dispatch.results, choice.results, strict=True):
        old.replace_all_uses_with(new)
    erase(dispatch)
