"""The verifier, and which ops each level may hold. Neither knows the target."""

from enum import Enum

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from . import backend, cudnn, dispatch, kernel, plan
from .cudnn.base import check_type
from .errors import InvalidError
from .op import Op
from .target import target_of
from .tensor import SizeType, is_known, tensor_of

_BOUNDARY = (cudnn.ReturnOp, cudnn.SizeOp, cudnn.OutputOp, cudnn.AliasOp, cudnn.WriteOp)


class Level(Enum):
    """Each level's value is the ops that its function may hold."""

    GRAPH = (*_BOUNDARY, cudnn.TensorOp, cudnn.AtenOp)
    DISPATCH = (*_BOUNDARY, cudnn.ViewOp, dispatch.DispatchOp, dispatch.ChoiceOp)
    KERNEL = (*_BOUNDARY, cudnn.ViewOp, dispatch.CallOp, dispatch.ChoiceOp)
    PLAN = (cudnn.ReturnOp, cudnn.SizeOp, plan.BufferOp, plan.LaunchOp, plan.StepOp)


def level_of(module: ModuleOp) -> Level:
    function = cudnn.function_of(module)
    if isinstance(function, plan.ProgramOp):
        return Level.PLAN
    kinds = {type(op) for block in dispatch.blocks_within(function.block) for op in block.ops}
    if dispatch.CallOp in kinds:
        return Level.KERNEL
    return Level.DISPATCH if kinds & {dispatch.DispatchOp, dispatch.ChoiceOp} else Level.GRAPH


def verify(module: ModuleOp) -> None:
    if [len(region.blocks) for region in module.regions] != [1]:
        raise InvalidError("has one region of one block", module)
    target_of(module)
    function = cudnn.function_of(module)
    for op in module.ops:
        if not isinstance(op, cudnn.FunctionOp | dispatch.CalleeOp):
            raise InvalidError("cannot stand outside a cudnn.graph", op)
    _verify_block(module.body.block, set())
    _require_ops(function, level_of(module))
    _verify_calls(module, function)


def verify_callee(callee: dispatch.CalleeOp) -> None:
    _verify_op(callee, set())


def require(
    module: ModuleOp, level: Level, user: str, *, shapes: bool = True, layouts: bool = False
) -> cudnn.FunctionOp:
    """The module's function, if it is ready for the pass called `user`."""
    function = cudnn.function_of(module)
    if isinstance(function, plan.ProgramOp) != (level is Level.PLAN):
        raise InvalidError(f"{user} works on the {level.name.lower()} level", function)
    _require_ops(function, level, f"{user} works on the {level.name.lower()} level, where this op has no place")
    ops = [op for block in dispatch.blocks_within(function.block) for op in block.ops]
    for op, values in ((function, function.block.args), *((op, op.results) for op in ops)):
        for value in (value for value in values if not isinstance(value.type, SizeType)):
            if shapes and not is_known(value):
                raise InvalidError(f"{user} needs shapes and dtypes; run apply-defaults and infer-shapes first", op)
            if layouts and tensor_of(value).strides is None:
                raise InvalidError(f"{user} needs strides; run infer-layouts and assign-layouts first", op)
    if level in (Level.DISPATCH, Level.KERNEL):
        _require_boundary(function, ops, user)
    for op in ops if layouts else ():
        _require_placed(op, user)
    return function


def _require_boundary(function: cudnn.FunctionOp, ops: list[Operation], user: str) -> None:
    """What the graph level's passes leave behind. The kinds of its ops do not show that they have run."""
    outputs = ((op, op.results) for op in ops if isinstance(op, cudnn.OutputOp))
    for op, values in ((function, function.block.args), *outputs):
        if any(is_known(value) and tensor_of(value).strides is None for value in values):
            rule = f"{user} needs the strides of arguments and outputs; run apply-defaults and infer-layouts first"
            raise InvalidError(rule, op)
    end = function.block.last_op
    for value in filter(is_known, end.operands if end else ()):
        if not isinstance(value.owner, cudnn.OutputOp | cudnn.AliasOp):
            raise InvalidError(f"{user} needs the outputs marked; run infer-layouts first", end)


