"""The points that one kernel iterates over, and which element of each fused value belongs to a point."""

from collections.abc import Iterable

from xdsl.ir import Operation, SSAValue

from ..dialects import cudnn
from ..dialects.cudnn.views import project
from ..dialects.dtypes import BF16, F16, F32
from ..dialects.errors import InvalidError
from ..dialects.sizes import Index, Sizes, divisor, of
from ..dialects.tensor import tensor_of
from ..dialects.tilings import PARTNERS
from .ordering_limits import only_feeds_a_sort

ELEMENTWISE = (
    cudnn.ViewOp,
    cudnn.PointwiseOp,
    cudnn.ConstantOp,
    cudnn.ByValueOp,
    cudnn.IotaOp,
    cudnn.ConcatenateOp,
    cudnn.PadOp,
    cudnn.ExchangeOp,
    cudnn.GatherOp,
)
"""The ops that a scalar body can compute at any index."""


class Domain:
    """A value is pinned if each of its elements belongs to one point, or to one row. Only such values can be stored."""

    def __init__(self, shape: Sizes, axes: tuple[int, ...] = ()) -> None:
        self.shape, self.axes = shape, axes
        self.point: Sizes = tuple(0 if size == 1 else of(Index(f"#i{axis}", size)) for axis, size in enumerate(shape))
        self.pinned: dict[SSAValue, Sizes] = {}
        self.is_product = False
        self.reduced: set[SSAValue] = set()
        """The pinned values that a GEMM's epilogue knows only at the end of a row."""

    @staticmethod
    def around(anchor: cudnn.TensorOp) -> "Domain":
        if isinstance(anchor, cudnn.ScatterOp):
            return Domain(anchor.inputs[1].shape)
        if isinstance(anchor, cudnn.SortOp):
            domain = Domain(anchor.output.shape, (anchor.axis,))
            domain.pinned = dict.fromkeys(anchor.results, domain.point)
            return domain
        is_row = isinstance(anchor, cudnn.RowOp)
        domain = Domain(anchor.inputs[0].shape, anchor.axes) if is_row else Domain(anchor.output.shape)
        domain.is_product = isinstance(anchor, cudnn.MatmulOp)
        domain.pinned[anchor.result] = project(domain.point, anchor.output.shape)
        return domain

    def pin(self, op: Operation, position: Sizes) -> None:
        self.pinned[op.results[0]] = position
        if isinstance(op, cudnn.ReducePartsOp) or self.reduced.intersection(op.operands):
            self.reduced.add(op.results[0])

    def position(self, op: Operation) -> Sizes | None:
        """The element of the op's result that a point can compute from the pinned elements that it has."""
        held = [(tensor_of(operand), self.pinned[operand]) for operand in op.operands if operand in self.pinned]
        if ready := [operand for operand in op.operands if operand in self.reduced]:
            is_per_row = isinstance(op, cudnn.TensorOp) and op.output.numel == tensor_of(ready[0]).numel
            if len(ready) < len(held) or not is_per_row or is_anchor(op):
                return None
        if isinstance(op, cudnn.ReducePartsOp):
            index, column = held[0][1] if held else (), self.point[-1]
            if not index or index[op.axis] != column or column == 0:
                return None
            part = column // op.length if op.length and op.output.shape[op.axis] != 1 else 0
            return (*index[: op.axis], part, *index[op.axis + 1 :])
        if isinstance(op, cudnn.ExchangeOp):
            return held[0][1] if self.is_product and holds_pairs(self, op.operands[0], op.distance) else None
        if isinstance(op, cudnn.BijectiveViewOp):
            return op.result_index(held[0][1]) if held else None
        if isinstance(op, cudnn.RowOp) and (op.inputs[0].shape, op.axes) == (self.shape, self.axes) and self.axes:
            candidates = [self.point]
        elif held and isinstance(op, cudnn.PointwiseOp | cudnn.BroadcastOp):
            candidates = [index for tensor, index in held if tensor.shape == op.output.shape]
            candidates += [self.point] if op.output.shape == self.shape else []
        else:
            return None
        agreeing = (c for c in candidates if all(project(c, tensor.shape) == index for tensor, index in held))
        return next((project(candidate, op.output.shape) for candidate in agreeing), None)


def is_anchor(op: Operation) -> bool:
    """Whether the op needs a dispatch whose points are its own."""
    return (
        isinstance(op, cudnn.TensorOp | cudnn.AtenOp) and not isinstance(op, ELEMENTWISE) and not only_feeds_a_sort(op)
    )


def is_amax(op: Operation) -> bool:
    """Whether it takes the largest magnitude in a whole tensor of floats."""
    if not isinstance(op, cudnn.ReduceOp) or op.mode != "max" or op.output.numel != 1:
        return False
    source = op.operands[0].owner
    return isinstance(source, cudnn.PointwiseOp) and source.mode == "abs" and source.output.dtype in (F16, BF16, F32)


def holds_pairs(domain: Domain, value: SSAValue, distance: int) -> bool:
    """Whether a GEMM's thread that has one element of the value also has the one at `column xor distance`."""
    width, column = tensor_of(value).shape[-1], domain.point[-1]
    in_row = value in domain.pinned and domain.pinned[value][-1] in (column, column % width)
    return in_row and distance in PARTNERS and divisor(width) % (2 * distance) == 0


def pin_all(domain: Domain, ops: Iterable[Operation]) -> Domain:
    for op in ops:
        if isinstance(op, cudnn.AnyMatmul):
            domain.pin(op, domain.point)
        elif op.results and op.results[0] not in domain.pinned and (position := domain.position(op)) is not None:
            domain.pin(op, position)
    return domain


def anchor_of(ops: Iterable[Operation]) -> Operation | None:
    return next(filter(is_anchor, ops), None)


def domain_of(ops: list[Operation], results: list[SSAValue]) -> Domain:
    """The domain of a dispatch that the partitioner made, with every result pinned."""
    anchor = anchor_of(ops)
    domain = Domain.around(anchor) if isinstance(anchor, cudnn.TensorOp) else Domain(tensor_of(results[0]).shape)
    pin_all(domain, (op for op in ops if op is not anchor))
    for value in results:
        is_total = isinstance(value.owner, Operation) and is_amax(value.owner)
        if value not in domain.pinned and not is_total and not isinstance(anchor, cudnn.ScatterOp):  # it is independent
            if tensor_of(value).shape != domain.shape:
                raise InvalidError(f"a kernel over {list(domain.shape)} cannot also return {tensor_of(value)}", ops[-1])
            domain.pinned[value] = domain.point
    return domain
