"""The types and orders that only block scaling uses. The IR sees such a tensor as the bytes that hold it."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, I32, U8, saturation_range
from ...dialects.errors import InvalidError, UnsupportedError
from ...dialects.sizes import Sizes, round_up
from ...dialects.tensor import Tensor as Typed
from ...dialects.tensor import axis_order, packed_strides
from ...dialects.tilings import SCALE_COLUMNS, SCALE_ROWS
from ...passes.composites.block_scales import (
    E8M0_BIAS,
    E8M0_NAN,
    NIBBLE_SIGN,
    atom_axes,
    e2m1_values,
    e8m0_values,
    from_atoms,
    from_pairs,
    power_of_two,
    split_nibbles,
)
from ...passes.rewriting import retype
from .data_types import DTYPES
from .enums import data_type, tensor_reordering

_NIBBLES = {data_type.FP4_E2M1: 6.0, data_type.INT4: 7.0}
"""With their largest values."""


@dataclass(frozen=True)
class Encoding:
    """How a tensor lies in memory. `label` names it in errors."""

    label: str
    kind: data_type
    dim: Sizes
    strides: Sizes
    reordering: tensor_reordering

    def storage(self) -> Typed:
        if self.kind not in (*DTYPES, *_NIBBLES, data_type.FP8_E8M0):
            raise UnsupportedError(f"{self.label} is {self.kind.name}, which no engine here takes")
        dtype = DTYPES.get(self.kind, U8)
        if self.reordering is tensor_reordering.NONE:
            return self._pairs() if self.kind in _NIBBLES else Typed(self.dim, dtype, self.strides)
        if self.reordering is not tensor_reordering.F8_128x4 or self.kind in _NIBBLES or len(self.dim) < 2:
            raise UnsupportedError(
                f"{self.label} is {self.reordering.name}; only matrices of scales are reordered, as F8_128x4"
            )
        *batch, rows, columns = self.dim
        flat = (*batch, rows * columns)
        return Typed(flat, dtype, packed_strides(flat))

    def decoded(self, b: GraphBuilder, stored: SSAValue, block_axis: int) -> SSAValue:
        """In f32."""
        if self.reordering is tensor_reordering.F8_128x4:
            stored = self._from_tiles(b, stored, block_axis)
        elif self.kind in _NIBBLES:
            stored = from_pairs(b, stored, self._fast_axis)
        return values_of(b, stored, self.kind)

    def stored(self, b: GraphBuilder, codes: SSAValue, block_axis: int) -> SSAValue:
        storage = self.storage()
        if self.reordering is tensor_reordering.F8_128x4:
            codes = b.reshape(self._to_tiles(b, codes, block_axis), storage.shape)
        elif self.kind in _NIBBLES:
            codes = self._to_pairs(b, codes)
        return retype(b.pointwise("cast", codes, into=storage.dtype), storage)

    @property
    def _fast_axis(self) -> int:
        fastest_first = reversed(axis_order(self.strides))
        return next((axis for axis in fastest_first if self.dim[axis] != 1), len(self.dim) - 1)

    def _pairs(self) -> Typed:
        """Two neighbours share a byte, and the one with the lower address has its low half."""
        fast = self._fast_axis
        slower = (self.strides[axis] for axis, size in enumerate(self.dim) if axis != fast and size != 1)
        if self.strides[fast] != 1 or any(count % 2 for count in (self.dim[fast], *slower)):
            raise InvalidError(
                f"{self.label} has 4-bit elements, so it needs a contiguous axis of even size, and even strides"
            )
        shape = tuple(size // 2 if axis == fast else size for axis, size in enumerate(self.dim))
        return Typed(shape, U8, tuple(1 if axis == fast else stride // 2 for axis, stride in enumerate(self.strides)))

    def _to_pairs(self, b: GraphBuilder, codes: SSAValue) -> SSAValue:
        fast = self._fast_axis
        low, high = (b.slice(codes, fast, first, self.dim[fast] // 2, step=2) for first in (0, 1))
        return b.pointwise("add", low, b.pointwise("mul", high, 16))

    def _matrices(self, block_axis: int) -> Sizes:
        """The dims with the blocks last."""
        rows, blocks = self.dim[-2:] if block_axis == len(self.dim) - 1 else reversed(self.dim[-2:])
        if block_axis < len(self.dim) - 2 or rows % SCALE_ROWS or blocks % SCALE_COLUMNS:
            raise InvalidError(
                f"{self.label} is F8_128x4, so its last dims must be {SCALE_ROWS}n rows "
                f"and {SCALE_COLUMNS}m blocks, not {list(self.dim)}"
            )
        return (*self.dim[:-2], rows, blocks)

    def _from_tiles(self, b: GraphBuilder, stored: SSAValue, block_axis: int) -> SSAValue:
        matrices = from_atoms(b, stored, self._matrices(block_axis))
        return matrices if block_axis == len(self.dim) - 1 else b.transpose(matrices)

    def _to_tiles(self, b: GraphBuilder, codes: SSAValue, block_axis: int) -> SSAValue:
        shape, order = atom_axes(self._matrices(block_axis))
        matrix = codes if block_axis == len(self.dim) - 1 else b.transpose(codes)
        return b.permute(b.reshape(matrix, [shape[axis] for axis in order]), order)


def in_whole_tiles(dim: Sizes, block_axis: int) -> Sizes:
    """The dims that scales need in the F8_128x4 order."""
    matrix = range(len(dim))[-2:]
    return (*dim[:-2], *(round_up(dim[axis], SCALE_COLUMNS if axis == block_axis else SCALE_ROWS) for axis in matrix))


def largest_value(kind: data_type) -> float | None:
    """Of a type that blocks can be quantized to."""
    dtype = DTYPES.get(kind)
    if dtype and dtype.bytes == 1 and dtype.kind != "bool":
        return saturation_range(dtype)[1]
    return _NIBBLES.get(kind)


def values_of(b: GraphBuilder, codes: SSAValue, kind: data_type) -> SSAValue:
    """In f32. A type that the IR has is its own code, and the others' codes are integers."""
    if kind is data_type.INT4:
        low, is_negative = split_nibbles(b, codes)
        return b.pointwise("where", is_negative, b.pointwise("sub", low, NIBBLE_SIGN), low)
    if kind is data_type.FP8_E8M0:
        return e8m0_values(b, codes)
    return e2m1_values(b, codes) if kind is data_type.FP4_E2M1 else b.cast(codes, F32)


