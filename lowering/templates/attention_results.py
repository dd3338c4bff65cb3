"""From a row's sums to its stored results: at once, or through memory where several blocks share its keys.

A part is a row's sums and then its peak and its total, all in f32. Parts are joined in one order on every run.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add, mul

from cutlass import Float32, Int32, Int64, cute

from ...dialects import kernel
from ...dialects.kernel.attention import PART_WORDS, PARTS_AT_ONCE, RESULT_LANES
from ...dialects.kernel.chain import SPAN
from .attention_block import Block, Note
from .attention_float8 import Maxima
from .attention_rows import QUAD, Query, Rows
from .attention_softmax import exp2, finite, larger, rate_of
from .chain_products import Products
from .combining import across_lanes, tree
from .evaluator import Evaluator, Lanes, Point
from .fragments import MMA_COLUMNS
from .tracing import (
    Memory,
    Value,
    ceil_div,
    choose,
    divide,
    either,
    emit,
    lesser,
    llvm,
    loop,
    pack,
    raw,
    scalar_type,
    select,
    unpack,
    when,
    with_lanes,
)

JOINING_THREADS = 128


class _Stores:
    """The `row` and `epilogue` bodies, for queries of a sequence that has `length` of them."""

    def __init__(
        self, op: kernel.AttentionOp, addresses: Sequence[Int64], sizes: Sequence[Int64], length: Int32
    ) -> None:
        self.op, self.length, self.kind = op, length, scalar_type(str(op.body("epilogue").args[-1].type))
        self.row, self.epilogue = (Evaluator(op, op.body(name), addresses, sizes) for name in ("row", "epilogue"))
        self.maxima = Maxima(op.maxima, self.row.memory)

    def factor(self, query: Query, peak: Float32, total: Float32, leads: Value) -> Float32:
        """Only the thread that `leads` stores the row's statistics."""
        point = Point((*query.indices, raw(peak * self.op.scale), raw(total)))
        self._store(self.row, point, self._is_stored(query, self.op.ragged == "all") & leads, 1)
        return Float32(self.row.value(self.row.yielded[0], point))

    def narrowed(self, results: Sequence[Float32]) -> Value:
        wide = pack(results)
        return wide if self.kind.width == 32 else emit("arith.truncf", with_lanes(self.kind, len(results)), wide)

    def write(self, query: Query, columns: Lanes, results: Value, is_inside: Value) -> None:
        point = Point((*query.indices, columns, results))
        self._store(self.epilogue, point, self._is_stored(query, bool(self.op.ragged)) & is_inside, RESULT_LANES)

    def _is_stored(self, query: Query, is_ragged: bool) -> Value:
        return query.exists & (query.position < self.length) if is_ragged else query.exists

    def _store(self, body: Evaluator, point: Point, condition: Value, lanes: int) -> None:
        for store in (store for store in body.stores if store.combine == "amax"):
            self.maxima.include(store.buffer, body.value(store.operands[1], point), condition)
        if prepared := [(store, body.prepare_store(store, point)) for store in body.stores if store.combine != "amax"]:
            with when(condition):
                for store, outcome in prepared:
                    body.store(store, *outcome, lanes=lanes)


def _part_of(
    op: kernel.AttentionOp, addresses: Sequence[Int64], sizes: Sequence[Int64], row: Value, split: Int32
) -> Memory:
    start = (Int64(row) * sizes[6] + Int64(split)) * (4 * (op.width + PART_WORDS))
    return Memory.at(addresses[op.partials] + start, scalar_type("f32"))


