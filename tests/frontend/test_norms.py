"""Norms, their statistics and their gradients."""

import pytest
import torch

from cudnnc.frontends import cudnn

from .checks import UNSUPPORTED, add_node, assert_refused, channels_last, check
from .harness import FLOAT, Case

TRAINING, INFERENCE = cudnn.norm_forward_phase.TRAINING, cudnn.norm_forward_phase.INFERENCE
EPSILON = 2.0**-4
"""Large enough that leaving it out shows."""
ROWS, IMAGE, CHANNELS, TOKENS = (16, 64, 1, 1), (4, 16, 6, 6), (1, 16, 1, 1), (4, 8, 64)
PIXELS = (0, 2, 3)


def normalized(x, axes, scale=None, bias=None, centred=True):
    mean = x.mean(axes, keepdim=True) if centred else 0
    inv_variance = ((x - mean).square().mean(axes, keepdim=True) + EPSILON).rsqrt()
    y = (x - mean) * inv_variance * (1 if scale is None else scale) + (0 if bias is None else bias)
    return [y, mean, inv_variance] if centred else [y, inv_variance]


def data(shape, dtype=torch.float16):
    """Off centre, and by channel if it is an image."""
    if shape is None:
        return None
    values = (torch.randn(shape) * 0.5 + 1).to(dtype)
    return channels_last(values) if len(shape) == 4 else values


def inputs(case, *tensors):
    return [None if tensor is None else case.input(tensor) for tensor in tensors]


def wide(*tensors):
    return [None if tensor is None else tensor.double().requires_grad_() for tensor in tensors]


def parameter_dtype(builder):
    return torch.float32 if builder in ("instancenorm", "batchnorm") else torch.float16


FORWARD = {
    # builder, the shapes of x, scale and bias, the axes of the statistics, phase, adaptive
    "layer": ("layernorm", ROWS, (1, 64, 1, 1), (1, 64, 1, 1), (1,), TRAINING, False),
    "layer, inference": ("layernorm", TOKENS, (1, 1, 64), (1, 1, 64), (2,), INFERENCE, False),
    "layer, odd": ("layernorm", (3, 5, 7), (1, 5, 7), None, (1, 2), TRAINING, False),
    "layer, bare": ("layernorm", ROWS, None, None, (1,), TRAINING, False),
    "layer, sequence first": ("layernorm", TOKENS, (1, 8, 64), (1, 8, 64), (2,), TRAINING, True),
    "rms": ("rmsnorm", ROWS, (1, 64, 1, 1), (1, 64, 1, 1), (1,), TRAINING, False),
    "rms, inference": ("rmsnorm", TOKENS, (1, 1, 64), None, (2,), INFERENCE, False),
    "rms, bare": ("rmsnorm", (5, 33), None, None, (1,), INFERENCE, False),
    "rms, adaptive": ("rmsnorm", TOKENS, (4, 1, 64), None, (2,), TRAINING, True),
    "instance": ("instancenorm", IMAGE, CHANNELS, CHANNELS, (2, 3), TRAINING, False),
    "instance, adaptive": ("instancenorm", IMAGE, (4, 16, 1, 1), (4, 16, 1, 1), (2, 3), INFERENCE, True),
    "ada": ("adalayernorm", TOKENS, (4, 1, 64), (4, 1, 64), (2,), TRAINING, False),
}


@pytest.mark.parametrize("name", FORWARD)
def test_forward(name):
    builder, shape, scale_shape, bias_shape, axes, phase, adaptive = FORWARD[name]
    case, x = Case(), data(shape)
    scale, bias = (data(own, parameter_dtype(builder)) for own in (scale_shape, bias_shape))
    epsilon, settings = case.number(EPSILON, rank=len(shape)), {"adaptive": True} if adaptive else {}
    y, *statistics = getattr(case.graph, builder)(*inputs(case, x, scale, bias), epsilon, phase, **settings)
    assert all((each is None) == (phase is INFERENCE) for each in statistics)
    outputs = [y, *(each.set_data_type(FLOAT) for each in statistics if each)]
    expected = normalized(x.double(), axes, scale, bias, centred=builder != "rmsnorm")
    check(case, dict(zip(outputs, expected, strict=False)))


