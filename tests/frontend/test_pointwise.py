"""Pointwise modes, conversions, scalars, reductions and random numbers."""

import math

import pytest
import torch
import torch.nn.functional as F

from cudnnc.frontends import cudnn

from .checks import UNSUPPORTED, assert_refused, channels_last, check, check_exactly, integers, normal
from .harness import DEVICE, Case, assert_close, poisoned

SHAPE = (2, 16, 4, 8)
INF, NAN = math.inf, math.nan
INT32 = cudnn.data_type.INT32


def image(dtype=torch.float16):
    return channels_last(normal(*SHAPE, dtype=dtype) * 2)


def row(values, dtype=torch.float32):
    """Repeated to a length that cuDNN takes."""
    values = torch.as_tensor(values, dtype=dtype)
    return values.repeat(16).view(1, 1, -1)


ACTIVATIONS = {
    "relu": F.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "elu": F.elu,
    "gelu": F.gelu,
    "gelu_approx_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "softplus": F.softplus,
    "swish": F.silu,
}
ON_POSITIVES = {name: getattr(torch, name) for name in ("log", "sqrt", "rsqrt", "reciprocal")}
UNARY = {name: getattr(torch, name) for name in ("abs", "ceil", "cos", "erf", "exp", "floor", "neg", "sin", "tan")}
UNARY |= ON_POSITIVES | ACTIVATIONS | {"identity": torch.clone}


@pytest.mark.parametrize("mode", UNARY)
def test_unary(mode):
    case, x = Case(), image()
    x = x.abs() + 0.125 if mode in ON_POSITIVES else x.clamp(-1.5, 1.5) if mode == "tan" else x
    check(case, {getattr(case.graph, mode)(case.input(x)): UNARY[mode](x.double())})


BINARY = {name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "pow")}
BINARY |= {"max": torch.maximum, "min": torch.minimum, "mod": torch.fmod, "add_square": lambda a, b: a + b * b}


@pytest.mark.parametrize("mode", BINARY)
def test_binary(mode):
    case, a, b = Case(), image(), channels_last(normal(1, 16, 1, 1))
    a = a.abs() + 0.125 if mode == "pow" else a
    check(case, {getattr(case.graph, mode)(case.input(a), case.input(b)): BINARY[mode](a.double(), b.double())})


def gradient(function, x, loss):
    x = x.double().requires_grad_()
    return torch.autograd.grad(function(x), x, loss.double())[0]


@pytest.mark.parametrize("mode", ACTIVATIONS)
def test_backward(mode):
    case, loss, x = Case(), image(), image()
    result = getattr(case.graph, f"{mode}_backward")(case.input(loss), case.input(x))
    check(case, {result: gradient(ACTIVATIONS[mode], x, loss)})


