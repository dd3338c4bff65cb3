"""A warpgroup's two products: its rows by a chunk of each first weight, and a chunk in registers by the second.

wgmma and warp-level MMA agree on which thread holds what: two columns of every eight, in two rows eight apart. Sums
that are packed in pairs, in their own order, are therefore the left factor of the next product.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cutlass import Float32, Int32, cute
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from ...dialects import kernel
from ...dialects.dtypes import DType
from ...dialects.kernel.chain import GROUP_ROWS
from .gemm_sm120 import mma
from .tiles import ELEMENTS, shared_tensor, swizzle, swizzled
from .tracing import Value, ptx_results

PIECE = 16
"""A warp's rows, and the depth of one MMA."""


@dataclass(frozen=True)
class Factor:
    """Stages of a 16-bit matrix in shared memory. Each is cut along its contiguous axis into swizzled panels."""

    dtype: DType
    rows: int
    depth: int
    k_major: bool
    stages: int

    @property
    def stage_bytes(self) -> int:
        return self.rows * self.depth * self.dtype.bytes

    def layout(self) -> Any:
        return swizzled(ELEMENTS[self.dtype], (self.rows, self.depth, self.stages), first_fast=not self.k_major)

    def offset(self, line: Value, byte: Value) -> Value:
        """Of a byte along the contiguous axis. With `moved`, so that constants stay out of the swizzle."""
        width = self._panel_bytes
        return swizzle(line * width, byte & (width - 1), width) + (byte & -width) * self._lines

    def moved(self, offset: Value, lines: int, byte: int) -> Value:
        """By a multiple of 8 lines, and by bytes that have no bit in common with those of `offset`."""
        width = self._panel_bytes
        return (offset ^ (byte & (width - 1))) + (lines * width + (byte & -width) * self._lines)

    @property
    def _lines(self) -> int:
        return self.rows if self.k_major else self.depth

    @property
    def _panel_bytes(self) -> int:
        return math.gcd(self.stage_bytes // self._lines, 128)


@dataclass(frozen=True)
class Placed:
    factor: Factor
    pointer: Any

    def tensor(self) -> Any:
        return shared_tensor(self.pointer, ELEMENTS[self.factor.dtype], self.factor.layout())

    def address(self, stage: Value = 0) -> Int32:
        return Int32(self.pointer.toint()) + stage * self.factor.stage_bytes


class Products:
    """All that a family supplies. Between `start` and `wait`, its registers must be left alone."""

    hidden: list[Any]
    """The sums of each first product."""
    packed: Any
    """The second product's left factor, as pairs in words."""
    sums: Any

    def start(self, first: Int32 | None, second: Int32 | None) -> None:
        """With the stage of the weights for each product that is wanted. The second adds to `sums`."""
        raise NotImplementedError

    def wait(self) -> None:
        raise NotImplementedError


class GroupProducts(Products):
    def __init__(self, rows: Placed, weights: Sequence[Placed]) -> None:
        self.factors = [weight.factor for weight in weights]
        mmas = [self._mma(number, accumulate=False) for number in range(len(weights))]
        self.rows = mmas[0].make_fragment_A(mmas[0].get_slice(0).partition_A(rows.tensor()))
        self.weights = [
            own.make_fragment_B(own.get_slice(0).partition_B(weight.tensor()))
            for own, weight in zip(mmas, weights, strict=True)
        ]
        *self.hidden, self.sums = (
            cute.make_rmem_tensor(own.partition_shape_C((GROUP_ROWS, factor.rows)), Float32)
            for own, factor in zip(mmas, self.factors, strict=True)
        )
        shape = mmas[-1].partition_shape_A((GROUP_ROWS, self.factors[-1].depth))
        self._left = cute.make_rmem_tensor(shape, ELEMENTS[rows.factor.dtype])
        self.packed = cute.recast_tensor(self._left, Int32)

    def _mma(self, number: int, accumulate: bool) -> Any:
        factor, is_second = self.factors[number], number == len(self.factors) - 1
        source = warpgroup.OperandSource.RMEM if is_second else warpgroup.OperandSource.SMEM
        majors = OperandMajorMode.K, OperandMajorMode.K if factor.k_major else OperandMajorMode.MN
        shape = GROUP_ROWS, factor.rows, PIECE
        tiled = cute.make_tiled_mma(warpgroup.MmaF16BF16Op(ELEMENTS[factor.dtype], Float32, shape, source, *majors))
        tiled.set(warpgroup.Field.ACCUMULATE, accumulate)
        return tiled

    def start(self, first: Int32 | None, second: Int32 | None) -> None:
        warpgroup.fence()
        for k in range(self.factors[-1].depth // PIECE) if second is not None else ():
            factors = self._left[None, None, k], self.weights[-1][None, None, k, second]
            cute.gemm(self._mma(len(self.hidden), accumulate=True), self.sums, *factors, self.sums)
        for number, sums in enumerate(self.hidden) if first is not None else ():
            for k in range(self.factors[0].depth // PIECE):
                factors = self.rows[None, None, k, 0], self.weights[number][None, None, k, first]
                cute.gemm(self._mma(number, accumulate=k > 0), sums, *factors, sums)
        warpgroup.commit_group()

    def wait(self) -> None:
        warpgroup.wait_group(0)


class WarpProducts(Products):
    """For the 16 rows from `top` on."""

    def __init__(self, op: kernel.ChainOp, rows: Placed, weights: Sequence[Placed], top: Int32) -> None:
        self.op, self.rows, self.weights, self.top = op, rows, weights, top
        *self.hidden, self.sums = (cute.make_rmem_tensor(weight.factor.rows // 2, Float32) for weight in weights)
        self.packed = cute.make_rmem_tensor(weights[-1].factor.depth // 4, Int32)

    def start(self, first: Int32 | None, second: Int32 | None) -> None:
        for step in range(self.weights[-1].factor.depth // PIECE) if second is not None else ():
            self._add(self.sums, [self.packed[4 * step + word] for word in range(4)], self.weights[-1], second, step)
        for step in range(self.rows.factor.depth // PIECE) if first is not None else ():
            left = _load_piece(self.rows, 0, 0, step, self.top)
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


def _load_piece(placed: Placed, stage: Value, row: int, step: int, top: Value = 0) -> list[Value]:
    """16 rows by 16 of K, as (upper, lower) for each half of K."""
    factor, lane = placed.factor, Int32(cute.arch.lane_idx())
    if factor.k_major:
        offset = factor.moved(factor.offset(top + (lane & 15), (lane >> 4) * 16), row, 2 * PIECE * step)
    else:
        offset = factor.moved(factor.offset((lane >> 4) * 8 + (lane & 7), (lane & 8) * 2), PIECE * step, 2 * row)
    text = f"ldmatrix.sync.aligned.m8n8.x4{'' if factor.k_major else '.trans'}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
    return ptx_results(text, ["i32"] * 4, placed.address(stage) + offset)
