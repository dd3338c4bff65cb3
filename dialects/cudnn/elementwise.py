"""Ops that compute each element of their result by itself, from a few elements of their operands."""

from dataclasses import dataclass
from typing import Literal

from ..dtypes import BOOL, I64, DType, promote
from ..op import DTYPE, FLAG, NATURAL, NUMBER, POSITIVE, SIZE, Kind, Param, one_of
from ..sizes import Expr, Size, Sizes, divisor
from ..tensor import Tensor
from .base import TensorOp


@dataclass(frozen=True)
class Mode:
    arity: int
    takes: tuple[Literal["float", "int", "bool"], ...]
    compares: bool = False


def _modes(names: str, mode: Mode) -> dict[str, Mode]:
    return dict.fromkeys(names.split(), mode)


MODES: dict[str, Mode] = {
    **_modes("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan tanh erf", Mode(1, ("float",))),
    **_modes("sigmoid silu gelu gelu_tanh floor ceil round trunc", Mode(1, ("float",))),
    **_modes("neg abs relu", Mode(1, ("float", "int"))),
    **_modes("div pow atan2", Mode(2, ("float",))),
    **_modes("add sub mul maximum minimum fmax fmin fmod", Mode(2, ("float", "int"))),
    **_modes("floor_divide remainder bitwise_right_shift", Mode(2, ("int",))),
    **_modes("bitwise_and bitwise_or bitwise_xor", Mode(2, ("int", "bool"))),
    **_modes("bitwise_not", Mode(1, ("int", "bool"))),
    **_modes("eq ne lt le gt ge", Mode(2, ("float", "int"), compares=True)),
    "cast": Mode(1, ("float", "int", "bool")),
    "where": Mode(3, ("float", "int", "bool")),
}
"""Each mode means what the ATen op of its name means."""


class PointwiseOp(TensorOp):
    """Converts its operands to `compute`, applies `mode`, and converts the outcome to the result's dtype.

    Arithmetic on 16-bit floats runs in f32, and a fused kernel may keep that precision. Only `cast` always rounds.
    A finite value that is too large for an 8-bit float becomes its largest. `where` takes all but 0 as true.

        cudnn.pointwise(%x, %bias) {mode = "add"}
    """

    name = "cudnn.pointwise"
    variadic = True
    converts = True
    mode = Param(one_of(MODES))
    compute = Param(DTYPE.optional(), None)
    saturate = Param(FLAG, False)
    """Whether an integer or 8-bit result is the nearest finite one, as in cuDNN. Else integers truncate and wrap."""

    @property
    def compute_dtype(self) -> DType:
        return self.compute or promote(*(operand.dtype for operand in self.inputs[self.mode == "where" :]))

    def infer(self, *operands: Tensor) -> Tensor:
        mode = MODES[self.mode]
        self.require(len(operands) == mode.arity, f"{self.mode} takes {mode.arity} operand(s), not {len(operands)}")
        compute = self.compute_dtype
        self.require(compute.kind in mode.takes, f"{self.mode} computes in {' or '.join(mode.takes)}, not in {compute}")
        return Tensor(self.broadcast(operands), BOOL if mode.compares else compute)


def _converts_to(value: float | Size, dtype: DType) -> bool:
    if dtype.kind == "float" or isinstance(value, Expr):
        return True
    return -(2**63) <= value < 2**63 if isinstance(value, int) else dtype == BOOL and value in (0, 1)


class ConstantOp(TensorOp):
    """One number, or one run-time size, everywhere. `cudnn.constant() {value = 0.5, shape = [1, 1], dtype = f32}`"""

    name = "cudnn.constant"
    value = Param(Kind[float | Size]("a number or a size", lambda v: isinstance(v, int | float | Expr)))
    shape = Param(SIZE.tuple())
    dtype = Param(DTYPE)

    def infer(self, *operands: Tensor) -> Tensor:
        self.require(self.dtype.kind != "opaque", f"cannot make a {self.dtype}")
        self.require(_converts_to(self.value, self.dtype), f"{self.value} is no {self.dtype}")
        return Tensor(self.shape, self.dtype)


class ByValueOp(TensorOp):
    """The number in an argument that the graph takes `by_value`. `cudnn.by_value(%epsilon) {shape = [1, 1]}`"""

    name = "cudnn.by_value"
    ports = ("argument",)
    shape = Param(SIZE.tuple())

    def infer(self, *operands: Tensor) -> Tensor:
        self.require(operands[0].numel == 1 and set(self.shape) <= {1}, "takes and gives one number")
        return Tensor(self.shape, operands[0].dtype)


