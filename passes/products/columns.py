"""Parts of one product's columns that are worked on become products of their own, with those parts of the weights.

That turns packed and interleaved weights into separate ones, and copies nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.views import delinearize
from ...dialects.sizes import Index, Size, divisor, dot, has_index, hint, of, product
from ...dialects.tensor import VECTOR_BYTES, packed_strides, tensor_of
from ...dialects.tilings import MOST_PRODUCTS
from ..engines import Gate
from ..epilogues import meet, pointwise_after
from .merging import MOST_BRANCHES

_MOST_STEPS = 16


@dataclass(frozen=True)
class _Columns:
    start: Size
    length: Size
    step: int


def slice_weights(block: Block, gate: Gate) -> bool:
    changed = False
    for op in [op for op in block.ops if isinstance(op, cudnn.MatmulOp | cudnn.GroupedMatmulOp)]:
        whole = _with_all_columns(op.result)
        slices = [*_slices_of(whole[-1])]
        parts = {each: part for each in slices if each and (part := _columns_of(each, whole[-1]))}
        if len(parts) == len(slices) > 1 and _gain_apart(op, parts) and gate.choose(op).engine.name == "gemm":
            for each, part in parts.items():
                b = GraphBuilder(each)
                each.result.replace_all_uses_with(b.reshape(_narrowed(b, whole, part), each.output.shape))
            changed = True
    return changed


def _gain_apart(op: Operation, parts: dict[cudnn.SliceOp, _Columns]) -> bool:
    """Whether they would share an MMA, or be branches of which some have an epilogue."""
    if len({part.length for part in parts.values()}) == 1 and len(parts) <= MOST_PRODUCTS and meet(parts):
        return True
    runs = sorted(parts.values(), key=lambda part: hint(part.start))
    in_order = all(one.step == 1 and one.start + one.length == other.start for one, other in pairwise(runs))
    is_aligned = all(divisor(part.length) % VECTOR_BYTES == 0 for part in runs)
    is_plain = isinstance(op, cudnn.MatmulOp)
    return is_plain and in_order and is_aligned and len(parts) <= MOST_BRANCHES and any(map(pointwise_after, parts))


def _with_all_columns(value: SSAValue) -> list[SSAValue]:
    """The product, and each value after it that is the only reader of the last and has the same columns."""
    chain, shape = [value], tensor_of(value).shape
    while len(chain) < _MOST_STEPS and len(users := {use.operation for use in chain[-1].uses}) == 1:
        (op,) = users
        if not isinstance(op, cudnn.PointwiseOp | cudnn.ReshapeOp):
            break
        if op.output.shape[-1:] != shape[-1:] or op.output.numel != product(shape):
            break
        chain.append(op.result)
    return chain


def _slices_of(value: SSAValue) -> Iterator[cudnn.SliceOp | None]:
    """None stands for any other reader."""
    for op in (use.operation for use in value.uses):
        if isinstance(op, cudnn.ReshapeOp):
            yield from _slices_of(op.result)
        else:
            yield op if isinstance(op, cudnn.SliceOp) else None


def _columns_of(view: cudnn.SliceOp, whole: SSAValue) -> _Columns | None:
    """Which ones the slice holds, if it has the same evenly spaced ones of every row, in order."""
    *outer, width = tensor_of(whole).shape
    rows = product(outer)
    length = view.output.numel // rows
    if length * rows != view.output.numel or length == 1:
        return None
    row, column = 0 if rows == 1 else of(Index("#row", rows)), of(Index("#column", length))
    shape = view.output.shape
    if (split := next((axis for axis in range(len(shape)) if product(shape[:axis]) == rows), None)) is None:
        return None
    index = view.source_index((*delinearize(row, shape[:split]), *delinearize(column, shape[split:])))
    in_row = dot(index, packed_strides(view.source.shape)) - row * width
    starts = ((in_row - step * column, step) for step in range(1, MOST_PRODUCTS + 1))
    return next((_Columns(start, length, step) for start, step in starts if not has_index(start)), None)


def _narrowed(b: GraphBuilder, chain: list[SSAValue], part: _Columns) -> SSAValue:
    """The chain's last value, made again for these columns alone."""

    def columns(value: SSAValue) -> SSAValue:
        shape = tensor_of(value).shape
        return value if shape[-1] == 1 else b.slice(value, len(shape) - 1, part.start, part.length, part.step)

    first = chain[0].owner
    assert isinstance(first, cudnn.TensorOp)
    wide = {port: value for port, value in first.named_operands.items() if port in ("b", "weights", "bias")}
    narrow = b.changed(first, **{port: columns(value) for port, value in wide.items()}).result
    for before, value in pairwise(chain):
        op, tensor = value.owner, tensor_of(value)
        if isinstance(op, cudnn.PointwiseOp):
            operands = [narrow if operand is before else columns(operand) for operand in op.operands]
            narrow = b.op(cudnn.PointwiseOp, *operands, into=tensor.dtype, **op.params)
        else:
            narrow = b.reshape(narrow, (*tensor.shape[:-1], part.length))
    return narrow
