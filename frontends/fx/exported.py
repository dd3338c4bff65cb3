"""An exported program as one flat function of its weights and inputs."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import fx
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true
from torch.fx.graph import CodeGen
from torch.utils import _pytree as pytree

from ...dialects.errors import UnsupportedError
from ...runtime.errors import ArgumentError
from .graphs import GraphCompiler, through_autograd
from .importer import Imported, import_graph


def _restore_guards(program: ExportedProgram, inputs: Sequence[Any]) -> None:
    """What export assumed of the sizes, such as that one is even. A loaded program has that only as code to run."""
    if program._guards_code:
        unbounded = copy.copy(program)
        unbounded._range_constraints = {}  # the ranges are the symbols' own
        if check := getattr(unbounded.module(), "_guards_fn", None):
            check(*inputs)


def _afresh(example: torch.Tensor) -> torch.Tensor:
    """Export's own examples no longer count as channels last, which would change the strides of a convolution."""
    if not statically_known_true(example.storage_offset() == 0):
        return example.detach()
    return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)


class FlatProgram:
    """`owner` is the module whose weights the program reads on each call."""

    def __init__(self, program: ExportedProgram, owner: torch.nn.Module | None = None) -> None:
        self.program, self._owner = program, owner
        in_spec, out_spec = program.call_spec
        assert in_spec is not None and out_spec is not None
        self._in_spec, self._out_spec, self._keywords = in_spec, out_spec, in_spec.child(1).context
        self._is_flat = all(spec.is_leaf() for group in in_spec.children() for spec in group.children())
        self._training = owner is not None and owner.training
        self._autocast = {
            device: (torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)) for device in ("cpu", "cuda")
        }
        specs = program.graph_signature.input_specs
        placeholders = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
        for spec in specs:
            if spec.kind not in (
                InputKind.USER_INPUT,
                InputKind.PARAMETER,
                InputKind.BUFFER,
                InputKind.CONSTANT_TENSOR,
            ):
                raise UnsupportedError(
                    f"an exported program's {spec.kind.name} inputs cannot be compiled; use torch.compile"
                )
        self._fixed = {
            n: getattr(spec.arg, "value", None)
            for n, spec in enumerate(specs)
            if not isinstance(placeholders[n], torch.Tensor | torch.SymInt)
        }
        self._examples = [example for n, example in enumerate(placeholders) if n not in self._fixed]
        self._targets = [spec.target for n, spec in enumerate(specs) if n not in self._fixed]
        self._user_positions = [n for n, spec in enumerate(specs) if spec.kind == InputKind.USER_INPUT]
        self._places = {position: self._place(target) for position, target in enumerate(self._targets) if target}
        with unset_fake_temporarily():
            self._mode = detect_fake_mode(self._examples) or FakeTensorMode(shape_env=ShapeEnv())
            _restore_guards(program, [self._fixed.get(n, placeholders[n]) for n in self._user_positions])
        modules = owner.modules() if owner is not None else ()
        self._children = [
            (module._modules, name, child) for module in modules for name, child in module._modules.items()
        ]

    def _place(self, target: str) -> tuple[Mapping[str, Any], str]:
        """The dictionary that holds a weight, so that replacing it there is seen too."""
        if self._owner is not None:
            path, _, name = target.rpartition(".")
            module = (
                self._owner.get_submodule(path)
                if path in dict(self._owner.named_modules(remove_duplicate=False))
                else None
            )
            for holder in (module._parameters, module._buffers, vars(module)) if module else ():
                if isinstance(holder.get(name), torch.Tensor):
                    return holder, name
        return (self.program.state_dict if target in self.program.state_dict else self.program.constants), target

    @property
    def weights(self) -> dict[int, torch.Tensor]:
        return {position: holder[name] for position, (holder, name) in self._places.items()}

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = self._keywords
        if set(kwargs) != set(names):
            raise ArgumentError(f"the program takes the keyword arguments {names}, and got {list(kwargs)}")
        if self._owner is not None and self._owner.training != self._training:
            mode = "training" if self._training else "evaluation"
            raise ArgumentError(f"the module was compiled in {mode} mode, and has left it; compile it again")
        for holder, name, child in self._children:
            if holder.get(name) is not child:
                raise ArgumentError(f"the submodule {name!r} was replaced after compiling; compile the module again")
        leaves = [*args, *(kwargs[name] for name in names)] if self._is_flat else self._nested_leaves(args, kwargs)
        if len(leaves) != len(self._user_positions):
            raise ArgumentError(f"the program takes {len(self._user_positions)} input(s), and got {len(leaves)}")
        given: list[Any] = []
        for number, (position, leaf) in enumerate(zip(self._user_positions, leaves, strict=True)):
            if position not in self._fixed:
                given.append(leaf)
            elif isinstance(leaf, torch.Tensor) or leaf != self._fixed[position]:
                raise ArgumentError(
                    f"input {number} was compiled in as {self._fixed[position]!r}, and cannot be {leaf!r}"
                )
        inputs, weights = iter(given), self.weights
        return [weights[position] if target else next(inputs) for position, target in enumerate(self._targets)]

    def _nested_leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """In the examples' order, whatever the order of a dictionary's keys."""
        try:
            return self._in_spec.flatten_up_to((tuple(args), dict(kwargs)))
        except ValueError as error:
            raise ArgumentError(f"the inputs are not nested as the examples were: {error}") from None

    def results(self, values: Sequence[Any]) -> Any:
        return values[0] if self._out_spec.is_leaf() else pytree.tree_unflatten(values, self._out_spec)

    def result_structure(self, leaves: Sequence[Any]) -> Any:
        """For an artifact, which returns only tuples, lists and dictionaries."""

        def describe(spec: Any, remaining: Iterator[Any]) -> Any:
            if spec.is_leaf():
                return next(remaining)
            children = [describe(child, remaining) for child in spec.children()]
            if isinstance(spec.type, type) and issubclass(spec.type, dict) and isinstance(spec.context, list):
                return {"dict": list(zip(spec.context, children, strict=True))}
            return {"list" if spec.type is list else "tuple": children}

        return describe(self._out_spec, iter(leaves))

    def stored_arguments(self, imported: Imported) -> dict[int, torch.Tensor]:
        """The arguments of the inference graph that its caller does not pass."""
        return self.weights | dict(enumerate(imported.constants, imported.placeholders))

    def inference_graph(self) -> Imported:
        found: list[Imported] = []

        def keep(graph: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            found.append(import_graph(graph, self._mode.shape_env, self.weights))
            return make_boxed_func(graph.forward)

        self.trace(keep, keep, [False] * len(self._targets))
        if (found[0].placeholders, len(found[0].results)) != (
            len(self._targets),
            self._out_spec.num_leaves,
        ):
            raise UnsupportedError(
                "the program changes an input's shape, or writes to inputs that share memory; use torch.compile"
            )
        return found[0]

    def trace(
        self, forward: GraphCompiler, backward: GraphCompiler, needs_grad: Sequence[bool], eager_backward: bool = False
    ) -> Any:
        """The flat function, differentiable in the arguments that `needs_grad` marks."""
        with unset_fake_temporarily(), self._as_compiled():  # export has a fake mode of its own
            return self._trace(forward, backward, needs_grad, eager_backward)

    def _as_compiled(self) -> ExitStack:
        """A trace that a later call starts must not see that call's autocast."""
        stack = ExitStack()
        if self.program.range_constraints:  # choosing among the CPU's convolutions would guard on the sizes
            stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))  # pyright: ignore[reportArgumentType]
            stack.enter_context(torch.backends.nnpack.flags(enabled=False))
        for device, (dtype, enabled) in self._autocast.items():
            if enabled or torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, dtype, enabled))
        return stack

    def _trace(
        self, forward: GraphCompiler, backward: GraphCompiler, needs_grad: Sequence[bool], eager_backward: bool
    ) -> Any:
        FakeTensorMode.cache_clear()  # export turns cuDNN off, and leaves convolutions' strides of that time in there
        with torch.no_grad(), self._mode:
            examples = [
                _afresh(e).requires_grad_(wanted) if isinstance(e, torch.Tensor) else e
                for e, wanted in zip(self._examples, needs_grad, strict=True)
            ]
        lazy = functorch_config.patch(force_non_lazy_backward_lowering=eager_backward)
        with tracing(TracingContext(self._mode)), torch.set_grad_enabled(any(needs_grad)), lazy:
            return through_autograd(self._graph(), examples, forward, backward)

    def _graph(self) -> fx.GraphModule:
        """Without the inputs that are constants, and with the mutations that export returns as outputs put back."""
        module = fx.GraphModule(self.program.graph_module, copy.deepcopy(self.program.graph))
        graph, signature = module.graph, self.program.graph_signature
        graph.set_codegen(CodeGen())
        placeholders = list(graph.find_nodes(op="placeholder"))
        by_name = {
            spec.target or spec.arg.name: node for spec, node in zip(signature.input_specs, placeholders, strict=True)
        }
        end, returned = graph.output_node(), []
        for name in signature.buffers_to_mutate.values():
            # Autograd may save the old value, which the write at the end must then leave alone.
            with graph.inserting_after(placeholders[-1]):
                old = graph.call_function(torch.ops.aten.clone.default)
            by_name[name].replace_all_uses_with(old)
            old.args = (by_name[name],)
        for spec, value in zip(signature.output_specs, pytree.tree_leaves(end.args), strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                returned.append(value)
            elif spec.kind.name.endswith("_MUTATION"):
                with graph.inserting_before(end):
                    graph.call_function(torch.ops.aten.copy_.default, (by_name[spec.target or ""], value))
            else:
                raise UnsupportedError(
                    f"an exported program's {spec.kind.name} outputs cannot be compiled; use torch.compile"
                )
        end.args = (tuple(returned),)
        for position, value in self._fixed.items():
            for user in list(placeholders[position].users):
                user.args, user.kwargs = fx.map_arg(
                    (user.args, user.kwargs), lambda n, p=position, v=value: v if n is placeholders[p] else n
                )
            graph.erase_node(placeholders[position])
        module.recompile()
        return module
