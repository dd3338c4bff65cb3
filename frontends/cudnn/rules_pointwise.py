"""Pointwise nodes, reductions and random numbers."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.backend import ACTIVATIONS, POINTWISE_MODES
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.elementwise import MODES
from ...dialects.dtypes import BOOL, F32, F64, I32, I64, DType, promote
from ...dialects.op import INTEGER, NATURAL, NUMBER, TEXT, Kind, one_of
from ...dialects.tensor import tensor_of
from ...passes.conventions import strides_by_channel
from .sites import Site, common_dtype, rule

_MODES = {name: mode for mode, name in POINTWISE_MODES.items()} | {"MAX": "fmax", "MIN": "fmin", "ATAN2": "atan2"}
_ACTIVATIONS = {f"{name}_{way}": mode for mode, name in ACTIVATIONS.items() for way in ("FWD", "BWD")}
_SETTINGS = {
    "relu": {"lower": "relu_lower_clip", "upper": "relu_upper_clip", "slope": "relu_lower_clip_slope"},
    "elu": {"beta": "elu_alpha"},
    "softplus": {"beta": "softplus_beta"},
    "silu": {"beta": "swish_beta"},
}
_NO_CLIP = 3.4028234e38
"""Frontend writes the largest f32 for an upper clip that is not set."""


def _operands(s: Site, count: int) -> list[SSAValue]:
    """At one rank. A scalar has whichever the others have."""
    ports = [f"IN_{position}" for position in range(count)]
    shapes = [s.shape(port) for port in ports]
    deciding = [shape for shape in shapes if math.prod(shape) != 1] or shapes
    return [s.value(port, max(map(len, deciding))) for port in ports]


def _compute(s: Site, mode: str, operands: list[SSAValue]) -> DType:
    """The node's compute type where the mode has a meaning in it."""
    if mode.startswith("bitwise"):
        return BOOL
    values = operands[1:] if mode == "where" else operands
    own = common_dtype(*(tensor_of(value).dtype for value in values))
    is_exact = MODES[mode].compares or (mode == "cast" and own.bytes >= 4 and own != I32)
    choices = filter(None, (own, I32) if is_exact else (s.compute, own, F32))
    dtype = next(each for each in choices if each.kind in MODES[mode].takes and (each != BOOL or own == BOOL))
    if is_exact or dtype == BOOL or dtype.bytes > 1:
        return dtype
    # Nothing may wrap or round to 8 bits before the output's own conversion does.
    return F32 if "float" in (dtype.kind, own.kind) else I32


@rule("POINTWISE")
def _pointwise(s: Site) -> SSAValue:
    name, f = s.attribute("mode", TEXT), s.b.pointwise
    if name in _ACTIVATIONS:
        return _activation(s, _ACTIVATIONS[name], _operands(s, 2 if name.endswith("_BWD") else 1))
    if name == "GEN_INDEX":
        return s.b.op(cudnn.PositionOp, *_operands(s, 1), axis=s.attribute("axis", NATURAL))
    if name == "RECIPROCAL":
        (x,) = _operands(s, 1)
        return f("div", 1.0, x, compute=_compute(s, "div", [x]))
    if name == "ADD_SQUARE":
        a, b = _operands(s, 2)
        compute = _compute(s, "add", [a, b])
        compute = F32 if compute.is_half else compute
        return f("add", a, f("mul", b, b, compute=compute), compute=compute)
    mode = s.choice("mode", _MODES)
    operands = _operands(s, MODES[mode].arity)
    if mode == "div" and _compute(s, "mul", operands).kind == "int":
        return f("trunc", f("div", *operands, compute=F64))
    if mode == "where":  # Frontend takes the condition last
        operands = [operands[2], *operands[:2]]
    return f(mode, *operands, compute=_compute(s, mode, operands))


def _activation(s: Site, mode: str, operands: list[SSAValue]) -> SSAValue:
    parameters, settings = cudnn.ActivationOp.declared_params(), dict[str, float]()
    for own, name in _SETTINGS.get(mode, {}).items():
        value = s.attribute(name, NUMBER.optional(), None)
        if value is not None and value not in parameters[own].default and not (own == "upper" and value >= _NO_CLIP):
            settings[own] = float(value)
    *loss, x = operands
    if not loss and not settings and mode in MODES:
        return s.b.pointwise(mode, x, compute=_compute(s, mode, operands))
    into = F64 if s.compute == F64 else F32
    return s.b.op(cudnn.ActivationOp, x, loss=loss[0] if loss else None, into=into, mode=mode, **settings)


