"""Attention as people write it: by `scaled_dot_product_attention` where that can say it, and else by hand."""

import torch
import torch.nn.functional as F
from workloads import BF16, rand, workload


def qkv(device, batch, heads, key_heads, queries, keys, dim, value_dim=None):
    shapes = (queries, heads, dim), (keys, key_heads, dim), (keys, key_heads, value_dim or dim)
    return tuple(rand(device, batch, *shape).transpose(1, 2) for shape in shapes)


def distance(q, k):
    """How far each key lies behind each query, with the last query on the last key."""
    queries, keys = q.shape[2], k.shape[2]
    return torch.arange(keys - queries, keys, device=q.device)[:, None] - torch.arange(keys, device=q.device)


def repeated(q, *shared):
    return (tensor.repeat_interleave(q.shape[1] // tensor.shape[1], 1) for tensor in shared)


def in_bands(function, q, k, v, *more, rows=256):
    """What a function that masks by `distance` gives, without ever holding all of its scores."""
    ends = range(q.shape[2], 0, -rows)
    bands = [function(q[:, :, max(end - rows, 0) : end], k[:, :, :end], v[:, :, :end], *more) for end in ends]
    return torch.cat(bands[::-1], 2)


TOO_LONG_FOR_TORCH = {"attn_sinks_window_65536": in_bands}
"""Only the rewrites can run these. Each has its own way to the result that is checked."""


@workload("attn_causal_192_128", batch=1, heads=32, key_heads=32, length=4096, dim=192, value_dim=128)
@workload("attn_causal_256", batch=2, heads=16, key_heads=8, length=4096, dim=256)
@workload("attn_causal_65536", batch=1, heads=16, key_heads=4, length=65536, dim=128)
@workload("attn_causal_20000", batch=1, heads=32, key_heads=8, length=20000, dim=128)
@workload("attn_causal_1000", batch=4, heads=32, key_heads=8, length=1000, dim=128)
@workload("attn_causal_77", batch=16, heads=12, key_heads=12, length=77, dim=64)
@workload("attn_causal", 1.05, batch=2, heads=32, key_heads=8, length=8192, dim=128)
def attn_causal(device, batch, heads, key_heads, length, dim, value_dim=None):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    return f, qkv(device, batch, heads, key_heads, length, length, dim, value_dim)


@workload("attn_encoder_padded", batch=32, heads=12, length=512, dim=64, padded=True)
@workload("attn_encoder", batch=32, heads=12, length=512, dim=64)
def attn_encoder(device, batch, heads, length, dim, padded=False):
    """BERT. With padding, the sequences fill from half of their rows to all of them."""

    def f(q, k, v, mask=None):
        return F.scaled_dot_product_attention(q, k, v, None if mask is None else mask[:, None, None])

    filled = torch.randint(length // 2, length + 1, (batch, 1), device=device)
    masks = [torch.arange(length, device=device) < filled] if padded else []
    return f, (*qkv(device, batch, heads, heads, length, length, dim), *masks)


@workload("attn_softcap_odd", batch=3, heads=12, key_heads=4, length=2501, dim=128, scale=128**-0.5, cap=30)
@workload("attn_softcap", 2.0, batch=1, heads=32, key_heads=16, length=4096, dim=128, scale=144**-0.5, cap=50)
def attn_softcap(device, batch, heads, key_heads, length, dim, scale, cap):
    """Gemma-2 27B."""

    def f(q, k, v):
        k, v = repeated(q, k, v)
        scores = torch.tanh(q @ k.mT * scale / cap) * cap
        scores = scores.masked_fill(distance(q, k) < 0, -torch.inf)
        return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v

    return f, qkv(device, batch, heads, key_heads, length, length, dim)


@workload("attn_sinks_window_65536", batch=1, heads=64, key_heads=8, length=65536, dim=64, window=128)
@workload("attn_sinks_window_odd", batch=2, heads=40, key_heads=8, length=3001, dim=64, window=200)
@workload("attn_sinks_window", 2.0, batch=1, heads=64, key_heads=8, length=4096, dim=64, window=128)
@workload("attn_sinks_odd", batch=2, heads=40, key_heads=8, length=3001, dim=64, window=3001)
@workload("attn_sinks", 1.05, batch=1, heads=64, key_heads=8, length=4096, dim=64, window=4096)
def attn_sinks(device, batch, heads, key_heads, length, dim, window):
    """gpt-oss: a learned logit per head takes part in the softmax and has no value."""

    def f(q, k, v, sinks):
        k, v = repeated(q, k, v)
        behind = distance(q, k)
        scores = (q @ k.mT * dim**-0.5).masked_fill((behind < 0) | (behind >= window), -torch.inf)
        scores = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
        return scores.softmax(-1)[..., :-1] @ v

    return f, (*qkv(device, batch, heads, key_heads, length, length, dim), rand(device, heads))


@workload("attn_pair_bias_odd", heads=4, length=301, dim=32)
@workload("attn_pair_bias", 2.0, heads=4, length=384, dim=32)
def attn_pair_bias(device, heads, length, dim):
    """AlphaFold's gated triangle attention."""

    def f(q, k, v, pair, padding, gate):
        return (q @ k.mT * dim**-0.5 + pair + padding).softmax(-1) @ v * gate.sigmoid()

    padding = (torch.rand(length, 1, 1, length, device=device) < 0.1).to(BF16) * -1e9
    pair, gate = rand(device, 1, heads, length, length), rand(device, length, heads, length, dim)
    return f, (*qkv(device, length, heads, heads, length, length, dim), pair, padding, gate)


@workload("attn_documents_odd", heads=12, length=11003, dim=128, documents=7)
@workload("attn_documents", 2.2, heads=16, length=16384, dim=128, documents=16)
def attn_documents(device, heads, length, dim, documents):
    """Packed training sequences: causal within each document."""

    def f(q, k, v, document):
        return F.scaled_dot_product_attention(q, k, v, (document[:, None] == document) & (distance(q, k) >= 0))

    document = torch.randint(documents, (length,), device=device).sort().values
    return f, (*qkv(device, 1, heads, heads, length, length, dim), document)


@workload("attn_speculative_odd", batch=19, heads=40, key_heads=8, tokens=5, keys=7001, dim=128)
@workload("attn_speculative", 1.45, batch=32, heads=64, key_heads=8, tokens=8, keys=8192, dim=128)
@workload("attn_decode_100000", batch=1, heads=32, key_heads=8, tokens=1, keys=100000, dim=128)
@workload("attn_decode_8192", batch=1, heads=32, key_heads=8, tokens=1, keys=8192, dim=128)
@workload("attn_decode_1000", batch=1, heads=32, key_heads=8, tokens=1, keys=1000, dim=128)
@workload("attn_decode", 1.0, batch=32, heads=64, key_heads=8, tokens=1, keys=8192, dim=128)
def attn_decode(device, batch, heads, key_heads, tokens, keys, dim):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, distance(q, k) >= 0 if tokens > 1 else None, enable_gqa=True)

    return f, qkv(device, batch, heads, key_heads, tokens, keys, dim)


@workload("attn_static_cache", batch=1, heads=32, key_heads=8, size=32768, filled=500, dim=128)
def attn_static_cache(device, batch, heads, key_heads, size, filled, dim):
    """One token, at a position that only the GPU knows, in a cache that is nearly empty."""

    def f(q, k, v, position):
        visible = torch.arange(size, device=q.device) <= position[:, None]
        return F.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)

    k, v = (rand(device, batch, key_heads, size, dim) for _ in range(2))
    return f, (rand(device, batch, heads, 1, dim), k, v, torch.full((1,), filled - 1, device=device))


@workload("attn_given_mask", batch=8, heads=32, key_heads=8, length=1500, dim=128)
def attn_given_mask(device, batch, heads, key_heads, length, dim):
    """Hugging Face's eager attention over a left-padded batch, with the additive mask made outside the graph."""

    def f(q, k, v, mask):
        k, v = repeated(q, k, v)
        return (q @ k.mT * dim**-0.5 + mask).softmax(-1, dtype=torch.float32).to(q.dtype) @ v

    q, k, v = qkv(device, batch, heads, key_heads, length, length, dim)
    is_token = torch.arange(length, device=device) >= torch.randint(length // 4, (batch, 1, 1, 1), device=device)
    return f, (q, k, v, ((distance(q, k) < 0) | ~is_token).to(BF16) * torch.finfo(BF16).min)


@workload("attn_alibi", batch=2, heads=16, length=4096, dim=128)
def attn_alibi(device, batch, heads, length, dim):
    def f(q, k, v, slopes):
        behind = distance(q, k)
        scores = (q @ k.mT * dim**-0.5 - slopes[:, None, None] * behind).masked_fill(behind < 0, -torch.inf)
        return scores.softmax(-1).to(q.dtype) @ v

    slopes = 2 ** (-8 * torch.arange(1, heads + 1, device=device) / heads)
    return f, (*qkv(device, batch, heads, heads, length, length, dim), slopes)


@workload("attn_buckets", batch=16, heads=12, length=512, dim=64)
def attn_buckets(device, batch, heads, length, dim):
    """T5: a learned bias for each head and each range of distances."""

    def f(q, k, v, table):
        behind = distance(q, k)
        bucket = (behind.abs().float().log1p() * 3).long().clamp(max=15) + (behind < 0) * 16
        return (q @ k.mT * dim**-0.5 + F.embedding(bucket, table).permute(2, 0, 1)).softmax(-1) @ v

    return f, (*qkv(device, batch, heads, heads, length, length, dim), rand(device, 32, heads))
