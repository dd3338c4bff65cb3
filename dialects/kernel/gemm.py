"""Products on the tensor cores."""

from dataclasses import fields

from xdsl.dialects import builtin

from ..dtypes import U8, DType
from ..op import FLAG, INTEGER, NATURAL, POSITIVE, Param, one_of
from ..tilings import BLOCK_BYTES, SHARED_BYTES, Tiling
from .base import KernelOp


class GemmOp(KernelOp):
    """A batched product of buffers 0 and 1 on the tensor cores of `family`, loaded by TMA.

    The epilogue takes (batch, row, column, sum). What it yields goes by TMA to the buffers in `tiled`, each of which
    adds a row stride and a batch stride to the leading sizes. An operand's batch stride is 0 if all batches share it.
    With `scaling`, buffers 2 and 3 are the operands' block scales, packed as in `cudnn.scaled_matmul`.
    """

    name = "kernel.gemm"
    region_names = ("epilogue",)
    leading_sizes = ("batch", "m", "n", "k", "a_stride", "a_batch_stride", "b_stride", "b_batch_stride", "group")
    has_amax = True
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
