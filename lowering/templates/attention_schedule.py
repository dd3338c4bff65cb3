"""Which tile of queries each job is, and which block takes it.

A unit is one pack of heads of one batch entry. The units of a section go through their tiles side by side, so that the
keys which they share stay in L2.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cutlass import Int32, Int64, cute

from ...dialects import kernel
from .tracing import Value, ceil_div, choose, divide, lesser, ptx, quotient, repeat


class Job(NamedTuple):
    batch: Int32
    head: Int32
    top: Int32
    split: Int32


class Schedule:
    def __init__(self, op: kernel.AttentionOp, sizes: Sequence[Int64]) -> None:
        batch, heads, queries, *_, splits, self.section, self.period = map(Int32, sizes[: len(op.leading_sizes)])
        self.op, self.splits = op, splits if op.split_lanes else Int32(1)
        self.packs, self.tiles = quotient(heads, op.pack), ceil_div(queries, op.tiling.positions)
        self.units = batch * self.packs
        self.jobs = self.units * self.tiles * self.splits

    def blocks(self, sm_count: Int32) -> Int32:
        """A multiple of `period` gives a block the same heads and queries in every round."""
        return lesser(self.jobs, sm_count - choose(sm_count > self.period, divide(sm_count, self.period)[1], 0))

    def job(self, number: Int32) -> Job:
        """Where tiles differ in length, the last section ends with its shortest, and the others turn about."""
        number, split = divide(number, self.splits)
        if self.op.uneven or self.op.has_left:
            section, within = divide(number, self.section * self.tiles)
            first = section * self.section
            tile, unit = divide(within, lesser(self.units - first, self.section))
            later = quotient(self.units - first - 1, self.section)
            tile = choose(not self.op.uneven or self.op.counts or (later & 1) == 0, self.tiles - 1 - tile, tile)
            unit += first
        else:
            unit, tile = divide(number, self.tiles)
        batch, pack = divide(unit, self.packs)
        return Job(batch, pack * self.op.pack, tile * self.op.tiling.positions, split)

    def each_job(self, counter: Int64, body: Callable[[Job], None]) -> None:
        """In one warp. Without a counter, rounds of uneven jobs go to and fro, so that all blocks get equal sums."""
        op = self.op
        own, count = (Int32(each()[0]) for each in (cute.arch.block_idx, cute.arch.grid_dim))

        def take(number: Int32, step: Int32) -> Sequence[Value]:
            drawn = _draw(counter) if op.counts else None
            body(self.job(number))
            following = number + step if drawn is None else count + Int32(cute.arch.make_warp_uniform(drawn))
            return following < self.jobs, following, 2 * count - step

        repeat([own, 2 * (count - own) - 1 if op.uneven else count], take)


def _draw(counter: Int64) -> Int32:
    """In the first lane."""
    text = "{ .reg .pred first; setp.eq.u32 first, $2, 0; @first atom.relaxed.gpu.global.add.u32 $0, [$1], 1; }"
    return Int32(ptx(text, "=r,l,r", Int32.mlir_type, counter, Int32(cute.arch.lane_idx()), in_place=True))
