"""How long attention takes, on our template with a given tiling and on cuDNN.

The numbers are fitted on an H200. The other families differ only in their rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.kernel.attention import AttentionTiling
from ...dialects.kernel.chain import GROUP_ROWS
from ...dialects.sizes import hint
from ...dialects.target import Target
from ...dialects.tensor import tensor_of
from .base import LAUNCH_SECONDS, work_of
from .chain_costs import FLOPS_PER_CYCLE
from .gemm_costs import CYCLES_PER_SECOND

_START, _JOIN = 2500, 3000
_EXPONENTIAL = 8
"""The cycles that a warp takes for one. Its other instructions, one a cycle, run beside it."""
_WEIGHING_WORK = 4
_STEP_LATENCY, _TILE_WORK = 350, 250
_BYTES_PER_CYCLE = 48
"""What one SM can take in."""


@dataclass(frozen=True)
class Problem:
    batch: int
    heads: int
    queries: int
    keys: int
    seen: float
    """How many keys the bounds leave a query, on average."""
    is_bounded: bool
    depends_on_data: bool
    score_cycles: int
    moved: int

    @staticmethod
    def of(op: cudnn.SdpaOp, fused: Sequence[Operation] = ()) -> "Problem":
        batch, heads, queries, keys = map(hint, op.score_shape)
        shift, samples = (keys - queries) * (op.anchor == "end"), range(queries // 32, queries, -(-queries // 16))
        left, right = (math.inf if bound is None else bound for bound in (op.left, op.right))
        seen = sum(max(min(q + shift + right + 1, keys) - max(q + shift - left, 0), 0) for q in samples) / len(samples)
        modifiers = [work_of(inner) for region in op.regions for inner in region.ops]
        cycles = max(_EXPONENTIAL * (1 + sum(work > 4 for work in modifiers)), _WEIGHING_WORK + 2 * len(modifiers))
        moved = sum(tensor_of(value).typical_bytes for value in (*op.operands[:3], op.result))
        by_data = bool(op.port("blocks") or op.port("q_lengths"))
        return Problem(batch, heads, queries, keys, seen, seen < keys, by_data, cycles, moved)

    def jobs(self, tiling: AttentionTiling) -> int:
        return self.batch * self.heads // tiling.pack * math.ceil(self.queries / tiling.positions)

    def steps(self, tiling: AttentionTiling) -> int:
        """Of the longest job, were all as long as the average."""
        spread = min(tiling.positions, self.queries) - 1 if self.is_bounded else 0
        return max(math.ceil(min(self.seen + spread, self.keys) / tiling.tile_n), 1)


def estimate_seconds(tiling: AttentionTiling, splits: int, problem: Problem, target: Target) -> float:
    dims, groups = tiling.tile_depth + tiling.tile_width, tiling.groups
    products = 2 * GROUP_ROWS * tiling.tile_n * dims / FLOPS_PER_CYCLE[tiling.family]
    products *= 1 + (0 if tiling.holds_q else 6 / tiling.tile_n) + 4 / tiling.tile_n
    weighing = tiling.tile_n / 2 * problem.score_cycles
    loading = 2 * tiling.tile_n * dims / _BYTES_PER_CYCLE
    step = max(groups * max(products, weighing), products + weighing + _STEP_LATENCY, loading)
    step += 0.15 * groups * min(products, weighing)
    jobs, steps = problem.jobs(tiling) * splits, math.ceil(problem.steps(tiling) / splits)
    rounds = jobs / target.typical_sms
    is_uneven = problem.depends_on_data or (problem.is_bounded and 4 * problem.seen > problem.keys > problem.seen + 64)
    longest = math.ceil(problem.keys / tiling.tile_n / splits) if is_uneven else steps
    total = max((rounds if is_uneven else math.ceil(rounds)) * steps, longest)
    tile = (_TILE_WORK + 3 * tiling.width + 2 * tiling.tile_n) * math.sqrt(groups)
    cycles = total * step + math.ceil(rounds) * tile
    working = (
        max(cycles / CYCLES_PER_SECOND, problem.moved / target.bytes_per_second) + 0.01 * cycles / CYCLES_PER_SECOND
    )
    return working + (_START + groups * products / 2 + _JOIN * (splits > 1)) / CYCLES_PER_SECOND


def cudnn_seconds(op: cudnn.SdpaOp, target: Target) -> float:
    return LAUNCH_SECONDS + 1e3
