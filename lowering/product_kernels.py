"""Lowers a matmul or a convolution, with what is fused to it, to `kernel.gemm` or `kernel.matmul`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from ..dialects import cudnn, kernel
from ..dialects.cudnn.views import delinearize, project
from ..dialects.dispatch import ChoiceOp, DispatchOp
from ..dialects.dtypes import F32, I32, DType, accumulator
from ..dialects.sizes import Size, Sizes, divisor, dot, hint, product, round_up
from ..dialects.target import Target
from ..dialects.tensor import VECTOR_BYTES, Tensor, tensor_of
from ..dialects.tilings import PROVEN_FAMILIES
from ..passes.domain import anchor_of, domain_of
from ..passes.engines import gemm
from ..passes.rewriting import returned
from .bodies.addressing import Arguments, Body, coefficients
from .bodies.elements import ALWAYS, Elements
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


class _Store(NamedTuple):
    buffer: int
    place: Sizes
    element: SSAValue
    combine: str = "set"


class _Product:
    """What both templates need of a dispatch. The factors are the first buffers, and then their scales."""

    def __init__(self, dispatch: DispatchOp) -> None:
        ops, self.results = list(dispatch.block.ops), list(returned(dispatch.block))
        anchor = anchor_of(ops)
        assert isinstance(anchor, cudnn.AnyProduct)
        self.anchor, self.domain, self.contraction = anchor, domain_of(ops, self.results), contraction_of(anchor)
        factors = [
            operand.index for operand in anchor.operands[: len(anchor.ports)] if isinstance(operand, BlockArgument)
        ]
        self._order = [*factors, *(position for position in range(len(dispatch.operands)) if position not in factors)]
        self.operands = [dispatch.operands[position] for position in self._order]
        self.arguments = Arguments([tensor_of(value) for value in (*self.operands, *dispatch.results)])
        self.first_result = len(self.operands)

    def elements(self, body: Body) -> Elements:
        return Elements(body, self.domain, lambda argument: self._order.index(argument.index))

    def epilogue(self, sum_dtype: DType, lanes: int, converts_float8: bool = False) -> tuple[Body, list[_Store]]:
        anchor, point = self.anchor, self.domain.point
        body = Body(self.arguments, self.contraction.extents[:3], lanes, [working_type(sum_dtype)])
        body.converts_float8 = converts_float8
        body.define(point, self.contraction.result(*body.indices))
        elements, total = self.elements(body), body.block.args[3]
        if bias := anchor.port("bias"):
            addend = body.retype(elements.at(bias, point), total.type)
            total = body.op("addf" if sum_dtype.kind == "float" else "addi", total, addend)
        elements.known[anchor.result, point, ALWAYS] = body.convert(total, anchor.output.dtype)
        stores: list[_Store] = []
        for buffer, value in enumerate(self.results, self.first_result):
            if isinstance(value.owner, cudnn.ReduceOp):
                source, origin = value.owner.operands[0], (0,) * tensor_of(value).rank
                stores.append(_Store(buffer, origin, elements.at(source, self.domain.pinned[source]), "amax"))
            else:
                stores.append(_Store(buffer, self.domain.pinned[value], elements.at(value, self.domain.pinned[value])))
        return body, stores

    def signature(self) -> dict[str, Any]:
        return {"buffers": tuple(tensor.dtype for tensor in self.arguments.buffers), "sizes": len(self.arguments.sizes)}


def lower_matmul(dispatch: DispatchOp, target: Target) -> Lowered:
    own = _Product(dispatch)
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


def lower_gemm(dispatch: DispatchOp, target: Target) -> Lowered:
    own = _Product(dispatch)
    arguments, (batch, m, n, _) = own.arguments, own.contraction.extents
    assert isinstance(own.anchor, cudnn.AnyMatmul)
    given: dict[str, Any] = dict(dispatch.knobs)
    tiling = replace(gemm.form_of(own.anchor, target), **{name: given[name] for name in given.keys() - {"group"}})
    knobs = asdict(tiling if "stages" in given else tiling.with_most_stages())
    del knobs["element_bytes"]
    arguments.sizes += own.contraction.extents
    for position, name in enumerate(("a_k_major", "b_k_major")):
        rule = gemm.factor_rule(own.anchor, position)
        fast = rule.fast_axis(arguments.buffers[position])
        assert fast is not None, "assign-layouts leaves every factor in a layout that TMA can read"
        knobs[name] = fast == rule.fast[0]
        arguments.sizes += _outer_strides(arguments.buffers[position], fast)
    arguments.sizes.append(given.get("group", max(gemm.BAND_ROWS // (tiling.tile_m * tiling.cluster_m), 1)))

    probe = Body(Arguments([]), (batch, m, n))
    probe.define(own.domain.point, own.contraction.result(*probe.indices))
    tiled: list[int] = []
    knobs["unaligned"] = ()
    for buffer, value in enumerate(own.results, own.first_result):
        place = own.domain.pinned.get(value)
        if place is not None and (strides := _tile_strides(probe, arguments.buffers[buffer], place, n)):
            tiled.append(buffer)
            arguments.sizes += strides
            # TMA stores a row's last 16 bytes whole, and the gaps in a caller's tensor may hold other data.
            lengths = (*strides, n) if _leaves(dispatch.results[buffer - own.first_result]) else strides
            knobs["unaligned"] += () if _is_aligned(arguments.buffers[buffer], lengths) else (buffer,)

    lanes = 2 if divisor(n) % 2 == 0 else 1
    body, stores = own.epilogue(F32, lanes, converts_float8=True)
    yielded = [body.to_stored(s.element, arguments.buffers[s.buffer].dtype) for s in stores if s.buffer in tiled]
    for store in (store for store in stores if store.buffer not in tiled):
        body.store(*store)
    knobs["example"] = () if tiling.family in PROVEN_FAMILIES else tuple(map(hint, arguments.sizes))
    op = kernel.GemmOp.make(
        (), (), [body.finish(*yielded)], lanes=lanes, tiled=tuple(tiled), **knobs, **own.signature()
    )
    return Lowered(op, own.operands, tuple(arguments.sizes))


def _outer_strides(tensor: Tensor, fast: int) -> tuple[Size, Size]:
    """The row stride and the batch stride. TMA wants a valid stride even for a single row."""
    slow = 2 * tensor.rank - 3 - fast
    row = (
        round_up(tensor.shape[fast], VECTOR_BYTES // tensor.dtype.bytes)
        if tensor.shape[slow] == 1
        else tensor.layout[slow]
    )
    return row, tensor.layout[0] if tensor.rank == 3 and tensor.shape[0] != 1 else 0


def _tile_strides(probe: Body, tensor: Tensor, index: Sizes, n: Size) -> tuple[Size, Size] | None:
    """The row stride and the batch stride of a result, if its rows are the product's."""
    factors = coefficients(probe.resolve(dot(index, tensor.layout)), probe.indices)
    if factors is None or tensor.dtype.bytes > 4 or factors[2] != 1:
        return None
    return factors[1] or n, factors[0]


def _leaves(value: SSAValue) -> bool:
    """Whether its memory is an output's."""
    for user in (use.operation for use in value.uses):
        if isinstance(user, cudnn.OutputOp) and isinstance(choice := user.parent_op(), ChoiceOp):
            assert user.parent
            if _leaves(choice.results[returned(user.parent).index(user.result)]):
                return True
        elif isinstance(user, cudnn.OutputOp) or (isinstance(user, cudnn.ViewOp) and _leaves(user.result)):
            return True
    return False


def _is_aligned(tensor: Tensor, strides: Sizes) -> bool:
    return all(size % VECTOR_BYTES == 0 for size in (tensor.align, *(divisor(s) * tensor.dtype.bytes for s in strides)))