def test_declared_statistics_choose_the_axes():
    case, x = Case(), data(TOKENS)
    y, mean, _ = case.graph.layernorm(case.input(x), None, None, case.number(EPSILON), TRAINING)
    mean.set_dim([4, 8, 1]).set_data_type(FLOAT)
    check(case, dict(zip((y, mean), normalized(x.double(), (2,)), strict=False)))


BACKWARD = {
    # builder, the shapes of x and scale, the axes of the statistics, settings
    "layer": ("layernorm", ROWS, (1, 64, 1, 1), (1,), {}),
    "layer, odd and bare": ("layernorm", (3, 5, 7), None, (2,), {}),
    "rms": ("rmsnorm", ROWS, (1, 64, 1, 1), (1,), {"has_dbias": True}),
    "rms, without bias": ("rmsnorm", TOKENS, (1, 1, 64), (2,), {"has_dbias": False}),
    "rms, adaptive": ("rmsnorm", TOKENS, (4, 1, 64), (2,), {"adaptive": True}),
    "instance": ("instancenorm", IMAGE, CHANNELS, (2, 3), {}),
    "ada": ("adalayernorm", TOKENS, (4, 1, 64), (2,), {}),
    "batch": ("batchnorm", IMAGE, CHANNELS, PIXELS, {}),
}


@pytest.mark.parametrize("name", BACKWARD)
def test_backward(name):
    builder, shape, scale_shape, axes, settings = BACKWARD[name]
    case, loss, x, scale = Case(), data(shape) - 1, data(shape), data(scale_shape, parameter_dtype(builder))
    leaves = wide(x, scale, scale)
    y, *statistics = normalized(leaves[0], axes, *leaves[1:], centred=builder != "rmsnorm")
    saved = [each.detach().float() for each in statistics]
    saved = [channels_last(each) for each in saved] if len(shape) == 4 else saved
    outputs = getattr(case.graph, f"{builder}_backward")(*inputs(case, loss, x, scale, *saved), **settings)
    count = 1 if scale is None else 3 if settings.get("has_dbias", True) else 2
    assert outputs[count:] == [None] * (3 - count)
    for output in outputs[1:count]:
        output.set_data_type(scale.dtype)
    check(case, dict(zip(outputs[:count], torch.autograd.grad(y, leaves[:count], loss.double()), strict=True)))


def per_channel(count, channels=16):
    return [data((1, channels, 1, 1), torch.float32).abs() for _ in range(count)]


def moved(running_mean, running_variance, x, momentum):
    mean, variance = x.double().mean(PIXELS, keepdim=True), x.double().var(PIXELS, keepdim=True)
    return [running_mean.double().lerp(mean, momentum), running_variance.double().lerp(variance, momentum)]


@pytest.mark.parametrize(("shape", "is_running"), [(IMAGE, True), (IMAGE, False), ((3, 5, 2, 3), True)])
def test_batchnorm(shape, is_running):
    case, x, (scale, bias, *running) = Case(), data(shape), per_channel(4, shape[1])
    running = running if is_running else [None, None]
    y, *rest = case.graph.batchnorm(*inputs(case, x, scale, bias, *running), case.number(EPSILON), case.number(0.25))
    expected = normalized(x.double(), PIXELS, scale, bias) + (moved(*running, x, 0.25) if is_running else [])
    check(case, dict(zip([y, *(each.set_data_type(FLOAT) for each in rest if each)], expected, strict=True)))


def test_a_batchnorm_of_rows_normalizes_the_columns():
    case, x, scale, bias = Case(), data((12, 16)), data((1, 16), torch.float32), data((1, 16), torch.float32)
    y, *_ = case.graph.batchnorm(*inputs(case, x, scale, bias), epsilon=case.number(EPSILON))
    check(case, {y: normalized(x.double(), (0,), scale, bias)[0]})


def test_batchnorm_inference():
    case, x, parameters = Case(), data(IMAGE), per_channel(4)
    mean, inv_variance, scale, bias = parameters
    y = case.graph.batchnorm_inference(*inputs(case, x, *parameters))
    check(case, {y: (x.double() - mean) * inv_variance * scale + bias})


def test_genstats_squares_in_f32():
    case, x = Case(torch.float32), data(IMAGE) * 300
    total, squares = case.graph.genstats(case.input(x))
    sums = [own.sum(PIXELS, keepdim=True) for own in (x.double(), x.double().square())]
    check(case, dict(zip((total, squares), sums, strict=True)))


