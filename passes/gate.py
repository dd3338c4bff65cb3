"""Asks the engines about each op, and rewrites those that the chosen engine cannot take as they stand."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dtypes import BF16, F16, F32
from ..dialects.legality import Level
from ..dialects.target import Target, target_of
from ..dialects.tensor import tensor_of
from .attention.blocks import list_blocks
from .composites import decompose
from .composites.attention import GraphSteps
from .composites.products import routed_apart
from .empty_sequences import avoid_empty_sequences
from .engines import Gate
from .engines.backend import fuses_epilogues, is_side_operand
from .engines.limits import ABSORBING_FILL, BAND_LIMITS, has_finite_fill, may_give_nan_rows, unmet
from .ordering import legalize_orderings
from .rewriting import erase
from .simplify import simplify

_HUGE_BIAS = -(2.0**100)


@dataclass(frozen=True)
class GatePass(ModulePass):
    """Decomposes the composite ops that cuDNN does not take, and puts its ops in the forms that it accepts."""

    name = "gate"
    prefer: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        legalize(legality.require(op, Level.GRAPH, self.name).block, Gate(target_of(op), self.prefer))


def legalize(block: Block, gate: Gate) -> None:
    done: set[Operation] = set()
    legalize_orderings(block)
    if "cudnn" not in gate.without:
        avoid_empty_sequences(block, gate.target, lambda op: gate.choose(op).engine.name != "attention")
    while composites := [op for op in block.ops if isinstance(op, cudnn.CompositeOp) and op not in done]:
        for op in composites:
            verdict = gate.choose(op)
            if isinstance(op, cudnn.SdpaOp) and verdict.engine.name == "attention":
                done.add(list_blocks(op))
            elif verdict.engine.name not in ("cudnn", "gemm"):
                decompose(op, verdict.refusals)
            elif isinstance(op, cudnn.GroupedMatmulOp) and (legal := _plain_experts(op, verdict.engine.name)):
                op.result.replace_all_uses_with(legal)
                erase(op)
            else:
                done.add(_attention_for_cudnn(op, gate.target) if isinstance(op, cudnn.AttentionOp) else op)
        simplify(block)
        done.update(op for op in block.ops if isinstance(op, cudnn.AttentionOp))  # simplify may have made them anew
    for op in [op for op in block.ops if isinstance(op, cudnn.ProductOp | cudnn.PoolOp)]:
        op.require(all(tensor.numel != 0 for tensor in op.inputs), "has an empty operand; run simplify first")
        engine, builder = gate.choose(op).engine.name, GraphBuilder(op)
        if isinstance(op, cudnn.PoolOp):
            legal = _pool_in_f32(builder, op) if engine == "cudnn" else None
        elif engine == "cudnn":
            legal = _bias_apart(builder, op)
        else:
            legal = None if engine == "gemm" else _float8_as_bf16(builder, op)
        if legal is not None:
            op.result.replace_all_uses_with(legal)
            erase(op)
    simplify(block)


def _plain_experts(op: cudnn.GroupedMatmulOp, engine: str) -> SSAValue | None:
    """cuDNN scatters by itself, and knows groups by their starts."""
    b = GraphBuilder(op)
    if op.given_ports == ("token_index",) or (op.given_ports and engine == "gemm"):
        return routed_apart(b, op)
    if not op.ends or engine == "gemm":
        return None
    starts = b.op(cudnn.PadOp, op.operands[2], low=(1, 0, 0), high=(0, 0, 0))
    return b.changed(op, offsets=b.slice(starts, 0, 0, op.groups), ends=False).result


def _pool_in_f32(b: GraphBuilder, op: cudnn.PoolOp) -> SSAValue | None:
    """cuDNN 9.19 plans bf16 pooling on sm90, and gives wrong values."""
    if op.output.dtype != BF16:
        return None
    return b.cast(b.op(cudnn.PoolOp, b.cast(op.operands[0], F32), **op.params), BF16)


def _bias_apart(b: GraphBuilder, op: cudnn.ProductOp) -> SSAValue | None:
    bias = op.port("bias")
    if bias is None or (fuses_epilogues(op) and is_side_operand(op, tensor_of(bias))):
        return None
    return b.pointwise("add", b.changed(op, bias=None).result, bias, compute=op.output.dtype)


def _float8_as_bf16(b: GraphBuilder, op: cudnn.ProductOp) -> SSAValue | None:
    """That is exact, and lets the tensor cores in."""
    if not op.inputs[0].dtype.is_float8:
        return None
    return b.changed(op, **{port: b.cast(op.named_operands[port], BF16) for port in op.ports}).result


def _attention_for_cudnn(op: cudnn.AttentionOp, target: Target) -> cudnn.AttentionOp:
    """Undoes what breaks the limits that `engines.limits` calls mendable."""
    if not isinstance(op, cudnn.SdpaOp) or not op.is_plain:
        return op
    b, q, bias, fill = GraphBuilder(op), op.operands[0], op.port("bias"), op.fill
    dtype = tensor_of(bias or q).dtype
    if bias and dtype != F16:  # cuDNN multiplies by log2(e), which would turn the lowest finite values into -inf
        bias = b.pointwise("where", b.pointwise("lt", bias, _HUGE_BIAS), b.pointwise("mul", bias, 0.5), bias)
    if has_finite_fill(op):
        fill = fill / 2 if fill < _HUGE_BIAS else fill if fill <= ABSORBING_FILL else _HUGE_BIAS
        dtype = F32 if dtype == F16 else dtype
    if op.scale <= 0:  # cuDNN takes each row's maximum before it scales
        q = b.pointwise("mul", q, -1.0 if op.scale else 0.0)
    band, zero = {"left": op.left, "right": op.right, "anchor": op.anchor}, b.constant(0.0, dtype, (1, 1, 1, 1))
    best = b.reduce("max", GraphSteps(b, op).masked(bias or zero), [3]) if may_give_nan_rows(op) else None
    if op.port("mask") or any(unmet(BAND_LIMITS, op, target)):
        causal = op.right == 0 and (op.anchor == "start" or op.score_shape[2] == op.score_shape[3])
        masked = GraphSteps(b, b.changed(op, right=None if causal else op.right, fill=fill)).masked(bias or zero)
        bias = b.changed(masked.owner, [dtype]).result if isinstance(masked.owner, cudnn.PointwiseOp) else bias
        band = {"left": None, "right": 0 if causal else None, "anchor": "start"}
    bias = bias and b.broadcast(bias, (*tensor_of(bias).shape[:3], op.key_count))
    dtypes = [op.inputs[0].dtype, *(tensor_of(result).dtype for result in op.results[1:])]
    unmasked = {"mask": None, "blocks": None, "fill": -math.inf, "safe": op.safe or bool(best)}
    legal = b.changed(op, dtypes, q=q, bias=bias, scale=abs(op.scale) or 1.0, **unmasked, **band)
    output = b.pointwise("where", b.pointwise("eq", best, -math.inf), math.nan, legal.result) if best else legal.result
    for old, new in zip(op.results, (output, *legal.results[1:]), strict=True):
        old.replace_all_uses_with(b.cast(new, tensor_of(old).dtype))
    erase(op)
    return legal
