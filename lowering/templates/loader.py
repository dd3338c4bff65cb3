"""The warp that loads every K tile of every tile of its block by TMA, in order."""

from collections.abc import Sequence
from typing import Any

from cutlass import Int32, Int64, cute

from .blocks import Block, Problem
from .operands import operands_of
from .ring import Position, Ring
from .schedulers import Tile
from .streaming import evict_first_if
from .tracing import Value, divide, lesser, loop, select, when

_LONG_STREAM = 128 << 20
"""In bytes. Loads that leave L2 first are some 8% slower, so experts' weights beyond this go without the hint."""


def load_tiles(block: Block, ring: Ring) -> None:
    at = Position.first()
    for problem, turns in block.turns():
        loader = _Loader(block, problem, ring)
        start = [*at, Int32(-1), Int32(0), Int32(0)]
        at = Position(*problem.scheduler.each_tile(turns, start, loader.load_tile)[:2])
    ring.drain(at)


class _Loader:
    """A sweep has the same A for tile after tile. If K's tiles divide the ring, a stage then still holds its part."""

    def __init__(self, block: Block, problem: Problem, ring: Ring) -> None:
        self.op, self.block, self.problem, self.ring = problem.op, block, problem, ring
        self.operands, self.sweeps = operands_of(self.op), self.op.tiling.reductions > 0 and not self.op.computed

    def _policies(self, tile: Tile) -> list[Int64]:
        """For A and for B. What is read only once should not push all else out of L2."""
        op, (batch, _, n) = self.op, self.problem.sizes[:3]
        spans_columns = (n <= op.tile_n * op.cluster_n) & (batch == 1)
        spans_rows = tile.spans_rows
        if op.groups:
            most_stages = Int64(self.problem.described.schedule.jobs) * Int64(self.block.k_tiles)
            spans_rows &= most_stages <= _LONG_STREAM // self.operands[1].stage_bytes
        return [evict_first_if(once) for once in (spans_columns, spans_rows)]

    def load_tile(self, tile: Tile, stage: Int32, phase: Int32, top: Int32, batch: Int32, held: Int32) -> list[Value]:
        """The last `held` stages that were loaded have the rows of A at `top` and `batch`."""
        problem, k_tiles, ranks = self.problem, self.block.k_tiles, self.problem.scheduler.ranks()
        copies = [
            operand.partition(own, pointer, problem.sizes, tile, ranks)
            for operand, own, pointer in zip(self.operands, problem.described.operands, self.block.stages, strict=True)
        ]
        lacks_a, self.policies = True, self._policies(tile)
        if self.sweeps:
            before, top, batch = (top, batch), tile.top, self.operands[0].batch_of(0, problem.sizes, tile)
            repeats = (before[0] == top) & (before[1] == batch) & (divide(Int32(self.op.stages), k_tiles)[1] == 0)
            held = Int32(select(repeats, held, Int32(0)))
            lacks_a, held = held < self.op.stages, lesser(held + k_tiles, self.op.stages)
        first = problem.scheduler.first_k_tile()
        at = loop(
            first, first + k_tiles, 1, [stage, phase], lambda k, *at: self._load(copies, lacks_a, k, Position(*at))
        )
        return [*at, top, batch, held]

    def _load(
        self, copies: Sequence[Sequence[tuple[Any, Any, Any]]], lacks_a: Value, k: Int32, at: Position
    ) -> Position:
        op, ring = self.op, self.ring
        with_a, a = (size * (1 + op.paired) for size in (op.tiling.stage_bytes, self.operands[0].stage_bytes))
        arriving = select(lacks_a, Int32(with_a), Int32(with_a - a)) if self.sweeps else with_a - a * bool(op.computed)
        ring.await_empty(at)
        with when(self.problem.scheduler.rank() == 0 if op.paired else True):
            ring.expect(at, Int32(arriving))
        for operand, own in zip(self.operands, copies, strict=True):
            options = {"mcast_mask": operand.sharer_mask(self.problem.scheduler.ranks())} if operand.sharers > 1 else {}
            options["cache_policy"] = self.policies[operand.side]
            with when(lacks_a if operand is self.operands[0] else True):
                for atom, stages, boxes in own:
                    cute.copy(atom, boxes[None, k], stages[None, at.stage], tma_bar_ptr=ring.full + at.stage, **options)
        return ring.next(at)
