"""Combines what the threads of a row have reduced: within a warp, then a block, then a cluster, in a fixed order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cutlass
from cutlass import Int32, cute

from ...dialects import kernel, scalar
from ...dialects.kernel import WARP
from . import tracing
from .combining import identity_of, tree
from .tracing import Memory, Value, byte_width, emit, llvm, pack, ptx, raw, scalar_type, unpack, when

_FEW_READS = 8
"""Up to so many partial results, each thread reads them all. Beyond, it reads some and shuffles."""


@dataclass(frozen=True)
class Reduction:
    op: scalar.ReduceOp

    @property
    def kind(self) -> Any:
        return scalar_type(str(self.op.result.type))

    def identity(self) -> Value:
        return tracing.constant(identity_of(self.op.combine, self.kind.width), self.kind)

    def of(self, values: Sequence[Value]) -> Value:
        return tree(lambda left, right: emit(f"arith.{self.op.combine}", self.kind, left, right), values)


Totals = dict[Reduction, list[Value]]
"""One value for each of a thread's rows."""


class RowTeam:
    """The threads that share a row. `seat` numbers them within a block, and `team` numbers a block's teams."""

    def __init__(self, op: kernel.LoopOp, thread: Int32, rank: Int32) -> None:
        self.op, self.thread, self.rank, self.teams = op, thread, rank, op.threads // op.row_threads
        if op.across:
            self.seat, self.team = tracing.divide(thread, self.teams)
            self.in_warp, self.lane_step = (WARP // self.teams if WARP % self.teams == 0 else 1), self.teams
        else:
            self.team, self.seat = tracing.divide(thread, op.row_threads)
            self.in_warp, self.lane_step = min(op.row_threads, WARP), 1
        if op.cluster > 1:
            self._announce(len(op.sweeps.levels))

    def combine(self, totals: Totals, level: int) -> Totals:
        """Every thread gets the same bits."""
        totals = self._shuffled(totals, self.in_warp)
        if (warps := self.op.row_threads // self.in_warp) > 1:
            boards = self._boards(totals, warps)
            warp, member = tracing.divide(self.seat, self.in_warp)
            with when(member == 0):
                for reduction, values in totals.items():
                    boards[reduction].store(self._place(warp), pack(values))
            cute.arch.sync_threads()
            totals = self._read(boards, warps)
        return self._across_cluster(totals, level) if self.op.cluster > 1 else totals

    def _announce(self, levels: int) -> None:
        """No block may be written to before it runs and has its barriers, one for each level."""
        self.barriers = cute.arch.alloc_smem(cutlass.Int64, levels, alignment=8)
        with when(self.thread == 0):
            for level in range(levels):
                cute.arch.mbarrier_init(self.barriers + level, 1)
        cute.arch.mbarrier_init_fence()
        cute.arch.cluster_arrive_relaxed()

    def _across_cluster(self, totals: Totals, level: int) -> Totals:
        """Each block sends its totals to all, and cannot end before all that is sent to it has arrived."""
        cluster, barrier = self.op.cluster, self.barriers + level
        boards = self._boards(totals, cluster)
        if level == 0:
            cute.arch.cluster_wait()
        with when(self.thread == 0):
            size = sum(byte_width(reduction.kind) for reduction in totals) * self.op.row_lanes
            cute.arch.mbarrier_arrive_and_expect_tx(barrier, size * self.teams * cluster)
        with when(self.seat < cluster):
            for reduction, values in totals.items():
                for row, value in enumerate(values):
                    _send(value, boards[reduction].address(self._place(self.rank) + row), barrier, self.seat)
        cute.arch.mbarrier_wait(barrier, 0)
        return self._read(boards, cluster)

    def _boards(self, totals: Totals, partials: int) -> dict[Reduction, Memory]:
        """They are used once, so that one barrier is enough."""
        return {each: Memory.shared(each.kind, partials * self.teams * self.op.row_lanes) for each in totals}

    def _place(self, partial: Value) -> Int32:
        return (self.team + partial * self.teams) * self.op.row_lanes

    def _read(self, boards: dict[Reduction, Memory], partials: int) -> Totals:
        rows = self.op.row_lanes
        readers = 1 if partials * rows <= _FEW_READS else math.gcd(partials, self.in_warp)
        places = [self._place((self.seat & (readers - 1)) + first) for first in range(0, partials, readers)]
        totals: Totals = {}
        for reduction, board in boards.items():
            by_row = zip(*(unpack(board.load(place, rows)) for place in places), strict=True)
            totals[reduction] = [reduction.of(values) for values in by_row]
        return self._shuffled(totals, readers)

    def _shuffled(self, totals: Totals, members: int) -> Totals:
        for distance in (self.lane_step << bit for bit in range(members.bit_length() - 1)):
            totals = {
                reduction: [reduction.of([value, _partner(value, distance)]) for value in values]
                for reduction, values in totals.items()
            }
        return totals


def _partner(value: Value, distance: int) -> Value:
    return raw(cute.arch.shuffle_sync_bfly(cutlass.as_numeric(value), distance))


def _send(value: Value, pointer: Value, barrier: Any, block: Int32) -> None:
    """To the same place in another block of the cluster, whose barrier counts the bytes."""
    width = value.type.width
    text = (
        "{ .reg .b32 place, barrier; mapa.shared::cluster.u32 place, $0, $2; mapa.shared::cluster.u32 barrier, $1, $2; "
        f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b{width} [place], $3, [barrier]; }}"
    )
    place, bits = llvm.ptrtoint(scalar_type("i32"), pointer), llvm.bitcast(scalar_type(f"i{width}"), value)
    ptx(text, f"r,r,r,{'r' if width == 32 else 'l'},~{{memory}}", None, place, Int32(barrier.toint()), block, bits)
