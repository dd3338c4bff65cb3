"""What Dynamo is asked to guard on, where its symbols would leave a graph without its best plan."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from ...passes.engines.limits import is_head_dim

aten = torch.ops.aten
_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)
_WEIGHINGS = (aten._softmax.default, aten._safe_softmax.default, aten.exp.default)


def add_guards(module: fx.GraphModule) -> None:
    """On a forward graph of ATen ops, before its import."""
    has_halves = any(map(_is_half, module.graph.nodes))
    for node in module.graph.nodes:
        for size in _head_dims_at(node) if has_halves else ():
            if isinstance(size, torch.SymInt) and is_head_dim(_hint(size)) and not _must_vary(size):
                int(size)
        if node.target is aten.index_put.default:
            _match_places(*fx.map_arg(node.args[:3], lambda source: source.meta["val"]))


def _must_vary(size: Any) -> bool:
    """To fix a size that the user marked as dynamic is an error."""
    inputs = (each for each in size.node.shape_env.tracked_fakes or () if isinstance(each.fake, Tensor))
    marked = [
        own
        for each in inputs
        for own, constraint in zip(each.fake.shape, each.symbolic_context.constraint_sizes, strict=False)
        if constraint and not constraint.warn_only
    ]
    return not free_symbols(size).isdisjoint(free_symbols(marked))


def _match_places(target: Any, indices: Any, values: Any) -> None:
    """PyTorch does not note that a cache gets as many rows as it is given positions."""
    if all(index is None or index.dtype in (torch.int32, torch.int64) for index in indices):
        with target.fake_mode:
            places = aten.index(target, indices).shape
        for given, wanted in zip(reversed(values.shape), reversed(places), strict=False):
            if _hint(given) == _hint(wanted) > 1:
                torch._check(given == wanted)


def _head_dims_at(node: fx.Node) -> Iterator[Any]:
    """With symbolic ones, attention stores its scores. To mistake another op for it costs a compile for each size."""
    if node.target is torch.ops.cudnnc.sdpa.default:
        yield from (each.meta["val"].shape[3] for each in (node.all_input_nodes[0], node))
    elif node.target in _WEIGHINGS and free_symbols(node.meta["val"].shape[-2:]):  # else the scores cannot grow
        firsts = [first for _, first in _nearest_products(node, lambda each: each.all_input_nodes)]
        seconds = list(_nearest_products(node, lambda each: each.users)) if firsts else []
        for weights, second in seconds:
            yield second.meta["val"].shape[-1 if second.args[-2] is weights else -2]
            yield from (first.args[-1].meta["val"].shape[-2] for first in firsts)  # pyright: ignore


def _nearest_products(
    start: fx.Node, neighbours: Callable[[fx.Node], Iterable[fx.Node]]
) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each after the node that leads to it, by way of tensors about as large as the first: a sink adds a key."""
    pending, seen, least = [start], {start}, _count(start) / 2
    for node in pending:
        for other in (other for other in neighbours(node) if other not in seen):
            seen.add(other)
            if other.target in _PRODUCTS:
                yield node, other
            elif _count(other) >= least:
                pending.append(other)


def _is_half(node: fx.Node) -> bool:
    return isinstance(example := node.meta.get("val"), Tensor) and example.dtype in (torch.bfloat16, torch.float16)


def _count(node: fx.Node) -> int:
    return math.prod(map(_hint, example.shape)) if isinstance(example := node.meta.get("val"), Tensor) else 0


def _hint(size: Any) -> int:
    """0 for a size that depends on values."""
    return size if isinstance(size, int) else size.node.hint or 0
