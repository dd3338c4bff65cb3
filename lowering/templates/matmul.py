"""The family-neutral matmul: ordinary cores, shared-memory tiles, and operands that bodies load."""

import itertools
from collections.abc import Sequence
from typing import Any

from cutlass import Int32, Int64, cute

from ...dialects import kernel, scalar
from . import tracing
from .evaluator import Evaluator, Lanes, Point
from .tracing import Launch, Memory, Template, Value, ceil_div, divide, emit, lesser, raw, splat, unpack, when

DEPTH, THREADS = 16, 256
PATCH, BLOCK = 4, 64
"""A thread sums a square patch in each square block of the tile."""


class _Operand:
    """Moves one operand's tiles through registers into shared memory, as [k][row or column]."""

    def __init__(
        self, op: kernel.MatmulOp, body: Evaluator, k_major: bool, batch: Value, start: Int64, extent: Int64
    ) -> None:
        self.body, self.batch, self.k = body, batch, body.sizes[3]
        self.start, self.extent = start, extent
        self.blocks, self.pitch = op.tile // BLOCK, op.tile + PATCH  # padded, against bank conflicts in a transpose
        kind = tracing.scalar_type(str(scalar.stored_type(op.dtype)))
        self.shared, self.zero = Memory.shared(kind, DEPTH * self.pitch), tracing.constant(0, kind)
        fastest = DEPTH if k_major else op.tile
        slow, fast = divide(Int32(cute.arch.thread_idx()[0]), fastest)
        spread = [slow + THREADS // fastest * step for step in range(op.tile * DEPTH // THREADS)]
        self.places = [(moving, fast) if k_major else (fast, moving) for moving in spread]
        self.outers = [self.position(outer)[0] for outer, _ in self.places]

    def position(self, in_tile: Int32) -> tuple[Value, Value]:
        """The row or column, held inside the matrix, and whether it was."""
        position = self.start + Int64(in_tile)
        return raw(lesser(position, self.extent - 1)), position < self.extent

    def fetch(self, k_start: Int64) -> list[Value]:
        elements: list[Value] = []
        with self.body.scope():
            for outer, (_, depth) in zip(self.outers, self.places, strict=True):
                k = k_start + Int64(depth)
                point = Point((self.batch, outer, Lanes(raw(lesser(k, self.k - 1)), 1)))
                elements.append(tracing.select(k < self.k, self.body.value(self.body.yielded[0], point), self.zero))
        return elements

    def share(self, elements: Sequence[Value]) -> None:
        for (outer, depth), element in zip(self.places, elements, strict=True):
            self.shared.store(depth * self.pitch + outer, element)

    def patches(self, first: Int32, depth: int) -> list[Value]:
        return [self.shared.load(first + (depth * self.pitch + block * BLOCK), PATCH) for block in range(self.blocks)]

    def patch_positions(self, first: Int32) -> list[tuple[Value, Value]]:
        return [self.position(first + (block * BLOCK + i)) for block in range(self.blocks) for i in range(PATCH)]


class MatmulTemplate(Template):
    def __init__(self, op: kernel.MatmulOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        batch, m, n = sizes[:3]
        return Launch(
            batch * ceil_div(m, self.op.tile) * ceil_div(n, self.op.tile),
            THREADS,
            blocks_per_sm=2 if self.op.dtype.bytes == 4 else 0,
        )

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        self.await_previous_kernel()
        op, (_, m, n) = self.op, sizes[:3]
        lhs, rhs, epilogue = (Evaluator(op, region.block, addresses, sizes) for region in op.regions)
        rest, tile_n = divide(Int64(cute.arch.block_idx()[0]), ceil_div(n, op.tile))
        batch_number, tile_m = divide(rest, ceil_div(m, op.tile))
        batch = raw(batch_number)
        left = _Operand(op, lhs, op.lhs_k_major, batch, tile_m * op.tile, m)
        right = _Operand(op, rhs, op.rhs_k_major, batch, tile_n * op.tile, n)
        row, column = (PATCH * index for index in divide(Int32(cute.arch.thread_idx()[0]), BLOCK // PATCH))
        sums = (total for vector in self._multiply(left, right, row, column) for total in unpack(vector))

        columns = [(Lanes(position, 1), inside) for position, inside in right.patch_positions(column)]
        for own_row, row_inside in left.patch_positions(row):
            for lanes, column_inside in columns:
                point = Point((batch, own_row, lanes, next(sums)))
                prepared = [epilogue.prepare_store(store, point) for store in epilogue.stores]
                with when(row_inside & column_inside):
                    for store, outcome in zip(epilogue.stores, prepared, strict=True):
                        epilogue.store(store, *outcome, lanes=1)

    def _multiply(self, left: _Operand, right: _Operand, row: Int32, column: Int32) -> list[Value]:
        """This thread's sums, row by row, in vectors of `PATCH` columns."""
        zero, is_float = splat(left.zero, PATCH), self.op.dtype.kind == "float"
        zeros = [zero] * (left.blocks * PATCH * right.blocks)

        # Where there are few tiles, eager splits a long K and so rounds less. Summing each step apart keeps up with it.
        sums_apart = self.op.tile == BLOCK

        def add(a: Value, b: Value) -> Value:
            return emit("arith.addf" if is_float else "arith.addi", zero.type, a, b)

        def multiply_add(a: Value, b: Value, c: Value) -> Value:
            return emit("math.fma", zero.type, a, b, c) if is_float else add(emit("arith.muli", zero.type, a, b), c)

        def step(k_start: Int64, *state: Value) -> list[Value]:
            sums, fetched = state[: len(zeros)], state[len(zeros) :]
            left.share(fetched[: len(left.places)])
            right.share(fetched[len(left.places) :])
            following = [*left.fetch(k_start + DEPTH), *right.fetch(k_start + DEPTH)]
            cute.arch.sync_threads()  # after the loads, which the assembler would otherwise move to the step's end
            partial = zeros if sums_apart else sums
            for depth in range(DEPTH):
                rows = [splat(x, PATCH) for patch in left.patches(row, depth) for x in unpack(patch)]
                pairs = itertools.product(rows, right.patches(column, depth))
                partial = [multiply_add(*pair, c) for pair, c in zip(pairs, partial, strict=True)]
            cute.arch.sync_threads()
            return [*(map(add, sums, partial) if sums_apart else partial), *following]

        first = [*left.fetch(Int64(0)), *right.fetch(Int64(0))]
        return tracing.loop(0, left.k, DEPTH, [*zeros, *first], step)[: len(zeros)]
