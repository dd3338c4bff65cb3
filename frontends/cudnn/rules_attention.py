"""Attention and its gradient, in 16 bits, in 8 bits and with block scales."""

import math
from typing import Any

from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F32, I32, I64, accumulator, promote
from ...dialects.op import FLAG, NATURAL, NUMBER, POSITIVE
from ...dialects.sizes import Sizes
from ...dialects.tensor import Tensor as Typed
from ...dialects.tensor import TensorType, tensor_of
from ...passes.rewriting import erase_unused
from .data_types import DTYPES
from .description import Inferred, Modifier, Tensor
from .enums import data_type
from .rules_block_scales import dequantized
from .sites import Site, rule

_OPERANDS = {
    **{"Q": "q", "K": "k", "V": "v", "O": "o", "dO": "d_o", "Stats": "stats", "Bias": "bias", "Attn_scale": "scale_by"},
    **{"SINK_TOKEN": "sink", "Seed": "seed", "Offset": "offset", "Block_mask": "block_mask"},
    **{"Dropout_mask": "keep", "Dropout_scale": "keep_scale"},
    **{"Page_table_K": "k_pages", "Page_table_V": "v_pages", "Descale_dO": "descale_d_o"},
    **{f"Descale_{own}": f"descale_{own.lower()}" for own in ("Q", "K", "V", "S", "O", "dP")},
    **{f"Scale_{own}": f"scale_{own.lower()}" for own in ("S", "O", "dQ", "dK", "dV", "dP")},
}
_RENAMED_RESULTS = {"dBias": "d_bias", "DSINK_TOKEN": "d_sink"}
"""All others are their ports in lower case."""
_MX_BLOCK = (32,)


def _per_sequence(s: Site, value: SSAValue) -> SSAValue:
    return s.b.reshape(value, (tensor_of(value).numel, 1, 1, 1))


def _lengths(s: Site, side: str, padded: bool) -> SSAValue | None:
    if running := s.optional(f"CU_SEQ_LEN_{side}"):
        running, count = _per_sequence(s, running), tensor_of(running).numel - 1
        return s.b.pointwise("sub", s.b.slice(running, 0, 1, count), s.b.slice(running, 0, 0, count), into=I32)
    lengths = s.value(f"SEQ_LEN_{side}") if padded else s.optional(f"SEQ_LEN_{side}")
    return lengths and _in_32_bits(s, _per_sequence(s, lengths))


def _in_32_bits(s: Site, value: SSAValue) -> SSAValue:
    return s.b.cast(value, I32) if tensor_of(value).dtype == I64 else value


def _offsets(s: Site, kind: type[cudnn.AttentionOp], tensors: dict[str, Tensor]) -> dict[str, SSAValue]:
    offsets: dict[str, SSAValue] = {}
    for name, tensor in tensors.items():
        if tensor.ragged_offset and f"{name}_offsets" in kind.optional_ports:
            s.ragged.add(tensor)
            value, factor = _per_sequence(s, s.scope.value(tensor.ragged_offset, 0, s)), tensor.ragged_offset_multiplier
            offsets[f"{name}_offsets"] = value if factor == 1 else s.b.pointwise("mul", value, factor, compute=I64)
    return offsets


def _settings(s: Site, kind: type[cudnn.AttentionOp]) -> dict[str, Any]:
    left, precision = (
        s.attribute("left_bound", POSITIVE.optional(), None),
        s.choice("softmax_precision", data_type.__members__, "NOT_SET"),
    )
    if precision is not data_type.NOT_SET and precision not in DTYPES:
        s.invalid(f"'softmax_precision' cannot be {precision.name}")
    settings = {
        "scale": float(s.attribute("attn_scale_value", NUMBER, 1.0)),
        "left": left and left - 1,  # Frontend's counts the diagonal too
        "right": s.attribute("right_bound", NATURAL.optional(), None),
        "anchor": s.choice("diagonal_alignment", {"TOP_LEFT": "start", "BOTTOM_RIGHT": "end"}, "TOP_LEFT"),
        "alibi": s.attribute("alibi_mask", FLAG, False),
        "dropout": float(s.attribute("dropout_probability", NUMBER, 0.0)),
        "softmax_precision": DTYPES.get(precision),
    }
    if kind is cudnn.SdpaOp:
        forms = {name: name.lower() for name in ("AUTO", "COMPOSITE", "UNIFIED")}
        keys = s.attribute("max_seq_len_kv", POSITIVE.optional(), None)
        return settings | {"implementation": s.choice("implementation", forms, "AUTO"), "keys": keys}
    tokens = {f"{side}_tokens": s.attribute(f"max_total_seq_len_{side}", NATURAL, 0) or None for side in ("q", "kv")}
    return settings | tokens | {"deterministic": s.attribute("is_deterministic_algorithm", FLAG, False)}


