"""Frontend's graph: its life cycle, from the builders to `execute`."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from ...dialects import text
from ...dialects.cudnn import NormalizationOp
from ...dialects.errors import UnsupportedError
from ...dialects.target import DEFAULT_ARCH, DEFAULT_CUDNN, Target
from ...lowering.report import Report
from ...passes.engines.knobs import engine_named
from ...runtime import cudnn_library, driver
from ...runtime.errors import ArgumentError, DeclinedError, MissingDependencyError, RunError
from . import cuda_graphs, enums, handles, json_format, logs, stored_plans
from .builders_attention import AttentionBuilders
from .builders_norms import NormBuilders
from .builders_pointwise import PointwiseBuilders
from .builders_tensors import TensorBuilders
from .data_types import as_data_type
from .description import Description, Tensor
from .enums import behavior_note, build_plan_policy, heur_mode, knob_type, numerical_note
from .errors import RefusedKnobsError, as_frontend_errors, cudnnGraphNotSupportedError
from .execution import Run, Runner, by_kind_of_mask
from .handles import Handle
from .importer import Imported, import_graph
from .knobs import Record, knob, template_knobs
from .packs import Slot
from .plan_list import PlanList
from .plans import Machine, Plan, SplitPlan, WholePlan
from .ranking import Ranking

Pack = Mapping[Any, Any]
"""From a tensor, its uid or its name to a DLPack object or an address."""


class pygraph(PointwiseBuilders, TensorBuilders, NormBuilders, AttentionBuilders):
    def __init__(
        self,
        name: str = "test_graph",
        io_data_type: Any = None,
        intermediate_data_type: Any = None,
        compute_data_type: Any = None,
        handle: Handle | int | None = None,
        sm_count: int | None = None,
        sm_version: int | None = None,
        kernel_cache: handles.kernel_cache | None = None,
        device_property: handles.device_properties | None = None,
        is_dynamic_shape_enabled: bool = False,
        is_override_shape_enabled: bool = False,
        cuda_graph_retention: enums.cuda_graph_retention | None = None,
        *,
        is_cuda_graph_replay_expected: bool = False,
        cudnn_version: str | None = None,
    ) -> None:
        """`sm_version` and `cudnn_version` name another machine to check support for, or to build for."""
        io, others = as_data_type(io_data_type), map(as_data_type, (intermediate_data_type, compute_data_type))
        flags = (is_dynamic_shape_enabled, is_override_shape_enabled)
        super().__init__(Description(name, io, next(others) or io, next(others) or io, sm_count, *flags))
        self._handle, self._kernel_cache, self._cudnn_version = handle, kernel_cache, cudnn_version
        self._sm_version = sm_version or (device_property.sm_version if device_property else None)
        self._imported: tuple[Imported, object] | None = None
        self._ranking: Ranking | None = None
        self._plans, self._is_ranked = PlanList(), False
        self._runners: dict[Plan, Run] = {}
        self._runner: Run | None = None

    def __repr__(self) -> str:
        return json_format.write(self.description)

    def _machine(self, sm_version: int | None) -> Machine:
        device = self._handle.device if isinstance(self._handle, Handle) else handles.local_device()
        gpu = None if device is None else driver.gpu(device)
        arch, version = f"sm{sm_version}" if sm_version else gpu.arch if gpu else DEFAULT_ARCH, DEFAULT_CUDNN
        with suppress(MissingDependencyError):  # a plan that needs cuDNN says so when it is built
            version = cudnn_library.version_text()
        is_here = gpu and gpu.arch == arch and self._cudnn_version in (None, version)
        share = self.description.sm_count if (self.description.sm_count or 0) > 0 else None
        return Machine(
            Target(arch, self._cudnn_version or version), gpu if is_here else None, share, self._kernel_cache
        )

    def _validated(self) -> Imported:
        if self._imported is None or self._imported[1] is not self.description.known:
            try:
                self._imported = import_graph(self.description), self.description.known
            finally:
                logs.graph(self.description)
        return self._imported[0]

    def _ranked(self) -> Ranking:
        if self._ranking is None:
            _refuse_overrides(self.description.is_override_shape_enabled)
            self._ranking = Ranking(self._validated().module, self._machine(self._sm_version), bool(self._bit_masks()))
            self.description.is_planned = True
        return self._ranking

    @as_frontend_errors()
    def validate(self) -> None:
        self._validated()

    def build_operation_graph(self) -> None:
        self.validate()

    @as_frontend_errors()
    def create_execution_plans(self, heuristics: Iterable[heur_mode] | None = None) -> None:
        """The heuristics order cuDNN's engines. Our own plans are listed under any of them."""
        if self._is_ranked:
            raise RuntimeError("the plans have been created already")
        modes = [
            mode.name for mode in heuristics or (heur_mode.A, heur_mode.FALLBACK) if mode is not heur_mode.OPENSOURCE
        ]
        self._plans.extend(self._ranked().plans(modes))
        self._is_ranked = True
        self._first(lambda plan: None)

    @as_frontend_errors()
    def create_execution_plan(self, engine_id: int, knobs: Mapping[Any, int] | Sequence[Record] | None = None) -> Self:
        """Appends the plan that `get_engine_and_knobs_at_index` described."""
        try:
            self._plans.extend(iter([self._ranked().replayed(engine_id, knobs or {})]))
        except (UnsupportedError, DeclinedError) as error:
            raise RefusedKnobsError(str(error)) from None
        return self

    def _first(self, attempt: Callable[[Plan], object]) -> Plan:
        return self._plans.first(attempt, self._ranking.refusals if self._ranking else [])

    @as_frontend_errors()
    def check_support(self) -> None:
        self._first(self._plans.require_allowed)

    @as_frontend_errors()
    def build_plans(self, policy: build_plan_policy = build_plan_policy.HEURISTICS_CHOICE) -> None:
        self._select(self._first(self._plans.built))
        for plan in self._plans if policy is build_plan_policy.ALL else ():
            with suppress(cudnnGraphNotSupportedError), as_frontend_errors():
                self._plans.built(plan)

    def _select(self, plan: Plan) -> None:
        self._plans.selected, self._runner = plan, None
        logs.info(f"{self.description.name} runs as {plan.name}")

    def build(self, heuristics: Iterable[heur_mode] | None = None) -> None:
        if not self._is_ranked:
            self.create_execution_plans(heuristics)
        self.build_plans()

    @as_frontend_errors()
    def build_plan_at_index(self, index: int) -> Self:
        self._select(self._plans.built(self._plans.at(index)))
        return self

    @as_frontend_errors()
    def select_plan(self, index: int) -> Self:
        """From here on no other plan stands in for this one."""
        self._select(self._plans.at(index))
        self._plans.is_pinned = True
        return self

    def _selected(self) -> Plan:
        if self._plans.selected is None:
            self.build_plans() if next(iter(self._plans), None) else self.build()
        assert self._plans.selected is not None
        return self._plans.selected

    @as_frontend_errors()
    def get_execution_plan_count(self) -> int:
        return len(self._plans.all())

    @as_frontend_errors()
    def get_plan_name_at_index(self, index: int) -> str:
        return self._plans.at(index).name

    @as_frontend_errors()
    def get_engine_and_knobs_at_index(self, index: int) -> Record:
        return self._plans.at(index).record

    @as_frontend_errors()
    def get_engine_count(self) -> int:
        """Of cuDNN's engines for the whole graph."""
        return self._ranked().engines.count

    def get_knobs_for_engine(self, engine_id: int) -> list[knob]:
        with as_frontend_errors():
            if (engine := engine_named(engine_id)) != "cudnn":
                return template_knobs(engine)
            engines = self._ranked().engines
        try:
            ranges = engines.knob_ranges(engine_id)
        except RunError as error:
            raise RuntimeError(f"engine {engine_id} does not take this graph: {error}") from None
        return [knob(knob_type[name], *bounds) for name, *bounds in ranges if name in knob_type.__members__]

    @as_frontend_errors()
    def get_behavior_notes_for_plan_at_index(self, index: int) -> list[behavior_note]:
        return [note for note in behavior_note if note.name in self._plans.at(index).notes()[1]]

    @as_frontend_errors()
    def get_numerical_notes_for_plan_at_index(self, index: int) -> list[numerical_note]:
        return [note for note in numerical_note if note.name in self._plans.at(index).notes()[0]]

    @as_frontend_errors()
    def get_behavior_notes(self) -> list[behavior_note]:
        return [note for note in behavior_note if note.name in self._selected().notes()[1]]

    def _filter(self, what: str, allows: Callable[[Plan], bool]) -> Self:
        self._plans.filters.append((what, allows))
        self._plans.selected, self._runner = self._plans.selected if self._plans.is_pinned else None, None
        return self

    def _filter_notes(self, kind: int, notes: Iterable[numerical_note | behavior_note], wanted: bool) -> Self:
        names = {note.name for note in notes}
        what = f"{'the lack of' if wanted else 'one of'} the notes {', '.join(sorted(names))}"
        return self._filter(what, lambda plan: all((name in plan.notes()[kind]) == wanted for name in names))

    def select_numeric_notes(self, notes: Iterable[numerical_note]) -> Self:
        return self._filter_notes(0, notes, wanted=True)

    def deselect_numeric_notes(self, notes: Iterable[numerical_note]) -> Self:
        return self._filter_notes(0, notes, wanted=False)

    def select_behavior_notes(self, notes: Iterable[behavior_note]) -> Self:
        return self._filter_notes(1, notes, wanted=True)

    def deselect_behavior_notes(self, notes: Iterable[behavior_note]) -> Self:
        return self._filter_notes(1, notes, wanted=False)

    def deselect_engines(self, engine_names: Iterable[str]) -> Self:
        parts = list(engine_names)
        return self._filter("its name", lambda plan: not any(part in plan.name for part in parts))

    def deselect_workspace_greater_than(self, workspace_limit: int) -> Self:
        return self._filter(
            f"a workspace above {workspace_limit} bytes", lambda plan: plan.build().memory <= workspace_limit
        )

    @as_frontend_errors()
    def get_workspace_size(
        self, handle: Any = None, override_uids: Any = None, override_shapes: Any = None, override_strides: Any = None
    ) -> int:
        _refuse_overrides(override_uids or override_shapes or override_strides)
        return self._selected().build().memory

    @as_frontend_errors()
    def get_workspace_size_plan_at_index(
        self,
        index: int,
        handle: Any = None,
        override_uids: Any = None,
        override_shapes: Any = None,
        override_strides: Any = None,
    ) -> int:
        _refuse_overrides(override_uids or override_shapes or override_strides)
        return self._plans.built(self._plans.at(index)).build().memory

    def _slots(self, plan: Plan) -> list[Slot]:
        if isinstance(plan, stored_plans.StoredPlan):
            return plan.slots
        imported, masks = self._validated(), self._bit_masks()
        return [
            Slot(tensor.uid, tensor.name, tensor.ragged_offset is not None, tensor in masks, tensor.pass_by_value)
            for tensor in (*imported.arguments, *imported.results)
        ]

    def _bit_masks(self) -> list[Tensor]:
        """cuDNN packs booleans beside a norm, and nowhere else."""
        imported = self._validated()
        tensors = (*imported.arguments, *imported.results)
        has_norm = any(isinstance(op, NormalizationOp) for op in imported.module.walk())
        packs = has_norm and all(tensor.data_type is not enums.data_type.BYTE_BOOLEAN for tensor in tensors)
        return [tensor for tensor in tensors if packs and tensor.data_type is enums.data_type.BOOLEAN]

    def _new_runner(self, plan: Plan) -> Runner:
        own = {tensor: uid for uid, tensor in self.description.tensors.items()}
        keys = own | {foreign: twin.uid for foreign, twin in self._twins.items()}
        return Runner(plan, self._slots(plan), keys, {tensor.uid: array for tensor, array in self._bound.items()})

    @as_frontend_errors()
    def _runner_for_bytes(self) -> Runner:
        if self._ranking is None:
            raise ArgumentError("the serialized plan takes its masks as bits, not as arrays of bool")
        plans = PlanList(self._plans.filters)
        plans.extend(self._ranking.without_bits().plans(("A", "FALLBACK")))
        return self._new_runner(plans.first(plans.built, []))

    @as_frontend_errors()
    def _runner_of(self, plan: Plan) -> Run:
        if plan not in self._runners:
            runner = self._new_runner(self._plans.built(plan))
            self._runners[plan] = (
                by_kind_of_mask(runner, self._runner_for_bytes) if plan.lowered.packs_booleans else runner.run
            )
        return self._runners[plan]

    def execute(
        self,
        tensor_dict: Pack | Sequence[Any],
        workspace: Any = None,
        handle: Handle | int | None = None,
        override_uids: Any = None,
        override_shapes: Any = None,
        override_strides: Any = None,
        tensor_uids: Sequence[int] | None = None,
    ) -> None:
        """With `tensor_uids`, the first argument lists the arrays in that order."""
        _refuse_overrides(override_uids or override_shapes or override_strides)
        if self._runner is None:
            self._runner = self._runner_of(self._selected())
        self._run(self._runner, tensor_dict, workspace, handle, tensor_uids)

    def execute_plan_at_index(
        self,
        tensor_dict: Pack | Sequence[Any],
        workspace: Any = None,
        index: int = 0,
        handle: Handle | int | None = None,
        override_uids: Any = None,
        override_shapes: Any = None,
        override_strides: Any = None,
        *,
        tensor_uids: Sequence[int] | None = None,
    ) -> None:
        _refuse_overrides(override_uids or override_shapes or override_strides)
        if (runner := self._runners.get(self._plans.drawn(index))) is None:
            with as_frontend_errors():
                runner = self._runner_of(self._plans.at(index))
        self._run(runner, tensor_dict, workspace, handle, tensor_uids)

    def _run(
        self, runner: Run, pack: Any, workspace: Any, handle: Handle | int | None, uids: Sequence[int] | None
    ) -> None:
        handle = handle or self._handle
        stream = (
            handle.stream if type(handle) is Handle else handles.get_stream(handle) if handle else _current_stream()
        )
        try:
            runner(pack if uids is None else dict(zip(uids, pack, strict=True)), workspace, stream)
        except RunError as error:
            with as_frontend_errors():
                raise error from None

    @as_frontend_errors()
    def populate_cuda_graph(
        self, handle: Handle | int | None, variant_pack: Pack, workspace: Any, cuda_graph: int
    ) -> None:
        """Puts the plan's launches into an empty CUDA graph, or in place of all that it holds."""
        runner = self._runner_of(self._selected())
        cuda_graphs.record(int(cuda_graph), lambda stream: runner(variant_pack, workspace, stream))

    update_cuda_graph = populate_cuda_graph

    @as_frontend_errors()
    def key(self) -> int:
        """Equal for graphs that compute the same on tensors of the same uids."""
        imported = self._validated()
        uids = [tensor.uid for tensor in (*imported.arguments, *imported.results)]
        return int.from_bytes(hashlib.sha256(f"{uids}{text.show(imported.module)}".encode()).digest()[:8])

    @as_frontend_errors()
    def serialize(self, *, as_bytes: bool = False, include_kernels: bool = True) -> bytes | list[int]:
        plan = self._plans.built(self._selected())
        data = stored_plans.save(plan, self._slots(plan), include_kernels)
        return data if as_bytes else list(data)

    @as_frontend_errors()
    def deserialize(
        self,
        handle: Any = None,
        data: Any = None,
        enforce_precompiled: bool = False,
        run_warmup: bool = True,
        *,
        handle_: Any = None,
    ) -> None:
        """Takes `(data)` or `(handle, data)`. A JSON string restores the graph, and what `serialize` gave its plan."""
        handle, data = (None, handle) if data is None else (handle, data)
        if self.description.nodes or self._plans.all():
            raise RuntimeError("this graph is in use; deserialize into a new one")
        self._handle = handle or handle_ or self._handle
        if isinstance(data, str):
            super().__init__(json_format.read(data, "the graph's JSON"))
        else:
            self._plans.extend(iter([stored_plans.StoredPlan(bytes(data), self._machine)]))
            self.description.is_planned = self._is_ranked = True
            self.build_plans()

    @as_frontend_errors()
    def explain(self, index: int | None = None) -> Report:
        """The dispatches of a plan, by default the first that may be used. It builds no kernel."""
        if not self._is_ranked and not self._plans.all():
            self.create_execution_plans()
        plan = (
            self._plans.at(index)
            if index is not None
            else self._plans.selected or self._first(self._plans.require_allowed)
        )
        if not isinstance(plan, WholePlan | SplitPlan):
            raise UnsupportedError("a deserialized plan has no report")
        return plan.report


def _refuse_overrides(wanted: object) -> None:
    if wanted:
        raise cudnnGraphNotSupportedError("shapes cannot be overridden; build a graph for each set of them")


def _current_stream() -> int:
    """PyTorch's, if the program uses that."""
    torch = sys.modules.get("torch")
    return (
        torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice()) if torch and torch.cuda.is_initialized() else 0
    )
