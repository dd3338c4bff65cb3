"""The bands and the blocks that masks become, against the dense masks."""

import functools
import random

import pytest
import torch
import transformers
from suite.attention import attend, qkv
from suite.attention_by_hand import INF, LOWEST, additive, behind, scores
from suite.cases import rand
from test_recognition import DECODER, IDS, Recognised, built, check
from torch._functorch.aot_autograd import make_boxed_func

from cudnnc.dialects import cudnn, legality
from cudnnc.dialects.cudnn.attention import CELL, IS_MASKED, MATTERS
from cudnnc.frontends.fx import graphs
from cudnnc.passes.attention import blocks
from cudnnc.passes.simplify import simplify


def listed(program):
    for op in program.attentions:
        blocks.list_blocks(op)
    simplify(program.block)
    legality.verify(program.module)
    return program


def launches(op):
    """The reductions that the blocks come from."""
    pending, seen = [op.port("blocks").owner], set()
    while pending:
        if isinstance(source := pending.pop(), cudnn.TensorOp) and source not in seen:
            seen.add(source)
            pending += [operand.owner for operand in source.operands]
    return [source for source in seen if isinstance(source, cudnn.ReduceOp)]


def operands_of(program, inputs):
    """The tensors that the attention gets. The program then gives nothing else."""
    (op,) = program.attentions
    program.block.last_op.operands = list(op.named_operands.values())
    return dict(zip(op.named_operands, program(*inputs), strict=True))


def by_cell(truths):
    """Whether any is true."""
    truths = torch.nn.functional.pad(truths, (0, -truths.shape[3] % CELL, 0, -truths.shape[2] % CELL))
    return truths.unflatten(3, (-1, CELL)).unflatten(2, (-1, CELL)).any(5).any(3)


def assert_keeps_promises(program, inputs, modified):
    """`modified` are the scores that the softmax takes. Returns the blocks."""
    given = operands_of(program, inputs)
    table, weights = given["blocks"], modified.softmax(-1).nan_to_num(0)
    changes = torch.zeros_like(weights, dtype=torch.bool)
    changes |= ~given.get("mask", torch.tensor(True)) | (given.get("bias", torch.tensor(0)) != 0)
    assert table.dtype == torch.int32
    assert set(table.unique().tolist()) <= {MATTERS, IS_MASKED, MATTERS | IS_MASKED}
    assert not (by_cell(weights != 0) & (table & MATTERS == 0)).any()
    assert not (by_cell(changes) & (table & IS_MASKED == 0)).any()
    return table


def runs(draw, length, low, high):
    """Numbers that stay the same for a while."""
    counts = torch.tensor([draw.choice([1, 30, 64, 150]) for _ in range(length)])
    return torch.tensor([draw.randrange(low, high) for _ in range(length)]).repeat_interleave(counts)[:length]


