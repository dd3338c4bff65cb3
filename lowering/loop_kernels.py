"""Lowers a dispatch to `kernel.loop`: chooses the order of its points and its vectors, and builds its body."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Block, SSAValue

from ..dialects import cudnn, kernel
from ..dialects.cudnn.views import delinearize, project
from ..dialects.dispatch import DispatchOp
from ..dialects.kernel.sweeps import Sweeps
from ..dialects.sizes import Size, Sizes, bounds, divisor, dot, hint, product
from ..dialects.target import Target
from ..dialects.tensor import VECTOR_BYTES, tensor_of
from ..passes.domain import Domain, anchor_of, domain_of
from ..passes.memory_order import dense_reads, leading_read, slowest_first
from ..passes.rewriting import returned
from ..passes.splitting import largest_cluster
from . import loop_schedules
from .bodies.addressing import Arguments, Body, coefficients
from .bodies.elements import Elements
from .calls import Lowered
from .loop_schedules import MOST_LANES, Schedule, Work

_L2_BYTES = 40 << 20
_SHORTEST_TILED_ROW = 16
_SHORTEST_SKEWED_ROW = 256
_MOST_OPS_IN_TILES = 32
"""A tile's body is traced for each of its rows."""


@dataclass(frozen=True)
class _Points:
    """Which axes of the domain make the rows and the columns, slowest first, and how many of each a vector has."""

    row_axes: list[int]
    column_axes: list[int]
    lanes: int
    row_lanes: int = 1
    across: bool = False
    pitch: Size | None = None
    """Given if the rows could be skewed."""


