"""What the suite's cases do not show of the loop template: run-time widths, hostile values, and each target's build."""

import math

import pytest
import torch
import torch.nn.functional as F
from suite import CASES
from suite.cases import F32, rand
from suite.contract import assert_meets_contract, exact, on
from test_templates import kernels_in, kernels_of, ptx_of
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.dialects.errors import InvalidError
from cudnnc.frontends import fx
from cudnnc.lowering import loop_kernels
from cudnnc.passes import splitting

SM120_SHARED_BYTES = 99 << 10


def check(function, compiled, inputs):
    assert_meets_contract(
        compiled(*inputs), function(*inputs), exact(function, on(inputs[0].device, inputs, torch.float64))
    )


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x.log_softmax(-1), [(3, 20001), (3, 2), (3, 9), (3, 17), (3, 70003)]),
        (lambda x: x.log_softmax(0), [(3001, 16), (2, 16), (9001, 16)]),
        (lambda x: torch.var_mean(x + 100, 1), [(2, 1200001), (2, 2), (2, 777)]),
    ],
    ids=["along", "across", "in_parts"],
)
def test_one_kernel_serves_lengths_far_from_the_typical_one(function, shapes, device, options):
    compiled = torch.compile(function, backend="cudnnc", fullgraph=True, options=options)
    for shape in shapes:
        x = rand(*shape, dtype=F32).to(device)
        torch._dynamo.mark_dynamic(x, int(shapes[0][1] != shapes[1][1]))
        with torch._dynamo.config.patch(error_on_recompile=True):
            check(function, compiled, (x,))


def test_moments_in_parts_survive_infinities_and_outliers(device, options):
    def moments(x):
        mean = x.mean(1, keepdim=True)
        return mean, (x - mean).square().mean(1)

    x = rand(4, 1 << 19, dtype=F32).to(device) + 1000
    x[0, 0], x[1, 5], x[2, 0] = math.inf, math.nan, 0
    compiled = fx.compile(moments, (x,), **options)
    assert len(compiled.report.dispatches) == 2
    check(moments, compiled, (x,))


@pytest.mark.parametrize("name", ["column_sums", "columns-odd", "columns-integers", "parts-variance"])
def test_streamed_loads(name, device, options, monkeypatch):
    monkeypatch.setattr(loop_kernels, "_L2_BYTES", 0)
    assert kernels_of(name)[0].streamed
    function, inputs = CASES[name].function, on(device, CASES[name].inputs())
    check(function, fx.compile(function, inputs, **options), inputs)


@pytest.mark.toolchain
@pytest.mark.parametrize("target", ["sm80", "sm100", "sm120"])
@pytest.mark.parametrize("name", ["wide-beyond_shared_memory", "columns-softmax"])
def test_long_rows_fit_every_target(name, target, tmp_path):
    from cudnnc.lowering.templates.loop_staging import staged_bytes

    (op,) = kernels_of(name, target=target)
    ptx = ptx_of(op, target, tmp_path)
    assert "cp.async" in ptx and ("st.async" in ptx) == (target != "sm80")
    assert 0 < staged_bytes(op) <= splitting.MOST_STAGED_BYTES < SM120_SHARED_BYTES


def test_a_cluster_is_refused_where_there_is_none():
    with pytest.raises(InvalidError, match="sm80 has no clusters"):
        kernels_of("wide-cluster_in_registers", target="sm80")


def test_a_large_group_norm_reads_its_residual_sum_twice_and_never_stores_it():
    def block(x, skip, g):
        return F.silu(F.group_norm(x + skip, 32, g, g)).contiguous()

    with FakeTensorMode():
        x, skip = (torch.empty(2, 96, 96, 320, dtype=torch.bfloat16).movedim(-1, 1) for _ in range(2))
        parts, _, apply = kernels_in(block, (x, skip, torch.empty(320, dtype=torch.bfloat16)))
    assert parts.resident and not parts.sweeps.point_stores
    assert (parts.row_lanes, apply.row_lanes, apply.lanes) == (8, 8, 8)
