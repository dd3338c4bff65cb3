"""What each stage holds, and what TMA brings into it: the tiles of the factors, and of their block scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync, tcgen05

from ...dialects import kernel
from ...dialects.tilings import SCALE_ATOM, SCALE_ROWS
from .schedulers import Tile
from .tiles import ELEMENTS, matrices, shared_tensor, swizzled
from .tracing import Value, ceil_div, quotient, select

_WORD = 8
"""Scales move as 64-bit words, so that a stage's atoms make one row of a TMA box."""


@dataclass(frozen=True)
class Operand:
    """Tensors of (rows, K, batch), one above the other. `side` is 0 for A's rows, and 1 for the columns of each B."""

    op: kernel.GemmOp
    side: int

    @property
    def buffers(self) -> Sequence[int]:
        """Those that TMA loads."""
        return self.op.b_buffers if self.side else range(self.op.b_buffers.start)

    @property
    def parts(self) -> int:
        return max(len(self.buffers), 1)

    @property
    def element(self) -> Any:
        return ELEMENTS[self.op.factor_dtypes[self.side]]

    @property
    def k_major(self) -> bool:
        return (self.op.a_k_major, self.op.b_k_major)[self.side]

    @property
    def held(self) -> tuple[int, int]:
        """What one stage holds."""
        return self.op.tiling.held_rows[self.side], self.op.tile_k

    @property
    def box(self) -> tuple[int, int]:
        return self.held[0] // self.parts, self.held[1]

    @property
    def sharers(self) -> int:
        """How many blocks of the cluster need the same tile. Each loads its share for all."""
        return 1 if self.op.paired else (self.op.cluster_n, self.op.cluster_m)[self.side]

    @property
    def stage_bytes(self) -> int:
        return self.held[0] * self.held[1] * self.element.width // 8

    def layout(self, shape: tuple[int, int], parts: int = 1) -> Any:
        return swizzled(self.element, (*shape, self.op.stages), not self.k_major, parts)

    def in_shared(self, pointer: Any) -> Any:
        return shared_tensor(pointer, self.element, self.layout(self.held, self.parts))

    def extents(self, sizes: Sequence[Int64]) -> tuple[Int64, Int64, Int64]:
        return sizes[1 + self.side] * (2 if self.side and self.op.interleaved else 1), sizes[3], sizes[0]

    def strides(self, buffer: int, sizes: Sequence[Int64]) -> Sequence[Int64]:
        return sizes[self.op.strides_of(buffer)]

    def first_row(self, tile: Tile, rank: Value) -> Int32:
        left = tile.left * (2 if self.op.interleaved else 1)
        return tile.top if self.side == 0 else left + rank * self.box[0] if self.op.paired else left

    def describe(self, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> list[tuple[Any, Any]]:
        """On the host: each buffer's atom and tensor. A pair's loads all report to the barrier of its first block."""
        kind = cpasync.CopyBulkTensorTileG2SMulticastOp if self.sharers > 1 else cpasync.CopyBulkTensorTileG2SOp
        load = kind(tcgen05.CtaGroup.TWO if self.op.paired else tcgen05.CtaGroup.ONE)
        stage, described = cute.slice_(self.layout(self.box), (None, None, 0)), list[tuple[Any, Any]]()
        for buffer in self.buffers:
            shape = self.extents(sizes), self.strides(buffer, sizes)
            tensor = matrices(self.element, addresses[buffer], *shape, not self.k_major)
            atom, tiles = cpasync.make_tiled_tma_atom(load, tensor, stage, self.box, num_multicast=self.sharers)
            described.append((atom, tiles))
        return described

    def sharer_mask(self, ranks: Sequence[Value]) -> Any:
        """A block's rank counts along m first."""
        step, first = (1, ranks[1] * self.op.cluster_m) if self.side else (self.op.cluster_m, ranks[0])
        return cutlass.Int16(Int32(sum(1 << step * number for number in range(self.sharers))) << first)

    def batch_of(self, buffer: int, sizes: Sequence[Int64], tile: Tile) -> Int32:
        return Int32(select(self.strides(buffer, sizes)[1] == 0, Int32(0), (tile.batch, tile.matrix)[self.side]))

    def partition(
        self,
        described: Sequence[tuple[Any, Any]],
        pointer: Any,
        sizes: Sequence[Int64],
        tile: Tile,
        ranks: Sequence[Value],
    ) -> list[tuple[Any, Any, Any]]:
        """For each buffer: its atom, its part of the stages, and the tile's boxes along K, for `cute.copy`."""
        copies, sharing = (
            list[tuple[Any, Any, Any]](),
            (ranks[1 - self.side] if self.sharers > 1 else 0, cute.make_layout(self.sharers)),
        )
        for part, (buffer, (atom, tensor)) in enumerate(zip(self.buffers, described, strict=True)):
            moved = cute.domain_offset((self.first_row(tile, ranks[0]), 0, self.batch_of(buffer, sizes, tile)), tensor)
            stages = cute.local_tile(self.in_shared(pointer), self.box, (part, 0, None))
            both = (cute.group_modes(each, 0, 2) for each in (stages, cute.local_tile(moved, self.box, (0, None, 0))))
            copies.append((atom, *cpasync.tma_partition(atom, *sharing, *both)))
        return copies


class Scales(Operand):
    """A row is all the atoms of 128 rows of the factor. Each block loads every scale of its tile for itself."""

    @property
    def buffers(self) -> Sequence[int]:
        return [2 + self.side]

    @property
    def element(self) -> Any:
        return cutlass.Int64

    @property
    def held(self) -> tuple[int, int]:
        rows = (self.op.tile_m, self.op.tile_n)[self.side]
        return rows // SCALE_ROWS, self.op.tiling.scale_atoms * SCALE_ATOM // _WORD

    @property
    def sharers(self) -> int:
        return 1

    def layout(self, shape: tuple[int, int], parts: int = 1) -> Any:
        return cute.make_ordered_layout((*shape, self.op.stages), order=(1, 0, 2))

    def in_shared(self, pointer: Any) -> Any:
        return cute.make_tensor(cute.recast_ptr(pointer, dtype=self.element), self.layout(self.held))

    def extents(self, sizes: Sequence[Int64]) -> tuple[Int64, Int64, Int64]:
        words = quotient(sizes[3] * self.box[1], self.op.tile_k)
        return ceil_div(sizes[1 + self.side], SCALE_ROWS), words, sizes[0]

    def strides(self, buffer: int, sizes: Sequence[Int64]) -> Sequence[Int64]:
        rows, words, _ = self.extents(sizes)
        return words, rows * words

    def first_row(self, tile: Tile, rank: Value) -> Int32:
        return quotient((tile.top, tile.left)[self.side], SCALE_ROWS)


def operands_of(op: kernel.GemmOp) -> list[Operand]:
    """In the order of their buffers."""
    return [kind(op, side) for kind in (Operand, Scales)[: 1 + bool(op.scaling)] for side in range(2)]
