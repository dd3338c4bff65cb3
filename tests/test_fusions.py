"""What the numerical suite cannot say about the fusions around a matmul: sizes, memory, bits and random shapes."""

import random

import pytest
import torch
import torch.nn.functional as F
from suite.cases import rand, weight
from suite.contract import assert_meets_contract, exact, on
from suite.fusions import by_hand, ends_of, experts, grouped, kmeans, maxsim, scores, swiglu
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.dialects import cudnn
from cudnnc.frontends import fx


def check(compiled, function, inputs, device):
    inputs = on(device, inputs)
    assert_meets_contract(compiled(*inputs), function(*inputs), exact(function, on(device, inputs, torch.float64)))


def planned(function, *shapes):
    """The kernels, and the bytes of the arena."""
    with FakeTensorMode():
        compiled = fx.compile(function, [rand(*shape) for shape in shapes], strict=True, build=False)
    return [each.template for each in compiled.report.dispatches], cudnn.function_of(
        compiled._inference.compiled.module
    ).arena


@pytest.mark.parametrize(
    ("function", "shapes", "kernels", "product"),
    [
        (swiglu, [(16384, 1024), (3072, 1024), (3072, 1024)], ["gemm"], 16384 * 3072),
        (kmeans, [(262144, 128), (4096, 128)], ["loop", "gemm"], 262144 * 4096),
        (maxsim, [(1024, 128), (1000, 1024, 128)], ["gemm", "loop"], 1024 * 1000 * 1024),
    ],
)
def test_a_large_product_is_never_stored(function, shapes, kernels, product):
    found, arena = planned(function, *shapes)
    assert found == kernels and arena < 2 * product / 100


def test_a_softmax_of_a_product_stays_one_row_kernel():
    assert planned(lambda x, w: ((y := x @ w) - y.amax(-1, True)).exp(), (16384, 64), (64, 512))[0] == ["gemm", "loop"]


def test_a_norm_whose_outcome_is_returned_is_not_folded():
    def layer(x, w, gain, v):
        return (y := by_hand(x @ w, gain)), y @ v

    assert planned(layer, (16384, 512), (512, 512), (512,), (512, 512))[0] == ["gemm", "loop", "gemm"]


def test_norms_fold_along_a_residual_stream_that_ends_in_a_row_kernel():
    def stack(h, gain, up, down):
        for _ in range(24):
            h = h + F.linear(F.linear(by_hand(h, gain), up).relu(), down)
        return by_hand(h, gain)

    assert planned(stack, (16384, 512), (512,), (1024, 512), (512, 1024))[0] == ["loop", *["gemm"] * 48, "loop"]


@pytest.mark.parametrize("between", [F.gelu, lambda y: y.float().square(), lambda y: F.silu(y).view(64, 128, -1)])
def test_the_gradient_of_a_maximum_finds_its_element(between, device, options):
    x, w = on(device, (rand(8192, 64).requires_grad_(), weight(256, 64)))
    compiled = fx.compile(lambda x, w: between(x @ w.T).amax(1), (x, w), **options)
    (ours,), (eager,) = (torch.autograd.grad(y.sum(), x) for y in (compiled(x, w), between(x @ w.T).amax(1)))
    assert (ours.float() - eager.float()).norm() < 0.15 * eager.float().norm()  # ties share the gradient


def test_a_split_k_gives_the_same_bits_on_every_run(device, options):
    inputs = on(device, (rand(7, 8192), weight(512, 8192)))
    compiled = fx.compile(lambda x, w: F.linear(x, w).float(), inputs, **options)
    assert compiled.report.dispatches[0].knobs["splits"] > 1
    first = compiled(*inputs)
    assert all(torch.equal(compiled(*inputs), first) for _ in range(200 if device == "cuda" else 2))


def expert_inputs(rows):
    cuts = sorted(random.Random(rows).choices(range(2 * rows), k=4))
    weights = rand(5, 144, 72, scale=0.1), rand(5, 72, 72, scale=0.1)
    return rand(rows, 72), torch.randperm(2 * rows), *weights, torch.tensor([*cuts, 2 * rows]).int(), rand(2 * rows)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (swiglu, lambda rows: (rand(rows, 2048), weight(136, 2048), weight(136, 2048))),
        (kmeans, lambda rows: scores(rows, 1000 - rows // 2)()),
        (maxsim, lambda rows: (weight(rows, 64), rand(9, rows // 2 + 40, 64))),
        (experts, expert_inputs),
    ],
)
def test_sizes_may_be_symbolic(function, inputs, device, options):
    compiled = torch.compile(function, backend="cudnnc", fullgraph=True, options=options)
    for rows in (11, 700, 130, 4):  # the second call makes the sizes that changed symbolic
        check(compiled, function, inputs(rows), device)


def test_offsets_out_of_order_or_range_touch_no_other_memory(device, options):
    x, w, ends = on(device, (rand(300, 64), rand(5, 64, 64), torch.tensor([-9, 200, 50, 2**31 - 1, 0]).int()))
    compiled = fx.compile(grouped, (x, w, ends), **options)
    assert torch.equal(compiled(x, w, ends), compiled(x, w, ends_of(0, 200, 0, 100, 0).to(device)))


@pytest.mark.parametrize("fast", [False, True])
def test_experts_in_8_bits(fast, device, options):
    def scaled(x, w, x_scales, w_scales, ends):
        return torch._scaled_grouped_mm(
            x, w.mT, x_scales, w_scales, ends, out_dtype=torch.bfloat16, use_fast_accum=fast
        )

    x, w = (rand(*shape).to(torch.float8_e4m3fn) for shape in ((333, 272), (4, 144, 272)))
    inputs = on(device, (x, w, torch.rand(333), torch.rand(4, 144), ends_of(100, 0, 3, 230)))
    with FakeTensorMode() as mode:
        compiled = fx.compile(scaled, [*map(mode.from_tensor, inputs)], **options)
    x, w, x_scales, w_scales, ends = inputs
    wanted = grouped(x.double() * x_scales[:, None], (w.double() * w_scales[..., None]).mT, ends)
    assert "gemm" in [each.template for each in compiled.report.dispatches]
    torch.testing.assert_close(compiled(*inputs).double(), wanted, rtol=2**-7, atol=0.05 if fast else 0.01)


REDUCTIONS = ["sum", "mean", "amax", "amin", "argmax", "argmin", "logsumexp"]


@pytest.mark.parametrize("seed", range(14))
def test_random_reductions_of_products(seed, device, options):
    draw = random.Random(seed)
    (outer, inner), other = (draw.randint(2, 40), draw.choice([33, 128, 300])), draw.choice([77, 256, 600])
    is_tall, is_stored, axis, name = draw.random() < 0.5, draw.random() < 0.2, draw.randrange(3), REDUCTIONS[seed % 7]

    def function(a, b, bias):
        y = (a @ b.T).view(outer, inner, other) if is_tall else (b @ a.T).view(other, outer, inner)
        y = (y.float() + bias).relu()
        return getattr(y, name)(axis), *[y] * is_stored

    inputs = *scores(outer * inner, other, 40)(), torch.randint(3, (other if is_tall else inner,)).float()
    check(fx.compile(function, on(device, inputs), **options), function, inputs, device)
