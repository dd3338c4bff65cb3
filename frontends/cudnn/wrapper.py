"""`cudnn.Graph`: a graph that is described with example arrays inside a `with` block, and then called."""

import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from .data_types import TORCH_NAMES
from .description import Tensor
from .enums import heur_mode
from .pygraph import pygraph

_NOT_NODES = {
    *("tensor", "tensor_like", "tensor_scalar"),
    *("get_workspace_size", "get_workspace_size_plan_at_index", "serialize", "deserialize"),
}
"""What may be called besides the builders of nodes."""


def _listed(given: Sequence[Any] | None, what: str) -> list[Any]:
    if given is not None and not isinstance(given, list | tuple):
        raise ValueError(f"{what} must be a list or a tuple, not {type(given).__name__}")
    return list(given or ())


def _reference(array: Any) -> Callable[[], Any]:
    """Weak where the array's type allows it, since examples may fill the GPU."""
    try:
        return weakref.ref(array)
    except TypeError:
        return lambda: array


class Graph:
    """Has `pygraph`'s builders, and takes its keywords. Leaving the block builds the graph.

    A tensor is known by itself, its uid, its name, its example array, or a port: `node::keyword` or `node::position`
    for an input, and the name that it was made with for an output. Nodes are called `builder.N` by default.
    """

    def __init__(
        self,
        *,
        handle: Any = None,
        inputs: Sequence[Any] | None = None,
        outputs: Sequence[Any] | None = None,
        heuristics: Sequence[heur_mode] | None = None,
        workspace_alloc: bool = True,
        **kwargs: Any,
    ) -> None:
        """Without a handle, or with "auto", a call runs on torch's current stream."""
        self._handle = None if handle == "auto" else handle
        self._graph = pygraph(handle=self._handle, **kwargs)
        self._heuristics = _listed(heuristics, "heuristics") or [heur_mode.A, heur_mode.FALLBACK]
        self._order = _listed(inputs, "inputs"), _listed(outputs, "outputs")
        """Of a positional call's arguments and results. These are tensors once the graph is built."""
        self._workspaces: dict[Any, Any] | None = {} if workspace_alloc else None
        self._was_entered = self._is_built = False
        self._counts, self._node_names = Counter[str](), set[str]()
        self._ports: dict[str, Tensor] = {}
        self._results: dict[Tensor, str] = {}
        self._examples: dict[int, tuple[Callable[[], Any], Tensor]] = {}
        """By the array's id."""

    def __enter__(self) -> Self:
        if self._was_entered:
            raise RuntimeError("a Graph can be entered only once; make another")
        self._was_entered = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._graph.build(self._heuristics)
            self._is_built = True
            if any(self._order):
                self.set_io_tuples(*self._order)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._graph, name)
        if name in _NOT_NODES or not callable(member):
            return member
        if "name" not in inspect.signature(member).parameters:
            raise RuntimeError(f"a Graph builds and executes itself; use a pygraph to call {name}()")
        return partial(self._add_node, name)

    def _add_node(self, builder: str, /, *args: Any, **kwargs: Any) -> Any:
        add = getattr(self._graph, builder)
        call = inspect.signature(add).bind(*args, **kwargs)
        name = call.arguments.get("name") or f"{builder}.{self._counts[builder]}"
        if name in self._node_names:
            raise ValueError(f"there is a node called {name!r} already")
        for position, (keyword, given) in enumerate(call.arguments.items()):
            ports = [f"{name}::{keyword}", f"{name}::{position}"][: 2 if position < len(args) else 1]
            call.arguments[keyword] = self._argument(given, ports)
        call.arguments["name"] = name
        made = add(*call.args, **call.kwargs)
        self._counts[builder] += 1
        self._node_names.add(name)
        for tensor in filter(None, made if isinstance(made, list | tuple) else [made]):
            self._ports[tensor.name], self._results[tensor] = tensor, tensor.name
        return made

    def _argument(self, given: Any, ports: list[str]) -> Any:
        if isinstance(given, list | tuple):
            return [self._argument(item, [f"{port}::{at}" for port in ports]) for at, item in enumerate(given)]
        if hasattr(given, "__dlpack__"):
            if (tensor := self._find(given)) is None:
                tensor = self._graph.tensor_like(given, name=ports[0])
                self._examples[id(given)] = _reference(given), tensor
            given = tensor
        if isinstance(given, Tensor):
            self._ports |= dict.fromkeys(ports, given)
        return given

    def _find(self, key: Any) -> Tensor | None:
        tensors = self._graph.description.tensors
        if isinstance(key, Tensor):
            return key if tensors.get(key.uid) is key else None
        if isinstance(key, str):
            return self._ports.get(key) or next((each for each in tensors.values() if each.name == key), None)
        if isinstance(key, int):
            return tensors.get(key)
        example, tensor = self._examples.get(id(key), (lambda: None, None))
        return tensor if example() is key else None

    def _left_out(self, covered: Any) -> list[Tensor]:
        """The tensors at the nodes' ports that need memory and have none."""
        needed = (each for each in self._ports.values() if not each.is_virtual and each.pass_by_value is None)
        return [tensor for tensor in dict.fromkeys(needed) if tensor not in covered]

    def set_io_tuples(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Fixes the order of a positional call's arguments and results."""
        order = _listed(inputs, "inputs"), _listed(outputs, "outputs")
        if self._is_built:
            seen = set[Tensor]()
            for what, keys in zip(("inputs", "outputs"), order, strict=True):
                for position, key in enumerate(keys):
                    where = f"{what}[{position}]" + (f" ({key!r})" if isinstance(key, str | int | Tensor) else "")
                    if (tensor := self._find(key)) is None:
                        raise ValueError(f"{where} is not in the graph, whose ports are {', '.join(self._ports)}")
                    if tensor in seen:
                        raise ValueError(f"{where} is listed twice")
                    if tensor.is_virtual:
                        raise ValueError(f"{where} is virtual; call set_output(True) on it inside the block")
                    seen.add(tensor)
                    keys[position] = tensor
            if missing := self._left_out(seen):
                raise ValueError(f"{missing[0].name!r} is not virtual, so it must be among the inputs or the outputs")
        self._order = order

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the inputs in order and returns new outputs, or takes a dict and adds the outputs that it lacks.

        Keywords go to `pygraph.execute`.
        """
        if not self._is_built:
            raise RuntimeError("a Graph can be called only after its `with` block has ended without an error")
        if len(args) == 1 and isinstance(args[0], dict):
            return self._call_by_name(args[0], kwargs)
        inputs, outputs = self._order
        if not inputs and not outputs:
            raise ValueError("the arguments have no order yet; call set_io_tuples(), or pass a dict")
        if len(args) != len(inputs):
            raise ValueError(f"the graph takes {len(inputs)} argument(s), but got {len(args)}")
        results = self._execute(dict(zip(inputs, args, strict=True)), outputs, kwargs)
        return results[0] if len(results) == 1 else results

    def _call_by_name(self, arrays: dict[Any, Any], options: dict[str, Any]) -> dict[Any, Any]:
        found = ((self._find(key), array) for key, array in arrays.items() if array is not None)
        pack = {tensor: array for tensor, array in found if tensor and not tensor.is_virtual}
        missing = self._left_out(pack)
        if inputs := [tensor.name for tensor in missing if tensor not in self._results]:
            raise RuntimeError(f"the dict has no array for {', '.join(map(repr, inputs))}")
        arrays.update(zip(map(self._results.get, missing), self._execute(pack, missing, options), strict=True))
        return arrays

    def _execute(self, pack: dict[Tensor, Any], outputs: list[Tensor], options: dict[str, Any]) -> list[Any]:
        import torch

        device = _device_of(pack)
        if "workspace" not in options:
            if self._workspaces is None:
                raise RuntimeError("the Graph has workspace_alloc=False, so each call needs workspace=")
            if device not in self._workspaces:
                size = self._graph.get_workspace_size()
                self._workspaces[device] = torch.empty(size, dtype=torch.uint8, device=device)
            options["workspace"] = self._workspaces[device]
        results = [_allocate(tensor, device) for tensor in outputs]
        self._graph.execute(pack | dict(zip(outputs, results, strict=True)), **{"handle": self._handle, **options})
        return results


def _device_of(pack: Mapping[Tensor, Any]) -> Any:
    """Scalars that are passed by value lie on the host wherever the graph runs."""
    import torch

    for tensor, array in pack.items():
        if isinstance(array, torch.Tensor) and not tensor.is_pass_by_value:
            return array.device
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def _allocate(tensor: Tensor, device: Any) -> Any:
    import torch

    if tensor.data_type not in TORCH_NAMES:
        raise TypeError(f"torch has no {tensor.data_type.name} for {tensor.name!r}; pass its memory in a dict")
    dtype = getattr(torch, TORCH_NAMES[tensor.data_type])
    return torch.empty_strided(tensor.dim, tensor.stride, dtype=dtype, device=device)
