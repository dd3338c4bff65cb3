"""What a GEMM's group makes of its operands: which products it joins, and which A it computes by itself."""

from collections.abc import Collection

from xdsl.ir import BlockArgument, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.sizes import Sizes, divisor, hint
from ...dialects.tensor import VECTOR_BYTES, tensor_of
from ..engines.base import work_of
from ..rewriting import views_above

_MOST_GATHERED_COLUMNS = 4096
"""Past so many, a copy of the rows costs less than loading them without TMA for each tile."""
_MOST_COMPUTED_COLUMNS, _MOST_COMPUTED_WORK, _FEWEST_COMPUTED_ROWS = 128, 4, 1 << 14
"""Two warps keep up with a kernel of its own only if they compute each element once, cheaply, and on every SM."""


def are_siblings(first: Operation, second: Operation) -> bool:
    """Whether they can share each MMA."""
    return are_alike(first, second) and tensor_of(first.results[0]).shape == tensor_of(second.results[0]).shape


def are_alike(first: Operation, second: Operation) -> bool:
    """Whether they have one A, and weights that one main loop can take."""
    if not isinstance(first, cudnn.MatmulOp | cudnn.GroupedMatmulOp) or not isinstance(second, type(first)):
        return False
    shared = [[*op.operands[:1], *op.operands[2 : len(op.ports)], op.params] for op in (first, second)]
    weights = [(op.inputs[1].shape[:-1], op.inputs[1].dtype) for op in (first, second)]
    fast = {strides[-1] == 1 for op in (first, second) if (strides := _known_strides(op.operands[1]))}
    is_square = any(op.operands[0] is op.operands[1] for op in (first, second))  # it could need two layouts
    return not is_square and shared[0] == shared[1] and weights[0] == weights[1] and len(fast) <= 1


def interleaved_source(products: Collection[Operation]) -> SSAValue | None:
    """The matrix whose even and odd columns are their weights."""
    slices = [op.operands[1].owner for op in products]
    if len(slices) != 2 or not all(isinstance(op, cudnn.SliceOp) for op in slices):
        return None
    first, second = sorted((op for op in slices if isinstance(op, cudnn.SliceOp)), key=lambda op: hint(op.start[-1]))
    source, (*outer, width) = first.operands[0], first.output.shape
    zeros, ones = (0,) * len(outer), (1,) * len(outer)
    found = [(op.operands[0], op.source.shape, op.start, op.step) for op in (first, second)]
    is_pair = found == [(source, (*outer, 2 * width), (*zeros, start), (*ones, 2)) for start in range(2)]
    return source if is_pair else None


def has_contiguous_rows(value: SSAValue) -> bool:
    """A temporary is likely to get them."""
    return (_known_strides(value) or (1,))[-1] == 1


def _known_strides(value: SSAValue) -> Sizes | None:
    """Only arguments have any before layouts are assigned."""
    root, views = views_above(value)
    strides = tensor_of(root).strides if isinstance(root, BlockArgument) else None
    for view in views:
        strides = strides and view.result_strides(strides)
    return strides


def suits_prologue(product: Operation, ops: Collection[Operation], sources: Collection[SSAValue]) -> bool:
    """Whether to compute its A while loading it. The free `ops` make that of the `sources`."""
    if not isinstance(product, cudnn.MatmulOp | cudnn.GroupedMatmulOp):
        return False
    a, columns = product.inputs[0], hint(product.output.shape[-1])
    root, views = views_above(product.operands[0])
    keeps_rows = all(isinstance(view, cudnn.ReshapeOp) and view.source.shape[-1:] == a.shape[-1:] for view in views)
    if (
        not keeps_rows
        or divisor(product.depth) * a.dtype.bytes % VECTOR_BYTES
        or a.shape[:-2] != product.output.shape[:-2]
    ):
        return False
    if isinstance(root.owner, cudnn.GatherOp):
        table = views_above(root.owner.operands[0])[0]
        return table in sources and _takes_whole_rows(root.owner) and columns <= _MOST_GATHERED_COLUMNS
    is_plain = all(isinstance(op, cudnn.PointwiseOp | cudnn.ConstantOp | cudnn.ReshapeOp | cudnn.SliceOp) for op in ops)
    in_rows = all(map(has_contiguous_rows, sources))
    is_light = columns <= _MOST_COMPUTED_COLUMNS and sum(map(work_of, ops)) <= _MOST_COMPUTED_WORK
    is_light = is_light and hint(a.numel) >= _FEWEST_COMPUTED_ROWS * hint(product.depth)
    return (
        is_plain and in_rows and is_light and all(value.has_one_use() for value in (root, *(v.result for v in views)))
    )


def _takes_whole_rows(op: cudnn.GatherOp) -> bool:
    *outer, last = op.operands[1:]
    position, strides = views_above(last)[0].owner, _known_strides(op.operands[0]) or (1,)
    counts = isinstance(position, cudnn.IotaOp) and tensor_of(last).numel == tensor_of(last).shape[-1]
    aligned = all(divisor(stride) * op.output.dtype.bytes % VECTOR_BYTES == 0 for stride in strides[:-1])
    return counts and strides[-1] == 1 and aligned and all(tensor_of(index).shape[-1] == 1 for index in outer)
