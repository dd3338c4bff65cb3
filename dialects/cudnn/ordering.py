"""Ops in which an element's result depends on where the others of its row stand: sorts, scans and counts."""

from ..dtypes import BF16, F16, I32, I64, DType
from ..op import FLAG, NATURAL, POSITIVE, SIZE, Param, one_of
from ..sizes import Size, Sizes, at_least
from ..tensor import Tensor
from .base import TensorOp

NAN_BITS = {I32: 0x7FC0 << 16, I64: 0x7FF8 << 48}
"""The one NaN, above infinity, that stands for all in an ordinal."""


def ordinal_bits(dtype: DType) -> int:
    """The width of the signed integer that holds any ordinal of this dtype."""
    if dtype.kind == "float" and dtype.bytes < 4:  # the upper bits of an f32
        return 19 if dtype == F16 else 8 * BF16.bytes
    return 8 * dtype.bytes + (dtype.bytes == 1)


def ordinal_dtype(dtype: DType) -> DType:
    return I64 if dtype.bytes == 8 else I32


class OrdinalOp(TensorOp):
    """Integers that compare as a sort compares the elements. An integer is its own. `cudnn.ordinal(%x)`

    It is never computed twice, so kernels that must agree on a key do, however each would have rounded it.
    """

    name = "cudnn.ordinal"
    ports = ("source",)

    def infer(self, *operands: Tensor) -> Tensor:
        return Tensor(operands[0].shape, ordinal_dtype(operands[0].dtype))


class OrderingOp(TensorOp):
    """A row is the set of elements that differ only on `axis`."""

    ports = ("source",)
    axis = Param(NATURAL)

    @property
    def length(self) -> Size:
        self.require_axes([self.axis], self.inputs[0].rank)
        return self.inputs[0].shape[self.axis]

    def rows_of(self, *extents: Size) -> Sizes:
        """The source's shape, with these in the place of a row."""
        shape = self.inputs[0].shape
        self.require_axes([self.axis], len(shape))
        return (*shape[: self.axis], *extents, *shape[self.axis + 1 :])


class SortOp(OrderingOp):
    """Each row in order, and where its elements came from. With `count`, only the first so many: a top-k.

    Equal elements keep their order. NaN is the largest, and the two zeros are equal.

        %values, %indices = cudnn.sort(%x) {axis = 1, descending = true, count = 8}
    """

    name = "cudnn.sort"
    result_count = None
    descending = Param(FLAG, False)
    count = Param(SIZE.optional(), None)

    @property
    def result_names(self) -> tuple[str, ...]:
        return ("values", "indices")

    @property
    def kept(self) -> Size:
        return self.length if self.count is None else self.count

    def infer_results(self) -> list[Tensor]:
        self.require(not at_least(self.kept, self.length + 1), f"cannot take {self.kept} of a row of {self.length}")
        return [Tensor(self.rows_of(self.kept), dtype) for dtype in (self.inputs[0].dtype, I64)]


class ScanOp(OrderingOp):
    """The sum or product of each element and those before it. `cudnn.scan(%x) {axis = 1, mode = "sum"}`"""

    name = "cudnn.scan"
    converts = True
    mode = Param(one_of(["sum", "prod"]))

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        self.require(source.dtype.kind != "bool", f"needs numbers; cast {source} first")
        return Tensor(self.rows_of(self.length), source.dtype)


class BinsOp(OrderingOp):
    """Its source holds the number of each element's bin."""

    bins = Param(POSITIVE)

    def per_bin(self) -> Tensor:
        self.require(self.inputs[0].dtype.kind == "int", f"needs integers, not {self.inputs[0]}")
        return Tensor(self.rows_of(self.bins), I32)


class HistogramOp(BinsOp):
    """How often each row holds 0, 1, ... Other numbers are left out. `cudnn.histogram(%x) {axis = 1, bins = 128}`"""

    name = "cudnn.histogram"

    def infer(self, *operands: Tensor) -> Tensor:
        return self.per_bin()


class DistributeOp(BinsOp):
    """One pass of a stable counting sort. A number that is no bin's stops the program.

    It gives each element's new place, each bin's size and end, and then each further operand in the new order.
    `counts` holds the histograms of a row's parts, each of `span` elements, on an axis before the bins. It changes
    no result, and lets each part have a block of threads.

        %places, %sizes, %ends, %moved = cudnn.distribute(%keys, %payload) {axis = 1, bins = 128}
    """

    name = "cudnn.distribute"
    variadic = True
    optional_ports = ("counts",)
    result_count = None
    span = Param(SIZE.optional(), None)

    @property
    def result_names(self) -> tuple[str, ...]:
        return ("places", "sizes", "ends", *(f"operand {n + 1}, moved" for n in range(len(self.unnamed_operands))))

    @property
    def parts(self) -> Size:
        return self.inputs[-1].shape[self.axis] if self.given_ports else 1

    def infer_results(self) -> list[Tensor]:
        source, *payloads = self.inputs[: 1 + len(self.unnamed_operands)]
        per_bin = self.per_bin()
        for payload in payloads:
            self.require(payload.shape == source.shape, f"{payload} must have the shape of {source}")
        self.require(
            bool(self.given_ports) == (self.span is not None), "takes counts and 'span' together or not at all"
        )
        if self.span is not None:
            counts = self.inputs[-1]
            fits = counts.rank == source.rank + 1 and counts.shape == self.rows_of(self.parts, self.bins)
            self.require(fits and counts.dtype == I32, f"{counts} is no {per_bin} for each part")
            self.require(not at_least(self.length - 1, self.parts * self.span), "the parts must cover a row")
        return [Tensor(source.shape, I64), per_bin, per_bin, *(Tensor(each.shape, each.dtype) for each in payloads)]
