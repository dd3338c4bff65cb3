"""What the suite's cases cannot say about sorts and scans: run-time sizes, ties in a top-k, gradients and builds."""

import pytest
import torch
from suite.cases import BF16, F32, rand, randint
from suite.contract import assert_meets_contract, exact, on
from suite.ordering import distinct, route, tied
from test_templates import kernels_of, ptx_of

from cudnnc.frontends import fx


def assert_agrees(compiled, function, *inputs):
    assert_meets_contract(
        compiled(*inputs), function(*inputs), exact(function, on(inputs[0].device, inputs, torch.float64))
    )


@pytest.mark.parametrize("hint", [9, 1500])
def test_one_plan_routes_any_number_of_tokens(hint, options, device):
    def function(x):
        return route(x, 4)

    compiled = torch.compile(function, backend="cudnnc", fullgraph=True, options=options)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (hint, 2, 333, 5000):
            x = (distinct(tokens, 40) / 8).to(device)
            torch._dynamo.mark_dynamic(x, 0)
            assert_agrees(compiled, function, x)


@pytest.mark.parametrize("hint", [40, 20001])
def test_one_plan_takes_rows_of_any_length(hint, options, device):
    def function(x):
        return *x.sort(stable=True, descending=True), x.topk(3)[0], x.cumsum(1)

    compiled = torch.compile(function, backend="cudnnc", fullgraph=True, options=options)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for length in (hint, 5, 1025, 30000):
            x = tied(2, length, dtype=torch.int16).to(device)
            torch._dynamo.mark_dynamic(x, 1)
            assert_agrees(compiled, function, x)


@pytest.mark.parametrize(("dtype", "length"), [(BF16, 100), (F32, 9001), (torch.uint8, 5000)])
@pytest.mark.parametrize("largest", [True, False])
def test_a_top_k_is_the_start_of_the_stable_sort(dtype, length, largest, options, device):
    x = tied(3, length, dtype=dtype)
    x[0] = x[0].sort(descending=largest)[0][-1]  # nothing but the element that comes last, as padding does
    wanted = [each[:, :20] for each in x.sort(stable=True, descending=largest)]
    x = x.to(device)
    ours = fx.compile(lambda x: tuple(x.topk(20, largest=largest)), (x,), **options)(x)
    torch.testing.assert_close([each.cpu() for each in ours], wanted, rtol=0, atol=0, equal_nan=True)


def test_clamped_keys_take_one_pass(options, device):
    def function(i):
        return tuple(i.clamp(-7, 300).sort(stable=True, descending=True))

    keys = randint(400, 3, 1000, low=-50).to(device)
    compiled = fx.compile(function, (keys,), **options)
    assert_agrees(compiled, function, keys)
    assert [d.template for d in compiled.report.dispatches] == ["loop", "ordering"]


def test_gradients_pass_through(options, device):
    def function(x):
        return (x.topk(3)[0].cumsum(1) * x.sort()[0][:, :3]).sum()

    x = rand(5, 20, dtype=F32).to(device).requires_grad_()
    compiled = torch.compile(function, backend="cudnnc", fullgraph=True, options=options | {"strict": False})
    torch.testing.assert_close(*(torch.autograd.grad(each(x), x) for each in (compiled, function)))


@pytest.mark.toolchain
@pytest.mark.parametrize("target", ["sm80", "sm100", "sm120"])
def test_every_template_builds(target, tmp_path):
    ops = {op.name: op for name in ("route-1201x128", "cumsum_of_a_mask") for op in kernels_of(name)}
    assert len(ops) == 4
    for name, op in ops.items():
        (folder := tmp_path / name).mkdir()
        assert ("griddepcontrol.wait" in ptx_of(op, target, folder)) == (target != "sm80")
