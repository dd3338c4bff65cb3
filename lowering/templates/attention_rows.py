"""Which query each row of a warpgroup is."""

from dataclasses import dataclass

from cutlass import Int32, Int64, cute

from ...dialects import kernel
from .attention_block import Block, Note
from .chain_products import PIECE
from .tracing import Value, divide, lesser, quotient, raw
from .warpgroups import GROUP_WARPS

QUAD = 4
_LOWER = 8


@dataclass(frozen=True)
class Query:
    indices: tuple[Value, Value, Value]
    """A body's first arguments. Past the last query they repeat it, so that loads need no branch."""
    position: Int32
    exists: Value


def registers_of_row(row: int, columns: int) -> list[int]:
    return [each for each in range(columns // 2) if each // 2 % 2 == row]


class Rows:
    """A thread has two rows, eight apart, and shares them with its quad."""

    def __init__(self, block: Block) -> None:
        warp, lane = block.warp - GROUP_WARPS, Int32(cute.arch.lane_idx())
        self.op: kernel.AttentionOp = block.op
        self.group, self.top, self.part = warp >> 2, (warp & (GROUP_WARPS - 1)) * PIECE, lane & (QUAD - 1)
        self.lines = [self.top + (lane >> 2) + lower for lower in (0, _LOWER)]
        first = self.group * self.op.tiling.group_positions
        self.offsets = [first + quotient(line, self.op.pack) for line in self.lines]
        """Of each row's position within the tile."""
        self._queries = Int32(block.sizes[2])

    def is_loaded(self, row: int) -> Value:
        """A pack that does not divide the group leaves its last rows out."""
        used = self.op.pack * self.op.tiling.group_positions
        return True if used == GROUP_WARPS * PIECE else self.lines[row] < used

    def queries(self, note: Note) -> list[Query]:
        batch, first_head, found = raw(Int64(note.batch)), raw(Int64(note.head)), list[Query]()
        for row, line in enumerate(self.lines):
            position, head = note.top + self.offsets[row], divide(line, self.op.pack)[1]
            inside = lesser(position, self._queries - 1)
            indices = batch, raw(Int64(note.head + head)) if self.op.pack > 1 else first_head, raw(Int64(inside))
            found.append(Query(indices, inside, (position < self._queries) & self.is_loaded(row)))
        return found
