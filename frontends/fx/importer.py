"""Imports a functional ATen graph as a `cudnn.graph`. A node that no rule translates exactly becomes a `cudnn.aten`."""

import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import is_fake, unset_fake_temporarily
from torch.utils._pytree import tree_leaves
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.errors import InvalidError, UnsupportedError, describe_location
from ...dialects.op import Op
from ...dialects.sizes import Expr, at_least
from ...dialects.tensor import SizeType, Tensor, TensorType, tensor_of
from . import flex, rules_experts, rules_float8, rules_math, rules_networks, rules_ordering, rules_shapes
from .flex_blocks import RedundantTables
from .opaque import call_aten
from .outputs import place_outputs
from .rules import RULES, Site, Untranslated, dtype_of, need
from .symbols import Symbols

assert all((rules_experts, rules_float8, rules_math, rules_networks, rules_ordering, rules_shapes)), "they fill RULES"

aten = torch.ops.aten
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_WITHOUT_EFFECT = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_TAKE_RUN_TIME_FLOATS = (aten.add, aten.sub, aten.mul, aten.div, aten.scalar_tensor, aten.full, aten.new_full)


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
    ignored: RedundantTables
    in_general: Callable[[], "Imported"] | None
    """If it ignores any arguments, imports the graph again for the calls that pass others."""


def is_users(path: str) -> bool:
    return not path.startswith((*torch.__path__, os.path.dirname(__file__), "<eval_with_key>"))


