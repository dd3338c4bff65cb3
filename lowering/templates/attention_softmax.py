"""The softmax of a row whose scores come a tile at a time.

Any `peak` would do, as long as no weight overflows and not all underflow. So a row takes one of its first scores
for its peak and keeps it. Only a tile whose weights turn out too large looks for its largest score, and weighs again.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, or_

from cutlass import Boolean, Float32, Int32, cute

from ...dialects import kernel
from ...dialects.dtypes import BF16, F16
from .attention_rows import QUAD, Rows, registers_of_row
from .chain_products import Products
from .combining import across_lanes, tree
from .tracing import Value, Variable, ptx, select, when

_LARGEST_SUM = {BF16: 2.0**30, F16: 2.0**15}
_LARGEST_OFFSET = 2.0**12
"""Beyond it, rounding the offset would show in the weights."""
_LOG2_E = math.log2(math.e)


def exp2(x: Float32) -> Float32:
    return Float32(ptx("ex2.approx.ftz.f32 $0, $1;", "=f,f", Float32.mlir_type, x))


def larger(left: Float32, right: Float32) -> Float32:
    """A NaN spoils the row through its own weight."""
    return Float32(ptx("max.f32 $0, $1, $2;", "=f,f,f", Float32.mlir_type, left, right))


def finite(peak: Float32) -> Float32:
    """What to subtract from the scores. A row that has seen no key gets weights of 0."""
    return Float32(select(peak == -math.inf, Float32(0), peak))


def rate_of(op: kernel.AttentionOp) -> float:
    """From a score to the exponent of 2."""
    return op.scale * _LOG2_E


class Softmax:
    def __init__(self, op: kernel.AttentionOp, rows: Rows, products: Products) -> None:
        self.op, self.rows, self.products, self.scores = op, rows, products, products.hidden[0]
        self.peaks, self.totals, self.offsets = ([Variable(Float32(0)) for _ in range(2)] for _ in range(3))
        """For each row. A total is this thread's part; an offset of infinity makes every tile look for a peak."""
        self._has_failed = Variable(Boolean(False))

    def begin(self) -> None:
        """Of a row's first scores, the outermost stand in for the largest. A bound cuts off only one end."""
        for row in range(2):
            scores = self._of_row(row)
            self._set_peak(row, across_lanes(larger, tree(larger, [*scores[:2], *scores[-2:]]), QUAD))
            self.totals[row].set(0)

    def try_peaks(self) -> None:
        """Makes the second product's left factor of the scores. `mend` must follow."""
        offsets, limit = [offset.get() for offset in self.offsets], _LARGEST_SUM[self.op.buffers[0]]
        sums = self._write_weights(lambda row, score: _fma(score, rate_of(self.op), offsets[row]))
        overflows = (~(own < limit) & self.rows.is_loaded(row) for row, own in enumerate(sums))
        self._has_failed.set(fails := Boolean(cute.arch.vote_any_sync(reduce(or_, overflows))))
        for total, own in zip(self.totals, sums, strict=True):
            total.set(total.get() + Float32(select(fails, Float32(0), own)))

    def mend(self) -> None:
        with when(self._has_failed.get()):
            self._raise_peaks()

    def outcome(self) -> list[tuple[Float32, Float32]]:
        """The peak and the total of each row."""
        totals = (across_lanes(add, total.get(), QUAD) for total in self.totals)
        return [(peak.get(), total) for peak, total in zip(self.peaks, totals, strict=True)]

    def _of_row(self, row: int) -> list[Float32]:
        return [self.scores[each] for each in registers_of_row(row, self.op.tile_n)]

    def _set_peak(self, row: int, peak: Float32) -> None:
        offset = peak * -rate_of(self.op)
        is_small = (offset < _LARGEST_OFFSET) & (offset > -_LARGEST_OFFSET)
        self.offsets[row].set(select(is_small, offset, Float32(math.inf)))
        self.peaks[row].set(peak)

    def _raise_peaks(self) -> None:
        rate, bases, factors = rate_of(self.op), list[Float32](), list[Float32]()
        for row, old in enumerate([peak.get() for peak in self.peaks]):
            own = self._peak_for(across_lanes(larger, tree(larger, self._of_row(row)), QUAD))
            self._set_peak(row, peak := larger(old, own))
            bases.append(finite(peak))
            factors.append(exp2((old - bases[row]) * rate))
        sums = self._write_weights(lambda row, score: (score - bases[row]) * rate)
        for total, factor, own in zip(self.totals, factors, sums, strict=True):
            total.set(total.get() * factor + own)
        self.products.scale_sums(factors)

    def _peak_for(self, largest: Float32) -> Float32:
        return largest

    def _write_weights(self, exponent: Callable[[int, Float32], Float32]) -> Sequence[Float32]:
        """Returns each row's sum."""
        text, rows = f"cvt.rn.{self.op.buffers[0]}x2.f32 $0, $1, $2;", [list[Value](), list[Value]()]
        for word in range(self.op.tile_n // 4):
            low, high = (exp2(exponent(word % 2, self.scores[2 * word + each])) for each in range(2))
            self.products.packed[word] = Int32(ptx(text, "=r,f,f", Int32.mlir_type, high, low, in_place=True))
            rows[word % 2] += [low, high]
        return [reduce(add, weights) for weights in rows]


def _fma(left: Float32, right: float, addend: Float32) -> Float32:
    return Float32(ptx("fma.rn.f32 $0, $1, $2, $3;", "=f,f,f,f", Float32.mlir_type, left, Float32(right), addend))
