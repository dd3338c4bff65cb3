"""Attention and its gradient on every kind of plan, against f64."""

import math
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from cudnnc.frontends import cudnn
from cudnnc.passes.engines import backend
from cudnnc.passes.engines.knobs import ENGINE_IDS

from .harness import DEVICE, FLOAT, Case

END, INT32 = cudnn.diagonal_alignment.BOTTOM_RIGHT, cudnn.data_type.INT32
SCALE, CAP = 0.2, 1.5


@dataclass
class Problem:
    queries: int = 72
    keys: int = 136
    heads: tuple = (4, 4, 4)
    dims: tuple = (64, 64)
    dtype: torch.dtype = torch.float16
    left: int | None = None
    right: int | None = None
    at_end: bool = False
    lengths: tuple | None = None
    bias: tuple | None = None
    alibi: bool = False
    sink: bool = False
    softcap: bool = False
    ragged: bool = False
    keep: bool = False
    deterministic: bool = False
    spoilt: bool = False
    """Whether all padding holds NaN. Ragged sequences then have some between them."""

    def __post_init__(self):
        self.data = {}

    def draw(self):
        """Rows are laid out as [batch, sequence, heads, head dim]."""
        rows = {"q": self.queries, "k": self.keys, "v": self.keys, "dO": self.queries}
        heads, dims = (*self.heads, self.heads[0]), (self.dims[0], *self.dims, self.dims[1])
        self.data = {
            name: torch.randn(2, rows[name], h, d).to(self.dtype).transpose(1, 2)
            for name, h, d in zip(rows, heads, dims, strict=True)
        }
        self.data |= {"bias": torch.randn(self.bias).to(self.dtype)} if self.bias else {}
        self.data |= {"sink": torch.randn(1, self.heads[0], 1, 1)} if self.sink else {}
        self.mask = (torch.rand(2, self.heads[0], self.queries, self.keys) < 0.75).to(self.dtype)
        return self

    def counts(self, name):
        side = name in ("k", "v", "dK", "dV")
        return self.lengths[side] if self.lengths else [(self.queries, self.keys)[side]] * 2

    def visible(self):
        queries, keys = (torch.tensor(self.counts(name)).view(2, 1, 1, 1) for name in "qk")
        row, column = torch.arange(self.queries)[:, None], torch.arange(self.keys)
        ahead = column - row - (keys - queries if self.at_end else 0)
        seen = (row < queries) & (column < keys) & (ahead > -(self.left or math.inf))
        return seen if self.right is None else seen & (ahead <= self.right)

    def expected(self, mask=None):
        x = {name: tensor.double().requires_grad_() for name, tensor in self.data.items()}
        heads = self.heads[0]
        k, v = (x[name].repeat_interleave(heads // x[name].shape[1], 1) for name in "kv")
        scores = x["q"] @ k.mT * SCALE
        scores = (CAP * (scores / CAP).tanh() if self.softcap else scores) + x.get("bias", 0)
        if self.alibi:
            slopes = {4: [2, 4, 6, 8], 6: [2, 4, 6, 8, 1, 3]}[heads]
            distance = torch.arange(self.keys) - torch.arange(self.queries)[:, None]
            scores = scores + 0.5 ** torch.tensor(slopes).view(-1, 1, 1) * distance
        scores = scores.masked_fill(~self.visible(), -math.inf)
        logits = torch.cat([scores, x["sink"].expand(2, -1, self.queries, 1)], -1) if self.sink else scores
        weights = torch._safe_softmax(logits, -1)[..., : self.keys]
        mask = self.mask if self.keep else mask
        o = (weights if mask is None else weights * mask / 0.75) @ v
        o.backward(x.pop("dO").detach())
        stats = logits.logsumexp(-1, keepdim=True).detach()
        for entry, count in enumerate(self.counts("q")):
            stats[entry, :, count:] = -math.inf
        results = {"o": o.detach(), "stats": stats, "weights": weights.detach()}
        return results | {f"d{name.title()}": tensor.grad for name, tensor in x.items()}

    def stored(self, name, tensor):
        if not self.ragged:
            return tensor
        gap = torch.full_like(tensor[0, :, : self.spoilt], math.nan)
        entries = (entry[:, :count] for entry, count in zip(tensor, self.counts(name), strict=True))
        return torch.cat([gap, *(part for entry in entries for part in (entry, gap))], 1).transpose(0, 1).contiguous()

    def padded(self, name, tensor):
        tensor = tensor.clone()
        for entry, count in enumerate(self.counts(name) if self.spoilt else ()):
            tensor[entry, :, count:] = math.nan
            if name == "bias":
                tensor[entry, ..., self.counts("k")[entry] :] = math.nan
        return tensor

    def declare_ragged(self, case, tensor, name, shape):
        if self.ragged:
            _, heads, rows, depth = shape
            starts = (torch.tensor([0, *self.counts(name)]) + self.spoilt).cumsum(0) * heads * depth
            tensor.set_dim(shape).set_stride([rows * heads * depth, depth, heads * depth, 1])
            tensor.set_ragged_offset(case.input(starts.view(3, 1, 1, 1)))
        return tensor

    def input(self, case, name, tensor):
        declared = {"dim": tensor.shape, "stride": tensor.stride()}
        given = case.input(self.stored(name, self.padded(name, tensor)), **declared)
        return self.declare_ragged(case, given, name, tensor.shape)

    def pages(self, case, tensors, sizes):
        """The pools of k and v, shuffled, and the settings that go with them."""
        pools, settings = [], {"paged_attention_max_seq_len_kv": self.keys}
        for name, size in zip("kv", sizes, strict=True):
            count, fill = math.ceil(self.keys / size), math.nan if self.spoilt else 0
            rows = F.pad(self.padded(name, tensors[name].float()), (0, 0, 0, count * size - self.keys), value=fill)
            order = torch.randperm(2 * count)
            pool = rows.unflatten(2, (count, size)).transpose(1, 2).flatten(0, 1)[order.argsort()]
            is_unused = torch.arange(count) * size >= torch.tensor(self.counts(name))[:, None]
            table = order.int().view(2, count).masked_fill(is_unused & self.spoilt, -(2**30))
            pools.append(case.input(pool.to(tensors[name].dtype).contiguous()))
            settings[f"paged_attention_{name}_table"] = case.input(table.view(2, 1, count, 1))
        return pools, settings

    def settings(self, case):
        settings = {"attn_scale": SCALE, "use_alibi_mask": self.alibi}
        settings |= {"diagonal_band_left_bound": self.left, "diagonal_band_right_bound": self.right}
        settings |= {"diagonal_alignment": END} if self.at_end else {}
        settings |= {"bias": case.input(self.padded("bias", self.data["bias"]))} if self.bias else {}
        settings |= {"sink_token": case.input(self.data["sink"])} if self.sink else {}
        if self.lengths:
            queries, keys = (
                case.input(torch.tensor(each, dtype=torch.int32).view(2, 1, 1, 1)) for each in self.lengths
            )
            settings |= {"use_padding_mask": True, "seq_len_q": queries, "seq_len_kv": keys}
        if self.keep:
            settings["dropout"] = (case.input(self.mask), case.number(1 / 0.75), case.number(0.75))
        return settings

    def check(self, case, outputs, expected):
        for name, tensor in outputs.items():
            self.declare_ragged(case, tensor, name, expected[name].shape)
        likes = {
            t: self.stored(name, expected[name]).to(torch.float32 if name == "stats" else self.dtype)
            for name, t in outputs.items()
        }
        outcomes = case.outcomes(*outputs.values(), buffers=likes if self.ragged else None)
        failures = []
        for plan, results in outcomes.items():
            for name, result in zip(outputs, results, strict=True):
                if name == "stats" and self.sink:  # those of a query that is padding have no meaning
                    result = result.masked_fill(expected[name].isinf(), -math.inf)
                wanted = self.stored(name, expected[name])
                if "attention." not in plan:  # only our kernel promises to leave the gaps between sequences alone
                    result = result.masked_fill(wanted.isnan(), math.nan)
                try:
                    assert_near(result, wanted, 4 * torch.finfo(self.dtype).eps, plan)
                except AssertionError as error:
                    failures.append(f"{name} of {' '.join(str(error).split())}")
        assert not failures, "\n".join(failures)
        return outcomes


def assert_near(result, expected, tolerance, label):
    size = expected[expected.isfinite()].square().mean().sqrt().nan_to_num().item()
    limits = {"rtol": tolerance, "atol": 2 * tolerance * size, "equal_nan": True}
    torch.testing.assert_close(result.double(), expected, **limits, msg=lambda text: f"{label}: {text}")


def ours_with(**knobs):
    return ENGINE_IDS["attention"], {cudnn.knob_type[name]: value for name, value in knobs.items()}


def assert_ours_ran(outcomes):
    if DEVICE == "cpu" or torch.cuda.get_device_capability() >= (9, 0):
        assert any("attention." in plan for plan in outcomes), list(outcomes)


class Softcap:
    """Its gradient uses a tensor that its forward part made."""

    def __init__(self, case):
        self.cap, self.inner = case.number(CAP), None

    def forward(self, graph, scores):
        self.inner = graph.div(scores, self.cap)
        return graph.mul(graph.tanh(self.inner), self.cap)

    def backward(self, graph, gradient):
        return graph.div(graph.tanh_backward(graph.mul(gradient, self.cap), self.inner), self.cap)


PADDED = ((72, 31), (65, 136))
PROBLEMS = {
    "plain": {},
    "bf16_causal": {"dtype": torch.bfloat16, "right": 0},
    "shared_heads": {"heads": (6, 2, 3), "dims": (96, 40), "right": 0},
    "one_query": {"queries": 1, "at_end": True, "right": 0, "heads": (4, 1, 1)},
    "window_of_one": {"left": 1, "right": 0},
    "band": {"left": 17, "right": 5},
    "band_at_end": {"left": 17, "right": 5, "at_end": True},
    "more_queries_than_keys": {"queries": 136, "keys": 72, "left": 9, "right": 0, "at_end": True},
    "padded": {"lengths": PADDED},
    "padded_band_at_end": {"lengths": PADDED, "left": 20, "right": 0, "at_end": True},
    "no_queries": {"lengths": ((0, 40), (50, 9))},
    "no_keys": {"lengths": ((72, 40), (50, 0))},
    "no_keys_causal": {"lengths": ((72, 40), (50, 0)), "right": 0},
    "no_keys_shared_heads": {"lengths": ((72, 40), (0, 50)), "right": 0, "heads": (4, 2, 2), "dims": (128, 128)},
    "no_keys_sink": {"lengths": ((72, 40), (50, 0)), "right": 0, "sink": True},
    "no_keys_ragged": {"lengths": ((72, 40), (0, 50)), "right": 0, "ragged": True},
    "bias_padded": {"bias": (2, 4, 72, 136), "lengths": PADDED},
    "bias": {"bias": (1, 4, 72, 136)},
    "bias_for_keys": {"bias": (2, 1, 1, 136)},
    "bias_for_queries": {"bias": (2, 1, 72, 1), "sink": True},
    "bias_at_end": {"bias": (2, 4, 72, 136), "right": 0, "at_end": True},
    "alibi": {"alibi": True, "right": 0, "heads": (6, 6, 6)},
    "alibi_without_bound": {"alibi": True},
    "sink": {"sink": True, "right": 0},
    "sink_one_query": {"sink": True, "queries": 1},
    "softcap": {"softcap": True},
    "softcap_causal_padded": {"softcap": True, "right": 0, "lengths": PADDED},
    "mask_for_dropout": {"keep": True},
    "deterministic": {"deterministic": True, "heads": (4, 2, 2)},
    "odd_head_dim": {"dims": (20, 12)},
    "ragged": {"ragged": True, "lengths": PADDED},
    "ragged_shared_heads": {"ragged": True, "lengths": PADDED, "heads": (4, 2, 2), "right": 0},
}


def forward(problem, **more):
    case = Case(problem.dtype, **more)
    operands = [problem.input(case, name, problem.data[name]) for name in "qkv"]
    settings = problem.settings(case) | ({"score_mod": Softcap(case).forward} if problem.softcap else {})
    settings |= {"dropout": settings["dropout"][:2]} if problem.keep else {}
    o, stats = case.graph.sdpa(*operands, generate_stats=True, **settings)
    return problem.check(case, {"o": o, "stats": stats}, problem.expected())


@pytest.mark.parametrize("name", PROBLEMS)
def test_forward(name):
    outcomes = forward(Problem(**PROBLEMS[name]).draw())
    if name not in ("mask_for_dropout", "odd_head_dim"):
        assert_ours_ran(outcomes)


@pytest.mark.skipif(DEVICE != "cpu", reason="only the reference executor runs another GPU's plan")
@pytest.mark.parametrize("name", ["padded_band_at_end", "no_keys_sink", "alibi", "softcap_causal_padded"])
def test_forward_in_parts_where_the_template_does_not_run(name):
    assert any("matmul" in plan for plan in forward(Problem(**PROBLEMS[name]).draw(), sm_version=80))


LONG = {"queries": 200, "keys": 600, "heads": (4, 2, 1), "lengths": ((200, 47), (129, 595))}
SPOILT = {
    "padded": LONG,
    "window": LONG | {"left": 100, "right": 0, "at_end": True},
    "nothing": LONG | {"lengths": ((0, 5), (0, 0))},
    "bias": LONG | {"bias": (2, 4, 200, 600)},
    "ragged": LONG | {"ragged": True, "right": 0, "at_end": True},
    "ragged_and_empty": LONG | {"ragged": True, "right": 0, "at_end": True, "lengths": ((0, 65), (1, 0))},
    "ragged_one_query": LONG | {"ragged": True, "queries": 1, "lengths": ((1, 1), (63, 600))},
}


KNOBS = {
    "split": {"TILE_ROWS": 1, "PINGPONG": 0, "TILE_N": 64, "SPLIT_KV": 3, "SCHED_POLICY": 0},
    "counted": {"TILE_ROWS": 2, "PINGPONG": 1, "TILE_N": 128, "SPLIT_KV": 1, "SCHED_POLICY": 1, "RESIDENT": 0},
    "three_groups": {"TILE_ROWS": 3, "PINGPONG": 1, "TILE_N": 96, "SPLIT_KV": 1, "SCHED_POLICY": 0},
}
needs_sm90 = pytest.mark.skipif(f"{DEVICE != 'cpu'} and torch.cuda.get_device_capability() != (9, 0)", reason="sm90")
"""In a string, so that collecting the tests does not start CUDA."""


@needs_sm90
@pytest.mark.parametrize("name", SPOILT)
def test_our_kernel_takes_anything_in_the_padding(name):
    forward(Problem(**SPOILT[name], spoilt=True).draw(), record=ours_with())


def test_anything_may_lie_between_ragged_sequences():
    assert_ours_ran(forward(Problem(**SPOILT["ragged"], spoilt=True).draw()))


@needs_sm90
@pytest.mark.parametrize(("name", "first"), [("padded", "cudnnc_attention"), ("ragged", "eng")])
def test_our_kernel_leads_where_cudnn_would_let_padding_through(name, first, monkeypatch):
    monkeypatch.setattr(backend, "cudnn_seconds", lambda *_: 0.0)
    problem, case = Problem(**SPOILT[name]).draw(), Case()
    o, _ = case.graph.sdpa(*(problem.input(case, x, problem.data[x]) for x in "qkv"), **problem.settings(case))
    o.set_output(True)
    case.graph.create_execution_plans()
    assert case.graph.get_plan_name_at_index(0).startswith(first)


@needs_sm90
@pytest.mark.parametrize("knobs", KNOBS)
@pytest.mark.parametrize("name", ["window", "ragged"])
def test_lengths_under_other_knobs(name, knobs):
    forward(Problem(**SPOILT[name], spoilt=True).draw(), record=ours_with(**KNOBS[knobs]))


def test_one_ragged_sequence_need_not_start_its_buffer():
    case, rows = Case(), torch.randn(50, 2, 64).half()
    layout, offsets = {"dim": [1, 2, 64, 64], "stride": [8192, 64, 128, 1]}, torch.tensor([10, 50]).view(2, 1, 1, 1)
    offsets, length = case.input(offsets * 128), case.input(torch.full((1, 1, 1, 1), 40, dtype=torch.int32))
    x = case.input(rows, **layout).set_ragged_offset(offsets)
    o, _ = case.graph.sdpa(x, x, x, attn_scale=SCALE, use_padding_mask=True, seq_len_q=length, seq_len_kv=length)
    o.set_dim(layout["dim"]).set_stride(layout["stride"]).set_ragged_offset(offsets)
    expected = F.scaled_dot_product_attention(*[rows[10:].double().transpose(0, 1)] * 3, scale=SCALE).transpose(0, 1)
    for plan, (result,) in (outcomes := case.outcomes(o, buffers={o: rows})).items():
        assert_near(result, F.pad(expected, (0, 0, 0, 0, 10, 0), value=math.nan), 0.004, plan)
    assert_ours_ran(outcomes)


def backward(problem, case, expected, **more):
    given = problem.data | {"o": expected["o"].to(problem.dtype), "stats": expected["stats"].float()}
    given |= {"stats": given["stats"].nan_to_num(neginf=0)} if problem.sink else {}
    operands = [problem.input(case, name, given[name]) for name in ("q", "k", "v", "o", "dO", "stats")]
    settings, outputs = problem.settings(case) | more, {}
    for name, keyword in (("bias", "dBias"), ("sink", "dSink_token")):
        if name in given:
            settings[keyword] = outputs[f"d{name.title()}"] = case.graph.tensor(
                given[name].shape, None, given[name].dtype
            )
    if problem.softcap:
        settings |= {"score_mod": (softcap := Softcap(case)).forward, "score_mod_bprop": softcap.backward}
    if problem.ragged:
        settings |= {"max_total_seq_len_q": 128, "max_total_seq_len_kv": 256}
    gradients = case.graph.sdpa_backward(*operands, use_deterministic_algorithm=problem.deterministic, **settings)
    problem.check(case, dict(zip(("dQ", "dK", "dV"), gradients, strict=True)) | outputs, expected)


CANCELLING = ("window_of_one", "bias_for_queries")
"""Some gradient is a sum that cancels to nothing, so only the rounding of `o` is left of it."""


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in CANCELLING])
def test_backward(name):
    problem = Problem(**PROBLEMS[name]).draw()
    backward(problem, Case(problem.dtype), problem.expected())


