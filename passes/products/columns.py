"""Parts of one product's columns that meet again become products of their own, with those parts of the weights.

That turns packed and interleaved weights into separate ones, and copies nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.views import delinearize
from ...dialects.sizes import Index, Size, dot, has_index, of, product
from ...dialects.tensor import packed_strides, tensor_of
from ...dialects.tilings import MOST_PRODUCTS
from ..engines import Gate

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
        parts = [_columns_of(each, whole[-1]) for each in slices if each]
        if not 1 < len(slices) <= MOST_PRODUCTS or len(parts) < len(slices) or not _meet(slices):
            continue
        lengths = {part.length if part else None for part in parts}
        if len(lengths) == 1 and None not in lengths and gate.choose(op).engine.name == "gemm":
            for each, part in zip(slices, parts, strict=True):
                assert each and part
                b = GraphBuilder(each)
                each.result.replace_all_uses_with(b.reshape(_narrowed(b, whole, part), each.output.shape))
            changed = True
    return changed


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


def _meet(slices: list[cudnn.SliceOp | None]) -> bool:
    """Whether some pointwise op needs them all. Else one wide product serves them better."""
    reached: list[set[Operation]] = []
    for each in slices:
        seen: set[Operation] = set()
        nearest: list[Operation] = [each] if each else []
        for _ in range(_MOST_STEPS):
            users = {use.operation for op in nearest for use in op.results[0].uses} - seen
            nearest = [op for op in users if isinstance(op, cudnn.PointwiseOp | cudnn.ReshapeOp)]
            seen.update(nearest)
        reached.append(seen)
    return bool(reached[0].intersection(*reached[1:]))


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
