"""Makes the case for a chain's first-use check."""

from functools import partial
from itertools import product

import torch

from ...dialects import kernel
from ...dialects.kernel.chain import GROUP_ROWS
from ...dialects.sizes import hint, round_up
from ...dialects.tensor import VECTOR_BYTES
from ...runtime.program import Json
from .cases import FACTORS, OVERHANG, ReachApart, add_answers, content_of, first_valid, palette_of, stored_buffers
from .chains import run_chain, weight_shapes


def chain_case_for(op: kernel.ChainOp) -> Json:
    """One block takes a whole turn and a ragged tile, through more chunks than stages.

    Bodies whose places would then collide, or leave a table, stay within the example.
    """
    wanted = (
        op.groups * GROUP_ROWS + OVERHANG,
        (op.stages + 1) * op.chunk + op.ragged * (OVERHANG + op.body_lanes[1] - 1),
    )
    attempts = product(([*wanted], [*map(min, wanted, op.example)]), (0, 1))
    return first_valid(op, (partial(_case, op, *attempt) for attempt in attempts))


def _case(op: kernel.ChainOp, extents: list[int], index: int) -> Json:
    (m, hidden), shapes = extents, weight_shapes(op, extents)
    strides = [hint(round_up(length, VECTOR_BYTES)) for _, length in shapes]
    sizes = [*extents, *strides, *op.example[len(extents) + len(strides) :]]
    reach = ReachApart(op, sizes, index)
    for region, width, count in zip(op.regions, (op.k, hidden, op.n), (0, op.firsts, 1), strict=True):
        reach.run(region.block, (m, width), *[torch.zeros(1, 1)] * count)

    def palette(buffer: int) -> list[int]:
        """Sums stay near 1, so that no body makes much of a rounding."""
        if buffer not in op.weights:
            return palette_of(op, buffer, index)
        depth = op.k if buffer < op.firsts else hidden
        return palette_of(op, buffer, index, [factor / 2 ** (depth.bit_length() // 2) for factor in FACTORS])

    spans = {buffer: rows * stride for buffer, ((rows, _), stride) in enumerate(zip(shapes, strides, strict=True))}
    buffers = reach.buffers(spans, stored_buffers(op), palette)
    tensors = [content_of(buffer, place) for place, buffer in enumerate(buffers)]
    run_chain(op, tensors, sizes)
    add_answers(buffers, tensors)
    return {"sizes": sizes, "sm_count": 1, "buffers": buffers}
