"""A reduction in parts as an ordinary one, and the second stage that joins the parts."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import I64
from ...dialects.sizes import product
from ...dialects.tensor import tensor_of
from ..splitting import padding_for


def reduce_parts(b: GraphBuilder, op: cudnn.ReducePartsOp) -> SSAValue:
    (source,), axis, (shape, dtype) = op.operands, op.axis, (op.inputs[0].shape, op.inputs[0].dtype)
    if op.length is None:
        return b.reduce(op.mode, source, [axis], op.output.dtype)
    parts, neutral = (
        op.output.shape[axis],
        padding_for({"logsumexp": "max"}.get(op.mode, op.mode.removeprefix("arg")), dtype),
    )
    high = tuple(parts * op.length - size if other == axis else 0 for other, size in enumerate(shape))
    padded = b.op(cudnn.PadOp, source, low=(0,) * len(shape), high=high, value=neutral) if any(high) else source
    runs = b.reshape(padded, (*shape[:axis], parts, op.length, *shape[axis + 1 :]))
    outcome = b.reshape(b.reduce(op.mode, runs, [axis + 1], op.output.dtype), op.output.shape)
    if op.mode.startswith("arg"):
        return b.pointwise("add", outcome, b.pointwise("mul", b.iota(parts, axis, len(shape)), op.length))
    return outcome


def join_parts(b: GraphBuilder, op: cudnn.ReduceOp, parts_by: Callable[[str], SSAValue]) -> SSAValue:
    """What the op gives, from its source reduced in parts by any mode."""
    mode, dtype = "sum" if op.mode == "mean" else op.mode, op.output.dtype
    parts = parts_by(mode)
    if tensor_of(parts).shape != op.output.shape and mode.startswith("arg"):
        values, f = parts_by(mode[3:]), b.pointwise
        is_best = f("bitwise_or", f("eq", values, b.reduce(mode[3:], values, op.axes)), f("ne", values, values))
        parts = b.reduce("min", f("where", is_best, parts, 2**63 - 1, compute=I64), op.axes)
    elif tensor_of(parts).shape != op.output.shape:
        parts = b.reduce(mode, parts, op.axes)
    if op.mode == "mean":
        return b.pointwise("div", parts, product(op.inputs[0].shape[axis] for axis in op.axes), into=dtype)
    return b.cast(parts, dtype)
