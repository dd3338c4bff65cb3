"""Level 3 for our own kernels: one op per template, with knobs as parameters and scalar bodies as regions.

A kernel is called with one address per buffer and then its sizes. It holds no size itself, so layers that differ only
in size share it. The first sizes are the template's, as listed in `leading_sizes`; the rest are the bodies'.
"""

from typing import ClassVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Dialect

from . import scalar
from .dispatch import CalleeOp
from .dtypes import DType
from .errors import InvalidError
from .op import DTYPE, FLAG, NATURAL, POSITIVE, Param, one_of

WARP = 32
LARGEST_EXTENT = 2**31 - 1024
"""Of a product's batch, m, n and k. Grids and TMA coordinates are 32 bits wide, and a tile may hang over the edge."""
SM90_SHARED_BYTES = 227 * 1024
SLAB_BYTES = 2048
"""One warp's staging buffer for a TMA store: 16 rows of 128 bytes."""


class KernelOp(CalleeOp):
    leading_sizes: ClassVar[tuple[str, ...]] = ()
    buffers = Param(DTYPE.tuple())
    sizes = Param(NATURAL)
    lanes = Param(POSITIVE, 1)

    @property
    def buffer_count(self) -> int:
        return len(self.buffers)

    def check(self) -> None:
        self.require(self.sizes >= len(self.leading_sizes), f"its sizes start with {', '.join(self.leading_sizes)}")
        self.require(self.lanes in (1, 2, 4, 8, 16), "'lanes' is a power of two up to 16")
        self.require(all(dtype.kind != "opaque" for dtype in self.buffers), "cannot compute on an opaque dtype")

    def check_body(self, block: Block, indices: int, extra: list[Attribute], yields: list[DType]) -> None:
        signature = [builtin.i64] * indices + extra
        self.require(list(block.arg_types) == signature, f"a body takes ({', '.join(map(str, signature))})")
        end, yielded = block.last_op, [scalar.stored_type(dtype) for dtype in yields]
        ends_well = isinstance(end, scalar.YieldOp) and list(end.operand_types) == yielded
        self.require(ends_well, f"a body ends in scalar.yield({', '.join(map(str, yielded))})")
        for op in block.ops:
            if isinstance(op, scalar.SizeOp):
                op.require(op.slot < self.sizes, f"the kernel has {self.sizes} sizes")
            elif isinstance(op, scalar.MemoryOp | scalar.ImmediateOp):
                op.require(op.buffer < len(self.buffers), f"the kernel has {len(self.buffers)} buffers")
                moved = op.operands[1] if isinstance(op, scalar.StoreOp) else op.result
                dtype = self.buffers[op.buffer]
                op.require(moved.type == scalar.stored_type(dtype), f"buffer {op.buffer} holds {dtype}")
            elif isinstance(op, scalar.ReduceOp) and not isinstance(self, LoopOp):
                raise InvalidError("only kernel.loop reduces", op)


class LoopOp(KernelOp):
    """Any body over `rows` by `columns` points. Without reductions there is one row.

    `row_threads` threads share a row, and each takes `unroll` vectors at a time. If `resident`, that covers the row,
    which is then read once. With `across`, neighbouring threads take neighbouring rows.
    """

    name = "kernel.loop"
    region_names = ("body",)
    leading_sizes = ("rows", "columns")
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


class GemmOp(KernelOp):
    """A batched product of buffers 0 and 1 on the tensor cores of `family`, loaded by TMA.

    The epilogue takes (batch, row, column, sum). What it yields goes by TMA to the buffers in `tiled`, each of which
    adds a row stride and a batch stride to the leading sizes. An operand's batch stride is 0 if all batches share it.
    """

    name = "kernel.gemm"
    region_names = ("epilogue",)
    leading_sizes = ("batch", "m", "n", "k", "a_stride", "a_batch_stride", "b_stride", "b_batch_stride", "group")
    family = Param(one_of(["sm90"]))
    a_k_major = Param(FLAG)
    b_k_major = Param(FLAG)
    tiled = Param(NATURAL.tuple())
    unaligned = Param(NATURAL.tuple(), ())
    """The tiled buffers whose rows TMA cannot address. Their slabs are copied out by the warp itself."""
    tile_m = Param(POSITIVE)
    tile_n = Param(POSITIVE)
    cluster_m = Param(POSITIVE, 1)
    cluster_n = Param(POSITIVE, 1)
    stages = Param(POSITIVE)
    slabs = Param(POSITIVE, 2)
    """Staging buffers per warp."""
    pingpong = Param(FLAG, False)
    """Whether the two consumers take alternate tiles, so that each one's epilogue hides behind the other's MMAs."""

    def check(self) -> None:
        super().check()
        self.require(len(self.buffers) > 2 and len(set(self.buffers[:2])) == 1, "needs two operands of one dtype")
        self.require(all(dtype.is_half for dtype in self.buffers[:2]), "multiplies f16 or bf16")
        self.require(all(2 <= b < len(self.buffers) for b in self.tiled), "'tiled' lists buffers after the operands")
        self.require(all(self.buffers[b].bytes in (2, 4) for b in self.tiled), "tiled elements have 2 or 4 bytes")
        self.require(set(self.unaligned) <= set(self.tiled), "'unaligned' lists tiled buffers")
        self.require(self.sizes >= len(self.leading_sizes) + 2 * len(self.tiled), "lacks the tiled buffers' strides")
        rows = self.tile_m if self.pingpong else self.tile_m // 2
        fits = rows in (64, 128) and self.tile_n % 32 == 0 and self.tile_n <= 256 and rows * self.tile_n <= 128 * 208
        self.require(fits, "a consumer holds 64 or 128 rows of up to 256 columns, in multiples of 32, in 208 registers")
        self.require(self.cluster_m * self.cluster_n <= 2 and self.lanes <= 2, "clusters and lanes go up to 2")
        used = gemm_shared_bytes(self.tile_m, self.tile_n, self.stages, self.slabs)
        self.require(
            self.stages >= 2 and used <= SM90_SHARED_BYTES, f"needs 2 stages or more, and {used} bytes must fit"
        )
        self.check_body(self.block, 3, [builtin.f32], [self.buffers[buffer] for buffer in self.tiled])


GEMM_TILE_K = 64
GEMM_CONSUMER_WARPS = 8


def gemm_shared_bytes(tile_m: int, tile_n: int, stages: int, slabs: int) -> int:
    barriers = 2 * 8 * stages
    return (tile_m + tile_n) * GEMM_TILE_K * 2 * stages + GEMM_CONSUMER_WARPS * slabs * SLAB_BYTES + barriers


KERNEL = Dialect("kernel", [LoopOp, MatmulOp, GemmOp])
