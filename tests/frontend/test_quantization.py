"""Block scaling, against references that work on the bytes of each format."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from cudnnc.frontends import cudnn

from .checks import UNSUPPORTED, assert_refused, check, check_exactly, column_major, normal
from .harness import Case

TYPES, TILED = cudnn.data_type, cudnn.tensor_reordering.F8_128x4
E4M3, E5M2, E8M0, FP4, INT4 = TYPES.FP8_E4M3, TYPES.FP8_E5M2, TYPES.FP8_E8M0, TYPES.FP4_E2M1, TYPES.INT4


def minifloat(exponent_bits, fraction_bits, finite_codes):
    """The value of each code, from sign, exponent and fraction. All that are not finite count as NaN."""
    bias, values = 2 ** (exponent_bits - 1) - 1, []
    for code in range(2 ** (exponent_bits + fraction_bits)):
        exponent, fraction = divmod(code, 2**fraction_bits)
        value = (bool(exponent) + fraction / 2**fraction_bits) * 2.0 ** (max(exponent, 1) - bias)
        values.append(value if code < finite_codes else math.nan)
    return [*values, *(-value for value in values)]


VALUES = {
    E4M3: minifloat(4, 3, 127),
    E5M2: minifloat(5, 2, 124),
    FP4: minifloat(2, 1, 8),
    INT4: [*range(8), *range(-8, 0)],
    E8M0: [*(2.0 ** (code - 127) for code in range(255)), math.nan],
}
VALUES = {kind: torch.tensor(values, dtype=torch.float64) for kind, values in VALUES.items()}


def decode(codes, kind):
    return VALUES[kind][codes.long()]


def encode(x, kind):
    """The nearest code, of two the even one, and of the zeros that with the right sign."""
    values = VALUES[kind]
    distance = (x[..., None] - values).abs().nan_to_num(math.inf)
    is_nearest = distance == distance.amin(-1, keepdim=True)
    merit = 2 * (torch.arange(len(values)) % 2 == 0) + (values.signbit() == x[..., None].signbit())
    return merit.where(is_nearest, -1).argmax(-1).to(torch.uint8)


def quantized(x, axis, size, kind, scale_kind):
    """The codes of the elements and of the scales."""
    rows = x.double().movedim(axis, -1)
    blocks = F.pad(rows, (0, -rows.shape[-1] % size)).unflatten(-1, (-1, size))
    needed = (blocks.abs().amax(-1) / VALUES[kind].nan_to_num().max()).float().double()
    scales = torch.searchsorted(VALUES[E8M0][:254], needed.contiguous()) if scale_kind is E8M0 else encode(needed, E4M3)
    divisor = decode(scales, scale_kind)[..., None]
    elements = (blocks / divisor).float().double().where(divisor != 0, 0).flatten(-2)[..., : rows.shape[-1]]
    return encode(elements, kind).movedim(-1, axis), scales.to(torch.uint8).movedim(-1, axis)


def memory(codes, kind, axis):
    """The bytes of a packed tensor whose fastest axis is `axis`."""
    flat = codes.movedim(axis, -1).flatten()
    return flat[0::2] | flat[1::2] << 4 if kind in (FP4, INT4) else flat


def tiled(scales, axis):
    """The dims and the bytes in the F8_128x4 order. A tile is 32 lines of 16 bytes, and line i has rows i + 32 j."""
    scales = scales.movedim(axis, -1)
    scales = F.pad(scales, (0, -scales.shape[2] % 4, 0, -scales.shape[1] % 128))
    batch, rows, columns = scales.shape
    stored = torch.empty(batch, rows * columns, dtype=torch.uint8)
    for row, column in itertools.product(range(rows), range(columns)):
        tile = row // 128 * (columns // 4) + column // 4
        stored[:, 512 * tile + 16 * (row % 32) + 4 * (row // 32 % 4) + column % 4] = scales[:, row, column]
    return scales.movedim(-1, axis).shape, stored.flatten()


def packed_strides(dim, axis):
    return torch.empty(dim).movedim(axis, -1).contiguous().movedim(-1, axis).stride()


def stored_input(case, codes, kind, axis, is_tiled=False):
    dim, content = tiled(codes, axis) if is_tiled else (codes.shape, memory(codes, kind, axis))
    described = {"dim": dim, "stride": packed_strides(dim, axis), "reordering_type": TILED if is_tiled else None}
    return case.input(content, data_type=kind, **described)


FORMATS = {
    # elements, scales, dims, axis, block size, whether the scales are in the F8_128x4 order
    "mxfp8": (E4M3, E8M0, (2, 8, 128), 2, 32, False),
    "mxfp8, tiled": (E5M2, E8M0, (2, 130, 160), 2, 32, True),
    "mxfp8, a short last block": (E4M3, E8M0, (1, 3, 45), 2, 32, False),
    "mxfp4, one block down": (FP4, E8M0, (1, 32, 64), 1, 32, False),
    "nvfp4": (FP4, E4M3, (2, 8, 64), 2, 16, False),
    "nvfp4, tiled and down": (FP4, E4M3, (1, 96, 40), 1, 16, True),
    "int4": (INT4, E4M3, (1, 8, 64), 2, 32, False),
}


@pytest.mark.parametrize("name", FORMATS)
def test_quantize(name):
    kind, scale_kind, dim, axis, size, is_tiled = FORMATS[name]
    case, x = Case(), (torch.randn(dim) * 2.0 ** torch.randint(-4, 6, (*dim[:2], 1))).half()
    x.movedim(axis, -1)[0, 0, :size] = 0
    y, scale = case.graph.block_scale_quantize(case.input(x), block_size=size, axis=axis, transpose=axis != 2)
    codes, scales = quantized(x, axis, size, kind, scale_kind)
    scale_dim, scale_bytes = tiled(scales, axis) if is_tiled else (scales.shape, memory(scales, scale_kind, axis))
    y.set_data_type(kind), scale.set_data_type(scale_kind).set_reordering_type(TILED if is_tiled else None)
    expected = {y: memory(codes, kind, axis), scale: scale_bytes}
    for plan, results in case.outcomes(y, scale, buffers=expected).items():
        for result, wanted in zip(results, expected.values(), strict=True):
            torch.testing.assert_close(result, wanted, msg=lambda text, plan=plan: f"{plan}: {text}")
    assert (y.get_dim(), scale.get_dim()) == (list(dim), list(scale_dim))


@pytest.mark.parametrize("name", FORMATS)
def test_dequantize(name):
    kind, scale_kind, dim, axis, size, is_tiled = FORMATS[name]
    case, finite = Case(torch.float32), VALUES[kind].isfinite().nonzero().flatten().to(torch.uint8)
    codes = finite[torch.randint(len(finite), dim)]
    scale_dim = [math.ceil(n / size) if own == axis else n for own, n in enumerate(dim)]
    scales = torch.randint(*((100, 150) if scale_kind is E8M0 else (0, 127)), scale_dim, dtype=torch.uint8)
    operands = stored_input(case, codes, kind, axis), stored_input(case, scales, scale_kind, axis, is_tiled)
    factors = decode(scales, scale_kind).repeat_interleave(size, axis).narrow(axis, 0, dim[axis])
    check_exactly(case, {case.graph.block_scale_dequantize(*operands, size): decode(codes, kind) * factors})


def test_every_power_of_two_scales():
    case, scales = Case(torch.float32), torch.arange(256, dtype=torch.uint8).view(1, 256, 1)
    ones = case.input(torch.ones(1, 256, 32).to(torch.float8_e4m3fn))
    result = case.graph.block_scale_dequantize(ones, stored_input(case, scales, E8M0, 2), [1, 32])
    check_exactly(case, {result: decode(scales, E8M0).expand(1, 256, 32)})


def test_a_power_of_two_is_the_least_that_suffices():
    exact = 448 * 2.0 ** torch.arange(-130.0, 120.0, dtype=torch.float64)
    largest = torch.cat([exact.float(), exact.float() * (1 + 2.0**-20), torch.tensor([math.inf, math.nan])])
    case, x = Case(), largest.view(1, -1, 1).repeat(1, 1, 32)
    y, scale = case.graph.block_scale_quantize(case.input(x), block_size=32)
    y.set_data_type(E4M3), scale.set_data_type(E8M0)
    codes = torch.arange(-3, 247)
    wanted = torch.cat([codes.clamp(min=0), (codes + 1).clamp(min=0), torch.tensor([254, 255])]).to(torch.uint8)
    for (result,) in case.outcomes(scale, buffers={scale: wanted}).values():
        assert result.tolist() == wanted.tolist()


def test_fp4_rounds_ties_to_even():
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6])
    case, x = Case(torch.float32), torch.cat([ties, -ties]).view(1, 1, 16)
    y, scale = case.graph.block_scale_quantize(case.input(x), block_size=16)
    back = case.graph.block_scale_dequantize(y.set_data_type(FP4), scale.set_data_type(E4M3), 16)
    even = torch.tensor([0, 1, 1, 2, 2, 4, 4, 6])
    check_exactly(case, {back: torch.cat([even, -even]).view(1, 1, 16)})


def test_blocks_may_span_two_axes():
    case, x, scales = Case(torch.float32), normal(2, 24, 40, dtype=torch.float8_e4m3fn), torch.randn(1, 3, 3)
    result = case.graph.block_scale_dequantize(case.input(x), case.input(scales), [8, 16], is_negative_scale=True)
    check(case, {result: x.double() * scales.repeat_interleave(8, 1).repeat_interleave(16, 2)[..., :40]}, f32_ulps=1)


def test_transposed_outputs_start_their_order_at_the_blocks():
    graph = Case().graph
    y, scale = graph.block_scale_quantize(graph.tensor([2, 64, 8]), block_size=32, axis=1, transpose=True)
    y.set_data_type(E4M3).set_output(True), scale.set_data_type(E8M0).set_output(True)
    assert (y.get_stride(), scale.get_stride()) == ([64, 1, 128], [2, 1, 4])


@pytest.mark.parametrize(("kind", "scale_kind", "size"), [(E4M3, E8M0, 32), (FP4, E4M3, 16)], ids=["mxfp8", "nvfp4"])
def test_a_block_scaled_matmul(kind, scale_kind, size):
    case, factors, exact = Case(torch.bfloat16), [], []
    for x, axis, blocks in ((normal(1, 32, 128), 2, [1, size]), (column_major(normal(1, 128, 16)), 1, [size, 1])):
        codes, scales = quantized(x, axis, size, kind, scale_kind)
        operands = stored_input(case, codes, kind, axis), stored_input(case, scales, scale_kind, axis, is_tiled=True)
        factors.append(case.graph.block_scale_dequantize(*operands, blocks))
        exact.append(decode(codes, kind) * decode(scales, scale_kind).repeat_interleave(size, axis))
    check(case, {case.graph.matmul(*factors): exact[0] @ exact[1]})


NAME = {"name": "culprit"}


def quantize(g, x, kind=E4M3, scale_kind=E8M0, **settings):
    y, scale = g.block_scale_quantize(x, **{"block_size": 32} | settings, **NAME)
    return [y.set_data_type(kind), scale.set_data_type(scale_kind)]


def dequantize(g, x, scale, blocks=32):
    return g.block_scale_dequantize(x, scale, blocks, **NAME)


BAD_INPUT = {
    "'block_size' is missing": lambda g, t: quantize(g, t(4, 64), block_size=None),
    "'axis' must lie": lambda g, t: quantize(g, t(4, 64), axis=2),
    "8 or 4 bits": lambda g, t: quantize(g, t(4, 64), kind=TYPES.HALF),
    "'scale' needs a float": lambda g, t: quantize(g, t(4, 64), scale_kind=TYPES.INT8),
    "even size": lambda g, t: quantize(g, t(4, 63), kind=FP4),
    "too few": lambda g, t: dequantize(g, t(4, 96, dtype=E4M3), t(4, 2, dtype=E8M0)),
    "the rank of": lambda g, t: dequantize(g, t(1, 4, 64, dtype=E4M3), t(4, 2, dtype=E8M0)),
    "128n rows": lambda g, t: dequantize(g, t(4, 64, dtype=E4M3), t(4, 2, dtype=E8M0, reordering_type=TILED)),
    "even strides": lambda g, t: dequantize(g, t(4, 64, dtype=FP4, stride=[65, 1]), t(4, 2, dtype=E8M0)),
}
DECLINED = {
    "only block-scale operations": lambda g, t: g.exp(t(4, 64, dtype=FP4), **NAME),
    "only block_scale_quantize": lambda g, t: g.exp(t(4, 64), **NAME).set_data_type(FP4),
    "FP8_E5M3": lambda g, t: dequantize(g, t(4, 64, dtype=FP4), t(4, 2, dtype=TYPES.FP8_E5M3)),
    "Global_scale": lambda g, t: quantize(g, t(4, 64), global_scale=t(1, 1)),
}


@pytest.mark.parametrize("words", BAD_INPUT | DECLINED)
def test_bad_input_names_the_node(words):
    assert_refused((BAD_INPUT | DECLINED)[words], UNSUPPORTED if words in DECLINED else ValueError, words)


@pytest.mark.parametrize(("kind", "scale_kind", "size"), [(E5M2, E8M0, 32), (FP4, E4M3, 16)])
@pytest.mark.parametrize("sm_version", [None, 100, 120])
def test_a_product_of_tiled_scales_is_one_kernel_on_blackwell(kind, scale_kind, size, sm_version):
    case, factors, values = Case(sm_version=sm_version), [], []
    for dim, axis in (((2, 130, 256), 2), ((2, 256, 48), 1)):
        codes, scales = quantized(torch.randn(dim), axis, size, kind, scale_kind)
        stored = stored_input(case, codes, kind, axis), stored_input(case, scales, scale_kind, axis, is_tiled=True)
        factors.append(case.graph.block_scale_dequantize(*stored, block_size=[1, size] if axis == 2 else [size, 1]))
        values.append(decode(codes, kind) * decode(scales, scale_kind).repeat_interleave(size, axis))
    product = case.graph.matmul(*factors).set_output(True)
    if sm_version:
        assert [(each.template, each.name) for each in case.graph.explain().dispatches] == [("gemm", "scaled_matmul")]
    else:
        check(case, {product: values[0] @ values[1]})
