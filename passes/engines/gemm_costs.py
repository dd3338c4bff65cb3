"""How long a GEMM takes with a given tile, counted in SM cycles.

The numbers are fitted to `benchmarks/gemm_tiles.py` on an H200. The other families differ only in their rates.
"""

import math
from dataclasses import dataclass

from ...dialects.tilings import Tiling

_CYCLES_PER_SECOND = 1.75e9
_FLOPS_PER_CYCLE = {"sm90": 4096, "sm100": 8192, "sm120": 1024}
"""In 16 bits. Narrower elements take as long for as many bytes."""
_STEP_BYTES = 128
_SHORTEST_STEP = 97.1
"""One K tile, however small."""
_LATENCY = 1300
"""From a stage's release until it is full again."""
_THROTTLING = 0.00853
"""How much longer MMAs take while all SMs run them."""
_SHARED_READ, _SHARED_WRITE = 0.236, 1.22
"""One row of a K tile, in shared memory."""
_ROW_LOAD, _SHARED_ROW = 1.98, 0.144
"""One row of a K tile from L2 while all SMs load, and what another block's multicast adds to that."""
_OFF_LINE, _OFF_SECTOR, _MISSING_ROW, _LONE_SM = 1.38, 1.93, 0.212, 0.119
"""As factors: for rows not aligned to 128 bytes, or to 32; for a row past the edge; and while other SMs are idle."""
_FIRST_ROW_LOAD = 2.1
_PAIR_START, _QUARTET_START, _WAVE_START = 452, 821, 2740
_SPLIT_START, _SPLIT_BYTES_PER_CYCLE = 506, 23.6
_STORE_WORK, _CYCLES_PER_WORK, _LONE_WARP = 5.03, 0.7, 1.5
_TURNED_STORE, _SLAB_WORK = 5.62, 60.5
_MEMORY_BYTES_PER_CYCLE, _STREAMED = 1710, 0.85
_SHARPNESS = 2.99
_LONE_PROMOTION = 1.6
"""No other warpgroup multiplies while a ping-pong consumer adds up its part."""
_KEPT_IN_L2 = 24 << 20
_SMS_IN_CLUSTERS = {3: 0.9, 4: 0.91, 6: 0.75, 8: 0.85}
"""The share of SMs that clusters of each size can fill."""


@dataclass(frozen=True)
class Problem:
    """Sizes at their typical values. With `groups`, they share the `m` rows."""

    batch: int
    m: int
    n: int
    k: int
    work: int = 0
    """Of the epilogue, for one point."""
    span: int = 0
    """The columns that a reduction takes together."""
    is_stored: bool = True
    in_parts: bool = False
    groups: int = 0
    swapped: bool = False


def _overlapped(*cycles: float) -> float:
    """A little more than the longest, since things that run side by side still disturb each other."""
    return sum(each**_SHARPNESS for each in cycles) ** (1 / _SHARPNESS)


def _k_tiles(tile: Tiling, p: Problem) -> int:
    return math.ceil(math.ceil(p.k / tile.tile_k) / tile.splits)


def _keeps_a(tile: Tiling, p: Problem) -> bool:
    return p.span > 2 * tile.tile_n and _k_tiles(tile, p) <= tile.stages


def _missing(extent: int, covered: int, waves: float) -> float:
    """The rows that the slowest block lacks in a tile, on average."""
    return -extent % covered / min(waves, math.ceil(extent / covered))


def _main_loop(tile: Tiling, p: Problem, busy: float, waves: float) -> float:
    share, k_bytes = tile.row_bytes / _STEP_BYTES, p.k * tile.element_bytes
    a, b = 0 if _keeps_a(tile, p) else tile.height, tile.mma_n
    own = a / tile.cluster_n + b / tile.cluster_m
    rows = (own + _SHARED_ROW * (a + b - own)) * (_OFF_SECTOR if k_bytes % 32 else _OFF_LINE if k_bytes % 128 else 1)
    rows *= _LONE_SM + (1 - _LONE_SM) * busy
    lack_a = min(_missing(p.m, tile.height * tile.cluster_m, waves), a) / tile.cluster_n
    lack_b = min(_missing(p.n, tile.tile_n * tile.cluster_n, waves), b) / tile.cluster_m
    load = _ROW_LOAD * (rows + _MISSING_ROW * (0 if p.groups else max(lack_a, lack_b))) * share
    multiply = tile.tile_m * b * tile.row_bytes / _FLOPS_PER_CYCLE[tile.family] * (1 + _THROTTLING * busy)
    multiply *= _LONE_PROMOTION if tile.promotes and tile.pingpong else 1
    reads = tile.tile_m / 64 * (64 + b) if tile.family == "sm90" else tile.tile_m + b
    shared = (_SHARED_READ * reads + _SHARED_WRITE * (a + b)) * share
    return _k_tiles(tile, p) * _overlapped(max(multiply, shared), load, _SHORTEST_STEP, _LATENCY / (tile.stages - 1))


