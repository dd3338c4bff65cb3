"""The order of the passes, and a whole compile: from a graph to a plan with its kernels."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import kernel, legality
from ..dialects.errors import FallbackWarning, InvalidError, ToolchainError, UnsupportedError, describe_location
from ..dialects.target import Target, target_of
from ..passes.alternatives import AddAlternativesPass
from ..passes.gate import GatePass
from ..passes.inference import ApplyDefaultsPass, InferLayoutsPass, InferShapesPass, VerifyPass
from ..passes.layouts import AssignLayoutsPass
from ..passes.partition import PartitionPass
from ..passes.simplify import SimplifyPass
from ..passes.whole import KeepWholePass
from ..runtime.kernels import KernelBinary
from ..runtime.program import Program
from .cache import KernelCache, key_of
from .dispatches import TEMPLATES, LowerDispatchesPass, lower_dispatches
from .export import export_plan
from .memory import PlanMemoryPass
from .report import Report, first_choices, report_of


@dataclass(frozen=True)
class Options:
    target: str = ""
    """Such as "sm90". Unset, the frontend or the module decides."""
    cudnn: str = ""
    """The version of cuDNN to gate on."""
    strict: bool = False
    """Raise instead of falling back to ATen."""
    prefer: str = ""
    """An engine that gets whatever it accepts."""
    knobs: Mapping[str, Mapping[str, int]] = field(default_factory=dict[str, Mapping[str, int]])
    """For each template, knobs that replace the cost model's."""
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


def passes_to_dispatches(options: Options) -> list[ModulePass]:
    return [
        VerifyPass(),  # what was declared is judged before anything is filled in
        ApplyDefaultsPass(options.target, options.cudnn),  # dtypes come before gating, which depends on them
        InferShapesPass(),
        InferLayoutsPass(),  # before simplify, whose rewrites would change what eager's strides are
        VerifyPass(),
        SimplifyPass(),
        GatePass(options.prefer),
        PartitionPass(options.prefer),
        AssignLayoutsPass(),  # after partition, when it is known who reads what
        AddAlternativesPass(),  # after layouts, which all alternatives of a step share
        VerifyPass(),
    ]


def partition(module: ModuleOp, options: Options) -> Report:
    """Takes the module to the dispatch level."""
    for step in passes_to_dispatches(options):
        step.apply(Context(), module)
    dispatches = first_choices(module)
    for dispatch in dispatches:
        dispatch.knobs = tuple((dict(dispatch.knobs) | dict(options.knobs.get(dispatch.engine, {}))).items())
    if options.strict and (fallbacks := [op for op in dispatches if op.engine == "aten"]):
        lines = [f"\n  {describe_location(op.location)}: {op.label}: {'; '.join(op.refusals)}" for op in fallbacks]
        raise UnsupportedError(
            f"strict is on, and these would run through ATen; turn it off to allow that:{''.join(lines)}"
        )
    return report_of(module)


def lower(module: ModuleOp, is_built: Callable[[kernel.KernelOp], bool] = lambda _: True) -> None:
    """Takes the module from the dispatch level to the plan."""
    lower_dispatches(module, is_built)
    legality.verify(module)
    PlanMemoryPass().apply(Context(), module)
    legality.verify(module)


@dataclass(frozen=True)
class CompilePass(ModulePass):
    """The whole pipeline, down to the plan. It builds no kernel."""

    name = "compile"
    target: str = ""
    cudnn: str = ""
    prefer: str = ""
    strict: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        partition(op, Options(self.target, self.cudnn, self.strict, self.prefer))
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


class Kernels:
    """Finds each kernel in the cache, or builds it, or records that it is wanted."""

    def __init__(self, target: Target) -> None:
        self.target, self.cache = target, KernelCache()
        self.binaries: dict[str, KernelBinary] = {}
        self.keys: dict[str, str] = {}
        self.failures: dict[str, ToolchainError] = {}

    def obtain(self, op: kernel.KernelOp) -> bool:
        key = self.keys[op.symbol] = key_of(op, self.target)
        if key not in self.binaries and key not in self.failures:
            legality.verify_callee(op)
            try:
                self.binaries[key] = self.cache.load(key) or self.cache.build(op, self.target)
            except ToolchainError as error:
                self.failures[key] = error
                self.cache.record(op, self.target)
        return key in self.binaries


def compile_module(module: ModuleOp, options: Options) -> Compiled:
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
