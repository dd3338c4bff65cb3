"""The plans that a graph has, in the order in which they are tried."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation

from ...dialects import cudnn
from ...dialects.dispatch import DispatchOp
from ...dialects.errors import InvalidError, UnsupportedError
from ...dialects.tensor import tensor_of
from ...lowering.dispatches import lower
from ...lowering.report import Report, report_of
from ...lowering.tuning.records import ApplyTuningPass, TuningFile, is_tuned
from ...passes.attention import recognise_attention
from ...passes.engines import Gate, offer_for
from ...passes.engines.base import PLAIN_FLOPS, flops, roofline_seconds
from ...passes.engines.gemm import factor_rule
from ...passes.engines.knobs import CUDNN_CHOOSES, engine_named, overridden
from ...passes.gate import legalize
from ...passes.inference import InferLayoutsPass
from ...passes.layouts import assign_layouts
from ...passes.partition import partition
from ...passes.rewriting import returned, views_above
from ...passes.simplify import simplify
from ...passes.whole import KeepWholePass
from ...runtime import driver
from ...runtime.cudnn_engines import Engines
from ...runtime.errors import DeclinedError
from .knobs import SPLIT, Record, knobs_by_name
from .plans import Lowered, Machine, Plan, SplitPlan, WholePlan

_PRODUCTS = (cudnn.ProductOp, cudnn.ScaledMatmulOp, cudnn.ConvGradientOp, cudnn.GroupedMatmulOp, cudnn.AttentionOp)
_START_SECONDS = 5e-6
_PLAIN, _FUSED, _UNALIGNED = 1.35, 1.7, 6


def _has_padding(op: Operation) -> bool:
    """cuDNN lets a NaN in the padding of dense keys and values through, and in 8 bits does not zero padded queries."""
    if not isinstance(op, cudnn.SdpaOp) or not op.port("q_lengths"):
        return False
    is_dense = any(not (op.port(f"{name}_pages") or op.port(f"{name}_offsets")) for name in "kv")
    return is_dense or (op.inputs[0].dtype.is_float8 and not op.port("o_offsets"))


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
        lower(module)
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
        block, gate = cudnn.function_of(module).block, Gate(self._machine.target, prefer, frozenset(without.split()))
        simplify(block)
        recognise_attention(block)
        legalize(block, gate)
        partition(block, gate)
        assign_layouts(block)
        for dispatch in report_of(module).dispatches:
            if dispatch.engine == "aten":
                raise UnsupportedError(
                    f"{dispatch.location}: no engine takes {dispatch.name}: {'; '.join(dispatch.refusals)}"
                )
        return module

    def _split(self, prefer: str = "", without: str = "") -> SplitPlan:
        if (key := (prefer, without)) not in self._splits:
            ops = cudnn.function_of(self._module).block.ops
            module = self._partitioned(prefer or ("attention" if any(map(_has_padding, ops)) else ""), without)
            if not prefer and not without:
                ApplyTuningPass().apply(Context(), module)
            self._splits[key] = SplitPlan(self._machine, module)
        return self._splits[key]

    def _split_leads(self) -> bool:
        """cuDNN fuses little around a second product, and our row kernels are faster. One matmul goes by estimates."""
        with suppress(UnsupportedError):
            if not self._bits and (records := TuningFile().read()) and is_tuned(self._partitioned(), records):
                return True
        ops, gate = list(cudnn.function_of(self._module).block.ops), Gate(self._machine.target)
        products = [op for op in ops if isinstance(op, _PRODUCTS)]
        with suppress(UnsupportedError):
            if any(isinstance(op, cudnn.SdpaOp) for op in ops) and self._split().uses("attention"):
                return not self._bits
        anchors = (op for op in ops if isinstance(op, (*_PRODUCTS, cudnn.NormalizationOp, cudnn.PoolOp)))
        engines = {gate.choose(op).engine.name for op in anchors}
        if self._bits or len(products) > 1 or engines <= {"loop"}:
            return not self._bits
        if not products or "gemm" not in engines or not engines <= {"gemm", "loop", "aten"}:
            return engines <= {"loop", "aten"} and not products
        try:
            return sum(map(self._seconds, self._split().dispatches)) < self._whole_seconds(products[0], len(ops))
        except UnsupportedError:
            return False

    def _seconds(self, dispatch: DispatchOp) -> float:
        target = self._machine.target
        return max(offer_for(dispatch, target).seconds, roofline_seconds(dispatch, target, PLAIN_FLOPS))

    def _whole_seconds(self, product: cudnn.TensorOp, op_count: int) -> float:
        """The factors over the roofline are those of cuDNN 9.19 on an H200, in `benchmarks/graph_api.py --plans`."""
        target, block = self._machine.target, cudnn.function_of(self._module).block
        moved = sum(tensor_of(value).typical_bytes for value in (*block.args, *returned(block)))
        factors = [views_above(value)[0] for value in product.operands[:2]]
        has_prologue = any(not isinstance(factor, BlockArgument) for factor in factors)
        is_aligned = has_prologue or all(factor_rule(product, side).fits(product.inputs[side]) for side in range(2))
        slowness = _UNALIGNED if not is_aligned else _FUSED if op_count > 2 else _PLAIN
        work = max(moved / target.bytes_per_second, flops(product) / target.tensor_flops)
        return _START_SECONDS + slowness * work

    def plans(self, modes: Sequence[str]) -> Iterator[Plan]:
        sources = [self._split_plans(), self._whole_plans(modes)]
        others = self._plans_with_cudnns_attention(), self._own_plans()
        for source in (*(sources if self._split_leads() else reversed(sources)), *others):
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

    def _plans_with_cudnns_attention(self) -> Iterator[Plan]:
        if (first := self._splits.get(("", ""))) and first.uses("attention"):
            other = self._split(prefer="cudnn")
            yield from [] if other.uses("attention") else [other]

    def _own_plans(self) -> Iterator[Plan]:
        if (first := self._splits.get(("", ""))) and first.uses("cudnn"):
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
        return WholePlan(self._machine, *self._whole, self.engines, self.engines.configured(named.pop("ENGINE"), named))

    def _replayed_split(self, records: Sequence[Record]) -> Plan:
        wanted, found = [engine_named(engine_id) for engine_id, _ in records], list[str]()
        without = "" if "cudnn" in wanted else "cudnn"
        for prefer in dict.fromkeys(["", *wanted]):
            plan = SplitPlan(self._machine, self._partitioned(prefer, without))
            if (found := [op.engine for op in plan.dispatches]) == wanted:
                for op, (engine_id, knobs) in zip(plan.dispatches, records, strict=True):
                    op.knobs = tuple(overridden(op.knobs, knobs_by_name(engine_id, dict(knobs))).items())  # pyright: ignore
                try:
                    plan.lowered.plan  # noqa: B018
                except InvalidError as error:
                    raise UnsupportedError(f"the engine cannot take these knobs: {error}") from None
                return SplitPlan(self._machine, plan.dispatched)
        raise UnsupportedError(
            f"the graph splits into dispatches for {', '.join(found)}, and the records are for {', '.join(wanted)}"
        )
