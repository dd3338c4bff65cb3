"""What each kernel template and each backend graph computes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ...dialects import kernel
from ...dialects.tensor import VECTOR_BYTES
from .bodies import BodyRunner, grid

Json = Mapping[str, Any]


def run_kernel(op: kernel.KernelOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
    runner = BodyRunner(buffers, sizes, op.lanes)
    if isinstance(op, kernel.LoopOp):
        assert not op.resident or sizes[1] <= op.row_threads * op.unroll * op.lanes, (
            "a resident row must fit its threads"
        )
        runner.run(op.block, sizes[:2])
        return
    batch, m, n, k = sizes[:4]
    if isinstance(op, kernel.MatmulOp):
        (left,), (right,) = (
            runner.run(op.regions[0].block, (batch, m, k)),
            runner.run(op.regions[1].block, (batch, n, k)),
        )
        runner.run(op.regions[2].block, (batch, m, n), left @ right.mT)
        return
    assert isinstance(op, kernel.GemmOp)

    def matrices(buffer: int, rows: int, columns: int, strides: Sequence[int], row_major: bool = True) -> torch.Tensor:
        memory, (outer, between) = runner.memory[buffer], strides
        spans = (memory.data_ptr(), outer * memory.element_size(), between * memory.element_size())
        assert buffer in op.unaligned or (outer and not any(span % VECTOR_BYTES for span in spans)), (
            "TMA needs addresses and strides in multiples of 16 bytes"
        )
        return memory.as_strided((batch, rows, columns), (between, outer, 1) if row_major else (between, 1, outer))

    left, right = matrices(0, m, k, sizes[4:6], op.a_k_major), matrices(1, n, k, sizes[6:8], op.b_k_major)
    yielded = runner.run(op.block, (batch, m, n), left.float() @ right.float().mT)
    for number, (buffer, value) in enumerate(zip(op.tiled, yielded, strict=True)):
        matrices(buffer, m, n, sizes[len(op.leading_sizes) + 2 * number :][:2]).copy_(value)


_POINTWISE: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in ("ADD", "SUB", "MUL", "DIV", "NEG", "ABS", "EXP", "LOG")},
    **{
        "RELU_FWD": torch.relu,
        "TANH_FWD": torch.tanh,
        "SIGMOID_FWD": torch.sigmoid,
        "SWISH_FWD": F.silu,
        "GELU_FWD": F.gelu,
    },
    **{"GELU_APPROX_TANH_FWD": partial(F.gelu, approximate="tanh"), "CMP_GE": torch.ge},
    "BINARY_SELECT": lambda chosen, other, mask: torch.where(mask.bool(), chosen, other),
}
_DATA_TYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BFLOAT16": torch.bfloat16,
    "INT32": torch.int32,
    "BOOLEAN": torch.bool,
}


def run_backend(descriptors: Sequence[Json], buffers: Sequence[torch.Tensor]) -> None:
    """Takes the graph as the runtime would hand it to cuDNN."""
    held: dict[int, torch.Tensor] = {}

    def tensor(number: int) -> torch.Tensor:
        described = descriptors[number]["attributes"]
        if "VALUE" in described:
            return torch.full(described["DIMENSIONS"], described["VALUE"])
        if described.get("IS_VIRTUAL"):
            return held[number]
        buffer = buffers[described["UNIQUE_ID"]]
        assert (
            buffer.dtype == _DATA_TYPES[described["DATA_TYPE"]] and buffer.data_ptr() % described["BYTE_ALIGNMENT"] == 0
        )
        return buffer.as_strided(described["DIMENSIONS"], described["STRIDES"])

    is_attention = any(entry["type"] == "REDUCTION" for entry in descriptors)
    for entry in (entry for entry in descriptors if entry["type"].startswith("OPERATION_")):
        (_, settings), *links = entry["links"].items()
        ports = dict(links)
        out = ports.pop(next(port for port in ("CDESC", "YDESC", "Y") if port in ports))
        described = descriptors[out]["attributes"]
        outcome = _operate(descriptors[settings], [tensor(number).float() for number in ports.values()], is_attention)
        held[out] = outcome.expand(described["DIMENSIONS"]).to(_DATA_TYPES[described["DATA_TYPE"]])
        if not described.get("IS_VIRTUAL"):
            tensor(out).copy_(held[out])


def _operate(settings: Json, operands: list[torch.Tensor], is_attention: bool) -> torch.Tensor:
    attributes, x = settings["attributes"], operands[0]
    match settings["type"], attributes.get("MODE"):
        case "MATMUL", _:
            shared = x.dim() == 4 and x.shape[1] // operands[1].shape[1]
            return x @ (operands[1].repeat_interleave(shared, 1) if shared else operands[1])
        case "REDUCTION", _:
            if attributes["OPERATOR"] == "MAX":  # cuDNN's attention gives zeros for a row that sees no key
                return x.amax(-1, keepdim=True).nan_to_num(nan=torch.nan, posinf=torch.inf, neginf=0)
            total = x.sum(-1, keepdim=True)
            return total.masked_fill(total == 0, 1) if is_attention else total
        case "POINTWISE", "GEN_INDEX":
            return grid(*x.shape)[attributes["AXIS"]]
        case "POINTWISE", mode:
            return _POINTWISE[mode](*operands)
        case "CONVOLUTION", _:
            zeros, groups = [0] * attributes["SPATIAL_DIMS"], x.shape[1] // operands[1].shape[1]
            options = (attributes["FILTER_STRIDES"], zeros, attributes["DILATIONS"], False, zeros, groups)
            return torch.convolution(_padded(x, attributes, 0), operands[1], None, *options)
        case _, "MAXPOOL":
            return _pool("max", _padded(x, attributes, -torch.inf), attributes)
        case _, mode:
            inside = _pool("avg", _padded(torch.ones_like(x), attributes, 0), attributes) if "EXCLUDE" in mode else 1
            return _pool("avg", _padded(x, attributes, 0), attributes) / inside


def _padded(x: torch.Tensor, attributes: Json, value: float) -> torch.Tensor:
    pairs = list(zip(attributes["PRE_PADDINGS"], attributes["POST_PADDINGS"], strict=True))
    return F.pad(x, [amount for pair in reversed(pairs) for amount in pair], value=value)


def _pool(kind: str, x: torch.Tensor, attributes: Json) -> torch.Tensor:
    return getattr(F, f"{kind}_pool{attributes['SPATIAL_DIMS']}d")(x, attributes["WINDOW_DIMS"], attributes["STRIDES"])
