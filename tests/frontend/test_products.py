"""Matmuls, convolutions and resampling, alone and in graphs that Frontend refuses."""

import math

import pytest
import torch
import torch.nn.functional as F

from cudnnc.frontends import cudnn

from .checks import (
    TF32_ULPS,
    add_node,
    assert_refused,
    channels_last,
    check,
    check_exactly,
    column_major,
    integers,
    normal,
)
from .harness import DEVICE, FLOAT, Case

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FLOAT8_SUM_ULPS = 2**13
"""Hopper's tensor cores sum 8-bit floats in about 14 bits."""


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((32, 64), (64, 16)),
        ((3, 32, 64), (1, 64, 16)),
        ((2, 1, 16, 32), (1, 3, 32, 8)),
        ((2, 5, 7), (7, 3)),
        ((2, 5, 1), (2, 1, 3)),
    ],
    ids=str,
)
def test_matmul(left, right):
    case, a, b = Case(), normal(*left), normal(*right)
    check(case, {case.graph.matmul(case.input(a), case.input(b)): a.double() @ b.double()})


@pytest.mark.parametrize("batches", [(1, 3), (3, 1)], ids=str)
def test_a_shared_factor_serves_every_batch_without_tensor_cores(batches):
    case, a, b = Case(torch.float64), normal(batches[0], 5, 7).double(), normal(batches[1], 7, 3).double()
    check(case, {case.graph.matmul(case.input(a), case.input(b), torch.float64): a @ b})


def factor(dtype, *shape):
    return normal(*shape, dtype=dtype) if dtype.is_floating_point else integers(*shape, dtype=dtype)


@pytest.mark.parametrize(
    ("left", "right", "result", "f32_ulps"),
    [
        (torch.bfloat16, torch.bfloat16, torch.float32, 32),
        (torch.float32, torch.float32, torch.float32, TF32_ULPS),
        (torch.int8, torch.int8, torch.int32, 0),
        (torch.int8, torch.int8, torch.bfloat16, 0),
        (torch.int8, torch.bfloat16, torch.bfloat16, 0),
        (torch.int8, E4M3, torch.float32, 32),
        (E4M3, E5M2, torch.float32, FLOAT8_SUM_ULPS),
    ],
    ids=str,
)
def test_matmul_dtypes(left, right, result, f32_ulps):
    case, a, b = Case(result), factor(left, 2, 32, 64), column_major(factor(right, 2, 64, 32))
    product = case.graph.matmul(case.input(a), case.input(b), torch.int32 if right == torch.int8 else None)
    check(case, {product: a.double() @ b.double()}, f32_ulps=f32_ulps)


def test_a_float8_matmul_is_scaled_and_measured():
    case, (a, b) = Case(E4M3), (integers(1, 32, 32, low=-4, high=5).to(E4M3) for _ in range(2))
    given = {"A": case.input(a), "B": case.input(column_major(b))}
    for port, scale in (("Descale_A", 0.5), ("Descale_B", 0.25), ("Scale_C", 64.0)):
        given[port] = case.input(torch.full((1, 1, 1), scale))
    result, largest = add_node(case, "MATMUL_FP8", given, "C Amax_C")
    wanted = a.double() @ b.double() / 8
    stored = (wanted * 64).clamp(-448, 448).to(E4M3).double()
    check_exactly(case, {result: stored, largest.set_data_type(FLOAT): wanted.abs().amax().view(1, 1, 1)})


def test_a_sum_over_nothing_is_zero():
    case = Case()
    a, b = (case.graph.slice(case.input(normal(8, 8)), cut) for cut in ([slice(None), slice(0)], [slice(0)]))
    check_exactly(case, {case.graph.matmul(a, b): torch.zeros(8, 8)})


MOE = cudnn.moe_grouped_matmul_mode
OFFSETS, ROWS, TOP_K = [0, 0, 19, 19, 40, 64], 64, 2
"""The first group, one in the middle and the last are empty."""


def int32s(case, values, shape):
    return case.input(torch.as_tensor(values, dtype=torch.int32).view(shape))


def groups(rows):
    return rows[0].double().tensor_split(OFFSETS[1:])


