"""The sm100 family: one warp issues tcgen05 MMAs into tensor memory, and the consumer warps only run the epilogue.

A second ring hands accumulators from that warp to the consumers. In a pair, the first block issues for both: all loads
report to its barriers, all consumers release to them, and its commits reach both blocks.
"""

from collections.abc import Callable
from typing import Any

import cutlass
from cutlass import Float32, Int32, cute
from cutlass.cute.nvgpu import OperandMajorMode, tcgen05
from cutlass.utils import blockscaled_layout

from ...dialects import kernel
from ...dialects.tilings import BLOCK_BYTES, CONSUMER_WARPS, MMA_BYTES, SLAB_ROWS
from .blocks import Block, MainLoop
from .fragments import Share, quarter_column, quarter_share, quarter_top
from .gemm import GemmTemplate
from .operands import Operand
from .ring import Position, Ring
from .tensor_memory import ISSUING_WARP, LANE_SHIFT, Allocation, fence, load_sums
from .tiles import overlapping, shared_tensor, swizzled
from .tracing import Value, when

_SUMS_PER_LOAD = 16
_SCALE_ELEMENTS = {"mxfp8": cutlass.Float8E8M0FNU, "nvfp4": cutlass.Float8E4M3FN}


def _group(op: kernel.GemmOp) -> Any:
    return tcgen05.CtaGroup.TWO if op.paired else tcgen05.CtaGroup.ONE


def _per_element(op: kernel.GemmOp) -> int:
    return 2 if op.scaling == "nvfp4" else 1


def tile_shape(op: kernel.GemmOp) -> tuple[int, int, int]:
    """Of what one stage multiplies, in both blocks of a pair together."""
    return op.tile_m * (1 + op.paired), op.tiling.mma_n, op.tile_k * _per_element(op)


def tiled_mma(op: kernel.GemmOp) -> Any:
    a, b = Operand(op, 0), Operand(op, 1)
    majors = [OperandMajorMode.K if factor.k_major else OperandMajorMode.MN for factor in (a, b)]
    depth = MMA_BYTES // op.factor_dtypes[0].bytes * _per_element(op)
    form = ((*tile_shape(op)[:2], depth), _group(op), tcgen05.OperandSource.SMEM)
    if op.scaling == "nvfp4":
        atom = tcgen05.MmaMXF4NVF4Op(_SCALE_ELEMENTS[op.scaling], *form)
    elif op.scaling:
        atom = tcgen05.MmaMXF8F6F4Op(a.element, b.element, *form, *majors)
    elif op.factor_dtypes[0].is_float8:
        atom = tcgen05.MmaF8F6F4Op(a.element, b.element, Float32, *form, *majors)
    else:
        atom = tcgen05.MmaF16BF16Op(a.element, Float32, *form, *majors)
    return cute.make_tiled_mma(atom)


