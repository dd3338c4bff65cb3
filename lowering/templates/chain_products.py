"""A warpgroup's two products: its rows by a chunk of each first weight, and a chunk in registers by the second.

wgmma and warp-level MMA agree on which thread holds what: two columns of every eight, in two rows eight apart. Sums
that are packed in pairs, in their own order, are therefore the left factor of the next product.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cutlass import Boolean, Float32, Int32, cute
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from ...dialects import kernel
from ...dialects.dtypes import F8E4M3, DType
from ...dialects.kernel.chain import GROUP_ROWS
from ...dialects.tilings import MMA_BYTES
from .tiles import ELEMENTS, shared_tensor, swizzle, swizzled
from .tracing import Value, when
from .warp_mma import load_matrices, mma

PIECE = 16
"""A warp's rows, and the depth of one 16-bit MMA."""


@dataclass(frozen=True)
class Factor:
    """Stages of a matrix in shared memory. Each is cut along its contiguous axis into swizzled panels."""

    dtype: DType
    rows: int
    depth: int
    k_major: bool
    stages: int

    @property
    def stage_bytes(self) -> int:
        return self.rows * self.depth * self.dtype.bytes

    @property
    def steps(self) -> int:
        """How many MMAs its depth takes."""
        return self.depth * self.dtype.bytes // MMA_BYTES

    def layout(self) -> Any:
        return swizzled(ELEMENTS[self.dtype], (self.rows, self.depth, self.stages), first_fast=not self.k_major)

    def offset(self, line: Value, byte: Value) -> Value:
        """Of a byte along the contiguous axis. With `moved`, so that constants stay out of the swizzle."""
        width = self.panel_bytes
        return swizzle(line * width, byte & (width - 1), width) + (byte & -width) * self.lines

    def moved(self, offset: Value, lines: int, byte: int) -> Value:
        """By a multiple of 8 lines, and by bytes that have no bit in common with those of `offset`."""
        width = self.panel_bytes
        return (offset ^ (byte & (width - 1))) + (lines * width + (byte & -width) * self.lines)

    @property
    def lines(self) -> int:
        return self.rows if self.k_major else self.depth

    @property
    def panel_bytes(self) -> int:
        return math.gcd(self.stage_bytes // self.lines, 128)


@dataclass(frozen=True)
class Placed:
    factor: Factor
    pointer: Any

    def tensor(self) -> Any:
        return shared_tensor(self.pointer, ELEMENTS[self.factor.dtype], self.factor.layout())

    def address(self, stage: Value = 0) -> Int32:
        return Int32(self.pointer.toint()) + stage * self.factor.stage_bytes


class Products:
    """All that a family supplies. Between `start` and `wait`, its registers must be left alone.

    `rows` is the left factor of the first products, of which this warp has the 16 from `top` on.
    """

    hidden: list[Any]
    """The sums of each first product."""
    packed: Any
    """The second product's left factor, as pairs in words."""
    sums: Any
    held: Any = None
    """The rows, as pairs in words, if they stay in registers."""

    def __init__(
        self, op: kernel.ChainOp | kernel.AttentionOp, rows: Placed, weights: Sequence[Placed], top: Int32
    ) -> None:
        self.op, self.rows, self.weights, self.top = op, rows, weights, top
        self.holds_rows = isinstance(op, kernel.AttentionOp) and op.holds_q

    def start(self, first: Int32 | None, second: Int32 | None, rows: Value = 0, adds: Value = True) -> None:
        """With the stage of the weights for each product that is wanted. The second `adds` to `sums`, or sets them."""
        raise NotImplementedError

    def wait(self) -> None:
        raise NotImplementedError

    def hold(self, stage: Value) -> None:
        """Takes the rows of this stage into registers."""
        for word, value in enumerate(load_rows(self.rows, stage, self.top)):
            self.held[word] = Int32(value)

    def scale_sums(self, factors: Sequence[Float32]) -> None:
        """By one factor for the thread's upper row, and one for its lower."""
        for register in range(cute.size(self.sums)):
            self.sums[register] *= factors[register // 2 % 2]

    def results(self, first: int, count: int) -> list[Float32]:
        return [self.sums[register] for register in range(first, first + count)]


class GroupProducts(Products):
    def __init__(
        self, op: kernel.ChainOp | kernel.AttentionOp, rows: Placed, weights: Sequence[Placed], top: Int32
    ) -> None:
        super().__init__(op, rows, weights, top)
        self.factors = [weight.factor for weight in weights]
        mmas = [self._mma(number, accumulate=False) for number in range(len(weights))]
        self._rights = [
            own.make_fragment_B(own.get_slice(0).partition_B(weight.tensor()))
            for own, weight in zip(mmas, weights, strict=True)
        ]
        *self.hidden, self.sums = (
            cute.make_rmem_tensor(own.partition_shape_C((GROUP_ROWS, factor.rows)), Float32)
            for own, factor in zip(mmas, self.factors, strict=True)
        )
        self._left, self.packed = self._in_registers(mmas[-1], self.factors[-1])
        if self.holds_rows:
            self._rows, self.held = self._in_registers(mmas[0], self.factors[0])
        else:
            self._rows = mmas[0].make_fragment_A(mmas[0].get_slice(0).partition_A(rows.tensor()))

    def _in_registers(self, mma: Any, right: Factor) -> tuple[Any, Any]:
        left = cute.make_rmem_tensor(mma.partition_shape_A((GROUP_ROWS, right.depth)), mma.op.a_dtype)
        return left, cute.recast_tensor(left, Int32)

    def _mma(self, number: int, accumulate: Value) -> Any:
        factor, is_held = self.factors[number], number == len(self.factors) - 1 or self.holds_rows
        source = warpgroup.OperandSource.RMEM if is_held else warpgroup.OperandSource.SMEM
        majors = OperandMajorMode.K, OperandMajorMode.K if factor.k_major else OperandMajorMode.MN
        form = Float32, (GROUP_ROWS, factor.rows, factor.depth // factor.steps), source, *majors
        left, right = ELEMENTS[F8E4M3 if number == len(self.factors) - 1 else factor.dtype], ELEMENTS[factor.dtype]
        tiled = cute.make_tiled_mma(
            warpgroup.MmaF8Op(left, right, *form) if factor.dtype.is_float8 else warpgroup.MmaF16BF16Op(right, *form)
        )
        tiled.set(warpgroup.Field.ACCUMULATE, accumulate)
        return tiled

    def start(self, first: Int32 | None, second: Int32 | None, rows: Value = 0, adds: Value = True) -> None:
        warpgroup.fence()
        for k in range(self.factors[-1].steps) if second is not None else ():
            factors = self._left[None, None, k], self._rights[-1][None, None, k, second]
            cute.gemm(self._mma(len(self.hidden), accumulate=k > 0 or adds), self.sums, *factors, self.sums)
        for number, sums in enumerate(self.hidden) if first is not None else ():
            for k in range(self.factors[0].steps):
                left = self._rows[None, None, k] if self.holds_rows else self._rows[None, None, k, rows]
                cute.gemm(
                    self._mma(number, accumulate=k > 0), sums, left, self._rights[number][None, None, k, first], sums
                )
        warpgroup.commit_group()

    def wait(self) -> None:
        warpgroup.wait_group(0)


class WarpProducts(Products):
    def __init__(
        self, op: kernel.ChainOp | kernel.AttentionOp, rows: Placed, weights: Sequence[Placed], top: Int32
    ) -> None:
        super().__init__(op, rows, weights, top)
        *self.hidden, self.sums = (cute.make_rmem_tensor(weight.factor.rows // 2, Float32) for weight in weights)
        self.packed = cute.make_rmem_tensor(weights[-1].factor.depth // 4, Int32)
        self.held = cute.make_rmem_tensor(rows.factor.depth // 4, Int32) if self.holds_rows else None

    def start(self, first: Int32 | None, second: Int32 | None, rows: Value = 0, adds: Value = True) -> None:
        if adds is not True:
            with when(~Boolean(adds)):
                self.sums.fill(0.0)
        for step in range(self.weights[-1].factor.depth // PIECE) if second is not None else ():
            self._add(self.sums, _piece_of(self.packed, step), self.weights[-1], second, step)
        for step in range(self.rows.factor.depth // PIECE) if first is not None else ():
            left = _piece_of(self.held, step) if self.holds_rows else _load_piece(self.rows, rows, 0, step, self.top)
            for sums, weight in zip(self.hidden, self.weights, strict=False):
                if step == 0:
                    sums.fill(0.0)
                self._add(sums, left, weight, first, step)

    def wait(self) -> None:
        cute.arch.sync_warp()

    def _add(self, sums: Any, left: Sequence[Value], weight: Placed, stage: Value, step: int) -> None:
        for row in range(0, weight.factor.rows, PIECE):
            right = _load_piece(weight, stage, row, step)
            for half in range(2):
                held = range(row // 2 + 4 * half, row // 2 + 4 * half + 4)
                for register, total in zip(
                    held, mma(self.op, [sums[r] for r in held], left, right[half::2]), strict=True
                ):
                    sums[register] = Float32(total)


def load_rows(placed: Placed, stage: Value, top: Value) -> list[Value]:
    """The 16 rows from `top` on, as words in the order in which a thread holds their sums."""
    return [word for step in range(placed.factor.steps) for word in _load_piece(placed, stage, 0, step, top)]


def _piece_of(words: Any, step: int) -> list[Value]:
    return [words[4 * step + word] for word in range(4)]


def _load_piece(placed: Placed, stage: Value, row: int, step: int, top: Value = 0) -> list[Value]:
    """16 rows by 16 of K, as (upper, lower) for each half of K."""
    factor, lane = placed.factor, Int32(cute.arch.lane_idx())
    if factor.k_major:
        offset = factor.moved(factor.offset(top + (lane & 15), (lane >> 4) * 16), row, 2 * PIECE * step)
    else:
        offset = factor.moved(factor.offset((lane >> 4) * 8 + (lane & 7), (lane & 8) * 2), PIECE * step, 2 * row)
    return load_matrices(placed.address(stage) + offset, factor.k_major)
