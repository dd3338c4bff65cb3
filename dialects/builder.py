"""Builds graph ops with their types inferred, and shorthands for the ones that are built most."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from . import cudnn
from .dtypes import I64, DType, accumulator
from .sizes import Expr, Size
from .tensor import Declared, Tensor, TensorType, tensor_of

OpT = TypeVar("OpT", bound=Operation)
TensorOpT = TypeVar("TensorOpT", bound=cudnn.TensorOp)
Number = float | Size
Operand = SSAValue | Number


class GraphBuilder:
    """Appends to a block, or inserts before an op. New ops get `location`."""

    def __init__(self, place: Block | Operation) -> None:
        self.place = place
        self.location: LocationAttr = UnknownLoc() if isinstance(place, Block) else place.location

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        if isinstance(self.place, Block):
            self.place.add_op(op)
        else:
            assert self.place.parent is not None
            self.place.parent.insert_op_before(op, self.place)
        return op

    def op(
        self, kind: type[cudnn.TensorOp], /, *operands: SSAValue, into: DType | None = None, **arguments: Any
    ) -> SSAValue:
        """`into` declares the result's dtype."""
        return self.make(kind, operands, (), [into], **arguments).result

    def make(
        self,
        kind: type[TensorOpT],
        operands: Sequence[SSAValue],
        blocks: Sequence[Block] = (),
        into: Sequence[DType | None] = (),
        /,
        **arguments: Any,
    ) -> TensorOpT:
        """`into` declares the dtypes of the first results."""
        draft = kind.make(operands, [TensorType(Declared(None, None))], blocks, **arguments)
        draft.location = self.location
        try:
            draft.check_form()
            types = [
                TensorType(Tensor(own.shape, dtype or own.dtype)) for own, dtype in zip_longest(draft.inferred(), into)
            ]
            regions = [draft.detach_region(region) for region in list(draft.regions)]
            return self.insert(
                kind.create(operands=draft.operands, result_types=types, properties=draft.properties, regions=regions)
            )
        finally:
            draft.drop_all_references()

    def changed(self, op: TensorOpT, into: Sequence[DType | None] = (), /, **changes: Any) -> TensorOpT:
        """A copy of an op with other named operands or parameters. `into` replaces its results' dtypes."""
        arguments = op.named_operands | op.params | changes
        operands = [*(arguments.pop(port) for port in op.ports), *op.unnamed_operands]
        blocks = [region.clone().detach_block(0) for region in op.regions]
        return self.make(
            type(op), operands, blocks, into or [tensor_of(value).dtype for value in op.results], **arguments
        )

    def reshape(self, value: SSAValue, shape: Sequence[Size]) -> SSAValue:
        return value if tensor_of(value).shape == tuple(shape) else self.op(cudnn.ReshapeOp, value, shape=tuple(shape))

    def permute(self, value: SSAValue, order: Sequence[int]) -> SSAValue:
        return value if list(order) == sorted(order) else self.op(cudnn.PermuteOp, value, order=tuple(order))

    def transpose(self, value: SSAValue, first: int = -2, second: int = -1) -> SSAValue:
        order = list(range(tensor_of(value).rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(value, order)

    def with_rank(self, value: SSAValue, rank: int) -> SSAValue:
        """Add leading axes of size 1."""
        shape = tensor_of(value).shape
        return self.reshape(value, (1,) * (rank - len(shape)) + shape)

    def broadcast(self, value: SSAValue, shape: Sequence[Size]) -> SSAValue:
        value = self.with_rank(value, len(shape))
        return (
            value if tensor_of(value).shape == tuple(shape) else self.op(cudnn.BroadcastOp, value, shape=tuple(shape))
        )

    def slice(self, value: SSAValue, axis: int, start: Size, length: Size, step: int = 1) -> SSAValue:
        shape = tensor_of(value).shape

        def on_axis(entry: Size, others: Sequence[Size]) -> tuple[Size, ...]:
            return (*others[:axis], entry, *others[axis + 1 :])

        starts, steps = on_axis(start, [0] * len(shape)), on_axis(step, [1] * len(shape))
        return self.op(cudnn.SliceOp, value, start=starts, shape=on_axis(length, shape), step=steps)

    def constant(self, value: Number, dtype: DType, shape: Sequence[Size] = ()) -> SSAValue:
        if not isinstance(value, Expr):
            value = {"float": float, "int": int, "bool": bool}[dtype.kind](value)
        return self.op(cudnn.ConstantOp, value=value, shape=tuple(shape), dtype=dtype)

    def iota(self, length: Size, axis: int = 0, rank: int = 1) -> SSAValue:
        """Positions along one axis, with size 1 on all others."""
        return self.op(cudnn.IotaOp, shape=tuple(length if a == axis else 1 for a in range(rank)), axis=axis)

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        return value if tensor_of(value).dtype == dtype else self.op(cudnn.PointwiseOp, value, mode="cast", into=dtype)

    def pointwise(
        self, mode: str, *operands: Operand, compute: DType | None = None, into: DType | None = None
    ) -> SSAValue:
        """Ranks are aligned as in NumPy. Numbers keep the precision in which the op computes."""
        tensors = [tensor_of(operand) for operand in operands if isinstance(operand, SSAValue)]
        rank = max((tensor.rank for tensor in tensors), default=0)
        compute = compute or (tensors[-1].dtype if tensors else I64)
        values = [
            self.with_rank(operand, rank)
            if isinstance(operand, SSAValue)
            else self.constant(operand, accumulator(compute), (1,) * rank)
            for operand in operands
        ]
        return self.op(cudnn.PointwiseOp, *values, mode=mode, compute=compute, into=into)

    def reduce(self, mode: str, value: SSAValue, axes: Sequence[int], into: DType | None = None) -> SSAValue:
        return self.op(cudnn.ReduceOp, value, axes=tuple(axes), mode=mode, into=into)

    def take(self, value: SSAValue, indices: Mapping[int, SSAValue]) -> SSAValue:
        """A gather with these indices on some axes, and each element's own position on all others."""
        shape = tensor_of(value).shape
        every = (indices.get(axis) or self.iota(size, axis, len(shape)) for axis, size in enumerate(shape))
        return self.op(cudnn.GatherOp, value, *every)

    def flip(self, value: SSAValue, axes: Iterable[int]) -> SSAValue:
        shape = tensor_of(value).shape
        return self.take(
            value, {a: self.pointwise("sub", shape[a] - 1, self.iota(shape[a], a, len(shape))) for a in axes}
        )
