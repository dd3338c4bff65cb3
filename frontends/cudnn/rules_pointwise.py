"""Pointwise nodes, reductions and random numbers."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.backend import ACTIVATIONS, POINTWISE_MODES
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.elementwise import MODES
from ...dialects.dtypes import BOOL, F32, F64, I32, I64, DType, accumulator, promote
from ...dialects.op import NATURAL, NUMBER, TEXT
from ...dialects.sizes import Sizes
from ...dialects.tensor import tensor_of
from ...passes.conventions import strides_by_channel
from .sites import INTEGER, Site, rule

_MODES = {name: mode for mode, name in POINTWISE_MODES.items()} | {"ATAN2": "atan2"}
_ACTIVATIONS = {f"{name}_{way}": mode for mode, name in ACTIVATIONS.items() for way in ("FWD", "BWD")}
_SETTINGS = {
    "relu": {"lower": "relu_lower_clip", "upper": "relu_upper_clip", "slope": "relu_lower_clip_slope"},
    **{"elu": {"beta": "elu_alpha"}, "softplus": {"beta": "softplus_beta"}, "silu": {"beta": "swish_beta"}},
}
_LARGEST_F32 = 3.4028234e38


def _operands(s: Site, count: int) -> list[SSAValue]:
    """At one rank. A scalar has whichever the others have."""
    ports = [f"IN_{position}" for position in range(count)]
    shapes = [s.shape(port) for port in ports]
    rank = max(map(len, [shape for shape in shapes if math.prod(shape) != 1] or shapes))  # pyright: ignore
    return [s.value(port, rank) for port in ports]


def _compute(s: Site, mode: str, operands: list[SSAValue]) -> DType:
    """The node's compute type where the mode has a meaning in it."""
    own, takes = promote(*(tensor_of(value).dtype for value in operands[mode == "where" :])), MODES[mode].takes
    if mode.startswith("bitwise"):
        return BOOL
    is_exact = MODES[mode].compares or (mode == "cast" and own.bytes >= 4 and own != I32)
    choices = (own, I32) if is_exact else (s.compute, own, F32)
    return next(dtype for dtype in choices if dtype and dtype.kind in takes and (dtype != BOOL or own == BOOL))


@rule("POINTWISE")
def _pointwise(s: Site) -> SSAValue:
    name, b = s.attribute("mode", TEXT), s.b
    if name in _ACTIVATIONS:
        return _activation(s, _ACTIVATIONS[name], _operands(s, 2 if name.endswith("_BWD") else 1))
    if name == "GEN_INDEX":
        return b.op(cudnn.PositionOp, *_operands(s, 1), axis=s.attribute("axis", NATURAL))
    if name == "RECIPROCAL":
        operands = _operands(s, 1)
        return b.pointwise("div", 1.0, *operands, compute=_compute(s, "div", operands))
    if name == "ADD_SQUARE":
        compute = accumulator(_compute(s, "add", operands := _operands(s, 2)))
        return b.pointwise(
            "add", operands[0], b.pointwise("mul", operands[1], operands[1], compute=compute), compute=compute
        )
    mode = s.choice("mode", _MODES)
    operands = _operands(s, MODES[mode].arity)
    if mode == "div" and s.compute and s.compute.kind == "int":
        return b.pointwise("trunc", b.pointwise("div", *operands, compute=F64))
    operands = [operands[2], *operands[:2]] if mode == "where" else operands
    return b.pointwise(mode, *operands, compute=_compute(s, mode, operands))


