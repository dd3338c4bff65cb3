"""How long attention takes, on our template with a given tiling and on cuDNN.

The numbers are fitted on an H200. The other families differ only in their rates.
"""

import math
from dataclasses import dataclass

from ...dialects import cudnn
from ...dialects.kernel.attention import TENSOR_LANES, AttentionTiling
from ...dialects.kernel.chain import GROUP_ROWS
from ...dialects.sizes import hint
from ...dialects.target import Target
from ...dialects.tensor import tensor_of
from .base import LAUNCH_SECONDS, flops, work_of
from .chain_costs import FLOPS_PER_CYCLE
from .gemm_costs import CYCLES_PER_SECOND, overlapped

_START, _JOIN, _JOINED_BYTES_PER_CYCLE = 2150, 3900, 560
_EXPONENTIAL = 8
"""The cycles that a warp takes for one. Its other instructions, one a cycle, run beside it."""
_WEIGHING_WORK = 4
_EXACT_PEAK = 7
"""What 8 bits add to a score's cycles. It is not fitted, and errs high."""
_BESIDE, _BESIDE_LOADS = 0.16, 0.16
"""The share of the lesser of products and weighing that does not hide behind the other; likewise of work and loads."""
_STEP_WORK, _STEP_LATENCY, _TILE_WORK, _COLUMN_WORK, _EDGE_WORK = 120, 230, 1000, 3.2, 4.3
_ISSUED_FLOPS_PER_CYCLE = 8192
_BYTES_PER_CYCLE = 48
"""What one SM can take in."""
_FEW_STAGES, _NARROW_TILE = 1.05, 72
"""With fewer keys than that, the products wait for queries in shared memory."""
_UNEVEN_TAIL = 0.06
"""How much of the longest job sticks out."""
_CUDNN_START, _CUDNN_TILE, _CUDNN_ROUND, _CUDNN_SCORE, _CUDNN_PRODUCTS = 4800, 128, 2000, 0.06, 0.85
_CUDNN_DECODE_START, _CUDNN_MEMORY_RATE = 12500, 0.97
_PLANNING_SECONDS = 0.05
"""cuDNN takes at least this long for each new shape."""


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
    def of(op: cudnn.SdpaOp) -> "Problem":
        batch, heads, queries, keys = map(hint, op.score_shape)
        shift, samples = (keys - queries) * (op.anchor == "end"), range(queries // 32, queries, -(-queries // 16))
        left, right = (math.inf if bound is None else bound for bound in (op.left, op.right))
        seen = sum(max(min(q + shift + right + 1, keys) - max(q + shift - left, 0), 0) for q in samples) / len(samples)
        modifiers = [work_of(inner) for region in op.regions for inner in region.ops]
        cycles = max(_EXPONENTIAL * (1 + sum(work > 4 for work in modifiers)), _WEIGHING_WORK + 2 * len(modifiers))
        cycles += _EXACT_PEAK * op.inputs[0].dtype.is_float8
        moved = sum(tensor_of(value).typical_bytes for value in (*op.operands[:3], op.result))
        by_data = bool(op.port("blocks") or op.port("q_lengths"))
        return Problem(batch, heads, queries, keys, seen, seen < keys, by_data, cycles, moved)

    @property
    def is_uneven(self) -> bool:
        """Whether jobs differ much in length."""
        return self.depends_on_data or 4 * self.seen > self.keys > 1.2 * self.seen

    def jobs(self, tiling: AttentionTiling) -> int:
        return self.batch * self.heads // tiling.pack * math.ceil(self.queries / tiling.positions)

    def span(self, tiling: AttentionTiling) -> float:
        """How many keys a tile's queries see together, on average."""
        spread = min(tiling.positions, self.queries) - 1 if self.is_bounded else 0
        return max(min(self.seen + spread, self.keys), 1)


def _issued_step(tiling: AttentionTiling, weighing: float, loading: float) -> float:
    """At sm100's nominal rates. An MMA takes as long for one group as for two, and runs beside the weighing.

    A step has two stages in use at once, so only a third hides the loads.
    """
    products = 2 * TENSOR_LANES * tiling.tile_n * (tiling.tile_depth + tiling.tile_width) / _ISSUED_FLOPS_PER_CYCLE
    busy = tiling.groups * (weighing + _STEP_WORK) + _STEP_LATENCY
    return overlapped(busy, products, loading + products * (tiling.stages == 2))


def estimate_seconds(tiling: AttentionTiling, splits: int, problem: Problem, target: Target) -> float:
    dims, groups = tiling.tile_depth + tiling.tile_width, tiling.groups
    products = tiling.element_bytes * GROUP_ROWS * tiling.tile_n * dims / FLOPS_PER_CYCLE[tiling.family]
    products *= 1 if tiling.holds_q else max((1 + _NARROW_TILE / tiling.tile_n) / 2, 1)
    weighing = tiling.tile_n / 2 * problem.score_cycles
    loading = tiling.element_bytes * tiling.tile_n * dims / _BYTES_PER_CYCLE
    busy = groups * (max(products, weighing) + _BESIDE * min(products, weighing) + _STEP_WORK)
    step = overlapped(busy, products + weighing + _STEP_LATENCY, loading)
    step *= _FEW_STAGES if tiling.stages == 2 else 1
    step = _issued_step(tiling, weighing, loading) if tiling.has_issuer else step
    tile = _TILE_WORK + _COLUMN_WORK * tiling.width + _EDGE_WORK * tiling.tile_n * problem.is_bounded
    cycles = _in_rounds(problem, tiling, splits, step, tile * math.sqrt(groups), target)
    parts = 4 * problem.batch * problem.heads * problem.queries * tiling.width * splits
    joining = _JOIN + parts / _JOINED_BYTES_PER_CYCLE if splits > 1 else 0
    return (_START + step / 2 + cycles + joining) / CYCLES_PER_SECOND


def _in_rounds(
    problem: Problem, tiling: AttentionTiling, splits: int, step: float, tile: float, target: Target
) -> float:
    jobs, sms = problem.jobs(tiling) * splits, target.typical_sms
    steps = problem.span(tiling) / tiling.tile_n / splits
    most_steps = math.ceil(problem.keys / tiling.tile_n / splits)
    job = (min(steps + 0.5, most_steps) if problem.is_uneven else math.ceil(steps)) * step + tile
    memory = problem.moved / jobs / target.bytes_per_second * CYCLES_PER_SECOND
    if not problem.is_uneven:
        return sum(
            count * _with_loads(job, busy * memory) for count, busy in ((jobs // sms, sms), (1, jobs % sms)) if busy
        )
    longest = most_steps * step + tile
    return _with_loads(max(jobs / sms * job + _UNEVEN_TAIL * longest, longest), jobs * memory)


def _with_loads(working: float, memory: float) -> float:
    return max(working, memory) + _BESIDE_LOADS * min(working, memory) ** 2 / max(working, memory)


def cudnn_seconds(op: cudnn.SdpaOp, target: Target) -> float:
    """cuDNN packs heads only for one query, and reads a mask as a bias that is stored first."""
    problem, dims = Problem.of(op), hint(op.inputs[0].shape[3] + op.inputs[2].shape[3])
    dense = [tensor_of(value) for value in (*op.unnamed_operands, *filter(None, map(op.port, ("mask", "bias"))))]
    memory = (problem.moved + sum(4 * hint(each.numel) for each in dense)) / target.bytes_per_second
    launches = LAUNCH_SECONDS * (1 + bool(op.port("mask")) + (not op.safe))
    if not all(isinstance(size, int) for size in op.score_shape):
        return _PLANNING_SECONDS + 2 * flops(op) / target.tensor_flops + 2 * memory
    if problem.queries == 1 and not (dense or op.regions):
        return launches + _CUDNN_DECODE_START / CYCLES_PER_SECOND + memory / _CUDNN_MEMORY_RATE
    score = _CUDNN_PRODUCTS * 2 * dims * target.typical_sms * CYCLES_PER_SECOND / target.tensor_flops
    score += _CUDNN_SCORE * (problem.score_cycles / _EXPONENTIAL + len(dense))
    keys = min(problem.seen + _CUDNN_TILE * problem.is_bounded, problem.keys)
    rounds = math.ceil(problem.batch * problem.heads * math.ceil(problem.queries / _CUDNN_TILE) / target.typical_sms)
    cycles = rounds * (math.ceil(keys / _CUDNN_TILE) * _CUDNN_TILE**2 * score + _CUDNN_ROUND)
    return launches + _CUDNN_START / CYCLES_PER_SECOND + _with_loads(cycles / CYCLES_PER_SECOND, memory)
