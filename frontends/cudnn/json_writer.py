"""Writes version 2.0 of Frontend's JSON. What Frontend has no field for goes in fields that its reader skips."""

import json
from typing import Any

from . import enums
from .description import Description, Inferred, Node, Tensor
from .json_values import DOUBLE_FIELDS, SCALAR_CODES, SINGLE_FIELDS, as_double, to_bits

Json = dict[str, Any]

_WINDOW: Json = {"pre_padding": [], "post_padding": [], "stride": []}
_CONVOLUTION = _WINDOW | {"dilation": [], "math_mode": "CROSS_CORRELATION"}
_ATTENTION: Json = {
    **dict.fromkeys(("attn_scale_value", "dropout_probability", "left_bound", "right_bound")),
    **dict.fromkeys(("max_total_seq_len_q", "max_total_seq_len_kv")),
    "padding_mask": False,
    "diagonal_alignment": "TOP_LEFT",
}
_FORWARD = _ATTENTION | dict.fromkeys(("alibi_mask", "generate_stats", "stats_use_log2", "unfuse_fma"), False)
_ALWAYS_WRITTEN: dict[str, Json] = {
    "MATMUL": {"padding_value": 0.0},
    "POINTWISE": dict.fromkeys(
        (
            "axis",
            "relu_lower_clip",
            "relu_upper_clip",
            "relu_lower_clip_slope",
            "swish_beta",
            "elu_alpha",
            "softplus_beta",
        )
    ),
    "REDUCTION": {"mode": None, "is_deterministic": False},
    **dict.fromkeys(("CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD"), _CONVOLUTION),
    "RESAMPLE": _WINDOW | {"window": [], "generate_index": False, "resample_mode": None, "padding_mode": None},
    "SDPA": _FORWARD | {"max_seq_len_kv": None, "mma_core_mode": "HALF"},
    "SDPA_FP8_FWD": _FORWARD | {"max_seq_len_kv": None, "mma_core_mode": "FP8_E4M3"},
    "SDPA_BWD": _ATTENTION | {"alibi_mask": False, "is_deterministic_algorithm": False},
    "SDPA_FP8_BWD": _ATTENTION | {"is_deterministic_algorithm": False},
    "MOE_GROUPED_MATMUL": {"mode": "NONE", "top_k": 0},
}
"""The fields that Frontend's reader demands, with the values that stand for unset."""
_UNIFIED_ONLY_PORTS = {"Block_mask", "CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV"}


def write(description: Description) -> str:
    """One line. A graph is logged before it is checked, so any graph can be written."""
    context = {
        "name": description.name,
        "io_data_type": _name(description.io_data_type),
        "intermediate_data_type": _name(description.intermediate_data_type),
        "compute_data_type": _name(description.compute_data_type),
        "sm_count": description.sm_count or -1,
        "is_dynamic_shape_enabled": description.is_dynamic_shape_enabled,
        "is_override_shape_enabled": description.is_override_shape_enabled,
    }
    document = {
        "context": context,
        "json_version": "2.0",
        "writer": "cudnnc",
        "gid": 1,
        "nodes": [*map(_node, description.nodes)],
        "tensors": [_tensor(tensor) for _, tensor in sorted(description.tensors.items())],
    }
    return json.dumps(document, separators=(",", ":"), default=repr)


def _name(data_type: enums.data_type | None) -> str | None:
    return None if data_type is None else data_type.name


def _so_far(tensor: Tensor) -> Inferred:
    """Unlike the tensor's own properties, this starts no import."""
    dim, stride, data_type = (tensor.graph.known or {}).get(tensor, Inferred([], [], None))
    return Inferred(tensor.declared_dim or dim, tensor.declared_stride or stride, tensor.declared_type or data_type)


def _tensor(tensor: Tensor) -> Json:
    dim, stride, data_type = _so_far(tensor)
    written: Json = {"uid": tensor.uid, "name": tensor.name, "dim": dim, "stride": stride, "pass_by_value": None}
    written |= {"data_type": _name(data_type), "reordering_type": tensor.reordering_type.name}
    written |= {"is_virtual": tensor.is_virtual, "is_pass_by_value": tensor.is_pass_by_value}
    if offsets := tensor.ragged_offset:
        written |= {"ragged_offset_uid": offsets.uid, "ragged_offset_name": offsets.name}
    for key in ("ragged_offset_multiplier", "alignment_value"):
        if (value := getattr(tensor, key)) != 1:
            written[key] = value
    return written if tensor.pass_by_value is None else written | _scalar(tensor, tensor.pass_by_value)


def _scalar(tensor: Tensor, value: float) -> Json:
    """The value has a type of its own, which need not be the tensor's."""
    declared = _name(tensor.declared_type)
    if isinstance(value, int):
        scalar_type = "INT32" if declared == "INT32" and -(2**31) <= value < 2**31 else "INT64"
        spelled = int(value)
    else:
        scalar_type = "DOUBLE" if declared == "DOUBLE" else "FLOAT"
        spelled = as_double(value) if declared == "DOUBLE" else to_bits(value)
    if tensor.scalar_type is enums.scalar_type.COMPILE_TIME_CONST:
        constant = {"type": scalar_type, "raw": to_bits(value, scalar_type)}
        return {"has_compile_time_constant": True, "compile_time_constant_value": constant}
    return {"pass_by_value": {"index": list(SCALAR_CODES).index(scalar_type), "value": spelled}}


def _node(node: Node) -> Json:
    written: Json = {"compute_data_type": None, **_ALWAYS_WRITTEN.get(node.tag, {})}
    written |= {key: _attribute(key, value) for key, value in node.attributes.items()}
    peers = {port: tensor for port, tensor in node.inputs.items() if port.startswith("PEER_STATS_")}
    written |= {"tag": node.tag, "name": node.name}
    written["inputs"] = {port: tensor.uid for port, tensor in node.inputs.items() if port not in peers}
    written["outputs"] = {port: tensor.uid for port, tensor in node.outputs.items()}
    if peers:
        written["peer_stats"] = [*map(_tensor, peers.values())]
    if node.modifiers:
        written["modifiers"] = {
            key: {"argument": body.argument.uid, "nodes": [*map(_node, body.nodes)], "result": body.result.uid}
            for key, body in node.modifiers.items()
        }
    if node.tag in ("SDPA", "SDPA_FP8_FWD") and written.get("implementation", "AUTO") == "AUTO":
        chosen = "UNIFIED" if _UNIFIED_ONLY_PORTS & node.inputs.keys() else "COMPOSITE"
        written |= {"implementation": chosen, "declared_implementation": "AUTO"}  # Frontend's reader refuses AUTO
    if node.tag == "SLICE" and "X" in node.inputs and isinstance(bounds := written.get("slices"), list):
        dim = _so_far(node.inputs["X"]).dim
        written["slices"] = [*map(_absolute, bounds, dim), *bounds[len(dim) :]]
    return written


def _attribute(key: str, value: Any) -> Any:
    if not isinstance(value, int | float):
        return value
    return to_bits(value) if key in SINGLE_FIELDS else as_double(value) if key in DOUBLE_FIELDS else value


def _absolute(bounds: Any, size: int) -> Any:
    """Frontend knows no open ends, and none that count from the back."""
    match bounds:
        case [int() | None as start, int() | None as stop] if size >= 0:
            return list(slice(start, stop).indices(size)[:2])
        case _:
            return bounds
