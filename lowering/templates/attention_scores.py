"""What happens to a step's scores before they are weighed: the user's functions, and the bounds."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from cutlass import Float32, Int32, Int64

from ...dialects import scalar
from ...dialects.kernel import WARP
from .attention_block import CUT_LEFT, CUT_RIGHT, MASKED, Block
from .attention_rows import Query, Rows, registers_of_row
from .chain_products import load_rows
from .evaluator import Evaluator, Lanes, Point
from .fragments import MMA_COLUMNS
from .tracing import Value, greater, lesser, llvm, pack, ptx, raw, scalar_type, select, splat, unpack, when, with_lanes

_PAIR = 2


class Scores:
    """Word `n` of a thread is a pair of neighbouring keys, in its row `n % 2` and in the tile's eighth `n // 2`."""

    def __init__(self, block: Block, rows: Rows, held: Any) -> None:
        self.op, self.block, self.rows, self.held = block.op, block, rows, held

    def prepare(self, step: Int32, stage: Int32) -> Callable[[bool], None]:
        """Starts the loads of `score`. What it returns applies that body, to a tile that may overhang or not."""
        if self.op.does_nothing("score"):
            return lambda _: None
        body, note = self.block.body("score"), self.block.read(step)
        queries, staged = self.rows.queries(note), [self._staged(stage)] if self.op.staged else []
        places = self._places(queries, note.key, may_overhang=False)
        if self.op.whole and self._loaded_words(body) <= self.op.tiling.spare_registers:
            body.preload([Point(place) for place in places])

        def modify(may_overhang: bool) -> None:
            is_safe = self.op.whole or not may_overhang
            with body.scope():
                self._apply(body, places if is_safe else self._places(queries, note.key), *staged)

        return modify

    def hide(self, step: Int32, flags: Int32) -> None:
        if not self.op.does_nothing("mask"):
            with when((flags & MASKED) != 0):
                note = self.block.read(step)
                self._apply(self.block.body("mask"), self._places(self.rows.queries(note), note.key))
        if self.op.has_left:
            with when((flags & CUT_LEFT) != 0):
                note = self.block.read(step)
                self._cut([note.start + offset for offset in self.rows.offsets], keeps_lower=False)
        with when((flags & CUT_RIGHT) != 0):
            note = self.block.read(step)
            self._cut([lesser(note.end + offset, note.remaining) for offset in self.rows.offsets], keeps_lower=True)

    def _places(self, queries: Sequence[Query], key: Int32, may_overhang: bool = True) -> list[tuple[Value, ...]]:
        """For each `lanes` scores. Past the last key they repeat it."""
        op, keys, first = self.op, Int32(self.block.sizes[3]), key + self.rows.part * _PAIR
        if op.whole or not may_overhang:  # added in 64 bits, the constants end up in the loads' addresses
            base = Int64(lesser(key, keys - op.tile_n) + self.rows.part * _PAIR if op.whole else first)
            starts = [base + column for column in self._columns()]
        else:
            starts = [Int64(lesser(first + column, keys - op.lanes)) for column in self._columns()]
        runs, per_pair = [Lanes(raw(start), op.lanes) for start in starts], _PAIR // op.lanes
        pairs = (runs[start : start + per_pair] for start in range(0, len(runs), per_pair))
        return [(*query.indices, run) for pair in pairs for query in queries for run in pair]

    def _columns(self) -> list[int]:
        return [
            start + each for start in range(0, self.op.tile_n, MMA_COLUMNS) for each in range(0, _PAIR, self.op.lanes)
        ]

    def _loaded_words(self, body: Evaluator) -> int:
        def words(load: scalar.LoadOp) -> int:
            needs, width = body.needs[load.result], self.op.buffers[load.buffer].bytes * self.op.lanes
            return math.ceil(width / 4) * (len(self._columns()) if 3 in needs else 1) * (2 if {1, 2} & {*needs} else 1)

        return sum(map(words, body.loads))

    def _staged(self, stage: Int32) -> list[Value]:
        """As vectors of `lanes`."""
        placed, rows = self.block.placed[3], self.rows
        kind = with_lanes(scalar_type(str(placed.factor.dtype)), _PAIR)
        pairs = [llvm.bitcast(kind, word) for word in load_rows(placed, stage * self.op.groups + rows.group, rows.top)]
        return pairs if self.op.lanes == _PAIR else [each for pair in pairs for each in unpack(pair)]

    def _apply(self, body: Evaluator, places: Sequence[tuple[Value, ...]], *more: Sequence[Value]) -> None:
        lanes = self.op.lanes
        for number, (place, *extra) in enumerate(zip(places, *more, strict=True)):
            registers = range(number * lanes, (number + 1) * lanes)
            point = Point((*place, pack([self.held[each] for each in registers]), *extra))
            for register, value in zip(
                registers, unpack(splat(body.value(body.yielded[0], point), lanes)), strict=True
            ):
                self.held[register] = Float32(value)

    def _cut(self, columns: Sequence[Int32], keeps_lower: bool) -> None:
        """At one column for each row. A score has a bit, since one instruction turns several bits into predicates."""
        for row, count in enumerate(map(self._count_below, columns)):
            registers = registers_of_row(row, self.op.tile_n)
            for first in range(0, len(registers), WARP):
                visible = ~_bits_from(count - first) if keeps_lower else _bits_from(count - first)
                for bit, register in enumerate(registers[first : first + WARP]):
                    is_set = visible < 0 if bit == WARP - 1 else (visible & (1 << bit)) != 0
                    self.held[register] = Float32(select(is_set, self.held[register], Float32(-math.inf)))

    def _count_below(self, column: Int32) -> Int32:
        """How many of the thread's columns come before this one of the tile."""
        own = column - self.rows.part * _PAIR
        return (own >> 3) * _PAIR + lesser(own & (MMA_COLUMNS - 1), _PAIR)


def _bits_from(first: Int32) -> Int32:
    """PTX allows a shift by the whole width or more."""
    return Int32(ptx("shl.b32 $0, 0xffffffff, $1;", "=r,r", Int32.mlir_type, greater(first, 0)))
