"""Real CuTeDSL builds of every template. They need no GPU."""

import itertools
import os
import re
import struct
import warnings
from functools import partial
from unittest import mock

import pytest
import torch
from attention_kernels import GRAPHS, IN_SUITE, VARIANTS, attention_kernels
from suite import CASES
from suite.attention import attend
from suite.cases import BF16, F32
from suite.narrow import E2M1X2, E4M3, E8M0, scaled_mm
from suite.products import linear_gelu
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.dialects import kernel, legality
from cudnnc.dialects.errors import ToolchainError
from cudnnc.dialects.target import Target
from cudnnc.dialects.tilings import SHARED_BYTES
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
FAMILIES = {"sm90": "wgmma.mma_async", "sm100": "tcgen05.mma", "sm120": "mma.sync"}
GEMM = ["linear_gelu-gemm-float16", "two_results", "transposed_result", "bmm-gemm-tn"]
GEMM += ["float8-rows", "float8-e5m2", "float8-fast", "float8-quantized"]
LARGE = 8192


def kernels_in(function, inputs, kind=kernel.KernelOp, **options):
    module = fx.compile(function, inputs, build=False, **options)._inference.compiled.module
    return [op for op in legality.callees_of(module).values() if isinstance(op, kind)]


def kernels_of(name, **options):
    return kernels_in(CASES[name].function, CASES[name].inputs(), **CASES[name].options | options)


def ptx_of(op, target, folder, keep="ptx"):
    from cudnnc.lowering.templates.build import export_object

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # CuTeDSL's deprecations
        export_object(op, toolchain.template_of(op), Target(target), "kernel", folder / "kernel.o", keep=keep)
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


def assert_fits(op, arch, folder):
    """Registers that spill show as a stack frame in the cubin's attributes."""
    ptx, tiling = ptx_of(op, arch, folder, "ptx cubin"), op.parts[0].tiling
    assert f".target sm_{arch[2:]}a" in ptx and FAMILIES[op.family] in ptx and "cp.async.bulk.tensor" in ptx
    assert ("cta_group::2" in ptx, "block_scale" in ptx) == (tiling.paired, bool(tiling.scaling))
    assert ("multicast::cluster.L2" in ptx) == (tiling.sharers > 1 and not tiling.paired)
    assert tiling.shared_bytes <= SHARED_BYTES[op.family] and (op.family != "sm100" or tiling.tensor_columns <= 512)
    assert set(frame_sizes(next(folder.glob("*.cubin")).read_bytes())) == {0}


def frame_sizes(cubin):
    """Each kernel has a record of format 4, attribute 0x11 and 8 bytes: its symbol, and its frame's size."""
    records = re.findall(rb"\x04\x11\x08\x00.{4}(.{4})", section_of(cubin, b".nv.info"), re.S)
    return [int.from_bytes(size, "little") for size in records]


def section_of(elf, name):
    (table,), (entry_bytes, count, names) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<3H", elf, 0x3A)
    headers = [struct.unpack_from("<I20x2Q", elf, table + number * entry_bytes) for number in range(count)]
    return next(
        elf[start:][:size] for own, start, size in headers if elf.startswith(name + b"\0", headers[names][1] + own)
    )


@pytest.mark.parametrize("arch", FAMILIES)
@pytest.mark.parametrize("name", GEMM)
def test_each_family_builds_each_kind_of_gemm(name, arch, tmp_path):
    (op,) = kernels_of(name, kind=kernel.AnyGemm, target=arch)
    assert_fits(op, arch, tmp_path)


FUSED = ["swiglu", "interleaved", "qkv-3", "half_tables", "few-rows-1", "kmeans", "maxsim", "logsumexp", "experts"]


@pytest.mark.parametrize("arch", ["sm100", "sm120"])
@pytest.mark.parametrize("name", [*FUSED, "prologue", "norm"])
def test_each_fusion_builds_for_blackwell(name, arch, tmp_path_factory):
    ops = kernels_of(f"fused-{name}", kind=kernel.AnyGemm, target=arch)
    assert len(ops) == CASES[f"fused-{name}"].engines.count("gemm")
    for op in ops:
        assert_fits(op, arch, tmp_path_factory.mktemp("build"))


@pytest.mark.parametrize("arch", ["sm100", "sm120"])
def test_the_widest_rotation_builds_for_blackwell(arch, tmp_path):
    """On sm100 it spills a few registers."""
    (op,) = kernels_of("fused-rotated_halves", kind=kernel.AnyGemm, target=arch)
    assert op.parts[0].partner == 64 and FAMILIES[arch] in ptx_of(op, arch, tmp_path)


