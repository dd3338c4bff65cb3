"""The GEMM epilogue of every family. It assumes no thread layout, only that a warp holds whole slabs of the tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute

from ...dialects import kernel, scalar
from . import tracing
from .evaluator import Evaluator, Lanes, Point
from .fragments import Run, Share, Slab
from .schedulers import Tile
from .staging import Staging
from .tracing import Memory, Value, lesser, raw, when


def amax_buffers(op: kernel.GemmOp) -> list[int]:
    return [inner.buffer for inner in op.block.ops if isinstance(inner, scalar.StoreOp) and inner.combine == "amax"]


@dataclass(frozen=True)
class Element:
    """A run's points, which the body evaluates together."""

    row: int
    """Which of the thread's."""
    column: int
    """Within the tile, counted from the thread's own first column."""
    indices: tuple[Value, ...]
    row_inside: Value
    column_inside: Value


class _Largest:
    """A thread's running amax. Floats that are not negative have the order of their bits, with NaN above all."""

    def __init__(self) -> None:
        self.bits = raw(Int32(0))

    def take(self, value: Value, inside: Value) -> None:
        larger = self.bits
        for lane in tracing.unpack(value):
            larger = tracing.emit("arith.maxui", larger.type, larger, tracing.emit("arith.bitcast", larger.type, lane))
        self.bits = tracing.select(inside, larger, self.bits)

    def merge_into(self, memory: Memory) -> None:
        bits = tracing.ptx("redux.sync.max.u32 $0, $1, 0xffffffff;", "=r,r", self.bits.type, self.bits, in_place=True)
        with when(Int32(cute.arch.lane_idx()) == 0):
            memory.atomic_max(0, bits)


def rows_of(share: Share, tile: Tile) -> list[tuple[Value, Value]]:
    """Each of a thread's rows, held inside the matrix or the group, and whether it was."""
    rows = (tile.top + row for row in share.rows)
    return [(raw(Int64(lesser(row, tile.bottom - 1))), row < tile.bottom) for row in rows]


class Epilogue:
    """One warp's work on one tile. Making it starts the first side loads, so make it before the main loop.

    Points past the matrix's edge repeat its last row or column, so loads need no branch. A `whole` tile is known to
    have all its columns.
    """

    def __init__(self, body: Evaluator, share: Share, tile: Tile, spare_registers: int, whole: bool = False) -> None:
        self.op, self.body, self.share, self.tile, self.whole = share.op, body, share, tile, whole
        self._batch, self._rows = raw(Int64(tile.batch)), rows_of(share, tile)
        self._first_column = tile.left + share.left + share.first_column
        self._columns: dict[int, tuple[Lanes, Value]] = {}
        self.elements = [[self._element(slab, run) for run in slab.runs] for slab in share.slabs]
        per_row = self.op.reduced_values()
        loads = (load.result for load in body.loads if not per_row.issuperset([*_readers(load.result)]))
        self._side_loads = [value for value in loads if value not in per_row and max((0, *body.needs[value])) < 3]
        per_slab = sum(self._registers(value) for value in self._side_loads)
        self._ahead = max(spare_registers // max(per_slab, 1), 1)
        for number in range(self._ahead):
            self._preload(number)

    def _registers(self, loaded: Any) -> int:
        needs = self.body.needs[loaded]
        distinct = {tuple(id(e.indices[position]) for position in needs) for e in self.elements[0]}
        return len(distinct) * max(self.op.lanes * self.op.buffers[loaded.owner.buffer].bytes // 4, 1)

    def _element(self, slab: Slab, run: Run) -> Element:
        own, lanes, n = slab.left + run.column, self.op.lanes, Int32(self.body.sizes[2])
        if own not in self._columns and self.whole:  # so that each load has a constant offset from one address
            self._columns[own] = Lanes(raw(Int64(self._first_column) + own), lanes), cutlass.Boolean(True)
        elif own not in self._columns:
            column = self._first_column + own
            self._columns[own] = Lanes(raw(Int64(lesser(column, n - lanes))), lanes), column < n
        (row, row_inside), (columns, column_inside) = self._rows[run.row], self._columns[own]
        return Element(run.row, own, (self._batch, row, columns), row_inside, column_inside)

    def _preload(self, number: int) -> None:
        for element in self.elements[number] if number < len(self.elements) else ():
            for value in self._side_loads:
                self.body.value(value, Point(element.indices))

    def run(
        self,
        staging: Staging,
        sum_in: Callable[[int], Value],
        reduce: Callable[[Sequence[Element], Sequence[Point]], None] = lambda *_: None,
    ) -> None:
        """`sum_in` reads a register of the `Share`."""
        op, body, per_row = self.op, self.body, self.op.reduced_values()
        largest = {store: _Largest() for store in body.stores if store.combine == "amax"}
        stores = [store for store in body.stores if store not in largest and per_row.isdisjoint(store.operands)]
        for number, (slab, elements) in enumerate(zip(self.share.slabs, self.elements, strict=True)):
            points = [
                Point((*element.indices, *(tracing.pack([*map(sum_in, held)]) for held in run.registers)))
                for element, run in zip(elements, slab.runs, strict=True)
            ]
            reduce(elements, points)
            for store, so_far in largest.items():
                for element, point in zip(elements, points, strict=True):
                    so_far.take(body.value(store.operands[1], point), element.row_inside & element.column_inside)
            for buffer, yielded in zip(op.tiled, body.yielded, strict=True):
                staging.store(buffer, slab, [tracing.splat(body.value(yielded, point), op.lanes) for point in points])
            prepared = [[body.prepare_store(store, point) for store in stores] for point in points]
            for element, outcomes in zip(elements, prepared, strict=True) if stores else ():
                with when(element.row_inside & element.column_inside):
                    for store, outcome in zip(stores, outcomes, strict=True):
                        body.store(store, *outcome, lanes=op.lanes)
            self._preload(number + self._ahead)
        for store, so_far in largest.items():
            so_far.merge_into(body.memory[store.buffer])


def _readers(value: Any) -> list[Any]:
    """What is made of a value. A store or a yield stands for itself."""
    return [result for use in value.uses for result in use.operation.results or [use.operation]]
