"""A compiled function behaves as eager does: memory, aliasing, mutation, sizes and fallbacks."""

import math

import pytest
import torch
import torch.nn.functional as F
from suite.cases import F32, channels_last, rand, weight
from suite.contract import assert_meets_contract, assert_same_strides, exact, on
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.utils import counters

from cudnnc.dialects.errors import FallbackWarning, InvalidError, UnsupportedError
from cudnnc.frontends import fx
from cudnnc.runtime import ArgumentError


@pytest.fixture(params=["torch.compile", "fx.compile"])
def compile_with(request, options):
    def compile_either(function, *examples, **more):
        if request.param == "fx.compile":
            return fx.compile(function, examples, **options | more)
        return torch.compile(function, backend="cudnnc", fullgraph=True, options=options | more)

    return compile_either


def check(compiled, function, *inputs):
    device = inputs[0].device
    eager, wanted = function(*on(device, inputs)), exact(function, on(device, inputs, torch.float64))
    assert_meets_contract(ours := compiled(*inputs), eager, wanted)
    assert_same_strides(ours, eager)


def test_outputs_are_fresh(compile_with, device):
    x = rand(4, 8).to(device)
    compiled = compile_with(lambda x: (x + 0, x * 1, x.clone(), x * 1), x)
    first, before = compiled(x), x.clone()
    compiled(x * 2)
    assert len({x.data_ptr(), *(result.data_ptr() for result in first)}) == 5
    assert all(torch.equal(result, before) for result in first)


def test_outputs_alias_as_in_eager(compile_with, device):
    def function(x):
        y = x * 2
        return x[1:, ::2].T, y, y[2], (x + 1)[:, :3], (x[0] - 1).expand(3, 8)

    x = rand(4, 8).to(device)
    compiled = compile_with(function, x)
    check(compiled, function, x)
    view, y, row, *_ = compiled(x)
    x.fill_(3), y.fill_(5)
    assert view.eq(3).all() and row.eq(5).all()


def swap(a, b):
    old = a.clone()
    a.copy_(b), b.copy_(old)
    return old + 1


def write_cache(cache, length, new):
    cache.index_copy_(0, length + torch.arange(2, device=new.device), new)
    length += 2
    return cache.sum(0)


MUTATIONS = {
    "add": (lambda x, y: x.add_(y) * 2, lambda: (rand(4, 8), rand(8))),
    "view": (lambda x: x[1:, ::2].mul_(2).sum(), lambda: (rand(4, 8),)),
    "transposed": (lambda x: x.copy_(x.T * 2) + 1, lambda: (rand(8, 8),)),
    "swap": (swap, lambda: (rand(4, 8), rand(4, 8))),
    "cache": (write_cache, lambda: (rand(6, 8), torch.tensor(1), rand(2, 8))),
    "misaligned": (lambda x: x.add_(1) * 2, lambda: (rand(33)[1:],)),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_inputs_change_as_in_eager(name, compile_with, device):
    function, make = MUTATIONS[name]
    ours = on(device, make())
    theirs = on(device, ours)
    compiled = compile_with(function, *on(device, ours))
    for _ in range(2):
        torch.testing.assert_close(compiled(*ours), function(*theirs), atol=0.1, rtol=0.02)
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_cache_is_written_in_place():
    report = fx.explain(write_cache, *MUTATIONS["cache"][1]())
    assert not [d for d in report.dispatches if d.name == "copy" and d.results == ["bf16[6, 8]"]]


@torch.no_grad()
def test_weights_changed_after_compiling_are_seen(compile_with, device):
    layer, x = torch.nn.Linear(16, 8).to(device, torch.bfloat16), rand(4, 16).to(device)
    compiled = compile_with(layer, x)
    compiled(x)
    layer.weight.mul_(-2)
    layer.bias = torch.nn.Parameter(layer.bias + 1)
    torch.testing.assert_close(compiled(x), layer(x), atol=0.03, rtol=0.02)


ENGINE_CALLS = {
    "loop": (lambda x, y: x * y, [(8, 64), (64,)]),
    "gemm": (F.linear, [(24, 64), (32, 64)]),
    "convolution": (lambda x, w: F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)), [(2, 5, 5, 8), (8, 3, 3, 8)]),
    "attention": (lambda q, k: F.scaled_dot_product_attention(q, k, k), [(1, 2, 16, 32)] * 2),
}


@pytest.mark.parametrize("name", ENGINE_CALLS)
def test_misaligned_inputs_after_aligned_ones(name, compile_with, device):
    function, shapes = ENGINE_CALLS[name]
    compiled = compile_with(function, *(rand(*shape).to(device) for shape in shapes))
    for start in (0, 1, 2, 3, 0):
        check(compiled, function, *(rand(math.prod(shape) + start).to(device)[start:].view(shape) for shape in shapes))


def scaled(factor):
    return lambda x: x * factor


