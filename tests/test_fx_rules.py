"""The corners of ATen's operators and of PyTorch's calling conventions, each against eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export
from torch.testing import assert_close

from cudnnc.dialects.errors import FallbackWarning, UnsupportedError
from cudnnc.frontends import fx
from cudnnc.runtime import ArgumentError

STRICT = {"build": False, "strict": True}
BYTES = torch.tensor([0, 43, 45, 200], dtype=torch.uint8)
FLAGS = torch.tensor([True, False])
FLOATS = torch.linspace(-2, 3, 6).view(2, 3)


def compiled(function, dynamic=False, **options):
    return torch.compile(function, backend="cudnnc", fullgraph=True, dynamic=dynamic, options=STRICT | options)


TRANSLATED = {
    "a wide scalar wraps before a maximum": (lambda x: torch.maximum(x, torch.tensor(300)), BYTES),
    "a wide scalar wraps before a division": (lambda x: x // torch.tensor(300), BYTES),
    "an even number pads with true": (lambda x: F.pad(x, (1, 1), value=2), FLAGS),
    "a fraction pads with true": (lambda x: F.pad(x, (1, 1), value=0.5), FLAGS),
    "the largest is among the values": (
        lambda x: (x.sin() == x.sin().max()).any(),
        torch.linspace(0, 1, 160000).bfloat16().view(4, -1),
    ),
    "NaN and infinity become numbers": (torch.nan_to_num, torch.tensor([math.nan, math.inf, -math.inf, 1]).half()),
    "a comparison sees a rounded product": (lambda x: x * 3 <= 1, torch.tensor([1 / 3], dtype=torch.bfloat16)),
}
LEFT_TO_ATEN = {
    "a write into fp8": lambda x: x.to(torch.float8_e4m3fn).copy_(x * 2).float(),
    "a cast to complex": lambda x: x.to(torch.complex64),
    "a product times zero": lambda x: torch.addmm(x[:, :2], x * math.inf, x.T, alpha=0),
}


@pytest.mark.parametrize("name", TRANSLATED)
def test_corners_that_are_translated(name):
    function, x = TRANSLATED[name]
    assert_close(compiled(function)(x), function(x))


@pytest.mark.parametrize("name", LEFT_TO_ATEN)
def test_corners_that_are_left_to_aten(name):
    function = LEFT_TO_ATEN[name]
    assert_close(fx.compile(function, (FLOATS.clone(),), build=False)(FLOATS.clone()), function(FLOATS.clone()))
    with pytest.raises(UnsupportedError):
        fx.compile(function, (FLOATS.clone(),), **STRICT)


def test_a_lazy_conjugate_is_returned_by_eager():
    x = FLOATS * 1j
    with pytest.warns(FallbackWarning, match="conjugated"):
        assert_close(compiled(lambda x: (x * 2).conj(), strict=False)(x), (x * 2).conj())


WITH_AN_INTEGER = {
    "scaled by a fraction": lambda x, n: torch.add(x, n, alpha=0.5),
    "scaling a fraction": lambda x, n: torch.add(x, 2.5, alpha=n),
    "as a fill": lambda x, n: x.masked_fill(x > 0, n),
    "divided": lambda x, n: x.new_full((2,), n / 2),
    "its magnitude": lambda x, n: x + abs(n),
}


@pytest.mark.parametrize("name", WITH_AN_INTEGER)
def test_integers_known_at_run_time(name):
    ours = compiled(function := WITH_AN_INTEGER[name], dynamic=True)
    for n in (5, -7, 2**40):
        assert_close(ours(FLOATS, n), function(FLOATS, n))


@pytest.mark.filterwarnings("ignore::cudnnc.dialects.errors.FallbackWarning")
def test_a_divisor_may_be_negative():
    ours = compiled(lambda x, n: x + max(70 // n, 0), dynamic=True, strict=False)
    assert_close([ours(FLOATS, 5), ours(FLOATS, -5)], [FLOATS + 14, FLOATS])


def test_batch_norm_trains_with_symbolic_sizes():
    ours, eager = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    step = compiled(ours, dynamic=True)
    for rows in (4, 7):
        x = torch.randn(rows, 3)
        for model in (step, eager):
            model(x).sin().sum().backward()
    assert_close((ours.state_dict(), ours.weight.grad), (eager.state_dict(), eager.weight.grad))


def test_a_decomposed_program_trains_its_buffers():
    ours, eager, x = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3), torch.randn(4, 3)
    for model in (fx.compile(export(ours, (x,)).run_decompositions(), build=False), eager):
        model(x).sin().sum().backward()
    assert_close((ours.state_dict(), ours.weight.grad), (eager.state_dict(), eager.weight.grad))


def test_one_example_may_stand_for_two_inputs():
    assert_close(fx.compile(torch.sub, (FLOATS, FLOATS), **STRICT)(FLOATS * 3, FLOATS), FLOATS * 2)


def test_inputs_that_shared_memory_need_not_do_so_again():
    ours = compiled(lambda a, b: (b[1], a[1]))
    ours(*torch.randn(4, 3).split(2))
    assert_close(ours(FLOATS, FLOATS * 2), (FLOATS[1] * 2, FLOATS[1]))


def test_a_dictionary_is_read_by_its_keys():
    ours = fx.compile(lambda d: d["a"] - d["b"], ({"a": FLOATS, "b": FLOATS * 2},), **STRICT)
    assert_close(ours({"b": FLOATS * 2, "a": FLOATS}), -FLOATS)
    with pytest.raises(ArgumentError, match="nested"):
        ours({"a": FLOATS, "c": FLOATS})


@pytest.mark.parametrize("reloaded", [False, True])
def test_what_export_assumed_of_the_sizes_is_checked(reloaded, tmp_path):
    class ByParity(torch.nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 2 == 0 else x - 1

    program = export(ByParity(), (torch.zeros(4),), dynamic_shapes=[{0: Dim.AUTO}])
    torch.export.save(program, tmp_path / "even.pt2")
    ours = fx.compile(torch.export.load(tmp_path / "even.pt2") if reloaded else program, **STRICT)
    assert_close(ours(torch.zeros(6)), torch.ones(6))
    for odd in (torch.zeros(7), torch.zeros(7, requires_grad=True)):
        with pytest.raises(ArgumentError, match="not exported for s0 = 7"):
            ours(odd)


PARTS = {
    "chunk": lambda x: torch.mul(*x.chunk(2, -1)),
    "alternate": lambda x: x[:, ::2] * x[:, 1::2],
    "slices": lambda x: x[:, : x.shape[1] // 2] @ x[:, x.shape[1] // 2 :].T,
    "thirds": lambda x: torch.addcmul(*x.chunk(3, -1)),
    "unequal": lambda x: torch.cat(x.chunk(2, -1)[::-1], -1),
}


@pytest.mark.parametrize("name", PARTS)
def test_parts_of_a_symbolic_width_compile_once(name):
    ours = compiled(function := PARTS[name], dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for width in (12, 30, 19 if name == "unequal" else 18):
            x = torch.randn(5, width, requires_grad=True)
            got, wanted = ((y := f(x), *torch.autograd.grad(y.sum(), x)) for f in (ours, function))
            assert_close(got, wanted)


def test_an_odd_width_is_refused_where_export_needed_equal_halves():
    program = export(fx.api._Function(PARTS["chunk"]), (torch.ones(3, 8),), dynamic_shapes=(({1: Dim.AUTO},),))
    ours = fx.compile(program, **STRICT)
    assert_close(ours(torch.ones(3, 10)), torch.ones(3, 5))
    with pytest.raises(ArgumentError, match="argument 0"):
        ours(torch.ones(3, 11))


def test_a_replaced_submodule_is_refused():
    model = torch.nn.Sequential(torch.nn.ReLU())
    ours = fx.compile(model, (FLOATS,), **STRICT)
    model[0] = torch.nn.Tanh()
    with pytest.raises(ArgumentError, match="was replaced"):
        ours(FLOATS)


def test_a_module_may_not_change_its_mode():
    model = torch.nn.Dropout().eval()
    ours = fx.compile(model, (FLOATS,), **STRICT)
    model.train()
    with pytest.raises(ArgumentError, match="evaluation mode"):
        ours(FLOATS)


def test_the_first_differentiable_call_leaves_no_autocast_behind():
    ours = fx.compile(torch.nn.Linear(3, 2), (FLOATS,), **STRICT)
    with torch.autocast("cpu"):
        ours(FLOATS)
    assert ours(FLOATS).dtype == torch.float32


def test_compiling_inside_a_fake_mode():
    with FakeTensorMode():
        assert fx.compile(torch.nn.Linear(3, 2), (torch.randn(4, 3),), **STRICT).report.dispatches


def test_control_flow_in_a_function_is_named():
    with pytest.raises(UnsupportedError, match="control flow"):
        fx.explain(lambda x: torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (x,)), FLOATS)


def test_sizes_that_a_decomposition_rules_out_are_refused():
    model = torch.nn.AdaptiveAvgPool2d(2)
    ours = fx.compile(export(model, (torch.randn(2, 3, 8, 8),), dynamic_shapes=[{2: Dim.AUTO}]), build=False)
    assert_close(ours(x := torch.randn(2, 3, 8, 8)), model(x))
    with pytest.raises(ArgumentError):
        ours(torch.randn(2, 3, 9, 8))
