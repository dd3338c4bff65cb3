"""States a product the other way round, with views after it that undo that."""

from xdsl.ir import Block, BlockArgument, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.sizes import Size, divisor
from ...dialects.tensor import VECTOR_BYTES, tensor_of
from ...dialects.tilings import MOST_PRODUCTS
from ..engines import Gate
from ..epilogues import meet
from ..rewriting import erase, views_above


def turn_shared_weights(block: Block, gate: Gate) -> bool:
    """Products of one B that meet are transposed, since siblings share their A."""
    by_weights: dict[object, list[cudnn.MatmulOp]] = {}
    for op in (op for op in block.ops if isinstance(op, cudnn.MatmulOp)):
        by_weights.setdefault((op.operands[1], op.output.shape), []).append(op)
    changed = False
    for ops in (ops for ops in by_weights.values() if 1 < len(ops) <= MOST_PRODUCTS):
        first, sides = ops[0], [op.operands[0] for op in ops]
        is_aligned = divisor(first.output.shape[-1]) * first.output.dtype.bytes % VECTOR_BYTES == 0  # for TMA's store
        is_apart = len({*sides}) == len(sides) and all(isinstance(views_above(a)[0], BlockArgument) for a in sides)
        if is_aligned and is_apart and meet(ops) and gate.choose(first).engine.name == "gemm":
            for op in ops:
                turn(op, transposed=True)
            changed = True
    return changed


def turn(op: cudnn.MatmulOp, transposed: bool, segments: Size = 1) -> None:
    """After any transposition, each of `segments` equal runs of its columns becomes a batch."""
    b, given = GraphBuilder(op), op.named_operands
    if transposed:
        given = {{"a": "b", "b": "a"}.get(port, port): b.transpose(value) for port, value in given.items()}
    *batch, m, n = op.output.shape
    m, n = (n, m) if transposed else (m, n)

    def as_batch(value: SSAValue) -> SSAValue:
        rows, columns = tensor_of(value).shape[-2:]
        parts = (rows, segments, n // segments) if columns != 1 else (rows, 1, 1)
        return b.transpose(b.reshape(value, parts), 0, 1)

    if segments != 1:
        given = {port: b.with_rank(value, 3) if port == "a" else as_batch(value) for port, value in given.items()}
    turned = b.changed(op, **given).result
    turned = b.reshape(b.transpose(turned, 0, 1), (*batch, m, n)) if segments != 1 else turned
    op.result.replace_all_uses_with(b.transpose(turned) if transposed else turned)
    erase(op)
