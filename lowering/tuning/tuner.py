"""Tunes each dispatch of a module that has no record yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.dispatch import DispatchOp
from ...dialects.dtypes import BF16, F8E4M3, F16, F32
from ...dialects.sizes import hint
from ...dialects.target import Target, target_of
from ...dialects.tensor import tensor_of
from ...passes.domain import anchor_of
from ...passes.engines.knobs import public_record
from ...runtime import driver
from ...runtime.children import Outcome, run_jobs
from ...runtime.errors import RunError
from ...runtime.program import Json
from .. import cache, toolchain
from ..builds import Kernels, with_progress
from .candidates import Candidate, candidate, candidates, is_worth_tuning
from .records import TuningFile, dispatches_of, key_of

TIME_LIMIT = 60.0
TRIALS = f"{__package__}.trials:serve"
_FINALISTS, _FINAL_ROUNDS = 3, 5


@dataclass
class Summary:
    records: list[Json] = field(default_factory=list[Json])
    """The new ones."""
    known: int = 0
    """How many dispatches had a record already."""
    built: int = 0
    """How many candidates have all their kernels."""
    unfinished: list[str] = field(default_factory=list[str])
    """For each dispatch that got no record on a GPU, why."""


@dataclass
class _Contest:
    dispatch: DispatchOp
    reference: Json
    candidates: list[Candidate]
    outcomes: dict[int, Outcome] = field(default_factory=dict[int, Outcome])

    def job(self, entrants: Sequence[int], rounds: int) -> Json:
        anchor, ops = anchor_of(self.dispatch.block.ops), [*self.dispatch.tensor_ops]
        dtypes = {tensor.dtype for op in ops for tensor in (*op.inputs, *map(tensor_of, op.results))}
        is_rounded = any(op.params.get("tf32") or op.params.get("fast_sums") for op in ops)
        is_attention = isinstance(anchor, cudnn.AttentionOp)
        coarsest = BF16 if BF16 in dtypes or is_rounded or is_attention else F16 if F16 in dtypes else F32
        coarsest = F8E4M3 if is_attention and anchor.inputs[0].dtype.is_float8 else coarsest  # its weights are
        return {
            "reference": self.reference,
            "plans": [self.candidates[number].plan for number in entrants],
            "roles": [(v.index, role) for v, role in _roles(anchor).items() if isinstance(v, BlockArgument)],
            "coarsest": coarsest.torch_name,
            "rounds": rounds,
        }

    def finalists(self) -> list[int]:
        """The untuned choice is among them if it passed, so that both are timed side by side."""
        times = {n: outcome["microseconds"] for n, outcome in self.outcomes.items() if "microseconds" in outcome}
        return sorted({*sorted(times, key=times.__getitem__)[:_FINALISTS], *times.keys() & {0}})

    def record(self, times: dict[int, float], target: Target, gpu: driver.Gpu) -> Json:
        def described(number: int) -> Json:
            engine_id, knobs = public_record(self.candidates[number].engine, self.candidates[number].knobs)
            return {"engine_id": engine_id, "knobs": knobs}

        best, tensors = min(times, key=times.__getitem__), map(tensor_of, self.dispatch.operands)
        reasons = {
            n: next(iter(outcome.values())) for n, outcome in self.outcomes.items() if "microseconds" not in outcome
        }
        return {
            "dispatch": self.dispatch.label,
            "operands": ", ".join(f"{tensor.dtype}{[*map(hint, tensor.shape)]}" for tensor in tensors),
            **described(best),
            "microseconds": round(times[best], 1),
            "untuned_microseconds": round(times[0], 1) if 0 in times else None,
            **{"target": target.arch, "gpu": gpu.name, "cudnn": target.cudnn, "candidates": len(self.candidates)},
            "turned_down": [described(number) | {"reason": reason} for number, reason in reasons.items()],
        }


def _roles(anchor: Operation | None) -> dict[SSAValue, float | str]:
    """For `trials.arguments_for`: a factor, or what kind of bytes an operand holds."""
    if isinstance(anchor, cudnn.ScaledMatmulOp):
        pairs = dict.fromkeys(anchor.operands[:2] if anchor.scaling == "nvfp4" else (), "pairs")
        return {**pairs, **dict.fromkeys(anchor.operands[2:], "scales")}
    is_wide = (
        isinstance(anchor, cudnn.ProductOp)
        and anchor.inputs[1].dtype.kind == "float"
        and anchor.inputs[1].dtype.bytes > 1
    )
    return {anchor.operands[1]: hint(anchor.depth) ** -0.5} if isinstance(anchor, cudnn.ProductOp) and is_wide else {}


def tune(module: ModuleOp, file: TuningFile, gpu: driver.Gpu | None) -> Summary:
    """The module has its layouts, and no alternatives yet. Without a GPU the candidates are only built."""
    target, records = target_of(module), file.read()
    distinct = {key_of(dispatch, target): dispatch for dispatch in dispatches_of(module) if is_worth_tuning(dispatch)}
    contests = {
        key: _Contest(dispatch, candidate(dispatch, module, "aten", {}).plan, candidates(dispatch, module, gpu))
        for key, dispatch in distinct.items()
        if key not in records
    }
    summary, kernels = Summary(known=len(distinct) - len(contests)), Kernels(target)
    kernels.obtain_all(op for contest in contests.values() for each in contest.candidates for op in each.kernels)
    for key, contest in list(contests.items()):
        for number, each in enumerate(contest.candidates):
            failures = filter(None, (kernels.failures.get(cache.key_of(op, target)) for op in each.kernels))
            if failure := next(failures, None):
                contest.outcomes[number] = {"unbuilt": str(failure)}
        summary.built += len(contest.candidates) - len(contest.outcomes)
        if contest.outcomes and (lack := toolchain.lack()):  # a record from the others alone would stand for good
            advice = "`cudnnc build` compiles what was recorded"
            summary.unfinished.append(f"{contests.pop(key).dispatch.label}: kernels are missing, and {lack}; {advice}")
    if gpu:
        _measure(contests, file, target, gpu, summary)
    return summary


def _measure(
    contests: dict[str, _Contest], file: TuningFile, target: Target, gpu: driver.Gpu, summary: Summary
) -> None:
    def run(jobs: Sequence[Json], what: str) -> list[Outcome]:
        try:
            return [*with_progress(run_jobs(TRIALS, gpu.index, jobs, TIME_LIMIT), what, len(jobs))]
        except RunError as error:
            return [{"error": str(error)}] * len(jobs)

    heats = [(own, n) for own in contests.values() for n in range(len(own.candidates)) if n not in own.outcomes]
    for (contest, number), outcome in zip(heats, run([own.job([n], 1) for own, n in heats], "timing"), strict=True):
        contest.outcomes[number] = outcome
    finals = {key: entrants for key, contest in contests.items() if (entrants := contest.finalists())}
    outcomes = run([contests[key].job(entrants, _FINAL_ROUNDS) for key, entrants in finals.items()], "comparing")
    last = dict(zip(finals, outcomes, strict=True))
    for key, contest in contests.items():
        if times := last.get(key, {}).get("microseconds"):
            summary.records.append(contest.record(dict(zip(finals[key], times, strict=True)), target, gpu))
            file.add(key, summary.records[-1])
        else:
            (reason,) = last.get(key, contest.outcomes[0]).values()
            summary.unfinished.append(f"{contest.dispatch.label}: no candidate passed: {reason}")
