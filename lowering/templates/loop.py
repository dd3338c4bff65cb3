"""The family-neutral loop template: any body over rows and columns, with reductions along the rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute

from ...dialects import kernel, scalar
from . import tracing
from .evaluator import Evaluator
from .loop_chunks import Chunk, load_for_all_rows, prepare_stores, store
from .loop_staging import Stage, staged_bytes
from .loop_totals import Reduction, RowTeam, Totals
from .streaming import StreamedMemory
from .tracing import Launch, Template, Value, ceil_div, lesser, raw, select, when

Visit = Callable[[list[Chunk], Sequence[Value]], list[Value]]
"""From some chunks and the state before them to the state after them."""


class LoopTemplate(Template):
    def __init__(self, op: kernel.LoopOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op
        self.rows_per_block = op.threads // op.row_threads * op.row_lanes

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        row_blocks, column_blocks = self._grid(*sizes[:2])
        shared_bytes = staged_bytes(self.op) or None
        return Launch(row_blocks * column_blocks, self.op.threads, shared_bytes=shared_bytes, cluster=self.op.cluster)

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op = self.op
        row_block, column_block = self._own_block(*sizes[:2])
        team = RowTeam(op, Int32(cute.arch.thread_idx()[0]), Int32(column_block if op.cluster > 1 else 0))
        first_row = row_block * self.rows_per_block + Int64(team.team * op.row_lanes)
        start = Int64(0) if op.reduces else column_block * op.span
        self.await_previous_kernel()
        body = Evaluator(op, op.block, addresses, sizes)
        for buffer in op.streamed:
            body.memory[buffer] = StreamedMemory(body.memory[buffer].pointer, body.memory[buffer].kind)
        thread = _RowThread(op, body, team, first_row, start)
        thread.load_early()
        for level in range(len(thread.sweeps.levels)):
            thread.reduce(level)
        thread.store()

    def _grid(self, rows: Int64, columns: Int64) -> tuple[Int64, Int64]:
        op = self.op
        return ceil_div(rows, self.rows_per_block), Int64(op.cluster) if op.reduces else ceil_div(columns, op.span)

    def _own_block(self, rows: Int64, columns: Int64) -> tuple[Int64, Int64]:
        """Tiles go along the grid's shorter side first, so that those which run together are neighbours both ways."""
        block = Int32(cute.arch.block_idx()[0])
        if not self.op.has_rows:
            return Int64(0), Int64(block)
        if self.op.reduces:
            row_block, rank = tracing.divide(block, self.op.cluster)
            return Int64(row_block), Int64(rank)
        row_blocks, column_blocks = map(Int32, self._grid(rows, columns))
        slow, fast = tracing.divide(block, lesser(row_blocks, column_blocks))
        is_wide = row_blocks < column_blocks
        return Int64(Int32(select(is_wide, fast, slow))), Int64(Int32(select(is_wide, slow, fast)))


