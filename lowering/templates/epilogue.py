"""The GEMM epilogue of every family. It assumes no thread layout, only that a warp holds whole slabs of the tile.

A warp evaluates the body on its accumulators, writes a slab to its own staging buffer and sends it off by TMA, so no
warp waits for another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ...dialects import kernel, scalar
from ...dialects.tilings import SLAB_BYTES
from . import tracing
from .evaluator import Evaluator, Lanes, Point
from .tiles import BITS, Tile, matrices, shared_tensor, swizzle, swizzled
from .tracing import SHARED, Memory, Value, lesser, raw, when

SLAB_ROWS = 16
_ROWS_IN_FLIGHT = 8


@dataclass(frozen=True)
class Run:
    """Accumulators of one thread that are neighbours in a row, at (row, column) of their slab."""

    row: Int32
    column: Int32
    accumulators: tuple[int, ...]


@dataclass(frozen=True)
class Slab:
    """A piece of the tile that one warp holds. Its runs count accumulators within its own `registers`."""

    top: Value
    left: Value
    runs: tuple[Run, ...]
    registers: range


def slab_columns(op: kernel.GemmOp) -> int:
    return 64 if op.tiling.warp_columns % 64 == 0 and all(op.buffers[buffer].bytes <= 2 for buffer in op.tiled) else 32


def amax_buffers(op: kernel.GemmOp) -> list[int]:
    return [inner.buffer for inner in op.block.ops if isinstance(inner, scalar.StoreOp) and inner.combine == "amax"]


def _staging_layout(op: kernel.GemmOp, buffer: int) -> Any:
    return swizzled(BITS[op.buffers[buffer].bytes], (SLAB_ROWS, slab_columns(op), 1), first_fast=False)


def _strides(op: kernel.GemmOp, sizes: Sequence[Int64], buffer: int) -> tuple[Int64, Int64]:
    first = len(op.leading_sizes) + 2 * op.tiled.index(buffer)
    return sizes[first], sizes[first + 1]


def _by_tma(op: kernel.GemmOp) -> list[int]:
    return [buffer for buffer in op.tiled if buffer not in op.unaligned]


def describe_results(op: kernel.GemmOp, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> list[tuple[Any, Any]]:
    """On the host: an atom and its tensor for each result that TMA stores."""
    batch, m, n = sizes[:3]
    store, slab = cpasync.CopyBulkTensorTileS2GOp(), (SLAB_ROWS, slab_columns(op))
    described: list[tuple[Any, Any]] = []
    for buffer in _by_tma(op):
        element = BITS[op.buffers[buffer].bytes]
        tensor = matrices(element, addresses[buffer], (m, n, batch), _strides(op, sizes, buffer), first_fast=False)
        staging = cute.slice_(_staging_layout(op, buffer), (None, None, 0))
        atom, tiles = cpasync.make_tiled_tma_atom(store, tensor, staging, slab)
        described.append((atom, tiles))
    return described


class _Staging:
    """One slab in shared memory, under TMA's swizzle."""

    def __init__(self, pointer: Any, kind: Any, columns: int) -> None:
        self.pointer, self.size = pointer, tracing.byte_width(kind)
        self.memory, self.row_bytes = Memory.at(Int32(pointer.toint()), kind, SHARED), columns * self.size

    def offset(self, row: Value, column: Int32) -> Int32:
        return swizzle(row * self.row_bytes, column * self.size, self.row_bytes) >> (self.size // 2)


@dataclass(frozen=True)
class _Element:
    """Lanes of a run that the body evaluates together."""

    point: Point
    inside: Value
    row: Int32
    column: Int32
    accumulators: tuple[int, ...]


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


class Epilogue:
    """One warp's work on one tile. Making it starts the first side loads, so make it before the main loop."""

    def __init__(
        self, op: kernel.GemmOp, body: Evaluator, tile: Tile, slabs: Sequence[Slab], spare_registers: int
    ) -> None:
        self.op, self.body, self.tile, self.slabs = op, body, tile, slabs
        self.width = slab_columns(op)
        self._batch = raw(Int64(tile.batch))
        self._rows: dict[tuple[int, int], tuple[Value, Value]] = {}
        self._columns: dict[tuple[int, int, int], tuple[Lanes, Value]] = {}
        self.elements = [[e for run in slab.runs for e in self._split(slab, run)] for slab in slabs]
        self._side_loads = [load.result for load in body.loads if 3 not in body.needs[load.result]]
        per_slab = sum(self._registers(value) for value in self._side_loads)
        self._ahead = max(spare_registers // max(per_slab, 1), 1)
        for number in range(self._ahead):
            self._preload(number)

    def _registers(self, loaded: Any) -> int:
        needs = self.body.needs[loaded]
        distinct = {tuple(id(e.point.arguments[position]) for position in needs) for e in self.elements[0]}
        return len(distinct) * max(self.op.lanes * self.op.buffers[loaded.owner.buffer].bytes // 4, 1)

    def _split(self, slab: Slab, run: Run) -> list[_Element]:
        """Points past the matrix's edge repeat its last row or column, so loads need no branch."""
        op, tile, (_, m, n) = self.op, self.tile, self.body.sizes[:3]
        row_key = (id(slab.top), id(run.row))
        if row_key not in self._rows:
            row = tile.m * op.tile_m + slab.top + run.row
            self._rows[row_key] = raw(Int64(lesser(row, Int32(m) - 1))), row < Int32(m)
        row, row_inside = self._rows[row_key]
        elements: list[_Element] = []
        for start in range(0, len(run.accumulators), op.lanes):
            key = (id(slab.left), id(run.column), start)
            if key not in self._columns:
                column = tile.n * op.tile_n + run.column + (slab.left + start)
                self._columns[key] = Lanes(raw(Int64(lesser(column, Int32(n) - op.lanes))), op.lanes), column < Int32(n)
            lanes, column_inside = self._columns[key]
            point, held = Point((self._batch, row, lanes, None)), run.accumulators[start : start + op.lanes]
            elements.append(_Element(point, row_inside & column_inside, run.row, run.column + start, held))
        return elements

    def _preload(self, number: int) -> None:
        for element in self.elements[number] if number < len(self.slabs) else ():
            for value in self._side_loads:
                self.body.value(value, element.point)

    def run(self, sums_of: Callable[[Slab], Sequence[Value]], results: Sequence[tuple[Any, Any]], staging: Any) -> None:
        """`staging` is this warp's own `op.slabs * SLAB_BYTES`."""
        op, body = self.op, self.body
        size = SLAB_ROWS * self.width * max((op.buffers[buffer].bytes for buffer in op.tiled), default=2)
        used, buffers = 0, op.slabs * SLAB_BYTES // size
        largest = {store: _Largest() for store in body.stores if store.combine == "amax"}
        stores = [store for store in body.stores if store not in largest]
        for number, (slab, elements) in enumerate(zip(self.slabs, self.elements, strict=True)):
            sums = sums_of(slab)
            points = [
                Point((*e.point.arguments[:3], tracing.pack([sums[i] for i in e.accumulators]))) for e in elements
            ]
            for store, so_far in largest.items():
                for element, point in zip(elements, points, strict=True):
                    so_far.take(body.value(store.operands[1], point), element.inside)
            for buffer, yielded in zip(op.tiled, body.yielded, strict=True):
                values = [tracing.splat(body.value(yielded, point), op.lanes) for point in points]
                if used == 0 or used >= buffers:  # the first wait covers the last tile's stores, which are long done
                    cute.arch.cp_async_bulk_wait_group(buffers - 1 if used else 0, read=True)
                    cute.arch.sync_warp()
                staged = _Staging(staging + used % buffers * size, tracing.element_type(values[0]), self.width)
                for element, value in zip(elements, values, strict=True):
                    staged.memory.store(staged.offset(element.row, element.column), value)
                if buffer in op.unaligned:
                    self._copy_out(buffer, staged, slab)
                else:
                    self._send(buffer, results[_by_tma(op).index(buffer)], staged, slab)
                cute.arch.cp_async_bulk_commit_group()  # an empty group too, since the waits above count groups
                used += 1
            prepared = [[body.prepare_store(store, point) for store in stores] for point in points]
            for element, outcomes in zip(elements, prepared, strict=True) if stores else ():
                with when(element.inside):
                    for store, outcome in zip(stores, outcomes, strict=True):
                        body.store(store, *outcome, lanes=op.lanes)
            self._preload(number + self._ahead)
        for store, so_far in largest.items():
            so_far.merge_into(body.memory[store.buffer])

    def _send(self, buffer: int, result: tuple[Any, Any], staged: _Staging, slab: Slab) -> None:
        op, (atom, tensor) = self.op, result
        cute.arch.fence_proxy("async.shared", space="cta")
        cute.arch.sync_warp()
        source = shared_tensor(staged.pointer, BITS[staged.size], _staging_layout(op, buffer))
        slabs = cute.local_tile(tensor, (SLAB_ROWS, self.width), (None, None, None))
        grouped = (cute.group_modes(each, 0, 2) for each in (source, slabs))
        shared, tiles = cpasync.tma_partition(atom, 0, cute.make_layout(1), *grouped)
        row = self.tile.m * (op.tile_m // SLAB_ROWS) + tracing.quotient(Int32(slab.top), SLAB_ROWS)
        column = self.tile.n * (op.tile_n // self.width) + tracing.quotient(Int32(slab.left), self.width)
        cute.copy(atom, shared[None, 0], tiles[None, row, column, self.tile.batch])

    def _copy_out(self, buffer: int, staged: _Staging, slab: Slab) -> None:
        """Neighbouring threads write neighbouring elements, which the accumulators' own order would not."""
        op, tile, sizes = self.op, self.tile, self.body.sizes
        row_stride, batch_stride = _strides(op, sizes, buffer)
        top = tile.m * op.tile_m + slab.top
        cute.arch.sync_warp()
        for start in range(0, self.width, kernel.WARP):
            in_slab = Int32(cute.arch.lane_idx()) + start
            column = tile.n * op.tile_n + slab.left + in_slab
            rows = Int32(tracing.select(column < Int32(sizes[2]), Int32(sizes[1]) - top, Int32(0)))
            first = Int64(tile.batch) * batch_stride + Int64(top) * row_stride + Int64(column)
            for some in (range(row, row + _ROWS_IN_FLIGHT) for row in range(0, SLAB_ROWS, _ROWS_IN_FLIGHT)):
                for row, value in [(row, staged.memory.load(staged.offset(row, in_slab))) for row in some]:
                    with when(rows > row):
                        self.body.memory[buffer].store(first + row_stride * row, value)


def finish_stores() -> None:
    """Shared memory must outlive the stores that read it."""
    cute.arch.cp_async_bulk_wait_group(0, read=True)
