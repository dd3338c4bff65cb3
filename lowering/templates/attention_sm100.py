"""Attention on sm100: one warp issues tcgen05 MMAs of 128 rows, whose left factors and sums are all in tensor memory.

Each quarter of the lanes holds 16 rows of the first warpgroup and then 16 of the second, so every warp has the rows
that it has in the other families. Without a second group, its lanes hold anything, and no other row sees that.

The consumers give the scores back as soon as they have loaded them. While they weigh one step, the tensor cores
therefore multiply the weights of the step before by their values, and the queries by the keys of the next.
"""

from collections.abc import Sequence
from typing import Any

from cutlass import Float32, Int32, cute
from cutlass.cute.nvgpu import OperandMajorMode, tcgen05

from ...dialects.kernel import WARP
from ...dialects.kernel.attention import TENSOR_LANES
from ...dialects.kernel.chain import SPAN
from . import tensor_memory
from .attention_block import STARTS, STOPS, Block
from .attention_loop import MainLoop
from .chain_products import PIECE, Placed, Products, load_rows
from .ring import Position, Ring
from .tensor_memory import ISSUING_WARP, LANE_SHIFT, PAIRS, SUMS, Allocation, fence
from .tiles import ELEMENTS
from .tracing import Value, Variable, repeat, when
from .warpgroups import GROUP_WARPS


class _Handover:
    """Columns that the tensor cores and the consumers have in turns, once in each step. `phase` is a step's parity."""

    def __init__(self, barriers: Any, warps: int) -> None:
        self.ring = Ring(barriers, 1, warps, cluster=1)

    def await_product(self, phase: Int32) -> None:
        self.ring.await_full(Position(Int32(0), phase))
        _after_barrier()

    def release(self) -> None:
        fence("before")
        cute.arch.sync_warp()
        self.ring.release(Int32(0))

    def await_release(self, phase: Int32) -> None:
        """Of that step. The one before the first counts as made."""
        self.ring.await_empty(Position(Int32(0), phase ^ 1))
        _after_barrier()


def _after_barrier() -> None:
    """Lanes may leave a wait apart."""
    cute.arch.sync_warp()
    fence("after")


