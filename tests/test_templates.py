"""Real CuTeDSL builds of every template. They need no GPU."""

import warnings

import pytest
from suite import CASES

from cudnnc.dialects import kernel, legality
from cudnnc.dialects.errors import ToolchainError
from cudnnc.dialects.target import Target
from cudnnc.frontends import fx
from cudnnc.lowering import toolchain

pytestmark = pytest.mark.toolchain

NEUTRAL = [
    "unary-bfloat16",
    "integer-int8",
    "add_rmsnorm-float16",
    "softmax-50257",
    "column_sums",
    "embedding",
    "scatter_add",
]
NEUTRAL += ["linear_gelu-float64", "large_f32", "conv_groups-matmul"]
GEMM = [
    "linear_gelu-gemm-float16",
    "two_results",
    "transposed_result",
    "bmm-gemm-tn",
    "tile-128x256-cooperative-2x1",
    "tile-128x192-pingpong-1x2",
]


def kernels_of(name):
    case = CASES[name]
    module = fx.compile(case.function, case.inputs(), build=False, **case.options)._inference.compiled.module
    return [op for op in legality.callees_of(module).values() if isinstance(op, kernel.KernelOp)]


def ptx_of(op, target, folder):
    from cudnnc.lowering.templates.build import export_object

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # CuTeDSL's deprecations
        export_object(op, toolchain.TEMPLATES[type(op)], Target(target), "kernel", folder / "kernel.o", keep="ptx")
    return "".join(path.read_text() for path in folder.glob("*.ptx"))


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "sm90") for name in NEUTRAL),
        *((name, target) for name in NEUTRAL[2::6] for target in ("sm80", "sm100", "sm120")),
    ],
)
def test_neutral_templates_build_for_any_target(name, target, tmp_path):
    for op in kernels_of(name):
        ptx = ptx_of(op, target, tmp_path)
        assert f".target sm_{target[2:]}" in ptx
        assert ("griddepcontrol.wait" in ptx) == (target != "sm80")


def test_rows_are_read_once_in_vectors_of_16_bytes(tmp_path):
    (op,) = kernels_of("add_rmsnorm-bfloat16")
    loads = [line for line in ptx_of(op, "sm90", tmp_path).splitlines() if "ld.global" in line]
    assert len(loads) == 3 * op.unroll and all(".v4.b32" in line or ".v2.b64" in line for line in loads)


@pytest.mark.parametrize("name", GEMM)
def test_the_gemm_uses_wgmma_and_tma_and_no_local_memory(name, tmp_path):
    (op,) = kernels_of(name)
    ptx = ptx_of(op, "sm90", tmp_path)
    assert f"wgmma.mma_async.sync.aligned.m64n{op.tile_n}k16" in ptx and "cp.async.bulk.tensor" in ptx
    assert ("multicast" in ptx) == (op.cluster_m * op.cluster_n > 1)
    assert ".local" not in ptx


def test_a_template_of_another_family_is_refused():
    with pytest.raises(ToolchainError, match="sm90 family"):
        toolchain.build(kernels_of("gram")[0], Target("sm100"), "kernel")
