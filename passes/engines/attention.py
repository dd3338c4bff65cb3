"""The attention template: what it takes, and with which tiling."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F8E4M3, F8E5M2, F16, F32
from ...dialects.kernel import WARP
from ...dialects.kernel.attention import LONGEST, PAGE_ROWS, RESULT_LANES, STEP_BACK, AttentionTiling
from ...dialects.kernel.chain import GROUP_ROWS, MOST_GROUPS, WIDEST
from ...dialects.sizes import Size, divisor, hint
from ...dialects.target import Target
from ...dialects.tensor import VECTOR_BYTES, tensor_of
from ...dialects.tilings import SHARED_BYTES
from ..rewriting import views_above
from .attention_costs import Problem, estimate_seconds
from .base import LAUNCH_SECONDS, Capabilities, Engine, Offer
from .layout_rules import AlignedRows, LayoutRule
from .limits import is_head_dim, misaligned_rows

ROWS = AlignedRows(fast=(3,), shared=(0,))
STAGED_ROWS = AlignedRows(fast=(3,), shared=(0, 1))
_MOST_STAGED_BYTES, _LEAST_STAGED_USES = 2**25, 4
_TILES = (32, 48, 64, 80, 96, 112, 128, 160, 192)
_WIDEST_LOADING_TILE = 128
"""A body that loads needs registers of its own, and a mask is coarser in wide tiles."""
_ROOMY = 4
_KNOBS = ("pack", "groups", "tile_n", "q_stages", "holds_q", "pingpong", "staged")
_FARTHEST_BYTES = 2**31 * VECTOR_BYTES - STEP_BACK
"""A clipped tensor's place is a 32-bit coordinate."""


