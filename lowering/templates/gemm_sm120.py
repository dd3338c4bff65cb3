"""The sm120 family: each consumer warp reads its fragments from shared memory, and multiplies with warp-level MMA."""

from collections.abc import Sequence

from cutlass import Float32, Int32, cute

from ...dialects import kernel
from ...dialects.tilings import CONSUMER_WARPS, MMA_BYTES, SCALE_ATOM, SCALE_COLUMNS, SCALE_LINES, SCALE_ROWS, SLAB_ROWS
from . import tracing
from .blocks import Block, MainLoop
from .fragments import MMA_COLUMNS, SUMS_PER_MMA, Share, quarter_column, quarter_share, quarter_top
from .gemm import GemmTemplate
from .ring import Position
from .tiles import swizzle
from .tracing import SHARED, Memory, Value, scalar_type
from .warp_mma import load_matrices, mma

_LINE = 128
"""Bytes of a factor whose K is not contiguous, for one k."""


class _Fragments:
    """A warp's rows of one factor. A piece is 16 of them by 32 bytes of K, as (upper, lower) for each half of K."""

    def __init__(self, block: Block, side: int, first: Int32, count: int) -> None:
        self.operand, self.base = block.operands[side], Int32(block.stages[side].toint())
        lane, row_bytes = Int32(cute.arch.lane_idx()), block.op.tiling.row_bytes
        pieces = range(0, count, SLAB_ROWS)
        if self.operand.k_major:
            own = swizzle((first + (lane & 15)) * row_bytes, (lane >> 4) * 16, row_bytes)
            self.offsets = lambda step: [(own ^ step * MMA_BYTES) + piece * row_bytes for piece in pieces]
        else:  # each 64 rows have their own run of lines
            line, starts = (
                ((lane >> 4) * 8 + (lane & 7)) * _LINE,
                [(first + (lane & 8) + piece) * 2 for piece in pieces],
            )
            places = [
                swizzle(line, start & (_LINE - 1), _LINE) + (start & -_LINE) * block.op.tile_k for start in starts
            ]
            self.offsets = lambda step: [place + step * 16 * _LINE for place in places]

    def load(self, stage: Int32, step: int) -> list[list[Value]]:
        start = self.base + stage * self.operand.stage_bytes
        return [load_matrices(start + offset, self.operand.k_major) for offset in self.offsets(step)]


class _ScaleWords:
    """For each MMA along one side, the word with four scales of the row that this lane supplies."""

    def __init__(self, block: Block, side: int, rows: Sequence[Int32]) -> None:
        self.stage_bytes, self.base = block.operands[2 + side].stage_bytes, Int32(block.stages[2 + side].toint())
        atoms, per_line = block.op.tiling.scale_atoms, SCALE_ROWS // SCALE_LINES
        self.offsets = [
            (row >> 7) * (atoms * SCALE_ATOM) + ((row & (SCALE_LINES - 1)) * per_line + (row >> 5 & 3)) * SCALE_COLUMNS
            for row in rows
        ]

    def load(self, stage: Int32, atom: int) -> list[Value]:
        start = self.base + stage * self.stage_bytes + atom * SCALE_ATOM
        return [Memory.at(start + offset, scalar_type("i32"), SHARED).load(0) for offset in self.offsets]


class Sm120Loop(MainLoop):
    fragment_registers = 48

    def __init__(self, block: Block) -> None:
        super().__init__(block, CONSUMER_WARPS)
        self.total: list[Value] = []

    def share(self, op: kernel.GemmOp) -> Share:
        return quarter_share(op, self.block.consumer)

    def sum_in(self, register: int) -> Value:
        return self.total[register]

    def _scale_words(self, top: Int32, left: Int32) -> list[_ScaleWords]:
        """A quad's first lane supplies its upper row and its column, and the second its lower row."""
        lane, tiling = Int32(cute.arch.lane_idx()), self.op.tiling
        rows = [top + (lane >> 2) + (lane & 1) * 8 + start for start in range(0, tiling.warp_rows, SLAB_ROWS)]
        columns = [left + (lane >> 2) + start for start in range(0, tiling.warp_columns, MMA_COLUMNS)]
        return [_ScaleWords(self.block, side, own) for side, own in enumerate((rows, columns)) if self.op.scaling]

    def multiply(self, at: Position) -> Position:
        op, tiling, top, width = (
            self.op,
            self.op.tiling,
            quarter_top(self.op, self.block.consumer),
            self.op.tiling.warp_columns,
        )
        starts = [quarter_column(op, self.block.consumer, product * width) for product in range(op.products)]
        a, b = _Fragments(self.block, 0, top, tiling.warp_rows), [_Fragments(self.block, 1, s, width) for s in starts]
        scale_words, steps = self._scale_words(top, starts[0]), tiling.row_bytes // MMA_BYTES
        across = op.products * width // MMA_COLUMNS

        def stage(_: Int32, number: Int32, phase: Int32, *state: Value) -> list[Value]:
            self.ring.await_full(Position(number, phase))
            total, words = list(state), list[list[Value]]()
            for step in range(steps):
                atom, byte = divmod(step, steps // max(tiling.scale_atoms, 1))
                words = words if byte else [each.load(number, atom) for each in scale_words]
                lefts, rights = a.load(number, step), [piece for part in b for piece in part.load(number, step)]
                for column in range(across):
                    for band, rows in enumerate(lefts):
                        first = (band * across + column) * SUMS_PER_MMA
                        held, scales = slice(first, first + SUMS_PER_MMA), words and [words[0][band], words[1][column]]
                        total[held] = mma(op, total[held], rows, rights[column // 2][column % 2 :: 2], scales, byte)
            self.ring.release(number)
            return [*self.ring.next(Position(number, phase)), *total]

        zeros = [tracing.raw(Float32(0))] * tiling.accumulator_registers
        number, phase, *self.total = tracing.loop(0, self.block.k_tiles, 1, [*at, *zeros], stage)
        return Position(number, phase)


class Sm120Gemm(GemmTemplate):
    main_loop = Sm120Loop
