"""What cuDNN's backend does not take, as data. Most of it would be accepted there, and then computed wrongly."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.backend import POINTWISE_MODES
from ...dialects.cudnn.attention import HIDING_DEPTH
from ...dialects.cudnn.norms import implied_axes
from ...dialects.dtypes import BF16, BOOL, F32, I8, I32, DType
from ...dialects.sizes import Size, at_least, divisor, hint
from ...dialects.target import Target
from ...dialects.tensor import tensor_of
from .layout_rules import AlignedRows

HEAD_DIM_MULTIPLE = 8
LARGEST_HEAD_DIM = 256
ABSORBING_FILL = -(2.0**28)
"""An ordinary score is lost in an f32 sum with this, so adding it is selecting it."""
STORES_NO_I32 = "stores the bits of an f32 for a convolution into i32"
ROW_PORTS = ("q", "k", "v", "o", "d_o", "dq", "dk", "dv")
"""Attention's tensors that TMA reads or writes."""


@dataclass(frozen=True)
class Limit:
    ops: type[Operation]
    text: str
    breaks: Callable[[Any, Target], object]
    mendable: bool = False
    """Whether the gate can rewrite the op to keep within it. It rewrites attention only if that is plain."""


def unmet(limits: Iterable[Limit], op: Operation, target: Target) -> Iterator[Limit]:
    return (limit for limit in limits if isinstance(op, limit.ops) and limit.breaks(op, target))


def _dtype(op: cudnn.TensorOp) -> DType:
    return op.inputs[0].dtype


def is_head_dim(size: Size) -> bool:
    return isinstance(size, int) and 0 < size <= LARGEST_HEAD_DIM and size % HEAD_DIM_MULTIPLE == 0


def _head_dims(op: cudnn.AttentionOp) -> tuple[Size, Size]:
    return op.inputs[0].shape[3], op.inputs[2].shape[3]


def _bad_head_dims(op: cudnn.AttentionOp, multiple: int, largest: int = LARGEST_HEAD_DIM) -> bool:
    return any(divisor(size) % multiple or hint(size) > largest for size in _head_dims(op))


def _is_bounded_at_end(op: cudnn.AttentionOp) -> bool:
    return op.anchor == "end" and op.right is not None


def _drops(op: cudnn.AttentionOp) -> bool:
    return bool(op.dropout or op.port("keep"))


def _changes_dtype(op: cudnn.AttentionOp) -> bool:
    return any(tensor_of(result).dtype != _dtype(op) for result in op.results[: len(op.fixed_results)])


def _is_inner(op: cudnn.TensorOp) -> bool:
    return not any(isinstance(use.operation, cudnn.OutputOp | cudnn.ReturnOp) for use in op.result.uses)


def _wide_backward(op: cudnn.SdpaBackwardOp, target: Target) -> bool:
    special = target.family == "sm100" and _head_dims(op) == (192, 128)
    return target.arch != "sm90" and not special and _bad_head_dims(op, 1, 128)


def _other_axes(op: cudnn.NormalizationOp, _: Target) -> bool:
    shape, scale = op.tensors["source"].shape, op.tensors.get("scale")
    differing = set(op.axes) ^ set(implied_axes(op.kind, shape, scale and scale.shape))
    per_sample = scale and op.kind != "ada_layer" and scale.shape[0] != 1 and 0 not in op.axes
    is_lifted = len(shape) < 3 and not (scale and op.kind in ("layer", "rms"))  # its axis 0 would become axis 1
    return bool(per_sample) or is_lifted or not op.axes or any(shape[axis] != 1 for axis in differing)


def _short_bias(op: cudnn.AttentionOp, _: Target) -> bool:
    return "bias" in op.tensors and op.tensors["bias"].shape[3] != op.key_count


def _short_bias_gradient(op: cudnn.SdpaBackwardOp, _: Target) -> bool:
    return "d_bias" in op.outputs and op.tensors["bias"].shape[2] != op.score_shape[2]


