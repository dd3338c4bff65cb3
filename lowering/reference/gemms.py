"""What `kernel.gemm` computes."""

from collections.abc import Sequence

import torch

from ...dialects import kernel
from ...dialects.tensor import VECTOR_BYTES
from ...dialects.tilings import BLOCK_BYTES, SCALE_ATOM, SCALE_COLUMNS, SCALE_LINES, SCALE_ROWS
from .bodies import BodyRunner, grid

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def run_gemm(op: kernel.GemmOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
    matrices, m, n, k, _, span, groups = sizes[: len(op.leading_sizes)]
    runner, batch = BodyRunner(buffers, sizes, op.lanes, span), 1 if op.groups else matrices

    def view(buffer: int, *shape: int, row_major: bool = True) -> torch.Tensor:
        memory, (outer, between) = runner.memory[buffer], sizes[op.strides_of(buffer)]
        spans = (memory.data_ptr(), outer * memory.element_size(), between * memory.element_size())
        assert buffer in op.unaligned or (outer and not any(span % VECTOR_BYTES for span in spans)), (
            "TMA needs addresses and strides in multiples of 16 bytes"
        )
        return memory.as_strided(shape, (between, outer, 1) if row_major else (between, 1, outer))

    if op.computed:
        (a,) = BodyRunner(buffers, sizes, op.prologue_lanes).run(op.regions[1].block, (batch, m, k))
    else:
        a = view(0, batch, m, k, row_major=op.a_k_major)
    weights = [view(b, matrices, n * (1 + op.interleaved), k, row_major=op.b_k_major) for b in op.b_buffers]
    weights = [weights[0][:, start::2] for start in range(2)] if op.interleaved else weights
    left, scales = _factor(op, 0, a, runner.memory[2] if op.scaling else None), runner.memory[3] if op.scaling else None
    ends = _ends(op, runner.memory[op.factor_buffers], groups, m) if op.groups else None
    sums = [_multiply(left, _factor(op, 1, each, scales), ends) for each in weights]
    sums += [each[..., torch.arange(n) ^ op.partner] for each in sums if op.partner]
    for buffer, value in zip(op.tiled, runner.run(op.block, (batch, m, n), *sums), strict=True):
        granule, (lines, length) = VECTOR_BYTES // value.element_size(), (n, m) if buffer in op.turned else (m, n)
        if buffer not in op.unaligned:  # TMA stores a row's last 16 bytes whole
            gaps = view(buffer, batch, lines - 1, length + -length % granule)[..., length:]
            gaps.view(getattr(torch, f"int{128 // granule}")).fill_(-1)
        view(buffer, batch, m, n, row_major=buffer not in op.turned).copy_(value)


def _ends(op: kernel.GemmOp, offsets: torch.Tensor, groups: int, rows: int) -> list[int]:
    """Of all groups but the last."""
    assert groups <= op.groups, "the table of groups is too short"
    return offsets[not op.ends :][: groups - 1].clamp(0, rows).cummax(0).values.tolist()


def _multiply(left: torch.Tensor, right: torch.Tensor, ends: list[int] | None) -> torch.Tensor:
    if ends is None:
        return left @ right.mT
    return torch.cat([rows @ right[group % len(right)].T for group, rows in enumerate(left.tensor_split(ends, 1))], 1)


def _factor(op: kernel.GemmOp, side: int, stored: torch.Tensor, atoms: torch.Tensor | None) -> torch.Tensor:
    """In f32."""
    if op.scaling == "nvfp4":
        codes = torch.stack([stored & 15, stored >> 4 & 15], -1).flatten(-2)
        values = torch.tensor([*_E2M1, *(-size for size in _E2M1)])[codes.long()]
    else:
        values = stored.view(getattr(torch, op.factor_dtypes[side].torch_name)).float()
    if atoms is None or op.scaling is None:
        return values
    batch, rows, blocks = *stored.shape[:2], stored.shape[2] // BLOCK_BYTES[op.scaling]
    entry, row, block = grid(batch, rows, blocks)
    atom = (entry * -(-rows // SCALE_ROWS) + row // SCALE_ROWS) * (blocks // SCALE_COLUMNS) + block // SCALE_COLUMNS
    inside = row % SCALE_LINES * (SCALE_ATOM // SCALE_LINES) + row % SCALE_ROWS // SCALE_LINES * SCALE_COLUMNS
    scales = atoms[atom * SCALE_ATOM + inside + block % SCALE_COLUMNS]
    scales = scales.view(torch.float8_e4m3fn if op.scaling == "nvfp4" else torch.float8_e8m0fnu).float()
    return (values.unflatten(-1, (blocks, -1)) * scales[..., None]).flatten(-2)
