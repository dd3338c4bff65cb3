"""Frontend spells some things in several ways, by release and by stage. These become the builders' spelling."""

from typing import Any

from .description import Description, Node, Tensor
from .json_values import FLAG, INTEGERS, Fields

_EXPANDED_SCALARS = {
    "Attn_scale": "attn_scale_value",
    "Dropout_scale": "dropout_probability",
    "Dropout_scale_inv": "dropout_probability",
}


def normalize(node: Node, entry: Fields) -> None:
    attributes = node.attributes
    if node.tag.startswith("SDPA"):
        _attention(node, entry)
    elif node.tag in ("RESHAPE", "RNG"):
        dim, stride = (entry.optional(key, INTEGERS, []) for key in ("dim", "stride"))
        node.attributes = {key: value for key, value in attributes.items() if key not in ("dim", "stride")}
        for tensor in node.outputs.values():
            tensor.set_dim(tensor.declared_dim or dim).set_stride(tensor.declared_stride or stride)
    elif node.tag == "SLICE" and isinstance(bounds := attributes.get("slices"), list):
        steps = entry.optional("slice_strides", INTEGERS, [])
        attributes["slice_strides"] = steps + [1] * (len(bounds) - len(steps))
    elif node.tag == "RESAMPLE":
        _invert_inference(node, entry, "generate_index")
        node.attributes = {key: _whole_as_integers(value) for key, value in attributes.items()}


def _whole_as_integers(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_whole_as_integers, value)]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _invert_inference(node: Node, entry: Fields, successor: str) -> None:
    if node.attributes.pop("is_inference", None) is not None:
        node.attributes.setdefault(successor, not entry.required("is_inference", FLAG))


def _attention(node: Node, entry: Fields) -> None:
    attributes = node.attributes
    is_fp8 = str(attributes.pop("mma_core_mode", "")).startswith("FP8")
    if node.tag in ("SDPA", "SDPA_FWD"):
        node.tag = "SDPA_FP8_FWD" if is_fp8 else "SDPA"
    attributes.pop("is_mxfp8", None)  # the tag says it
    _invert_inference(node, entry, "generate_stats")
    for flag, alignment in (("causal_mask", "TOP_LEFT"), ("causal_mask_bottom_right", "BOTTOM_RIGHT")):
        attributes.pop(flag, None)
        if entry.optional(flag, FLAG) and entry.values.get("right_bound") is None:
            attributes |= {"right_bound": 0, "diagonal_alignment": alignment}
    for other, own in (("sliding_window_length", "left_bound"), ("declared_implementation", "implementation")):
        if other in attributes:
            attributes[own] = attributes.pop(other)


def undo_expansion(description: Description) -> None:
    """Frontend's `build_operation_graph` adds scalars to attention nodes, and transposes their K and V in place."""
    if not all(tensor.declared_dim for tensor in description.tensors.values()):
        return
    for node in description.nodes:
        if not node.tag.startswith("SDPA"):
            continue
        inputs = node.inputs
        for port, attribute in _EXPANDED_SCALARS.items():
            if attribute in node.attributes and port in inputs and inputs[port].pass_by_value is not None:
                del inputs[port]
        if node.attributes.get("implementation") == "UNIFIED" or "Page_table_K" in inputs:
            continue
        for port, partner in (("K", "Q"), ("V", "dO")):
            if port in inputs and partner in inputs and _is_transposed(inputs[port], inputs[partner]):
                _transpose(inputs[port])
                if "MXFP8" in node.tag and f"Descale_{port}" in inputs:
                    _transpose(inputs[f"Descale_{port}"])


def _is_transposed(tensor: Tensor, partner: Tensor) -> bool:
    """Frontend demands a last stride of 1, and `partner` has the head size last."""
    dim, stride, head = tensor.declared_dim, tensor.declared_stride, partner.declared_dim[-1]
    return len(dim) == len(stride) == 4 and (dim[2], stride[2]) == (head, 1) != (dim[3], stride[3])


def _transpose(tensor: Tensor) -> None:
    for sizes in (tensor.declared_dim, tensor.declared_stride):
        sizes[2:] = reversed(sizes[2:])
