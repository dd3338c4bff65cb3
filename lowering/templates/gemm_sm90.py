"""The sm90 family: two or three consumer warpgroups multiply with wgmma from shared memory.

Cooperative consumers each take their share of a tile's rows. Ping-pong consumers take alternate tiles, and turns at the
tensor cores. So do cooperative consumers in a sweep, where the ring holds all of K.
"""

from typing import Any

from cutlass import Float32, Int32, cute
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from ...dialects import kernel
from ...dialects.tilings import MMA_BYTES, SLAB_ROWS
from . import tracing
from .blocks import Block, MainLoop
from .fragments import Share
from .gemm import GemmTemplate
from .ring import Position
from .tiles import overlapping
from .tracing import Value, when
from .warpgroups import GROUP_THREADS, GROUP_WARPS

MMA_M = 64


class Sm90Loop(MainLoop):
    def __init__(self, block: Block) -> None:
        tiling = block.op.tiling
        super().__init__(block, (GROUP_WARPS if tiling.pingpong else tiling.consumer_warps) * tiling.sharers)
        self.rows = self.op.tiling.warp_rows * GROUP_WARPS
        self.takes_turns = block.k_tiles <= self.op.stages if self.op.tiling.reductions else self.op.pingpong

    def start(self) -> tuple[tuple[Int32, Int32], Position]:
        op, block, mma = self.op, self.block, self._mma(accumulate=False)
        self.group = block.consumer >> 2
        self.half = 0 if op.pingpong else self.group
        a, b = (factor.in_shared(pointer) for factor, pointer in zip(block.operands, block.stages, strict=True))
        a = overlapping(a, block.operands[0].layout((op.tile_m, op.tile_k)))
        own_rows = cute.local_tile(a, (self.rows, op.tile_k), (self.half, 0, None))
        self.a = mma.make_fragment_A(mma.get_slice(0).partition_A(own_rows))
        self.b = mma.make_fragment_B(mma.get_slice(0).partition_B(b))
        self.total, self.part = (
            cute.make_rmem_tensor(mma.partition_shape_C((rows, op.tiling.mma_n)), Float32)
            for rows in (self.rows, MMA_M)
        )
        (first, step), at = super().start()
        with when(self.group == 1):
            self._pass_turn()
        if not op.pingpong:
            return (first, step), at
        return (first + self.group * step, 2 * step), self.ring.skip(at, self.group * block.k_tiles)

    def _mma(self, accumulate: Value) -> Any:
        a, b = self.block.operands
        majors = [OperandMajorMode.K if factor.k_major else OperandMajorMode.MN for factor in (a, b)]
        form = (
            Float32,
            (MMA_M, self.op.tiling.mma_n, MMA_BYTES * 8 // a.element.width),
            warpgroup.OperandSource.SMEM,
        )
        mma = cute.make_tiled_mma(
            warpgroup.MmaF16BF16Op(a.element, *form, *majors)
            if a.element.width == 16
            else warpgroup.MmaF8Op(a.element, b.element, *form, *majors)
        )
        mma.set(warpgroup.Field.ACCUMULATE, accumulate)
        return mma

    def share(self, op: kernel.GemmOp) -> Share:
        """wgmma gives a warp 16 of every 64 rows."""
        warp = self.block.consumer & 3
        top = self.half * self.rows + warp * SLAB_ROWS
        return Share(op, [top + start for start in range(0, self.rows, MMA_M)], 0, self.half * GROUP_WARPS + warp)

    def sum_in(self, register: int) -> Value:
        """The assembler serialises every MMA if it sees a lone sum converted where it lies, so such a sum is moved."""
        if all(problem.op.lanes > 1 for problem in self.block.problems):
            return self.total[register]
        return tracing.ptx("add.f32 $0, $1, 0f80000000;", "=f,f", Float32.mlir_type, self.total[register])

    def multiply(self, at: Position) -> Position:
        if self.takes_turns is not False:
            with when(self.takes_turns):
                cute.arch.barrier(barrier_id=1 + self.group, number_of_threads=2 * GROUP_THREADS)
        at = self._sum_in_parts(at) if self.op.promotes else self._sum_in_one(at)
        return self.ring.skip(at, self.block.k_tiles) if self.op.pingpong else at

    def _pass_turn(self) -> None:
        if self.takes_turns is not False:
            with when(self.takes_turns):
                cute.arch.barrier_arrive(barrier_id=2 - self.group, number_of_threads=2 * GROUP_THREADS)

    def _issue(self, sums: Any, a: Any, stage: Int32, accumulate: bool) -> None:
        warpgroup.fence()
        for k in range(self.op.tiling.row_bytes // MMA_BYTES):
            factors = (fragments[None, None, k, stage] for fragments in (a, self.b))
            cute.gemm(self._mma(accumulate or k > 0), sums, *factors, sums)
        warpgroup.commit_group()

    def _sum_in_one(self, start: Position) -> Position:
        """Keeps one K tile of MMAs in flight, and so releases each stage one step late."""
        ring = self.ring

        def multiply(at: Position, accumulate: bool) -> list[Value]:
            ring.await_full(at)
            self._issue(self.total, self.a, at.stage, accumulate)
            return [at.stage, *ring.next(at)]

        def step(_: Int32, previous: Int32, stage: Int32, phase: Int32) -> list[Value]:
            state = multiply(Position(stage, phase), accumulate=True)
            warpgroup.wait_group(1)
            ring.release(previous)
            return state

        last, stage, phase = tracing.loop(1, self.block.k_tiles, 1, multiply(start, accumulate=False), step)
        self._pass_turn()
        warpgroup.wait_group(0)
        ring.release(last)
        return Position(stage, phase)

    def _sum_in_parts(self, start: Position) -> Position:
        """While one warpgroup adds a part to its total, the other has the tensor cores."""
        bands, count = self.rows // MMA_M, cute.size(self.part)

        def step(_: Int32, at: Position) -> Position:
            self.ring.await_full(at)
            for band in range(bands):
                rows = cute.local_tile(self.a, (1, 1), (0, band, None, None))
                self._issue(self.part, rows, at.stage, accumulate=False)
                warpgroup.wait_group(0)
                if band == bands - 1:
                    self.ring.release(at.stage)
                for register in range(count):  # in place, or the next band's part would need registers of its own
                    both = self.total[band * count + register], self.part[register]
                    added = tracing.ptx("add.f32 $0, $1, $2;", "=f,f,f", Float32.mlir_type, *both, in_place=True)
                    self.total[band * count + register] = Float32(added)
            return self.ring.next(at)

        self.total.fill(0.0)
        at = start.through(0, self.block.k_tiles, 1, step)
        self._pass_turn()
        return at


class Sm90Gemm(GemmTemplate):
    main_loop = Sm90Loop