def test_sums_finalize_into_a_batchnorm():
    case, x, (scale, bias, *running) = Case(torch.float32), data(IMAGE), per_channel(4)
    given = dict(zip(("SUM", "SQ_SUM"), case.graph.genstats(case.input(x)), strict=True))
    ports = ("SCALE", "BIAS", "PREV_RUNNING_MEAN", "PREV_RUNNING_VAR")
    given |= zip(ports, inputs(case, scale, bias, *running), strict=True)
    given |= {"EPSILON": case.number(EPSILON), "MOMENTUM": case.number(0.25)}
    given["ACCUM_COUNT"] = case.number(x[:, 0].numel(), torch.int64)
    outputs = add_node(
        case, "BN_FINALIZE", given, "EQ_SCALE EQ_BIAS MEAN INV_VARIANCE NEXT_RUNNING_MEAN NEXT_RUNNING_VAR"
    )
    _, mean, inv_variance = normalized(x.double(), PIXELS)
    expected = [scale * inv_variance, bias - mean * scale * inv_variance, mean, inv_variance, *moved(*running, x, 0.25)]
    check(case, dict(zip(outputs, expected, strict=True)))


def test_weight_gradients_also_give_the_coefficients_of_the_data_gradient():
    case, loss, x, (scale,) = Case(torch.float32), data(IMAGE) - 1, data(IMAGE), per_channel(1)
    leaves = wide(x, scale, scale)
    y, *statistics = normalized(leaves[0], PIXELS, *leaves[1:])
    operands = inputs(case, loss, x, scale, *(each.detach().float() for each in statistics))
    given = dict(zip(("DY", "X", "SCALE", "MEAN", "INV_VARIANCE"), operands, strict=True))
    *gradients, of_loss, of_x, shift = add_node(
        case, "DBN_WEIGHT", given, "DSCALE DBIAS EQ_SCALE_DY EQ_SCALE_X EQ_BIAS"
    )
    graph = case.graph
    dx = graph.add(graph.add(graph.mul(given["DY"], of_loss), graph.mul(given["X"], of_x)), shift)
    check(case, dict(zip([dx, *gradients], torch.autograd.grad(y, leaves, loss.double()), strict=True)))


NAME = {"name": "culprit"}


def epsilon(t):
    return t(1, 1, dtype=torch.float32, is_pass_by_value=True)


BAD_INPUT = {
    "'EPSILON' is missing": lambda g, t: g.layernorm(t(4, 8), t(1, 8), t(1, 8), None, TRAINING, **NAME),
    "does not broadcast": lambda g, t: g.layernorm(t(4, 8), t(1, 7), t(1, 8), epsilon(t), TRAINING, **NAME),
    "epsilon must be one number": lambda g, t: g.rmsnorm(t(4, 8), t(1, 8), None, t(1, 8), TRAINING, **NAME),
    "must be a float": lambda g, t: g.rmsnorm(t(4, 8, dtype=torch.int8), None, None, epsilon(t), TRAINING, **NAME),
    "the loss is": lambda g, t: g.rmsnorm_backward(t(1, 8), t(4, 8), t(1, 8), t(4, 1), **NAME),
    "takes the mean": lambda g, t: g.layernorm_backward(t(4, 8), t(4, 8), t(1, 8), None, t(4, 1), **NAME),
    "together": lambda g, t: g.batchnorm(t(4, 8), t(1, 8), t(1, 8), t(1, 8), None, epsilon(t), epsilon(t), **NAME),
    "'MEAN' is .* does not broadcast": lambda g, t: g.batchnorm_inference(t(1, 8), t(4, 8), *[t(1, 8)] * 3, **NAME),
}


@pytest.mark.parametrize("words", BAD_INPUT)
def test_bad_input_names_the_node(words):
    assert_refused(BAD_INPUT[words], ValueError, words)


def test_statistics_shared_between_gpus_are_declined():
    def build(g, t):
        return g.batchnorm(t(4, 8), t(1, 8), t(1, 8), epsilon=epsilon(t), peer_stats=[t(2, 32), t(2, 32)], **NAME)

    assert_refused(build, UNSUPPORTED, "PEER_STATS")
