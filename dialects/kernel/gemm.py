"""Products on the tensor cores."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import islice
from typing import TypeVar

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from .. import scalar
from ..dtypes import I32, U8, DType
from ..op import DTYPE, FLAG, INTEGER, NATURAL, POSITIVE, Param, one_of
from ..tensor import VECTOR_BYTES
from ..tilings import BLOCK_BYTES, SHARED_BYTES, Tiling
from .base import WARP, KernelOp

B = TypeVar("B")
S = TypeVar("S")


class GemmOp(KernelOp):
    """Batched products of one A with one or more B, on the tensor cores of `family`.

    The buffers start with A, each B, the block scales of both (packed as in `cudnn.scaled_matmul`), and the groups'
    offsets. The epilogue takes (batch, row, column) and the sums. What it yields goes by TMA to the buffers in `tiled`.
    A, each B and each tiled buffer add a row stride and a batch stride to the leading sizes; an operand's batch stride
    is 0 if all batches share it. `band` counts the rows of tiles that a wave shares in L2.

    A reduction runs over `span` columns at a time. What depends on it is stored once for each row and span.
    """

    name = "kernel.gemm"
    region_names = ("epilogue", "prologue")
    omits_regions = True
    leading_sizes = ("batch", "m", "n", "k", "band", "span", "group_count")
    has_amax = has_reductions = has_one_pass = True
    family = Param(one_of(SHARED_BYTES))
    a_k_major = Param(FLAG)
    b_k_major = Param(FLAG)
    computed = Param(DTYPE.optional(), None)
    """The dtype of an A that has no buffer. The prologue gives it for (batch, row, k), in lanes of 16 bytes."""
    products = Param(POSITIVE, 1)
    interleaved = Param(FLAG, False)
    """Whether two products are the even and the odd columns of one B."""
    partner = Param(NATURAL, 0)
    """Unless 0, the epilogue also takes the sums at `column xor partner`."""
    groups = Param(NATURAL, 0)
    """The most that `group_count` can be. Group `g` takes matrix `g mod batch` of B, and all else has one batch."""
    ends = Param(FLAG, False)
    """Whether a group's offset is its end and not its start. An offset below an earlier one counts as that one."""
    tiled = Param(NATURAL.tuple())
    unaligned = Param(NATURAL.tuple(), ())
    """The tiled buffers whose rows TMA cannot address. Their slabs are copied out by the warp itself."""
    turned = Param(NATURAL.tuple(), ())
    """The tiled buffers whose columns are contiguous. Their row stride is that between columns."""
    tile_m = Param(POSITIVE)
    tile_n = Param(POSITIVE)
    """Of each product."""
    tile_k = Param(POSITIVE, 64)
    """In stored elements, so a pair of 4-bit floats is one."""
    rows = Param(NATURAL, 0)
    """Unless 0, a tile has only so many rows. The MMAs still span `tile_m`, and their other sums are dropped."""
    cluster_m = Param(POSITIVE, 1)
    cluster_n = Param(POSITIVE, 1)
    splits = Param(POSITIVE, 1)
    """How many blocks of a cluster share one tile's K. Their sums are added in the order of their ranks."""
    stages = Param(POSITIVE)
    slabs = Param(NATURAL, 2)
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
    def parts(self) -> list["GemmOp"]:
        return [self]

    @property
    def tiling(self) -> Tiling:
        own = {"element_bytes": self.buffers[0].bytes, "has_prologue": bool(self.computed)}
        own["reductions"] = sum(isinstance(op, scalar.ReduceOp) for op in self.block.ops)
        return Tiling(**own, **{f.name: getattr(self, f.name) for f in fields(Tiling) if f.name not in own})

    @property
    def b_buffers(self) -> range:
        first = 0 if self.computed else 1
        return range(first, first + (1 if self.interleaved else self.products))

    @property
    def factor_dtypes(self) -> tuple[DType, DType]:
        return self.computed or self.buffers[0], self.buffers[self.b_buffers[0]]

    @property
    def factor_buffers(self) -> int:
        """With their scales. The groups' offsets come next."""
        return self.b_buffers.stop + (2 if self.scaling else 0)

    @property
    def strided(self) -> list[int]:
        """The buffers whose strides follow the leading sizes."""
        return [*range(self.b_buffers.stop), *self.tiled]

    @property
    def prologue_lanes(self) -> int:
        return VECTOR_BYTES // self.buffers[0].bytes

    @property
    def sum_count(self) -> int:
        return self.products * (2 if self.partner else 1)

    def strides_of(self, buffer: int) -> slice:
        """Of the sizes."""
        first = len(self.leading_sizes) + 2 * self.strided.index(buffer)
        return slice(first, first + 2)

    def reduced_values(self) -> set[SSAValue]:
        """Those of the epilogue that depend on a reduction."""
        found: set[SSAValue] = set()
        for op in self.block.ops:
            found.update(op.results if isinstance(op, scalar.ReduceOp) or found.intersection(op.operands) else ())
        return found

    def check(self) -> None:
        super().check()
        self.require(len(self.regions) == 1 + bool(self.computed), "has an epilogue, and with 'computed' a prologue")
        later = range(self.factor_buffers + bool(self.groups), len(self.buffers))
        self.require(bool(later), "needs two operands, their scales if any, and a result")
        self._check_factors(*self.factor_dtypes)
        self.require(all(buffer in later for buffer in self.tiled), "'tiled' lists buffers after the operands")
        self.require(all(self.buffers[b].bytes <= 4 for b in self.tiled), "tiled elements have up to 4 bytes")
        self.require(set(self.unaligned) <= set(self.tiled), "'unaligned' lists tiled buffers")
        is_wide = all(self.buffers[b].bytes > 1 and b not in self.unaligned for b in {*self.turned} & {*self.tiled})
        fits = {*self.turned} <= {*self.tiled} and is_wide and not (self.turned and self.groups)
        self.require(fits, "'turned' lists aligned tiled buffers of 2 or 4 bytes, without groups")
        self.require(self.slabs > 0 or not self.tiled, "tiled buffers need 'slabs'")
        self.require(self.sizes >= len(self.leading_sizes) + 2 * len(self.strided), "lacks some buffers' strides")
        self.require(len(self.example) in (0, self.sizes), "'example' has a number for each size")
        self.require(self.lanes <= 2, "lanes go up to 2")
        pairs = (self.products, self.lanes, self.partner) == (2, 1, 0)
        self.require(pairs or not self.interleaved, "'interleaved' is for two products, with one lane and no partner")
        has_offsets = self.groups % WARP == 0 and self.buffers[self.factor_buffers] == I32
        self.require(has_offsets or not self.groups, "'groups' is a multiple of 32, and their offsets are i32")
        for problem in self.tiling.problems():
            self.require(False, problem)
        self.check_body(self.block, 3, [builtin.f32] * self.sum_count, [self.buffers[b] for b in self.tiled])
        self._check_reductions()
        if self.computed:
            self.check_body(self.regions[1].block, 3, [], [self.computed])
            acts = any(isinstance(op, scalar.ReduceOp | scalar.StoreOp) for op in self.regions[1].block.ops)
            self.require(not acts, "a prologue neither reduces nor stores")

    def _check_factors(self, a: DType, b: DType) -> None:
        self.require(all(self.buffers[buffer] == b for buffer in self.b_buffers), "each B has the same dtype")
        if self.scaling == "nvfp4":
            self.require(a == b == U8, "takes 4-bit floats in pairs, as u8")
        elif not (a.is_float8 and b.is_float8):
            self.require(a == b, "needs two operands of one dtype")
            self.require(a.is_half and not self.scaling and not self.promotes, "multiplies f16, bf16 or 8-bit floats")
        self.require(a.is_half or (self.a_k_major and self.b_k_major), "takes 8-bit operands with K contiguous")
        self.require(self.a_k_major or not (self.rows or self.computed), "'rows' and a prologue need K contiguous in A")

    def _check_reductions(self) -> None:
        reduced, summed = self.reduced_values(), set[SSAValue](self.block.args[3:])
        for op in self.block.ops:
            needs_sums, needs_row = (bool(values.intersection(op.operands)) for values in (summed, reduced))
            per_point = needs_sums or isinstance(op, scalar.ReduceOp | scalar.YieldOp)
            op_name = f"{op.name} needs a reduction's outcome at every point"
            self.require(not (needs_row and per_point), f"{op_name}, which is known only at the row's end")
            summed.update(op.results if needs_sums and not isinstance(op, scalar.ReduceOp) else ())