def factor_by_mma(factor: Operand, pointer: Any) -> Any:
    """The stages as (one MMA's part, 1, MMAs along K, stages)."""
    op, (held, depth) = factor.op, factor.held
    element = cutlass.Float4E2M1FN if op.scaling == "nvfp4" else factor.element
    rows, rest = held if factor.side else op.tile_m, (depth * _per_element(op), op.stages)
    stages, read = (swizzled(element, (count, *rest), not factor.k_major, factor.parts) for count in (held, rows))
    tensor = overlapping(shared_tensor(pointer, element, stages), read)
    return cute.tiled_divide(tensor, (rows, MMA_BYTES * 8 // element.width))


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

    def __init__(self, block: Block) -> None:
        op, count = block.op, block.op.tiling.accumulators
        super().__init__(block, releases=1 if op.paired else op.tiling.sharers)
        self.accumulators = Ring(block.words(2 * count), count, CONSUMER_WARPS * (1 + op.paired), cluster=1)
        self.fragment_registers = 176 if any(each.op.partner for each in block.problems) else 32 * op.products
        self.rings.append(self.accumulators)
        self.memory = Allocation(block.words(1), op.tiling.tensor_columns, block.warp, block.synchronise, op.paired)

    def prepare(self) -> None:
        """A pair allocates together, so both blocks must be running, which they are after the first barrier."""
        self.memory.make()

    def finish(self) -> None:
        self.memory.free()

    def _commit(self, barrier: Any, blocks: int) -> None:
        """Arrives in so many blocks, once the MMAs so far are done."""
        with cute.arch.elect_one():
            tcgen05.commit(barrier, 2**blocks - 1 if blocks > 1 else None, _group(self.op))

    def _scales(self, side: int) -> tuple[Any, Callable[[Int32], None]]:
        """Their place in tensor memory, after the accumulators, and what copies a stage's there."""
        op, tiling, element = self.op, self.op.tiling, _SCALE_ELEMENTS[self.op.scaling or ""]
        column = tiling.accumulators * tiling.mma_n + side * tiling.scale_columns(op.tile_m)
        pointers = (self.block.stages[2 + side], self.memory.pointer() + column)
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
        with when((self.block.warp == ISSUING_WARP) & leads):
            self._issue_tiles()

    def _issue_tiles(self) -> None:
        op, block, ring, accumulators = self.op, self.block, self.ring, self.accumulators
        mma, memory = tiled_mma(op), self.memory.pointer()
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
            fence("after")
            for _, copy_scales in scales:  # copies and MMAs run in the order in which they are issued
                copy_scales(at.stage)
            for step in range(op.tiling.row_bytes // MMA_BYTES):
                factors = [each[None, None, step, at.stage] for each in fragments]
                scaled = [[factor, held[None, None, step]] for factor, (held, _) in zip(factors, scales, strict=False)]
                own = tiled_mma(op)
                own.set(tcgen05.Field.ACCUMULATE, True if step else k > 0)
                cute.gemm(own, sums, *(scaled or factors), sums)
            self._commit(ring.empty + at.stage, op.tiling.sharers)
            return ring.next(at)

        def multiply_tile(_: object, *state: Int32) -> list[Value]:
            at, into = Position(*state[:2]), Position(*state[2:])
            accumulators.await_empty(into)
            fence("after")
            sums = cute.make_tensor(memory + into.stage * op.tiling.mma_n, sums_layout)
            at = at.through(0, block.k_tiles, 1, lambda k, at: multiply_stage(sums, k, at))
            self._commit(accumulators.full + into.stage, 1 + op.paired)
            return [*at, *accumulators.next(into)]

        state = [*Position.first(), *Position.first()]
        for problem, turns in block.turns():
            state = problem.scheduler.each_tile(turns, state, multiply_tile)

    def share(self, op: kernel.GemmOp) -> Share:
        return quarter_share(op, self.block.consumer)

    def multiply(self, at: Position) -> Position:
        self.accumulators.await_full(at)
        fence("after")
        self._held, self._loaded = at.stage, dict[int, list[Value]]()
        return self.accumulators.next(at)

    def sum_in(self, register: int) -> Value:
        number, within = divmod(register, _SUMS_PER_LOAD)
        if number not in self._loaded:
            self._loaded[number] = self._load(number * _SUMS_PER_LOAD)
        return self._loaded[number][within]

    def _load(self, first: int) -> list[Value]:
        op, consumer, count = self.op, self.block.consumer, _SUMS_PER_LOAD
        band, own = divmod(2 * first, op.products * op.tiling.warp_columns)
        lanes = (quarter_top(op, consumer) + band * SLAB_ROWS) << LANE_SHIFT
        address = self.memory.address() + lanes + self._held * op.tiling.mma_n + quarter_column(op, consumer, own)
        return load_sums(address, count)

    def release(self) -> None:
        fence("before")
        cute.arch.sync_warp()
        with cute.arch.elect_one():
            cute.arch.mbarrier_arrive(self.accumulators.empty + self._held, Int32(0) if self.op.paired else None)


class Sm100Gemm(GemmTemplate):
    main_loop = Sm100Loop
