"""Gives a graph to cuDNN in one piece, with nothing rewritten. Its engines then fuse what Frontend's would."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import DispatchOp
from ..dialects.errors import UnsupportedError
from ..dialects.legality import Level
from ..dialects.target import target_of
from ..dialects.tensor import packed_strides, tensor_of
from .empty_sequences import avoid_empty_sequences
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
        inside, target = self._all_but_leading_views(graph), target_of(op)
        given = set(block.ops)
        avoid_empty_sequences(block, target)
        if added := [inner for inner in block.ops if inner not in given]:
            if any(value.owner in inside for inner in added for value in inner.operands):
                raise UnsupportedError("cudnn takes the sequence lengths only from memory", added[0])
            lengths = [v for inner in added for v in inner.results if any(use.operation in given for use in v.uses)]
            stored = [retype(v, tensor_of(v).with_strides(packed_strides(tensor_of(v).shape))) for v in lengths]
            _dispatch(added, stored, added[0], engine="loop")
        results = [output.operands[0] for output in outputs]
        types = [output.result.type for output in outputs]
        offer_for(_dispatch(inside, results, outputs[0], types, engine="cudnn", whole=True, bits=self.bits), target)

    @staticmethod
    def _all_but_leading_views(graph: cudnn.FunctionOp) -> list[Operation]:
        """A view of an argument is only another address and other strides."""
        in_memory, inside = set[SSAValue](graph.block.args), list[Operation]()
        for op in (op for op in graph.block.ops if isinstance(op, cudnn.TensorOp | cudnn.AtenOp)):
            if isinstance(op, cudnn.ViewOp) and op.operands[0] in in_memory and (viewed := viewed_type(op, op.source)):
                in_memory.add(retype(op.result, viewed))
            else:
                inside.append(op)
        return inside


def _dispatch(
    ops: Sequence[Operation],
    results: Sequence[SSAValue],
    before: Operation,
    types: Sequence[Attribute] = (),
    **settings: Any,
) -> DispatchOp:
    """Puts a dispatch in the place of the ops."""
    made = {result for op in ops for result in op.results}
    reads = list(dict.fromkeys(v for v in (*(v for op in ops for v in op.operands), *results) if v not in made))
    body, types = isolate(ops, reads, results), types or [result.type for result in results]
    builder = GraphBuilder(before)
    builder.location = ops[-1].location if ops else before.location
    dispatch = builder.insert(DispatchOp.make(reads, types, [body], label=label_of(ops), **settings))
    for old, new in zip(results, dispatch.results, strict=True):
        old.replace_uses_with_if(new, lambda use: use.operation is not dispatch and use.operation not in ops)
    for op in reversed(ops):
        erase(op)
    return dispatch
