"""Which block takes which tile. A job is one tile, or for a reduction a run of tiles along the same rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cutlass import Int32, Int64, cute

from ...dialects import kernel
from ...dialects.kernel import WARP
from . import tracing
from .tracing import SHARED, Memory, Value, ceil_div, divide, emit, lesser, ptx, quotient, raw, select, when


@dataclass(frozen=True)
class Tile:
    batch: Int32
    matrix: Int32
    """Which of B's."""
    top: Int32
    bottom: Int32
    """The end of the matrix, or of the group."""
    left: Int32
    spans_rows: Value
    """Whether no other cluster reads the same part of B."""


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
    """Counted on the host, in jobs of a whole cluster. For groups, `jobs` is an upper bound."""

    jobs: Int32
    k_tiles: Int32
    """Of one block."""
    width: Int32
    columns: Int32
    whole_bands: Int32
    per_batch: Divisor
    per_band: Divisor
    band: Divisor
    last_band: Divisor

    @staticmethod
    def of(op: kernel.GemmOp, sizes: Sequence[Int64]) -> "Schedule":
        batch, m, n, k, band, span, groups = map(Int32, sizes[: len(op.leading_sizes)])
        width = span if op.tiling.reductions else Int32(op.tile_n)
        rows, columns = ceil_div(m, op.tiling.height * op.cluster_m), ceil_div(n, width * op.cluster_n)
        batch, rows = (Int32(1), lesser(rows + groups, m)) if op.groups else (batch, rows)
        band = lesser(band, rows)
        whole_bands, rest = divide(rows, band)
        divisors = map(Divisor.of, (rows * columns, band * columns, band, Int32(select(rest == 0, band, rest))))
        k_tiles = ceil_div(ceil_div(k, op.tile_k), op.splits)
        return Schedule(batch * rows * columns, k_tiles, width, columns, whole_bands, *divisors)


class Scheduler:
    """Clusters take turns at the jobs, which go down a band before moving right, so that a wave shares L2 lines."""

    def __init__(self, op: kernel.GemmOp, sizes: Sequence[Int64], schedule: Schedule) -> None:
        self.op, self.schedule, self.count = op, schedule, schedule.jobs
        self.m, self.n, self.cluster = Int32(sizes[1]), Int32(sizes[2]), op.tiling.cluster

    def turns(self) -> tuple[Int32, Int32]:
        """This cluster's first job, and the distance to its next."""
        block, grid = Int32(cute.arch.block_idx()[0]), Int32(cute.arch.grid_dim()[0])
        return quotient(block, self.cluster), quotient(grid, self.cluster)

    def rank(self) -> Int32:
        return divide(Int32(cute.arch.block_idx()[0]), self.cluster)[1]

    def ranks(self) -> tuple[Value, Value]:
        """Along m and along n."""
        along_n, along_m = divide(self.rank(), self.op.cluster_m)
        return along_m if self.op.cluster_m > 1 else 0, along_n if self.op.cluster_n > 1 else 0

    def first_k_tile(self) -> Value:
        return self.rank() * self.schedule.k_tiles if self.op.splits > 1 else 0

    def first_tile(self, job: Int32) -> Tile:
        op, schedule = self.op, self.schedule
        batch, in_batch = schedule.per_batch.divide(job)
        band, in_band = schedule.per_band.divide(in_batch)
        is_whole, whole, last = band < schedule.whole_bands, schedule.band, schedule.last_band
        height = Divisor(
            Int32(select(is_whole, whole.value, last.value)), Int64(select(is_whole, whole.reciprocal, last.reciprocal))
        )
        column, row = height.divide(in_band)
        row = (band * whole.value + row) * op.cluster_m + self.ranks()[0]
        spans_rows = schedule.jobs == schedule.columns
        return Tile(batch, batch, row * op.tiling.height, self.m, self._left(band, column), spans_rows)

    def _left(self, band: Int32, column: Int32) -> Int32:
        op, schedule = self.op, self.schedule
        turns_back = (band & 1) == 1  # onto the columns that are still in L2
        column = Int32(select(turns_back, schedule.columns - 1 - column, column))
        width = schedule.width if op.tiling.reductions else op.tile_n
        return (column * op.cluster_n + self.ranks()[1]) * width

    def right(self, first: Tile) -> Int32:
        """Where the job ends that starts with this tile."""
        return first.left + lesser(self.n - first.left, self.schedule.width)

    def each_tile(self, turns: tuple[Int32, Int32], state: Sequence[Value], visit: Callable[..., Any]) -> list[Value]:
        """`state = visit(tile, *state)`."""

        def take(job: Int32, *state: Value) -> Sequence[Value]:
            first = self.first_tile(job)
            if not self.op.tiling.reductions:
                return visit(first, *state)
            steps = first.left, self.right(first), self.op.tile_n
            return tracing.loop(*steps, state, lambda left, *state: visit(replace(first, left=left), *state))

        return tracing.loop(turns[0], self.count, turns[1], state, take)


