"""The tensor-core GEMM template: what it takes, and which tile is fastest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F16
from ...dialects.kernel import GEMM_TILE_K, SM90_SHARED_BYTES, gemm_shared_bytes
from ...dialects.sizes import hint, product
from ...dialects.target import Target
from .base import LAUNCH_SECONDS, Capabilities, Engine, Offer, work_of
from .layout_rules import AlignedRows, LayoutRule

LARGEST_EXTENT = 2**31 - 1024
"""TMA coordinates are 32 bits wide, and a tile may hang over the edge."""

MOST_STAGES = 8

# The cost model's constants, in SM cycles, fitted to `benchmarks/gemm_tiles.py` on an H200.
_CYCLES_PER_SECOND = 1.6e9
_FLOPS_PER_CYCLE = 4096
_L2_BYTES_PER_CYCLE = 40
_CLUSTER_START = 600


@dataclass(frozen=True)
class Tile:
    tile_m: int
    tile_n: int
    pingpong: bool
    cluster_m: int = 1
    cluster_n: int = 1


_SHAPES = [(128, 256, False), (128, 192, False), (128, 128, False), (128, 96, False), (128, 64, False)]
_SHAPES += [(128, 192, True), (128, 128, True), (64, 256, True), (64, 128, True), (64, 64, True), (64, 32, True)]
TILES = [Tile(*shape, *cluster) for shape in _SHAPES for cluster in ((1, 1), (2, 1), (1, 2))]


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


def estimate_cycles(tile: Tile, batch: int, m: int, n: int, k: int, epilogue_work: int, sms: int) -> float:
    cluster = tile.cluster_m * tile.cluster_n
    clusters = batch * math.ceil(m / (tile.tile_m * tile.cluster_m)) * math.ceil(n / (tile.tile_n * tile.cluster_n))
    waves = math.ceil(clusters / (sms // cluster))
    depth = math.ceil(k / GEMM_TILE_K) * GEMM_TILE_K
    multiply = 2 * tile.tile_m * tile.tile_n * depth / _FLOPS_PER_CYCLE
    load = 2 * depth * (tile.tile_m / tile.cluster_n + tile.tile_n / tile.cluster_m) / _L2_BYTES_PER_CYCLE
    main_loop = max(multiply, load) + 0.15 * min(multiply, load)
    epilogue = 300 + tile.tile_m * tile.tile_n / 128 * (3 + epilogue_work) * (1.5 if tile.pingpong else 1.0)
    start = _CLUSTER_START * (cluster > 1)
    if tile.pingpong:
        return start + main_loop + epilogue + (waves - 1) * max(main_loop, (main_loop + epilogue) / 2)
    return start + waves * (main_loop + epilogue)