@pytest.mark.parametrize("name", ["bf16_causal", "padded_band_at_end", "no_keys", "sink"])
def test_our_statistics_feed_the_gradient(name):
    problem = Problem(**PROBLEMS[name]).draw()
    ((o, stats),) = forward(problem, record=ours_with()).values()
    backward(problem, Case(problem.dtype), problem.expected() | {"o": o, "stats": stats})


def test_forward_and_backward_draw_one_mask_from_a_seed():
    def dropout(case):
        return (0.25, *(case.input(torch.full((1, 1, 1, 1), value)) for value in (1234, 56)))

    problem, case = Problem().draw(), Case()
    dump = case.graph.tensor([2, 4, 72, 136], data_type=FLOAT)
    operands = [case.input(problem.data[name]) for name in "qkv"]
    o, _ = case.graph.sdpa(*operands, attn_scale=SCALE, dropout=dropout(case), rng_dump=dump)
    outcomes = case.outcomes(o, dump)
    for plan, (result, mask) in outcomes.items():
        assert mask.mean().item() == pytest.approx(0.75, abs=0.01)
        assert_near(result, problem.expected(mask)["o"], 0.004, plan)
    backward(problem, case := Case(), problem.expected(mask), dropout=dropout(case))


DECODE = {"queries": 1, "keys": 1500, "heads": (8, 2, 2), "lengths": ((1, 1), (1499, 260))}
PAGED = {
    "plain": ({"lengths": ((72, 1), (65, 136))}, (16, 16)),
    "at_end": ({"lengths": ((72, 1), (65, 136)), "right": 0, "at_end": True}, (16, 16)),
    "two_sizes": (LONG, (32, 64)),
    "window": (SPOILT["window"], (64, 64)),
    "ragged_queries": (SPOILT["ragged"], (32, 32)),
    "no_keys": (DECODE | {"lengths": ((1, 1), (0, 1))}, (16, 16)),
    **{f"size_{size}": (LONG, (size, size)) for size in (1, 4, 12, 8, 24, 80, 128, 256)},
    **{f"decode_{size}": (DECODE, (size, size)) for size in (8, 48, 256)},
}


