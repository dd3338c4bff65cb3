"""Quantizing in blocks that share a scale, and undoing it."""

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32
from ...dialects.op import FLAG, POSITIVE, Kind
from ...dialects.sizes import Sizes, hint, round_up
from ...dialects.tensor import packed_strides, tensor_of
from ...dialects.tilings import SCALE_ATOM, SCALE_COLUMNS, SCALE_ROWS
from ...passes.composites.block_scales import BLOCK_SIZES
from ...passes.conventions import frontend_order
from .data_types import DTYPES
from .description import Inferred
from .encodings import codes_of, in_whole_tiles, largest_value, values_of
from .enums import data_type, tensor_reordering
from .sites import ScaledFactor, Site, rule

_BLOCKS = Kind[int | tuple[int, ...]](
    "a size or a list of sizes", lambda value: POSITIVE.accepts(value) or POSITIVE.tuple().accepts(value)
)

_SCALINGS: dict[tuple[data_type | None, data_type | None], str] = {
    (data_type.FP8_E4M3, data_type.FP8_E8M0): "mxfp8",
    (data_type.FP8_E5M2, data_type.FP8_E8M0): "mxfp8",
    (data_type.FP4_E2M1, data_type.FP8_E4M3): "nvfp4",
}


def _decoded(s: Site, port: str, block_axis: int) -> SSAValue:
    tensor = s.tensor(port)
    stored = s.scope.value(tensor, 0, s)
    if not s.scope.is_encoded(tensor):
        return s.b.cast(stored, F32)
    return s.scope.encoding(tensor, s.node).decoded(s.b, stored, block_axis)


def _block_sizes(shape: Sizes, scales: Sizes, blocks: tuple[int, ...]) -> dict[int, int]:
    """By axis. `blocks` is for the last axes, but a lone size moves to an axis on which the scales are fewer."""
    sizes = {axis: size for axis, size in enumerate(blocks, len(shape) - len(blocks)) if size > 1}
    if len(sizes) != 1:
        return sizes
    ((named, size),) = sizes.items()
    counts = [(hint(own), hint(count)) for own, count in zip(shape, scales, strict=True)]
    divided = [axis for axis, (own, count) in enumerate(counts) if count < own <= count * size]
    surely = [axis for axis in divided if scales[axis] != 1]  # one scale may also be one that is broadcast
    return sizes if named in (surely or divided) or not divided else {(surely or divided)[-1]: size}


def dequantized(s: Site, port: str, scale_port: str, blocks: tuple[int, ...]) -> SSAValue:
    """In f32. The scales may be padded, and broadcast where they have one entry."""
    b, shape, scales = s.b, s.shape(port), s.shape(scale_port)
    if not len(blocks) <= len(shape) == len(scales):
        s.invalid(f"'{scale_port}' must have the rank of '{port}', and 'block_size' no more entries")
    sizes, places = _block_sizes(shape, scales, blocks), dict[int, SSAValue]()
    for axis, (own, count) in enumerate(zip(shape, scales, strict=True)):
        size = sizes.get(axis, 1)
        if count != 1 and hint(count) * size < hint(own):
            s.invalid(f"'{scale_port}' is {list(scales)}, too few for {list(shape)} in blocks of {list(blocks)}")
        position = b.iota(1 if count == 1 else own, axis, len(shape))
        places[axis] = position if size == 1 else b.pointwise("floor_divide", position, size)
    block_axis = max(sizes, default=len(shape) - 1)
    factors = b.take(_decoded(s, scale_port, block_axis), places)
    return b.pointwise("mul", _decoded(s, port, block_axis), factors)


@rule("BLOCK_SCALE_DEQUANTIZE")
def _dequantize(s: Site) -> SSAValue:
    blocks = s.attribute("block_size", _BLOCKS)
    blocks = blocks if isinstance(blocks, tuple) else (blocks,)
    s.strides["Y"] = s.strides_like("X")
    value = dequantized(s, "X", "scale", blocks)
    if not s.attribute("is_negative_scale", FLAG, False) and (factor := _as_factor(s, blocks)):
        s.scope.scaled_factors[s.output("Y")] = factor
    return value