@pytest.mark.parametrize(("mode", "experts"), [*((mode, 6) for mode in MOE), (MOE.NONE, 3)], ids=str)
def test_grouped_matmul(mode, experts):
    case, weights = Case(torch.bfloat16), column_major(normal(experts, 32, 16, dtype=torch.bfloat16))
    tokens = normal(1, ROWS // TOP_K if mode is MOE.GATHER else ROWS, 32, dtype=torch.bfloat16)
    places, scores = torch.randperm(ROWS), torch.rand(1, ROWS // TOP_K, TOP_K)
    routing = {} if mode is MOE.NONE else {"token_index": int32s(case, places // TOP_K, (1, ROWS, 1))}
    if mode in (MOE.SCATTER, MOE.COMBINE):
        routing |= {"token_ks": int32s(case, places % TOP_K, (1, ROWS, 1)), "top_k": TOP_K}
    if mode is MOE.COMBINE:
        routing["top_k_scores"] = case.input(scores)
    operands = case.input(tokens), case.input(weights), int32s(case, OFFSETS, (-1, 1, 1))
    result = case.graph.moe_grouped_matmul(*operands, mode=mode, **routing)

    rows = tokens[:, places // TOP_K] if mode is MOE.GATHER else tokens
    wanted = torch.cat([group @ weights[number % experts].double() for number, group in enumerate(groups(rows))])
    wanted = wanted[places.argsort()] if "token_ks" in routing else wanted
    if mode is MOE.COMBINE:
        wanted = (wanted.view(-1, TOP_K, 16) * scores.view(-1, TOP_K, 1)).sum(1)
        result.set_data_type(FLOAT)
    check(case, {result: wanted[None]})


def test_a_grouped_weight_gradient_keeps_the_groups_apart():
    case, loss, tokens = Case(), normal(1, ROWS, 16), normal(1, ROWS, 32)
    tokens[0, 20, 3] = math.nan
    result = case.graph.moe_grouped_matmul_bwd(case.input(loss), case.input(tokens), int32s(case, OFFSETS, (-1, 1, 1)))
    check(case, {result: torch.stack([x.T @ dy for x, dy in zip(groups(tokens), groups(loss), strict=True)])})
    assert result.get_stride() == [512, 1, 32]


def padded(x, pre_padding, post_padding, **fill):
    return F.pad(x, [n for pair in zip(pre_padding[::-1], post_padding[::-1], strict=True) for n in pair], **fill)


def convolved(x, w, pre_padding, post_padding, stride, dilation, convolution_mode=None):
    w = w.flip(list(range(2, w.dim()))) if convolution_mode is cudnn.convolution_mode.CONVOLUTION else w
    convolve = getattr(F, f"conv{x.dim() - 2}d")
    return convolve(padded(x, pre_padding, post_padding), w, None, stride, 0, dilation, x.shape[1] // w.shape[1])


def window(*values):
    return dict(zip(("pre_padding", "post_padding", "stride", "dilation", "convolution_mode"), values, strict=False))


SAME = window([1, 1], [1, 1], [1, 1], [1, 1])
WINDOWS = {
    "1-D": ((2, 8, 20), (16, 8, 3), window([2], [2], [2], [2])),
    "2-D, uneven": ((2, 16, 10, 9), (8, 16, 3, 2), window([0, 2], [1, 0], [2, 1], [1, 2])),
    "2-D, groups": ((2, 16, 7, 7), (32, 8, 3, 3), SAME),
    "2-D, flipped and odd": (
        (1, 3, 8, 5),
        (6, 1, 2, 3),
        window([3, 0], [3, 1], [3, 2], [1, 1], cudnn.convolution_mode.CONVOLUTION),
    ),
    "3-D": ((1, 8, 4, 5, 6), (8, 8, 2, 3, 3), window([0, 1, 1], [0, 1, 1], [1, 2, 1], [1, 1, 1])),
}


@pytest.mark.parametrize("way", ["fprop", "dgrad", "wgrad"])
@pytest.mark.parametrize("name", WINDOWS)
def test_convolution(name, way):
    image, weights, settings = WINDOWS[name]
    case, x, w = Case(), channels_last(normal(*image)), channels_last(normal(*weights))
    leaves = x.double().requires_grad_(), w.double().requires_grad_()
    y = convolved(*leaves, **settings)
    loss = channels_last(normal(*y.shape))
    dx, dw = torch.autograd.grad(y, leaves, loss.double())
    operands, wanted = {"fprop": ((x, w), y), "dgrad": ((loss, w), dx), "wgrad": ((x, loss), dw)}[way]
    dims = None if way == "fprop" else wanted.shape
    check(case, {getattr(case.graph, f"conv_{way}")(*map(case.input, operands), **settings, out_dims=dims): wanted})


def test_a_mirrored_filter_gradient_is_not_rounded_on_the_way_to_f32():
    case, x, loss = Case(torch.float32), channels_last(normal(2, 8, 6, 6)), channels_last(normal(2, 8, 6, 6))
    settings = SAME | {"convolution_mode": cudnn.convolution_mode.CONVOLUTION}
    w = torch.zeros(8, 8, 3, 3, dtype=torch.float64, requires_grad=True)
    result = case.graph.conv_wgrad(case.input(x), case.input(loss), **settings, out_dims=w.shape)
    check(case, {result: torch.autograd.grad(convolved(x.double(), w, **settings), w, loss.double())[0]})


def test_a_data_gradient_is_by_default_the_smallest_that_fits():
    case, loss, w = (
        Case(torch.float32),
        normal(2, 8, 4, 4, dtype=torch.float32),
        normal(8, 4, 3, 3, dtype=torch.float32),
    )
    result = case.graph.conv_dgrad(case.input(loss), case.input(w), [1, 1], stride=[2, 2], dilation=[1, 1])
    check(case, {result: F.conv_transpose2d(loss.double(), w.double(), stride=2, padding=1)}, f32_ulps=TF32_ULPS)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int8], ids=str)
def test_an_int8_convolution_is_exact_and_saturates(dtype):
    case, bounds = Case(dtype), torch.iinfo(dtype)
    x, w = (channels_last(integers(*shape, low=-6, high=7)) for shape in ((2, 32, 6, 6), (16, 32, 3, 3)))
    result = case.graph.conv_fprop(case.input(x), case.input(w), **SAME, compute_data_type=torch.int32)
    check_exactly(case, {result: convolved(x.double(), w.double(), **SAME).clamp(bounds.min, bounds.max)})


RESAMPLE, PADDING = cudnn.resample_mode, cudnn.padding_mode
FILLS = {PADDING.ZERO_PAD: {}, PADDING.NEG_INF_PAD: {"value": -math.inf}, PADDING.EDGE_VAL_PAD: {"mode": "replicate"}}


@pytest.mark.parametrize(
    ("mode", "padding", "dtype"),
    [
        (RESAMPLE.MAXPOOL, PADDING.NEG_INF_PAD, torch.float16),
        (RESAMPLE.MAXPOOL, PADDING.ZERO_PAD, torch.bfloat16),
        (RESAMPLE.MAXPOOL, PADDING.EDGE_VAL_PAD, torch.int8),
        (RESAMPLE.AVGPOOL_INCLUDE_PADDING, PADDING.ZERO_PAD, torch.float16),
        (RESAMPLE.AVGPOOL_INCLUDE_PADDING, PADDING.EDGE_VAL_PAD, torch.float16),
        (RESAMPLE.AVGPOOL_EXCLUDE_PADDING, PADDING.ZERO_PAD, torch.float32),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_pooling(mode, padding, dtype):
    case, x = Case(dtype), channels_last(factor(dtype, 2, 8, 9, 8))
    size, stride, pads = [3, 2], [2, 1], ([1, 1], [1, 0])
    pool = F.max_pool2d if mode is RESAMPLE.MAXPOOL else F.avg_pool2d
    wanted = pool(padded(x.double(), *pads, **FILLS[padding]), size, stride)
    if mode is RESAMPLE.AVGPOOL_EXCLUDE_PADDING:
        wanted /= pool(padded(torch.ones_like(x.double()), *pads), size, stride)
    check(case, {case.graph.resample(case.input(x), mode, size, stride, *pads, padding): wanted})


@pytest.mark.parametrize("mode", [RESAMPLE.NEAREST, RESAMPLE.BILINEAR], ids=lambda mode: mode.name)
def test_interpolation_grows_one_axis_and_shrinks_another(mode):
    case, x = Case(), channels_last(normal(2, 8, 5, 9))
    wanted = F.interpolate(x.double(), (12, 4), mode=mode.name.lower())
    check(case, {case.graph.resample(case.input(x), mode, out_dims=wanted.shape): wanted})


def test_two_matmuls_gate_each_other():
    case, a, first, second = Case(), normal(1, 32, 64), normal(1, 64, 48) / 8, normal(1, 64, 48) / 8
    graph, shared = case.graph, case.input(a)
    result = graph.mul(graph.swish(graph.matmul(shared, case.input(first))), graph.matmul(shared, case.input(second)))
    check(case, {result: F.silu(a.double() @ first.double()) * (a.double() @ second.double())})


def test_a_convolution_feeds_a_norm_that_feeds_a_matmul():
    case, x, w = Case(), channels_last(normal(2, 8, 4, 4)), channels_last(normal(16, 8, 3, 3))
    graph, scale, b = case.graph, normal(1, 16, 1, 1), normal(1, 16, 8)
    features = graph.conv_fprop(case.input(x), case.input(w), **SAME)
    y, _ = graph.rmsnorm(features, case.input(scale), None, case.number(1e-5), cudnn.norm_forward_phase.INFERENCE)
    tokens = graph.reshape(y).set_dim([2, 16, 16]).set_stride([256, 16, 1]).set_data_type(torch.float16)
    wanted = convolved(x.double(), w.double(), **SAME).permute(0, 2, 3, 1).flatten(1, 2)
    wanted = F.rms_norm(wanted, [16], scale.double().flatten(), 1e-5) @ b.double()
    check(case, {graph.matmul(tokens, case.input(b)): wanted})


def test_every_step_of_a_chain_is_an_output():
    case, a, b, bias = Case(), normal(2, 16, 32), normal(2, 32, 24), normal(1, 1, 24)
    graph = case.graph
    product = graph.matmul(case.input(a), case.input(b)).set_data_type(FLOAT)
    active = graph.relu(graph.bias(product, case.input(bias))).set_data_type(FLOAT)
    total = graph.reduction(active, mode=cudnn.reduction_mode.ADD, out_dims=[2, 1, 24])
    wanted = a.double() @ b.double()
    check(case, {product: wanted, active: (wanted + bias).relu(), total: (wanted + bias).relu().sum(1, keepdim=True)})


NAME = {"name": "culprit"}


def moe(g, t, offsets=(2, 1, 1), **more):
    return g.moe_grouped_matmul(t(1, 8, 4), t(2, 4, 4), t(*offsets, dtype=torch.int32), **more, **NAME)


def routing(t):
    return {"token_index": t(1, 8, 1, dtype=torch.int32), "token_ks": t(1, 8, 1, dtype=torch.int32)}


BAD_INPUT = {
    "must match the rows": lambda g, t: g.matmul(t(1, 4, 8), t(1, 7, 4), **NAME),
    "needs matrices": lambda g, t: g.matmul(t(8), t(8), **NAME),
    "the offsets must be": lambda g, t: moe(g, t, offsets=(3, 1, 1)),
    "'TokenIndex' is missing": lambda g, t: moe(g, t, mode=MOE.GATHER),
    "'top_k' must be": lambda g, t: moe(g, t, mode=MOE.SCATTER, **routing(t)),
    "'TopKScores' must be": lambda g, t: moe(g, t, mode=MOE.COMBINE, top_k_scores=t(1, 3, 2), **routing(t)),
    "'FirstTokenOffset' must be": lambda g, t: g.moe_grouped_matmul_bwd(t(1, 8, 4), t(1, 8, 4), t(2, 8, 1), **NAME),
    "do not fit the filter": lambda g, t: g.conv_fprop(t(1, 8, 4, 4), t(8, 3, 3, 3), **SAME, **NAME),
    "larger than the padded": lambda g, t: g.conv_fprop(t(1, 8, 4, 4), t(8, 8, 7, 7), **SAME, **NAME),
    "needs 1 entries": lambda g, t: g.conv_fprop(t(1, 8, 4), t(8, 8, 3), **SAME, **NAME),
    "the loss is": lambda g, t: g.conv_dgrad(t(1, 8, 4, 4), t(8, 8, 3, 3), **SAME, out_dims=[1, 8, 9, 9], **NAME),
    "'DW' cannot be inferred": lambda g, t: g.conv_wgrad(t(1, 8, 4, 4), t(1, 8, 4, 4), **SAME, **NAME),
    "'window' is missing": lambda g, t: g.resample(t(1, 8, 4, 4), RESAMPLE.MAXPOOL, **NAME),
}


@pytest.mark.parametrize("words", BAD_INPUT)
def test_bad_input_names_the_node(words):
    assert_refused(BAD_INPUT[words], ValueError, words)


@pytest.mark.parametrize("columns", [6, 70, 72])
def test_the_gaps_in_an_output_keep_what_they_held(columns):
    case, x, w = Case(), normal(1, 40, 64), column_major(normal(1, 64, columns))
    y = case.graph.relu(case.graph.matmul(case.input(x), case.input(w)))
    y.set_output(True).set_dim([1, 40, columns]).set_stride([3200, 80, 1])
    case.graph.build()
    case.keep_kernels(case.graph)
    whole = torch.full((1, 40, 80), 7.0, dtype=torch.float16, device=DEVICE)
    case.graph.execute(case.feeds | {y: whole}, torch.empty(1 << 20, device=DEVICE))
    torch.testing.assert_close(whole.cpu(), F.pad((x @ w).relu(), (0, 80 - columns), value=7), atol=0.02, rtol=0.01)
    assert case.graph.explain().dispatches[-1].template == "gemm"
