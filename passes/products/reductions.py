"""Gives a reduction of a product to the GEMM's epilogue, where the cost model finds that faster.

An epilogue reduces along its rows. So the product is transposed for a reduction along its columns, and a run of
columns that is reduced by itself becomes a batch.
"""

from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, I32, I64, accumulator
from ...dialects.sizes import Size, hint, product
from ...dialects.tensor import tensor_of
from ..composites.reductions import join_parts
from ..domain import Domain, is_amax
from ..engines import Gate
from ..engines.base import work_of
from ..engines.gemm import best_span, problem_of
from ..epilogues import epilogue_before
from ..rewriting import erase
from .turning import turn

_MOST_STEPS = 32


@dataclass(frozen=True)
class _Way:
    """How a reduction's `axes`, taken as one, come to lie along the product's rows."""

    axes: tuple[int, ...]
    transposed: bool
    segments: Size


def move_reductions(block: Block, gate: Gate) -> bool:
    reductions = [op for op in block.ops if isinstance(op, cudnn.ReduceOp) and not is_amax(op)]
    return sum(_move(op, gate) for op in reductions) > 0


def _move(op: cudnn.ReduceOp, gate: Gate) -> bool:
    found, dtype = epilogue_before(op.operands), accumulator(op.inputs[0].dtype)
    if not found or dtype not in ((F32,) if op.mode.startswith("arg") else (F32, I32, I64)) or _is_spread(op):
        return False
    matmul = found.latest
    if isinstance(matmul, cudnn.GroupedMatmulOp) or gate.choose(matmul).engine.name != "gemm":
        return False
    is_stored = not _is_only_reduced(matmul.result)
    may_turn = not is_stored and len(found.products) == 1 and isinstance(matmul, cudnn.MatmulOp)
    way = _way_for(op, found.domain)
    if way is None or not (may_turn or (way.transposed, way.segments) == (False, 1)):
        return False
    given = problem_of(matmul, ())
    m, n = (given.n, given.m) if way.transposed else (given.m, given.n)
    problem = replace(given, batch=given.batch * hint(way.segments), m=m, n=n // hint(way.segments))
    span = best_span(matmul, gate.target, replace(problem, work=sum(map(work_of, [*found.own_steps, op]))), is_stored)
    if span is None:
        return False
    if isinstance(matmul, cudnn.MatmulOp) and (way.transposed, way.segments) != (False, 1):
        turn(matmul, way.transposed, way.segments)
    op.result.replace_all_uses_with(_in_parts(GraphBuilder(op), op, way.axes, span or None))
    erase(op)
    return True


def _is_spread(op: cudnn.ReduceOp) -> bool:
    """Whether the outcome meets the rows again, as in a norm. A row kernel does both in one pass."""
    nearest = [op.result]
    for _ in range(_MOST_STEPS):
        users = {use.operation for value in nearest for use in value.uses}
        nearest = [user.result for user in users if isinstance(user, cudnn.PointwiseOp | cudnn.ViewOp)]
        if any(tensor_of(value).numel == op.inputs[0].numel for value in nearest):
            return True
    return False


def _is_only_reduced(value: SSAValue) -> bool:
    nearest = [value]
    for _ in range(_MOST_STEPS):
        users = [
            op for op in {use.operation for each in nearest for use in each.uses} if type(op) is not cudnn.ReduceOp
        ]
        if not all(isinstance(op, cudnn.PointwiseOp | cudnn.BijectiveViewOp) for op in users):
            return False
        nearest = [op.results[0] for op in users]
    return not nearest


def _way_for(op: cudnn.ReduceOp, domain: Domain) -> _Way | None:
    shape = op.inputs[0].shape
    if (position := domain.pinned.get(op.operands[0])) is None:
        return None
    axes = sorted(op.axes)
    runs = (axes[first:last] for last in range(len(axes), 0, -1) for first in range(last))
    for run in (run for run in runs if run == [*range(run[0], run[-1] + 1)]):
        length, index = product(shape[axis] for axis in run), 0
        for axis in run:
            index = index * shape[axis] + position[axis]
        for side in (-1, -2) if length != 1 else ():
            own, extent = domain.point[side], domain.shape[side]
            in_runs = product(domain.shape[:-2]) == 1 and extent // length * length == extent
            if index == own or (in_runs and index == own % length):
                return _Way(tuple(run), side == -2, extent // length)
    return None


def _in_parts(b: GraphBuilder, op: cudnn.ReduceOp, run: tuple[int, ...], length: int | None) -> SSAValue:
    shape, axis = op.inputs[0].shape, run[-1]
    merged = [product(shape[a] for a in run) if n == axis else 1 if n in run else size for n, size in enumerate(shape)]
    source = b.reshape(op.operands[0], merged)
    return join_parts(b, op, lambda mode: b.op(cudnn.ReducePartsOp, source, axis=axis, mode=mode, length=length))
