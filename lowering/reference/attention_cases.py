"""Makes the case for an attention's first-use check.

The bodies take their lengths, bounds and strides from the sizes, so the example's are replaced by their use. The case
need not mean what the example meant. It must only be a valid call of the same code.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import torch
from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from ...dialects import kernel, scalar
from ...dialects.cudnn.attention import CELL, IS_MASKED, MATTERS
from ...dialects.kernel.attention import LONGEST, PART_WORDS
from ...runtime.program import Json
from .attention_tiles import run_by_tiles
from .cases import (
    FACTORS,
    OVERHANG,
    Reach,
    ReachApart,
    add_answers,
    content_of,
    first_valid,
    palette_of,
    stored_buffers,
)

_ALIKE = 16
"""A new length or stride leaves the same rest as the old one, so that vectors stay aligned."""
_ROWS, _MOST_SCORES = 1024, 2**24
_STRIDE = 17 * _ALIKE
_ENTRIES = (MATTERS, IS_MASKED, *[MATTERS | IS_MASKED] * 2)
_OFFSETS, _TABLES = (8, 16, 24), (_ENTRIES, (0, 1), (1,), (0,))
"""For integers that a body may check: ragged offsets, pages and indices. A single number is for booleans too."""
_VALUES = (0.125, 0.25, 0.5, 1.0, 2.0)
"""All above 0, so that no result is a small difference of rounded terms."""
_DISTINCT_KEYS, _DISTINCT_COLUMNS = 509, 13
"""Of the values, so that the answer deflates well."""
_LEAST_SEEING = 1 / 8

Palettes = dict[int, list[int]]


def attention_case_for(op: kernel.AttentionOp) -> Json:
    """One block takes several tiles of queries, each with several of keys and a ragged edge, in more steps than stages.

    Bodies that cannot take that stay within the example, and at last take the example itself.
    """

    def attempts() -> Iterator[partial[Json]]:
        wanted, checks = _extents(op), any(isinstance(inner, scalar.CheckOp) for inner in op.walk())
        tables = [*[_OFFSETS] * op.clipped, *_TABLES] if checks else [(), *_TABLES]
        for extents, table in product((wanted, [*map(min, wanted, op.example)], None), tables):
            yield partial(_case, op, extents, table)

    return first_valid(op, attempts())


def _like(old: int, least: int) -> int:
    return least + (old - least) % _ALIKE


def _extents(op: kernel.AttentionOp) -> list[int]:
    """Bodies have no stride for an axis of 1, and random offsets would make ragged results collide."""
    batch, heads, old_queries, old_keys = op.example[:4]
    whole = op.tile_n * (op.stages + 1 if old_queries == 1 else max(op.stages // 2 + 1, 2))
    keys = 1 if old_keys == 1 else whole + op.tile_n if op.whole else _like(old_keys, whole + op.tile_n // 3)
    queries = _like(old_queries, max(op.tiling.positions + OVERHANG, min(_ROWS // op.pack, keys) // 2))
    queries = 1 if old_queries == 1 else keys if old_queries == old_keys else queries
    packs = 2 if heads > 1 and op.pack * queries <= _ROWS else 1
    return [1 if op.ragged else min(batch, 2), packs * op.pack, queries, keys]


def _case(op: kernel.AttentionOp, extents: Sequence[int] | None, table: Sequence[int]) -> Json:
    shape = extents or op.example[:4]
    assert math.prod(shape) <= _MOST_SCORES or extents, "its bodies take no smaller sizes than the example's"
    palettes = _palettes(op, [*map(min, shape, op.example)] if op.clipped else shape, table)
    sizes = _sizes(op, extents, palettes) if extents else [*op.example]
    reach = _reach(op, sizes, palettes, ReachApart)
    for length, extent in zip(_run(reach, op, "sequence"), shape[2:], strict=False):
        assert (length <= extent if op.clipped else length == extent).all(), "a length is no size of its own"
    for name in op.region_names[2:]:
        _run(reach, op, name)
    spans = {buffer: _span(op, reach, buffer) for buffer in op.matrices}
    spans |= {op.partials: math.prod(shape[:3]) * sizes[6] * (op.width + PART_WORDS)} if op.split_lanes else {}
    buffers = reach.buffers(spans, stored_buffers(op), palettes.__getitem__)
    buffers[2]["repeats"] = (sizes[op.strides_of(2)][2], _DISTINCT_KEYS, _DISTINCT_COLUMNS)
    tensors = [content_of(buffer, place) for place, buffer in enumerate(buffers)]
    assert run_by_tiles(op, tensors, sizes) >= _LEAST_SEEING, "too few of its queries see a key"
    add_answers(buffers, tensors)
    return {"sizes": sizes, "sm_count": 1, "buffers": buffers}


def _read_by(op: kernel.AttentionOp, *names: str) -> set[int]:
    return {inner.buffer for name in names for inner in op.body(name).ops if isinstance(inner, scalar.LoadOp)}


def _loaded_for(value: SSAValue) -> set[int]:
    if isinstance(value.owner, scalar.LoadOp):
        return {value.owner.buffer}
    return set[int]().union(*map(_loaded_for, value.owner.operands if isinstance(value.owner, Operation) else ()))


def _palettes(op: kernel.AttentionOp, extents: Sequence[int], table: Sequence[int]) -> Palettes:
    """Scores lie so far apart that few keys make up a result, and that some peaks have to be raised.

    They are closer under a `score` body, whose fast functions would show. Other integers are lengths, which stay
    within `extents`, or likely to be positions.
    """
    gain, end = 32 if op.does_nothing("score") else 8, op.body("sequence").last_op
    assert end
    floats = {0: [gain * factor for factor in FACTORS], 1: FACTORS, 2: _VALUES}
    palettes: Palettes = {}
    for buffer, dtype in enumerate(op.buffers):
        if dtype.kind == "bool" and len(table) == 1:
            palettes[buffer] = [*table]
        elif dtype.kind != "int":
            palettes[buffer] = palette_of(op, buffer, 0, *([floats[buffer]] if buffer in floats else []))
        elif not table and buffer in _read_by(op, "cells") - _read_by(op, "score", "mask"):
            palettes[buffer] = [*_ENTRIES]
        elif table and buffer not in _read_by(op, "sequence"):
            palettes[buffer] = [*table]
        else:
            most = min(extents[2:]) if buffer in _loaded_for(end.operands[0]) else extents[3]
            palettes[buffer] = [most - most // 16, most - most // 4] if dtype.bytes > 1 else [0, 1]
    return palettes


def _reach(op: kernel.AttentionOp, sizes: Sequence[int], palettes: Palettes, kind: type[Reach] = Reach) -> Reach:
    reach = kind(op, sizes, 0)
    for buffer, (memory, dtype) in enumerate(zip(reach.memory, op.buffers, strict=True)):
        bits = torch.tensor([max(palettes[buffer])], dtype=getattr(torch, f"uint{8 * dtype.bytes}"))
        reach.memory[buffer] = bits.view(memory.dtype).expand_as(memory)
    return reach


def _run(reach: Reach, op: kernel.AttentionOp, name: str) -> list[torch.Tensor]:
    batch, heads, queries, keys = reach.sizes[:4]
    others = {
        "sequence": (),
        "cells": (heads, math.ceil(queries / CELL), math.ceil(keys / CELL)),
        "present": (heads, keys),
        "row": (heads, queries),
        "epilogue": (heads, queries, op.width),
    }
    extents, body, reach.lanes = (batch, *others.get(name, (heads, queries, keys))), op.body(name), 1
    extra = (reach.typed(argument, torch.zeros([1] * len(extents))) for argument in body.args[len(extents) :])
    return reach.run(body, extents, *extra)


def _span(op: kernel.AttentionOp, reach: Reach, buffer: int) -> int:
    (batch, heads, queries, keys, *groups), (between, across, down) = (
        reach.sizes[:6],
        reach.sizes[op.strides_of(buffer)],
    )
    heads, rows = (heads // groups[buffer - 1], keys) if buffer in (1, 2) else (heads, queries)
    last = (batch - 1) * between + (rows - 1) * down
    if op.clipped and buffer < 3:
        (starts,) = reach.run(op.body("places"), (batch, rows), only=slice(buffer, buffer + 1))
        may_jump = torch.arange(1, rows) % (op.page if buffer and op.page else rows) == 0
        assert ((starts.diff() == down) | may_jump).all(), "the rows of a page are not evenly apart"
        last = int(starts.max())
    return last + (heads - 1) * across + (op.depth, op.depth, op.width, keys)[buffer]


def _sizes(op: kernel.AttentionOp, extents: Sequence[int], palettes: Palettes) -> list[int]:
    """Sizes that were equal stay so. Bounds keep their share of the keys, and strides are packed from the least up."""
    old, first = op.example, len(op.leading_sizes)
    lengths = {was: now for was, now in zip(old[2:4], extents[2:], strict=True) if was > 1}
    uses = [(inner.slot, inner) for inner in op.walk() if isinstance(inner, scalar.SizeOp)]
    factors = {slot for slot, size in uses if any(isinstance(use.operation, arith.MuliOp) for use in size.result.uses)}
    bounds = {slot for slot, size in uses if size.parent is op.body("sequence")}
    strides = factors.union(range(first, op.strides_of(op.matrices[-1]).stop)) - bounds
    sizes = [*extents, op.pack, op.pack, 2 if op.split_lanes else 1, 2, 1, *(lengths.get(s, s) for s in old[first:])]
    for slot in bounds:
        if old[slot] not in old[2:4] and abs(old[slot]) < LONGEST and extents[3] < old[3]:
            sizes[slot] = old[slot] * extents[3] // old[3]

    def assign(was: int, now: int) -> list[int]:
        """Returns how far the stores then reach."""
        for slot in (slot for slot in strides if old[slot] == was):
            sizes[slot] = now
        reach = _reach(op, sizes, palettes)
        for name in ("row", "epilogue"):
            _run(reach, op, name)
        return [reach.counts[buffer] for buffer in stored_buffers(op)]

    pending = sorted({old[slot] for slot in strides if old[slot] > 1})
    sizes = [0 if slot in strides and old[slot] in pending else size for slot, size in enumerate(sizes)]
    for rank, stride in enumerate(pending, 1):
        below = [end for end, moved in zip(assign(stride, 0), assign(stride, _ALIKE), strict=True) if end != moved]
        assign(stride, _like(stride, max(below)) if below else min(stride, _like(stride, rank * _STRIDE)))
    return sizes
