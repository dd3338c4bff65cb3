"""How a GEMM's tile sits on each family's hardware: what it needs of shared and tensor memory, and what is allowed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

SHARED_BYTES = {"sm90": 227 * 1024, "sm100": 227 * 1024, "sm120": 99 * 1024}
"""That one block may use, by family."""
PROVEN_FAMILIES = ("sm90",)
"""The project has run these on their own hardware. A kernel of any other must pass a check before its first use."""

CONSUMER_WARPS = 8
SLAB_BYTES = 2048
"""One warp's staging buffer for a TMA store: 16 rows of 128 bytes."""
MMA_BYTES = 32
"""Of K, in one MMA instruction of any family and dtype."""
MOST_STAGES = 16
MOST_PRODUCTS = 3
MOST_SPLITS = 8
PARTNERS = (1, 8, 16, 32, 64)
"""The distances between columns that one thread holds."""
SLAB_ROWS = 16
ROW_STATE_BYTES = 16
"""What a reduction keeps for one row."""
TENSOR_COLUMNS = 512

SCALE_ROWS, SCALE_COLUMNS, SCALE_LINES = 128, 4, 32
SCALE_ATOM = SCALE_ROWS * SCALE_COLUMNS
"""Block scales come in atoms of 128 rows by 4 blocks. Line `i` of an atom holds its rows `i + 32 j`."""
BLOCK_BYTES = {"mxfp8": 32, "nvfp4": 8}
"""How many bytes of a row share a scale."""


