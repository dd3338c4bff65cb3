"""The engine for sorts, scans and counts. It serves every target."""

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.sizes import bounds
from ...dialects.target import Target
from ..ordering_limits import MOST_DISTRIBUTED_BINS, MOST_HISTOGRAM_BINS, fits_a_warp, longest_sorted_row
from .base import PLAIN_FLOPS, Capabilities, Engine, Offer, roofline_seconds


class OrderingEngine(Engine):
    name = "ordering"
    capabilities = Capabilities(ops=(cudnn.OrderingOp,))

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        if isinstance(anchor, cudnn.SortOp):
            if bounds(anchor.length)[1] > (longest := longest_sorted_row(anchor.inputs[0].dtype)):
                yield f"sorts rows of up to {longest} elements at once; the gate pass takes longer ones apart"
        elif isinstance(anchor, cudnn.BinsOp):
            most = MOST_HISTOGRAM_BINS if isinstance(anchor, cudnn.HistogramOp) else MOST_DISTRIBUTED_BINS
            if anchor.bins > most:
                yield f"takes up to {most} bins, not {anchor.bins}"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        return Offer(roofline_seconds(anchor, target, PLAIN_FLOPS))

    def fuses(self, anchor: Operation, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        if isinstance(op, cudnn.RowOp):
            return isinstance(anchor, cudnn.SortOp) and fits_a_warp(anchor)
        return not isinstance(anchor, cudnn.DistributeOp)
