"""The kernels that sort, scan and count along rows. Every body's first indices are a row and a place in it."""

from xdsl.dialects import builtin

from .. import scalar
from ..dtypes import I32, I64, DType
from ..op import DTYPE, FLAG, NATURAL, POSITIVE, Param, one_of
from .base import WARP, KernelOp

TABLE_WORDS = 8192
"""The 32-bit words of shared memory that a block exchanges keys through, or counts in."""


class RowsOp(KernelOp):
    """Each thread takes `unroll` elements, or vectors, at a time."""

    leading_sizes = ("rows", "columns")
    threads = Param(POSITIVE)
    unroll = Param(POSITIVE, 1)

    def check(self) -> None:
        super().check()
        self.require(WARP <= self.threads <= 1024 and self.threads.bit_count() == 1, "a block is 1, 2, 4, ... 32 warps")
        self.require(self.lanes == 1 or isinstance(self, ScanOp), "has one lane")


class SharedRowsOp(RowsOp):
    """`row_threads` threads share a row. `dtype` is that of the value which one body hands to the other."""

    row_threads = Param(POSITIVE)
    dtype = Param(DTYPE)

    def check(self) -> None:
        super().check()
        self.require(self.threads % self.row_threads == 0, "a row's threads divide the block")


class SortOp(SharedRowsOp):
    """Sorts rows that fit its threads' registers, by signed keys of `key_bits` bits and then by column.

    `keys` yields an element's key and its value. `results` takes (row, rank, value, column) for the first `kept` ranks.
    With `rounds`, a warp draws that many elements one by one, and else a bitonic network sorts the whole row.
    """

    name = "kernel.sort"
    region_names = ("keys", "results")
    leading_sizes = ("rows", "columns", "kept")
    has_reductions = True
    key_bits = Param(POSITIVE)
    rounds = Param(NATURAL, 0)

    @property
    def key_dtype(self) -> DType:
        return I64 if self.key_bits > 32 else I32

    @property
    def width(self) -> int:
        return self.row_threads * self.unroll

    @property
    def words(self) -> int:
        """Of a key with its column."""
        return -(-(self.key_bits + (self.width - 1).bit_length()) // 32)

    def check(self) -> None:
        super().check()
        self.require(self.unroll.bit_count() == 1 and self.key_bits <= 64, "takes 2^n keys of up to 64 bits a thread")
        self.require(not self.rounds or self.rounds <= self.row_threads == WARP, "a warp draws up to 32 elements")
        if self.row_threads > WARP:
            self.require(self.threads * self.unroll * self.words <= TABLE_WORDS, "its keys must fit shared memory")
            reduces = any(isinstance(op, scalar.ReduceOp) for op in self.walk())
            self.require(not reduces, "reduces only rows that one warp holds")
        self.check_body(self.regions[0].block, 2, [], [self.key_dtype, self.dtype])
        self.check_body(self.regions[1].block, 2, [scalar.stored_type(self.dtype), builtin.i64], [])


class ScanOp(SharedRowsOp):
    """`terms` yields an element, and `results` takes (row, column, all terms up to there combined)."""

    name = "kernel.scan"
    region_names = ("terms", "results")
    combine = Param(one_of(["addf", "mulf", "addi", "muli"]))

    def check(self) -> None:
        super().check()
        fits = self.dtype.bytes >= 4 and self.combine.endswith("f") == (self.dtype.kind == "float")
        self.require(fits, f"{self.combine} cannot combine {self.dtype}")
        self.check_body(self.regions[0].block, 2, [], [self.dtype])
        self.check_body(self.regions[1].block, 2, [scalar.stored_type(self.dtype)], [])


class HistogramOp(RowsOp):
    """A block counts a row. `keys` yields an element's bin, or -1 for none. `results` takes (row, bin, count)."""

    name = "kernel.histogram"
    region_names = ("keys", "results")
    bins = Param(POSITIVE)

    def check(self) -> None:
        super().check()
        self.require(self.bins <= TABLE_WORDS, f"has up to {TABLE_WORDS} bins")
        self.check_body(self.regions[0].block, 2, [], [I32])
        self.check_body(self.regions[1].block, 2, [builtin.i32], [])


class DistributeOp(RowsOp):
    """A block finds the places, in a stable sort by bin, of the `span` elements in one of a row's `parts`.

    `keys` yields an element's bin. `moves` takes (row, column, place), and `totals` (row, bin, size, end).
    `counts` takes (row, part, bin) and yields how many that part has. Without it a row is one part.
    With `reorders`, each tile is sorted in shared memory first, so that its stores fill whole sectors.
    """

    name = "kernel.distribute"
    region_names = ("keys", "moves", "totals", "counts")
    omits_regions = True
    leading_sizes = ("rows", "columns", "parts", "span")
    bins = Param(POSITIVE)
    reorders = Param(FLAG, False)

    def check(self) -> None:
        super().check()
        self.require(len(self.regions) >= 3, "may leave out only 'counts'")
        fits = self.bins <= self.threads and self.threads // WARP * self.bins <= TABLE_WORDS
        self.require(fits, "needs a thread for each bin, and room in shared memory for each warp's counts")
        self.require(self.threads * self.unroll <= TABLE_WORDS, "a tile must fit shared memory")
        self.check_body(self.regions[0].block, 2, [], [I32])
        self.check_body(self.regions[1].block, 2, [builtin.i64], [])
        self.check_body(self.regions[2].block, 2, [builtin.i32, builtin.i32], [])
        for region in self.regions[3:]:
            self.check_body(region.block, 3, [], [I32])


OPS = (SortOp, ScanOp, HistogramOp, DistributeOp)
