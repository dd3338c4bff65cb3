"""Writes a plan as the plain data that `runtime.program` documents."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, SSAValue

from ..dialects import backend, kernel, legality, plan, scalar, sizes
from ..dialects.dispatch import CalleeOp
from ..dialects.errors import describe_location
from ..dialects.legality import Level
from ..dialects.sizes import Atom, Expr, FloorDiv, Size, Symbol
from ..dialects.target import target_of
from ..dialects.tensor import SizeType, tensor_of
from ..passes.rewriting import returned

Json = dict[str, Any]


def export_plan(module: ModuleOp, kernel_keys: Mapping[str, str] | None = None) -> Json:
    """`kernel_keys` maps a kernel's symbol to its name in the cache. The reference executor needs none."""
    program = legality.require(module, Level.PLAN, "export")
    assert isinstance(program, plan.ProgramOp)
    exporter = _Exporter(program)
    sources = program.symbol_sources()
    written = {exporter.place(v)[0] for op in program.walk() if isinstance(op, plan.LaunchOp) for v in op.written}
    callees = legality.callees_of(module)
    data = {
        "target": target_of(module).arch,
        "symbols": [asdict(symbol) | {"source": sources[symbol.name]} for symbol in program.symbols],
        "assumes": [{"size": size, "text": f"{size} >= 0"} for size in program.assumes],
        "arguments": [
            exporter.signature(value) | {"written": value.index in written, "by_value": value.index in program.by_value}
            for value in program.block.args
        ],
        "outputs": [exporter.signature(output) for output in exporter.outputs],
        "returns": [exporter.returned(value) for value in returned(program.block)],
        "arena": program.arena,
        "steps": exporter.steps(program.block),
        "callees": {name: _callee(callee, (kernel_keys or {}).get(name)) for name, callee in callees.items()},
    }
    table: dict[Expr, int] = {}
    data = _with_size_references(data, table)
    return data | {"sizes": [_terms(size) for size in table]}


class _Exporter:
    def __init__(self, program: plan.ProgramOp) -> None:
        self.arguments = len(program.block.args)
        self.outputs = [op.result for op in program.block.ops if isinstance(op, plan.OutputOp)]
        self._output_numbers: dict[SSAValue, int] = {value: n for n, value in enumerate(self.outputs, self.arguments)}
        self.arena, self.by_value = program.arena, program.by_value

    def place(self, value: SSAValue) -> tuple[int, Size]:
        """Which allocation holds a buffer, and how many bytes into it."""
        op = value.owner
        if isinstance(op, plan.ViewOp):
            base, offset = self.place(op.operands[0])
            return base, offset + op.offset * tensor_of(value).dtype.bytes
        if isinstance(op, plan.TemporaryOp):
            return self.arguments + len(self.outputs), op.offset + (self.arena if op.space == "scratch" else 0)
        return value.index if isinstance(value, BlockArgument) else self._output_numbers[value], 0

    def signature(self, value: SSAValue) -> Json:
        if isinstance(value.type, SizeType):
            return {"size": value.type.data}
        tensor = tensor_of(value)
        return {
            "dtype": tensor.dtype.torch_name,
            "shape": tensor.shape,
            "strides": tensor.layout,
            "align": tensor.align,
            "bytes": tensor.dtype.bytes,
        }

    def buffer(self, value: SSAValue) -> Json:
        base, offset = self.place(value)
        return self.signature(value) | {"base": base, "offset": offset, "by_value": base in self.by_value}

    def returned(self, value: SSAValue) -> Json:
        if isinstance(value.type, SizeType):
            return self.signature(value)
        return self.buffer(value) | {"view": isinstance(value.owner, plan.ViewOp)}

    def launch(self, op: plan.LaunchOp) -> Json:
        described = {"callee": op.symbol, "label": op.label, "location": describe_location(op.location)}
        return described | {"buffers": [self.buffer(value) for value in op.operands], "sizes": op.sizes}

    def steps(self, block: Block) -> list[list[Json]]:
        def alternative(op: plan.AlternativeOp) -> Json:
            return {
                "scratch": op.scratch,
                "launches": [self.launch(o) for o in op.block.ops if isinstance(o, plan.LaunchOp)],
            }

        steps: list[list[Json]] = []
        for op in block.ops:
            if isinstance(op, plan.LaunchOp):
                steps.append([{"scratch": 0, "launches": [self.launch(op)]}])
            elif isinstance(op, plan.StepOp):
                steps.append([alternative(inner) for inner in op.block.ops if isinstance(inner, plan.AlternativeOp)])
        return steps


def _callee(callee: CalleeOp, key: str | None) -> Json:
    if isinstance(callee, kernel.KernelOp):
        first = callee.parts[0] if isinstance(callee, kernel.AnyGemm) else callee
        limited = () if isinstance(callee, kernel.LoopOp) else first.leading_sizes[:4]
        return {
            "kind": "kernel",
            "key": key,
            "limits": [(name, kernel.LARGEST_EXTENT) for name in limited],
            "in_step": _in_step(callee),
        }
    if isinstance(callee, plan.AtenOp):
        return {"kind": "aten", "program": callee.program}
    assert isinstance(callee, backend.GraphOp)
    return {
        "kind": "backend",
        "exact_f32": callee.exact_f32,
        "errata": callee.errata,
        "knobs": dict(callee.knobs),
        "descriptors": descriptors_of(callee),
    }


def _in_step(op: kernel.KernelOp) -> list[tuple[int, int]]:
    """Each pair of buffers of which a point reads only the offset that it then writes."""
    accesses = [inner for inner in op.block.ops if isinstance(inner, scalar.MemoryOp) and isinstance(op, kernel.LoopOp)]
    offsets = {
        inner.buffer: {other.operands[0] for other in accesses if other.buffer == inner.buffer} for inner in accesses
    }
    stored = {inner.buffer for inner in accesses if isinstance(inner, scalar.StoreOp)}
    alike = ((read, written) for read in offsets for written in stored if offsets[read] == offsets[written])
    return sorted((read, written) for read, written in alike if read not in stored and len(offsets[read]) == 1)


def descriptors_of(graph: backend.GraphOp) -> list[Json]:
    """`links` holds the attributes whose values are earlier descriptors, by number."""
    ops = [op for op in graph.block.ops if isinstance(op, backend.DescriptorOp)]
    numbers = {op.result: number for number, op in enumerate(ops)}
    return [
        {
            "type": op.name.removeprefix("backend.").upper(),
            "attributes": {name.upper(): value for name, value in op.params.items()},
            "links": {
                name.upper(): numbers[v] for name, v in zip((*op.ports, *op.given_ports), op.operands, strict=True)
            },
        }
        for op in ops
    ]


def _with_size_references(data: Any, table: dict[Expr, int]) -> Any:
    if isinstance(data, Expr):
        return {"$": table.setdefault(data, len(table))}
    if isinstance(data, dict):
        return {key: _with_size_references(value, table) for key, value in data.items()}
    return [_with_size_references(item, table) for item in data] if isinstance(data, list | tuple) else data


def _terms(size: Size) -> list[Any]:
    def atom_data(atom: Atom) -> Any:
        if isinstance(atom, Symbol | sizes.Index):
            return atom.name
        return ["floordiv" if isinstance(atom, FloorDiv) else "max", _terms(atom.left), _terms(atom.right)]

    return [[factor, *map(atom_data, monomial)] for monomial, factor in sizes.terms(size)]