class IotaOp(TensorOp):
    """Each element's position along `axis`. `cudnn.iota() {shape = [1, 8], axis = 1}`"""

    name = "cudnn.iota"
    shape = Param(SIZE.tuple())
    axis = Param(NATURAL)

    def infer(self, *operands: Tensor) -> Tensor:
        self.require_axes([self.axis], len(self.shape))
        return Tensor(self.shape, I64)


class ConcatenateOp(TensorOp):
    """`cudnn.concatenate(%a, %b) {axis = 1}`"""

    name = "cudnn.concatenate"
    ports = ("first",)
    variadic = True
    axis = Param(NATURAL)

    def infer(self, *operands: Tensor) -> Tensor:
        first, axis = operands[0], self.axis
        self.require_axes([axis], first.rank)
        length: Size = 0
        for operand in operands:
            others = [shape[:axis] + shape[axis + 1 :] for shape in (first.shape, operand.shape)]
            fits = operand.rank == first.rank and others[0] == others[1] and operand.dtype == first.dtype
            self.require(fits, f"{first} and {operand} may differ only on axis {axis}")
            length += operand.shape[axis]
        return Tensor((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)


class PadOp(TensorOp):
    """Surrounds the source with `value`. `cudnn.pad(%x) {low = [0, 1], high = [0, 1], value = 0.0}`"""

    name = "cudnn.pad"
    ports = ("source",)
    low = Param(SIZE.tuple())
    high = Param(SIZE.tuple())
    value = Param(NUMBER, 0)

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        self.require_length("low", self.low, source.rank)
        self.require_length("high", self.high, source.rank)
        self.require(_converts_to(self.value, source.dtype), f"{self.value} is no {source.dtype}")
        return Tensor(tuple(a + n + b for a, n, b in zip(self.low, source.shape, self.high, strict=True)), source.dtype)


class ExchangeOp(TensorOp):
    """Element `i` of the last axis is the source's `i xor distance`. `cudnn.exchange(%x) {distance = 64}`"""

    name = "cudnn.exchange"
    ports = ("source",)
    distance = Param(POSITIVE)

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        fits = (
            self.distance.bit_count() == 1 and source.rank > 0 and divisor(source.shape[-1]) % (2 * self.distance) == 0
        )
        self.require(fits, f"'distance' is a power of two, and the rows of {source} must hold whole pairs of such runs")
        return Tensor(source.shape, source.dtype)

    def source_index(self, index: Sizes) -> Sizes:
        return (*index[:-1], index[-1] + self.distance * (1 - 2 * (index[-1] // self.distance % 2)))


class IndexedOp(TensorOp):
    """An op with one index tensor for every axis of a tensor. An index out of range stops the program."""

    variadic = True
    wrap = Param(FLAG, False)
    """Whether a negative index counts from the end."""

    def index_shape(self, indexed: Tensor, indices: tuple[Tensor, ...]) -> Sizes:
        self.require(len(indices) == indexed.rank > 0, f"{indexed} needs one index per axis, not {len(indices)}")
        for index in indices:
            self.require(index.dtype.kind == "int", f"an index must be an integer tensor, not {index}")
        return self.broadcast(indices)


class GatherOp(IndexedOp):
    """`result[p] = source[i0[p], i1[p], ...]`, with the indices broadcast. `cudnn.gather(%table, %ids, %iota)`"""

    name = "cudnn.gather"
    ports = ("source",)

    def infer(self, *operands: Tensor) -> Tensor:
        return Tensor(self.index_shape(operands[0], operands[1:]), operands[0].dtype)


class ScatterOp(IndexedOp):
    """A copy of `base` after `base[i0[p], ...] = updates[p]`, or `+=`.

    cudnn.scatter(%base, %updates, %i) {add = true}
    """

    name = "cudnn.scatter"
    ports = ("base", "updates")
    add = Param(FLAG, False)

    def infer(self, *operands: Tensor) -> Tensor:
        base, updates = operands[:2]
        self.index_shape(base, operands[2:])
        for index in operands[2:]:
            self.require_stretches("an index", index, updates.shape)
        self.require(base.dtype == updates.dtype, f"{base} and {updates} must have one dtype")
        self.require(not self.add or base.dtype.bytes >= 4, f"sums need 32 bits or more; cast {base} first")
        return Tensor(base.shape, base.dtype)
