"""What each kernel template computes."""

from collections.abc import Sequence

import torch

from ...dialects import kernel
from .attention import run_attention
from .bodies import BodyRunner
from .chains import run_chain
from .gemms import run_gemm
from .loops import run_loop
from .orderings import run_ordering


def run_kernel(op: kernel.KernelOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
    if isinstance(op, kernel.LoopOp):
        run_loop(op, buffers, sizes)
        return
    if isinstance(op, kernel.ordering.RowsOp):
        run_ordering(op, BodyRunner(buffers, sizes, op.lanes), sizes)
        return
    if isinstance(op, kernel.MatmulOp):
        batch, m, n, k = sizes[:4]
        runner = BodyRunner(buffers, sizes, op.lanes)
        (left,) = runner.run(op.regions[0].block, (batch, m, k))
        (right,) = runner.run(op.regions[1].block, (batch, n, k))
        runner.run(op.regions[2].block, (batch, m, n), left @ right.mT)
        return
    if isinstance(op, kernel.AttentionOp):
        run_attention(op, buffers, sizes)
        return
    if isinstance(op, kernel.ChainOp):
        run_chain(op, buffers, sizes)
        return
    assert isinstance(op, kernel.AnyGemm)
    for part in kernel.arguments_of_parts(op, buffers, sizes):
        run_gemm(*part)
