"""Restates the ops around a matmul in the forms that a GEMM kernel can take in."""

from xdsl.ir import Block

from ..engines import Gate
from ..simplify import simplify
from .columns import slice_weights
from .reductions import move_reductions


def restate_around_products(block: Block, gate: Gate) -> None:
    for rewrite in (slice_weights, move_reductions) if gate.target.family and "gemm" not in gate.without else ():
        if rewrite(block, gate):
            simplify(block)
