"""Builds sorts, scans and histograms of any size from the ops that one kernel can run. Rows are on the last axis."""

import math
from collections.abc import Sequence

from xdsl.ir import BlockArgument, SSAValue

from ..dialects import cudnn
from ..dialects.builder import GraphBuilder
from ..dialects.cudnn.ordering import ordinal_bits
from ..dialects.dtypes import BF16, F32, F64, I32, I64, DType, widest_accumulator
from ..dialects.kernel import WARP
from ..dialects.sizes import Size, bounds, hint, power_of_two_above, product, round_up
from ..dialects.tensor import tensor_of
from .ordering_limits import LONGEST_WARP_ROW, MOST_DISTRIBUTED_BINS, MOST_HISTOGRAM_BINS, longest_sorted_row
from .ranges import range_of, without_renaming

_DIGIT_BITS = 8
_ENOUGH_BLOCKS = 128
_SHORTEST_COUNTED_PART = 512
_LONGEST_COUNTED_ROW = 1024
"""Up to here one block counts a row sooner than a further kernel starts."""
_COUNTS_PER_KEY = 8
"""A block reads the counts of all parts. So many cost as much as one key of its own."""
_SHORTEST_SCANNED_PART = 4096
_LONGEST_SCANNED_ROW = 16384


def as_rows(b: GraphBuilder, value: SSAValue, axis: int) -> SSAValue:
    """A matrix whose rows run along this axis."""
    shape = tensor_of(value).shape
    others = [other for other in range(len(shape)) if other != axis]
    return b.reshape(b.permute(value, [*others, axis]), (product(shape[other] for other in others), shape[axis]))


def from_rows(b: GraphBuilder, rows: SSAValue, op: cudnn.OrderingOp) -> SSAValue:
    """Undoes `as_rows` for a result of the op."""
    others = op.rows_of()
    order = [*range(op.axis), len(others), *range(op.axis, len(others))]
    return b.permute(b.reshape(rows, (*others, tensor_of(rows).shape[1])), order)


