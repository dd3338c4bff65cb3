"""cuDNN, through its backend API. Whether it really has a plan is known only on the GPU."""

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.backend import POINTWISE_MODES
from ...dialects.dtypes import BF16, F16, F32
from ...dialects.sizes import divisor, hint
from ...dialects.target import Target
from ...dialects.tensor import Tensor, channels_last
from .base import LAUNCH_SECONDS, PLAIN_FLOPS, Capabilities, Engine, Offer, roofline_seconds
from .errata import errata_for
from .layout_rules import AlignedRows, LayoutRule, Packed

HEAD_DIM_MULTIPLE = 8
LARGEST_HEAD_DIM = 256
_FUSED_CHANNEL_MULTIPLE = 8


class BackendEngine(Engine):
    name = "cudnn"
    public_name = "cudnn"
    capabilities = Capabilities(
        ops=(cudnn.ProductOp, cudnn.PoolOp, cudnn.SdpaOp), dtypes=(BF16, F16, F32), cudnn_from=(9, 11)
    )
    evaluates_bodies = False

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        assert isinstance(anchor, cudnn.TensorOp)
        for erratum in errata_for(anchor, target):
            if any(first <= target.cudnn_version < after for first, after in erratum.versions):
                yield f"in {target.cudnn} on {target.arch}, {erratum.fault} ({erratum.source})"
        dtype = anchor.inputs[0].dtype
        if anchor.output.dtype not in (dtype, F32):
            yield f"cannot turn {dtype} into {anchor.output.dtype}"
        if isinstance(anchor, cudnn.SdpaOp):
            if not dtype.is_half:
                yield f"attention takes bf16 or f16, not {dtype}"
            for size in dict.fromkeys((anchor.inputs[0].shape[3], anchor.output.shape[3])):
                if divisor(size) % HEAD_DIM_MULTIPLE or hint(size) > LARGEST_HEAD_DIM:
                    yield f"head dims are multiples of {HEAD_DIM_MULTIPLE} up to {LARGEST_HEAD_DIM}, and {size} is not"
        elif isinstance(anchor, cudnn.MatmulOp):
            if anchor.output.rank > 3:
                yield "takes one batch axis; run simplify first"
            if dtype == F32 and not anchor.tf32:
                yield "its f32 matmuls round to TF32, which the op does not allow"
        elif isinstance(anchor, cudnn.WindowOp) and anchor.output.rank == 3:
            yield "takes two or three spatial axes; run simplify first"
        elif isinstance(anchor, cudnn.PoolOp) and set(anchor.dilation) != {1}:
            yield "has no dilated pooling"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        assert isinstance(anchor, cudnn.TensorOp)
        if anchor.inputs[0].dtype.is_half:
            rate = target.tensor_flops
        else:
            rate = target.tensor_flops / 2 if isinstance(anchor, cudnn.ProductOp) and anchor.tf32 else 2 * PLAIN_FLOPS
        # A matmul here fuses less than ours and is planned anew for each shape, so it wins only by a wide margin.
        handicap = 4 if isinstance(anchor, cudnn.MatmulOp) and target.family == "sm90" else 1
        return Offer(handicap * (LAUNCH_SECONDS + roofline_seconds(anchor, target, rate)))

    def fuses(self, anchor: Operation, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        """A single chain of pointwise ops, whose other operands are whole tensors, channel vectors or numbers."""
        if not fuses_epilogues(anchor) or not isinstance(op, cudnn.PointwiseOp) or op.mode not in POINTWISE_MODES:
            return False
        assert isinstance(anchor, cudnn.ProductOp)
        floats = all(tensor.dtype in (anchor.inputs[0].dtype, F32) for tensor in (*op.inputs, op.output))
        single = chained.has_one_use() and op.output.shape == anchor.output.shape
        return floats and single and all(is_side_operand(anchor, tensor) for tensor in op.inputs)

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        if isinstance(anchor, cudnn.MatmulOp) and op is anchor and position < 2:
            *batch, row, column = range(anchor.output.rank)
            return Packed(((*batch, row, column), (*batch, column, row)))
        return self.result_rule(anchor)

    def result_rule(self, anchor: Operation) -> LayoutRule:
        assert isinstance(anchor, cudnn.TensorOp)
        rank = anchor.output.rank
        if isinstance(anchor, cudnn.SdpaOp):
            return AlignedRows(fast=(3,))
        return Packed((channels_last(rank) if isinstance(anchor, cudnn.WindowOp) else tuple(range(rank)),))


def fuses_epilogues(anchor: Operation) -> bool:
    """cuDNN's fusing engines run on tensor cores, and need rows of 16 bytes."""
    if not isinstance(anchor, cudnn.ProductOp) or not anchor.inputs[0].dtype.is_half:
        return False
    left, right = anchor.inputs[:2]
    if isinstance(anchor, cudnn.ConvOp):
        rows = right.shape[:2]
        return anchor.groups == 1 and all(divisor(size) % _FUSED_CHANNEL_MULTIPLE == 0 for size in rows)
    return all(divisor(size) % _FUSED_CHANNEL_MULTIPLE == 0 for size in (left.shape[-1], right.shape[-1]))


def is_side_operand(anchor: cudnn.ProductOp, tensor: Tensor) -> bool:
    shape = anchor.output.shape
    channels = 1 if isinstance(anchor, cudnn.ConvOp) else len(shape) - 1
    return tensor.shape == shape or all(size == 1 for axis, size in enumerate(tensor.shape) if axis != channels)
