"""Reductions along a GEMM's rows. A thread keeps a state for each of its rows while its block sweeps their tiles."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import cutlass
from cutlass import Float32, Int32, Int64, cute

from ...dialects import scalar
from ...dialects.kernel import WARP
from ...dialects.tilings import CONSUMER_WARPS, ROW_STATE_BYTES
from . import tracing
from .combining import identity_of, tree
from .epilogue import Element, rows_of
from .evaluator import Evaluator, Lanes, Point
from .fragments import Share
from .schedulers import Tile
from .tracing import SHARED, Memory, Value, constant, emit, raw, select, when

State = list[Value]
_BARRIER = 3


class Reducer:
    """Combines values with one `arith` op."""

    def __init__(self, combine: str, kind: Any) -> None:
        self.name, self.kind = f"arith.{combine}", kind
        self.identity = constant(identity_of(combine, kind.width), kind)

    def combine(self, left: Value, right: Value) -> Value:
        return emit(self.name, self.kind, left, right)

    def start(self) -> State:
        return [self.identity]

    def take(self, state: State, values: list[Value], columns: list[int]) -> State:
        """The columns rise."""
        return [self.combine(state[0], tree(self.combine, values))]

    def moved(self, state: State, distance: Value) -> State:
        """With its columns counted from `distance` further left."""
        return state

    def merge(self, left: State, right: State) -> State:
        return [self.combine(left[0], right[0])]

    def outcome(self, state: State) -> Value:
        return state[0]


def _same_bits(left: Value, right: Value) -> Value:
    return Int32(emit("arith.bitcast", Int32.mlir_type, left)) == Int32(emit("arith.bitcast", Int32.mlir_type, right))


class _BestColumn(Reducer):
    """The GPU's minimum and maximum give one NaN for all, so a value is the first best if it changes their bits."""

    def start(self) -> State:
        return [self.identity, raw(Int32(0))]

    def take(self, state: State, values: list[Value], columns: list[int]) -> State:
        best, place = state
        for value, column in zip(values, columns, strict=True):
            better = self.combine(best, raw(Float32(value) + 0.0))  # -0 becomes 0, which it equals
            best, place = better, select(_same_bits(better, best), place, Int32(column))
        return [best, place]

    def moved(self, state: State, distance: Value) -> State:
        return [state[0], raw(Int32(state[1]) + distance)]

    def merge(self, left: State, right: State) -> State:
        best = self.combine(left[0], right[0])
        places = [Int32(select(_same_bits(own, best), place, Int32(2**31 - 1))) for own, place in (left, right)]
        return [best, raw(tracing.lesser(*places))]

    def outcome(self, state: State) -> Value:
        return raw(Int64(Int32(state[1])))


class _LogSumExp(Reducer):
    """Keeps the largest value, and the sum of the exponentials below it."""

    def start(self) -> State:
        return [self.identity, raw(Float32(0))]

    def _below(self, largest: Value) -> Float32:
        """An infinity is not taken from itself."""
        return Float32(select(Float32(emit("math.absf", self.kind, largest)) == math.inf, Float32(0), largest))

    def _weight(self, value: Value, base: Float32) -> Float32:
        exponent = (Float32(value) - base) * math.log2(math.e)
        return Float32(tracing.ptx("ex2.approx.ftz.f32 $0, $1;", "=f,f", self.kind, exponent))

    def take(self, state: State, values: list[Value], columns: list[int]) -> State:
        (largest,) = super().take(state, values, columns)
        base = self._below(largest)
        added = tree(lambda a, b: a + b, [self._weight(value, base) for value in values])
        return [largest, raw(Float32(state[1]) * self._weight(state[0], base) + added)]

    def merge(self, left: State, right: State) -> State:
        (largest,) = super().merge(left, right)
        parts = [Float32(total) * self._weight(own, self._below(largest)) for own, total in (left, right)]
        return [largest, raw(parts[0] + parts[1])]

    def outcome(self, state: State) -> Value:
        return raw(self._below(state[0]) + Float32(emit("math.log", self.kind, state[1])))


_ONE_PASS = {
    "argmax": (_BestColumn, "maximumf"),
    "argmin": (_BestColumn, "minimumf"),
    "logsumexp": (_LogSumExp, "maximumf"),
}


