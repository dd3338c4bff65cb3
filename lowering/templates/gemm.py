"""What every GEMM family shares: the host code, shared memory, the warps' roles, and the loop over tiles.

The first warpgroup feeds the other two. Its first warp loads by TMA, and the eight consumer warps run the epilogue.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ...dialects import kernel
from ...dialects.kernel import WARP
from ...dialects.tilings import CONSUMER_WARPS, SLAB_BYTES
from . import tracing
from .epilogue import Epilogue, Slab, amax_buffers, describe_results, finish_stores
from .evaluator import Evaluator
from .operands import Operand, operands_of
from .ring import Position, Ring
from .tiles import Schedule, TileScheduler
from .tracing import Launch, Template, Value, when

GROUP_WARPS = 4
GROUP_THREADS = GROUP_WARPS * WARP
_REGISTERS = 504
"""Of one thread from each of the three warpgroups, together."""
_WORKING_REGISTERS = 44
"""What a consumer needs beside its accumulators and side loads."""


class Block:
    """One thread block's shared memory and schedule."""

    def __init__(self, op: kernel.GemmOp, sizes: Sequence[Int64], schedule: Schedule) -> None:
        self.op, self.sizes, self.operands = op, sizes, operands_of(op)
        self.scheduler, self.k_tiles = TileScheduler(op, schedule), schedule.k_tiles
        self.warp = Int32(cute.arch.make_warp_uniform(cute.arch.warp_idx()))
        self.consumer = self.warp - GROUP_WARPS
        self._free = cute.arch.get_dyn_smem(cutlass.Int8, alignment=1024)
        self.stages = [self._take(factor.stage_bytes * op.stages) for factor in self.operands[:2]]
        """For each operand, where its first stage lies. Whatever is swizzled comes first, and so stays aligned."""
        self._staging = self._take(CONSUMER_WARPS * op.slabs * SLAB_BYTES)
        self.stages += [self._take(scales.stage_bytes * op.stages) for scales in self.operands[2:]]

    def _take(self, size: int) -> Any:
        start, self._free = self._free, self._free + size
        return start

    def words(self, count: int) -> Any:
        return cute.recast_ptr(self._take(8 * count), dtype=Int64)

    def staging(self) -> Any:
        return self._staging + cute.assume(self.consumer * (self.op.slabs * SLAB_BYTES), divby=SLAB_BYTES)

    def synchronise(self, relaxed: bool = False) -> None:
        """All threads of the cluster."""
        if self.scheduler.cluster > 1:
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
        self.op, self.block = block.op, block
        self.ring = Ring(block.words(2 * self.op.stages), self.op.stages, releases, block.scheduler.cluster)
        self.rings = [self.ring]

    def prepare(self) -> None:
        """In all threads, once the barriers are ready."""

    def issue(self) -> None:
        """In the feeding warpgroup, beside the loads."""

    def start(self) -> tuple[Int32, Int32, Position]:
        """A consumer's first tile, the distance to its next, and where it waits first."""
        return *self.block.scheduler.turns(), Position.first()

    def slabs(self) -> list[Slab]:
        """The parts of the tile that this consumer warp holds."""
        raise NotImplementedError

    def multiply(self, at: Position) -> Position:
        """Returns when a tile's sums are there, with where to wait for the next."""
        raise NotImplementedError

    def sums(self, slab: Slab) -> Sequence[Value]:
        """Each slab is asked for once, in order."""
        raise NotImplementedError

    def finish(self) -> None:
        """In all threads."""


class GemmTemplate(Template):
    main_loop: Any
    """Makes a `MainLoop` of a `Block`."""

    def __init__(self, op: kernel.GemmOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        op = self.op
        scheduler = TileScheduler(op, Schedule.of(op, sizes))
        operands = [operand.describe(addresses, sizes) for operand in operands_of(op)]
        return Launch(
            scheduler.blocks(sm_count),
            3 * GROUP_THREADS,
            extra=(scheduler.schedule, operands, describe_results(op, addresses, sizes)),
            shared_bytes=op.tiling.shared_bytes,
            cluster=scheduler.cluster,
            blocks_per_sm=1,
            cleared=[addresses[buffer] for buffer in amax_buffers(op)],
        )

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (schedule, operands, results) = self.op, extra
        block = Block(op, sizes, schedule)
        loop: MainLoop = self.main_loop(block)
        with when(block.warp == 0):
            for atom, _ in (*operands, *results):
                cpasync.prefetch_descriptor(atom)
        with when(block.warp == 1):
            for ring in loop.rings:
                ring.initialise()
        block.synchronise(relaxed=True)
        loop.prepare()
        self.await_previous_kernel()
        registers = (_REGISTERS - loop.feeder_registers) // 2

        def feed() -> None:
            cute.arch.setmaxregister_decrease(loop.feeder_registers)
            with when(block.warp == 0):
                _load_tiles(block, loop.ring, operands)
            loop.issue()

        def consume() -> None:
            cute.arch.setmaxregister_increase(registers)
            spare = registers - _WORKING_REGISTERS - op.tiling.accumulator_registers - loop.fragment_registers
            _consume_tiles(loop, Evaluator(op, op.block, addresses, sizes), results, spare)

        tracing.either(block.warp < GROUP_WARPS, feed, consume)
        loop.finish()


def _load_tiles(block: Block, ring: Ring, described: Sequence[tuple[Any, Any]]) -> None:
    """One warp loads every K tile of every output tile of this block, in order."""
    op, scheduler = block.op, block.scheduler
    arriving = op.tiling.stage_bytes * (1 + op.paired)

    def load_stage(copies: Sequence[tuple[Operand, Any, Any, Any]], k: Int32, at: Position) -> Position:
        ring.await_empty(at)
        with when(scheduler.rank() == 0 if op.paired else True):
            ring.expect(at, arriving)
        for operand, atom, stages, boxes in copies:
            multicast = {"mcast_mask": cutlass.Int16(2**operand.sharers - 1)} if operand.sharers > 1 else {}
            cute.copy(atom, boxes[None, k], stages[None, at.stage], tma_bar_ptr=ring.full + at.stage, **multicast)
        return ring.next(at)

    def load_tile(number: Int32, at: Position) -> Position:
        tile = scheduler.tile(number)
        copies = [
            (operand, own[0], *operand.partition(own, pointer, block.sizes, tile, scheduler.rank()))
            for operand, own, pointer in zip(block.operands, described, block.stages, strict=True)
        ]
        return at.through(0, block.k_tiles, 1, partial(load_stage, copies))

    first, step = scheduler.turns()
    ring.drain(Position.first().through(first, scheduler.count, step, load_tile))


def _consume_tiles(loop: MainLoop, body: Evaluator, results: Sequence[tuple[Any, Any]], spare_registers: int) -> None:
    block = loop.block

    def consume(number: Int32, at: Position) -> Position:
        epilogue = Epilogue(block.op, body, block.scheduler.tile(number), loop.slabs(), spare_registers)
        following = loop.multiply(at)
        epilogue.run(loop.sums, results, block.staging())
        return following

    first, step, at = loop.start()
    at.through(first, block.scheduler.count, step, consume)
    finish_stores()
