"""Replaces each dispatch with a call of its kernel, backend graph or ATen program."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument
from xdsl.passes import ModulePass

from ..dialects import cudnn, kernel, legality, plan, text
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import CalleeOp, CallOp, DispatchOp, blocks_within
from ..dialects.errors import InvalidError
from ..dialects.legality import Level
from ..dialects.sizes import of
from ..dialects.target import Target, target_of
from ..dialects.tensor import SizeType, TensorType, tensor_of
from ..passes.engines import offer_for
from ..passes.engines.knobs import overridden, typed_knobs
from ..passes.layouts import operand_rules
from ..passes.rewriting import erase, isolate, returned
from .aten_programs import AtenProgram
from .attention_kernels import lower_attention
from .backend_graphs import lower_backend
from .calls import Lowered
from .chain_kernels import lower_chain
from .gemm_kernels import lower_gemm
from .loop_kernels import lower_loop
from .memory import PlanMemoryPass
from .ordering_kernels import lower_ordering
from .product_kernels import lower_matmul

TEMPLATES: dict[str, Callable[[DispatchOp, Target], Lowered]] = {
    "loop": lower_loop,
    "matmul": lower_matmul,
    "gemm": lower_gemm,
    "chain": lower_chain,
    "attention": lower_attention,
    "ordering": lower_ordering,
}


@dataclass(frozen=True)
class LowerDispatchesPass(ModulePass):
    """Builds one callee for each distinct dispatch."""

    name = "lower-dispatches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lower_dispatches(op)


def anonymous_text(callee: CalleeOp) -> str:
    """What a callee computes, with no name, location or example in it."""
    held = {op: dict(op.properties) for op in (callee, *(callee.parts if isinstance(callee, kernel.GemmsOp) else ()))}
    callee.symbol = "callee"
    for op in held:
        op.properties.pop("example", None)
    shown = text.show(callee)
    for op, properties in held.items():
        op.properties = properties
    return shown


def lower_dispatches(module: ModuleOp, is_built: Callable[[kernel.KernelOp], bool] = lambda _: True) -> None:
    """A dispatch whose kernel is not built goes to ATen."""
    function = legality.require(module, Level.DISPATCH, LowerDispatchesPass.name, layouts=True)
    target = target_of(module)
    symbols: dict[str, str] = {}
    for dispatch in [op for block in blocks_within(function.block) for op in block.ops if isinstance(op, DispatchOp)]:
        knobs = overridden(offer_for(dispatch, target).knobs, dict(dispatch.knobs))
        try:
            dispatch.knobs = tuple(
                (typed_knobs(dispatch.engine, knobs) if dispatch.engine in TEMPLATES else knobs).items()
            )
        except InvalidError as error:
            raise InvalidError(error.rule, dispatch) from None
        for position, operand in enumerate(dispatch.operands):
            suits = all(rule.fits(tensor_of(operand)) for rule in operand_rules(dispatch, position))
            dispatch.require(
                suits, f"{dispatch.engine} cannot read operand {position} in this layout; run assign-layouts"
            )
        is_empty = all(tensor_of(result).numel == 0 for result in dispatch.results)
        callee, operands, sizes, scratch = _lower(dispatch, "aten" if is_empty else dispatch.engine, target)
        if isinstance(callee, kernel.KernelOp) and not is_built(callee):
            callee, operands, sizes, scratch = _lower(dispatch, "aten", target)
        content = anonymous_text(callee)
        if content not in symbols:
            symbols[content] = callee.symbol
            module.body.block.add_op(callee)
        params = {"symbol": symbols[content], "label": dispatch.label, "sizes": sizes, "in_place": dispatch.in_place}
        types = [*dispatch.result_types, *map(TensorType, scratch)]
        call = GraphBuilder(dispatch).insert(CallOp.make(operands, types, **params))
        for old, new in zip(dispatch.results, call.results, strict=False):
            old.replace_all_uses_with(new)
        erase(dispatch)


def lower(module: ModuleOp, is_built: Callable[[kernel.KernelOp], bool] = lambda _: True) -> None:
    """Takes the module from the dispatch level to the plan."""
    lower_dispatches(module, is_built)
    legality.verify(module)
    PlanMemoryPass().apply(Context(), module)
    legality.verify(module)


def lower_alone(block: Block, module: ModuleOp) -> ModuleOp:
    """The plan of a copy of some of the module's dispatches. It takes the block's arguments, and then each symbol."""
    symbols, body = cudnn.function_of(module).symbols, isolate(list(block.ops)[:-1], block.args, returned(block))
    for symbol in symbols:
        body.insert_arg(SizeType(of(symbol)), len(body.args))
    graph = cudnn.GraphOp.make((), (), [body], symbol="main", by_value=_taken_by_value(body))
    graph.symbols = symbols
    target_of(module).attach(alone := ModuleOp([graph]))
    lower(alone)
    return alone


def _taken_by_value(block: Block) -> tuple[int, ...]:
    readers = (op for op in block.walk() if isinstance(op, cudnn.ByValueOp))
    numbers = [(op.parent_op(), op.operands[0]) for op in readers]
    outer = {d.operands[v.index] for d, v in numbers if isinstance(d, DispatchOp) and isinstance(v, BlockArgument)}
    return tuple(argument.index for argument in block.args if argument in outer)


def _lower(dispatch: DispatchOp, engine: str, target: Target) -> Lowered:
    if engine == "cudnn":
        lowered = lower_backend(dispatch, target)
    elif engine == "aten":
        program = AtenProgram(dispatch.block.ops, dispatch.block.args, returned(dispatch.block))
        callee = plan.AtenOp.make(buffers=len(dispatch.operands) + len(dispatch.results), program=program.text)
        lowered = Lowered(callee, dispatch.operands, tuple(program.sizes))
    else:
        lowered = TEMPLATES[engine](dispatch, target)
    digest = hashlib.sha256(anonymous_text(lowered.callee).encode()).hexdigest()
    lowered.callee.symbol, lowered.callee.location = (
        f"{dispatch.label.replace('.', '_')}_{digest[:8]}",
        dispatch.location,
    )
    return lowered
