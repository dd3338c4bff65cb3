"""Makes the case for a GEMM's first-use check, and has what all cases share. `runtime.cases` describes them."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import product

import torch

from ...dialects import kernel, scalar
from ...dialects.sizes import hint, round_up
from ...dialects.tensor import VECTOR_BYTES
from ...dialects.tilings import BLOCK_BYTES, SCALE_COLUMNS, SCALE_ROWS
from ...runtime import cases
from ...runtime.program import Json
from .bodies import BodyRunner
from .gemms import run_gemm

FACTORS = (-1.0, -0.5, -0.25, 0.0, 0.125, 0.25, 0.5, 1.0)
_OTHERS = (0.25, 0.5, 0.75, 1.0)
_PAIRS, _POWERS_OF_TWO = tuple(range(3, 256, 7)), (125, 126, 127)
OVERHANG = 37
_GROUPS, _OFFSETS = 6, (0, 3, 20, 41, 50)
_DISTINCT_ROWS = 13
"""Of A, so that the answer deflates well. No fault in a layout moves a row by a multiple of it."""


class Reach(BodyRunner):
    """Finds how much of each buffer a body touches, on memory that holds one number and has no end."""

    def __init__(self, op: kernel.KernelOp, sizes: Sequence[int], number: int) -> None:
        dtypes = (getattr(torch, each.torch_name) if each.bytes > 1 else torch.int8 for each in op.buffers)
        super().__init__([torch.full([1], number, dtype=dtype) for dtype in dtypes], sizes, op.lanes)
        self.memory, self.counts = [memory.expand(2**48) for memory in self.memory], [1] * len(op.buffers)
        self.op = op

    def buffers(
        self, spans: Mapping[int, int], written: Collection[int], palette: Callable[[int], list[int]]
    ) -> list[Json]:
        """Once the bodies have run. `spans` is what the template itself reaches."""
        by_value = {inner.buffer for inner in self.op.walk() if isinstance(inner, scalar.ImmediateOp)}
        return [
            {"dtype": dtype.torch_name, "bytes": dtype.bytes, "count": max(count, spans.get(number, 0))}
            | ({"answer": ""} if number in written else {"palette": palette(number), "by_value": number in by_value})
            for number, (dtype, count) in enumerate(zip(self.op.buffers, self.counts, strict=True))
        ]

    def _check_access(self, op: scalar.MemoryOp, offset: torch.Tensor) -> None:
        self.counts[op.buffer] = max(self.counts[op.buffer], int(offset.max()) + 1)

    def _store(self, op: scalar.StoreOp, offset: torch.Tensor, value: torch.Tensor, extents: Sequence[int]) -> None:
        self._check_access(op, offset)


class ReachApart(Reach):
    def _store(self, op: scalar.StoreOp, offset: torch.Tensor, value: torch.Tensor, extents: Sequence[int]) -> None:
        assert offset.unique().numel() == math.prod(extents), "its stores collide"
        super()._store(op, offset, value, extents)


def first_valid(
    op: kernel.GemmOp | kernel.ChainOp | kernel.AttentionOp, attempts: Iterable[Callable[[], Json]]
) -> Json:
    """Bodies may hold anything, so an attempt is judged by whether the reference objects to it."""
    reason = "its IR has no example"
    for attempt in attempts if op.example else ():
        try:
            return attempt()
        except (AssertionError, IndexError) as error:
            reason = str(error)
    return {"missing": reason}


def stored_buffers(op: kernel.KernelOp) -> set[int]:
    return {inner.buffer for inner in op.walk() if isinstance(inner, scalar.StoreOp)}


def add_answers(buffers: Sequence[Json], tensors: Sequence[torch.Tensor], spoiling: Collection[int] = ()) -> None:
    for number, (buffer, tensor) in enumerate(zip(buffers, tensors, strict=True)):
        if "answer" in buffer:
            buffer |= {"answer": cases.packed(tensor.view(torch.uint8).numpy()), "spoils_gaps": number in spoiling}


def case_for(whole: kernel.AnyGemm) -> Json:
    """Two batches of four tiles with ragged edges, and more K tiles than stages."""
    sizes, buffers = list[int](), dict[int, Json]()
    for op, places, _ in kernel.arguments_of_parts(whole, range(len(whole.buffers)), range(whole.sizes)):
        if "missing" in (case := _case_of_part(op, places)):
            return case
        sizes += case["sizes"]
        buffers |= zip(places, case["buffers"], strict=True)
    in_order = [buffers[place] for place in sorted(buffers)]
    return {"sizes": sizes, "sm_count": whole.parts[0].tiling.cluster, "buffers": in_order}


def _case_of_part(op: kernel.GemmOp, places: Sequence[int]) -> Json:
    """A body that scatters stays within the example."""
    rows, columns = op.tiling.height * op.cluster_m + OVERHANG, op.tile_n * op.cluster_n + OVERHANG + op.lanes - 1
    columns = hint(round_up(columns, 2 * op.partner or 1))
    within = 1, *map(min, (rows, columns), op.example[1:])
    scatters = any(isinstance(inner, scalar.StoreOp) and inner.combine != "amax" for inner in op.block.ops)
    attempts = product([within] if scatters else [(2, rows, columns), within], (0, 1))
    return first_valid(op, (partial(_case, op, places, *attempt) for attempt in attempts))


def _case(op: kernel.GemmOp, places: Sequence[int], extents: Sequence[int], index: int) -> Json:
    """`index` is the value of every integer that may be one."""
    (sizes, spans), written = _sizes_and_spans(op, *extents), {*op.tiled, *stored_buffers(op)}
    reach = Reach(op, sizes, index)
    batch, m, n, k, _, reach.span = 1 if op.groups else sizes[0], *sizes[1:6]
    reach.run(op.block, (batch, m, n), *[torch.zeros(1, 1, 1)] * op.sum_count)
    if op.computed:
        reach.run(op.regions[1].block, (batch, m, k))
    buffers = reach.buffers(spans, written, lambda number: _palette(op, number, index))
    if not op.computed:
        rows = (_DISTINCT_ROWS, sizes[3])
        buffers[0]["repeats"] = (sizes[op.strides_of(0)][0], *(rows if op.a_k_major else reversed(rows)))
    tensors = [*map(content_of, buffers, places)]
    run_gemm(op, tensors, sizes)
    add_answers(buffers, tensors, {*op.tiled} - {*op.unaligned})
    return {"sizes": sizes, "buffers": buffers}


def content_of(buffer: Json, place: int) -> torch.Tensor:
    return torch.tensor(cases.content(buffer, place)).view(getattr(torch, buffer["dtype"]))


def _sizes_and_spans(op: kernel.GemmOp, batch: int, m: int, n: int) -> tuple[list[int], dict[int, int]]:
    """The example's sizes with the template's own replaced, and how many elements it reaches in each buffer."""
    block, groups = BLOCK_BYTES[op.scaling] if op.scaling else 0, _GROUPS if op.groups else 0
    k = (op.stages + 1) * op.tile_k + (block * SCALE_COLUMNS or OVERHANG)
    k = min(k, op.example[3]) // op.prologue_lanes * op.prologue_lanes if op.computed else k
    width = n * (1 + op.interleaved)
    matrices = {0: (m, k) if op.a_k_major else (k, m)} | {b: (n, m) if b in op.turned else (m, n) for b in op.tiled}
    matrices |= dict.fromkeys(op.b_buffers, (width, k) if op.b_k_major else (k, width))
    strides = {
        buffer: hint(round_up(length, 1 if buffer in op.unaligned else VECTOR_BYTES))
        for buffer, (_, length) in matrices.items()
    }
    spans = {buffer: rows * strides[buffer] for buffer, (rows, _) in matrices.items()}
    spans |= {2 + side: hint(round_up(rows, SCALE_ROWS)) * k // block for side, rows in enumerate((m, n)) if block}
    own = [batch, m, n, k, 1, op.example[5], groups]
    own += [size for buffer in op.strided for size in (strides[buffer], spans[buffer])]
    counts = {buffer: span * (batch if not groups or buffer in op.b_buffers else 1) for buffer, span in spans.items()}
    return [*own, *op.example[len(own) :]], counts | ({op.factor_buffers: groups} if groups else {})


def _palette(op: kernel.GemmOp, buffer: int, index: int) -> list[int]:
    """As bits."""
    if op.buffers[buffer].kind == "float":
        return palette_of(op, buffer, index, FACTORS if buffer < op.b_buffers.stop else _OTHERS)
    if buffer < op.factor_buffers:
        return [*(_PAIRS if buffer < 2 else _POWERS_OF_TWO)]
    if op.groups and buffer == op.factor_buffers:
        return [*_OFFSETS]
    return palette_of(op, buffer, index)


def palette_of(op: kernel.KernelOp, buffer: int, index: int, floats: Sequence[float] = _OTHERS) -> list[int]:
    dtype = op.buffers[buffer]
    if dtype.kind == "float":
        values = torch.tensor(floats).to(getattr(torch, dtype.torch_name))
        return values.view(getattr(torch, f"uint{8 * dtype.bytes}")).tolist()
    gathers = any(isinstance(inner, scalar.CheckOp) for inner in op.walk())
    return [0, 1] if dtype.kind == "bool" else [index] if gathers else [1, 2]
