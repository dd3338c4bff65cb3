"""`pygraph`'s attention. The builders spell things differently, and make the same ports and attributes."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from . import enums
from .data_types import as_data_type
from .description import Tensor
from .nodes import NodeBuilder, Operand, outputs_of

Alignment = enums.diagonal_alignment | None
Implementation = enums.attention_implementation | None
Callback = Callable[[Any, Tensor], Tensor] | None

_INPUTS = {
    **{
        "q": "Q",
        "k": "K",
        "v": "V",
        "o": "O",
        "dO": "dO",
        "stats": "Stats",
        "bias": "Bias",
        "sink_token": "SINK_TOKEN",
    },
    **{"q_T": "Q_T", "k_T": "K_T", "o_f16": "O", "dO_f16": "dO_f16", "dO_T": "dO_T"},
    **{"descale_q_T": "Descale_Q_T", "descale_k_T": "Descale_K_T", "descale_dO_T": "Descale_dO_T"},
    **{
        "block_mask": "Block_mask",
        "paged_attention_k_table": "Page_table_K",
        "paged_attention_v_table": "Page_table_V",
    },
    **{name: name.upper() for name in ("seq_len_q", "seq_len_kv", "cu_seq_len_q", "cu_seq_len_kv")},
    **{
        f"descale_{own.lower() if len(own) == 1 else own}": f"Descale_{own}"
        for own in ("Q", "K", "V", "S", "O", "dO", "dP")
    },
    **{f"scale_{own.lower() if len(own) == 1 else own}": f"Scale_{own}" for own in ("S", "O", "dQ", "dK", "dV", "dP")},
}
_GIVEN_OUTPUTS = {
    "rng_dump": "RNG_DUMP",
    "score_max": "Max",
    "score_sum_exp": "Sum_exp",
    "dBias": "dBias",
    "dSink_token": "DSINK_TOKEN",
}
_ATTRIBUTES = {
    "use_alibi_mask": "alibi_mask",
    "use_padding_mask": "padding_mask",
    "paged_attention_max_seq_len_kv": "max_seq_len_kv",
    "use_deterministic_algorithm": "is_deterministic_algorithm",
    **{
        name: name
        for name in ("max_total_seq_len_q", "max_total_seq_len_kv", "implementation", "stats_use_log2", "unfuse_fma")
    },
}
_MODIFIERS = {"score_mod": "score_mod", "fn": "score_mod", "score_mod_bprop": "score_mod_bprop"}


def _agreed(what: str, *spellings: Any) -> Any:
    values = {spelling for spelling in spellings if spelling is not None}
    if len(values) > 1:
        raise ValueError(f"the arguments give two values for {what}: {' and '.join(sorted(map(str, values)))}")
    return next(iter(values), None)


def _band(given: dict[str, Any]) -> dict[str, Any]:
    top, bottom = given["use_causal_mask"], given["use_causal_mask_bottom_right"]
    if top and bottom:
        raise ValueError("use_causal_mask and use_causal_mask_bottom_right exclude each other")
    if top and given["diagonal_alignment"] is enums.diagonal_alignment.BOTTOM_RIGHT:
        raise RuntimeError("use_causal_mask aligns at the top left; use use_causal_mask_bottom_right instead")
    lefts = (
        given.get(name)
        for name in ("sliding_window_length", "sliding_window", "diagonal_band_left_bound", "left_bound")
    )
    rights = (given.get("diagonal_band_right_bound"), given.get("right_bound"), 0 if top or bottom else None)
    return {
        "left_bound": _agreed("the left bound", *lefts),
        "right_bound": _agreed("the right bound", *rights),
        "diagonal_alignment": "TOP_LEFT" if top else "BOTTOM_RIGHT" if bottom else given["diagonal_alignment"],
    }


def _dropout(given: Sequence[Any] | None) -> tuple[dict[str, Operand], float | None]:
    match given:
        case None:
            return {}, None
        case [Real() as probability, seed, offset]:
            return {"Seed": seed, "Offset": offset}, float(probability)
        case [_, _] | [_, _, _]:
            return dict(zip(("Dropout_mask", "Dropout_scale", "Dropout_scale_inv"), given, strict=False)), None
        case _:
            raise ValueError(
                "dropout is (probability, seed, offset), or (mask, scale) with the inverse scale for backward"
            )


class AttentionBuilders(NodeBuilder):
    def _attention(self, builder: str, tag: str, results: str, given: dict[str, Any]) -> list[Any]:
        inputs, probability = _dropout(given.get("dropout"))
        inputs = {port: given[name] for name, port in _INPUTS.items() if name in given} | inputs
        attributes = {key: given[name] for name, key in _ATTRIBUTES.items() if name in given} | _band(given)
        attributes |= {
            "dropout_probability": probability,
            "softmax_precision": as_data_type(given["softmax_precision"]),
        }
        if isinstance(scale := given["attn_scale"], Real):
            attributes["attn_scale_value"] = float(scale)
        else:
            inputs["Attn_scale"] = scale
        outputs = results.split()
        if "generate_stats" in given:
            inference = given.get("is_inference")
            wanted = _agreed("generate_stats", given["generate_stats"], None if inference is None else not inference)
            attributes["generate_stats"] = bool(wanted)
            outputs = [port for port in outputs if wanted or port != "Stats"]
        modifiers = {key: self._modifier(given[name], key) for name, key in _MODIFIERS.items() if given.get(name)}
        written = {
            port: self._operand(given[name], name)
            for name, port in _GIVEN_OUTPUTS.items()
            if given.get(name) is not None
        }
        node = self._node(builder, tag, given["name"], inputs, outputs, given["compute_data_type"], **attributes)
        node.outputs |= written
        node.modifiers = modifiers
        return outputs_of(node, results)

    def sdpa(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        is_inference: bool | None = None,
        attn_scale: Any = None,
        bias: Operand = None,
        block_mask: Operand = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Operand = None,
        seq_len_kv: Operand = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: Alignment = None,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Sequence[Any] | None = None,
        rng_dump: Operand = None,
        paged_attention_k_table: Operand = None,
        paged_attention_v_table: Operand = None,
        paged_attention_max_seq_len_kv: int | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        compute_data_type: Any = None,
        name: str = "",
        score_mod: Callback = None,
        generate_stats: bool | None = None,
        implementation: Implementation = None,
        score_max: Operand = None,
        score_sum_exp: Operand = None,
        sink_token: Operand = None,
        unfuse_fma: bool = False,
        cu_seq_len_q: Operand = None,
        cu_seq_len_kv: Operand = None,
        stats_use_log2: bool = False,
        softmax_precision: Any = None,
    ) -> list[Any]:
        return self._attention("sdpa", "SDPA", "O Stats", locals())

    def sdpa_backward(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        o: Operand,
        dO: Operand,
        stats: Operand,
        attn_scale: Any = None,
        bias: Operand = None,
        dBias: Operand = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Operand = None,
        seq_len_kv: Operand = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: Alignment = None,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Sequence[Any] | None = None,
        rng_dump: Operand = None,
        use_deterministic_algorithm: bool = False,
        compute_data_type: Any = None,
        name: str = "",
        score_mod: Callback = None,
        score_mod_bprop: Callback = None,
        sink_token: Operand = None,
        dSink_token: Operand = None,
        softmax_precision: Any = None,
    ) -> list[Any]:
        return self._attention("sdpa_backward", "SDPA_BWD", "dQ dK dV", locals())

    def sdpa_fp8(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        descale_q: Operand,
        descale_k: Operand,
        descale_v: Operand,
        descale_s: Operand,
        scale_s: Operand,
        scale_o: Operand,
        is_inference: bool | None = None,
        attn_scale: Any = None,
        bias: Operand = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Operand = None,
        seq_len_kv: Operand = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window: int | None = None,
        diagonal_alignment: Alignment = None,
        left_bound: int | None = None,
        right_bound: int | None = None,
        dropout: Sequence[Any] | None = None,
        rng_dump: Operand = None,
        paged_attention_k_table: Operand = None,
        paged_attention_v_table: Operand = None,
        paged_attention_max_seq_len_kv: int | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        compute_data_type: Any = None,
        name: str = "",
        fn: Callback = None,
        generate_stats: bool | None = None,
        score_max: Operand = None,
        score_sum_exp: Operand = None,
        sink_token: Operand = None,
        unfuse_fma: bool = False,
        implementation: Implementation = None,
        cu_seq_len_q: Operand = None,
        cu_seq_len_kv: Operand = None,
        stats_use_log2: bool = False,
        softmax_precision: Any = None,
    ) -> list[Any]:
        return self._attention("sdpa_fp8", "SDPA_FP8_FWD", "O Stats Amax_S Amax_O", locals())

    def sdpa_fp8_backward(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        o: Operand,
        dO: Operand,
        stats: Operand,
        descale_q: Operand,
        descale_k: Operand,
        descale_v: Operand,
        descale_o: Operand,
        descale_dO: Operand,
        descale_s: Operand,
        descale_dP: Operand,
        scale_s: Operand,
        scale_dQ: Operand,
        scale_dK: Operand,
        scale_dV: Operand,
        scale_dP: Operand,
        attn_scale: Any = None,
        use_padding_mask: bool = False,
        seq_len_q: Operand = None,
        seq_len_kv: Operand = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: Alignment = None,
        left_bound: int | None = None,
        right_bound: int | None = None,
        use_deterministic_algorithm: bool = False,
        dropout: Sequence[Any] | None = None,
        compute_data_type: Any = None,
        name: str = "",
        sink_token: Operand = None,
        dSink_token: Operand = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        softmax_precision: Any = None,
    ) -> list[Any]:
        return self._attention(
            "sdpa_fp8_backward", "SDPA_FP8_BWD", "dQ dK dV Amax_dQ Amax_dK Amax_dV Amax_dP", locals()
        )

    def sdpa_mxfp8(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        descale_q: Operand,
        descale_k: Operand,
        descale_v: Operand,
        attn_scale: Any = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: Alignment = None,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        compute_data_type: Any = None,
        name: str = "",
        generate_stats: bool | None = None,
        sink_token: Operand = None,
        unfuse_fma: bool = False,
        implementation: Implementation = None,
        use_padding_mask: bool = False,
        seq_len_q: Operand = None,
        seq_len_kv: Operand = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        cu_seq_len_q: Operand = None,
        cu_seq_len_kv: Operand = None,
        paged_attention_k_table: Operand = None,
        paged_attention_v_table: Operand = None,
        paged_attention_max_seq_len_kv: int | None = None,
        softmax_precision: Any = None,
    ) -> list[Any]:
        """Each descale covers 32 elements: along the head dim for `q` and `k`, and along the sequence for `v`."""
        return self._attention("sdpa_mxfp8", "SDPA_MXFP8_FWD", "O Stats Amax_O", locals())

    def sdpa_mxfp8_backward(
        self,
        q: Operand,
        q_T: Operand,
        k: Operand,
        k_T: Operand,
        v: Operand,
        o_f16: Operand,
        dO_f16: Operand,
        dO: Operand,
        dO_T: Operand,
        stats: Operand,
        descale_q: Operand,
        descale_q_T: Operand,
        descale_k: Operand,
        descale_k_T: Operand,
        descale_v: Operand,
        descale_dO: Operand,
        descale_dO_T: Operand,
        attn_scale: Any = None,
        use_padding_mask: bool = False,
        seq_len_q: Operand = None,
        seq_len_kv: Operand = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: Alignment = None,
        left_bound: int | None = None,
        right_bound: int | None = None,
        use_deterministic_algorithm: bool = False,
        dropout: Sequence[Any] | None = None,
        compute_data_type: Any = None,
        name: str = "",
        sink_token: Operand = None,
        dSink_token: Operand = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        softmax_precision: Any = None,
    ) -> list[Any]:
        return self._attention("sdpa_mxfp8_backward", "SDPA_MXFP8_BWD", "dQ dK dV Amax_dQ Amax_dK Amax_dV", locals())
