"""Builds `arith` and `math` ops, and converts between the types in which tensors are stored and computed."""

from collections.abc import Hashable
from functools import cache

from xdsl.dialects import arith, builtin, math
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects import dtypes
from ...dialects.arith import ARITH
from ...dialects.dtypes import DType
from ...dialects.scalar import stored_type
from . import minifloats

Scalar = SSAValue | float
FLOATS = (builtin.f16, builtin.bf16, builtin.f32, builtin.f64)
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_APPROXIMATE = arith.FastMathFlagsAttr([FastMathFlag.APPROX_FUNC])


@cache
def _op_named(name: str) -> type[Operation]:
    return next(op for dialect in (ARITH, math.Math) for op in dialect.operations if op.name.endswith(f".{name}"))


def working_type(dtype: DType) -> Attribute:
    """The type in which a body holds an element: f32 for 16-bit floats, i32 for narrow integers and i1 for bool."""
    if dtype.kind == "bool":
        return builtin.i1
    if dtype.bytes >= 4:
        return stored_type(dtype)
    return builtin.f32 if dtype.kind == "float" else builtin.i32


class Scalars:
    """Appends to a block. Equal ops are built once."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.varying: set[SSAValue] = set()
        """The values that may differ between the lanes of one vector."""
        self.converts_float8 = False
        """Whether the GPU has an instruction for it."""
        self._built: dict[Hashable, SSAValue] = {}
        self._stored_as: dict[tuple[SSAValue, DType], SSAValue] = {}

    def add(self, op: Operation) -> SSAValue:
        key = (op.name, *op.operands, repr(sorted(op.properties.items())), *op.result_types)
        if key in self._built:
            op.drop_all_references()
        else:
            self.block.add_op(op)
            self._built[key] = op.results[0]
            if self.varying.intersection(op.operands):
                self.varying.add(op.results[0])
        return self._built[key]

    def constant(self, value: float, kind: Attribute) -> SSAValue:
        if isinstance(kind, builtin.IntegerType):
            return self.add(arith.ConstantOp(builtin.IntegerAttr(int(value), kind, truncate_bits=True)))
        assert isinstance(kind, builtin.Float32Type | builtin.Float64Type)
        if kind == builtin.f32 and abs(value) > 3.4028235677973362e38:  # it would round to infinity
            value *= float("inf")
        return self.add(arith.ConstantOp(builtin.FloatAttr(float(value), kind)))

    def _values(self, operands: tuple[Scalar, ...]) -> list[SSAValue]:
        kind = next(operand.type for operand in operands if isinstance(operand, SSAValue))
        return [operand if isinstance(operand, SSAValue) else self.constant(operand, kind) for operand in operands]

    def op(self, name: str, *operands: Scalar, to: Attribute | None = None, approximate: bool = False) -> SSAValue:
        """Numbers take the type of the first value. `approximate` allows a few f32 ulps, and 2^-11 for tanh."""
        values, kind = self._values(operands), _op_named(name)
        built = kind.create(operands=values, result_types=[to or values[0].type])
        if approximate:
            built.properties["fastmath"] = _APPROXIMATE
        return self.add(built)

    def compare(self, relation: str, left: Scalar, right: Scalar) -> SSAValue:
        a, b = self._values((left, right))
        if a.type in FLOATS:
            return self.add(arith.CmpfOp(a, b, _FLOAT_PREDICATES[relation]))
        return self.add(arith.CmpiOp(a, b, relation if relation in ("eq", "ne", "ult") else f"s{relation}"))

    def select(self, condition: SSAValue, chosen: Scalar, other: Scalar) -> SSAValue:
        return self.add(arith.SelectOp(condition, *self._values((chosen, other))))

    def floor_divide(self, left: SSAValue, right: SSAValue) -> SSAValue:
        quotient = self.op("divsi", left, right)
        inexact = self.compare("ne", self.op("muli", quotient, right), left)
        negative = self.compare("lt", self.op("xori", left, right), 0)
        return self.select(self.op("andi", inexact, negative), self.op("subi", quotient, 1), quotient)

    def retype(self, value: SSAValue, kind: Attribute) -> SSAValue:
        """Between working types, as C would."""
        own = value.type
        if own == kind:
            return value
        if kind == builtin.i1:
            return self.compare("ne", value, 0)
        if own in FLOATS:
            name = "fptosi" if kind not in FLOATS else "extf" if kind == builtin.f64 else "truncf"
        elif kind in FLOATS:
            name = "uitofp" if own == builtin.i1 else "sitofp"
        else:
            name = "extui" if own == builtin.i1 else "extsi" if kind == builtin.i64 else "trunci"
        return self.op(name, value, to=kind)

    def convert(self, value: SSAValue, dtype: DType, *, rounded: bool = False) -> SSAValue:
        """To an element of `dtype`. Integers always wrap; a 16-bit float keeps f32's precision unless `rounded`."""
        value = self.retype(value, working_type(dtype))
        narrows = dtype.bytes < 4 and (dtype.kind == "int" or dtype.is_float8 or (rounded and dtype.kind == "float"))
        return self.from_stored(self.to_stored(value, dtype), dtype) if narrows else value

    def saturated(self, value: SSAValue, dtype: DType) -> SSAValue:
        """The nearest number that an integer dtype holds, still in the value's own type."""
        lowest, highest = dtypes.saturation_range(dtype)
        if value.type in FLOATS:  # the GPU's conversion saturates at 32 and 64 bits by itself
            value = self.op("roundeven", value)
            return value if dtype.bytes >= 4 else self.op("minimumf", self.op("maximumf", value, lowest), highest)
        is_wider = isinstance(value.type, builtin.IntegerType) and value.type.bitwidth > 8 * dtype.bytes
        return self.op("minsi", self.op("maxsi", value, lowest), highest) if is_wider else value

    def to_stored(self, value: SSAValue, dtype: DType) -> SSAValue:
        if (value, dtype) in self._stored_as:
            return self._stored_as[value, dtype]
        if dtype.is_float8:
            return minifloats.encode(self, value, dtype)
        name = {"float": "truncf", "bool": "extui"}.get(dtype.kind, "trunci")
        return value if dtype.bytes >= 4 else self.op(name, value, to=stored_type(dtype))

    def from_stored(self, value: SSAValue, dtype: DType) -> SSAValue:
        if dtype.is_float8:
            self._stored_as[number := minifloats.decode(self, value, dtype), dtype] = value
            return number
        if dtype.bytes >= 4 or dtype.kind == "bool":
            return self.retype(value, working_type(dtype))
        name = "extf" if dtype.kind == "float" else "extsi" if dtype in (dtypes.I8, dtypes.I16) else "extui"
        self._stored_as[number := self.op(name, value, to=working_type(dtype)), dtype] = value
        return number