def paged(name, spoilt, **more):
    settings, sizes = PAGED[name]
    problem, case = Problem(**settings, spoilt=spoilt).draw(), Case(**more)
    pools, paging = problem.pages(case, problem.data, sizes)
    o, _ = case.graph.sdpa(problem.input(case, "q", problem.data["q"]), *pools, **paging, **problem.settings(case))
    return problem.check(case, {"o": o}, problem.expected())


@pytest.mark.parametrize("name", PAGED)
def test_pages(name):
    outcomes = paged(name, spoilt=False)
    if PAGED[name][1][0] % 8 == 0:
        assert_ours_ran(outcomes)


@needs_sm90
@pytest.mark.parametrize("name", [name for name, (_, sizes) in PAGED.items() if sizes[0] % 8 == 0])
def test_our_kernel_reads_no_unused_page_or_entry(name):
    paged(name, spoilt=True, record=ours_with())


@pytest.mark.parametrize("name", ["at_end", "size_4", "size_128", "decode_256", "no_keys"])
def test_unused_pages_and_entries_may_hold_anything(name):
    paged(name, spoilt=True)


@needs_sm90
@pytest.mark.parametrize(
    ("name", "knobs"), [("decode_8", "split"), ("decode_256", "split"), ("window", "three_groups")]
)
def test_pages_under_other_knobs(name, knobs):
    paged(name, spoilt=True, record=ours_with(**KNOBS[knobs]))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("strides", "record"),
    [((2**30 + 64, 1024, 64, 1), None), ((256, 64, 2**26, 1), ours_with())],
    ids=["pages", "rows"],
)
def test_far_apart(strides, record):
    """Pages lie beyond 32-bit offsets. Rows lie so far apart that no memory is where a box before the pool starts."""
    problem, case = Problem(queries=1, keys=32, lengths=((1, 1), (20, 32))).draw(), Case(record=record)
    pools, paging = problem.pages(case, problem.data, (16, 16))
    for pool in pools:
        pool.set_stride(list(strides))
    o, _ = case.graph.sdpa(case.input(problem.data["q"]), *pools, **paging, **problem.settings(case))
    if DEVICE == "cpu":
        o.set_output(True)
        case.graph.create_execution_plan(*ours_with()).build_plans()
        case.keep_kernels(case.graph)
        pytest.skip("built its kernel, and needs a GPU to run it")
    memory = torch.empty(3 * strides[0] + 15 * strides[2] + 2**14, dtype=problem.dtype, device=DEVICE)
    for start, pool in zip((0, 2**13), pools, strict=True):
        case.feeds[pool] = memory.as_strided(pool.get_dim(), pool.get_stride(), start).copy_(case.feeds[pool])
    assert_ours_ran(problem.check(case, {"o": o}, problem.expected()))