SETTINGS = {
    "clips": ("relu", {"lower_clip": -0.5, "upper_clip": 1.5}, lambda x: F.hardtanh(x, -0.5, 1.5)),
    "slope": ("leaky_relu", {"negative_slope": 0.125}, lambda x: F.leaky_relu(x, 0.125)),
    "slope below a clip": (
        "relu",
        {"negative_slope": 0.25, "lower_clip": 0.5, "upper_clip": 2.0},
        lambda x: F.hardtanh(F.leaky_relu(x - 0.5, 0.25) + 0.5, -INF, 2.0),
    ),
    "swish_beta": ("swish", {"swish_beta": 1.702}, lambda x: x * torch.sigmoid(1.702 * x)),
    "elu_alpha": ("elu", {}, lambda x: F.elu(x, 0.5)),
    "softplus_beta": ("softplus", {}, lambda x: F.softplus(x, 0.5)),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_reach_an_activation_and_its_gradient(name):
    (mode, settings, function), case, loss, x = SETTINGS[name], Case(), image(), image()
    x[0, :4, 0, 0] = torch.tensor([-0.5, 0.5, 1.5, 2.0])  # on the clips
    source = case.input(x)
    forward = getattr(case.graph, mode)(source, **settings)
    backward = getattr(case.graph, f"{mode}_backward")(case.input(loss), source, **settings)
    for node in () if settings else case.graph.description.nodes:  # only Frontend's JSON and C++ can set these
        node.attributes[name] = 0.5
    check(case, {forward: function(x.double()), backward: gradient(function, x, loss)})


def test_activations_and_their_gradients_stay_finite_far_out():
    case, x = Case(torch.float32), row([-1e4, -100, -20, -1e-4, 1e-4, 20, 100, 1e4])
    source, loss, expected = case.input(x), case.input(torch.ones_like(x)), {}
    for mode, function in ACTIVATIONS.items():
        expected[getattr(case.graph, mode)(source)] = function(x.double())
        expected[getattr(case.graph, f"{mode}_backward")(loss, source)] = gradient(function, x, torch.ones_like(x))
    check(case, expected)


def test_relu_keeps_nan_and_its_gradient_selects():
    case, x, loss = Case(torch.float32), row([NAN, -INF, -1, 0, INF]), row([3, NAN, INF, 3, 3])
    source = case.input(x)
    forward, backward = case.graph.relu(source), case.graph.relu_backward(case.input(loss), source)
    check_exactly(case, {forward: row([NAN, 0, 0, 0, INF]), backward: row([3, 0, 0, 0, 3])})


def test_max_and_min_pass_over_nan():
    case = Case(torch.float32)
    a, b = case.input(row([NAN, 1, NAN, -INF])), case.input(row([2, NAN, NAN, INF]))
    check_exactly(case, {case.graph.max(a, b): row([2, 1, NAN, INF]), case.graph.min(a, b): row([2, 1, NAN, -INF])})


def test_mod_is_exact_at_large_ratios():
    case = Case(torch.float32)
    a, b = row([1e9, -1e9, 3e38, 2**25 + 4, 5.5, -5.5, 1, 0.3]), row([7, 7, 1e-3, 3, -2, INF, 0, 0.1])
    check_exactly(case, {case.graph.mod(case.input(a), case.input(b)): a.double().fmod(b.double())})


COMPARISONS = {"eq": torch.eq, "neq": torch.ne, "gt": torch.gt, "ge": torch.ge, "lt": torch.lt, "le": torch.le}


@pytest.mark.parametrize("relation", COMPARISONS)
def test_a_comparison_selects(relation):
    case, a, b = Case(), row([1, 2, 3, NAN, INF, -0.0], torch.float16), row([2, 2, 2, 2, INF, 0], torch.float16)
    chosen, other = normal(*a.shape), normal(*a.shape)
    mask = getattr(case.graph, f"cmp_{relation}")(case.input(a), case.input(b)).set_data_type(torch.bool)
    result = case.graph.binary_select(case.input(chosen), case.input(other), mask)
    check_exactly(case, {result: torch.where(COMPARISONS[relation](a, b), chosen, other)})


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.int32], ids=str)
def test_logic_takes_all_but_zero_as_true(dtype):
    case = Case(dtype)
    a, b = row([0, 0, 2, -3], dtype), row([0, 256, 0, 4], dtype)
    left, right, graph = case.input(a), case.input(b), case.graph
    expected = {graph.logical_and(left, right): a.logical_and(b), graph.logical_or(left, right): a.logical_or(b)}
    expected |= {graph.logical_not(left): a.logical_not(), graph.binary_select(left, right, left): a.where(a != 0, b)}
    check_exactly(case, expected)


def test_positions_make_a_triangle():
    case, x = Case(), normal(2, 16, 24)
    source, graph = case.input(x), case.graph
    rows, columns = (graph.gen_index(source, axis).set_data_type(INT32) for axis in (1, 2))
    keep = graph.cmp_ge(rows, columns).set_data_type(torch.bool)
    check_exactly(case, {graph.binary_select(source, case.number(0, rank=3), keep): x.tril()})


def test_integers_keep_all_their_bits():
    case = Case(INT32)
    a, b = row([2**24 + 1, -(2**29) - 1, 7, -7, 2**24], torch.int32), row([1, 3, -2, 2, 3], torch.int32)
    left, right = case.input(a), case.input(b)
    modes = {name: function for name, function in BINARY.items() if name != "pow"}
    modes["div"] = lambda a, b: a.div(b, rounding_mode="trunc")
    expected = {getattr(case.graph, name)(left, right, INT32): function(a, b) for name, function in modes.items()}
    check_exactly(case, expected | {case.graph.abs(left, INT32): a.abs(), case.graph.neg(left, INT32): -a})


