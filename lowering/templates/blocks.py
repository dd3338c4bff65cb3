"""What the warps of a GEMM's thread block share: its memory, its problems, and its family's main loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, Int64, cute

from ...dialects import kernel
from ...dialects.tilings import SLAB_BYTES
from . import prologue
from .fragments import Share
from .operands import operands_of
from .ring import Position, Ring
from .schedulers import GroupScheduler, Schedule, Scheduler
from .staging import describe_results
from .tracing import Value, ceil_div, lesser
from .warpgroups import GROUP_WARPS


class Described(NamedTuple):
    """What the host makes for one problem."""

    schedule: Schedule
    operands: list[list[tuple[Any, Any]]]
    results: list[tuple[Any, Any]]

    @staticmethod
    def of(op: kernel.GemmOp, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> "Described":
        operands = [operand.describe(addresses, sizes) for operand in operands_of(op)]
        return Described(Schedule.of(op, sizes), operands, describe_results(op, addresses, sizes))

    def atoms(self) -> list[Any]:
        return [atom for own in (*self.operands, self.results) for atom, _ in own]


@dataclass(frozen=True)
class Problem:
    op: kernel.GemmOp
    addresses: Sequence[Int64]
    sizes: Sequence[Int64]
    described: Described
    scheduler: Scheduler


class Block:
    """Its problems have one tiling and one K, so any of their ops stands for the main loop."""

    def __init__(self, parts: Sequence[tuple[kernel.GemmOp, Sequence[Int64], Sequence[Int64], Described]]) -> None:
        op = self.op = parts[0][0]
        self.operands, tiling = operands_of(op), op.tiling
        self.warp = Int32(cute.arch.make_warp_uniform(cute.arch.warp_idx()))
        self.consumer = self.warp - GROUP_WARPS
        self._free = cute.arch.get_dyn_smem(cutlass.Int8, alignment=1024)
        self.stages = [self._take(factor.stage_bytes * op.stages) for factor in self.operands[:2]]
        """For each operand, where its first stage lies. Whatever is swizzled comes first, and so stays aligned."""
        self._staging = self._take(tiling.consumer_warps * op.slabs * SLAB_BYTES)
        self.stages += [self._take(scales.stage_bytes * op.stages) for scales in self.operands[2:]]
        self.partials, self.exchange = self._take(tiling.partial_bytes), self._take(tiling.exchange_bytes)
        table = [self._take(tiling.table_bytes)] if op.groups else []
        kind: Any = GroupScheduler if op.groups else Scheduler
        self.problems = [Problem(*part, kind(part[0], part[2], part[3].schedule, *table)) for part in parts]
        self.scheduler, self.k_tiles = self.problems[0].scheduler, parts[0][3].schedule.k_tiles

    def _take(self, size: int) -> Any:
        start, self._free = self._free, self._free + size
        return start

    def words(self, count: int) -> Any:
        return cute.recast_ptr(self._take(8 * count), dtype=Int64)

    def staging(self) -> Any:
        return self._staging + cute.assume(self.consumer * (self.op.slabs * SLAB_BYTES), divby=SLAB_BYTES)

    def turns(self, own: tuple[Int32, Int32] | None = None) -> Iterator[tuple[Problem, tuple[Int32, Int32]]]:
        """A first job and a step for each problem, as if their jobs were numbered through."""
        first, step = own or self.scheduler.turns()
        for problem in self.problems:
            yield problem, (first, step)
            count = problem.scheduler.count
            first = first + ceil_div(count - lesser(first, count), step) * step - count

    def synchronise(self, relaxed: bool = False) -> None:
        """All threads of the cluster."""
        if self.op.tiling.cluster > 1:
            cute.arch.cluster_arrive_relaxed() if relaxed else cute.arch.cluster_arrive()
            cute.arch.cluster_wait()
        else:
            cute.arch.sync_threads()


class MainLoop:
    """All that a family supplies. Every thread makes one, and each role calls its own methods."""

    feeder_registers = 24
    fragment_registers = 0
    """What a consumer holds of the factors."""

    def __init__(self, block: Block, releases: int) -> None:
        """A stage is empty again after `releases` arrivals."""
        op = self.op = block.op
        writers = prologue.THREADS if op.computed else 0
        self.block, self.ring = (
            block,
            Ring(block.words(2 * op.stages), op.stages, releases, op.tiling.sharers, writers, op.family == "sm120"),
        )
        self.rings = [self.ring]

    def prepare(self) -> None:
        """In all threads, once the barriers are ready."""

    def issue(self) -> None:
        """In the feeding warpgroup, beside the loads."""

    def start(self) -> tuple[tuple[Int32, Int32], Position]:
        """A consumer's first job with the distance to its next, and where it waits first."""
        return self.block.scheduler.turns(), Position.first()

    def share(self, op: kernel.GemmOp) -> Share:
        """The part of a tile that this consumer warp holds."""
        raise NotImplementedError

    def multiply(self, at: Position) -> Position:
        """Returns when a tile's sums are there, with where to wait for the next."""
        raise NotImplementedError

    def sum_in(self, register: int) -> Value:
        raise NotImplementedError

    def release(self) -> None:
        """Once the tile's sums have been read."""

    def finish(self) -> None:
        """In all threads."""
