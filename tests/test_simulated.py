"""The Blackwell families' generated code, on the simulator."""

import re
from functools import partial
from unittest import mock

import pytest
import torch
from simulator import launch
from suite.attention import attend, padding, qkv
from suite.cases import F16, F32, rand, randint
from suite.flash import causal, grouped, windowed
from suite.fusions import ends_of, rotated_halves, scores
from suite.narrow import E5M2, block_scaled, float8, quantized, scaled_mm

from cudnnc.dialects import kernel
from cudnnc.frontends import fx
from cudnnc.lowering.reference import executor

pytestmark = pytest.mark.toolchain

ONE, MULTICAST_B = {"paired": 0, "cluster_m": 1, "cluster_n": 1}, {"paired": 0, "cluster_m": 2, "cluster_n": 1}
MULTICAST_A, PAIRED = {"paired": 0, "cluster_m": 1, "cluster_n": 2}, {"paired": 1, "cluster_m": 2, "cluster_n": 1}


@pytest.fixture
def compare():
    """Runs a function's GEMM or attention on the reference executor and on the simulator."""

    def compare(function, inputs, arch, knobs, template="gemm", **settings):
        compiled = fx.compile(
            function,
            inputs,
            target=arch,
            knobs={template: knobs},
            prefer="" if template == "gemm" else template,
            build=False,
        )
        kind, plain = kernel.AnyGemm if template == "gemm" else kernel.AttentionOp, executor.run_kernel
        expected, simulated = compiled(*inputs), []

        def run_kernel(op, buffers, sizes):
            if not isinstance(op, kind):
                return plain(op, buffers, sizes)
            simulated.append(op)
            return launch.run(op, buffers, sizes, arch, **settings)

        with mock.patch.object(executor, "run_kernel", run_kernel):
            outcome = compiled(*inputs)
        assert len(simulated) == 1
        for got, wanted in zip(
            *([each] if torch.is_tensor(each) else each for each in (outcome, expected)), strict=True
        ):
            rtol = max(torch.finfo(got.dtype).eps, 1e-5) if got.is_floating_point() else 0
            atol = 1e-3 if template == "gemm" else rtol  # weights are rounded under another peak
            torch.testing.assert_close(got.float(), wanted.float(), rtol=rtol, atol=atol)
        return simulated[0]

    return compare


def biased(a, b, c):
    return torch.baddbmm(c, a, b)


def factors(m, n, k, a_k_major=True, b_k_major=True, batch=1):
    a = rand(batch, m, k) if a_k_major else rand(batch, k, m).mT
    return a, rand(batch, n, k, scale=0.1).mT if b_k_major else rand(batch, k, n, scale=0.1), rand(n)


@pytest.mark.parametrize(
    ("knobs", "majors"),
    [
        (ONE | {"tile_n": 64}, (False, False)),
        (MULTICAST_A | {"tile_n": 64, "tile_k": 32}, (True, True)),
        (MULTICAST_B | {"tile_n": 128}, (True, False)),
        (PAIRED | {"tile_n": 64}, (False, False)),
        (PAIRED | {"tile_n": 192}, (True, False)),
        (PAIRED | {"tile_n": 256}, (True, True)),
    ],
    ids=str,
)
def test_sm100_in_16_bits(knobs, majors, compare):
    """More tiles than accumulators, more K tiles than stages, and edges on every axis."""
    compare(biased, factors(136, knobs["tile_n"] + 8, 200, *majors, batch=2), "sm100", knobs | {"stages": 3})


@pytest.mark.parametrize("majors", [(True, True), (False, False)])
def test_sm120_in_16_bits(majors, compare):
    knobs = {"tile_m": 64 if majors[0] else 128, "tile_n": 64, "tile_k": 32, "stages": 2}
    compare(biased, factors(72, 72, 72, *majors), "sm120", knobs)


@pytest.mark.parametrize(("arch", "knobs"), [("sm100", PAIRED | {"tile_n": 128}), ("sm120", {"tile_m": 64})])
def test_8_bits_with_a_quantizing_epilogue(arch, knobs, compare):
    compare(quantized, float8(70, 80, 144, dtypes=(torch.float8_e4m3fn, E5M2))(), arch, knobs)


def gated(x, gate, up):
    return (x @ gate).relu() * (x @ up)


def gathered_experts(x, order, w, ends):
    return (y := torch._grouped_mm(x[order], w, ends))[:, ::2] * y[:, 1::2]


def nearest(x, w):
    return tuple((x @ w.T).min(1))


def projections(x, q, v, cos, sin):
    return rotated_halves(x @ q, cos, sin), x @ v


