"""Chooses how the threads of a `kernel.loop` cover its points."""

import math
from dataclasses import dataclass

from ..dialects.kernel import WARP
from ..dialects.kernel.loop import LARGEST_UNROLL
from ..dialects.sizes import Size, bounds, hint, power_of_two_above, round_up
from ..dialects.target import Target
from ..passes.splitting import MOST_STAGED_BYTES, largest_cluster

MOST_LANES = 8
_SMALL_BLOCK, _BLOCK_THREADS = 128, 256
_MOST_ROW_THREADS = 512
_RESIDENT_ELEMENTS = 32
"""How much of a row a thread can keep in registers."""
MOST_RESIDENT_COLUMNS = _MOST_ROW_THREADS * _RESIDENT_ELEMENTS
_STAGED_BYTES = 32 << 10
"""Several blocks of this size share an SM, so that some load while others compute."""
_SMALLEST_SHARE = 2048
"""Fewer columns are not worth a block of a cluster."""
_BYTES_IN_FLIGHT = 48 << 10
"""So many loaded at once by each SM keep the memory busy."""
_FEW_VECTORS = 7
_LINE_BYTES = 128
_MOST_EXCHANGE_BYTES = 16 << 10
"""With the staged bytes, this fits the smallest shared memory of any target."""


@dataclass(frozen=True)
class Schedule:
    row_threads: int
    threads: int = _BLOCK_THREADS
    unroll: int = 1
    resident: bool = False
    across: bool = False
    cluster: int = 1
    staged: bool = False


