"""Replaces each dispatch with a call of its kernel, backend graph or ATen program."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import kernel, legality, plan, text
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import CalleeOp, CallOp, DispatchOp, blocks_within
from ..dialects.legality import Level
from ..dialects.target import Target, target_of
from ..dialects.tensor import tensor_of
from ..passes.engines import offer_for
from ..passes.layouts import operand_rules
from ..passes.rewriting import erase, returned
from .aten_programs import AtenProgram
from .backend_graphs import lower_backend
from .calls import Lowered
from .loop_kernels import lower_loop
from .product_kernels import lower_gemm, lower_matmul

TEMPLATES: dict[str, Callable[[DispatchOp], Lowered]] = {
    "loop": lower_loop,
    "matmul": lower_matmul,
    "gemm": lower_gemm,
}


@dataclass(frozen=True)
class LowerDispatchesPass(ModulePass):
    """Builds one callee for each distinct dispatch."""

    name = "lower-dispatches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lower_dispatches(op)


def anonymous_text(callee: CalleeOp) -> str:
    """What a callee computes, with no name or location in it."""
    name, callee.symbol = callee.symbol, "callee"
    shown = text.show(callee)
    callee.symbol = name
    return shown


def lower_dispatches(module: ModuleOp, is_built: Callable[[kernel.KernelOp], bool] = lambda _: True) -> None:
    """A dispatch whose kernel is not built goes to ATen."""
    function = legality.require(module, Level.DISPATCH, LowerDispatchesPass.name, layouts=True)
    target = target_of(module)
    symbols: dict[str, str] = {}
    for dispatch in [op for block in blocks_within(function.block) for op in block.ops if isinstance(op, DispatchOp)]:
        dispatch.knobs = tuple((dict(offer_for(dispatch, target).knobs) | dict(dispatch.knobs)).items())
        for name, value in dispatch.knobs:
            is_flag = name in ("pingpong", "resident", "across") or dispatch.engine == "cudnn"
            dispatch.require(
                isinstance(value, int) and value >= (not is_flag), f"the knob '{name}' cannot be {value!r}"
            )
        for position, operand in enumerate(dispatch.operands):
            suits = all(rule.fits(tensor_of(operand)) for rule in operand_rules(dispatch, position))
            dispatch.require(
                suits, f"{dispatch.engine} cannot read operand {position} in this layout; run assign-layouts"
            )
        is_empty = all(tensor_of(result).numel == 0 for result in dispatch.results)
        callee, operands, sizes = _lower(dispatch, "aten" if is_empty else dispatch.engine, target)
        if isinstance(callee, kernel.KernelOp) and not is_built(callee):
            callee, operands, sizes = _lower(dispatch, "aten", target)
        content = anonymous_text(callee)
        if content not in symbols:
            symbols[content] = callee.symbol
            module.body.block.add_op(callee)
        params = {"symbol": symbols[content], "label": dispatch.label, "sizes": sizes, "in_place": dispatch.in_place}
        call = GraphBuilder(dispatch).insert(CallOp.make(operands, dispatch.result_types, **params))
        for old, new in zip(dispatch.results, call.results, strict=True):
            old.replace_all_uses_with(new)
        erase(dispatch)


def _lower(dispatch: DispatchOp, engine: str, target: Target) -> Lowered:
    if engine == "cudnn":
        lowered = lower_backend(dispatch, target)
    elif engine == "aten":
        program = AtenProgram(dispatch.block.ops, dispatch.block.args, returned(dispatch.block))
        callee = plan.AtenOp.make(buffers=len(dispatch.operands) + len(dispatch.results), program=program.text)
        lowered = Lowered(callee, dispatch.operands, tuple(program.sizes))
    else:
        lowered = TEMPLATES[engine](dispatch)
    digest = hashlib.sha256(anonymous_text(lowered.callee).encode()).hexdigest()
    lowered.callee.symbol, lowered.callee.location = (
        f"{dispatch.label.replace('.', '_')}_{digest[:8]}",
        dispatch.location,
    )
    return lowered
