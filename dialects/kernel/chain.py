"""Two products in a row, with the hidden tensor between them in registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from xdsl.dialects import builtin

from .. import scalar
from ..dtypes import DType
from ..op import FLAG, INTEGER, POSITIVE, Param, one_of
from ..tilings import MOST_STAGES, SHARED_BYTES, consumer_registers
from .base import KernelOp

GROUP_ROWS = 64
"""What one warpgroup takes at a time."""
SPAN = 32
"""The columns that a quad covers with one vector of 16 bytes each. Widths are padded to it."""
WIDEST = 256
MOST_GROUPS = 4
MOST_LANES = (8, 2, 8)
"""Of each body."""
FEEDER_REGISTERS = 24
_WORKING_REGISTERS = 24
_BARRIER_BYTES = 32
"""Of a stage, which is full and empty in each of two rings."""


def padded(columns: int) -> int:
    return columns + -columns % SPAN


@dataclass(frozen=True)
class ChainTiling:
    """A block has `groups` warpgroups, which go through the hidden width `chunk` columns at a time."""

    family: str
    firsts: int
    k: int
    n: int
    chunk: int = 64
    groups: int = 2
    stages: int = 2
    pingpong: bool = False

    @property
    def tile_k(self) -> int:
        return padded(self.k)

    @property
    def tile_n(self) -> int:
        return padded(self.n)

    @property
    def row_bytes(self) -> int:
        """Of a group's rows in shared memory. The same room later takes a span of f32 sums."""
        return max(2 * self.tile_k, 4 * SPAN)

    @property
    def stage_bytes(self) -> int:
        return 2 * self.chunk * (self.firsts * self.tile_k + self.tile_n)

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.stage_bytes + _BARRIER_BYTES) + self.groups * GROUP_ROWS * self.row_bytes

    @property
    def registers(self) -> int:
        return consumer_registers(self.groups, FEEDER_REGISTERS)

    @property
    def spare_registers(self) -> int:
        """Beside the sums of both products, and a chunk in 16 bits."""
        return self.registers - _WORKING_REGISTERS - (self.tile_n + self.firsts * self.chunk) // 2 - self.chunk // 4

    def with_most_stages(self) -> "ChainTiling":
        deeper = (replace(self, stages=stages) for stages in range(MOST_STAGES, 1, -1))
        return next((each for each in deeper if each.shared_bytes <= SHARED_BYTES[self.family]), self)

    def problems(self) -> Iterator[str]:
        if self.chunk % SPAN or max(self.k, self.n, self.chunk) > WIDEST:
            yield f"'k', 'n' and 'chunk' go up to {WIDEST}, and 'chunk' is a multiple of {SPAN}"
        if self.groups > MOST_GROUPS:
            yield f"'groups' goes up to {MOST_GROUPS}"
        elif self.spare_registers < 0:
            yield f"a thread has {self.registers} registers, and would need {-self.spare_registers} more"
        if self.pingpong and (self.family != "sm90" or self.groups == 1):
            yield "'pingpong' is for sm90, with several groups"
        if self.stages < 2 or self.shared_bytes > SHARED_BYTES[self.family]:
            yield f"needs 2 stages or more, and {self.shared_bytes} bytes must fit in {SHARED_BYTES[self.family]}"


class ChainOp(KernelOp):
    """`epilogue(middle(prologue() @ W, ...) @ V)`, for `m` rows that go from `k` columns through `hidden` to `n`.

    The first buffers are the weights: `firsts` of W, and then V. Each adds its row stride to the leading sizes. Every
    body takes (row, column). `prologue` may reduce along its row, `middle` also takes a sum for each W, and both yield
    the weights' dtype. `epilogue` takes a sum, and stores.
    """

    name = "kernel.chain"
    region_names = ("prologue", "middle", "epilogue")
    leading_sizes = ("m", "hidden")
    has_reductions = True
    family = Param(one_of(SHARED_BYTES))
    firsts = Param(POSITIVE, 1)
    k_major = Param(FLAG.tuple())
    """For each weight, whether the axis that its product sums over is contiguous."""
    body_lanes = Param(POSITIVE.tuple())
    k = Param(POSITIVE)
    n = Param(POSITIVE)
    chunk = Param(POSITIVE)
    groups = Param(POSITIVE)
    stages = Param(POSITIVE)
    pingpong = Param(FLAG, False)
    """Whether the groups take turns at the tensor cores."""
    ragged = Param(FLAG, True)
    """Whether `hidden` may be no multiple of `chunk`."""
    example = Param(INTEGER.tuple(), ())
    """The sizes of some call, for the first-use check. They are no part of what the kernel is."""

    @property
    def tiling(self) -> ChainTiling:
        return ChainTiling(**{field.name: getattr(self, field.name) for field in fields(ChainTiling)})

    @property
    def weights(self) -> range:
        return range(self.firsts + 1)

    @property
    def factor_dtypes(self) -> tuple[DType, DType]:
        return self.buffers[0], self.buffers[0]

    def check(self) -> None:
        super().check()
        count = len(self.weights)
        self.require(len(self.buffers) > count == len(self.k_major), f"needs {count} weights with majors, and a result")
        dtype = self.buffers[0]
        self.require(dtype.is_half and set(self.buffers[:count]) == {dtype}, "its weights are all f16, or all bf16")
        self.require(self.sizes >= len(self.leading_sizes) + count, "lacks the weights' strides")
        self.require(len(self.example) in (0, self.sizes), "'example' has a number for each size")
        self.require(len(self.body_lanes) == len(MOST_LANES), "'body_lanes' has a number for each body")
        limits = map(math.gcd, MOST_LANES, (self.k, 0, self.n))
        fits = all(most % lanes == 0 for most, lanes in zip(limits, self.body_lanes, strict=True))
        self.require(fits, "'body_lanes' divide 8 and 'k'; 2; and 8 and 'n'")
        for problem in self.tiling.problems():
            self.require(False, problem)
        prologue, middle, epilogue = (region.block for region in self.regions)
        self.check_body(prologue, 2, [], [dtype])
        self.check_body(middle, 2, [builtin.f32] * self.firsts, [dtype])
        self.check_body(epilogue, 2, [builtin.f32], [])
        for op in (inner for region in self.regions for inner in region.block.ops):
            self.require(op.parent is prologue or not isinstance(op, scalar.ReduceOp), "only the prologue reduces")
            self.require(op.parent is epilogue or not isinstance(op, scalar.StoreOp), "only the epilogue stores")
