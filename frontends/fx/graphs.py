"""Compiles one functional ATen graph, and drives AOTAutograd to get such graphs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import unset_fake_temporarily

from ...dialects.errors import FallbackWarning, UnsupportedError
from ...lowering import pipeline, reference
from ...lowering.pipeline import Options
from ...runtime import cudnn_library, driver
from ...runtime.artifact import assemble
from ...runtime.errors import MissingDependencyError
from ...runtime.executable import Executable
from . import capture, flex
from .importer import Imported, import_graph

GraphCompiler = Callable[[fx.GraphModule, Sequence[Any]], Callable[..., Any]]


def _gpu_of(device: torch.device) -> driver.Gpu | None:
    return driver.gpu(device.index or 0) if device.type == "cuda" and torch.cuda.is_available() else None


def for_device(options: Options, device: torch.device) -> Options:
    """Fills in the GPU and the cuDNN that will run the graph, where they are at hand."""
    if not (gpu := _gpu_of(device)):
        return options
    options = replace(options, target=options.target or gpu.arch)
    try:
        return replace(options, cudnn=options.cudnn or cudnn_library.version_text())
    except MissingDependencyError:  # a plan that needs cuDNN says so when it first runs
        return options


class CompiledGraph:
    """Called with one list of the graph's inputs, as AOTAutograd does."""

    def __init__(self, imported: Imported, options: Options, trusted: bool) -> None:
        self.imported, self.trusted = imported, trusted and not imported.cpu_scalars
        options = for_device(options, imported.device)
        self._options, self._general = options, None
        self.compiled = pipeline.compile_module(imported.module, options, _gpu_of(imported.device))
        self.executable = Executable(
            self.compiled.program, reference.cpu_launchers(self.compiled.module), imported.device
        )
        self._constants: dict[torch.device, list[torch.Tensor]] = {}
        self._boxed_call = True  # on the instance, where the wrappers that AOTAutograd adds copy it from
        self._all_values = all(result == "value" for result in imported.results)

    def with_constants(self, inputs: list[Any]) -> list[Any]:
        if not self.imported.constants:
            return inputs
        device = next((x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda), self.imported.device)
        if device not in self._constants:
            self._constants[device] = [constant.to(device) for constant in self.imported.constants]
        return inputs + self._constants[device]

    def serving(self, inputs: Sequence[Any] | Mapping[int, Any]) -> "CompiledGraph":
        """This graph, unless it ignores the tables of a BlockMask and these are others."""
        if self.imported.in_general is None or self.imported.ignored.are_in(inputs):
            return self
        self._general = self._general or CompiledGraph(self.imported.in_general(), self._options, self.trusted)
        return self._general

    def __call__(self, inputs: list[Any]) -> list[Any]:
        if (other := self.serving(inputs)) is not self:
            return other(inputs)
        values = self.executable(self.with_constants(inputs), trusted=self.trusted)
        inputs.clear()
        return values if self._all_values else assemble({"list": self.imported.results}, iter(values))


def compile_graph(
    graph: fx.GraphModule, options: Options, trusted: bool = False, examples: Sequence[Any] = ()
) -> Callable[..., Any]:
    try:
        imported = import_graph(graph, examples=dict(enumerate(examples)))
    except UnsupportedError as error:
        if options.strict:
            raise
        warnings.warn(f"{error}. This graph runs in eager PyTorch", FallbackWarning, stacklevel=2)
        flex.replace(graph, flex.stored)
        return make_boxed_func(graph.forward)
    with unset_fake_temporarily():
        return CompiledGraph(imported, options, trusted)


def through_autograd(
    graph: fx.GraphModule, inputs: Sequence[Any], forward: GraphCompiler, backward: GraphCompiler
) -> Any:
    capture.pin(graph)
    flex.replace(graph)
    return aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        decompositions=capture.decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(graph, list(inputs))