def test_a_block_mask():
    problem, case = Problem(queries=200, keys=300).draw(), Case()
    bits = torch.randint(0, 8, (2, 4, 2, 1), dtype=torch.uint8)
    row, column = torch.arange(200)[:, None] // 128, torch.arange(300) // 128
    problem.visible = lambda: (bits[:, :, row, 0].long() >> column) % 2 == 1
    o, _ = case.graph.sdpa(*(case.input(problem.data[n]) for n in "qkv"), attn_scale=SCALE, block_mask=case.input(bits))
    assert_ours_ran(problem.check(case, {"o": o}, problem.expected()))


@pytest.mark.parametrize("with_stats", [False, True])
def test_the_maximum_and_the_sum(with_stats):
    problem, case = Problem(right=0).draw(), Case()
    largest, total = (case.graph.tensor([2, 4, 72, 1], data_type=FLOAT) for _ in range(2))
    parts = {"score_max": largest, "score_sum_exp": total, "generate_stats": with_stats}
    outputs = case.graph.sdpa(*(case.input(problem.data[name]) for name in "qkv"), **parts, **problem.settings(case))
    for plan, results in case.outcomes(largest, total, *filter(None, outputs)).items():
        assert_near(results[0] + results[1].log(), problem.expected()["stats"], 1e-4, plan)


