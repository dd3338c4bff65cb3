"""The family-neutral matmul: ordinary cores, shared-memory tiles, and operands that bodies load."""

from collections.abc import Sequence
from typing import Any

from cutlass import Int32, Int64, cute

from ...dialects import kernel, scalar
from . import tracing
from .evaluator import Evaluator, Lanes, Point
from .tracing import Launch, Memory, Template, Value, ceil_div, divide, emit, lesser, raw, splat, unpack, when

TILE, DEPTH, THREADS = 64, 16, 256
PATCH = 4
"""Each thread sums a square of this many rows and columns."""
_PITCH = TILE + PATCH
"""Padded, against bank conflicts when a K-major operand is transposed into the tile."""


class _Operand:
    """Moves one operand's tiles through registers into shared memory, as [k][row or column]."""

    def __init__(
        self, body: Evaluator, k_major: bool, kind: Any, batch: Value, start: Int64, extent: Int64, k: Int64
    ) -> None:
        self.body, self.batch, self.k = body, batch, k
        self.tile = Memory.shared(kind, DEPTH * _PITCH)
        self.zero = tracing.constant(0, kind)
        thread = Int32(cute.arch.thread_idx()[0])
        slow, fast = divide(thread, DEPTH if k_major else TILE)
        step = THREADS // (DEPTH if k_major else TILE)
        spread = [slow + step * i for i in range(TILE * DEPTH // THREADS)]
        self.places = [(moving, fast) if k_major else (fast, moving) for moving in spread]
        self.outers = [raw(lesser(start + Int64(outer), extent - 1)) for outer, _ in self.places]

    def fetch(self, k_start: Int64) -> list[Value]:
        elements: list[Value] = []
        with self.body.scope():
            for outer, (_, depth) in zip(self.outers, self.places, strict=True):
                k = k_start + Int64(depth)
                element = self.body.value(
                    self.body.yielded[0], Point((self.batch, outer, Lanes(raw(lesser(k, self.k - 1)), 1)))
                )
                elements.append(tracing.select(k < self.k, element, self.zero))
        return elements

    def share(self, elements: Sequence[Value]) -> None:
        for (outer, depth), element in zip(self.places, elements, strict=True):
            self.tile.store(depth * _PITCH + outer, element)


class MatmulTemplate(Template):
    def __init__(self, op: kernel.MatmulOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        batch, m, n = sizes[:3]
        return Launch(batch * ceil_div(m, TILE) * ceil_div(n, TILE), THREADS)

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        self.await_previous_kernel()
        op, (_, m, n, k) = self.op, sizes[:4]
        lhs, rhs, epilogue = (Evaluator(op, region.block, addresses, sizes) for region in op.regions)
        rest, tile_n = divide(Int64(cute.arch.block_idx()[0]), ceil_div(n, TILE))
        batch_number, tile_m = divide(rest, ceil_div(m, TILE))
        batch, kind = raw(batch_number), tracing.scalar_type(str(scalar.stored_type(op.dtype)))
        left = _Operand(lhs, op.lhs_k_major, kind, batch, tile_m * TILE, m, k)
        right = _Operand(rhs, op.rhs_k_major, kind, batch, tile_n * TILE, n, k)
        patch_row, patch_column = (PATCH * index for index in divide(Int32(cute.arch.thread_idx()[0]), TILE // PATCH))
        sums = self._multiply(left, right, patch_row, patch_column, k)

        rows = [tile_m * TILE + Int64(patch_row + i) for i in range(PATCH)]
        columns = [tile_n * TILE + Int64(patch_column + j) for j in range(PATCH)]
        clamped = [Lanes(raw(lesser(column, n - 1)), 1) for column in columns]
        for row, vector in zip(rows, sums, strict=True):
            own_row = raw(lesser(row, m - 1))
            for column, lanes, total in zip(columns, clamped, unpack(vector), strict=True):
                point = Point((batch, own_row, lanes, total))
                prepared = [epilogue.prepare_store(store, point) for store in epilogue.stores]
                with when((row < m) & (column < n)):
                    for store, outcome in zip(epilogue.stores, prepared, strict=True):
                        epilogue.store(store, *outcome, lanes=1)

    def _multiply(self, left: _Operand, right: _Operand, row: Int32, column: Int32, k: Int64) -> list[Value]:
        zero, is_float = splat(left.zero, PATCH), self.op.dtype.kind == "float"

        def add(a: Value, b: Value) -> Value:
            return emit("arith.addf" if is_float else "arith.addi", zero.type, a, b)

        def multiply_add(a: Value, b: Value, c: Value) -> Value:
            return emit("math.fma", zero.type, a, b, c) if is_float else add(emit("arith.muli", zero.type, a, b), c)

        def step(k_start: Int64, *state: Value) -> list[Value]:
            sums, fetched = state[:PATCH], state[PATCH:]
            left.share(fetched[: len(left.places)])
            right.share(fetched[len(left.places) :])
            cute.arch.sync_threads()
            following = [*left.fetch(k_start + DEPTH), *right.fetch(k_start + DEPTH)]
            partial = [zero] * PATCH  # summing each tile apart keeps the rounding error of a long K down
            for depth in range(DEPTH):
                a, b = left.tile.load(row + depth * _PITCH, PATCH), right.tile.load(column + depth * _PITCH, PATCH)
                partial = [multiply_add(splat(x, PATCH), b, c) for x, c in zip(unpack(a), partial, strict=True)]
            cute.arch.sync_threads()
            return [*map(add, sums, partial), *following]

        first = [*left.fetch(Int64(0)), *right.fetch(Int64(0))]
        return tracing.loop(0, k, DEPTH, [*[zero] * PATCH, *first], step)[:PATCH]
