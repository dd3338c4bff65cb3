"""cuDNN before 9.25 leaves the outputs of a sequence without keys unwritten, and is right for one without queries."""

from collections.abc import Callable

from xdsl.ir import Block, Operation

from ..dialects import cudnn
from ..dialects.builder import GraphBuilder
from ..dialects.target import Target
from .engines.errata import EMPTY_SEQUENCES, errata_for


def avoid_empty_sequences(
    block: Block, target: Target, is_for_cudnn: Callable[[Operation], bool] = lambda _: True
) -> None:
    """Gives each such sequence one key and no query, which has the same zeros for its result."""
    for op in [op for op in block.ops if isinstance(op, cudnn.AttentionOp) and _gains(op, target) and is_for_cudnn(op)]:
        b, queries, keys = GraphBuilder(op), op.named_operands["q_lengths"], op.named_operands["kv_lengths"]
        lengths = {
            "q_lengths": b.pointwise("where", b.pointwise("gt", keys, 0), queries, 0),
            "kv_lengths": b.pointwise("maximum", keys, 1),
        }
        op.operands = [lengths.get(op.port_at(position), value) for position, value in enumerate(op.operands)]
        op.has_keys = True


def _gains(op: cudnn.AttentionOp, target: Target) -> bool:
    """A ragged tensor has no room for that key, and a row that sees only a sink has statistics of its own.

    The faulty forward engine takes no single query anyway, and a page table may hold nothing for an empty sequence.
    """
    if isinstance(op, cudnn.SdpaOp) and (
        op.port("sink") or op.port("k_pages") or op.port("v_pages") or op.score_shape[2] == 1
    ):
        return False
    is_faulty = any(each in EMPTY_SEQUENCES and each.covers(target) for each in errata_for(op, target))
    return is_faulty and not op.is_ragged
