"""Sorts rows in registers. A key and its column form one integer, an entry: no two are equal, so the sort is stable."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from cutlass import Boolean, Int32, Int64, cute

from ...dialects.kernel import WARP, ordering
from . import tracing
from .combining import identity_of
from .evaluator import Evaluator, Lanes, Point
from .ordering import (
    SharedRowsTemplate,
    column_at,
    combiner,
    compare,
    from_words,
    integer_type,
    shuffle,
    steps_below,
    store_all,
    thread_index,
    warp_instruction,
    words_of,
)
from .tracing import Memory, Value, constant, emit, lesser, raw, select


class SortTemplate(SharedRowsTemplate):
    def __init__(self, op: ordering.SortOp, chained: bool) -> None:
        super().__init__(op, chained)
        self.op = op

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (keys, results) = self.op, self.bodies(addresses, sizes)
        row, row_inside, part = self.place(sizes[0])
        columns, kept = Int32(sizes[1]), Int32(sizes[2])
        own = [part + step * op.row_threads for step in range(op.unroll)]
        points = [(Point((row, column_at(column, columns))), column < columns) for column in own]
        self.await_previous_kernel()
        self._reduce(keys, points)
        entries = [
            self._entry(keys.value(keys.yielded[0], point), column, inside)
            for column, (point, inside) in zip(own, points, strict=True)
        ]
        entries = [self._draw(entries, part)] if op.rounds else self._sort_row(entries, part)

        ranked: list[tuple[Point, Value]] = []
        for step, entry in enumerate(entries):
            rank = part * len(entries) + step
            source = raw(Int64(lesser(Int32(words_of(entry)[0]) & (op.width - 1), columns - 1)))
            value = keys.value(keys.yielded[1], Point((row, Lanes(source, 1))))  # a key has lost the sign of a zero
            ranked.append((Point((row, column_at(rank, kept), value, source)), rank < kept))
        self._reduce(results, ranked)
        store_all(results, [(point, row_inside & inside) for point, inside in ranked])

    def _reduce(self, body: Evaluator, points: Sequence[tuple[Point, Value]]) -> None:
        for op in body.reductions:
            kind, combine = tracing.scalar_type(str(op.result.type)), combiner(op.combine)
            identity = constant(identity_of(op.combine, kind.width), kind)
            total = reduce(combine, [select(inside, body.value(op.operands[0], at), identity) for at, inside in points])
            for distance in steps_below(self.row_threads):
                total = combine(total, shuffle("bfly", total, distance))
            body.assign(op.result, points[0][0], total)

    def _last_entry(self) -> Value:
        return from_words([*[Int32(-1)] * (self.op.words - 1), Int32(2**31 - 1)], integer_type(32 * self.op.words))

    def _entry(self, key: Value, column: Int32, inside: Value) -> Value:
        kind = integer_type(32 * self.op.words)
        key, low = (each if each.type == kind else emit("arith.extui", kind, each) for each in (key, raw(column)))
        high = emit("arith.shli", kind, key, constant(kind.width - self.op.key_bits, kind))
        return select(inside, emit("arith.ori", kind, high, low), self._last_entry())

    def _draw(self, entries: list[Value], lane: Int32) -> Value:
        """Lane `i` gets the entry of rank `i`. In each round, the lane with the least entry moves its others up."""
        last = self._last_entry()
        queue, drawn = [reduce(combiner("minsi"), entries)] if self.op.rounds == 1 else _sort_own(entries), last
        for rank in range(self.op.rounds):
            least = _least_in_warp(queue[0])
            drawn = select(lane == rank, least, drawn)
            won, needed = compare("eq", queue[0], least), self.op.rounds - rank - 1
            queue = [select(won, after, own) for own, after in zip(queue[:needed], [*queue[1:], last], strict=False)]
        return drawn

    def _sort_row(self, entries: list[Value], part: Int32) -> list[Value]:
        """Merges runs of 1, 2, 4, ... threads. Thread `t` ends with the ranks from `t * unroll` on."""
        op = self.op
        table = Memory.shared(integer_type(32), op.threads * op.unroll * op.words) if op.row_threads > WARP else None

        def across(run: Int32, mask: Int32, own: Sequence[Value], mirrored: bool, far: bool) -> list[Value]:
            """Of two partners, the one with the bit `run` clear keeps the lesser entries."""
            others = self._through(table, own, mask) if table and far else [shuffle("bfly", each, mask) for each in own]
            is_lower = (part & run) == 0
            pairs = zip(own, others[::-1] if mirrored else others, strict=True)
            return [select(Boolean(compare("slt", a, b)) == is_lower, a, b) for a, b in pairs]

        def merge(level: Int32, own: Sequence[Value], far: bool) -> list[Value]:
            """Comparing two runs in mirror image leaves two bitonic halves, which halving distances then sort."""
            run = Int32(1) << level
            own = across(run, 2 * run - 1, own, True, far)
            if far:
                own = tracing.loop(
                    0, level - 5, 1, own, lambda n, *e: across(run >> n + 1, run >> n + 1, e, False, True)
                )
            near = lesser(run, WARP)
            own = tracing.loop(
                0, lesser(level, 5), 1, own, lambda n, *e: across(near >> n + 1, near >> n + 1, e, False, False)
            )
            return _halve(own, op.unroll)

        levels, entries = len(steps_below(op.row_threads)), _sort_own(entries)
        if levels:
            entries = tracing.loop(0, Int32(min(levels, 5)), 1, entries, lambda level, *own: merge(level, own, False))
        if table:
            entries = tracing.loop(5, Int32(levels), 1, entries, lambda level, *own: merge(level, own, True))
        return entries

    def _through(self, table: Memory, entries: Sequence[Value], mask: Int32) -> list[Value]:
        """The entries of a thread in another warp."""
        op, thread = self.op, thread_index()
        for slot, word in enumerate(word for entry in entries for word in words_of(entry)):
            table.store(thread + slot * op.threads, word)
        cute.arch.sync_threads()
        words = [table.load((thread ^ mask) + slot * op.threads) for slot in range(op.unroll * op.words)]
        cute.arch.sync_threads()
        return [from_words(words[at : at + op.words], entries[0].type) for at in range(0, len(words), op.words)]


def _compared(entries: Sequence[Value], mask: int) -> list[Value]:
    """Puts each pair whose places differ by this mask in order."""
    ordered = list(entries)
    for low, high in ((place, place ^ mask) for place in range(len(entries)) if place < place ^ mask):
        keeps = compare("slt", entries[low], entries[high])
        ordered[low], ordered[high] = (select(keeps, entries[a], entries[b]) for a, b in ((low, high), (high, low)))
    return ordered


def _halve(entries: Sequence[Value], run: int) -> list[Value]:
    """Sorts each bitonic run of this length."""
    return reduce(_compared, reversed(steps_below(run)), list(entries))


def _sort_own(entries: list[Value]) -> list[Value]:
    for run in steps_below(len(entries)):
        entries = _halve(_compared(entries, 2 * run - 1), run)
    return entries


def _least_in_warp(entry: Value) -> Value:
    """Word by word from the highest, among the lanes that are still level with the least."""
    *lower, highest = words_of(entry)
    least = [warp_instruction("redux.sync.min.s32 $0, $1, -1;", highest)]
    level = Boolean(compare("eq", highest, least[0]))
    for word in reversed(lower):
        least.insert(0, warp_instruction("redux.sync.min.u32 $0, $1, -1;", select(level, word, Int32(-1))))
        level = level & Boolean(compare("eq", word, least[0]))
    return from_words(least, entry.type)