def _regions(s: Site, scores: Typed) -> tuple[list[Block], list[SSAValue]]:
    """Also what they take from outside. The second may use what the first computes, so it repeats its nodes."""
    first, second = (s.node.modifiers.get(name) for name in ("score_mod", "score_mod_bprop"))
    modifiers = list(filter(None, (first, second)))
    inner = {
        t for each in modifiers for t in (each.argument, *(t for node in each.nodes for t in node.outputs.values()))
    }
    read = (t for each in modifiers for t in (*(t for node in each.nodes for t in node.inputs.values()), each.result))
    outer = {tensor: s.scope.value(tensor, 4, s) for tensor in read if tensor not in inner}

    def region(own: Modifier | None, earlier: list[Modifier | None]) -> Block:
        types = [scores] * (1 + len(earlier)) + [Typed(t.shape, t.dtype) for t in map(tensor_of, outer.values())]
        block = Block(arg_types=map(TensorType, types))
        scope = type(s.scope)(s.scope.description, block, s.scope.known, is_modifier=True)
        scope.values.update(zip(outer, block.args[1 + len(earlier) :], strict=True))
        for modifier, argument in reversed(list(zip((own, *earlier), block.args, strict=False))):
            if modifier:
                scope.values[modifier.argument] = argument
                scope.known[modifier.argument] = Inferred(list(scores.shape), [], data_type.FLOAT)  # pyright: ignore
                scope.add_nodes(modifier.nodes)
        block.add_op(cudnn.ReturnOp.make([scope.value(own.result, 4, s) if own else block.args[0]]))
        erase_unused(block)
        return block

    blocks = [region(first, [])] if modifiers else []
    return blocks + ([region(second, [first])] if second else []), list(outer.values())


def _attention(s: Site, operands: dict[str, SSAValue], outputs: list[str]) -> dict[str, SSAValue]:
    b, kind = s.b, cudnn.SdpaBackwardOp if s.node.tag.endswith("BWD") else cudnn.SdpaOp
    operands = {
        name: s.value(port, 4)
        for port, name in _OPERANDS.items()
        if port in s.unread and name in (*kind.ports, *kind.optional_ports)
    } | operands
    for port, name in _OPERANDS.items():
        if name in kind.ports and name not in operands:
            s.tensor(port)
    settings, padded = _settings(s, kind), s.attribute("padding_mask", FLAG, False)
    if settings.get("implementation") != "unified":
        dtype = promote(*(tensor_of(operands[name]).dtype for name in "qkv"))
        operands |= {name: b.cast(operands[name], dtype) for name in "qkv"}
    s.unread.pop("Dropout_scale_inv", None)  # it follows from the scale
    if not settings["dropout"]:
        operands = {name: value for name, value in operands.items() if name not in ("seed", "offset")}
    for port, name in _OPERANDS.items():
        if name in operands and name.endswith("_pages") and not s.node.inputs[port].ragged_offset:
            operands[name] = _in_32_bits(s, operands[name])
    lengths = {"q_lengths": _lengths(s, "Q", padded), "kv_lengths": _lengths(s, "KV", padded)}
    results = {_RENAMED_RESULTS.get(port, port.lower()): port for port in outputs}
    named = {name: s.node.inputs[port] for port, name in _OPERANDS.items() if port in s.node.inputs}
    arguments = (
        settings | lengths | _offsets(s, kind, named | {name: s.node.outputs[port] for name, port in results.items()})
    )
    arguments["outputs"] = tuple(
        name for name in kind.optional_results if name in results and (name != "rng_dump" or settings["dropout"])
    )
    fixed = [operands.pop(port) for port in kind.ports]
    op = b.make(kind, fixed, **operands, **arguments)
    if s.node.modifiers:
        blocks, captured = _regions(s, Typed(op.score_shape, accumulator(op.inputs[0].dtype)))
        s.scope.block.erase_op(op)
        op = b.make(
            kind, [*fixed, *captured], blocks, masks_padding=padded or not lengths["q_lengths"], **operands, **arguments
        )
    elif lengths["q_lengths"] and not padded:
        s.invalid("sequence lengths need the padding mask, or a score_mod")
    values = {results[name]: value for name, value in op.named_results.items() if name in results}
    return _afterwards(s, values, op.score_shape)


def _afterwards(s: Site, values: dict[str, SSAValue], score_shape: Sizes) -> dict[str, SSAValue]:
    if "RNG_DUMP" in s.node.outputs and "RNG_DUMP" not in values:
        values["RNG_DUMP"] = s.b.constant(1, F32, score_shape)
    if s.attribute("stats_use_log2", FLAG, False) and "Stats" in values:
        s.ragged.discard(s.output("Stats"))
        values["Stats"], s.dtypes["Stats"] = s.b.pointwise("mul", values["Stats"], math.log2(math.e)), F32
    return values


@rule("SDPA SDPA_FWD SDPA_BWD SDPA_FP8_FWD SDPA_FP8_BWD")
def _plain(s: Site) -> dict[str, SSAValue]:
    return _attention(s, {}, list(s.node.outputs))


@rule("SDPA_MXFP8_FWD SDPA_MXFP8_BWD")
def _block_scaled(s: Site) -> dict[str, SSAValue]:
    """bf16 holds the dequantized values exactly. The copies that are quantized along the other axis add nothing."""
    b = s.b
    operands = {port.lower(): b.cast(dequantized(s, port, f"Descale_{port}", _MX_BLOCK), BF16) for port in "QKV"}
    if s.node.tag.endswith("BWD"):
        operands |= {"o": b.cast(s.value("O"), BF16), "d_o": b.cast(s.value("dO_f16"), BF16)}
        s.unread = {port: tensor for port, tensor in s.unread.items() if not port.endswith(("_T", "dO"))}
    values = _attention(s, operands, [port for port in s.node.outputs if not port.startswith("Amax_")])
    s.ragged.clear()
    for port in (port for port in s.node.outputs if port.removeprefix("Amax_") in values.keys() - {port}):
        values[port], s.dtypes[port] = b.reduce("max", b.pointwise("abs", values[port[5:]], compute=F32), range(4)), F32
    return values
