"""The graphs that the support matrix asks about: one of a model's size for each of the graph API's operations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .cudnn import Tensor, data_type, norm_forward_phase, pygraph, reduction_mode, resample_mode, rng_distribution

FLOATS = (data_type.BFLOAT16, data_type.HALF, data_type.FLOAT, data_type.DOUBLE)
FLOAT8 = (data_type.FP8_E4M3,)
NUMBERS = (*FLOATS, *FLOAT8, data_type.INT8)

_MATRIX, _IMAGE, _FILTER, _HEADS = [1, 4096, 4096], [32, 64, 56, 56], [64, 64, 3, 3], [4, 16, 1024, 128]
_TOKENS, _PER_FEATURE, _PER_TOKEN = [8, 512, 4096], [1, 1, 4096], [8, 512, 1]
_PER_CHANNEL, _PER_INSTANCE, _PER_QUERY = [1, 64, 1, 1], [32, 64, 1, 1], [4, 16, 1024, 1]
_WINDOW: dict[str, Any] = {"padding": [1, 1], "stride": [1, 1], "dilation": [1, 1]}
_TRAINING = norm_forward_phase.TRAINING


class Sample(NamedTuple):
    builder: str
    dtypes: Sequence[data_type]
    """Each is tried as the graph's `io_data_type`."""
    build: Callable[[pygraph], Any]
    variant: str = ""


def _f32(g: pygraph, dim: list[int], count: int = 1) -> list[Tensor]:
    return [g.tensor(dim, data_type=data_type.FLOAT) for _ in range(count)]


def _i32(g: pygraph, count: int) -> Tensor:
    return g.tensor([count, 1, 1], data_type=data_type.INT32)


def _seed(g: pygraph) -> Tensor:
    return g.tensor([1], data_type=data_type.INT64)


def _sum(g: pygraph, product: Tensor) -> Tensor:
    wide = {data_type.INT8: data_type.INT32, data_type.FP8_E4M3: data_type.FLOAT}
    return product.set_data_type(wide.get(g.description.io_data_type or data_type.NOT_SET))


def _norms(name: str, source: list[int], scale: list[int], statistics: list[int]) -> list[Sample]:
    def forward(g: pygraph) -> Any:
        operands = {"input": g.tensor(source), "scale": g.tensor(scale), "bias": g.tensor(scale)}
        phase = {} if name == "batchnorm" else {"norm_forward_phase": _TRAINING}
        return getattr(g, name)(**operands, epsilon=_f32(g, [1])[0], **phase)

    def backward(g: pygraph) -> Any:
        saved = _f32(g, statistics, 1 if name == "rmsnorm" else 2)
        return getattr(g, f"{name}_backward")(g.tensor(source), g.tensor(source), g.tensor(scale), *saved)

    return [Sample(name, FLOATS, forward), Sample(f"{name}_backward", FLOATS, backward)]


def _attention(
    builder: str, variant: str = "", dim: list[int] = _HEADS, more: Callable[[pygraph], dict[str, Any]] = lambda g: {}
) -> Sample:
    is_backward, is_float8 = builder.endswith("backward"), "fp8" in builder

    def build(g: pygraph) -> Any:
        operands = [g.tensor(dim) for _ in range(5 if is_backward else 3)]
        operands += _f32(g, _PER_QUERY, is_backward) + _f32(g, [1], is_float8 * (12 if is_backward else 6))
        if variant == "ragged":
            operands[0].set_ragged_offset(_i32(g, dim[0] + 1))
        return getattr(g, builder)(*operands, use_causal_mask=True, **more(g))

    return Sample(builder, FLOAT8 if is_float8 else FLOATS, build, variant)


def _lengths(g: pygraph) -> dict[str, Any]:
    return {"use_padding_mask": True, "seq_len_q": _i32(g, _HEADS[0]), "seq_len_kv": _i32(g, _HEADS[0])}


def _pages(g: pygraph) -> dict[str, Any]:
    table = g.tensor([_HEADS[0], 1, 1, 1], data_type=data_type.INT32)
    return _lengths(g) | {"paged_attention_k_table": table, "paged_attention_v_table": table}


