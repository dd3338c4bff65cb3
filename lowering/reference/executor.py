"""Walks a module of any level. The plan level goes through the real runtime, with only its launches replaced."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import backend, cudnn, kernel, legality, plan, sizes
from ...dialects.dispatch import CallOp, ChoiceOp, DispatchOp
from ...dialects.sizes import Expr, Size
from ...dialects.tensor import SizeType, tensor_of
from ...runtime import aten
from ...runtime.errors import DeclinedError
from ...runtime.executable import Executable
from ...runtime.launchers import on_tensors
from ...runtime.program import Json, Launcher, Prepare, Program, symbol_values
from ..aten_programs import AtenProgram
from ..export import descriptors_of, export_plan
from .backend_graphs import run_backend
from .kernels import run_kernel

_CPU = torch.device("cpu")


def cpu_launchers(module: ModuleOp, *, without_cudnn: bool = False) -> Prepare:
    """`without_cudnn` declines every backend graph, as a cuDNN with no plan would."""
    callees = legality.callees_of(module)

    def prepare(callee: Json, launch: Json) -> Launcher:
        if callee["kind"] == "backend" and without_cudnn:
            raise DeclinedError("it is turned off")
        op = callees[launch["callee"]]
        if callee["kind"] == "backend" or (isinstance(op, kernel.AttentionOp) and op.clipped):
            # How far a ragged buffer reaches is data.
            launch = launch | {"buffers": [buffer | {"shape": [0], "strides": [1]} for buffer in launch["buffers"]]}
        return on_tensors(lambda buffers, sizes, _: _run_callee(op, callee, buffers, sizes), launch, callee["kind"])

    return prepare


def _run_callee(op: Operation, data: Mapping[str, Any], buffers: list[torch.Tensor], sizes: Sequence[int]) -> None:
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        if isinstance(op, kernel.KernelOp):
            run_kernel(op, buffers, sizes)
        elif isinstance(op, plan.AtenOp):
            aten.AtenProgram(op.program).run(buffers, sizes, _CPU)
        else:
            run_backend(data["descriptors"], buffers)


def run(module: ModuleOp, arguments: Sequence[Any], *, without_cudnn: bool = False) -> list[Any]:
    """The module's shapes must have been inferred. Arguments that it writes are changed."""
    function = cudnn.function_of(module)
    if isinstance(function, plan.ProgramOp):
        return Executable(Program(export_plan(module), {}), cpu_launchers(module, without_cudnn=without_cudnn))(
            arguments
        )
    sources = function.symbol_sources()
    symbols = dict(zip(sources, symbol_values(sources.values(), arguments), strict=True))
    with torch.no_grad():
        return _Walker(module, symbols, without_cudnn).block(function.block, arguments)


class _Walker:
    def __init__(self, module: ModuleOp, symbols: Mapping[str, int], without_cudnn: bool) -> None:
        self.callees, self.symbols, self.without_cudnn = legality.callees_of(module), symbols, without_cudnn
        self.has_layouts = legality.level_of(module) is not legality.Level.GRAPH

    def known(self, data: Any) -> Any:
        """The same data with a number for each size."""
        if isinstance(data, dict):
            return {key: self.known(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self.known(item) for item in data]
        return sizes.substitute(data, lambda leaf: self.symbols[leaf.name]) if isinstance(data, Expr) else data

    def block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        values: dict[SSAValue, Any] = dict(zip(block.args, arguments, strict=True))
        writes: list[tuple[torch.Tensor, torch.Tensor]] = []
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            if isinstance(op, cudnn.WriteOp):
                writes.append((operands[0], operands[1].clone()))
            elif isinstance(op, cudnn.ReturnOp):
                for argument, value in writes:
                    argument.copy_(value)
                return operands
            else:
                values.update(zip(op.results, self._op(op, operands), strict=True))
        raise AssertionError("a verified block ends in cudnn.return")

    def _op(self, op: Operation, operands: list[Any]) -> list[Any]:
        match op:
            case cudnn.SizeOp(results=[result]) if isinstance(result.type, SizeType):
                return [self.known(result.type.data)]
            case cudnn.AliasOp():
                return [self._view(operands[0], op.result, op.offset)]
            case cudnn.ViewOp() if op.output.strides is not None and op.source.strides is not None and self.has_layouts:
                return [self._view(operands[0], op.result, op.offset(op.source.layout))]
            case cudnn.OutputOp():
                return [self._empty(op.result).copy_(operands[0])]
            case DispatchOp() | ChoiceOp():
                outcomes = self.block(op.regions[-1 if self.without_cudnn else 0].block, operands)
                return [
                    self._empty(result).copy_(outcome) for result, outcome in zip(op.results, outcomes, strict=True)
                ]
            case CallOp():
                results = [
                    operands[0] if op.in_place and result is op.result else self._empty(result) for result in op.results
                ]
                callee = self.callees[op.symbol]
                data = (
                    {"descriptors": self.known(descriptors_of(callee))} if isinstance(callee, backend.GraphOp) else {}
                )
                _run_callee(callee, data, [*operands, *results], self.known(op.sizes))
                return results
            case _:
                for position, strides in enumerate(op.layouts if isinstance(op, cudnn.AtenOp) else ()):
                    operands[position] = self._empty(op.operands[position], strides).copy_(operands[position])
                program = AtenProgram([op], op.operands, op.results)
                return aten.AtenProgram(program.text).evaluate(operands, self.known(program.sizes), _CPU)

    def _view(self, base: torch.Tensor, value: SSAValue, offset: Size) -> torch.Tensor:
        tensor = tensor_of(value)
        return base.as_strided(
            self.known(tensor.shape), self.known(tensor.layout), base.storage_offset() + self.known(offset)
        )

    def _empty(self, value: SSAValue, strides: sizes.Sizes | None = None) -> torch.Tensor:
        tensor = tensor_of(value)
        shape, dtype, strides = (
            self.known(tensor.shape),
            getattr(torch, tensor.dtype.torch_name),
            strides or tensor.strides,
        )
        return (
            torch.empty(shape, dtype=dtype)
            if strides is None
            else torch.empty_strided(shape, self.known(strides), dtype=dtype)
        )
