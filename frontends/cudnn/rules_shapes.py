"""Nodes that move elements, and rotary embeddings."""

import math
from itertools import chain, repeat

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import F32, promote
from ...dialects.op import INTEGER, NATURAL, NUMBER, POSITIVE
from ...dialects.sizes import Size, Sizes, hint
from ...dialects.tensor import axis_order, tensor_of
from ...passes.conventions import strides_by_channel
from .sites import Site, common_dtype, rule


def _runs(shape: Sizes, strides: Sizes) -> list[tuple[Size, Size]]:
    """The addresses of a tensor, as the fewest pairs of a stride and a count, from the fastest on."""
    runs: list[tuple[Size, Size]] = []
    for axis in (axis for axis in reversed(axis_order(strides)) if shape[axis] != 1):
        if runs and runs[-1][0] * runs[-1][1] == strides[axis]:
            runs[-1] = (runs[-1][0], runs[-1][1] * shape[axis])
        else:
            runs.append((strides[axis], shape[axis]))
    return runs


@rule("RESHAPE")
def _reshape(s: Site) -> SSAValue:
    """`VIEW_ONLY` keeps the order of the elements in memory, and `LOGICAL` their row-major order."""
    b, x, shape, layout = s.b, s.value("X"), s.shape("X"), s.layout("X")
    dim = s.attribute("dim", NATURAL.tuple(), ()) or s.declared_dim("Y")
    declared = tuple(s.output("Y").declared_stride) or s.attribute("stride", NATURAL.tuple(), ())
    strides = declared or strides_by_channel(dim)
    if math.prod(dim) != math.prod(shape) or len(strides) != len(dim):
        s.invalid(f"the dims {list(dim)} need the elements of {list(shape)}, and a stride each, not {list(strides)}")
    s.strides["Y"], s.dtypes["Y"] = strides, s.output_dtype("Y") or tensor_of(x).dtype
    if s.choice("reshape_mode", {"VIEW_ONLY": False, "LOGICAL": True}, "VIEW_ONLY") or 0 in dim:
        return b.reshape(x, dim)
    if _runs(shape, layout) != _runs(dim, strides):
        s.unsupported(
            f"VIEW_ONLY needs both tensors on the same addresses, and the strides {list(layout)} "
            f"and {list(strides)} leave different gaps; use LOGICAL"
        )
    order = axis_order(strides)
    in_memory = b.reshape(b.permute(x, axis_order(layout)), [dim[axis] for axis in order])
    return b.permute(in_memory, [order.index(axis) for axis in range(len(dim))])


@rule("SLICE")
def _slice(s: Site) -> SSAValue:
    shape, bounds = s.shape("X"), s.attribute("slices", INTEGER.optional().tuple().tuple())
    steps = s.attribute("slice_strides", POSITIVE.tuple(), ())
    if len(bounds) > len(shape) or any(len(pair) != 2 for pair in bounds):
        s.invalid(f"'slices' needs a start and a stop for each of up to {len(shape)} axes")
    axes = zip(shape, chain(bounds, repeat((None, None))), chain(steps, repeat(1)), strict=False)
    kept = [range(size)[start:stop:step] for size, (start, stop), step in axes]
    start, step = tuple(each.start for each in kept), tuple(each.step for each in kept)
    return s.b.op(cudnn.SliceOp, s.value("X"), start=start, shape=tuple(map(len, kept)), step=step)


@rule("TRANSPOSE")
def _transpose(s: Site) -> SSAValue:
    return s.b.op(cudnn.PermuteOp, s.value("X"), order=s.attribute("permutation", NATURAL.tuple()))


@rule("CONCATENATE")
def _concatenate(s: Site) -> SSAValue:
    """Every part is copied, so `in_place_index` changes nothing."""
    parts = [s.value(str(position)) for position in range(max(len(s.node.inputs), 1))]
    dtype = common_dtype(*(tensor_of(part).dtype for part in parts))
    return s.b.op(cudnn.ConcatenateOp, *(s.b.cast(part, dtype) for part in parts), axis=s.axis(len(s.shape("0"))))


def _angles(s: Site, shape: tuple[int, ...], width: int) -> SSAValue:
    """One for each pair, broadcast along the input's batch and heads. A table may have positions to spare."""
    angles = s.value("FREQS", 4)
    if tensor_of(angles).shape[1:-1] == (1, 1):
        angles = s.b.transpose(angles, 0, 2)
    *shared, positions, columns = tensor_of(angles).shape
    broadcasts = len(shared) == 2 and all(size in (1, own) for size, own in zip(shared, shape, strict=False))
    if not broadcasts or hint(positions) < shape[2] or columns not in (width, width // 2):
        s.invalid(f"'FREQS' must be [{shape[2]} or more, 1, 1, {width}], not {list(s.shape('FREQS'))}")
    return s.b.slice(s.b.slice(angles, 2, 0, shape[2]), 3, 0, width // 2)


@rule("ROPE ROPE_BWD")
def _rope(s: Site) -> SSAValue:
    """Pairs the two halves of the last `rope_dim` elements, and rotates each pair. Backward turns back."""
    b, f, is_forward = s.b, s.b.pointwise, s.node.tag == "ROPE"
    source, result = ("INPUT", "OUTPUT") if is_forward else ("DY", "DX")
    x, shape = s.value(source), s.shape(source)
    if len(shape) != 4:
        s.invalid(f"'{source}' must have rank 4, as [batch, heads, positions, head dim], not {list(shape)}")
    width = s.attribute("rope_dim", NATURAL, 0) or shape[3]
    if width % 2 or width > shape[3]:
        s.invalid(f"'rope_dim' must be even and at most the head dim, {shape[3]}, not {width}")
    s.strides[result] = s.strides_like(source)

    wide, half, start = promote(tensor_of(x).dtype, F32), width // 2, shape[3] - width
    x, angles = b.cast(x, wide), b.cast(_angles(s, shape, width), wide)
    cosine, sine = f("cos", angles), f("sin", angles if is_forward else f("neg", angles))
    low, high = b.slice(x, 3, start, half), b.slice(x, 3, start + half, half)
    parts = [b.slice(x, 3, 0, start)] if start else []
    parts.append(f("sub", f("mul", low, cosine), f("mul", high, sine)))
    parts.append(f("add", f("mul", high, cosine), f("mul", low, sine)))
    return f("mul", b.op(cudnn.ConcatenateOp, *parts, axis=3), s.attribute("output_scale", NUMBER, 1.0))
