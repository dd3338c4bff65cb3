"""Nodes that move elements, and rotary embeddings."""

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import F32, promote
from ...dialects.op import NATURAL, NUMBER, POSITIVE
from ...dialects.sizes import hint
from ...dialects.tensor import axis_order, may_overlap, packed_strides, same_layout, tensor_of
from ...passes.conventions import strides_by_channel
from .sites import INTEGER, Site, rule


@rule("RESHAPE")
def _reshape(s: Site) -> SSAValue:
    """`VIEW_ONLY` keeps the order of the elements in memory, and `LOGICAL` their row-major order."""
    b, x = s.b, s.value("X")
    dim = s.attribute("dim", NATURAL.tuple(), ()) or s.declared_dim("Y")
    strides = (
        tuple(s.output("Y").declared_stride) or s.attribute("stride", NATURAL.tuple(), ()) or strides_by_channel(dim)
    )
    s.strides["Y"], s.dtypes["Y"] = strides, tensor_of(x).dtype
    if s.choice("reshape_mode", {"VIEW_ONLY": False, "LOGICAL": True}, "VIEW_ONLY") or len(strides) != len(dim):
        return b.reshape(x, dim)
    source, order = tensor_of(x), axis_order(strides)
    if sorted(zip(source.layout, source.shape, strict=True)) != sorted(zip(strides, dim, strict=True)):  # pyright: ignore
        for shape, own in ((source.shape, source.layout), (dim, strides)):
            if not same_layout(shape, own, packed_strides(shape, axis_order(own))):
                s.unsupported(f"VIEW_ONLY needs tensors without gaps, not the strides {list(own)}; use LOGICAL")
    in_memory = b.reshape(b.permute(x, axis_order(source.layout)), [dim[axis] for axis in order])
    return b.permute(in_memory, [order.index(axis) for axis in range(len(dim))])


@rule("SLICE")
def _slice(s: Site) -> SSAValue:
    shape, bounds = s.shape("X"), s.attribute("slices", INTEGER.optional().tuple().tuple())
    steps = s.attribute("slice_strides", POSITIVE.tuple(), ())
    if len(bounds) > len(shape) or any(len(pair) != 2 for pair in bounds):
        s.invalid(f"'slices' needs a start and a stop for each of up to {len(shape)} axes")
    axes = zip(shape, (*bounds, *[(None, None)] * len(shape)), (*steps, *[1] * len(shape)), strict=False)
    kept = [range(hint(size))[start:stop:step] for size, (start, stop), step in axes]
    settings = {
        "start": tuple(each.start for each in kept),
        "shape": tuple(map(len, kept)),
        "step": tuple(each.step for each in kept),
    }
    return s.b.op(cudnn.SliceOp, s.value("X"), **settings)


@rule("TRANSPOSE")
def _transpose(s: Site) -> SSAValue:
    return s.b.op(cudnn.PermuteOp, s.value("X"), order=s.attribute("permutation", NATURAL.tuple()))


@rule("CONCATENATE")
def _concatenate(s: Site) -> SSAValue:
    """Every part is copied, so `in_place_index` changes nothing."""
    parts = [s.value(str(position)) for position in range(max(len(s.node.inputs), 1))]
    dtype, axis = promote(*(tensor_of(part).dtype for part in parts)), s.attribute("axis", INTEGER)
    return s.b.op(
        cudnn.ConcatenateOp,
        *(s.b.cast(part, dtype) for part in parts),
        axis=axis + tensor_of(parts[0]).rank * (axis < 0),
    )


@rule("ROPE ROPE_BWD")
def _rope(s: Site) -> SSAValue:
    """Pairs the two halves of the last `rope_dim` elements, and rotates each pair. Backward turns back."""
    b, f, (source, result) = s.b, s.b.pointwise, ("INPUT", "OUTPUT") if s.node.tag == "ROPE" else ("DY", "DX")
    shape, angles = s.shape(source), s.value("FREQS", 4)
    width = s.attribute("rope_dim", NATURAL, 0) or hint(shape[-1])
    if (
        len(shape) != 4
        or width % 2
        or width > hint(shape[-1])
        or tensor_of(angles).shape[-1] not in (width, width // 2)
    ):
        s.invalid(
            f"takes rank 4, and angles for an even 'rope_dim' that fits, not {list(shape)} and {tensor_of(angles)}"
        )
    if tensor_of(angles).shape[1:3] == (1, 1) and hint(tensor_of(angles).shape[0]) >= hint(shape[2]):
        angles = b.transpose(angles, 0, 2)
    if hint(tensor_of(angles).shape[2]) > hint(shape[2]):
        angles = b.slice(angles, 2, 0, shape[2])
    wide, half, start = promote(tensor_of(s.value(source)).dtype, F32), width // 2, hint(shape[3]) - width
    x, angles = b.cast(s.value(source), wide), b.cast(b.slice(angles, 3, 0, half), wide)
    cosine, sine = f("cos", angles), f("sin", angles if s.node.tag == "ROPE" else f("neg", angles))
    low, high = b.slice(x, 3, start, half), b.slice(x, 3, start + half, half)
    halves = (
        f("sub", f("mul", low, cosine), f("mul", high, sine)),
        f("add", f("mul", high, cosine), f("mul", low, sine)),
    )
    if not may_overlap(shape, s.layout(source)):
        s.strides[result] = s.layout(source)
    return f(
        "mul",
        b.op(cudnn.ConcatenateOp, *([b.slice(x, 3, 0, start)] if start else []), *halves, axis=3),
        s.attribute("output_scale", NUMBER, 1.0),
    )
