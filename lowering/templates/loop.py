"""The family-neutral loop template: any body over rows and columns, with reductions along the rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute

from ...dialects import kernel, scalar
from ...dialects.kernel import WARP
from . import tracing
from .evaluator import Evaluator, Lanes, Point
from .tracing import Launch, Memory, Template, Value, ceil_div, emit, lesser, raw, when


@dataclass(frozen=True)
class _Chunk:
    """One vector of a row. Past the row's end it repeats the last vector, so loads need no branch."""

    point: Point
    inside: Value


class LoopTemplate(Template):
    def __init__(self, op: kernel.LoopOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op
        self.reduces = op.reduces
        self.rows_per_block = op.threads // op.row_threads
        self.span = op.row_threads * op.unroll * op.lanes
        """How many columns a row's threads cover at a time."""

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        rows, columns = sizes[:2]
        blocks = ceil_div(rows, self.rows_per_block) if self.reduces else ceil_div(columns, self.span)
        return Launch(blocks, self.op.threads)

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        self.await_previous_kernel()
        thread = _RowThread(self, Evaluator(self.op, self.op.block, addresses, sizes), *sizes[:2])
        for reduction in thread.body.reductions:
            thread.reduce(reduction)
        thread.store()


class _RowThread:
    def __init__(self, template: LoopTemplate, body: Evaluator, rows: Int64, columns: Int64) -> None:
        op = self.op = template.op
        self.template, self.body, self.columns = template, body, columns
        self.thread, block = Int32(cute.arch.thread_idx()[0]), Int64(cute.arch.block_idx()[0])
        if op.across:
            self.part, self.row_in_block = tracing.divide(self.thread, template.rows_per_block)
        else:
            self.row_in_block, self.part = tracing.divide(self.thread, op.row_threads)
        row = (
            block * template.rows_per_block + Int64(self.row_in_block) if template.reduces else Int64(self.row_in_block)
        )
        self.row_inside, self.row = row < rows, raw(lesser(row, rows - 1))
        self.held = self._chunks(Int64(0) if template.reduces else block * template.span)
        self.holds_all = op.resident or not template.reduces

    def _chunks(self, start: Int64, whole: bool = False) -> list[_Chunk]:
        """`whole` says that the row does not end among them, which spares every vector its bounds check."""
        op, chunks = self.op, list[_Chunk]()
        own = start + Int64(self.part * op.lanes)
        for first in (own + step * op.row_threads * op.lanes for step in range(op.unroll)):
            lanes = Lanes(raw(first if whole else lesser(first, self.columns - op.lanes)), op.lanes)
            chunks.append(_Chunk(Point((self.row, lanes)), cutlass.Boolean(True) if whole else first < self.columns))
        return chunks

    def _sweep(self, state: list[Value], visit: Callable[..., list[Value]]) -> list[Value]:
        """`state = visit(chunks, *state)` over this thread's part of the row."""
        if self.holds_all:
            return visit(self.held, *state)
        span = self.template.span

        def spans(start: Value, stop: Int64, state: list[Value], whole: bool) -> list[Value]:
            with self.body.scope():
                return tracing.loop(start, stop, span, state, lambda at, *held: visit(self._chunks(at, whole), *held))

        last = tracing.quotient(self.columns, span) * span
        return spans(last, self.columns, spans(0, last, state, whole=True), whole=False)

    def reduce(self, op: scalar.ReduceOp) -> None:
        kind = tracing.scalar_type(str(op.result.type))
        identity = tracing.constant(_identity(op.combine, kind.width), kind)

        def combine(left: Value, right: Value) -> Value:
            return emit(f"arith.{op.combine}", kind, left, right)

        def visit(chunks: list[_Chunk], total: Value) -> list[Value]:
            vectors = [tracing.splat(self.body.value(op.operands[0], chunk.point), self.op.lanes) for chunk in chunks]
            parts = [
                tracing.select(c.inside, _tree(combine, tracing.unpack(v)), identity)
                for c, v in zip(chunks, vectors, strict=True)
            ]
            return [combine(total, _tree(combine, parts))]

        (total,) = self._sweep([identity], visit)
        self.body.assign(op.result, self.held[0].point, self._across_threads(total, combine))

    def _across_threads(self, total: Value, combine: Callable[[Value, Value], Value]) -> Value:
        op = self.op
        shuffled = 1 if op.across else min(op.row_threads, WARP)
        for distance in (1 << bit for bit in range(shuffled.bit_length() - 1)):
            total = combine(total, raw(cute.arch.shuffle_sync_bfly(cutlass.as_numeric(total), distance)))
        partials = op.row_threads // shuffled
        if partials == 1:
            return total
        rows = self.template.rows_per_block
        exchange = Memory.shared(total.type, partials * rows)  # one for each reduction, so that one barrier is enough
        group, member = tracing.divide(self.part, shuffled)
        with when(member == 0):
            exchange.store(group * rows + self.row_in_block, total)
        cute.arch.sync_threads()
        return _tree(combine, [exchange.load(self.row_in_block + group * rows) for group in range(partials)])

    def store(self) -> None:
        body = self.body
        per_row = [op for op in body.stores if self.template.reduces and 1 not in body.needs[op.operands[0]]]
        for op in per_row:
            prepared = body.prepare_store(op, self.held[0].point.first_lane)
            with when(self.row_inside & (self.part == 0)):
                body.store(op, *prepared, lanes=1)
        stores = [op for op in body.stores if op not in per_row]

        def visit(chunks: list[_Chunk]) -> list[Value]:
            prepared = [[body.prepare_store(op, chunk.point) for op in stores] for chunk in chunks]
            for chunk, outcomes in zip(chunks, prepared, strict=True):
                with when(self.row_inside & chunk.inside):
                    for op, outcome in zip(stores, outcomes, strict=True):
                        body.store(op, *outcome, lanes=self.op.lanes)
            return []

        if stores:
            self._sweep([], visit)


def _identity(combine: str, bits: int) -> float:
    limits = {"maximumf": -math.inf, "minimumf": math.inf, "maxsi": -(2 ** (bits - 1)), "minsi": 2 ** (bits - 1) - 1}
    return limits.get(combine, 1 if combine.startswith("mul") else 0)


def _tree(combine: Callable[[Value, Value], Value], values: list[Value]) -> Value:
    half = len(values) // 2
    return (
        reduce(combine, values)
        if len(values) <= 2
        else combine(_tree(combine, values[:half]), _tree(combine, values[half:]))
    )
