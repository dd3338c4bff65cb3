"""Two halves of a product's columns that are mixed and joined again, as in a rotary embedding, stay in the epilogue.

Each half becomes the whole tensor or its `cudnn.exchange`, since a thread holds both columns of a pair.
"""

from dataclasses import dataclass
from functools import cache

from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.sizes import hint
from ...dialects.tensor import tensor_of
from ..domain import holds_pairs
from ..engines import Gate
from ..epilogues import epilogue_before

_MOST_STEPS = 16


@dataclass(frozen=True)
class _Pairs:
    """The last axis of `whole` is two halves, or with a `distance` of 1 alternates between them."""

    whole: SSAValue
    distance: int

    def side_of(self, value: SSAValue) -> int | None:
        op, (*outer, width) = value.owner, tensor_of(self.whole).shape
        if not isinstance(op, cudnn.SliceOp) or op.operands[0] is not self.whole or op.shape != (*outer, width // 2):
            return None
        zeros, step = (0,) * len(outer), (*(1,) * len(outer), 2 if self.distance == 1 else 1)
        return next((side for side in range(2) if (op.start, op.step) == ((*zeros, side * self.distance), step)), None)


def exchange_pairs(block: Block, gate: Gate) -> bool:
    changed = False
    for op in [op for op in block.ops if isinstance(op, cudnn.ConcatenateOp) and len(op.operands) == 2]:
        if op.axis != op.output.rank - 1 or op.inputs[0].shape != op.inputs[1].shape:
            continue
        alternates = op.output.shape[-1] == 2 and all(isinstance(v.owner, cudnn.ReshapeOp) for v in op.operands)
        parts = [value.owner.operands[0] if alternates else value for value in op.operands]  # pyright: ignore[reportAttributeAccessIssue]
        half = op.output.shape[:-1] if alternates else op.inputs[0].shape
        if not half or any(tensor_of(part).shape != half for part in parts):
            continue
        for whole in _sliced_before(parts, (*half[:-1], 2 * half[-1])):
            pairs = _Pairs(whole, 1 if alternates else hint(half[-1]))
            if _is_in_epilogue(pairs, gate) and (joined := _joined(GraphBuilder(op), pairs, parts)):
                op.result.replace_all_uses_with(GraphBuilder(op).reshape(joined, op.output.shape))
                changed = True
                break
    return changed


def _sliced_before(parts: list[SSAValue], shape: object) -> list[SSAValue]:
    found: dict[SSAValue, None] = {}
    for _ in range(_MOST_STEPS):
        ops = dict.fromkeys(value.owner for value in parts)
        found |= {op.operands[0]: None for op in ops if isinstance(op, cudnn.SliceOp) and op.source.shape == shape}
        parts = [operand for op in ops if isinstance(op, cudnn.PointwiseOp) for operand in op.operands]
    return [*found]


def _is_in_epilogue(pairs: _Pairs, gate: Gate) -> bool:
    found = epilogue_before([pairs.whole])
    if not found or len(found.products) > 1 or not isinstance(found.latest, cudnn.MatmulOp):
        return False
    return gate.choose(found.latest).engine.name == "gemm" and holds_pairs(found.domain, pairs.whole, pairs.distance)


def _joined(b: GraphBuilder, pairs: _Pairs, parts: list[SSAValue]) -> SSAValue | None:
    """Both parts' formulas at every column, and the choice between them."""
    shape = tensor_of(pairs.whole).shape

    @cache
    def mixes(value: SSAValue, steps: int = _MOST_STEPS) -> bool:
        inner = value.owner.operands if steps and isinstance(value.owner, cudnn.PointwiseOp) else ()
        return pairs.side_of(value) is not None or any(mixes(operand, steps - 1) for operand in inner)

    @cache
    def widened(value: SSAValue, side: int) -> SSAValue:
        op, (*outer, width) = value.owner, tensor_of(value).shape
        if (own := pairs.side_of(value)) is not None:
            return pairs.whole if own == side else b.op(cudnn.ExchangeOp, pairs.whole, distance=pairs.distance)
        if isinstance(op, cudnn.PointwiseOp) and mixes(value):
            operands = (widened(operand, side) for operand in op.operands)
            return b.op(cudnn.PointwiseOp, *operands, into=op.output.dtype, **op.params)
        if width == 1:
            return value
        apart, both = ((width, 1), (width, 2)) if pairs.distance == 1 else ((1, width), (2, width))
        return b.reshape(b.broadcast(b.reshape(value, (*outer, *apart)), (*outer, *both)), (*outer, 2 * width))

    if not all(map(mixes, parts)):
        return None
    is_second = b.pointwise("bitwise_and", b.iota(shape[-1], len(shape) - 1, len(shape)), pairs.distance)
    return b.pointwise("where", b.pointwise("ne", is_second, 0), widened(parts[1], 1), widened(parts[0], 0))
