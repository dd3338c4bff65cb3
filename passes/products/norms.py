"""An RMS norm between two products becomes a sum of squares in the first, and a scale of each row in the second.

The rows pass between them without that scale, so this is for bf16, whose range is f32's.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import BF16, F32
from ...dialects.sizes import hint
from ...dialects.tensor import tensor_of
from ..engines import Gate
from ..engines.gemm import best_span, problem_of
from ..epilogues import epilogue_before
from ..rewriting import erase_unused

_MOST_STEPS = 8
_MOST_PARTS = 8
"""The second product adds them up for each of its tiles."""


def fold_norms(block: Block, gate: Gate) -> bool:
    changed = False
    for op in [op for op in block.ops if isinstance(op, cudnn.RmsNormOp | cudnn.ReduceOp)]:
        steps = _steps_to_products(op)
        if steps and (span := _span_for(op, gate, [*_products_of(steps[-1].result)])) is not None:
            _fold(op, steps, span)
            changed = True
    erase_unused(block)
    return changed


def _products_of(value: SSAValue) -> Iterator[cudnn.MatmulOp | None]:
    """Those that take its rows as their A. None stands for any other reader."""
    for use in value.uses:
        op = use.operation
        if isinstance(op, cudnn.ReshapeOp) and op.shape[-1:] == op.source.shape[-1:]:
            yield from _products_of(op.result)
        else:
            is_a = isinstance(op, cudnn.MatmulOp) and use.index == 0 and op.output.shape[:-1] == op.inputs[0].shape[:-1]
            yield op if is_a and isinstance(op, cudnn.MatmulOp) and op.inputs[0].dtype == BF16 else None


def _is_sum_of_squares(op: cudnn.ReduceOp) -> bool:
    square = op.operands[0].owner
    is_square = isinstance(square, cudnn.PointwiseOp) and square.mode == "mul" and len({*square.operands}) == 1
    return is_square and op.mode in ("sum", "mean")


def _steps_to_products(op: cudnn.RowOp) -> list[cudnn.TensorOp] | None:
    """From the op on, each the only reader of the last: some on the statistic, one that scales the row, and gains."""
    source = op.inputs[0]
    is_plain = _is_sum_of_squares(op) if isinstance(op, cudnn.ReduceOp) else not op.port("bias")
    if not is_plain or op.axes != (source.rank - 1,) or source.dtype not in (BF16, F32):
        return None
    steps: list[cudnn.TensorOp] = [op]
    while len(steps) < _MOST_STEPS and (last := steps[-1].result).has_one_use():
        (use,) = last.uses
        following = use.operation
        if not isinstance(following, cudnn.PointwiseOp) or following.output.dtype not in (BF16, F32):
            break
        if following.output.shape == source.shape:
            divides = following.mode == "div" and use.index == (tensor_of(last).shape != source.shape)
            has_rows = any(tensor.shape == source.shape for tensor in following.inputs)
            if not has_rows or (following.mode not in ("mul", "cast") and not divides):
                return None
        elif following.output.shape != op.output.shape:
            return None
        steps.append(following)
    readers = [*_products_of(steps[-1].result)]
    return steps if steps[-1].output.shape == source.shape and readers and all(readers) else None


def _span_for(op: cudnn.RowOp, gate: Gate, readers: list[cudnn.MatmulOp | None]) -> int | None:
    found, width = epilogue_before(op.operands[:1]), op.inputs[0].shape[-1]
    if not found or not isinstance(first := found.latest, cudnn.MatmulOp) or not isinstance(width, int):
        return None
    is_row = found.domain.pinned.get(op.operands[0], (None,))[-1] == found.domain.point[-1]
    if (
        not is_row
        or width == 1
        or any(each is None or gate.choose(each).engine.name != "gemm" for each in (first, *readers))
    ):
        return None
    problem = replace(problem_of(first, ()), work=_MOST_STEPS + len(found.own_steps))
    return best_span(first, gate.target, problem, is_stored=True, shortest=-(-hint(width) // _MOST_PARTS))


def _sum_in_parts(b: GraphBuilder, source: SSAValue, span: int) -> SSAValue:
    last = tensor_of(source).rank - 1
    parts = b.op(cudnn.ReducePartsOp, source, axis=last, mode="sum", length=span or None)
    each = (b.slice(parts, last, number, 1) for number in range(hint(tensor_of(parts).shape[-1])))
    return reduce(lambda total, part: b.pointwise("add", total, part), each)


def _fold(op: cudnn.RowOp, steps: list[cudnn.TensorOp], span: int) -> None:
    b, source, shape = GraphBuilder(op), op.operands[0], op.inputs[0].shape
    if isinstance(op, cudnn.RmsNormOp):
        mean = b.pointwise("div", _sum_in_parts(b, b.pointwise("mul", source, source, compute=F32), span), shape[-1])
        scale, mode, scaling = b.pointwise("rsqrt", b.pointwise("add", mean, op.epsilon)), "mul", op
        rows = b.pointwise("mul", source, op.port("scale") or 1.0, compute=F32)
    else:
        total = _sum_in_parts(b, source, span)
        total = b.pointwise("div", total, shape[-1]) if op.params["mode"] == "mean" else total
        op.result.replace_all_uses_with(b.cast(total, op.output.dtype))
        scaling = next(step for step in steps if isinstance(step, cudnn.PointwiseOp) and step.output.shape == shape)
        rows, scale = sorted(scaling.operands, key=lambda value: tensor_of(value).shape != shape)
        mode = scaling.mode
    readers = [*_products_of(steps[-1].result)]
    scaling.result.replace_all_uses_with(
        GraphBuilder(scaling).pointwise("mul", rows, 1.0, compute=F32, into=scaling.output.dtype)
    )
    for product in filter(None, readers):
        _scale_rows(product, mode, scale)


def _scale_rows(op: cudnn.MatmulOp, mode: str, scale: SSAValue) -> None:
    b, bias, dtype = GraphBuilder(op), op.port("bias"), op.output.dtype
    operands = b.changed(op, [F32], bias=None).result, b.reshape(scale, (*op.output.shape[:-1], 1))
    scaled = b.pointwise(mode, *operands, compute=F32, into=F32 if bias else dtype)
    op.result.replace_all_uses_with(b.pointwise("add", scaled, bias, compute=F32, into=dtype) if bias else scaled)
