"""Builds a GEMM so that it takes its arguments from memory, and runs that in place of a launch."""

import re
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from cudnnc.dialects import kernel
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

    from cudnnc.lowering.templates import build, gemm, tracing
    from cudnnc.lowering.templates.schedulers import Schedule

    device, boxes = gemm.GemmTemplate.device, []

    def from_memory(self, addresses, sizes, *described):
        words = tracing.Memory.at(Int64(_ARGUMENTS), tracing.scalar_type("i64"))
        loaded = [Int64(words.load(number)) for number in range(len(addresses) + len(sizes))]
        addresses, sizes = loaded[: len(addresses)], loaded[len(addresses) :]
        for atom in (atom for each in described for atom in each.atoms()):
            box, axes = re.search(r"tma_gbasis = <\"\((.*?)\):\((.*?)\)\">", str(atom._trait.value.type)).groups()
            boxes.append(([*map(int, box.split(","))], [int(each[-1]) for each in axes.split(",")]))
        parts = zip(described, kernel.arguments_of_parts(op, addresses, sizes), strict=True)
        device(
            self, addresses, sizes, *(each._replace(schedule=Schedule.of(part, own)) for each, (part, _, own) in parts)
        )

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(gemm.GemmTemplate, "device", from_memory):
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


def run(op, buffers, sizes, arch, change=lambda ptx: ptx):
    """As `reference.kernels.run_kernel`. `change` edits the PTX first."""
    from cudnnc.lowering.templates.epilogue import amax_buffers

    tiling = op.parts[0].tiling
    for part, own, _ in kernel.arguments_of_parts(op, buffers, sizes):
        for buffer in amax_buffers(part):  # the small kernel before this one
            own[buffer].zero_()
    (ptx, boxes), contents = ptx_of(op, arch), [memory_of(buffer).view(torch.uint8).numpy() for buffer in buffers]
    *addresses, end = np.cumsum([_FIRST_BUFFER, *(len(each) // 256 * 256 + 512 for each in contents)]).tolist()
    memory = np.full(end, 0xFF, np.uint8)
    memory[_ARGUMENTS:_FIRST_BUFFER].view(np.int64)[: len(addresses) + len(sizes)] = [*addresses, *sizes]
    for address, content in zip(addresses, contents, strict=True):
        memory[address : address + len(content)] = content
    maps, names = {}, re.findall(r"\.b8 (\w+)\[128\]", ptx)
    tensors = (each for part in kernel.arguments_of_parts(op, range(len(buffers)), sizes) for each in _tensors(*part))
    for name, (box, axes), (buffer, size, extents, strides, sharers, swizzles) in zip(
        names, boxes, tensors, strict=True
    ):
        box[1] //= sharers  # each loads its part
        extents = (*extents[:2], extents[2] if strides[2] else 1)
        by_axis = [extents[axis] for axis in axes], [strides[axis] * size for axis in axes]
        maps[name] = TensorMap(addresses[buffer], *by_axis, box, box[0] * size if swizzles else 16)
    before, program, (memory, *others) = memory, parse(change(ptx)), [memory.copy() for _ in range(_SCHEDULES)]
    for seed, own in enumerate((memory, *others)):
        Cluster(program, tiling.cluster, tiling.shared_bytes, own, maps, seed).run()
        assert (own == memory).all(), "the result depends on the schedule"
    for address, content in zip(addresses, contents, strict=True):
        content[:] = before[address : address + len(content)] = memory[address : address + len(content)]
    assert (memory == before).all(), "it wrote outside its buffers"