PAIRS = {
    "strides": [(scaled(2.0), lambda: rand(16, 16)), (scaled(2.0), lambda: rand(16, 16).T)],
    "dtype": [(scaled(2.0), lambda: rand(16, 16)), (scaled(2.0), lambda: rand(16, 16, dtype=torch.float16))],
    "scale": [(scaled(2.0), lambda: rand(16, 16)), (scaled(3.0), lambda: rand(16, 16))],
    "body": [(lambda x: x.sin(), lambda: rand(16, 16)), (lambda x: x.cos(), lambda: rand(16, 16))],
    "rounding": [
        (lambda x, d=d: x.to(d).float(), lambda: rand(16, dtype=F32)) for d in (torch.float16, torch.bfloat16)
    ],
    "batch": [(scaled(2.0), lambda: rand(16).as_strided((1, 16), (0, 1))), (scaled(2.0), lambda: rand(2, 16))],
}


@pytest.mark.parametrize("name", PAIRS)
def test_calls_that_differ_in_one_thing_do_not_share_a_kernel(name, options, device):
    for function, make in [*PAIRS[name], *reversed(PAIRS[name])]:
        x = on(device, make())
        compiled = fx.compile(function, (x,), **options)
        for _ in range(2):
            torch.testing.assert_close(compiled(x), function(x), atol=0, rtol=0.008 if name == "body" else 0)


def block(x, w, gain):
    hidden = F.layer_norm(x, gain.shape, gain)
    heads = F.linear(hidden, w).unflatten(-1, (2, 32)).transpose(1, 2)
    scores = (heads @ heads.mT * 0.1).softmax(-1)
    mixed = F.scaled_dot_product_attention(heads, heads, scores @ heads, is_causal=True).transpose(1, 2).flatten(2)
    return torch.cat([x[:, 1:], mixed[:, ::2]], 1) / x.shape[1], x.shape[0] * x.shape[1]


def test_symbolic_sizes_compile_once(options, device):
    compiled = torch.compile(block, backend="cudnnc", fullgraph=True, options=options)
    w, gain = on(device, (weight(64, 64), rand(64)))
    counters.clear()
    for batch, length in [(3, 24), (2, 7), (5, 130), (4, 65)]:
        x = rand(batch, length, 64).to(device)
        torch._dynamo.mark_dynamic(x, [0, 1])
        check(compiled, block, x, w, gain)
    assert counters["stats"]["unique_graphs"] == 1


class Pooled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(8, 16, 3, stride=2, padding=1, dtype=torch.bfloat16)

    def forward(self, x, scale=2):
        return {"mean": F.max_pool2d(self.conv(x).relu(), 2).mean((2, 3)) * scale}


@torch.no_grad()
def test_an_exported_program_takes_any_size_in_its_range(options, device):
    model, auto = Pooled().to(device), torch.export.Dim.AUTO
    shapes = {"x": {0: torch.export.Dim("batch", max=8), 2: auto, 3: auto}, "scale": None}
    program = torch.export.export(model, (rand(2, 8, 16, 20).to(device),), {"scale": 3}, dynamic_shapes=shapes)
    compiled = fx.compile(program, **options)
    for shape in [(2, 8, 16, 20), (1, 8, 15, 31), (8, 8, 12, 11)]:
        x = rand(*shape).to(device)
        torch.testing.assert_close(compiled(x, scale=3), model(x, scale=3), atol=0.03, rtol=0.02)
    with pytest.raises(ArgumentError, match="from 1 to 8"):
        compiled(rand(9, 8, 12, 11).to(device), scale=3)
    with pytest.raises(ArgumentError, match="compiled in as 3"):
        compiled(x, scale=4)


def test_a_graph_module_compiles(options, device):
    module, x = (
        torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()).to(device)),
        rand(3, 8, dtype=F32).to(device),
    )
    with torch.no_grad():
        torch.testing.assert_close(fx.compile(module, (x,), **options)(x), module(x))


def test_other_strides_are_taken_and_other_shapes_refused(options, device):
    x = rand(8, 8).to(device)
    compiled = fx.compile(scaled(2.0), (x,), **options)
    assert torch.equal(compiled(x.T), x.T * 2)
    for wrong, message in [(x[:4], "shape"), (x.float(), "bfloat16"), (x[0], "rank 2"), (3, "tensor")]:
        with pytest.raises(ArgumentError, match=message):
            compiled(wrong)


def with_unknown_ops(x):
    values, indices = (x * 2).cummax(-1)
    return torch.special.i0(values.float()).logcumsumexp(0) + 1, indices


def test_unknown_ops_run_through_aten_one_at_a_time(compile_with, device):
    x = torch.randperm(32).view(4, 8).to(device) / 16
    torch.testing.assert_close(compile_with(with_unknown_ops, x, strict=False)(x), with_unknown_ops(x))
    fallbacks = [d for d in fx.explain(with_unknown_ops, x).dispatches if d.engine == "aten"]
    assert [d.name.split(".")[1] for d in fallbacks] == ["cummax", "i0", "logcumsumexp"]
    assert all(d.refusals and "test_semantics.py" in d.location for d in fallbacks)


