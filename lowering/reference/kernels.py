"""What each kernel template computes."""

from collections.abc import Sequence

import torch

from ...dialects import kernel
from ...dialects.tensor import VECTOR_BYTES
from .bodies import BodyRunner


def run_kernel(op: kernel.KernelOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
    runner = BodyRunner(buffers, sizes, op.lanes)
    if isinstance(op, kernel.LoopOp):
        assert not op.resident or sizes[1] <= op.row_threads * op.unroll * op.lanes, (
            "a resident row must fit its threads"
        )
        runner.run(op.block, sizes[:2])
        return
    batch, m, n, k = sizes[:4]
    if isinstance(op, kernel.MatmulOp):
        (left,), (right,) = (
            runner.run(op.regions[0].block, (batch, m, k)),
            runner.run(op.regions[1].block, (batch, n, k)),
        )
        runner.run(op.regions[2].block, (batch, m, n), left @ right.mT)
        return
    assert isinstance(op, kernel.GemmOp)

    def matrices(buffer: int, rows: int, columns: int, strides: Sequence[int], row_major: bool = True) -> torch.Tensor:
        memory, (outer, between) = runner.memory[buffer], strides
        spans = (memory.data_ptr(), outer * memory.element_size(), between * memory.element_size())
        assert buffer in op.unaligned or (outer and not any(span % VECTOR_BYTES for span in spans)), (
            "TMA needs addresses and strides in multiples of 16 bytes"
        )
        return memory.as_strided((batch, rows, columns), (between, outer, 1) if row_major else (between, 1, outer))

    left, right = matrices(0, m, k, sizes[4:6], op.a_k_major), matrices(1, n, k, sizes[6:8], op.b_k_major)
    yielded = runner.run(op.block, (batch, m, n), left.float() @ right.float().mT)
    for number, (buffer, value) in enumerate(zip(op.tiled, yielded, strict=True)):
        matrices(buffer, m, n, sizes[len(op.leading_sizes) + 2 * number :][:2]).copy_(value)
