"""Builds a GEMM or an attention so that it takes its arguments from memory, and runs that in place of a launch."""

import math
import re
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from cudnnc.dialects import kernel, scalar
from cudnnc.dialects.kernel.attention import RESULT_LANES, STEP_BACK
from cudnnc.dialects.target import Target
from cudnnc.lowering import toolchain
from cudnnc.runtime.arguments import memory_of

from .clusters import Cluster, TensorMap
from .warps import parse

_ARGUMENTS, _FIRST_BUFFER = 256, 4096
_SCHEDULES = 3


def ptx_of(op, arch):
    """The PTX, and the box and its axes for each TMA descriptor. CuTeDSL drops unused parameters, hence the detour."""
    from cutlass import Int64

    from cudnnc.lowering.templates import attention, build, gemm, tracing
    from cudnnc.lowering.templates.schedulers import Schedule

    is_attention, boxes = isinstance(op, kernel.AttentionOp), []
    template = attention.AttentionTemplate if is_attention else gemm.GemmTemplate
    plain_device, plain_finish = template.device, template.finish

    def from_memory(addresses, sizes):
        words = tracing.Memory.at(Int64(_ARGUMENTS), tracing.scalar_type("i64"))
        loaded = [Int64(words.load(number)) for number in range(len(addresses) + len(sizes))]
        return loaded[: len(addresses)], loaded[len(addresses) :]

    def device(self, addresses, sizes, *described):
        addresses, sizes = from_memory(addresses, sizes)
        if is_attention:
            atoms = [atom for atom, _ in described[0]]
        else:
            atoms = [atom for each in described for atom in each.atoms()]
            parts = zip(described, kernel.arguments_of_parts(op, addresses, sizes), strict=True)
            described = [each._replace(schedule=Schedule.of(part, own)) for each, (part, _, own) in parts]
        for atom in atoms:
            box, axes = re.search(r"tma_gbasis = <\"\((.*?)\):\((.*?)\)\">", str(atom._trait.value.type)).groups()
            boxes.append(([*map(int, re.findall(r"\d+", box))], [*map(int, re.findall(r"@(\d)", axes))]))
        plain_device(self, addresses, sizes, *described)

    def finish(self, addresses, sizes):
        plain_finish(self, *from_memory(addresses, sizes))

    with tempfile.TemporaryDirectory() as folder, mock.patch.multiple(template, device=device, finish=finish):
        build.export_object(op, toolchain.template_of(op), Target(arch), "kernel", Path(folder, "k.o"), keep="ptx")
        return next(Path(folder).glob("*.ptx")).read_text(), boxes