class GemmsOp(KernelOp):
    """GEMMs of one tiling and one K, in one launch. Its sizes are theirs, one after the other."""

    name = "kernel.gemms"
    region_names = ("parts",)
    places = Param(NATURAL.tuple())
    """For each buffer of each part, which of this kernel's it is."""

    @property
    def parts(self) -> list[GemmOp]:
        return [op for op in self.block.ops if isinstance(op, GemmOp)]

    @property
    def family(self) -> str:
        return self.parts[0].family

    def check(self) -> None:
        parts = self.parts
        self.require(len(parts) == len(self.block.ops) > 1 and not self.block.args, "holds two or more kernel.gemm")
        loops = {
            (replace(op.tiling, partner=0), op.factor_dtypes, op.a_k_major, op.b_k_major, op.interleaved)
            for op in parts
        }
        self.require(len(loops) == 1, "its parts must have one main loop")
        self.require(not parts[0].groups and not parts[0].computed, "its parts have neither groups nor a prologue")
        self.require(sorted(self.places) == [*range(len(self.buffers))], "'places' lists each buffer once")
        own = [self.buffers[place] for place in self.places], self.sizes
        theirs = [dtype for op in parts for dtype in op.buffers], sum(op.sizes for op in parts)
        self.require(own == theirs, "its buffers and sizes must be those of its parts")


AnyGemm = GemmOp | GemmsOp


def arguments_of_parts(
    whole: AnyGemm, buffers: Sequence[B], sizes: Sequence[S]
) -> Iterator[tuple[GemmOp, list[B], list[S]]]:
    """Each part with its own buffers and sizes."""
    places, remaining = iter(whole.places if isinstance(whole, GemmsOp) else range(len(buffers))), iter(sizes)
    for op in whole.parts:
        yield op, [buffers[next(places)] for _ in op.buffers], [*islice(remaining, op.sizes)]
