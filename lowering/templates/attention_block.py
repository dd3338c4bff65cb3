"""What the warps of an attention's thread block share: its memory, and the notes that say what each step is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cutlass
from cutlass import Int32, Int64, cute

from ...dialects import kernel
from ...dialects.kernel.attention import NOTE_WORDS, NOTES
from .attention_matrices import matrices_of
from .chain_products import Placed
from .evaluator import Evaluator
from .ring import Ring
from .tracing import SHARED, Memory, Value, pack, scalar_type, unpack
from .warpgroups import GROUP_WARPS

STARTS, STOPS, MASKED, CUT_LEFT, CUT_RIGHT = 1, 2, 4, 8, 16
"""A step has new queries; only finishes the step before; needs the `mask` body; has keys outside a bound."""
_VECTOR = 4


class Note(NamedTuple):
    flags: Int32
    key: Int32
    batch: Int32
    head: Int32
    top: Int32
    """The position of the tile's first query."""
    remaining: Int32
    """How many keys the sequence has from `key` on."""
    start: Int32
    end: Int32
    """The keys that the query at `top` sees, counted from `key`."""
    queries: Int32
    split: Int32


class Block:
    def __init__(self, op: kernel.AttentionOp, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> None:
        self.op, self.addresses, self.sizes = op, addresses, sizes
        self.warp = Int32(cute.arch.make_warp_uniform(cute.arch.warp_idx()))
        self.matrices, self.placed = matrices_of(op, sizes), list[Placed]()
        free = cute.arch.get_dyn_smem(cutlass.Int8, alignment=1024)
        factors = [matrix.factor for matrix in self.matrices]
        for factor in (*factors, *[replace(factors[2], k_major=True)] * op.float8):
            self.placed.append(Placed(factor, free))
            free += factor.stage_bytes * factor.stages
        barriers, warps = cute.recast_ptr(free, dtype=Int64), op.groups * GROUP_WARPS
        by_warps = op.family == "sm120"
        self.ring = Ring(barriers, op.stages, warps + op.tiling.has_issuer, 1, has_readers=by_warps)
        self.q_ring = Ring(barriers + 2 * op.stages, op.q_stages, warps, 1, has_readers=by_warps)
        self._notes = Int32((barriers + 2 * (op.stages + op.q_stages)).toint())
        self.spare = barriers + (2 * (op.stages + op.q_stages) + NOTES * NOTE_WORDS // 2)
        """For the main loop's own words."""
        self.values = self.placed[-1 if op.float8 else 2]
        """As the second product reads them."""

    def body(self, name: str) -> Evaluator:
        return Evaluator(self.op, self.op.body(name), self.addresses, self.sizes)

    def _note_at(self, step: Value) -> Memory:
        """There are more notes than stages, so those of a step and of the one before outlast its release."""
        return Memory.at(self._notes + (step & (NOTES - 1)) * (4 * NOTE_WORDS), scalar_type("i32"), SHARED)

    def write(self, step: Int32, note: Note) -> None:
        for first in range(0, len(note), _VECTOR):
            self._note_at(step).store(first, pack(note[first : first + _VECTOR]))

    def read(self, step: Int32) -> Note:
        words = [word for first in range(0, NOTE_WORDS, _VECTOR) for word in unpack(self._note_at(step).load(first, 4))]
        return Note(*map(Int32, words[: len(Note._fields)]))

    def flags(self, step: Int32) -> Int32:
        return Int32(cute.arch.make_warp_uniform(Int32(self._note_at(step).load(0))))