def test_int8_arithmetic_saturates_once():
    case, a, b = Case(torch.int8), integers(1, 8, 32), integers(1, 8, 32, low=-20, high=20)
    result = case.graph.add_square(case.input(a), case.input(b), compute_data_type=torch.int8)
    check_exactly(case, {result: (a.long() + b.long() ** 2).clamp(-128, 127)})


def test_a_float_scale_survives_an_8_bit_compute_type():
    case, x = Case(torch.int8), integers(1, 8, 32)
    result = case.graph.mul(case.input(x), case.number(0.25, rank=3), compute_data_type=torch.int8)
    check_exactly(case, {result: (x * 0.25).round()})


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32], ids=str)
def test_floats_round_and_saturate_into_integers(dtype):
    case, bounds = Case(dtype), torch.iinfo(dtype)
    x = row([0.5, 1.5, 2.5, 2.75, -0.5, -1.5, -2.75, 127.5, -128.5, 255.5, 300, 3e9, -3e9, INF, -INF, NAN])
    check_exactly(
        case, {case.graph.identity(case.input(x)): x.double().nan_to_num().round().clamp(bounds.min, bounds.max)}
    )


def test_integers_saturate_into_narrower_ones():
    case, x = Case(), row([-(2**31), -129, -128, -1, 127, 128, 256, 2**31 - 1], torch.int32)
    source = case.input(x)
    signed, unsigned = (case.graph.identity(source, INT32).set_data_type(own) for own in (torch.int8, torch.uint8))
    check_exactly(case, {signed: x.clamp(-128, 127), unsigned: x.clamp(0, 255)})


FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def all_codes(dtype):
    return torch.arange(256, dtype=torch.uint8).view(dtype).view(1, 16, 16)


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_every_float8_decodes(dtype):
    case, codes = Case(torch.float32), all_codes(dtype)
    outcomes = check_exactly(case, {case.graph.identity(case.input(codes)): codes.double()})
    assert all(result[0, 8, 0].signbit() for (result,) in outcomes.values())


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_rounds_to_even_and_saturates(dtype):
    values = all_codes(dtype).flatten()[:128].float()
    values = values[values.isfinite()]
    low, high, top = values[:-1], values[1:], values[-1].item()
    ties, even = (low + high) / 2, torch.where(torch.arange(len(low)) % 2 == 0, low, high)
    beyond = torch.tensor([top * 1.03, top * 1.2, 3e38, INF, NAN, 1e-30, 1e-44])
    x = torch.cat([values, ties.nextafter(low), ties, ties.nextafter(high), beyond])
    wanted = torch.cat([values, low, even, high, torch.tensor([top, top, top, top, NAN, 0, 0])])
    x, wanted = (F.pad(torch.cat([own, -own]), (0, 1024 - 2 * len(own))).view(1, 32, 32) for own in (x, wanted))
    case = Case(dtype)
    for (result,) in check_exactly(case, {case.graph.identity(case.input(x)): wanted}).values():
        assert torch.equal(result.float().signbit()[~x.isnan()], x.signbit()[~x.isnan()])


def test_a_virtual_float8_is_rounded():
    case, x = Case(), image()
    narrow = case.graph.neg(case.input(x)).set_data_type(torch.float8_e4m3fn)
    check_exactly(case, {case.graph.abs(narrow): x.to(torch.float8_e4m3fn).double().abs()})


def test_doubles_keep_their_precision():
    case, a, b = Case(torch.float64), torch.randn(3, 7, dtype=torch.float64), torch.randn(7, dtype=torch.float64)
    wide = {"compute_data_type": torch.float64}
    total = case.graph.add(case.input(a), case.input(b), **wide).set_data_type(torch.float64)
    check(case, {case.graph.swish(total, 2.0, **wide): (a + b) * torch.sigmoid(2 * (a + b))})


