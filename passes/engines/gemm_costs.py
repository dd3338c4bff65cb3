"""How long a GEMM takes with a given tile, counted in SM cycles.

The numbers are fitted to `benchmarks/gemm_tiles.py` on an H200. The other families differ only in their rates.
"""

import math
from dataclasses import dataclass

from ...dialects.tilings import Tiling

CYCLES_PER_SECOND = 1.75e9
_FLOPS_PER_CYCLE = {"sm90": 4096, "sm100": 8192, "sm120": 1024}
"""In 16 bits. Narrower elements take as long for as many bytes."""
_STEP_BYTES = 128
_SHORTEST_STEP = 122
"""One K tile, however small."""
_LATENCY, _LOAD_IN_LATENCY = 1410, 0.117
"""From a stage's release until it is full again, and the share of its own load in that."""
_SHARED_READ, _SHARED_WRITE = 0.241, 1.21
"""One row of a K tile, in shared memory."""
_ROW_LOAD, _SHARED_ROW = 2.11, 0.132
"""One row of a K tile from L2 while all SMs load, and what another block's multicast adds to that."""
_OFF_LINE, _OFF_SECTOR, _MISSING_ROW, _LONE_SM = 1.34, 1.83, 0.261, 0.168
"""As factors: for rows not aligned to 128 bytes, or to 32; for a row past the edge; and while other SMs are idle."""
_QUARTET_LOAD, _FEW_STAGES = 1.1, 1.04
"""As factors: for loads in a cluster of four, and for a K tile with under four stages."""
_FIRST_ROW_LOAD = 1.69
_PAIR_START, _QUARTET_START, _WAVE_START = 567, 923, 2860
_SPLIT_START, _SPLIT_BYTES_PER_CYCLE = 365, 21.8
_STORE_WORK, _CYCLES_PER_WORK, _LONE_WARP = 7.15, 0.7, 1.5
_TURNED_STORE, _SLAB_WORK = 2.24, 11.7
_MEMORY_BYTES_PER_CYCLE, _STREAMED = 1760, 0.867
_WRITTEN_BYTES, _NARROW_WRITE = 2.75, 0.577
_COMPUTED_ROW = 28
"""One row of a K tile, in a prologue that does more than gather."""
_FILLING_TILE, _MANY_WAVES = 1.05, 8
"""Tiles of 192 rows or of odd widths serve to fill a few waves. Over many, what they gain is below the fit's error."""
_SHARPNESS = 3.6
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
    widths: tuple[int, ...] = ()
    """Of the branches that make up `n`, or `m` if `swapped`."""
    computes_a: bool = False


def overlapped(*cycles: float) -> float:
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
    rows *= _QUARTET_LOAD if tile.sharers == 4 else 1
    rows *= _LONE_SM + (1 - _LONE_SM) * busy
    lack_a = min(_missing(p.m, tile.height * tile.cluster_m, waves), a) / tile.cluster_n
    lack_b = min(_missing(p.n, tile.tile_n * tile.cluster_n, waves), b) / tile.cluster_m
    load = _ROW_LOAD * (rows + _MISSING_ROW * (0 if p.groups else max(lack_a, lack_b))) * share
    load += _COMPUTED_ROW * a * share * (1 + a / 1024) * p.computes_a
    multiply = tile.tile_m * b * tile.row_bytes / _FLOPS_PER_CYCLE[tile.family]
    multiply *= _LONE_PROMOTION if tile.promotes and tile.pingpong else 1
    reads = tile.tile_m / 64 * (64 + b) if tile.family == "sm90" else tile.tile_m + b
    shared = (_SHARED_READ * reads + _SHARED_WRITE * (a + b)) * share
    steps = _k_tiles(tile, p) * (_FEW_STAGES if tile.stages < 4 else 1)
    return steps * overlapped(
        max(multiply, shared), load, _SHORTEST_STEP, (_LATENCY + _LOAD_IN_LATENCY * load) / (tile.stages - 1)
    )


def _used_groups(p: Problem) -> float:
    """If each row draws its group at random."""
    return p.groups * (1 - (1 - 1 / p.groups) ** p.m)


def _tiles_over(extent: int, parts: tuple[int, ...], step: int) -> int:
    return sum(math.ceil(part / step) for part in parts or (extent,))


def _rows_of_tiles(tile: Tiling, p: Problem) -> float:
    if not p.groups:
        return p.batch * _tiles_over(p.m, p.widths * p.swapped, tile.height * tile.cluster_m)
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
    reads_of_b = _rows_of_tiles(tile, p) / (_used_groups(p) if p.groups else 1)
    b *= _STREAMED if reads_of_b < 1.1 else reads_of_b if p.groups and tile.rows else 1
    piece = 16 if p.swapped else math.gcd(tile.warp_columns, 64)
    written = p.batch * p.m * p.n * p.is_stored * (_WRITTEN_BYTES + _NARROW_WRITE * (64 / piece - 1))
    return (a + b + written) / _MEMORY_BYTES_PER_CYCLE


def _epilogue(tile: Tiling, p: Problem, is_alone: bool) -> float:
    """A warp that is alone on its scheduler cannot hide its own latencies."""
    work = _CYCLES_PER_WORK * p.work * (_LONE_WARP if is_alone else 1)
    store = _STORE_WORK + _TURNED_STORE * p.swapped + _SLAB_WORK / math.gcd(tile.warp_columns, 64)
    return max(tile.height, 64) * tile.tile_n / 128 * (store * p.is_stored + work)


def estimate_seconds(tile: Tiling, p: Problem, sms: int) -> float:
    width = p.span or tile.tile_n
    blocks = (
        tile.cluster * _rows_of_tiles(tile, p) * _tiles_over(p.n, p.widths * (not p.swapped), width * tile.cluster_n)
    )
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
    tiles *= _FILLING_TILE if (tile.tile_m == 192 or tile.tile_n % 32) and waves > _MANY_WAVES else 1
    start = _QUARTET_START if tile.cluster > 2 else _PAIR_START * (tile.cluster - 1)
    return (start + first_load + overlapped(tiles, _memory(tile, p, sms))) / CYCLES_PER_SECOND
