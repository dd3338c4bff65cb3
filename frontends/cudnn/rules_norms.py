"""Norms, and the pieces of batch norm that Frontend has as nodes of their own."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.cudnn.norms import implied_axes
from ...dialects.dtypes import F32, promote
from ...dialects.op import FLAG
from ...dialects.sizes import Sizes
from ...dialects.tensor import tensor_of
from ...passes.conventions import strides_by_channel
from .sites import Site, rule

_KINDS = {"LAYER_NORM": "layer", "RMS_NORM": "rms", "INSTANCE_NORM": "instance", "ADA_LAYER_NORM": "ada_layer"}
_FORWARD = _KINDS | {"BATCHNORM": "batch"}
_BACKWARD = {f"{tag}_BPROP": kind for tag, kind in _KINDS.items()} | {"DBN": "batch"}
_OPERANDS = {"SCALE": "scale", "BIAS": "bias", "MOMENTUM": "momentum"}
_OPERANDS |= {"PREV_RUNNING_MEAN": "running_mean", "PREV_RUNNING_VAR": "running_variance"}
_RESULTS = {"MEAN": "mean", "INV_VARIANCE": "inv_variance", "DSCALE": "d_scale", "DBIAS": "d_bias"}
_RESULTS |= {"NEXT_RUNNING_MEAN": "running_mean", "NEXT_RUNNING_VAR": "running_variance"}


def _reduced_axes(source: Sizes, statistics: Sizes) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(statistics[: len(source)]) if size == 1)


def _forward_axes(s: Site, kind: str, source: Sizes, scale: Sizes | None) -> tuple[int, ...]:
    """Declared statistics decide, and else the scale's shape does."""
    if kind in ("batch", "instance"):
        return implied_axes(kind, source, scale)
    for port in ("MEAN", "INV_VARIANCE"):
        if port in s.node.outputs and (declared := s.output(port).declared_dim):
            return _reduced_axes(source, tuple(declared))
    if s.attribute("adaptive", FLAG, False):
        is_sequence_first = len(source) == 3 and scale == (1, *source[1:])
        return (2,) if is_sequence_first else implied_axes("ada_layer", source, scale)
    return implied_axes(kind, source, scale)


def _results(
    s: Site, first: str, made: type[cudnn.NormalizationOp], operands: list[SSAValue], **arguments: object
) -> dict[str, SSAValue]:
    ports = [port for port in s.node.outputs if port in _RESULTS]
    op = s.b.make(made, operands, outputs=tuple(_RESULTS[port] for port in ports), **arguments)
    return dict(zip((first, *ports), op.results, strict=True))


@rule(" ".join(_FORWARD))
def _forward(s: Site) -> dict[str, SSAValue]:
    kind, source = _FORWARD[s.node.tag], s.shape("X")
    operands = [s.value("X"), s.value("EPSILON", len(source))]
    options = {name: s.optional(port, len(source)) for port, name in _OPERANDS.items()}
    if not options["running_mean"] and not options["running_variance"]:
        options["momentum"] = None
    scale = options["scale"]
    axes = _forward_axes(s, kind, source, tensor_of(scale).shape if scale else None)
    return _results(s, "Y", cudnn.NormalizeOp, operands, kind=kind, axes=axes, **options)


@rule(" ".join(_BACKWARD))
def _backward(s: Site) -> dict[str, SSAValue]:
    kind, source = _BACKWARD[s.node.tag], s.shape("X")
    s.unread.pop("EPSILON", None)  # it is part of the inverse variance
    inv_variance = s.value("INV_VARIANCE", len(source))
    operands = [s.value("DY"), s.value("X"), inv_variance]
    options = {"mean": s.optional("MEAN", len(source)), "scale": s.optional("SCALE", len(source))}
    axes = _reduced_axes(source, tensor_of(inv_variance).shape)
    return _results(s, "DX", cudnn.NormalizeBackwardOp, operands, kind=kind, axes=axes, **options)


