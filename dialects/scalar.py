"""The scalar language of every kernel template: `arith` and `math`, plus run-time sizes and indexed memory.

A body computes one point of its kernel. Its block arguments are the point's i64 indices, and for an epilogue the
accumulator. A template evaluates `lanes` neighbouring points of the last index at once; `access` tells it what their
offsets have in common, as proved when the body was made.
"""

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Dialect

from . import dtypes
from .dtypes import DType
from .op import DTYPE, NATURAL, TEXT, Op, Param, one_of

_TYPES: dict[DType, Attribute] = {
    dtypes.BOOL: builtin.i8,
    dtypes.U8: builtin.i8,
    dtypes.I8: builtin.i8,
    dtypes.I16: builtin.i16,
    dtypes.I32: builtin.i32,
    dtypes.I64: builtin.i64,
    dtypes.F8E4M3: builtin.i8,
    dtypes.F8E5M2: builtin.i8,
    dtypes.F8E8M0: builtin.i8,
    dtypes.F4E2M1X2: builtin.i8,
    dtypes.F16: builtin.f16,
    dtypes.BF16: builtin.bf16,
    dtypes.F32: builtin.f32,
    dtypes.F64: builtin.f64,
}
ONE_PASS = ("argmax", "argmin", "logsumexp")


def can_store(dtype: DType) -> bool:
    return dtype in _TYPES


def stored_type(dtype: DType) -> Attribute:
    """What a load from a buffer of this dtype gives."""
    return _TYPES[dtype]


class SizeOp(Op):
    """The kernel's run-time size number `slot`."""

    name = "scalar.size"
    slot = Param(NATURAL)

    def check(self) -> None:
        self.require(self.result.type == builtin.i64, "a size is an i64")


class MemoryOp(Op):
    buffer = Param(NATURAL)
    access = Param(one_of(["uniform", "vector", "lanes"]), "lanes")
    """All lanes have one offset; or they follow each other, from an aligned first; or nothing is known."""
    row_access = Param(one_of(["uniform", "vector", "lanes"]), "lanes")
    """The same for the `row_lanes` neighbouring rows that a thread of `kernel.loop` takes."""

    def check(self) -> None:
        self.require(self.operands[0].type == builtin.i64, "an offset is an i64, in elements")


class LoadOp(MemoryOp):
    name = "scalar.load"
    ports = ("offset",)


class ImmediateOp(Op):
    """The number in a buffer that is passed by value. The kernel gets its bits where it would get an address."""

    name = "scalar.immediate"
    buffer = Param(NATURAL)


class StoreOp(MemoryOp):
    """With `atomic_add`, the value is added to what is there.

    With `amax`, the buffer's one element ends as the largest of all points' values, none of which is negative.
    """

    name = "scalar.store"
    ports = ("offset", "value")
    result_count = 0
    combine = Param(one_of(["set", "atomic_add", "amax"]), "set")


class UniformOp(Op):
    """Its value, which is proved to be the same in all lanes, so that a template computes it for one."""

    name = "scalar.uniform"
    ports = ("value",)

    def check(self) -> None:
        self.require(self.operands[0].type == self.result.type, "the result has the value's type")


class NarrowOp(Op):
    """The bits of the 8-bit float nearest to an f32. Infinity too becomes the largest. It needs sm89 or later."""

    name = "scalar.narrow"
    ports = ("value",)
    dtype = Param(DTYPE)

    def check(self) -> None:
        fits = self.dtype.is_float8 and (self.operands[0].type, self.result.type) == (builtin.f32, builtin.i8)
        self.require(fits, "turns an f32 into the i8 that holds an 8-bit float")


class ReduceOp(Op):
    """Combines a value over the last index with the `arith` op of this name. All points of the row get the outcome.

    A GEMM sees each value only once, and so has the `ONE_PASS` forms too. An index is that of the first best value.
    """

    name = "scalar.reduce"
    ports = ("value",)
    combine = Param(one_of(["addf", "mulf", "maximumf", "minimumf", "addi", "muli", "maxsi", "minsi", *ONE_PASS]))

    def check(self) -> None:
        given = self.operands[0].type
        kinds = (builtin.f32, builtin.f64) if self.combine.endswith("f") else (builtin.i32, builtin.i64)
        fits = given in ([builtin.f32] if self.combine in ONE_PASS else kinds)
        gives = builtin.i64 if self.combine.startswith("arg") else given
        self.require(fits and self.result.type == gives, f"{self.combine} cannot reduce this type")


class CheckOp(Op):
    """Gives its value if the condition holds, and stops the program if not."""

    name = "scalar.check"
    ports = ("condition", "value")
    message = Param(TEXT)

    def check(self) -> None:
        self.require(self.operands[0].type == builtin.i1, "the condition is an i1")
        self.require(self.operands[1].type == self.result.type, "the result has the value's type")


class YieldOp(Op):
    """Hands values to the template."""

    name = "scalar.yield"
    variadic = True
    result_count = 0


SCALAR = Dialect("scalar", [SizeOp, LoadOp, ImmediateOp, StoreOp, UniformOp, NarrowOp, ReduceOp, CheckOp, YieldOp])