def _tensors(op, places, sizes):
    """For each descriptor: the buffer, an element's size, extents, strides, its sharers, and whether it swizzles."""
    batch, m, n, k = sizes[:4]

    def matrix(buffer, rows, columns, row_major, sharers=1):
        outer, between = sizes[op.strides_of(buffer)]
        strides = (*((outer, 1) if row_major else (1, outer)), between)
        return places[buffer], op.buffers[buffer].bytes, (rows, columns, batch), strides, sharers, True

    if not op.computed:
        yield matrix(0, m, k, op.a_k_major, op.cluster_n)
    for buffer in op.b_buffers:
        yield matrix(buffer, n * (1 + op.interleaved), k, op.b_k_major, 1 if op.paired else op.cluster_m)
    for side, rows in enumerate([-(-m // 128), -(-n // 128)] if op.scaling else ()):
        words = k * {"mxfp8": 1, "nvfp4": 4}[op.scaling] // 2
        yield 2 + side, 8, (rows, words, batch), (words, 1, rows * words), 1, False
    yield from (matrix(buffer, m, n, buffer not in op.turned) for buffer in op.tiled if buffer not in op.unaligned)


def _gemm_maps(op, addresses, sizes, boxes):
    tensors = (each for part in kernel.arguments_of_parts(op, range(len(addresses)), sizes) for each in _tensors(*part))
    for (box, axes), (buffer, size, extents, strides, sharers, swizzles) in zip(boxes, tensors, strict=True):
        box = [box[0], box[1] // sharers, *box[2:]]  # each loads its part
        extents = (*extents[:2], extents[2] if strides[2] else 1)
        by_axis = [extents[axis] for axis in axes], [strides[axis] * size for axis in axes]
        yield TensorMap(addresses[buffer], *by_axis, box, box[0] * size if swizzles else 16)


def _attention_maps(op, addresses, sizes, boxes):
    """As `attention_matrices` describes them."""
    batch, heads, queries, keys, k_group, v_group = sizes[:6]
    shapes = (op.depth, heads, queries), (op.depth, heads // k_group, keys), (op.width, heads // v_group, keys)
    for buffer, (box, axes) in enumerate(boxes):
        (columns, count, rows), address = (*shapes, (keys, heads, queries))[buffer], addresses[buffer]
        (between, across, down), entries, turns, back = sizes[op.strides_of(buffer)], batch, STEP_BACK // 16, 0
        if op.clipped and buffer < 3:
            rows, entries, between = box[axes.index(2)], 2**31 - 1, 8
            back = math.ceil(2 * down * rows / STEP_BACK) * STEP_BACK
        extents, strides = (
            (columns, count if across else 1, rows, entries if between else 1, turns + 1),
            (1, across, down, between, (2**64 - back) // turns // 2),
        )
        yield TensorMap(address, [extents[a] for a in axes], [2 * strides[a] for a in axes], box, 2 * box[0])


def _cleared(op, buffers, sizes):
    """By the small kernel before this one."""
    from cudnnc.lowering.templates.epilogue import amax_buffers

    if isinstance(op, kernel.AttentionOp):
        return buffers[-1:] if op.counts else []
    return [own[each] for part, own, _ in kernel.arguments_of_parts(op, buffers, sizes) for each in amax_buffers(part)]


def _joining_blocks(op, sizes):
    from cudnnc.lowering.templates.attention_results import JOINING_THREADS

    threads = math.prod(sizes[:3]) * op.width // RESULT_LANES * op.split_lanes
    return math.ceil(threads / JOINING_THREADS) if sizes[6] > 1 else 0


def run(op, buffers, sizes, arch, change=lambda ptx: ptx, schedules=_SCHEDULES, built=None):
    """As `reference.kernels.run_kernel`. `change` edits the PTX first, which may have been `built` by `ptx_of`."""
    is_attention = isinstance(op, kernel.AttentionOp)
    tiling, maps_of = (op.tiling, _attention_maps) if is_attention else (op.parts[0].tiling, _gemm_maps)
    for buffer in _cleared(op, buffers, sizes):
        buffer.zero_()
    (ptx, boxes), contents = built or ptx_of(op, arch), [memory_of(each).view(torch.uint8).numpy() for each in buffers]
    *addresses, end = np.cumsum([_FIRST_BUFFER, *(len(each) // 256 * 256 + 512 for each in contents)]).tolist()
    memory = np.full(end, 0xFF, np.uint8)
    (arguments := memory[_ARGUMENTS:_FIRST_BUFFER].view(np.int64))[: len(addresses) + len(sizes)] = [*addresses, *sizes]
    for buffer in {inner.buffer for inner in op.walk() if isinstance(inner, scalar.ImmediateOp)}:
        arguments[buffer] = contents[buffer].view(f"i{op.buffers[buffer].bytes}")[0]
    for address, content in zip(addresses, contents, strict=True):
        memory[address : address + len(content)] = content
    maps = dict(zip(re.findall(r"\.b8 (\w+)\[128\]", ptx), maps_of(op, addresses, sizes, boxes), strict=True))
    before, program, (memory, *others) = memory, parse(change(ptx)), [memory.copy() for _ in range(schedules)]
    for seed, own in enumerate((memory, *others)):
        Cluster(program, 1 if is_attention else tiling.cluster, tiling.shared_bytes, own, maps, seed).run()
        assert (own == memory).all(), "the result depends on the schedule"
    if is_attention and op.split_lanes:
        program = parse(ptx, "kernel_finish")
        for block in range(_joining_blocks(op, sizes)):
            Cluster(program, 1, 0, memory, {}, seed=0, first=block).run()
    for address, content in zip(addresses, contents, strict=True):
        content[:] = before[address : address + len(content)] = memory[address : address + len(content)]
    assert (memory == before).all(), "it wrote outside its buffers"
