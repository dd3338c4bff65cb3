"""Rewrites that cut one op into several, where one kernel would leave most of the GPU idle or take too many buffers."""

import math

from xdsl.ir import SSAValue

from ..dialects import cudnn
from ..dialects.builder import GraphBuilder
from ..dialects.dtypes import accumulator
from ..dialects.sizes import Size, divisor, hint, product

MOST_CONCATENATED = 16
_ENOUGH_ELEMENTS_PER_BLOCK = 1 << 17
_PARTS = 256
_VECTOR = 8


def split_concatenation(b: GraphBuilder, op: cudnn.ConcatenateOp) -> SSAValue | None:
    """Each element of a concatenation looks at every operand."""
    if len(op.operands) <= MOST_CONCATENATED:
        return None
    runs = [op.operands[start : start + MOST_CONCATENATED] for start in range(0, len(op.operands), MOST_CONCATENATED)]
    return b.op(cudnn.ConcatenateOp, *(b.op(cudnn.ConcatenateOp, *run, axis=op.axis) for run in runs), axis=op.axis)


def split_reduction(b: GraphBuilder, op: cudnn.ReduceOp) -> SSAValue | None:
    """A few long rows are reduced in parts first, and then across the parts."""
    source, shape = op.operands[0], op.inputs[0].shape
    length = product(shape[axis] for axis in op.axes)
    is_column = bool(op.axes) and any(size != 1 for size in shape[max(op.axes) + 1 :])
    rows_per_block = 32 if is_column else 1
    if hint(op.output.numel) >= _PARTS * rows_per_block or hint(length) * rows_per_block < _ENOUGH_ELEMENTS_PER_BLOCK:
        return None
    dtype, axis = op.inputs[0].dtype, next(axis for axis in sorted(op.axes) if shape[axis] != 1)
    extreme = math.inf if dtype.kind == "float" else 2 ** (8 * dtype.bytes - 1) - 1
    if op.mode in ("max", "min") and (dtype.kind != "float" and dtype.bytes < 4):
        return None
    identity = {"max": -extreme - 1, "min": extreme, "prod": 1}.get(op.mode, 0)

    size = shape[axis]
    parts = size if isinstance(size, int) and size <= _PARTS else _PARTS
    multiple = _VECTOR if axis == len(shape) - 1 else 1
    part: Size = (
        size // parts
        if divisor(size) % parts == 0
        else (size + (parts * multiple - 1)) // (parts * multiple) * multiple
    )
    if parts * part != size:
        high = tuple(parts * part - size if other == axis else 0 for other in range(len(shape)))
        source = b.op(cudnn.PadOp, source, low=(0,) * len(shape), high=high, value=identity)
    source = b.reshape(source, (*shape[:axis], parts, part, *shape[axis + 1 :]))

    wide = accumulator(max(dtype, op.output.dtype, key=lambda each: each.bytes))
    mode = "sum" if op.mode == "mean" else op.mode
    partial = b.op(cudnn.ReduceOp, source, axes=tuple(a + 1 for a in op.axes if a >= axis), mode=mode, into=wide)
    total = b.op(cudnn.ReduceOp, partial, axes=(axis,), mode=mode, into=wide if op.mode == "mean" else op.output.dtype)
    total = b.pointwise("div", total, length, into=op.output.dtype) if op.mode == "mean" else total
    return b.reshape(total, op.output.shape)
