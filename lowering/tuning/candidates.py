"""The ways to run one dispatch that are worth timing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

from xdsl.dialects.builtin import ModuleOp

from ...dialects import cudnn, kernel, legality
from ...dialects.dispatch import DispatchOp
from ...dialects.errors import CompileError
from ...dialects.target import Target, target_of
from ...dialects.tensor import tensor_of
from ...passes import composites
from ...passes.domain import anchor_of
from ...passes.engines import ENGINES, Gate
from ...passes.engines.base import Offer
from ...passes.splitting import largest_cluster
from ...runtime import driver
from ...runtime.cudnn_engines import Engines
from ...runtime.errors import DeclinedError
from ...runtime.program import Binding, Json
from ..cache import key_of
from ..dispatches import lower_alone
from ..export import export_plan
from ..loop_kernels import lower_loop
from .records import configured

MOST_TILES, MOST_CUDNN_ENGINES = 12, 8
_SLOWEST_ESTIMATE = 3
"""Times the best. Nothing slower is built."""
_SMALLEST_LOOP_BYTES = 1 << 22


@dataclass(frozen=True)
class Candidate:
    engine: str
    knobs: Mapping[str, int]
    kernels: list[kernel.KernelOp]
    plan: Json
    """Of the dispatch's work alone."""


def candidate(dispatch: DispatchOp, module: ModuleOp, engine: str, knobs: Mapping[str, int]) -> Candidate:
    target = target_of(module)
    block = configured(dispatch, target, dispatch.engine if engine == "aten" else engine, knobs)
    if engine == "aten" and isinstance(only := block.first_op, DispatchOp):
        only.engine, only.knobs = "aten", ()
    lowered = lower_alone(block, module)
    kernels = [op for op in legality.callees_of(lowered).values() if isinstance(op, kernel.KernelOp)]
    return Candidate(engine, knobs, kernels, export_plan(lowered, {op.symbol: key_of(op, target) for op in kernels}))


def is_worth_tuning(dispatch: DispatchOp) -> bool:
    """Lengths and offsets that are drawn at random would say nothing about the real work."""
    anchor, tensors = anchor_of(dispatch.block.ops), [*map(tensor_of, (*dispatch.operands, *dispatch.results))]
    if (
        dispatch.engine in ("aten", "ordering")
        or dispatch.in_place
        or not all(tensor.typical_bytes for tensor in tensors)
    ):
        return False
    if isinstance(anchor, cudnn.AttentionOp | cudnn.GroupedMatmulOp):
        return not any(composites.objections(anchor)) and all(tensor.dtype.kind != "int" for tensor in tensors)
    return dispatch.engine != "loop" or sum(tensor.typical_bytes for tensor in tensors) >= _SMALLEST_LOOP_BYTES


def candidates(dispatch: DispatchOp, module: ModuleOp, gpu: driver.Gpu | None) -> list[Candidate]:
    """The untuned choice comes first. cuDNN lists its engines only on the GPU, and they need no building."""
    found: list[Candidate] = []
    for engine, knobs in [(dispatch.engine, dict(dispatch.knobs)), *_choices(dispatch, target_of(module))]:
        with suppress(CompileError):
            if all((engine, knobs) != (each.engine, each.knobs) for each in found):
                found.append(candidate(dispatch, module, engine, knobs))
    for unpinned in [each for each in found if each.engine == "cudnn" and gpu]:
        assert gpu
        found += [candidate(dispatch, module, "cudnn", knobs) for knobs in _cudnn_knobs(unpinned.plan, gpu)]
    return found


def _choices(dispatch: DispatchOp, target: Target) -> Iterator[tuple[str, dict[str, int]]]:
    if dispatch.engine == "loop":
        yield from (("loop", knobs) for knobs in _loop_knobs(dispatch, target))
        return
    ops = list(dispatch.tensor_ops)
    anchor = anchor_of(ops)
    assert anchor is not None
    able = [
        name for name, answer in Gate(target).answers(anchor).items() if isinstance(answer, Offer) and name != "aten"
    ]
    able = ["chain"] if dispatch.engine == "chain" else able
    offers = {name: ENGINES[name].offers(anchor, target, [op for op in ops if op is not anchor]) for name in able}
    slowest = _SLOWEST_ESTIMATE * min(own[0].seconds for own in offers.values())
    for name, own in offers.items():
        yield from ((name, dict(each.knobs)) for each in own[:MOST_TILES] if each.seconds <= slowest or name == "cudnn")


def _loop_knobs(dispatch: DispatchOp, target: Target) -> Iterator[dict[str, int]]:
    op = lower_loop(dispatch, target).callee
    assert isinstance(op, kernel.LoopOp)
    if not op.has_rows:
        yield from ({"threads": t, "row_threads": t, "unroll": u} for t, u in product((128, 512), (1, 2, 4)))
    elif not op.reduces:
        yield from ({"threads": t, "row_threads": t // teams} for t, teams in product((128, 256), (2, 4, 8)))
    elif op.resident and not op.staged:  # the row keeps the span that its threads cover together
        for factor in (0.25, 0.5, 2, 4):
            threads, unroll = int(op.row_threads * factor), -int(-op.unroll // factor)
            yield {"threads": max(threads, op.threads), "row_threads": threads, "unroll": unroll}
    else:
        clusters = sorted({max(op.cluster // 2, 1), op.cluster, min(2 * op.cluster, largest_cluster(target))})
        for factor, cluster in product((0.5, 1, 2), clusters):
            yield {"threads": int(op.threads * factor), "row_threads": int(op.row_threads * factor), "cluster": cluster}


def _cudnn_knobs(plan: Json, gpu: driver.Gpu) -> list[dict[str, int]]:
    (graph,) = (callee for callee in plan["callees"].values() if callee["kind"] == "backend")
    driver.bind_context(gpu.index)
    try:
        engines = Engines(Binding.at_hints(plan).resolve(graph), gpu.index)
        return [{"ENGINE": config.engine, **config.knobs} for config in islice(engines.wanted(), MOST_CUDNN_ENGINES)]
    except DeclinedError:
        return []
