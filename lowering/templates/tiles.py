"""The persistent tile scheduler and the TMA descriptors, which every GEMM family shares."""

from dataclasses import dataclass
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import warpgroup

from ...dialects import dtypes, kernel
from .tracing import Value, ceil_div, divide, lesser, select

ELEMENTS = {dtypes.F16: cutlass.Float16, dtypes.BF16: cutlass.BFloat16}
BITS = {2: cutlass.Uint16, 4: cutlass.Uint32}
"""TMA stores only move bits."""


@dataclass(frozen=True)
class Tile:
    batch: Int32
    m: Int32
    n: Int32
    """Counted in tiles."""


class TileScheduler:
    """Clusters take turns at the tiles, which go down `group` rows before moving right, so that a wave shares L2 lines."""

    def __init__(self, op: kernel.GemmOp, batch: Int64, m: Int64, n: Int64, group: Int64) -> None:
        self.op, self.group = op, Int32(group)
        self.cluster = op.cluster_m * op.cluster_n
        self.rows = ceil_div(Int32(m), op.tile_m * op.cluster_m)
        self.columns = ceil_div(Int32(n), op.tile_n * op.cluster_n)
        self.count = Int32(batch) * self.rows * self.columns

    def blocks(self, sm_count: Int32) -> Int32:
        return lesser(self.count, sm_count // self.cluster) * self.cluster

    def turns(self) -> tuple[Int32, Int32]:
        """This cluster's first tile, and the distance to its next."""
        return Int32(cute.arch.block_idx()[0]) // self.cluster, Int32(cute.arch.grid_dim()[0]) // self.cluster

    def rank(self) -> Value:
        return Int32(cute.arch.block_idx()[0]) % self.cluster if self.cluster > 1 else 0

    def tile(self, number: Int32) -> Tile:
        op = self.op
        batch, in_batch = divide(number, self.rows * self.columns)
        band, in_band = divide(in_batch, self.group * self.columns)
        column, row = divide(in_band, lesser(self.group, self.rows - band * self.group))
        column = Int32(
            select((band & 1) == 1, self.columns - 1 - column, column)
        )  # turn back, onto columns still in L2
        m = (band * self.group + row) * op.cluster_m + (self.rank() if op.cluster_m > 1 else 0)
        return Tile(batch, m, column * op.cluster_n + (self.rank() if op.cluster_n > 1 else 0))


def matrices(
    element: Any, address: Int64, extents: tuple[Int64, Int64, Int64], strides: tuple[Int64, Int64], first_fast: bool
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


def swizzled(element: Any, shape: tuple[int, int, int], first_fast: bool) -> Any:
    """The shared-memory layout of `shape[2]` tiles, under the widest swizzle that fits their contiguous axis."""
    row_bytes = shape[0 if first_fast else 1] * element.width // 8
    kind = warpgroup.SmemLayoutAtomKind[f"{'MN' if first_fast else 'K'}_SW{128 if row_bytes % 128 == 0 else 64}"]
    return cute.tile_to_shape(
        warpgroup.make_smem_layout_atom(kind, element), shape, order=(1, 0, 2) if first_fast else (0, 1, 2)
    )


def shared_tensor(pointer: Any, element: Any, layout: Any) -> Any:
    return cute.make_tensor(cute.recast_ptr(pointer, layout.inner, dtype=element), layout.outer)
