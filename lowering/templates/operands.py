"""What TMA brings into each stage: the tiles of both factors, and of their block scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync, tcgen05

from ...dialects import kernel
from ...dialects.tilings import SCALE_ATOM, SCALE_ROWS
from .tiles import ELEMENTS, Tile, matrices, shared_tensor, swizzled
from .tracing import Value, ceil_div, quotient, select

_WORD = 8
"""Scales move as 64-bit words, so that a stage's atoms make one row of a TMA box."""


@dataclass(frozen=True)
class Operand:
    """A tensor of (rows, K, batch), where the rows are A's, or B's columns. `side` is 0 for A and 1 for B."""

    op: kernel.GemmOp
    side: int

    @property
    def buffer(self) -> int:
        return self.side

    @property
    def element(self) -> Any:
        return ELEMENTS[self.op.buffers[self.side]]

    @property
    def k_major(self) -> bool:
        return (self.op.a_k_major, self.op.b_k_major)[self.side]

    @property
    def box(self) -> tuple[int, int]:
        """What one stage holds."""
        return self.op.tiling.held_rows[self.side], self.op.tile_k

    @property
    def sharers(self) -> int:
        """How many blocks of the cluster need the same tile. Each loads its share for all."""
        return 1 if self.op.paired else (self.op.cluster_n, self.op.cluster_m)[self.side]

    @property
    def stage_bytes(self) -> int:
        return self.box[0] * self.box[1] * self.element.width // 8

    def layout(self) -> Any:
        return swizzled(self.element, (*self.box, self.op.stages), first_fast=not self.k_major)

    def in_shared(self, pointer: Any) -> Any:
        return shared_tensor(pointer, self.element, self.layout())

    def extents(self, sizes: Sequence[Int64]) -> tuple[Int64, Int64, Int64]:
        return sizes[1 + self.side], sizes[3], sizes[0]

    def strides(self, sizes: Sequence[Int64]) -> tuple[Int64, Int64]:
        return sizes[4 + 2 * self.side], sizes[5 + 2 * self.side]

    def box_of(self, tile: Tile, rank: Value) -> Int32:
        return tile.m if self.side == 0 else tile.n * 2 + rank if self.op.paired else tile.n

    def describe(self, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> tuple[Any, Any]:
        """On the host: the atom and its tensor. A pair's loads all report to the barrier of its first block."""
        tensor = matrices(
            self.element, addresses[self.buffer], self.extents(sizes), self.strides(sizes), not self.k_major
        )
        kind = cpasync.CopyBulkTensorTileG2SMulticastOp if self.sharers > 1 else cpasync.CopyBulkTensorTileG2SOp
        load = kind(tcgen05.CtaGroup.TWO if self.op.paired else tcgen05.CtaGroup.ONE)
        stage = cute.slice_(self.layout(), (None, None, 0))
        atom, tiles = cpasync.make_tiled_tma_atom(load, tensor, stage, self.box, num_multicast=self.sharers)
        return atom, tiles

    def partition(
        self, described: tuple[Any, Any], pointer: Any, sizes: Sequence[Int64], tile: Tile, rank: Value
    ) -> tuple[Any, Any]:
        """The stages and the tile's boxes along K, as `cute.copy` takes them."""
        batch = Int32(select(self.strides(sizes)[1] == 0, Int32(0), tile.batch))
        boxes = cute.local_tile(described[1], self.box, (self.box_of(tile, rank), None, batch))
        both = (cute.group_modes(each, 0, 2) for each in (self.in_shared(pointer), boxes))
        return cpasync.tma_partition(
            described[0], rank if self.sharers > 1 else 0, cute.make_layout(self.sharers), *both
        )


class Scales(Operand):
    """A row is all the atoms of 128 rows of the factor. Each block loads every scale of its tile for itself."""

    @property
    def buffer(self) -> int:
        return 2 + self.side

    @property
    def element(self) -> Any:
        return cutlass.Int64

    @property
    def box(self) -> tuple[int, int]:
        return (self.op.tile_m, self.op.tile_n)[
            self.side
        ] // SCALE_ROWS, self.op.tiling.scale_atoms * SCALE_ATOM // _WORD

    @property
    def sharers(self) -> int:
        return 1

    def layout(self) -> Any:
        return cute.make_ordered_layout((*self.box, self.op.stages), order=(1, 0, 2))

    def in_shared(self, pointer: Any) -> Any:
        return cute.make_tensor(cute.recast_ptr(pointer, dtype=self.element), self.layout())

    def extents(self, sizes: Sequence[Int64]) -> tuple[Int64, Int64, Int64]:
        words = quotient(sizes[3] * self.box[1], self.op.tile_k)
        return ceil_div(sizes[1 + self.side], SCALE_ROWS), words, sizes[0]

    def strides(self, sizes: Sequence[Int64]) -> tuple[Int64, Int64]:
        rows, words, _ = self.extents(sizes)
        return words, rows * words

    def box_of(self, tile: Tile, rank: Value) -> Int32:
        return (tile.m, tile.n)[self.side]


def operands_of(op: kernel.GemmOp) -> list[Operand]:
    """In the order of their buffers."""
    return [kind(op, side) for kind in (Operand, Scales)[: op.factor_buffers // 2] for side in range(2)]