def test_operands_broadcast_from_any_layout():
    case, a, b = Case(torch.bfloat16), normal(5, 1, 14)[..., ::2], normal(7, 3, dtype=torch.float32).T
    shifted = case.graph.bias(case.input(a), case.input(b[None]))
    gain = normal(1, 1, 7).expand(5, 3, 7)
    result = case.graph.scale(shifted, case.input(gain)).set_dim([5, 3, 7]).set_stride([1, 6, 20])
    check(case, {result: (a.double() + b) * gain})


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.float16], ids=str)
def test_a_scalar_by_value_is_read_on_every_call(dtype):
    case, x = Case(), image()
    factor = case.number(3, dtype)
    result = case.graph.mul(case.input(x), factor)
    check(case, {result: x.double() * 3})
    for value in (-2, 5):
        case.feeds[factor].fill_(value)
        assert_close(on_each_built_plan(case, result), x.double() * value, ulps=1)


def on_each_built_plan(case, output, extra=None):
    """The first of cuDNN's plans that builds and all of ours, after `Case.outcomes`."""
    graph, found = case.graph, {}
    for index in range(graph.get_execution_plan_count()):
        name = graph.get_plan_name_at_index(index)
        kind = "cudnn" if name.startswith("eng") else name
        if kind not in found and case._builds(index, may_decline=kind == "cudnn"):
            result = poisoned(output)
            workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=DEVICE)
            graph.execute(case.feeds | {output: result} | (extra or {}), workspace)
            found[kind] = [result.cpu()]
    return found


def test_tensor_scalars_carry_their_values():
    case, x = Case(), normal(2, 8, 16)
    gain = case.graph.tensor_scalar(1.5, cudnn.scalar_type.RUNTIME_PARAM)
    shift = case.graph.tensor_scalar(-2, cudnn.scalar_type.COMPILE_TIME_CONST)
    result = case.graph.add(case.graph.mul(case.input(x), gain), shift)
    check(case, {result: x.double() * 1.5 - 2})
    assert_close(on_each_built_plan(case, result, {gain: 0.25}), x.double() * 0.25 - 2, ulps=1)


def product(x, axes):
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


REDUCTIONS = {
    "ADD": lambda x, axes: x.sum(axes, keepdim=True),
    "MUL": product,
    "MIN": lambda x, axes: x.amin(axes, keepdim=True),
    "MAX": lambda x, axes: x.amax(axes, keepdim=True),
    "AMAX": lambda x, axes: x.abs().amax(axes, keepdim=True),
    "AVG": lambda x, axes: x.mean(axes, keepdim=True),
    "NORM1": lambda x, axes: x.abs().sum(axes, keepdim=True),
    "NORM2": lambda x, axes: x.square().sum(axes, keepdim=True).sqrt(),
    "MUL_NO_ZEROS": lambda x, axes: product(x.where(x != 0, 1), axes),
}


def reduced(case, source, x, mode, axes, **more):
    wanted = REDUCTIONS[mode](x.double(), axes)
    return case.graph.reduction(source, mode=cudnn.reduction_mode[mode], out_dims=wanted.shape, **more), wanted


@pytest.mark.parametrize(
    ("mode", "axes"),
    [
        ("ADD", (0, 2, 3)),
        ("MUL", (2,)),
        ("MIN", (1,)),
        ("MAX", (2, 3)),
        ("AMAX", (0, 1, 2, 3)),
        ("AVG", (0, 2, 3)),
        ("NORM1", (1,)),
        ("NORM2", (1, 2, 3)),
        ("MUL_NO_ZEROS", (0, 2)),
    ],
)
def test_reduction(mode, axes):
    case, x = Case(torch.float32), image()
    x[0, :3] = 0
    check(case, dict([reduced(case, case.input(x), x, mode, axes)]))


def test_reductions_of_integers_are_exact_and_saturate():
    case, x = Case(INT32), integers(3, 5, 37)
    x[0, 0, 0] = -128
    source = case.input(x)
    expected = dict(reduced(case, source, x, mode, (2,), compute_data_type=INT32) for mode in ("ADD", "AMAX", "MIN"))
    narrow, wanted = reduced(case, source, x, "ADD", (2,), compute_data_type=INT32)
    check_exactly(case, expected | {narrow.set_data_type(torch.int8): wanted.clamp(-128, 127)})


def test_a_long_sum_of_halves_accumulates_in_f32():
    case, x = Case(), torch.full((1, 3, 50_001), 0.125, dtype=torch.float16)
    check(case, dict([reduced(case, case.input(x), x, "ADD", (1, 2))]), ulps=1)


