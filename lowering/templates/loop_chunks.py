"""What one thread of the loop template computes at once, and the accesses that serve several of its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...dialects import scalar
from .evaluator import Evaluator, Lanes, Point
from .tracing import Value, pack, raw, splat, unpack

Outcome = tuple[Value, Value]
"""The offset and the value of a store."""


@dataclass(frozen=True)
class Chunk:
    """One vector in each of a thread's rows. Past the rows' end it repeats the last vector, so loads need no branch."""

    points: list[Point]
    lanes: int
    inside: Value
    loaded: set[scalar.LoadOp] = field(default_factory=set[scalar.LoadOp])

    @staticmethod
    def at(rows: Sequence[Value], column: Value, lanes: int, inside: Value) -> "Chunk":
        columns = Lanes(raw(column), lanes)
        return Chunk([Point((row, columns)) for row in rows], lanes, inside)

    def assign(self, body: Evaluator, load: scalar.LoadOp, by_row: Sequence[Value]) -> None:
        self.loaded.add(load)
        for point, value in zip(self.points, by_row, strict=True):
            body.assign(load.result, point, value)


def load_for_all_rows(body: Evaluator, loads: Iterable[scalar.LoadOp], chunks: Sequence[Chunk]) -> None:
    """Makes the loads that rows share. All chunks get their offsets first, so that no index check parts their loads."""
    for load in (load for load in loads if load.row_access != "lanes"):
        waiting = [chunk for chunk in chunks if load not in chunk.loaded]
        firsts = [chunk.points[0] if load.access == "lanes" else chunk.points[0].first_lane for chunk in waiting]
        for chunk, offsets in zip(waiting, [body.value(load.operands[0], first) for first in firsts], strict=True):
            rows = len(chunk.points)
            if load.row_access == "uniform":
                chunk.assign(body, load, [body.value(load.result, chunk.points[0])] * rows)
            else:
                by_column = [body.memory[load.buffer].load(offset, rows) for offset in unpack(offsets)]
                chunk.assign(body, load, _transposed(by_column))


def prepare_stores(body: Evaluator, op: scalar.StoreOp, chunk: Chunk) -> list[Outcome]:
    """One for each row, or for each column if the vectors in memory run across the rows."""
    if op.row_access != "vector":
        return [body.prepare_store(op, point) for point in chunk.points]
    offsets = unpack(body.value(op.operands[0], chunk.points[0]))
    by_row = [splat(body.value(op.operands[1], point), len(offsets)) for point in chunk.points]
    return list(zip(offsets, _transposed(by_row), strict=True))


def store(body: Evaluator, op: scalar.StoreOp, outcomes: Sequence[Outcome], lanes: int) -> None:
    for offset, value in outcomes:
        if op.row_access == "vector":
            body.memory[op.buffer].store(offset, value)
        else:
            body.store(op, offset, value, lanes)


def _transposed(vectors: Sequence[Value]) -> list[Value]:
    return [pack(elements) for elements in zip(*map(unpack, vectors), strict=True)]
