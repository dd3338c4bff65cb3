"""What `kernel.chain` computes."""

from collections.abc import Sequence

import torch

from ...dialects import kernel
from ...dialects.tensor import VECTOR_BYTES
from .bodies import BodyRunner, flat_memory


def weight_shapes(op: kernel.ChainOp, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """As they lie in memory: rows, and the length of one."""
    shapes = [*[(sizes[1], op.k)] * op.firsts, (op.n, sizes[1])]
    return [shape if k_major else (shape[1], shape[0]) for shape, k_major in zip(shapes, op.k_major, strict=True)]


def run_chain(op: kernel.ChainOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
    m, widths = sizes[0], (op.k, sizes[1], op.n)
    assert op.ragged or sizes[1] % op.chunk == 0, "the chunks are not whole"
    weights: list[torch.Tensor] = []
    for buffer, shape in enumerate(weight_shapes(op, sizes)):
        memory, stride = flat_memory(buffers[buffer]), sizes[len(op.leading_sizes) + buffer]
        assert stride and not (memory.data_ptr() | stride * memory.element_size()) % VECTOR_BYTES, (
            "TMA needs addresses and strides in multiples of 16 bytes"
        )
        stored = memory.as_strided(shape, (stride, 1)).float()
        weights.append(stored.T if op.k_major[buffer] else stored)
    sums: list[torch.Tensor] = []
    for region, width, lanes, following in zip(
        op.regions, widths, op.body_lanes, (weights[:-1], weights[-1:], []), strict=True
    ):
        yielded = BodyRunner(buffers, sizes, lanes).run(region.block, (m, width), *sums)
        sums = [yielded[0].float() @ weight for weight in following]
