"""Block scaling, and the types and orders that only it uses. The IR sees such a tensor as the bytes that hold it."""

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, I32, U8, saturation_range
from ...dialects.errors import InvalidError, UnsupportedError
from ...dialects.op import FLAG, POSITIVE, Kind
from ...dialects.sizes import Sizes, hint, round_up
from ...dialects.tensor import Tensor as Typed
from ...dialects.tensor import axis_order, packed_strides, tensor_of
from ...passes.rewriting import retype
from .data_types import DTYPES
from .description import Inferred, Tensor
from .enums import data_type, tensor_reordering
from .sites import INTEGER, Site, rule

_NIBBLES = {data_type.FP4_E2M1: 6.0, data_type.INT4: 7.0}
"""With their largest values. The element with the lower address is in the low half of a byte."""
_E8M0_BIAS = 127
_TILE_ROWS, _TILE_COLUMNS = 128, 4


def storage(tensor: Tensor, kind: data_type, dim: Sizes, strides: Sizes) -> Typed:
    if kind not in (*DTYPES, *_NIBBLES, data_type.FP8_E8M0):
        raise UnsupportedError(f"{tensor.name!r} is {kind.name}, which no engine here takes")
    dtype = DTYPES.get(kind, U8)
    if tensor.reordering_type is tensor_reordering.F8_128x4 and kind not in _NIBBLES and len(dim) >= 2:
        return Typed(flat := (*dim[:-2], dim[-2] * dim[-1]), dtype, packed_strides(flat))
    if tensor.reordering_type is not tensor_reordering.NONE:
        raise UnsupportedError(
            f"{tensor.name!r} is {tensor.reordering_type.name}; only matrices of scales are reordered, as F8_128x4"
        )
    if kind not in _NIBBLES:
        return Typed(dim, dtype, strides)
    fast = _fast_axis(dim, strides)
    if strides[fast] != 1 or any(
        (size if axis == fast else stride * (size != 1)) % 2
        for axis, (size, stride) in enumerate(zip(dim, strides, strict=True))
    ):
        raise InvalidError(
            f"{tensor.name!r} has 4-bit elements, so it needs a contiguous axis of even size, and even strides"
        )
    halved = (
        tuple(n // 2 if (axis == fast) == is_size else n for axis, n in enumerate(sizes))
        for sizes, is_size in ((dim, True), (strides, False))
    )
    return Typed(next(halved), U8, next(halved))


def _fast_axis(dim: Sizes, strides: Sizes) -> int:
    return next((axis for axis in reversed(axis_order(strides)) if dim[axis] != 1), len(dim) - 1)


def _tiles(s: Site, dim: Sizes, axis: int) -> tuple[Sizes, list[int]]:
    """The axes of scales in the F8_128x4 order, and where each stands in a matrix whose columns are the blocks."""
    rows, columns = dim[-2:] if axis == len(dim) - 1 else dim[:-3:-1]
    if axis < len(dim) - 2 or rows % _TILE_ROWS or columns % _TILE_COLUMNS:
        s.invalid(
            f"scales in the F8_128x4 order need dims of {_TILE_ROWS}n rows by {_TILE_COLUMNS}m blocks, not {list(dim)}"
        )
    lead = len(dim) - 2
    return (*dim[:-2], rows // _TILE_ROWS, columns // _TILE_COLUMNS, 32, 4, _TILE_COLUMNS), [
        *range(lead),
        *(lead + n for n in (0, 3, 2, 1, 4)),
    ]


def decoded(s: Site, port: str, block_axis: int = 0) -> SSAValue:
    """In f32."""
    b, f, tensor, dim = s.b, s.b.pointwise, s.tensor(port), s.shape(port)
    value, kind = s.scope.value(tensor, 0, s), s.scope.known[tensor].data_type
    if tensor.reordering_type is tensor_reordering.F8_128x4:
        tiles, order = _tiles(s, dim, block_axis)
        value = b.reshape(
            b.permute(b.reshape(value, tiles), order), (*dim[:-2], tiles[-5] * _TILE_ROWS, tiles[-4] * _TILE_COLUMNS)
        )
        value = value if block_axis == len(dim) - 1 else b.transpose(value)
    if kind is data_type.FP8_E8M0:
        return f(
            "where", f("eq", value, 255, compute=I32), float("nan"), f("exp2", f("sub", value, _E8M0_BIAS, compute=F32))
        )
    if kind not in _NIBBLES:
        return b.cast(value, F32)
    fast = _fast_axis(dim, tuple(s.scope.known[tensor].stride))
    position = b.iota(dim[fast], fast, len(dim))
    byte = b.take(value, {fast: f("bitwise_right_shift", position, 1)})
    nibble = f("bitwise_right_shift", byte, f("mul", f("bitwise_and", position, 1), 4), compute=I32)
    low, is_negative = b.cast(f("bitwise_and", nibble, 7), F32), f("bitwise_and", nibble, 8)
    if kind is data_type.INT4:
        return f("where", is_negative, f("sub", low, 8.0), low)
    size = f("maximum", f("mul", low, 0.5), f("maximum", f("sub", low, 2.0), f("sub", f("mul", low, 2.0), 8.0)))
    return f("where", is_negative, f("neg", size), size)


def dequantized(s: Site, port: str, scale_port: str, blocks: tuple[int, ...]) -> SSAValue:
    """`blocks` has the sizes on the last axes. A lone size belongs to the axis on which the scales are fewer."""
    b, shape, scales = s.b, s.shape(port), s.shape(scale_port)
    if not len(blocks) <= len(shape) == len(scales):
        s.invalid(f"'{scale_port}' must have the rank of '{port}', and 'block_size' no more entries")
    sizes = {axis: size for axis, size in enumerate(blocks, len(shape) - len(blocks)) if size > 1}
    fewer = [axis for axis, (own, count) in enumerate(zip(shape, scales, strict=True)) if 1 < hint(count) < hint(own)]
    sizes = {fewer[0]: max(sizes.values())} if len(sizes) == len(fewer) == 1 else sizes
    for axis, (own, count) in enumerate(zip(shape, scales, strict=True)):
        if count != 1 and hint(count) * sizes.get(axis, 1) < hint(own):
            s.invalid(f"'{scale_port}' is {list(scales)}, too few for {list(shape)} in blocks of {list(blocks)}")
    places = {
        axis: b.pointwise(
            "floor_divide", b.iota(own, axis, len(shape)), sizes.get(axis, 1) if scales[axis] != 1 else own
        )
        for axis, own in enumerate(shape)
    }
    return b.pointwise(
        "mul", decoded(s, port), b.take(decoded(s, scale_port, max(sizes, default=len(shape) - 1)), places)
    )


@rule("BLOCK_SCALE_DEQUANTIZE")
def _dequantize(s: Site) -> SSAValue:
    blocks = s.attribute(
        "block_size",
        Kind[int | tuple[int, ...]](
            "a size or a list of sizes", lambda v: POSITIVE.accepts(v) or POSITIVE.tuple().accepts(v)
        ),
    )
    s.strides["Y"] = packed_strides(s.shape("X"), axis_order(tuple(s.scope.known[s.tensor("X")].stride)))
    return dequantized(s, "X", "scale", blocks if isinstance(blocks, tuple) else (blocks,))


def _resized(b: GraphBuilder, value: SSAValue, dim: Sizes) -> SSAValue:
    extra = tuple(wanted - own for wanted, own in zip(dim, tensor_of(value).shape, strict=True))
    return b.op(cudnn.PadOp, value, low=(0,) * len(dim), high=extra) if any(extra) else value


def _exponent_above(b: GraphBuilder, x: SSAValue) -> SSAValue:
    """Of the least power of two that is `x` or more. The logarithm may be off by one."""
    f = b.pointwise
    guess = f("maximum", f("ceil", f("log2", x)), -_E8M0_BIAS)
    exact = f(
        "where",
        f("ge", f("exp2", f("sub", guess, 1.0)), x),
        f("sub", guess, 1.0),
        f("add", guess, f("lt", f("exp2", guess), x), compute=F32),
    )
    return f("minimum", f("maximum", exact, -_E8M0_BIAS), _E8M0_BIAS)


def _nibbles(b: GraphBuilder, x: SSAValue, kind: data_type, fast: int) -> SSAValue:
    f = b.pointwise
    if kind is data_type.INT4:
        code = f("bitwise_and", b.cast(f("round", f("minimum", f("maximum", x, -8.0), 7.0)), I32), 15)
    else:
        size = f("minimum", f("abs", x), _NIBBLES[kind])
        steps = f("minimum", f("mul", size, 2.0), f("minimum", f("add", size, 2.0), f("add", f("mul", size, 0.5), 4.0)))
        code = b.cast(f("add", f("round", steps), f("mul", f("lt", x, 0.0), 8.0, compute=F32)), I32)
    low, high = (b.slice(code, fast, first, tensor_of(x).shape[fast] // 2, 2) for first in (0, 1))
    return f("add", low, f("mul", high, 16), into=U8)


def _stored(s: Site, port: str, value: SSAValue, order: tuple[int, ...], block_axis: int) -> SSAValue:
    """An output as the IR holds it. Scales may be declared larger than they need be, and are then padded."""
    b, tensor, own = s.b, s.output(port), tensor_of(value).shape
    kind, dim = s.scope.type_of(tensor), tuple(tensor.declared_dim)
    if tensor.reordering_type is tensor_reordering.F8_128x4 and not dim:
        dim = (
            *own[:-2],
            *(round_up(n, _TILE_COLUMNS if a == block_axis else _TILE_ROWS) for a, n in list(enumerate(own))[-2:]),
        )
    pads = port == "scale" and len(dim) == len(own) and all(hint(a) >= hint(n) for a, n in zip(dim, own, strict=True))
    value = _resized(b, value, dim) if pads else value
    dim = tensor_of(value).shape
    strides = s.strides[port] = tuple(tensor.declared_stride) or packed_strides(dim, order)
    if kind is None or not s.scope.is_encoded(tensor):
        return b.pointwise("cast", value)
    if tuple(tensor.declared_dim) not in ((), dim) or len(strides) != len(dim):
        s.invalid(f"the output '{port}' declares {tensor.declared_dim} and strides {list(strides)}, but is {list(dim)}")
    stored = storage(tensor, kind, dim, strides)
    s.scope.known[tensor] = Inferred([*map(hint, dim)], [*map(hint, strides)], kind)
    value = _nibbles(b, value, kind, _fast_axis(dim, strides)) if kind in _NIBBLES else value
    if tensor.reordering_type is tensor_reordering.F8_128x4:
        tiles, tile_order = _tiles(s, dim, block_axis)
        value = value if block_axis == len(dim) - 1 else b.transpose(value)
        value = b.reshape(b.permute(b.reshape(value, [tiles[axis] for axis in tile_order]), tile_order), stored.shape)
    return retype(b.pointwise("cast", value, into=stored.dtype), stored)


@rule("BLOCK_SCALE_QUANTIZE")
def _quantize(s: Site) -> dict[str, SSAValue]:
    """A block's scale is its largest size over the type's largest value, rounded up if scales are powers of two."""
    b, f, shape, size = s.b, s.b.pointwise, s.shape("X"), s.attribute("block_size", POSITIVE)
    axis = s.attribute("axis", INTEGER, -1)
    if not -len(shape) <= axis < len(shape):
        s.invalid(f"'axis' must lie within the rank, {len(shape)}")
    axis, kind, scale_kind = axis % len(shape), s.scope.type_of(s.output("Y")), s.scope.type_of(s.output("scale"))
    dtype = DTYPES.get(kind or data_type.NOT_SET)
    if kind not in _NIBBLES and not (dtype and dtype.bytes == 1 and dtype.kind != "bool"):
        s.invalid("the output 'Y' needs a data type of 8 or 4 bits")
    before, count, after = shape[:axis], round_up(shape[axis], size) // size, shape[axis + 1 :]
    blocks = b.reshape(
        _resized(b, b.cast(s.value("X"), F32), (*before, count * size, *after)), (*before, count, size, *after)
    )
    scale = f(
        "div",
        b.reduce("max", f("abs", blocks), [axis + 1]),
        saturation_range(dtype)[1] if dtype else _NIBBLES[kind or data_type.INT4],
    )
    if scale_kind is data_type.FP8_E8M0:
        exponent = _exponent_above(b, scale)
        scale, code = f("exp2", exponent), f("add", exponent, _E8M0_BIAS)
    else:
        scale = code = b.cast(b.cast(scale, DTYPES.get(scale_kind or data_type.FLOAT, F32)), F32)
    scaled = b.reshape(f("where", scale, f("div", blocks, scale), 0.0), (*before, count * size, *after))
    order = axis_order(s.layout("X"))
    order = (*(a for a in order if a != axis), axis) if s.attribute("transpose", FLAG, False) else order
    results = {"Y": b.slice(scaled, axis, 0, shape[axis]), "scale": b.reshape(code, (*before, count, *after))}
    return {port: _stored(s, port, value, order, axis) for port, value in results.items()}