class Sm100Loop(MainLoop):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        words, warps = block.spare, self.op.groups * GROUP_WARPS
        self.scores, self.sums = _Handover(words, warps), _Handover(words + 2, warps)
        """With the sums go the weights and the queries."""
        self.columns = self.op.tiling.tensor_columns
        self.memory = Allocation(words + 4, self.columns.allocated, block.warp, cute.arch.sync_threads)

    def begin(self) -> None:
        with when(self.block.warp == GROUP_WARPS - 1):
            for handover in (self.scores, self.sums):
                handover.ring.initialise()
        self.memory.make()

    def end(self) -> None:
        self.memory.free()

    def products(self, top: Value) -> Products:
        return _TensorProducts(self, top)

    def issue(self) -> None:
        with when(self.block.warp == ISSUING_WARP):
            steps, *_ = repeat([Int32(0), Int32(STARTS), *Position.first()], self._step)
            self.sums.await_product((steps - 1) & 1)

    def _step(self, step: Int32, before: Int32, stage: Int32, phase: Int32) -> Sequence[Value]:
        """It follows the notes as a consumer does. New queries come only with the weights of the step before."""
        block, columns, at, own = self.block, self.columns, Position(stage, phase), step & 1
        block.ring.await_full(at)
        flags = block.flags(step)
        with when((flags & STARTS) != 0):
            self.sums.await_release(own)
        self.scores.await_release(own ^ 1)
        self._multiply(columns.scores, columns.queries, block.placed[1], stage, adds=False)
        _commit(self.scores.ring.full)
        self.sums.await_release(own)
        self._multiply(columns.sums, columns.weights, block.placed[2], stage, adds=(before & STARTS) == 0)
        _commit(block.ring.empty + stage, self.sums.ring.full)
        return (flags & STOPS) == 0, step + 1, flags, *block.ring.next(at)

    def _multiply(self, into: int, left: int, right: Placed, stage: Int32, adds: Value) -> None:
        """`into` and `left` are columns."""
        factor, memory, element = right.factor, self.memory.pointer(), ELEMENTS[right.factor.dtype]

        def mma(accumulate: Value) -> Any:
            majors = OperandMajorMode.K, OperandMajorMode.K if factor.k_major else OperandMajorMode.MN
            form = (TENSOR_LANES, factor.rows, PIECE), tcgen05.CtaGroup.ONE, tcgen05.OperandSource.TMEM
            tiled = cute.make_tiled_mma(tcgen05.MmaF16BF16Op(element, Float32, *form, *majors))
            tiled.set(tcgen05.Field.ACCUMULATE, accumulate)
            return tiled

        plain = mma(False)
        sums_layout = plain.make_fragment_C(plain.partition_shape_C((TENSOR_LANES, factor.rows))).layout
        left_layout = plain.make_fragment_A(plain.partition_shape_A((TENSOR_LANES, factor.depth))).layout
        sums = cute.make_tensor(memory + into, sums_layout)
        lefts = cute.make_tensor(cute.recast_ptr(memory + left, dtype=element), left_layout)
        rights = plain.make_fragment_B(cute.tiled_divide(right.tensor(), (factor.rows, PIECE)))
        for k in range(factor.depth // PIECE):
            cute.gemm(mma(k > 0 or adds), sums, lefts[None, None, k], rights[None, None, k, stage], sums)


def _commit(*barriers: Any) -> None:
    """Arrives at each, once the MMAs so far are done."""
    with cute.arch.elect_one():
        for barrier in barriers:
            tcgen05.commit(barrier)


class _TensorProducts(Products):
    """The issuing warp knows the stages, and whether a step adds."""

    def __init__(self, loop: Sm100Loop, top: Value) -> None:
        op, block = loop.op, loop.block
        super().__init__(op, block.placed[0], block.placed[1:3], top)
        self.loop, self.columns, self.width = loop, loop.columns, op.tiling.tile_width
        self.hidden = [cute.make_rmem_tensor(op.tile_n // 2, Float32)]
        self.packed = cute.make_rmem_tensor(op.tile_n // 4, Int32)
        self.packed.fill(0)
        lane = (block.warp & (GROUP_WARPS - 1)) * WARP + ((block.warp >> 2) - 1) * PIECE
        self._first = loop.memory.address() + (lane << LANE_SHIFT)
        self._phase = Variable(Int32(1))

    def hold(self, stage: Value) -> None:
        """The old queries are free, since their last scores have been loaded."""
        tensor_memory.store(PAIRS, self._first + self.columns.queries, load_rows(self.rows, stage, self.top))
        tensor_memory.await_stores()

    def start(self, first: Int32 | None, second: Int32 | None, rows: Value = 0, adds: Value = True) -> None:
        self._await_sums()
        words = [self.packed[word] for word in range(cute.size(self.packed))]
        tensor_memory.store(PAIRS, self._first + self.columns.weights, words)
        tensor_memory.await_stores()
        self.loop.sums.release()
        self._phase.set(self._phase.get() ^ 1)

    def wait(self) -> None:
        """Only for the scores."""
        self.loop.scores.await_product(self._phase.get())
        (scores,) = self.hidden
        for register, score in enumerate(tensor_memory.load_sums(self._first + self.columns.scores, cute.size(scores))):
            scores[register] = Float32(score)
        self.loop.scores.release()

    def scale_sums(self, factors: Sequence[Float32]) -> None:
        for first in range(0, self.width // 2, SPAN // 2):
            scaled = [each * factors[n // 2 % 2] for n, each in enumerate(self.results(first, SPAN // 2))]
            tensor_memory.store(SUMS, self._first + self.columns.sums + 2 * first, scaled)
        tensor_memory.await_stores()

    def results(self, first: int, count: int) -> list[Float32]:
        self._await_sums()
        return [*map(Float32, tensor_memory.load_sums(self._first + self.columns.sums + 2 * first, count))]

    def _await_sums(self) -> None:
        """Of the step that was started last."""
        self.loop.sums.await_product(self._phase.get())
