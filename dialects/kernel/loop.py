"""The kernel for everything but products."""

from .. import scalar
from ..op import FLAG, POSITIVE, Param
from .base import WARP, KernelOp


class LoopOp(KernelOp):
    """Any body over `rows` by `columns` points. Without reductions there is one row.

    `row_threads` threads share a row, and each takes `unroll` vectors at a time. If `resident`, that covers the row,
    which is then read once. With `across`, neighbouring threads take neighbouring rows.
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

    def check(self) -> None:
        super().check()
        self.require(self.threads % WARP == 0 and self.threads <= 1024, "a block is whole warps, of up to 1024 threads")
        aligned = self.row_threads % WARP == 0 or WARP % self.row_threads == 0
        self.require(
            aligned and self.threads % self.row_threads == 0, "a row's threads divide a warp, or are whole warps"
        )
        self.require(self.unroll <= 16, "'unroll' goes up to 16")
        self.check_body(self.block, 2, [], [])
        self.require(self.reduces or self.row_threads == self.threads, "without reductions, all threads share the row")

    @property
    def reduces(self) -> bool:
        return any(isinstance(op, scalar.ReduceOp) for op in self.block.ops)
