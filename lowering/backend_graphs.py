"""Lowers a dispatch to cuDNN's descriptors."""

import math
from dataclasses import dataclass

from xdsl.ir import Block, SSAValue

from ..dialects import backend, cudnn
from ..dialects.backend import DATA_TYPES, POINTWISE_MODES, DescriptorOp
from ..dialects.dispatch import DispatchOp
from ..dialects.dtypes import BF16, BOOL, F32, I32, DType
from ..dialects.sizes import Sizes
from ..dialects.target import Target
from ..dialects.tensor import Tensor, channels_last, packed_strides, tensor_of
from ..passes.domain import anchor_of
from ..passes.engines.errata import errata_for
from ..passes.rewriting import returned
from .calls import Lowered

_POOL_MODES = {"max": "MAXPOOL", "average": "AVGPOOL_INCLUDE_PADDING", "average_inside": "AVGPOOL_EXCLUDE_PADDING"}


@dataclass(frozen=True)
class _Edge:
    descriptor: SSAValue
    shape: Sizes


class _Graph:
    """Every tensor in memory gets a buffer of its own, so one value may be passed twice."""

    def __init__(self, dispatch: DispatchOp, anchor: cudnn.TensorOp) -> None:
        self.block, self.dispatch = Block(), dispatch
        self.rank = max(anchor.output.rank, 3)
        self.order = channels_last(self.rank) if isinstance(anchor, cudnn.WindowOp) else tuple(range(self.rank))
        self.inputs: list[int] = []
        self._tensors: list[backend.TensorOp] = []
        self._edges: dict[SSAValue, _Edge] = {}

    def add(self, kind: type[DescriptorOp], *operands: SSAValue, **attributes: object) -> SSAValue:
        op = kind.make(operands, [backend.DescriptorType()], **attributes)
        self.block.add_op(op)
        if isinstance(op, backend.TensorOp):
            self._tensors.append(op)
        return op.result

    def _tensor(self, tensor: Tensor, order: tuple[int, ...], **attributes: object) -> _Edge:
        extra = self.rank - tensor.rank
        shape = (1,) * extra + tensor.shape
        strides = list((0,) * extra + tensor.strides if tensor.strides else packed_strides(shape, order))
        step = 1
        for axis in reversed(order):  # cuDNN reads a layout from the strides, those of axes of size 1 included
            strides[axis] = step if shape[axis] == 1 else strides[axis]
            step = strides[axis] * shape[axis]
        described = {"data_type": DATA_TYPES[tensor.dtype], "dimensions": shape, "strides": tuple(strides)}
        return _Edge(
            self.add(backend.TensorOp, unique_id=0, byte_alignment=tensor.align, **described, **attributes), shape
        )

    def virtual(self, shape: Sizes, dtype: DType = F32) -> _Edge:
        return self._tensor(Tensor(shape, dtype), self.order, is_virtual=True)

    def number(self, value: float) -> _Edge:
        return self._tensor(Tensor((), F32), self.order, value=float(value))

    def read(self, value: SSAValue, transposed: bool = False) -> _Edge:
        if isinstance(value.owner, cudnn.ConstantOp):
            assert isinstance(value.owner.value, float)
            return self.number(value.owner.value)
        if value in self._edges:
            return self._edges[value]
        self.inputs.append(self.dispatch.block.args.index(value))
        tensor, order = tensor_of(value), self.order
        if transposed:
            tensor = Tensor(_swap_last(tensor.shape), tensor.dtype, _swap_last(tensor.layout))
        if transposed or (order[-1] == self.rank - 1 and tensor.shape[-1] != 1 and tensor.layout[-1] != 1):
            order = (*order[:-2], order[-1], order[-2])
        return self._tensor(tensor, order)

    def write(self, value: SSAValue) -> _Edge:
        """Only the end of a chain is in memory."""
        if value in returned(self.dispatch.block):
            return self._tensor(tensor_of(self.dispatch.result), self.order)
        return self._edges.setdefault(value, self.virtual(tensor_of(value).shape))

    def matmul(self, left: _Edge, right: _Edge, out: _Edge) -> _Edge:
        settings = self.add(backend.MatmulOp, comp_type="FLOAT")
        self.add(backend.MatmulOperationOp, settings, left.descriptor, right.descriptor, out.descriptor)
        return out

    def pointwise(
        self, mode: str, *operands: _Edge, out: _Edge | None = None, math_prec: str = "FLOAT", axis: int | None = None
    ) -> _Edge:
        out = out or self.virtual(operands[0].shape)
        nan = "PROPAGATE_NAN" if mode == "RELU_FWD" else None
        settings = self.add(backend.PointwiseOp, mode=mode, math_prec=math_prec, axis=axis, nan_propagation=nan)
        others = dict(zip(("bdesc", "tdesc"), (operand.descriptor for operand in operands[1:]), strict=False))
        self.add(backend.PointwiseOperationOp, settings, operands[0].descriptor, out.descriptor, **others)
        return out

    def reduce_rows(self, operator: str, source: _Edge) -> _Edge:
        out = self.virtual((*source.shape[:-1], 1))
        settings = self.add(backend.ReductionOp, operator=operator, comp_type="FLOAT")
        self.add(backend.ReductionOperationOp, settings, source.descriptor, out.descriptor)
        return out

    def number_tensors(self) -> int:
        """Those in memory come first, as the call passes them. Returns how many they are."""
        in_memory = [op for op in self._tensors if not op.is_virtual and op.value is None]
        for unique_id, op in enumerate([*in_memory, *(op for op in self._tensors if op not in in_memory)]):
            op.unique_id = unique_id
        return len(in_memory)


