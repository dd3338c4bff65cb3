"""What users call."""

import inspect
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import is_fake, unset_fake_temporarily
from torch.export import ExportedProgram
from torch.fx.traceback import preserve_node_meta, set_stack_trace
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.attention.flex_attention import BlockMask
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...dialects.errors import InvalidError, UnsupportedError
from ...lowering import pipeline
from ...lowering.pipeline import Options
from ...lowering.report import Report
from ...runtime import artifact
from .exported import FlatProgram
from .graphs import CompiledGraph, compile_graph, for_device, through_autograd
from .guards import add_guards
from .importer import is_users

_MODES = {"default": False, "reduce-overhead": False, "max-autotune": True, "max-autotune-no-cudagraphs": True}
"""Whether each tunes."""


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """The backend of `torch.compile(model, backend="cudnnc", options={...})`."""
    if (mode or "default") not in _MODES:
        raise UnsupportedError(f"there is no mode {mode!r}; the modes are {', '.join(_MODES)}")
    chosen = Options.of({"autotune": _MODES[mode or "default"], **(options or {})})

    def forward(graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        """Dynamo's guards check this graph's inputs, but nothing checks a backward graph's."""
        add_guards(graph)
        return compile_graph(graph, chosen, trusted=True, examples=example_inputs)

    return through_autograd(graph, example_inputs, forward, lambda g, _: compile_graph(g, chosen))


class _SourceLines(TorchFunctionMode):
    """Export records only the frames of methods called `forward`, which would lose a plain function's lines."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it traces the bodies of control flow, and cannot walk the stack
            return func(*args, **(kwargs or {}))
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        own = next((frame for frame in frames if is_users(frame.f_code.co_filename)), None)
        if own:
            set_stack_trace([f'File "{own.f_code.co_filename}", line {own.f_lineno}, in {own.f_code.co_name}'])
        return func(*args, **(kwargs or {}))


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with preserve_node_meta(), _SourceLines():
            return self.function(*args, **kwargs)


def _unshared(examples: Any, module: torch.nn.Module) -> Any:
    """Export takes examples that are one tensor for one input, whatever later calls pass."""
    dense = (tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.layout == torch.strided)
    seen = {StorageWeakRef(tensor.untyped_storage()) for tensor in dense}

    def apart(example: torch.Tensor) -> torch.Tensor:
        if example.layout != torch.strided:
            return example
        if (storage := StorageWeakRef(example.untyped_storage())) not in seen:
            seen.add(storage)
            # Export gives a view's base a symbolic size, on which its tracing of flex_attention fails.
            return example if example.requires_grad else example.detach()
        return example.new_empty_strided(example.shape, example.stride(), requires_grad=example.requires_grad)

    return tree_map_only(torch.Tensor, apart, examples)


def _flatten(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> FlatProgram:
    if isinstance(model, ExportedProgram):
        return FlatProgram(model)
    if not callable(model):
        raise InvalidError(f"expected a module, a function or an ExportedProgram, not {type(model).__name__}")
    if any(isinstance(leaf, BlockMask) for leaf in tree_leaves((args, kwargs))):
        raise UnsupportedError("a BlockMask cannot be an input; let the function close over it, or use torch.compile")
    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    positional, named = _unshared((tuple(args), dict(kwargs or {})), module)
    return FlatProgram(torch.export.export(module, positional, named, strict=False), module)


class CompiledModule:
    """Call it as you would the original. It reads the original's weights on every call."""

    def __init__(self, flat: FlatProgram, options: Options) -> None:
        self._flat, self._options = flat, options
        imported = flat.inference_graph()
        with unset_fake_temporarily():
            self._inference = CompiledGraph(imported, options, trusted=False)
        self._training: dict[tuple[bool, ...], Callable[..., Any]] = {}

    @property
    def report(self) -> Report:
        return self._inference.compiled.report

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._flat.arguments(args, kwargs)
        if torch.is_grad_enabled() and any(needs := _needs_grad(arguments)):
            self._inference.executable.check(self._inference.with_constants(arguments))
            return self._flat.results(self.differentiable(needs)(*arguments))
        return self._flat.results(self._inference(arguments))

    def differentiable(self, needs_grad: tuple[bool, ...], eager_backward: bool = False) -> Callable[..., Any]:
        if needs_grad not in self._training:

            def compile_one(graph: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
                return compile_graph(graph, self._options)

            self._training[needs_grad] = self._flat.trace(compile_one, compile_one, needs_grad, eager_backward)
        return self._training[needs_grad]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the inference plan, its kernels and the weights' present values as one `.cudnnc` file."""
        graph = self._inference.serving(self._flat.weights)
        imported = graph.imported
        weights = self._flat.stored_arguments(imported)
        if any(map(is_fake, weights.values())):
            raise InvalidError("the weights are fake tensors, which have no values to save")
        if not self._options.build:
            raise InvalidError("nothing was built, so there is nothing to save; compile without build=False")
        artifact.save(path, graph.compiled.program, weights, self._flat.result_structure(imported.results))


def _needs_grad(arguments: Sequence[Any]) -> tuple[bool, ...]:
    return tuple(isinstance(argument, torch.Tensor) and argument.requires_grad for argument in arguments)


def compile(
    model: Any,
    example_inputs: Sequence[Any] | None = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> CompiledModule:
    """Compiles a GraphModule, any other module or function that `torch.export` can trace, or an ExportedProgram.

    It runs nothing and needs no GPU. The backward is built now if an example is fake or requires a gradient, and else
    by the first call that needs it.
    """
    chosen = Options.of(options)
    if isinstance(example_inputs, torch.Tensor):
        raise InvalidError("example_inputs is a tuple of the model's arguments; write (tensor,)")
    flat = _flatten(model, example_inputs or (), example_kwargs)
    compiled = CompiledModule(flat, chosen)
    examples = [leaf for leaf in tree_leaves((example_inputs, example_kwargs)) if isinstance(leaf, torch.Tensor)]
    if torch.is_grad_enabled() and any(is_fake(example) or example.requires_grad for example in examples):
        needs = _needs_grad(flat.arguments(example_inputs or (), example_kwargs or {}))
        if any(needs):
            compiled.differentiable(needs, eager_backward=True)
    return compiled


def explain(function: Any, *args: Any, example_kwargs: Mapping[str, Any] | None = None, **options: Any) -> Report:
    """Which engine would run what in inference, and why. It needs no GPU and builds no kernel."""
    chosen = Options.of(options)
    imported = _flatten(function, args, example_kwargs).inference_graph()
    return pipeline.partition(imported.module, for_device(chosen, imported.device))
