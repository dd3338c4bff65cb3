"""The sm100 family: one warp issues tcgen05 MMAs into tensor memory, and the consumer warps only run the epilogue.

A second ring hands accumulators from that warp to the consumers. In a pair, the first block issues for both: all loads
report to its barriers, all consumers release to them, and its commits reach both blocks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cutlass
from cutlass import Float32, Int32, cute
from cutlass.cute.nvgpu import OperandMajorMode, tcgen05
from cutlass.utils import blockscaled_layout

from ...dialects import kernel
from ...dialects.tilings import BLOCK_BYTES, CONSUMER_WARPS, MMA_BYTES
from .epilogue import Slab
from .fragments import SUMS_PER_MMA, quarter_slabs
from .gemm import Block, GemmTemplate, MainLoop
from .operands import Operand
from .ring import Position, Ring
from .tiles import shared_tensor, swizzled
from .tracing import SHARED, Memory, Value, loop, ptx, ptx_results, scalar_type, when

_ISSUING_WARP = 1
_LANE_SHIFT = 16
"""An address in tensor memory has the lane in its upper half, and the column in its lower."""
_SCALE_ELEMENTS = {"mxfp8": cutlass.Float8E8M0FNU, "nvfp4": cutlass.Float8E4M3FN}


def _fence(when_: str) -> None:
    """Orders tcgen05's work "before" or "after" a barrier."""
    ptx(f"tcgen05.fence::{when_}_thread_sync;", "~{memory}", None)


def _group(op: kernel.GemmOp) -> Any:
    return tcgen05.CtaGroup.TWO if op.paired else tcgen05.CtaGroup.ONE


def _per_element(op: kernel.GemmOp) -> int:
    return 2 if op.scaling == "nvfp4" else 1


def tile_shape(op: kernel.GemmOp) -> tuple[int, int, int]:
    """Of what one stage multiplies, in both blocks of a pair together."""
    return op.tile_m * (1 + op.paired), op.tile_n, op.tile_k * _per_element(op)


def tiled_mma(op: kernel.GemmOp) -> Any:
    a, b = Operand(op, 0), Operand(op, 1)
    majors = [OperandMajorMode.K if factor.k_major else OperandMajorMode.MN for factor in (a, b)]
    depth = MMA_BYTES // op.buffers[0].bytes * _per_element(op)
    form = ((*tile_shape(op)[:2], depth), _group(op), tcgen05.OperandSource.SMEM)
    if op.scaling == "nvfp4":
        atom = tcgen05.MmaMXF4NVF4Op(_SCALE_ELEMENTS[op.scaling], *form)
    elif op.scaling:
        atom = tcgen05.MmaMXF8F6F4Op(a.element, b.element, *form, *majors)
    elif op.buffers[0].is_float8:
        atom = tcgen05.MmaF8F6F4Op(a.element, b.element, Float32, *form, *majors)
    else:
        atom = tcgen05.MmaF16BF16Op(a.element, Float32, *form, *majors)
    return cute.make_tiled_mma(atom)


