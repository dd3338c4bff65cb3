"""A warpgroup's way through the steps that the loader's notes describe."""

from collections.abc import Sequence

from cutlass import Int32, Int64, cute

from ...dialects.tensor import VECTOR_BYTES
from .attention_block import CUT_LEFT, CUT_RIGHT, MASKED, STARTS, STOPS, Block
from .attention_float8 import Float8Softmax, Transposer
from .attention_loop import MainLoop
from .attention_results import TileResults
from .attention_rows import Rows
from .attention_scores import Scores
from .attention_softmax import Softmax
from .ring import Position
from .tracing import SHARED, Memory, Value, Variable, either, lesser, pack, raw, repeat, scalar_type, when
from .warpgroups import GROUP_THREADS, Turns


class Consumer:
    """The first step's values and the last one's keys are not loaded, and nothing uses their products.

    A release does not wait for a thread's own loads. So it comes only after the product or the vote that needed them.
    """

    def __init__(self, block: Block, loop: MainLoop) -> None:
        op = self.op = block.op
        self.block, self.rows = block, Rows(block)
        self.products = loop.products(self.rows.top)
        self.turns = Turns(self.rows.group, op.groups, op.pingpong)
        self.scores = Scores(block, self.rows, self.products.hidden[0])
        self.softmax = (Float8Softmax if op.float8 else Softmax)(op, self.rows, self.products)
        self.results = TileResults(block, self.rows, self.products)
        self.q_at = [Variable(Int32(op.q_stages - 1)), Variable(Int32(1))]

    def run(self) -> None:
        self.turns.begin()
        repeat([Int32(0), Int32(STARTS), *Position.first()], self._step, lambda *_: self.softmax.mend())

    def _step(self, step: Int32, before: Int32, stage: Int32, phase: Int32) -> Sequence[Value]:
        """`before` holds the flags of the step before."""
        block, products, at = self.block, self.products, Position(stage, phase)
        block.ring.await_full(at)
        flags = block.flags(step)
        starts, goes_on = (flags & STARTS) != 0, (flags & STOPS) == 0
        with when(starts):
            self._take_queries(step)
        if not self.op.does_nothing("present"):
            with when((before & MASKED) != 0):
                self._clear_absent_values(step - 1, stage)
        modify = self.scores.prepare(step, stage)
        if self.op.float8:
            Transposer(block).await_done(at)
        with self.turns.own():
            products.start(stage, stage, self._own_queries(), adds=(before & STARTS) == 0)
        products.wait()
        if not self.op.staged:
            block.ring.release(stage)

        def plain() -> None:
            """In one run, so that other instructions fill the waits for the exponentials."""
            modify(False)
            self.softmax.try_peaks()

        def eventful() -> None:
            if self.op.holds_q:
                with when(starts):
                    block.q_ring.release(self.q_at[0].get())
            modify(True)
            with when(((flags & (STARTS | STOPS)) != 0) & (step > 0)):
                self.results.write(block.read(step - 1), self.softmax.outcome())
            with when(goes_on):
                self.scores.hide(step, flags)
                with when(starts):
                    self.results.prefetch(step)
                    self.softmax.begin()
                self.softmax.try_peaks()

        either((flags & self._events()) == 0, plain, eventful)
        if self.op.staged:
            block.ring.release(stage)
        return goes_on, step + 1, flags, *block.ring.next(at)

    def _events(self) -> int:
        return STARTS | STOPS | CUT_LEFT | CUT_RIGHT | (0 if self.op.does_nothing("mask") else MASKED)

    def _own_queries(self) -> Int32:
        return self.q_at[0].get() * self.op.groups + self.rows.group

    def _take_queries(self, step: Int32) -> None:
        ring, old = self.block.q_ring, Position(*(each.get() for each in self.q_at))
        if not self.op.holds_q:
            with when(step > 0):
                ring.release(old.stage)
        at = ring.next(old)
        for variable, value in zip(self.q_at, at, strict=True):
            variable.set(value)
        ring.await_full(at)
        if self.op.holds_q:
            self.products.hold(self._own_queries())

    def _clear_absent_values(self, step: Int32, stage: Int32) -> None:
        """A weight of 0 would not hide a NaN. Each group clears them for itself, and all write the same zeros."""
        block, note, values = self.block, self.block.read(step), self.block.placed[2]
        thread = Int32(cute.arch.thread_idx()[0]) & (GROUP_THREADS - 1)
        for line in (thread + start for start in range(0, self.op.tile_n, GROUP_THREADS)):
            key = lesser(note.key + line, Int32(block.sizes[3]) - 1)
            (is_present,) = block.body("present").yields(Int64(note.batch), Int64(note.head), Int64(key))
            with when((Int32(cute.Int8(is_present)) == 0) & (line < self.op.tile_n)):
                own = values.factor.offset(line, 0)
                for byte in range(0, 2 * values.factor.rows, VECTOR_BYTES):
                    address = values.address(stage) + values.factor.moved(own, 0, byte)
                    Memory.at(address, scalar_type("i32"), SHARED).store(0, pack([raw(Int32(0))] * 4))
        cute.arch.fence_proxy("async.shared", space="cta")
        self.turns.meet()
