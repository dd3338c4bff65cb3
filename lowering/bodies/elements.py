"""Computes one element of any value of a dispatch, by asking its operands for the elements that it needs."""

import itertools
import math
from collections.abc import Callable

from xdsl.dialects import builtin
from xdsl.ir import BlockArgument, SSAValue

from ...dialects import cudnn, scalar
from ...dialects.cudnn.views import project
from ...dialects.dtypes import DType, accumulator
from ...dialects.sizes import Expr, Size, Sizes, at_least, product
from ...dialects.tensor import tensor_of
from ...passes.domain import Domain
from . import minifloats
from .addressing import Body, Guards
from .modes import apply_mode, exp
from .ordinals import ordinal
from .scalars import FLOATS, working_type

ALWAYS = Guards()
_COMBINE = {"sum": ("addf", "addi"), "mean": ("addf", ""), "prod": ("mulf", "muli")}
_COMBINE |= {"max": ("maximumf", "maxsi"), "min": ("minimumf", "minsi")}


class Elements:
    def __init__(self, body: Body, domain: Domain, buffer_of: Callable[[BlockArgument], int]) -> None:
        self.body, self.domain, self.buffer_of = body, domain, buffer_of
        self.known: dict[tuple[SSAValue, Sizes, Guards], SSAValue] = {}
        self.sums: dict[SSAValue, SSAValue] = {}
        """Of each product, in an epilogue."""
        self.partner: Elements | None = None
        """The same epilogue at the other column of a pair."""
        self.is_partner = False

    def at(self, value: SSAValue, index: Sizes, guards: Guards = ALWAYS) -> SSAValue:
        """The element, in its dtype's working type. The index may be that of a larger shape which it broadcasts to."""
        key = (value, project(index, tensor_of(value).shape), guards)
        if key not in self.known:
            element, dtype = self._compute(*key), tensor_of(value).dtype
            rounds = dtype.is_half and not isinstance(value, BlockArgument) and _is_stored(value)
            self.known[key] = self.body.convert(element, dtype, rounded=True) if rounds else element
        return self.known[key]

    def checked_index(self, op: cudnn.GatherOp | cudnn.ScatterOp, index: Sizes, guards: Guards = ALWAYS) -> Sizes:
        """Where a gather reads, or a scatter writes."""
        body, shape = self.body, op.inputs[0].shape
        positions: list[Size] = []
        for operand, extent in zip(op.operands[len(op.ports) :], shape, strict=True):
            plain = _as_index(operand, index)
            if plain is not None and at_least(plain, 0) and at_least(extent - 1, plain):
                positions.append(plain)
                continue
            position, limit = body.retype(self.at(operand, index, guards), builtin.i64), body.index(extent)
            if op.wrap:
                position = body.select(body.compare("lt", position, 0), body.op("addi", position, limit), position)
            if needed := body.holds(guards):
                position = body.select(needed, position, 0)
            inside = body.compare("ult", position, limit)
            checked = scalar.CheckOp.make([inside, position], [builtin.i64], message="index out of range")
            positions.append(body.computed_index(body.add(checked), extent))
        return tuple(positions)

    def _compute(self, value: SSAValue, index: Sizes, guards: Guards) -> SSAValue:
        if isinstance(value, BlockArgument):
            return self.body.load(self.buffer_of(value), index, guards)
        body, op, dtype = self.body, value.owner, tensor_of(value).dtype
        match op:
            case cudnn.ViewOp():
                return self.at(op.operands[0], op.source_index(index), guards)
            case cudnn.ConstantOp():
                return self._number(op.value, dtype)
            case cudnn.ByValueOp(operands=[BlockArgument() as argument]):
                bits = scalar.ImmediateOp.make((), [scalar.stored_type(dtype)], buffer=self.buffer_of(argument))
                return body.from_stored(body.add(bits), dtype)
            case cudnn.IotaOp():
                return body.index(index[op.axis])
            case cudnn.PointwiseOp():
                return self._pointwise(op, index, guards)
            case cudnn.GatherOp():
                return self.at(op.operands[0], self.checked_index(op, index, guards), guards)
            case cudnn.ConcatenateOp():
                return self._concatenate(op, index, guards)
            case cudnn.PadOp():
                inner = tuple(i - low for i, low in zip(index, op.low, strict=True))
                return self.padded(op.operands[0], inner, self._number(op.value, dtype), guards)
            case cudnn.OrdinalOp():
                return ordinal(body, self.at(op.operands[0], index, guards), op.inputs[0].dtype)
            case cudnn.ExchangeOp(operands=[source]):
                owner = self.partner if self.partner and source in self.domain.pinned else self
                return owner.at(source, op.source_index(index), guards)
            case cudnn.TensorOp() if value in self.sums:
                return self._sum(op, index, dtype)
            case cudnn.PoolOp():
                return self._pool(op, index)
            case cudnn.ReducePartsOp():
                return self._part(op)
            case cudnn.RowOp():
                return body.convert(self._row(op, index), dtype)
            case _:
                raise AssertionError(f"{op} has no scalar form")

    def _sum(self, op: cudnn.TensorOp, index: Sizes, dtype: DType) -> SSAValue:
        body, total = self.body, self.sums[op.result]
        op.require(self.is_partner or index == self.domain.point, "an epilogue has only its own point's sum")
        if bias := op.port("bias"):
            total = body.op(
                "addf" if total.type in FLOATS else "addi", total, body.retype(self.at(bias, index), total.type)
            )
        return body.convert(total, dtype)

    def _part(self, op: cudnn.ReducePartsOp) -> SSAValue:
        source, kind = op.operands[0], working_type(accumulator(op.inputs[0].dtype))
        x = self.body.retype(self.at(source, self.domain.pinned[source]), kind)
        return self._combine(op.mode if op.mode in scalar.ONE_PASS else _COMBINE[op.mode][kind not in FLOATS], x)

    def _number(self, number: float | Size, dtype: DType) -> SSAValue:
        body = self.body
        held = body.index(number) if isinstance(number, Expr) else body.constant(number, working_type(dtype))
        return body.convert(held, dtype, rounded=True)

    def _pointwise(self, op: cudnn.PointwiseOp, index: Sizes, guards: Guards) -> SSAValue:
        body, compute = self.body, op.compute_dtype
        operands = [self.at(operand, index, guards) for operand in op.operands]
        first = op.mode == "where"
        operands[first:] = [body.retype(operand, working_type(compute)) for operand in operands[first:]]
        operands[:first] = [body.retype(condition, builtin.i1) for condition in operands[:first]]
        outcome = apply_mode(body, op.mode, operands, op.output.dtype)
        if op.saturate and op.output.dtype.kind == "int":
            outcome = body.saturated(outcome, op.output.dtype)
        elif op.saturate and op.output.dtype.is_float8:
            outcome = minifloats.finite(body, body.retype(outcome, builtin.f32), op.output.dtype)
        return body.convert(outcome, op.output.dtype, rounded=op.mode == "cast")

    def padded(self, source: SSAValue, index: Sizes, fill: SSAValue, guards: Guards = ALWAYS) -> SSAValue:
        """The element if the index lies inside the source, and else `fill`."""
        inside = _inside(index, tensor_of(source).shape)
        element = self.at(source, index, Guards(guards.non_negative + inside.non_negative))
        condition = self.body.holds(inside)
        return element if condition is None else self.body.select(condition, element, fill)

    def _concatenate(self, op: cudnn.ConcatenateOp, index: Sizes, guards: Guards) -> SSAValue:
        outcome = self._number(0, op.output.dtype)
        start: Size = 0
        for operand, tensor in zip(op.operands, op.inputs, strict=True):
            shifted = (*index[: op.axis], index[op.axis] - start, *index[op.axis + 1 :])
            outcome = self.padded(operand, shifted, outcome, guards)
            start += tensor.shape[op.axis]
        return outcome

    def _pool(self, op: cudnn.PoolOp, index: Sizes) -> SSAValue:
        body, kind = self.body, working_type(op.output.dtype)
        outcome = fill = body.constant(-math.inf if op.mode == "max" else 0, kind)
        count = body.constant(0, kind)
        for tap in itertools.product(*map(range, op.window)):
            position = (*index[:2], *op.image_position(index[2:], tap))
            outcome = body.op(
                "maximumf" if op.mode == "max" else "addf", outcome, self.padded(op.operands[0], position, fill)
            )
            counts = body.holds(_inside(position, op.inputs[0].shape)) if op.mode == "average_inside" else None
            count = body.op("addf", count, 1 if counts is None else body.retype(counts, kind))
        return outcome if op.mode == "max" else body.op("divf", outcome, count)

    def _combine(self, combine: str, value: SSAValue) -> SSAValue:
        kind = builtin.i64 if combine.startswith("arg") else value.type
        total = self.body.add(scalar.ReduceOp.make([value], [kind], combine=combine))
        self.body.varying.discard(total)
        return total

    def _first_best(self, mode: str, x: SSAValue) -> SSAValue:
        body, (axis,) = self.body, self.domain.axes
        is_best = body.compare("eq", x, self._reduce(mode, x))
        is_best = body.op("ori", is_best, body.compare("ne", x, x)) if x.type in FLOATS else is_best
        places = (body.index(place) for place in (self.domain.point[axis], self.domain.shape[axis] - 1))
        return self._reduce("min", body.select(is_best, *places))

    def _log_sum_exp(self, x: SSAValue, fast: bool) -> SSAValue:
        body, largest = self.body, self._reduce("max", x)
        base = body.select(body.compare("eq", body.op("absf", largest), math.inf), 0, largest)
        return body.op("addf", body.op("log", self._reduce("sum", exp(body, body.op("subf", x, base), fast))), base)

    def _reduce(self, mode: str, value: SSAValue) -> SSAValue:
        body, domain = self.body, self.domain
        total = self._combine(_COMBINE[mode][value.type not in FLOATS], value)
        if mode != "mean":
            return total
        count = body.index(product(domain.shape[axis] for axis in domain.axes))
        return body.op("divf", total, body.retype(count, value.type))

    def _row(self, op: cudnn.RowOp, index: Sizes) -> SSAValue:
        body = self.body
        if isinstance(op, cudnn.ReduceOp) and op.mode.startswith("arg"):
            return self._first_best(op.mode[3:], self.at(op.operands[0], self.domain.point))
        widest = max(op.inputs[0].dtype, op.output.dtype, key=lambda dtype: dtype.bytes)
        x = body.retype(self.at(op.operands[0], self.domain.point), working_type(accumulator(widest)))
        if isinstance(op, cudnn.ReduceOp):
            is_fast = op.output.dtype.is_half and x.type == builtin.f32
            return self._log_sum_exp(x, is_fast) if op.mode == "logsumexp" else self._reduce(op.mode, x)
        if isinstance(op, cudnn.SoftmaxOp):
            return self._softmax(op, x)
        assert isinstance(op, cudnn.NormOp)
        if isinstance(op, cudnn.LayerNormOp):
            x = body.op("subf", x, self._reduce("mean", x))
        x = body.op(
            "mulf", x, body.op("rsqrt", body.op("addf", self._reduce("mean", body.op("mulf", x, x)), op.epsilon))
        )
        for port, combine in (("scale", "mulf"), ("bias", "addf")):
            if operand := op.port(port):
                x = body.op(combine, x, body.retype(self.at(operand, index), x.type))
        return x

    def _softmax(self, op: cudnn.SoftmaxOp, x: SSAValue) -> SSAValue:
        body = self.body
        largest = self._reduce("max", x)
        unseen = body.compare("eq", largest, -math.inf)
        shifted = body.op("subf", x, body.select(unseen, 0, largest) if op.safe else largest)
        weight = exp(body, shifted, fast=op.output.dtype.is_half and x.type == builtin.f32)
        total = self._reduce("sum", weight)
        if op.log:
            return body.op("subf", shifted, body.op("log", total))
        return body.op("mulf", weight, body.op("divf", 1, body.select(unseen, 1, total) if op.safe else total))


def _is_stored(value: SSAValue) -> bool:
    """Then all readers must see it as memory holds it. The gradient of a maximum looks there for an equal element."""
    users = (use.operation for use in value.uses)
    return any(
        isinstance(op, cudnn.ReturnOp) or (isinstance(op, cudnn.ViewOp) and _is_stored(op.result)) for op in users
    )


def _inside(index: Sizes, shape: Sizes) -> Guards:
    guards = ALWAYS
    for position, extent in zip(index, shape, strict=True):
        guards = guards.within(position, extent)
    return guards


def _as_index(value: SSAValue, index: Sizes) -> Size | None:
    """The element as a plain index, if it is a position or a number."""
    op, index = value.owner, project(index, tensor_of(value).shape)
    if isinstance(op, cudnn.ViewOp):
        return _as_index(op.operands[0], op.source_index(index))
    if isinstance(op, cudnn.ConstantOp) and not isinstance(op.value, float):
        return op.value
    return index[op.axis] if isinstance(op, cudnn.IotaOp) else None
