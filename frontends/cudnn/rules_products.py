"""Matmuls, convolutions and resampling."""

from typing import Any

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import F32, I32, I64, accumulator, promote
from ...dialects.op import NATURAL, POSITIVE
from ...dialects.sizes import Size, hint
from ...dialects.tensor import packed_strides, tensor_of
from ...passes.composites.products import expert_of_rows
from ...passes.conventions import strides_by_channel
from .sites import Site, rule


def _factors(s: Site, *ports: str) -> tuple[list[SSAValue], dict[str, Any]]:
    """In one dtype and rank, with the product's settings. As in Frontend, f32 may be rounded to TF32."""
    values = [s.value(port, max(len(s.shape(each)) for each in ports)) for port in ports]
    dtypes = [tensor_of(value).dtype for value in values]
    dtype = promote(*dtypes)
    values = values if all(each.is_float8 for each in dtypes) else [s.b.cast(value, dtype) for value in values]
    return values, {"tf32": dtype == F32, "into": promote(dtype, I32) if dtype.kind == "int" else None}


@rule("MATMUL")
def _matmul(s: Site) -> SSAValue:
    factors, settings = _factors(s, "A", "B")
    return s.b.op(cudnn.MatmulOp, *factors, **settings)


@rule("MATMUL_FP8")
def _matmul_float8(s: Site) -> dict[str, SSAValue]:
    b, value = s.b, s.b.op(cudnn.MatmulOp, *_factors(s, "A", "B")[0], into=F32)
    rank = tensor_of(value).rank
    for port in ("Descale_A", "Descale_B"):
        value = b.pointwise("mul", value, s.value(port, rank), compute=F32)
    largest = b.reduce("max", b.pointwise("abs", value), range(rank))
    return {"C": b.pointwise("mul", value, s.value("Scale_C", rank), compute=F32), "Amax_C": largest}


@rule("MOE_GROUPED_MATMUL")
def _grouped_matmul(s: Site) -> SSAValue:
    b, (factors, settings) = s.b, _factors(s, "Token", "Weight")
    routed = s.choice("mode", {"NONE": 0, "GATHER": 1, "SCATTER": 2, "COMBINE": 3}, "NONE")
    routing = {
        name: s.value(port, 3) for name, port in (("token_index", "TokenIndex"), ("token_ks", "TokenKs"))[:routed]
    }
    scores = s.value("TopKScores", 3) if routed == 3 else None
    top_k = hint(tensor_of(scores).shape[2]) if scores else s.attribute("top_k", POSITIVE) if routed == 2 else 1
    rows = b.op(
        cudnn.GroupedMatmulOp, *factors, s.value("FirstTokenOffset"), into=settings["into"], top_k=top_k, **routing
    )
    if scores:
        tokens, width = tensor_of(scores).shape[1], tensor_of(rows).shape[2]
        weighted = b.pointwise(
            "mul", b.reshape(rows, (tokens, top_k, width)), b.reshape(scores, (tokens, top_k, 1)), compute=F32
        )
        rows = b.pointwise("cast", b.reshape(b.reduce("sum", weighted, [1]), (1, tokens, width)))
    s.strides["Output"] = packed_strides(tensor_of(rows).shape)
    return rows


@rule("MOE_GROUPED_MATMUL_BWD")
def _grouped_weight_gradient(s: Site) -> SSAValue:
    """Every expert takes every row, with those of the others zeroed."""
    b, ((tokens, loss), settings), offsets = s.b, _factors(s, "Token", "DOutput"), s.value("FirstTokenOffset")
    experts = (s.output("DWeight").declared_dim or tensor_of(offsets).shape)[0]
    owned = b.pointwise("eq", expert_of_rows(b, offsets, tensor_of(tokens).shape[-2], experts), b.iota(experts, 0, 3))
    gradient = b.op(
        cudnn.MatmulOp,
        b.transpose(b.pointwise("where", owned, tokens, 0)),
        b.pointwise("where", owned, loss, 0),
        **settings,
    )
    s.strides["DWeight"] = packed_strides(tensor_of(gradient).shape, (0, 2, 1))
    return gradient


def _window(s: Site, rank: int) -> dict[str, Any]:
    zeros, ones = (0,) * (rank - 2), (1,) * (rank - 2)
    pads = {
        own: s.attribute(name, NATURAL.tuple(), zeros)
        for own, name in (("pad_low", "pre_padding"), ("pad_high", "post_padding"))
    }
    return pads | {name: s.attribute(name, POSITIVE.tuple(), ones) for name in ("stride", "dilation")}


def _as_correlation(s: Site, weights: SSAValue) -> SSAValue:
    flips = s.choice("math_mode", {"CONVOLUTION": True, "CROSS_CORRELATION": False}, "CROSS_CORRELATION")
    return s.b.flip(weights, range(2, tensor_of(weights).rank)) if flips else weights


