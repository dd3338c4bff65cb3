"""Fills in what a graph leaves unset. What was declared is checked first, and survives exactly."""

from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dtypes import F32, DType
from ..dialects.errors import InvalidError
from ..dialects.legality import Level
from ..dialects.sizes import Sizes
from ..dialects.target import Target, target_of
from ..dialects.tensor import (
    Tensor,
    TensorType,
    axis_order,
    declare,
    is_known,
    may_overlap,
    packed_strides,
    tensor_of,
)
from .conventions import eager_strides, frontend_strides
from .rewriting import erase, returned, retype


@dataclass(frozen=True)
class VerifyPass(ModulePass):
    """Checks every rule that holds whatever the target."""

    name = "verify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        legality.verify(op)


@dataclass(frozen=True)
class ApplyDefaultsPass(ModulePass):
    """Records the target, gives unset dtypes the graph's defaults, and makes arguments without strides row-major."""

    name = "apply-defaults"
    target: str = ""
    cudnn: str = ""
    family: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = legality.require(op, Level.GRAPH, self.name, shapes=False)
        assert isinstance(graph, cudnn.GraphOp)
        declared = target_of(op)
        Target(self.target or declared.arch, self.cudnn or declared.cudnn, self.family or declared.borrowed).attach(op)
        for value in [*graph.block.args, *(result for inner in graph.block.ops for result in inner.results)]:
            if isinstance(value.type, TensorType):
                tensor = value.type.data
                dtype, strides = tensor.dtype or _default_dtype(graph, value), tensor.strides
                if isinstance(value, BlockArgument) and tensor.shape is not None:
                    graph.require(dtype is not None, f"argument {value.index} needs a dtype, or the graph an io_dtype")
                    strides = packed_strides(tensor.shape) if strides is None else strides
                retype(value, declare(tensor.shape, dtype, strides, tensor.align))


def _default_dtype(graph: cudnn.GraphOp, value: SSAValue) -> DType | None:
    if isinstance(value, BlockArgument):
        return graph.io_dtype
    op = value.owner
    if not isinstance(op, cudnn.TensorOp) or not op.converts_result(op.results.index(value)):
        return None
    if isinstance(op, cudnn.PositionOp) or (
        isinstance(op, cudnn.PointwiseOp) and cudnn.elementwise.MODES[op.mode].compares
    ):
        return None
    leaves = any(isinstance(use.operation, cudnn.ReturnOp | cudnn.OutputOp) for use in value.uses)
    return graph.io_dtype if leaves else graph.intermediate_dtype


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    """Gives every result its shape and dtype, and under Frontend's convention its strides."""

    name = "infer-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = legality.require(op, Level.GRAPH, self.name, shapes=False)
        assert isinstance(graph, cudnn.GraphOp)
        for inner in graph.block.ops:
            if isinstance(inner, cudnn.TensorOp | cudnn.OutputOp):
                infer_results(inner, graph.convention)


def infer_results(op: cudnn.TensorOp | cudnn.OutputOp, convention: str) -> None:
    if not all(map(is_known, op.operands)):
        raise InvalidError("an operand has no dtype; run apply-defaults first", op)
    op.check()
    inferred = op.inferred() if isinstance(op, cudnn.TensorOp) else [tensor_of(op.operands[0])]
    for position, own in enumerate(inferred):
        declared = cast(TensorType, op.results[position].type).data
        tensor = Tensor(own.shape, declared.dtype or own.dtype, declared.strides, declared.align)
        value = retype(op.results[position], tensor)
        if convention == "frontend" and tensor.strides is None and isinstance(op, cudnn.TensorOp):
            retype(value, tensor.with_strides(frontend_strides(op, position), tensor.align))


@dataclass(frozen=True)
class InferLayoutsPass(ModulePass):
    """Gives each returned tensor its declared strides, or else the convention's, and frees all inner layouts."""

    name = "infer-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = legality.require(op, Level.GRAPH, self.name)
        if isinstance(graph, cudnn.GraphOp) and graph.convention == "frontend":
            _round_stored_values(graph.block)
        mark_outputs(graph)
        for inner in graph.block.ops:
            for result in inner.results if isinstance(inner, cudnn.TensorOp | cudnn.AtenOp) else ():
                retype(result, tensor_of(result).with_strides(None))


def _round_stored_values(block: Block) -> None:
    """As in Frontend, what reads an output sees the value that is in memory, and not the wider one before it."""
    for value in dict.fromkeys(filter(is_known, returned(block))):
        op, tensor = value.owner, tensor_of(value)
        if isinstance(op, cudnn.PointwiseOp) and op.mode != "cast" and tensor.dtype.is_half and not value.has_one_use():
            builder = GraphBuilder(op)
            value.replace_all_uses_with(retype(builder.cast(builder.changed(op, [F32]).result, tensor.dtype), tensor))
            erase(op)


def mark_outputs(graph: cudnn.FunctionOp) -> None:
    """After this, the graph's convention has nothing left to decide."""
    block, strides = graph.block, dict[SSAValue, Sizes]()
    for value in [*block.args, *(result for inner in block.ops for result in inner.results)]:
        if is_known(value):
            declared = tensor_of(value).strides
            strides[value] = eager_strides(value, strides) if declared is None else declared
    end = block.last_op
    assert end is not None and isinstance(graph, cudnn.GraphOp)
    for position, value in enumerate(end.operands):
        if is_known(value) and not isinstance(value.owner, cudnn.AliasOp | cudnn.OutputOp):
            output = GraphBuilder(end).insert(cudnn.OutputOp.make([value], [value.type]))
            if isinstance(value, BlockArgument):
                retype(output.result, tensor_of(value).with_strides(None))
            strides[output.result] = strides[value]
            end.operands[position] = output.result
    for inner in block.ops:
        if isinstance(inner, cudnn.OutputOp):
            retype(inner.result, _output_type(inner, strides[inner.result]))
    graph.convention = "eager"


def _output_type(output: cudnn.OutputOp, strides: Sizes) -> Tensor:
    tensor = tensor_of(output.result)
    if tensor.strides is None:
        order = None if may_overlap(tensor.shape, strides) else axis_order(strides)
        return tensor.with_strides(packed_strides(tensor.shape, order))
    output.require(
        not may_overlap(tensor.shape, tensor.strides), f"strides {list(tensor.strides)} make {tensor} overlap"
    )
    return tensor
