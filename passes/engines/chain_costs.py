"""How long a chain takes with a given tiling, counted in SM cycles.

The numbers are fitted on an H200, for widths from 32 to 256. The other families differ only in their rates.
"""

import math
from dataclasses import dataclass

from ...dialects.kernel.chain import GROUP_ROWS, ChainTiling
from ...dialects.target import Target
from .gemm_costs import CYCLES_PER_SECOND

FLOPS_PER_CYCLE = {"sm90": 4096, "sm100": 2048, "sm120": 1024}
"""sm100 multiplies with warp-level MMA here."""
_START = 1300
_EDGE_WORK, _CHUNK_WORK = 2, 110
"""Instructions that no op asks for: for an element of the input or the output, and for a chunk."""
_ROWS_LATENCY, _LONE_WARP = 2000, 1.9
_BESIDE = 1.05
"""Several groups take about as long as all their MMAs and instructions in turn. They hide only latencies."""
_LONE_TRAFFIC = 2.7
"""Nothing hides the first round's loads and the last one's stores, which run below the memory's rate."""


@dataclass(frozen=True)
class Problem:
    m: int
    hidden: int
    work: tuple[int, ...]
    """For one element of each body."""
    moved_bytes: int


def _longer(first: float, second: float) -> float:
    return (first**4 + second**4) ** 0.25


def estimate_seconds(tiling: ChainTiling, problem: Problem, target: Target) -> float:
    chunks, (prologue, middle, epilogue) = math.ceil(problem.hidden / tiling.chunk), problem.work
    edges = tiling.tile_k * (prologue + _EDGE_WORK) + tiling.tile_n * (epilogue + _EDGE_WORK)
    work = edges / 2 + chunks * (tiling.chunk * middle / 2 + _CHUNK_WORK)
    multiply = GROUP_ROWS * chunks * tiling.stage_bytes / FLOPS_PER_CYCLE[tiling.family]
    alone = _ROWS_LATENCY + multiply + _LONE_WARP * work
    beside = _BESIDE * (multiply + work)

    def one_round(groups: int) -> float:
        return _longer(alone, groups * beside) if groups else 0

    rounds, rest = divmod(math.ceil(problem.m / GROUP_ROWS / target.typical_sms), tiling.groups)
    compute = (_START + rounds * one_round(tiling.groups) + one_round(rest)) / CYCLES_PER_SECOND
    memory = problem.moved_bytes / target.bytes_per_second
    return _longer(compute + _LONE_TRAFFIC * memory / max(rounds + bool(rest), 1), memory)