def _reducer_for(op: scalar.ReduceOp) -> Reducer:
    kind, combine = _ONE_PASS.get(op.combine, (Reducer, op.combine))
    return kind(combine, tracing.scalar_type(str(op.operands[0].type)))


class RowReductions:
    """One thread's states. Columns are counted from its first in the tile at hand, which makes them constants."""

    def __init__(self, body: Evaluator, share: Share) -> None:
        self.body, self.share, self.reducers = body, share, [*map(_reducer_for, body.reductions)]
        self.states = [[reducer.start() for _ in share.rows] for reducer in self.reducers]

    @property
    def values(self) -> list[Value]:
        """For a loop to carry."""
        return [value for rows in self.states for state in rows for value in state]

    def resume(self, values: Sequence[Value]) -> None:
        remaining = iter(values)
        self.states = [[[next(remaining) for _ in state] for state in rows] for rows in self.states]

    def move(self, distance: Value) -> None:
        for reducer, rows in zip(self.reducers, self.states, strict=True):
            rows[:] = [reducer.moved(state, distance) for state in rows]

    def take(self, elements: Sequence[Element], points: Sequence[Point]) -> None:
        lanes = self.share.op.lanes
        for op, reducer, states in zip(self.body.reductions, self.reducers, self.states, strict=True):
            by_row: dict[int, tuple[list[Value], list[int]]] = {}
            for element, point in zip(elements, points, strict=True):
                values, columns = by_row.setdefault(element.row, ([], []))
                given = tracing.unpack(tracing.splat(self.body.value(op.operands[0], point), lanes))
                values += [select(element.column_inside, value, reducer.identity) for value in given]
                columns += range(element.column, element.column + lanes)
            for row, (values, columns) in by_row.items():
                states[row] = reducer.take(states[row], values, columns)

    def finish(self, first: Tile, end: Int32, exchange: Any) -> None:
        """`end` is where the tile after the last would start."""
        share, body, per_row = self.share, self.body, self.share.op.reduced_values()
        self.move(end + share.left + share.first_column)
        for reducer, rows in zip(self.reducers, self.states, strict=True):
            rows[:] = [
                reduce(lambda s, bit, r=reducer: r.merge(s, _from_lane(s, bit)), share.row_lanes, s) for s in rows
            ]
        leads = share.leads_row
        if share.op.tiling.exchange_bytes:
            self._merge_halves(Int32(exchange.toint()))
            leads = leads & (share.left == 0)
        batch, column = raw(Int64(first.batch)), Lanes(raw(Int64(first.left)), 1)
        for number, (row, inside) in enumerate(rows_of(share, first)):
            with when(leads & inside), body.scope():
                point = Point((batch, row, column))
                for op, reducer, rows in zip(body.reductions, self.reducers, self.states, strict=True):
                    body.assign(op.result, point, reducer.outcome(rows[number]))
                for store in (store for store in body.stores if per_row.intersection(store.operands)):
                    body.store(store, *body.prepare_store(store, point), lanes=1)

    def _merge_halves(self, exchange: Int32) -> None:
        """The warp with a row's right half hands its states to the one with the left."""
        share, height = self.share, self.share.op.tile_m

        def slots(reduction: int, row: int) -> list[Memory]:
            first, state = exchange + (share.rows[row] + reduction * height) * ROW_STATE_BYTES, self.states[reduction]
            return [Memory.at(first + 8 * part, value.type, SHARED) for part, value in enumerate(state[row])]

        places = [(reduction, row) for reduction in range(len(self.reducers)) for row in range(len(share.rows))]
        _meet()  # the last job's states have been read
        with when(share.leads_row & (share.left != 0)):
            for reduction, row in places:
                for slot, value in zip(slots(reduction, row), self.states[reduction][row], strict=True):
                    slot.store(0, value)
        _meet()
        for reduction, row in places:
            other = [slot.load(0) for slot in slots(reduction, row)]
            self.states[reduction][row] = self.reducers[reduction].merge(self.states[reduction][row], other)


def _from_lane(state: State, bit: int) -> State:
    return [raw(cute.arch.shuffle_sync_bfly(cutlass.as_numeric(value), bit)) for value in state]


def _meet() -> None:
    cute.arch.barrier(barrier_id=_BARRIER, number_of_threads=CONSUMER_WARPS * WARP)
