"""Finds attention however it is written, and says as much of it as it can through the parameters of `cudnn.sdpa`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ...dialects import cudnn, legality
from ...dialects.builder import GraphBuilder
from ...dialects.legality import Level
from ...dialects.tensor import tensor_of
from ..rewriting import erase_unused
from ..simplify import simplify
from .formulas import Formulas
from .heads import shared_heads
from .masks import with_analysed_masks
from .recognition import recognise
from .scores import substituted


@dataclass(frozen=True)
class RecogniseAttentionPass(ModulePass):
    """Turns attention that is spelled out into `cudnn.sdpa`, folds repeated heads, and analyses masks."""

    name = "recognise-attention"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        recognise_attention(legality.require(op, Level.GRAPH, self.name).block)


def recognise_attention(block: Block) -> None:
    products = [op for op in block.ops if isinstance(op, cudnn.MatmulOp)]
    quotients = [op for op in block.ops if isinstance(op, cudnn.PointwiseOp) and op.mode == "div"]
    if sum(map(recognise, [*products, *quotients])):
        erase_unused(block)
    ops, formulas = [op for op in block.ops if isinstance(op, cudnn.SdpaOp)], Formulas()
    for op in ops:
        if all(tensor.numel != 0 for tensor in op.inputs) and not any(tensor_of(r).strides for r in op.results):
            if fewer := shared_heads(GraphBuilder(op), op):
                op = substituted(op, GraphBuilder(op).changed(op, **fewer))
            if analysed := with_analysed_masks(GraphBuilder(op), op, formulas):
                substituted(op, analysed)
    if ops:
        simplify(block)
