"""Imports a node as a `cudnn.aten`, which PyTorch itself runs."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves
from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.errors import UnsupportedError
from ...dialects.sizes import Expr, Size, Sizes
from ...dialects.tensor import TensorType, may_overlap
from .rules import Site

aten = torch.ops.aten


def call_aten(site: Site, target: OpOverload, values: Mapping[fx.Node, Any], reason: str) -> Any:
    """`values` has what the node's arguments were imported as."""
    if target._schema.is_mutable or target in (aten.as_strided.default, aten.as_strided_scatter.default):
        raise UnsupportedError(f"cannot import {target}, which works on memory rather than on values")
    operands: list[fx.Node] = []
    sizes: list[Size] = []

    def encode(argument: Any) -> Any:
        match argument:
            case fx.Node() if isinstance(values[argument], SSAValue):
                return {"value": _position(operands, argument)}
            case fx.Node():
                return values[argument]
            case Expr():
                return {"size": _position(sizes, argument)}
            case torch.dtype() | torch.layout() | torch.memory_format():
                return {type(argument).__name__: str(argument).removeprefix("torch.")}
            case complex():
                return {"complex": [argument.real, argument.imag]}
            case torch.device():
                return {"device": None}
            case _:
                raise UnsupportedError(f"cannot pass a {type(argument).__name__} to {target}")

    encoded = json.dumps([site.node.args, site.node.kwargs], default=encode)
    outputs = site.node.meta.get("val")
    leaves = tree_leaves([outputs], is_leaf=lambda leaf: leaf is None)
    kept = [position for position, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and site.uses(position)]
    op = cudnn.AtenOp.make(
        [values[operand] for operand in operands],
        [TensorType(site.describe(leaves[position], False)) for position in kept],
        target=str(target),
        arguments=encoded,
        picks=tuple(kept),
        sizes=tuple(sizes),
        layouts=tuple(_eager_layout(site, operand.meta.get("val")) for operand in operands),
        effects=torch.Tag.nondeterministic_seeded in target.tags or outputs is None,
        reason=reason,
    )
    picked = dict(zip(kept, site.b.insert(op).results, strict=True))
    if not isinstance(outputs, list | tuple):
        return picked.get(0)
    if len(leaves) != len(outputs):
        raise UnsupportedError(f"cannot import {target}, which returns nested lists")
    return [picked.get(position, leaf if isinstance(leaf, int) else None) for position, leaf in enumerate(leaves)]


def _position(held: list[Any], item: Any) -> int:
    if item not in held:
        held.append(item)
    return held.index(item)


def _eager_layout(site: Site, example: Any) -> Sizes | None:
    """Some operators take only the strides that eager would give them."""
    if not isinstance(example, torch.Tensor):
        return None
    tensor = site.describe(example, True)
    return None if tensor.numel == 0 or may_overlap(tensor.shape, tensor.layout) else tensor.layout
