"""What an engine declares. Gating, partitioning, layouts and `explain` all ask it, and hold no rules of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import DType
from ...dialects.sizes import hint, product
from ...dialects.target import Target
from ...dialects.tensor import tensor_of
from .layout_rules import LayoutRule

LAUNCH_SECONDS = 2e-6
PLAIN_FLOPS = 20e12
"""What the ordinary cores reach in a matrix product."""

Knobs = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Capabilities:
    ops: tuple[type[Operation], ...]
    dtypes: tuple[DType, ...] | None = None
    """Of the first operand; None is any."""
    families: tuple[str, ...] | None = None
    cudnn_from: tuple[int, ...] = ()


@dataclass(frozen=True)
class Offer:
    seconds: float
    knobs: Knobs = ()


@dataclass(frozen=True)
class Refusal:
    reasons: tuple[str, ...]


class Engine:
    name: ClassVar[str]
    public_name: ClassVar[str] = "cutedsl"
    capabilities: ClassVar[Capabilities]
    evaluates_bodies: ClassVar[bool] = True
    """Whether views and elementwise ops can be computed inside its dispatches, at any index."""

    def offer(self, anchor: Operation, target: Target, fused: Sequence[Operation] = ()) -> Offer | Refusal:
        """A configuration for the op with these others fused to it, or the reasons for refusing it."""
        reasons = tuple(self._unmet_capabilities(anchor, target)) or tuple(self.objections(anchor, target))
        return Refusal(reasons) if reasons else self.configure(anchor, target, fused)

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        return iter(())

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        raise NotImplementedError

    def offers(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> list[Offer]:
        """Every configuration that is worth timing, the likeliest first."""
        return [self.configure(anchor, target, fused)]

    def fuses(self, anchor: Operation, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        """Whether `op`, which reads the dispatch's value `chained`, can run inside the dispatch."""
        return self.evaluates_bodies

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        """The layout that an operand from outside must have, or None if the engine reads it element by element."""
        return None

    def result_rule(self, anchor: Operation, position: int) -> LayoutRule:
        return LayoutRule()

    def _unmet_capabilities(self, anchor: Operation, target: Target) -> Iterator[str]:
        able = self.capabilities
        if not isinstance(anchor, able.ops):
            yield f"has no form of {anchor.name}"
            return
        if able.families is not None and target.family not in able.families:
            yield f"needs a GPU of the family {' or '.join(able.families)}, and the target is {target.arch}"
        if target.cudnn_version < able.cudnn_from:
            yield f"needs cuDNN {'.'.join(map(str, able.cudnn_from))} or later, and the target has {target.cudnn}"
        if able.dtypes is not None and (dtype := tensor_of(anchor.operands[0]).dtype) not in able.dtypes:
            yield f"takes {', '.join(map(str, able.dtypes))}, not {dtype}"


def flops(op: Operation) -> float:
    if isinstance(op, cudnn.AnyProduct):
        return 2.0 * hint(op.output.numel) * hint(op.depth)
    if isinstance(op, cudnn.AttentionOp):
        passes = 1 if isinstance(op, cudnn.SdpaOp) else 2.5
        return passes * 2.0 * hint(product(op.score_shape)) * hint(op.inputs[0].shape[3] + op.inputs[2].shape[3])
    return 0.0


def roofline_seconds(op: Operation, target: Target, flops_per_second: float) -> float:
    moved = sum(tensor_of(value).typical_bytes for value in (*op.operands, *op.results))
    return LAUNCH_SECONDS + max(moved / target.bytes_per_second, flops(op) / flops_per_second)


_COSTLY_MODES = frozenset(mode for mode, kind in cudnn.elementwise.MODES.items() if kind.takes == ("float",))


def work_of(op: Operation) -> int:
    """Roughly how many instructions one element of an op takes."""
    if isinstance(op, cudnn.PointwiseOp):
        return 12 if op.mode in _COSTLY_MODES else 1
    return 0 if isinstance(op, cudnn.ViewOp | cudnn.ConstantOp | cudnn.ByValueOp | cudnn.IotaOp) else 4
