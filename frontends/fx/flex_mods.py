"""Evaluates a `score_mod` or a `mask_mod`, which is written for one score, on all of them at once.

A value that varies with the score's place gets four leading axes, each of size 1 unless the value varies along it.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import is_fake, unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_ALIASES = (aten.alias, aten.detach, aten.clone, aten.lift_fresh, aten.lift_fresh_copy)
_CASTS = (aten._to_copy, torch.ops.prims.convert_element_type)
_READ_NO_VALUES = (
    *(aten.new_zeros, aten.new_ones, aten.new_full, aten.new_empty),
    *(aten.zeros_like, aten.ones_like, aten.full_like, aten.empty_like),
)


def along(axis: int, positions: Tensor) -> Tensor:
    return positions.view([-1 if other == axis else 1 for other in range(4)])


def places(shape: Sequence[Any], device: torch.device) -> list[Tensor]:
    """`b`, `h`, `q_idx` and `kv_idx`."""
    return [along(axis, torch.arange(size, device=device)) for axis, size in enumerate(shape)]


def spell_out_numbers(mod: fx.GraphModule) -> None:
    """Flex makes a constant tensor of the 0 in `bias[0, h]`. Each such tensor becomes an op that shows its number."""
    attributes = {node: getattr(mod, str(node.target), None) for node in mod.graph.find_nodes(op="get_attr")}
    for node, held in attributes.items():
        real = getattr(held, "constant", None) if is_fake(held) else held
        if isinstance(real, Tensor) and real.dim() == 0:
            with unset_fake_temporarily(), _disable_current_modes(), mod.graph.inserting_before(node):
                made = mod.graph.call_function(
                    aten.full.default, ([], real.item()), {"dtype": real.dtype, "device": real.device}
                )
            node.replace_all_uses_with(made)
            mod.graph.erase_node(node)
            mod.recompile()


def evaluate(
    mod: fx.GraphModule, scores: Sequence[Tensor], places: Sequence[Tensor], captured: Sequence[Any]
) -> Tensor:
    """`mod` is a graph of ATen ops. Only a `score_mod` takes `scores`."""
    spell_out_numbers(mod)
    return _Evaluation(mod, places).run([*scores, *places], captured)


class _Evaluation:
    def __init__(self, mod: fx.GraphModule, places: Sequence[Tensor]) -> None:
        self.mod, self.places = mod, places
        self.values: dict[fx.Node, Any] = {}
        self.varying: set[fx.Node] = set()
        self.integers: dict[int, int] = {}
        """By a tensor's id, the constant that it holds."""
        self.lookups: dict[fx.Node, tuple[Tensor, list[fx.Node]]] = {}
        """What was indexed, and by what, so that `bias[h][q]` is one look-up."""

    def run(self, varying: Sequence[Tensor], captured: Sequence[Any]) -> Tensor:
        placeholders = list(self.mod.graph.find_nodes(op="placeholder"))
        self.values = dict(zip(placeholders, [*varying, *captured], strict=True))
        self.varying = set(placeholders[: len(varying)])
        for node in self.mod.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = operator.attrgetter(str(node.target))(self.mod)
            elif node.op == "call_function":
                self.values[node] = self._call(node)
                if node.target is aten.full.default and not node.args[0] and type(node.args[1]) is int:
                    self.integers[id(self.values[node])] = node.args[1]
        return self._lifted(tree_leaves(self.mod.graph.output_node().args)[0])

    def _lifted(self, node: fx.Node) -> Any:
        value = self.values[node]
        if node in self.varying or not isinstance(value, Tensor):
            return value
        return value.to(self.places[0].device).view(1, 1, 1, 1, *value.shape)

    def _is_scalar(self, node: Any) -> bool:
        if not isinstance(node, fx.Node):
            return False
        value = self.values[node]
        return not isinstance(value, Tensor) or value.dim() == (4 if node in self.varying else 0)

    def _call(self, node: fx.Node) -> Any:
        def call(operand: Callable[[fx.Node], Any]) -> Any:
            args, kwargs = fx.map_arg((node.args, node.kwargs), operand)
            return node.target(*args, **kwargs)  # pyright: ignore[reportCallIssue]

        packet, sources = getattr(node.target, "overloadpacket", None), node.all_input_nodes
        if packet is aten._assert_tensor_metadata:  # about the scalars with which it was traced
            return None
        if packet in _READ_NO_VALUES and sources[0] in self.varying:
            like = self.values[sources[0]]
            return call((self.values | {sources[0]: like.new_empty(like.shape[4:])}).__getitem__)
        if not self.varying.isdisjoint(sources):
            self.varying.add(node)
        if node.target is aten.lift_fresh_copy.default and sources[0].op == "get_attr":
            return call(self.values.__getitem__)
        if packet in _ALIASES or (packet in _CASTS and self._keeps_integers(node)):
            if sources[0] in self.lookups:
                self.lookups[node] = self.lookups[sources[0]]
            return self.values[sources[0]]
        if packet is aten.index and (found := self._look_up(node)) is not None:
            self.varying.add(node)
            return found
        if node not in self.varying or node.target is operator.getitem:
            return call(self.values.__getitem__)
        is_pointwise = packet in _CASTS or torch.Tag.pointwise in getattr(node.target, "tags", ())
        if is_pointwise and all(map(self._is_scalar, sources)):
            return call(self._lifted)  # with one rank, the operands promote as scalars do
        moving = [source for source in sources if source in self.varying]
        return _mapped(
            lambda *each: call((self.values | dict(zip(moving, each, strict=True))).__getitem__),
            [self.values[source] for source in moving],
        )

    def _keeps_integers(self, node: fx.Node) -> bool:
        """Flex traces with 32-bit positions, and ours have 64 bits already."""
        return self.values[node.all_input_nodes[0]].dtype == node.meta["val"].dtype == torch.int64

    def _look_up(self, node: fx.Node) -> Tensor | None:
        """None unless scalars index the first axes of a tensor that does not vary."""
        source, indices = cast(tuple[fx.Node, list[fx.Node]], node.args)
        if not all(map(self._is_scalar, indices)) or (source in self.varying and source not in self.lookups):
            return None
        table, earlier = self.lookups.get(source, (self.values[source], []))
        indices = [*earlier, *indices]
        self.lookups[node] = table, indices
        for axis, index in reversed(list(enumerate(indices))):
            if (number := self.integers.get(id(self.values[index]))) is not None:
                table = table.select(axis, number)
        indices = [index for index in indices if id(self.values[index]) not in self.integers]
        view = self._as_view(table, [self.values[index] for index in indices])
        return aten.index(table, [self._lifted(index) for index in indices]) if view is None else view

    def _as_view(self, table: Tensor, indices: Sequence[Tensor]) -> Tensor | None:
        axes = [axis for index in indices for axis, place in enumerate(self.places) if index is place]
        lengths = [self.places[axis].shape[axis] for axis in axes]
        if len(set(axes)) < len(indices) or any(size < n for size, n in zip(table.shape, lengths, strict=False)):
            return None
        for dim, length in enumerate(lengths):
            table = aten.slice(table, dim, 0, length)
        table = table.permute([*sorted(range(len(axes)), key=axes.__getitem__), *range(len(axes), table.dim())])
        for axis in (axis for axis in range(4) if axis not in axes):
            table = table.unsqueeze(axis)
        return table


def _mapped(function: Callable[..., Any], operands: Sequence[Any], axes: int = 4) -> Any:
    """`vmap` over the leading axes, which broadcast."""
    if not axes:
        return function(*operands)
    dims = tuple(None if operand.shape[0] == 1 else 0 for operand in operands)
    given = [operand.squeeze(0) if dim is None else operand for operand, dim in zip(operands, dims, strict=True)]
    if 0 in dims:
        return torch.vmap(lambda *each: _mapped(function, each, axes - 1), dims)(*given)
    return tree_map_only(Tensor, lambda result: result.unsqueeze(0), _mapped(function, given, axes - 1))
