"""Collects cuDNN's operations and the tensors between them, and then writes them as descriptors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Block, SSAValue

from ..dialects import backend, cudnn
from ..dialects.backend import DATA_TYPES, POINTWISE_MODES, REDUCTIONS, DescriptorOp
from ..dialects.dispatch import DispatchOp
from ..dialects.dtypes import BOOL, F32, I32, DType
from ..dialects.sizes import Expr, Size, Sizes
from ..dialects.tensor import Tensor, packed_strides, tensor_of
from ..passes.rewriting import returned


@dataclass(eq=False)
class Edge:
    """One of cuDNN's tensors. It is virtual unless it is a buffer of the call, or `supplied` by the runtime."""

    tensor: Tensor
    operand: int | None = None
    result: int | None = None
    is_by_value: bool = False
    supplied: dict[str, Any] = field(default_factory=dict[str, Any])
    offsets: "Edge | None" = None

    @property
    def shape(self) -> Sizes:
        return self.tensor.shape


@dataclass(frozen=True)
class Settings:
    """The descriptor that says how an operation computes."""

    kind: type[DescriptorOp]
    attributes: dict[str, Any]


def swap_last(sizes: Sizes) -> Sizes:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def transposed(tensor: Tensor) -> Tensor:
    return Tensor(swap_last(tensor.shape), tensor.dtype, swap_last(tensor.layout), tensor.align)