def _groups(image: tuple[Size, ...], weights: tuple[Size, ...]) -> int:
    """A misfit is left for the op to name."""
    return max(hint(image[1]) // max(hint(weights[1]), 1), 1) if min(len(image), len(weights)) > 1 else 1


@rule("CONV_FPROP")
def _convolution(s: Site) -> SSAValue:
    (image, weights), settings = _factors(s, "X", "W")
    settings |= _window(s, tensor_of(image).rank) | {"groups": _groups(s.shape("X"), s.shape("W"))}
    return s.b.op(cudnn.ConvOp, image, _as_correlation(s, weights), **settings)


@rule("CONV_DGRAD")
def _data_gradient(s: Site) -> SSAValue:
    (loss, weights), settings = _factors(s, "DY", "W")
    window, shape = _window(s, tensor_of(loss).rank), tensor_of(weights).shape
    axes = zip(
        s.shape("DY")[2:],
        shape[2:],
        *(window[name] for name in ("stride", "dilation", "pad_low", "pad_high")),
        strict=False,
    )
    smallest = [
        (n - 1) * stride + (taps - 1) * dilation + 1 - low - high for n, taps, stride, dilation, low, high in axes
    ]
    dim = tuple(s.output("DX").declared_dim) or (*shape[:2], *smallest)
    return s.b.op(
        cudnn.ConvDataGradientOp,
        loss,
        _as_correlation(s, weights),
        size=dim[2:],
        groups=_groups(dim, shape),
        **settings,
        **window,
    )


@rule("CONV_WGRAD")
def _filter_gradient(s: Site) -> SSAValue:
    (factors, settings), dim = _factors(s, "X", "DY"), s.declared_dim("DW")
    settings |= _window(s, len(dim)) | {"size": dim[2:], "groups": _groups(s.shape("X"), dim)}
    s.strides["DW"] = strides_by_channel(dim)
    return _as_correlation(s, s.b.op(cudnn.ConvFilterGradientOp, *factors, **settings))


_POOLS = {"MAXPOOL": "max", "AVGPOOL_INCLUDE_PADDING": "average", "AVGPOOL_EXCLUDE_PADDING": "average_inside"}


@rule("RESAMPLE")
def _resample(s: Site) -> dict[str, SSAValue]:
    mode, image = s.choice("resample_mode", _POOLS | {"NEAREST": "nearest", "BILINEAR": "linear"}), s.value("X")
    if mode in ("nearest", "linear"):
        s.strides["Y"] = strides_by_channel(dim := s.declared_dim("Y"))
        for axis, size in zip(range(2, tensor_of(image).rank), dim[2:], strict=False):
            image = _interpolated(s, image, axis, size, mode)
        return {"Y": s.b.pointwise("cast", image)}
    window = _window(s, tensor_of(image).rank)
    fill = s.choice(
        "padding_mode",
        {name: name for name in ("ZERO_PAD", "NEG_INF_PAD", "EDGE_VAL_PAD")},
        "NEG_INF_PAD" if mode == "max" else "ZERO_PAD",
    )
    if any((*window["pad_low"], *window["pad_high"])):
        if mode == "average" and fill != "ZERO_PAD":
            s.unsupported(f"an average counts its padding as zeros, not as {fill}")
        if mode == "max" and fill == "ZERO_PAD":
            image = s.b.op(cudnn.PadOp, image, low=(0, 0, *window["pad_low"]), high=(0, 0, *window["pad_high"]))
            window |= dict.fromkeys(("pad_low", "pad_high"), (0,) * len(window["stride"]))
    return {"Y": s.b.op(cudnn.PoolOp, image, mode=mode, window=s.attribute("window", POSITIVE.tuple()), **window)}


def _interpolated(s: Site, image: SSAValue, axis: int, size: int, mode: str) -> SSAValue:
    """Pixels' centres are aligned, and their corners are not."""
    b, f, own = s.b, s.b.pointwise, tensor_of(image)
    old, position = hint(own.shape[axis]), b.iota(size, axis, own.rank)
    if mode == "nearest":
        return b.take(image, {axis: f("floor_divide", f("mul", position, old), max(size, 1))})
    wide = accumulator(promote(own.dtype, F32))
    centre = f("relu", f("sub", f("mul", f("add", position, 0.5, compute=wide), old / max(size, 1)), 0.5))
    before = b.cast(centre, I64)
    near, far = (b.cast(b.take(image, {axis: f("minimum", f("add", before, step), old - 1)}), wide) for step in (0, 1))
    return f("add", near, f("mul", f("sub", far, near), f("sub", centre, before, compute=wide)))