def _as_factor(s: Site, blocks: tuple[int, ...]) -> ScaledFactor | None:
    """The operands as `cudnn.scaled_matmul` takes them, if they are in one of its formats."""
    shape, sizes = s.shape("X"), _block_sizes(s.shape("X"), s.shape("scale"), blocks)
    scaling = _SCALINGS.get((s.scope.type_of(s.tensor("X")), s.scope.type_of(s.tensor("scale"))))
    if not scaling or len(shape) != 3 or sizes not in ({1: BLOCK_SIZES[scaling]}, {2: BLOCK_SIZES[scaling]}):
        return None
    ((axis, size),) = sizes.items()
    count, rest = divmod(shape[axis], size * SCALE_COLUMNS)
    whole = in_whole_tiles((*shape[:axis], count * SCALE_COLUMNS, *shape[axis + 1 :]), axis)
    elements, scales = (s.scope.value(s.tensor(port), 0, s) for port in ("X", "scale"))
    pairs_along_k = scaling != "nvfp4" or tensor_of(elements).shape[axis] != shape[axis]
    in_atoms = s.tensor("scale").reordering_type is tensor_reordering.F8_128x4 and s.shape("scale") == whole
    if rest or not pairs_along_k or not in_atoms:
        return None
    return ScaledFactor(axis, elements, scales, (shape[0], whole[3 - axis] // SCALE_ROWS, count, SCALE_ATOM))


def _padded_to(b: GraphBuilder, value: SSAValue, dim: Sizes) -> SSAValue:
    extra = tuple(wanted - own for wanted, own in zip(dim, tensor_of(value).shape, strict=True))
    return b.op(cudnn.PadOp, value, low=(0,) * len(dim), high=extra) if any(extra) else value


def _scale_dim(s: Site, needed: Sizes, axis: int) -> Sizes:
    """Scales may be declared larger than they need be, and the rest is then zeros."""
    tensor = s.output("scale")
    if not (dim := tuple(tensor.declared_dim)):
        return in_whole_tiles(needed, axis) if tensor.reordering_type is tensor_reordering.F8_128x4 else needed
    if len(dim) != len(needed) or any(own < hint(least) for own, least in zip(dim, needed, strict=True)):
        s.invalid(f"the output 'scale' is declared as {list(dim)}, and needs at least {list(needed)}")
    return dim


def _output_kinds(s: Site) -> tuple[data_type, float, data_type]:
    """The elements' type with its largest value, and the scales' type."""
    kind, scale_kind = (s.scope.type_of(s.output(port)) or data_type.FLOAT for port in ("Y", "scale"))
    largest = largest_value(kind) or s.invalid("the output 'Y' needs a data type of 8 or 4 bits")
    if scale_kind is data_type.FP8_E5M3:
        s.unsupported(f"the output 'scale' is {scale_kind.name}, which no engine here takes")
    if scale_kind is not data_type.FP8_E8M0 and not (scale_kind in DTYPES and DTYPES[scale_kind].kind == "float"):
        s.invalid(f"the output 'scale' needs a float type of 8 bits or more, not {scale_kind.name}")
    return kind, largest, scale_kind


def _as_output(s: Site, port: str, codes: SSAValue, kind: data_type, block_axis: int) -> SSAValue:
    """An encoded output leaves here as its bytes. Any other is converted like every node's."""
    tensor, dim = s.output(port), tensor_of(codes).shape
    if not s.scope.is_encoded(tensor):
        return s.b.pointwise("cast", codes)
    strides = tuple(tensor.declared_stride) or s.strides[port]
    if tuple(tensor.declared_dim) not in ((), dim) or len(strides) != len(dim):
        s.invalid(f"the output '{port}' declares {tensor.declared_dim} and strides {list(strides)}, but is {list(dim)}")
    s.scope.known[tensor] = Inferred([*map(hint, dim)], [*map(hint, strides)], kind)
    return s.scope.encoding(tensor, s.node).stored(s.b, codes, block_axis)


def _set_strides(s: Site, scale_dim: Sizes, axis: int) -> None:
    order = frontend_order(s.layout("X"))
    if s.attribute("transpose", FLAG, False):  # as in Frontend, the faster axes become the slowest
        cut = order.index(axis) + 1
        order = (*order[cut:], *order[:cut])
        s.strides["Y"] = packed_strides(s.shape("X"), order)
    else:
        s.strides["Y"] = s.strides_like("X")
    s.strides["scale"] = packed_strides(scale_dim, order)


@rule("BLOCK_SCALE_QUANTIZE")
def _quantize(s: Site) -> dict[str, SSAValue]:
    """A block's scale is its largest size over the type's largest value. Elements are divided by the rounded scale."""
    b, f, shape, size = s.b, s.b.pointwise, s.shape("X"), s.attribute("block_size", POSITIVE)
    axis, (kind, largest, scale_kind) = s.axis(len(shape), -1), _output_kinds(s)

    def on_axis(*sizes: int) -> Sizes:
        return (*shape[:axis], *sizes, *shape[axis + 1 :])

    count = hint(round_up(shape[axis], size)) // size
    blocks = b.reshape(_padded_to(b, b.cast(s.value("X"), F32), on_axis(count * size)), on_axis(count, size))
    scale_codes = codes_of(b, f("div", b.reduce("max", f("abs", blocks), [axis + 1]), largest), scale_kind)
    scales = values_of(b, scale_codes, scale_kind)
    scaled = f("where", scales, f("div", blocks, scales), 0.0)
    elements = b.slice(b.reshape(scaled, on_axis(count * size)), axis, 0, shape[axis])

    scale_dim = _scale_dim(s, on_axis(count), axis)
    scale_codes = _padded_to(b, b.reshape(scale_codes, on_axis(count)), scale_dim)
    _set_strides(s, scale_dim, axis)
    return {
        "Y": _as_output(s, "Y", elements if kind in DTYPES else codes_of(b, elements, kind), kind, axis),
        "scale": _as_output(s, "scale", scale_codes, scale_kind, axis),
    }