class EdgeGraph:
    def __init__(self, dispatch: DispatchOp, order: tuple[int, ...], keeps_strides: bool) -> None:
        """`order` is that of a tensor without strides. `keeps_strides` leaves those of axes of size 1 alone too."""
        self.dispatch, self.order, self.keeps_strides = dispatch, order, keeps_strides
        self.known: dict[SSAValue, Edge] = {}
        self.computed: set[SSAValue] = set()
        self._operations: list[tuple[type[DescriptorOp], dict[str, Any]]] = []

    def placed(self, tensor: Tensor, keeps_strides: bool = False) -> Tensor:
        """At the graph's rank, and with strides. cuDNN reads a layout from them, those of axes of size 1 included."""
        extra, order = max(len(self.order) - tensor.rank, 0), self.order
        shape = (1,) * extra + tensor.shape
        order = order if len(order) == len(shape) else tuple(range(len(shape)))
        strides = list((0,) * extra + tensor.strides if tensor.strides else packed_strides(shape, order))
        if order[-1] == len(shape) - 1 and shape[-1] != 1 and strides[-1] != 1:
            order = (*order[:-2], order[-1], order[-2])
        step: Size = 1
        for axis in reversed(order):
            is_kept = (keeps_strides or self.keeps_strides) and strides[axis] != 0
            strides[axis] = step if shape[axis] == 1 and not is_kept else strides[axis]
            step = strides[axis] * shape[axis]
        return Tensor(shape, tensor.dtype, tuple(strides), tensor.align)

    def virtual(self, shape: Sizes, dtype: DType = F32) -> Edge:
        return Edge(self.placed(Tensor(shape, dtype)))

    def number(self, value: float | Size, dtype: DType = F32) -> Edge:
        value = value if isinstance(value, Expr) or dtype == I32 else float(value)
        return Edge(self.placed(Tensor((), dtype)), supplied={"value": value})

    def fresh(self, value: SSAValue, keeps_strides: bool = False) -> Edge:
        """An argument gets a tensor of its own each time, so that one may be both factors, or be transposed."""
        op = value.owner
        if isinstance(op, cudnn.ConstantOp):
            return self.number(op.value, I32 if op.dtype.kind == "int" else F32)
        if isinstance(op, cudnn.ByValueOp):
            return Edge(self.placed(op.output), self.dispatch.block.args.index(op.operands[0]), is_by_value=True)
        if op is not self.dispatch.block:
            return self.known[value]
        return Edge(self.placed(tensor_of(value), keeps_strides), self.dispatch.block.args.index(value))

    def read(self, value: SSAValue) -> Edge:
        if value not in self.known:
            self.known[value] = self.fresh(value)
        return self.known[value]

    def write(self, value: SSAValue, into: Edge | None = None, keeps_strides: bool = False) -> Edge:
        """`into` is a virtual tensor that turns out to be this value. Inside a fusion of ours, all is f32."""
        edge, results = into or Edge(tensor_of(value)), returned(self.dispatch.block)
        if value in results:
            edge.result = results.index(value)
            edge.tensor = self.placed(self.declared(value), keeps_strides)
        elif self.dispatch.whole or value.owner.parent_op() is not self.dispatch:
            edge.tensor = self.placed(tensor_of(value))
        else:
            edge.tensor = self.placed(Tensor(tensor_of(value).shape, F32))
        self.known[value] = edge
        self.computed.add(value)
        return edge

    def declared(self, value: SSAValue) -> Tensor:
        """A result's type has its strides only outside the dispatch."""
        results = returned(self.dispatch.block)
        return tensor_of(self.dispatch.results[results.index(value)] if value in results else value)

    def add(self, kind: type[DescriptorOp], **arguments: Any) -> None:
        """Each argument is an edge, settings, a plain value, or None."""
        self._operations.append((kind, {name: value for name, value in arguments.items() if value is not None}))

    def matmul(self, left: Edge, right: Edge, out: Edge, **lengths: Edge) -> Edge:
        settings = Settings(backend.MatmulOp, {"comp_type": computed_in(left.tensor.dtype)})
        overrides = {f"gemm_{name}_override_desc": edge for name, edge in lengths.items()}
        self.add(backend.MatmulOperationOp, desc=settings, adesc=left, bdesc=right, cdesc=out, **overrides)
        return out

    def pointwise(self, mode: str, *operands: Edge, out: Edge, compute: DType = F32, **attributes: Any) -> Edge:
        """`mode` is the graph's name, or cuDNN's."""
        name = POINTWISE_MODES.get(mode, mode)
        on_integers = name.startswith("CMP") and compute.kind != "float"
        attributes |= {
            "mode": name,
            "math_prec": DATA_TYPES[BOOL] if on_integers or compute == BOOL else computed_in(compute),
        }
        attributes |= {"nan_propagation": "PROPAGATE_NAN"} if name.startswith("RELU") else {}
        operands = (*operands[1:], operands[0]) if mode == "where" else operands
        ports = (
            ("xdesc", "dydesc", "dxdesc")
            if name.endswith("_BWD")
            else (*("xdesc", "bdesc", "tdesc")[: len(operands)], "ydesc")
        )
        settings = Settings(backend.PointwiseOp, attributes)
        self.add(
            backend.PointwiseOperationOp, pw_descriptor=settings, **dict(zip(ports, (*operands, out), strict=True))
        )
        return out

    def reduce(self, mode: str, source: Edge, out: Edge) -> Edge:
        settings = Settings(
            backend.ReductionOp, {"operator": REDUCTIONS[mode], "comp_type": computed_in(out.tensor.dtype)}
        )
        self.add(backend.ReductionOperationOp, desc=settings, xdesc=source, ydesc=out)
        return out

    def descriptors(self) -> tuple[Block, list[SSAValue]]:
        """Also the operands that the call passes. Those are numbered first, then its results, then all else."""
        block, made = Block(), dict[Edge, SSAValue]()

        def describe(kind: type[DescriptorOp], arguments: Mapping[str, Any]) -> SSAValue:
            known = {name: link(value) for name, value in arguments.items()}
            op = kind.make([known.pop(port) for port in kind.ports], [backend.DescriptorType()], **known)
            block.add_op(op)
            return op.result

        def link(value: Any) -> Any:
            if isinstance(value, Edge) and value not in made:
                made[value] = describe(backend.TensorOp, _tensor_attributes(value))
            return (
                made[value]
                if isinstance(value, Edge)
                else describe(value.kind, value.attributes)
                if isinstance(value, Settings)
                else value
            )

        for kind, arguments in self._operations:
            for edge in (value for value in arguments.values() if isinstance(value, Edge)):
                link(edge)
            describe(kind, arguments)
        edges = sorted(made, key=lambda edge: (edge.operand is None, edge.result is None, edge.result or 0))
        for unique_id, edge in enumerate(edges):
            op = made[edge].owner
            assert isinstance(op, backend.TensorOp)
            op.unique_id = unique_id
        return block, [self.dispatch.operands[edge.operand] for edge in edges if edge.operand is not None]


def computed_in(dtype: DType) -> str:
    """cuDNN's name of the type in which it sums, or computes on, this one."""
    return DATA_TYPES[dtype if dtype.bytes >= 4 else I32 if dtype.kind == "int" else F32]


def _tensor_attributes(edge: Edge) -> dict[str, Any]:
    tensor = edge.tensor
    return {
        "unique_id": 0,
        "data_type": DATA_TYPES[tensor.dtype],
        "dimensions": tensor.shape,
        "strides": tensor.layout,
        "byte_alignment": tensor.align,
        "is_virtual": edge.operand is None and edge.result is None and not edge.supplied,
        "is_by_value": edge.is_by_value,
        "ragged_offset_desc": edge.offsets,
        **edge.supplied,
    }
