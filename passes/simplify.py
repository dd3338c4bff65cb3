"""Local rewrites, common subexpressions and dead code. Explicit casts and fresh outputs are meaning, and stay."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dtypes import F32, accumulator
from ..dialects.legality import Level
from ..dialects.sizes import product
from ..dialects.tensor import tensor_of
from .domain import is_amax
from .epilogues import epilogue_before
from .rewriting import erase, erase_unused
from .splitting import split_concatenation, split_norm, split_reduction


@dataclass(frozen=True)
class SimplifyPass(ModulePass):
    """Folds views, empty tensors and trivial products, and removes repeated and unused ops."""

    name = "simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        simplify(legality.require(op, Level.GRAPH, self.name).block)


def simplify(block: Block) -> None:
    erase_unused(block)
    seen: dict[Hashable, SSAValue] = {}
    op = block.first_op
    while op is not None:
        before = op.prev_op
        better = _rewritten(op) or _seen_before(op, seen) if _is_simple(op) else None
        if better is None:
            op = op.next_op
        else:
            op.results[0].replace_all_uses_with(better)
            erase(op)
            op = before.next_op if before else block.first_op  # the new ops may simplify too
    erase_unused(block)


def _is_simple(op: Operation) -> TypeGuard[cudnn.TensorOp]:
    return isinstance(op, cudnn.TensorOp) and len(op.results) == 1 and not op.regions


def _seen_before(op: cudnn.TensorOp, seen: dict[Hashable, SSAValue]) -> SSAValue | None:
    first = seen.setdefault((type(op), *op.operands, frozenset(op.properties.items()), op.result.type), op.result)
    return None if first is op.result else first


def _rewritten(op: cudnn.TensorOp) -> SSAValue | None:
    if op.output.strides is not None:  # a declared layout belongs to this very value until infer-layouts has run
        return None
    builder = GraphBuilder(op)
    rules = (rule for kind, rule in _RULES if isinstance(op, kind))
    return next(filter(None, (rule(builder, op) for rule in rules)), None)


def _fold_empty(b: GraphBuilder, op: cudnn.TensorOp) -> SSAValue | None:
    output, empty = op.output, [operand.numel == 0 for operand in op.inputs]
    if not any(empty) or output.dtype.kind == "opaque":
        return None
    value = 0.0
    if output.numel != 0:
        if isinstance(op, cudnn.ConcatenateOp):
            kept = [operand for operand, dropped in zip(op.operands, empty, strict=True) if not dropped]
            return b.op(cudnn.ConcatenateOp, *kept, axis=op.axis)
        if isinstance(op, cudnn.ScatterOp):
            return op.operands[0]
        if isinstance(op, cudnn.ProductOp) and (bias := op.port("bias")):
            return b.broadcast(b.cast(bias, output.dtype), output.shape)
        if isinstance(op, cudnn.ReduceOp):
            value = {"sum": 0.0, "prod": 1.0, "mean": float("nan"), "logsumexp": -float("inf")}[op.mode]
        elif isinstance(op, cudnn.PadOp):
            value = op.value
        else:
            op.require(not isinstance(op, cudnn.GatherOp), "gathers from an empty tensor")
    return b.constant(value, output.dtype, output.shape)


def _fold_view(b: GraphBuilder, op: cudnn.ViewOp) -> SSAValue | None:
    source, shape = op.operands[0], op.output.shape
    inner = source.owner
    if isinstance(op, cudnn.ReinterpretOp):
        return source if op.dtype == op.source.dtype else None
    if isinstance(op, cudnn.PermuteOp):
        moved = [axis for axis in op.order if op.source.shape[axis] != 1]
        if moved == sorted(moved):
            return b.reshape(source, shape)
        if isinstance(inner, cudnn.PermuteOp):
            return b.permute(inner.operands[0], [inner.order[axis] for axis in op.order])
    elif shape == op.source.shape:
        return source
    if isinstance(inner, cudnn.ConstantOp):
        return b.constant(inner.value, inner.dtype, shape)
    if isinstance(inner, cudnn.ByValueOp) and op.output.numel == 1:
        return b.changed(inner, shape=shape).result
    if isinstance(op, cudnn.ReshapeOp) and isinstance(inner, cudnn.ReshapeOp):
        return b.reshape(inner.operands[0], shape)
    if isinstance(op, cudnn.BroadcastOp) and isinstance(inner, cudnn.BroadcastOp):
        return b.broadcast(inner.operands[0], shape)
    return None


def _unstretched(b: GraphBuilder, value: SSAValue) -> SSAValue:
    op = value.owner
    if isinstance(op, cudnn.ConstantOp) and op.output.numel != 1:
        return b.constant(op.value, op.dtype, (1,) * len(op.shape))
    return op.operands[0] if isinstance(op, cudnn.BroadcastOp) else value


def _broadcast_last(b: GraphBuilder, op: cudnn.PointwiseOp) -> SSAValue | None:
    """Compute on the small tensors, and stretch the outcome."""
    operands = [_unstretched(b, operand) for operand in op.operands]
    if operands == list(op.operands):
        return None
    small = b.op(cudnn.PointwiseOp, *operands, into=op.output.dtype, **op.params)
    return b.broadcast(small, op.output.shape)


def _drop_identity(b: GraphBuilder, op: cudnn.PointwiseOp) -> SSAValue | None:
    source, last = op.operands[0], op.operands[-1].owner
    by_one = op.mode in ("mul", "div") and isinstance(last, cudnn.ConstantOp) and last.value == 1
    unchanged = source.type == op.result.type and op.compute_dtype == op.output.dtype
    return source if unchanged and (op.mode == "cast" or by_one) else None


def _drop_single(b: GraphBuilder, op: cudnn.ConcatenateOp) -> SSAValue | None:
    return op.operands[0] if len(op.operands) == 1 else None


def _unstretch_options(b: GraphBuilder, op: cudnn.TensorOp) -> SSAValue | None:
    """Biases, masks and gains broadcast by themselves."""
    given = {port: value for port, value in op.named_operands.items() if port in ("bias", "mask")}
    options = {port: _unstretched(b, value) for port, value in given.items()}
    if isinstance(op, cudnn.SdpaOp) and "bias" in given and tensor_of(options["bias"]).shape[3] != op.key_count:
        options["bias"] = given["bias"]  # cuDNN needs an entry for each key
    return None if options == given else b.changed(op, **options).result


def _amax_or_split(b: GraphBuilder, op: cudnn.ReduceOp) -> SSAValue | None:
    """A GEMM's epilogue may take it, and gives an amax in f32. Should it not, `partition` splits it after all."""
    if not epilogue_before(op.operands):
        return split_reduction(b, op)
    return b.cast(b.changed(op, [F32]).result, op.output.dtype) if is_amax(op) and op.output.dtype != F32 else None


