"""What every GEMM family shares: the host code, shared memory, and the warp that loads tiles by TMA."""

from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ...dialects import kernel
from ...dialects.kernel import GEMM_CONSUMER_WARPS, GEMM_TILE_K, SLAB_BYTES
from . import tracing
from .epilogue import describe_results
from .ring import Position, Ring
from .tiles import ELEMENTS, Schedule, TileScheduler, matrices, shared_tensor, swizzled
from .tracing import Launch, Template, Value, select, when


class Factor:
    """Operand A or B, as (rows or columns, K, batch)."""

    def __init__(self, op: kernel.GemmOp, number: int) -> None:
        self.number, self.stages, self.element = number, op.stages, ELEMENTS[op.buffers[number]]
        self.k_major = op.b_k_major if number else op.a_k_major
        self.outer = op.tile_n if number else op.tile_m
        self.sharers = op.cluster_m if number else op.cluster_n
        """How many blocks of the cluster need the same tile. Each loads its share for all."""
        self.stage_bytes = self.outer * GEMM_TILE_K * self.element.width // 8

    def layout(self) -> Any:
        return swizzled(self.element, (self.outer, GEMM_TILE_K, self.stages), first_fast=not self.k_major)

    def strides(self, sizes: Sequence[Int64]) -> tuple[Int64, Int64]:
        return sizes[4 + 2 * self.number], sizes[5 + 2 * self.number]

    def describe(self, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> tuple[Any, Any]:
        extents = (sizes[1 + self.number], sizes[3], sizes[0])
        tensor = matrices(self.element, addresses[self.number], extents, self.strides(sizes), not self.k_major)
        load = cpasync.CopyBulkTensorTileG2SMulticastOp() if self.sharers > 1 else cpasync.CopyBulkTensorTileG2SOp()
        stage = cute.slice_(self.layout(), (None, None, 0))
        atom, tiles = cpasync.make_tiled_tma_atom(
            load, tensor, stage, (self.outer, GEMM_TILE_K), num_multicast=self.sharers
        )
        return atom, tiles


class Block:
    """One thread block's shared memory and schedule."""

    def __init__(self, op: kernel.GemmOp, sizes: Sequence[Int64], schedule: Schedule, reading_warps: int) -> None:
        self.factors, self.sizes = (Factor(op, 0), Factor(op, 1)), sizes
        self.scheduler, self.k_tiles = TileScheduler(op, schedule), schedule.k_tiles
        self.warp = Int32(cute.arch.make_warp_uniform(cute.arch.warp_idx()))
        free = cute.arch.get_dyn_smem(cutlass.Int8, alignment=1024)
        self.stages: list[Any] = []
        for factor in self.factors:
            self.stages.append(shared_tensor(free, factor.element, factor.layout()))
            free = free + factor.stage_bytes * op.stages
        self._staging, self._staging_bytes = free, op.slabs * SLAB_BYTES
        barriers = cute.recast_ptr(free + GEMM_CONSUMER_WARPS * self._staging_bytes, dtype=Int64)
        self.ring = Ring(barriers, op.stages, reading_warps, self.scheduler.cluster)

    def staging(self, consumer_warp: Int32) -> Any:
        return self._staging + cute.assume(consumer_warp * self._staging_bytes, divby=SLAB_BYTES)

    def prepare(self, atoms: Sequence[Any]) -> None:
        with when(self.warp == 0):
            for atom in atoms:
                cpasync.prefetch_descriptor(atom)
        with when(self.warp == 1):
            self.ring.initialise()
        if self.scheduler.cluster > 1:
            cute.arch.cluster_arrive_relaxed()
            cute.arch.cluster_wait()
        else:
            cute.arch.sync_threads()

    def produce(self, operands: Sequence[tuple[Any, Any]]) -> None:
        """One warp loads every K tile of every output tile of this block, in order."""
        ring, scheduler = self.ring, self.scheduler

        def load_tile(number: Int32, stage: Int32, phase: Int32) -> list[Value]:
            tile = scheduler.tile(number)
            copies = [
                self._partition(f, *operands[f.number], (tile.m, tile.n)[f.number], tile.batch) for f in self.factors
            ]

            def load_stage(k: Int32, stage: Int32, phase: Int32) -> list[Value]:
                at = Position(stage, phase)
                ring.await_empty(at)
                ring.expect(at, sum(factor.stage_bytes for factor in self.factors))
                for factor, (atom, _), (shared, tiles) in zip(self.factors, operands, copies, strict=True):
                    multicast = {"mcast_mask": cutlass.Int16(2**factor.sharers - 1)} if factor.sharers > 1 else {}
                    cute.copy(atom, tiles[None, k], shared[None, stage], tma_bar_ptr=ring.full + stage, **multicast)
                at = ring.next(at)
                return [at.stage, at.phase]

            return tracing.loop(0, self.k_tiles, 1, [stage, phase], load_stage)

        first, step = scheduler.turns()
        ring.drain(Position(*tracing.loop(first, scheduler.count, step, [Int32(0), Int32(0)], load_tile)))

    def _partition(self, factor: Factor, atom: Any, tensor: Any, outer: Int32, batch: Int32) -> tuple[Any, Any]:
        own_batch = Int32(select(factor.strides(self.sizes)[1] == 0, Int32(0), batch))
        tiles = cute.local_tile(tensor, (factor.outer, GEMM_TILE_K), (outer, None, own_batch))
        share = self.scheduler.rank() if factor.sharers > 1 else 0
        stages = cute.group_modes(self.stages[factor.number], 0, 2)
        return cpasync.tma_partition(
            atom, share, cute.make_layout(factor.sharers), stages, cute.group_modes(tiles, 0, 2)
        )


class GemmTemplate(Template):
    threads: int

    def __init__(self, op: kernel.GemmOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        op = self.op
        scheduler = TileScheduler(op, Schedule.of(op, sizes))
        operands = [Factor(op, number).describe(addresses, sizes) for number in range(2)]
        return Launch(
            scheduler.blocks(sm_count),
            self.threads,
            extra=(scheduler.schedule, operands, describe_results(op, addresses, sizes)),
            shared_bytes=kernel.gemm_shared_bytes(op.tile_m, op.tile_n, op.stages, op.slabs),
            cluster=scheduler.cluster,
            blocks_per_sm=1,
        )