def test_a_reduction_over_no_axis_still_applies_its_mode():
    case, x = Case(), normal(3, 5)
    result = case.graph.reduction(case.input(x), mode=cudnn.reduction_mode.NORM2, out_dims=[3, 5])
    check(case, {result: x.abs()})


DISTRIBUTIONS = {
    "UNIFORM": lambda x: x.clamp(0, 1),
    "NORMAL": torch.special.ndtr,
    "BERNOULLI": lambda x: torch.where(x < 0, 0, torch.where(x < 1, 0.75, 1)),
}
"""Each one's cumulative probability."""


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_random_numbers_follow_their_distribution_and_their_seed(name):
    case, dim = Case(torch.float32), (2, 4, 64, 64)
    seed, offset = (case.input(torch.full([1] * 4, value)) for value in (7, 11))
    probability = 0.25 if name == "BERNOULLI" else None
    result = case.graph.rng(seed, offset, dim, cudnn.rng_distribution[name], probability)
    first, again = case.outcomes(result), on_each_built_plan(case, result)
    others = [on_each_built_plan(case, result, {own: case.feeds[own] + 1}) for own in (seed, offset)]
    noise, points = 1 / math.sqrt(math.prod(dim)), torch.linspace(-3.05, 3.05, 62)
    for plan, (drawn,) in first.items():
        assert torch.equal(drawn, again[plan][0])
        shares = (drawn.reshape(-1, 1) <= points).double().mean(0)
        assert (shares - DISTRIBUTIONS[name](points)).abs().max() < 2 * noise
        neighbours = [drawn.roll(1, axis) for axis in range(4)]
        for unrelated in (*neighbours, *(other[plan][0] for other in others)):
            assert torch.stack([drawn.flatten(), unrelated.flatten()]).corrcoef()[0, 1].abs() < 5 * noise


ADD, BERNOULLI = cudnn.reduction_mode.ADD, cudnn.rng_distribution.BERNOULLI
NAME = {"name": "culprit"}


def seed(t, dtype=torch.int64):
    return t(1, 1, dtype=dtype)


BAD_INPUT = {
    "differ on axis 1": lambda g, t: g.add(t(2, 3), t(2, 4), **NAME),
    "'IN_1' is missing": lambda g, t: g.add(t(2, 3), None, **NAME),
    r"declared as \[3, 2\]": lambda g, t: g.exp(t(2, 3), **NAME).set_dim([3, 2]),
    "overlap": lambda g, t: g.exp(t(2, 3), **NAME).set_dim([2, 3]).set_stride([1, 1]),
    "below the rank": lambda g, t: g.gen_index(t(2, 3), 2, **NAME),
    "'swish_beta' must be a number": lambda g, t: g.swish(t(2, 3), "two", **NAME),
    "no node before this one writes it": lambda g, t: g.exp(t(2, 3, is_virtual=True), **NAME),
    "cannot be inferred": lambda g, t: g.reduction(t(2, 3), mode=ADD, **NAME),
    "'mode' is missing": lambda g, t: g.reduction(t(2, 3), out_dims=[2, 1], **NAME),
    r"declared as \[2, 2\]": lambda g, t: g.reduction(t(2, 4), mode=ADD, out_dims=[2, 2], **NAME),
    "'bernoulli_probability' is missing": lambda g, t: g.rng(seed(t), seed(t), [2, 3], BERNOULLI, **NAME),
    "from 0 to 1": lambda g, t: g.rng(seed(t), seed(t), [2, 3], BERNOULLI, 1.5, **NAME),
    "'Seed' must be one integer": lambda g, t: g.rng(t(2, 3), seed(t), [2, 3], BERNOULLI, 0.5, **NAME),
}


@pytest.mark.parametrize("words", BAD_INPUT)
def test_bad_input_names_the_node(words):
    assert_refused(BAD_INPUT[words], ValueError, words)


def test_a_reduction_in_groups_is_declined():
    def build(g, t):
        return g.reduction(t(1, 8, 4), t(2, 1, 1, dtype=torch.int32), ADD, out_dims=[2, 1, 4], **NAME)

    assert_refused(build, UNSUPPORTED, "Group_offset")
