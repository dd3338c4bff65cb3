"""What attention promises beyond its numbers: its engine, its memory, its bits, and what it leaves unread."""

import math

import pytest
import torch
from suite.attention import attend, qkv
from suite.cases import rand
from suite.contract import assert_meets_contract, exact, on
from suite.flash import causal, distance, grouped, static_cache
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.dialects import cudnn, kernel, legality
from cudnnc.dialects.errors import InvalidError
from cudnnc.dialects.sizes import hint
from cudnnc.frontends import fx
from cudnnc.lowering.dispatches import anonymous_text


def by_hand(q, k, v, document):
    scores = (q @ k.mT).tanh().masked_fill((distance(q, k) < 0) | (document[:, None] != document), -math.inf)
    return scores.softmax(-1) @ v


def module_of(function, inputs, **options):
    return fx.compile(function, inputs, build=False, strict=True, **options)._inference.compiled.module


def engines(function, *inputs, **options):
    return [each.template or each.engine for each in fx.explain(function, *inputs, **options).dispatches]


def test_memory_is_linear_in_the_length():
    def arena(length):
        with FakeTensorMode():
            inputs = *qkv(1, 4, length, length, 64), torch.zeros(length, dtype=torch.int64)
            return hint(cudnn.function_of(module_of(by_hand, inputs)).arena)

    assert arena(65536) <= 4 * arena(16384) < 2**20


def test_lengths_and_batches_share_one_kernel():
    def text_of(batch, length):
        with FakeTensorMode():
            knobs = {"attention": {"groups": 2, "tile_n": 128, "holds_q": 1, "q_stages": 1, "pingpong": 1}}
            (op,) = legality.callees_of(module_of(causal, qkv(batch, 8, length, length, 128, 2), knobs=knobs)).values()
        return anonymous_text(op)

    assert text_of(4, 1024) == text_of(3, 1001) == text_of(2, 20000)


def test_the_cost_model_leaves_cudnn_what_it_does_best():
    with FakeTensorMode():
        assert engines(grouped, *qkv(32, 64, 1, 8192, 128, 8)) == ["cudnn"]
        assert engines(grouped, *qkv(32, 64, 8, 8192, 128, 8)) == ["attention"]
        assert engines(causal, *qkv(2, 32, 8192, 8192, 128, 8)) == ["attention"]
        assert engines(causal, *qkv(2, 32, 512, 512, 128, 8), target="sm80") == ["cudnn"]


def test_a_static_cache_takes_one_dispatch_and_has_cells():
    inputs = *qkv(1, 4, 1, 4096, 64, 2), torch.tensor([[300]])
    (op,) = legality.callees_of(module_of(static_cache, inputs)).values()
    assert isinstance(op, kernel.AttentionOp) and not op.does_nothing("cells")


@pytest.mark.parametrize("filled", [1, 47, 64, 129, 1000])
def test_unused_cache_rows_have_no_effect(filled, device, options):
    q, k, v, position = on(device, (*qkv(2, 4, 1, 1024, 64, 2), torch.tensor([[filled - 1]])))
    compiled = fx.compile(static_cache, (q, k, v, position), **options)
    clean = compiled(q, k, v, position)
    k[:, :, filled:] = v[:, :, filled:] = math.nan
    assert torch.equal(compiled(q, k, v, position), clean)


@pytest.mark.gpu
@pytest.mark.parametrize("knobs", [{"splits": 5}, {"counts": 1}], ids=str)
def test_every_run_gives_the_same_bits(knobs, on_gpu):
    inputs = qkv(9, 8, 400, 400, 64)
    compiled, inputs = on_gpu(causal, *inputs, prefer="attention", knobs={"attention": knobs}), on("cuda", inputs)
    first = compiled(*inputs)
    assert all(torch.equal(compiled(*inputs), first) for _ in range(20))


@pytest.mark.parametrize("function", [causal, grouped])
def test_symbolic_sizes_compile_once(function, device, options):
    """The first sizes split the keys, and later ones have too many tiles for that."""
    compiled = torch.compile(lambda *given: function(*given), backend="cudnnc", options=options)
    for number, (batch, queries, keys) in enumerate([(2, 3, 2000), (5, 130, 77), (70, 20, 300), (2, 2, 2)]):
        inputs = on(device, qkv(batch, 4, queries, keys, 64, 2))
        for tensor in inputs:
            torch._dynamo.mark_dynamic(tensor, [0, 2])
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            ours = compiled(*inputs)
        assert_meets_contract(ours, function(*inputs), exact(function, on(device, inputs, torch.float64)))


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"pack": 3}, "divides the heads"),
        ({"groups": 4, "tile_n": 256}, "registers"),
        ({"tile_n": 40}, "multiple of 16"),
        ({"stages": 9}, "2 to 8 stages"),
    ],
)
def test_bad_knobs_are_refused(knobs, message):
    with pytest.raises(InvalidError, match=message):
        module_of(causal, qkv(1, 4, 90, 90, 64, 2), prefer="attention", knobs={"attention": knobs})


def test_a_small_bias_in_odd_rows_is_copied_for_staging():
    inputs = *qkv(8, 2, 101, 101, 32), rand(1, 2, 101, 101)
    assert engines(attend, *inputs, prefer="attention") == ["loop", "attention"]
