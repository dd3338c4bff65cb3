"""What a compile decided, for `explain`."""

from dataclasses import asdict, dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import cudnn
from ..dialects.dispatch import ChoiceOp, DispatchOp
from ..dialects.errors import describe_location
from ..dialects.target import target_of
from ..dialects.tensor import tensor_of
from ..passes.engines import ENGINES


@dataclass(frozen=True)
class Dispatch:
    engine: str
    """`cudnn`, `cutedsl` or `aten`."""
    name: str
    refusals: list[str]
    template: str | None
    """For `cutedsl`: `gemm`, `matmul` or `loop`."""
    knobs: dict[str, int]
    results: list[str]
    location: str


@dataclass(frozen=True)
class Report:
    target: str
    dispatches: list[Dispatch]
    """In launch order."""

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        counts = {engine: sum(d.engine == engine for d in self.dispatches) for engine in ("cutedsl", "cudnn", "aten")}
        shares = ", ".join(f"{count} on {engine}" for engine, count in counts.items() if count)
        lines = [f"{len(self.dispatches)} dispatch(es) for {self.target}" + (f": {shares}" if shares else "")]
        width = max((len(d.name) for d in self.dispatches), default=0)
        for number, d in enumerate(self.dispatches):
            engine = f"{d.engine} {d.template}" if d.template else d.engine
            lines.append(f"{number:>4}  {engine:<14}  {d.name:<{width}}  {', '.join(d.results)}  {d.location}".rstrip())
            lines += [f"{'':>8}not {refusal}" for refusal in d.refusals]
        return "\n".join(lines)


def first_choices(module: ModuleOp) -> list[DispatchOp]:
    ops = cudnn.function_of(module).block.ops
    nested = (inner for op in ops for inner in (op.block.ops if isinstance(op, ChoiceOp) else [op]))
    return [op for op in nested if isinstance(op, DispatchOp)]


def report_of(module: ModuleOp) -> Report:
    def describe(op: DispatchOp) -> Dispatch:
        engine, results = ENGINES[op.engine].public_name, [str(tensor_of(result)) for result in op.results]
        template = op.engine if engine == "cutedsl" else None
        return Dispatch(
            engine, op.label, list(op.refusals), template, dict(op.knobs), results, describe_location(op.location)
        )

    return Report(target_of(module).arch, [describe(op) for op in first_choices(module)])
