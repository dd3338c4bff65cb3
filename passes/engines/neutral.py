"""The engines that serve every target: the loop template, the plain matmul, and PyTorch."""

import math
from collections.abc import Iterator, Sequence

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.sizes import hint
from ...dialects.target import Target
from ..domain import ELEMENTWISE
from .base import LAUNCH_SECONDS, PLAIN_FLOPS, Capabilities, Engine, Offer, roofline_seconds
from .layout_rules import Exactly, LayoutRule

MOST_POOL_TAPS = 32
_TILE = 64


class LoopEngine(Engine):
    name = "loop"
    capabilities = Capabilities(ops=(*ELEMENTWISE, cudnn.RowOp, cudnn.ScatterOp, cudnn.PoolOp, cudnn.OrdinalOp))

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        if isinstance(anchor, cudnn.PoolOp) and math.prod(anchor.window) > MOST_POOL_TAPS:
            yield f"unrolls windows of up to {MOST_POOL_TAPS} elements, and this one has {math.prod(anchor.window)}"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        return Offer(roofline_seconds(anchor, target, PLAIN_FLOPS))

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        return LayoutRule() if isinstance(op, cudnn.ScatterOp) and position == 0 else None


class MatmulEngine(Engine):
    name = "matmul"
    capabilities = Capabilities(ops=(cudnn.ProductOp,))

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        assert isinstance(anchor, cudnn.ProductOp)
        fills = isinstance(anchor, cudnn.MatmulOp) and min(map(hint, anchor.output.shape[-2:])) > 64
        fills = (
            fills and anchor.inputs[0].dtype.bytes <= 4 and hint(anchor.output.numel) >= 128 * 128 * target.typical_sms
        )
        knobs = (("tile", 128),) if fills else ()
        rows = hint(anchor.output.shape[-2]) if isinstance(anchor, cudnn.MatmulOp) else _TILE
        used = min(rows / _TILE, hint(anchor.output.numel) / (_TILE**2 * target.typical_sms), 1) or 1
        return Offer(2 * LAUNCH_SECONDS + roofline_seconds(anchor, target, PLAIN_FLOPS * used), knobs)

    def offers(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> list[Offer]:
        first = self.configure(anchor, target, fused)
        return [first, Offer(first.seconds, (("tile", _TILE if first.knobs else 2 * _TILE),))]

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        """Each element of a factor is read many times, so nothing is computed on the way."""
        return LayoutRule() if op is anchor and position < 2 else None


class AtenEngine(Engine):
    name = "aten"
    public_name = "aten"
    capabilities = Capabilities(ops=(cudnn.AtenOp, cudnn.TensorOp))
    evaluates_bodies = False

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        return Offer(math.inf)

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        strides = op.layouts[position] if isinstance(op, cudnn.AtenOp) and op.layouts else None
        return LayoutRule() if strides is None else Exactly(strides)
