"""Attention in one pass over the keys, with the scores in registers."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import accumulate
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Block

from .. import scalar
from ..dtypes import BOOL, F32, I32, I64, DType
from ..op import FLAG, INTEGER, NATURAL, NUMBER, POSITIVE, Param, one_of
from ..tilings import SHARED_BYTES, TENSOR_COLUMNS, consumer_registers
from .base import WARP, KernelOp
from .chain import GROUP_ROWS, MOST_GROUPS, SPAN, WIDEST, padded

LONGEST = 2**29
"""Of a sequence, and of a bound. Sums of three such numbers stay within 32 bits."""
RESULT_LANES = 8
"""Head dims are multiples of this."""
PAGE_ROWS = 8
"""So are pages, since a swizzle repeats after so many rows."""
STEP_BACK = 2**33
"""With `clipped`, places are counted from up to so many bytes before a tensor."""
PART_WORDS, PARTS_AT_ONCE = 4, 4
"""What a partial result has beside its sums, and how many of them a thread loads together."""
NOTES, NOTE_WORDS = 16, 12
MOST_STAGES = 8
TENSOR_LANES = 128
FLOAT8_PEAK = 256
"""With 8-bit factors, a row's largest weight, in e4m3. Its `peak` lies that far below its largest score."""
_BARRIER_BYTES, _ISSUER_BYTES = 16, 48
_STREAMED_BYTES = 96 * 1024
_WORKING_REGISTERS = 26


class TensorColumns(NamedTuple):
    """Where each begins in sm100's tensor memory."""

    sums: int
    scores: int
    weights: int
    queries: int
    end: int

    @property
    def allocated(self) -> int:
        return 1 << (self.end - 1).bit_length()


