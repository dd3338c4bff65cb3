"""Level 3 for our own kernels: one op per template, with knobs as parameters and scalar bodies as regions.

A kernel is called with one address per buffer and then its sizes. It holds no size itself, so layers that differ only
in size share it. The first sizes are the template's, as listed in `leading_sizes`; the rest are the bodies'.
"""

from dataclasses import fields
from typing import ClassVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Dialect

from . import scalar
from .dispatch import CalleeOp
from .dtypes import F32, U8, DType
from .errors import InvalidError
from .op import DTYPE, FLAG, INTEGER, NATURAL, POSITIVE, Param, one_of
from .tilings import BLOCK_BYTES, SHARED_BYTES, Tiling

WARP = 32
LARGEST_EXTENT = 2**31 - 1024
"""Of a product's batch, m, n and k. Grids and TMA coordinates are 32 bits wide, and a tile may hang over the edge."""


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
        self.require(all(map(scalar.can_store, self.buffers)), "cannot compute on an opaque dtype")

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
                is_amax = isinstance(op, scalar.StoreOp) and op.combine == "amax"
                op.require(
                    not is_amax or (isinstance(self, GemmOp) and dtype == F32), "only kernel.gemm has an amax, of f32"
                )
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
    With `scaling`, buffers 2 and 3 are the operands' block scales, packed as in `cudnn.scaled_matmul`.
    """

    name = "kernel.gemm"
    region_names = ("epilogue",)
    leading_sizes = ("batch", "m", "n", "k", "a_stride", "a_batch_stride", "b_stride", "b_batch_stride", "group")
    family = Param(one_of(SHARED_BYTES))
    a_k_major = Param(FLAG)
    b_k_major = Param(FLAG)
    tiled = Param(NATURAL.tuple())
    unaligned = Param(NATURAL.tuple(), ())
    """The tiled buffers whose rows TMA cannot address. Their slabs are copied out by the warp itself."""
    tile_m = Param(POSITIVE)
    tile_n = Param(POSITIVE)
    tile_k = Param(POSITIVE, 64)
    cluster_m = Param(POSITIVE, 1)
    cluster_n = Param(POSITIVE, 1)
    stages = Param(POSITIVE)
    slabs = Param(POSITIVE, 2)
    """Staging buffers per warp."""
    pingpong = Param(FLAG, False)
    """Whether the two consumers take alternate tiles, so that each one's epilogue hides behind the other's MMAs."""
    paired = Param(FLAG, False)
    """Whether one MMA spans the two blocks of the cluster."""
    scaling = Param(one_of(BLOCK_BYTES).optional(), None)
    promotes = Param(FLAG, False)
    """Whether each K tile's sums are added up in f32 apart, since sm90 sums 8-bit floats with fewer bits."""
    example = Param(INTEGER.tuple(), ())
    """The sizes of some call, for the first-use check. They are no part of what the kernel is."""

    @property
    def tiling(self) -> Tiling:
        shared = {field.name: getattr(self, field.name) for field in fields(Tiling) if field.name != "element_bytes"}
        return Tiling(element_bytes=self.buffers[0].bytes, **shared)

    @property
    def factor_buffers(self) -> int:
        return 4 if self.scaling else 2

    def check(self) -> None:
        super().check()
        self.require(len(self.buffers) > self.factor_buffers, "needs two operands, their scales if any, and a result")
        self._check_factors(*self.buffers[:2])
        later = range(self.factor_buffers, len(self.buffers))
        self.require(all(buffer in later for buffer in self.tiled), "'tiled' lists buffers after the operands")
        self.require(all(self.buffers[b].bytes <= 4 for b in self.tiled), "tiled elements have up to 4 bytes")
        self.require(set(self.unaligned) <= set(self.tiled), "'unaligned' lists tiled buffers")
        self.require(self.sizes >= len(self.leading_sizes) + 2 * len(self.tiled), "lacks the tiled buffers' strides")
        self.require(len(self.example) in (0, self.sizes), "'example' has a number for each size")
        self.require(self.lanes <= 2, "lanes go up to 2")
        for problem in self.tiling.problems():
            self.require(False, problem)
        self.check_body(self.block, 3, [builtin.f32], [self.buffers[buffer] for buffer in self.tiled])

    def _check_factors(self, a: DType, b: DType) -> None:
        if self.scaling == "nvfp4":
            self.require(a == b == U8, "takes 4-bit floats in pairs, as u8")
        elif not (a.is_float8 and b.is_float8):
            self.require(a == b, "needs two operands of one dtype")
            self.require(a.is_half and not self.scaling and not self.promotes, "multiplies f16, bf16 or 8-bit floats")
        self.require(a.is_half or (self.a_k_major and self.b_k_major), "takes 8-bit operands with K contiguous")


KERNEL = Dialect("kernel", [LoopOp, MatmulOp, GemmOp])
