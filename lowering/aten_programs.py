"""Every graph op as ATen calls. This is the ATen engine, and what the ops mean to the reference executor."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ..dialects import cudnn
from ..dialects.dtypes import BOOL, F8E5M2, F64, I64, DType, accumulator, saturation_range
from ..dialects.sizes import Expr, Size
from ..dialects.tensor import tensor_of
from ..passes.composites import decompose
from ..passes.rewriting import isolate, returned
from .aten_orderings import ORDERING_RULES

Ref = dict[str, Any]
_HERE: Ref = {"device": None}


class AtenProgram:
    def __init__(self, ops: Iterable[Operation], arguments: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
        self.sizes: list[Size] = []
        self._calls: list[dict[str, Any]] = []
        self._count = len(arguments)
        self._refs: dict[SSAValue, Ref] = {value: {"value": position} for position, value in enumerate(arguments)}
        for op in ops:
            self._translate(op)
        returns = [self._refs[result]["value"] for result in results]
        self.text = json.dumps({"calls": self._calls, "returns": returns}, default=self._encode, separators=(",", ":"))

    def _translate(self, op: Operation) -> None:
        if isinstance(op, cudnn.AtenOp):
            self._opaque(op)
        elif isinstance(op, cudnn.CompositeOp):
            self._composite(op)
        elif isinstance(op, cudnn.OrderingOp | cudnn.OrdinalOp):
            outcomes = ORDERING_RULES[type(op)](self, op, *(self._refs[operand] for operand in op.operands))
            self._refs |= {r: self.to(each, tensor_of(r).dtype) for r, each in zip(op.results, outcomes, strict=True)}
        elif isinstance(op, cudnn.TensorOp):
            rule = next(rule for kind, rule in _RULES.items() if isinstance(op, kind))
            outcome = rule(self, op, *(self._refs[operand] for operand in op.operands))
            computes = isinstance(op, cudnn.PointwiseOp | cudnn.RowOp | cudnn.ProductOp)
            outcome = (
                self._within_float8(outcome, op.output.dtype) if computes and op.output.dtype.is_float8 else outcome
            )
            self._refs[op.result] = self.to(outcome, op.output.dtype)

    def _composite(self, op: cudnn.CompositeOp) -> None:
        operands = list(dict.fromkeys(op.operands))
        block = isolate([op], operands, op.results)
        assert isinstance(block.first_op, cudnn.CompositeOp)
        decompose(block.first_op)
        self._refs.update(zip(block.args, (self._refs[operand] for operand in operands), strict=True))
        for part in block.ops:
            self._translate(part)
        self._refs.update(zip(op.results, (self._refs[value] for value in returned(block)), strict=True))

    def _within_float8(self, value: Ref, dtype: DType) -> Ref:
        """PyTorch would overflow."""
        value = self.to(value, accumulator(dtype))
        clamped = self.call("clamp", value, *saturation_range(dtype))
        return self.call("where.self", self.call("isinf", value), value, clamped) if dtype == F8E5M2 else clamped

    def call(self, name: str, *arguments: object, **named: object) -> Ref:
        return self._record(f"aten.{name}" if "." in name else f"aten.{name}.default", arguments, named, (0,))[0]

    def to(self, value: Ref, dtype: DType) -> Ref:
        return self.call("to.dtype", value, dtype)

    def number(self, value: float | Size, dtype: DType, shape: Sequence[Size] = ()) -> Ref:
        return self.to(self.call("full", shape, value, dtype=accumulator(dtype), device=_HERE), dtype)

    def _record(self, target: str, arguments: object, named: object, picks: Sequence[int]) -> list[Ref]:
        self._calls.append({"target": target, "args": arguments, "kwargs": named, "picks": picks})
        self._count += len(picks)
        return [{"value": number} for number in range(self._count - len(picks), self._count)]

    def _encode(self, value: object) -> Ref:
        if isinstance(value, DType):
            return {"dtype": value.torch_name}
        assert isinstance(value, Expr), value
        self.sizes.append(value)
        return {"size": len(self.sizes) - 1}

    def _opaque(self, op: cudnn.AtenOp) -> None:
        def rebind(entry: Ref) -> object:
            if list(entry) == ["value"]:
                return self._refs[op.operands[entry["value"]]]
            return op.sizes[entry["size"]] if list(entry) == ["size"] else entry

        arguments, named = json.loads(op.arguments, object_hook=rebind)
        self._refs.update(zip(op.results, self._record(op.target, arguments, named, op.picks), strict=True))


def _slice(p: AtenProgram, op: cudnn.SliceOp, x: Ref) -> Ref:
    for axis, (start, size, step) in enumerate(zip(op.start, op.shape, op.step, strict=True)):
        x = p.call("slice.Tensor", x, axis, start, start + size * step, step)
    return x


def _iota(p: AtenProgram, length: Size, axis: int, rank: int) -> Ref:
    positions = p.call("arange", length, dtype=I64, device=_HERE)
    return p.call("reshape", positions, [length if other == axis else 1 for other in range(rank)])


def _pointwise(p: AtenProgram, op: cudnn.PointwiseOp, *operands: Ref) -> Ref:
    outcome = _mode(p, op, *operands)
    if op.saturate and op.output.dtype.is_float8:
        return p.call("clamp", p.to(outcome, F64), *saturation_range(op.output.dtype))
    if not op.saturate or op.output.dtype.kind != "int" or op.output.dtype == op.compute_dtype:
        return outcome
    lowest, highest = saturation_range(op.output.dtype)
    return p.call("clamp", p.call("round", p.to(outcome, F64)), float(lowest), math.nextafter(highest + 1, 0))


def _mode(p: AtenProgram, op: cudnn.PointwiseOp, *operands: Ref) -> Ref:
    first = op.mode == "where"
    values = [p.to(value, BOOL if n < first else accumulator(op.compute_dtype)) for n, value in enumerate(operands)]
    if op.mode == "cast":
        return values[0]
    if op.mode == "gelu_tanh":
        return p.call("gelu", *values, approximate="tanh")
    overloads = {
        "where": "self",
        "pow": "Tensor_Tensor",
        **dict.fromkeys(("maximum", "minimum", "fmax", "fmin", "atan2", "floor_divide"), "default"),
    }
    return p.call(f"{op.mode}.{overloads.get(op.mode, 'Tensor' if len(values) == 2 else 'default')}", *values)


def _paddings(low: Sequence[Size], high: Sequence[Size]) -> list[Size]:
    return [amount for pair in reversed(list(zip(low, high, strict=True))) for amount in pair]


def _indices(p: AtenProgram, op: cudnn.GatherOp | cudnn.ScatterOp, indices: Sequence[Ref]) -> list[Ref]:
    """ATen wraps negative indices, so where the op does not, they are moved out of range."""
    wide = [p.to(index, I64) for index in indices]
    if op.wrap:
        return wide
    pairs = zip(wide, op.inputs[0].shape, strict=True)
    return [p.call("masked_fill.Scalar", index, p.call("lt.Scalar", index, 0), extent) for index, extent in pairs]


def _exchange(p: AtenProgram, op: cudnn.ExchangeOp, x: Ref) -> Ref:
    pairs = p.call("reshape", x, [op.output.numel // (2 * op.distance), 2, op.distance])
    return p.call("reshape", p.call("flip", pairs, [1]), op.output.shape)


def _scatter(p: AtenProgram, op: cudnn.ScatterOp, base: Ref, updates: Ref, *indices: Ref) -> Ref:
    full = [p.call("expand", index, op.inputs[1].shape) for index in _indices(p, op, indices)]
    return p.call("index_put", p.call("contiguous", base), full, updates, op.add)


def _widened(p: AtenProgram, op: cudnn.TensorOp, *operands: Ref) -> list[Ref]:
    widest = max(accumulator(op.inputs[0].dtype), op.output.dtype, key=lambda dtype: dtype.bytes)
    return [p.to(operand, accumulator(widest)) for operand in operands]


def _reduce(p: AtenProgram, mode: str, x: Ref, axes: Sequence[int]) -> Ref:
    if mode == "prod" or not axes:
        for axis in axes:
            x = p.call("prod.dim_int", x, axis, True)
        return x
    name = {"sum": "sum.dim_IntList", "mean": "mean.dim", "max": "amax", "min": "amin"}.get(mode, mode)
    return p.call(name, x, axes[0] if mode.startswith("arg") else axes, True)


def _reduction(p: AtenProgram, op: cudnn.ReduceOp, x: Ref) -> Ref:
    wide = p.to(x, accumulator(op.inputs[0].dtype)) if op.mode.startswith("arg") else _widened(p, op, x)[0]
    return _reduce(p, op.mode, wide, op.axes)


def _softmax(p: AtenProgram, x: Ref, axes: Sequence[int], log: bool = False, safe: bool = False) -> Ref:
    largest = _reduce(p, "max", x, axes)
    shifted = p.call("sub.Tensor", x, largest)
    weights = p.call("exp", shifted)
    total = _reduce(p, "sum", weights, axes)
    outcome = p.call("sub.Tensor", shifted, p.call("log", total)) if log else p.call("div.Tensor", weights, total)
    return p.call("masked_fill.Scalar", outcome, p.call("isneginf", largest), 0) if safe else outcome


def _norm(p: AtenProgram, op: cudnn.NormOp, *operands: Ref) -> Ref:
    x, *options = _widened(p, op, *operands)
    if isinstance(op, cudnn.LayerNormOp):
        x = p.call("sub.Tensor", x, _reduce(p, "mean", x, op.axes))
    variance = _reduce(p, "mean", p.call("square", x), op.axes)
    x = p.call("mul.Tensor", x, p.call("rsqrt", p.call("add.Scalar", variance, op.epsilon)))
    for port, operand in zip(op.given_ports, options, strict=True):
        x = p.call("mul.Tensor" if port == "scale" else "add.Tensor", x, operand)
    return x


def _product(p: AtenProgram, op: cudnn.ProductOp, *operands: Ref) -> Ref:
    stays_narrow = len(operands) == 2 and op.output.dtype == op.inputs[0].dtype and not op.output.dtype.is_float8
    left, right, *bias = operands if stays_narrow else _widened(p, op, *operands)
    if isinstance(op, cudnn.ConvOp):
        padded, zeros = p.call("constant_pad_nd", left, _paddings(op.pad_low, op.pad_high)), [0] * len(op.stride)
        outcome = p.call("convolution", padded, right, None, op.stride, zeros, op.dilation, False, zeros, op.groups)
    else:
        outcome = p.call("matmul", left, right)
    return p.call("add.Tensor", outcome, *bias) if bias else outcome


def _pool(p: AtenProgram, op: cudnn.PoolOp, image: Ref) -> Ref:
    def reduce_windows(x: Ref, mode: str) -> Ref:
        x = p.call("constant_pad_nd", x, _paddings(op.pad_low, op.pad_high), -math.inf if mode == "max" else 0)
        for axis, (window, stride, dilation) in enumerate(zip(op.window, op.stride, op.dilation, strict=True), 2):
            taps = p.call(
                "slice.Tensor", p.call("unfold", x, axis, dilation * (window - 1) + 1, stride), -1, 0, None, dilation
            )
            x = p.call("squeeze.dim", _reduce(p, mode, taps, [-1]), -1)
        return x

    (x,) = _widened(p, op, image)
    if op.mode == "average_inside":
        return p.call("div.Tensor", reduce_windows(x, "sum"), reduce_windows(p.call("ones_like", x), "sum"))
    return reduce_windows(x, "max" if op.mode == "max" else "mean")


_RULES: dict[type[Operation], Callable[..., Ref]] = {
    cudnn.ReshapeOp: lambda p, op, x: p.call("reshape", x, op.shape),
    cudnn.PermuteOp: lambda p, op, x: p.call("permute", x, op.order),
    cudnn.BroadcastOp: lambda p, op, x: p.call("expand", x, op.shape),
    cudnn.SliceOp: _slice,
    cudnn.ReinterpretOp: lambda p, op, x: p.call("view.dtype", x, op.dtype),
    cudnn.PointwiseOp: _pointwise,
    cudnn.ConstantOp: lambda p, op: p.number(op.value, op.dtype, op.shape),
    cudnn.ByValueOp: lambda p, op, x: p.call("reshape", p.call("_to_copy", x, device=_HERE), op.shape),
    cudnn.IotaOp: lambda p, op: p.call("expand", _iota(p, op.shape[op.axis], op.axis, len(op.shape)), op.shape),
    cudnn.ConcatenateOp: lambda p, op, *parts: p.call("cat", parts, op.axis),
    cudnn.PadOp: lambda p, op, x: p.call("constant_pad_nd", x, _paddings(op.low, op.high), op.value),
    cudnn.GatherOp: lambda p, op, x, *indices: p.call("index.Tensor", x, _indices(p, op, indices)),
    cudnn.ExchangeOp: _exchange,
    cudnn.ScatterOp: _scatter,
    cudnn.ReduceOp: _reduction,
    cudnn.SoftmaxOp: lambda p, op, x: _softmax(p, _widened(p, op, x)[0], op.axes, op.log, op.safe),
    cudnn.NormOp: _norm,
    cudnn.ProductOp: _product,
    cudnn.PoolOp: _pool,
}
