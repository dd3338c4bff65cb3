"""Holds the value of each tensor while nodes become ops, and gives each node's outputs their declared types."""

from collections.abc import Iterable, Mapping
from itertools import takewhile

from xdsl.dialects.builtin import NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.cudnn.base import check_type
from ...dialects.dtypes import F8E5M2, DType
from ...dialects.errors import InvalidError
from ...dialects.sizes import hint
from ...dialects.tensor import Declared, TensorType, may_overlap, packed_strides, tensor_of
from ...dialects.tensor import Tensor as Typed
from ...passes.inference import infer_results
from ...passes.rewriting import retype
from .data_types import DTYPES, FRONTEND_TYPES
from .description import Description, Inferred, Node, Tensor
from .encodings import Encoding
from .enums import data_type, scalar_type, tensor_reordering
from .sites import RULES, ScaledFactor, Site

_MAY_GO_UNREAD = {
    *("compute_data_type", "is_deterministic", "unfuse_fma", "rescale_threshold", "in_place_index"),
    *("forward_phase", "generate_stats", "generate_index", "adaptive"),
    *("padding_value", "top_k", "seed", "axis", "bernoulli_probability", "max_seq_len_kv"),
    *("max_total_seq_len_q", "max_total_seq_len_kv", "swish_beta", "elu_alpha", "softplus_beta"),
    *("relu_lower_clip", "relu_upper_clip", "relu_lower_clip_slope"),
}
"""They concern speed, or say what the ports say, or belong to another mode. Any other might change the result."""


class Scope:
    """The tensors of a graph or of a modifier, and their values."""

    def __init__(
        self, description: Description, block: Block, known: dict[Tensor, Inferred], is_modifier: bool = False
    ) -> None:
        self.description, self.block, self.known, self.is_modifier = description, block, known, is_modifier
        self.values: dict[Tensor, SSAValue] = {}
        self.on_host: set[Tensor] = set()
        self.scaled_factors: dict[Tensor, ScaledFactor] = {}

    def type_of(self, tensor: Tensor) -> data_type | None:
        graph = self.description
        return tensor.declared_type or (graph.intermediate_data_type if tensor.is_virtual else graph.io_data_type)

    def is_encoded(self, tensor: Tensor) -> bool:
        """Whether its value is the bytes of an `Encoding`."""
        reordered = tensor.reordering_type is not tensor_reordering.NONE
        return reordered or self.type_of(tensor) not in (None, *DTYPES)

    def encoding(self, tensor: Tensor, node: Node) -> Encoding:
        dim, strides, kind = self.known[tensor]
        assert kind is not None
        return Encoding(f"{node.name}: {tensor.name!r}", kind, tuple(dim), tuple(strides), tensor.reordering_type)

    def add_argument(self, tensor: Tensor, reader: Node) -> None:
        """Errors name `reader`."""
        label, kind, dim = f"{reader.name}: the input {tensor.name!r}", self.type_of(tensor), tuple(tensor.declared_dim)
        if not dim or kind is None or len(tensor.declared_stride) not in (0, len(dim)):
            raise InvalidError(f"{label} needs dims, as many strides, and a data type or the graph's io_data_type")
        strides = tensor.declared_stride or [*map(hint, packed_strides(dim))]
        if min(*dim, *strides) < 0:
            raise InvalidError(f"{label} has the dims {list(dim)} and the strides {strides}, and none can be negative")
        if tensor.is_pass_by_value and (set(dim) != {1} or self.is_encoded(tensor)):
            raise InvalidError(f"{label} is passed by value, so it must be one number, not {kind.name}{list(dim)}")
        self.known[tensor] = Inferred(list(dim), list(strides), kind)
        if _constant_in(tensor) is not None:
            return
        argument = self.block.insert_arg(TensorType(self.encoding(tensor, reader).storage()), len(self.block.args))
        argument.name_hint = tensor.name if tensor.name.isascii() and tensor.name.isalpha() else None
        self.values[tensor] = argument
        if tensor.is_pass_by_value:
            self.on_host.add(tensor)

    def inferred(self, tensor: Tensor, site: Site) -> Inferred:
        if tensor not in self.known:
            site.invalid(f"the input {tensor.name!r} is virtual, and no node before this one writes it")
        return self.known[tensor]

    def value(self, tensor: Tensor, rank: int, site: Site) -> SSAValue:
        """With leading axes of size 1 up to `rank`. A scalar gets exactly that rank, unless that is 0."""
        b, inferred = site.b, self.inferred(tensor, site)
        ones = (1,) * (rank or len(inferred.dim))
        if (number := _constant_in(tensor)) is not None:
            return b.constant(number, DTYPES[inferred.data_type or data_type.FLOAT], ones)
        if tensor not in self.values:
            site.invalid(f"the input {tensor.name!r} belongs to a score modifier, and cannot be read here")
        value = self.values[tensor]
        if tensor in self.on_host:
            return b.op(cudnn.ByValueOp, value, shape=ones)
        return b.reshape(value, ones) if tensor_of(value).numel == 1 else b.with_rank(value, rank)

    def add_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            site, last = Site(node, self), self.block.last_op
            site.b.location = NameLoc(StringAttr(node.name), NoneAttr())
            if node.tag not in RULES:
                site.unsupported("there is no such operation here")
            if self.is_modifier and node.tag != "POINTWISE":
                site.unsupported("a score modifier holds pointwise nodes only")
            results = RULES[node.tag](site)
            _require_all_served(site)
            if not isinstance(results, Mapping):
                results = dict.fromkeys(list(node.outputs)[:1], results)
            self._add_outputs(site, results, last)

    def _ops_after(self, last: Operation | None) -> list[Operation]:
        return [*takewhile(lambda op: op is not last, reversed(self.block.ops))][::-1]

    def _add_outputs(self, site: Site, results: Mapping[str, SSAValue], last: Operation | None) -> None:
        """Each output needs a value of its own, which the node's ops, those after `last`, have made."""
        unclaimed = {result for op in self._ops_after(last) for result in op.results}
        places: dict[Tensor, tuple[Operation, int]] = {}  # inference replaces values, and keeps ops
        for port, tensor in site.node.outputs.items():
            result = results.get(port) or site.unsupported(f"cannot give the output '{port}' from these inputs")
            value = self._as_declared(site, port, result if result in unclaimed else _copy(site, result, None))
            unclaimed.discard(result)
            assert isinstance(value.owner, Operation)
            places[tensor] = value.owner, value.owner.results.index(value)
        for op in self._ops_after(last):
            assert isinstance(op, cudnn.TensorOp)
            infer_results(op, "eager" if self.is_modifier else "frontend")
        for tensor, (op, position) in places.items():
            self.values[tensor] = op.results[position]
            if not self.is_encoded(tensor):
                self.known[tensor] = self._described(tensor, tensor_of(op.results[position]))

    def _described(self, tensor: Tensor, typed: Typed) -> Inferred:
        """Several of Frontend's types are one dtype here, and the tensor keeps its own name for it."""
        kind = self.type_of(tensor)
        if kind is None or DTYPES[kind] != typed.dtype:
            kind = FRONTEND_TYPES.get(typed.dtype)
        strides = typed.strides or packed_strides(typed.shape)
        return Inferred([*map(hint, typed.shape)], [*map(hint, strides)], kind)

    def _as_declared(self, site: Site, port: str, value: SSAValue) -> SSAValue:
        tensor, op = site.node.outputs[port], value.owner
        assert isinstance(op, cudnn.TensorOp)
        dim, stride = tuple(tensor.declared_dim), tuple(tensor.declared_stride)
        if not self.is_encoded(tensor):
            position = op.results.index(value)
            op.check_declaration(position, Declared(dim or None, None, stride or None))
            if dim and dim != tensor_of(value).shape:
                site.invalid(f"the output '{port}' is declared as {list(dim)}, but is {list(tensor_of(value).shape)}")
            value = _converted(site, value, _dtype_of_output(site, port, op, position))
            value = retype(value, tensor_of(value).with_strides(stride or site.strides.get(port)))
        elif tensor not in self.known:
            site.unsupported(f"'{port}' is packed or reordered, and only block_scale_quantize gives that")
        check_type(value, op)
        typed = tensor_of(value)
        if stride and not tensor.is_virtual and may_overlap(typed.shape, typed.layout):
            site.invalid(f"the strides {list(stride)} make the output '{port}' overlap itself")
        return value


