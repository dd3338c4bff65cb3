"""What 8-bit attention adds: weights within e4m3's range, values with their keys contiguous, and the maxima.

Of 16 keys, a thread holds the scores 2t, 2t + 1, 2t + 8 and 2t + 9, where an 8-bit MMA wants 4t to 4t + 3. The weights
stay where they are, and the transposition puts the values' keys in the same order.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add

from cutlass import Float32, Int32, cute

from ...dialects.kernel import WARP
from ...dialects.kernel.attention import FLOAT8_PEAK
from ...dialects.tensor import VECTOR_BYTES
from .attention_block import STOPS, Block
from .attention_softmax import Softmax, exp2, rate_of
from .combining import tree
from .ring import Position, Ring
from .tracing import Memory, Value, choose, emit, greater, ptx, ptx_results, raw, repeat, unpack, when
from .warp_mma import load_matrices
from .warpgroups import GROUP_WARPS

_WARPS = range(1, GROUP_WARPS)
"""Those of the feeding group that do not load."""
_IN_FLIGHT = 2
_EVEN_BYTES, _ODD_BYTES = 0x6420, 0x7531
_PACK = (
    "{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, $2, $1; cvt.rn.satfinite.e4m3x2.f32 high, $4, $3; "
    "mov.b32 $0, {low, high}; }"
)


class Float8Softmax(Softmax):
    """e4m3 has no room for a stale peak, so every tile looks for its own."""

    def begin(self) -> None:
        for peak, total in zip(self.peaks, self.totals, strict=True):
            peak.set(-math.inf)
            total.set(0)

    def try_peaks(self) -> None:
        self._raise_peaks()

    def mend(self) -> None:
        """No try fails."""

    def _peak_for(self, largest: Float32) -> Float32:
        """Rounded up, so that no weight overflows however large the scores are."""
        gap = Float32(math.log2(FLOAT8_PEAK) / rate_of(self.op))
        return Float32(ptx("sub.rp.f32 $0, $1, $2;", "=f,f,f", Float32.mlir_type, largest, gap))

    def _write_weights(self, exponent: Callable[[int, Float32], Float32]) -> Sequence[Float32]:
        rows = [list[Value](), list[Value]()]
        for word in range(self.op.tile_n // 8):
            sixteen, row = divmod(word, 2)
            weights = [exp2(exponent(row, self.scores[8 * sixteen + 2 * row + each])) for each in (0, 1, 4, 5)]
            self.products.packed[word] = Int32(ptx(_PACK, "=r,f,f,f,f", Int32.mlir_type, *weights, in_place=True))
            rows[row] += weights
        return [reduce(add, weights) for weights in rows]


class Transposer:
    """Turns each stage's values once they have arrived, in pieces of 32 keys by 16 columns."""

    def __init__(self, block: Block) -> None:
        self.op, self.block = block.op, block
        self.ring = Ring(block.spare, block.op.stages, len(_WARPS), 1)
        """Of the values as they came. A stage is empty once it has been turned."""

    def await_done(self, at: Position) -> None:
        self.ring.await_empty(Position(at.stage, at.phase ^ 1))

    def run(self) -> None:
        with when(self.block.warp >= _WARPS.start):
            repeat([Int32(0), *Position.first()], self._step)

    def _step(self, step: Int32, stage: Int32, phase: Int32) -> Sequence[Value]:
        block, at = self.block, Position(stage, phase)
        block.ring.await_full(at)
        goes_on = (block.flags(step) & STOPS) == 0
        pieces = list(product(range(0, self.op.tile_n, WARP), range(0, self.op.tiling.tile_width, VECTOR_BYTES)))
        for number, warp in enumerate(_WARPS):
            with when((block.warp == warp) & (step > 0)):
                self._turn(stage, pieces[number :: len(_WARPS)])
        cute.arch.fence_proxy("async.shared", space="cta")
        cute.arch.sync_warp()
        self.ring.release(stage)
        return goes_on, step + 1, *block.ring.next(at)

    def _turn(self, stage: Int32, pieces: Sequence[tuple[int, int]]) -> None:
        """A load transposes pairs of columns, which are then parted. A store takes one of each of eight pairs: the even
        one of four and the odd one of the others, since those lie in different banks."""
        source, goal, lane = self.block.placed[2], self.block.values, Int32(cute.arch.lane_idx())
        own_column = 2 * (lane & 7) + (((lane >> 2) ^ (lane >> 3)) & 1)
        reading = source.address(stage) + source.factor.offset(lane, 0)
        writing = goal.address(stage) + goal.factor.offset(own_column, lane & VECTOR_BYTES)
        orders = [choose(lane < WARP // 2, *each) for each in ((_EVEN_BYTES, _ODD_BYTES), (_ODD_BYTES, _EVEN_BYTES))]
        for batch in (pieces[first : first + _IN_FLIGHT] for first in range(0, len(pieces), _IN_FLIGHT)):
            loaded = [load_matrices(source.factor.moved(reading, *piece), k_major=False) for piece in batch]
            for (key, column), words in zip(batch, loaded, strict=True):
                parted = [_bytes_of(words[half], words[half + 1], order) for half in (0, 2) for order in orders]
                text = "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};"
                ptx(text, "r,r,r,r,r,~{memory}", None, goal.factor.moved(writing, column, key), *parted)


def _bytes_of(low: Value, high: Value, order: Int32) -> Value:
    return ptx("prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", Int32.mlir_type, low, high, order)


class Maxima:
    """A warp's part of each `amax`. No value is negative, so their bits are in the same order, with NaN on top."""

    def __init__(self, buffers: Sequence[int], memory: Sequence[Memory]) -> None:
        self.memory, self.bits = memory, {buffer: Int32(0) for buffer in buffers}

    def include(self, buffer: int, values: Value, condition: Value) -> None:
        largest = tree(greater, [Int32(emit("arith.bitcast", Int32.mlir_type, each)) for each in unpack(values)])
        self.bits[buffer] = greater(self.bits[buffer], choose(condition, largest, 0))

    def publish(self) -> None:
        for buffer, bits in self.bits.items():
            (largest,) = ptx_results("redux.sync.max.s32 $0, $1, 0xffffffff;", ["i32"], bits)
            with when(Int32(cute.arch.lane_idx()) == 0):
                self.memory[buffer].atomic_max(0, raw(largest))
