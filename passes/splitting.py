"""Rewrites that cut one op into several, where one kernel would leave most of the GPU idle or take too many buffers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cudnn
from ..dialects.builder import GraphBuilder
from ..dialects.dtypes import DType, widest_accumulator
from ..dialects.kernel.loop import LARGEST_CLUSTER
from ..dialects.sizes import Size, Sizes, divisor, hint, product
from ..dialects.target import Target, target_of
from ..dialects.tensor import tensor_of
from .memory_order import leading_read, slowest_first
from .rewriting import views_above

MOST_CONCATENATED = 16
MOST_STAGED_BYTES = 80 << 10
"""Of its rows, a block of the loop template keeps this much in shared memory. Every target has room for it."""
_CLUSTERS_FROM = 90
_SMALL_TENSOR_BYTES = 4 << 20
"""Up to here, launches cost more than accesses that waste part of a line."""
_SHORT_BLOCK_BYTES = 128 << 10
"""A block reads this in about the time that another launch would take."""
_PART_BYTES = 16 << 10
_LONG_RUN_BYTES = 256
_ROWS_IN_A_BLOCK = 32
"""If they lie across memory."""
_SHORTEST_PART, _MOST_PARTS = 16, 1024
_PARTIAL_ROWS = 1 << 16
_HELD_PART = 512
"""Of rows that lie across memory, a block keeps a line's worth of this length on the chip."""
_MOST_REPEATED_STEPS = 3
_VECTOR = 8


def largest_cluster(target: Target) -> int:
    return LARGEST_CLUSTER if target.capability >= _CLUSTERS_FROM else 1


def split_concatenation(b: GraphBuilder, op: cudnn.ConcatenateOp) -> SSAValue | None:
    """Each element of a concatenation looks at every operand."""
    if len(op.operands) <= MOST_CONCATENATED:
        return None
    runs = [op.operands[start : start + MOST_CONCATENATED] for start in range(0, len(op.operands), MOST_CONCATENATED)]
    return b.op(cudnn.ConcatenateOp, *(b.op(cudnn.ConcatenateOp, *run, axis=op.axis) for run in runs), axis=op.axis)


def split_reduction(b: GraphBuilder, op: cudnn.ReduceOp) -> SSAValue | None:
    """Rows that one kernel would read badly are reduced in parts first, and then across the parts."""
    source, dtype = op.operands[0], op.inputs[0].dtype
    spreads = _spreads_about(op)
    identity, parts = padding_for(op.mode, dtype), _Parts.of(op, rereads=bool(spreads))
    if identity is None or parts is None:
        return None
    wide = widest_accumulator(dtype, op.output.dtype)
    if spreads:
        mean, squares = _moments(b, source, parts, wide)
        for spread in spreads:
            total = b.pointwise("div", squares, parts.length) if spread.mode == "mean" else squares
            spread.result.replace_all_uses_with(parts.restored(b, b.cast(total, spread.output.dtype)))
        return parts.restored(b, b.cast(mean, op.output.dtype))
    mode = "sum" if op.mode == "mean" else op.mode
    partial = b.reduce(mode, parts.cut(b, source, identity), [parts.axis + 1], into=wide)
    total = b.reduce(mode, partial, parts.later_axes, into=wide if op.mode == "mean" else op.output.dtype)
    total = b.pointwise("div", total, parts.length, into=op.output.dtype) if op.mode == "mean" else total
    return parts.restored(b, total)


def split_norm(b: GraphBuilder, op: cudnn.NormOp) -> SSAValue | None:
    """Such rows get their statistics from reductions, which are then split, and a pointwise kernel applies them."""
    if _Parts.of(op, rereads=True) is None:
        return None
    x, wide = op.operands[0], widest_accumulator(op.inputs[0].dtype, op.output.dtype)
    if isinstance(op, cudnn.LayerNormOp):
        x = b.pointwise("sub", x, b.reduce("mean", x, op.axes, into=wide), compute=wide)
    variance = b.reduce("mean", b.pointwise("mul", x, x, compute=wide), op.axes)
    factor, scale, bias = (
        b.pointwise("rsqrt", b.pointwise("add", variance, op.epsilon)),
        *map(op.port, op.optional_ports),
    )
    factor = b.pointwise("mul", factor, scale, compute=wide) if scale else factor
    scaled = b.pointwise("mul", x, factor, compute=wide, into=wide if bias else op.output.dtype)
    return b.pointwise("add", scaled, bias, compute=wide, into=op.output.dtype) if bias else scaled