def large_product(kind):
    def empty(dtype, *shape):
        return torch.empty(shape, dtype=dtype)

    if kind == "bf16":
        return linear_gelu, (empty(BF16, LARGE, LARGE), empty(BF16, LARGE, LARGE), empty(BF16, LARGE))
    dtype, depth = (E2M1X2, LARGE // 2) if kind == "nvfp4" else (E4M3, LARGE)
    blocks = {"mxfp8": (E8M0, LARGE * LARGE // 32), "nvfp4": (E4M3, LARGE * LARGE // 16)}
    scales = [empty(*blocks[kind]) if kind in blocks else empty(F32, *shape) for shape in ((LARGE, 1), (1, LARGE))]
    return partial(scaled_mm, use_fast_accum=kind == "fast"), (
        empty(dtype, LARGE, depth),
        empty(dtype, LARGE, depth).T,
        *scales,
    )


@pytest.mark.parametrize(
    ("kind", "arch"),
    [
        *itertools.product(["bf16", "fp8", "fast"], FAMILIES),
        *itertools.product(["mxfp8", "nvfp4"], ["sm100", "sm120"]),
        *itertools.product(["nvfp4"], ["sm103", "sm121"]),
    ],
)
def test_the_default_tile_of_a_large_product_fits(kind, arch, tmp_path):
    with FakeTensorMode():
        op = kernels_in(*large_product(kind), kernel.GemmOp, target=arch)[0]
    assert op.scaling == (kind if kind in ("mxfp8", "nvfp4") else None)
    assert_fits(op, arch, tmp_path)


def attention_builds():
    """Some variants for one family in turn, or with CUDNNC_TESTS_ALL_BUILDS every case for all."""
    if os.environ.get("CUDNNC_TESTS_ALL_BUILDS"):
        return list(itertools.product([*IN_SUITE, *GRAPHS], FAMILIES))
    return list(zip([*VARIANTS][::2], itertools.cycle(["sm100", "sm120", "sm90"])))


def assert_attention_fits(op, arch, folder):
    ptx = ptx_of(op, arch, folder, "ptx cubin")
    assert f".target sm_{arch[2:]}a" in ptx and {mma for mma in FAMILIES.values() if mma in ptx} == {FAMILIES[arch]}
    assert op.tiling.shared_bytes <= SHARED_BYTES[arch]
    assert set(frame_sizes(next(folder.glob("*.cubin")).read_bytes())) == {0}


@pytest.mark.parametrize(("name", "arch"), attention_builds())
def test_attention_builds_for_each_family(name, arch, tmp_path_factory):
    for op in attention_kernels(name, arch):
        assert_attention_fits(op, arch, tmp_path_factory.mktemp("build"))


def large_attention(arch, depth, width, has_bias=False):
    with FakeTensorMode():
        shapes = [(2, 16, LARGE, dim) for dim in (depth, depth, width, *[LARGE] * has_bias)]
        inputs = [torch.empty(shape, dtype=BF16) for shape in shapes]
        function = partial(attend, is_causal=not has_bias)
        (op,) = kernels_in(function, inputs, kernel.AttentionOp, target=arch, prefer="attention")
    return op


@pytest.mark.parametrize("arch", FAMILIES)
def test_the_default_tile_of_a_large_attention_fits(arch, tmp_path):
    assert_attention_fits(large_attention(arch, 128, 128), arch, tmp_path)


@pytest.mark.parametrize("arch", ["sm100", "sm120"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_blackwell_has_a_tiling_for_every_head_dim(arch, has_bias):
    """Dims are padded to multiples of 32, so the least of each range stands for it. A bias wants room of its own."""
    for depth, width in [*((dim, dim) for dim in range(8 + 192 * has_bias, 256, 32)), (256, 8), (8, 256)]:
        tiling = large_attention(arch, depth, width, has_bias).tiling
        assert (tiling.depth, tiling.width) == (depth, width) and not any(tiling.problems())
        assert tiling.shared_bytes <= SHARED_BYTES[arch] and (arch != "sm100" or tiling.tensor_columns.allocated <= 512)


def test_a_spill_is_seen(tmp_path):
    (op,) = kernels_of("tile-sm120-tile_m=128-tile_n=256-tile_k=32", kind=kernel.GemmOp)
    too_few = mock.patch("cudnnc.lowering.templates.gemm.consumer_registers", return_value=96)
    with too_few, pytest.raises(AssertionError, match=r"\{0\}"):
        assert_fits(op, "sm120", tmp_path)


@pytest.mark.parametrize(("family", "arch"), list(itertools.permutations(FAMILIES, 2)))
def test_a_template_of_another_family_is_refused(family, arch):
    (op,) = kernels_of("gram", kind=kernel.GemmOp, target=family)
    with pytest.raises(ToolchainError, match=f"{family} family, and the target is {arch}"):
        toolchain.build(op, Target(arch), "kernel")