def lower_loop(dispatch: DispatchOp, target: Target) -> Lowered:
    ops = list(dispatch.block.ops)
    anchor, domain = anchor_of(ops), domain_of(ops, list(returned(dispatch.block)))
    buffers = [tensor_of(value) for value in (*dispatch.operands, *dispatch.results)]
    widest = min(MOST_LANES, VECTOR_BYTES // min(tensor.dtype.bytes for tensor in buffers))
    points = _points_of(dispatch, domain, widest)
    rows, columns = (_extent(domain, axes) for axes in (points.row_axes, points.column_axes))

    knobs: dict[str, Any] = dict(dispatch.knobs)
    lanes = knobs.pop("lanes", points.lanes)
    row_lanes = knobs.pop("row_lanes", points.row_lanes if knobs.get("across", True) else 1)
    skewed = points.pitch is not None and divisor(columns) % lanes != 0
    dispatch.require(skewed or divisor(columns) % lanes == 0, f"'lanes' must divide the {columns} columns")
    dispatch.require(divisor(rows) % row_lanes == 0, f"'row_lanes' must divide the {rows} rows")
    pitch = points.pitch if skewed else None
    arguments = Arguments(buffers, [rows, columns, *([] if pitch is None else [pitch])])
    block = _filled(Body(arguments, (rows, columns), lanes, row_lanes=row_lanes, pitch=pitch), dispatch, domain, points)

    sweeps = Sweeps(block)
    repeated = sum(buffers[load.buffer].dtype.bytes for load in sweeps.repeated_loads(row_lanes))
    totals = sum(8 if op.result.type in (builtin.f64, builtin.i64) else 4 for level in sweeps.levels for op in level)
    largest = max(buffers, key=lambda tensor: tensor.typical_bytes)
    work = Work(rows, columns, lanes, row_lanes, largest.dtype.bytes, repeated, totals)
    if not isinstance(anchor, cudnn.RowOp):
        schedule = loop_schedules.tile_schedule(work) if points.across else loop_schedules.flat_schedule(work, len(ops))
    elif points.across:
        schedule = loop_schedules.column_schedule(work, target)
    else:
        schedule = loop_schedules.row_schedule(work, target, fewest_threads=2 * lanes if skewed else 1)
    params = _with_knobs(dispatch, schedule, knobs, work, target) | {"lanes": lanes, "row_lanes": row_lanes}
    if not sweeps.point_stores and (params["resident"] or not repeated):  # beside heavy writing, it costs 3%
        params["streamed"] = _streamed(dispatch, rows * columns)
    dtypes = tuple(tensor.dtype for tensor in buffers)
    op = kernel.LoopOp.make((), (), [block], buffers=dtypes, sizes=len(arguments.sizes), skewed=skewed, **params)
    return Lowered(op, dispatch.operands, tuple(arguments.sizes))


def _with_knobs(
    dispatch: DispatchOp, default: Schedule, knobs: dict[str, Any], work: Work, target: Target
) -> dict[str, Any]:
    """The knob `resident` asks for registers, and `staged` for shared memory."""
    excluded = {"staged": False} if knobs.get("resident") else {"resident": False} if knobs.get("staged") else {}
    schedule = replace(default, **excluded | knobs)
    dispatch.require(schedule.cluster == 1 or largest_cluster(target) > 1, f"{target.arch} has no clusters")
    staged = loop_schedules.staged_vectors(work, schedule)
    held = schedule.cluster * schedule.row_threads * work.lanes * (staged or schedule.unroll)
    covers = bounds(work.columns)[1] <= held
    dispatch.require(
        covers or not schedule.resident, f"the threads of a resident row must cover its {work.columns} columns"
    )
    has_a_vector = staged > 0 or not schedule.resident or bounds(work.columns)[0] >= 2 * work.lanes
    dispatch.require(
        has_a_vector or divisor(work.columns) % work.lanes == 0, f"'lanes' must divide the {work.columns} columns"
    )
    return asdict(schedule) | {"staged": staged, "resident": covers if staged else schedule.resident}


def _streamed(dispatch: DispatchOp, points: Size) -> tuple[int, ...]:
    """The operands that are read about once, and are too large to stay in L2 for a later kernel."""
    tensors = enumerate(map(tensor_of, dispatch.operands))
    return tuple(n for n, each in tensors if 2 * hint(each.numel) > hint(points) and each.typical_bytes > _L2_BYTES)


def _filled(body: Body, dispatch: DispatchOp, domain: Domain, points: _Points) -> Block:
    for axes, flat in zip((points.row_axes, points.column_axes), body.indices, strict=True):
        body.define(tuple(domain.point[axis] for axis in axes), delinearize(flat, [domain.shape[a] for a in axes]))
    elements = Elements(body, domain, lambda argument: argument.index)
    first_result = len(dispatch.operands)
    if isinstance(anchor := anchor_of(dispatch.block.ops), cudnn.ScatterOp):
        update = elements.at(anchor.operands[1], domain.point)
        body.store(
            first_result, elements.checked_index(anchor, domain.point), update, "atomic_add" if anchor.add else "set"
        )
    else:
        for buffer, value in enumerate(returned(dispatch.block), first_result):
            body.store(buffer, domain.pinned[value], elements.at(value, domain.pinned[value]))
    return body.finish()


def _extent(domain: Domain, axes: Iterable[int]) -> Size:
    return product(domain.shape[axis] for axis in axes)


def _lanes_in(extent: Size, widest: int) -> int:
    return next(lanes for lanes in (8, 4, 2, 1) if lanes <= widest and divisor(extent) % lanes == 0)


def _contiguous_run(domain: Domain, axes: list[int], strides: Sizes) -> Size:
    """How many points along the last of these axes follow each other in memory."""
    run: Size = 1
    for axis in (axis for axis in reversed(axes) if domain.shape[axis] != 1):
        if hint(strides[axis]) != hint(run):
            break
        run *= domain.shape[axis]
    return run


def _written_strides(dispatch: DispatchOp, domain: Domain, position: int) -> Sizes:
    written = tensor_of(dispatch.results[position])
    offset = dot(project(domain.pinned[returned(dispatch.block)[position]], written.shape), written.layout)
    return tuple(coefficients(offset, domain.point) or [0] * len(domain.shape))


def _points_of(dispatch: DispatchOp, domain: Domain, widest: int) -> _Points:
    """Points follow the memory of what a reduction or a scatter reads, and of what anything else writes."""
    anchor = anchor_of(dispatch.block.ops)
    if isinstance(anchor, cudnn.RowOp):
        return _reduced_points(dispatch, domain, leading_read(anchor.operands[0]).steps, widest)
    is_scatter = isinstance(anchor, cudnn.ScatterOp)
    order = slowest_first(
        leading_read(anchor.operands[1]).steps if is_scatter else _written_strides(dispatch, domain, 0)
    )
    is_small = len(list(dispatch.tensor_ops)) <= _MOST_OPS_IN_TILES
    tiles = _tiled_points(domain, returned(dispatch.block)[0], order, widest) if is_small and not anchor else None
    return tiles or _Points([], order, _lanes_in(_extent(domain, order), widest))


def _tiled_points(domain: Domain, result: SSAValue, order: list[int], widest: int) -> _Points | None:
    """If an operand runs along another axis than the result, that axis ends the rows."""
    shape = domain.shape
    for strides in (read.steps for read in dense_reads(result) if read.is_known):
        ends = (place + 1 for place, axis in enumerate(order) if hint(strides[axis]) == 1 and shape[axis] != 1)
        split = next(ends, len(order))
        read, written = _contiguous_run(domain, order[:split], strides), _extent(domain, order[split:])
        if hint(read) > 1 and hint(written) >= _SHORTEST_TILED_ROW:
            return _Points(order[:split], order[split:], _lanes_in(written, widest), _lanes_in(read, widest), True)
    return None


def _reduced_points(dispatch: DispatchOp, domain: Domain, strides: Sizes, widest: int) -> _Points:
    order = [axis for axis in slowest_first(strides) if domain.shape[axis] != 1]
    row_axes, column_axes = ([a for a in order if (a in domain.axes) == reduced] for reduced in (False, True))
    if order and order[-1] in row_axes and hint(strides[order[-1]]):
        row_lanes = _lanes_in(_contiguous_run(domain, row_axes, strides), widest)
        return _Points(row_axes, column_axes, 1, row_lanes, across=True)
    columns, run = _extent(domain, column_axes), _contiguous_run(domain, column_axes, strides)
    lanes = max(_lanes_in(columns if run == 1 else run, widest), _lanes_in(columns, 2))
    fewest, most = bounds(columns)
    has_a_vector = fewest >= 2 * widest or most > loop_schedules.MOST_RESIDENT_COLUMNS
    if run != columns or hint(columns) < _SHORTEST_SKEWED_ROW or not has_a_vector:
        return _Points(row_axes, column_axes, lanes)
    # Loads out of step cost less than stores out of step, so a result's rows decide where vectors start.
    written = (_written_strides(dispatch, domain, position) for position in range(len(dispatch.results)))
    guide = next((own for own in written if _contiguous_run(domain, column_axes, own) == columns), strides)
    return _Points(row_axes, column_axes, widest, pitch=guide[row_axes[-1]] if row_axes else 0)