def test_running_lengths_a_scale_by_value_and_statistics_in_base_two():
    problem, case = Problem(lengths=PADDED).draw(), Case()
    running = (case.input(torch.tensor([0, *each]).cumsum(0).int()) for each in PADDED)
    o, stats = case.graph.sdpa(
        *(case.input(problem.data[name]) for name in "qkv"),
        attn_scale=case.number(SCALE),
        use_padding_mask=True,
        generate_stats=True,
        stats_use_log2=True,
        **dict(zip(("cu_seq_len_q", "cu_seq_len_kv"), running, strict=True)),
    )
    expected = problem.expected()
    expected["stats"] /= math.log(2)
    assert_ours_ran(problem.check(case, {"o": o, "stats": stats}, expected))


def test_a_mask_that_the_score_mod_computes():
    def causal(graph, scores):
        row, column = (graph.gen_index(scores, axis).set_data_type(INT32) for axis in (2, 3))
        seen = graph.cmp_ge(row, column, compute_data_type=cudnn.data_type.BOOLEAN)
        return graph.binary_select(scores, nothing, seen.set_data_type(cudnn.data_type.BOOLEAN))

    problem, case = Problem(right=0).draw(), Case()
    nothing = case.number(-1e9)
    o, _ = case.graph.sdpa(*(case.input(problem.data[name]) for name in "qkv"), attn_scale=SCALE, score_mod=causal)
    assert_ours_ran(problem.check(case, {"o": o}, problem.expected()))


