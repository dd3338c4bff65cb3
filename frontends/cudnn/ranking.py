"""The plans that a graph has, in the order in which they are tried."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...dialects import cudnn
from ...dialects.errors import InvalidError, UnsupportedError
from ...lowering import pipeline
from ...lowering.report import Report, report_of
from ...passes.engines import Gate
from ...passes.gate import legalize
from ...passes.inference import InferLayoutsPass
from ...passes.layouts import assign_layouts
from ...passes.partition import partition
from ...passes.simplify import simplify
from ...passes.whole import KeepWholePass
from ...runtime import driver
from ...runtime.cudnn_engines import Engines
from ...runtime.errors import DeclinedError
from .knobs import CUDNN_CHOOSES, SPLIT, Record, engine_named, knobs_by_name
from .plans import Lowered, Machine, Plan, SplitPlan, WholePlan

_PRODUCTS = (cudnn.ProductOp, cudnn.ConvGradientOp, cudnn.GroupedMatmulOp, cudnn.AttentionOp)


class Ranking:
    """Nothing is compiled, and cuDNN is not asked, before a plan needs it."""

    def __init__(self, module: ModuleOp, machine: Machine, bits: bool) -> None:
        """`bits` lets cuDNN pack the booleans."""
        self._module, self._machine, self._bits = module, machine, bits
        self._splits: dict[tuple[str, str], SplitPlan] = {}
        self.refusals: list[str] = []

    def without_bits(self) -> "Ranking":
        return Ranking(self._module, self._machine, bits=False)

    def _copy(self) -> ModuleOp:
        self._machine.target.attach(module := self._module.clone())
        return module

    @cached_property
    def _whole(self) -> tuple[Lowered, Report]:
        KeepWholePass(self._bits).apply(Context(), module := self._copy())
        report = report_of(module)
        pipeline.lower(module)
        return Lowered(module, self._machine.target, self._bits), report

    @cached_property
    def engines(self) -> Engines:
        """cuDNN's, for the whole graph."""
        gpu, callees = self._machine.gpu, self._whole[0].plan["callees"].values()
        (callee,) = (callee for callee in callees if callee["kind"] == "backend")
        if gpu is None:
            raise UnsupportedError(f"cuDNN lists its engines only on a GPU that is {self._machine.target.arch}")
        driver.bind_context(gpu.index)
        return Engines(callee, gpu.index, self._machine.sm_count, dynamic=self._machine.kernel_cache is not None)

    def _partitioned(self, prefer: str = "", without: str = "") -> ModuleOp:
        InferLayoutsPass().apply(Context(), module := self._copy())
        block, gate = cudnn.function_of(module).block, Gate(self._machine.target, prefer, without)
        simplify(block)
        legalize(block, gate)
        partition(block, gate)
        assign_layouts(block)
        for dispatch in report_of(module).dispatches:
            if dispatch.engine == "aten":
                raise UnsupportedError(
                    f"{dispatch.location}: no engine takes {dispatch.name}: {'; '.join(dispatch.refusals)}"
                )
        return module

    def _split(self, without: str = "") -> SplitPlan:
        if (key := ("", without)) not in self._splits:
            self._splits[key] = SplitPlan(self._machine, self._partitioned(*key))
        return self._splits[key]

    def _split_leads(self) -> bool:
        """cuDNN fuses little around a second product, and our templates are faster where they need no help from it."""
        ops = list(cudnn.function_of(self._module).block.ops)
        if self._bits:
            return False
        products = sum(isinstance(op, _PRODUCTS) for op in ops)
        gate = Gate(self._machine.target)
        engines = {
            gate.choose(op).engine.name
            for op in ops
            if isinstance(op, (*_PRODUCTS, cudnn.NormalizationOp, cudnn.PoolOp))
        }
        if products > 1 or engines <= {"loop"}:
            return True
        try:
            return engines <= {"gemm", "loop", "aten"} and (not products or len(self._split().dispatches) == 1)
        except UnsupportedError:
            return False

    def plans(self, modes: Sequence[str]) -> Iterator[Plan]:
        sources = [self._split_plans(), self._whole_plans(modes)]
        for source in (*(sources if self._split_leads() else reversed(sources)), self._own_plans()):
            try:
                yield from source
            except (UnsupportedError, DeclinedError) as error:
                self.refusals.append(str(error))

    def _whole_plans(self, modes: Sequence[str]) -> Iterator[Plan]:
        if self._machine.gpu is None:
            yield WholePlan(self._machine, *self._whole)
        elif modes:
            yield from (
                WholePlan(self._machine, *self._whole, self.engines, config) for config in self.engines.ranked(modes)
            )

    def _split_plans(self) -> Iterator[Plan]:
        yield self._split()

    def _own_plans(self) -> Iterator[Plan]:
        if any(op.engine == "cudnn" for plan in self._splits.values() for op in plan.dispatches):
            yield self._split(without="cudnn")

    def replayed(self, engine_id: int, knobs: Mapping[object, int] | Sequence[Record]) -> Plan:
        if engine_id == SPLIT:
            if isinstance(knobs, Mapping):
                raise InvalidError(f"engine {SPLIT} takes a list, with (engine_id, knobs) for each dispatch")
            return self._replayed_split(knobs)
        if not isinstance(knobs, Mapping):
            raise InvalidError(f"engine {engine_id} takes a dict of knobs")
        if engine_named(engine_id) != "cudnn":
            return self._replayed_split([(engine_id, knobs)])  # pyright: ignore[reportArgumentType]
        named = knobs_by_name(engine_id, knobs)
        if engine_id == CUDNN_CHOOSES:
            return WholePlan(self._machine, *self._whole)
        return WholePlan(self._machine, *self._whole, self.engines, self.engines.configured(engine_id, named))

    def _replayed_split(self, records: Sequence[Record]) -> Plan:
        wanted, found = [engine_named(engine_id) for engine_id, _ in records], list[str]()
        without = "" if "cudnn" in wanted else "cudnn"
        for prefer in dict.fromkeys(["", *wanted]):
            plan = SplitPlan(self._machine, self._partitioned(prefer, without))
            if (found := [op.engine for op in plan.dispatches]) == wanted:
                for op, (engine_id, knobs) in zip(plan.dispatches, records, strict=True):
                    pinned = {"ENGINE": engine_id} if op.engine == "cudnn" and engine_id != CUDNN_CHOOSES else {}
                    op.knobs = tuple((dict(op.knobs) | pinned | knobs_by_name(engine_id, dict(knobs))).items())  # pyright: ignore
                try:
                    plan.lowered.plan  # noqa: B018
                except InvalidError as error:
                    raise UnsupportedError(f"the engine cannot take these knobs: {error}") from None
                return SplitPlan(self._machine, plan.dispatched)
        raise UnsupportedError(
            f"the graph splits into dispatches for {', '.join(found)}, and the records are for {', '.join(wanted)}"
        )
