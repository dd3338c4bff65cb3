"""A function of the scores as a tree of steps, which is easier to take apart than a `score_mod` region."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, DType, accumulator
from ...dialects.sizes import Sizes
from ...dialects.tensor import Tensor, TensorType, tensor_of
from ..rewriting import erase
from .numbers import constant_factor, is_widening, number_in

ONE = (1, 1, 1, 1)


@dataclass(frozen=True, eq=False)
class Step:
    """An op that depends on the scores. Its other operands are values of the graph, of rank 4."""

    operands: tuple[Step | SSAValue, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict[str, Any])
    dtype: DType = F32
    kind: type[cudnn.TensorOp] = cudnn.PointwiseOp
    ports: tuple[str, ...] = ()
    """The names of the last operands, if they are optional."""
    written_dtype: DType = F32
    """What the program that it came from rounds it to."""

    @property
    def mode(self) -> str:
        """Empty unless it is pointwise arithmetic in f32, or a cast."""
        is_plain = self.kind is cudnn.PointwiseOp and self.params.get("compute", F32) == F32
        mode = self.params.get("mode", "") if is_plain else ""
        return mode if self.dtype == F32 or mode == "cast" else ""

    def tree(self) -> list[Step]:
        """This step and all before it, each once and after its operands."""
        found: dict[Step, None] = {}

        def visit(step: Step) -> None:
            for operand in step.operands:
                if isinstance(operand, Step) and operand not in found:
                    visit(operand)
            found[step] = None

        visit(self)
        return list(found)

    def tensors(self) -> Iterator[SSAValue]:
        """All that it reads but the scores and plain numbers."""
        operands = (operand for step in self.tree() for operand in step.operands)
        return (each for each in operands if isinstance(each, SSAValue) and number_in(each) is None)


SCORES = Step()


def applied(mode: str, *operands: Step | SSAValue) -> Step:
    return Step(operands, {"mode": mode, "compute": F32})


def step_like(op: cudnn.TensorOp, operands: Sequence[Step | SSAValue]) -> Step:
    """In f32, without the roundings that the op only implies."""
    params, dtype = op.params, op.output.dtype
    if is_widening(op) and isinstance(operands[0], Step):
        return operands[0]
    if isinstance(op, cudnn.PointwiseOp) and op.mode != "cast":
        params, dtype = params | {"compute": accumulator(op.compute_dtype)}, F32 if dtype.is_half else dtype
    return Step(tuple(operands), params, dtype, type(op), op.given_ports, op.output.dtype)


def without_scale(last: Step) -> tuple[Step, float]:
    """Takes off the constant factors that come before anything else."""
    steps, scale, copies = last.tree(), 1.0, {SCORES: SCORES}
    for before, step in pairwise(steps):
        is_only_reader = sum(before in other.operands for other in steps) == 1
        if is_only_reader and copies[before] is SCORES and (found := constant_factor(step.mode, step.operands)):
            copies[step], scale = SCORES, scale * found[1]
        else:
            operands = tuple(copies[each] if isinstance(each, Step) else each for each in step.operands)
            copies[step] = replace(step, operands=operands)
    return copies[last], scale


def read_region(b: GraphBuilder, op: cudnn.SdpaOp) -> Step | None:
    """What does not depend on the scores moves out to `b`. None if the outcome does not depend on them."""
    if not op.regions:
        return SCORES
    known: dict[SSAValue, Step | SSAValue] = dict(zip(op.block.args, (SCORES, *op.unnamed_operands), strict=True))
    *ops, end = op.block.ops
    for inner in ops:
        assert isinstance(inner, cudnn.TensorOp)
        operands, dtype = [known[operand] for operand in inner.operands], inner.output.dtype
        values = [operand for operand in operands if isinstance(operand, SSAValue)]
        if isinstance(inner, cudnn.PositionOp):
            known[inner.result] = b.cast(b.iota(inner.output.shape[inner.axis], inner.axis, 4), dtype)
        elif len(values) < len(operands):
            known[inner.result] = step_like(inner, operands)
        else:
            known[inner.result] = _emitted(b, Step((), inner.params, dtype, type(inner), inner.given_ports), values)
    outcome = known[end.operands[0]]
    return outcome if isinstance(outcome, Step) else None


def _emitted(b: GraphBuilder, step: Step, operands: Sequence[SSAValue]) -> SSAValue:
    unnamed = len(operands) - len(step.ports)
    named = dict(zip(step.ports, operands[unnamed:], strict=True))
    return b.op(step.kind, *operands[:unnamed], into=step.dtype, **step.params, **named)


def with_region(b: GraphBuilder, op: cudnn.SdpaOp, last: Step, **changes: Any) -> cudnn.SdpaOp:
    """A copy of the op with this function of the scores, and other named operands or parameters."""
    arguments = op.named_operands | op.params | changes
    tensors = list(dict.fromkeys(last.tensors()))
    operands = [*(arguments.pop(port) for port in op.ports), *tensors]
    blocks = [] if last is SCORES else [_region(b, last, op.score_shape, tensors)]
    return b.make(cudnn.SdpaOp, operands, blocks, [tensor_of(result).dtype for result in op.results], **arguments)


def substituted(old: cudnn.SdpaOp, new: cudnn.SdpaOp) -> cudnn.SdpaOp:
    for before, after in zip(old.results, new.results, strict=True):
        before.replace_all_uses_with(after)
    erase(old)
    return new


def _region(outside: GraphBuilder, last: Step, shape: Sizes, tensors: Sequence[SSAValue]) -> Block:
    types = [Tensor(shape, F32), *(tensor_of(value).with_strides(None) for value in tensors)]
    block = Block(arg_types=map(TensorType, types))
    b = GraphBuilder(block)
    b.location = outside.location
    known: dict[Step | SSAValue, SSAValue] = dict(zip((SCORES, *tensors), block.args, strict=True))
    for step in last.tree()[1:]:
        for each in step.operands:
            if isinstance(each, SSAValue) and each not in known and (number := number_in(each)) is not None:
                known[each] = b.constant(number, accumulator(tensor_of(each).dtype), ONE)
        known[step] = _emitted(b, step, [known[operand] for operand in step.operands])
    b.insert(cudnn.ReturnOp.make([b.cast(known[last], F32)]))
    return block