def location_of(node: fx.Node) -> NameLoc:
    """The innermost frame that is neither PyTorch's nor ours."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if is_users(frame[0])] or frames
    line = FileLineColLoc(StringAttr(own[-1][0]), IntAttr(int(own[-1][1])), IntAttr(0)) if own else NoneAttr()
    return NameLoc(StringAttr(node.name), line)


def import_graph(source: fx.GraphModule, env: Any = None, examples: Mapping[int, Any] | None = None) -> Imported:
    """`env` is a shape environment whose guards no caller will check, so that the graph must.

    `examples` has real arguments by position, in which `flex_attention` looks for tables that it can ignore.
    """
    return _Importer(source, RedundantTables(dict(examples or {}))).run(env)


class _Importer:
    def __init__(self, source: fx.GraphModule, redundant: RedundantTables) -> None:
        self.source, self.block, self.symbols = source, Block(), Symbols()
        self.builder, self.redundant = GraphBuilder(self.block), redundant
        flex_nodes = source.graph.find_nodes(op="call_function", target=flex.FLEX)
        self.flex_graphs = {node: flex.trace(node, redundant) for node in flex_nodes}
        self.values: dict[fx.Node, Any] = {}
        self.constants: list[torch.Tensor] = []
        self.writes: dict[SSAValue, SSAValue] = {}
        tensors = [
            v for node in source.graph.nodes for v in tree_leaves(node.meta.get("val")) if isinstance(v, torch.Tensor)
        ]
        devices = list(dict.fromkeys(tensor.device for tensor in tensors if tensor.device.type != "cpu"))
        self.device = devices[0] if devices else torch.device("cpu")
        self.cpu_scalars = False

    def run(self, env: Any) -> Imported:
        results: list[Any] = []
        for node in self.source.graph.nodes:
            self.builder.location = location_of(node)
            try:
                if node.op == "output":
                    results = self._return(node)
                else:
                    self.values[node] = self._node(node)
            except UnsupportedError as error:
                raise UnsupportedError(f"{describe_location(self.builder.location)}: {error}") from None
        margins = dict.fromkeys(
            self.symbols.margin(env.replace(guard.expr), env) for guard in (env.guards if env else ())
        )
        assumes = tuple(margin for margin in margins if not at_least(margin, 0))
        graph = cudnn.GraphOp.make((), (), [self.block], symbol="main", assumes=assumes)
        graph.symbols = list(self.symbols.found.values())
        if unread := [symbol for symbol in graph.symbols if symbol.name not in graph.symbol_sources()]:
            raise UnsupportedError(f"no input has a size from which {unread[0]} can be read")
        self.redundant.examples.clear()
        return Imported(
            ModuleOp([graph]),
            self.device,
            len(self.block.args) - len(self.constants),
            self.constants,
            results,
            self.cpu_scalars,
            self.redundant,
            partial(import_graph, self.source, env) if self.redundant else None,
        )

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
            held = operator.attrgetter(str(node.target))(node.graph.owning_module)
            is_mod = isinstance(held, fx.GraphModule) and all(user.target is flex.FLEX for user in node.users)
            return None if is_mod else self._constant(held)
        if node.target is flex.FLEX:
            return flex.translate(Site(self.builder, node, self._tensor), self._inline(*self.flex_graphs[node]))
        if node.target is operator.getitem:
            return self.values[node.all_input_nodes[0]][node.args[1]]
        if isinstance(example, (*_SYMBOLIC, int, float)):
            return self._number(example)
        if node.target in _WITHOUT_EFFECT:
            return None
        if not isinstance(node.target, OpOverload):
            raise UnsupportedError(f"cannot import {node.target}, which is no ATen operator")
        sources = [self.values[source] for source in node.all_input_nodes]
        if node.target is aten._assert_scalar.default and (sources or node.args)[0] is True:
            return None
        if node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder":
            self.writes[sources[0]] = self._call(node, aten.copy.default)
            return self.writes[sources[0]]
        return self._call(node, node.target)

    def _inline(self, module: fx.GraphModule, sources: Sequence[fx.Node]) -> list[Any]:
        given, end = iter(sources), module.graph.output_node()
        for node in takewhile(lambda node: node is not end, module.graph.nodes):
            self.values[node] = self.values[next(given)] if node.op == "placeholder" else self._node(node)
        return list(fx.map_arg(end.args[0], self.values.__getitem__))  # pyright: ignore[reportArgumentType]

    def _call(self, node: fx.Node, target: OpOverload) -> Any:
        site, last = Site(self.builder, node, self._tensor), self.block.last_op
        values = {source: self._operand(source, site, target) for source in node.all_input_nodes}
        try:
            outcome = self._translate(site, target, values)
            for op in self._built_after(last):
                op.check()  # a rule may declare a dtype that its op cannot give
                is_exact = isinstance(op, cudnn.ViewOp) or target.overloadpacket in rules_float8.MAKE_FLOAT8
                narrows = any(tensor_of(value).dtype.is_float8 for value in op.results)
                need(is_exact or not narrows, "PyTorch's 8-bit floats overflow in their own way")
            return outcome
        except (Untranslated, InvalidError) as error:
            reason = error.rule if isinstance(error, InvalidError) else str(error)
        for op in self._built_after(last):
            self.block.erase_op(op)
        return call_aten(site, target, {source: self._known(source) for source in node.all_input_nodes}, reason)

    def _built_after(self, last: Operation | None) -> list[Op]:
        """Newest first."""
        return [op for op in takewhile(lambda op: op is not last, reversed(self.block.ops)) if isinstance(op, Op)]

    def _known(self, node: fx.Node) -> Any:
        if isinstance(value := self.values[node], UnsupportedError):
            raise value
        return value

    def _operand(self, source: fx.Node, site: Site, target: OpOverload) -> Any:
        """A float that is made from sizes is computed in the graph, for the rules that take a tensor for a number."""
        example = source.meta.get("val")
        at_run_time = isinstance(example, torch.SymFloat) and isinstance(self.values[source], UnsupportedError)
        if at_run_time and target.overloadpacket in _TAKE_RUN_TIME_FLOATS and site.out.dtype.kind == "float":
            return self.symbols.real(source.meta["val"], self.builder)
        return self._known(source)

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
        with unset_fake_temporarily():
            real = getattr(value, "constant", None) if is_fake(value) else value
            if real is None:
                raise UnsupportedError("a constant of the graph has no values")
            if real.numel() == 1 and dtype_of(real.dtype).kind != "opaque":
                return self.builder.constant(real.item(), dtype_of(real.dtype), real.shape)
        self.constants.append(real)
        return self.block.insert_arg(
            TensorType(Tensor(tuple(real.shape), dtype_of(real.dtype), real.stride())), len(self.block.args)
        )

    def _translate(self, site: Site, target: OpOverload, values: dict[fx.Node, Any]) -> Any:
        rule = RULES.get(target) or RULES.get(target.overloadpacket)
        if rule is None:
            raise Untranslated("it has no graph form yet")
        outcome = site.apply(rule, *fx.map_arg((site.node.args, site.node.kwargs), values.__getitem__))
        pairs = zip(tree_leaves([outcome]), tree_leaves([site.node.meta["val"]]), strict=True)
        for position, (value, example) in enumerate(pairs):
            if site.uses(position) and (value is None or tensor_of(value).with_strides(None) != self._tensor(example)):
                raise Untranslated("this form of it has no graph form yet")
        return outcome

    def _return(self, end: fx.Node) -> list[Any]:
        for argument, value in self.writes.items():
            self.builder.insert(cudnn.WriteOp.make([argument, value]))
        nodes = [node for node in end.all_input_nodes if isinstance(self._known(node), SSAValue)]
        if any(node.meta["val"].device != self.device for node in nodes):
            raise UnsupportedError(f"the graph works on {self.device} and returns a tensor on the CPU")
        values = self.values | place_outputs(Site(self.builder, end, self._tensor), nodes, self.values, self.symbols)
        returned: list[SSAValue] = []
        results: list[Any] = []
        for output in tree_leaves(end.args[0], is_leaf=lambda leaf: leaf is None):
            value = values[output] if isinstance(output, fx.Node) else output
            if isinstance(value, Expr):
                value = self.builder.insert(cudnn.SizeOp.make((), [SizeType(value)])).result
            if isinstance(value, SSAValue):
                returned.append(value)
            results.append("value" if isinstance(value, SSAValue) else {"constant": value})
        self.builder.insert(cudnn.ReturnOp.make(returned))
        return results