def _require_placed(op: Operation, user: str) -> None:
    """What assign-layouts leaves behind, besides strides."""
    if isinstance(op, cudnn.OutputOp):
        source = op.operands[0].owner
        while isinstance(source, cudnn.ViewOp):
            source = source.operands[0].owner
        written = isinstance(source, dispatch.WorkOp)
        op.require(written, f"{user} needs a dispatch that writes this output; run assign-layouts first")
    elif isinstance(op, dispatch.IsolatedOp):
        same = all(region.block.arg_types == op.operand_types for region in op.regions)
        op.require(same, f"{user} needs each region's arguments laid out as the operands; run assign-layouts first")


def _require_ops(function: cudnn.FunctionOp, level: Level, rule: str = "") -> None:
    for block in dispatch.blocks_within(function.block):
        for op in block.ops:
            if not isinstance(op, level.value):
                raise InvalidError(rule or f"has no place on the {level.name.lower()} level", op)


def _allowed_inside(owner: Operation, op: Operation) -> bool:
    if isinstance(owner, kernel.GemmsOp):
        return isinstance(op, kernel.GemmOp)
    if isinstance(owner, kernel.KernelOp):
        return op.dialect_name() in ("arith", "math", "scalar")
    if isinstance(owner, backend.GraphOp):
        return isinstance(op, backend.DescriptorOp)
    if isinstance(owner, dispatch.DispatchOp):
        return isinstance(op, cudnn.TensorOp | cudnn.AtenOp | cudnn.ReturnOp)
    if isinstance(owner, cudnn.AttentionOp):
        return isinstance(op, cudnn.attention.MODIFIER_OPS)
    if isinstance(owner, plan.AlternativeOp):
        return isinstance(op, plan.TemporaryOp | plan.ViewOp | plan.LaunchOp)
    return True


def _verify_block(block: Block, outer: set[SSAValue]) -> None:
    """xDSL checks neither that a value is defined before its use, nor our ops' rules."""
    owner = block.parent_op()
    assert owner is not None
    defined = outer
    added: list[SSAValue] = list(block.args)
    defined.update(added)
    for argument in block.args:
        check_type(argument, owner)
    for op in block.ops:
        if not _allowed_inside(owner, op):
            raise InvalidError(f"has no place in {owner.name}", op)
        if not defined.issuperset(op.operands):
            raise InvalidError("uses a value that is not defined before it in its region", op)
        if isinstance(op, cudnn.ReturnOp) and op is not block.last_op:
            raise InvalidError("must be the last op of its region", op)
        _verify_op(op, defined)
        defined.update(op.results)
        added += op.results
    defined.difference_update(added)


def _verify_op(op: Operation, defined: set[SSAValue]) -> None:
    if not isinstance(op, Op):
        try:
            op.verify_()
        except (VerifyException, ValueError) as error:
            raise InvalidError(str(error), op) from None
        return
    op.check_form()
    for result in op.results:
        check_type(result, op)
    for region in op.regions:
        _verify_block(region.block, set() if op.has_trait(IsolatedFromAbove) else defined)
    op.check()


def _verify_calls(module: ModuleOp, function: cudnn.FunctionOp) -> None:
    callees = callees_of(module)
    for op in function.walk():
        if isinstance(op, dispatch.CallOp | plan.LaunchOp):
            callee = callees.get(op.symbol)
            op.require(callee is not None, f"@{op.symbol} is not defined")
            assert callee is not None
            buffers = len(op.operands) + len(op.results)
            op.require(
                buffers == callee.buffer_count, f"@{op.symbol} takes {callee.buffer_count} buffers, not {buffers}"
            )
            if isinstance(callee, kernel.KernelOp):
                op.require(
                    len(op.sizes) == callee.sizes, f"@{op.symbol} takes {callee.sizes} sizes, not {len(op.sizes)}"
                )


def callees_of(module: ModuleOp) -> dict[str, dispatch.CalleeOp]:
    callees: dict[str, dispatch.CalleeOp] = {}
    for op in module.ops:
        if isinstance(op, dispatch.CalleeOp):
            op.require(callees.setdefault(op.symbol, op) is op, f"@{op.symbol} is defined twice")
    return callees
