"""Finds attention by its structure: a matmul, a pointwise function of the scores, a softmax over the keys, a matmul.

The search starts at the second matmul and follows each axis back. Anything that it does not understand ends it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32, F64, DType
from ...dialects.tensor import tensor_of
from ..engines.limits import is_head_dim
from ..rewriting import erase, readers_through_views, views_above
from .axes import Axes, Axis, Factor, Placed, extent, finest, new_axes, replayed, source_axes, stretched_from
from .numbers import constant_factor, is_widening
from .scores import ONE, SCORES, Step, applied, step_like, with_region
from .softmaxes import Softmax, SoftmaxFinder

_MOST_STEPS = 96
"""Between the first matmul and the softmax."""


def recognise(last: cudnn.MatmulOp | cudnn.PointwiseOp) -> bool:
    """Gives the op's readers a `cudnn.sdpa` instead, if it is the second product, or divides that by the rows' sums."""
    found = next((match for side in (0, 1) for match in _matches(last, side)), None)
    if found:
        found.replace()
    return bool(found)


@dataclass(frozen=True)
class _Match:
    result: Placed
    first: cudnn.MatmulOp
    chain: dict[SSAValue, Axes]
    """The values from the first product to the softmax, in order."""
    softmax: Softmax
    inputs: tuple[Placed, Placed, Placed]
    scale: float
    frame: Axes
    """The batch, the heads, the queries and the keys."""
    depths: tuple[Axis, Axis]

    def replace(self) -> None:
        last, (batch, heads, queries, keys), (depth, width) = self.result.value.owner, self.frame, self.depths
        assert isinstance(last, cudnn.TensorOp)
        b = GraphBuilder(last)
        wanted = ((batch, heads, queries, depth), (batch, heads, keys, depth), (batch, heads, keys, width))
        q, k, v = (placed.viewed_as(b, axes) for placed, axes in zip(self.inputs, wanted, strict=True))
        sink = self.softmax.sink
        if sink is not None:
            sink = (
                b.cast(sink.smallest_as(b, self.frame), F32) if isinstance(sink, Placed) else b.constant(sink, F32, ONE)
            )
        scores = self._scores(b)
        plain = b.make(cudnn.SdpaOp, (q, k, v), scale=self.scale, safe=self.softmax.safe, sink=sink)
        whole = with_region(b, plain, scores)
        erase(plain)
        outcome = Placed(whole.result, (batch, heads, queries, width)).viewed_as(b, self.result.axes)
        if bias := last.port("bias"):
            outcome = b.pointwise("add", outcome, bias, into=last.output.dtype)
        if tensor_of(outcome).dtype == last.output.dtype:
            last.result.replace_all_uses_with(outcome)
        for cast in list(readers_through_views(last.result)):
            views = views_above(cast.operands[0])[1]
            cast.results[0].replace_all_uses_with(replayed(b, views, outcome))

    def _scores(self, b: GraphBuilder) -> Step:
        steps: dict[SSAValue, Step] = {}

        def operand(value: SSAValue, axes: Axes) -> Step | SSAValue:
            return steps.get(value) or Placed(value, stretched_from(axes, value)).smallest_as(b, self.frame)

        for value, axes in self.chain.items():
            op = value.owner
            assert isinstance(op, cudnn.TensorOp)
            if op is self.first:
                bias = op.port("bias")
                steps[value] = applied("add", SCORES, operand(bias, axes)) if bias else SCORES
            elif isinstance(op, cudnn.ViewOp):
                steps[value] = steps[op.operands[0]]
            else:
                steps[value] = step_like(op, [operand(each, axes) for each in op.operands])
        return steps[self.softmax.scores.value]


def _matches(last: cudnn.MatmulOp | cudnn.PointwiseOp, side: int) -> Iterator[_Match]:
    """`side` is the second product's operand that would hold the weights."""
    result, finder = Placed(last.result, new_axes(last.output.shape)), SoftmaxFinder()
    product, total = result, None
    if isinstance(last, cudnn.PointwiseOp):
        product, total = (Placed(value, stretched_from(result.axes, value)) for value in last.operands)
        product = finder.before_renaming(product, may_round=False)
    second, result_axes = product.value.owner, product.axes
    if not isinstance(second, cudnn.MatmulOp) or not is_head_dim(second.output.shape[-1 - side]):
        return
    if last.output.strides is not None or last.output.numel != second.output.numel or (total and second.port("bias")):
        return
    keys = (Factor(second.depth),)
    factors = _factors_of(second, result_axes, keys)
    v, _ = _before_widening(factors[1 - side], scales=False)
    finder.dtype = dtype = tensor_of(v.value).dtype
    if not dtype.is_half or second.output.dtype not in (dtype, F32) or not _is_rounded_to(last, dtype):
        return
    softmax = finder.divided_later(factors[side], total, keys) if total else finder.above(factors[side], keys)
    if softmax is None:
        return
    passed = finder.passed | ({second} - {last})
    steps = _steps_above(softmax.scores.value)
    for first in (op for op in steps if isinstance(op, cudnn.MatmulOp) and is_head_dim(op.depth)):
        chain = _chain(first, steps, softmax.scores)
        others = [
            second.operands[1 - side],
            *second.operands[2:],
            *([softmax.sink.value] if isinstance(softmax.sink, Placed) else []),
        ]
        if chain is None or not _is_private(passed | {value.owner for value in chain}, last, others):
            continue
        own, depth = chain[first.result], (Factor(first.depth),)
        key_side = int(set(finest(keys)) <= set(finest(own[-1])))
        if not set(finest(keys)) <= set(finest(own[key_side - 2])) <= set(finest(keys, *result_axes[:-2])):
            continue
        operands = _factors_of(first, own, depth)
        (q, q_scale), (k, k_scale) = (_before_widening(operands[n], scales=True) for n in (1 - key_side, key_side))
        if {tensor_of(q.value).dtype, tensor_of(k.value).dtype} != {dtype}:
            continue
        if frame := _frame(softmax, keys, own[-1 - key_side], (k, v)):
            depths = (depth, result_axes[-1 - side])
            yield _Match(result, first, chain, softmax, (q, k, v), q_scale * k_scale, frame, depths)


