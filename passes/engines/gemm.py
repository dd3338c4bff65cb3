"""The tensor-core GEMM template: what it takes, and with which tile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from xdsl.ir import BlockArgument, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, U8
from ...dialects.kernel import LARGEST_EXTENT, WARP
from ...dialects.sizes import bounds, hint, product, round_up
from ...dialects.target import Target
from ...dialects.tensor import tensor_of
from ...dialects.tilings import SHARED_BYTES, Tiling
from ..domain import is_amax
from ..epilogues import branches_of, partner_of
from ..rewriting import views_above
from .base import LAUNCH_SECONDS, Capabilities, Engine, Knobs, Offer, work_of
from .gemm_costs import Problem, estimate_seconds
from .gemm_tiles import tilings_for
from .layout_rules import AlignedRows, LayoutRule, Packed

BAND_ROWS = 2048
"""How many rows of A the tiles of one wave share in L2."""
BLOCK_SCALES_FROM = 100
MOST_GROUPS = 1024
MOST_REDUCTIONS = 4
SHORTEST_SPAN = 256
_SIDE_INPUT_WORK = 3
_PARTS_MUST_GAIN = 1.1
"""Each part starts and finishes its rows anew, which the cost model does not count."""

_KNOBS = ("tile_m", "tile_n", "tile_k", "cluster_m", "cluster_n", "slabs", "rows", "splits")
_OWN_KNOBS = {"sm90": ("pingpong",), "sm100": ("paired",), "sm120": ()}


class GemmEngine(Engine):
    name = "gemm"
    capabilities = Capabilities(
        ops=(cudnn.MatmulOp, cudnn.ScaledMatmulOp, cudnn.GroupedMatmulOp),
        dtypes=(BF16, F16, F8E4M3, F8E5M2, U8),
        families=tuple(SHARED_BYTES),
    )

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        assert isinstance(anchor, cudnn.AnyMatmul)
        if isinstance(anchor, cudnn.ScaledMatmulOp) and target.capability < BLOCK_SCALES_FROM:
            yield f"has block scales on sm100 and sm120, and the target is {target.arch}"
        if not isinstance(anchor, cudnn.ScaledMatmulOp) and anchor.inputs[0].dtype == U8:
            yield "multiplies no integers"
        if anchor.output.rank > 3:
            yield "takes one batch axis; run simplify first"
        if any(hint(size) > LARGEST_EXTENT for size in (*anchor.output.shape, anchor.depth)):
            yield f"takes sizes up to {LARGEST_EXTENT}"
        if isinstance(anchor, cudnn.GroupedMatmulOp) and bounds(anchor.groups)[1] > MOST_GROUPS:
            yield f"takes a number of groups that is known to be at most {MOST_GROUPS}"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        assert isinstance(anchor, cudnn.AnyMatmul)
        return _offers(form_of(anchor, target, fused), problem_of(anchor, fused), target.typical_sms)[0]

    def offers(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> list[Offer]:
        assert isinstance(anchor, cudnn.AnyMatmul)
        return [*_offers(form_of(anchor, target, fused), problem_of(anchor, fused), target.typical_sms)]

    def fuses(self, anchor: Operation, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        if isinstance(op, cudnn.ReducePartsOp):
            return not isinstance(anchor, cudnn.GroupedMatmulOp) and (op.length or 0) % SHORTEST_SPAN == 0
        if isinstance(op, cudnn.AnyMatmul):
            return type(op) is type(anchor) and op.operands[0] is anchor.operands[0]
        return not isinstance(op, cudnn.RowOp) or (is_amax(op) and op.output.dtype == F32)

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        if isinstance(op, cudnn.SliceOp) and any(_is_b(use.operation, use.index) for use in op.result.uses):
            return factor_rule(anchor, 1)  # interleaved weights
        if not isinstance(op, cudnn.AnyMatmul) or position >= len(op.ports):
            return None
        if position >= 2:
            return Packed((tuple(range(op.inputs[position].rank)),))
        rule = factor_rule(op, position)
        fast = _fast_axis_outside(anchor.operands[1], rule) if op is not anchor and position else None
        return rule if fast is None else replace(rule, fast=(fast,))


def _is_b(op: Operation, position: int) -> bool:
    return isinstance(op, cudnn.AnyMatmul) and position == 1


def _fast_axis_outside(value: SSAValue, rule: AlignedRows) -> int | None:
    """One MMA reads every B, so all must lie as the first does."""
    dispatch = value.owner.parent_op() if isinstance(value, BlockArgument) else None
    tensor = tensor_of(dispatch.operands[value.index]) if dispatch and isinstance(value, BlockArgument) else None
    return rule.fast_axis(tensor) if tensor and tensor.strides else None


def factor_rule(anchor: Operation, position: int) -> AlignedRows:
    """The first fast axis is K, and for 8-bit elements the only one."""
    assert isinstance(anchor, cudnn.AnyMatmul)
    row, column = anchor.output.rank - 2, anchor.output.rank - 1
    fast = (row, column) if position else (column, row)
    return AlignedRows(fast=fast[: anchor.inputs[0].dtype.bytes], shared=tuple(range(row)))


def form_of(anchor: cudnn.AnyMatmul, target: Target, fused: Sequence[Operation]) -> Tiling:
    """What the ops and the target decide. The tile is any."""
    assert target.family
    dtype = anchor.inputs[0].dtype
    return Tiling(
        target.family,
        dtype.bytes,
        tile_m=128,
        tile_n=128,
        tile_k=128 // dtype.bytes,
        slabs=2 if _is_stored(fused) else 0,
        scaling=anchor.scaling if isinstance(anchor, cudnn.ScaledMatmulOp) else None,
        promotes=target.family == "sm90" and dtype.is_float8 and not anchor.params.get("fast_sums"),
        products=sum(isinstance(op, cudnn.AnyMatmul) for op in _branches(anchor, fused)[0]),
        groups=hint(round_up(bounds(anchor.groups)[1], WARP)) if isinstance(anchor, cudnn.GroupedMatmulOp) else 0,
        partner=partner_of([anchor, *fused]),
        has_prologue=anchor.operands[0].owner in fused,
        reductions=sum(isinstance(op, cudnn.ReducePartsOp) for op in fused),
    )


def _branches(anchor: Operation, fused: Sequence[Operation]) -> list[list[Operation]]:
    """The anchor comes before all that reads it."""
    return branches_of([anchor, *fused])


def _is_stored(fused: Sequence[Operation]) -> bool:
    """Whether anything of the product's size may leave the kernel."""
    reductions = [op for op in fused if isinstance(op, cudnn.ReducePartsOp)]
    values = {operand for op in fused for operand in op.operands if isinstance(operand.owner, Operation)}
    whole = (value for value in values if reductions and tensor_of(value).numel == reductions[0].inputs[0].numel)
    ends = (op.results[0] for op in fused if op.results and op.results[0] not in values)
    leaves = any(use.operation not in fused for value in whole for use in value.uses)
    return not reductions or leaves or any(tensor_of(end).numel == reductions[0].inputs[0].numel for end in ends)