def _outer_product(b: GraphBuilder, op: cudnn.MatmulOp) -> SSAValue | None:
    if op.depth != 1 or op.inputs[0].dtype.bytes == 1:
        return None
    dtype, bias = op.output.dtype, op.port("bias")
    wide = accumulator(op.inputs[0].dtype)
    outer = b.pointwise("mul", *op.operands[:2], into=wide if bias else dtype)
    return b.pointwise("add", outer, bias, compute=wide, into=dtype) if bias else outer


def _one_batch_axis(b: GraphBuilder, op: cudnn.MatmulOp) -> SSAValue | None:
    shape = op.output.shape
    if len(shape) <= 3:
        return None

    def flatten(value: SSAValue) -> SSAValue:
        own = tensor_of(value).shape
        if product(own[:-2]) != 1:
            value = b.broadcast(value, (*shape[:-2], *own[-2:]))
        return b.reshape(value, (product(tensor_of(value).shape[:-2]), *own[-2:]))

    left, right, *bias = map(flatten, op.operands)
    flat = b.op(cudnn.MatmulOp, left, right, bias=bias[0] if bias else None, into=op.output.dtype, **op.params)
    return b.reshape(flat, shape)


def _lift_to_two_axes(b: GraphBuilder, op: cudnn.WindowOp) -> SSAValue | None:
    """cuDNN's windows have two spatial axes or three."""
    if op.output.rank != 3:
        return None
    neutral = {"stride": 1, "dilation": 1, "window": 1, "size": 1, "pad_low": 0, "pad_high": 0}
    params: dict[str, Any] = {n: (neutral[n], *v) if isinstance(v, tuple) else v for n, v in op.params.items()}
    lifted = [b.reshape(v, (*t.shape[:2], 1, t.shape[2])) for v, t in zip(op.operands, op.inputs, strict=True)]
    params.update(zip(op.given_ports, lifted[len(op.ports) :], strict=True))
    return b.reshape(b.op(type(op), *lifted[: len(op.ports)], into=op.output.dtype, **params), op.output.shape)


_RULES: list[tuple[type[Operation], Callable[[GraphBuilder, Any], SSAValue | None]]] = [
    (cudnn.TensorOp, _fold_empty),
    (cudnn.ViewOp, _fold_view),
    (cudnn.PointwiseOp, _broadcast_last),
    (cudnn.PointwiseOp, _drop_identity),
    (cudnn.ConcatenateOp, _drop_single),
    (cudnn.ConcatenateOp, split_concatenation),
    (cudnn.ReduceOp, _amax_or_split),
    (cudnn.NormOp, split_norm),
    (cudnn.ProductOp, _unstretch_options),
    (cudnn.SdpaOp, _unstretch_options),
    (cudnn.MatmulOp, _outer_product),
    (cudnn.MatmulOp, _one_batch_axis),
    (cudnn.WindowOp, _lift_to_two_axes),
]