class TileResults:
    def __init__(self, block: Block, rows: Rows, products: Products) -> None:
        self.op, self.block, self.rows, self.products = block.op, block, rows, products

    def write(self, note: Note, outcome: Sequence[tuple[Float32, Float32]]) -> None:
        if self.op.split_lanes:
            either(self.block.sizes[6] > 1, lambda: self._parts(note, outcome), lambda: self._whole(note, outcome))
        else:
            self._whole(note, outcome)

    def prefetch(self, step: Int32) -> None:
        """Brings what the epilogue will load for this step's queries into L2."""
        body = self.block.body("epilogue")
        if loads := [load for load in body.plain_loads if load.access == "vector" and 2 in body.needs[load.result]]:
            queries = self.rows.queries(self.block.read(step))
            points = [Point((*query.indices, columns)) for query in queries for columns, _ in self._spans()]
            body.prefetch(loads, points, "L1")

    def _spans(self) -> list[tuple[Lanes, Value]]:
        """The thread's eight columns of each span, and whether they are inside the row."""
        width, own = self.op.width, self.rows.part * RESULT_LANES
        return [
            (Lanes(raw(Int64(own) + start), RESULT_LANES), True)
            if start + SPAN <= width
            else (Lanes(raw(Int64(lesser(own + start, width - RESULT_LANES))), RESULT_LANES), own + start < width)
            for start in range(0, width, SPAN)
        ]

    def _whole(self, note: Note, outcome: Sequence[tuple[Float32, Float32]]) -> None:
        op, queries, spans = self.op, self.rows.queries(note), self._spans()
        stores = _Stores(op, self.block.addresses, self.block.sizes, note.queries)
        if sum(op.buffers[load.buffer].bytes for load in stores.epilogue.loads) * op.width <= 2 * op.tile_n:
            stores.epilogue.preload([Point((*query.indices, columns)) for columns, _ in spans for query in queries])
        factors = [stores.factor(query, *own, self.rows.part == 0) for query, own in zip(queries, outcome, strict=True)]
        for number, (columns, is_inside) in enumerate(spans):
            sums = self.products.results(number * SPAN // 2, SPAN // 2)
            for row, (query, factor) in enumerate(zip(queries, factors, strict=True)):
                starts = range(2 * row, len(sums), 4)
                pairs = [stores.narrowed([each * factor for each in sums[start : start + 2]]) for start in starts]
                stores.write(query, columns, self._regrouped(pairs), is_inside)
        stores.maxima.publish()

    def _regrouped(self, pairs: Sequence[Value]) -> Value:
        """The quad trades its pairs, so that each thread has eight neighbours and stores whole vectors."""
        element, word = pairs[0].type.element_type, scalar_type("i32")
        words = [unpack(llvm.bitcast(with_lanes(word, element.width // 16), pair)) for pair in pairs]
        for distance in (1, 2):
            is_upper = (self.rows.part & distance) != 0
            for low, high in ((words[n], words[n + distance]) for n in range(QUAD) if not n & distance):
                for place, both in enumerate(zip(low, high, strict=True)):
                    got = cute.arch.shuffle_sync_bfly(choose(is_upper, *both), distance)
                    low[place], high[place] = choose(is_upper, got, both[0]), choose(is_upper, both[1], got)
        return llvm.bitcast(with_lanes(element, RESULT_LANES), pack([each for own in words for each in own]))

    def _parts(self, note: Note, outcome: Sequence[tuple[Float32, Float32]]) -> None:
        op, block, sums = self.op, self.block, self.products.results(0, self.op.tiling.tile_width // 2)
        for row, query in enumerate(self.rows.queries(note)):
            batch, head, position = map(Int64, query.indices)
            number = (batch * block.sizes[1] + head) * block.sizes[2] + position
            part = _part_of(op, block.addresses, block.sizes, number, note.split)
            with when(query.exists):
                for column in range(0, op.width, MMA_COLUMNS):
                    part.store(self.rows.part * 2 + column, pack(sums[column // 2 + 2 * row :][:2]))
                part.store(op.width, pack(outcome[row]))


def joining_blocks(op: kernel.AttentionOp, sizes: Sequence[Int64]) -> Int32:
    threads = sizes[0] * sizes[1] * sizes[2] * (op.width // RESULT_LANES * op.split_lanes)
    return choose(sizes[6] > 1, ceil_div(threads, JOINING_THREADS), 1)


def join_parts(op: kernel.AttentionOp, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> None:
    """A team of `split_lanes` threads takes eight columns of one row."""
    batches, heads, queries, splits = (Int32(sizes[each]) for each in (0, 1, 2, 6))
    thread = Int32(cute.arch.block_idx()[0]) * JOINING_THREADS + Int32(cute.arch.thread_idx()[0])
    team, member = divide(thread, op.split_lanes)
    number, vector = divide(team, op.width // RESULT_LANES)
    row, column, rate = lesser(number, batches * heads * queries - 1), vector * RESULT_LANES, rate_of(op)

    def add_parts(first: Int32, peak: Float32, *totals: Float32) -> list[Value]:
        """Past the last part, it reads that one again and drops it. A weight of 0 would turn infinity into NaN."""
        peaks, parts = [peak], [totals]
        for split in (first + number * op.split_lanes for number in range(PARTS_AT_ONCE)):
            part = _part_of(op, addresses, sizes, row, lesser(split, splits - 1))
            own_peak, *own = map(Float32, (*unpack(part.load(op.width, 2)), *unpack(part.load(column, RESULT_LANES))))
            peaks.append(Float32(select(split < splits, own_peak, Float32(-math.inf))))
            parts.append(tuple(Float32(select(split < splits, each, Float32(0))) for each in own))
        top = tree(larger, peaks)
        shares = [exp2((each - finite(top)) * rate) for each in peaks]
        return [top, *(reduce(add, map(mul, own, shares)) for own in zip(*parts, strict=True))]

    with when(splits > 1):
        empty = [Float32(-math.inf), *[Float32(0)] * (1 + RESULT_LANES)]
        own_peak, *totals = loop(member, splits, op.split_lanes * PARTS_AT_ONCE, empty, add_parts)
        peak = across_lanes(larger, own_peak, op.split_lanes)
        share = exp2((own_peak - finite(peak)) * rate)
        total, *sums = (across_lanes(add, each * share, op.split_lanes) for each in totals)
        unit, position = divide(row, queries)
        indices = [raw(Int64(each)) for each in (*divide(unit, heads), position)]
        query = Query((indices[0], indices[1], indices[2]), position, (number == row) & (member == 0))
        length = Evaluator(op, op.body("sequence"), addresses, sizes).yields(indices[0])[0]
        stores = _Stores(op, addresses, sizes, Int32(length))
        factor = stores.factor(query, peak, total, vector == 0)
        results = stores.narrowed([each * factor for each in sums])
        stores.write(query, Lanes(raw(Int64(column)), RESULT_LANES), results, True)
        stores.maxima.publish()
