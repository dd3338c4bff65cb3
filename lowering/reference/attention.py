"""What `kernel.attention` computes. Like the template, it takes `cells` and `present` at their word."""

import math
from collections.abc import Sequence

import torch

from ...dialects import kernel
from ...dialects.cudnn.attention import CELL, IS_MASKED, MATTERS
from ...dialects.kernel.attention import FLOAT8_PEAK, RESULT_LANES
from ...dialects.tensor import VECTOR_BYTES
from .bodies import BodyRunner, grid


class Entry(BodyRunner):
    """Runs bodies for one batch entry, whose queries and keys may be fewer than the most."""

    def __init__(
        self, op: kernel.AttentionOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int], entry: int
    ) -> None:
        super().__init__(buffers, sizes, 1)
        self.op, self.entry = op, entry

    def points(self, extents: Sequence[int]) -> list[torch.Tensor]:
        first, *others = grid(*extents)
        return [first + self.entry, *others]

    def body(
        self, name: str, extents: Sequence[int], *extra: torch.Tensor, lanes: int = 1, only: slice | None = None
    ) -> list[torch.Tensor]:
        self.lanes = lanes
        return self.run(self.op.body(name), (1, *extents), *extra, only=only) if all(extents) else []

    def matrix(self, buffer: int, heads: int, length: int, columns: int, rows: int) -> torch.Tensor:
        """With zeros from `length` up to `rows`."""
        memory, (between, across, down) = self.memory[buffer], self.sizes[self.op.strides_of(buffer)]
        size = memory.element_size()
        assert down and not (memory.data_ptr() | (between | across | down) * size) % VECTOR_BYTES, (
            "TMA needs addresses and strides in multiples of 16 bytes"
        )
        starts = self.entry * between + torch.arange(length) * down
        if self.op.clipped and buffer < 3 and length:
            (starts,) = self.body("places", [length], only=slice(buffer, buffer + 1))
        head, _, column = grid(heads, length, columns)
        found = memory[head * across + starts.view(-1, 1) + column]
        found = found.view(getattr(torch, self.op.buffers[buffer].torch_name)).float() if size == 1 else found
        return torch.cat([found, found.new_zeros(heads, rows - length, columns)], 1)[None]


def run_attention(op: kernel.AttentionOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
    if op.clipped:  # how far a ragged tensor reaches is data
        rests = (each.untyped_storage().nbytes() // each.element_size() - each.storage_offset() for each in buffers)
        buffers = [each.as_strided([rest], [1]) for each, rest in zip(buffers, rests, strict=True)]
    largest = {buffer: torch.zeros(()) for buffer in op.maxima}
    for entry in range(sizes[0]):
        own = Entry(op, buffers, sizes, entry)
        for buffer in largest:
            own.memory[buffer][0] = 0
        run_entry(op, own, *sizes[1:6])
        for buffer, before in largest.items():
            own.memory[buffer][0] = largest[buffer] = torch.maximum(before, own.memory[buffer][0])


def run_entry(op: kernel.AttentionOp, own: Entry, heads: int, queries: int, keys: int, *groups: int) -> None:
    assert not op.whole or keys % op.tile_n == 0, "the tiles of keys are not whole"
    length, key_count, left, right = map(int, own.body("sequence", []))
    q = own.matrix(0, heads, length, op.depth, queries).float()
    k, v = (
        own.matrix(buffer, heads // group, key_count, columns, keys).float().repeat_interleave(group, 1)
        for buffer, group, columns in zip((1, 2), groups, (op.depth, op.width), strict=True)
    )
    extents, (row, column) = (heads, queries, keys), grid(queries, keys)
    staged = [own.matrix(3, heads, queries, keys, queries)] if op.staged else []
    (scores,) = own.body("score", extents, q @ k.mT, *staged, lanes=op.lanes)
    (masked,) = own.body("mask", extents, scores, lanes=op.lanes)
    cells = own.body("cells", (heads, math.ceil(queries / CELL), math.ceil(keys / CELL)))[0][
        ..., row // CELL, column // CELL
    ]
    is_seen = (cells & MATTERS > 0) & (column < key_count) & (column <= row + right) & (column >= row - left)
    scores = torch.where(cells & IS_MASKED > 0, masked, scores).masked_fill(~is_seen, -math.inf)
    peak = scores.amax(-1)
    if op.float8:
        lowered = (exact := peak.double() - math.log(FLOAT8_PEAK) / op.scale).float()
        peak = torch.where(lowered < exact, lowered.nextafter(peak), lowered)
    weights = ((scores - peak.masked_fill(peak == -math.inf, 0)[..., None]) * op.scale).exp()
    values = v.masked_fill(own.body("present", (heads, keys))[0][..., None] == 0, 0)
    sums = weights.to(torch.float8_e4m3fn if op.float8 else own.memory[0].dtype).float() @ values
    in_rows, in_results = length if op.ragged == "all" else queries, length if op.ragged else queries
    factors = own.body("row", (heads, in_rows), peak[..., :in_rows] * op.scale, weights.sum(-1)[..., :in_rows])
    if in_results:
        results = own.typed(op.body("epilogue").args[-1], sums[:, :, :in_results] * factors[0][..., :in_results, None])
        own.body("epilogue", (heads, in_results, op.width), results, lanes=RESULT_LANES)
