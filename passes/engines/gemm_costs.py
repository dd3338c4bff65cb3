"""How long a GEMM takes with a given tile, counted in SM cycles.

The numbers are fitted to `benchmarks/gemm_tiles.py` on an H200. The other families differ only in their rates.
"""

import math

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
_STORE_WORK, _CYCLES_PER_WORK, _LONE_WARP = 4.8, 0.7, 1.5
_MEMORY_BYTES_PER_CYCLE = 1750
_LONE_PROMOTION = 1.6
"""No other warpgroup multiplies while a ping-pong consumer adds up its part."""
_TWO_STAGES = 1.15


def _overlapped(*cycles: float) -> float:
    """A little more than the longest, since things that run side by side still disturb each other."""
    return sum(each**4 for each in cycles) ** 0.25


def _main_loop(tile: Tiling, m: int, k_bytes: int, busy: float) -> float:
    share = tile.row_bytes / _STEP_BYTES
    rows = tile.tile_m / tile.cluster_n + tile.tile_n / tile.cluster_m
    rows *= _UNALIGNED_ROW if k_bytes % _STEP_BYTES else 1
    rows += _MISSING_ROW * max(tile.tile_m * tile.cluster_m - m, 0) / tile.cluster_m
    load = _ROW_LOAD * rows * (_LONE_SM + (1 - _LONE_SM) * busy) * share
    multiply = tile.tile_m * tile.tile_n * tile.row_bytes / _FLOPS_PER_CYCLE[tile.family]
    multiply *= _LONE_PROMOTION if tile.promotes and tile.pingpong else 1
    step = _overlapped(multiply, load, _SHORTEST_STEP) * (_TWO_STAGES if tile.stages == 2 else 1)
    return math.ceil(k_bytes / tile.row_bytes) * step


def estimate_seconds(tile: Tiling, batch: int, m: int, n: int, k: int, epilogue_work: int, sms: int) -> float:
    across = math.ceil(m / (tile.tile_m * tile.cluster_m)) * math.ceil(n / (tile.tile_n * tile.cluster_n))
    blocks = tile.cluster * batch * across
    waves, main_loop = math.ceil(blocks / sms), _main_loop(tile, m, k * tile.element_bytes, min(blocks / sms, 1))
    epilogue = tile.tile_m * tile.tile_n / 128 * (_STORE_WORK + _CYCLES_PER_WORK * epilogue_work)
    if tile.pingpong:
        both = main_loop + _LONE_WARP * epilogue
        tiles = both + (waves - 1) * max(main_loop, both / 2)
    elif tile.family == "sm100" and tile.accumulators == 2:
        tiles = main_loop + epilogue + (waves - 1) * max(main_loop, epilogue)
    else:
        tiles = waves * (main_loop + epilogue)
    memory = batch * ((m + n) * k * tile.element_bytes + 2 * m * n) / _MEMORY_BYTES_PER_CYCLE
    first_load = _FIRST_ROW_LOAD * (tile.tile_m + tile.tile_n)
    return (_CLUSTER_START * (tile.cluster - 1) + _overlapped(tiles + first_load, memory)) / _CYCLES_PER_SECOND
