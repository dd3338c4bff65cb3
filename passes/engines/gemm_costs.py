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
_SHORTEST_STEP = 225
"""One K tile, however small."""
_ROW_LOAD = 2.25
"""One row of a K tile, from L2, while all SMs load."""
_UNALIGNED_ROW, _MISSING_ROW, _LONE_SM = 1.8, 1.7, 0.25
"""The same, as factors: for a row that straddles two lines, for one past the edge, and while other SMs are idle."""
_FIRST_ROW_LOAD = 6.8
_CLUSTER_START = 520
_SPLIT_START, _SPLIT_BYTES_PER_CYCLE = 1200, 24
_STORE_WORK, _CYCLES_PER_WORK, _LONE_WARP = 4.8, 0.7, 1.5
_MEMORY_BYTES_PER_CYCLE = 1750
_LONE_PROMOTION = 1.6
"""No other warpgroup multiplies while a ping-pong consumer adds up its part."""
_TWO_STAGES = 1.15
_KEPT_IN_L2 = 24 << 20
_SMS_IN_CLUSTERS = {3: 0.9, 4: 0.9, 6: 0.75, 8: 0.85}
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
    return sum(each**4 for each in cycles) ** 0.25


def _k_tiles(tile: Tiling, p: Problem) -> int:
    return math.ceil(math.ceil(p.k / tile.tile_k) / tile.splits)


def _keeps_a(tile: Tiling, p: Problem) -> bool:
    return p.span > 2 * tile.tile_n and _k_tiles(tile, p) <= tile.stages


def _main_loop(tile: Tiling, p: Problem, busy: float) -> float:
    rows = (0 if _keeps_a(tile, p) else tile.height / tile.cluster_n) + tile.mma_n / tile.cluster_m
    rows *= _UNALIGNED_ROW if p.k * tile.element_bytes % _STEP_BYTES else 1
    rows += _MISSING_ROW * max(tile.height * tile.cluster_m - p.m, 0) / tile.cluster_m
    load = _ROW_LOAD * rows * (_LONE_SM + (1 - _LONE_SM) * busy) * tile.row_bytes / _STEP_BYTES
    multiply = tile.tile_m * tile.mma_n * tile.row_bytes / _FLOPS_PER_CYCLE[tile.family]
    multiply *= _LONE_PROMOTION if tile.promotes and tile.pingpong else 1
    return _k_tiles(tile, p) * _overlapped(multiply, load, _SHORTEST_STEP) * (_TWO_STAGES if tile.stages == 2 else 1)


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
    weights = (_used_groups(p) if p.groups else p.batch) * tile.products * p.n * k_bytes
    return (p.batch * p.m * (reads_of_a * k_bytes + 2 * p.n * p.is_stored) + weights) / _MEMORY_BYTES_PER_CYCLE


def estimate_seconds(tile: Tiling, p: Problem, sms: int) -> float:
    width = p.span or tile.tile_n
    blocks = tile.cluster * _rows_of_tiles(tile, p) * math.ceil(p.n / (width * tile.cluster_n))
    usable = int(sms * _SMS_IN_CLUSTERS.get(tile.cluster, 1))
    waves = math.ceil(blocks / usable) * math.ceil(width / tile.tile_n)
    main_loop = _main_loop(tile, p, min(blocks / sms, 1))
    epilogue = (
        tile.tile_m * tile.tile_n / 128 * (_STORE_WORK * p.is_stored * (1 + p.swapped) + _CYCLES_PER_WORK * p.work)
    )
    takes_turns = tile.family == "sm90" and tile.reductions and _k_tiles(tile, p) <= tile.stages
    if tile.splits > 1:
        sent = tile.height * tile.mma_n * 4
        tiles = waves * (main_loop + epilogue + _SPLIT_START + sent / _SPLIT_BYTES_PER_CYCLE)
    elif tile.pingpong or takes_turns:
        both = main_loop + _LONE_WARP * epilogue
        tiles = both + (waves - 1) * max(main_loop, both / 2)
    elif tile.family == "sm100" and tile.accumulators == 2:
        tiles = main_loop + epilogue + (waves - 1) * max(main_loop, epilogue)
    else:
        tiles = waves * (main_loop + epilogue)
    first_load = _FIRST_ROW_LOAD * (tile.height + tile.mma_n)
    start = _CLUSTER_START * (tile.cluster > 1)
    return (start + _overlapped(tiles + first_load, _memory(tile, p, sms))) / _CYCLES_PER_SECOND