def test_attention_between_other_operations():
    problem, case = Problem(right=0).draw(), Case()
    q, k, v = (case.input(problem.data[name]) for name in "qkv")
    half = case.graph.neg(q).set_data_type(torch.float16)
    o, _ = case.graph.sdpa(half, case.graph.neg(k).set_data_type(torch.float16), v, **problem.settings(case))
    outcomes = problem.check(case, {"o": case.graph.relu(o)}, {"o": problem.expected()["o"].relu()})
    assert any("cudnn.sdpa" in plan for plan in outcomes)
    assert_ours_ran(outcomes)


def test_softmax_precision_rules_cudnn_out_and_is_gated_on_by_the_rest():
    def graph_with(precision):
        case = Case()
        o, _ = case.graph.sdpa(
            *(case.input(problem.data[n]) for n in "qkv"), attn_scale=SCALE, softmax_precision=precision
        )
        return case, o

    problem = Problem().draw()
    case, o = graph_with(FLOAT)
    (plan,) = problem.check(case, {"o": o}, problem.expected())
    assert "cudnn." not in plan.removeprefix("cudnnc") and "cudnn: has no form of softmax_precision" in str(
        case.graph.explain()
    )
    case, o = graph_with(cudnn.data_type.HALF)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="softmax_precision must be f32"):
        case.outcomes(o)


