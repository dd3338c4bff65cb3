"""Attention and its gradient on every kind of plan, against f64."""

import math
from dataclasses import dataclass

import pytest
import torch

from cudnnc.frontends import cudnn

from .harness import FLOAT, Case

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
        return {"o": o.detach(), "stats": stats} | {f"d{name.title()}": tensor.grad for name, tensor in x.items()}

    def stored(self, name, tensor):
        if not self.ragged:
            return tensor
        rows = torch.cat(
            [entry[:, :count].transpose(0, 1) for entry, count in zip(tensor, self.counts(name), strict=True)]
        )
        return rows.contiguous()

    def declare_ragged(self, case, tensor, name, shape):
        if self.ragged:
            _, heads, rows, depth = shape
            starts = torch.tensor([0, *self.counts(name)]).cumsum(0) * heads * depth
            tensor.set_dim(shape).set_stride([rows * heads * depth, depth, heads * depth, 1])
            tensor.set_ragged_offset(case.input(starts.view(3, 1, 1, 1)))
        return tensor

    def input(self, case, name, tensor):
        declared = {"dim": tensor.shape, "stride": tensor.stride()}
        return self.declare_ragged(case, case.input(self.stored(name, tensor), **declared), name, tensor.shape)

    def settings(self, case):
        settings = {"attn_scale": SCALE, "use_alibi_mask": self.alibi}
        settings |= {"diagonal_band_left_bound": self.left, "diagonal_band_right_bound": self.right}
        settings |= {"diagonal_alignment": END} if self.at_end else {}
        settings |= {"bias": case.input(self.data["bias"])} if self.bias else {}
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
        for plan, results in outcomes.items():
            for name, result in zip(outputs, results, strict=True):
                if name == "stats" and self.sink:  # those of a query that is padding have no meaning
                    result = result.masked_fill(expected[name].isinf(), -math.inf)
                assert_near(
                    result, self.stored(name, expected[name]), 4 * torch.finfo(self.dtype).eps, f"{plan}: {name}"
                )
        return outcomes


def assert_near(result, expected, tolerance, label):
    size = expected[expected.isfinite()].square().mean().sqrt().item()
    torch.testing.assert_close(
        result.double(), expected, rtol=tolerance, atol=2 * tolerance * size, msg=lambda text: f"{label}: {text}"
    )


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


@pytest.mark.parametrize("name", PROBLEMS)
def test_forward(name):
    problem = Problem(**PROBLEMS[name]).draw()
    case = Case(problem.dtype)
    operands = [problem.input(case, name, problem.data[name]) for name in "qkv"]
    settings = problem.settings(case) | ({"score_mod": Softcap(case).forward} if problem.softcap else {})
    settings |= {"dropout": settings["dropout"][:2]} if problem.keep else {}
    o, stats = case.graph.sdpa(*operands, generate_stats=True, **settings)
    problem.check(case, {"o": o, "stats": stats}, problem.expected())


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


@pytest.mark.parametrize("settings", [{}, {"right": 0, "at_end": True}, {"heads": (4, 2, 2), "queries": 1}])
def test_pages(settings):
    problem, case = Problem(lengths=((1, 1), (65, 136)), **settings).draw(), Case()
    problem.lengths = ((problem.queries, 1), problem.lengths[1])
    pools, tables = [], []
    for name in "kv":
        pages = torch.nn.functional.pad(problem.data[name], (0, 0, 0, 8)).unflatten(2, (9, 16)).transpose(1, 2)
        order = torch.randperm(18)
        pools.append(case.input(pages.flatten(0, 1)[order.argsort()].contiguous()))
        tables.append(case.input(order.int().view(2, 1, 9, 1)))
    paging = dict(zip(("paged_attention_k_table", "paged_attention_v_table"), tables, strict=True))
    q = case.input(problem.data["q"])
    o, _ = case.graph.sdpa(q, *pools, paged_attention_max_seq_len_kv=136, **paging, **problem.settings(case))
    problem.check(case, {"o": o}, problem.expected())


def test_a_block_mask():
    problem, case = Problem(queries=200, keys=300).draw(), Case()
    bits = torch.randint(0, 8, (2, 4, 2, 1), dtype=torch.uint8)
    row, column = torch.arange(200)[:, None] // 128, torch.arange(300) // 128
    problem.visible = lambda: (bits[:, :, row, 0].long() >> column) % 2 == 1
    o, _ = case.graph.sdpa(*(case.input(problem.data[n]) for n in "qkv"), attn_scale=SCALE, block_mask=case.input(bits))
    problem.check(case, {"o": o}, problem.expected())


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
    problem.check(case, {"o": o, "stats": stats}, expected | {"stats": expected["stats"] / math.log(2)})


def test_a_mask_that_the_score_mod_computes():
    def causal(graph, scores):
        row, column = (graph.gen_index(scores, axis).set_data_type(INT32) for axis in (2, 3))
        seen = graph.cmp_ge(row, column, compute_data_type=cudnn.data_type.BOOLEAN)
        return graph.binary_select(scores, nothing, seen.set_data_type(cudnn.data_type.BOOLEAN))

    problem, case = Problem(right=0).draw(), Case()
    nothing = case.number(-1e9)
    o, _ = case.graph.sdpa(*(case.input(problem.data[name]) for name in "qkv"), attn_scale=SCALE, score_mod=causal)
    problem.check(case, {"o": o}, problem.expected())


def test_attention_between_other_operations():
    problem, case = Problem(right=0).draw(), Case()
    q, k, v = (case.input(problem.data[name]) for name in "qkv")
    half = case.graph.neg(q).set_data_type(torch.float16)
    o, _ = case.graph.sdpa(half, case.graph.neg(k).set_data_type(torch.float16), v, **problem.settings(case))
    outcomes = problem.check(case, {"o": case.graph.relu(o)}, {"o": problem.expected()["o"].relu()})
    assert any("cudnn.sdpa" in plan for plan in outcomes)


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
    assert error < 0.07 * expected.square().mean().sqrt(), label


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_forward(name):
    (problem, stored, band), case = float8_problem(name), Case(torch.float8_e4m3fn)
    scales = scalars(case, 0.5, 0.5, 0.5, 1 / 256, 256, 64)
    outputs = case.graph.sdpa_fp8(*(case.input(stored[name]) for name in "qkv"), *scales, generate_stats=True, **band)
    expected = problem.expected()
    for plan, (o, stats, _, largest) in case.outcomes(*outputs).items():
        assert_near_float8(o.float() / 64, expected["o"], plan)
        assert_near(stats, expected["stats"], 1e-3, plan)
        assert largest.item() == pytest.approx(expected["o"].abs().max().item(), rel=0.1)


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
