"""8-bit attention's forward pass on every kind of plan, against f64."""

import math
import re

import pytest
import torch
from test_templates import frame_sizes, ptx_of

from cudnnc.frontends import cudnn

from .harness import DEVICE, Case
from .test_attention import (
    DECODE,
    KNOBS,
    SPOILT,
    Problem,
    assert_near,
    assert_near_float8,
    assert_ours_ran,
    needs_sm90,
    ours_with,
    scalars,
)

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
USUAL = {"queries": 200, "keys": 333, "dims": (128, 128), "dtype": E4M3}
PROBLEMS = {
    "plain": {},
    "causal_shared_heads": {"right": 0, "heads": (4, 2, 2)},
    "at_end": {"right": 0, "at_end": True},
    "window": {"left": 70, "right": 0, "dims": (64, 64)},
    "e5m2": {"dtype": E5M2, "right": 0},
    "narrow": {"dims": (16, 48)},
    "wide": {"dims": (256, 256)},
    "uneven": {"dims": (192, 96)},
    "sink": {"sink": True, "right": 0},
    "bias": {"bias": (1, 4, 200, 333)},
    "decode": DECODE,
}


def run(settings, result=E4M3, pages=None, growth=0.0, **more):
    """The data are the stored numbers times their scales. With `growth`, later keys have larger scores."""
    problem, descales = Problem(**USUAL | settings).draw(), {"q": 0.5, "k": 0.75, "v": 0.25}
    case = Case(problem.dtype, **more)
    stored = {name: problem.data[name] for name in "qkv"}
    stored["k"] = (stored["k"].float() * (1 + growth * torch.linspace(0, 1, problem.keys)[:, None])).to(problem.dtype)
    problem.data |= {name: stored[name].float() * scale for name, scale in descales.items()}
    problem.data |= {"bias": problem.data["bias"].half()} if problem.bias else {}
    given = {name.removeprefix("diagonal_band_"): value for name, value in problem.settings(case).items()}
    pools, paging = problem.pages(case, stored, pages) if pages else ([], {})
    operands = [problem.input(case, name, stored[name]) for name in ("q" if pages else "qkv")]
    scales = scalars(case, *descales.values(), 1 / 256, 256, 64)
    outputs = case.graph.sdpa_fp8(*operands, *pools, *scales, generate_stats=True, **given, **paging)
    outputs[0].set_data_type(result)
    expected, likes = problem.expected(), {}
    for name, output, dtype in zip(("o", "stats"), outputs, (result, torch.float32), strict=False):
        problem.declare_ragged(case, output, name, expected[name].shape)
        likes[output] = problem.stored(name, expected[name]).to(dtype)
    outcomes = case.outcomes(*outputs, buffers=likes if problem.ragged else None)
    for plan, (o, stats, largest_weight, largest) in outcomes.items():
        wanted = problem.stored("o", expected["o"])
        assert torch.equal(o.float().isnan(), wanted.isnan()), plan
        assert_near_float8(o.float().nan_to_num() / 64, wanted.nan_to_num(), plan)
        assert_near(stats, problem.stored("stats", expected["stats"]), 1e-3, plan)
        assert largest.item() == pytest.approx(expected["o"].abs().max().item(), rel=0.1), plan
        if "attention." in plan:
            assert largest_weight.item() == pytest.approx(expected["weights"].max().item(), rel=0.02)
    if DEVICE == "cpu" or torch.cuda.get_device_capability() == (9, 0):
        assert_ours_ran(outcomes)


@pytest.mark.parametrize("name", PROBLEMS)
def test_forward(name):
    run(PROBLEMS[name])


@pytest.mark.parametrize("result", [torch.bfloat16, torch.float16, E5M2])
def test_other_results(result):
    run({"right": 0}, result)


@needs_sm90
@pytest.mark.parametrize("knobs", KNOBS)
def test_scores_that_grow_stay_in_range_under_other_knobs(knobs):
    run({"keys": 1000, "dims": (64, 64)}, growth=8, record=ours_with(**KNOBS[knobs]))


@needs_sm90
@pytest.mark.parametrize(
    ("name", "pages"), [("padded", None), ("ragged_and_empty", None), ("ragged", None), ("window", (16, 32))]
)
def test_our_kernel_takes_anything_in_the_padding(name, pages):
    run(SPOILT[name] | {"spoilt": True}, pages=pages, record=ours_with())


@pytest.mark.parametrize("version", [100, 120])
def test_other_families_say_why_they_refuse(version):
    case = Case(E4M3, sm_version=version)
    x, scale = case.graph.tensor([1, 2, 128, 64]), case.graph.tensor([1], data_type=cudnn.data_type.FLOAT)
    case.graph.sdpa_fp8(x, x, x, *[scale] * 6, attn_scale=1 / math.sqrt(64))[0].set_output(True)
    case.graph.create_execution_plans()
    assert "takes 8-bit floats only on sm90" in str(case.graph.select_plan(1).explain())


@pytest.mark.toolchain
def test_both_products_are_in_8_bits_and_nothing_spills(tmp_path):
    case = Case(E5M2, sm_version=90)
    x, scale = case.graph.tensor([4, 16, 4096, 128]), case.graph.tensor([1], data_type=cudnn.data_type.FLOAT)
    for output in filter(None, case.graph.sdpa_fp8(x, x, x, *[scale] * 6, use_causal_mask=True)):
        output.set_output(True)
    case.graph.create_execution_plan(*ours_with())
    (op,) = case.graph._plans.at(0).lowered.kernels.values()
    ptx = ptx_of(op, "sm90", tmp_path, "ptx cubin")
    assert set(re.findall(r"wgmma.mma_async\S*k32.f32.(\w+.\w+)", ptx)) == {"e5m2.e5m2", "e4m3.e5m2"}
    assert set(frame_sizes(next(tmp_path.glob("*.cubin")).read_bytes())) == {0}