def _swap_last(sizes: Sizes) -> Sizes:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def lower_backend(dispatch: DispatchOp, target: Target) -> Lowered:
    anchor = anchor_of(dispatch.block.ops)
    assert isinstance(anchor, cudnn.TensorOp)
    graph = _Graph(dispatch, anchor)
    residual = _residual_after(anchor)
    for op in (op for op in dispatch.tensor_ops if op is not residual):
        if isinstance(op, cudnn.ProductOp):
            _product(graph, op, residual)
        elif isinstance(op, cudnn.PoolOp):
            _pool(graph, op)
        elif isinstance(op, cudnn.SdpaOp):
            _attention(graph, op)
        elif isinstance(op, cudnn.PointwiseOp):
            operands = list(op.operands)
            if op.mode in ("add", "mul") and not isinstance(operands[0].owner, cudnn.PointwiseOp | cudnn.ProductOp):
                operands.reverse()  # cuDNN looks for the chain in the first operand
            edges = [graph.read(operand) for operand in operands]
            graph.pointwise(POINTWISE_MODES[op.mode], *edges, out=graph.write(op.result))
    errata = tuple(
        (".".join(map(str, first)), ".".join(map(str, after)), f"{erratum.fault} ({erratum.source})")
        for erratum in errata_for(anchor, target)
        for first, after in erratum.versions
    )
    exact = isinstance(anchor, cudnn.ProductOp) and anchor.inputs[0].dtype == F32 and not anchor.tf32
    op = backend.GraphOp.make((), (), [graph.block], buffers=graph.number_tensors(), exact_f32=exact, errata=errata)
    return Lowered(op, [dispatch.operands[position] for position in graph.inputs])


def _residual_after(op: cudnn.TensorOp) -> cudnn.PointwiseOp | None:
    """cuDNN has precompiled kernels for a convolution plus a residual plus a bias, but only in that order."""
    user = op.result.get_user_of_unique_use()
    if isinstance(op, cudnn.ConvOp) and op.port("bias") and isinstance(user, cudnn.PointwiseOp) and user.mode == "add":
        return user if all(tensor.shape == op.output.shape for tensor in user.inputs) else None
    return None


def _product(graph: _Graph, op: cudnn.ProductOp, residual: cudnn.PointwiseOp | None) -> None:
    left, right = map(graph.read, op.operands[:2])
    bias = op.port("bias")
    out = graph.virtual(op.output.shape) if bias else graph.write(op.result)
    if isinstance(op, cudnn.ConvOp):
        settings = graph.add(
            backend.ConvolutionOp,
            comp_type="FLOAT",
            conv_mode="CROSS_CORRELATION",
            spatial_dims=len(op.stride),
            pre_paddings=op.pad_low,
            post_paddings=op.pad_high,
            dilations=op.dilation,
            filter_strides=op.stride,
        )
        graph.add(
            backend.ConvolutionOperationOp,
            settings,
            left.descriptor,
            right.descriptor,
            out.descriptor,
            alpha=1.0,
            beta=0.0,
        )
    else:
        graph.matmul(left, right, out)
    if residual:
        out = graph.pointwise("ADD", out, graph.read(next(v for v in residual.operands if v is not op.result)))
    if bias:
        graph.pointwise("ADD", out, graph.read(bias), out=graph.write((residual or op).result))


def _pool(graph: _Graph, op: cudnn.PoolOp) -> None:
    op.require(op.output.dtype != BF16, "run gate before lowering to cuDNN")
    settings = graph.add(
        backend.ResampleOp,
        mode=_POOL_MODES[op.mode],
        comp_type="FLOAT",
        nan_propagation="PROPAGATE_NAN",
        padding_mode="NEG_INF_PAD" if op.mode == "max" else "ZERO_PAD",
        spatial_dims=len(op.window),
        window_dims=op.window,
        pre_paddings=op.pad_low,
        post_paddings=op.pad_high,
        strides=op.stride,
    )
    graph.add(
        backend.ResampleOperationOp,
        settings,
        graph.read(op.operands[0]).descriptor,
        graph.write(op.result).descriptor,
        alpha=1.0,
        beta=0.0,
    )


def _attention(graph: _Graph, op: cudnn.SdpaOp) -> None:
    """cuDNN recognises attention by this very sequence of ops, operand order and dtypes included."""
    op.require(not op.port("mask") and op.left is None and op.right in (None, 0), "run gate before lowering to cuDNN")
    q, k, v = op.operands[:3]
    scores = graph.matmul(graph.read(q), graph.read(k, transposed=True), graph.virtual(op.score_shape))
    scores = graph.pointwise("MUL", scores, graph.number(op.scale))
    if bias := op.port("bias"):
        scores = graph.pointwise("ADD", scores, graph.read(bias))
    if op.right == 0:
        row, column = (
            graph.pointwise("GEN_INDEX", scores, out=graph.virtual(scores.shape, I32), axis=axis) for axis in (2, 3)
        )
        visible = graph.pointwise("CMP_GE", row, column, out=graph.virtual(scores.shape, BOOL), math_prec="BOOLEAN")
        scores = graph.pointwise("BINARY_SELECT", scores, graph.number(-math.inf), visible)
    largest = graph.reduce_rows("MAX", scores)
    weights = graph.pointwise("EXP", graph.pointwise("SUB", scores, largest))
    total = graph.reduce_rows("ADD", weights)
    graph.pointwise("ADD", largest, graph.pointwise("LOG", total))  # the statistics belong to it even when unused
    weights = graph.pointwise("DIV", weights, total, out=graph.virtual(scores.shape, op.output.dtype))
    graph.matmul(weights, graph.read(v), graph.write(op.result))