class AttentionEngine(Engine):
    name = "attention"
    capabilities = Capabilities(ops=(cudnn.SdpaOp,), dtypes=(BF16, F16, F8E4M3, F8E5M2), families=tuple(SHARED_BYTES))

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        assert isinstance(anchor, cudnn.SdpaOp)
        tensors, (batch, heads, queries, keys) = anchor.tensors, anchor.score_shape
        dims = tensors["q"].shape[3], tensors["v"].shape[3]
        if not all(map(is_head_dim, dims)):
            yield f"takes fixed head dims in multiples of {RESULT_LANES} up to {WIDEST}"
        if 0 in anchor.score_shape:
            yield "takes no empty tensor"
        if max(hint(batch * heads * queries), hint(keys)) > LONGEST:
            yield f"takes up to {LONGEST} keys, and as many queries in all"
        if anchor.dropout or anchor.port("keep"):
            yield "has no dropout"
        if tensors["q"].dtype.is_float8 and (target.family != "sm90" or anchor.port("mask")):
            yield "takes 8-bit floats only on sm90, and with no mask tensor"
        if set(anchor.outputs) - {"stats", "amax_s", "amax_o"}:
            yield "gives no other statistics than the log-sum-exp"
        if anchor.softmax_precision not in (None, F32):
            yield "computes its softmax in f32"
        if page_of(anchor) % PAGE_ROWS:
            yield f"takes pages whose size is a multiple of {PAGE_ROWS}"
        if any(f"{name}_offsets" in tensors for name in misaligned_rows(anchor)):
            yield "takes a ragged tensor only with a last stride of 1 and other strides in multiples of 16 bytes"
        if anchor.port("q_lengths") and any(_reach(anchor.named_operands[port]) >= _FARTHEST_BYTES for port in "qkv"):
            yield f"takes lengths only for tensors of under {_FARTHEST_BYTES} bytes"
        if anchor.port("stats_offsets") and "stats" in anchor.outputs and not anchor.port("o_offsets"):
            yield "takes ragged statistics only beside a ragged result"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        return self.offers(anchor, target, fused)[0]

    def offers(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> list[Offer]:
        assert isinstance(anchor, cudnn.SdpaOp)
        problem, offers = Problem.of(anchor), list[Offer]()
        tilings = [*_tilings_for(anchor, target, next(dense_operands(anchor, fused), None))]
        for tiling in tilings or _tilings_for(anchor, target, None):  # there may be no room to stage an operand
            jobs = problem.jobs(tiling)
            fills = (rounds * target.typical_sms // jobs for rounds in (0.5, 1, 2, 5) if jobs < 3 * target.typical_sms)
            counts = problem.depends_on_data and jobs > target.typical_sms
            for count in {
                1,
                *(int(min(max(each, 1), math.ceil(problem.span(tiling) / tiling.tile_n))) for each in fills),
            }:
                knobs = *((name, int(getattr(tiling, name))) for name in _KNOBS), ("splits", count), ("counts", counts)
                offers.append(Offer(LAUNCH_SECONDS + estimate_seconds(tiling, count, problem, target), knobs))
        return sorted(offers, key=lambda offer: offer.seconds)

    def fuses(self, anchor: Operation, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        assert isinstance(anchor, cudnn.SdpaOp)
        return not anchor.outputs and not anchor.port("o_offsets")

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        if not isinstance(op, cudnn.SdpaOp):
            return None
        if _is_worth_staging(op, op.operands[position]):
            return STAGED_ROWS
        is_ragged = f"{op.port_at(position)}_offsets" in op.given_ports  # a copy would not know the tensor's extent
        return LayoutRule() if is_ragged or op.port_at(position).endswith("_pages") else ROWS if position < 3 else None


def _reach(value: SSAValue) -> int:
    tensor = tensor_of(value)
    return tensor.typical_bytes if tensor.strides is None else hint(tensor.span_bytes)


def page_of(op: cudnn.SdpaOp) -> int:
    """How many keys are sure to lie together, or 0 for all."""
    return math.gcd(*(divisor(op.tensors[port].shape[2]) for port in "kv" if op.port(f"{port}_pages")))


def sharing_heads(op: cudnn.SdpaOp) -> list[Size]:
    """How many heads share their keys, and their values."""
    return [op.score_shape[1] // op.tensors[port].shape[1] for port in "kv"]


def form_of(op: cudnn.SdpaOp, target: Target) -> AttentionTiling:
    """What the op and the target decide."""
    assert target.family
    q, _, v = op.inputs[:3]
    return AttentionTiling(target.family, hint(q.shape[3]), hint(v.shape[3]), float8=q.dtype.is_float8)


def _for_every_score(op: cudnn.SdpaOp) -> list[SSAValue]:
    return [*op.unnamed_operands, *filter(None, [None if op.port("blocks") else op.port("bias")])]


def _is_dense(op: cudnn.SdpaOp, value: SSAValue) -> bool:
    return tensor_of(value).shape[2:] == op.score_shape[2:] and op.score_shape[2] != 1


def _is_worth_staging(op: cudnn.SdpaOp, value: SSAValue) -> bool:
    """Whether it is small and read so often that it pays to compute or copy it into rows that TMA can read."""
    tensor = tensor_of(value)
    if value not in _for_every_score(op) or not _is_dense(op, value) or not isinstance(tensor.numel, int):
        return False
    is_reused = math.prod(map(hint, op.score_shape)) >= _LEAST_STAGED_USES * tensor.numel
    return tensor.dtype.is_half and is_reused and tensor.numel * tensor.dtype.bytes <= _MOST_STAGED_BYTES


def dense_operands(op: cudnn.SdpaOp, fused: Collection[Operation]) -> Iterator[SSAValue]:
    """The 16-bit tensors in memory of which every score takes its own element, perhaps through pointwise ops."""
    pending = _for_every_score(op)
    while pending:
        root, views = views_above(value := pending.pop())
        if not _is_dense(op, value):
            continue
        if value.owner in fused and isinstance(value.owner, cudnn.PointwiseOp):
            pending += value.owner.operands
        elif root.owner not in fused and tensor_of(value).dtype.is_half:
            yield from [] if any(isinstance(view, cudnn.SliceOp) for view in views) else [value]


def _tilings_for(op: cudnn.SdpaOp, target: Target, dense: SSAValue | None) -> Iterator[AttentionTiling]:
    form, group = form_of(op, target), math.gcd(*map(divisor, sharing_heads(op)))
    group = 1 if dense and tensor_of(dense).shape[1] == 1 else group  # TMA cannot repeat a head
    packs = [pack for pack in range(1, GROUP_ROWS + 1) if group % pack == 0]
    fullest = max(packs, key=lambda pack: (GROUP_ROWS // pack * pack, pack))
    page = page_of(op)
    tiles = [each for each in _TILES if each <= _WIDEST_LOADING_TILE or not (op.unnamed_operands or op.given_ports)]
    for pack, groups, tile_n in product({fullest, packs[-1]}, range(1, MOST_GROUPS + 1), tiles):
        if page and tile_n > WARP * math.gcd(page, tile_n):
            continue
        pingpong = target.family == "sm90" and groups > 1
        shape = replace(form, pack=pack, groups=groups, tile_n=tile_n, pingpong=pingpong, staged=bool(dense))
        ways = (replace(shape, holds_q=holds, q_stages=q).with_most_stages() for holds, q in _WAYS_OF_QUERIES)
        if able := [each for each in ways if not any(each.problems())]:
            yield max(able, key=lambda each: (min(each.stages, 3), each.spare_registers >= _ROOMY))


_WAYS_OF_QUERIES = ((True, 2), (True, 1), (False, 2), (False, 1))
"""Whether they stay in registers, and their stages, from the best on."""
