"""Rules for ATen's sorts, scans and histograms."""

from functools import partial

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import F32, F64, I32, I64, accumulator
from ...dialects.sizes import Size
from ...dialects.tensor import tensor_of
from .rules import Site, axis_of, need, rule

_MOST_EXACT_BINS = 2048
"""Up to here, f32 arithmetic puts each whole number in the bin of its own."""


def _sorted(s: Site, x: SSAValue, dim: int, descending: bool, count: Size | None = None) -> list[SSAValue]:
    rows = x if tensor_of(x).rank else s.b.with_rank(x, 1)
    op = s.b.make(cudnn.SortOp, [rows], axis=axis_of(x, dim), descending=bool(descending), count=count)
    return [s.b.reshape(result, s.out.shape) for result in op.results]


@rule("sort.default sort.stable")
def _sort(s: Site, x: SSAValue, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[SSAValue]:
    return _sorted(s, x, dim, descending)


@rule("argsort.default argsort.stable")
def _argsort(s: Site, x: SSAValue, dim: int = -1, descending: bool = False, stable: bool = False) -> SSAValue:
    return _sorted(s, x, dim, descending)[1]


@rule("topk.default")
def _top_k(s: Site, x: SSAValue, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[SSAValue]:
    return _sorted(s, x, dim, largest, k if tensor_of(x).rank else None)


def _scan(mode: str, s: Site, x: SSAValue, dim: int) -> SSAValue:
    x = s.b.cast(x, s.out.dtype)
    return s.b.op(cudnn.ScanOp, x, axis=axis_of(x, dim), mode=mode) if s.out.rank else x


rule("cumsum.default")(partial(_scan, "sum"))
rule("cumprod.default")(partial(_scan, "prod"))


@rule("histc.default")
def _histogram(s: Site, x: SSAValue, bins: Size = 100, min: float = 0, max: float = 0) -> SSAValue:
    need(
        isinstance(bins, int) and isinstance(min, int | float) and isinstance(max, int | float), "its bins are symbolic"
    )
    assert isinstance(bins, int)
    if tensor_of(x).numel == 0:
        return s.b.constant(0, s.out.dtype, s.out.shape)
    whole = _whole_numbers(x)
    if whole and 0 < max - min == bins - 1 < _MOST_EXACT_BINS and min == int(min) and abs(min) < 2**23:
        keys = s.b.pointwise("sub", whole, int(min), compute=I64) if min else whole
    else:
        keys = _bins_of(s, x, bins, min, max)
    counts = s.b.op(cudnn.HistogramOp, s.b.reshape(keys, [tensor_of(x).numel]), axis=0, bins=bins)
    return s.b.cast(counts, s.out.dtype)


def _whole_numbers(x: SSAValue) -> SSAValue | None:
    """The integers that these are, or were cast from."""
    op = x.owner
    if isinstance(op, cudnn.PointwiseOp) and op.mode == "cast" and op.output.dtype in (F32, F64):
        x = op.operands[0]
    return x if tensor_of(x).dtype.kind == "int" else None


def _bins_of(s: Site, x: SSAValue, bins: int, lowest: float, highest: float) -> SSAValue:
    """As PyTorch finds them, and -1 outside the limits. Equal limits stand for those of the data."""
    b, tensor = s.b, tensor_of(x)
    wide = accumulator(tensor.dtype) if tensor.dtype.kind == "float" else I64
    x = b.cast(x, wide)
    if lowest == highest:
        low, high = (b.reduce(mode, x, range(tensor.rank)) for mode in ("min", "max"))
        margin = b.cast(b.pointwise("eq", low, high), wide)
        low, high = b.pointwise("sub", low, margin), b.pointwise("add", high, margin)
    else:
        low, high = b.constant(lowest, wide), b.constant(highest, wide)
    scaled = b.pointwise("mul", b.pointwise("sub", x, low), bins)
    position = b.pointwise("floor_divide" if wide == I64 else "div", scaled, b.pointwise("sub", high, low))
    inside = b.pointwise("bitwise_and", b.pointwise("ge", x, low), b.pointwise("le", x, high))
    return b.cast(b.pointwise("where", inside, b.pointwise("minimum", position, bins - 1), -1), I32)
