"""Fills A's stages from a scalar body, in two warps of the feeding warpgroup. A plain gather never enters registers."""

from typing import Any

from cutlass import Int32, Int64, cute

from ...dialects import kernel, scalar
from ...dialects.kernel import WARP
from ...dialects.tensor import VECTOR_BYTES
from . import tracing
from .evaluator import Evaluator, Lanes, Point
from .ring import Position, Ring
from .schedulers import Scheduler, Tile
from .tiles import swizzle
from .tracing import SHARED, Memory, Value, lesser, ptx, raw, select

FIRST_WARP, THREADS = 2, 2 * WARP
_VECTORS_IN_FLIGHT = 16
_STAGES_AHEAD = 2


def gathered_load(op: kernel.GemmOp) -> scalar.LoadOp | None:
    end = op.regions[1].block.last_op
    load = end.operands[0].owner if end else None
    return load if isinstance(load, scalar.LoadOp) and load.access == "vector" else None


class Prologue:
    def __init__(self, op: kernel.GemmOp, body: Evaluator, scheduler: Scheduler, ring: Ring, stages: Any) -> None:
        self.op, self.body, self.scheduler, self.ring, self.gather = op, body, scheduler, ring, gathered_load(op)
        per_row, self.lanes = op.tiling.row_bytes // VECTOR_BYTES, op.prologue_lanes
        self.row, self.vector = tracing.divide(Int32(cute.arch.thread_idx()[0]) - FIRST_WARP * WARP, per_row)
        self.rows, row_bytes = range(0, op.tiling.height, THREADS // per_row), op.tiling.row_bytes
        self.first = Int32(stages.toint()) + swizzle(self.row * row_bytes, self.vector * VECTOR_BYTES, row_bytes)

    def run(self) -> None:
        self.scheduler.each_tile(self.scheduler.turns(), Position.first(), self._fill_tile)
        if self.gather:
            ptx("cp.async.wait_all;", "~{memory}", None)

    def _fill_tile(self, tile: Tile, *at: Int32) -> Position:
        body, batch, top = self.body, raw(Int64(tile.batch)), tile.top + self.row
        rows = [(batch, raw(Int64(lesser(top + row, tile.bottom - 1)))) for row in self.rows]
        with body.scope():
            per_row = {value for value, needs in body.needs.items() if 2 not in needs}
            for op in self.op.regions[1].block.ops:  # what a row alone decides is computed once for all of K
                for value in per_row.intersection(op.operands) if not per_row.issuperset(op.results) else ():
                    for row in rows:
                        body.value(value, Point(row))
            first = self.scheduler.first_k_tile()
            steps = first, first + self.scheduler.schedule.k_tiles, 1
            return Position(*at).through(*steps, lambda k, at: self._fill_stage(rows, tile.bottom - top, k, at))

    def _fill_stage(self, rows: list[tuple[Value, Value]], left_over: Int32, k_tile: Int32, at: Position) -> Position:
        """What lies past the end of K must be zero, since B's zeros would not cancel a NaN."""
        op, body, depth = self.op, self.body, Int32(self.body.sizes[3])
        k = k_tile * op.tile_k + self.vector * self.lanes
        lanes = Lanes(raw(Int64(lesser(k, depth - self.lanes))), self.lanes)
        points, first = (
            [Point((*row, lanes)) for row in rows],
            self.first + at.stage * (op.tiling.height * op.tiling.row_bytes),
        )
        places, full = [first + row * op.tiling.row_bytes for row in self.rows], self.ring.full + at.stage
        if not self.gather:
            self._prefetch(rows, lesser(k + _STAGES_AHEAD * op.tile_k, depth - self.lanes))
        self.ring.await_empty(at)
        with body.scope():
            if self.gather:
                self._copy(self.gather, points, places, Int32(select(k < depth, left_over, Int32(0))))
                ptx("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", "r,~{memory}", None, Int32(full.toint()))
            else:
                self._compute(points, places, k < depth)
                cute.arch.fence_proxy("async.shared", space="cta")
                cute.arch.mbarrier_arrive(full)
        return self.ring.next(at)

    def _prefetch(self, rows: list[tuple[Value, Value]], k: Int32) -> None:
        """Registers hold too little to cover the way from memory."""
        body, lanes = self.body, Lanes(raw(Int64(k)), 1)
        with body.scope():
            for load in (load for load in body.loads if {1, 2} <= {*body.needs[load.result]}):
                for row in rows:
                    address = body.memory[load.buffer].address(body.value(load.operands[0], Point((*row, lanes))))
                    ptx("prefetch.global.L2 [$0];", "l", None, address)

    def _copy(self, load: scalar.LoadOp, points: list[Point], places: list[Int32], left_over: Int32) -> None:
        for row, point, place in zip(self.rows, points, places, strict=True):
            source = self.body.memory[load.buffer].address(self.body.value(load.operands[0], point.first_lane))
            size = select(left_over > row, Int32(VECTOR_BYTES), Int32(0))
            ptx("cp.async.cg.shared.global [$0], [$1], 16, $2;", "r,l,r,~{memory}", None, place, source, size)

    def _compute(self, points: list[Point], places: list[Int32], inside: Value) -> None:
        body = self.body
        loaded = sum(self.op.buffers[load.buffer].bytes for load in body.loads if {1, 2} <= {*body.needs[load.result]})
        count = max(_VECTORS_IN_FLIGHT * VECTOR_BYTES // max(loaded * self.lanes, VECTOR_BYTES), 1)
        for start in range(0, len(points), count):
            some = points[start : start + count]
            for point in some:
                for load in body.loads:
                    body.value(load.result, point)
            for point, place in zip(some, places[start:], strict=False):
                value = tracing.splat(body.value(body.yielded[0], point), self.lanes)
                kind = tracing.element_type(value)
                zeros = tracing.splat(tracing.constant(0, kind), self.lanes)
                Memory.at(place, kind, SHARED).store(0, select(inside, value, zeros))
