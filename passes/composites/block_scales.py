"""The values of block-scaled tensors, from the bytes that hold them."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import BF16, F32, I32
from ...dialects.sizes import Sizes
from ...dialects.tensor import tensor_of
from ...dialects.tilings import SCALE_COLUMNS, SCALE_LINES, SCALE_ROWS

NIBBLE_SIGN = 8
E8M0_BIAS, E8M0_NAN = 127, 255
BLOCK_SIZES = {"mxfp8": 32, "nvfp4": 16}


def power_of_two(b: GraphBuilder, exponent: SSAValue) -> SSAValue:
    """In two factors, since the GPU's `exp2` is exact only where its result is a normal number."""
    f = b.pointwise
    half = f("floor", f("mul", exponent, 0.5))
    return f("mul", f("exp2", half), f("exp2", f("sub", exponent, half)))


def e8m0_values(b: GraphBuilder, codes: SSAValue) -> SSAValue:
    value = power_of_two(b, b.pointwise("sub", codes, E8M0_BIAS, compute=F32))
    return b.pointwise("where", b.pointwise("eq", codes, E8M0_NAN, compute=I32), math.nan, value)


def split_nibbles(b: GraphBuilder, codes: SSAValue) -> tuple[SSAValue, SSAValue]:
    """The low three bits in f32, and the sign bit."""
    return b.cast(b.pointwise("bitwise_and", codes, NIBBLE_SIGN - 1), F32), b.pointwise(
        "bitwise_and", codes, NIBBLE_SIGN
    )


def e2m1_values(b: GraphBuilder, codes: SSAValue) -> SSAValue:
    """The sizes lie on three lines, with steps of 1/2, 1 and 2."""
    f, (low, is_negative) = b.pointwise, split_nibbles(b, codes)
    size = f("maximum", f("mul", low, 0.5), f("maximum", f("sub", low, 2.0), f("sub", f("mul", low, 2.0), 8.0)))
    return f("where", is_negative, f("neg", size), size)


def from_pairs(b: GraphBuilder, pairs: SSAValue, axis: int) -> SSAValue:
    """The 4-bit codes. Two neighbours on the axis share a byte, and the first has its low half."""
    f, shape = b.pointwise, tensor_of(pairs).shape
    position = b.iota(2 * shape[axis], axis, len(shape))
    byte = b.take(pairs, {axis: f("bitwise_right_shift", position, 1)})
    shift = f("mul", f("bitwise_and", position, 1), 4)
    return f("bitwise_and", f("bitwise_right_shift", byte, shift, compute=I32), 15)


def atom_axes(matrices: Sizes) -> tuple[Sizes, list[int]]:
    """For scales as `[..., rows, blocks]`: their axes in memory, and the order that goes between the two."""
    *batch, rows, blocks = matrices
    atoms, inside = (
        (rows // SCALE_ROWS, blocks // SCALE_COLUMNS),
        (SCALE_LINES, SCALE_ROWS // SCALE_LINES, SCALE_COLUMNS),
    )
    return (*batch, *atoms, *inside), [*range(len(batch)), *(len(batch) + axis for axis in (0, 3, 2, 1, 4))]


def from_atoms(b: GraphBuilder, stored: SSAValue, matrices: Sizes) -> SSAValue:
    shape, order = atom_axes(matrices)
    return b.reshape(b.permute(b.reshape(stored, shape), order), matrices)


def scaled_matmul(b: GraphBuilder, op: cudnn.ScaledMatmulOp) -> SSAValue:
    """An element times its scale has at most six significant bits, so bf16 holds it."""

    def widened(stored: SSAValue, atoms: SSAValue) -> SSAValue:
        values = e2m1_values(b, from_pairs(b, stored, 2)) if op.scaling == "nvfp4" else stored
        (batch, rows, depth), (_, bands, count, _) = tensor_of(values).shape, tensor_of(atoms).shape
        scales = b.slice(from_atoms(b, atoms, (batch, bands * SCALE_ROWS, count * SCALE_COLUMNS)), 1, 0, rows)
        scales = e8m0_values(b, scales) if op.scaling == "mxfp8" else scales
        blocks = b.reshape(values, (batch, rows, count * SCALE_COLUMNS, BLOCK_SIZES[op.scaling]))
        scaled = b.pointwise("mul", blocks, b.reshape(scales, (*tensor_of(scales).shape, 1)), compute=F32, into=BF16)
        return b.reshape(scaled, (batch, rows, depth))

    left, right, left_scales, right_scales = op.operands
    return b.op(
        cudnn.MatmulOp, widened(left, left_scales), b.transpose(widened(b.transpose(right), right_scales)), into=F32
    )
