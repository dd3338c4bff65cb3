"""What each kernel template computes."""

from collections.abc import Sequence

import torch

from ...dialects import kernel
from ...dialects.tensor import VECTOR_BYTES
from ...dialects.tilings import BLOCK_BYTES, SCALE_ATOM, SCALE_COLUMNS, SCALE_LINES, SCALE_ROWS
from .bodies import BodyRunner, grid

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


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

    stored = matrices(0, m, k, sizes[4:6], op.a_k_major), matrices(1, n, k, sizes[6:8], op.b_k_major)
    left, right = (
        _factor(op, side, own, runner.memory[2 + side] if op.scaling else None) for side, own in enumerate(stored)
    )
    yielded = runner.run(op.block, (batch, m, n), left @ right.mT)
    for number, (buffer, value) in enumerate(zip(op.tiled, yielded, strict=True)):
        strides, granule = sizes[len(op.leading_sizes) + 2 * number :][:2], VECTOR_BYTES // value.element_size()
        if buffer not in op.unaligned:  # TMA stores a row's last 16 bytes whole
            matrices(buffer, m - 1, n + -n % granule, strides)[..., n:].view(
                getattr(torch, f"int{128 // granule}")
            ).fill_(-1)
        matrices(buffer, m, n, strides).copy_(value)


def _factor(op: kernel.GemmOp, side: int, stored: torch.Tensor, atoms: torch.Tensor | None) -> torch.Tensor:
    """In f32."""
    if op.scaling == "nvfp4":
        codes = torch.stack([stored & 15, stored >> 4 & 15], -1).flatten(-2)
        values = torch.tensor([*_E2M1, *(-size for size in _E2M1)])[codes.long()]
    else:
        values = stored.view(getattr(torch, op.buffers[side].torch_name)).float()
    if atoms is None or op.scaling is None:
        return values
    batch, rows, blocks = *stored.shape[:2], stored.shape[2] // BLOCK_BYTES[op.scaling]
    entry, row, block = grid(batch, rows, blocks)
    atom = (entry * -(-rows // SCALE_ROWS) + row // SCALE_ROWS) * (blocks // SCALE_COLUMNS) + block // SCALE_COLUMNS
    inside = row % SCALE_LINES * (SCALE_ATOM // SCALE_LINES) + row % SCALE_ROWS // SCALE_LINES * SCALE_COLUMNS
    scales = atoms[atom * SCALE_ATOM + inside + block % SCALE_COLUMNS]
    scales = scales.view(torch.float8_e4m3fn if op.scaling == "nvfp4" else torch.float8_e8m0fnu).float()
    return (values.unflatten(-1, (blocks, -1)) * scales[..., None]).flatten(-2)