def _wide(s: Site, ports: str, like: str) -> list[SSAValue]:
    """In f32 or more. Each must broadcast to the input `like`."""
    shape, values = s.shape(like), list[SSAValue]()
    for port in ports.split():
        value = s.value(port, len(shape))
        own = tensor_of(value)
        if own.rank != len(shape) or any(size not in (1, full) for size, full in zip(own.shape, shape, strict=True)):
            s.invalid(f"'{port}' is {own}, which does not broadcast to {list(shape)}")
        values.append(s.b.cast(value, promote(own.dtype, F32)))
    return values


@rule("BATCHNORM_INFERENCE")
def _inference(s: Site) -> SSAValue:
    f = s.b.pointwise
    x, mean, inv_variance, scale, bias = _wide(s, "X MEAN INV_VARIANCE SCALE BIAS", like="X")
    s.strides["Y"] = s.strides_like("X")
    return f("add", f("mul", f("sub", x, mean), f("mul", inv_variance, scale)), bias)


def _per_channel(s: Site, value: SSAValue) -> SSAValue:
    own = tensor_of(value)
    wide = promote(own.dtype, F32)
    value = value if own.dtype.kind == "float" else s.b.cast(value, wide)
    return s.b.reduce("sum", value, implied_axes("batch", own.shape, None), into=wide)


@rule("GENSTATS")
def _genstats(s: Site) -> dict[str, SSAValue]:
    x = s.value("X")
    total = _per_channel(s, x)
    squares = s.b.pointwise("mul", x, x, compute=tensor_of(total).dtype)
    return {"SUM": total, "SQ_SUM": _per_channel(s, squares)}


@rule("BN_FINALIZE")
def _finalize(s: Site) -> dict[str, SSAValue]:
    f = s.b.pointwise
    total, squares, scale, bias, epsilon, count = _wide(s, "SUM SQ_SUM SCALE BIAS EPSILON ACCUM_COUNT", like="SUM")
    mean = f("div", total, count)
    variance = f("relu", f("sub", f("div", squares, count), f("mul", mean, mean)))
    inv_variance = f("rsqrt", f("add", variance, epsilon))
    gain = f("mul", scale, inv_variance)
    shift = f("sub", bias, f("mul", mean, gain))
    results = {"MEAN": mean, "INV_VARIANCE": inv_variance, "EQ_SCALE": gain, "EQ_BIAS": shift}
    if "PREV_RUNNING_MEAN" in s.node.inputs:
        *before, momentum = _wide(s, "PREV_RUNNING_MEAN PREV_RUNNING_VAR MOMENTUM", like="SUM")
        unbiased = f("div", f("mul", variance, count), f("maximum", f("sub", count, 1.0), 1.0))
        for port, old, new in zip(("NEXT_RUNNING_MEAN", "NEXT_RUNNING_VAR"), before, (mean, unbiased), strict=True):
            results[port] = f("add", old, f("mul", f("sub", new, old), momentum))
    s.unread.pop("MOMENTUM", None)
    s.strides = dict.fromkeys(results, strides_by_channel(s.shape("SUM")))
    return results


@rule("DBN_WEIGHT")
def _weight_gradients(s: Site) -> dict[str, SSAValue]:
    """The gradient of `X` is then `EQ_SCALE_DY * DY + EQ_SCALE_X * X + EQ_BIAS`."""
    f, (batch, *others) = s.b.pointwise, s.shape("X")
    loss, x, scale, mean, inv_variance = _wide(s, "DY X SCALE MEAN INV_VARIANCE", like="X")
    normal = f("mul", f("sub", x, mean), inv_variance)
    d_bias, d_scale = _per_channel(s, loss), _per_channel(s, f("mul", loss, normal))
    gain = f("mul", scale, inv_variance)
    share = f("div", gain, -batch * math.prod(others[1:]))
    of_x = f("mul", f("mul", share, inv_variance), d_scale)
    shift = f("sub", f("mul", share, d_bias), f("mul", of_x, mean))
    return {"DSCALE": d_scale, "DBIAS": d_bias, "EQ_SCALE_DY": gain, "EQ_SCALE_X": of_x, "EQ_BIAS": shift}