def _odd_statistics(op: cudnn.SdpaOp, _: Target) -> bool:
    return {"stats", "max", "sum_exp"}.intersection(op.outputs) not in (set(), {"stats"}, {"max", "sum_exp"})


def has_finite_fill(op: cudnn.SdpaOp) -> bool:
    return bool(op.port("mask")) and op.fill != -math.inf


def _adds_no_fill(op: cudnn.SdpaOp, _: Target) -> bool:
    """Alone, any fill that hides is as good as one so low that a score is lost in a sum with it."""
    is_alone = not (op.port("bias") or op.unnamed_operands or op.port("sink") or op.outputs)
    return has_finite_fill(op) and not op.fill <= (-HIDING_DEPTH if is_alone else ABSORBING_FILL)


def may_give_nan_rows(op: cudnn.SdpaOp) -> bool:
    """Whether it wants NaN for a row that is all -inf, and may have one although its products are finite."""
    is_banded = op.left is not None or _is_bounded_at_end(op)
    hides = op.regions or op.port("bias") or (op.port("mask") and not has_finite_fill(op)) or not op.is_plain
    hides = hides or (is_banded and not at_least(op.key_count, op.score_shape[2]))
    return not op.safe and not op.port("sink") and bool(hides)


def _foreign_modifier(op: cudnn.AttentionOp, _: Target) -> bool:
    steps = (step for region in op.regions for step in region.block.ops if isinstance(step, cudnn.PointwiseOp))
    return any(not has_pointwise_form(step) for step in steps)


def has_pointwise_form(op: cudnn.PointwiseOp) -> bool:
    return op.mode in POINTWISE_MODES and (not op.mode.startswith("bitwise") or op.compute_dtype == BOOL)


_ANY, _FORWARD, _BACKWARD = cudnn.AttentionOp, cudnn.SdpaOp, cudnn.SdpaBackwardOp

BAND_LIMITS = (
    Limit(
        _ANY,
        "a bound at the last key excludes a bias, ALiBi and dropout",
        lambda op, _: _is_bounded_at_end(op) and (op.port("bias") or op.alibi or _drops(op)),
        mendable=True,
    ),
    Limit(
        _ANY,
        "without lengths, a left bound or a bound at the last key needs at least as many keys as queries",
        lambda op, _: (
            (op.left is not None or _is_bounded_at_end(op))
            and not op.port("q_lengths")
            and not at_least(op.key_count, op.score_shape[2])
        ),
        mendable=True,
    ),
)