def problem_of(anchor: cudnn.AnyMatmul, fused: Sequence[Operation]) -> Problem:
    """Several branches count as one wider product, with their mean work."""
    (*batch, m, _), branches = anchor.output.shape, _branches(anchor, fused)
    firsts = [next(op for op in branch if isinstance(op, cudnn.AnyMatmul)) for branch in branches]
    widths, a = tuple(hint(op.output.shape[-1]) for op in firsts), views_above(anchor.operands[0])[0].owner
    parts = [op.length for op in fused if isinstance(op, cudnn.ReducePartsOp)]
    return Problem(
        *map(hint, (product(batch), m, sum(widths), anchor.depth)),
        work=sum(_work_per_point(branch, first) for branch, first in zip(branches, firsts, strict=True)) // len(firsts),
        span=min(parts[0] or widths[0], widths[0]) if parts else 0,
        in_parts=any(parts),
        is_stored=_is_stored(fused),
        groups=hint(anchor.groups) if isinstance(anchor, cudnn.GroupedMatmulOp) else 0,
        widths=widths if len(widths) > 1 else (),
        computes_a=anchor.operands[0].owner in fused and not isinstance(a, cudnn.GatherOp),
    )


def _work_per_point(branch: list[Operation], first: cudnn.AnyMatmul) -> int:
    """A side input that is more than a row or a column counts too."""
    work, derived, line = 0, set[SSAValue](), max(map(hint, first.output.shape))
    for op in branch:
        if isinstance(op, cudnn.AnyMatmul):
            work += bool(op.port("bias"))
        elif derived.isdisjoint(op.operands):
            continue
        else:
            sides = (tensor_of(value) for value in op.operands if value not in derived)
            work += work_of(op) + _SIDE_INPUT_WORK * sum(hint(side.numel) > line for side in sides)
        derived.update(value for value in op.results if tensor_of(value).numel == first.output.numel)
    return work


