"""Asks the engines about each op, and rewrites those that the chosen engine cannot take as they stand."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dtypes import BF16, BOOL, F16, F32, DType, accumulator
from ..dialects.legality import Level
from ..dialects.target import target_of
from ..dialects.tensor import tensor_of
from .engines import Gate
from .engines.backend import fuses_epilogues, is_side_operand
from .rewriting import erase
from .simplify import simplify

_HUGE_BIAS = -(2.0**100)


@dataclass(frozen=True)
class GatePass(ModulePass):
    """Decomposes attention that no engine takes whole, and puts cuDNN's ops in the forms that it accepts."""

    name = "gate"
    prefer: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        legalize(legality.require(op, Level.GRAPH, self.name).block, Gate(target_of(op), self.prefer))


def legalize(block: Block, gate: Gate) -> None:
    for op in list(block.ops):
        if not isinstance(op, cudnn.SdpaOp | cudnn.ProductOp | cudnn.PoolOp):
            continue
        op.require(all(tensor.numel != 0 for tensor in op.inputs), "has an empty operand; run simplify first")
        verdict, builder = gate.choose(op), GraphBuilder(op)
        on_cudnn = verdict.engine.name == "cudnn"
        if isinstance(op, cudnn.SdpaOp):
            legal = (
                _attention_with_bias(builder, op) if on_cudnn else decompose_attention(builder, op, verdict.refusals)
            )
        elif isinstance(op, cudnn.PoolOp):
            legal = _pool_in_f32(builder, op) if on_cudnn else None
        else:
            legal = _bias_apart(builder, op) if on_cudnn else None
        if legal is not None:
            op.result.replace_all_uses_with(legal)
            erase(op)
    simplify(block)


def _pool_in_f32(b: GraphBuilder, op: cudnn.PoolOp) -> SSAValue | None:
    """cuDNN 9.19 plans bf16 pooling on sm90, and gives wrong values."""
    if op.output.dtype != BF16:
        return None
    return b.cast(b.op(cudnn.PoolOp, b.cast(op.operands[0], F32), **op.params), BF16)


def _bias_apart(b: GraphBuilder, op: cudnn.ProductOp) -> SSAValue | None:
    bias = op.port("bias")
    if bias is None or (fuses_epilogues(op) and is_side_operand(op, tensor_of(bias))):
        return None
    product = b.op(type(op), *op.operands[:2], into=op.output.dtype, **op.params)
    return b.pointwise("add", product, bias, compute=op.output.dtype)


def _visible(b: GraphBuilder, op: cudnn.SdpaOp, right: int | None) -> SSAValue | None:
    """Which keys each query sees, or None for all."""
    queries, keys = op.score_shape[2:]
    conditions = [mask] if (mask := op.port("mask")) else []
    if op.left is not None or right is not None:
        ahead = b.pointwise("sub", b.iota(keys, 3, 4), b.iota(queries, 2, 4))
        shift = keys - queries if op.anchor == "end" else 0
        conditions += [] if op.left is None else [b.pointwise("ge", ahead, shift - op.left)]
        conditions += [] if right is None else [b.pointwise("le", ahead, shift + right)]
    while len(conditions) > 1:
        conditions.append(b.pointwise("bitwise_and", conditions.pop(), conditions.pop(), compute=BOOL))
    return conditions[0] if conditions else None


def _masked(b: GraphBuilder, visible: SSAValue | None, scores: SSAValue | float, dtype: DType) -> SSAValue | None:
    if visible is None:
        return scores if isinstance(scores, SSAValue) else None
    return b.pointwise("where", visible, scores, -math.inf, compute=dtype)


def _attention_with_bias(b: GraphBuilder, op: cudnn.SdpaOp) -> SSAValue | None:
    """cuDNN gets a causal bound as such, and everything else as one additive bias."""
    causal = op.right == 0 and (op.anchor == "start" or op.score_shape[2] == op.score_shape[3])
    given = op.port("bias")
    dtype = tensor_of(given).dtype if given else op.output.dtype
    if given and dtype != F16:  # cuDNN multiplies by log2(e), which would turn the lowest finite values into -inf
        given = b.pointwise("where", b.pointwise("lt", given, _HUGE_BIAS), b.pointwise("mul", given, 0.5), given)
    bias = _masked(b, _visible(b, op, None if causal else op.right), given or 0.0, dtype)
    if bias is not None:
        bias = b.broadcast(bias, (*tensor_of(bias).shape[:2], *op.score_shape[2:]))
    q, k, v = op.operands[:3]
    if op.scale <= 0:  # cuDNN takes each row's maximum before it scales
        q = b.pointwise("mul", q, -1.0 if op.scale else 0.0)
    return b.op(cudnn.SdpaOp, q, k, v, bias=bias, scale=abs(op.scale) or 1.0, right=0 if causal else None)


def decompose_attention(b: GraphBuilder, op: cudnn.SdpaOp, refusals: tuple[str, ...] = ()) -> SSAValue:
    """The last resort, which stores the scores. The heads that share keys become rows of one product."""
    q, k, v = op.operands[:3]
    batch, heads, queries, keys = op.score_shape
    key_heads, dtype = op.inputs[1].shape[1], op.output.dtype
    rows, wide = heads // key_heads * queries, accumulator(dtype)
    grouped = b.reshape(q, (batch, key_heads, rows, op.inputs[0].shape[3]))
    scores = b.reshape(b.op(cudnn.MatmulOp, grouped, b.transpose(k), into=wide), op.score_shape)
    scores = b.pointwise("mul", scores, op.scale)
    if bias := op.port("bias"):
        scores = b.pointwise("add", scores, bias, compute=wide)
    scores = _masked(b, _visible(b, op, op.right), scores, wide) or scores
    weights = b.op(cudnn.SoftmaxOp, scores, axes=(3,), safe=True, into=dtype, refusals=refusals)
    return b.reshape(b.op(cudnn.MatmulOp, b.reshape(weights, (batch, key_heads, rows, keys)), v), op.output.shape)
