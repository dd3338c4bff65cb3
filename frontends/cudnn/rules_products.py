"""Matmuls, convolutions and resampling."""

from typing import Any

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, F64, I32, I64, promote
from ...dialects.op import NATURAL, POSITIVE, one_of
from ...dialects.sizes import hint
from ...dialects.tensor import packed_strides, tensor_of
from ...passes.composites.products import expert_of_rows
from ...passes.conventions import strides_by_channel
from .enums import data_type
from .sites import Site, common_dtype, rule


def _factors(s: Site, *ports: str) -> tuple[list[SSAValue], dict[str, Any]]:
    """In one dtype and rank, with the product's settings. As in Frontend, f32 may be rounded to TF32."""
    rank = max(len(s.shape(port)) for port in ports)
    values = [s.value(port, rank) for port in ports]
    dtypes = [tensor_of(value).dtype for value in values]
    dtype = common_dtype(*dtypes)
    if not all(each.is_float8 for each in dtypes):
        values = [s.b.cast(value, dtype) for value in values]
    return values, {"tf32": dtype == F32, "into": promote(dtype, I32) if dtype.kind == "int" else None}


@rule("MATMUL")
def _matmul(s: Site) -> SSAValue:
    a, b = (s.scope.scaled_factors.get(s.tensor(port)) for port in "AB")
    if a and b and (a.axis, b.axis) == (2, 1) and a.atoms[0] == b.atoms[0]:
        scales = [s.b.reshape(factor.scales, factor.atoms) for factor in (a, b)]
        if tensor_of(scales[0]).dtype == tensor_of(scales[1]).dtype:
            return s.b.op(cudnn.ScaledMatmulOp, a.elements, b.elements, *scales)
    factors, settings = _factors(s, "A", "B")
    return s.b.op(cudnn.MatmulOp, *factors, fast_sums=_allows_fast_sums(s), **settings)


def _allows_fast_sums(s: Site) -> bool:
    return s.compute_type is data_type.FAST_FLOAT_FOR_FP8


@rule("MATMUL_FP8")
def _matmul_float8(s: Site) -> dict[str, SSAValue]:
    b, (factors, _) = s.b, _factors(s, "A", "B")
    value = b.op(cudnn.MatmulOp, *factors, fast_sums=_allows_fast_sums(s), into=F32)
    rank = tensor_of(value).rank
    for port in ("Descale_A", "Descale_B"):
        value = b.pointwise("mul", value, s.value(port, rank), compute=F32)
    largest = b.reduce("max", b.pointwise("abs", value), range(rank))
    return {"C": b.pointwise("mul", value, s.value("Scale_C", rank), compute=F32), "Amax_C": largest}


@rule("MOE_GROUPED_MATMUL")
def _grouped_matmul(s: Site) -> SSAValue:
    mode = s.attribute("mode", one_of(["NONE", "GATHER", "SCATTER", "COMBINE"]), "NONE")
    factors, settings = _factors(s, "Token", "Weight")
    arguments: dict[str, Any] = {"into": settings["into"]}
    if mode != "NONE":
        arguments["token_index"] = s.value("TokenIndex", 3)
    if mode == "SCATTER":
        arguments |= {"token_ks": s.value("TokenKs", 3), "top_k": s.attribute("top_k", POSITIVE)}
    scores = _scores(s) if mode == "COMBINE" else None
    if scores:
        wide = settings["into"] or promote(tensor_of(factors[0]).dtype, F32)
        arguments |= {"token_ks": s.value("TokenKs", 3), "top_k": tensor_of(scores).shape[2], "into": wide}
    rows = s.b.op(cudnn.GroupedMatmulOp, *factors, s.value("FirstTokenOffset"), **arguments)
    rows = _combined(s.b, rows, scores) if scores else rows
    s.strides["Output"] = packed_strides(tensor_of(rows).shape)
    return rows


def _scores(s: Site) -> SSAValue:
    shape, rows, top_k = s.shape("TopKScores"), s.shape("Token")[-2:][0], s.attribute("top_k", NATURAL, 0)
    if len(shape) != 3 or shape[0] != 1 or shape[1] * shape[2] != rows or top_k not in (0, shape[2]):
        s.invalid(f"'TopKScores' must be [1, tokens, top_k], with an entry for each of {rows} rows, not {list(shape)}")
    return s.value("TopKScores")


def _combined(b: GraphBuilder, rows: SSAValue, scores: SSAValue) -> SSAValue:
    """The weighted sum of each token's rows."""
    (_, tokens, top_k), own = tensor_of(scores).shape, tensor_of(rows)
    by_token = b.reshape(rows, (tokens, top_k, own.shape[2]))
    weighted = b.pointwise("mul", by_token, b.reshape(scores, (tokens, top_k, 1)), compute=promote(own.dtype, F32))
    return b.pointwise("cast", b.reshape(b.reduce("sum", weighted, [1]), (1, tokens, own.shape[2])))


