"""The order of the passes, and a whole compile: from a graph to a plan with its kernels."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.errors import FallbackWarning, InvalidError, ToolchainError, UnsupportedError, describe_location
from ..dialects.target import target_of
from ..passes.alternatives import AddAlternativesPass
from ..passes.attention import RecogniseAttentionPass
from ..passes.engines.knobs import overridden
from ..passes.gate import GatePass
from ..passes.inference import ApplyDefaultsPass, InferLayoutsPass, InferShapesPass, VerifyPass
from ..passes.layouts import AssignLayoutsPass
from ..passes.partition import PartitionPass
from ..passes.simplify import SimplifyPass
from ..passes.whole import KeepWholePass
from ..runtime import driver
from ..runtime.program import Program
from .builds import Kernels
from .dispatches import TEMPLATES, LowerDispatchesPass, lower
from .export import export_plan
from .memory import PlanMemoryPass
from .report import Report, first_choices, report_of
from .tuning.records import ApplyTuningPass, TuningFile
from .tuning.tuner import Summary, tune


@dataclass(frozen=True)
class Options:
    target: str = ""
    """Such as "sm90". Unset, the frontend or the module decides."""
    cudnn: str = ""
    """The version of cuDNN to gate on."""
    family: str = ""
    """With "sm120", runs that family's GEMM on sm90, which tests it."""
    strict: bool = False
    """Raise instead of falling back to ATen."""
    prefer: str = ""
    """An engine that gets whatever it accepts."""
    knobs: Mapping[str, Mapping[str, int]] = field(default_factory=dict[str, Mapping[str, int]])
    """For each template, knobs that replace the cost model's."""
    tuning: str = ""
    """The file of tuning records. Unset, it is CUDNNC_TUNING, or else the cache's."""
    autotune: bool = False
    """Tune the dispatches that have no record yet."""
    build: bool = True
    """Without it no kernel is built, and only the reference executor can run the result."""

    def __post_init__(self) -> None:
        for option in fields(self):
            wanted = Mapping if option.name == "knobs" else type(option.default)
            if not isinstance(value := getattr(self, option.name), wanted):
                raise InvalidError(f"the option {option.name!r} must be a {wanted.__name__}, not {value!r}")
        for template, knobs in self.knobs.items():
            if template not in TEMPLATES or not isinstance(knobs, Mapping):
                raise InvalidError(
                    f"'knobs' maps {', '.join(TEMPLATES)} to their knobs, and has {template!r}: {knobs!r}"
                )

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Options":
        known = [option.name for option in fields(Options)]
        if unknown := [name for name in given if name not in known]:
            raise InvalidError(f"there is no option {unknown[0]!r}; the options are {', '.join(known)}")
        return Options(**{name: value for name, value in given.items() if value is not None})


def _passes_to_layouts(options: Options) -> list[ModulePass]:
    return [
        VerifyPass(),  # what was declared is judged before anything is filled in
        ApplyDefaultsPass(options.target, options.cudnn, options.family),  # gating depends on the dtypes
        InferShapesPass(),
        InferLayoutsPass(),  # before simplify, whose rewrites would change what eager's strides are
        VerifyPass(),
        SimplifyPass(),
        RecogniseAttentionPass(),
        GatePass(options.prefer),
        PartitionPass(options.prefer),
        AssignLayoutsPass(),  # after partition, when it is known who reads what
    ]


def passes_to_dispatches(options: Options) -> list[ModulePass]:
    """Records and alternatives come after layouts, which all ways of a step share. The caller's own choices win."""
    records = [] if options.prefer or options.knobs else [ApplyTuningPass(options.tuning)]
    return [*_passes_to_layouts(options), *records, AddAlternativesPass(), VerifyPass()]


def tune_module(module: ModuleOp, options: Options, gpu: driver.Gpu | None) -> Summary:
    """Adds to the tuning file, and leaves the module as it is. A GPU that is not the target times nothing."""
    copy, file = module.clone(), TuningFile(options.tuning)
    for step in _passes_to_layouts(options):
        step.apply(Context(), copy)
    return tune(copy, file, gpu if gpu and gpu.arch == target_of(copy).arch else None)


def partition(module: ModuleOp, options: Options) -> Report:
    """Takes the module to the dispatch level."""
    for step in passes_to_dispatches(options):
        step.apply(Context(), module)
    dispatches = first_choices(module)
    for dispatch in dispatches:
        dispatch.knobs = tuple(overridden(dispatch.knobs, options.knobs.get(dispatch.engine, {})).items())
    if options.strict and (fallbacks := [op for op in dispatches if op.engine == "aten"]):
        lines = [f"\n  {describe_location(op.location)}: {op.label}: {'; '.join(op.refusals)}" for op in fallbacks]
        raise UnsupportedError(
            f"strict is on, and these would run through ATen; turn it off to allow that:{''.join(lines)}"
        )
    return report_of(module)


@dataclass(frozen=True)
class CompilePass(ModulePass):
    """The whole pipeline, down to the plan. It builds no kernel."""

    name = "compile"
    target: str = ""
    cudnn: str = ""
    prefer: str = ""
    strict: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        partition(op, Options(self.target, self.cudnn, strict=self.strict, prefer=self.prefer))
        lower(op)


PASSES: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (
        *map(type, passes_to_dispatches(Options())),
        KeepWholePass,
        LowerDispatchesPass,
        PlanMemoryPass,
        CompilePass,
    )
}


@dataclass(frozen=True)
class Compiled:
    module: ModuleOp
    """On the plan level."""
    report: Report
    program: Program


def compile_module(module: ModuleOp, options: Options, gpu: driver.Gpu | None = None) -> Compiled:
    """`gpu` is where to tune."""
    if options.autotune and options.build:
        for reason in tune_module(module, options, gpu).unfinished:
            warnings.warn(f"not tuned: {reason}", FallbackWarning, stacklevel=2)
    if options.autotune and options.tuning and not TuningFile(options.tuning).path.exists():
        options = replace(options, tuning="")
    report = partition(module, options)
    kernels = Kernels(target_of(module))
    lower(module, lambda op: not options.build or kernels.obtain(op))
    if failures := list(kernels.failures.values()):
        problem = (
            f"{len(failures)} kernel(s) are not in the cache and cannot be built here: {failures[0]}. "
            f"They are recorded in {kernels.cache.folder}; `cudnnc build` compiles them where the toolchain is"
        )
        if options.strict:
            raise ToolchainError(problem) from failures[0]
        warnings.warn(f"{problem}. Until then their work runs through ATen", FallbackWarning, stacklevel=2)
    return Compiled(module, report, Program(export_plan(module, kernels.keys), kernels.binaries))