def _part_count(rows: SSAValue, longest_row: int, shortest_part: int, blocks: int = _ENOUGH_BLOCKS) -> int:
    count, length = map(hint, tensor_of(rows).shape)
    return 1 if length <= longest_row else max(min(blocks // max(count, 1), length // shortest_part), 1)


def _in_parts(b: GraphBuilder, rows: SSAValue, parts: int, fill: float, span: Size | None = None) -> SSAValue:
    count, length = tensor_of(rows).shape
    span = span or round_up((length + (parts - 1)) // parts, WARP)
    if parts * span != length:
        rows = b.op(cudnn.PadOp, rows, low=(0, 0), high=(0, parts * span - length), value=fill)
    return b.reshape(rows, (count, parts, span))


def _positions(b: GraphBuilder, rows: SSAValue) -> SSAValue:
    shape = tensor_of(rows).shape
    return b.broadcast(b.iota(shape[1], 1, 2), shape)


def is_scanned_in_parts(op: cudnn.ScanOp) -> bool:
    length = hint(op.length)
    return length > _LONGEST_SCANNED_ROW and hint(op.inputs[0].numel) <= _ENOUGH_BLOCKS * length


def scan_in_parts(b: GraphBuilder, rows: SSAValue, mode: str, dtype: DType) -> SSAValue:
    """Each part starts from the totals of those before it."""
    (count, length), identity = tensor_of(rows).shape, int(mode == "prod")
    wide = widest_accumulator(tensor_of(rows).dtype, dtype)
    parts = _part_count(rows, _LONGEST_SCANNED_ROW, _SHORTEST_SCANNED_PART, 8 * _ENOUGH_BLOCKS)
    cut = _in_parts(b, rows, parts, identity)
    totals = b.reduce(mode, cut, [2], F64 if dtype == F32 else wide)  # their errors would add up along the row
    shifted = b.op(cudnn.PadOp, totals, low=(0, 1, 0), high=(0, 0, 0), value=identity)
    starts = b.op(cudnn.ScanOp, b.slice(shifted, 1, 0, parts), axis=1, mode=mode, into=wide)
    inside = b.op(cudnn.ScanOp, cut, axis=2, mode=mode, into=wide)
    whole = b.pointwise("add" if mode == "sum" else "mul", inside, starts, into=dtype)
    return b.slice(b.reshape(whole, (count, parts * tensor_of(cut).shape[2])), 1, 0, length)


def _counts_of_parts(b: GraphBuilder, keys: SSAValue, bins: int) -> tuple[SSAValue, Size] | None:
    """And the length of a part. None if one block should take the whole row."""
    balanced = math.isqrt(hint(tensor_of(keys).shape[1]) * bins // _COUNTS_PER_KEY)
    parts = _part_count(keys, _LONGEST_COUNTED_ROW, max(_SHORTEST_COUNTED_PART, bins, balanced))
    if parts == 1:
        return None
    cut = _in_parts(b, keys if tensor_of(keys).dtype.bytes >= 4 else b.cast(keys, I32), parts, -1)
    return b.op(cudnn.HistogramOp, cut, axis=2, bins=bins), tensor_of(cut).shape[2]


def histogram(b: GraphBuilder, keys: SSAValue, bins: int) -> SSAValue:
    count = tensor_of(keys).shape[0]
    if bins > MOST_HISTOGRAM_BINS:
        keys = b.cast(keys, I64)
        inside = b.pointwise("bitwise_and", b.pointwise("ge", keys, 0), b.pointwise("lt", keys, bins))
        indices = b.iota(count, 0, 2), b.pointwise("where", inside, keys, 0)
        return b.op(cudnn.ScatterOp, b.constant(0, I32, (count, bins)), b.cast(inside, I32), *indices, add=True)
    if counted := _counts_of_parts(b, keys, bins):
        return b.reshape(b.reduce("sum", counted[0], [1]), (count, bins))
    return b.op(cudnn.HistogramOp, keys, axis=1, bins=bins)


def _distribute(b: GraphBuilder, keys: SSAValue, bins: int, payloads: Sequence[SSAValue]) -> cudnn.DistributeOp:
    counts, span = _counts_of_parts(b, keys, bins) or (None, None)
    return b.make(cudnn.DistributeOp, [keys, *payloads], axis=1, bins=bins, counts=counts, span=span)


def _settled(b: GraphBuilder, rows: SSAValue) -> SSAValue:
    """Integer keys that come from memory, so that all who read them agree."""
    tensor, source = tensor_of(rows), without_renaming(rows)
    is_stored = isinstance(source, BlockArgument) or isinstance(source.owner, cudnn.OrderingOp)
    return rows if is_stored and tensor.dtype.kind == "int" and tensor.dtype.bytes >= 4 else b.op(cudnn.OrdinalOp, rows)


def key_range(value: SSAValue) -> tuple[int, int]:
    """Of the ordinals."""
    dtype = tensor_of(value).dtype
    half = 1 << ordinal_bits(dtype) - 1
    return (-half, half - 1) if dtype.kind == "float" else range_of(value)


def takes_one_pass(limits: tuple[int, int]) -> bool:
    return limits[1] - limits[0] < MOST_DISTRIBUTED_BINS


def counting_sort(b: GraphBuilder, rows: SSAValue, limits: tuple[int, int], descending: bool) -> cudnn.DistributeOp:
    """Of keys within these limits, which take one pass. It moves the values and their positions."""
    keys, (lowest, highest) = _settled(b, rows), limits
    if descending or lowest:
        keys = b.pointwise("sub", highest, keys) if descending else b.pointwise("sub", keys, lowest)
    return _distribute(b, keys, highest - lowest + 1, [rows, _positions(b, rows)])


def radix_sort(b: GraphBuilder, rows: SSAValue, limits: tuple[int, int], descending: bool) -> tuple[SSAValue, SSAValue]:
    """From the lowest digit up. How many passes it takes does not depend on the length, which may be symbolic."""
    keys, indices = _settled(b, rows), b.cast(_positions(b, rows), I32)
    lowest, highest = limits
    bits = max(highest, ~lowest).bit_length() + (lowest < 0)
    for shift in range(0, bits, _DIGIT_BITS):
        bins, is_last = 1 << min(_DIGIT_BITS, bits - shift), shift + _DIGIT_BITS >= bits
        digits = b.pointwise("bitwise_and", b.pointwise("bitwise_right_shift", keys, shift), bins - 1)
        if flipped := (bins - 1) * descending ^ bins // 2 * (is_last and lowest < 0):  # the sign bit counts down
            digits = b.pointwise("bitwise_xor", digits, flipped)
        keys, indices = _distribute(b, digits, bins, [keys, b.cast(indices, I64) if is_last else indices]).results[3:]
    dtype = tensor_of(rows).dtype
    return b.take(rows, {1: indices}) if dtype.kind == "float" else b.cast(keys, dtype), indices


def inverse(b: GraphBuilder, permutations: SSAValue) -> SSAValue:
    shape = tensor_of(permutations).shape
    indices = b.iota(shape[0], 0, 2), permutations
    return b.op(cudnn.ScatterOp, b.constant(0, I64, shape), _positions(b, permutations), *indices)


def sort(b: GraphBuilder, rows: SSAValue, count: Size, descending: bool, limits: tuple[int, int]) -> Sequence[SSAValue]:
    """The first `count` values of each row, and their indices."""
    tensor = tensor_of(rows)
    length = tensor.shape[1]
    if bounds(length)[1] <= longest_sorted_row(tensor.dtype):
        return b.make(cudnn.SortOp, [rows], axis=1, descending=descending, count=count).results
    if isinstance(length, int) and isinstance(count, int) and 16 * count <= length:
        return _select(b, rows, length, count, descending, limits)
    if takes_one_pass(limits):
        whole = counting_sort(b, rows, limits, descending).results[3:]
    else:
        whole = radix_sort(b, rows, limits, descending)
    return [b.slice(each, 1, 0, count) for each in whole]


def _select(
    b: GraphBuilder, rows: SSAValue, length: int, count: int, descending: bool, limits: tuple[int, int]
) -> Sequence[SSAValue]:
    """The first few of a long row lie in as many of its parts: those whose own first elements come first."""
    height, dtype = tensor_of(rows).shape[0], tensor_of(rows).dtype
    span = min(power_of_two_above(math.isqrt(length // count)), LONGEST_WARP_ROW)
    parts = -(-length // span)
    last = (-math.inf if descending else math.nan) if dtype.kind == "float" else limits[not descending]
    cut = _in_parts(b, b.cast(rows, BF16) if dtype.is_float8 else rows, parts, last, span)
    firsts = b.make(cudnn.SortOp, [cut], axis=2, descending=descending, count=1).result
    _, chosen = sort(b, b.reshape(firsts, (height, parts)), count, descending, limits)
    chosen, _ = sort(b, b.cast(chosen, I32), count, False, (0, parts - 1))  # so that ties keep their order
    candidates = b.take(cut, {1: b.reshape(chosen, (height, count, 1))})
    values, among = sort(b, b.reshape(candidates, (height, count * span)), count, descending, limits)
    part = b.take(chosen, {1: b.pointwise("floor_divide", among, span)})
    start = b.pointwise("mul", part, span, compute=I64)
    return b.cast(values, dtype), b.pointwise("add", start, b.pointwise("remainder", among, span))
