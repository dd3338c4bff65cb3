"""Fills in what a graph leaves unset. What was declared is checked first, and survives exactly."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cudnn, legality
from ..dialects.builder import GraphBuilder
from ..dialects.dtypes import DType
from ..dialects.errors import InvalidError
from ..dialects.legality import Level
from ..dialects.sizes import Sizes
from ..dialects.target import Target, target_of
from ..dialects.tensor import (
    Tensor,
    TensorType,
    axis_order,
    channels_last,
    declare,
    is_known,
    may_overlap,
    packed_strides,
    tensor_of,
)
from .rewriting import retype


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

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = legality.require(op, Level.GRAPH, self.name, shapes=False)
        assert isinstance(graph, cudnn.GraphOp)
        declared = target_of(op)
        Target(self.target or declared.arch, self.cudnn or declared.cudnn).attach(op)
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
    if not isinstance(op, cudnn.TensorOp) or not op.converts:
        return None
    if isinstance(op, cudnn.PointwiseOp) and cudnn.elementwise.MODES[op.mode].compares:
        return None
    leaves = any(isinstance(use.operation, cudnn.ReturnOp | cudnn.OutputOp) for use in value.uses)
    return graph.io_dtype if leaves else graph.intermediate_dtype


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    """Gives every result its shape and dtype."""

    name = "infer-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = legality.require(op, Level.GRAPH, self.name, shapes=False)
        for inner in graph.block.ops:
            if not isinstance(inner, cudnn.TensorOp | cudnn.OutputOp):
                continue
            if not all(map(is_known, inner.operands)):
                raise InvalidError("an operand has no dtype; run apply-defaults first", inner)
            inner.check()
            inferred = inner.inferred() if isinstance(inner, cudnn.TensorOp) else tensor_of(inner.operands[0])
            assert isinstance(inner.result.type, TensorType)
            declared = inner.result.type.data
            retype(
                inner.result, Tensor(inferred.shape, declared.dtype or inferred.dtype, declared.strides, declared.align)
            )


@dataclass(frozen=True)
class InferLayoutsPass(ModulePass):
    """Gives each returned tensor its declared strides, or else eager's, and frees all inner layouts."""

    name = "infer-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block = legality.require(op, Level.GRAPH, self.name).block
        strides: dict[SSAValue, Sizes] = {}
        for value in [*block.args, *(result for inner in block.ops for result in inner.results)]:
            if is_known(value):
                declared = tensor_of(value).strides
                strides[value] = eager_strides(value, strides) if declared is None else declared
        end = block.last_op
        assert end is not None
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
            elif isinstance(inner, cudnn.TensorOp | cudnn.AtenOp):
                for result in inner.results:
                    retype(result, tensor_of(result).with_strides(None))


def _output_type(output: cudnn.OutputOp, strides: Sizes) -> Tensor:
    tensor = tensor_of(output.result)
    if tensor.strides is None:
        order = None if may_overlap(tensor.shape, strides) else axis_order(strides)
        return tensor.with_strides(packed_strides(tensor.shape, order))
    output.require(
        not may_overlap(tensor.shape, tensor.strides), f"strides {list(tensor.strides)} make {tensor} overlap"
    )
    return tensor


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
