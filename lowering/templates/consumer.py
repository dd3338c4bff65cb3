"""A consumer warp's way through its block's jobs: the main loop, and then the epilogue."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cutlass import Int32

from ...dialects.tilings import CONSUMER_WARPS
from .blocks import MainLoop, Problem
from .epilogue import Epilogue
from .evaluator import Evaluator
from .ring import Position
from .row_reductions import RowReductions
from .schedulers import Tile
from .split_k import PartialSums
from .staging import Staging, finish_stores
from .tracing import Value, loop, quotient, when


def consume_tiles(main_loop: MainLoop, spare_registers: int) -> None:
    block, (own, at) = main_loop.block, main_loop.start()
    for problem, (first, step) in block.turns(own):
        consumer = _Consumer(main_loop, problem, spare_registers)
        at = at.through(first, problem.scheduler.count, step, consumer.take_job)
    if block.op.splits > 1 and block.op.pingpong:
        with when(block.consumer >= CONSUMER_WARPS // 2):  # it had no job, and the cluster waits for all its threads
            block.synchronise()
    finish_stores()


class _Consumer:
    def __init__(self, main_loop: MainLoop, problem: Problem, spare_registers: int) -> None:
        self.op, self.main_loop, self.problem, self.spare_registers = problem.op, main_loop, problem, spare_registers
        self.body, self.block = Evaluator(self.op, self.op.block, problem.addresses, problem.sizes), main_loop.block
        self.share = main_loop.share(self.op)
        self.has_rows = self.share.place < self.op.tiling.working_warps if self.op.rows else True

    def take_job(self, job: Int32, at: Position) -> Position:
        way = self._sweep if self.op.tiling.reductions else self._part_of_k if self.op.splits > 1 else self._tile
        return way(self.problem.scheduler.first_tile(job), at)

    def _epilogue(self, tile: Tile, whole: bool = False) -> Callable[..., None]:
        staging = Staging(self.body, self.share, tile, self.problem.described.results, self.block.staging())
        return partial(Epilogue(self.body, self.share, tile, self.spare_registers, whole).run, staging)

    def _tile(self, tile: Tile, at: Position) -> Position:
        epilogue, at = self._epilogue(tile), self.main_loop.multiply(at)
        with when(self.has_rows):
            epilogue(self.main_loop.sum_in)
        self.main_loop.release()
        return at

    def _part_of_k(self, tile: Tile, at: Position) -> Position:
        epilogue, at = self._epilogue(tile), self.main_loop.multiply(at)
        partials = PartialSums(self.share, self.block.partials, self.problem.scheduler.rank())
        with when(self.has_rows):
            partials.send(self.main_loop.sum_in)
        self.block.synchronise()
        with when((partials.owner == partials.rank) & self.has_rows):
            epilogue(partials.totals())
        return at

    def _sweep(self, first: Tile, at: Position) -> Position:
        """Only the last tile can lack columns, so the others go without masks."""
        width, right = self.op.tile_n, self.problem.scheduler.right(first)
        reductions = RowReductions(self.body, self.share)

        def visit(whole: bool, left: Int32, stage: Int32, phase: Int32, *carried: Value) -> list[Value]:
            reductions.resume(carried)
            with self.body.scope():
                epilogue = self._epilogue(replace(first, left=left), whole)
                following = self.main_loop.multiply(Position(stage, phase))
                epilogue(self.main_loop.sum_in, reductions.take)
            self.main_loop.release()
            reductions.move(-width)
            return [*following, *reductions.values]

        edge = first.left + quotient(right - first.left, width) * width
        state = loop(first.left, edge, width, [*at, *reductions.values], partial(visit, True))
        stage, phase, *carried = loop(edge, right, width, state, partial(visit, False))
        reductions.resume(carried)
        reductions.finish(first, edge + Int32(edge < right) * width, self.block.exchange)
        return Position(stage, phase)