LIMITS = (
    Limit(cudnn.TensorOp, "takes no empty tensor", lambda op, _: any(t.numel == 0 for t in op.inputs)),
    Limit(cudnn.MatmulOp, "takes one batch axis; run simplify first", lambda op, _: op.output.rank > 3),
    Limit(
        cudnn.MatmulOp,
        "its f32 matmuls round to TF32, which the op does not allow",
        lambda op, _: _dtype(op) == F32 and not op.tf32,
    ),
    Limit(
        cudnn.ProductOp, "sums i8 into i32 or f32", lambda op, _: _dtype(op) == I8 and op.output.dtype not in (I32, F32)
    ),
    Limit(cudnn.ConvOp, STORES_NO_I32, lambda op, _: op.output.dtype == I32 and not _is_inner(op)),
    Limit(
        cudnn.TensorOp,
        "multiplies 8-bit floats from sm89 on",
        lambda op, target: op.inputs and _dtype(op).is_float8 and target.capability < 89,
    ),
    Limit(cudnn.WindowOp, "takes two or three spatial axes; run simplify first", lambda op, _: op.output.rank == 3),
    Limit(cudnn.PoolOp, "has no dilated pooling", lambda op, _: set(op.dilation) != {1}),
    Limit(cudnn.PoolOp, "pools bf16 wrongly", lambda op, _: _dtype(op) == BF16, mendable=True),
    Limit(
        cudnn.GroupedMatmulOp,
        "has grouped matmuls from cuDNN 9.18 and sm90 on",
        lambda _, target: target.cudnn_version < (9, 18) or target.capability < 90,
    ),
    Limit(cudnn.GroupedMatmulOp, "knows groups by their starts", lambda op, _: op.ends, mendable=True),
    Limit(cudnn.GroupedMatmulOp, "has no grouped matmul in true f32", lambda op, _: _dtype(op) == F32),
    Limit(
        cudnn.GroupedMatmulOp,
        "reads out of bounds when it gathers the tokens",
        lambda op, _: op.given_ports == ("token_index",),
        mendable=True,
    ),
    Limit(
        cudnn.ActivationOp,
        "takes the larger of relu's two lines, which is wrong under an upper clip or a slope above 1",
        lambda op, _: op.mode == "relu" and (op.slope > 1 or (op.slope and op.upper is not None)),
    ),
    Limit(cudnn.NormalizationOp, "takes a norm's axes from its kind and the shape of its scale", _other_axes),
    Limit(_ANY, "attention takes bf16, f16 or 8-bit floats", lambda op, _: _dtype(op).bytes > 2),
    Limit(
        _ANY,
        f"head dims are multiples of {HEAD_DIM_MULTIPLE} up to {LARGEST_HEAD_DIM}",
        lambda op, _: _bad_head_dims(op, HEAD_DIM_MULTIPLE),
    ),
    Limit(_ANY, "has no form of softmax_precision", lambda op, _: op.softmax_precision),
    Limit(
        _ANY,
        "16-bit attention returns its operands' dtype",
        lambda op, _: _dtype(op).is_half and _changes_dtype(op) and not _is_inner(op),
    ),
    Limit(
        _ANY,
        "16-bit attention passes its operands' dtype on",
        lambda op, _: _dtype(op).is_half and _changes_dtype(op) and _is_inner(op),
        mendable=True,
    ),
    Limit(_ANY, "takes a mask as a bias", lambda op, _: op.port("mask"), mendable=True),
    Limit(_FORWARD, "takes a mask as a bias, which cannot stand for this fill", _adds_no_fill),
    Limit(_FORWARD, "takes no table of blocks", lambda op, _: op.port("blocks"), mendable=True),
    Limit(
        _FORWARD,
        "gives zeros for a row that score_mod hides, where a softmax gives NaN",
        lambda op, _: op.regions and not op.safe,
    ),
    Limit(
        _FORWARD,
        "gives zeros for a row without keys, where a softmax gives NaN",
        lambda op, _: may_give_nan_rows(op) and not op.regions,
        mendable=True,
    ),
    Limit(_ANY, "has no form of an op in score_mod", _foreign_modifier),
    Limit(_ANY, "takes a bias with an entry for each key", _short_bias, mendable=True),
    Limit(_ANY, "gives NaN under a scale of 0 or below", lambda op, _: op.scale <= 0, mendable=True),
    *BAND_LIMITS,
    Limit(_ANY, "ALiBi needs a right bound of 0", lambda op, _: op.alibi and op.right != 0),
    Limit(
        _ANY,
        "a sink needs cuDNN 9.13, and more than one query",
        lambda op, target: op.port("sink") and (op.score_shape[2] == 1 or target.cudnn_version < (9, 13)),
    ),
    Limit(
        _FORWARD,
        "leaves some ragged statistics unwritten for one query with shared heads",
        lambda op, _: (
            op.port("stats_offsets") and op.score_shape[2] == 1 and op.inputs[1].shape[1] != op.score_shape[1]
        ),
    ),
    Limit(_FORWARD, "gives the statistics, or the maximum with the sum, or neither", _odd_statistics),
    Limit(
        _FORWARD,
        "takes a block mask on sm100 and sm103 only, in its unified op",
        lambda op, target: op.port("block_mask") and not (target.family == "sm100" and is_unified(op, target)),
    ),
    Limit(_BACKWARD, "writes out of bounds for the gradient of a bias that all queries share", _short_bias_gradient),
    Limit(_BACKWARD, "gives wrong gradients under a dropout mask of the caller's", lambda op, _: op.port("keep")),
    Limit(_BACKWARD, "has no gradient for one query and one key", lambda op, _: op.score_shape[2:] == (1, 1)),
    Limit(
        _BACKWARD,
        "gradients take head dims up to 128, or 192 with 128 on sm100 and sm103, or any on sm90",
        _wide_backward,
    ),
    Limit(
        _BACKWARD,
        "has no gradient for ragged tensors with a sink before cuDNN 9.26",
        lambda op, target: op.is_ragged and op.port("sink") and target.cudnn_version < (9, 26),
    ),
    Limit(
        _BACKWARD,
        "has no gradient for ragged tensors on sm80 to sm89, sm120 or sm121 before cuDNN 9.18.1",
        lambda op, target: op.is_ragged and target.capability // 10 in (8, 12) and target.cudnn_version < (9, 18, 1),
    ),
    Limit(
        _ANY,
        "8-bit attention needs sm90 or later, head dims in multiples of 16, and no bias",
        lambda op, target: (
            _dtype(op).is_float8 and (target.capability < 90 or _bad_head_dims(op, 16) or op.port("bias"))
        ),
    ),
    Limit(
        _ANY,
        "on sm90, 8-bit attention returns 8-bit floats, and has no bound at the last key",
        lambda op, target: (
            _dtype(op).is_float8 and target.arch == "sm90" and (not op.output.dtype.is_float8 or _is_bounded_at_end(op))
        ),
    ),
    Limit(
        _BACKWARD,
        "8-bit gradients take no dropout; on sm90, only head dims of 128 and no ragged tensors",
        lambda op, target: (
            _dtype(op).is_float8
            and (_drops(op) or (target.arch == "sm90" and (op.is_ragged or _head_dims(op) != (128, 128))))
        ),
    ),
    Limit(
        _ANY,
        "takes a ragged tensor only with a last stride of 1 and other strides in multiples of 16 bytes",
        lambda op, _: any(f"{name}_offsets" in op.given_ports for name in misaligned_rows(op)),
    ),
    Limit(
        _ANY,
        "takes booleans in memory only as bits",
        lambda op, _: any(tensor_of(v).dtype == BOOL for v in (*op.unnamed_operands, *filter(None, [op.port("keep")]))),
    ),
)

_UNIFIED_PORTS = {"scale_by", "q_lengths", "kv_lengths", "k_pages", "v_pages", "block_mask"}


def is_unified(op: cudnn.SdpaOp, target: Target) -> bool:
    """Whether the op goes to cuDNN's one op for attention, rather than to its sequence of steps."""
    plain = op.left is None and op.right is None and not (op.alibi or op.regions) and set(op.outputs) <= {"stats"}
    ports = {port for port in op.given_ports if not port.endswith("_offsets")}
    wanted = op.implementation != "composite" or "block_mask" in ports
    return (
        wanted
        and plain
        and ports <= _UNIFIED_PORTS
        and not ("scale_by" in ports and op.scale != 1)
        and target.cudnn_version >= (9, 15)
    )


def misaligned_rows(op: cudnn.AttentionOp) -> Iterator[str]:
    """Among the tensors whose strides are known."""
    for name, value in (op.named_operands | op.named_results).items():
        outputs = (use.operation.result for use in value.uses if isinstance(use.operation, cudnn.OutputOp))
        tensor = tensor_of(next(outputs, value) if name in op.result_names else value)
        if name in ROW_PORTS and tensor.strides is not None and not AlignedRows(fast=(3,)).fits(tensor):
            yield name