FLOAT8 = {"plain": {}, "causal_shared_heads": {"right": 0, "heads": (4, 2, 2)}, "at_end": {"right": 0, "at_end": True}}


def float8_problem(name):
    """The data are half of what is stored."""
    problem = Problem(queries=128, keys=256, dims=(128, 128), dtype=torch.float8_e4m3fn, **FLOAT8[name]).draw()
    stored, problem.data = problem.data, {name: tensor.float() * 0.5 for name, tensor in problem.data.items()}
    band = {"right_bound": problem.right, "diagonal_alignment": END if problem.at_end else None, "attn_scale": SCALE}
    return problem, stored, band


def scalars(case, *values):
    return [case.input(torch.full((1, 1, 1, 1), float(value))) for value in values]


def assert_near_float8(result, expected, label):
    error = (result.double() - expected).square().mean().sqrt()
    assert error <= 0.07 * expected.square().mean().sqrt(), label


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_backward(name):
    (problem, stored, band), case = float8_problem(name), Case(torch.float8_e4m3fn)
    expected = problem.expected()
    o = torch.empty_like(stored["q"]).copy_(expected["o"] * 64)
    operands = [case.input(each) for each in (*map(stored.get, "qkv"), o, stored["dO"], expected["stats"].float())]
    scales = scalars(case, 0.5, 0.5, 0.5, 1 / 64, 0.5, 1 / 256, 1 / 128, 256, 32, 32, 32, 128)
    for plan, results in case.outcomes(*case.graph.sdpa_fp8_backward(*operands, *scales, **band)).items():
        for gradient, result, largest in zip(("dQ", "dK", "dV"), results, results[3:], strict=False):
            assert_near_float8(result.float() / 32, expected[gradient], f"{plan}: {gradient}")
            assert largest.item() == pytest.approx(expected[gradient].abs().max().item(), rel=0.15)


