"""The kernel for everything but products."""

from .. import scalar
from ..op import FLAG, NATURAL, POSITIVE, Param
from .base import WARP, KernelOp
from .sweeps import Sweeps

LARGEST_CLUSTER = 8
LARGEST_UNROLL = 16


class LoopOp(KernelOp):
    """Any body over `rows` by `columns` points. There is one row, unless it has reductions or is `across`.

    A thread computes `row_lanes` rows by `lanes` columns at once. `row_threads` threads in each of `cluster` blocks
    share a row, and each takes `unroll` vectors at a time, which makes a span. With `across`, neighbouring threads take
    neighbouring rows.

    Each thread keeps its first `staged` vectors in shared memory. If `resident`, the row is read once: it fits those,
    or else one span, which stays in registers.

    If `skewed`, a third size is the rows' pitch. Vectors start where `row * pitch + column` is a multiple of `lanes`,
    and the columns before the first vector and after the last are computed one by one.
    """

    name = "kernel.loop"
    region_names = ("body",)
    leading_sizes = ("rows", "columns")
    has_reductions = True
    threads = Param(POSITIVE)
    row_threads = Param(POSITIVE)
    unroll = Param(POSITIVE, 1)
    resident = Param(FLAG, False)
    across = Param(FLAG, False)
    row_lanes = Param(POSITIVE, 1)
    cluster = Param(POSITIVE, 1)
    staged = Param(NATURAL, 0)
    skewed = Param(FLAG, False)
    streamed = Param(NATURAL.tuple(), ())
    """The buffers that are not worth a place in the L2 cache."""

    def check(self) -> None:
        super().check()
        self.require(self.threads % WARP == 0 and self.threads <= 1024, "a block is whole warps, of up to 1024 threads")
        aligned = self.row_threads % WARP == 0 or WARP % self.row_threads == 0
        self.require(
            aligned and self.threads % self.row_threads == 0, "a row's threads divide a warp, or are whole warps"
        )
        self.require(self.unroll <= LARGEST_UNROLL, f"'unroll' goes up to {LARGEST_UNROLL}")
        self.check_body(self.block, 2, [], [])
        self.require(self.has_rows or self.row_threads == self.threads, "without reductions, all threads share the row")
        self.require(self.row_lanes in (1, 2, 4, 8, 16), "'row_lanes' is a power of two up to 16")
        self.require(all(buffer < len(self.buffers) for buffer in self.streamed), "'streamed' lists its buffers")
        self.require(self.across or self.row_lanes == 1, "'row_lanes' needs 'across'")
        self.require(
            self.reduces or not (self.cluster > 1 or self.staged or self.skewed),
            "'cluster', 'staged' and 'skewed' need a reduction",
        )
        self.require(
            LARGEST_CLUSTER % self.cluster == 0 and self.cluster <= self.row_threads,
            f"'cluster' divides {LARGEST_CLUSTER}, and is at most 'row_threads'",
        )
        self.require(not self.staged or 1 in (self.lanes, self.row_lanes), "'staged' needs 'lanes' or 'row_lanes' of 1")
        self.require(
            not self.skewed or (self.sizes > 2 and self.row_lanes == 1 and self.row_threads >= 2 * self.lanes),
            "'skewed' needs a pitch, one row to a thread, and a thread for each column outside the vectors",
        )

    @property
    def reduces(self) -> bool:
        return any(isinstance(op, scalar.ReduceOp) for op in self.block.ops)

    @property
    def has_rows(self) -> bool:
        return self.reduces or self.across

    @property
    def stride(self) -> int:
        """How many columns lie between one vector of a thread and its next."""
        return self.cluster * self.row_threads * self.lanes

    @property
    def span(self) -> int:
        return self.stride * self.unroll

    @property
    def held_columns(self) -> int:
        """The longest row that can be resident."""
        return self.stride * (self.staged or self.unroll)

    @property
    def sweeps(self) -> Sweeps:
        return Sweeps(self.block)