def _activation(s: Site, mode: str, operands: list[SSAValue]) -> SSAValue:
    given = {own: s.attribute(name, NUMBER.optional(), None) for own, name in _SETTINGS.get(mode, {}).items()}
    neutral = cudnn.ActivationOp.declared_params()
    settings = {
        own: float(v) for own, v in given.items() if v is not None and v < _LARGEST_F32 and (v,) != neutral[own].default
    }
    if len(operands) == 1 and not settings and mode in MODES:
        return s.b.pointwise(mode, *operands, compute=_compute(s, mode, operands))
    loss = operands[0] if len(operands) == 2 else None
    return s.b.op(
        cudnn.ActivationOp, operands[-1], loss=loss, into=F32 if s.compute != F64 else F64, mode=mode, **settings
    )


_REDUCTIONS = {"ADD": "sum", "MUL": "prod", "MIN": "min", "MAX": "max", "AVG": "mean"}
_REDUCTIONS |= {"AMAX": "max", "NORM1": "sum", "NORM2": "sum", "MUL_NO_ZEROS": "prod"}


@rule("REDUCTION")
def _reduction(s: Site) -> SSAValue:
    b, mode, name, dim = s.b, s.choice("mode", _REDUCTIONS), s.attribute("mode", TEXT), s.declared_dim("Y")
    x = s.value("X")
    own = tensor_of(x).dtype
    sums_integers = own.kind != "float" and s.compute not in (F32, F64) and name not in ("AVG", "NORM2")
    wide = promote(own, I32 if sums_integers else F32)
    if name in ("AMAX", "NORM1"):
        x = b.pointwise("abs", x, compute=wide)
    elif name == "NORM2":
        x = b.pointwise("mul", x, x, compute=wide)
    elif name == "MUL_NO_ZEROS":
        x = b.pointwise("where", x, x, 1, compute=wide)
    elif own.kind != "float":
        x = b.cast(x, wide)
    total = b.reduce(mode, x, [axis for axis, size in enumerate(dim) if size == 1], into=wide)
    return b.pointwise("sqrt", total) if name == "NORM2" else total


def _mixed(b: GraphBuilder, x: SSAValue) -> SSAValue:
    """SplitMix64's finalizer."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        x = b.pointwise("bitwise_xor", x, _bits(b, x, shift, 64 - shift))
        x = b.pointwise("mul", x, factor - 2**64) if factor else x
    return x


def _bits(b: GraphBuilder, x: SSAValue, first: int, count: int) -> SSAValue:
    return b.pointwise("bitwise_and", b.pointwise("bitwise_right_shift", x, first), 2**count - 1)


def _random_bits(s: Site, dim: Sizes) -> SSAValue:
    """Each element hashes its own number with a key that comes from the seed and the offset."""
    b, rank = s.b, len(dim)
    seed = s.optional("Seed", rank) or b.constant(s.attribute("seed", INTEGER), I64, (1,) * rank)
    key = _mixed(b, b.pointwise("add", _mixed(b, b.cast(seed, I64)), s.optional("Offset", rank) or 1, compute=I64))
    number = b.reshape(b.iota(math.prod(dim)), dim)  # pyright: ignore
    return _mixed(b, b.pointwise("add", b.pointwise("mul", number, 0x9E3779B97F4A7C15 - 2**64), key))


@rule("RNG")
def _rng(s: Site) -> SSAValue:
    f, dim = s.b.pointwise, s.attribute("dim", NATURAL.tuple(), ()) or s.declared_dim("Y")
    s.strides["Y"] = s.attribute("stride", NATURAL.tuple(), ()) or strides_by_channel(dim)
    bits = _random_bits(s, dim)
    uniform, other = (f("mul", _bits(s.b, bits, first, 24), 2.0**-24, compute=F32) for first in (40, 16))
    match s.choice("distribution", {name: name for name in ("BERNOULLI", "UNIFORM", "NORMAL")}):
        case "BERNOULLI":
            return f("lt", uniform, s.attribute("bernoulli_probability", NUMBER), into=F32)
        case "UNIFORM":
            return uniform
        case _:
            return f(
                "mul", f("sqrt", f("mul", f("log", f("sub", 1.0, uniform)), -2.0)), f("cos", f("mul", other, math.tau))
            )