FUSIONS = {
    "gated": (gated, lambda: (rand(130, 72), *rand(2, 72, 72, scale=0.1)), {"tile_n": 64}),
    "gated-paired": (gated, lambda: (rand(130, 72), *rand(2, 72, 72, scale=0.1).mT), PAIRED | {"tile_n": 64}),
    "split": (biased, lambda: factors(5, 56, 328), {"tile_n": 64, "rows": 16, "splits": 3}),
    "swapped": (biased, lambda: factors(70, 136, 72), {"tile_n": 64, "swap": 1}),
    "rotary": (projections, lambda: (rand(20, 72), rand(72, 64), rand(72, 8), *rand(2, 20, 64)), {"tile_n": 128}),
    "nearest": (nearest, scores(130, 150, 64), {"tile_n": 64, "stages": 2}),
    "experts": (
        gathered_experts,
        lambda: (rand(9, 72), randint(9, 160), rand(4, 72, 48, scale=0.1), ends_of(5, 0, 135, 20)),
        {"tile_n": 64},
    ),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fusions_on_sm100(name, compare):
    function, inputs, knobs = FUSIONS[name]
    compare(function, inputs(), "sm100", knobs)


@pytest.mark.parametrize("scaling", ["mxfp8", "nvfp4"])
@pytest.mark.parametrize(
    ("arch", "knobs"),
    [("sm100", ONE | {"tile_n": 128}), ("sm100", PAIRED | {"tile_n": 256}), ("sm120", {"tile_n": 128})],
    ids=str,
)
def test_block_scales(arch, knobs, scaling, compare):
    rows = (130, 272) if arch == "sm100" else (130, 112)
    (a, a_scales, _), (b, b_scales, _) = (
        block_scaled(count, 320 if scaling == "nvfp4" else 384, scaling) for count in rows
    )
    compare(lambda a, b, *scales: scaled_mm(a, b.T, *scales, out_dtype=F32), (a, b, a_scales, b_scales), arch, knobs)


def without_line(mark, which, ptx):
    lines = ptx.splitlines()
    del lines[[number for number, line in enumerate(lines) if mark in line][which]]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("mark", "which"),
    [("mbarrier.try_wait", 0), ("mbarrier.try_wait", -3), ("mbarrier.try_wait", -1), ("tcgen05.commit", 0)],
)
def test_the_simulator_notices_a_missing_barrier(mark, which, compare):
    without_one = partial(without_line, mark, which)
    with pytest.raises(AssertionError):
        compare(biased, factors(136, 200, 200), "sm100", ONE | {"tile_n": 64, "stages": 2}, change=without_one)


def rising_scores():
    """Each tile of keys lies so far above the one before that its weights would overflow."""
    return *qkv(1, 1, 20, 100, 64, dtype=F16), (torch.arange(100) * 0.4).expand(20, 100).to(F32)


def hidden_nans():
    (q, k, v), visible = qkv(2, 1, 30, 600, 32), padding([40, 70], 600)
    return q, k, v.masked_fill(~visible.mT, torch.nan), visible


def wide_values():
    return *qkv(1, 1, 70, 100, 40)[:2], qkv(1, 1, 70, 100, 72)[2]


PLAIN = {"groups": 2, "tile_n": 32, "stages": 2, "holds_q": 1, "q_stages": 1, "splits": 1}
ATTENTION = {
    "band": (partial(windowed, window=40), partial(qkv, 1, 4, 50, 90, 128, 1), {"tile_n": 48, "pack": 4}),
    "mask": (attend, hidden_nans, {}),
    "peak": (attend, rising_scores, {"groups": 1}),
    "split": (grouped, partial(qkv, 1, 3, 2, 150, 32, 1), {"groups": 1, "splits": 2, "pack": 3}),
    "dims": (causal, wide_values, {"tile_n": 80, "stages": 3}),
}


@pytest.mark.parametrize(
    ("name", "arch"), [*((name, "sm100") for name in ATTENTION), *((name, "sm120") for name in [*ATTENTION][:4])]
)
def test_attention(name, arch, compare):
    function, inputs, knobs = ATTENTION[name]
    op = compare(function, inputs(), arch, PLAIN | knobs, "attention", schedules=2 if arch == "sm100" else 1)
    assert op.family == arch and (name == "split") == bool(op.split_lanes)


def test_the_simulator_notices_a_missing_barrier_in_attention(compare):
    """The issuing warp's waits for the queries and the weights, and a consumer's for the second product."""
    run = partial(compare, causal, qkv(1, 3, 48, 48, 32, 1), "sm100", PLAIN | {"tile_n": 16, "pack": 1}, "attention")
    built = launch.ptx_of(run(schedules=1), "sm100")
    waits = re.findall(r"mbarrier\.try_wait.*?(?=mbarrier\.try_wait|$)", built[0], re.S)
    handovers = [number for number, wait in enumerate(waits) if "tcgen05.fence::after" in wait[:400]]
    assert len(handovers) == 8
    for mark, which in [*(("mbarrier.try_wait", handovers[n]) for n in (0, 2, 4, 6)), ("wait::st", 1)]:
        with pytest.raises(AssertionError):
            run(change=partial(without_line, mark, which), built=built)