_REDUCTIONS = {"ADD": "sum", "MUL": "prod", "MIN": "min", "MAX": "max", "AVG": "mean"}
_REDUCTIONS |= {"AMAX": "max", "NORM1": "sum", "NORM2": "sum", "MUL_NO_ZEROS": "prod"}


@rule("REDUCTION")
def _reduction(s: Site) -> SSAValue:
    b, name, dim, x = s.b, s.attribute("mode", one_of(_REDUCTIONS)), s.declared_dim("Y"), s.value("X")
    own = tensor_of(x).dtype
    in_integers = own.kind != "float" and s.compute not in (F32, F64) and name not in ("AVG", "NORM2")
    wide = promote(own, I32 if in_integers else F64 if s.compute == F64 else F32)
    if name in ("AMAX", "NORM1"):
        x = b.pointwise("abs", x, compute=wide)
    elif name == "NORM2":
        x = b.pointwise("mul", x, x, compute=wide)
    elif name == "MUL_NO_ZEROS":
        x = b.pointwise("where", x, x, 1, compute=wide)
    elif own.kind != "float" or wide == F64:
        x = b.cast(x, wide)
    total = b.reduce(_REDUCTIONS[name], x, [axis for axis, size in enumerate(dim) if size == 1], into=wide)
    return b.pointwise("sqrt", total) if name == "NORM2" else total


_PROBABILITY = Kind[float]("a number from 0 to 1", lambda value: isinstance(value, int | float) and 0 <= value <= 1)
_GOLDEN_STEP = 0x9E3779B97F4A7C15


def _signed(bits: int) -> int:
    return bits - 2**64


def _bits(b: GraphBuilder, x: SSAValue, first: int, count: int) -> SSAValue:
    return b.pointwise("bitwise_and", b.pointwise("bitwise_right_shift", x, first), 2**count - 1)


def _mixed(b: GraphBuilder, x: SSAValue) -> SSAValue:
    """SplitMix64's finalizer."""

    def folded(x: SSAValue, shift: int) -> SSAValue:
        return b.pointwise("bitwise_xor", x, _bits(b, x, shift, 64 - shift))

    x = b.pointwise("mul", folded(x, 30), _signed(0xBF58476D1CE4E5B9))
    x = b.pointwise("mul", folded(x, 27), _signed(0x94D049BB133111EB))
    return folded(x, 31)


def _one_integer(s: Site, port: str, rank: int) -> SSAValue | None:
    value = s.optional(port, rank)
    if value and (tensor_of(value).numel != 1 or tensor_of(value).dtype.kind != "int"):
        s.invalid(f"'{port}' must be one integer, not {tensor_of(value)}")
    return value and s.b.cast(value, I64)


def _random_bits(s: Site, dim: tuple[int, ...]) -> SSAValue:
    """Each element hashes its own number with a key that comes from the seed and the offset."""
    b, rank = s.b, len(dim)
    seed = _one_integer(s, "Seed", rank) or b.constant(s.attribute("seed", INTEGER), I64, (1,) * rank)
    key = _mixed(b, b.pointwise("add", _mixed(b, seed), _one_integer(s, "Offset", rank) or 1))
    number = b.reshape(b.iota(math.prod(dim)), dim)
    return _mixed(b, b.pointwise("add", b.pointwise("mul", number, _signed(_GOLDEN_STEP)), key))


@rule("RNG")
def _rng(s: Site) -> SSAValue:
    f, dim = s.b.pointwise, s.attribute("dim", NATURAL.tuple(), ()) or s.declared_dim("Y")
    s.strides["Y"] = s.attribute("stride", NATURAL.tuple(), ()) or strides_by_channel(dim)
    bits = _random_bits(s, dim)

    def uniform(first_bit: int) -> SSAValue:
        return f("mul", _bits(s.b, bits, first_bit, 24), 2.0**-24, compute=F32)

    match s.attribute("distribution", one_of(["BERNOULLI", "UNIFORM", "NORMAL"])):
        case "BERNOULLI":
            return f("lt", uniform(40), s.attribute("bernoulli_probability", _PROBABILITY), into=F32)
        case "UNIFORM":
            return uniform(40)
        case _:  # Box and Muller's transform
            radius = f("sqrt", f("mul", f("log", f("sub", 1.0, uniform(40))), -2.0))
            return f("mul", radius, f("cos", f("mul", uniform(16), math.tau)))
