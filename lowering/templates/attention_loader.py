"""The warp that finds the tiles of keys which matter to each job, and loads each step's operands with its note."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import Any

from cutlass import Boolean, Int32, Int64, cute

from ...dialects.cudnn.attention import CELL, IS_MASKED, MATTERS
from ...dialects.kernel import WARP
from .attention_block import CUT_LEFT, CUT_RIGHT, MASKED, STARTS, STOPS, Block, Note
from .attention_schedule import Job, Schedule
from .evaluator import Lanes, Point
from .ring import Position
from .tracing import Value, Variable, ceil_div, choose, greater, lesser, loop, ptx, quotient, raw, repeat, when

_Q, _K, _V, _STAGED = range(4)
_KEY_MULTIPLE = 8
"""Of a tile's first key. Vectors along the keys then stay aligned."""


class Loader:
    def __init__(self, block: Block, described: Sequence[tuple[Any, Any]]) -> None:
        self.op, self.block, self.described = block.op, block, described
        self.schedule, self.lane = Schedule(block.op, block.sizes), Int32(cute.arch.lane_idx())
        self.steps, self.tiles = Variable(Int32(0)), Variable(Int32(0))
        self.has_cells = not self.op.does_nothing("cells")
        self.is_aligned = self.op.whole or self.op.page or self.has_cells

    def run(self) -> None:
        block = self.block
        self.schedule.each_job(block.addresses[-1], self._job)
        last = self.steps.get()
        previous = Note(*(choose(last > 0, word, 0) for word in block.read(last - 1)))
        self._open(previous._replace(flags=Int32(STOPS)), 0)

    def _job(self, job: Job) -> None:
        """Without any key to see, it visits one tile past their end."""
        op, splits = self.op, self.schedule.splits
        queries, keys, left, right = map(Int32, self.block.body("sequence").yields(Int64(job.batch)))
        bottom = lesser(job.top + op.tiling.positions, queries) - 1
        first, end = greater(job.top - left, 0), lesser(bottom + right + 1, keys)
        multiple = op.tile_n if self.is_aligned else _KEY_MULTIPLE
        first = quotient(first, multiple) * multiple + job.split * op.tile_n
        end, stride = choose(job.top < queries, end, 0), splits * op.tile_n
        started = self.steps.get()

        def scan(start: Int32) -> Sequence[Value]:
            """Each lane looks at one tile."""
            own, following = start + self.lane * stride, start + WARP * stride
            cells = self._cells(job, own) if self.has_cells else Int32(MATTERS | IS_MASKED)
            wanted = Int32(cute.arch.vote_ballot_sync((own < end) & ((cells & MATTERS) != 0)))
            masked = Int32(cute.arch.vote_ballot_sync((cells & IS_MASKED) != 0))
            is_idle = (wanted == 0) & (following >= end) & (self.steps.get() == started)

            def visit(rest: Int32) -> Sequence[Value]:
                lowest = rest & -rest
                key = choose(is_idle, ceil_div(keys, multiple) * multiple, start + _highest_bit(lowest) * stride)
                seen = keys - key, job.top - left - key, job.top + right + 1 - key
                flags = choose(self.steps.get() == started, STARTS, 0) | choose(key < bottom - left, CUT_LEFT, 0)
                flags |= choose(lesser(seen[0], seen[2]) < op.tile_n, CUT_RIGHT, 0)
                flags |= choose((masked & lowest) != 0, MASKED, 0)
                self._step(Note(flags, key, job.batch, job.head, job.top, *seen, queries, job.split))
                return rest != lowest, rest ^ lowest

            with when((wanted != 0) | is_idle):
                repeat([choose(is_idle, 1, wanted)], visit)
            return following < end, following

        with when(job.top < queries if op.ragged == "all" else True):
            repeat([first], scan)

    def _cells(self, job: Job, key: Int32) -> Int32:
        """What any cell says that the tile touches."""
        op, body, positions = self.op, self.block.body("cells"), self.op.tiling.positions
        queries, keys = map(Int32, self.block.sizes[2:4])

        def touched(first: Int32, length: int, extent: Int32) -> list[Int64]:
            is_tidy = length % CELL == 0 or CELL % length == 0
            starts = [*range(0, length, CELL), *([] if is_tidy else [length - 1])]
            return [Int64(quotient(lesser(first + start, extent - 1), CELL)) for start in starts]

        heads = range(op.pack if 1 in body.needs[body.yielded[0]] else 1)
        cells = product(heads, touched(job.top, positions, queries), touched(key, op.tile_n, keys))
        return reduce(or_, (Int32(*body.yields(Int64(job.batch), Int64(job.head + h), *cell)) for h, *cell in cells))

    def _open(self, note: Note, size: Value) -> Position:
        """Starts a step with the values of the one before. So many more bytes will follow."""
        block, step = self.block, self.steps.get()
        at = block.ring.skip(Position.first(), step)
        block.ring.await_empty(at)
        block.write(step, note)
        block.ring.expect(at, choose(step > 0, block.matrices[_V].factor.stage_bytes, 0) + size)
        with when(step > 0):
            self._load_by_key(_V, block.read(step - 1), at)
        self.steps.set(step + 1)
        return at

    def _step(self, note: Note) -> None:
        op, block = self.op, self.block
        is_new = self._changes_staged(self.steps.get(), note) if op.staged else False
        staged_bytes = choose(is_new, op.groups * block.matrices[-1].box_bytes, 0)
        at = self._open(note, block.matrices[_K].factor.stage_bytes + staged_bytes)
        self._load_by_key(_K, note, at)
        if op.staged:
            with when(is_new):
                self._load_by_query(_STAGED, note, at.stage, block.ring.full + at.stage, note.key)
        with when((note.flags & STARTS) != 0):
            self._load_queries(note)
        self._prefetch(note)

    def _prefetch(self, note: Note) -> None:
        """Brings what the step's bodies will load for each key into L1."""
        op = self.op
        key = lesser(note.key + lesser(self.lane * _KEY_MULTIPLE, op.tile_n - 1), Int32(self.block.sizes[3]) - 1)
        point = Point((raw(Int64(note.batch)), raw(Int64(note.head)), None, Lanes(raw(Int64(key)), 1)))
        for name, is_run in (("score", True), ("mask", (note.flags & MASKED) != 0)):
            body = self.block.body(name)
            if loads := [load for load in body.plain_loads if body.needs[load.result][-2:] in ((3,), (0, 3), (1, 3))]:
                with when(is_run):
                    body.prefetch(loads, [point], "L1")

    def _changes_staged(self, step: Int32, note: Note) -> Boolean:
        """Whether the stage holds another part of the staged operand."""
        matrix, old = self.block.matrices[_STAGED], self.block.read(step - self.op.stages)
        places = ([*matrix.corner(each.batch, each.head, each.top), each.key] for each in (old, note))
        return reduce(or_, (a != b for a, b in zip(*places, strict=True)), step < self.op.stages)

    def _load_queries(self, note: Note) -> None:
        ring, tiles = self.block.q_ring, self.tiles.get()
        at = ring.skip(Position.first(), tiles)
        ring.await_empty(at)
        ring.expect(at, self.op.groups * self.block.matrices[_Q].box_bytes)
        self._load_by_query(_Q, note, at.stage, ring.full + at.stage)
        self.tiles.set(tiles + 1)

    def _load_by_query(self, buffer: int, note: Note, stage: Int32, barrier: Any, column: Value = 0) -> None:
        def load(group: Int32) -> list[Value]:
            matrix = self.block.matrices[buffer]
            corner = self._corner(buffer, note, note.head, note.top + group * matrix.rows, note.queries)
            address = self.block.placed[buffer].address(stage * self.op.groups + group)
            with cute.arch.elect_one():
                matrix.load(self.described[buffer], address, corner, barrier, column)
            return []

        loop(0, Int32(self.op.groups), 1, [], load)

    def _load_by_key(self, buffer: int, note: Note, at: Position) -> None:
        """Each lane takes a page."""
        op, matrix, group = self.op, self.block.matrices[buffer], Int32(self.block.sizes[3 + buffer])
        line = self.lane * op.page if op.page else Int32(0)
        corner = self._corner(buffer, note, quotient(note.head, group), note.key + line, note.key + note.remaining)
        address = self.block.placed[buffer].address(at.stage) + line * matrix.factor.panel_bytes
        with when(line < op.tile_n) if op.page else cute.arch.elect_one():
            barrier = self.block.ring.full + at.stage
            matrix.load(self.described[buffer], address, corner, barrier)

    def _corner(self, buffer: int, note: Note, head: Int32, row: Int32, length: Int32) -> list[Int32]:
        matrix = self.block.matrices[buffer]
        if not matrix.clipped:
            return matrix.corner(note.batch, head, row)
        body, point = (
            self.block.body("places"),
            Point((raw(Int64(note.batch)), raw(Int64(choose(row < length, row, 0))))),
        )
        return matrix.clipped_corner(Int64(body.value(body.yielded[buffer], point)), head, length - row)


def _highest_bit(word: Int32) -> Int32:
    return Int32(ptx("bfind.u32 $0, $1;", "=r,r", Int32.mlir_type, word))