class _RowThread:
    """Its vectors lie between the columns `start` and `end`."""

    def __init__(self, op: kernel.LoopOp, body: Evaluator, team: RowTeam, first_row: Int64, start: Int64) -> None:
        self.op, self.body, self.team, self.sweeps = op, body, team, op.sweeps
        rows, columns = body.sizes[:2]
        self.row_inside, first_row = first_row < rows, lesser(first_row, rows - op.row_lanes)
        self.rows = [raw(first_row + row) for row in range(op.row_lanes)]
        self.seat = team.rank * op.row_threads + team.seat
        self.start, self.end, self.edges = start, columns, list[Chunk]()
        if op.skewed:
            self._set_edges_apart(first_row * body.sizes[2], columns)
        self.whole_row = Chunk.at(self.rows, Int64(0), 1, _always())
        """For what does not depend on the column."""
        self.held = self._chunks(self.start) if (op.resident and not op.staged) or not op.reduces else None
        self.stage = Stage(op, body, team.thread) if op.staged else None

    def _set_edges_apart(self, row_offset: Int64, columns: Int64) -> None:
        lanes, seat = self.op.lanes, Int64(self.seat)
        self.start = lesser(Int64(-row_offset) & (lanes - 1), columns)
        self.end = columns - ((columns - self.start) & (lanes - 1))
        column = Int64(select(seat < self.start, seat, self.end + seat - self.start))
        self.edges = [Chunk.at(self.rows, lesser(column, columns - 1), 1, column < columns)]

    def _chunks(self, start: Int64, whole: bool = False) -> list[Chunk]:
        """Of one span. `whole` says that the row does not end in it, which spares every vector its bounds check."""
        op, own = self.op, start + Int64(self.seat * self.op.lanes)
        firsts = [own + step for step in range(0, op.span, op.stride)]
        if whole:
            return [Chunk.at(self.rows, first, op.lanes, _always()) for first in firsts]
        return [Chunk.at(self.rows, lesser(first, self.end - op.lanes), op.lanes, first < self.end) for first in firsts]

    def load_early(self) -> None:
        """What loops would load again and again."""
        body, sweeps = self.body, self.sweeps
        if self.held is None:
            ready = [load for load in body.loads if sweeps.depth[load.result] == 0]
            self._load([load for load in ready if load.result not in sweeps.along_row], [self.whole_row])
        if self.stage:
            self._over_slots(self.stage.fill, lambda chunks, state: [], [])
            self._load(self.stage.loads, self.edges)
            self.stage.await_copies()

    def _load(self, loads: list[scalar.LoadOp], chunks: list[Chunk]) -> None:
        load_for_all_rows(self.body, loads, chunks)
        for point in (point for chunk in chunks for point in chunk.points):
            for load in loads:
                self.body.value(load.result, point)

    def _over_slots(self, move: Callable[[list[Chunk], Int32], None], visit: Visit, state: list[Value]) -> list[Value]:
        """Over the vectors that this thread keeps in shared memory. It counts its own, so that none needs a check."""
        op, own = self.op, self.seat * self.op.lanes
        count = ceil_div(Int32(lesser(self.end - self.start, op.held_columns)) - own, op.stride)

        def step(together: int, slot: Int32, *before: Value) -> list[Value]:
            first = self.start + Int64(own + slot * op.stride)
            chunks = [Chunk.at(self.rows, first + n * op.stride, op.lanes, _always()) for n in range(together)]
            move(chunks, slot)
            return visit(chunks, before)

        in_groups = tracing.quotient(count, op.unroll) * op.unroll
        for start, stop, together in [(0, in_groups, op.unroll), (in_groups, count, 1)][: 1 + (op.unroll > 1)]:
            with self.body.scope():
                state = tracing.loop(start, stop, together, state, partial(step, together))
        return state

    def _over_spans(self, start: Int64, stop: Int64, visit: Visit, state: list[Value], whole: bool) -> list[Value]:
        with self.body.scope():
            return tracing.loop(start, stop, self.op.span, state, lambda at, *old: visit(self._chunks(at, whole), old))

    def _sweep(self, visit: Visit, state: list[Value]) -> list[Value]:
        """Over this thread's part of the row."""
        op = self.op
        if self.held is not None:
            return visit(self.held + self.edges, state)
        if self.stage:
            state = self._over_slots(self.stage.recall, visit, state)
        if not op.resident:
            start = lesser(self.start + op.staged * op.stride, self.end)
            last = start + tracing.quotient(self.end - start, op.span) * op.span
            state = self._over_spans(start, last, visit, state, whole=True)
            state = self._over_spans(last, self.end, visit, state, whole=False)
        return visit(self.edges, state) if self.edges else state

    def _share_loads(self, loads: list[scalar.LoadOp], chunks: list[Chunk]) -> None:
        along_row = self.sweeps.along_row
        load_for_all_rows(self.body, [load for load in loads if load.result not in along_row], [self.whole_row])
        load_for_all_rows(self.body, [load for load in loads if load.result in along_row], chunks)

    def reduce(self, level: int) -> None:
        body, reductions = self.body, [*map(Reduction, self.sweeps.levels[level])]
        loads = self.sweeps.loads_of(self.sweeps.levels[level])
        places = [(reduction, row) for reduction in reductions for row in range(len(self.rows))]

        def part(reduction: Reduction, row: int, chunk: Chunk) -> Value:
            vector = tracing.splat(body.value(reduction.op.operands[0], chunk.points[row]), chunk.lanes)
            return select(chunk.inside, reduction.of(tracing.unpack(vector)), reduction.identity())

        def visit(chunks: list[Chunk], state: Sequence[Value]) -> list[Value]:
            self._share_loads(loads, chunks)
            return [
                reduction.of([total, reduction.of([*map(partial(part, reduction, row), chunks)])])
                for (reduction, row), total in zip(places, state, strict=True)
            ]

        own = iter(self._sweep(visit, [reduction.identity() for reduction, _ in places]))
        totals: Totals = {reduction: [next(own) for _ in self.rows] for reduction in reductions}
        totals = self.team.combine(totals, level)
        for reduction, row in places:
            body.assign(reduction.op.result, self.whole_row.points[row], totals[reduction][row])

    def store(self) -> None:
        sweeps = self.sweeps
        if sweeps.row_stores:
            self._store(sweeps.row_stores, [self.whole_row], self.row_inside & (self.seat == 0))
        if sweeps.point_stores:
            self._sweep(lambda chunks, _: self._store(sweeps.point_stores, chunks, self.row_inside), [])

    def _store(self, stores: list[scalar.StoreOp], chunks: list[Chunk], wanted: Value) -> list[Value]:
        self._share_loads(self.sweeps.loads_of(stores), chunks)
        prepared = [[prepare_stores(self.body, op, chunk) for op in stores] for chunk in chunks]
        for chunk, outcomes in zip(chunks, prepared, strict=True):
            with when(wanted & chunk.inside):
                for op, own in zip(stores, outcomes, strict=True):
                    store(self.body, op, own, chunk.lanes)
        return []


def _always() -> Value:
    return cutlass.Boolean(True)