@dataclass(frozen=True)
class AttentionTiling:
    """A block has `groups` warpgroups. Each has 64 rows: `pack` heads, which share their keys, at each position."""

    family: str
    depth: int
    width: int
    """The head dims of the keys and of the values."""
    pack: int = 1
    groups: int = 2
    tile_n: int = 128
    stages: int = 2
    q_stages: int = 1
    holds_q: bool = False
    pingpong: bool = False
    staged: bool = False
    float8: bool = False

    @property
    def element_bytes(self) -> int:
        return 1 if self.float8 else 2

    @property
    def tile_depth(self) -> int:
        return padded(self.depth)

    @property
    def tile_width(self) -> int:
        return padded(self.width)

    @property
    def group_positions(self) -> int:
        return GROUP_ROWS // self.pack

    @property
    def positions(self) -> int:
        """Of a tile."""
        return self.group_positions * self.groups

    @property
    def has_issuer(self) -> bool:
        """Whether one warp multiplies for all groups, in tensor memory."""
        return self.family == "sm100"

    @property
    def tensor_columns(self) -> TensorColumns:
        counts = self.tile_width, self.tile_n, self.tile_n // 2, self.tile_depth // 2
        return TensorColumns(*accumulate(map(padded, counts), initial=0))

    @property
    def stage_bytes(self) -> int:
        """8-bit values are there twice: as they come, and transposed."""
        others = self.tile_width + self.staged * self.groups * GROUP_ROWS
        return self.tile_n * (self.element_bytes * self.tile_depth + 2 * others)

    @property
    def shared_bytes(self) -> int:
        queries = self.q_stages * (self.element_bytes * self.groups * GROUP_ROWS * self.tile_depth + _BARRIER_BYTES)
        words = 4 * NOTES * NOTE_WORDS + self.has_issuer * _ISSUER_BYTES
        return queries + self.stages * (self.stage_bytes + _BARRIER_BYTES * (1 + self.float8)) + words

    @property
    def feeder_registers(self) -> int:
        return 40 if self.groups == 2 else 32

    @property
    def registers(self) -> int:
        return consumer_registers(self.groups, self.feeder_registers)

    @property
    def spare_registers(self) -> int:
        """Beside the scores, the weights and the sums, and what it holds of the queries and of a staged operand."""
        factors = self.tile_n + (self.holds_q and not self.has_issuer) * self.tile_depth
        packed = (self.element_bytes * factors + 2 * self.staged * self.tile_n) // 8
        return self.registers - _WORKING_REGISTERS - (self.tile_n + self.tile_width) // 2 - packed

    def with_most_stages(self, streams: bool = False) -> "AttentionTiling":
        """Keys that are read only once come faster with fewer of them under way."""
        most = min(_STREAMED_BYTES // self.stage_bytes, MOST_STAGES) if streams else MOST_STAGES
        *deeper, least = (replace(self, stages=stages) for stages in range(max(most, 2), 1, -1))
        return next((each for each in deeper if each.shared_bytes <= SHARED_BYTES[self.family]), least)

    def problems(self) -> Iterator[str]:
        if max(self.depth, self.width, self.tile_n) > WIDEST or (self.depth | self.width) % RESULT_LANES:
            yield f"'depth', 'width' and 'tile_n' go up to {WIDEST}, and the first two in steps of {RESULT_LANES}"
        if self.tile_n % (SPAN if self.staged or self.float8 else 16):
            yield f"'tile_n' is a multiple of 16, and of {SPAN} with 'staged' or 'float8'"
        if self.float8 and self.family != "sm90":
            yield "'float8' is for sm90"
        if self.groups > MOST_GROUPS or self.pack > GROUP_ROWS:
            yield f"'groups' goes up to {MOST_GROUPS}, and 'pack' to {GROUP_ROWS}"
        elif self.spare_registers < 0:
            yield f"a thread has {self.registers} registers, and would need {-self.spare_registers} more"
        if self.pingpong and (self.family != "sm90" or self.groups == 1):
            yield "'pingpong' is for sm90, with several groups"
        if self.has_issuer and (self.groups * GROUP_ROWS > TENSOR_LANES or not self.holds_q):
            yield f"sm100 has 'holds_q', and up to {TENSOR_LANES // GROUP_ROWS} 'groups'"
        if self.has_issuer and self.tensor_columns.end > TENSOR_COLUMNS:
            yield f"needs {self.tensor_columns.end} columns of tensor memory, which has {TENSOR_COLUMNS}"
        if not 2 <= self.stages <= MOST_STAGES or self.shared_bytes > SHARED_BYTES[self.family]:
            room = SHARED_BYTES[self.family]
            yield f"needs 2 to {MOST_STAGES} stages, and {self.shared_bytes} bytes must fit in {room}"


class AttentionOp(KernelOp):
    """For each query, the sum of the values, weighted by `exp(scale * mask(score(q . k)))`.

    The first buffers are the queries, the keys and the values, and then the staged operand, if there is one. Each adds
    its batch, head and row strides to the leading sizes. A row of the staged operand runs along the keys.

        sequence(batch)                                its queries, its keys, and how far a query sees left and right
        places(batch, position)                        with `clipped`, the offsets of that row of q, of k and of v
        cells(batch, head, query cell, key cell)       as `blocks` of `cudnn.sdpa`
        present(batch, head, key)                      whether a value is used at all; if not, it may be anything
        score(batch, head, query, key, sum, staged)
        mask(batch, head, query, key, score)           may be left out where `cells` allows that
        row(batch, head, query, peak, total)           the factor for the weights `exp(score - peak)`; may store
        epilogue(batch, head, query, column, result)   stores

    With `split_lanes`, a buffer for partial results follows the stored ones. With `counts`, the last is one word.
    """

    name = "kernel.attention"
    region_names = ("sequence", "places", "cells", "present", "score", "mask", "row", "epilogue")
    leading_sizes = ("batch", "heads", "queries", "keys", "k_group", "v_group", "splits", "section", "period")
    has_amax = True
    family = Param(one_of(SHARED_BYTES))
    scale = Param(NUMBER)
    depth = Param(POSITIVE)
    width = Param(POSITIVE)
    pack = Param(POSITIVE, 1)
    groups = Param(POSITIVE)
    tile_n = Param(POSITIVE)
    stages = Param(POSITIVE)
    q_stages = Param(POSITIVE, 1)
    holds_q = Param(FLAG, False)
    """Whether the queries stay in registers, or on sm100 in tensor memory."""
    pingpong = Param(FLAG, False)
    """Whether the groups take turns at the tensor cores."""
    staged = Param(FLAG, False)
    float8 = Param(FLAG, False)
    split_lanes = Param(NATURAL, 0)
    """How many threads add up one element's parts, where `splits` blocks share a tile's keys."""
    counts = Param(FLAG, False)
    """Whether a block takes whichever tile is next, which evens out work that depends on data."""
    uneven = Param(FLAG, False)
    """Whether later queries see more keys."""
    has_left = Param(FLAG, False)
    whole = Param(FLAG, False)
    """Whether no tile of keys hangs over the end of `keys`."""
    clipped = Param(FLAG, False)
    """Whether each sequence has a length and a place of its own. Nothing past its end is read."""
    page = Param(NATURAL, 0)
    """If not 0, only so many keys in a row lie together."""
    ragged = Param(one_of(["", "result", "all"]), "")
    """Whether `epilogue`, or also `row`, leaves out the queries past a sequence's end."""
    example = Param(INTEGER.tuple(), ())
    """The sizes of some call, for the first-use check. They are no part of what the kernel is."""

    @property
    def tiling(self) -> AttentionTiling:
        return AttentionTiling(**{field.name: getattr(self, field.name) for field in fields(AttentionTiling)})

    @property
    def factor_dtypes(self) -> tuple[DType, DType]:
        return self.buffers[0], self.buffers[0]

    @property
    def matrices(self) -> range:
        """The buffers that TMA reads."""
        return range(3 + self.staged)

    def strides_of(self, buffer: int) -> slice:
        first = len(self.leading_sizes) + 3 * buffer
        return slice(first, first + 3)

    @property
    def partials(self) -> int:
        return len(self.buffers) - 1 - self.counts

    @property
    def maxima(self) -> list[int]:
        """The buffers that end as an `amax`."""
        return [op.buffer for op in self.walk() if isinstance(op, scalar.StoreOp) and op.combine == "amax"]

    def body(self, name: str) -> Block:
        return self.regions[self.region_names.index(name)].block

    def does_nothing(self, name: str) -> bool:
        """Whether it hands on the score that it is given, or where it is given none, yields a number."""
        if name in ("score", "mask"):
            return tuple(self.body(name).ops)[-1].operands[0] is self.body(name).args[4]
        return all(op.name in ("arith.constant", "arith.extui", "scalar.yield") for op in self.body(name).ops)

    def check(self) -> None:
        super().check()
        scratch = (F32,) * bool(self.split_lanes) + (I32,) * self.counts
        self.require(len(self.buffers) > len(self.matrices) + len(scratch), "needs q, k, v and a result")
        self.require(self.buffers[len(self.buffers) - len(scratch) :] == scratch, "lacks its buffers for scratch")
        fits = self.buffers[0].is_float8 if self.float8 else self.buffers[0].is_half
        self.require(
            fits and len(set(self.buffers[:3])) == 1, "q, k and v are one float of 16 bits, or 8 with 'float8'"
        )
        self.require(not self.staged or self.buffers[3].is_half, "a staged operand is f16 or bf16")
        self.require(not self.float8 or self.does_nothing("present"), "'float8' takes no 'present'")
        self.require(self.sizes >= self.strides_of(self.matrices[-1]).stop, "lacks its operands' strides")
        self.require(len(self.example) in (0, self.sizes), "'example' has a number for each size")
        self.require(self.scale > 0, "'scale' is above 0")
        self.require(self.split_lanes == 0 or WARP % self.split_lanes == 0, f"'split_lanes' divides {WARP}")
        pages = self.clipped and self.page % PAGE_ROWS == self.tile_n % (self.page or 1) == 0
        self.require(
            not self.page or pages, f"'page' needs 'clipped', is a multiple of {PAGE_ROWS} and divides 'tile_n'"
        )
        for problem in self.tiling.problems():
            self.require(False, problem)
        result = self.body("epilogue").arg_types[-1:]
        self.require(result in [(builtin.f32,), (builtin.f16,), (builtin.bf16,)], "a result is f32, f16 or bf16")
        staged = [scalar.stored_type(self.buffers[3])] if self.staged else []
        for name, indices, extra, yields in (
            ("sequence", 1, [], [I32] * 4),
            ("places", 2, [], [I64] * 3),
            ("cells", 4, [], [I32]),
            ("present", 3, [], [BOOL]),
            ("score", 4, [builtin.f32, *staged], [F32]),
            ("mask", 4, [builtin.f32], [F32]),
            ("row", 3, [builtin.f32] * 2, [F32]),
            ("epilogue", 4, [*result], []),
        ):
            self.check_body(self.body(name), indices, [*extra], yields)
            stores = any(isinstance(op, scalar.StoreOp) for op in self.body(name).ops)
            self.require(name in ("row", "epilogue") or not stores, "only 'row' and 'epilogue' store")
