"""cuDNN, through its backend API. Whether it really has a plan is known only on the GPU."""

import math
from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, I8, I32
from ...dialects.sizes import divisor
from ...dialects.target import Target
from ...dialects.tensor import Tensor, channels_last
from .attention_costs import cudnn_seconds
from .attention_float8_costs import cudnn_float8_seconds
from .base import LAUNCH_SECONDS, PLAIN_FLOPS, Capabilities, Engine, Offer, roofline_seconds
from .errata import known_faults
from .layout_rules import AlignedRows, LayoutRule, Packed
from .limits import LIMITS, ROW_PORTS, STORES_NO_I32, unmet

_FUSED_MODES = ("add", "sub", "mul", "div", "neg", "abs", "exp", "relu", "tanh", "sigmoid", "silu", "gelu", "gelu_tanh")
_FUSED_CHANNEL_MULTIPLE = 8


class BackendEngine(Engine):
    name = "cudnn"
    public_name = "cudnn"
    capabilities = Capabilities(
        ops=(
            cudnn.ProductOp,
            cudnn.PoolOp,
            cudnn.AttentionOp,
            cudnn.ConvGradientOp,
            cudnn.GroupedMatmulOp,
            cudnn.NormalizationOp,
        ),
        dtypes=(BF16, F16, F32, F8E4M3, F8E5M2, I8),
        cudnn_from=(9, 11),
    )
    evaluates_bodies = False

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        assert isinstance(anchor, cudnn.TensorOp)
        yield from known_faults(anchor, target)
        dtype = anchor.inputs[0].dtype
        if (
            isinstance(anchor, cudnn.ProductOp | cudnn.ConvGradientOp)
            and dtype.bytes > 1
            and anchor.output.dtype not in (dtype, F32)
        ):
            yield f"cannot turn {dtype} into {anchor.output.dtype}"
        if isinstance(anchor, cudnn.ConvOp) and anchor.output.dtype == I32:  # nothing is fused to integers
            yield STORES_NO_I32
            return
        mends = not isinstance(anchor, cudnn.AttentionOp) or (isinstance(anchor, cudnn.SdpaOp) and anchor.is_plain)
        yield from (limit.text for limit in unmet(LIMITS, anchor, target) if not (limit.mendable and mends))

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        assert isinstance(anchor, cudnn.TensorOp)
        if isinstance(anchor, cudnn.NormalizeOp) and anchor.kind not in ("batch", "instance"):
            return Offer(math.inf)  # its parts are one row kernel, which also takes in its neighbours
        if isinstance(anchor, cudnn.SdpaOp) and anchor.inputs[0].dtype.is_half and target.family:
            return Offer(cudnn_seconds(anchor, target))
        if isinstance(anchor, cudnn.SdpaOp) and anchor.inputs[0].dtype.is_float8 and target.family == "sm90":
            return Offer(cudnn_float8_seconds(anchor, target))
        if anchor.inputs[0].dtype.bytes <= 2:
            rate = target.tensor_flops
        else:
            rate = target.tensor_flops / 2 if isinstance(anchor, cudnn.ProductOp) and anchor.tf32 else 2 * PLAIN_FLOPS
        # A matmul here fuses less than ours and is planned anew for each shape, so it wins only by a wide margin.
        handicap = 4 if isinstance(anchor, cudnn.AnyMatmul) and target.family else 1
        return Offer(handicap * (LAUNCH_SECONDS + roofline_seconds(anchor, target, rate)))

    def fuses(self, anchor: Operation, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        """A single chain of pointwise ops, whose other operands are whole tensors, channel vectors or numbers."""
        if not fuses_epilogues(anchor) or not isinstance(op, cudnn.PointwiseOp) or op.mode not in _FUSED_MODES:
            return False
        assert isinstance(anchor, cudnn.ProductOp)
        floats = all(tensor.dtype in (anchor.inputs[0].dtype, F32) for tensor in (*op.inputs, op.output))
        single = chained.has_one_use() and op.output.shape == anchor.output.shape
        return floats and single and all(is_side_operand(anchor, tensor) for tensor in op.inputs)

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        assert isinstance(anchor, cudnn.TensorOp)
        if op is anchor and position < 2 and isinstance(anchor, cudnn.MatmulOp | cudnn.GroupedMatmulOp):
            *batch, row, column = range(anchor.output.rank)
            orders = ((*batch, row, column), (*batch, column, row))
            wants_depth_fastest = anchor.inputs[0].dtype.bytes == 1 or isinstance(anchor, cudnn.GroupedMatmulOp)
            return Packed(orders[position : position + 1] if wants_depth_fastest else orders)
        return _rule(anchor, anchor.port_at(position) if op is anchor else "")

    def result_rule(self, anchor: Operation, position: int) -> LayoutRule:
        assert isinstance(anchor, cudnn.TensorOp)
        return _rule(anchor, anchor.result_names[position] if isinstance(anchor, cudnn.AttentionOp) else "")


def _rule(anchor: cudnn.TensorOp, name: str) -> LayoutRule:
    if isinstance(anchor, cudnn.AttentionOp):
        if f"{name}_offsets" in anchor.given_ports:  # a copy would not know the tensor's extent
            return LayoutRule()
        if name in (*ROW_PORTS, "bias"):
            return AlignedRows(fast=(3,))
    return Packed((preferred_order(anchor),))


def preferred_order(anchor: cudnn.TensorOp) -> tuple[int, ...]:
    """The axes from slowest to fastest."""
    by_channel = isinstance(anchor, cudnn.NormalizationOp) and anchor.kind in ("batch", "instance")
    rank = anchor.output.rank
    return (
        channels_last(rank) if rank > 1 and (by_channel or isinstance(anchor, cudnn.WindowOp)) else tuple(range(rank))
    )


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
