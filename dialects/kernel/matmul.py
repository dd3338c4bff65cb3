"""The product that every GPU can run."""

from .. import scalar
from ..op import DTYPE, FLAG, POSITIVE, Param
from .base import KernelOp


class MatmulOp(KernelOp):
    """A batched product on the ordinary cores. Bodies load the operands, so any dtype, layout or window will do.

    `lhs` takes (batch, row, k) and `rhs` takes (batch, column, k); `epilogue` takes (batch, row, column, sum).
    """

    name = "kernel.matmul"
    region_names = ("lhs", "rhs", "epilogue")
    leading_sizes = ("batch", "m", "n", "k")
    dtype = Param(DTYPE)
    lhs_k_major = Param(FLAG)
    rhs_k_major = Param(FLAG)
    tile = Param(POSITIVE, 64)

    def check(self) -> None:
        super().check()
        self.require(self.dtype.bytes >= 4 and self.dtype.kind != "opaque", "sums in 32 or 64 bits")
        self.require(self.tile in (64, 128), "'tile' is 64 or 128")
        for region in self.regions[:2]:
            self.check_body(region.block, 3, [], [self.dtype])
        self.check_body(self.regions[2].block, 3, [scalar.stored_type(self.dtype)], [])
