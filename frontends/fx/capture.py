"""From a torch-level graph to functional ATen graphs that are the same on every device.

PyTorch picks an attention kernel and an RMS norm by device, so both are pinned to ops of ours before autograd runs.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._decomp import get_decompositions

aten = torch.ops.aten


def _in_order(shape: Sequence[int], order: Sequence[int], like: Tensor) -> Tensor:
    return like.new_empty([shape[axis] for axis in order]).permute(
        [list(order).index(axis) for axis in range(len(order))]
    )


@torch.library.custom_op("cudnnc::sdpa", mutates_args=())
def sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, order: list[int]) -> Tensor:
    """`order` lists the result's axes from slowest to fastest."""
    attended = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=True)
    return _in_order(attended.shape, order, q).copy_(attended)


@sdpa.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, order: list[int]) -> Tensor:
    return _in_order([*q.shape[:3], v.shape[3]], order, q)


def _sdpa_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Computes the probabilities again, so that nothing of their size is kept between the passes."""
    *operands, mask = ctx.saved_tensors
    wide = torch.promote_types(gradient.dtype, torch.float32)
    q, k, v, gradient = (tensor.to(wide) for tensor in (*operands, gradient))
    group = q.shape[1] // k.shape[1]
    k, v = (tensor.repeat_interleave(group, 1) for tensor in (k, v))
    scores = q @ k.mT * ctx.scale
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if ctx.causal:
        rows, columns = (torch.arange(size, device=q.device) for size in scores.shape[2:])
        scores = scores.masked_fill(columns > rows[:, None], -math.inf)
    weights = aten._safe_softmax(scores, -1)
    d_weights = gradient @ v.mT
    d_scores = weights * (d_weights - (d_weights * weights).sum(-1, keepdim=True))
    d_k, d_v = (each.unflatten(1, (-1, group)).sum(2) for each in (d_scores.mT @ q * ctx.scale, weights.mT @ gradient))
    d_mask = d_scores.sum_to_size(mask.shape).to(mask.dtype) if mask is not None and ctx.needs_input_grad[3] else None
    return (*(d.to(operands[0].dtype) for d in (d_scores @ k * ctx.scale, d_k, d_v)), d_mask, None, None, None)


def _save_sdpa(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.causal, ctx.scale = inputs[4:6]


sdpa.register_autograd(_sdpa_gradients, setup_context=_save_sdpa)


@torch.library.custom_op("cudnnc::rms_norm", mutates_args=())
def rms_norm(x: Tensor, weight: Tensor | None, axes: int, epsilon: float, order: list[int]) -> Tensor:
    return _in_order(x.shape, order, x).copy_(F.rms_norm(x, x.shape[-axes:], weight, epsilon))


@rms_norm.register_fake
def _(x: Tensor, weight: Tensor | None, axes: int, epsilon: float, order: list[int]) -> Tensor:
    return _in_order(x.shape, order, x)


def _rms_norm_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    wide, axes = torch.promote_types(x.dtype, torch.float32), list(range(-ctx.axes, 0))
    scale = (x.to(wide).square().mean(axes, keepdim=True) + ctx.epsilon).rsqrt()
    normal, gradient = x.to(wide) * scale, gradient.to(wide)
    d_normal = gradient if weight is None else gradient * weight
    d_x = scale * (d_normal - normal * (d_normal * normal).mean(axes, keepdim=True))
    d_weight = None if weight is None else (gradient * normal).sum_to_size(weight.shape).to(weight.dtype)
    return d_x.to(x.dtype), d_weight, None, None, None


def _save_rms_norm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.axes, ctx.epsilon = inputs[2:4]


rms_norm.register_autograd(_rms_norm_gradients, setup_context=_save_rms_norm)


@torch.library.custom_op("cudnnc::layer_norm", mutates_args=())
def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: int, epsilon: float) -> Tensor:
    return F.layer_norm(x, x.shape[-axes:], weight, bias, epsilon).contiguous()


@layer_norm.register_fake
def _(x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: int, epsilon: float) -> Tensor:
    return x.new_empty(x.shape)


def _layer_norm_and_statistics(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, ...]:
    """The statistics that the backward reads are wide on every device, where ATen's are narrow on the CPU."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    variance, mean = torch.var_mean(wide, list(range(-len(shape), 0)), correction=0, keepdim=True)
    return layer_norm(x, weight, bias, len(shape), epsilon), mean, (variance + epsilon).rsqrt()


