"""The tensor-core GEMM template: what it takes, and which tile is fastest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F16
from ...dialects.kernel import GEMM_TILE_K, LARGEST_EXTENT, SM90_SHARED_BYTES, gemm_shared_bytes
from ...dialects.sizes import hint, product
from ...dialects.target import Target
from .base import LAUNCH_SECONDS, Capabilities, Engine, Offer, work_of
from .layout_rules import AlignedRows, LayoutRule

MOST_STAGES = 8
BAND_ROWS = 2048
"""How many rows of A the tiles of one wave share in L2."""

# The cost model, in SM cycles. It is fitted to `benchmarks/gemm_tiles.py` on an H200.
_CYCLES_PER_SECOND = 1.75e9
_FLOPS_PER_CYCLE = 4096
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


@dataclass(frozen=True)
class Tile:
    tile_m: int
    tile_n: int
    pingpong: bool
    cluster_m: int = 1
    cluster_n: int = 1


TILES = [
    *(Tile(128, tile_n, pingpong=False) for tile_n in (32, 64, 96, 128, 160, 192, 256)),
    *(Tile(64, tile_n, pingpong=True) for tile_n in (32, 64, 128, 192, 256)),
    *(Tile(128, tile_n, pingpong=True) for tile_n in (64, 96, 128, 160, 192)),
    *(Tile(128, tile_n, pingpong, cluster_m=2) for tile_n, pingpong in ((256, False), (128, True), (192, True))),
]


class GemmEngine(Engine):
    name = "gemm"
    capabilities = Capabilities(ops=(cudnn.MatmulOp,), dtypes=(BF16, F16), families=("sm90",))

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        assert isinstance(anchor, cudnn.MatmulOp)
        if anchor.output.rank > 3:
            yield "takes one batch axis; run simplify first"
        if any(hint(size) > LARGEST_EXTENT for size in (*anchor.output.shape, anchor.depth)):
            yield f"takes sizes up to {LARGEST_EXTENT}"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        assert isinstance(anchor, cudnn.MatmulOp)
        *batch, m, n = anchor.output.shape
        problem = (hint(product(batch)), hint(m), hint(n), hint(anchor.depth))
        work = sum(map(work_of, fused)) + len(anchor.given_ports)
        cycles = {tile: estimate_cycles(tile, *problem, work, target.typical_sms) for tile in TILES}
        best = min(cycles, key=cycles.__getitem__)
        return Offer(LAUNCH_SECONDS + cycles[best] / _CYCLES_PER_SECOND, tuple(asdict(best).items()))

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        return operand_rule(anchor, position) if op is anchor and position < 2 else None


def operand_rule(anchor: Operation, position: int) -> AlignedRows:
    """The first fast axis is K."""
    assert isinstance(anchor, cudnn.MatmulOp)
    row, column = anchor.output.rank - 2, anchor.output.rank - 1
    return AlignedRows(fast=(row, column) if position else (column, row), shared=tuple(range(row)))


def most_stages(tile_m: int, tile_n: int, slabs: int) -> int:
    fitting = (s for s in range(MOST_STAGES, 1, -1) if gemm_shared_bytes(tile_m, tile_n, s, slabs) <= SM90_SHARED_BYTES)
    return next(fitting, 2)


def _overlapped(*cycles: float) -> float:
    """A little more than the longest, since things that run side by side still disturb each other."""
    return sum(each**4 for each in cycles) ** 0.25


def estimate_cycles(tile: Tile, batch: int, m: int, n: int, k: int, epilogue_work: int, sms: int) -> float:
    cluster_rows, cluster = tile.tile_m * tile.cluster_m, tile.cluster_m * tile.cluster_n
    blocks = cluster * batch * math.ceil(m / cluster_rows) * math.ceil(n / (tile.tile_n * tile.cluster_n))
    waves, busy = math.ceil(blocks / sms), min(blocks / sms, 1)
    rows = (tile.tile_m / tile.cluster_n + tile.tile_n / tile.cluster_m) * (_UNALIGNED_ROW if k % GEMM_TILE_K else 1)
    rows += _MISSING_ROW * max(cluster_rows - m, 0) / tile.cluster_m
    load = _ROW_LOAD * rows * (_LONE_SM + (1 - _LONE_SM) * busy)
    multiply = 2 * tile.tile_m * tile.tile_n * GEMM_TILE_K / _FLOPS_PER_CYCLE
    main_loop = math.ceil(k / GEMM_TILE_K) * _overlapped(multiply, load, _SHORTEST_STEP)
    epilogue = tile.tile_m * tile.tile_n / 128 * (_STORE_WORK + _CYCLES_PER_WORK * epilogue_work)
    if tile.pingpong:
        both = main_loop + _LONE_WARP * epilogue
        tiles = both + (waves - 1) * max(main_loop, both / 2)
    else:
        tiles = waves * (main_loop + epilogue)
    memory = 2 * batch * (m * k + n * k + m * n) / _MEMORY_BYTES_PER_CYCLE
    return _CLUSTER_START * (cluster - 1) + _overlapped(tiles + _FIRST_ROW_LOAD * (tile.tile_m + tile.tile_n), memory)