def test_lengths_and_pages_in_64_bits():
    problem, case = Problem(queries=1, keys=32, lengths=((1, 1), (20, 32))).draw(), Case()
    pools = [
        case.input(problem.data[name].unflatten(2, (2, 16)).transpose(1, 2).flatten(0, 1).contiguous()) for name in "kv"
    ]
    tables = {f"paged_attention_{name}_table": case.input(torch.arange(4).view(2, 1, 2, 1)) for name in "kv"}
    queries, keys = (case.input(torch.tensor(each).view(2, 1, 1, 1)) for each in problem.lengths)
    padding = {"use_padding_mask": True, "seq_len_q": queries, "seq_len_kv": keys}
    o, _ = case.graph.sdpa(case.input(problem.data["q"]), *pools, attn_scale=SCALE, **tables, **padding)
    problem.check(case, {"o": o}, problem.expected())


def test_refusals_have_frontends_types():
    case, problem = Case(), Problem().draw()
    operands = [case.input(problem.data[name]) for name in "qkv"]
    with pytest.raises(RuntimeError, match="use_causal_mask_bottom_right"):
        case.graph.sdpa(*operands, use_causal_mask=True, diagonal_alignment=END)
    o, stats = case.graph.sdpa(*operands, generate_stats=True)
    o.set_output(True), stats.set_output(True).set_data_type(torch.float16)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="stats"):
        case.graph.validate()
