"""The strides that a result has if it declares none, by PyTorch's rules and by cuDNN Frontend's."""

from collections.abc import Mapping

from xdsl.ir import SSAValue

from ..dialects import cudnn
from ..dialects.sizes import Sizes, hint
from ..dialects.tensor import Tensor, axis_order, channels_last, may_overlap, packed_strides, tensor_of


def eager_strides(value: SSAValue, known: Mapping[SSAValue, Sizes]) -> Sizes:
    """PyTorch's convention: a view keeps its source's memory, and a new tensor its first full operand's axis order."""
    op, shape = value.owner, tensor_of(value).shape
    order: tuple[int, ...] | None = None
    if isinstance(op, cudnn.ViewOp) and op.operands[0] in known:
        if (strides := op.result_strides(known[op.operands[0]])) is not None:
            return strides
    elif isinstance(op, cudnn.WindowOp):
        if any(known[v][1] == 1 and tensor_of(v).shape[1] != 1 for v in op.operands[:2] if v in known):
            order = channels_last(len(shape))
    elif isinstance(op, cudnn.TensorOp | cudnn.OutputOp) and not isinstance(op, cudnn.AnyMatmul | cudnn.GatherOp):
        follows = isinstance(op, cudnn.PointwiseOp | cudnn.ByValueOp)
        sources = [v for v in op.operands if tensor_of(v).shape == shape] if follows else op.operands[:1]
        orders = (axis_order(known[v]) for v in sources if v in known and not may_overlap(tensor_of(v).shape, known[v]))
        order = next(orders, None)
    return packed_strides(shape, order)


def frontend_strides(op: cudnn.TensorOp, position: int) -> Sizes:
    """Gaps are inherited too. The operands have their strides."""
    shape, operands = tensor_of(op.results[position]).shape, op.inputs
    if isinstance(op, cudnn.SliceOp | cudnn.PermuteOp):
        return inherited_strides(shape, Tensor(shape, op.output.dtype, op.result_strides(op.source.layout)))
    if isinstance(op, cudnn.PointwiseOp | cudnn.ActivationOp | cudnn.PositionOp):
        # Frontend takes a selection's condition last, and an activation's loss first.
        turns = isinstance(op, cudnn.ActivationOp) or (isinstance(op, cudnn.PointwiseOp) and op.mode == "where")
        return inherited_strides(shape, *([*operands[1:], operands[0]] if turns else operands))
    if isinstance(op, cudnn.NormalizationOp):
        return _norm_strides(op, op.result_names[position], shape)
    if isinstance(op, cudnn.ConcatenateOp):
        return packed_strides(shape, frontend_order(operands[0].layout))
    if isinstance(op, cudnn.WindowOp | cudnn.ReduceOp | cudnn.ReshapeOp):
        return strides_by_channel(shape)
    return packed_strides(shape)


def _norm_strides(op: cudnn.NormalizationOp, name: str, shape: Sizes) -> Sizes:
    source = op.tensors["source"]
    if name == "y":
        return inherited_strides(shape, source)
    if op.kind in ("batch", "instance"):
        return strides_by_channel(shape)
    if isinstance(op, cudnn.NormalizeOp):
        return packed_strides(shape, frontend_order(source.layout))
    if op.kind == "ada_layer":
        return packed_strides(shape)
    return inherited_strides(shape, source if name == "d_source" else op.tensors["scale"])


def strides_by_channel(shape: Sizes) -> Sizes:
    return packed_strides(shape, channels_last(len(shape)) if len(shape) > 1 else None)


def frontend_order(strides: Sizes) -> tuple[int, ...]:
    """The axes from slowest to fastest. Of two with one stride, Frontend takes the later as the slower."""
    return tuple(sorted(range(len(strides)), key=lambda axis: (hint(strides[axis]), axis), reverse=True))


def inherited_strides(shape: Sizes, *operands: Tensor) -> Sizes:
    """The strides of the last operand of this shape that does not overlap itself, or else the first one's order."""
    equal = (operand.layout for operand in reversed(operands) if operand.shape == shape)
    whole = (strides for strides in equal if not may_overlap(shape, strides))
    return next(whole, None) or packed_strides(shape, frontend_order(operands[0].layout))
