"""Makes the case for a chain's first-use check."""

from collections.abc import Sequence

import torch

from ...dialects import kernel, scalar
from ...dialects.kernel.chain import GROUP_ROWS
from ...dialects.sizes import hint, round_up
from ...dialects.tensor import VECTOR_BYTES
from ...runtime import cases
from ...runtime.program import Json
from .cases import FACTORS, OVERHANG, Reach, content_of, palette_of
from .chains import run_chain, weight_shapes


class _ReachApart(Reach):
    def _store(self, op: scalar.StoreOp, offset: torch.Tensor, value: torch.Tensor, extents: Sequence[int]) -> None:
        assert offset.unique().numel() == extents[0] * extents[1], "its stores collide"
        super()._store(op, offset, value, extents)


def chain_case_for(op: kernel.ChainOp) -> Json:
    """One block takes a whole turn and a ragged tile, through more chunks than stages.

    Bodies whose places would then collide, or leave a table, stay within the example.
    """
    if not op.example:
        return {"missing": "its IR has no example"}
    wanted = (
        op.groups * GROUP_ROWS + OVERHANG,
        (op.stages + 1) * op.chunk + op.ragged * (OVERHANG + op.body_lanes[1] - 1),
    )
    reason = ""
    for extents in (wanted, tuple(map(min, wanted, op.example))):
        for index in (0, 1):
            try:
                return _case(op, [*extents], index)
            except (AssertionError, IndexError) as error:
                reason = str(error)
    return {"missing": reason}


def _case(op: kernel.ChainOp, extents: list[int], index: int) -> Json:
    (m, hidden), shapes = extents, weight_shapes(op, extents)
    strides = [hint(round_up(length, VECTOR_BYTES)) for _, length in shapes]
    sizes = [*extents, *strides, *op.example[len(extents) + len(strides) :]]
    reach = _ReachApart(op, sizes, index)
    for region, width, count in zip(op.regions, (op.k, hidden, op.n), (0, op.firsts, 1), strict=True):
        reach.run(region.block, (m, width), *[torch.zeros(1, 1)] * count)

    def palette(buffer: int) -> list[int]:
        """Sums stay near 1, so that no body makes much of a rounding."""
        if buffer not in op.weights:
            return palette_of(op, buffer, index)
        depth = op.k if buffer < op.firsts else hidden
        return palette_of(op, buffer, index, [factor / 2 ** (depth.bit_length() // 2) for factor in FACTORS])

    spans = {buffer: rows * stride for buffer, ((rows, _), stride) in enumerate(zip(shapes, strides, strict=True))}
    written = {inner.buffer for inner in op.walk() if isinstance(inner, scalar.StoreOp)}
    buffers = reach.buffers(spans, written, palette)
    tensors = [content_of(buffer, place) for place, buffer in enumerate(buffers)]
    run_chain(op, tensors, sizes)
    for number in written:
        buffers[number] |= {"answer": cases.packed(tensors[number].view(torch.uint8).numpy()), "spoils_gaps": False}
    return {"sizes": sizes, "sm_count": 1, "buffers": buffers}
