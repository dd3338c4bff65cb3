"""One warp's evaluation of a chain's three bodies, on 16 rows. A quad shares two of them, eight apart.

In the prologue and the epilogue a thread has eight neighbouring columns of each span, so that it moves 16 bytes at a
time. Points past an edge repeat the last row or column, so loads need no branch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cutlass import Int32, Int64, cute

from ...dialects import kernel, scalar
from ...dialects.kernel.chain import SPAN
from . import tracing
from .chain_products import Placed, Products
from .combining import across_lanes, identity_of, tree
from .evaluator import Evaluator, Lanes, Point
from .tracing import SHARED, Memory, Value, lesser, pack, raw, scalar_type, select, splat, unpack, when

_QUAD, _LOWER = 4, 8
_RUN = SPAN // _QUAD
_SUMS_PER_SPAN = SPAN // 2


@dataclass(frozen=True)
class _Columns:
    lanes: Lanes
    inside: Value
    """True, if that is known."""


def _run(first: Int32, offset: int, count: int, lanes: int, limit: Int32 | None) -> list[_Columns]:
    """`count` neighbouring columns, in vectors. Without a limit, none of them is past the edge."""
    starts = range(offset, offset + count, lanes)
    if limit is None:  # added in 64 bits, the constants end up in the loads' addresses
        return [_Columns(Lanes(raw(Int64(first) + start), lanes), True) for start in starts]
    return [
        _Columns(Lanes(raw(Int64(lesser(first + start, limit - lanes))), lanes), first + start < limit)
        for start in starts
    ]


def _or_else(columns: _Columns, value: Value, fill: float) -> Value:
    if columns.inside is True:
        return value
    return select(
        columns.inside, value, splat(tracing.constant(fill, tracing.element_type(value)), tracing.lanes_of(value))
    )


class WarpRows:
    """`rows` is the group's room in shared memory, of which this warp has the 16 lines from `top` on."""

    def __init__(
        self,
        op: kernel.ChainOp,
        addresses: Sequence[Int64],
        sizes: Sequence[Int64],
        rows: Placed,
        top: Int32,
        tile_top: Int32,
    ) -> None:
        self.op, self.room = op, rows
        self.prologue, self.middle, self.epilogue = (
            Evaluator(op, region.block, addresses, sizes) for region in op.regions
        )
        self.m, self.hidden = sizes[:2]
        lane = Int32(cute.arch.lane_idx())
        self.line, self.part = top + (lane >> 2), lane & (_QUAD - 1)
        self.numbers = [tile_top + self.line + lower for lower in (0, _LOWER)]
        self.rows = [raw(Int64(lesser(number, Int32(self.m) - 1))) for number in self.numbers]

    def _spans(self, width: int, lanes: int) -> list[list[_Columns]]:
        first = self.part * _RUN
        return [
            _run(first, start, _RUN, lanes, Int32(width) if start + SPAN > width else None)
            for start in range(0, width, SPAN)
        ]

    def _shared(self, offset: Value, kind: Any) -> Memory:
        return Memory.at(self.room.address() + offset, kind, SHARED)

    def _yielded(self, body: Evaluator, run: Sequence[_Columns], points: Sequence[Point]) -> Value:
        """As one vector. Zeros past the edge keep what the body makes there out of the next product."""
        vectors = (
            _or_else(columns, splat(body.value(body.yielded[0], point), columns.lanes.count), 0)
            for columns, point in zip(run, points, strict=True)
        )
        return pack([lane for vector in vectors for lane in unpack(vector)])

    def prefetch(self, distance: Int32) -> None:
        """Brings what the prologue will load for the rows so far ahead into L2."""
        body = self.prologue
        loads = [load for load in body.plain_loads if load.access == "vector" and 0 in body.needs[load.result]]
        for number in self.numbers:
            row = raw(Int64(lesser(number, Int32(self.m) - 1 - distance) + distance))
            points = [Point((row, run[0].lanes)) for run in self._spans(self.op.k, self.op.body_lanes[0])]
            body.prefetch(loads, points, "L2")

    def write_rows(self) -> None:
        """The prologue's outcome, as the left factor of the first products."""
        body, factor = self.prologue, self.room.factor
        spans = self._spans(self.op.k, self.op.body_lanes[0])
        columns = [each for run in spans for each in run]
        _preload(
            body,
            [Point((row, each.lanes)) for row in self.rows for each in columns],
            by_row=self.op.k > self.op.tiling.registers,
        )
        for reduction in body.reductions:
            for row in self.rows:
                self._reduce(reduction, row, columns)
        own = factor.offset(self.line, self.part * (2 * _RUN))
        for number, run in enumerate(spans):
            for lower, row in enumerate(self.rows):
                value = self._yielded(body, run, [Point((row, each.lanes)) for each in run])
                offset = factor.moved(own, lower * _LOWER, 2 * SPAN * number)
                self._shared(offset, tracing.element_type(value)).store(0, value)

    def _reduce(self, op: scalar.ReduceOp, row: Value, columns: Sequence[_Columns]) -> None:
        body, kind = self.prologue, scalar_type(str(op.result.type))

        def combine(left: Value, right: Value) -> Value:
            return tracing.emit(f"arith.{op.combine}", kind, left, right)

        def part(each: _Columns) -> Value:
            vector = splat(body.value(op.operands[0], Point((row, each.lanes))), each.lanes.count)
            return _or_else(each, tree(combine, unpack(vector)), identity_of(op.combine, kind.width))

        total = across_lanes(combine, tree(combine, [*map(part, columns)]), _QUAD)
        body.assign(op.result, Point((row, columns[0].lanes)), total)

    @contextmanager
    def packing_hidden(self, products: Products, chunk: Int32, ragged: bool) -> Iterator[None]:
        """Makes the second product's left factor of a chunk's sums. The caller waits for those within."""
        op, body, lanes = self.op, self.middle, self.op.body_lanes[1]
        first = chunk * op.chunk + self.part * 2
        runs = [_run(first, start, 2, lanes, Int32(self.hidden) if ragged else None) for start in range(0, op.chunk, 8)]
        pairs = [(row, run) for run in runs for row in self.rows]
        _preload(body, [Point((row, each.lanes)) for row, run in pairs for each in run])
        yield
        for word, (row, run) in enumerate(pairs):
            held = [range(2 * word + start, 2 * word + start + lanes) for start in range(0, 2, lanes)]
            points = [
                Point((row, each.lanes, *(pack([sums[r] for r in own]) for sums in products.hidden)))
                for each, own in zip(run, held, strict=True)
            ]
            bits = tracing.llvm.bitcast(Int32.mlir_type, self._yielded(body, run, points))
            products.packed[word] = Int32(bits)

    @contextmanager
    def writing_results(self, products: Products) -> Iterator[None]:
        """The caller waits for the sums within, while the first loads are under way."""
        op, body, lanes = self.op, self.epilogue, self.op.body_lanes[2]
        spans = self._spans(op.n, lanes)
        per_span = sum(
            max(_RUN * op.buffers[load.buffer].bytes // 4, 1) * (1 + (0 in body.needs[load.result]))
            for load in body.loads
        )
        ahead = max((op.tiling.spare_registers + op.firsts * op.chunk // 2) // max(per_span, 1) - 1, 1)

        def preload(some: Sequence[Sequence[_Columns]]) -> None:
            _preload(body, [Point((row, each.lanes)) for run in some for each in run for row in self.rows])

        preload(spans[:ahead])
        yield
        for number, run in enumerate(spans):
            outcomes = [
                (count < Int32(self.m), each, [body.prepare_store(store, point) for store in body.stores])
                for row, count, sums in zip(self.rows, self.numbers, self._regrouped(products, number), strict=True)
                for start, each in zip(range(0, _RUN, lanes), run, strict=True)
                for point in [Point((row, each.lanes, pack(sums[start : start + lanes])))]
            ]
            preload(spans[number + ahead :][:1])
            for row_inside, each, prepared in outcomes:
                with when(row_inside if each.inside is True else row_inside & each.inside):
                    for store, outcome in zip(body.stores, prepared, strict=True):
                        body.store(store, *outcome, lanes=lanes)

    def _regrouped(self, products: Products, span: int) -> list[list[Value]]:
        """For each row, this thread's eight neighbouring sums. They change hands in the warp's own lines."""
        factor, kind = self.room.factor, scalar_type("f32")
        written, read = (factor.offset(self.line, self.part * size) for size in (8, 4 * _RUN))
        for pair in range(_SUMS_PER_SPAN // 2):
            first, (eighth, lower) = span * _SUMS_PER_SPAN + 2 * pair, divmod(pair, 2)
            both = pack([products.sums[first], products.sums[first + 1]])
            self._shared(factor.moved(written, lower * _LOWER, 4 * _RUN * eighth), kind).store(0, both)
        cute.arch.sync_warp()
        sums = [
            [
                lane
                for byte in (0, 16)
                for lane in unpack(self._shared(factor.moved(read, lines, byte), kind).load(0, 4))
            ]
            for lines in (0, _LOWER)
        ]
        cute.arch.sync_warp()
        return sums


def _preload(body: Evaluator, points: Sequence[Point], by_row: bool = False) -> None:
    """Starts the loads that need no sum. `by_row` leaves out those that all rows share."""
    loads = [load.result for load in body.loads if not _needs_outcomes(body, load)]
    for point in points:
        for value in (value for value in loads if not by_row or 0 in body.needs[value]):
            body.value(value, point)


def _needs_outcomes(body: Evaluator, load: scalar.LoadOp) -> bool:
    """Whether its place may follow from a sum or a reduction."""
    block = load.parent
    assert block
    after_reduction = any(block.get_operation_index(op) < block.get_operation_index(load) for op in body.reductions)
    return after_reduction or max(body.needs[load.result], default=0) > 1
