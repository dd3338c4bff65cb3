"""Runs a `kernel.loop`, and checks what it claims about its rows and vectors."""

from collections.abc import Sequence

import torch

from ...dialects import kernel, scalar
from .bodies import BodyRunner, grid


def run_loop(op: kernel.LoopOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
    rows, columns = sizes[:2]
    assert not op.resident or columns <= op.held_columns, "a resident row must fit its threads"
    assert rows % op.row_lanes == 0, "the row lanes must divide the rows"
    needs_a_vector = op.skewed and op.resident and not op.staged
    assert not needs_a_vector or columns >= 2 * op.lanes - 1, "a skewed row in registers must hold a whole vector"
    _LoopRunner(op, buffers, sizes).run(op.block, (rows, columns))


class _LoopRunner(BodyRunner):
    def __init__(self, op: kernel.LoopOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
        super().__init__(buffers, sizes, 1 if op.skewed else op.lanes)
        self.loop = op

    def _check_access(self, op: scalar.MemoryOp, offset: torch.Tensor) -> None:
        super()._check_access(op, offset)
        (rows, columns), lanes = self.sizes[:2], self.loop.lanes
        if op.row_access != "lanes":
            self.check_vectors(op, op.row_access, offset.expand(rows, -1).T.unflatten(-1, (-1, self.loop.row_lanes)))
        if op.access != "lanes" and self.loop.skewed:
            row, column = grid(rows, columns)
            first = column - (row * self.sizes[2] + column) % lanes
            in_vectors = (first >= 0) & (first + lanes <= columns)
            self.check_vectors(op, op.access, offset.expand(rows, columns)[in_vectors].view(-1, lanes))
