"""Restates the ops around a matmul in the forms that a GEMM kernel can take in."""

from xdsl.ir import Block

from ..engines import Gate
from ..simplify import simplify
from .columns import slice_weights
from .norms import fold_norms
from .pairs import exchange_pairs
from .reductions import move_reductions
from .turning import turn_shared_weights

_REWRITES = (fold_norms, exchange_pairs, slice_weights, exchange_pairs, turn_shared_weights, move_reductions)
"""A rotation's halves must not be taken for a gate's, and those of a packed product show only once it is sliced."""


def restate_around_products(block: Block, gate: Gate) -> None:
    for rewrite in _REWRITES if gate.target.family and "gemm" not in gate.without else ():
        if rewrite(block, gate):
            simplify(block)