def random_condition(draw, depth):
    """A function of the queries' and the keys' positions, and of some tensors."""
    if depth and draw.random() < 0.75:
        x, y, join = random_condition(draw, depth - 1), random_condition(draw, depth - 1), draw.randrange(5)
        joins = [torch.logical_and, torch.bitwise_and, torch.bitwise_or, lambda x, y: ~(x | y), torch.bitwise_xor]
        return lambda *args: joins[join](x(*args), y(*args))
    compare = draw.choice([torch.le, torch.le, torch.ge, torch.ge, torch.lt, torch.gt, torch.eq, torch.ne])
    near, size = draw.choice([0, 0, 1, -1, 63, 64, -70, 129]), draw.choice([2, 48, 64])
    return draw.choice(
        [
            *[lambda i, j, t: compare(j, i + near)] * 3,
            lambda i, j, t: compare(2 * (i - j), near),
            lambda i, j, t: compare((i - j).abs(), abs(near)),
            lambda i, j, t: compare(i // size, j // size),
            lambda i, j, t: compare((i + j) % size, 1),
            lambda i, j, t: compare(j, i + t["lengths"]),
            lambda i, j, t: compare(j, t["lengths"]),
            lambda i, j, t: compare(t["ids"][i], t["ids"][j]),
            lambda i, j, t: compare((t["ids"][i] - t["ids"][j]).abs(), 1),
            lambda i, j, t: compare(-t["ids"][j].int(), torch.minimum(t["ids"][i], j) - 2),
            lambda i, j, t: compare(t["ids"][i].float(), t["ids"][j] * 0.5),
            lambda i, j, t: t["keep"][:, None, None],
            lambda i, j, t: t["dense"],
        ]
    )


@pytest.mark.parametrize("seed", range(14))
def test_random_masks(seed, monkeypatch):
    monkeypatch.setattr(blocks, "_KEYS_WORTH_A_LAUNCH", 0)
    draw = random.Random(seed)
    queries, keys = draw.choice([(1, 200), (70, 260), (192, 192), (200, 200), (200, 130)])
    shift, longest = draw.choice([0, max(keys - queries, 0)]), max(queries, keys)
    tensors = {
        "lengths": torch.tensor([draw.randrange(-70, keys) for _ in range(2)]).view(2, 1, 1, 1),
        "ids": runs(draw, longest, -2, 3),
        "keep": torch.stack([runs(draw, keys, 0, 3) > 0 for _ in range(2)]),
        "dense": runs(draw, queries, 0, 3)[:, None] >= runs(draw, keys, 0, 3),
        "given": additive(runs(draw, keys, 0, 3) > 0, draw.choice([-INF, LOWEST, -1e9, -3.0])),
        "pair": rand(2, queries, keys),
    }
    steps = [
        (draw.choice(["select", "select", "add"]), random_condition(draw, 2)) for _ in range(draw.choice([1, 1, 2]))
    ]
    steps += draw.choice([[], [], [], [("given", None)], [("pair", None)]])
    draw.shuffle(steps)
    fills = [draw.choice([-INF, LOWEST]) for _ in steps]

    def modified(s, *values):
        t = dict(zip(tensors, values, strict=True))
        i, j = torch.arange(shift, shift + queries)[:, None], torch.arange(keys)
        for (how, condition), fill in zip(steps, fills, strict=True):
            if how == "select":
                s = s.masked_fill(~condition(i, j, t), fill)
            else:
                s = s + (additive(condition(i, j, t), fill) if condition else t[how])
        return s

    def function(q, k, v, *values):
        return modified(scores(q, k), *values).softmax(-1) @ v

    inputs = (*qkv(2, 2, queries, keys, 8), *tensors.values())
    program, exact = Recognised(function, *inputs), modified(scores(*(x.float() for x in inputs[:2])), *inputs[3:])
    wanted = exact.softmax(-1) @ inputs[2].float()
    torch.testing.assert_close(listed(program)(*inputs)[0].float(), wanted, atol=0.03, rtol=0.02, equal_nan=True)
    if program.attentions[0].port("blocks"):
        assert_keeps_promises(program, inputs, exact)


@pytest.mark.parametrize("seed", range(14))
def test_random_bands(seed):
    draw = random.Random(seed)
    queries, keys = draw.choice([(1, 9), (5, 9), (9, 9), (9, 5)])
    forms = [lambda i, j: j - i, lambda i, j: 3 * (i - j), lambda i, j: (i - j).abs(), lambda i, j: j - 2 * i]
    compares = [torch.le, torch.lt, lambda x, y: ~(x > y), lambda x, y: y >= x, torch.eq]
    parts = [(draw.choice(compares), draw.choice(forms), draw.randrange(-1, 5)) for _ in range(draw.choice([1, 2, 3]))]
    shift = draw.choice([0, keys - queries])

    def visible():
        i, j = torch.arange(shift, shift + queries)[:, None], torch.arange(keys)
        return functools.reduce(torch.bitwise_and, (compare(form(i, j), limit) for compare, form, limit in parts))

    inputs = qkv(1, 1, queries, keys, 8)
    program = Recognised(lambda *x: attend(*x, visible()), *inputs)
    (op,), mask = program.attentions, operands_of(program, inputs).get("mask", True)
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries) * (op.anchor == "end")
    band = (ahead >= -(INF if op.left is None else op.left)) & (ahead <= (INF if op.right is None else op.right))
    assert torch.equal((band & mask).reshape(queries, keys), visible())


def documents(q, k, v, ids):
    return attend(q, k, v, (ids[:, None] == ids) & (behind(q @ k.mT) >= 0))


