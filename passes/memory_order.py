"""How a kernel that computes a value would move through memory. It guides speed only, so a guess will do."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from ..dialects import cudnn
from ..dialects.sizes import Sizes, dot, hint
from ..dialects.tensor import channels_last, packed_strides, tensor_of

_MOST_VISITS = 48


class Read(NamedTuple):
    steps: Sizes
    """How far the first step along each axis goes.

    Unlike strides, these exist for every view, such as one that merges a batch with its channels.
    """
    element_bytes: int
    is_known: bool = False
    """Whether the tensor has its strides already."""


def _reads_behind(value: SSAValue) -> Iterator[Read]:
    shape = tensor_of(value).shape
    steps = [tuple(int(axis == moved and size != 1) for axis, size in enumerate(shape)) for moved in range(len(shape))]
    pending: list[tuple[SSAValue, list[Sizes]]] = [(value, [(0,) * len(shape), *steps])]
    for _ in range(_MOST_VISITS):
        if not pending:
            return
        current, points = pending.pop()
        op, tensor = current.owner, tensor_of(current)
        if isinstance(op, cudnn.ViewOp):
            pending.append((op.operands[0], [op.source_index(point) for point in points]))
        elif isinstance(op, cudnn.PointwiseOp | cudnn.ActivationOp):
            pending += [(v, points) for v in reversed(op.operands) if tensor_of(v).shape == tensor.shape]
        elif isinstance(op, cudnn.PadOp | cudnn.ConcatenateOp | cudnn.RowOp | cudnn.PoolOp):
            pending.append((op.operands[0], points))
        elif not isinstance(op, cudnn.ConstantOp | cudnn.IotaOp):
            order = channels_last(tensor.rank) if isinstance(op, cudnn.ConvOp) else None
            is_placed = isinstance(current, BlockArgument) and tensor.strides is not None
            origin, *moved = (
                dot(p, tensor.layout if is_placed else packed_strides(tensor.shape, order)) for p in points
            )
            yield Read(tuple(offset - origin for offset in moved), tensor.dtype.bytes, is_placed)


def dense_reads(value: SSAValue) -> Iterator[Read]:
    """Of the tensors that the value is computed from element by element, those that are not stretched to its shape."""
    axes = [axis for axis, size in enumerate(tensor_of(value).shape) if size != 1]
    return (read for read in _reads_behind(value) if all(hint(read.steps[axis]) for axis in axes))


def leading_read(value: SSAValue) -> Read:
    tensor = tensor_of(value)
    return next(chain(dense_reads(value), _reads_behind(value)), Read(packed_strides(tensor.shape), tensor.dtype.bytes))


def slowest_first(strides: Sizes) -> list[int]:
    """The axes. Those along which nothing moves go first."""
    return sorted(range(len(strides)), key=lambda axis: (hint(strides[axis]) != 0, -abs(hint(strides[axis]))))
