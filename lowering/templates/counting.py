"""The histogram and the pass of a counting sort. Both count with integer atomics in shared memory, so runs agree."""

from collections.abc import Callable, Sequence
from typing import Any

from cutlass import Boolean, Int32, Int64, cute

from ...dialects.kernel import WARP, ordering
from . import tracing
from .evaluator import Evaluator, Point
from .ordering import (
    RowsTemplate,
    block_index,
    column_at,
    combiner,
    integer_type,
    scan_threads,
    store_all,
    thread_index,
    warp_instruction,
)
from .tracing import Launch, Memory, Value, ceil_div, divide, lesser, raw, select, when

_COUNTS_IN_FLIGHT = 16
_BALLOT = "{ .reg .pred set; setp.ne.b32 set, $1, 0; vote.sync.ballot.b32 $0, set, -1; }"

Visit = Callable[[list[tuple[Point, Int32]]], None]
"""Takes some elements' points and bins. One that is not there has the bin -1."""


def _cleared_table(words: int, threads: int) -> Memory:
    rounds = -(-words // threads)
    table = Memory.shared(integer_type(32), rounds * threads)
    for step in range(rounds):
        table.store(thread_index() + step * threads, raw(Int32(0)))
    cute.arch.sync_threads()
    return table


def _sweep(keys: Evaluator, row: Value, stretch: tuple[Int64, Int64], width: int, unroll: int, visit: Visit) -> None:
    """A group of `width` threads goes through a stretch of the row, in order."""
    (start, stop), member = stretch, Int64(thread_index() & (width - 1))

    def step(first: Int64) -> list[Value]:
        found: list[tuple[Point, Int32]] = []
        for column in (first + member + each * width for each in range(unroll)):
            point = Point((row, column_at(column, stop)))
            found.append((point, Int32(select(column < stop, keys.value(keys.yielded[0], point), Int32(-1)))))
        visit(found)
        return []

    with keys.scope():
        tracing.loop(start, stop, width * unroll, [], step)


def _counter(table: Memory, first: Value) -> Visit:
    def count(found: list[tuple[Point, Int32]]) -> None:
        for _, key in found:
            with when(key >= 0):
                table.atomic_add(key + first, raw(Int32(1)))

    return count


class HistogramTemplate(RowsTemplate):
    def __init__(self, op: ordering.HistogramOp, chained: bool) -> None:
        super().__init__(op, chained)
        self.op = op

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        return Launch(sizes[0], self.op.threads)

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (keys, results), row = self.op, self.bodies(addresses, sizes), raw(block_index())
        table = _cleared_table(op.bins, op.threads)
        self.await_previous_kernel()
        _sweep(keys, row, (Int64(0), sizes[1]), op.threads, op.unroll, _counter(table, 0))
        cute.arch.sync_threads()

        def store(own: Int32) -> list[Value]:
            store_all(results, [(Point((row, column_at(own, Int32(op.bins)), table.load(own))), True)])
            return []

        tracing.loop(thread_index(), Int32(op.bins), op.threads, [], store)


class DistributeTemplate(RowsTemplate):
    """Each warp counts a stretch of the block's part. The counts become first places, and the warp goes again."""

    def __init__(self, op: ordering.DistributeOp, chained: bool) -> None:
        super().__init__(op, chained)
        self.op, self.warps = op, op.threads // WARP

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        return Launch(sizes[0] * sizes[2], self.op.threads)

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (keys, moves, totals, *counts) = self.op, self.bodies(addresses, sizes)
        (columns, parts, span), warp = sizes[1:4], thread_index() >> 5
        number, part = divide(Int32(block_index()), Int32(parts))
        row, length = raw(Int64(number)), ceil_div(span, op.threads) * WARP
        start = Int64(part) * span + Int64(warp) * length
        stretch = start, lesser(lesser(start + length, Int64(part + 1) * span), columns)
        table = _cleared_table((self.warps + 2 * len(counts)) * op.bins, op.threads)
        self.await_previous_kernel()
        for body in counts:
            self._add_up_parts(body, table, row, part, Int32(parts))
        _sweep(keys, row, stretch, WARP, op.unroll, _counter(table, warp * op.bins))
        cute.arch.sync_threads()
        size, end = self._find_first_places(table, bool(counts))
        has_bin = (thread_index() < op.bins) & (part == 0)
        store_all(totals, [(Point((row, column_at(thread_index(), Int32(op.bins)), raw(size), raw(end))), has_bin)])
        cute.arch.sync_threads()

        def move(found: list[tuple[Point, Int32]]) -> None:
            places = [lesser(Int64(self._take_place(table, warp * op.bins, key)), columns - 1) for _, key in found]
            pairs = zip(found, places, strict=True)
            store_all(moves, [(Point((*point.arguments, raw(place))), key >= 0) for (point, key), place in pairs])

        _sweep(keys, row, stretch, WARP, op.unroll, move)

    def _add_up_parts(self, counts: Evaluator, table: Memory, row: Value, own: Int32, parts: Int32) -> None:
        """Fills the two lines after the warps' counts: those of the earlier parts, and those of all."""
        bins, groups = self.op.bins, self.op.threads // self.op.bins
        group, key = divide(thread_index(), bins)
        lanes = column_at(key, Int32(bins))

        def add(first: Int32, earlier: Int32, total: Int32) -> list[Value]:
            for part in (first + step * groups for step in range(_COUNTS_IN_FLIGHT)):
                count = counts.value(counts.yielded[0], Point((row, raw(Int64(lesser(part, parts - 1))), lanes)))
                earlier += Int32(select(part < own, count, Int32(0)))
                total += Int32(select(part < parts, count, Int32(0)))
            return [earlier, total]

        with when(group < groups):
            sums = tracing.loop(group, parts, groups * _COUNTS_IN_FLIGHT, [Int32(0), Int32(0)], add)
            for line, total in enumerate(sums, self.warps):
                table.atomic_add(key + line * bins, raw(total))

    def _find_first_places(self, table: Memory, has_parts: bool) -> tuple[Int32, Int32]:
        """Turns each warp's count into the place of its first element in that bin. Gives a bin's size and its end."""
        op, thread = self.op, thread_index()
        key, has_bin = lesser(thread, op.bins - 1), thread < op.bins

        def line(number: int) -> Int32:
            return Int32(table.load(key + number * op.bins))

        counts = [line(warp) for warp in range(self.warps)]
        earlier, size = (line(self.warps), line(self.warps + 1)) if has_parts else (0, sum(counts, Int32(0)))
        zero = raw(Int32(0))
        start = Int32(scan_threads(select(has_bin, size, zero), combiner("addi"), zero, op.threads, op.threads)[0])
        with when(has_bin):
            place = start + earlier
            for warp, count in enumerate(counts):
                table.store(key + warp * op.bins, raw(place))
                place += count
        return size, start + size

    def _take_place(self, table: Memory, line: Int32, key: Int32) -> Int32:
        """The lanes of one bin take its next places, in their order."""
        peers = Int32(warp_instruction(_BALLOT, Int32(Boolean(key >= 0))))
        for bit in range((self.op.bins - 1).bit_length()):
            own = (key >> bit) & 1
            peers &= Int32(warp_instruction(_BALLOT, own)) ^ (own - 1)
        rank = Int32(cute.arch.popc(peers & ((Int32(1) << (thread_index() & (WARP - 1))) - 1)))
        slot = line + Int32(select(key >= 0, key, Int32(0)))
        first = Int32(table.load(slot))
        cute.arch.sync_warp()
        with when((rank == 0) & (key >= 0)):
            table.store(slot, raw(first + Int32(cute.arch.popc(peers))))
        cute.arch.sync_warp()
        return first + rank
