"""Lowers attention, with what computes its masks and what follows it, to `kernel.attention`."""

import math
from dataclasses import asdict, replace
from typing import Any

from xdsl.ir import BlockArgument, SSAValue

from ..dialects import cudnn, kernel
from ..dialects.dispatch import DispatchOp
from ..dialects.dtypes import F32, I32
from ..dialects.kernel import WARP
from ..dialects.kernel.attention import PART_WORDS, PARTS_AT_ONCE, AttentionTiling
from ..dialects.kernel.chain import GROUP_ROWS
from ..dialects.sizes import Size, Sizes, divisor, hint, maximum, minimum, power_of_two_above
from ..dialects.target import Target
from ..dialects.tensor import VECTOR_BYTES, Tensor, tensor_of
from ..dialects.tilings import PROVEN_FAMILIES
from ..passes.domain import anchor_of
from ..passes.engines.attention import STAGED_ROWS, dense_operands, form_of, page_of, sharing_heads
from ..passes.layouts import viewed_through
from ..passes.rewriting import isolate, returned, views_above
from .attention_bodies import AttentionBodies
from .bodies.addressing import Arguments
from .calls import Lowered

_SECTION_ROUNDS = 6
"""A section has tiles for about so many rounds."""
_LEAST_ROUNDS_IN_PERIOD = 8


def lower_attention(dispatch: DispatchOp, target: Target) -> Lowered:
    block = isolate(dispatch.tensor_ops, dispatch.block.args, returned(dispatch.block))
    op, given = anchor_of(block.ops), dict[str, Any](dispatch.knobs)
    assert isinstance(op, cudnn.SdpaOp)
    most_splits, counts, groups = given.pop("splits"), given.pop("counts"), sharing_heads(op)
    dispatch.require(all(divisor(g) % given["pack"] == 0 for g in groups), "'pack' divides the heads that share keys")
    staged, dense = _staged_operand(op, given["pack"]) if given["staged"] else (None, None)
    tiling = replace(form_of(op, target), **given | {"staged": bool(staged)})
    tiling = tiling if "stages" in given else tiling.with_most_stages(streams=hint(_tiles(op, tiling)) == 1)

    matrices = [*op.operands[:3], *([views_above(staged)[0]] if staged else [])]
    leading = [value.index for value in matrices if isinstance(value, BlockArgument)]
    order = [*leading, *(position for position in range(len(dispatch.operands)) if position not in leading)]
    operands = [dispatch.operands[position] for position in order]
    arguments = Arguments([tensor_of(value) for value in (*operands, *dispatch.results)])
    splits, scratch = _splits(op, tiling, most_splits)
    scratch += [Tensor((1,), I32, (1,))] * counts
    is_uneven = op.right is not None and op.left is None
    arguments.sizes += [*op.score_shape, *groups, splits, *_order_of_jobs(op, tiling, dense, target)]
    for tensor in (*arguments.buffers[:3], *([dense] if dense else [])):
        arguments.sizes += _strides(tensor)

    bodies = AttentionBodies(op, arguments, order, staged, tiling.pack)
    blocks = bodies.all()
    is_aligned = op.left is None or bool(op.port("blocks"))
    ragged = [bool(op.port(f"{name}_offsets")) for name in op.result_names if not name.startswith("amax")]
    callee = kernel.AttentionOp.make(
        (),
        (),
        blocks,
        buffers=tuple(tensor.dtype for tensor in (*arguments.buffers, *scratch)),
        sizes=len(arguments.sizes),
        lanes=bodies.lanes,
        scale=bodies.scale,
        split_lanes=min(power_of_two_above(math.ceil(most_splits / PARTS_AT_ONCE)), WARP) if most_splits > 1 else 0,
        counts=counts,
        uneven=is_uneven and not dense,
        has_left=op.left is not None,
        whole=bodies.uses_keys and is_aligned and divisor(op.key_count) % tiling.tile_n == 0,
        clipped=bool(op.port("q_lengths")),
        page=page_of(op) and math.gcd(page_of(op), tiling.tile_n),
        ragged="all" if all(ragged) else "result" if ragged[0] else "",
        example=() if tiling.family in PROVEN_FAMILIES else tuple(map(hint, arguments.sizes)),
        **asdict(tiling),
    )
    return Lowered(callee, operands, tuple(arguments.sizes), scratch)


def _staged_operand(op: cudnn.SdpaOp, pack: int) -> tuple[SSAValue | None, Tensor | None]:
    """The first that TMA can read, and its layout as the scores see it."""
    assert op.parent
    for value in dense_operands(op, set(op.parent.ops)):
        root, views = views_above(value)
        seen = viewed_through(views, tensor_of(root))
        if seen and STAGED_ROWS.fits(seen) and (pack == 1 or _strides(seen)[1] != 0):
            return value, seen
    return None, None


def _strides(tensor: Tensor) -> Sizes:
    """Between batch entries, heads and rows. TMA wants a valid stride even for a single row."""
    between, across, down = (0 if size == 1 else s for size, s in zip(tensor.shape[:3], tensor.layout, strict=False))
    return between, across, down or VECTOR_BYTES


def _tiles(op: cudnn.SdpaOp, tiling: AttentionTiling) -> Size:
    return (op.score_shape[2] + tiling.positions - 1) // tiling.positions


def _splits(op: cudnn.SdpaOp, tiling: AttentionTiling, most: int) -> tuple[Size, list[Tensor]]:
    """With the memory for the parts. Where sizes grow past their hints, there are fewer parts and no more jobs."""
    if most == 1:
        return 1, []
    batch, heads, queries, _ = op.score_shape
    jobs = batch * (heads // tiling.pack) * _tiles(op, tiling)
    most_jobs = hint(jobs) * most
    parts = minimum(batch * heads * queries * most, most_jobs * tiling.groups * GROUP_ROWS)
    return maximum(minimum(most_jobs // jobs, most), 1), [Tensor((parts * (tiling.width + PART_WORDS),), F32, (1,))]


def _order_of_jobs(op: cudnn.SdpaOp, tiling: AttentionTiling, dense: Tensor | None, target: Target) -> tuple[int, int]:
    """The units of a section, and the jobs after which a staged operand repeats."""
    tiles = hint(_tiles(op, tiling))
    period = hint(op.score_shape[1]) // tiling.pack * tiles if dense and _strides(dense)[0] == 0 else 1
    fits = period * _LEAST_ROUNDS_IN_PERIOD <= target.typical_sms
    if op.left is not None:  # then neighbouring blocks read neighbouring heads, which often lie side by side
        return hint(op.score_shape[1]) // tiling.pack, period if fits else 1
    return math.ceil(_SECTION_ROUNDS * target.typical_sms / tiles), period if fits else 1