def _block_scaled(g: pygraph, count: int) -> tuple[list[Any], list[Any]]:
    scales = [g.tensor([*_HEADS[:3], _HEADS[3] // 32], data_type=data_type.FP8_E8M0) for _ in range(count)]
    return [g.tensor(_HEADS) for _ in range(count)], scales


def _mxfp8(g: pygraph) -> Any:
    elements, scales = _block_scaled(g, 3)
    o, _, _ = g.sdpa_mxfp8(*elements, *scales)
    return o.set_data_type(data_type.BFLOAT16)


def _mxfp8_backward(g: pygraph) -> Any:
    (elements, scales), wide = _block_scaled(g, 7), g.tensor(_HEADS, data_type=data_type.BFLOAT16)
    operands: list[Any] = [*elements[:5], wide, wide, *elements[5:], *_f32(g, _PER_QUERY), *scales]
    return [gradient.set_data_type(data_type.BFLOAT16) for gradient in g.sdpa_mxfp8_backward(*operands)[:3]]


def _quantize(g: pygraph) -> Any:
    elements, scales = g.block_scale_quantize(g.tensor(_MATRIX), block_size=32)
    return [elements.set_data_type(data_type.FP8_E4M3), scales.set_data_type(data_type.FP8_E8M0)]


def _dequantize(g: pygraph) -> Any:
    scales = g.tensor([*_MATRIX[:2], _MATRIX[2] // 32], data_type=data_type.FP8_E8M0)
    return g.block_scale_dequantize(g.tensor(_MATRIX), scales, 32).set_data_type(data_type.FLOAT)


SAMPLES = [
    Sample("matmul", NUMBERS, lambda g: _sum(g, g.matmul(g.tensor(_MATRIX), g.tensor(_MATRIX)))),
    Sample(
        "moe_grouped_matmul",
        FLOATS,
        lambda g: g.moe_grouped_matmul(g.tensor(_MATRIX), g.tensor([8, 4096, 1024]), _i32(g, 8)),
    ),
    Sample(
        "moe_grouped_matmul_bwd",
        FLOATS,
        lambda g: g.moe_grouped_matmul_bwd(g.tensor(_MATRIX), g.tensor(_MATRIX), _i32(g, 8)),
    ),
    Sample("conv_fprop", NUMBERS, lambda g: _sum(g, g.conv_fprop(g.tensor(_IMAGE), g.tensor(_FILTER), **_WINDOW))),
    Sample("conv_dgrad", FLOATS, lambda g: g.conv_dgrad(g.tensor(_IMAGE), g.tensor(_FILTER), **_WINDOW)),
    Sample(
        "conv_wgrad", FLOATS, lambda g: g.conv_wgrad(g.tensor(_IMAGE), g.tensor(_IMAGE), **_WINDOW, out_dims=_FILTER)
    ),
    Sample("resample", FLOATS, lambda g: g.resample(g.tensor(_IMAGE), resample_mode.MAXPOOL, [3, 3], [2, 2])),
    Sample("resample", FLOATS, lambda g: g.resample(g.tensor(_IMAGE), resample_mode.MAXPOOL, [7, 7], [7, 7]), "7x7"),
    *(
        sample
        for builder in ("sdpa", "sdpa_backward")
        for sample in (
            _attention(builder),
            _attention(builder, "head dim 256", [*_HEADS[:3], 256]),
            _attention(builder, "ragged", more=_lengths),
            _attention(builder, "dropout", more=lambda g: {"dropout": (0.1, _seed(g), _seed(g))}),
        )
    ),
    _attention("sdpa", "paged", more=_pages),
    _attention("sdpa_fp8"),
    _attention("sdpa_fp8_backward"),
    Sample("sdpa_mxfp8", FLOAT8, _mxfp8),
    Sample("sdpa_mxfp8_backward", FLOAT8, _mxfp8_backward),
    *_norms("layernorm", _TOKENS, _PER_FEATURE, _PER_TOKEN),
    *_norms("adalayernorm", _TOKENS, [_TOKENS[0], *_PER_FEATURE[1:]], _PER_TOKEN),
    *_norms("rmsnorm", _TOKENS, _PER_FEATURE, _PER_TOKEN),
    *_norms("batchnorm", _IMAGE, _PER_CHANNEL, _PER_CHANNEL),
    *_norms("instancenorm", _IMAGE, _PER_CHANNEL, _PER_INSTANCE),
    Sample("genstats", FLOATS, lambda g: g.genstats(g.tensor(_IMAGE))),
    Sample(
        "reduction", NUMBERS, lambda g: g.reduction(g.tensor(_TOKENS), mode=reduction_mode.ADD, out_dims=_PER_TOKEN)
    ),
    Sample("add", NUMBERS, lambda g: g.add(g.tensor(_TOKENS), g.tensor(_PER_FEATURE)), "and all pointwise modes"),
    Sample("reshape", NUMBERS, lambda g: g.reshape(g.tensor(_TOKENS), out_dims=_MATRIX)),
    Sample("slice", NUMBERS, lambda g: g.slice(g.tensor(_TOKENS), [slice(0, 4)])),
    Sample("transpose", NUMBERS, lambda g: g.transpose(g.tensor(_TOKENS), [1, 0, 2])),
    Sample("concatenate", NUMBERS, lambda g: g.concatenate(0, inputs=[g.tensor(_TOKENS), g.tensor(_TOKENS)])),
    Sample("batchnorm_inference", FLOATS, lambda g: g.batchnorm_inference(g.tensor(_IMAGE), *_f32(g, _PER_CHANNEL, 4))),
    Sample("rope", FLOATS, lambda g: g.rope(g.tensor(_HEADS), _f32(g, [1024, 1, 1, 128])[0])),
    Sample("rope_backward", FLOATS, lambda g: g.rope_backward(g.tensor(_HEADS), _f32(g, [1024, 1, 1, 128])[0])),
    Sample("rng", FLOATS, lambda g: g.rng(_seed(g), _seed(g), _TOKENS, rng_distribution.UNIFORM)),
    Sample("block_scale_quantize", FLOATS, _quantize),
    Sample("block_scale_dequantize", (*FLOAT8, data_type.FP4_E2M1), _dequantize),
]
