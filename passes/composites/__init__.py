"""Takes composite ops apart into ops that our own templates run. This is also what each of them means."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32
from ...dialects.errors import UnsupportedError
from ...dialects.tensor import tensor_of
from ..rewriting import erase
from . import activations, attention, block_scales, norms, products, reductions

_RULES: dict[type[cudnn.CompositeOp], Callable[[GraphBuilder, Any], Mapping[str, SSAValue] | SSAValue]] = {
    cudnn.ActivationOp: activations.activation,
    cudnn.PositionOp: activations.position,
    cudnn.NormalizeOp: norms.forward,
    cudnn.NormalizeBackwardOp: norms.backward,
    cudnn.ConvDataGradientOp: products.data_gradient,
    cudnn.ConvFilterGradientOp: products.filter_gradient,
    cudnn.GroupedMatmulOp: products.grouped_matmul,
    cudnn.ReducePartsOp: reductions.reduce_parts,
    cudnn.ScaledMatmulOp: block_scales.scaled_matmul,
    cudnn.SdpaOp: attention.decompose,
    cudnn.SdpaBackwardOp: attention.decompose,
}

LIMITS: dict[str, Callable[[cudnn.AttentionOp], bool]] = {
    "attention on ragged tensors has no form that stores its scores": lambda op: op.is_ragged,
    "dropout from a seed runs on cuDNN alone, so that forward and backward draw one mask": lambda op: bool(op.dropout),
    "softmax_precision must be f32": lambda op: op.softmax_precision not in (None, F32),
}
"""The attention that has no parts."""


def objections(op: cudnn.CompositeOp) -> Iterator[str]:
    return (limit for limit, applies in LIMITS.items() if isinstance(op, cudnn.AttentionOp) and applies(op))


def decompose(op: cudnn.CompositeOp, refusals: tuple[str, ...] = ()) -> None:
    """Puts its parts in the op's place. Some may be composite too. The first reduction among them keeps `refusals`."""
    if reasons := [f"cudnnc: {limit}" for limit in objections(op)]:
        raise UnsupportedError(f"no engine takes it: {'; '.join([*refusals, *reasons])}", op)
    builder, before = GraphBuilder(op), op.prev_op
    parts = _RULES[type(op)](builder, op)
    named = {op.result_names[0]: parts} if isinstance(parts, SSAValue) else parts
    for name, result in op.named_results.items():
        whole = builder.broadcast(_converted(builder, named[name], result), tensor_of(result).shape)
        result.replace_all_uses_with(whole)
    part, first_row = op.prev_op, None
    while part is not before and part is not None:
        part, first_row = part.prev_op, part if isinstance(part, cudnn.RowOp) and part.result.uses else first_row
    if first_row:
        first_row.refusals = refusals
    erase(op)


def _converted(builder: GraphBuilder, part: SSAValue, result: SSAValue) -> SSAValue:
    """A part that can give the result's dtype itself does, which spares a rounding that fusion would have to keep."""
    own, dtype = part.owner, tensor_of(result).dtype
    if tensor_of(part).dtype != dtype and isinstance(own, cudnn.PointwiseOp | cudnn.ProductOp) and not part.uses:
        return builder.changed(own, [dtype]).result
    return builder.cast(part, dtype)
