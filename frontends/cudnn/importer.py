"""Turns a description into a `cudnn.graph`. Shapes, strides and every rule of an op come from the IR."""

from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ...dialects import cudnn, legality
from ...dialects.errors import CompileError, InvalidError, UnsupportedError
from . import rules_attention, rules_block_scales, rules_norms, rules_pointwise, rules_products, rules_shapes
from .description import Description, Node, Tensor
from .scopes import Scope

_RULE_MODULES = (rules_attention, rules_block_scales, rules_norms, rules_pointwise, rules_products, rules_shapes)
"""Importing them fills `sites.RULES`."""


@dataclass(frozen=True)
class Imported:
    module: ModuleOp
    arguments: list[Tensor]
    results: list[Tensor]
    """Each in the order of their uids."""


def _tensors_read(node: Node) -> list[Tensor]:
    inner_nodes = [each for modifier in node.modifiers.values() for each in modifier.nodes]
    inputs = [tensor for each in (node, *inner_nodes) for tensor in each.inputs.values()]
    offsets = (tensor.ragged_offset for tensor in (*node.inputs.values(), *node.outputs.values()))
    return [*inputs, *filter(None, offsets)]


def _in_running_order(nodes: list[Node]) -> list[Node]:
    writers: dict[Tensor, Node] = {}
    for node in nodes:
        for port, tensor in node.outputs.items():
            if other := writers.get(tensor):
                raise InvalidError(
                    f"{node.name}: the output '{port}' is {tensor.name!r}, which {other.name} writes too"
                )
            writers[tensor] = node
    needs = {node: [writers[tensor] for tensor in _tensors_read(node) if tensor in writers] for node in nodes}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        names = ", ".join(node.name for node in error.args[1][1:])
        raise InvalidError(f"these nodes need each other's outputs: {names}") from None


def import_graph(description: Description) -> Imported:
    """Also leaves what it inferred in the description, as far as it got."""
    description.known = {}
    scope = Scope(description, Block(), description.known)
    written = {tensor for node in description.all_nodes() for tensor in node.outputs.values()}
    first_readers = {tensor: node for node in reversed(description.nodes) for tensor in _tensors_read(node)}
    inputs = sorted((tensor for tensor in first_readers.keys() - written if not tensor.is_virtual), key=Tensor.get_uid)
    for tensor in inputs:
        scope.add_argument(tensor, first_readers[tensor])
    scope.add_nodes(_in_running_order(description.nodes))

    results = sorted((tensor for tensor in written if not tensor.is_virtual), key=Tensor.get_uid)
    if not results:
        raise InvalidError("the graph has no output; call set_output(True) on a result")
    for tensor in results:
        if tensor not in scope.values:
            raise UnsupportedError(f"{tensor.name!r} is inside a score modifier, and cannot be an output")
    scope.block.add_op(cudnn.ReturnOp.make([scope.values[tensor] for tensor in results]))

    arguments = [tensor for tensor in inputs if tensor in scope.values]
    by_value = tuple(position for position, tensor in enumerate(arguments) if tensor in scope.on_host)
    module = ModuleOp(
        [cudnn.GraphOp.make((), (), [scope.block], symbol="main", convention="frontend", by_value=by_value)]
    )
    legality.verify(module)
    return Imported(module, arguments, results)


def infer_what_is_known(description: Description) -> None:
    """For a getter that is called while the graph is still being built."""
    with suppress(CompileError):
        import_graph(description)
