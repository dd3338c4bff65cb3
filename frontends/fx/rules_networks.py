"""Rules for the layers of networks: products, windows, norms, softmax and attention."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import BOOL, F32, accumulator
from ...dialects.sizes import Size, bounds
from ...dialects.tensor import tensor_of
from . import capture
from .rules import Site, need, rule
from .rules_math import axes_of, moments

assert capture, "importing it defines the cudnnc:: operators"


def _allows_tf32(x: SSAValue, *settings: Any) -> bool:
    """The most specific of torch's settings that has a value decides."""
    precisions = (setting.fp32_precision for setting in (*settings, torch.backends))
    return (
        tensor_of(x).dtype == F32
        and next((precision for precision in precisions if precision != "none"), None) == "tf32"
    )


@rule("mm.default bmm.default")
def _matmul(s: Site, left: SSAValue, right: SSAValue, **options: Any) -> SSAValue:
    return s.b.op(cudnn.MatmulOp, left, right, tf32=_allows_tf32(left, torch.backends.cuda.matmul), **options)


@rule("addmm.default baddbmm.default")
def _add_matmul(s: Site, addend: SSAValue, left: SSAValue, right: SSAValue, beta: Any = 1, alpha: Any = 1) -> SSAValue:
    need(alpha != 0, "it leaves the product out")
    if alpha == 1 and beta in (0, 1):
        return _matmul(s, left, right, bias=s.b.with_rank(addend, s.out.rank) if beta else None)
    wide = accumulator(s.out.dtype)
    scaled = s.b.pointwise("mul", _matmul(s, left, right, into=wide), alpha, into=wide if beta else s.out.dtype)
    return (
        s.b.pointwise("add", scaled, s.b.pointwise("mul", addend, beta, compute=wide), into=s.out.dtype)
        if beta
        else scaled
    )


def _per_axis(values: Sequence[Size] | int, count: int) -> tuple[int, ...]:
    listed = [values] if isinstance(values, int) else values
    need(all(isinstance(value, int) for value in listed), "its window has symbolic sizes")
    return tuple(bounds(value)[0] for value in listed) * (count if len(listed) == 1 else 1)


def _per_channel(s: Site, vector: SSAValue) -> SSAValue:
    return s.b.reshape(vector, (1, *tensor_of(vector).shape, *[1] * (s.out.rank - 2)))


@rule("convolution")
def _convolution(
    s: Site,
    x: SSAValue,
    w: SSAValue,
    bias: SSAValue | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _: Any,
    groups: Size,
) -> SSAValue:
    need(not transposed, "it is transposed")
    stride, padding, dilation = (_per_axis(values, s.out.rank - 2) for values in (stride, padding, dilation))
    tf32 = _allows_tf32(x, torch.backends.cudnn.conv, torch.backends.cudnn)  # pyright: ignore[reportAttributeAccessIssue]
    window = {"stride": stride, "dilation": dilation, "pad_low": padding, "pad_high": padding}
    return s.b.op(cudnn.ConvOp, x, w, bias=bias and _per_channel(s, bias), groups=groups, tf32=tf32, **window)


