"""What each of cuDNN's operations computes, in f64."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...dialects.cudnn.norms import implied_axes
from .bodies import grid


@dataclass(frozen=True)
class Operation:
    settings: Mapping[str, Any]
    shapes: Mapping[str, list[int]]
    strides: Mapping[str, list[int]]
    """Of each port that is given."""
    read: Callable[[str], Tensor]
    is_attention: bool
    earlier: list[str]
    """The pointwise modes behind its first operand, the last one first."""

    def optional(self, port: str, default: float) -> Tensor:
        return self.read(port) if port in self.shapes else torch.tensor(default, dtype=torch.float64)


def _relu(settings: Mapping[str, Any], x: Tensor) -> Tensor:
    lower, upper = settings.get("RELU_LOWER_CLIP", 0.0), settings.get("RELU_UPPER_CLIP")
    slope = settings.get("RELU_LOWER_CLIP_SLOPE")
    y = torch.where(x <= lower, lower + slope * (x - lower) if slope else lower, x)
    return y if upper is None else torch.where(x >= upper, upper, y)


_ACTIVATIONS: dict[str, Callable[[Mapping[str, Any], Tensor], Tensor]] = {
    "RELU": _relu,
    "ELU": lambda settings, x: F.elu(x, settings.get("ELU_ALPHA", 1.0)),
    "SOFTPLUS": lambda settings, x: F.softplus(x, settings.get("SOFTPLUS_BETA", 1.0)),
    "SWISH": lambda settings, x: x * torch.sigmoid(settings.get("SWISH_BETA", 1.0) * x),
    "TANH": lambda _, x: x.tanh(),
    "SIGMOID": lambda _, x: x.sigmoid(),
    "GELU": lambda _, x: F.gelu(x),
    "GELU_APPROX_TANH": lambda _, x: F.gelu(x, approximate="tanh"),
}
_RENAMED: dict[str, Callable[..., Tensor]] = {
    **{"MAX": torch.fmax, "MIN": torch.fmin, "MOD": torch.fmod, "IDENTITY": torch.clone, "CMP_NEQ": torch.ne},
    "BINARY_SELECT": lambda chosen, other, mask: torch.where(mask.bool(), chosen, other),
}


def _pointwise(op: Operation) -> dict[str, Tensor]:
    mode, operands = op.settings["MODE"], [op.read(port) for port in ("XDESC", "BDESC", "TDESC") if port in op.shapes]
    if op.settings["MATH_PREC"] in ("INT32", "INT64"):
        operands[:2] = [operand.trunc() for operand in operands[:2]]
    if mode.endswith(("_FWD", "_BWD")):
        activation = partial(_ACTIVATIONS[mode[:-4]], op.settings)
        if mode.endswith("_FWD"):
            return {"YDESC": activation(*operands)}
        with torch.enable_grad():
            x = operands[0].clone().requires_grad_()
            (derivative,) = torch.autograd.grad(activation(x).sum(), x)
        gradient = op.read("DYDESC") * derivative
        return {"DXDESC": gradient.where(derivative != 0, 0) if mode == "RELU_BWD" else gradient}
    if mode == "GEN_INDEX":
        return {"YDESC": grid(*operands[0].shape)[op.settings["AXIS"]]}
    outcome = (_RENAMED.get(mode) or getattr(torch, mode.removeprefix("CMP_").lower()))(*operands)
    if op.is_attention and mode in ("SUB", "DIV"):  # a row that sees no key gets weights of zero
        unseen = -math.inf if mode == "SUB" else 0.0
        outcome = outcome.masked_fill(operands[0] == unseen, unseen)
    return {"YDESC": outcome}


def _reduction(op: Operation) -> dict[str, Tensor]:
    x, shape, operator = op.read("XDESC"), op.shapes["YDESC"], op.settings["OPERATOR"]
    reduce = {"ADD": torch.sum, "MUL": torch.prod, "AVG": torch.mean, "MIN": torch.amin}.get(operator, torch.amax)
    x = x.abs() if operator == "AMAX" else x
    for axis, size in enumerate(shape):
        x = reduce(x.unflatten(axis, (size, -1)), axis + 1)
    is_sink_gradient = op.is_attention and op.earlier[:2] == ["MUL", "EXP"] and operator == "ADD"
    return {"YDESC": -x if is_sink_gradient else x}


def _within(x: Tensor, axis: int, lengths: Tensor, fill: float = 0.0) -> Tensor:
    return x.where(grid(*x.shape)[axis] < lengths, fill)


def _shared(x: Tensor, heads: int) -> Tensor:
    return x.repeat_interleave(heads // x.shape[1], 1)


def _matmul(op: Operation) -> dict[str, Tensor]:
    m, n, k = (op.optional(f"GEMM_{axis}_OVERRIDE_DESC", math.inf) for axis in "MNK")
    a, b = _within(_within(op.read("ADESC"), -2, m), -1, k), _within(_within(op.read("BDESC"), -2, k), -1, n)
    return {"CDESC": a @ (_shared(b, a.shape[1]) if op.is_attention and a.dim() == 4 else b)}


def _padded(x: Tensor, settings: Mapping[str, Any], value: float = 0.0) -> Tensor:
    pairs = list(zip(settings["PRE_PADDINGS"], settings["POST_PADDINGS"], strict=True))
    return F.pad(x, [amount for pair in reversed(pairs) for amount in pair], value=value)


def _convolution(op: Operation) -> dict[str, Tensor]:
    def convolve(x: Tensor, w: Tensor) -> Tensor:
        zeros, settings = [0] * (x.dim() - 2), op.settings
        stride, dilation, groups = settings["FILTER_STRIDES"], settings["DILATIONS"], x.shape[1] // w.shape[1]
        return torch.convolution(_padded(x, settings), w, None, stride, zeros, dilation, False, zeros, groups)

    if "Y" in op.shapes:
        return {"Y": convolve(op.read("X"), op.read("W"))}
    port = "DX" if "DX" in op.shapes else "DW"
    with torch.enable_grad():
        unknown = torch.zeros(op.shapes[port], dtype=torch.float64, requires_grad=True)
        y = convolve(unknown, op.read("W")) if port == "DX" else convolve(op.read("X"), unknown)
        return {port: torch.autograd.grad(y, unknown, op.read("DY"))[0]}


def _resample(op: Operation) -> dict[str, Tensor]:
    x, settings = op.read("XDESC"), op.settings

    def pool(kind: str, image: Tensor, fill: float = 0.0) -> Tensor:
        function = getattr(F, f"{kind}_pool{x.dim() - 2}d")
        return function(_padded(image, settings, fill), settings["WINDOW_DIMS"], settings["STRIDES"])

    if settings["MODE"] == "MAXPOOL":
        return {"YDESC": pool("max", x, -math.inf)}
    return {"YDESC": pool("avg", x) / (pool("avg", torch.ones_like(x)) if "EXCLUDE" in settings["MODE"] else 1)}


def _norm_axes(op: Operation) -> tuple[int, ...]:
    kind, scale = op.settings["MODE"].removesuffix("_NORM").lower(), op.shapes.get("SCALE_DESC")
    return implied_axes(kind, tuple(op.shapes["XDESC"]), tuple(scale) if scale else None)


def _norm(op: Operation) -> dict[str, Tensor]:
    x, axes, share = op.read("XDESC"), _norm_axes(op), op.optional("EXP_AVG_FACTOR_DESC", 0)
    mean = x.mean(axes, keepdim=True) * (op.settings["MODE"] != "RMS_NORM")
    variance, count = (x - mean).square().mean(axes, keepdim=True), x.numel() // mean.numel()
    inverse, unbiased = (variance + op.read("EPSILON_DESC")).rsqrt(), variance * count / max(count - 1, 1)
    return {
        "YDESC": (x - mean) * inverse * op.optional("SCALE_DESC", 1) + op.optional("BIAS_DESC", 0),
        "MEAN_DESC": mean,
        "INV_VARIANCE_DESC": inverse,
        "OUTPUT_RUNNING_MEAN_DESC": op.optional("INPUT_RUNNING_MEAN_DESC", 0).lerp(mean, share),
        "OUTPUT_RUNNING_VAR_DESC": op.optional("INPUT_RUNNING_VAR_DESC", 0).lerp(unbiased, share),
    }


def _norm_backward(op: Operation) -> dict[str, Tensor]:
    loss, inverse, scale = op.read("DYDESC"), op.read("INV_VARIANCE_DESC"), op.optional("SCALE_DESC", 1)
    normal = (op.read("XDESC") - op.optional("MEAN_DESC", 0)) * inverse
    mean = partial(torch.mean, dim=_norm_axes(op), keepdim=True)
    inner = loss * scale - normal * mean(loss * scale * normal) - mean(loss * scale) * ("MEAN_DESC" in op.shapes)
    return {
        "DXDESC": inner * inverse,
        "DSCALE_DESC": (loss * normal).sum_to_size(scale.shape),
        "DBIAS_DESC": loss.sum_to_size(scale.shape),
    }


def _grouped_matmul(op: Operation) -> dict[str, Tensor]:
    tokens, weights, mode = op.read("TOKEN_DESC")[0], op.read("WEIGHT_DESC"), op.settings["MODE"]
    index, ks = (op.optional(port, 0).long().flatten() for port in ("TOKEN_INDEX_DESC", "TOKEN_KS_DESC"))
    offsets = op.read("FIRST_TOKEN_OFFSET_DESC").long().flatten()
    groups = (tokens[index] if mode == "GATHER" else tokens).tensor_split(offsets[1:])
    rows = torch.cat([group @ weights[number % len(weights)] for number, group in enumerate(groups)])
    if mode == "SCATTER":
        rows = rows.index_put((index * op.settings["TOP_K"] + ks,), rows)
    return {"OUTPUT_DESC": rows[None]}


def _out_of_pages(pool: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    pages = _within(table, 2, lengths / pool.shape[2]).long()[:, 0, :, 0]
    return _within(pool[pages].transpose(1, 2).flatten(2, 3), 2, lengths)


def _paged_load(op: Operation) -> dict[str, Tensor]:
    rows, shape = (
        _out_of_pages(*map(op.read, ("CONTAINER_DESC", "PAGE_TABLE_DESC", "SEQUENCE_DESC"))),
        op.shapes["YDESC"],
    )
    return {"YDESC": rows[:, :, : shape[3]].mT if op.strides["YDESC"][3] != 1 else rows[:, :, : shape[2]]}


def _attention(op: Operation) -> dict[str, Tensor]:
    queries, keys = (op.optional(port, math.inf) for port in ("SEQ_LEN_QDESC", "SEQ_LEN_KVDESC"))
    q, (k, v) = (
        op.read("QDESC"),
        (
            _out_of_pages(op.read(f"{x}DESC"), op.read(table), keys)
            if (table := f"PAGE_TABLE_{x}DESC") in op.shapes
            else _within(op.read(f"{x}DESC"), 2, keys)
            for x in "KV"
        ),
    )
    k, v = (_shared(x[:, :, : min(k.shape[2], v.shape[2])], q.shape[1]) for x in (k, v))
    scores = _within(_within(q @ k.mT * op.read("SCALEDESC"), 2, queries, -math.inf), 3, keys, -math.inf)
    if "BLOCK_MASK_DESC" in op.shapes:
        row, column = (position // 128 for position in grid(*scores.shape[2:]))
        scores = scores.where(
            op.read("BLOCK_MASK_DESC").long()[:, :, row, column // 8] >> column % 8 & 1 == 1, -math.inf
        )
    return {"ODESC": torch.ops.aten._safe_softmax(scores, -1) @ v, "STATSDESC": scores.logsumexp(-1, keepdim=True)}


def _random_mask(op: Operation) -> dict[str, Tensor]:
    """Only cuDNN knows its own bits. These follow the seed and the offset as those do."""
    generator = torch.Generator().manual_seed(hash((int(op.read("SEED")), int(op.read("OFFSET_DESC")))))
    return {"YDESC": torch.rand(op.shapes["YDESC"], generator=generator) < op.settings["BERNOULLI_DIST_PROBABILITY"]}


OPERATIONS: dict[str, Callable[[Operation], dict[str, Tensor]]] = {
    "POINTWISE": _pointwise,
    "REDUCTION": _reduction,
    "MATMUL": _matmul,
    **dict.fromkeys(("CONVOLUTION_FORWARD", "CONVOLUTION_BACKWARD_DATA", "CONVOLUTION_BACKWARD_FILTER"), _convolution),
    "RESAMPLE_FWD": _resample,
    "NORM_FORWARD": _norm,
    "NORM_BACKWARD": _norm_backward,
    "MOE_GROUPED_MATMUL": _grouped_matmul,
    "PAGED_CACHE_LOAD": _paged_load,
    "SDPA_FWD": _attention,
    "RNG": _random_mask,
    "RESHAPE": lambda op: {"YDESC": op.read("XDESC").mT},
}
"""Each gives every output that it can. We reshape only to transpose."""