def padding_for(mode: str, dtype: DType) -> float | None:
    """What pads a row, for the modes that can be taken in parts."""
    extreme = math.inf if dtype.kind == "float" else 2 ** (8 * dtype.bytes - 1) - 1
    limits = {"max": -extreme - 1, "min": extreme} if dtype.kind == "float" or dtype.bytes >= 4 else {}
    return {"sum": 0, "mean": 0, "prod": 1, **limits}.get(mode)


@dataclass(frozen=True)
class _Parts:
    """A tensor in the order of its memory, with neighbouring axes merged, and one reduced axis cut into parts."""

    order: list[int]
    shape: Sizes
    reduced: list[int]
    axis: int
    count: int
    part: Size
    result_shape: Sizes

    @staticmethod
    def of(op: cudnn.RowOp, rereads: bool) -> "_Parts | None":
        """None if one kernel serves as well. `rereads` says that it would go along each row more than once."""
        source = op.inputs[0]
        if source.typical_bytes <= _SHORT_BLOCK_BYTES:
            return None
        strides, size, _ = leading_read(op.operands[0])
        order = slowest_first(strides)
        runs = groupby((axis for axis in order if source.shape[axis] != 1), key=lambda axis: axis in op.axes)
        merged = [(is_reduced, product(source.shape[axis] for axis in axes)) for is_reduced, axes in runs]
        shape, reduced = tuple(size for _, size in merged), [axis for axis, run in enumerate(merged) if run[0]]
        typical = [*map(hint, shape)]
        if not reduced or _runs_whole(typical, reduced, size, rereads, _target_of(op)):
            return None
        is_along = reduced[-1] == len(shape) - 1 and typical[-1] * size >= 4 * _LONG_RUN_BYTES
        axis = reduced[-1] if is_along else max(reduced, key=typical.__getitem__)
        is_along = axis == len(shape) - 1
        by_size = -(-typical[axis] * size // _PART_BYTES)
        to_fill = _PARTIAL_ROWS * typical[axis] // math.prod(typical)
        wanted = by_size if is_along else max(to_fill, typical[axis] // _HELD_PART if rereads else 0)
        most = min(typical[axis] // _SHORTEST_PART, _MOST_PARTS)
        count, part = _cut_evenly(shape[axis], max(min(wanted, most), 1), _VECTOR if is_along else 1)
        if count == 1 and len(reduced) == 1:
            return None
        result_shape = tuple(1 if axis in op.axes else size for axis, size in enumerate(source.shape))
        return _Parts(order, shape, reduced, axis, count, part, result_shape)

    @property
    def length(self) -> Size:
        return product(self.shape[axis] for axis in self.reduced)

    @property
    def padding(self) -> Size:
        return self.count * self.part - self.shape[self.axis]

    @property
    def later_axes(self) -> list[int]:
        """What is left to reduce once each part is."""
        return [axis + (axis > self.axis) for axis in self.reduced]

    def cut(self, b: GraphBuilder, source: SSAValue, fill: float) -> SSAValue:
        """The parts are numbered along `axis`, and lie along the next."""
        shape, axis = self.shape, self.axis
        source = b.reshape(b.permute(source, self.order), shape)
        if self.padding != 0:
            high = tuple(self.padding if other == axis else 0 for other in range(len(shape)))
            source = b.op(cudnn.PadOp, source, low=(0,) * len(shape), high=high, value=fill)
        return b.reshape(source, (*shape[:axis], self.count, self.part, *shape[axis + 1 :]))

    def restored(self, b: GraphBuilder, total: SSAValue) -> SSAValue:
        ordered = b.reshape(total, [self.result_shape[axis] for axis in self.order])
        return b.permute(ordered, [self.order.index(axis) for axis in range(len(self.order))])


def _target_of(op: Operation) -> Target:
    module = op.get_toplevel_object()
    return target_of(module) if isinstance(module, ModuleOp) else Target()


def _runs_whole(shape: list[int], reduced: list[int], element_bytes: int, rereads: bool, target: Target) -> bool:
    """Whether one kernel would fill the GPU, read whole lines, and keep what it reads again."""
    total, cluster = math.prod(shape) * element_bytes, largest_cluster(target)
    is_along, is_small = reduced[-1] == len(shape) - 1, total <= _SMALL_TENSOR_BYTES
    if is_along and len(reduced) > 1 and shape[-1] * element_bytes < _LONG_RUN_BYTES and not is_small:
        return False
    rows = math.prod(size for axis, size in enumerate(shape) if axis not in reduced)
    blocks = cluster * (rows if is_along else -(-rows // _ROWS_IN_A_BLOCK))
    if rereads and total > blocks * MOST_STAGED_BYTES and not is_small:
        return False
    return blocks >= target.typical_sms or total <= blocks * _SHORT_BLOCK_BYTES


def _cut_evenly(size: Size, wanted: int, multiple: int) -> tuple[int, Size]:
    """How many parts, and their length. A count near the wanted one that needs no padding is better."""
    near = sorted(range(-(-wanted // 2), 2 * wanted), key=lambda count: abs(count - wanted))
    if exact := next((count for count in near if count == 1 or divisor(size) % (count * multiple) == 0), None):
        return exact, size // exact
    part = (size + (wanted * multiple - 1)) // (wanted * multiple) * multiple
    return -(-size // part) if isinstance(size, int) and isinstance(part, int) else wanted, part


def _spreads_about(mean: cudnn.ReduceOp) -> list[cudnn.ReduceOp]:
    """The sums and means of the squared distances from this mean."""

    def readers(value: SSAValue, mode: str, *operands: SSAValue) -> list[SSAValue]:
        users = dict.fromkeys(use.operation for use in value.uses)
        steps = (op for op in users if isinstance(op, cudnn.PointwiseOp) and op.mode == mode)
        return [op.result for op in steps if tuple(op.operands) == operands and op.output.dtype.kind == "float"]

    distances = readers(mean.result, "sub", mean.operands[0], mean.result) if mean.mode == "mean" else []
    squares = (square for distance in distances for square in readers(distance, "mul", distance, distance))
    users = (use.operation for square in squares for use in square.uses)
    sums = (op for op in users if isinstance(op, cudnn.ReduceOp) and op.mode in ("sum", "mean"))
    return [op for op in sums if sorted(op.axes) == sorted(mean.axes) and op.output.strides is None]


def _moments(b: GraphBuilder, source: SSAValue, parts: _Parts, wide: DType) -> tuple[SSAValue, SSAValue]:
    """The mean, and the sum of squared distances from it, in one reading of the source.

    A part stays on the chip and is measured from its own mean, so a mean that is large against the spread cancels
    nothing. The parts then combine as in the parallel form of Welford's method.
    """
    f, within = b.pointwise, parts.axis + 1
    x = _computed_in_parts(b, source, parts) if _starts_at_arguments(source) else parts.cut(b, source, 0)
    count: SSAValue | Size = parts.part
    inside = None
    if parts.padding != 0:
        rank = tensor_of(x).rank
        left = f("sub", parts.shape[parts.axis], f("mul", b.iota(parts.count, parts.axis, rank), parts.part))
        inside = f("lt", b.iota(parts.part, within, rank), left)
        count = b.cast(f("minimum", f("maximum", left, 0), parts.part), wide)

    def total(value: SSAValue) -> SSAValue:
        return b.reduce("sum", f("where", inside, value, 0.0) if inside else value, [within], into=wide)

    means = f("div", total(x), f("maximum", count, 1.0) if inside else count)
    distance = f("sub", x, means, compute=wide)
    spreads = total(f("mul", distance, distance))

    if inside:
        mean = f("div", b.reduce("sum", f("mul", means, count), parts.later_axes), parts.length)
    else:
        mean = b.reduce("mean", means, parts.later_axes)
    apart = f("sub", means, mean)
    return mean, b.reduce("sum", f("add", spreads, f("mul", f("mul", apart, count), apart)), parts.later_axes)


def _starts_at_arguments(value: SSAValue, steps: int = _MOST_REPEATED_STEPS) -> bool:
    """Whether a few pointwise steps make it, which no earlier kernel could take on."""
    op = views_above(value)[0].owner
    if isinstance(op, cudnn.PointwiseOp):
        return steps > 0 and all(_starts_at_arguments(operand, steps - 1) for operand in op.operands)
    return isinstance(op, Block | cudnn.ConstantOp)


def _computed_in_parts(b: GraphBuilder, value: SSAValue, parts: _Parts, views: Sequence[cudnn.ViewOp] = ()) -> SSAValue:
    """Repeats those steps on the parts of their operands. That is cheaper than storing the value for two readers."""
    root, own_views = views_above(value)
    op, views = root.owner, [*own_views, *views]
    if isinstance(op, cudnn.PointwiseOp):
        operands = [_computed_in_parts(b, b.broadcast(each, op.output.shape), parts, views) for each in op.operands]
        return b.op(cudnn.PointwiseOp, *operands, into=op.output.dtype, **op.params)
    for view in views:
        root = b.op(type(view), root, **view.params)
    return parts.cut(b, root, 0)
