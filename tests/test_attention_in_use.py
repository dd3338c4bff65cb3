"""Attention as models call it, through `torch.compile`: that it reaches the flash kernel, whatever is symbolic."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from suite.attention import qkv
from suite.cases import BF16, rand
from suite.contract import assert_meets_contract, exact, on
from suite.flash import distance
from torch.nn.attention.flex_attention import flex_attention

from cudnnc.dialects import cudnn, kernel, legality
from cudnnc.dialects.sizes import hint
from cudnnc.frontends.fx import graphs


@pytest.fixture
def modules(monkeypatch):
    """Of each graph that is compiled."""
    seen = []

    class Recording(graphs.CompiledGraph):
        def __init__(self, *args):
            super().__init__(*args)
            seen.append(self.compiled.module)

    monkeypatch.setattr(graphs, "CompiledGraph", Recording)
    return seen


def compiled(function, dynamic=None):
    options = {"build": False, "strict": True}
    return torch.compile(function, backend="cudnnc", fullgraph=True, dynamic=dynamic, options=options)


def attentions(module):
    return [op for op in legality.callees_of(module).values() if isinstance(op, kernel.AttentionOp)]


@torch.no_grad()
def check(ours, function, inputs):
    wide = copy.deepcopy(function).double() if isinstance(function, torch.nn.Module) else function
    results = (each(*on("cpu", inputs)) for each in (ours, function))
    assert_meets_contract(*results, exact(wide, on("cpu", inputs, torch.float64)))


def with_sink(q, k, v):
    k, v = (each.repeat_interleave(2, 1) for each in (k, v))
    return F.pad(q @ k.mT / math.sqrt(q.shape[3]), (0, 1)).softmax(-1)[..., :-1] @ v


@pytest.mark.parametrize(
    "function", [with_sink, lambda *given: F.scaled_dot_product_attention(*given, scale=0.1, enable_gqa=True)]
)
def test_everything_may_be_dynamic(function, modules):
    ours = compiled(function, dynamic=True)
    for batch, queries, keys in ((3, 9, 11), (5, 70, 20)):
        q, k, _ = qkv(batch, 4, queries, keys, 16, 2)
        check(ours, function, (q, k, rand(batch, 2, keys, 24)))
    assert [len(attentions(module)) for module in modules] == [1]


def test_attention_across_channels_compiles_once_for_all_lengths(modules):
    def across(q, k, v):
        return (q.mT @ k * 0.1).softmax(-1) @ v.mT

    ours = compiled(across)
    for length in (16, 24, 32, 40):
        check(ours, across, qkv(1, 2, length, length, 8))
    assert len(modules) == 2


def test_a_head_dim_that_is_marked_stays_dynamic(modules):
    ours = compiled(with_sink)
    for depth in (16, 24):
        inputs = qkv(1, 4, 9, 11, depth, 2)
        for tensor in inputs:
            torch._dynamo.mark_dynamic(tensor, [2, 3])
        assert_meets_contract(ours(*inputs), with_sink(*inputs), exact(with_sink, on("cpu", inputs, torch.float64)))
    assert len(modules) == 1


def test_a_cache_takes_any_number_of_positions(modules):
    def step(q, k, v, keys, values, positions):
        keys[:, :, positions], values[:, :, positions] = k, v
        return F.scaled_dot_product_attention(q, keys, values, torch.arange(40) <= positions[:, None]), keys + 0

    ours = compiled(step)
    for count in (7, 3, 5):
        check(ours, step, (*qkv(1, 2, count, count, 16), *qkv(1, 2, 1, 40, 16)[1:], torch.arange(count) + 20))
    assert [len(attentions(module)) for module in modules] == [1, 1]


class CrossAttention(torch.nn.MultiheadAttention):
    def forward(self, x, memory, padding):
        return super().forward(x, memory, memory, padding, need_weights=False)[0]


@pytest.mark.parametrize("batch_first", [False, True])
def test_multihead_attention(batch_first, modules):
    model, padding = CrossAttention(32, 2, batch_first=batch_first).to(BF16).eval(), torch.ones(9, 9).triu(1).bool()
    check(compiled(model), model, (rand(9, 9, 32), rand(9, 9, 32), padding))
    assert [len(attentions(module)) for module in modules] == [1]


@pytest.mark.parametrize(
    ("options", "masks"),
    [
        ({}, ()),
        ({"norm_first": True, "activation": "gelu"}, (None, torch.ones(9, 9).triu(1).bool())),
        ({}, (torch.ones(9, 9).triu(1).bool(), torch.ones(9, 9).triu(3).bool())),
    ],
)
def test_the_fast_path_of_an_encoder_layer(options, masks, modules):
    model = torch.nn.TransformerEncoderLayer(32, 2, 48, batch_first=True, dtype=BF16, **options).eval()
    for parameter in (*model.norm1.parameters(), *model.norm2.parameters()):
        torch.nn.init.normal_(parameter)
    check(compiled(model), model, (rand(9, 9, 32), *masks))
    assert [len(attentions(module)) for module in modules] == [1]


def test_a_costly_bias_is_not_stored_if_it_may_grow(modules):
    def attend(q, k, v):
        return (q @ k.mT - distance(q, k).abs().log1p().sin().exp()).softmax(-1, dtype=BF16) @ v

    inputs = qkv(3, 4, 600, 600, 16)
    for tensor in inputs:
        torch._dynamo.mark_dynamic(tensor, 2)
    compiled(attend)(*inputs)
    assert attentions(*modules) and hint(cudnn.function_of(*modules).arena) < 600 * 600


def test_a_constant_score_is_not_taken_for_none(modules):
    compiled(lambda *given: flex_attention(*given, lambda score, *_: torch.zeros_like(score)))(*qkv(1, 2, 9, 9, 16))
    (op,) = attentions(*modules)
    assert not op.does_nothing("score") and op.does_nothing("mask")


@pytest.mark.parametrize("fill", [True, -math.inf])
def test_a_mask_filled_in_slices_is_not_stored(fill, modules):
    def prefix_masked(q, k, v):
        mask = torch.ones(700, 700).tril().bool() ^ torch.eye(700, dtype=torch.bool).flip(0)
        mask = mask if fill is True else torch.zeros_like(mask, dtype=q.dtype).masked_fill(mask, 1)
        mask[:, -690:100] = fill
        return F.scaled_dot_product_attention(q, k, v, mask).contiguous()

    inputs = qkv(1, 2, 700, 700, 32)
    wanted = exact(prefix_masked, on("cpu", inputs, torch.float64))
    assert_meets_contract(compiled(prefix_masked)(*inputs), prefix_masked(*inputs), wanted)
    assert hint(cudnn.function_of(modules[0]).arena) < 700 * 700 // 2
