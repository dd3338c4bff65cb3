"""How a GEMM's results leave: a warp writes a slab to its own buffer and sends it off, so no warp waits for another."""

from collections.abc import Sequence
from typing import Any

from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ...dialects import kernel
from ...dialects.kernel import WARP
from ...dialects.tensor import VECTOR_BYTES
from ...dialects.tilings import SLAB_BYTES, SLAB_ROWS
from . import tracing
from .evaluator import Evaluator
from .fragments import Share, Slab, slab_columns
from .schedulers import Tile
from .tiles import BITS, matrices, shared_tensor, swizzle, swizzled
from .tracing import SHARED, Memory, Value, when

_LOADS_IN_FLIGHT = 8


def _layout(op: kernel.GemmOp, buffer: int) -> Any:
    return swizzled(BITS[op.buffers[buffer].bytes], (SLAB_ROWS, slab_columns(op), 1), buffer in op.turned)


def _by_tma(op: kernel.GemmOp) -> list[int]:
    return [buffer for buffer in op.tiled if buffer not in op.unaligned]


def describe_results(op: kernel.GemmOp, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> list[tuple[Any, Any]]:
    """On the host: an atom and its tensor for each result that TMA stores."""
    batch, m, n = sizes[:3]
    store, slab = cpasync.CopyBulkTensorTileS2GOp(), (SLAB_ROWS, slab_columns(op))
    described: list[tuple[Any, Any]] = []
    for buffer in _by_tma(op):
        element = BITS[op.buffers[buffer].bytes]
        tensor = matrices(element, addresses[buffer], (m, n, batch), sizes[op.strides_of(buffer)], buffer in op.turned)
        staging = cute.slice_(_layout(op, buffer), (None, None, 0))
        atom, tiles = cpasync.make_tiled_tma_atom(store, tensor, staging, slab)
        described.append((atom, tiles))
    return described


class _Staged:
    """One slab in shared memory, under TMA's swizzle."""

    def __init__(self, pointer: Any, kind: Any, columns: int, turned: bool) -> None:
        self.pointer, self.size, self.turned = pointer, tracing.byte_width(kind), turned
        self.memory = Memory.at(Int32(pointer.toint()), kind, SHARED)
        self.line_bytes = (SLAB_ROWS if turned else columns) * self.size

    def offset(self, row: Value, column: Value) -> Int32:
        line, within = (column, row) if self.turned else (row, column)
        return swizzle(line * self.line_bytes, within * self.size, self.line_bytes) >> (self.size // 2)

    def store(self, row: Int32, column: Int32, value: Value) -> None:
        for lane, part in enumerate(tracing.unpack(value) if self.turned else [value]):
            self.memory.store(self.offset(row, column + lane), part)


class Staging:
    """One warp's stores of one tile. `pointer` is its own `op.slabs * SLAB_BYTES`."""

    def __init__(
        self, body: Evaluator, share: Share, tile: Tile, results: Sequence[tuple[Any, Any]], pointer: Any
    ) -> None:
        op = self.op = share.op
        self.body, self.share, self.tile, self.results, self.pointer = body, share, tile, results, pointer
        self.width, self.used = slab_columns(op), 0
        self.size = SLAB_ROWS * self.width * max((op.buffers[buffer].bytes for buffer in op.tiled), default=2)

    def store(self, buffer: int, slab: Slab, values: Sequence[Value]) -> None:
        """A value for each run."""
        op, share, buffers = self.op, self.share, self.op.slabs * SLAB_BYTES // self.size
        if self.used == 0 or self.used >= buffers:  # the first wait covers the last tile's stores, which are long done
            cute.arch.cp_async_bulk_wait_group(buffers - 1 if self.used else 0, read=True)
            cute.arch.sync_warp()
        pointer = self.pointer + self.used % buffers * self.size
        staged = _Staged(pointer, tracing.element_type(values[0]), self.width, buffer in op.turned)
        for run, value in zip(slab.runs, values, strict=True):
            staged.store(share.rows_in_slab[run.row], share.first_column + run.column, value)
        corner = self.tile.top + slab.top, self.tile.left + share.left + slab.left
        if buffer in op.unaligned:
            self._copy_out(buffer, staged, *corner, lanes=1)
        elif op.groups:  # the rows past a group's end belong to another tile
            tracing.either(
                corner[0] + SLAB_ROWS <= self.tile.bottom,
                lambda: self._send(buffer, staged, *corner),
                lambda: self._copy_out(buffer, staged, *corner, lanes=VECTOR_BYTES // staged.size),
            )
        else:
            self._send(buffer, staged, *corner)
        cute.arch.cp_async_bulk_commit_group()  # an empty group too, since the waits above count groups
        self.used += 1

    def _send(self, buffer: int, staged: _Staged, top: Int32, left: Int32) -> None:
        atom, tensor = self.results[_by_tma(self.op).index(buffer)]
        cute.arch.fence_proxy("async.shared", space="cta")
        cute.arch.sync_warp()
        source = shared_tensor(staged.pointer, BITS[staged.size], _layout(self.op, buffer))
        moved = cute.domain_offset((top, left, self.tile.batch), tensor)
        slabs = cute.local_tile(moved, (SLAB_ROWS, self.width), (0, 0, None))
        grouped = (cute.group_modes(each, 0, 2) for each in (source, slabs))
        shared, tiles = cpasync.tma_partition(atom, 0, cute.make_layout(1), *grouped)
        cute.copy(atom, shared[None, 0], tiles[None, 0])

    def _copy_out(self, buffer: int, staged: _Staged, top: Int32, left: Int32, lanes: int) -> None:
        """Neighbouring threads write neighbouring elements, which the accumulators' own order would not."""
        sizes, per_row = self.body.sizes, min(self.width // lanes, WARP)
        (row_stride, batch_stride), rows_at_once = sizes[self.op.strides_of(buffer)], WARP // per_row
        own_row, own_column = tracing.divide(Int32(cute.arch.lane_idx()), per_row)
        own_row, rows = own_row if rows_at_once > 1 else 0, range(0, SLAB_ROWS, rows_at_once)
        cute.arch.sync_warp()
        for in_slab in (own_column * lanes + start for start in range(0, self.width, per_row * lanes)):
            column, first_row = left + in_slab, top + own_row
            count = Int32(tracing.select(column < Int32(sizes[2]), self.tile.bottom - first_row, Int32(0)))
            first = Int64(self.tile.batch) * batch_stride + Int64(first_row) * row_stride + Int64(column)
            for some in (rows[start : start + _LOADS_IN_FLIGHT] for start in range(0, len(rows), _LOADS_IN_FLIGHT)):
                values = [staged.memory.load(staged.offset(own_row + row, in_slab), lanes) for row in some]
                for row, value in zip(some, values, strict=True):
                    with when(count > row):
                        self.body.memory[buffer].store(first + row_stride * row, value)


def finish_stores() -> None:
    """Shared memory must outlive the stores that read it."""
    cute.arch.cp_async_bulk_wait_group(0, read=True)