@rule("MOE_GROUPED_MATMUL_BWD")
def _grouped_weight_gradient(s: Site) -> SSAValue:
    """Every expert takes every row, with those of the others zeroed."""
    b, (factors, settings), offsets = s.b, _factors(s, "Token", "DOutput"), s.value("FirstTokenOffset")
    tokens, loss, groups = (tensor_of(value) for value in (*factors, offsets))
    if tokens.rank != 3 or tokens.shape[0] != 1 or loss.shape[:2] != tokens.shape[:2]:
        s.invalid(f"takes 'Token' as [1, T, K] and 'DOutput' as [1, T, N], not {tokens} and {loss}")
    experts = (s.output("DWeight").declared_dim or s.shape("FirstTokenOffset"))[0]
    if groups.shape[1:] != (1, 1) or groups.dtype != I32 or experts < 1 or groups.shape[0] % experts:
        s.invalid(f"'FirstTokenOffset' must be i32[B * {experts}, 1, 1], not {groups}")
    is_own = b.pointwise("eq", expert_of_rows(b, offsets, tokens.shape[1], experts), b.iota(experts, 0, 3))
    own_tokens, own_loss = (
        b.pointwise("where", is_own, factor, 0, compute=tensor_of(factor).dtype) for factor in factors
    )
    gradient = b.op(cudnn.MatmulOp, b.transpose(own_tokens), own_loss, **settings)
    s.strides["DWeight"] = packed_strides(tensor_of(gradient).shape, (0, 2, 1))
    return gradient


def _window(s: Site, image: SSAValue) -> dict[str, Any]:
    axes = tensor_of(image).rank - 2
    if not 1 <= axes <= 3:
        s.invalid(f"needs an [N, C, ...] image with 1 to 3 spatial axes, not {tensor_of(image)}")
    zeros, ones = (0,) * axes, (1,) * axes
    window = {name: s.attribute(name, NATURAL.tuple(), zeros) for name in ("pre_padding", "post_padding")}
    window |= {name: s.attribute(name, POSITIVE.tuple(), ones) for name in ("stride", "dilation")}
    for name, values in window.items():
        if len(values) != axes:
            s.invalid(f"'{name}' needs {axes} entries, not {len(values)}")
    return {"pad_low": window.pop("pre_padding"), "pad_high": window.pop("post_padding"), **window}


def _is_mirrored(s: Site) -> bool:
    return s.choice("math_mode", {"CONVOLUTION": True, "CROSS_CORRELATION": False}, "CROSS_CORRELATION")


def _as_correlation(s: Site, weights: SSAValue) -> SSAValue:
    return s.b.flip(weights, range(2, tensor_of(weights).rank)) if _is_mirrored(s) else weights


