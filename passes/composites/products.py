"""A convolution's gradients as convolutions, and a grouped matmul as a batched one."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import I64
from ...dialects.sizes import Size, maximum, minimum
from ...dialects.tensor import tensor_of


def _resized(b: GraphBuilder, image: SSAValue, shifts: Sequence[Size], sizes: Sequence[Size]) -> SSAValue:
    """Moves each spatial axis by its shift, and pads with zeros or crops to its size."""
    for axis, (shift, size) in enumerate(zip(shifts, sizes, strict=True), 2):
        image = _padded(b, image, axis, maximum(shift, 0), maximum(size - shift - tensor_of(image).shape[axis], 0))
        image = b.slice(image, axis, -minimum(shift, 0), size)
    return image


def _padded(b: GraphBuilder, value: SSAValue, axis: int, low: Size, high: Size) -> SSAValue:
    lows, highs = (tuple(n if a == axis else 0 for a in range(tensor_of(value).rank)) for n in (low, high))
    return value if low == 0 and high == 0 else b.op(cudnn.PadOp, value, low=lows, high=highs)


def _spread(b: GraphBuilder, image: SSAValue, steps: Sequence[int]) -> SSAValue:
    """Puts `step - 1` zeros after each element."""
    for axis, step in enumerate(steps, 2):
        shape = tensor_of(image).shape
        apart = _padded(b, b.reshape(image, (*shape[: axis + 1], 1, *shape[axis + 1 :])), axis + 1, 0, step - 1)
        image = b.reshape(apart, (*shape[:axis], shape[axis] * step, *shape[axis + 1 :]))
    return image


def _swapped(
    b: GraphBuilder, value: SSAValue, split: tuple[Size, ...], order: Sequence[int], merged: Sequence[Size]
) -> SSAValue:
    """Rearranges the first two axes by way of three."""
    spatial = tensor_of(value).shape[2:]
    parts = b.permute(b.reshape(value, (*split, *spatial)), [*order, *range(3, 3 + len(spatial))])
    return b.reshape(parts, (*merged, *spatial))


def _unpadded(
    b: GraphBuilder, op: cudnn.ConvGradientOp, *factors: SSAValue, stride: Sequence[int], dilation: Sequence[int]
) -> SSAValue:
    zeros = (0,) * len(stride)
    window = {"stride": tuple(stride), "dilation": tuple(dilation), "pad_low": zeros, "pad_high": zeros}
    return b.op(cudnn.ConvOp, *factors, into=op.output.dtype, groups=op.groups, tf32=op.tf32, **window)


def data_gradient(b: GraphBuilder, op: cudnn.ConvDataGradientOp) -> SSAValue:
    (loss, weights), (filters, channels, *window) = op.operands, op.inputs[1].shape
    reach = [dilation * (taps - 1) for dilation, taps in zip(op.dilation, window, strict=True)]
    shifts = [far - low for far, low in zip(reach, op.pad_low, strict=True)]
    sizes = [size + far for size, far in zip(op.size, reach, strict=True)]
    image = _resized(b, _spread(b, loss, op.stride), shifts, sizes)
    per_group = filters // op.groups
    mirrored = b.flip(weights, range(2, op.output.rank))
    mirrored = _swapped(b, mirrored, (op.groups, per_group, channels), (0, 2, 1), (op.groups * channels, per_group))
    return _unpadded(b, op, image, mirrored, stride=[1] * len(window), dilation=op.dilation)


def filter_gradient(b: GraphBuilder, op: cudnn.ConvFilterGradientOp) -> SSAValue:
    """The batch takes the channels' place, and the loss is the filter."""
    (image, loss), batch, channels = op.operands, op.inputs[0].shape[0], op.output.shape[1]
    axes = zip(op.inputs[1].shape[2:], op.stride, op.size, op.dilation, strict=True)
    read = [(positions - 1) * stride + (taps - 1) * dilation + 1 for positions, stride, taps, dilation in axes]
    image = _resized(b, image, op.pad_low, read)
    image = _swapped(b, image, (batch, op.groups, channels), (2, 1, 0), (channels, op.groups * batch))
    by_channel = _unpadded(b, op, image, b.transpose(loss, 0, 1), stride=op.dilation, dilation=op.stride)
    return b.transpose(by_channel, 0, 1)


def expert_of_rows(b: GraphBuilder, offsets: SSAValue, rows: Size, experts: Size, ends: bool = False) -> SSAValue:
    """As `[1, rows, 1]`."""
    passed = b.reduce("sum", b.pointwise("le", offsets, b.iota(rows, 1, 3), compute=I64, into=I64), [0])
    if ends:
        return b.pointwise("remainder", b.pointwise("minimum", passed, tensor_of(offsets).shape[0] - 1), experts)
    return b.pointwise("remainder", b.pointwise("maximum", b.pointwise("sub", passed, 1), 0), experts)


def routed_apart(b: GraphBuilder, op: cudnn.GroupedMatmulOp) -> SSAValue:
    """A gather before a plain grouped matmul, or a scatter after one."""
    index, ks = op.named_operands["token_index"], op.port("token_ks")
    tokens = op.operands[0] if ks else b.take(op.operands[0], {1: index})
    rows = b.changed(op, tokens=tokens, token_index=None, token_ks=None, top_k=1).result
    if not ks:
        return rows
    row = b.pointwise("add", b.pointwise("mul", index, op.top_k), ks)
    places = b.iota(1, 0, 3), row, b.iota(op.output.shape[2], 2, 3)
    return b.op(cudnn.ScatterOp, b.constant(0, op.output.dtype, op.output.shape), rows, *places)


def grouped_matmul(b: GraphBuilder, op: cudnn.GroupedMatmulOp) -> SSAValue:
    """The last resort: every expert takes every row."""
    if op.given_ports:
        return routed_apart(b, op)
    tokens, weights, offsets = op.operands
    products = b.op(cudnn.MatmulOp, tokens, weights, into=op.output.dtype)
    return b.take(products, {0: expert_of_rows(b, offsets, op.output.shape[1], op.inputs[1].shape[0], op.ends)})
