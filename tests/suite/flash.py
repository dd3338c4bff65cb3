"""The attention template under each of its knobs, at sizes with several tiles and an edge on every axis."""

import math
from functools import partial

import torch

from .attention import attend, padding, qkv
from .cases import F16, F32, case, rand, randint


def flash(name, function, inputs, family="", **knobs):
    family = family or ("sm90" if knobs.get("pingpong") or knobs.get("holds_q") == 0 else "")  # sm100 has neither
    options = {"prefer": "attention"} | ({"knobs": {"attention": knobs}} if knobs else {})
    case(f"flash-{name}", function, inputs, **options | ({"family": family} if family else {}))


def distance(q, k):
    return torch.arange(k.shape[2] - q.shape[2], k.shape[2], device=q.device)[:, None] - torch.arange(
        k.shape[2], device=q.device
    )


def windowed(q, k, v, window):
    return attend(q, k, v, (distance(q, k) >= 0) & (distance(q, k) <= window), enable_gqa=True)


def gated(q, k, v, pair, padded, gate):
    return (q @ k.mT * 0.2 + pair + padded).softmax(-1) @ v * gate.sigmoid()


def pair_inputs(length):
    padded = (torch.rand(5, 1, 1, length) < 0.1).bfloat16() * -1e9
    return *qkv(5, 2, length, length, 32), rand(1, 2, length, length), padded, rand(5, 2, length, 32)


def growing(dtype):
    """Each tile of keys has far larger scores than all before it."""
    q, k, v = qkv(1, 2, 70, 600, 64, dtype=dtype)
    return q, k, v, (torch.arange(600) * 0.5).expand(70, 600).to(F32)


def infinite_values():
    """Each part of a split has some."""
    q, k, v = qkv(1, 2, 1, 300, 32)
    return q, k, v.index_fill(3, torch.tensor([5]), math.inf)


def static_cache(q, k, v, position):
    return attend(q, k, v, torch.arange(k.shape[2], device=q.device) <= position, enable_gqa=True)


def tiles(groups, tile_n, holds_q, q_stages=1, **more):
    return {"groups": groups, "tile_n": tile_n, "holds_q": holds_q, "q_stages": q_stages, "pingpong": groups > 1} | more


causal, grouped = partial(attend, is_causal=True, enable_gqa=True), partial(attend, enable_gqa=True)
WHOLE = {"splits": 1}

flash("held", causal, partial(qkv, 2, 4, 333, 333, 128, 2), **tiles(2, 128, 1), **WHOLE)
flash("shared", causal, partial(qkv, 2, 4, 333, 333, 128, 2), **tiles(2, 80, 0), **WHOLE)
flash("no_turns", causal, partial(qkv, 2, 4, 333, 333, 64, 2), **tiles(3, 64, 0, 2, pingpong=0), **WHOLE)
flash("wide_tile", causal, partial(qkv, 2, 4, 333, 333, 64, 2), **tiles(2, 192, 1, 2), **WHOLE)
flash("many_tiles", causal, partial(qkv, 50, 6, 70, 70, 32), **tiles(1, 32, 1), **WHOLE)
flash("counted", causal, partial(qkv, 50, 6, 70, 70, 32), **tiles(1, 32, 0), **WHOLE, counts=1)
flash("pack_of_7", causal, partial(qkv, 1, 14, 100, 100, 64, 2), pack=7)
flash("split", causal, partial(qkv, 1, 4, 200, 200, 64, 2), **tiles(2, 32, 1), splits=3)
flash("split_decode", grouped, partial(qkv, 1, 8, 1, 3001, 128, 2))
flash("split_widely", grouped, partial(qkv, 1, 4, 3, 1500, 40, 1), **tiles(1, 32, 1), splits=50)
flash("split_infinite_values", attend, infinite_values, **tiles(1, 64, 1), splits=3)
flash("static_cache", static_cache, lambda: (*qkv(2, 4, 1, 2048, 64, 2), torch.tensor([[300]])))
flash("pair", gated, partial(pair_inputs, 192))
flash("pair_with_edge", gated, partial(pair_inputs, 200))
flash("pair_odd", gated, partial(pair_inputs, 101))
flash("padding", attend, lambda: (*qkv(3, 2, 130, 1100, 64), padding([1100, 0, 517], 1100)))
flash("any_mask", attend, lambda: (*qkv(1, 2, 300, 1000, 64), randint(2, 300, 1000).bool() & padding([700], 1000)))
flash("f32_result", lambda *given: causal(*given).float() * 2, partial(qkv, 1, 2, 90, 90, 64))
flash("transposed_result", lambda *given: causal(*given).mT.contiguous(), partial(qkv, 1, 2, 90, 90, 64))
flash("shared_keys", lambda q, k, v: attend(q, k[:1].expand_as(k), v), partial(qkv, 3, 2, 90, 90, 64))
flash("infinite_score", attend, lambda: (*qkv(1, 1, 4, 300, 32), torch.zeros(4, 300).fill_diagonal_(math.inf).flip(1)))
for dtype in (torch.bfloat16, F16):
    flash(f"growing-{dtype}", attend, partial(growing, dtype), **WHOLE)
for window in (0, 1, 2, 150):
    flash(f"window-{window}", partial(windowed, window=window), partial(qkv, 1, 8, 260, 300, 64, 2))
for depth, width in ((8, 8), (40, 72), (80, 80), (96, 96), (192, 128), (256, 256)):
    for family in ("", "sm120"):
        flash(
            f"dims-{depth}-{width}{family}",
            causal,
            lambda d=depth, w=width: (*qkv(1, 2, 150, 150, d)[:2], qkv(1, 2, 150, 150, w)[2]),
            family,
        )