def _factors_of(op: cudnn.MatmulOp, result: Axes, depth: Axis) -> list[Placed]:
    *batch, rows, columns = result
    axes = ((*batch, rows, depth), (*batch, depth, columns))
    return [Placed(value, stretched_from(own, value)) for value, own in zip(op.operands, axes, strict=False)]


def _before_widening(placed: Placed, scales: bool) -> tuple[Placed, float]:
    """What views, casts to f32 and constant factors were applied to, and the product of those factors."""
    scale = 1.0
    while isinstance(op := (placed := placed.above_views()).value.owner, cudnn.PointwiseOp):
        found = constant_factor(op.mode, tuple(op.operands)) if scales else None
        if found and op.inputs[found[0]].with_strides(None) == op.output and op.compute_dtype == op.output.dtype:
            placed, scale = Placed(op.operands[found[0]], placed.axes), scale * found[1]
        elif is_widening(op):
            placed = Placed(op.operands[0], placed.axes)
        else:
            break
    return placed, scale


def _is_rounded_to(last: cudnn.TensorOp, dtype: DType) -> bool:
    """The weights may be rounded to 16 bits only if the result is too."""
    if last.output.dtype == dtype:
        return True
    return not last.port("bias") and all(
        isinstance(op, cudnn.PointwiseOp) and op.mode == "cast" and op.output.dtype == dtype
        for op in readers_through_views(last.result)
    )


def _steps_above(scores: SSAValue) -> list[Operation]:
    """The ops that lead to the scores element by element, each after its operands."""
    steps: list[Operation] = []
    seen: set[Operation] = set()

    def visit(op: object) -> None:
        if not isinstance(op, cudnn.PointwiseOp | cudnn.ReshapeOp | cudnn.PermuteOp | cudnn.MatmulOp):
            return
        if op not in seen and len(seen) < _MOST_STEPS and op.output.numel == tensor_of(scores).numel:
            seen.add(op)
            for operand in () if isinstance(op, cudnn.MatmulOp) else op.operands:
                visit(operand.owner)
            steps.append(op)

    visit(scores.owner)
    return steps


def _chain(first: cudnn.MatmulOp, steps: list[Operation], scores: Placed) -> dict[SSAValue, Axes] | None:
    """None if a score meets another one than itself, as in `s + s.T`, or is computed on in f64."""
    values = {first.result: None}
    for op in steps:
        if not isinstance(op, cudnn.MatmulOp) and not values.keys().isdisjoint(op.operands):
            values[op.results[0]] = None
    known = {scores.value: scores.axes}
    for value in reversed(values):
        op = value.owner
        assert isinstance(op, cudnn.TensorOp)
        axes = source_axes(op, known[value]) if isinstance(op, cudnn.ViewOp) else known[value]
        if axes is None or op.output.dtype == F64 or op.output.dtype.is_float8:
            return None
        for operand in (operand for operand in op.operands if operand in values):
            if [*map(finest, known.setdefault(operand, axes))] != [*map(finest, axes)]:
                return None
    return {value: known[value] for value in values}


def _is_private(ops: set[Operation | Block], last: Operation, others: list[SSAValue]) -> bool:
    """Whether nothing else reads the scores or the weights, not even as the values or the sink."""
    results = (result for op in ops if isinstance(op, Operation) for result in op.results)
    readers = {use.operation for result in results for use in result.uses}
    return readers <= ops | {last} and ops.isdisjoint(value.owner for value in others)


def _frame(softmax: Softmax, keys: Axis, query_side: Axis, shared: tuple[Placed, Placed]) -> Axes | None:
    """Says which factors are the batch, the heads and the queries, as closely to the softmax's own axes as it can."""
    sink = softmax.sink.above_views() if isinstance(softmax.sink, Placed) else None
    outer = [axis for axis in map(finest, softmax.scores.axes) if not axis or not set(axis) <= set(finest(keys))]
    if set(finest(*outer)) & set(finest(keys)):
        return None

    def is_shared(factor: Factor) -> bool:
        return not any(placed.varies_along([factor]) for placed in shared)

    def queries_in(axis: Axis) -> Axis:
        return tuple(factor for factor in axis if factor in finest(query_side) and is_shared(factor))

    place = next((n for n in reversed(range(len(outer))) if queries_in(outer[n])), None)
    queries = () if place is None else queries_in(outer[place])
    if sink and sink.varies_along(queries):
        if outer[-1]:
            return None
        queries = ()  # one query, and what a product took for its rows are heads
    if place is not None and queries:
        rest = tuple(factor for factor in outer[place] if factor not in queries)
        outer[place : place + 1] = [rest] if rest else []
    elif outer and not outer[-1]:
        outer.pop()
    if len(outer) == 1 and len(outer[0]) > 1:
        outer = [outer[0][:1], outer[0][1:]]
    split = -2 if len(outer) > 2 and all(map(is_shared, outer[-1])) else -1
    frame = (finest(*outer[:split]), finest(*outer[split:]), queries, keys)
    return None if 0 in map(extent, frame) else frame