def test_strict_names_every_fallback_and_its_line(compile_with, device):
    x, line = rand(4, 8).to(device), with_unknown_ops.__code__.co_firstlineno + 1
    with pytest.raises(
        (UnsupportedError, BackendCompilerFailed),
        match=rf"(?s)test_semantics.py:{line} .*aten.cummax.*aten.logcumsumexp",
    ):
        compile_with(with_unknown_ops, x)(x)


def test_random_ops_keep_their_order(options, device):
    def function(x):
        first, second = torch.rand_like(x), torch.rand_like(x)
        return second + x, torch.randn_like(x), first * 2

    x, results = rand(4, 8, dtype=F32).to(device), []
    for each in (function, torch.compile(function, backend="cudnnc", options=options | {"strict": False})):
        torch.manual_seed(1)
        results.append(each(x))
    torch.testing.assert_close(*results)


def test_sizes_that_depend_on_values_run_in_eager_with_a_warning(options, device):
    x = rand(16).to(device)
    with pytest.warns(FallbackWarning, match="depends on a tensor's values"):
        result = torch.compile(
            lambda x: x[x > 0] * 2, backend="cudnnc", fullgraph=True, options=options | {"strict": False}
        )(x)
    assert torch.equal(result, x[x > 0] * 2)


def test_an_index_out_of_range_is_an_error():
    table, ids = rand(5, 8), torch.tensor([0, 4])
    compiled = fx.compile(F.embedding, (ids, table), build=False)
    for wrong in (5, -1):
        with pytest.raises(IndexError):
            compiled(torch.tensor([0, wrong]), table)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"stirct": True}, InvalidError, "no option 'stirct'"),
        ({"target": "sm70"}, UnsupportedError, "sm80"),
        ({"strict": "no"}, InvalidError, "must be a bool"),
        ({"knobs": {"gem": {}}}, InvalidError, "maps loop, matmul, gemm"),
        ({"knobs": {"gemm": {"group": 0}}}, InvalidError, "'group' cannot be 0"),
        ({"prefer": "triton"}, InvalidError, "gemm"),
        ({"knobs": {"gemm": {"tile_q": 1}}}, InvalidError, "tile_q"),
        ({"knobs": {"gemm": {"tile_n": 100}}}, InvalidError, "multiples of 16"),
    ],
)
def test_bad_options_are_named(given, error, message):
    with pytest.raises(error, match=message):
        fx.compile(F.linear, (rand(8, 8), rand(8, 8)), build=False, **given)


def test_tf32_follows_torch():
    def engines():
        return [d.engine for d in fx.explain(torch.mm, rand(512, 512, dtype=F32), rand(512, 512, dtype=F32)).dispatches]

    assert engines() == ["cutedsl"]
    torch.set_float32_matmul_precision("high")
    try:
        assert engines() == ["cudnn"]
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("target", ["sm80", "sm89", "sm110"])
def test_a_target_without_a_family_refuses_the_gemm(target):
    (dispatch,) = fx.explain(F.linear, rand(512, 512), rand(512, 512), target=target).dispatches
    assert dispatch.engine == "cudnn" and any("family sm90" in refusal for refusal in dispatch.refusals)


def test_a_written_argument_may_not_share_memory_with_another(options, device):
    x = rand(8).to(device)
    compiled = fx.compile(lambda a, b: a.add_(1) * b, (x, x.clone()), **options)
    with pytest.raises(ArgumentError, match="shares memory"):
        compiled(x, x)


@pytest.mark.parametrize(("knobs", "message"), [({"lanes": 8}, "must divide"), ({"unroll": 1}, "must cover")])
def test_knobs_that_would_change_the_result_are_refused(knobs, message):
    with pytest.raises(InvalidError, match=message):
        fx.compile(lambda x: x.softmax(-1), (rand(4, 201),), build=False, knobs={"loop": knobs})


def test_a_product_past_32_bit_extents_is_refused():
    class Flattened(torch.nn.Module):
        def forward(self, x, w):
            return F.linear(x.flatten(0, 1), w)

    shapes = ({0: torch.export.Dim("a"), 1: torch.export.Dim("b")}, None)
    compiled = fx.compile(
        torch.export.export(Flattened(), (rand(3, 5, 8), rand(8, 8)), dynamic_shapes=shapes), build=False
    )
    with pytest.raises(ArgumentError, match="m = 4294967296"):
        compiled(rand(8).expand(2**16, 2**16, 8), rand(8, 8))


def test_a_convolution_keeps_channels_last(compile_with, device):
    x, w = on(device, (channels_last(rand(2, 8, 5, 5)), channels_last(weight(8, 8, 3, 3))))
    check(compile_with(lambda x, w: F.conv2d(x, w), x, w), F.conv2d, x, w)


def test_f32_convolutions_run_under_torchs_default_of_tf32(options, device):
    x, w = on(device, (rand(2, 32, 12, 12, dtype=F32), weight(16, 32, 3, 3, dtype=F32)))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        compiled = torch.compile(lambda x, w: F.conv2d(x, w).relu(), backend="cudnnc", options=options)
        torch.testing.assert_close(compiled(x, w), F.conv2d(x, w).relu(), atol=5e-3, rtol=5e-3)
