"""Rules for ATen's pointwise arithmetic and its reductions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from xdsl.ir import Block, SSAValue

from ...dialects import cudnn, dtypes, sizes
from ...dialects.builder import Operand
from ...dialects.dtypes import BOOL, DType, accumulator
from ...dialects.sizes import Expr
from ...dialects.tensor import tensor_of
from .rules import Site, axis_of, dtype_of, need, rule

_ON_BOOL = {"add": "bitwise_or", "maximum": "bitwise_or", "mul": "bitwise_and", "minimum": "bitwise_and"}


def _arithmetic(mode: str, s: Site, *operands: Operand) -> SSAValue:
    dtype = s.out.dtype
    need(dtype.kind != "opaque", f"there is no arithmetic on {dtype}")
    if dtype.kind != "float" and mode in ("floor", "ceil", "round", "trunc") and isinstance(operands[0], SSAValue):
        return operands[0]
    if dtype.kind == "int":  # a 0-d operand may be wider than the result, and wraps before it is used
        operands = tuple(s.b.cast(x, dtype) if isinstance(x, SSAValue) else x for x in operands)
    return s.b.pointwise(_ON_BOOL.get(mode, mode) if dtype == BOOL else mode, *operands, compute=dtype)


_UNARY = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan tanh erf sigmoid silu neg abs relu"
_ROUNDING = "floor ceil round trunc"
_IN_ALL_OVERLOADS = "mul atan2 maximum minimum floor_divide remainder fmod"
_BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_not"

for _mode in f"{_UNARY} {_ROUNDING}".split():
    rule(f"{_mode}.default")(partial(_arithmetic, _mode))
for _mode in f"{_IN_ALL_OVERLOADS} {_BITWISE}".split():
    rule(_mode)(partial(_arithmetic, _mode))
rule("reciprocal")(lambda s, x: _arithmetic("div", s, 1, x))


def _sum_of_two(mode: str, s: Site, x: Operand, y: Operand, alpha: Any = 1) -> SSAValue:
    if alpha != 1:
        y = s.b.pointwise("mul", y, alpha, compute=accumulator(s.out.dtype))
    return _arithmetic(mode, s, x, y)


rule("add.Tensor add.Scalar")(partial(_sum_of_two, "add"))
rule("sub.Tensor sub.Scalar")(partial(_sum_of_two, "sub"))


@rule("div true_divide")
def _divide(s: Site, x: Operand, y: Operand, rounding_mode: str | None = None) -> SSAValue:
    need(rounding_mode != "trunc", "it rounds towards zero")
    if rounding_mode is None and isinstance(y, int | float) and 2**-100 < abs(y) < 2**100 and s.out.dtype.is_half:
        return _arithmetic("mul", s, x, 1 / y)
    return _arithmetic("floor_divide" if rounding_mode else "div", s, x, y)


@rule("gelu")
def _gelu(s: Site, x: SSAValue, approximate: str = "none") -> SSAValue:
    return _arithmetic("gelu" if approximate == "none" else "gelu_tanh", s, x)


@rule("pow")
def _power(s: Site, x: Operand, exponent: Operand) -> SSAValue:
    if isinstance(x, SSAValue) and isinstance(exponent, int | float):
        if exponent in (1, 2, 3):
            square = s.b.pointwise("mul", x, x, compute=accumulator(s.out.dtype)) if exponent == 3 else x
            return _arithmetic("mul", s, square, 1 if exponent == 1 else x)
        if exponent in (0.5, -0.5):
            return _arithmetic("sqrt" if exponent > 0 else "rsqrt", s, x)
    return _arithmetic("pow", s, x, exponent)


def _exactly(s: Site, operand: Operand, dtype: DType) -> SSAValue:
    """Comparing and selecting see an operand as the common dtype holds it."""
    need(dtype.kind != "opaque", f"there is no arithmetic on {dtype}")
    return s.b.cast(operand, dtype) if isinstance(operand, SSAValue) else s.b.constant(operand, dtype)


def _rounded(s: Site, x: SSAValue) -> SSAValue:
    """One kernel may store a 16-bit value and another compute it again unrounded, yet `y == y.max()` must hold."""
    dtype = tensor_of(x).dtype
    if not dtype.is_half or isinstance(x.owner, Block | cudnn.ConstantOp):
        return x
    return s.b.cast(s.b.cast(x, dtypes.F32), dtype)


def _compare(mode: str, s: Site, x: Operand, y: Operand) -> SSAValue:
    examples = [1 if isinstance(example, torch.SymInt) else example for example in (s.example(0), s.example(1))]
    common = dtype_of(torch.result_type(*examples))
    common = dtypes.I32 if common == BOOL else common
    return s.b.pointwise(mode, *(_rounded(s, _exactly(s, side, common)) for side in (x, y)), compute=common)


for _mode in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"{_mode}.Tensor {_mode}.Scalar prims::{_mode}")(partial(_compare, _mode))


def _logical(mode: str, s: Site, *operands: SSAValue) -> SSAValue:
    return s.b.pointwise(mode, *(s.b.cast(operand, BOOL) for operand in operands), compute=BOOL)


for _mode in ("and", "or", "xor", "not"):
    rule(f"logical_{_mode}")(partial(_logical, f"bitwise_{_mode}"))


@rule("where.self")
def _where(s: Site, condition: SSAValue, x: Operand, y: Operand) -> SSAValue:
    dtype = s.out.dtype
    return s.b.pointwise(
        "where", s.b.cast(condition, BOOL), _exactly(s, x, dtype), _exactly(s, y, dtype), compute=dtype
    )


@rule("clamp clamp_min")
def _clamp(s: Site, x: SSAValue, min: Operand | None = None, max: Operand | None = None) -> SSAValue:
    for mode, bound in (("maximum", min), ("minimum", max)):
        x = x if bound is None else _arithmetic(mode, s, x, _exactly(s, bound, s.out.dtype))
    return x


rule("clamp_max")(lambda s, x, max: _clamp(s, x, None, max))


@rule("sign")
def _sign(s: Site, x: SSAValue) -> SSAValue:
    return s.b.pointwise("sub", s.b.pointwise("gt", x, 0), s.b.pointwise("lt", x, 0), compute=s.out.dtype)


def axes_of(x: SSAValue, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """No axis means every axis."""
    rank = tensor_of(x).rank
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return tuple(sorted({axis_of(x, dim) for dim in listed})) if rank else ()


def _reduce(mode: str, s: Site, x: SSAValue, dim: Any = None, keepdim: bool = False) -> SSAValue:
    dtype = s.out.dtype
    if dtype == BOOL:
        mode = {"sum": "max", "prod": "min"}.get(mode, mode)
    widens = tensor_of(x).dtype.kind == dtype.kind == "float" and dtype.bytes > tensor_of(x).dtype.bytes
    x = x if widens else s.b.cast(x, dtype)
    x = s.b.cast(x, dtypes.I32) if dtype == BOOL else x
    return s.b.reshape(s.b.op(cudnn.ReduceOp, x, axes=axes_of(x, dim), mode=mode, into=dtype), s.out.shape)


rule("sum.default sum.dim_IntList prims::sum")(partial(_reduce, "sum"))
rule("mean.default mean.dim")(partial(_reduce, "mean"))
rule("prod.default prod.dim_int")(partial(_reduce, "prod"))
rule("amax max.default")(partial(_reduce, "max"))
rule("amin min.default")(partial(_reduce, "min"))


def _truth(mode: str, s: Site, x: SSAValue, dim: Any = None, keepdim: bool = False) -> SSAValue:
    need(s.out.dtype == BOOL and dim != [], "it gives bytes, or reduces no axis")
    return _reduce(mode, s, x, dim, keepdim)


rule("any")(partial(_truth, "max"))
rule("all")(partial(_truth, "min"))


def _place_of(mode: str, s: Site, x: SSAValue, dim: int | None = None, keepdim: bool = False) -> SSAValue:
    x = s.b.cast(x, dtypes.I32) if tensor_of(x).dtype == BOOL else x
    x = s.b.reshape(x, [tensor_of(x).numel]) if dim is None or not tensor_of(x).rank else x
    return s.b.reshape(s.b.reduce(f"arg{mode}", x, axes_of(x, dim)), s.out.shape)


rule("argmax")(partial(_place_of, "max"))
rule("argmin")(partial(_place_of, "min"))


@rule("logsumexp.default")
def _log_sum_exp(s: Site, x: SSAValue, dim: Any, keepdim: bool = False) -> SSAValue:
    return _reduce("logsumexp", s, x, dim, keepdim)


def _extreme(mode: str, s: Site, x: SSAValue, dim: int, keepdim: bool = False) -> list[SSAValue]:
    return [_reduce(mode, s, x, dim, keepdim), _place_of(mode, s, x, dim, keepdim)]


rule("max.dim")(partial(_extreme, "max"))
rule("min.dim")(partial(_extreme, "min"))


def moments(s: Site, x: SSAValue, axes: tuple[int, ...], correction: float = 0) -> tuple[SSAValue, SSAValue]:
    """The mean and the variance, in the accumulator's dtype, with the reduced axes kept."""
    wide, count = accumulator(tensor_of(x).dtype), sizes.product(tensor_of(x).shape[axis] for axis in axes)
    need(not isinstance(correction, Expr) and correction == int(correction), "its correction is no whole number")
    mean = s.b.op(cudnn.ReduceOp, x, axes=axes, mode="mean", into=wide)
    centred = s.b.pointwise("sub", x, mean, compute=wide)
    total = s.b.op(cudnn.ReduceOp, s.b.pointwise("mul", centred, centred), axes=axes, mode="sum")
    return mean, s.b.pointwise("div", total, sizes.maximum(count - int(correction), 0))


@rule("var_mean.correction")
def _var_mean(
    s: Site, x: SSAValue, dim: Any = None, correction: float | None = None, keepdim: bool = False
) -> list[SSAValue]:
    mean, variance = moments(s, x, axes_of(x, dim), 1 if correction is None else correction)
    return [s.b.reshape(s.b.cast(value, s.out.dtype), s.out.shape) for value in (variance, mean)]


@rule("var.correction")
def _variance(
    s: Site, x: SSAValue, dim: Any = None, correction: float | None = None, keepdim: bool = False
) -> SSAValue:
    return _var_mean(s, x, dim, correction, keepdim)[0]