def _pinned_sdpa(original: Callable[..., Tensor], dtype: torch.dtype, order: list[int]) -> Callable[..., Tensor]:
    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        rank = query.dim()
        plain = rank in (3, 4) and key.dim() == value.dim() == rank and key.shape[:-1] == value.shape[:-1]
        plain = plain and (rank == 3 or query.shape[0] == key.shape[0]) and query.shape[-3] >= key.shape[-3] > 0
        if dropout_p != 0 or not plain or (scale is None and query.shape[-1] == 0):
            return original(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
        if attn_mask is not None and attn_mask.is_floating_point() and query.dtype != dtype:
            attn_mask = attn_mask.to(dtype)  # as autocast does
        q, k, v = (tensor.to(dtype) if rank == 4 else tensor.to(dtype)[None] for tensor in (query, key, value))
        if q.shape[1] != k.shape[1]:  # two symbols would not show that one divides the other
            torch._check(q.shape[1] == int(q.shape[1] // k.shape[1]) * k.shape[1])
        factor = 1 / math.sqrt(int(query.shape[-1])) if scale is None else float(scale)
        attended = sdpa(
            q, k, v, attn_mask, bool(is_causal), factor, order if rank == 4 else [0, *(axis + 1 for axis in order)]
        )
        return attended if rank == 4 else attended[0]

    return attend


def _pinned_heads(original: Any, dtype: torch.dtype, _: list[int]) -> Callable[..., Any]:
    """Dynamo does not look into the function behind `nn.MultiheadAttention`. This copy of it calls our attention."""
    attend = _pinned_sdpa(F.scaled_dot_product_attention, dtype, [2, 0, 1, 3])
    names = original.__globals__ | {"scaled_dot_product_attention": attend}
    # Under a mode it hands itself on by its name.
    names[original.__name__] = copy = FunctionType(original.__code__, names, argdefs=original.__defaults__)
    return lambda *args, **kwargs: copy(*args, **kwargs)


def _encoder_layer(x: Tensor, width: int, heads: int, *others: Any) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`, which hides a key wherever its mask is not 0."""
    into, out_of, (gelu, norm_first, epsilon) = others[0:2], others[2:4], others[4:7]
    norms, up, down, (mask, mask_type) = (others[7:9], others[9:11]), others[11:13], others[13:15], others[15:]

    def attend(x: Tensor) -> Tensor:
        q, k, v = F.linear(x, *into).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT / math.sqrt(width // heads)
        if mask is not None:
            scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask) != 0, -math.inf)
        return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *out_of)

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if gelu else F.relu)(F.linear(x, *up)), *down)

    for part, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        normalise = partial(layer_norm, weight=weight, bias=bias, axes=1, epsilon=float(epsilon))
        x = x + part(normalise(x)) if norm_first else normalise(x + part(x))
    return x.contiguous()


def _pinned_rms_norm(original: Callable[..., Tensor], dtype: torch.dtype, order: list[int]) -> Callable[..., Tensor]:
    def normalise(
        input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
    ) -> Tensor:
        if not dtype.is_floating_point or dtype.itemsize < input.dtype.itemsize:
            return original(input, normalized_shape, weight, eps)
        epsilon = torch.finfo(torch.promote_types(dtype, torch.float32)).eps if eps is None else float(eps)
        return rms_norm(input.to(dtype), weight, len(normalized_shape), epsilon, order)

    return normalise


_PINNED = {
    **dict.fromkeys((F.scaled_dot_product_attention, aten.scaled_dot_product_attention.default), _pinned_sdpa),
    **dict.fromkeys((F.rms_norm, torch.rms_norm, aten.rms_norm.default), _pinned_rms_norm),
    F.multi_head_attention_forward: _pinned_heads,
    torch._transformer_encoder_layer_fwd: lambda *_: _encoder_layer,  # pyright: ignore[reportPrivateImportUsage]
}


def pin(module: fx.GraphModule) -> None:
    """The replacements keep the dtype and the axis order that tracing saw, on which later views rely."""
    for graph_module in (inner for inner in module.modules() if isinstance(inner, fx.GraphModule)):
        for node in graph_module.graph.nodes:
            seen = node.meta.get("example_value", node.meta.get("val"))
            if node.op == "call_function" and node.target in _PINNED and seen is not None:
                seen = seen[0] if isinstance(seen, tuple) else seen
                strides = [stride if isinstance(stride, int) else stride.node.hint for stride in seen.stride()]
                if None not in strides:  # else the sizes depend on values, and eager will run the graph
                    order = sorted(range(seen.dim()), key=lambda axis: -strides[axis])
                    node.target = _PINNED[node.target](node.target, seen.dtype, order)
        graph_module.recompile()


_DECOMPOSED = """
    _adaptive_avg_pool2d _log_softmax_backward_data _native_batch_norm_legit _native_batch_norm_legit_functional
    _softmax_backward_data
    _unsafe_masked_index_put_accumulate addcdiv addcmul addmv alias_copy dot elu elu_backward embedding_dense_backward
    expand_copy gelu_backward glu hardsigmoid hardswish hardtanh hardtanh_backward index_add index_copy isinf isnan
    isneginf isposinf
    leaky_relu leaky_relu_backward lerp linalg_vector_norm log_sigmoid_forward masked_fill mish mse_loss
    mse_loss_backward mv nan_to_num native_batch_norm_backward native_dropout_backward native_group_norm_backward
    native_layer_norm_backward nll_loss_backward nll_loss_forward permute_copy repeat roll rsub select_backward
    select_scatter sgn sigmoid_backward silu_backward slice_backward softplus squeeze_copy stack std t_copy
    tanh_backward threshold threshold_backward transpose_copy tril triu unsqueeze_copy view_copy
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own formulas, for ops that are no more than the graph ops which they decompose into."""
    table = get_decompositions([getattr(aten, name) for name in _DECOMPOSED.split()])
    return {**table, aten.native_layer_norm.default: _layer_norm_and_statistics}
