"""Imports a functional ATen graph as a `cudnn.graph`. A node that no rule translates exactly becomes a `cudnn.aten`."""

import json
import operator
import os
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.errors import InvalidError, UnsupportedError, describe_location
from ...dialects.sizes import Expr, Size
from ...dialects.tensor import (
    SizeType,
    Tensor,
    TensorType,
    may_overlap,
    packed_strides,
    axis_order,
    same_layout,
    tensor_of,
)
from . import rules_math, rules_networks, rules_shapes
from .rules import RULES, Site, Untranslated, dtype_of
from .symbols import Symbols

assert rules_math and rules_networks and rules_shapes, "importing them fills RULES"

aten = torch.ops.aten
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_WITHOUT_EFFECT = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Imported:
    module: ModuleOp
    device: torch.device
    placeholders: int
    constants: list[torch.Tensor]
    """Arguments that follow the graph's placeholders."""
    results: list[Any]
    """For each of the graph's outputs, "value" or {"constant": c}."""
    cpu_scalars: bool
    """Whether some arguments are CPU scalars among GPU tensors."""


def is_users(path: str) -> bool:
    return not path.startswith((*torch.__path__, os.path.dirname(__file__), "<eval_with_key>"))


def location_of(node: fx.Node) -> NameLoc:
    """The innermost frame that is neither PyTorch's nor ours."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if is_users(frame[0])] or frames
    line = FileLineColLoc(StringAttr(own[-1][0]), IntAttr(int(own[-1][1])), IntAttr(0)) if own else NoneAttr()
    return NameLoc(StringAttr(node.name), line)


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def import_graph(source: fx.GraphModule) -> Imported:
    return _Importer(source).run()


class _Importer:
    def __init__(self, source: fx.GraphModule) -> None:
        self.source, self.block, self.symbols = source, Block(), Symbols()
        self.builder = GraphBuilder(self.block)
        self.values: dict[fx.Node, Any] = {}
        self.constants: list[torch.Tensor] = []
        self.owners: dict[StorageWeakRef, tuple[SSAValue, torch.Tensor]] = {}
        """The first value that lives in each of eager's allocations."""
        self.writes: dict[SSAValue, SSAValue] = {}
        tensors = [
            v for node in source.graph.nodes for v in tree_leaves(node.meta.get("val")) if isinstance(v, torch.Tensor)
        ]
        devices = list(dict.fromkeys(tensor.device for tensor in tensors if tensor.device.type != "cpu"))
        self.device = devices[0] if devices else torch.device("cpu")
        self.cpu_scalars = False

    def run(self) -> Imported:
        results: list[Any] = []
        for node in self.source.graph.nodes:
            self.builder.location = location_of(node)
            try:
                if node.op == "output":
                    results = self._return(tree_leaves(node.args[0], is_leaf=lambda leaf: leaf is None))
                else:
                    self.values[node] = self._node(node)
                    self._note_storage(self.values[node], node.meta.get("val"))
            except UnsupportedError as error:
                raise UnsupportedError(f"{describe_location(self.builder.location)}: {error}") from None
        graph = cudnn.GraphOp.make((), (), [self.block], symbol="main")
        graph.symbols = list(self.symbols.found.values())
        if unread := [symbol for symbol in graph.symbols if symbol.name not in graph.symbol_sources()]:
            raise UnsupportedError(f"no input has a size from which {unread[0]} can be read")
        return Imported(
            ModuleOp([graph]),
            self.device,
            len(self.block.args) - len(self.constants),
            self.constants,
            results,
            self.cpu_scalars,
        )

    def _note_storage(self, value: Any, example: Any) -> None:
        if isinstance(example, torch.Tensor) and isinstance(value, SSAValue):
            self.owners.setdefault(_storage(example), (value, example))
        elif isinstance(example, list | tuple) and isinstance(value, list | tuple):
            for pair in zip(value, example, strict=False):
                self._note_storage(*pair)

    def _tensor(self, example: torch.Tensor, strides: bool = False) -> Tensor:
        if example.layout != torch.strided or example.is_nested:
            raise UnsupportedError(f"takes dense tensors, not {example.layout} ones")
        if example.device != self.device and (example.dim() or example.device.type != "cpu"):
            raise UnsupportedError(f"the graph works on both {self.device} and {example.device}")
        layout = self.symbols.sizes(example.stride()) if strides else None
        return Tensor(self.symbols.sizes(example.shape), dtype_of(example.dtype), layout)

    def _argument(self, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            if example.is_neg() or example.is_conj():
                raise UnsupportedError("takes no lazily negated or conjugated input")
            self.cpu_scalars |= example.device != self.device
            return self.block.insert_arg(TensorType(self._tensor(example, strides=True)), len(self.block.args))
        if not isinstance(example, int | torch.SymInt):
            raise UnsupportedError(f"takes tensors and integers, not {type(example).__name__}")
        size = self.symbols.size(example)
        self.block.insert_arg(SizeType(size), len(self.block.args))
        return size

    def _node(self, node: fx.Node) -> Any:
        example = node.meta.get("val")
        if node.op == "placeholder":
            return self._argument(example)
        if node.op == "get_attr":
            return self._constant(operator.attrgetter(str(node.target))(self.source))
        if node.target is operator.getitem:
            return self.values[node.all_input_nodes[0]][node.args[1]]
        if isinstance(example, (*_SYMBOLIC, int, float)) and not isinstance(example, torch.Tensor):
            return self._number(example)
        if node.target in _WITHOUT_EFFECT:
            return None
        if not isinstance(node.target, torch._ops.OpOverload):
            raise UnsupportedError(f"cannot import {node.target}, which is no ATen operator")
        arguments, named = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        if node.target is aten._assert_scalar.default and arguments[0] is True:
            return None
        if node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder":
            self.writes[arguments[0]] = rules_shapes.copy(Site(self.builder, node, self._tensor), *arguments[:2])
            return self.writes[arguments[0]]
        try:
            return self._translate(node, arguments, named)
        except (Untranslated, InvalidError) as error:
            reason = error.rule if isinstance(error, InvalidError) else str(error)
        return self._opaque(node, node.target, arguments, named, reason)

    def _number(self, example: Any) -> Any:
        """One that cannot be expressed stops the import only if it is used."""
        try:
            if isinstance(example, torch.SymInt):
                return self.symbols.size(example)
            if isinstance(example, _SYMBOLIC) and example.node.expr.free_symbols:
                raise UnsupportedError(f"the value {example} is known only at run time")
        except UnsupportedError as error:
            return error
        return example.node.pytype(example.node.expr) if isinstance(example, _SYMBOLIC) else example

    def _constant(self, value: Any) -> SSAValue:
        if not isinstance(value, torch.Tensor):
            raise UnsupportedError("cannot import control flow or other subgraphs")
        with torch._subclasses.fake_tensor.unset_fake_temporarily():  # pyright: ignore[reportAttributeAccessIssue]
            real = getattr(value, "constant", None) if torch._subclasses.fake_tensor.is_fake(value) else value  # pyright: ignore[reportAttributeAccessIssue]
            if real is None:
                raise UnsupportedError("a constant of the graph has no values")
            if real.numel() == 1 and dtype_of(real.dtype).kind != "opaque":
                return self.builder.constant(real.item(), dtype_of(real.dtype), real.shape)
        self.constants.append(real)
        return self.block.insert_arg(
            TensorType(Tensor(tuple(real.shape), dtype_of(real.dtype), real.stride())), len(self.block.args)
        )

    def _translate(self, node: fx.Node, arguments: Any, named: Any) -> Any:
        for leaf in tree_leaves((arguments, named)):
            if isinstance(leaf, UnsupportedError):
                raise leaf
        rule = RULES.get(node.target) or RULES.get(getattr(node.target, "overloadpacket", None))
        if rule is None:
            raise Untranslated("it has no graph form yet")
        site = Site(self.builder, node, self._tensor)
        outcome = site.apply(rule, arguments, named)
        for position, (value, example) in enumerate(
            zip(tree_leaves([outcome]), tree_leaves([node.meta["val"]]), strict=True)
        ):
            if site.uses(position) and (value is None or tensor_of(value).with_strides(None) != self._tensor(example)):
                raise Untranslated("this form of it has no graph form yet")
        return outcome

    def _opaque(self, node: fx.Node, target: Any, arguments: Any, named: Any, reason: str) -> Any:
        if target._schema.is_mutable or target in (aten.as_strided.default, aten.as_strided_scatter.default):
            raise UnsupportedError(f"cannot import {target}, which works on memory rather than on values")
        examples = {
            self.values[source]: source.meta.get("val")
            for source in node.all_input_nodes
            if isinstance(self.values[source], SSAValue)
        }
        operands: list[SSAValue] = []
        sizes: list[Size] = []

        def encode(value: Any) -> Any:
            if isinstance(value, SSAValue | Expr):
                held, key = (operands, "value") if isinstance(value, SSAValue) else (sizes, "size")
                held += [] if value in held else [value]  # pyright: ignore[reportArgumentType]
                return {key: held.index(value)}  # pyright: ignore[reportArgumentType]
            if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
                return {type(value).__name__: str(value).removeprefix("torch.")}
            if isinstance(value, complex):
                return {"complex": [value.real, value.imag]}
            if isinstance(value, torch.device):
                return {"device": None}
            raise UnsupportedError(f"cannot pass a {type(value).__name__} to {target}")

        encoded = json.dumps([arguments, named], default=encode)
        outputs = node.meta.get("val")
        leaves = tree_leaves([outputs], is_leaf=lambda leaf: leaf is None)
        kept = [
            position
            for position, leaf in enumerate(leaves)
            if isinstance(leaf, torch.Tensor) and Site(self.builder, node, self._tensor).uses(position)
        ]
        op = cudnn.AtenOp.make(
            operands,
            [TensorType(self._tensor(leaves[position])) for position in kept],
            target=str(target),
            arguments=encoded,
            picks=tuple(kept),
            sizes=tuple(sizes),
            layouts=tuple(self._eager_layout(examples[operand]) for operand in operands),
            effects=torch.Tag.nondeterministic_seeded in target.tags or outputs is None,
            reason=reason,
        )
        picked = dict(zip(kept, self.builder.insert(op).results, strict=True))
        if isinstance(outputs, list | tuple):
            if len(leaves) != len(outputs):
                raise UnsupportedError(f"cannot import {target}, which returns nested lists")
            return [
                picked.get(position, leaf if isinstance(leaf, int | None) else None)
                for position, leaf in enumerate(leaves)
            ]
        return picked.get(0)

    def _eager_layout(self, example: Any) -> tuple[Size, ...] | None:
        """Some operators take only the strides that eager would give them."""
        if not isinstance(example, torch.Tensor):
            return None
        tensor = self._tensor(example, strides=True)
        return None if tensor.numel == 0 or may_overlap(tensor.shape, tensor.layout) else tensor.layout

    def _return(self, outputs: list[Any]) -> list[Any]:
        for argument, value in self.writes.items():
            self.builder.insert(cudnn.WriteOp.make([argument, value]))
        nodes = [
            node
            for node in dict.fromkeys(outputs)
            if isinstance(node, fx.Node) and isinstance(self.values[node], SSAValue)
        ]
        sharers: dict[StorageWeakRef, list[fx.Node]] = {}
        for node in nodes:
            sharers.setdefault(_storage(node.meta["val"]), []).append(node)
        tensors = {
            node: value for storage, group in sharers.items() for node, value in self._outputs(storage, group).items()
        }
        returned: list[SSAValue] = []
        results: list[Any] = []
        for output in outputs:
            value = self.values[output] if isinstance(output, fx.Node) else output
            if isinstance(value, UnsupportedError):
                raise value
            results.append("value" if isinstance(value, SSAValue | Expr) else {"constant": value})
            if isinstance(value, SSAValue | Expr):
                returned.append(
                    tensors[output]
                    if isinstance(value, SSAValue)
                    else self.builder.insert(cudnn.SizeOp.make((), [SizeType(value)])).result
                )
        self.builder.insert(cudnn.ReturnOp.make(returned))
        return results

    def _outputs(self, storage: StorageWeakRef, nodes: list[fx.Node]) -> dict[fx.Node, SSAValue]:
        """Outputs that share memory in eager, with each other or with an input, do so here too."""
        base, base_example = self.owners[storage]
        first, is_input = (
            self._tensor(nodes[0].meta["val"], strides=True),
            any(base is argument for argument in self.block.args),
        )
        is_input = is_input and any(
            self.values.get(node) is base and _storage(node.meta["val"]) == storage
            for node in self.source.graph.find_nodes(op="placeholder")
        )
        if any(node.meta["val"].device != self.device for node in nodes):
            raise UnsupportedError(f"the graph works on {self.device} and returns a tensor on the CPU")
        dense = first.numel == 0 or same_layout(
            first.shape, first.layout, packed_strides(first.shape, axis_order(first.layout))
        )
        if not is_input and len(nodes) == 1 and dense:
            return {
                nodes[0]: self.builder.insert(cudnn.OutputOp.make([self.values[nodes[0]]], [TensorType(first)])).result
            }
        if not is_input:
            base = self.builder.insert(
                cudnn.OutputOp.make([base], [TensorType(self._tensor(base_example, strides=True))])
            ).result
        aliases: dict[fx.Node, SSAValue] = {}
        for node in nodes:
            example = node.meta["val"]
            if example.dtype != base_example.dtype:
                raise UnsupportedError(
                    "cannot return a view with another dtype than the tensor that it shares memory with"
                )
            offset = self.symbols.size(example.storage_offset() - base_example.storage_offset())
            aliases[node] = self.builder.insert(
                cudnn.AliasOp.make([base], [TensorType(self._tensor(example, strides=True))], offset=offset)
            ).result
        return aliases
