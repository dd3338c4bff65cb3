"""The persistent tile scheduler and the TMA descriptors, which every GEMM family shares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import warpgroup

from ...dialects import dtypes, kernel
from .tracing import Value, ceil_div, divide, lesser, ptx, quotient, select

ELEMENTS = {
    dtypes.F16: cutlass.Float16,
    dtypes.BF16: cutlass.BFloat16,
    dtypes.F8E4M3: cutlass.Float8E4M3FN,
    dtypes.F8E5M2: cutlass.Float8E5M2,
    dtypes.U8: cutlass.Uint8,
}
BITS = {1: cutlass.Uint8, 2: cutlass.Uint16, 4: cutlass.Uint32}
"""TMA stores only move bits."""


@dataclass(frozen=True)
class Tile:
    batch: Int32
    m: Int32
    n: Int32
    """Counted in tiles."""


class Divisor(NamedTuple):
    """Division as one multiplication. It is on the path to a block's first load, where every instruction counts."""

    value: Int32
    reciprocal: Int64

    @staticmethod
    def of(value: Int32) -> "Divisor":
        return Divisor(value, quotient(Int64(2**63 - 1), Int64(value)) + 1)

    def divide(self, number: Int32) -> tuple[Int32, Int32]:
        """Exact for any number from 0 below 2**31."""
        whole = Int32(
            Int64(ptx("mul.hi.u64 $0, $1, $2;", "=l,l,l", Int64.mlir_type, Int64(number) * 2, self.reciprocal))
        )
        return whole, number - whole * self.value


class Schedule(NamedTuple):
    """Counted on the host, in tiles of a whole cluster. A band is `group` rows of them."""

    tiles: Int32
    k_tiles: Int32
    columns: Int32
    whole_bands: Int32
    per_batch: Divisor
    per_band: Divisor
    group: Divisor
    last_group: Divisor

    @staticmethod
    def of(op: kernel.GemmOp, sizes: Sequence[Int64]) -> "Schedule":
        batch, m, n, k, group = (
            Int32(sizes[op.leading_sizes.index(name)]) for name in ("batch", "m", "n", "k", "group")
        )
        rows, columns = ceil_div(m, op.tile_m * op.cluster_m), ceil_div(n, op.tile_n * op.cluster_n)
        group = lesser(group, rows)
        whole_bands, rest = divide(rows, group)
        divisors = map(Divisor.of, (rows * columns, group * columns, group, Int32(select(rest == 0, group, rest))))
        return Schedule(batch * rows * columns, ceil_div(k, op.tile_k), columns, whole_bands, *divisors)


class TileScheduler:
    """Clusters take turns at the tiles, which go down a band before moving right, so that a wave shares L2 lines."""

    def __init__(self, op: kernel.GemmOp, schedule: Schedule) -> None:
        self.op, self.schedule, self.count = op, schedule, schedule.tiles
        self.cluster = op.cluster_m * op.cluster_n

    def blocks(self, sm_count: Int32) -> Int32:
        return lesser(self.count, sm_count // self.cluster) * self.cluster

    def turns(self) -> tuple[Int32, Int32]:
        """This cluster's first tile, and the distance to its next."""
        return quotient(Int32(cute.arch.block_idx()[0]), self.cluster), quotient(
            Int32(cute.arch.grid_dim()[0]), self.cluster
        )

    def rank(self) -> Value:
        return Int32(cute.arch.block_idx()[0]) & (self.cluster - 1)

    def tile(self, number: Int32) -> Tile:
        op, schedule = self.op, self.schedule
        batch, in_batch = schedule.per_batch.divide(number)
        band, in_band = schedule.per_band.divide(in_batch)
        is_whole, whole, last = band < schedule.whole_bands, schedule.group, schedule.last_group
        height = Divisor(
            Int32(select(is_whole, whole.value, last.value)), Int64(select(is_whole, whole.reciprocal, last.reciprocal))
        )
        column, row = height.divide(in_band)
        turns_back = (band & 1) == 1  # onto the columns that are still in L2
        column = Int32(select(turns_back, schedule.columns - 1 - column, column))
        m = (band * schedule.group.value + row) * op.cluster_m + (self.rank() if op.cluster_m > 1 else 0)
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
    kind = warpgroup.SmemLayoutAtomKind[f"{'MN' if first_fast else 'K'}_SW{math.gcd(row_bytes, 128)}"]
    return cute.tile_to_shape(
        warpgroup.make_smem_layout_atom(kind, element), shape, order=(1, 0, 2) if first_fast else (0, 1, 2)
    )


def swizzle(row_start: Value, in_row: Value, row_bytes: int) -> Int32:
    """Where a byte lies under `swizzled`: bits 7 and up of its offset flip bits 4 and up."""
    return (in_row ^ ((row_start >> 3) & (row_bytes - 16))) + row_start


def shared_tensor(pointer: Any, element: Any, layout: Any) -> Any:
    return cute.make_tensor(cute.recast_ptr(pointer, layout.inner, dtype=element), layout.outer)
