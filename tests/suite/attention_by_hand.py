"""Attention as people spell it out, with what `recognise-attention` should make of each spelling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

from .attention import attend, padding, qkv
from .cases import BF16, F16, F32, case, rand

INF, LOWEST = math.inf, torch.finfo(BF16).min


@dataclass(frozen=True)
class Spelling:
    function: Callable
    inputs: Callable[[], tuple]
    expected: str | None
    """As `test_recognition.described` puts it. None if it is no attention that may be matched."""


SPELLINGS: dict[str, Spelling] = {}


def spelling(name, function, inputs, expected, on_every_level=False):
    assert name not in SPELLINGS, name
    SPELLINGS[name] = Spelling(function, inputs, expected)
    if on_every_level:
        case(f"by_hand_{name}", function, inputs)


def scores(q, k):
    return q @ k.mT * 0.25


def through(modify):
    """`modify` takes the scores, and the arguments after q, k and v."""
    return lambda q, k, v, *more: modify(scores(q, k), *more).softmax(-1) @ v


def behind(s):
    """How far each key lies behind each query, with the last query on the last key."""
    queries, keys = s.shape[-2:]
    return torch.arange(keys - queries, keys, device=s.device)[:, None] - torch.arange(keys, device=s.device)


def ones(s, dtype=F32):
    return torch.ones(s.shape[-2:], dtype=dtype, device=s.device)


def additive(visible, fill, dtype=BF16):
    return torch.where(visible, 0.0, fill).to(dtype)


def inputs(*more, sizes=(2, 4, 12, 12, 16), **options):
    return lambda: (*qkv(*sizes, **options), *(make() if callable(make) else rand(*make) for make in more))


def shaped(*shapes):
    return lambda: tuple(rand(*shape) for shape in shapes)


def keep(*lengths):
    return partial(padding, lengths, 12)


def late_keys():
    return ~padding([5, 12], 12)


PLAIN, CUBE, LONGER = inputs(), inputs(sizes=(8, 8, 8, 8, 8)), inputs(sizes=(2, 4, 5, 12, 16))
GROUPED = inputs(key_heads=2)
plain = through(lambda s: s)

# Views

spelling("plain", plain, PLAIN, "2x4x12x12")
spelling("all_sizes_equal", plain, CUBE, "8x8x8x8")
spelling("rank_2", plain, shaped((5, 16), (12, 16), (12, 24)), "1x1x5x12")
spelling("rank_3", plain, shaped((3, 5, 16), (3, 12, 16), (3, 12, 16)), "1x3x5x12")
spelling("rank_5", plain, shaped(*[(2, 3, 2, 12, 16)] * 3), "6x2x12x12")
spelling("one_query", plain, inputs(sizes=(2, 4, 1, 12, 16)), "2x4x1x12")
spelling("keys_for_all_batches", plain, shaped((3, 5, 16), (12, 16), (12, 16)), "1x3x5x12 kv=1")
spelling("merged_heads", lambda *x: plain(*(each.flatten(0, 1) for each in x)), PLAIN, "2x4x12x12")
spelling(
    "einsum",
    lambda q, k, v: torch.einsum("bhqk,bkhd->bqhd", (torch.einsum("bqhd,bkhd->bhqk", q, k) * 0.25).softmax(-1), v),
    shaped(*[(8, 8, 8, 8)] * 3),
    "8x8x8x8",
    on_every_level=True,
)
spelling(
    "heads_last",
    lambda q, k, v: torch.einsum("bqkh,bkhd->bqhd", (torch.einsum("bqhd,bkhd->bqkh", q, k) * 0.25).softmax(2), v),
    shaped((2, 5, 4, 16), (2, 12, 4, 16), (2, 12, 4, 16)),
    "2x4x5x12",
)
spelling("transposed", lambda q, k, v: (v.mT @ (k @ q.mT * 0.25).softmax(-2)).mT, CUBE, "8x8x8x8")
spelling("transposed_keys", lambda q, k, v: (q @ k * 0.25).softmax(-1) @ v, CUBE, "8x8x8x8")
spelling("keys_first", lambda q, k, v: scores(q, k).softmax(-2).mT @ v, CUBE, "8x8x8x8")
spelling(
    "image_bias",
    through(lambda s, h, w: (s.view(2, 4, 3, 4, 3, 4) + h[..., None] + w[..., None, :]).view(s.shape)),
    inputs((2, 4, 3, 4, 3), (2, 4, 3, 4, 4)),
    "2x4x12x12 region(add) bias[2,4,12,12]",
)

# Shared heads


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


def grouped_einsum(q, k, v):
    s = torch.einsum("bhgqd,bhkd->bhgqk", q.unflatten(1, (2, -1)), k) * 0.25
    return torch.einsum("bhgqk,bhkd->bhgqd", s.masked_fill(behind(s) < 0, -INF).softmax(-1), v).flatten(1, 2)


spelling(
    "repeat_interleave",
    lambda q, k, v: plain(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)),
    GROUPED,
    "2x4x12x12 kv=2",
)
spelling("repeat_kv", lambda q, k, v: attend(q, repeated(k), repeated(v)), GROUPED, "2x4x12x12 kv=2 safe")
spelling(
    "expanded",
    lambda q, k, v: attend(q, k.expand_as(q), v.expand_as(q)),
    inputs(key_heads=1),
    "2x4x12x12 kv=1 safe",
)
spelling("one_key_head", plain, inputs(key_heads=1), "2x4x12x12 kv=1")
spelling("tiled_heads", lambda q, k, v: plain(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1)), GROUPED, "2x4x12x12")
spelling("only_keys_repeated", lambda q, k, v: plain(q, repeated(k[:, :2]), v), PLAIN, "2x4x12x12")
spelling("grouped_einsum", grouped_einsum, GROUPED, "2x4x12x12 kv=2 right=0", on_every_level=True)
spelling(
    "grouped_matmul",
    lambda q, k, v: plain(q.unflatten(1, (2, 2)), k[:, :, None], v[:, :, None]),
    GROUPED,
    "2x4x12x12 kv=2",
)

# Scales, casts and functions of the scores


def in_f32(q, k, v):
    return (q.float() * 0.25 @ k.float().mT).softmax(-1) @ v.float()


def softcap(s):
    return (torch.tanh(s / 2) * 2).masked_fill(behind(s) < 0, -INF)


def with_baddbmm(q, k, v, bias, **factors):
    return torch.baddbmm(bias, q[0], k[0].mT, **factors).softmax(-1) @ v[0]


spelling("scaled_factors", lambda q, k, v: (q * 0.5 @ (k.mT / 2)).softmax(-1) @ v, PLAIN, "2x4x12x12")
spelling("f32_softmax", lambda q, k, v: scores(q, k).softmax(-1, dtype=F32).to(q.dtype) @ v, PLAIN, "2x4x12x12")
spelling("widened", lambda q, k, v: in_f32(q, k, v).to(q.dtype), inputs(dtype=F16), "2x4x12x12")
spelling(
    "narrowed_scores",
    lambda q, k, v: scores(q.float(), k.float()).to(q.dtype).softmax(-1) @ v,
    PLAIN,
    "2x4x12x12 region(cast cast)",
)
spelling("softcap", through(softcap), PLAIN, "2x4x12x12 scale=0.125 region(tanh mul) right=0", on_every_level=True)
spelling("scores_read_twice", through(lambda s: s * s.sigmoid()), PLAIN, "2x4x12x12 region(sigmoid mul)")
spelling("temperature", through(lambda s, t: s * t), inputs((4, 1, 1)), "2x4x12x12 region(mul)")
spelling("negative_scale", through(lambda s: s * -2), PLAIN, "2x4x12x12 region(mul)")
spelling("bias_along_rows", through(torch.add), inputs((8, 1), sizes=(8,) * 5), "8x8x8x8 bias[1,1,8,1]")
spelling("swapped_bias", through(lambda s, b: b + s), inputs((4, 12, 12)), "2x4x12x12 bias[1,4,12,12]")
spelling("subtracted_bias", through(torch.sub), inputs((4, 12, 12)), "2x4x12x12 bias[1,4,12,12]")
spelling("subtracted_scores", through(lambda s, b: b - s), inputs((4, 12, 12)), "2x4x12x12 region(sub)")
spelling(
    "two_biases",
    through(lambda s, pair, pad: s + pad + pair),
    inputs((1, 4, 12, 12), lambda: additive(keep(12, 7)(), -1e9)),
    "2x4x12x12 region(add) bias[2,1,1,12]",
    on_every_level=True,
)
spelling(
    "second_product_as_bias",
    lambda q, k, v, z, w: ((z @ w).permute(2, 0, 1) + scores(q, k)).softmax(-1) @ v,
    inputs((12, 12, 8), (8, 4), sizes=(1, 4, 12, 12, 16)),
    "1x4x12x12 bias[1,4,12,12]",
)
spelling("baddbmm", with_baddbmm, inputs((4, 1, 12)), "1x4x12x12 scale=1 bias[1,4,1,12]")
spelling(
    "baddbmm_halves",
    partial(with_baddbmm, alpha=0.5, beta=0.5),
    inputs((4, 1, 12)),
    "1x4x12x12 scale=0.5 bias[1,4,1,12]",
)

# Softmax and sinks


def powers(s, axis=-1):
    return (s - s.amax(axis, keepdim=True)).exp()


def normalised_by(normalise):
    return lambda q, k, v: normalise(scores(q, k)) @ v


def divided_late(q, k, v, view=lambda total: total):
    weights = powers(scores(q, k).float())
    return (weights.to(v.dtype) @ v / view(weights.sum(-1, keepdim=True))).to(v.dtype)


def with_sinks(q, k, v, sinks, kept=slice(None, -1), shifts=False):
    s = scores(q, k)
    s = s.masked_fill((behind(s) < 0) | (behind(s) >= 4), -INF)
    s = torch.cat([s, sinks.expand(*s.shape[:-1], 1)], -1)
    return (s - s.max(-1, keepdim=True).values if shifts else s).softmax(-1)[..., kept] @ v


def sink_first(q, k, v, sinks):
    s = scores(q, k)
    return torch.cat([sinks.expand(*s.shape[:-1], 1), s], -1).float().softmax(-1)[..., 1:].to(v.dtype) @ v


def grouped_sinks(q, k, v, sinks):
    s = torch.einsum("bhgqd,bhkd->bhgqk", q.unflatten(1, (2, 2)), k) * 0.25
    weights = torch.cat([s, sinks.view(2, 2, 1, 1).expand(*s.shape[:-1], 1)], -1).softmax(-1)[..., :-1]
    return torch.einsum("bhgqk,bhkd->bhgqd", weights, v)


SINKS = inputs((4, 1, 1))
spelling("exp_and_sum", normalised_by(lambda s: powers(s) / powers(s).sum(-1, keepdim=True)), PLAIN, "2x4x12x12")
spelling("reciprocal", normalised_by(lambda s: (1 / powers(s).sum(-1)[..., None]) * powers(s)), PLAIN, "2x4x12x12")
spelling("logsumexp", normalised_by(lambda s: (s - s.logsumexp(-1, keepdim=True)).exp()), PLAIN, "2x4x12x12")
spelling("divided_late", divided_late, CUBE, "8x8x8x8")
spelling("sinks", with_sinks, SINKS, "2x4x12x12 sink left=3 right=0", on_every_level=True)
spelling("shifted_sinks", partial(with_sinks, shifts=True), SINKS, "2x4x12x12 sink left=3 right=0")
spelling("sink_first", sink_first, SINKS, "2x4x12x12 sink")
spelling("zero_sink", normalised_by(lambda s: F.pad(s, (0, 1)).softmax(-1)[..., :-1]), PLAIN, "2x4x12x12 sink")
spelling("grouped_sinks", grouped_sinks, inputs((4,), sizes=(2, 4, 1, 12, 16), key_heads=2), "2x4x1x12 kv=2 sink")

# Masks


def hiding(hidden, fill=-INF):
    return through(lambda s, *more: s.masked_fill(hidden(s, *more), fill))


def adding(visible, fill):
    return through(lambda s, *more: s + additive(visible(s, *more), fill, s.dtype))


def packed(s):
    positions = torch.arange(s.shape[-1], device=s.device)[None]
    document = (positions.diff(prepend=positions[:, :1] - 1) != 1).cumsum(-1)[0]
    return document[positions[0, :, None]] != document[positions]


def causal_and(s, visible):
    return (behind(s) >= 0) & visible


KEEP, LATE = inputs(keep(12, 7)), inputs(late_keys)
spelling("tril", hiding(lambda s: ones(s).tril() == 0), PLAIN, "2x4x12x12 right=0")
spelling("triu", hiding(lambda s: ones(s, torch.bool).triu(2), -1e9), PLAIN, "2x4x12x12 right=1")
spelling("tril_of_triu", hiding(lambda s: ~ones(s).triu(-2).tril().bool()), PLAIN, "2x4x12x12 left=2 right=0")
spelling("full_triu", through(lambda s: s + (ones(s, s.dtype) * -INF).triu(1)), PLAIN, "2x4x12x12 right=0")
spelling("log_of_ones", through(lambda s: s + ones(s, s.dtype).tril().log()), PLAIN, "2x4x12x12 right=0")
spelling("one_minus", through(lambda s: s + (1 - ones(s, s.dtype).tril()) * LOWEST), PLAIN, "2x4x12x12 right=0")
spelling(
    "sliced_mask", hiding(lambda s: torch.ones(20, 20).to(s.device).triu(1)[:12, :12] > 0), PLAIN, "2x4x12x12 right=0"
)
spelling(
    "mask_then_scale", through(lambda s: s.masked_fill(behind(s) < 0, -INF) / 2), PLAIN, "2x4x12x12 scale=0.125 right=0"
)
spelling("distance", hiding(lambda s: behind(s).abs() > 2), LONGER, "2x4x5x12 left=2 right=2 end")
spelling("last_keys", hiding(lambda s: behind(s) >= 3), inputs(sizes=(2, 4, 1, 12, 16)), "2x4x1x12 left=2 end")
spelling("packed_positions", hiding(packed), PLAIN, "2x4x12x12")
spelling("strictly_earlier", hiding(lambda s: behind(s) <= 0), PLAIN, "2x4x12x12 mask[1,1,12,12]")
spelling("dilated", hiding(lambda s: behind(s) % 2 == 1), PLAIN, "2x4x12x12 mask[1,1,12,12]")
spelling("shallow_fill", hiding(lambda s: behind(s) < 0, -2.0), PLAIN, "2x4x12x12 mask[1,1,12,12] fill=-2")
spelling("f16_lowest", adding(lambda s: behind(s) >= 0, -65504), inputs(dtype=F16), "2x4x12x12 right=0")
spelling("padding", adding(causal_and, -INF), KEEP, "2x4x12x12 mask[2,1,1,12] right=0", on_every_level=True)
spelling("nan_rows", adding(causal_and, -INF), LATE, "2x4x12x12 mask[2,1,1,12] right=0", on_every_level=True)
spelling("mean_rows", adding(causal_and, LOWEST), LATE, "2x4x12x12 mask[2,1,12,12] fill=-3.39e+38", on_every_level=True)
spelling(
    "f16_mean_rows",
    hiding(lambda s, visible: ~visible, -65504),
    inputs(late_keys, dtype=F16),
    "2x4x12x12 mask[2,1,1,12] fill=-6.55e+04",
    on_every_level=True,
)
spelling(
    "more_queries",
    hiding(lambda s: behind(s) < 0),
    inputs(sizes=(2, 4, 12, 5, 16)),
    "2x4x12x5 right=0 end",
    on_every_level=True,
)
spelling(
    "more_queries_finite",
    hiding(lambda s: behind(s) < 0, LOWEST),
    inputs(sizes=(2, 4, 12, 5, 16)),
    "2x4x12x5 mask[1,1,12,5] fill=-3.39e+38",
)
spelling(
    "band_after_fill",
    through(lambda s, m: s.masked_fill(~m, LOWEST).masked_fill(behind(s) < 0, -INF)),
    LATE,
    "2x4x12x12 mask[2,1,1,12] fill=-3.39e+38 right=0",
    on_every_level=True,
)
spelling(
    "fill_after_band",
    through(lambda s, m: s.masked_fill(behind(s) < 0, -INF).masked_fill(~m, LOWEST)),
    LATE,
    "2x4x12x12 region(where) mask[2,1,1,12] fill=-3.39e+38",
)
spelling(
    "fill_beside_a_given_mask",
    through(lambda s, bias: s + bias + additive(behind(s) >= 0, LOWEST)),
    inputs(lambda: additive(late_keys(), LOWEST)),
    "2x4x12x12 region(add) bias[1,1,12,12]",
)
spelling(
    "documents",
    hiding(lambda s, ids: (ids[:, None] != ids) | (behind(s) < 0), LOWEST),
    inputs(lambda: torch.arange(12) // 5),
    "2x4x12x12 mask[1,1,12,12] right=0",
)
spelling(
    "mask_in_a_sum",
    lambda q, k, v, bias: attend(q, k, v, bias + additive(behind(q @ k.mT) >= 0, -INF), scale=0.25),
    inputs((4, 12, 12)),
    "2x4x12x12 bias[1,4,12,12] right=0 safe",
)
spelling(
    "f16_lowest_keeps_the_scores",
    lambda q, k, v, m: attend(q, k, v, additive(m, -65504, q.dtype)),
    inputs(late_keys, dtype=F16),
    "2x4x12x12 bias[2,1,1,12] safe",
)

# What must not match


def also_returning(which):
    def function(q, k, v):
        s = scores(q, k)
        weights = s.softmax(-1)
        return weights @ v, (s, weights)[which]

    return function


for name, function, given in [
    ("other_axis", normalised_by(lambda s: s.softmax(-2)), CUBE),
    ("across_heads", normalised_by(lambda s: s.softmax(1)), CUBE),
    ("both_axes", normalised_by(lambda s: s.flatten(2).softmax(-1).view(s.shape)), CUBE),
    ("transposed_weights", normalised_by(lambda s: s.softmax(-1).mT), CUBE),
    ("heads_for_keys", normalised_by(lambda s: s.transpose(1, 3).softmax(-1)), CUBE),
    ("log_softmax", normalised_by(lambda s: s.log_softmax(-1)), CUBE),
    ("scaled_weights", normalised_by(lambda s: s.softmax(-1) * s.sigmoid()), CUBE),
    ("symmetric_scores", through(lambda s: s + s.mT), CUBE),
    ("centred_scores", through(lambda s: s - s.mean(-2, keepdim=True)), CUBE),
    ("maximum_of_columns", through(lambda s: s - s.amax(-2, keepdim=True)), CUBE),
    ("sum_of_columns", normalised_by(lambda s: powers(s) / powers(s).sum(-2, keepdim=True)), CUBE),
    ("sums_of_other_rows", partial(divided_late, view=lambda total: total.transpose(1, 2)), CUBE),
    ("weights_as_values", lambda q, k, v: scores(q, k).softmax(-1) @ scores(q, k).softmax(-1), CUBE),
    ("returned_scores", also_returning(0), PLAIN),
    ("returned_weights", also_returning(1), PLAIN),
    ("wrong_column_dropped", partial(with_sinks, kept=slice(1, None)), SINKS),
    ("sink_for_each_query", with_sinks, inputs((4, 12, 1))),
    ("f32_result", in_f32, PLAIN),
    ("f32", plain, inputs(dtype=F32)),
    ("odd_head_dim", plain, inputs(sizes=(2, 4, 12, 12, 20))),
]:
    spelling(name, function, given, None)