def _groups(image_channels: int, filter_channels: int) -> int:
    """A misfit is left for the op to name."""
    return max(image_channels // max(filter_channels, 1), 1)


def _channels(value: SSAValue) -> int:
    return hint(tensor_of(value).shape[1])


def _image_dim(s: Site, port: str, like: SSAValue) -> tuple[int, ...]:
    dim, rank = s.declared_dim(port), tensor_of(like).rank
    return (
        dim if len(dim) == rank else s.invalid(f"the output '{port}' is declared as {list(dim)}, but has rank {rank}")
    )


@rule("CONV_FPROP")
def _convolution(s: Site) -> SSAValue:
    (image, weights), settings = _factors(s, "X", "W")
    settings |= _window(s, image) | {"groups": _groups(_channels(image), _channels(weights))}
    return s.b.op(cudnn.ConvOp, image, _as_correlation(s, weights), **settings)


def _smallest_image(loss: SSAValue, weights: SSAValue, window: dict[str, Any]) -> tuple[int, ...]:
    sizes: list[int] = []
    for axis, (count, taps) in enumerate(zip(tensor_of(loss).shape[2:], tensor_of(weights).shape[2:], strict=True)):
        reach = (count - 1) * window["stride"][axis] + (taps - 1) * window["dilation"][axis] + 1
        sizes.append(reach - window["pad_low"][axis] - window["pad_high"][axis])
    return tuple(sizes)


@rule("CONV_DGRAD")
def _data_gradient(s: Site) -> SSAValue:
    """Without declared dims there is one group."""
    (loss, weights), settings = _factors(s, "DY", "W")
    window = _window(s, loss)
    if s.output("DX").declared_dim:
        dim = _image_dim(s, "DX", loss)
        settings |= {"size": dim[2:], "groups": _groups(dim[1], _channels(weights))}
    else:
        settings["size"] = _smallest_image(loss, weights, window)
    return s.b.op(cudnn.ConvDataGradientOp, loss, _as_correlation(s, weights), **settings, **window)


@rule("CONV_WGRAD")
def _filter_gradient(s: Site) -> SSAValue:
    (image, loss), settings = _factors(s, "X", "DY")
    window, dim, dtype = _window(s, image), _image_dim(s, "DW", image), s.output_dtype("DW")
    settings |= {"size": dim[2:], "groups": _groups(_channels(image), dim[1])}
    if _is_mirrored(s) and not settings["into"]:  # the output's own conversion comes only after the flip
        settings["into"] = dtype if dtype and dtype.kind == "float" else F32
    s.strides["DW"] = strides_by_channel(dim)
    return _as_correlation(s, s.b.op(cudnn.ConvFilterGradientOp, image, loss, **settings, **window))


_POOLS = {"MAXPOOL": "max", "AVGPOOL_INCLUDE_PADDING": "average", "AVGPOOL_EXCLUDE_PADDING": "average_inside"}
_OWN_PADDING = {"max": "NEG_INF_PAD", "average": "ZERO_PAD"}


@rule("RESAMPLE")
def _resample(s: Site) -> dict[str, SSAValue]:
    mode, image = s.attribute("resample_mode", one_of([*_POOLS, "NEAREST", "BILINEAR"])), s.value("X")
    if mode in _POOLS:
        return {"Y": _pooled(s, image, _POOLS[mode])}
    dim = _image_dim(s, "Y", image)
    s.strides["Y"] = strides_by_channel(dim)
    for axis in range(2, len(dim)):
        image = (_nearest if mode == "NEAREST" else _interpolated)(s.b, image, axis, dim[axis])
    return {"Y": s.b.pointwise("cast", image)}


def _pooled(s: Site, image: SSAValue, mode: str) -> SSAValue:
    window, own, wanted = _window(s, image), tensor_of(image).dtype, s.output_dtype("Y")
    if own.kind != "float":
        image = s.b.cast(image, F32 if own.bytes < 4 else F64)
    elif mode != "max" and wanted and wanted.bytes > own.bytes:  # a pool rounds to its image's dtype
        image = s.b.cast(image, promote(own, wanted) if wanted.kind == "float" else F32)
    usual = _OWN_PADDING.get(mode, "ZERO_PAD")
    fill = s.attribute("padding_mode", one_of(["ZERO_PAD", "NEG_INF_PAD", "EDGE_VAL_PAD"]), usual)
    low, high = (0, 0, *window["pad_low"]), (0, 0, *window["pad_high"])
    if mode in _OWN_PADDING and fill != usual and any(low + high):
        if fill == "NEG_INF_PAD":
            s.unsupported("an average cannot count its padding as NEG_INF_PAD; use ZERO_PAD or EDGE_VAL_PAD")
        image = (
            s.b.op(cudnn.PadOp, image, low=low, high=high) if fill == "ZERO_PAD" else _with_edges(s.b, image, low, high)
        )
        window |= dict.fromkeys(("pad_low", "pad_high"), (0,) * len(window["stride"]))
    pooled = s.b.op(cudnn.PoolOp, image, mode=mode, window=s.attribute("window", POSITIVE.tuple()), **window)
    s.strides["Y"] = strides_by_channel(tensor_of(pooled).shape)
    return pooled


def _with_edges(b: GraphBuilder, image: SSAValue, low: tuple[int, ...], high: tuple[int, ...]) -> SSAValue:
    """Pads by repeating the first and the last pixel."""
    f, shape, places = b.pointwise, tensor_of(image).shape, dict[int, SSAValue]()
    for axis in range(2, len(shape)):
        position = f("sub", b.iota(low[axis] + shape[axis] + high[axis], axis, len(shape)), low[axis])
        places[axis] = f("minimum", f("maximum", position, 0), shape[axis] - 1)
    return b.take(image, places)


def _nearest(b: GraphBuilder, image: SSAValue, axis: int, size: int) -> SSAValue:
    """The pixel under the new one's first corner."""
    own = tensor_of(image)
    scaled = b.pointwise("mul", b.iota(size, axis, own.rank), own.shape[axis])
    return b.take(image, {axis: b.pointwise("floor_divide", scaled, max(size, 1))})


def _interpolated(b: GraphBuilder, image: SSAValue, axis: int, size: int) -> SSAValue:
    """Linearly between the centres of the pixels, with the edges of the two images aligned."""
    f, own = b.pointwise, tensor_of(image)
    old, wide = hint(own.shape[axis]), promote(own.dtype, F32)
    centre = f("add", b.iota(size, axis, own.rank), 0.5, compute=wide)
    place = f("relu", f("sub", f("mul", centre, old / max(size, 1)), 0.5))
    before = b.cast(place, I64)
    near, far = (b.cast(b.take(image, {axis: f("minimum", f("add", before, step), old - 1)}), wide) for step in (0, 1))
    return f("add", near, f("mul", f("sub", far, near), f("sub", place, before, compute=wide)))
