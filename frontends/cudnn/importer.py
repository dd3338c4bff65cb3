"""Turns a description into a `cudnn.graph`. Shapes, strides and every rule of an op come from the IR."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile

from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cudnn, legality
from ...dialects.cudnn.base import check_type
from ...dialects.dtypes import I32, I64, DType
from ...dialects.errors import CompileError, InvalidError, UnsupportedError
from ...dialects.sizes import Sizes, hint
from ...dialects.tensor import Declared, TensorType, may_overlap, packed_strides, tensor_of
from ...dialects.tensor import Tensor as Typed
from ...passes.inference import infer_results
from ...passes.rewriting import retype
from . import encodings, enums, rules_attention, rules_norms, rules_pointwise, rules_products, rules_shapes
from .data_types import DTYPES, FRONTEND_TYPES
from .description import Description, Inferred, Node, Tensor
from .sites import RULES, Site

_RULE_MODULES = (encodings, rules_attention, rules_norms, rules_pointwise, rules_products, rules_shapes)
"""Importing them fills `RULES`."""


@dataclass(frozen=True)
class Imported:
    module: ModuleOp
    arguments: list[Tensor]
    results: list[Tensor]
    """Each in the order of their uids."""


class Scope:
    """The tensors of a graph or of a modifier, and their values."""

    def __init__(
        self, description: Description, block: Block, known: dict[Tensor, Inferred], is_modifier: bool = False
    ) -> None:
        self.description, self.block, self.known, self.is_modifier = description, block, known, is_modifier
        self.values: dict[Tensor, SSAValue] = {}
        self.on_host: set[Tensor] = set()

    def type_of(self, tensor: Tensor) -> enums.data_type | None:
        graph = self.description
        return tensor.declared_type or (graph.intermediate_data_type if tensor.is_virtual else graph.io_data_type)

    def is_encoded(self, tensor: Tensor) -> bool:
        """Whether its value is bytes that `encodings` reads."""
        reordered = tensor.reordering_type is not enums.tensor_reordering.NONE
        return reordered or self.type_of(tensor) not in (None, *DTYPES)

    def add_argument(self, tensor: Tensor) -> None:
        dtype, dim = self.type_of(tensor), tuple(tensor.declared_dim)
        if not dim or dtype is None or len(tensor.declared_stride) not in (0, len(dim)):
            raise InvalidError(
                f"the input {tensor.name!r} needs dims, as many strides, and a data type or the graph's io_data_type"
            )
        strides = tuple(tensor.declared_stride) or packed_strides(dim)
        self.known[tensor] = Inferred(list(dim), [*map(hint, strides)], dtype)
        if not _is_constant(tensor):
            stored = (
                encodings.storage(tensor, dtype, dim, strides)
                if self.is_encoded(tensor)
                else Typed(dim, DTYPES[dtype], strides)
            )
            self.values[tensor] = self.block.insert_arg(TensorType(stored), len(self.block.args))
            self.values[tensor].name_hint = tensor.name if tensor.name.isascii() and tensor.name.isalpha() else None
            self.on_host.update([tensor] if tensor.is_pass_by_value else [])

    def shape_of(self, tensor: Tensor, site: Site) -> Sizes:
        return tuple(self.known[tensor].dim) if tensor in self.known else self._unwritten(tensor, site)

    def _unwritten(self, tensor: Tensor, site: Site) -> Sizes:
        site.invalid(f"the input {tensor.name!r} is virtual, and no node before this one writes it")

    def value(self, tensor: Tensor, rank: int, site: Site) -> SSAValue:
        ones = (1,) * (rank or len(self.shape_of(tensor, site)))
        if _is_constant(tensor):
            assert tensor.pass_by_value is not None
            return site.b.constant(
                tensor.pass_by_value, DTYPES[self.known[tensor].data_type or enums.data_type.FLOAT], ones
            )
        if tensor in self.on_host:
            return site.b.op(cudnn.ByValueOp, self.values[tensor], shape=ones)
        if tensor not in self.values:
            self._unwritten(tensor, site)
        value = self.values[tensor]
        return site.b.reshape(value, ones) if tensor_of(value).numel == 1 else site.b.with_rank(value, rank)

    def add_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            site, last = Site(node, self), self.block.last_op
            site.b.location = NameLoc(StringAttr(node.name), NoneAttr())
            if node.tag not in RULES or (self.is_modifier and node.tag != "POINTWISE"):
                site.unsupported(
                    "a score modifier holds pointwise nodes only"
                    if node.tag in RULES
                    else "there is no such operation here"
                )
            results = RULES[node.tag](site)
            self._finish_node(
                site, results if isinstance(results, Mapping) else dict.fromkeys(list(node.outputs)[:1], results), last
            )

    def _ops_after(self, last: Operation | None) -> list[Operation]:
        return [*takewhile(lambda op: op is not last, reversed(self.block.ops))][::-1]

    def _finish_node(self, site: Site, results: Mapping[str, SSAValue], last: Operation | None) -> None:
        node = site.node
        for port in site.unread:
            site.unsupported(f"cannot take the input '{port}'")
        for port, tensor in (*node.inputs.items(), *node.outputs.items()):
            if tensor.ragged_offset and (tensor not in site.ragged or tensor.is_virtual):
                site.unsupported(f"'{port}' cannot be ragged; only attention's own tensors in memory can")
        fresh = {result for op in self._ops_after(last) for result in op.results}
        places: dict[Tensor, tuple[Operation, int]] = {}
        for port, tensor in node.outputs.items():
            value = results.get(port) or site.unsupported(f"cannot give the output '{port}' from these inputs")
            value = self._as_declared(site, port, value if value in fresh else _copy(site, value, None))
            fresh.discard(results[port])
            assert isinstance(value.owner, Operation)
            places[tensor] = value.owner, value.owner.results.index(value)
        for op in self._ops_after(last):
            assert isinstance(op, cudnn.TensorOp)
            infer_results(op, "eager" if self.is_modifier else "frontend")
        for tensor, (op, position) in places.items():
            typed = tensor_of(value := op.results[position])
            self.values[tensor] = value
            if not self.is_encoded(tensor):
                same = tensor.declared_type or next(
                    (own for own in (self.type_of(tensor),) if DTYPES.get(own) == typed.dtype), None
                )  # pyright: ignore[reportArgumentType]
                strides = typed.strides or packed_strides(typed.shape)
                self.known[tensor] = Inferred(
                    [*map(hint, typed.shape)], [*map(hint, strides)], same or FRONTEND_TYPES.get(typed.dtype)
                )

    def _as_declared(self, site: Site, port: str, value: SSAValue) -> SSAValue:
        tensor, op = site.node.outputs[port], value.owner
        assert isinstance(op, cudnn.TensorOp)
        if self.is_encoded(tensor):
            return (
                value
                if tensor in self.known
                else site.unsupported(f"'{port}' is packed or reordered, and only block_scale_quantize gives that")
            )
        position, dim, stride = op.results.index(value), tuple(tensor.declared_dim), tuple(tensor.declared_stride)
        op.check_declaration(position, Declared(dim or None, None, stride or None))
        if dim and dim != tensor_of(value).shape:
            site.invalid(f"the output '{port}' is declared as {list(dim)}, but is {list(tensor_of(value).shape)}")
        keeps_own = op.moves_only or (isinstance(op, cudnn.AttentionOp) and not op.converts_result(position))
        default = site.dtypes.get(port) or (None if keeps_own else DTYPES.get(self.type_of(tensor)))  # pyright: ignore[reportArgumentType]
        value = _converted(site, value, DTYPES[tensor.declared_type] if tensor.declared_type else default)
        value = retype(value, tensor_of(value).with_strides(stride or site.strides.get(port)))
        check_type(value, op)
        if stride and not tensor.is_virtual and may_overlap(tensor_of(value).shape, stride):
            site.invalid(f"the strides {list(stride)} make the output '{port}' overlap itself")
        return value


def _is_constant(tensor: Tensor) -> bool:
    return tensor.pass_by_value is not None and tensor.scalar_type is not enums.scalar_type.RUNTIME_PARAM


def _copy(site: Site, value: SSAValue, dtype: DType | None) -> SSAValue:
    saturates = dtype is not None and dtype.kind == "int"
    return site.b.op(cudnn.PointwiseOp, value, mode="cast", saturate=saturates, into=dtype)


def _converted(site: Site, value: SSAValue, dtype: DType | None) -> SSAValue:
    """By the op itself where it converts as cuDNN does."""
    op, own = value.owner, tensor_of(value)
    assert isinstance(op, cudnn.TensorOp)
    if dtype in (None, own.dtype):
        return value
    assert dtype is not None
    is_exact = dtype.kind == "float" or (own.dtype.kind == "int" and dtype in (I32, I64))
    if value.uses or not (isinstance(op, cudnn.PointwiseOp | cudnn.AttentionOp) or (op.converts and is_exact)):
        return _copy(site, value, dtype)
    if isinstance(op, cudnn.PointwiseOp):
        op.saturate = dtype.kind == "int"
    return retype(value, Typed(own.shape, dtype))


def _tensors_read(node: Node) -> list[Tensor]:
    inner = [
        tensor for modifier in node.modifiers.values() for each in modifier.nodes for tensor in each.inputs.values()
    ]
    offsets = (tensor.ragged_offset for tensor in (*node.inputs.values(), *node.outputs.values()))
    return [*node.inputs.values(), *inner, *filter(None, offsets)]


def _in_running_order(nodes: list[Node]) -> list[Node]:
    writers: dict[Tensor, Node] = {}
    for node in nodes:
        for port, tensor in node.outputs.items():
            if tensor in writers:
                raise InvalidError(
                    f"{node.name}: the output '{port}' is {tensor.name!r}, which {writers[tensor].name} writes too"
                )
            writers[tensor] = node
    try:
        return list(
            TopologicalSorter(
                {node: [writers[t] for t in _tensors_read(node) if t in writers] for node in nodes}
            ).static_order()
        )
    except CycleError as error:
        raise InvalidError(
            f"these nodes need each other's outputs: {', '.join(n.name for n in error.args[1][1:])}"
        ) from None


def import_graph(description: Description) -> Imported:
    """Also leaves what it inferred in the description, as far as it got."""
    description.known = {}
    scope = Scope(description, Block(), description.known)
    written = {tensor for node in description.all_nodes() for tensor in node.outputs.values()}
    read = {tensor for node in description.nodes for tensor in _tensors_read(node)}
    inputs = sorted((t for t in read - written if not t.is_virtual), key=Tensor.get_uid)
    for tensor in inputs:
        scope.add_argument(tensor)
    scope.add_nodes(_in_running_order(description.nodes))
    results = sorted(
        (t for node in description.nodes for t in node.outputs.values() if not t.is_virtual), key=Tensor.get_uid
    )
    if not results:
        raise InvalidError("the graph has no output; call set_output(True) on a result")
    if inner := [t.name for t in written if not t.is_virtual and t not in scope.values]:
        raise UnsupportedError(f"{inner[0]!r} is inside a score modifier, and cannot be an output")
    arguments = [tensor for tensor in inputs if tensor in scope.values]
    scope.block.add_op(cudnn.ReturnOp.make([scope.values[tensor] for tensor in results]))
    by_value = tuple(position for position, tensor in enumerate(arguments) if tensor in scope.on_host)
    graph = cudnn.GraphOp.make((), (), [scope.block], symbol="main", convention="frontend", by_value=by_value)
    module = ModuleOp([graph])
    legality.verify(module)
    return Imported(module, arguments, results)


def infer_what_is_known(description: Description) -> None:
    """For a getter that is called while the graph is still being built."""
    with suppress(CompileError):
        import_graph(description)