class GroupScheduler(Scheduler):
    """No tile crosses the end of a group. A table in shared memory has each group's first tile and first row."""

    def __init__(self, op: kernel.GemmOp, sizes: Sequence[Int64], schedule: Schedule, table: Any) -> None:
        super().__init__(op, sizes, schedule)
        self.matrices, self.groups = Int32(sizes[0]), Int32(sizes[op.leading_sizes.index("group_count")])
        self.table = Memory.at(Int32(table.toint()), Int32.mlir_type, SHARED)

    def read_offsets(self, address: Int64, warp: Int32) -> None:
        """In all threads."""
        with when(warp == 0):
            self._fill_table(Memory.at(address, Int32.mlir_type))
        cute.arch.sync_threads()
        self.count = self._entry(self.op.groups)[0] * self.schedule.columns

    def _fill_table(self, offsets: Memory) -> None:
        op, lane, per_lane = self.op, Int32(cute.arch.lane_idx()), self.op.groups // WARP
        own = [lane * per_lane + step for step in range(per_lane)]
        given = [offsets.load(lesser(group + int(not op.ends), self.groups - 1)) for group in own]
        ends = [
            Int32(select(group < self.groups - 1, lesser(Int32(end), self.m), self.m))
            for group, end in zip(own, given, strict=True)
        ]
        rows = _running(ends, lambda a, b: Int32(emit("arith.maxsi", Int32.mlir_type, a, b)))
        heights = [ceil_div(rows[step + 1] - rows[step], op.tiling.height) for step in range(per_lane)]
        tiles = _running(heights, lambda a, b: a + b)
        for step in range(per_lane + 1):  # a lane's last entry is the next one's first
            self.table.store((lane * per_lane + step) * 2, tracing.pack([tiles[step], rows[step]]))

    def _entry(self, group: Value) -> list[Int32]:
        return [*map(Int32, tracing.unpack(self.table.load(group * 2, 2)))]

    def _group_of(self, job: Int32) -> Int32:
        """Those that end at or before the job are counted by all lanes at once."""
        lane, passed = Int32(cute.arch.lane_idx()), Int32(0)
        for first in range(1, self.op.groups + 1, WARP):
            passed += Int32(self._entry(lane + first)[0] * self.schedule.columns <= job)
        return Int32(ptx("redux.sync.add.u32 $0, $1, 0xffffffff;", "=r,r", Int32.mlir_type, passed, in_place=True))

    def first_tile(self, job: Int32) -> Tile:
        schedule, group = self.schedule, self._group_of(job)
        (first, top), (following, bottom) = self._entry(group), self._entry(group + 1)
        band, in_band = schedule.per_band.divide(job - first * schedule.columns)
        above = band * schedule.band.value
        column, row = divide(in_band, lesser(following - first - above, schedule.band.value))
        top += (above + row) * self.op.tiling.height
        return Tile(
            Int32(0), divide(group, self.matrices)[1], top, bottom, self._left(band, column), following - first == 1
        )


def _running(own: Sequence[Int32], combine: Callable[[Int32, Int32], Int32]) -> list[Int32]:
    """From 0 on and over the lanes in order: what stands before each of this lane's numbers, and after its last."""
    lane, total = Int32(cute.arch.lane_idx()), Int32(0)

    def from_below(value: Int32, distance: int) -> Int32:
        lower = ptx(f"shfl.sync.up.b32 $0, $1, {distance}, 0, -1;", "=r,r", Int32.mlir_type, value, in_place=True)
        return Int32(select(lane >= distance, lower, raw(Int32(0))))

    for value in own:
        total = combine(total, value)
    for bit in range(WARP.bit_length() - 1):
        total = combine(total, from_below(total, 1 << bit))
    outcomes = [from_below(total, 1)]
    for value in own:
        outcomes.append(combine(outcomes[-1], value))
    return outcomes
