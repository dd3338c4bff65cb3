"""The sm90 family: one producer warpgroup, and two consumers that multiply with wgmma from shared memory.

Cooperative consumers each take half of a tile's rows. Ping-pong consumers take alternate tiles, and turns at the
tensor cores.
"""

from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from ...dialects import kernel
from ...dialects.kernel import GEMM_TILE_K, WARP
from . import tracing
from .epilogue import SLAB_ROWS, Epilogue, Run, Slab, finish_stores, slab_columns
from .evaluator import Evaluator
from .gemm import Block, GemmTemplate
from .ring import Position
from .tracing import Value, when

GROUP_WARPS = 4
GROUP_THREADS = GROUP_WARPS * WARP
MMA_M, MMA_K = 64, 16
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 24, 240
_WORKING_REGISTERS = 44
"""What a consumer needs beside its accumulators and side loads."""


class Sm90Gemm(GemmTemplate):
    threads = 3 * GROUP_THREADS

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (schedule, operands, results) = self.op, extra
        block = Block(op, sizes, schedule, reading_warps=GROUP_WARPS * (1 if op.pingpong else 2))
        block.prepare([atom for atom, _ in (*operands, *results)])
        self.await_previous_kernel()

        def produce() -> None:
            cute.arch.setmaxregister_decrease(PRODUCER_REGISTERS)
            with when(block.warp == 0):
                block.produce(operands)

        def consume() -> None:
            cute.arch.setmaxregister_increase(CONSUMER_REGISTERS)
            _Consumer(op, block, Evaluator(op, op.block, addresses, sizes), results).run()

        tracing.either(block.warp < GROUP_WARPS, produce, consume)


class _Consumer:
    def __init__(self, op: kernel.GemmOp, block: Block, body: Evaluator, results: Sequence[tuple[Any, Any]]) -> None:
        self.op, self.block, self.body, self.results = op, block, body, results
        self.warp = block.warp - GROUP_WARPS
        self.group = self.warp >> 2
        self.rows = op.tile_m if op.pingpong else op.tile_m // 2
        self.half = 0 if op.pingpong else self.group
        mma = self._mma(accumulate=False)
        own_rows = cute.local_tile(block.stages[0], (self.rows, GEMM_TILE_K), (self.half, 0, None))
        self.a = mma.make_fragment_A(mma.get_slice(0).partition_A(own_rows))
        self.b = mma.make_fragment_B(mma.get_slice(0).partition_B(block.stages[1]))
        self.sums = cute.make_rmem_tensor(mma.partition_shape_C((self.rows, op.tile_n)), cutlass.Float32)

    def _mma(self, accumulate: Value) -> Any:
        majors = [OperandMajorMode.K if factor.k_major else OperandMajorMode.MN for factor in self.block.factors]
        element, shape = self.block.factors[0].element, (MMA_M, self.op.tile_n, MMA_K)
        mma = cute.make_tiled_mma(
            warpgroup.MmaF16BF16Op(element, cutlass.Float32, shape, warpgroup.OperandSource.SMEM, *majors)
        )
        mma.set(warpgroup.Field.ACCUMULATE, accumulate)
        return mma

    def _slabs(self) -> list[Slab]:
        """wgmma gives a warp 16 of every 64 rows, and a thread two columns of every eight, in two rows eight apart."""
        lane, width = Int32(cute.arch.lane_idx()), slab_columns(self.op)
        rows = [(lane >> 2) + 8 * lower for lower in range(2)]
        columns = [(lane & 3) * 2 + start for start in range(0, width, 8)]
        first = self.half * (self.rows // SLAB_ROWS) + (self.warp & 3)
        bands = [first + band * (MMA_M // SLAB_ROWS) for band in range(self.rows // MMA_M)]

        def runs(band: int, slab: int) -> tuple[Run, ...]:
            start = (band * self.op.tile_n + slab * width) // 2
            places = [(row, column) for column in columns for row in rows]
            return tuple(Run(*place, (start + 2 * i, start + 2 * i + 1)) for i, place in enumerate(places))

        return [
            Slab(row, slab, runs(band, slab))
            for slab in range(self.op.tile_n // width)
            for band, row in enumerate(bands)
        ]

    def run(self) -> None:
        op, block = self.op, self.block
        first, step = block.scheduler.turns()
        at = Position(Int32(0), Int32(0))
        if op.pingpong:
            first, step = first + self.group * step, 2 * step
            at = block.ring.skip(at, self.group * block.k_tiles)
            with when(self.group == 1):
                self._pass_turn()
        tracing.loop(first, block.scheduler.count, step, [at.stage, at.phase], self._tile)
        finish_stores()

    def _tile(self, number: Int32, stage: Int32, phase: Int32) -> list[Value]:
        op, block = self.op, self.block
        spare = CONSUMER_REGISTERS - _WORKING_REGISTERS - self.rows * op.tile_n // GROUP_THREADS
        epilogue = Epilogue(op, self.body, block.scheduler.tile(number), self._slabs(), spare)
        at = self._main_loop(Position(stage, phase))
        epilogue.run(lambda register: self.sums[register], self.results, block.staging(self.warp))
        at = block.ring.skip(at, block.k_tiles) if op.pingpong else at
        return [at.stage, at.phase]

    def _pass_turn(self) -> None:
        cute.arch.barrier_arrive(barrier_id=2 - self.group, number_of_threads=2 * GROUP_THREADS)

    def _main_loop(self, start: Position) -> Position:
        """Keeps one K tile of MMAs in flight, and so releases each stage one step late."""
        ring = self.block.ring
        if self.op.pingpong:
            cute.arch.barrier(barrier_id=1 + self.group, number_of_threads=2 * GROUP_THREADS)

        def multiply(at: Position, accumulate: bool) -> list[Value]:
            ring.await_full(at)
            warpgroup.fence()
            for k in range(GEMM_TILE_K // MMA_K):
                a, b = (fragments[None, None, k, at.stage] for fragments in (self.a, self.b))
                cute.gemm(self._mma(accumulate or k > 0), self.sums, a, b, self.sums)
            warpgroup.commit_group()
            following = ring.next(at)
            return [at.stage, following.stage, following.phase]

        def step(_: Int32, previous: Int32, stage: Int32, phase: Int32) -> list[Value]:
            state = multiply(Position(stage, phase), accumulate=True)
            warpgroup.wait_group(1)
            ring.release(previous)
            return state

        last, stage, phase = tracing.loop(1, self.block.k_tiles, 1, multiply(start, accumulate=False), step)
        if self.op.pingpong:
            self._pass_turn()
        warpgroup.wait_group(0)
        ring.release(last)
        return Position(stage, phase)