def test_documents_take_one_linear_reduction_and_visit_only_their_own_cells():
    inputs = (*qkv(1, 2, 600, 600, 8), torch.arange(600) // 128)
    program = listed(Recognised(documents, *inputs))
    (reduction,) = launches(program.attentions[0])
    assert reduction.inputs[0].numel == 2 * 640
    own = torch.arange(10) // 2
    wanted = torch.where(own[:, None] == own, MATTERS, IS_MASKED)
    assert torch.equal(operands_of(program, inputs)["blocks"][0, 0].long(), wanted)


@pytest.mark.parametrize("fill", [-INF, LOWEST, -1e9])
def test_a_given_additive_mask_hides_cells_but_not_those_of_a_row_without_keys(fill):
    first = torch.tensor([0, 130, 600]).view(3, 1, 1, 1)
    inputs = (*qkv(3, 2, 70, 600, 8), additive(torch.arange(600) >= first, fill))
    program = listed(Recognised(attend, *inputs))
    table = assert_keeps_promises(program, inputs, scores(*inputs[:2]).float() + inputs[3])
    assert (table & MATTERS).sum(3).flatten().tolist() == [10, 8, 0 if fill == -INF else 10]
    assert (table & IS_MASKED).bool().sum(3).flatten().tolist() == [0, 3, 10]


def test_a_dense_bias_moves_into_the_region():
    def function(q, k, v, pair, visible):
        return (scores(q, k) + pair).masked_fill(~visible, LOWEST).softmax(-1) @ v

    inputs = (*qkv(1, 2, 70, 600, 8), rand(2, 70, 600), torch.arange(600) < 100)
    program = listed(Recognised(function, *inputs))
    assert program.attentions[0].given_ports == ("mask", "blocks")
    check(program, function, inputs)
    assert (operands_of(program, inputs)["blocks"] & MATTERS).sum(3).flatten().tolist() == [2] * 4


def test_a_mask_of_more_steps_than_are_analysed():
    def function(q, k, v, ids):
        visible = behind(q @ k.mT) >= 0
        for step in range(60):
            visible = visible & (visible | (ids == step))
        return attend(q, k, v, visible & (ids != 3))

    inputs = (*qkv(1, 2, 8, 600, 8), torch.arange(600) // 100)
    check(listed(Recognised(function, *inputs)), function, inputs)


def test_layers_share_their_blocks():
    def function(q, k, v, visible):
        return attend(attend(q, k, v, visible), k, v, visible)

    first, second = listed(Recognised(function, *qkv(1, 2, 8, 300, 8), rand(8, 300) > 0)).attentions
    assert first.port("blocks") is second.port("blocks") is not None


@pytest.mark.parametrize(
    ("keys", "mask"),
    [
        (600, None),
        (300, lambda: rand(8, 300) > 0),
        (600, lambda: rand(1, 2, 8, 600) > 0),
        (600, lambda: rand(1, 2, 8, 600)),
    ],
)
def test_no_blocks_where_they_cannot_pay(keys, mask):
    program = listed(Recognised(attend, *qkv(1, 2, 8, keys, 8), *([mask()] if mask else [])))
    assert not program.attentions[0].port("blocks")


def test_symbolic_lengths():
    class Documents(torch.nn.Module):
        def forward(self, q, k, v, ids):
            s = scores(q, k)
            return s.masked_fill((ids[:, None] != ids) | (behind(s) < -70), LOWEST).softmax(-1) @ v

    def inputs(length):
        return (*(rand(1, 2, length, 8) for _ in "qkv"), torch.arange(length) // 100)

    length = torch.export.Dim("length", max=4096)
    sizes = [*[{2: length}] * 3, {0: length}]
    program = listed(Recognised(torch.export.export(Documents(), inputs(600), dynamic_shapes=sizes)))
    for length in (5, 130, 256):
        q, k, _, ids = given = inputs(length)
        modified = scores(q, k).masked_fill((ids[:, None] != ids) | (behind(scores(q, k)) < -70), LOWEST)
        table = assert_keeps_promises(program, given, modified)
        assert torch.equal(table & MATTERS != 0, by_cell(ids[None, None, :, None] == ids))


class Captured(Recognised):
    """What torch.compile hands over, which may write its arguments."""

    def __init__(self, imported):
        self.take(imported, list)

    def __call__(self, *inputs):
        return super().__call__(*(each.clone() for each in inputs))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
@torch.no_grad()
def test_a_static_cache_costs_its_filled_length_and_no_launch(implementation, monkeypatch):
    model, calls = built("Llama", DECODER, implementation), []
    cache = transformers.StaticCache(config=model.config, max_cache_len=256)
    model(torch.arange(70)[None] % 64, past_key_values=cache)

    def capturing(imported, *_):
        program = listed(Captured(imported))
        return make_boxed_func(lambda *inputs: calls.append((program, inputs)) or program(*inputs))

    monkeypatch.setattr(graphs, "CompiledGraph", capturing)
    ours = torch.compile(model, backend="cudnnc", fullgraph=True)(IDS[:1, :1], past_key_values=cache)
    torch.testing.assert_close(ours[0], model(IDS[:1, :1], past_key_values=cache)[0], atol=0.03, rtol=0.02)
    ((program, inputs),) = calls
    (op,) = program.attentions
    assert op.tensors["k"].shape == (1, 1, 256, 16) and not launches(op)
    assert operands_of(program, inputs)["blocks"].flatten().tolist() == [MATTERS, MATTERS | IS_MASKED, *[IS_MASKED] * 2]
