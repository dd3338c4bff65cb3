"""The types and orders that only block scaling uses. The IR sees such a tensor as the bytes that hold it."""

import math
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, I32, U8, saturation_range
from ...dialects.errors import InvalidError, UnsupportedError
from ...dialects.sizes import Sizes, round_up
from ...dialects.tensor import Tensor as Typed
from ...dialects.tensor import axis_order, packed_strides
from ...passes.rewriting import retype
from .data_types import DTYPES
from .enums import data_type, tensor_reordering

_NIBBLES = {data_type.FP4_E2M1: 6.0, data_type.INT4: 7.0}
"""With their largest values."""
_NIBBLE_SIGN = 8
_E8M0_BIAS, _E8M0_NAN = 127, 255
_TILE_ROWS, _TILE_COLUMNS, _TILE_LINES = 128, 4, 32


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
            stored = self._from_pairs(b, stored)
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

    def _from_pairs(self, b: GraphBuilder, pairs: SSAValue) -> SSAValue:
        f, fast = b.pointwise, self._fast_axis
        position = b.iota(self.dim[fast], fast, len(self.dim))
        byte = b.take(pairs, {fast: f("bitwise_right_shift", position, 1)})
        shift = f("mul", f("bitwise_and", position, 1), 4)
        return f("bitwise_and", f("bitwise_right_shift", byte, shift, compute=I32), 15)

    def _to_pairs(self, b: GraphBuilder, codes: SSAValue) -> SSAValue:
        fast = self._fast_axis
        low, high = (b.slice(codes, fast, first, self.dim[fast] // 2, step=2) for first in (0, 1))
        return b.pointwise("add", low, b.pointwise("mul", high, 16))

    def _tile_axes(self, block_axis: int) -> tuple[Sizes, list[int]]:
        """The axes in memory, and the order that makes them a matrix whose columns are the blocks, or undoes that.

        Tiles of 128 rows by 4 columns follow each other by rows. Line `i` of a tile holds its rows `i + 32 j`.
        """
        batch_rank = len(self.dim) - 2
        rows, columns = self.dim[-2:] if block_axis > batch_rank else reversed(self.dim[-2:])
        if block_axis < batch_rank or rows % _TILE_ROWS or columns % _TILE_COLUMNS:
            raise InvalidError(
                f"{self.label} is F8_128x4, so its last dims must be {_TILE_ROWS}n rows "
                f"and {_TILE_COLUMNS}m blocks, not {list(self.dim)}"
            )
        tiles = (rows // _TILE_ROWS, columns // _TILE_COLUMNS)
        inside = (_TILE_LINES, _TILE_ROWS // _TILE_LINES, _TILE_COLUMNS)
        return (*self.dim[:-2], *tiles, *inside), [*range(batch_rank), *(batch_rank + n for n in (0, 3, 2, 1, 4))]

    def _from_tiles(self, b: GraphBuilder, stored: SSAValue, block_axis: int) -> SSAValue:
        shape, order = self._tile_axes(block_axis)
        matrix = b.permute(b.reshape(stored, shape), order)
        if block_axis == len(self.dim) - 1:
            return b.reshape(matrix, self.dim)
        return b.transpose(b.reshape(matrix, (*self.dim[:-2], self.dim[-1], self.dim[-2])))

    def _to_tiles(self, b: GraphBuilder, codes: SSAValue, block_axis: int) -> SSAValue:
        shape, order = self._tile_axes(block_axis)
        matrix = codes if block_axis == len(self.dim) - 1 else b.transpose(codes)
        return b.permute(b.reshape(matrix, [shape[axis] for axis in order]), order)


def in_whole_tiles(dim: Sizes, block_axis: int) -> Sizes:
    """The dims that scales need in the F8_128x4 order."""
    matrix = range(len(dim))[-2:]
    return (*dim[:-2], *(round_up(dim[axis], _TILE_COLUMNS if axis == block_axis else _TILE_ROWS) for axis in matrix))


def largest_value(kind: data_type) -> float | None:
    """Of a type that blocks can be quantized to."""
    dtype = DTYPES.get(kind)
    if dtype and dtype.bytes == 1 and dtype.kind != "bool":
        return saturation_range(dtype)[1]
    return _NIBBLES.get(kind)


def values_of(b: GraphBuilder, codes: SSAValue, kind: data_type) -> SSAValue:
    """In f32. A type that the IR has is its own code, and the others' codes are integers."""
    f = b.pointwise
    if kind is data_type.FP8_E8M0:
        value = _power_of_two(b, f("sub", codes, _E8M0_BIAS, compute=F32))
        return f("where", f("eq", codes, _E8M0_NAN, compute=I32), math.nan, value)
    if kind not in _NIBBLES:
        return b.cast(codes, F32)
    low, is_negative = b.cast(f("bitwise_and", codes, _NIBBLE_SIGN - 1), F32), f("bitwise_and", codes, _NIBBLE_SIGN)
    if kind is data_type.INT4:
        return f("where", is_negative, f("sub", low, _NIBBLE_SIGN), low)
    # E2M1's sizes lie on three lines, with steps of 1/2, 1 and 2.
    size = f("maximum", f("mul", low, 0.5), f("maximum", f("sub", low, 2.0), f("sub", f("mul", low, 2.0), 8.0)))
    return f("where", is_negative, f("neg", size), size)


def codes_of(b: GraphBuilder, x: SSAValue, kind: data_type) -> SSAValue:
    """The nearest to an f32, with ties to even. E8M0 rounds up."""
    f = b.pointwise
    if kind is data_type.FP8_E8M0:
        return b.cast(f("where", f("ne", x, x), _E8M0_NAN, f("add", _exponent_above(b, x), _E8M0_BIAS)), I32)
    if kind is data_type.INT4:
        return f("bitwise_and", b.cast(f("round", _clamped(b, x, -8.0, _NIBBLES[kind])), I32), 15)
    if kind is data_type.FP4_E2M1:
        size = f("minimum", f("abs", x), _NIBBLES[kind])
        # The inverses of the three lines. Each is rounded before its offset is added, which would round too.
        fine, middle, coarse = (f("round", f("mul", size, steps)) for steps in (2.0, 1.0, 0.5))
        low = f("minimum", fine, f("minimum", f("add", middle, 2.0), f("add", coarse, 4.0)))
        return b.cast(f("where", f("lt", x, 0.0), f("add", low, _NIBBLE_SIGN), low), I32)
    return b.cast(x, DTYPES[kind])


def _clamped(b: GraphBuilder, x: SSAValue, lowest: float, highest: float) -> SSAValue:
    return b.pointwise("minimum", b.pointwise("maximum", x, lowest), highest)


def _power_of_two(b: GraphBuilder, exponent: SSAValue) -> SSAValue:
    """In two factors, since the GPU's `exp2` is exact only where its result is a normal number."""
    f = b.pointwise
    half = f("floor", f("mul", exponent, 0.5))
    return f("mul", f("exp2", half), f("exp2", f("sub", exponent, half)))


def _exponent_above(b: GraphBuilder, x: SSAValue) -> SSAValue:
    """Of the least power of two in E8M0 that is `x` or more. The logarithm alone is too inexact to tell."""
    f = b.pointwise
    nearest = _clamped(b, f("round", f("log2", x)), -_E8M0_BIAS, _E8M0_BIAS)
    above = f("add", nearest, f("lt", _power_of_two(b, nearest), x), compute=F32)
    return f("minimum", above, _E8M0_BIAS)
