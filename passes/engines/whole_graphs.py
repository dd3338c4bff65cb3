"""Whether cuDNN can be offered a graph as it stands, as Frontend would offer it."""

from collections.abc import Iterator

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.backend import DATA_TYPES
from ...dialects.dtypes import BOOL, F32, I32
from ...dialects.scalar import ONE_PASS
from ...dialects.sizes import divisor
from ...dialects.target import Target
from ...dialects.tensor import Tensor, axis_order, packed_strides, same_layout, tensor_of
from .errata import known_faults
from .limits import LIMITS, has_pointwise_form, misaligned_rows, unmet

LARGEST_RANK = 8
MOST_OPS = 250
MOST_FIRST_OPS = 10
"""That read no other op's result. Each more triples the time that cuDNN 9.19 takes to look at the graph."""
_FORMS = (cudnn.ProductOp, cudnn.PoolOp, cudnn.ReduceOp, cudnn.CompositeOp, cudnn.PointwiseOp, cudnn.ByValueOp)


def objections_to_graph(block: Block, target: Target, bits: bool) -> list[str]:
    """The block is a dispatch's body, with the strides of its arguments and results."""
    *ops, end = block.ops
    reasons = [f"takes up to {MOST_OPS} ops"] if len(ops) > MOST_OPS else []
    firsts = [op for op in ops if _is_computed(op.results[0]) and not any(map(_is_computed, op.operands))]
    reasons += [f"takes up to {MOST_FIRST_OPS} ops that read only inputs"] if len(firsts) > MOST_FIRST_OPS else []
    if len(set(end.operands)) < len(end.operands) or not all(map(_is_computed, end.operands)):
        reasons.append("returns only what an operation computes, and each value once")
    packs = bits and any(isinstance(op, cudnn.NormalizationOp) for op in ops)
    if not packs and any(tensor_of(value).dtype == BOOL for value in (*block.args, *end.operands)):
        reasons.append("takes booleans in memory only as bits, and beside a norm")
    narrows = any(isinstance(op, cudnn.PointwiseOp | cudnn.ActivationOp) and op.output.dtype.is_float8 for op in ops)
    if narrows and not any(isinstance(op, cudnn.ProductOp | cudnn.AttentionOp) for op in ops):
        reasons.append("does not saturate into 8-bit floats, unless after a product")
    for op in ops:
        reasons += _objections_to_form(op)
        if isinstance(op, _FORMS):
            reasons += [*known_faults(op, target), *(limit.text for limit in unmet(LIMITS, op, target))]
        if isinstance(op, cudnn.AttentionOp):
            reasons += _objections_to_layouts(op)
        if isinstance(op, cudnn.MatmulOp) and len(ops) > 1 and target.cudnn_version < (9, 24):
            reasons += _objections_to_fused_matmul(op, (*block.args, *end.operands))
    return list(dict.fromkeys(reasons))


def _is_computed(value: SSAValue) -> bool:
    return not isinstance(value, BlockArgument) and not isinstance(value.owner, cudnn.ConstantOp | cudnn.ByValueOp)


def _objections_to_form(op: Operation) -> Iterator[str]:
    tensors = [tensor_of(value) for value in (*op.operands, *op.results)]
    if isinstance(op, cudnn.ConstantOp):
        if op.output.numel != 1 or op.dtype not in (F32, I32):
            yield "takes a constant only as one f32 or i32"
    elif not isinstance(op, _FORMS) or isinstance(op, cudnn.ScaledMatmulOp | cudnn.ReducePartsOp):
        yield f"has no form of {op.name}"
    elif isinstance(op, cudnn.ReduceOp) and op.mode in ONE_PASS:
        yield f"has no {op.mode}"
    elif isinstance(op, cudnn.PointwiseOp):
        if not has_pointwise_form(op):
            yield f"has no {op.mode} in {op.compute_dtype}"
        elif op.output.dtype.kind == "int" and not op.saturate and op.mode == "cast":
            yield "saturates where the graph wraps"
    if any(tensor.dtype not in DATA_TYPES or not 0 < tensor.rank <= LARGEST_RANK for tensor in tensors):
        yield f"takes ranks from 1 to {LARGEST_RANK}, of {', '.join(map(str, DATA_TYPES))}"


def _is_packed(tensor: Tensor, order: tuple[int, ...] | None = None) -> bool:
    return tensor.strides is None or same_layout(tensor.shape, tensor.strides, packed_strides(tensor.shape, order))


def _objections_to_layouts(op: cudnn.AttentionOp) -> Iterator[str]:
    for name in misaligned_rows(op):
        yield f"needs {name} with a last stride of 1, and other strides in multiples of 16 bytes"
    tensors = op.tensors
    if (bias := tensors.get("bias")) and bias.strides and bias.strides[3] != 1:
        yield "needs the bias with a last stride of 1"
    if "stats" in tensors and "stats_offsets" not in tensors and not _is_packed(tensors["stats"]):
        yield "reads the statistics as packed, whatever their strides (NVIDIA/cudnn-frontend#304)"


def _objections_to_fused_matmul(op: cudnn.MatmulOp, in_memory: tuple[SSAValue, ...]) -> Iterator[str]:
    if not all(_is_packed(tensor, axis_order(tensor.layout)) for tensor in map(tensor_of, in_memory)):
        yield "before 9.24, fuses a matmul wrongly on tensors with gaps (NVIDIA/cudnn-frontend#442)"
    casts = (v.owner for v in op.operands[:2] if isinstance(v.owner, cudnn.PointwiseOp))
    widens = any(cast.inputs[0].dtype.bytes < cast.output.dtype.bytes for cast in casts)
    if widens and any(divisor(size) % 4 for size in op.inputs[1].shape[-2:]):
        yield "before 9.24, widens a factor wrongly unless K and N are multiples of 4 (NVIDIA/cudnn-frontend#330)"