def consumer_registers(groups: int, feeder_registers: int) -> int:
    """Of a thread in so many warpgroups, once the feeding one has given up what it does not need."""
    at_launch = 512 // (groups + 1) // 8 * 8
    return min((at_launch * (groups + 1) - feeder_registers) // groups // 8 * 8, 240)


@dataclass(frozen=True)
class Tiling:
    """One block's tile. `kernel.gemm` says what each field means."""

    family: str
    element_bytes: int
    tile_m: int
    tile_n: int
    tile_k: int
    cluster_m: int = 1
    cluster_n: int = 1
    pingpong: bool = False
    paired: bool = False
    slabs: int = 2
    stages: int = 2
    scaling: str | None = None
    promotes: bool = False
    products: int = 1
    partner: int = 0
    rows: int = 0
    splits: int = 1
    groups: int = 0
    has_prologue: bool = False
    reductions: int = 0

    @property
    def sharers(self) -> int:
        """The blocks that load for each other."""
        return self.cluster_m * self.cluster_n

    @property
    def cluster(self) -> int:
        return self.sharers * self.splits

    @property
    def is_persistent(self) -> bool:
        """The blocks of a split K meet only once, and how many larger clusters fit at a time differs between cards."""
        return self.splits == 1 and self.sharers <= 2

    @property
    def consumer_warps(self) -> int:
        """On sm90, 192 rows take a third warpgroup."""
        return 12 if self.tile_m == 192 else CONSUMER_WARPS

    @property
    def height(self) -> int:
        """The rows of A that a tile loads, and of the result that it gives."""
        return self.rows or self.tile_m

    @property
    def mma_n(self) -> int:
        return self.products * self.tile_n

    @property
    def row_bytes(self) -> int:
        return self.tile_k * self.element_bytes

    @property
    def held_rows(self) -> tuple[int, int]:
        """Of A and of B, in one block's shared memory. Paired blocks hold half of B each."""
        return self.height, self.mma_n // (1 + self.paired)

    @property
    def scale_atoms(self) -> int:
        """Along K, in one stage."""
        return self.row_bytes // (BLOCK_BYTES[self.scaling] * SCALE_COLUMNS) if self.scaling else 0

    def scale_bytes(self, rows: int) -> int:
        return rows // SCALE_ROWS * self.scale_atoms * SCALE_ATOM

    @property
    def stage_bytes(self) -> int:
        return sum(self.held_rows) * self.row_bytes + self.scale_bytes(self.tile_m + self.tile_n)

    @property
    def working_warps(self) -> int:
        """Those that hold some of a tile's `height` rows."""
        return -(-self.height // self.warp_rows) * (self.tile_n // self.warp_columns)

    @property
    def partial_bytes(self) -> int:
        """For the sums that the other blocks of a split K send to this one."""
        slots = -(-self.working_warps // self.splits) * self.splits if self.splits > 1 else 0
        return slots * self.warp_rows * self.products * self.warp_columns * 4

    @property
    def exchange_bytes(self) -> int:
        """For the two warps that share a row to finish its reductions."""
        return 0 if self.family == "sm90" else self.reductions * self.tile_m * ROW_STATE_BYTES

    @property
    def table_bytes(self) -> int:
        """Each group's first tile and first row, and the totals."""
        return 8 * (self.groups + 1) if self.groups else 0

    @property
    def shared_bytes(self) -> int:
        """sm100 has two more pairs of barriers, and the address of its tensor memory."""
        barriers = 2 * self.stages + (5 if self.family == "sm100" else 0)
        extras = self.partial_bytes + self.exchange_bytes + self.table_bytes + 8 * barriers
        return self.stage_bytes * self.stages + self.consumer_warps * self.slabs * SLAB_BYTES + extras

    def with_most_stages(self) -> "Tiling":
        deeper = (replace(self, stages=stages) for stages in range(MOST_STAGES, 1, -1))
        return next((each for each in deeper if each.shared_bytes <= SHARED_BYTES[self.family]), self)

    @property
    def warp_columns(self) -> int:
        """How many of the tile's columns one warp holds, of each product."""
        return self.tile_n if self.family == "sm90" else self.tile_n // 2

    @property
    def warp_rows(self) -> int:
        return self.tile_m // (self.consumer_warps if self.family == "sm90" and not self.pingpong else 4)

    @property
    def accumulator_registers(self) -> int:
        """Of one thread, during the main loop. Promotion takes a second set for 16 of the warp's rows."""
        rows = self.warp_rows + SLAB_ROWS * self.promotes
        return 0 if self.family == "sm100" else rows * self.products * self.warp_columns // 32

    def scale_columns(self, rows: int) -> int:
        """Of tensor memory, where an atom takes four."""
        return self.scale_bytes(rows) // SCALE_ATOM * SCALE_COLUMNS

    @property
    def accumulators(self) -> int:
        """In tensor memory. With two, a tile's epilogue hides behind the next one's MMAs."""
        return 2 if 2 * self.mma_n + self.scale_columns(self.tile_m + self.tile_n) <= TENSOR_COLUMNS else 1

    @property
    def tensor_columns(self) -> int:
        """Allocations are powers of two."""
        used = self.accumulators * self.mma_n + self.scale_columns(self.tile_m + self.tile_n)
        return 1 << (used - 1).bit_length()

    def problems(self) -> Iterator[str]:
        is_hopper, room = self.family == "sm90", SHARED_BYTES[self.family]
        if self.row_bytes not in (64, 128):
            yield "'tile_k' makes rows of 64 or 128 bytes"
        if is_hopper and (self.warp_rows not in (16, 32) or self.tile_m % 64 or self.tile_n % 16 or self.mma_n > 256):
            yield "a consumer holds 64 or 128 rows of up to 256 columns, in multiples of 16"
        if not is_hopper and self.tile_m not in ((128,) if self.family == "sm100" else (64, 128)):
            yield "'tile_m' is 128, or on sm120 also 64"
        if not is_hopper and (self.tile_n % 64 or self.mma_n > 256):
            yield "'tile_n' goes up to 256, in multiples of 64"
        if self.accumulator_registers > (most := 96 if self.tile_m == 192 else 160 if self.has_prologue else 208):
            yield f"a thread's sums must fit in {most} registers, and take {self.accumulator_registers}"
        if self.sharers not in (1, 2, 4)[: {"sm90": 3, "sm100": 2, "sm120": 1}[self.family]]:
            yield "clusters have 2 blocks, or on sm90 also 4, and sm120 has none"
        if (self.pingpong or self.promotes) and not is_hopper:
            yield "only sm90 has ping-pong consumers, and promotes its sums"
        if self.paired and (self.family != "sm100" or self.cluster_m != 2):
            yield "'paired' is for sm100, with a 'cluster_m' of 2"
        if self.scaling and (is_hopper or self.tile_m % SCALE_ROWS or self.tile_n % SCALE_ROWS or not self.scale_atoms):
            yield "block scales need sm100 or sm120, and tiles of whole atoms: 128 rows by 4 blocks"
        if self.stages < 2 or self.shared_bytes > room:
            yield f"needs 2 stages or more, and {self.shared_bytes} bytes must fit in {room}"
        yield from self._clashes()

    def _clashes(self) -> Iterator[str]:
        if self.products > MOST_PRODUCTS or (self.scaling and self.products > 1):
            yield f"takes up to {MOST_PRODUCTS} products, and one with block scales"
        if self.partner and self.partner not in PARTNERS:
            yield f"'partner' is one of {PARTNERS}"
        if self.partner and self.warp_columns % (2 * self.partner):
            yield "a warp must hold each column's partner"
        is_short = self.rows % SLAB_ROWS == 0 and self.rows < self.tile_m
        if self.rows and not (is_short and self.sharers == 1 and not self.scaling and not self.reductions):
            yield "'rows' is a multiple of 16 below 'tile_m', without clusters, block scales or reductions"
        if self.rows and self.family == "sm90" and self.warp_rows != SLAB_ROWS:
            yield "'rows' needs consumers of 64 rows"
        if self.splits > 1 and (self.splits > MOST_SPLITS or self.sharers > 1 or self.groups or self.reductions):
            yield f"'splits' goes up to {MOST_SPLITS}, without other clusters, groups or reductions"
        if self.reductions and (self.pingpong or self.cluster_n > 1 or self.groups):
            yield "a block that reduces takes its rows' tiles in order, so without 'pingpong', 'cluster_n' or groups"
        if (self.groups and self.cluster_m > 1) or (self.has_prologue and self.sharers > 1):
            yield "groups have no 'cluster_m', and a prologue has no clusters"
        if self.tile_m == 192 and (self.has_prologue or self.reductions or self.groups):
            yield "three consumers go with neither a prologue, reductions nor groups"
        if self.scaling and (self.groups or self.has_prologue):
            yield "block scales go with neither groups nor a prologue"
