"""Restates the ops around a matmul in the forms that a GEMM kernel can take in."""

from xdsl.ir import Block

from ..engines import Gate
from ..simplify import simplify
from .columns import slice_weights
from .norms import fold_norms
from .pairs import exchange_pairs
from .reductions import move_reductions
from .turning import turn_shared_weights


def restate_around_products(block: Block, gate: Gate) -> None:
    has_gemm = gate.target.family and "gemm" not in gate.without
    for rewrite in (
        (fold_norms, slice_weights, turn_shared_weights, exchange_pairs, move_reductions) if has_gemm else ()
    ):
        if rewrite(block, gate):
            simplify(block)