def factor_by_mma(factor: Operand, pointer: Any) -> Any:
    """The stages as (one MMA's part, 1, MMAs along K, stages)."""
    op, (rows, depth) = factor.op, factor.box
    element = cutlass.Float4E2M1FN if op.scaling == "nvfp4" else factor.element
    layout = swizzled(element, (rows, depth * _per_element(op), op.stages), first_fast=not factor.k_major)
    return cute.tiled_divide(shared_tensor(pointer, element, layout), (rows, MMA_BYTES * 8 // element.width))


def scale_layouts(op: kernel.GemmOp, side: int) -> tuple[Any, Any]:
    """In shared memory, with stages, and in tensor memory."""
    assert op.scaling
    form = (tiled_mma(op), tile_shape(op), BLOCK_BYTES[op.scaling] * _per_element(op))
    staged = getattr(blockscaled_layout, f"make_smem_layout_sf{'ab'[side]}")(*form, op.stages)
    held = getattr(blockscaled_layout, f"make_tmem_layout_sf{'ab'[side]}")(
        *form, cute.slice_(staged, (None, None, None, 0))
    )
    return staged, held


class Sm100Loop(MainLoop):
    feeder_registers = 56
    fragment_registers = 32

    def __init__(self, block: Block) -> None:
        op, count = block.op, block.op.tiling.accumulators
        super().__init__(block, releases=1 if op.paired else block.scheduler.cluster)
        self.accumulators = Ring(block.words(2 * count), count, CONSUMER_WARPS * (1 + op.paired), cluster=1)
        self.rings.append(self.accumulators)
        self.address = cute.recast_ptr(block.words(1), dtype=Int32)

    def prepare(self) -> None:
        """A pair allocates together, so both blocks must be running, which they are after the first barrier."""
        with when(self.block.warp == _ISSUING_WARP):
            cute.arch.alloc_tmem(self.op.tiling.tensor_columns, self.address, self.op.paired)
            cute.arch.relinquish_tmem_alloc_permit(self.op.paired)
        self._synchronise()

    def finish(self) -> None:
        self._synchronise()
        with when(self.block.warp == _ISSUING_WARP):
            cute.arch.dealloc_tmem(self._memory(), self.op.tiling.tensor_columns, self.op.paired)

    def _synchronise(self) -> None:
        cute.arch.sync_warp()
        _fence("before")
        self.block.synchronise()
        _fence("after")

    def _memory(self) -> Any:
        return cute.arch.retrieve_tmem_ptr(Float32, 16, self.address)

    def _commit(self, barrier: Any, blocks: int) -> None:
        """Arrives in so many blocks, once the MMAs so far are done."""
        with cute.arch.elect_one():
            tcgen05.commit(barrier, 2**blocks - 1 if blocks > 1 else None, _group(self.op))

    def _scales(self, side: int) -> tuple[Any, Callable[[Int32], None]]:
        """Their place in tensor memory, after the accumulators, and what copies a stage's there."""
        op, tiling, element = self.op, self.op.tiling, _SCALE_ELEMENTS[self.op.scaling or ""]
        column = tiling.accumulators * op.tile_n + side * tiling.scale_columns(op.tile_m)
        pointers = (self.block.stages[2 + side], self._memory() + column)
        staged, held = (
            cute.make_tensor(cute.recast_ptr(pointer, dtype=element), layout)
            for pointer, layout in zip(pointers, scale_layouts(op, side), strict=True)
        )
        copy = tcgen05.make_s2t_copy(
            cute.make_copy_atom(tcgen05.copy.Cp4x32x128bOp(_group(op)), element), cute.filter_zeros(held)
        )
        source = tcgen05.get_s2t_smem_desc_tensor(copy, copy.get_slice(0).partition_S(cute.filter_zeros(staged)))
        destination = copy.get_slice(0).partition_D(cute.filter_zeros(held))
        return held, lambda stage: cute.copy(copy, source[None, None, None, None, stage], destination)

    def issue(self) -> None:
        leads = self.block.scheduler.rank() == 0 if self.op.paired else True
        with when((self.block.warp == _ISSUING_WARP) & leads):
            self._issue_tiles()

    def _issue_tiles(self) -> None:
        op, block, ring, accumulators = self.op, self.block, self.ring, self.accumulators
        mma, memory = tiled_mma(op), self._memory()
        a, b = (
            factor_by_mma(factor, pointer) for factor, pointer in zip(block.operands[:2], block.stages, strict=False)
        )
        fragments, scales = (
            (mma.make_fragment_A(a), mma.make_fragment_B(b)),
            [self._scales(s) for s in (0, 1) if op.scaling],
        )
        sums_layout = mma.make_fragment_C(mma.partition_shape_C(tile_shape(op)[:2])).layout

        def multiply_stage(sums: Any, k: Int32, at: Position) -> Position:
            ring.await_full(at)
            _fence("after")
            for _, copy_scales in scales:  # copies and MMAs run in the order in which they are issued
                copy_scales(at.stage)
            for step in range(op.tiling.row_bytes // MMA_BYTES):
                factors = [each[None, None, step, at.stage] for each in fragments]
                scaled = [[factor, held[None, None, step]] for factor, (held, _) in zip(factors, scales, strict=False)]
                own = tiled_mma(op)
                own.set(tcgen05.Field.ACCUMULATE, True if step else k > 0)
                cute.gemm(own, sums, *(scaled or factors), sums)
            self._commit(ring.empty + at.stage, block.scheduler.cluster)
            return ring.next(at)

        def multiply_tile(_: Int32, at: Position, into: Position) -> tuple[Position, Position]:
            accumulators.await_empty(into)
            _fence("after")
            sums = cute.make_tensor(memory + into.stage * op.tile_n, sums_layout)
            at = at.through(0, block.k_tiles, 1, lambda k, at: multiply_stage(sums, k, at))
            self._commit(accumulators.full + into.stage, 1 + op.paired)
            return at, accumulators.next(into)

        def flat(number: Int32, *state: Int32) -> list[Value]:
            return [
                part
                for position in multiply_tile(number, Position(*state[:2]), Position(*state[2:]))
                for part in position
            ]

        first, step = block.scheduler.turns()
        loop(first, block.scheduler.count, step, [*Position.first(), *Position.first()], flat)

    def slabs(self) -> list[Slab]:
        slabs = quarter_slabs(self.op, self.block.consumer)
        self._last_slab = slabs[-1]
        return slabs

    def multiply(self, at: Position) -> Position:
        self.accumulators.await_full(at)
        _fence("after")
        self._held = at.stage
        return self.accumulators.next(at)

    def sums(self, slab: Slab) -> Sequence[Value]:
        """The accumulator is released as soon as its last slab is in registers."""
        start = Int32(Memory.at(Int32(self.address.toint()), scalar_type("i32"), SHARED).load(0))
        address, count = (
            start + (slab.top << _LANE_SHIFT) + self._held * self.op.tile_n + slab.left,
            len(slab.registers),
        )
        registers = ", ".join(f"${number}" for number in range(count))
        load = f"tcgen05.ld.sync.aligned.16x256b.x{count // SUMS_PER_MMA}.b32 {{{registers}}}, [${count}];"
        values = ptx_results(f"{load} tcgen05.wait::ld.sync.aligned;", ["f32"] * count, address)
        if slab is self._last_slab:
            _fence("before")
            cute.arch.sync_warp()
            with cute.arch.elect_one():
                cute.arch.mbarrier_arrive(self.accumulators.empty + self._held, Int32(0) if self.op.paired else None)
        return values


class Sm100Gemm(GemmTemplate):
    main_loop = Sm100Loop
