"""Matrices in global memory, and their swizzled tiles in shared memory."""

import math
from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import warpgroup

from ...dialects import dtypes
from .tracing import Value, cute_ir, cute_nvgpu, select

ELEMENTS = {
    dtypes.F16: cutlass.Float16,
    dtypes.BF16: cutlass.BFloat16,
    dtypes.F8E4M3: cutlass.Float8E4M3FN,
    dtypes.F8E5M2: cutlass.Float8E5M2,
    dtypes.U8: cutlass.Uint8,
}
BITS = {1: cutlass.Uint8, 2: cutlass.Uint16, 4: cutlass.Uint32}
"""TMA stores only move bits."""


def matrices(
    element: Any, address: Int64, extents: tuple[Int64, Int64, Int64], strides: Sequence[Int64], first_fast: bool
) -> Any:
    """A (rows, columns, batch) tensor. A batch stride of 0 makes it one matrix."""
    rows, columns, batch = extents
    row_stride, batch_stride = strides
    shared = batch_stride == 0
    per_vector = 128 // element.width
    outer = cute.assume(row_stride, divby=per_vector)
    between = cute.assume(Int64(select(shared, row_stride, batch_stride)), divby=per_vector)
    shape = (Int32(rows), Int32(columns), Int32(select(shared, Int64(1), batch)))
    layout = cute.make_layout(shape, stride=(1, outer, between) if first_fast else (outer, 1, between))
    return cute.make_tensor(cute.make_ptr(element, address, cutlass.AddressSpace.gmem, assumed_align=16), layout)


def swizzled(element: Any, shape: tuple[int, int, int], first_fast: bool, parts: int = 1) -> Any:
    """The shared-memory layout of `shape[2]` tiles, under the widest swizzle that fits their contiguous axis.

    Each of `parts` equal runs of a tile's rows is laid out as a tile of its own.
    """
    row_bytes = (shape[0] // parts if first_fast else shape[1]) * element.width // 8
    width = "INTER" if row_bytes % 32 else f"SW{math.gcd(row_bytes, 128)}"
    kind = warpgroup.SmemLayoutAtomKind[f"{'MN' if first_fast else 'K'}_{width}"]
    return cute.tile_to_shape(
        warpgroup.make_smem_layout_atom(kind, element), shape, order=(1, 0, 2) if first_fast else (0, 1, 2)
    )


def swizzle(row_start: Value, in_row: Value, row_bytes: int) -> Int32:
    """Where a byte lies under `swizzled`: bits 7 and up of its offset flip bits 4 and up."""
    return (in_row ^ ((row_start >> 3) & (row_bytes - 16))) + row_start


def shared_tensor(pointer: Any, element: Any, layout: Any) -> Any:
    return cute.make_tensor(cute.recast_ptr(pointer, layout.inner, dtype=element), layout.outer)


def overlapping(stages: Any, read: Any) -> Any:
    """The stages with the rows of the layout `read`. An MMA over few rows reads on into whatever follows them."""
    tiles = read.outer
    return cute.make_tensor(
        stages.iterator, cute.make_layout(tiles.shape, stride=(*tiles.stride[:2], stages.stride[2]))
    )


def descriptor_address(atom: Any) -> Int64:
    """Of a TMA load's tensor map, for PTX."""
    kind = cute_ir.PtrType.get(cute_nvgpu.TmaDescriptorTiledType.get(), cutlass.AddressSpace.generic, 64)
    ready = atom._trait.unpack(tma_bar_ptr=cute.make_ptr(Int64, 0, cutlass.AddressSpace.smem))
    return cute_nvgpu.get_tma_desc_addr(kind, ready).toint()
