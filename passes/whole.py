"""Gives a graph to cuDNN in one piece, with nothing rewritten. Its engines then fuse what Frontend's would."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import DispatchOp
from ..dialects.errors import UnsupportedError
from ..dialects.legality import Level
from ..dialects.target import target_of
from ..dialects.tensor import tensor_of
from .engines import offer_for
from .inference import mark_outputs
from .layouts import viewed_type
from .partition import label_of
from .rewriting import erase, erase_unused, isolate, retype


@dataclass(frozen=True)
class KeepWholePass(ModulePass):
    """Makes the graph one cuDNN dispatch. It follows infer-shapes, in place of all passes up to lower-dispatches."""

    name = "keep-whole"
    bits: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = legality.require(op, Level.GRAPH, self.name)
        block = graph.block
        mark_outputs(graph)
        erase_unused(block)
        outputs = [inner for inner in block.ops if isinstance(inner, cudnn.OutputOp)]
        if not outputs or any(isinstance(inner, cudnn.WriteOp) for inner in block.ops):
            raise UnsupportedError("cudnn takes a graph that returns tensors, and writes no argument", graph)
        for output in outputs:
            if isinstance(output.operands[0].owner, cudnn.TensorOp):
                retype(output.operands[0], tensor_of(output.result))
        inside = self._all_but_leading_views(graph)
        made = {result for inner in inside for result in inner.results}
        results = [output.operands[0] for output in outputs]
        reads = list(
            dict.fromkeys(v for v in (*(v for inner in inside for v in inner.operands), *results) if v not in made)
        )
        body = isolate(inside, reads, results)
        dispatch = DispatchOp.make(
            reads,
            [output.result.type for output in outputs],
            [body],
            engine="cudnn",
            label=label_of(inside),
            whole=True,
            bits=self.bits,
        )
        builder = GraphBuilder(outputs[0])
        builder.location = inside[-1].location if inside else graph.location
        offer_for(builder.insert(dispatch), target_of(op))
        for output, result in zip(outputs, dispatch.results, strict=True):
            output.operands = [result]
        for inner in reversed(inside):
            erase(inner)

    @staticmethod
    def _all_but_leading_views(graph: cudnn.FunctionOp) -> list[Operation]:
        """A view of an argument is only another address and other strides."""
        in_memory, inside = set(graph.block.args), list[Operation]()
        for op in (op for op in graph.block.ops if isinstance(op, cudnn.TensorOp | cudnn.AtenOp)):
            if isinstance(op, cudnn.ViewOp) and op.operands[0] in in_memory and (viewed := viewed_type(op, op.source)):
                in_memory.add(retype(op.result, viewed))
            else:
                inside.append(op)
        return inside
