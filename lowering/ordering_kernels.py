"""Lowers a dispatch around a sort, a scan or a count: chooses its threads, and builds its bodies."""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, SSAValue

from ..dialects import cudnn, scalar
from ..dialects.cudnn.ordering import ordinal_bits
from ..dialects.cudnn.views import delinearize
from ..dialects.dispatch import DispatchOp
from ..dialects.dtypes import I32, DType, accumulator
from ..dialects.kernel import WARP, ordering
from ..dialects.sizes import Size, Sizes, bounds, divisor, hint, power_of_two_above, product
from ..dialects.target import Target
from ..dialects.tensor import tensor_of
from ..passes.conventions import eager_strides
from ..passes.domain import Domain, anchor_of, domain_of
from ..passes.ordering_limits import fits_a_warp
from ..passes.rewriting import returned
from .bodies.addressing import Arguments, Body
from .bodies.elements import ALWAYS, Elements
from .bodies.ordinals import ordinal
from .bodies.scalars import working_type
from .calls import Lowered

_BLOCK_THREADS = 128
_THREAD_ELEMENTS = 8
_SHORTEST_WORTHWHILE_RUN = 8
"""Of a tile's elements in one bin, on average."""
_ENOUGH_THREADS = 1 << 16
_ENOUGH_ROWS_FOR_A_THREAD_EACH = 1024


def _power_of_two(count: int, lowest: int = 1, highest: int = 1 << 30) -> int:
    """The first that is not below the count, within these limits."""
    return min(max(power_of_two_above(count), lowest), highest)


class _Kernel:
    """The bodies of one dispatch, which share its buffers and sizes."""

    def __init__(self, dispatch: DispatchOp, op: cudnn.OrderingOp, *sizes: Size) -> None:
        self.dispatch, self.op, self.rows = dispatch, op, product(op.rows_of())
        buffers = [tensor_of(value) for value in (*dispatch.operands, *dispatch.results)]
        self.arguments = Arguments(buffers, [self.rows, op.length, *sizes])
        self.results = list(enumerate(returned(dispatch.block), len(dispatch.operands)))

    def over(self, *extents: Size, lanes: int = 1, extra: Sequence[Attribute] = ()) -> tuple[Body, Elements, Sizes]:
        """A body whose indices are a row and these, the elements that it can ask for, and its point."""
        body, axis = Body(self.arguments, (self.rows, *extents), lanes, extra), self.op.axis
        domain, others = Domain(self.op.rows_of(*extents), (axis,)), delinearize(body.indices[0], self.op.rows_of())
        body.define(domain.point, (*others[:axis], *body.indices[1:], *others[axis:]))
        return body, Elements(body, domain, lambda argument: argument.index), domain.point

    def source(self, lanes: int = 1) -> tuple[Body, SSAValue]:
        body, elements, point = self.over(self.op.length, lanes=lanes)
        return body, elements.at(self.op.operands[0], point)

    def epilogue(self, *handed: DType, lanes: int = 1) -> Block:
        """It is handed an element of each of the op's results, and stores what the dispatch makes of them."""
        extra = [scalar.stored_type(dtype) for dtype in handed]
        body, elements, point = self.over(self.op.output.shape[self.op.axis], lanes=lanes, extra=extra)
        for result, argument in zip(self.op.results, body.block.args[2:], strict=True):
            elements.known[result, point, ALWAYS] = body.convert(argument, tensor_of(result).dtype)
        pinned = domain_of(list(self.dispatch.block.ops), [value for _, value in self.results]).pinned
        for buffer, value in self.results:
            body.store(buffer, pinned[value], elements.at(value, pinned[value]))
        return body.finish()

    def finish(self, kind: type[ordering.RowsOp], bodies: Sequence[Block], **knobs: Any) -> Lowered:
        dtypes, sizes = tuple(tensor.dtype for tensor in self.arguments.buffers), tuple(self.arguments.sizes)
        return Lowered(
            kind.make((), (), bodies, buffers=dtypes, sizes=len(sizes), **knobs), self.dispatch.operands, sizes
        )


def lower_ordering(dispatch: DispatchOp, target: Target) -> Lowered:
    match op := anchor_of(dispatch.block.ops):
        case cudnn.SortOp():
            return _sort(_Kernel(dispatch, op, op.kept), op)
        case cudnn.ScanOp():
            return _scan(_Kernel(dispatch, op), op)
        case cudnn.HistogramOp():
            return _histogram(_Kernel(dispatch, op), op)
        case _:
            assert isinstance(op, cudnn.DistributeOp)
            return _distribute(_Kernel(dispatch, op, op.parts, op.span or op.length), op)


def _held_as(dtype: DType) -> DType:
    """The dtype of a body's working type, or one that holds it."""
    return dtype if dtype.bytes >= 4 else accumulator(dtype) if dtype.kind == "float" else I32


