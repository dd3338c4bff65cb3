"""Keeps part of a row in shared memory between sweeps. A thread reads only what it put there itself."""

from collections.abc import Iterator

import cutlass
from cutlass import Int32, cute

from ...dialects import kernel, scalar
from ...dialects.tensor import VECTOR_BYTES
from .evaluator import Evaluator
from .loop_chunks import Chunk, load_for_all_rows
from .streaming import evict_first_if
from .tracing import Memory, Value, byte_width, llvm, pack, ptx, scalar_type, splat, unpack

_SMALLEST_COPY = 4


def staged_bytes(op: kernel.LoopOp) -> int:
    point = sum(op.buffers[load.buffer].bytes for load in op.sweeps.repeated_loads(op.row_lanes))
    return point * _staged_points(op)


def _staged_points(op: kernel.LoopOp) -> int:
    return op.staged * op.threads * op.lanes * op.row_lanes


class Stage:
    """A slot holds one chunk of every thread, in pieces of up to 16 bytes."""

    def __init__(self, op: kernel.LoopOp, body: Evaluator, thread: Int32) -> None:
        self.op, self.body, self.thread, self.sweeps = op, body, thread, op.sweeps
        self.elements = op.lanes * op.row_lanes
        self.loads = self.sweeps.repeated_loads(op.row_lanes)
        self.regions: dict[scalar.LoadOp, Memory] = {}
        free = cute.arch.get_dyn_smem(cutlass.Int8, alignment=VECTOR_BYTES).llvm_ptr
        for load in self.loads:
            self.regions[load] = Memory(free, body.memory[load.buffer].kind)
            free = self.regions[load].address(_staged_points(op))

    def fill(self, chunks: list[Chunk], first_slot: Int32) -> None:
        """Vectors are copied without passing through registers, and are there after `await_copies`."""
        load_for_all_rows(self.body, self.sweeps.loads_of(self.loads), chunks)
        for load, region in self.regions.items():
            is_vector = "vector" in (load.access, load.row_access)
            for slot, chunk in enumerate(chunks):
                pieces, point = self._pieces(region, first_slot + slot), chunk.points[0]
                if is_vector and self.elements * byte_width(region.kind) >= _SMALLEST_COPY:
                    offset = self.body.value(load.operands[0], point.first_lane)
                    source = Memory(self.body.memory[load.buffer].address(offset), region.kind)
                    for place, first, count in pieces:
                        size, is_streamed = count * byte_width(region.kind), load.buffer in self.op.streamed
                        _copy(region.address(place), source.address(first), size, is_streamed)
                else:
                    by_row = [splat(self.body.value(load.result, point), chunk.lanes) for point in chunk.points]
                    elements = [element for row in by_row for element in unpack(row)]
                    for place, first, count in pieces:
                        region.store(place, pack(elements[first : first + count]))

    def await_copies(self) -> None:
        ptx("cp.async.wait_all;", "~{memory}", None)

    def recall(self, chunks: list[Chunk], first_slot: Int32) -> None:
        for load, region in self.regions.items():
            for slot, chunk in enumerate(chunks):
                pieces = (region.load(place, count) for place, _, count in self._pieces(region, first_slot + slot))
                elements = [element for piece in pieces for element in unpack(piece)]
                chunk.assign(self.body, load, elements if self.op.row_lanes > 1 else [pack(elements)])

    def _pieces(self, region: Memory, slot: Int32) -> Iterator[tuple[Int32, int, int]]:
        """Where each lies in the region, and its first element in the chunk, and how many it has."""
        count = min(self.elements, VECTOR_BYTES // byte_width(region.kind))
        for first in range(0, self.elements, count):
            yield (slot * self.elements + first) * self.op.threads + self.thread * count, first, count


def _copy(shared: Value, source: Value, size: int, is_streamed: bool) -> None:
    operands = [llvm.ptrtoint(scalar_type("i32"), shared), llvm.ptrtoint(scalar_type("i64"), source)]
    name = f"cp.async.{'cg' if size == VECTOR_BYTES else 'ca'}.shared.global"
    if is_streamed:
        ptx(f"{name}.L2::cache_hint [$0], [$1], {size}, $2;", "r,l,l", None, *operands, evict_first_if())
    else:
        ptx(f"{name} [$0], [$1], {size};", "r,l", None, *operands)
