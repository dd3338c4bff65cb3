"""One way to run a graph: whole on one of cuDNN's engines, or split among the engines."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...dialects import kernel, legality
from ...dialects.dispatch import DispatchOp
from ...dialects.target import Target
from ...lowering.builds import Kernels
from ...lowering.cache import key_of
from ...lowering.dispatches import lower
from ...lowering.export import export_plan
from ...lowering.report import Report, first_choices, report_of
from ...passes.alternatives import AddAlternativesPass
from ...passes.engines.knobs import CUDNN_CHOOSES
from ...runtime import driver, launchers
from ...runtime.cudnn_engines import Config, Engines
from ...runtime.cudnn_plans import BackendPlan, plan_for
from ...runtime.errors import DeclinedError
from ...runtime.kernels import KernelBinary
from ...runtime.program import Binding, Json, Launcher
from . import handles
from .knobs import SPLIT, Record, backend_record, record_of

_MOST_NAMED = 4


@dataclass(frozen=True)
class Machine:
    """What plans are made for. Without `gpu` cuDNN lists no engines, and chooses when the plan is loaded."""

    target: Target
    gpu: driver.Gpu | None
    sm_count: int | None = None
    kernel_cache: handles.kernel_cache | None = None


@dataclass
class Lowered:
    """A module on the plan level. Its kernels are built only when a launch needs them."""

    module: ModuleOp
    target: Target
    packs_booleans: bool = False
    binaries: dict[str, KernelBinary] = field(default_factory=dict[str, KernelBinary])

    @cached_property
    def kernels(self) -> dict[str, kernel.KernelOp]:
        return {name: op for name, op in legality.callees_of(self.module).items() if isinstance(op, kernel.KernelOp)}

    @cached_property
    def plan(self) -> Json:
        return export_plan(self.module, {name: key_of(op, self.target) for name, op in self.kernels.items()})

    def binary(self, name: str) -> KernelBinary:
        """If one cannot be built, all are recorded for `cudnnc build`."""
        key, source = self.plan["callees"][name]["key"], Kernels(self.target)
        if key not in self.binaries:
            if not source.obtain(self.kernels[name]):
                for op in self.kernels.values():
                    source.obtain(op)
                raise source.failures[source.keys[name]]
            self.binaries[key] = source.binaries[source.keys[name]]
        return self.binaries[key]


class Plan:
    name: str

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.binding: Binding | None = None
        self.backend_plans: dict[str, BackendPlan] = {}
        """By callee, once built on a GPU."""

    @property
    def lowered(self) -> Lowered:
        raise NotImplementedError

    @property
    def record(self) -> Record:
        raise NotImplementedError

    def notes(self) -> tuple[set[str], set[str]]:
        """The numerical ones, and those on behaviour."""
        raise NotImplementedError

    def backend_plan(self, name: str, callee: Json, device: int) -> BackendPlan:
        return plan_for(callee, device)

    def build(self) -> Binding:
        """Raises `DeclinedError` or a `CompileError` if the plan cannot run here."""
        if self.binding is None:
            binding, gpu = Binding(self.lowered.plan, ()), self.machine.gpu
            if gpu:
                driver.bind_context(gpu.index)
            binding.choose(self._launcher)
            self.binding = binding
        return self.binding

    def _launcher(self, callee: Json, launch: Json) -> Launcher:
        gpu, name = self.machine.gpu, launch["callee"]
        if gpu is None:
            return Launcher(lambda call: None, callee["kind"])
        if callee["kind"] == "aten":
            raise DeclinedError("only PyTorch could run it")
        if callee["kind"] == "kernel":
            return launchers.on_kernel(self.lowered.binary(name), launch, gpu, self.machine.sm_count)
        if name not in self.backend_plans:
            self.backend_plans[name] = self.backend_plan(name, callee, gpu.index)
        return launchers.on_cudnn(self.backend_plans[name], launch)


class WholePlan(Plan):
    """Without a config, cuDNN chooses."""

    def __init__(
        self,
        machine: Machine,
        lowered: Lowered,
        report: Report,
        engines: Engines | None = None,
        config: Config | None = None,
    ) -> None:
        super().__init__(machine)
        self._lowered, self.report, self._engines, self._config = lowered, report, engines, config

    @cached_property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        engine, knobs = self.record
        assert isinstance(knobs, Mapping)
        return (
            "_".join([f"eng{engine}", *(f"k{int(knob)}={value}" for knob, value in knobs.items())])
            if self._config
            else "eng"
        )

    @property
    def lowered(self) -> Lowered:
        return self._lowered

    @property
    def record(self) -> Record:
        return backend_record(self._config) if self._config else (CUDNN_CHOOSES, {})

    def notes(self) -> tuple[set[str], set[str]]:
        return (self._config.numerical_notes, self._config.behavior_notes) if self._config else (set(), set())

    def backend_plan(self, name: str, callee: Json, device: int) -> BackendPlan:
        if not self._config or not self._engines:
            return plan_for(callee, device)
        cache = self.machine.kernel_cache
        return BackendPlan(
            callee,
            device,
            self._config,
            **({"KERNEL_CACHE": cache.for_graph(self._engines.operations)} if cache else {}),
        )


class SplitPlan(Plan):
    """The module is on the dispatch level, and may be a single dispatch."""

    def __init__(self, machine: Machine, module: ModuleOp) -> None:
        super().__init__(machine)
        self.dispatched, self.report = module, report_of(module)
        self.dispatches: list[DispatchOp] = first_choices(module)
        parts = [f"{op.engine}.{op.label}" for op in self.dispatches]
        is_long = len(parts) > _MOST_NAMED
        self.name = "cudnnc_" + "+".join(
            [*dict.fromkeys(op.engine for op in self.dispatches), f"x{len(parts)}"] if is_long else parts
        )

    def uses(self, engine: str) -> bool:
        return any(op.engine == engine for op in self.dispatches)

    @cached_property
    def lowered(self) -> Lowered:  # pyright: ignore[reportIncompatibleMethodOverride]
        module = self.dispatched.clone()
        AddAlternativesPass().apply(Context(), module)
        lower(module)
        return Lowered(module, self.machine.target)

    def _configs(self) -> list[Config | None]:
        """For each dispatch, cuDNN's if it has built one."""
        firsts = (step[0]["launches"][0]["callee"] for step in self.lowered.plan["steps"]) if self.backend_plans else ()
        built = iter(
            [self.backend_plans.get(name) for name in firsts if self.lowered.plan["callees"][name]["kind"] == "backend"]
        )
        plans = (next(built, None) if op.engine == "cudnn" else None for op in self.dispatches)
        return [plan and plan.config for plan in plans]

    @property
    def record(self) -> Record:
        records = [
            backend_record(config) if config else record_of(op)
            for op, config in zip(self.dispatches, self._configs(), strict=True)
        ]
        return records[0] if len(records) == 1 and self.dispatches[0].engine != "cudnn" else (SPLIT, records)

    def notes(self) -> tuple[set[str], set[str]]:
        """cuDNN's part of them is known only once it has chosen, so that is built here."""
        engines = {op.engine for op in self.dispatches}
        if "cudnn" in engines:
            self.build()
        configs = list(filter(None, self._configs()))
        numerical = set[str]().union(
            *(config.numerical_notes for config in configs),
            {"TENSOR_CORE"} if {"gemm", "chain", "attention"}.intersection(engines) else (),
        )
        return numerical, {"RUNTIME_COMPILATION", "SUPPORTS_CUDA_GRAPH_NATIVE_API"}.union(
            *(c.behavior_notes for c in configs)
        )
