"""Which thread holds which sum. wgmma, warp-level MMA and 16x256b loads from tensor memory agree within 16 rows."""

from cutlass import Int32, cute

from ...dialects import kernel
from .epilogue import SLAB_ROWS, Run, Slab, slab_columns
from .tracing import Value

MMA_COLUMNS, SUMS_PER_MMA = 8, 4


def slabs_at(op: kernel.GemmOp, tops: list[Value], left: Value) -> list[Slab]:
    """A warp's part of the tile: 16 rows from each of `tops`, and from column `left` on.

    A thread has two columns of every eight, in two rows eight apart. Its sums are numbered band by band.
    """
    lane, width, columns = Int32(cute.arch.lane_idx()), slab_columns(op), op.tiling.warp_columns
    rows = [(lane >> 2) + 8 * lower for lower in range(2)]
    starts = [(lane & 3) * 2 + start for start in range(0, width, MMA_COLUMNS)]
    places = [(row, column) for column in starts for row in rows]
    runs = tuple(Run(*place, (2 * number, 2 * number + 1)) for number, place in enumerate(places))
    lefts = {start: left + start for start in range(0, columns, width)}
    return [
        Slab(top, own, runs, range((number * columns + start) // 2, (number * columns + start + width) // 2))
        for start, own in lefts.items()
        for number, top in enumerate(tops)
    ]


def quarter_of(op: kernel.GemmOp, consumer: Int32) -> tuple[Int32, Int32]:
    """A warp's first row and column. It can reach only its own quarter of tensor memory's lanes, so two split each."""
    return (consumer & 3) * op.tiling.warp_rows, (consumer >> 2) * op.tiling.warp_columns


def quarter_slabs(op: kernel.GemmOp, consumer: Int32) -> list[Slab]:
    """sm100's mapping. sm120 takes it too, and so runs the epilogue under it on hardware that has no tensor memory."""
    top, left = quarter_of(op, consumer)
    return slabs_at(op, [top + start for start in range(0, op.tiling.warp_rows, SLAB_ROWS)], left)
