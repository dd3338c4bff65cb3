"""Seeded random attention, in each of its spellings, held to the numerics contract."""

import math
import operator
import os
import random
from functools import partial, reduce

import pytest
import torch
from suite import attention, flex
from suite.cases import BF16, F16, F32, F64, rand
from suite.contract import assert_meets_contract, exact, on

from cudnnc.frontends import fx

SEEDS = range(int(os.environ.get("CUDNNC_RANDOM_ATTENTION", 12)))
LENGTHS = (1, 7, 47, 63, 64, 65, 127, 129, 200, 256, 333)


class Problem:
    """Conditions and steps read tensor `n` as `at(n)`: whole, or for flex by the element."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.dtype, self.scale = rng.choice([BF16, BF16, BF16, F16, F16, F32]), rng.choice([1, 1, 1, 0.5, -0.7])
        key_heads, dim = rng.choice([1, 2]), rng.choice([32, 64, 64, 80, 128, 128, 192, 256])
        keys = rng.choice(LENGTHS[1:])
        queries = rng.choice([keys, keys, keys, 1, 5, rng.choice(LENGTHS)])
        self.shape = rng.choice([1, 2, 3]), key_heads * rng.choice([1, 1, 2, 3, 8]), queries, keys
        q, k, v = attention.qkv(*self.shape, dim, key_heads, self.dtype)
        self.qkv = [rng.choice([t, t.contiguous()]) for t in (q, k, v[..., :128] if dim == 192 else v)]
        self.scale *= dim**-0.5
        self.tensors = []
        kinds = [self.band] * 3 + [self.documents, self.padding, self.scattered, self.prefix]
        self.conditions = [kind() for kind in rng.sample(kinds, rng.choice([0, 1, 1, 1, 2, 2, 3]))]
        self.fill = rng.choice([-math.inf, -math.inf, -1e4, torch.finfo(self.dtype).min])

    def add(self, tensor):
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def some_axes(self):
        return [self.rng.choice([1, size]) for size in self.shape[:3]] + [self.shape[3]]

    def band(self):
        shift = self.rng.choice([0, self.shape[3] - self.shape[2]])
        left, right = self.rng.choice([None, None, 0, 1, 2, 30, 128]), self.rng.choice([0, 0, 0, -1, 2, 70])
        if left is None:
            return lambda at, i, j: j <= i + (shift + right)
        return lambda at, i, j: (i + shift - j >= -right) & (i + shift - j <= left)

    def documents(self):
        ids = torch.randint(self.rng.choice([2, 5]), (self.some_axes()[0], 1, max(self.shape[2:]))).sort().values
        rows, columns = self.add(ids[..., -self.shape[2] :, None]), self.add(ids[..., None, -self.shape[3] :])
        return lambda at, i, j: at(rows) == at(columns)

    def padding(self):
        batch, _, _, keys = self.shape
        lengths = [self.rng.choice([0, keys, *[self.rng.randrange(keys)] * 3]) for _ in range(batch)]
        filled = self.add(torch.tensor(lengths).view(-1, 1, 1, 1))
        return self.rng.choice([lambda at, i, j: j < at(filled), lambda at, i, j: j >= keys - at(filled)])

    def scattered(self):
        shown = self.add(torch.rand(self.some_axes()) < self.rng.choice([0.02, 0.5, 0.99]))
        return lambda at, i, j: at(shown)

    def prefix(self):
        length = self.rng.randrange(self.shape[3])
        return lambda at, i, j: (j <= i) | (j < length)

    def visible(self, at, i, j):
        return reduce(operator.and_, (condition(at, i, j) for condition in self.conditions))

    def bias(self):
        return self.add(rand(*self.some_axes(), dtype=self.dtype))

    def additive_mask(self):
        shape = self.some_axes()
        return self.add(torch.zeros(shape, dtype=self.dtype).masked_fill(torch.rand(shape) < 0.3, self.fill))

    def score_function(self):
        """Adds a mask only last, since a step after it could turn its fill into NaN in one dtype and not in another."""
        rng, cap, bias = self.rng, self.rng.choice([2, 30]), self.bias()
        slopes = self.add((torch.rand(1, self.shape[1], 1, 1) / 16).to(self.dtype))
        kinds = [
            lambda s, at, i, j: torch.tanh(s / cap) * cap,
            lambda s, at, i, j: s + at(bias),
            lambda s, at, i, j: s - at(slopes) * (i - j).abs(),
            lambda s, at, i, j: s * (1 + at(slopes)),
            lambda s, at, i, j: torch.where((i + j) % 3 == 0, s * 0.5, s),
            lambda s, at, i, j: s.clamp(-1.5, 2),
        ]
        steps = rng.sample(kinds, rng.choice([0, 1, 1, 2, 3]))
        if rng.random() < 0.25:
            added = self.additive_mask()
            steps.append(lambda s, at, i, j: s + at(added))
        return lambda scores, *place: reduce(lambda s, step: step(s, *place), steps, scores)

    def sinks(self):
        return self.add(rand(1, self.shape[1], 1, 1, dtype=self.dtype)) if self.rng.random() < 0.3 else None

    def whole(self, tensors):
        rows, columns = (torch.arange(size, device=tensors[0].device) for size in self.shape[2:])
        return tensors[3:].__getitem__, rows[:, None], columns


def by_hand(p, device):
    modified, sinks = p.score_function(), p.sinks()
    selects, softmax_dtype, repeats = p.rng.random() < 0.6, p.rng.choice([None, F32]), p.rng.random() < 0.5

    def for_each_head(shared):
        group = p.shape[1] // shared.shape[1]
        if repeats:
            return shared.repeat_interleave(group, 1)
        return shared[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2)

    def function(q, k, v, *tensors):
        place = p.whole((q, k, v, *tensors))
        scores = modified(q @ for_each_head(k).mT * p.scale, *place)
        if p.conditions:
            visible = p.visible(*place)
            scores = scores.masked_fill(~visible, p.fill) if selects else torch.where(visible, scores, p.fill)
        if sinks is not None:
            scores = torch.cat([scores, tensors[sinks].expand(*p.shape[:3], 1)], -1)
        return scores.softmax(-1, dtype=softmax_dtype)[..., : p.shape[3]].to(q.dtype) @ for_each_head(v)

    return function


def by_sdpa(p, device):
    addend = p.rng.choice([None, None, p.bias, p.additive_mask])
    addend, is_causal = addend and addend(), p.rng.random() < 0.5
    as_floats = p.rng.random() < 0.4

    def function(q, k, v, *tensors):
        mask = None if addend is None else tensors[addend]
        if p.conditions:
            visible = p.visible(*p.whole((q, k, v, *tensors)))
            shown = q.new_zeros(()) if mask is None else mask
            mask = visible if mask is None and not as_floats else torch.where(visible, shown, p.fill)
        return attention.attend(q, k, v, mask, is_causal=is_causal and mask is None, scale=p.scale, enable_gqa=True)

    return function


def by_flex(p, device):
    modified, sinks, block = p.score_function(), p.sinks(), p.rng.choice([32, 64, 128, 128])

    def element(tensors, place, n):
        return tensors[n][tuple(0 if size == 1 else i for i, size in zip(place, tensors[n].shape, strict=True))]

    def mask_mod(tensors, *place):
        return p.visible(partial(element, tensors, place), *place[2:])

    def with_signature(tensors):
        return (lambda b, h, i, j: mask_mod(tensors, b, h, i, j)) if p.conditions else None

    tables = flex.tables_of(with_signature(p.tensors), *p.shape[2:], *p.shape[:2], block) if p.conditions else ()
    tables = on(device, tables)

    def function(q, k, v, *tensors):
        def score_mod(score, b, h, i, j):
            return modified(score, partial(element, tensors, (b, h, i, j)), i, j)

        mods = {"score_mod": score_mod, "mask_mod": with_signature(tensors)}
        got = flex.attend(q, k, v, *tables, **mods, scale=p.scale, block=block, lse=sinks is not None)
        return got if sinks is None else got[0] * (got[1][..., None] - tensors[sinks]).sigmoid()

    return function


@pytest.mark.parametrize("seed", SEEDS)
def test_random_attention(seed, options, device):
    problem = Problem(seed)
    function = (by_hand, by_sdpa, by_flex)[seed % 3](problem, device)
    inputs = on(device, [*problem.qkv, *problem.tensors])
    ours = fx.compile(function, inputs, **options)(*inputs)
    assert_meets_contract(ours, function(*inputs), exact(function, on(device, inputs, F64)))
