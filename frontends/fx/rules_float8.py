"""Rules for products of 8-bit and 4-bit floats, and for the bytes that hold their scales."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes
from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F4E2M1X2, F8E4M3, F8E8M0, F32, U8, DType
from ...dialects.sizes import Sizes, product
from ...dialects.tensor import tensor_of
from ...dialects.tilings import BLOCK_BYTES, SCALE_ATOM, SCALE_COLUMNS, SCALE_ROWS
from .rules import Site, need, rule

_aten = torch.ops.aten
MAKE_FLOAT8 = (_aten._to_copy, torch.ops.prims.convert_element_type, _aten._scaled_mm, _aten._scaled_mm_v2)
"""The operators whose rules round to 8 bits as PyTorch does."""

_E4M3_OVERFLOWS_ABOVE, _E5M2_OVERFLOWS_FROM = 464.0, 61440.0
_PLAIN_RECIPES, _BLOCK_RECIPES, _IN_ATOMS = (0, 1), (2, 3), 1
"""`ScalingType` and `SwizzleType`, as integers."""


def narrowed(b: GraphBuilder, x: SSAValue, dtype: DType) -> SSAValue:
    """The graph's conversion saturates. PyTorch's overflows into e5m2, and in some versions into e4m3."""
    with unset_fake_temporarily(), _disable_current_modes():
        saturates = not torch.tensor(1e9, device="cpu").to(torch.float8_e4m3fn).float().isnan()
    if dtype == F8E4M3 and saturates:
        return b.cast(x, dtype)
    f, wide = b.pointwise, b.cast(x, F32)
    size = f("abs", wide)
    if dtype == F8E4M3:
        return b.cast(f("where", f("gt", size, _E4M3_OVERFLOWS_ABOVE), torch.nan, wide), dtype)
    return b.cast(f("where", f("ge", size, _E5M2_OVERFLOWS_FROM), f("mul", wide, torch.inf), wide), dtype)


@rule("view.dtype")
def _reinterpret(s: Site, x: SSAValue, _: Any = None) -> SSAValue:
    return x if tensor_of(x).dtype == s.out.dtype else s.b.op(cudnn.ReinterpretOp, x, dtype=s.out.dtype)


def _bytes(b: GraphBuilder, x: SSAValue) -> SSAValue:
    return b.op(cudnn.ReinterpretOp, x, dtype=U8) if tensor_of(x).dtype.kind == "opaque" else x


def _as_atoms(b: GraphBuilder, scales: SSAValue, shape: Sizes) -> SSAValue:
    """With a symbolic number of rows, that the counts agree is known only at run time, when a gather checks it."""
    count = tensor_of(scales).numel
    if count == product(shape) or all(isinstance(size, int) for size in (count, *shape)):
        return b.reshape(scales, shape)
    return b.reshape(b.take(b.reshape(scales, [count]), {0: b.iota(product(shape))}), shape)


def _block_scaled(b: GraphBuilder, factors: Sequence[SSAValue], scales: Sequence[SSAValue]) -> SSAValue:
    (rows, depth), (_, columns) = (tensor_of(factor).shape for factor in factors)
    atoms = depth // (BLOCK_BYTES["nvfp4" if tensor_of(factors[0]).dtype == F4E2M1X2 else "mxfp8"] * SCALE_COLUMNS)
    shapes = [(1, (count + (SCALE_ROWS - 1)) // SCALE_ROWS, atoms, SCALE_ATOM) for count in (rows, columns)]
    in_atoms = (_as_atoms(b, _bytes(b, own), shape) for own, shape in zip(scales, shapes, strict=True))
    value = b.op(cudnn.ScaledMatmulOp, *(b.with_rank(_bytes(b, factor), 3) for factor in factors), *in_atoms)
    return b.reshape(value, (rows, columns))


def _product(
    s: Site, factors: Sequence[SSAValue], scales: Sequence[Sequence[SSAValue]], bias: SSAValue | None, fast: bool
) -> SSAValue:
    """Each side's scales are its block scales, if it has any, and then f32 ones for the tensor or for each row."""
    b, is_blocked = s.b, tensor_of(scales[0][0]).dtype in (F8E8M0, F8E4M3)
    if is_blocked:
        value = _block_scaled(b, factors, [own[0] for own in scales])
    else:
        need(all(tensor_of(factor).dtype.is_float8 for factor in factors), "4-bit floats need block scales")
        value = b.op(cudnn.MatmulOp, *factors, fast_sums=fast, into=F32)
    for side, own in enumerate(scales):
        for scale in own[is_blocked:]:
            per_row, given = (s.out.shape[0], 1) if side == 0 else (1, s.out.shape[1]), tensor_of(scale)
            need(
                given.dtype == F32 and (given.numel == 1 or given.shape == per_row), "its scales are for larger blocks"
            )
            value = b.pointwise("mul", value, b.reshape(scale, (1, 1)) if given.numel == 1 else scale)
    value = b.pointwise("add", value, bias, compute=F32) if bias else value
    return b.op(cudnn.PointwiseOp, value, mode="cast", saturate=s.out.dtype.is_float8, into=s.out.dtype)


@rule("_scaled_mm.default")
def _scaled_matmul(
    s: Site,
    a: SSAValue,
    b: SSAValue,
    scale_a: SSAValue,
    scale_b: SSAValue,
    bias: SSAValue | None = None,
    scale_result: SSAValue | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> SSAValue:
    need(scale_result is None, "PyTorch's devices differ on what scale_result means")
    return _product(s, (a, b), ([scale_a], [scale_b]), bias, use_fast_accum)


@rule("_scaled_mm_v2.default")
def _scaled_matmul_by_recipe(
    s: Site,
    a: SSAValue,
    b: SSAValue,
    scale_a: Sequence[SSAValue],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: Sequence[SSAValue],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: SSAValue | None,
    out_dtype: Any,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> SSAValue:
    need(not contraction_dim, "it names the axes to contract")
    for (first, *others), swizzle in ((recipe_a, swizzle_a), (recipe_b, swizzle_b)):
        in_atoms = first in _BLOCK_RECIPES and [*swizzle[:1]] == [_IN_ATOMS]
        need((in_atoms or first in _PLAIN_RECIPES) and {*others} <= {*_PLAIN_RECIPES}, "its scales lie in another way")
    return _product(s, (a, b), (scale_a, scale_b), bias, use_fast_accum)
