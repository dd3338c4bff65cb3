"""How TMA reads the queries, keys and values: as (column, head, row, batch), one swizzled panel at a time.

A `clipped` tensor has no batch axis but one in steps of 16 bytes, and only one box of rows, which starts before the
tensor. A load moves that box until it ends with the sequence, and so gets zeros for all rows past the end. For those
TMA still reads the map's base address, so that must be the tensor's own. A fifth axis goes back from there, by an
offset just below 2**64.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ...dialects import kernel
from ...dialects.kernel.attention import STEP_BACK
from ...dialects.kernel.chain import GROUP_ROWS
from ...dialects.tensor import VECTOR_BYTES
from .chain_products import Factor
from .tiles import ELEMENTS, descriptor_address
from .tracing import Value, choose, greater, lesser, ptx, quotient, select

_MOST_STEPS = 2**31 - 1
_TURNS = STEP_BACK // VECTOR_BYTES
"""The coordinate on the fifth axis."""


@dataclass(frozen=True)
class Matrix:
    buffer: int
    factor: Factor
    heads: int
    rows: int
    """Of one box."""
    extents: tuple[Value, Value, Value, Value]
    strides: Sequence[Int64]
    """Between batch entries, heads and rows. The first two may be 0."""
    clipped: bool
    family: str

    @property
    def box_bytes(self) -> int:
        """Of all panels."""
        return self.heads * self.rows * self.factor.stage_bytes // self.factor.lines

    @property
    def _box_span(self) -> Int64:
        return self.strides[2] * (self.rows * self.factor.dtype.bytes)

    @property
    def _slack(self) -> Int64:
        """The bytes by which the fifth axis goes back further than one box."""
        return Int64(-self._box_span) & (STEP_BACK - 1)

    def describe(self, addresses: Sequence[Int64]) -> tuple[Any, Any]:
        (columns, heads, rows, batch), size = map(Int32, self.extents), self.factor.dtype.bytes
        between, across, down = self.strides
        address, per_vector = addresses[self.buffer], VECTOR_BYTES // size
        if self.clipped:
            rows, batch, between = Int32(self.rows), Int32(_MOST_STEPS), Int64(per_vector)
        shape = (columns, choose(across == 0, 1, heads), rows, choose(between == 0, 1, batch))
        strides = [Int64(select(s == 0, down, s)) for s in (across, down, between)]
        box = (self.factor.panel_bytes // size, self.heads, self.rows, 1)
        if self.clipped:
            shape, box = (*shape, Int32(_TURNS + 1)), (*box, 1)
            strides.append(2**64 // _TURNS // size - quotient(self._box_span + self._slack, _TURNS * size))
        strides = [cute.assume(stride, divby=per_vector) for stride in strides]
        pointer = cute.make_ptr(ELEMENTS[self.factor.dtype], address, cutlass.AddressSpace.gmem, assumed_align=16)
        tensor = cute.make_tensor(pointer, cute.make_layout(shape, stride=(1, *strides)))
        panel = cute.make_composed_layout(self.factor.layout().inner, 0, cute.make_layout(box))
        return cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), tensor, panel, box)

    def corner(self, batch: Int32, head: Int32, row: Int32) -> list[Int32]:
        return [choose(self.strides[1] == 0, 0, head), row, choose(self.strides[0] == 0, 0, batch)]

    def clipped_corner(self, offset: Int64, head: Int32, remaining: Int32) -> list[Int32]:
        """For the row at `offset`, from which the sequence has so many more."""
        count = lesser(greater(remaining, 0), self.rows)
        end = (offset + Int64(count) * self.strides[2]) * self.factor.dtype.bytes
        return [
            choose(self.strides[1] == 0, 0, head),
            self.rows - count,
            Int32((end + self._slack) >> 4),
            Int32(_TURNS),
        ]

    def load(
        self, described: tuple[Any, Any], address: Int32, corner: Sequence[Int32], barrier: Any, column: Value = 0
    ) -> None:
        """In one thread."""
        (atom, tensor), factor = described, self.factor
        order = [stride.mode[0] for stride in tensor.stride]
        space = "cta" if self.family == "sm120" else "cluster"  # which there would cost a test and a call
        axes = range(1 + len(corner))
        name = f"cp.async.bulk.tensor.{len(axes)}d.shared::{space}.global.tile.mbarrier::complete_tx::bytes"
        text = f"{name} [$0], [$1, {{{', '.join(f'${2 + n}' for n in axes)}}}], [${2 + len(axes)}];"
        for start in range(0, factor.stage_bytes // factor.lines, factor.panel_bytes):
            place = [Int32(column + start // factor.dtype.bytes), *corner]
            operands = (
                address + start * factor.lines,
                descriptor_address(atom),
                *(place[order.index(n)] for n in axes),
            )
            ptx(text, f"r,l,{'r,' * len(axes)}r,~{{memory}}", None, *operands, Int32(barrier.toint()))


def matrices_of(op: kernel.AttentionOp, sizes: Sequence[Int64]) -> list[Matrix]:
    """Each group has stages of its own for the queries and for a staged operand."""
    (batch, heads, queries, keys, k_group, v_group), tiling, dtype = sizes[:6], op.tiling, op.buffers[0]
    by_query, by_key = (op.pack, tiling.group_positions), (1, op.page or op.tile_n)
    forms = [
        (
            Factor(dtype, GROUP_ROWS, tiling.tile_depth, True, op.q_stages * op.groups),
            by_query,
            op.depth,
            heads,
            queries,
        ),
        (
            Factor(dtype, op.tile_n, tiling.tile_depth, True, op.stages),
            by_key,
            op.depth,
            quotient(heads, k_group),
            keys,
        ),
        (
            Factor(dtype, tiling.tile_width, op.tile_n, False, op.stages),
            by_key,
            op.width,
            quotient(heads, v_group),
            keys,
        ),
        (Factor(op.buffers[3], GROUP_ROWS, op.tile_n, True, op.stages * op.groups), by_query, keys, heads, queries),
    ]
    return [
        Matrix(
            n,
            factor,
            box[0],
            box[1],
            (columns, own, rows, batch),
            sizes[op.strides_of(n)],
            op.clipped and n < 3,
            op.family,
        )
        for n, (factor, box, columns, own, rows) in zip(op.matrices, forms, strict=False)
    ]