def _sort(kernel: _Kernel, op: cudnn.SortOp) -> Lowered:
    dtype, width, kept = op.inputs[0].dtype, _power_of_two(bounds(op.length)[1]), bounds(op.kept)[1]
    body, element = kernel.source()
    key, held = ordinal(body, element, dtype), _held_as(dtype)
    value = body.retype(body.convert(element, dtype, rounded=True), working_type(held))
    keys = body.finish(body.op("xori", key, -1) if op.descending else key, value)

    draws = fits_a_warp(op) and width >= WARP and kept <= min(WARP, width // 4)
    unroll = _power_of_two(hint(kernel.rows) * width // _ENOUGH_THREADS, max(width // 1024, 1), _THREAD_ELEMENTS)
    row_threads = WARP if draws else _power_of_two(width // unroll, 1, WARP if fits_a_warp(op) else width)
    return kernel.finish(
        ordering.SortOp,
        [keys, kernel.epilogue(held, tensor_of(op.results[1]).dtype)],
        dtype=held,
        key_bits=ordinal_bits(dtype),
        rounds=kept if draws else 0,
        threads=max(row_threads, _BLOCK_THREADS),
        row_threads=row_threads,
        unroll=width // row_threads,
    )


def _runs_across_memory(dispatch: DispatchOp, op: cudnn.OrderingOp) -> bool:
    known: dict[SSAValue, Sizes] = {argument: tensor_of(argument).layout for argument in dispatch.block.args}
    for inner in dispatch.tensor_ops:
        known[inner.result] = eager_strides(inner.result, known)
    return hint(known[op.operands[0]][op.axis]) > _THREAD_ELEMENTS


def _scan(kernel: _Kernel, op: cudnn.ScanOp) -> Lowered:
    rows, held = hint(kernel.rows), _held_as(max(op.inputs[0].dtype, op.output.dtype, key=lambda each: each.bytes))
    if rows >= _ENOUGH_ROWS_FOR_A_THREAD_EACH and _runs_across_memory(kernel.dispatch, op):
        lanes, row_threads, threads, unroll = 1, 1, WARP, 2 * _THREAD_ELEMENTS
    else:
        lanes = math.gcd(divisor(op.length), _THREAD_ELEMENTS)
        most = _power_of_two(4 * _ENOUGH_THREADS // max(rows, 1), WARP, 512)
        row_threads = _power_of_two(-(-hint(op.length) // _THREAD_ELEMENTS), 1, most)
        threads, unroll = max(row_threads, _BLOCK_THREADS), _THREAD_ELEMENTS // lanes
    body, element = kernel.source(lanes)
    return kernel.finish(
        ordering.ScanOp,
        [body.finish(body.retype(element, working_type(held))), kernel.epilogue(held, lanes=lanes)],
        dtype=held,
        combine=("add" if op.mode == "sum" else "mul") + ("f" if held.kind == "float" else "i"),
        lanes=lanes,
        threads=threads,
        row_threads=row_threads,
        unroll=unroll,
    )


def _counting_threads(length: Size, lowest: int, highest: int) -> dict[str, int]:
    threads = _power_of_two(hint(length) // 2, lowest, highest)
    return {"threads": threads, "unroll": _power_of_two(-(-hint(length) // threads), 1, _THREAD_ELEMENTS)}


def _histogram(kernel: _Kernel, op: cudnn.HistogramOp) -> Lowered:
    body, key = kernel.source()
    keys = body.finish(body.select(body.compare("ult", key, op.bins), body.retype(key, builtin.i32), -1))
    threads = _counting_threads(op.length, _power_of_two(op.bins, WARP, 256), 1024)
    return kernel.finish(ordering.HistogramOp, [keys, kernel.epilogue(I32)], bins=op.bins, **threads)


def _distribute(kernel: _Kernel, op: cudnn.DistributeOp) -> Lowered:
    body, key = kernel.source()
    checked = [body.compare("ult", key, op.bins), body.retype(key, builtin.i32)]
    bodies = [body.finish(body.add(scalar.CheckOp.make(checked, [builtin.i32], message="key out of range")))]

    moves, elements, point = kernel.over(op.length, extra=[builtin.i64])
    totals, _, of_bin = kernel.over(op.bins, extra=[builtin.i32, builtin.i32])
    place = moves.block.args[2]
    moved = (*point[: op.axis], moves.computed_index(place, op.length), *point[op.axis + 1 :])
    for buffer, value in kernel.results:
        kernel.dispatch.require(value in op.results, f"nothing fuses after {op.name}")
        match op.results.index(value):
            case 0:
                moves.store(buffer, point, place)
            case 1 | 2 as position:
                totals.store(buffer, of_bin, totals.block.args[1 + position])
            case position:
                moves.store(buffer, moved, elements.at(op.unnamed_operands[position - 3], point))
    bodies += [moves.finish(), totals.finish()]
    if counts := op.port("counts"):
        body, elements, point = kernel.over(op.parts, op.bins)
        bodies.append(body.finish(elements.at(counts, point)))
    fewest = _power_of_two(op.bins, WARP)
    threads = _counting_threads(op.span or op.length, fewest, min(ordering.TABLE_WORDS * WARP // fewest, 1024))
    reorders = threads["threads"] * threads["unroll"] >= _SHORTEST_WORTHWHILE_RUN * op.bins
    return kernel.finish(ordering.DistributeOp, bodies, bins=op.bins, reorders=reorders, **threads)
