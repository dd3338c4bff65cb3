"""The engines, and the choice among them."""

import math
from dataclasses import dataclass

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.dispatch import DispatchOp
from ...dialects.errors import InvalidError, UnsupportedError
from ...dialects.target import Target
from ..domain import anchor_of, is_anchor
from .attention import AttentionEngine
from .backend import BackendEngine
from .base import Engine, Offer, Refusal
from .chain import ChainEngine
from .gemm import GemmEngine
from .neutral import AtenEngine, LoopEngine, MatmulEngine
from .ordering import OrderingEngine
from .whole_graphs import objections_to_graph

ENGINES: dict[str, Engine] = {
    engine.name: engine
    for engine in (
        GemmEngine(),
        ChainEngine(),
        AttentionEngine(),
        BackendEngine(),
        MatmulEngine(),
        LoopEngine(),
        OrderingEngine(),
        AtenEngine(),
    )
}


@dataclass(frozen=True)
class Verdict:
    engine: Engine
    refusals: tuple[str, ...]
    """Why each other engine that knows this kind of op did not get it."""


@dataclass(frozen=True)
class Gate:
    target: Target
    prefer: str = ""
    """An engine that gets whatever it accepts, whatever that costs."""
    without: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.prefer and self.prefer not in ENGINES:
            raise InvalidError(f"there is no engine {self.prefer!r} to prefer; choose one of {', '.join(ENGINES)}")

    def answers(self, op: Operation) -> dict[str, Offer | Refusal]:
        able = (e for e in ENGINES.values() if e.name not in self.without and isinstance(op, e.capabilities.ops))
        return {engine.name: engine.offer(op, self.target) for engine in able}

    def choose(self, op: Operation) -> Verdict:
        answers = self.answers(op)
        costs = {name: answer.seconds for name, answer in answers.items() if isinstance(answer, Offer)}
        best = self.prefer if self.prefer in costs else min(costs, key=lambda name: (costs[name], name != "aten"))
        refusals = [f"cudnnc: {op.reason}"] if isinstance(op, cudnn.AtenOp) and op.reason else []
        refusals += op.refusals if isinstance(op, cudnn.RowOp) else ()
        for name, answer in answers.items():
            if isinstance(answer, Refusal):
                refusals += [f"{name}: {reason}" for reason in answer.reasons]
            elif name not in (best, "aten") and math.isinf(answer.seconds):
                refusals.append(f"{name}: its parts are faster")
            elif name not in (best, "aten"):
                slower = f"estimated at {answer.seconds * 1e6:.1f} us, against {costs[best] * 1e6:.1f} us"
                refusals.append(f"{name}: {f'{best} is preferred' if best == self.prefer else slower}")
        return Verdict(ENGINES[best], tuple(refusals))


def offer_for(dispatch: DispatchOp, target: Target) -> Offer:
    """What a dispatch's engine makes of it. One that was written by hand may have been given to the wrong engine."""
    engine, ops = ENGINES[dispatch.engine], list(dispatch.block.ops)[:-1]
    if dispatch.whole:
        dispatch.require(engine.name == "cudnn", "only cuDNN takes a whole graph")
        if reasons := objections_to_graph(dispatch.block, target, dispatch.bits):
            raise UnsupportedError(f"cudnn {'; '.join(reasons)}", dispatch)
        return Offer(0)
    anchor = anchor_of(ops)
    if anchor is None:
        dispatch.require(engine.name in ("loop", "aten"), f"{engine.name} has nothing to do here; use the loop engine")
        return Offer(0)
    others = [op for op in ops if op is not anchor]
    answer = engine.offer(anchor, target, others)
    if isinstance(answer, Refusal):
        raise UnsupportedError(f"{engine.name} {'; '.join(answer.reasons)}", dispatch)
    for op in others if engine.name not in ("aten", "chain") else ():
        joins = not is_anchor(op) or (isinstance(op, cudnn.RowOp) and isinstance(anchor, cudnn.RowOp | cudnn.SortOp))
        if engine.name == "gemm" and isinstance(op, cudnn.ReduceOp | cudnn.ReducePartsOp | cudnn.AnyMatmul):
            joins = engine.fuses(anchor, op, op.result)
        takes = engine.evaluates_bodies or isinstance(op, cudnn.PointwiseOp | cudnn.ConstantOp | cudnn.ByValueOp)
        dispatch.require(joins and takes, f"{engine.name} cannot fuse {op.name} to {anchor.name}")
    return answer