@lru_cache(1024)
def _offers(form: Tiling, problem: Problem, sms: int) -> tuple[Offer, ...]:
    """No tile crosses the end of a part."""
    able = [tile for tile in tilings_for(form) if not problem.in_parts or SHORTEST_SPAN % tile.tile_n == 0]
    ways = [(tile, problem) for tile in able]
    if may_swap(form) and problem.n % 8 == 0:  # else TMA could not store the transpose
        ways += [(tile, replace(problem, m=problem.n, n=problem.m, swapped=True)) for tile in able if not tile.rows]
    offers = (Offer(LAUNCH_SECONDS + estimate_seconds(t, own, sms), _knobs_of(t, own.swapped)) for t, own in ways)
    return tuple(sorted(offers, key=lambda offer: offer.seconds))


def may_swap(form: Tiling) -> bool:
    """A tile's width comes in finer steps than its height, which suits a few hundred rows."""
    return form.products == 1 and not (
        form.scaling or form.groups or form.has_prologue or form.reductions or form.partner
    )


def best_span(
    anchor: cudnn.AnyMatmul, target: Target, turned: Problem, is_stored: bool, shortest: int = 0
) -> int | None:
    """How many columns of `turned` an epilogue should reduce together: 0 for all, and None to leave it to a row kernel.

    Parts take a second kernel, unless they are no shorter than a given `shortest`, and so few that a reader adds them.
    """
    form, sms, rows = form_of(anchor, target, ()), target.typical_sms, turned.batch * turned.m

    def second_kernel(size: float) -> float:
        return LAUNCH_SECONDS + size / target.bytes_per_second

    def fused(span: int) -> float:
        problem = replace(turned, span=span or turned.n, is_stored=is_stored, in_parts=span > 0)
        seconds = _offers(replace(form, reductions=1, slabs=2 * is_stored), problem, sms)[0].seconds
        return (
            _PARTS_MUST_GAIN * seconds + second_kernel(8 * rows * turned.n / span) if span and not shortest else seconds
        )

    spans = [0, *(span for bit in range(23) if shortest <= (span := SHORTEST_SPAN << bit) < turned.n)]
    apart = _offers(form, problem_of(anchor, ()), sms)[0].seconds + second_kernel(2 * rows * turned.n)
    return best if fused(best := min(spans, key=fused)) < apart else None


def _knobs_of(tiling: Tiling, swapped: bool) -> Knobs:
    return (*((name, getattr(tiling, name)) for name in (*_KNOBS, *_OWN_KNOBS[tiling.family])), ("swap", swapped))
