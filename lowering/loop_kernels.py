"""Lowers a dispatch to `kernel.loop`: chooses the order of its points and its threads, and builds its body."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from xdsl.ir import SSAValue

from ..dialects import cudnn, kernel
from ..dialects.cudnn.views import delinearize, project
from ..dialects.dispatch import DispatchOp
from ..dialects.kernel import WARP
from ..dialects.sizes import Size, Sizes, bounds, divisor, dot, hint, product, round_up
from ..dialects.target import Target
from ..dialects.tensor import VECTOR_BYTES, Tensor, tensor_of
from ..passes.conventions import eager_strides
from ..passes.domain import Domain, anchor_of, domain_of
from ..passes.rewriting import returned
from .bodies.addressing import Arguments, Body, coefficients
from .bodies.elements import Elements
from .calls import Lowered

_BLOCK_THREADS = 256
_MOST_LANES = 8
_MOST_UNROLL = 16
_SECTOR_BYTES = 32
_MOST_ROW_THREADS = 512
_RESIDENT_ELEMENTS = 32
"""How much of a row a thread can keep in registers."""


@dataclass(frozen=True)
class Schedule:
    lanes: int
    row_threads: int
    threads: int = _BLOCK_THREADS
    unroll: int = 1
    resident: bool = False
    across: bool = False


def lower_loop(dispatch: DispatchOp, target: Target) -> Lowered:
    ops, results = list(dispatch.block.ops), list(returned(dispatch.block))
    anchor, domain = anchor_of(ops), domain_of(ops, results)
    buffers = [tensor_of(value) for value in (*dispatch.operands, *dispatch.results)]
    strides = _guiding_strides(dispatch, domain, results[0])
    order = sorted(range(len(domain.shape)), key=lambda axis: -hint(strides[axis]))
    reduces = isinstance(anchor, cudnn.RowOp)
    column_axes = [axis for axis in order if axis in domain.axes or not reduces]
    row_axes = [axis for axis in order if axis not in column_axes]
    rows, columns = (product(domain.shape[axis] for axis in axes) for axes in (row_axes, column_axes))

    fastest = next((axis for axis in reversed(order) if domain.shape[axis] != 1 and strides[axis] != 0), None)
    lanes = _widest_lanes(columns, buffers)
    schedule = _row_schedule(rows, columns, lanes, fastest in row_axes) if reduces else _flat_schedule(lanes, len(ops))
    knobs: dict[str, Any] = asdict(schedule) | dict(dispatch.knobs)

    dispatch.require(divisor(columns) % knobs["lanes"] == 0, f"'lanes' must divide the {columns} columns")
    covers = bounds(columns)[1] <= knobs["row_threads"] * knobs["unroll"] * knobs["lanes"]
    dispatch.require(covers or not knobs["resident"], f"the threads of a resident row must cover its {columns} columns")

    arguments = Arguments(buffers, [rows, columns])
    body = Body(arguments, (rows, columns), knobs["lanes"])
    tiling = None if anchor else _transposition(dispatch, domain.shape, order, knobs["lanes"])
    for axes, flat in zip((row_axes, column_axes), body.indices, strict=True):
        shape = [domain.shape[axis] for axis in axes]
        position = _through_tiles(flat, shape, *tiling) if tiling and axes else delinearize(flat, shape)
        body.define(tuple(domain.point[axis] for axis in axes), position)
    elements = Elements(body, domain, lambda argument: argument.index)
    first_result = len(dispatch.operands)
    if isinstance(anchor, cudnn.ScatterOp):
        update = elements.at(anchor.operands[1], domain.point)
        body.store(
            first_result, elements.checked_index(anchor, domain.point), update, "atomic_add" if anchor.add else "set"
        )
    else:
        for buffer, value in enumerate(results, first_result):
            body.store(buffer, domain.pinned[value], elements.at(value, domain.pinned[value]))
    dtypes = tuple(tensor.dtype for tensor in buffers)
    op = kernel.LoopOp.make((), (), [body.finish()], buffers=dtypes, sizes=len(arguments.sizes), **knobs)
    return Lowered(op, dispatch.operands, tuple(arguments.sizes))


def _eager_layouts(dispatch: DispatchOp) -> dict[SSAValue, Sizes]:
    """The strides that each value would have if it followed the memory that it is read from."""
    known: dict[SSAValue, Sizes] = {argument: tensor_of(argument).layout for argument in dispatch.block.args}
    for op in dispatch.tensor_ops:
        known[op.result] = eager_strides(op.result, known)
    return known


def _guiding_strides(dispatch: DispatchOp, domain: Domain, first: SSAValue) -> Sizes:
    """Points follow the memory of what a reduction or a scatter reads, and of what anything else writes."""
    anchor = anchor_of(dispatch.block.ops)
    if isinstance(anchor, cudnn.RowOp | cudnn.ScatterOp):
        return _eager_layouts(dispatch)[anchor.operands[isinstance(anchor, cudnn.ScatterOp)]]
    written = tensor_of(dispatch.result)
    offset = dot(project(domain.pinned[first], written.shape), written.layout)
    return tuple(coefficients(offset, domain.point) or [0] * len(domain.shape))


def _widest_lanes(columns: Size, buffers: list[Tensor]) -> int:
    lanes = min(_MOST_LANES, VECTOR_BYTES // min(tensor.dtype.bytes for tensor in buffers))
    while divisor(columns) % lanes:
        lanes //= 2
    return lanes


def _flat_schedule(lanes: int, ops: int) -> Schedule:
    """Narrow lanes are unrolled, to keep enough bytes in flight."""
    return Schedule(lanes, _BLOCK_THREADS, unroll=1 if ops > 32 or lanes >= 4 else _MOST_LANES // lanes)


def _power_of_two_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _row_schedule(rows: Size, columns: Size, lanes: int, across: bool) -> Schedule:
    if across:
        return Schedule(
            1, row_threads=1 if hint(columns) < 32 else 8 if hint(columns) < 1024 else 32, unroll=4, across=True
        )
    vectors, most = -(-bounds(columns)[1] // lanes), min(_RESIDENT_ELEMENTS // lanes, _MOST_UNROLL)
    if vectors > _MOST_ROW_THREADS * most:
        row_threads = WARP if hint(columns) <= 1024 else _MOST_ROW_THREADS
        return Schedule(lanes, row_threads, max(row_threads, _BLOCK_THREADS), unroll=min(most, _MOST_UNROLL // 2))
    if vectors <= WARP * most:  # a warp or less, which needs no barrier
        row_threads = min(_power_of_two_above(-(-vectors * lanes // _MOST_LANES)), WARP)
        return Schedule(lanes, row_threads, 128, unroll=-(-vectors // row_threads), resident=True)
    unrolls = range(max(-(-vectors // _MOST_ROW_THREADS), most // 2), most + 1)
    row_threads, unroll = min(((hint(round_up(-(-vectors // n), WARP)), n) for n in unrolls), key=math.prod)
    return Schedule(lanes, row_threads, row_threads * max(128 // row_threads, 1), unroll, resident=True)


def _through_tiles(flat: Size, shape: list[Size], read_axis: int, tile: int) -> Sizes:
    """A position in which `tile` elements along the last axes alternate with steps along `read_axis`.

    A warp then reads and writes whole sectors, although its reads and its writes run along different axes.
    """
    outer, inner = shape[:read_axis], shape[read_axis + 1 :]
    *front, part, read, within = delinearize(flat, [*outer, product(inner) // tile, shape[read_axis], tile])
    return (*front, read, *delinearize(part * tile + within, inner))


def _transposition(dispatch: DispatchOp, shape: Sizes, order: list[int], lanes: int) -> tuple[int, int] | None:
    """Where in `order` the axis stands along which a copy reads, if it writes along another; and a tile for that."""
    ops = list(dispatch.tensor_ops)
    if len(dispatch.operands) != 1 or not all(
        isinstance(op, cudnn.PermuteOp | cudnn.PointwiseOp | cudnn.ConstantOp) for op in ops
    ):
        return None
    strides = _eager_layouts(dispatch)[returned(dispatch.block)[0]]
    position = next((n for n, axis in enumerate(order) if strides[axis] == 1 and shape[axis] != 1), len(order) - 1)
    inner = divisor(product(shape[axis] for axis in order[position + 1 :]))
    tile = math.gcd(inner, _SECTOR_BYTES // tensor_of(dispatch.result).dtype.bytes)
    return (position, tile) if tile % lanes == 0 and tile > 1 else None