def _constant_in(tensor: Tensor) -> float | None:
    return None if tensor.scalar_type is scalar_type.RUNTIME_PARAM else tensor.pass_by_value


def _require_all_served(site: Site) -> None:
    for port in site.unread:
        site.unsupported(f"cannot take the input '{port}'")
    for name in (name for name, value in site.unread_attributes.items() if value and name not in _MAY_GO_UNREAD):
        site.unsupported(f"has no attribute '{name}'")
    for port, tensor in (*site.node.inputs.items(), *site.node.outputs.items()):
        if tensor.ragged_offset and (tensor not in site.ragged or tensor.is_virtual):
            site.unsupported(f"'{port}' cannot be ragged; only attention's own tensors in memory can")


def _dtype_of_output(site: Site, port: str, op: cudnn.TensorOp, position: int) -> DType | None:
    """None leaves the op's own."""
    if declared := site.output(port).declared_type:
        return DTYPES[declared]
    keeps_own = op.moves_only or (isinstance(op, cudnn.AttentionOp) and not op.converts_result(position))
    return site.dtypes.get(port) or (None if keeps_own else site.output_dtype(port))


def _saturates(dtype: DType | None) -> bool:
    """Whether cuDNN's conversion to it differs from the IR's plain one."""
    return dtype is not None and (dtype.kind == "int" or dtype == F8E5M2)


def _copy(site: Site, value: SSAValue, dtype: DType | None) -> SSAValue:
    return site.b.op(cudnn.PointwiseOp, value, mode="cast", saturate=_saturates(dtype), into=dtype)


def _converted(site: Site, value: SSAValue, dtype: DType | None) -> SSAValue:
    """By the op itself where it converts as cuDNN does."""
    op, own = value.owner, tensor_of(value)
    assert isinstance(op, cudnn.TensorOp)
    if dtype is None or value.uses:
        return value if dtype in (None, own.dtype) else _copy(site, value, dtype)
    if isinstance(op, cudnn.PointwiseOp):
        op.saturate = _saturates(dtype)
    elif dtype != own.dtype and not isinstance(op, cudnn.AttentionOp):
        widens = own.dtype.kind == dtype.kind == "int" and dtype.bytes > own.dtype.bytes >= 4
        if not (op.converts and (dtype.kind == "float" or widens)):
            return _copy(site, value, dtype)
    return value if dtype == own.dtype else retype(value, Typed(own.shape, dtype))