@dataclass(frozen=True)
class Work:
    rows: Size
    columns: Size
    lanes: int
    row_lanes: int
    element_bytes: int
    repeated_bytes: int
    """Of each point, what more than one sweep reads."""
    total_bytes: int
    """Of each row, what all reductions give."""

    @property
    def teams(self) -> int:
        return max(hint(self.rows) // self.row_lanes, 1)


def flat_schedule(work: Work, ops: int) -> Schedule:
    """Narrow lanes are unrolled, to keep enough bytes in flight."""
    return Schedule(_BLOCK_THREADS, unroll=1 if ops > 32 or work.lanes >= 4 else MOST_LANES // work.lanes)


def tile_schedule(work: Work) -> Schedule:
    """For points that are read across the rows and written along them. A warp does both in whole sectors."""
    vectors = max(hint(work.columns) // work.lanes, 1)
    unroll = min(max(_RESIDENT_ELEMENTS // (work.lanes * work.row_lanes), 1), MOST_LANES)
    teams = 8 if work.lanes >= work.row_lanes > 1 else 4 if work.row_lanes == 1 else 2
    teams = min(teams, power_of_two_above(work.teams))
    row_threads = min(power_of_two_above(-(-vectors // unroll)), _SMALL_BLOCK // teams)
    return Schedule(row_threads, _SMALL_BLOCK, unroll, across=True)


def row_schedule(work: Work, target: Target, fewest_threads: int) -> Schedule:
    """For rows that lie along memory."""
    lanes = work.lanes
    vectors, most = -(-bounds(work.columns)[1] // lanes), min(_RESIDENT_ELEMENTS // lanes, LARGEST_UNROLL)
    fits_a_block = 0 < hint(work.columns) * work.repeated_bytes <= _STAGED_BYTES
    prefers_staging = fits_a_block and lanes >= 4 and work.teams > 2 * target.typical_sms
    if vectors > (_BLOCK_THREADS if prefers_staging else _MOST_ROW_THREADS) * most:
        return _long_row_schedule(work, target, min(most, LARGEST_UNROLL // 2))
    if vectors <= WARP * most:  # a warp or less, which needs no barrier
        row_threads = min(max(power_of_two_above(-(-vectors * lanes // MOST_LANES)), fewest_threads), WARP)
        return Schedule(row_threads, _SMALL_BLOCK, unroll=-(-vectors // row_threads), resident=True)
    unrolls = range(max(-(-vectors // _MOST_ROW_THREADS), most // 2), most + 1)
    row_threads, unroll = min(((hint(round_up(-(-vectors // n), WARP)), n) for n in unrolls), key=math.prod)
    return Schedule(row_threads, row_threads * max(_SMALL_BLOCK // row_threads, 1), unroll, resident=True)


def _long_row_schedule(work: Work, target: Target, unroll: int) -> Schedule:
    columns, staged = hint(work.columns), work.repeated_bytes > 0
    if columns <= 1024:
        return Schedule(WARP, _BLOCK_THREADS, unroll, staged=staged)
    to_fill = min(-(-2 * target.typical_sms // work.teams), columns // _SMALLEST_SHARE)
    to_hold = -(-columns * work.repeated_bytes // _STAGED_BYTES)
    cluster = min(power_of_two_above(max(to_fill, to_hold)), largest_cluster(target))
    blocks = work.teams * cluster
    if blocks <= target.typical_sms or (not staged and cluster == 1):
        threads = _MOST_ROW_THREADS
    else:  # what a thread spends on exchanges is better spread over many vectors
        is_short = staged and columns // cluster < _BLOCK_THREADS * work.lanes * _FEW_VECTORS
        threads = _SMALL_BLOCK if is_short and blocks > 2 * target.typical_sms else _BLOCK_THREADS
    return Schedule(threads, threads, unroll, cluster=cluster, staged=staged)


def column_schedule(work: Work, target: Target) -> Schedule:
    """For rows that lie across memory. A row gets more threads until the memory is busy, and until they can hold it."""
    columns, most = max(hint(work.columns), 1), MOST_LANES
    vector_bytes = work.row_lanes * work.element_bytes
    to_fill = -(-target.typical_sms * _BYTES_IN_FLIGHT // (work.teams * most * vector_bytes))
    to_hold = -(-columns * _SMALL_BLOCK * work.row_lanes * work.repeated_bytes // _STAGED_BYTES)
    wanted = power_of_two_above(max(min(to_fill, columns // 2), to_hold))

    line = max(_LINE_BYTES // vector_bytes, 1)
    teams = min(line if work.teams >= line * target.typical_sms // 4 else -(-line // 2), WARP)
    teams = min(teams, power_of_two_above(work.teams))
    row_threads = min(wanted, _BLOCK_THREADS // teams)
    rounds = power_of_two_above(-(-columns // (row_threads * most)))  # a cluster pays only where it spares one
    cluster = min(wanted // row_threads, rounds, largest_cluster(target), row_threads)
    threads = max(row_threads * teams, _SMALL_BLOCK)
    while (
        threads > max(row_threads, WARP) and _exchange_bytes(work, threads, row_threads, cluster) > _MOST_EXCHANGE_BYTES
    ):
        threads //= 2
    steps = -(-bounds(work.columns)[1] // (row_threads * cluster))
    staged = work.repeated_bytes > 0
    crowds_registers = to_hold > to_fill and steps * work.row_lanes > _RESIDENT_ELEMENTS
    if steps <= most and not crowds_registers:
        return Schedule(row_threads, threads, steps, resident=True, across=True, cluster=cluster)
    return Schedule(row_threads, threads, most // 2 if staged else most, across=True, cluster=cluster, staged=staged)


def _exchange_bytes(work: Work, threads: int, row_threads: int, cluster: int) -> int:
    """The shared memory through which warps and blocks pass their totals."""
    partials = min(threads // WARP, row_threads) * (row_threads > 1) + cluster * (cluster > 1)
    return partials * threads // row_threads * work.row_lanes * work.total_bytes


def staged_vectors(work: Work, schedule: Schedule) -> int:
    """Of each thread: as many as it has in a typical row, or as fit."""
    slot_bytes = schedule.threads * work.lanes * work.row_lanes * work.repeated_bytes
    if not schedule.staged or not slot_bytes:
        return 0
    wanted = -(-hint(work.columns) // (schedule.cluster * schedule.row_threads * work.lanes))
    return min(wanted, MOST_STAGED_BYTES // slot_bytes)
