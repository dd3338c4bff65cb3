"""Lowers a matmul or a convolution, with what is fused to it, to `kernel.matmul`. `kernel.gemm` shares the bodies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import BlockArgument, Operation, SSAValue

from ..dialects import cudnn, kernel
from ..dialects.cudnn.views import delinearize, project
from ..dialects.dispatch import DispatchOp
from ..dialects.dtypes import I32, DType, accumulator
from ..dialects.sizes import Size, Sizes, dot, hint, product
from ..dialects.target import Target
from ..dialects.tensor import tensor_of
from ..passes.domain import domain_of
from ..passes.epilogues import partner_of
from ..passes.products.operands import interleaved_source
from ..passes.rewriting import returned
from .bodies.addressing import Arguments, Body
from .bodies.elements import Elements
from .bodies.scalars import working_type
from .calls import Lowered

_Locate = Callable[[Size, Size, Size], Sizes]


@dataclass(frozen=True)
class Contraction:
    """A product as `batch` matmuls of `m` by `k` and `k` by `n`."""

    extents: tuple[Size, Size, Size, Size]
    left: _Locate
    """From (batch, row, k) to an element of the first operand, which may lie in its padding."""
    right: _Locate
    """From (batch, column, k)."""
    result: _Locate
    """From (batch, row, column)."""

    def swapped(self) -> "Contraction":
        batch, m, n, k = self.extents
        return Contraction((batch, n, m, k), self.right, self.left, lambda b, row, column: self.result(b, column, row))


def contraction_of(op: cudnn.AnyProduct) -> Contraction:
    shape = op.output.shape
    if isinstance(op, cudnn.AnyMatmul):
        batches = shape[:-2]
        return Contraction(
            (product(batches), *shape[-2:], op.depth),  # pyright: ignore[reportArgumentType]
            lambda batch, row, k: (*project(delinearize(batch, batches), op.inputs[0].shape[:-2]), row, k),
            lambda batch, column, k: (*project(delinearize(batch, batches), op.inputs[1].shape[:-2]), k, column),
            lambda batch, row, column: (*delinearize(batch, batches), row, column),
        )
    assert isinstance(op, cudnn.ConvOp)
    filters, channels, *window = op.inputs[1].shape
    pixels, per_group = (shape[0], *shape[2:]), filters // op.groups

    def left(group: Size, row: Size, k: Size) -> Sizes:
        (image, *position), (*tap, channel) = delinearize(row, pixels), delinearize(k, [*window, channels])
        return (image, group * channels + channel, *op.image_position(tuple(position), tuple(tap)))

    def right(group: Size, column: Size, k: Size) -> Sizes:
        *tap, channel = delinearize(k, [*window, channels])
        return (group * per_group + column, channel, *tap)

    def result(group: Size, row: Size, column: Size) -> Sizes:
        image, *position = delinearize(row, pixels)
        return (image, group * per_group + column, *position)

    return Contraction((op.groups, product(pixels), per_group, op.depth), left, right, result)


class Store(NamedTuple):
    buffer: int
    place: Sizes
    element: SSAValue
    combine: str = "set"


class Products:
    """What both templates need of the `ops` of a dispatch, or of one of its branches. The factors are buffers 0 on."""

    def __init__(self, dispatch: DispatchOp, ops: list[Operation], swapped: bool = False) -> None:
        """If `swapped`, the template computes the transpose, as the second operand times the first."""
        given = zip(returned(dispatch.block), dispatch.results, strict=True)
        self.results, self.stored = zip(*((inner, outer) for inner, outer in given if inner.owner in ops), strict=True)
        self.products = [op for op in ops if isinstance(op, cudnn.AnyProduct)]
        self.products.sort(
            key=lambda op: hint(b.start[-1]) if isinstance(b := op.operands[1].owner, cudnn.SliceOp) else 0
        )
        anchor = self.anchor = self.products[0]
        self.domain, self.contraction = domain_of(ops, list(self.results)), contraction_of(anchor)
        self.partner = partner_of(ops)
        weights = [op.operands[1] for op in self.products]
        weights = [source] if (source := interleaved_source(self.products)) else weights
        dispatch.require(all(isinstance(each, BlockArgument) for each in weights), "weights must come from memory")
        factors = [anchor.operands[0], *weights, *anchor.operands[2 : len(anchor.ports)]]
        self.swapped, self.contraction = swapped, self.contraction.swapped() if swapped else self.contraction
        factors = factors[::-1] if swapped else factors
        self._order = [factor.index for factor in factors if isinstance(factor, BlockArgument)]
        read = {value.index for op in ops for value in op.operands if isinstance(value, BlockArgument)}
        self._order += sorted(read.difference(self._order))
        self.operands = [dispatch.operands[position] for position in self._order]
        self.arguments = Arguments([tensor_of(value) for value in (*self.operands, *self.stored)])
        self.first_result = len(self.operands)

    def elements(self, body: Body) -> Elements:
        return Elements(body, self.domain, lambda argument: self._order.index(argument.index))

    def epilogue(self, sum_dtype: DType, lanes: int, converts_float8: bool = False) -> tuple[Body, list[Store]]:
        sums = [working_type(sum_dtype)] * len(self.products) * (2 if self.partner else 1)
        body = Body(self.arguments, self.contraction.extents[:3], lanes, sums)
        body.converts_float8 = converts_float8
        body.define(self.domain.point, self.contraction.result(*body.indices))
        elements, given = self.elements(body), iter(list[SSAValue](body.block.args[3:]))
        elements.partner = self.elements(body) if self.partner else None
        for each in filter(None, (elements, elements.partner)):
            each.sums, each.is_partner = {op.result: next(given) for op in self.products}, each is not elements
        stores: list[Store] = []
        for buffer, value in enumerate(self.results, self.first_result):
            if isinstance(value.owner, cudnn.ReduceOp):
                source, origin = value.owner.operands[0], (0,) * tensor_of(value).rank
                stores.append(Store(buffer, origin, elements.at(source, self.domain.pinned[source]), "amax"))
            else:
                stores.append(Store(buffer, self.domain.pinned[value], elements.at(value, self.domain.pinned[value])))
        return body, stores

    def signature(self) -> dict[str, Any]:
        return {"buffers": tuple(tensor.dtype for tensor in self.arguments.buffers), "sizes": len(self.arguments.sizes)}


def lower_matmul(dispatch: DispatchOp, target: Target) -> Lowered:
    own = Products(dispatch, list(dispatch.block.ops))
    batch, m, n, k = extents = own.contraction.extents
    own.arguments.sizes += extents
    dtype = accumulator(own.anchor.inputs[0].dtype)
    dtype = I32 if dtype.bytes < 4 else dtype
    blocks, k_major = [], []
    for operand, locate, outer in zip(
        own.anchor.operands, (own.contraction.left, own.contraction.right), (m, n), strict=False
    ):
        body = Body(own.arguments, (batch, outer, k))
        element = own.elements(body).padded(operand, locate(*body.indices), body.constant(0, working_type(dtype)))
        blocks.append(body.finish(element))
        strides = own.arguments.buffers[len(k_major)].layout
        k_major.append(dot(locate(0, 0, 1), strides) - dot(locate(0, 0, 0), strides) == 1)
    body, stores = own.epilogue(dtype, lanes=1)
    for store in stores:
        body.store(*store)
    majors = {"lhs_k_major": k_major[0], "rhs_k_major": k_major[1]}
    op = kernel.MatmulOp.make(
        (), (), [*blocks, body.finish()], dtype=dtype, **majors, **dict(dispatch.knobs), **own.signature()
    )
    return Lowered(op, own.operands, tuple(own.arguments.sizes))
