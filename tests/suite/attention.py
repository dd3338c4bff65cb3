import math
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import cases
from .cases import BF16, F16, F32, rand


def case(name, function, inputs, alone=False):
    """Once on our template and once on cuDNN, wherever each takes it. `alone` pins that it is one dispatch."""
    cases.case(f"flash-{name}", function, inputs, "attention" if alone else None, prefer="attention")
    cases.case(name, function, inputs, "cudnn" if alone else None, prefer="cudnn")


def qkv(b, heads, queries, keys, dim, key_heads=None, dtype=BF16):
    shapes = [(queries, heads), *[(keys, key_heads or heads)] * 2]
    return tuple(rand(b, length, count, dim, dtype=dtype).transpose(1, 2) for length, count in shapes)


def attend(*inputs, **options):
    """Eager's fused kernels disagree about rows that see no key, so its plain one is the peer."""
    if torch.compiler.is_compiling():
        return F.scaled_dot_product_attention(*inputs, **options).contiguous()
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*inputs, **options).contiguous()


def padding(lengths, keys):
    return (torch.arange(keys) < torch.tensor(lengths)[:, None])[:, None, None]


def banded(q, k, v, window):
    distance = torch.arange(q.shape[2], device=q.device)[:, None] - torch.arange(k.shape[2], device=q.device)
    return attend(q, k, v, distance.abs() <= window)


def left_padded(fill, dtype=BF16):
    visible = torch.ones(8, 8).tril().bool() & (torch.arange(8) >= 3)
    return torch.zeros(8, 8, dtype=dtype).masked_fill(~visible, fill)


for dtype in (BF16, F16):
    name = str(dtype)[6:]
    case(f"attention-{name}", attend, partial(qkv, 2, 4, 65, 65, 64, dtype=dtype), alone=True)
    case(
        f"attention_left_padding-{name}",
        attend,
        lambda d=dtype: (*qkv(1, 2, 8, 8, 32, dtype=d), left_padded(torch.finfo(d).min, d)),
    )
for length in (1, 47, 63, 64, 127, 129, 200):
    case(f"attention_causal-{length}", partial(attend, is_causal=True), partial(qkv, 1, 2, length, length, 64))
    case(f"attention_padded-{length}", attend, lambda n=length: (*qkv(2, 2, n, n, 32), padding([n, (n + 1) // 2], n)))
case("attention_causal_unequal", partial(attend, is_causal=True), partial(qkv, 1, 2, 40, 72, 64), alone=True)
case("attention_causal_more_queries", partial(attend, is_causal=True), partial(qkv, 1, 2, 72, 40, 64), alone=True)
case("attention_grouped", partial(attend, enable_gqa=True), partial(qkv, 2, 8, 33, 50, 128, key_heads=2), alone=True)
case("attention_one_query", attend, lambda: (*qkv(2, 4, 1, 200, 64), padding([200, 77], 200)))
case("attention_bias", attend, lambda: (*qkv(2, 3, 24, 24, 64), rand(24, 24, 3).permute(2, 0, 1)))
case("attention_f32_bias", attend, lambda: (*qkv(2, 3, 24, 24, 64, dtype=F16), rand(2, 1, 24, 24, dtype=F32)))
case("attention_rows_with_no_key", attend, lambda: (*qkv(1, 1, 8, 8, 32), (torch.arange(8) < 4)[:, None].expand(8, 8)))
case("attention_empty_sequence", attend, lambda: (*qkv(3, 2, 130, 130, 64), padding([130, 0, 5], 130)))
case("attention_late_keys_only", attend, lambda: (*qkv(1, 2, 300, 300, 64), ~padding([290], 300)))
case("attention_infinite_left_padding", attend, lambda: (*qkv(1, 2, 8, 8, 32), left_padded(-math.inf)))
case("attention_large_left_padding", attend, lambda: (*qkv(1, 2, 8, 8, 32), left_padded(-1e30)))
case("attention_very_negative_logits", attend, lambda: (*qkv(1, 1, 64, 64, 64), rand(64, 64) - 120))
for scale in (0.0, -0.3):
    case(f"attention_scale_{scale}", partial(attend, is_causal=True, scale=scale), partial(qkv, 1, 2, 40, 40, 64))
    case(f"attention_unmasked_scale_{scale}", partial(attend, scale=scale), partial(qkv, 1, 2, 40, 40, 64))
cases.case(
    "attention_f32",
    partial(attend, is_causal=True, enable_gqa=True),
    partial(qkv, 2, 4, 33, 33, 16, key_heads=2, dtype=F32),
)
cases.case("attention_odd_head_dim", attend, lambda: (*qkv(2, 2, 20, 20, 20), padding([20, 0], 20)))
case("attention_three_axes", attend, lambda: tuple(rand(3, 20, 32) for _ in range(3)), alone=True)
case("attention_to_itself", lambda x: attend(x, x, x), lambda: (rand(1, 2, 24, 32),), alone=True)
case(
    "attention_odd_rows",
    lambda x: attend(*[x[..., :64].unflatten(2, (2, 32)).transpose(1, 2)] * 3),
    lambda: (rand(2, 24, 65),),
)
cases.case("attention_no_batch", attend, partial(qkv, 0, 10, 3952, 3952, 64))
case("attention_spelled_out", lambda q, k, v: (q @ k.mT * 0.125).softmax(-1) @ v, partial(qkv, 2, 2, 50, 50, 64))
case(
    "attention_shared_by_the_batch",
    lambda q, k, v: attend(q, k.expand_as(q), v),
    lambda: (rand(2, 2, 24, 32), rand(1, 2, 24, 32), rand(2, 2, 24, 32)),
)
case("attention_misaligned", lambda x: attend(*[x[3:].view(1, 2, 24, 32)] * 3), lambda: (rand(3 + 2 * 24 * 32),))
for window in (0, 1, 2):
    case(f"attention_window-{window}", partial(banded, window=window), partial(qkv, 1, 2, 40, 72, 32))