def _pool(
    s: Site, x: SSAValue, mode: str, axes: int, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> SSAValue:
    window, stride, low, dilation = (
        _per_axis(values, axes) for values in (window, stride or window, padding, dilation)
    )
    x, high = s.b.with_rank(x, axes + 2), low
    if ceil_mode:
        need(mode != "average", "it counts padding and rounds its size up")
        spans = zip(s.out.shape[-axes:], stride, window, dilation, tensor_of(x).shape[2:], low, strict=True)
        reach = _per_axis(
            [(count - 1) * step + gap * (size - 1) + 1 - extent - pad for count, step, size, gap, extent, pad in spans],
            1,
        )
        high = tuple(max(amount, 0) for amount in reach)
    pooled = s.b.op(
        cudnn.PoolOp, x, mode=mode, window=window, stride=stride, dilation=dilation, pad_low=low, pad_high=high
    )
    return s.b.reshape(pooled, s.out.shape)


def _max_pool(
    axes: int,
    s: Site,
    x: SSAValue,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[SSAValue | None]:
    need(not s.uses(1), "its indices are used")
    return [_pool(s, x, "max", axes, window, stride, padding, dilation, ceil_mode), None]


def _average_pool(
    axes: int,
    s: Site,
    x: SSAValue,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> SSAValue:
    return _pool(s, x, "average" if count_padding else "average_inside", axes, window, stride, padding, 1, ceil_mode)


for _axes in (2, 3):
    rule(f"max_pool{_axes}d_with_indices.default")(partial(_max_pool, _axes))
    rule(f"avg_pool{_axes}d.default")(partial(_average_pool, _axes))


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    s: Site,
    x: SSAValue,
    gain: SSAValue | None,
    bias: SSAValue | None,
    mean: SSAValue,
    variance: SSAValue,
    momentum: float,
    epsilon: float,
) -> list[SSAValue | None]:
    """One scale and one shift for each channel, computed on every call, which a convolution takes as its epilogue."""
    b, wide = s.b, accumulator(s.out.dtype)
    scale = b.pointwise("rsqrt", b.pointwise("add", variance, epsilon, compute=wide))
    scale = b.pointwise("mul", gain, scale, compute=wide) if gain else scale
    shift = b.pointwise("sub", bias or 0, b.pointwise("mul", mean, scale, compute=wide), compute=wide)
    scaled = b.pointwise("mul", x, _per_channel(s, scale), compute=wide)
    saved = [b.constant(0, out.dtype, out.shape) if out.numel == 0 else None for out in s.outs[1:3]]
    return [b.pointwise("add", scaled, _per_channel(s, shift), compute=wide, into=s.out.dtype), *saved]


@rule("cudnn_batch_norm.default")
def _cudnn_batch_norm(
    s: Site,
    x: SSAValue,
    gain: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Any]:
    need(not training, "it is training")
    return [*_batch_norm(s, x, gain, bias, mean, variance, momentum, epsilon), None]


def _last_axes(x: SSAValue, count: int) -> tuple[int, ...]:
    return tuple(range(tensor_of(x).rank))[-count:]


@rule("cudnnc::layer_norm")
def _layer_norm(
    s: Site, x: SSAValue, gain: SSAValue | None, bias: SSAValue | None, axes: int, epsilon: float
) -> SSAValue:
    gain, bias = (vector and s.b.with_rank(vector, tensor_of(x).rank) for vector in (gain, bias))
    return s.b.op(cudnn.LayerNormOp, x, scale=gain, bias=bias, axes=_last_axes(x, axes), epsilon=epsilon)


@rule("native_group_norm")
def _group_norm(
    s: Site,
    x: SSAValue,
    gain: SSAValue | None,
    bias: SSAValue | None,
    n: Size,
    c: Size,
    _: Size,
    groups: Size,
    epsilon: float,
) -> list[SSAValue]:
    b, rest = s.b, s.out.shape[2:]
    grouped, axes = b.reshape(x, (n, groups, c // groups, *rest)), len(rest) + 1
    gain, bias = (vector and b.reshape(vector, (groups, c // groups, *[1] * len(rest))) for vector in (gain, bias))
    mean, variance = moments(s, grouped, _last_axes(grouped, axes))
    inverse = b.pointwise("rsqrt", b.pointwise("add", variance, epsilon))
    results = (_layer_norm(s, grouped, gain, bias, axes, epsilon), mean, inverse)
    return [b.reshape(b.cast(value, out.dtype), out.shape) for value, out in zip(results, s.outs, strict=True)]


@rule("cudnnc::rms_norm")
def _rms_norm(s: Site, x: SSAValue, gain: SSAValue | None, axes: int, epsilon: float, order: Any) -> SSAValue:
    return s.b.op(
        cudnn.RmsNormOp, x, scale=gain and s.b.with_rank(gain, s.out.rank), axes=_last_axes(x, axes), epsilon=epsilon
    )


def _softmax(s: Site, x: SSAValue, dim: int, widening: Any = None, **kind: bool) -> SSAValue:
    if tensor_of(x).dtype.kind != "float" or tensor_of(x).dtype.bytes >= s.out.dtype.bytes:
        x = s.b.cast(x, s.out.dtype)  # `dtype=` converts the operand, which shows unless it widens
    return s.b.op(cudnn.SoftmaxOp, x, axes=axes_of(x, dim), into=s.out.dtype, **kind)


rule("_softmax")(_softmax)
rule("_log_softmax")(partial(_softmax, log=True))
rule("_safe_softmax")(partial(_softmax, safe=True))


@rule("cudnnc::sdpa")
def _attention(
    s: Site, q: SSAValue, k: SSAValue, v: SSAValue, mask: SSAValue | None, causal: bool, scale: float, order: Any
) -> SSAValue:
    options: dict[str, Any] = (
        {"mask" if tensor_of(mask).dtype == BOOL else "bias": s.b.with_rank(mask, 4)} if mask else {}
    )
    return s.b.op(cudnn.SdpaOp, q, k, v, scale=float(scale), right=0 if causal else None, **options)
