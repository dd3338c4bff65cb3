"""8-bit and 4-bit floats through PyTorch's interface, beyond the numerical suite."""

import math
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from suite.cases import BF16, F32, rand
from suite.contract import on
from suite.narrow import E2M1X2, E4M3, E5M2, E8M0, block_scaled, float8

from cudnnc.dialects.errors import UnsupportedError
from cudnnc.frontends import fx
from cudnnc.passes.engines import gemm

EDGES = [0.0, 2**-10, 2**-17, 0.3, 447.0, 464.0, 465.0, 57344.0, 61439.0, 61440.0, 1e9, math.inf, math.nan]
TYPES, SWIZZLED = F.ScalingType, F.SwizzleType.SWIZZLE_32_4_4


def engines_of(compiled):
    return [dispatch.template or dispatch.engine for dispatch in compiled.report.dispatches]


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
@pytest.mark.parametrize("after_product", [False, True])
def test_a_cast_overflows_as_in_eager(dtype, after_product, options, device):
    def cast(x, a, b):
        return ((a @ b).float() + x if after_product else x).to(dtype)

    inputs = on(device, (torch.tensor([*EDGES, *(-x for x in EDGES)]).repeat(8, 1), rand(8, 8) * 0, rand(8, 26)))
    compiled = fx.compile(cast, inputs, **options)
    torch.testing.assert_close(compiled(*inputs).float(), cast(*inputs).float(), rtol=0, atol=0, equal_nan=True)
    assert engines_of(compiled)[-1] == ("gemm" if after_product else "loop")


def test_a_scaled_product_saturates(options, device):
    a, b = torch.full((16, 32), 448.0).to(E4M3), torch.full((16, 32), -448.0).to(E4M3).T
    inputs = on(device, (a, b, torch.tensor(1.0), torch.tensor(1.0)))
    assert fx.compile(torch._scaled_mm, inputs, **options)(*inputs).float().eq(-448).all()


def block_scaled_call(scaling, rows=130, columns=272, k=384):
    (a, a_scales, left), (b, b_scales, right) = (block_scaled(count, k, scaling) for count in (rows, columns))
    return (a, b, a_scales, b_scales), left @ right.T


def product(a, b, a_scales, b_scales):
    return torch._scaled_mm(a, b.T, a_scales, b_scales, out_dtype=F32)


def to_device(tensors, device):
    return [tensor.view(torch.uint8).to(device).view(tensor.dtype) for tensor in tensors]


def assert_right(result, expected):
    torch.testing.assert_close(result.double().cpu(), expected, rtol=1e-4, atol=1e-4 * expected.std().item())


@pytest.mark.parametrize("scaling", ["mxfp8", "nvfp4"])
def test_block_scales_on_this_machine(scaling, options, device):
    inputs, expected = block_scaled_call(scaling)
    inputs = to_device(inputs, device)
    assert_right(fx.compile(product, inputs, **options)(*inputs), expected)


@pytest.mark.parametrize("scaling", ["mxfp8", "nvfp4"])
@pytest.mark.parametrize("target", ["sm100", "sm120"])
def test_blackwell_takes_block_scales_in_one_kernel_and_has_a_way_without_it(scaling, target):
    inputs, expected = block_scaled_call(scaling)
    compiled = fx.compile(product, inputs, target=target, strict=True, build=False)
    assert_right(compiled(*inputs), expected)
    (step,) = compiled._inference.compiled.program.plan["steps"]
    assert engines_of(compiled) == ["gemm"] and len(step) == 3


def test_recipes_with_a_second_scale_and_weights_kept_as_bytes():
    def two_levels(a, b, a_scales, b_scales, whole):
        recipe = [TYPES.BlockWise1x16, TYPES.TensorWise]
        scales = [a_scales, whole], recipe, [b_scales, whole], recipe
        return F.scaled_mm(a, b.view(E2M1X2).T, *scales, [SWIZZLED], [SWIZZLED], output_dtype=F32)

    (a, b, *scales), expected = block_scaled_call("nvfp4")
    inputs = a, b.view(torch.uint8), *scales, torch.tensor([0.5])
    compiled = fx.compile(two_levels, inputs, target="sm100", strict=True, build=False)
    assert engines_of(compiled) == ["gemm"]
    assert_right(compiled(*inputs), expected / 4)


def test_block_scales_with_a_symbolic_number_of_rows():
    compiled = torch.compile(product, backend="cudnnc", options={"target": "sm100", "strict": True, "build": False})
    for rows in (100, 120, 300):
        inputs, expected = block_scaled_call("mxfp8", rows)
        assert_right(compiled(*inputs), expected)


def test_a_recipe_for_each_row():
    def by_rows(a, b, a_scale, b_scale):
        return F.scaled_mm(a, b, a_scale, TYPES.RowWise, b_scale, TYPES.RowWise, output_dtype=BF16)

    a, b, a_scale, b_scale = inputs = float8(48, 32, 64, per_row=True)()
    result = fx.compile(by_rows, inputs, strict=True, build=False)(*inputs)
    torch.testing.assert_close(result, ((a.float() * a_scale) @ (b.float() * b_scale)).bfloat16())


def test_a_k_that_does_not_fill_the_scales_atoms_is_left_to_pytorch():
    inputs = rand(128, 160, dtype=E4M3), rand(128, 160, dtype=E4M3), *[torch.ones(128 * 8).to(E8M0)] * 2
    with pytest.raises(UnsupportedError, match="_scaled_mm"):
        fx.compile(product, inputs, target="sm100", strict=True, build=False)


@pytest.mark.gpu
def test_sm120_reads_its_block_scales_rightly_on_hopper(on_gpu, monkeypatch):
    """All but the instruction itself, which a plain MMA and shuffles stand in for, by the PTX ISA's layout."""
    if torch.cuda.is_available() and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm90")
    monkeypatch.setattr(gemm, "BLOCK_SCALES_FROM", 90)
    if find_spec("cutlass"):
        from cudnnc.lowering.templates import gemm_sm120

        monkeypatch.setattr(gemm_sm120, "mma", scaled_by_shuffles(gemm_sm120.mma))
    inputs, expected = block_scaled_call("mxfp8", 300, 400, 1152)
    inputs = to_device(inputs, "cuda" if torch.cuda.is_available() else "cpu")
    compiled = on_gpu(product, *inputs, family="sm120")
    assert engines_of(compiled) == ["gemm"]
    assert_right(compiled(*inputs), expected)


def scaled_by_shuffles(plain):
    from types import SimpleNamespace

    from cutlass import Float32, Int32, cute

    from cudnnc.lowering.templates.tracing import emit, raw

    def mma(op, sums, a, b, scales, byte):
        def scale(word, lane):
            code = cute.arch.shuffle_sync(Int32(word), lane) >> 8 * byte & 255
            return Float32(emit("arith.bitcast", Float32.mlir_type, code << 23))

        lane, unscaled = Int32(cute.arch.lane_idx()), SimpleNamespace(factor_dtypes=op.factor_dtypes, scaling=None)
        rows = [scale(scales[0], (lane & 28) + lower) for lower in range(2)]
        columns = [scale(scales[1], (lane & 3) * 8 + 4 * odd) for odd in range(2)]
        parts = plain(unscaled, [raw(Float32(0))] * 4, a, b, [], 0)
        return [raw(Float32(sums[n]) + Float32(parts[n]) * rows[n // 2] * columns[n % 2]) for n in range(4)]

    return mma
