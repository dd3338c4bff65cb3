"""Gradients meet the same contract as results."""

import pytest
import torch
import torch.nn.functional as F
from suite.attention import padding, qkv
from suite.cases import channels_last, rand, randint, weight
from suite.contract import assert_meets_contract, exact, on
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.frontends import fx
from cudnnc.frontends.fx import graphs


def layer(x, w, b, gain):
    return F.gelu(F.linear(F.layer_norm(x, gain.shape, gain, gain), w, b))


def conv_block(x, w, gain):
    normalised = F.batch_norm(F.conv2d(x, w, padding=1), None, None, gain, gain, training=True)
    return F.max_pool2d(normalised.relu(), 2)


CASES = {
    "layer": (layer, lambda: (rand(3, 20, 64), weight(48, 64), rand(48), rand(64)), True),
    "rms_norm": (lambda x, g: F.silu(F.rms_norm(x, g.shape, g, 1e-6)), lambda: (rand(24, 64), rand(64)), True),
    "attention": (
        lambda *t: F.scaled_dot_product_attention(*t, is_causal=True, enable_gqa=True),
        lambda: qkv(2, 4, 24, 24, 32, 2),
        True,
    ),
    "attention_bias": (F.scaled_dot_product_attention, lambda: (*qkv(1, 1, 64, 64, 64), rand(64, 64) - 120), True),
    "attention_padding": (F.scaled_dot_product_attention, lambda: (*qkv(2, 2, 24, 24, 32), padding([24, 9], 24)), True),
    "embedding_loss": (
        lambda t, i: F.cross_entropy(F.embedding(i, t).float(), i),
        lambda: (rand(16, 16), randint(16, 40)),
        True,
    ),
    "convolution": (
        conv_block,
        lambda: (channels_last(rand(4, 8, 8, 8).float()), weight(8, 8, 3, 3).float(), rand(8).float()),
        False,
    ),
}
SEEDS = {
    "dense": lambda out: out.backward(torch.linspace(-1, 2, out.numel()).bfloat16().view(out.shape).to(out)),
    "stride_zero": lambda out: out.sum().backward(),
    "transposed": lambda out: (
        (out.mT.flatten().float() * (torch.arange(out.numel(), device=out.device) % 3)).sum().backward()
    ),
}


def gradients(function, inputs, seed):
    inputs = [each.requires_grad_(each.is_floating_point()) for each in inputs]
    SEEDS[seed](result := function(*inputs))
    return result, [each.grad for each in inputs if each.requires_grad]


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        *((name, "dense") for name in CASES),
        ("layer", "stride_zero"),
        ("attention", "stride_zero"),
        ("attention", "transposed"),
    ],
)
def test_gradients(name, seed, options, device):
    function, make, strict = CASES[name]
    inputs = make()
    compiled = torch.compile(
        lambda *args: function(*args), backend="cudnnc", fullgraph=True, options=options | {"strict": strict}
    )
    wanted = gradients(lambda *args: exact(function, args), on(device, inputs, torch.float64), seed)
    assert_meets_contract(
        gradients(compiled, on(device, inputs), seed), gradients(function, on(device, inputs), seed), wanted
    )


def test_rows_that_see_no_key_have_zero_gradients(options, device):
    inputs = on(device, (*qkv(1, 1, 8, 8, 32), (torch.arange(8) < 4)[:, None].expand(8, 8)))
    compiled = torch.compile(lambda *args: F.scaled_dot_product_attention(*args), backend="cudnnc", options=options)
    result, (d_q, d_k, d_v) = gradients(compiled, inputs, "dense")
    assert not result[:, :, 4:].any() and not d_q[:, :, 4:].any()
    assert d_q[:, :, :4].any() and d_k.isfinite().all() and d_v.isfinite().all()


def test_fx_compile_is_differentiable_in_the_weights(options, device):
    model, x = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Tanh()).to(device), rand(4, 16).float().to(device)
    ours = torch.autograd.grad(fx.compile(model, (x,), **options)(x).sum(), model.parameters())
    torch.testing.assert_close(ours, torch.autograd.grad(model(x).sum(), model.parameters()))


def test_fake_tensors_compile_the_backward_too(monkeypatch):
    compiled = []
    monkeypatch.setattr(
        graphs.pipeline,
        "compile_module",
        lambda *args, real=graphs.pipeline.compile_module: compiled.append(real(*args)) or compiled[-1],
    )
    with FakeTensorMode():
        examples = [
            torch.empty(shape, dtype=torch.bfloat16, requires_grad=True) for shape in ((8, 64), (48, 64), (48,), (64,))
        ]
    fx.compile(layer, examples, strict=True, build=False)
    products = [sum(d.template == "gemm" for d in each.report.dispatches) for each in compiled]
    assert products == [1, 1, 2]
