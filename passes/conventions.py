"""The strides that a result has if it declares none, by PyTorch's rules and by cuDNN Frontend's."""

from collections.abc import Mapping

from xdsl.ir import SSAValue

from ..dialects import cudnn
from ..dialects.sizes import Sizes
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
    elif isinstance(op, cudnn.TensorOp | cudnn.OutputOp) and not isinstance(op, cudnn.MatmulOp | cudnn.GatherOp):
        follows = isinstance(op, cudnn.PointwiseOp)
        sources = [v for v in op.operands if tensor_of(v).shape == shape] if follows else op.operands[:1]
        orders = (axis_order(known[v]) for v in sources if v in known and not may_overlap(tensor_of(v).shape, known[v]))
        order = next(orders, None)
    return packed_strides(shape, order)


def frontend_strides(op: cudnn.TensorOp, position: int) -> Sizes:
    """Gaps are inherited too. The operands have their strides."""
    shape, operands = tensor_of(op.results[position]).shape, op.inputs
    if isinstance(op, cudnn.SliceOp | cudnn.PermuteOp):
        return _inherited(shape, [Tensor(shape, op.output.dtype, op.result_strides(op.source.layout))])
    if isinstance(op, cudnn.PointwiseOp | cudnn.ActivationOp | cudnn.PositionOp):
        is_selection = isinstance(op, cudnn.PointwiseOp) and op.mode == "where"
        return _inherited(shape, [*operands[1:], operands[0]] if is_selection else operands)
    if isinstance(op, cudnn.NormalizationOp):
        name, tensors = op.result_names[position], op.tensors
        if name == "y" or op.kind not in ("batch", "instance"):
            return _inherited(shape, [tensors["scale" if name in ("d_scale", "d_bias") else "source"]])
    elif isinstance(op, cudnn.ConcatenateOp):
        return packed_strides(shape, axis_order(operands[0].layout))
    elif not isinstance(op, cudnn.WindowOp | cudnn.ReduceOp | cudnn.ReshapeOp):
        return packed_strides(shape)
    return strides_by_channel(shape)


def strides_by_channel(shape: Sizes) -> Sizes:
    return packed_strides(shape, channels_last(len(shape)) if len(shape) > 1 else None)


def _inherited(shape: Sizes, operands: list[Tensor]) -> Sizes:
    """The strides of the first operand of this shape, or else the first operand's order."""
    equal = (operand.layout for operand in operands if operand.shape == shape)
    whole = (strides for strides in equal if not may_overlap(shape, strides))
    return next(whole, None) or packed_strides(shape, axis_order(operands[0].layout))