def _used_groups(p: Problem) -> float:
    """If each row draws its group at random."""
    return p.groups * (1 - (1 - 1 / p.groups) ** p.m)


def _rows_of_tiles(tile: Tiling, p: Problem) -> float:
    if not p.groups:
        return p.batch * math.ceil(p.m / (tile.height * tile.cluster_m))
    mean = p.m / _used_groups(p)
    spread = [mean + deviation * math.sqrt(mean) for deviation in (-1.3, -0.5, 0, 0.5, 1.3)]
    return _used_groups(p) * sum(max(math.ceil(rows / tile.height), 1) for rows in spread) / len(spread)


def _memory(tile: Tiling, p: Problem, sms: int) -> float:
    k_bytes, reads_of_a = p.k * tile.element_bytes, 1.0
    if p.span and not _keeps_a(tile, p):
        open_rows = min(p.batch * p.m, tile.tile_m * sms / math.ceil(p.n / p.span))
        reads_of_a = math.ceil(p.span / tile.tile_n) if open_rows * k_bytes > _KEPT_IN_L2 else 1
    a, b = (
        p.batch * p.m * reads_of_a * k_bytes,
        (_used_groups(p) if p.groups else p.batch) * tile.products * p.n * k_bytes,
    )
    a *= _STREAMED if p.n <= tile.tile_n * tile.cluster_n else 1
    b *= _STREAMED if (tile.rows if p.groups else p.m <= tile.height * tile.cluster_m) else 1
    return (a + b + 2 * p.batch * p.m * p.n * p.is_stored) / _MEMORY_BYTES_PER_CYCLE


def _epilogue(tile: Tiling, p: Problem, is_alone: bool) -> float:
    """A warp that is alone on its scheduler cannot hide its own latencies."""
    work = _CYCLES_PER_WORK * p.work * (_LONE_WARP if is_alone else 1)
    store = _STORE_WORK + _TURNED_STORE * p.swapped + _SLAB_WORK / math.gcd(tile.warp_columns, 64)
    return max(tile.height, 64) * tile.tile_n / 128 * (store * p.is_stored + work)


def estimate_seconds(tile: Tiling, p: Problem, sms: int) -> float:
    width = p.span or tile.tile_n
    blocks = tile.cluster * _rows_of_tiles(tile, p) * math.ceil(p.n / (width * tile.cluster_n))
    usable = int(sms * _SMS_IN_CLUSTERS.get(tile.cluster, 1))
    waves = math.ceil(blocks / usable)
    takes_turns = tile.pingpong or (tile.family == "sm90" and tile.reductions > 0 and _k_tiles(tile, p) <= tile.stages)
    main_loop, epilogue = _main_loop(tile, p, blocks / waves / sms, waves), _epilogue(tile, p, takes_turns)
    first_load = _FIRST_ROW_LOAD * (tile.height + tile.mma_n)
    waves *= math.ceil(width / tile.tile_n)
    if not tile.is_persistent:
        meeting = _SPLIT_START + tile.height * tile.mma_n * 4 / _SPLIT_BYTES_PER_CYCLE if tile.splits > 1 else 0
        tiles = waves * (main_loop + epilogue + meeting) + (waves - 1) * (_WAVE_START + first_load)
    elif takes_turns:
        both = main_loop + epilogue
        tiles = both + (waves - 1) * max(main_loop, both / 2)
    elif tile.family == "sm100" and tile.accumulators == 2:
        tiles = main_loop + epilogue + (waves - 1) * max(main_loop, epilogue)
    else:
        tiles = waves * (main_loop + epilogue)
    start = _QUARTET_START if tile.cluster > 2 else _PAIR_START * (tile.cluster - 1)
    return (start + first_load + _overlapped(tiles, _memory(tile, p, sms))) / _CYCLES_PER_SECOND
