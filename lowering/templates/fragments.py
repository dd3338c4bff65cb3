"""Which thread holds which sum. wgmma, warp-level MMA and 16x256b loads from tensor memory agree within 16 rows."""

import math
from dataclasses import dataclass

from cutlass import Int32, cute

from ...dialects import kernel
from ...dialects.tilings import SLAB_ROWS
from .tracing import Value

MMA_COLUMNS, SUMS_PER_MMA = 8, 4


@dataclass(frozen=True)
class Run:
    """Points of one thread that are neighbours in a row."""

    row: int
    """Which of `Share.rows`."""
    column: int
    """Within its slab, counted from the thread's own first column."""
    registers: tuple[tuple[int, ...], ...]
    """For each sum that the epilogue takes, and each point."""


@dataclass(frozen=True)
class Slab:
    top: Value
    left: int
    """Counted from the warp's first column."""
    runs: tuple[Run, ...]


def slab_columns(op: kernel.GemmOp) -> int:
    return math.gcd(op.tiling.warp_columns, 64 if all(op.buffers[buffer].bytes <= 2 for buffer in op.tiled) else 32)


class Share:
    """A warp's part of the tile: 16 rows from each of `tops`, and its columns from `left` on.

    A thread has two of every eight columns of the MMA, in two rows eight apart. Its sums are numbered band by band.
    """

    row_lanes = (1, 2)
    """A row's threads differ in these bits of their lanes."""

    def __init__(self, op: kernel.GemmOp, tops: list[Value], left: Value, place: Int32) -> None:
        """`place` numbers the warps of a tile, so that those below `Tiling.working_warps` have rows."""
        self.op, self.left, self.place, lane = op, left, place, Int32(cute.arch.lane_idx())
        self.rows_in_slab = [(lane >> 2) + 8 * lower for lower in range(2)] * len(tops)
        self.rows = [tops[number // 2] + row for number, row in enumerate(self.rows_in_slab)]
        self.first_column, self.leads_row = (lane & 3) * (1 if op.interleaved else 2), (lane & 3) == 0
        self.per_band = op.products * op.tiling.warp_columns // 2
        self.registers = range(len(tops) * self.per_band)
        self.slabs = [
            Slab(top, start, self._runs(band, start))
            for start in range(0, op.tiling.warp_columns, slab_columns(op))
            for band, top in enumerate(tops)
        ]

    def _runs(self, band: int, start: int) -> tuple[Run, ...]:
        op = self.op
        step = MMA_COLUMNS // (2 if op.interleaved else 1)
        firsts = [each + lane for each in range(0, slab_columns(op), step) for lane in range(0, step // 4, op.lanes)]
        sums = [(product, flip) for flip in dict.fromkeys((0, op.partner)) for product in range(op.products)]

        def registers(row: int, first: int) -> tuple[tuple[int, ...], ...]:
            columns = range(start + first, start + first + op.lanes)
            return tuple(tuple(self._register(row, c ^ flip, product) for c in columns) for product, flip in sums)

        return tuple(Run(row, first, registers(row, first)) for first in firsts for row in (2 * band, 2 * band + 1))

    def _register(self, row: int, column: int, product: int) -> int:
        in_mma = 2 * column + product if self.op.interleaved else product * self.op.tiling.warp_columns + column
        return row // 2 * self.per_band + in_mma // MMA_COLUMNS * SUMS_PER_MMA + row % 2 * 2 + in_mma % 2


def quarter_top(op: kernel.GemmOp, consumer: Int32) -> Int32:
    """A warp can reach only its own quarter of tensor memory's lanes, so two split the columns of each."""
    return (consumer & 3) * op.tiling.warp_rows


def quarter_column(op: kernel.GemmOp, consumer: Int32, own: int) -> Int32:
    """Where in the MMA a warp's column number `own` lies. Paired blocks hold half of each B, and the others all."""
    width = op.tiling.warp_columns * (op.products if op.paired or op.interleaved else 1)
    return (consumer >> 2) * width + (own // width * 2 * width + own % width)


def quarter_share(op: kernel.GemmOp, consumer: Int32) -> Share:
    """sm100's mapping. sm120 takes it too, and so runs the epilogue under it on hardware that has no tensor memory."""
    top, half = quarter_top(op, consumer), consumer >> 2
    tops = [top + start for start in range(0, op.tiling.warp_rows, SLAB_ROWS)]
    return Share(op, tops, half * op.tiling.warp_columns, (consumer & 3) * 2 + half)
