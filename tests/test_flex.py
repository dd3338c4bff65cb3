"""What `flex_attention` is imported as, and what a BlockMask means. Its numbers are also held by the suite."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from suite.attention import qkv
from suite.cases import F32, F64, rand
from suite.flex import by_stored_scores, causal, window
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    and_masks,
    create_block_mask,
    flex_attention,
    noop_mask,
)
from torch.testing import assert_close

from cudnnc.dialects import cudnn
from cudnnc.dialects.errors import FallbackWarning, UnsupportedError
from cudnnc.frontends import fx
from cudnnc.frontends.fx import flex_blocks, graphs
from cudnnc.passes.simplify import simplify

STRICT = {"build": False, "strict": True}


@pytest.fixture
def imported(monkeypatch):
    """The ops of each graph that is compiled."""
    seen = []

    class Recording(graphs.CompiledGraph):
        def __init__(self, graph, *args):
            block = cudnn.function_of(graph.module.clone()).block
            simplify(block)
            seen.append(list(block.ops))
            super().__init__(graph, *args)

    monkeypatch.setattr(graphs, "CompiledGraph", Recording)
    return seen


def compiled(function=flex_attention, dynamic=False, **options):
    return torch.compile(function, backend="cudnnc", fullgraph=True, dynamic=dynamic, options=STRICT | options)


def inputs(batch=2, heads=2, queries=40, keys=40, **more):
    return qkv(batch, heads, queries, keys, 16, **{"dtype": F32} | more)


def blocks(mask_mod, length=40, block=16):
    return create_block_mask(mask_mod, None, None, length, length, "cpu", block)


def is_full(b, h, i, j):
    """Of `blocks(causal)`, whose last row of blocks is short."""
    return (j // 16 < i // 16) & (i < 32)


def the_attention(ops):
    (op,) = (op for op in ops if isinstance(op, cudnn.SdpaOp))
    return op


def assert_attends(got, *operands, **mods):
    assert_close(got, by_stored_scores(*operands, **mods)[0], atol=1e-5, rtol=1e-4)


def test_only_what_depends_on_the_score_is_in_the_region(imported):
    pair, slopes, operands = rand(3, 50, 2, 40), rand(2, dtype=F32), inputs(dtype=torch.bfloat16)

    def score_mod(score, b, h, i, j):
        return torch.where(i >= j, torch.tanh(score) + pair[1, j][h][i] + slopes[h].exp() * (j - i), -0.3)

    compiled()(*operands, score_mod)
    op = the_attention(imported[0])
    steps = [inner for inner in op.block.ops if isinstance(inner, cudnn.PointwiseOp)]
    assert [step.mode for step in steps if step.mode != "cast"] == ["tanh", "add", "add", "where"]
    assert {step.output.dtype.torch_name for step in steps} == {"float32"}
    assert sorted(tensor.shape for tensor in op.inputs[3:]) == [(1, 1, 40, 40), (1, 2, 40, 40), (1, 2, 40, 40)]
    assert not op.given_ports
    assert not any(isinstance(op, cudnn.GatherOp | cudnn.MatmulOp) for op in imported[0])


TABLE, CODES = torch.linspace(-1, 1, 240).view(80, 3), torch.arange(40) % 3
SCORE_MODS = {
    "gathers": lambda s, b, h, i, j: s * TABLE[i - j, CODES[j]] + TABLE[i, -1] + TABLE[h, h],
    "ignores the score": lambda s, b, h, i, j: (i - j).abs() * torch.tensor([-0.25, 0.5])[h] + torch.zeros_like(s),
    "reduces rows of a table": lambda s, b, h, i, j: F.softplus(s) + (TABLE[i] * TABLE[j]).sum(-1),
    "hides whole rows": lambda s, b, h, i, j: s.masked_fill(i % 3 == b, -math.inf),
}


@pytest.mark.parametrize("name", SCORE_MODS)
def test_score_mods(name):
    operands, score_mod = inputs(), SCORE_MODS[name]
    ours = fx.compile(lambda *given: flex_attention(*given, score_mod), operands, **STRICT)
    assert_attends(ours(*operands), *operands, score_mod=score_mod)


@pytest.mark.parametrize("score_mod", [lambda s, *_: s.asinh(), lambda s, b, h, i, j: s + (i - j).asinh()])
def test_an_unknown_op_is_a_fallback(score_mod):
    operands = inputs()
    assert_attends(compiled(strict=False)(*operands, score_mod), *operands, score_mod=score_mod)
    with pytest.raises(UnsupportedError, match=r"(?s)strict is on.*asinh"):
        fx.explain(lambda *given: flex_attention(*given, score_mod), *operands, strict=True)


@pytest.mark.parametrize("backend", ["AUTO", "FLASH"])
def test_shared_keys_and_statistics(backend):
    (q, k, v), mask = inputs(heads=4, key_heads=2), create_block_mask(lambda b, h, i, j: j < i, 2, 1, 40, 40, "cpu")
    options = {"enable_gqa": True, "return_aux": AuxRequest(lse=True), "kernel_options": {"BACKEND": backend}}
    out, aux = compiled()(q, k[:1], v[:1, ..., :8], None, mask, 0.3, **options)
    assert_close((out, aux.lse), by_stored_scores(q, k[:1], v[:1, ..., :8], None, mask.mask_mod, 0.3))
    assert aux.lse[:, :, 0].isneginf().all()


def test_tables_that_repeat_the_mask_are_ignored_while_they_stay_the_same(imported, monkeypatch):
    operands, mask, ours = inputs(), blocks(and_masks(causal, window)), compiled()
    for _ in range(2):
        assert_attends(ours(*operands, None, mask), *operands, mask_mod=causal)
    assert len(imported) == 1
    assert not any(isinstance(op, cudnn.GatherOp | cudnn.ScatterOp) for op in imported[0])
    mask.full_kv_num_blocks.data.zero_()  # as the replay of a CUDA graph could, unseen by the host
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="the tables have changed"):
        patch.setattr(flex_blocks, "_is_capturing", lambda: True)
        ours(*operands, None, mask)
    mask.full_kv_num_blocks.zero_()
    assert_attends(ours(*operands, None, mask), *operands, mask_mod=lambda b, h, i, j: (j <= i) & ~is_full(b, h, i, j))
    assert_attends(ours(*operands, None, blocks(mask.mask_mod)), *operands, mask_mod=causal)
    assert len(imported) == 2


def odd_tables(block, mask_mod):
    """Neither list agrees with a causal mask, and their unused entries hold anything. Returns what it shows too."""
    lists = [[1, 1, 0], [[0, 99, -7], [1, 0, 0], [2, 1, 0]], [1, 0, 0], [[2, 1, 1], [0, 0, 0], [-1, 5, 0]]]
    tables = [torch.tensor([[each]], dtype=torch.int32) for each in lists]
    mask = BlockMask((3 * block - 5,) * 2, *tables, *map(torch.clone, tables), (block, block), mask_mod)

    def visible(b, h, i, j):
        partial = (i // block == j // block) & (i < 2 * block)
        return (partial & mask_mod(b, h, i, j)) | ((i < block) & (j >= 2 * block))

    return mask, visible


@pytest.mark.parametrize(("block", "mask_mod"), [(16, noop_mask), (64, causal)])
def test_tables_that_say_more_than_the_mask_are_obeyed(block, mask_mod, imported):
    mask, visible = odd_tables(block, mask_mod)
    operands = inputs(queries=mask.shape[2], keys=mask.shape[3])
    assert_attends(compiled()(*operands, None, mask), *operands, mask_mod=visible)
    assert bool(the_attention(imported[0]).port("blocks")) == (block == 64)


def test_tables_are_obeyed_in_a_graph_that_runs_in_eager():
    def function(q, k, v, mask):
        return torch.cond(q.sum() > -math.inf, torch.clone, torch.neg, [flex_attention(q, k, v, block_mask=mask)])

    (mask, visible), operands = odd_tables(16, causal), inputs(queries=43, keys=43)
    with pytest.warns(FallbackWarning, match="runs in eager"):
        assert_attends(compiled(function, strict=False)(*operands, mask), *operands, mask_mod=visible)


def test_one_graph_serves_every_length_until_a_float_changes(imported):
    def check(length, cap):
        def score_mod(score, b, h, i, j):
            return torch.where(j < i + shift, torch.tanh(score / cap) * (cap + 1), -5.0)

        document, shift = torch.arange(length) // 70, length // 30
        mask = blocks(lambda b, h, i, j: document[i] == document[j], length, 64)
        operands = inputs(batch=1, queries=length, keys=length)
        assert_attends(ours(*operands, score_mod, mask), *operands, score_mod=score_mod, mask_mod=mask.mask_mod)
        return len(imported)

    ours = compiled(dynamic=True)
    assert [check(200, 0.5), check(333, 0.5), check(333, 2.0)] == [1, 1, 2]


def test_gradients():
    """On the CPU, flex takes a gradient only for what `score_mod` captures."""
    (mask, visible), operands = odd_tables(16, causal), inputs(queries=43, keys=43)
    slopes = rand(2, dtype=F32).requires_grad_()

    def score_mod(score, b, h, i, j):
        return score * slopes[h]

    ours = compiled()(*operands, score_mod, mask)
    wanted = by_stored_scores(*(each.to(F64) for each in operands), score_mod, visible)[0]
    assert_close(*(torch.autograd.grad(out.square().sum(), slopes) for out in (ours, wanted)), atol=1e-3, rtol=1e-4)


def test_fx_compile_reads_the_mask_that_the_function_closes_over():
    operands, mask = inputs(), blocks(causal)
    ours = fx.compile(lambda *given: flex_attention(*given, block_mask=mask), operands, **STRICT)
    assert_attends(ours(*operands), *operands, mask_mod=causal)
    mask.kv_num_blocks.zero_()
    assert_attends(ours(*operands), *operands, mask_mod=is_full)
    with pytest.raises(UnsupportedError, match="close over it"):
        fx.explain(lambda q, k, v, mask: flex_attention(q, k, v, block_mask=mask), *operands, mask)


def test_fake_tensors():
    with FakeTensorMode(), warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        operands, mask = inputs(dtype=torch.bfloat16), blocks(causal)
        report = fx.explain(lambda *given: flex_attention(*given, block_mask=mask), *operands, strict=True)
    assert any("sdpa" in dispatch.name for dispatch in report.dispatches)
