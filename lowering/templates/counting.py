"""The histogram and the pass of a counting sort. Both count with integer atomics in shared memory, so runs agree."""

from collections.abc import Sequence
from itertools import accumulate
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
from .tracing import Launch, Memory, Value, divide, lesser, raw, select, when

_COUNTS_IN_FLIGHT, _MOVES_IN_FLIGHT = 16, 4
_BALLOT = "{ .reg .pred set; setp.ne.b32 set, $1, 0; vote.sync.ballot.b32 $0, set, -1; }"

Found = list[tuple[Int64, Int32]]
"""Some elements' columns and bins. One that is not there has the bin -1."""


def _cleared_table(words: int, threads: int) -> Memory:
    rounds = -(-words // threads)
    table = Memory.shared(integer_type(32), rounds * threads)
    for step in range(rounds):
        table.store(thread_index() + step * threads, raw(Int32(0)))
    cute.arch.sync_threads()
    return table


def _find(keys: Evaluator, row: Value, columns: Sequence[Int64], stop: Int64) -> Found:
    with keys.scope():
        bins = [keys.value(keys.yielded[0], Point((row, column_at(column, stop)))) for column in columns]
    return [(column, Int32(select(column < stop, key, Int32(-1)))) for column, key in zip(columns, bins, strict=True)]


def _count_row(op: ordering.RowsOp, keys: Evaluator, row: Value, columns: Int64, table: Memory) -> None:
    def count(first: Int64) -> list[Value]:
        for _, key in _find(keys, row, [first + step * op.threads for step in range(op.unroll)], columns):
            with when(key >= 0):
                table.atomic_add(key, raw(Int32(1)))
        return []

    tracing.loop(Int64(thread_index()), columns, op.threads * op.unroll, [], count)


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
        _count_row(op, keys, row, sizes[1], table)
        cute.arch.sync_threads()

        def store(own: Int32) -> list[Value]:
            store_all(results, [(Point((row, column_at(own, Int32(op.bins)), table.load(own))), True)])
            return []

        tracing.loop(thread_index(), Int32(op.bins), op.threads, [], store)


class DistributeTemplate(RowsTemplate):
    """A block goes through its part tile by tile. Thread `i` keeps the next free place of bin `i`."""

    def __init__(self, op: ordering.DistributeOp, chained: bool) -> None:
        super().__init__(op, chained)
        self.op, self.warps, self.tile = op, op.threads // WARP, op.threads * op.unroll

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        return Launch(sizes[0] * sizes[2], self.op.threads)

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (keys, moves, totals, *counts) = self.op, self.bodies(addresses, sizes)
        (columns, parts, span), thread = sizes[1:4], thread_index()
        number, part = divide(Int32(block_index()), Int32(parts))
        row, start = raw(Int64(number)), Int64(part) * span
        stop, own_bin = lesser(start + span, columns), lesser(thread, op.bins - 1)
        sums = _cleared_table(2 * op.bins, op.threads)
        table = Memory.shared(integer_type(32), max(self.warps * op.bins, self.tile * op.reorders))
        self.await_previous_kernel()
        if counts:
            self._add_up_parts(counts[0], sums, row, part, Int32(parts))
        else:
            _count_row(op, keys, row, columns, sums)
        cute.arch.sync_threads()
        size, earlier = Int32(sums.load(own_bin)), Int32(sums.load(own_bin + op.bins))
        first = self._before_own_bin(size)
        of_bin = Point((row, column_at(thread, Int32(op.bins)), raw(size), raw(first + size)))
        store_all(totals, [(of_bin, (thread < op.bins) & (part == 0))])

        def move_tile(at: Int64, free: Int32) -> list[Value]:
            own = at + Int64((thread >> 5) * (WARP * op.unroll) + (thread & (WARP - 1)))
            found = _find(keys, row, [own + step * WARP for step in range(op.unroll)], stop)
            places, tile_size, origin = self._places(table, found, None if op.reorders else free)
            if op.reorders:
                with when(thread < op.bins):
                    sums.store(thread, raw(free - origin))
                found, places = self._in_sorted_order(table, sums, found, places, at, stop)
            points = [
                (Point((row, column_at(column, stop), raw(lesser(Int64(place), columns - 1)))), key >= 0)
                for (column, key), place in zip(found, places, strict=True)
            ]
            for group in range(0, op.unroll, _MOVES_IN_FLIGHT):
                store_all(moves, points[group : group + _MOVES_IN_FLIGHT])
            return [free + tile_size]

        tracing.loop(start, stop, self.tile, [first + earlier], move_tile)

    def _add_up_parts(self, counts: Evaluator, sums: Memory, row: Value, own: Int32, parts: Int32) -> None:
        """Into two lines: the counts of all parts, and of the earlier ones."""
        bins, groups = self.op.bins, self.op.threads // self.op.bins
        group, key = divide(thread_index(), bins)
        lanes = column_at(key, Int32(bins))

        def add(first: Int32, total: Int32, earlier: Int32) -> list[Value]:
            for part in (first + step * groups for step in range(_COUNTS_IN_FLIGHT)):
                count = counts.value(counts.yielded[0], Point((row, raw(Int64(lesser(part, parts - 1))), lanes)))
                total += Int32(select(part < parts, count, Int32(0)))
                earlier += Int32(select(part < own, count, Int32(0)))
            return [total, earlier]

        with when(group < groups):
            lines = tracing.loop(group, parts, groups * _COUNTS_IN_FLIGHT, [Int32(0), Int32(0)], add)
            for line, total in enumerate(lines):
                sums.atomic_add(key + line * bins, raw(total))

    def _before_own_bin(self, count: Int32) -> Int32:
        op, zero = self.op, raw(Int32(0))
        own = select(thread_index() < op.bins, count, zero)
        return Int32(scan_threads(own, combiner("addi"), zero, op.threads, op.threads)[0])

    def _places(self, table: Memory, found: Found, origin: Int32 | None) -> tuple[list[Int32], Int32, Int32]:
        """Each element's place, and the size and the first place of this thread's bin in the tile.

        Without an `origin` the places are those inside the sorted tile.
        """
        op, thread = self.op, thread_index()
        line, own_bin = (thread >> 5) * op.bins, lesser(thread, op.bins - 1)
        for first in range(0, op.bins, WARP):
            table.store(line + lesser((thread & (WARP - 1)) + first, op.bins - 1), raw(Int32(0)))
        cute.arch.sync_warp()
        slots = [line + Int32(select(key >= 0, key, Int32(0))) for _, key in found]
        ranks = [self._rank_in_warp(table, slot, key) for slot, (_, key) in zip(slots, found, strict=True)]
        cute.arch.sync_threads()
        *before, size = accumulate(
            (Int32(table.load(own_bin + warp * op.bins)) for warp in range(self.warps)), initial=Int32(0)
        )
        origin = self._before_own_bin(size) if origin is None else origin
        with when(thread < op.bins):
            for warp, count in enumerate(before):
                table.store(own_bin + warp * op.bins, raw(origin + count))
        cute.arch.sync_threads()
        places = [Int32(table.load(slot)) + rank for slot, rank in zip(slots, ranks, strict=True)]
        cute.arch.sync_warp()
        return places, size, origin

    def _in_sorted_order(
        self, table: Memory, shifts: Memory, found: Found, places: list[Int32], at: Int64, stop: Int64
    ) -> tuple[Found, list[Int32]]:
        """Deals the tile's elements out anew, so that neighbouring threads store to neighbouring places."""
        cute.arch.sync_threads()
        for (column, key), place in zip(found, places, strict=True):
            with when(key >= 0):
                table.store(place, raw(key << 16 | Int32(column - at)))
        cute.arch.sync_threads()
        found, places = [], []
        for place in (thread_index() + step * self.op.threads for step in range(self.op.unroll)):
            is_there = at + Int64(place) < stop
            entry = Int32(select(is_there, table.load(place), Int32(0)))
            found.append((at + Int64(entry & 0xFFFF), Int32(select(is_there, entry >> 16, Int32(-1)))))
            places.append(place + Int32(shifts.load(entry >> 16)))
        cute.arch.sync_threads()
        return found, places

    def _rank_in_warp(self, table: Memory, slot: Int32, key: Int32) -> Int32:
        """How many of its bin the warp has met before this element. `slot` holds that count."""
        peers = Int32(warp_instruction(_BALLOT, Int32(Boolean(key >= 0))))
        for bit in range((self.op.bins - 1).bit_length()):
            own = (key >> bit) & 1
            peers &= Int32(warp_instruction(_BALLOT, own)) ^ (own - 1)
        rank = Int32(cute.arch.popc(peers & ((Int32(1) << (thread_index() & (WARP - 1))) - 1)))
        first = Int32(table.load(slot))
        cute.arch.sync_warp()
        with when((rank == 0) & (key >= 0)):
            table.store(slot, raw(first + Int32(cute.arch.popc(peers))))
        cute.arch.sync_warp()
        return first + rank