def codes_of(b: GraphBuilder, x: SSAValue, kind: data_type) -> SSAValue:
    """The nearest to an f32, with ties to even. E8M0 rounds up."""
    f = b.pointwise
    if kind is data_type.FP8_E8M0:
        return b.cast(f("where", f("ne", x, x), E8M0_NAN, f("add", _exponent_above(b, x), E8M0_BIAS)), I32)
    if kind is data_type.INT4:
        return f("bitwise_and", b.cast(f("round", _clamped(b, x, -8.0, _NIBBLES[kind])), I32), 15)
    if kind is data_type.FP4_E2M1:
        size = f("minimum", f("abs", x), _NIBBLES[kind])
        # The inverses of the three lines. Each is rounded before its offset is added, which would round too.
        fine, middle, coarse = (f("round", f("mul", size, steps)) for steps in (2.0, 1.0, 0.5))
        low = f("minimum", fine, f("minimum", f("add", middle, 2.0), f("add", coarse, 4.0)))
        return b.cast(f("where", f("lt", x, 0.0), f("add", low, NIBBLE_SIGN), low), I32)
    return b.cast(x, DTYPES[kind])


def _clamped(b: GraphBuilder, x: SSAValue, lowest: float, highest: float) -> SSAValue:
    return b.pointwise("minimum", b.pointwise("maximum", x, lowest), highest)


def _exponent_above(b: GraphBuilder, x: SSAValue) -> SSAValue:
    """Of the least power of two in E8M0 that is `x` or more. The logarithm alone is too inexact to tell."""
    f = b.pointwise
    nearest = _clamped(b, f("round", f("log2", x)), -E8M0_BIAS, E8M0_BIAS)
    above = f("add", nearest, f("lt", power_of_two(b, nearest), x), compute=F32)
    return f("minimum", above, E8M0_BIAS)
