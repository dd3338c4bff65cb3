"""Gives a graph's outputs eager's strides. Those that share memory, with each other or with an input, still do."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.errors import UnsupportedError
from ...dialects.tensor import Tensor, TensorType, axis_order, packed_strides, same_layout
from .rules import Site
from .symbols import Symbols


def place_outputs(
    site: Site, nodes: Sequence[fx.Node], values: Mapping[fx.Node, Any], symbols: Symbols
) -> dict[fx.Node, SSAValue]:
    """What to return for each of these distinct nodes."""

    def described(node: fx.Node) -> Tensor:
        return site.describe(node.meta["val"], True)

    def fresh(node: fx.Node) -> SSAValue:
        return site.b.insert(cudnn.OutputOp.make([values[node]], [TensorType(described(node))])).result

    def alias(node: fx.Node, owner: fx.Node, memory: SSAValue) -> SSAValue:
        view, whole = node.meta["val"], owner.meta["val"]
        if view.dtype != whole.dtype:
            raise UnsupportedError("cannot return a view with another dtype than the tensor that it shares memory with")
        offset = symbols.size(view.storage_offset() - whole.storage_offset())
        return site.b.insert(cudnn.AliasOp.make([memory], [TensorType(described(node))], offset=offset)).result

    sharers: dict[fx.Node, list[fx.Node]] = {}
    for node in nodes:
        if node.meta["val"].is_conj() or node.meta["val"].is_neg():
            raise UnsupportedError("cannot return a lazily negated or conjugated tensor")
        sharers.setdefault(_owner(node), []).append(node)
    placed: dict[fx.Node, SSAValue] = {}
    for owner, group in sharers.items():
        is_input = owner.op == "placeholder"
        if not is_input and len(group) == 1 and _is_dense(described(group[0])):
            placed[group[0]] = fresh(group[0])
        else:
            memory = values[owner] if is_input else fresh(owner)
            placed |= {node: alias(node, owner, memory) for node in group}
    return placed


def _is_dense(tensor: Tensor) -> bool:
    packed = packed_strides(tensor.shape, axis_order(tensor.layout))
    return tensor.numel == 0 or same_layout(tensor.shape, tensor.layout, packed)


def _storage(node: fx.Node) -> int | None:
    example = node.meta.get("val")
    return StorageWeakRef(example.untyped_storage()).cdata if isinstance(example, torch.Tensor) else None


def _owner(node: fx.Node) -> fx.Node:
    """The node that this one is a view of. The storage cannot tell: inputs that share one now need not next time."""
    storage = _storage(node)
    while True:
        maker = node.all_input_nodes[0] if node.target is operator.getitem else node
        source = next((source for source in maker.all_input_nodes if _storage(source) == storage), None)
        if source is None:
            return node
        node = source
