"""What all of `pygraph`'s builders share: tensors, and the adding of a node."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any

from ...dialects.sizes import hint
from ...dialects.tensor import packed_strides
from . import buffers, enums
from .data_types import as_data_type
from .description import Description, Modifier, Node, Tensor

Operand = Any
"""A `Tensor`, or a DLPack object, which then stays bound to the tensor that stands for it."""

_ONE_UNNAMED_OUTPUT = (
    "reduction reshape slice transpose concatenate rope rope_backward block_scale_dequantize moe_grouped_matmul"
)


class NodeBuilder:
    def __init__(self, description: Description) -> None:
        self.description = description
        self._bound: dict[Tensor, Any] = {}
        self._twins: dict[Tensor, Tensor] = {}
        """For each tensor of another graph that a builder was given."""
        self._counts = Counter[str]()
        self._open_nodes = description.nodes
        """Where new nodes go: the graph, or the modifier whose callback is running."""

    def tensor(
        self,
        dim: Sequence[int],
        stride: Sequence[int] | None = None,
        data_type: Any = None,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: Tensor | None = None,
        reordering_type: enums.tensor_reordering | None = None,
        name: str = "",
        uid: int | None = None,
        ragged_offset_multiplier: int = 1,
        alignment_value: int = 1,
    ) -> Tensor:
        made = Tensor(self.description, name, None if uid == -1 else uid, is_virtual)
        made.set_dim(dim).set_data_type(data_type)
        made.set_stride(
            map(hint, packed_strides(tuple(made.declared_dim))) if stride is None or not len(stride) else stride
        )
        made.set_is_pass_by_value(is_pass_by_value).set_reordering_type(reordering_type)
        made.set_ragged_offset(ragged_offset).set_ragged_offset_multiplier(ragged_offset_multiplier)
        return made.set_alignment_value(alignment_value)

    def tensor_like(self, template: Any, name: str = "", is_virtual: bool = False) -> Tensor:
        """One number on the CPU is passed by value."""
        if isinstance(template, Tensor):
            described = (template.dim, template.stride, template.data_type)
            return self.tensor(*described, is_virtual, template.is_pass_by_value, name=name)
        buffer = buffers.describe(template)
        by_value = buffer.on_host and math.prod(buffer.shape) == 1
        return self.tensor(buffer.shape or [1], buffer.strides or [1], buffer.dtype, is_virtual, by_value, name=name)

    def tensor_scalar(self, value: float, scalar_type: enums.scalar_type, name: str = "") -> Tensor:
        wide = enums.data_type.INT32 if -(2**31) <= value < 2**31 else enums.data_type.INT64
        made = self.tensor([1] * 4, None, wide if isinstance(value, int) else enums.data_type.FLOAT, name=name)
        made.pass_by_value, made.scalar_type = value, scalar_type
        return made.set_is_pass_by_value(True)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.description.tensors.values()}

    def find_tensor(self, name_or_uid: str | int) -> Tensor | None:
        return (
            self.tensors.get(name_or_uid) if isinstance(name_or_uid, str) else self.description.tensors.get(name_or_uid)
        )

    def get_outputs(self) -> list[Tensor]:
        return [tensor for node in self.description.nodes for tensor in node.outputs.values() if not tensor.is_virtual]

    def get_inputs(self) -> list[Tensor]:
        outputs = self.get_outputs()
        return [each for each in self.description.tensors.values() if not each.is_virtual and each not in outputs]

    def _operand(self, given: Operand, name: str) -> Tensor:
        if not isinstance(given, Tensor):
            if not hasattr(given, "__dlpack__"):
                raise TypeError(f"{name} must be a tensor of this graph or a DLPack object, not {type(given).__name__}")
            self._bound[made := self.tensor_like(given, name)] = given
            return made
        if given.graph is not self.description:
            if given.is_virtual or given.ragged_offset:
                raise ValueError(f"{name} is {given.name!r} of another graph; pass tensor_like() of it")
            if given not in self._twins:
                twin = self._twins[given] = self.tensor_like(given, given.name)
                twin.pass_by_value, twin.scalar_type = given.pass_by_value, given.scalar_type
                twin.set_reordering_type(given.reordering_type).set_uid(given.uid if given.uid_assigned else twin.uid)
            return self._twins[given]
        return given

    def _node(
        self,
        builder: str,
        tag: str,
        name: str,
        inputs: Mapping[str, Operand],
        outputs: Iterable[str],
        compute_data_type: Any = None,
        **attributes: Any,
    ) -> Node:
        """Inputs and attributes that are None are left out."""
        self.description.change(f"add a {builder}")
        if not name:
            name = f"{builder}.{self._counts[builder]}"
            self._counts[builder] += 1
        attributes["compute_data_type"] = as_data_type(compute_data_type)
        node = Node(
            tag,
            name,
            {port: self._operand(given, f"{name}::{port}") for port, given in inputs.items() if given is not None},
            {
                port: Tensor(self.description, f"{name}::{_output_name(builder, port)}", is_virtual=True)
                for port in outputs
            },
            {key: _plain(value) for key, value in attributes.items() if value is not None},
        )
        self._open_nodes.append(node)
        return node

    def _modifier(self, callback: Callable[[Any, Tensor], Tensor], name: str) -> Modifier:
        outer, self._open_nodes = self._open_nodes, []
        try:
            argument = Tensor(self.description, name, is_virtual=True)
            return Modifier(argument, self._open_nodes, self._operand(callback(self, argument), f"{name}'s result"))
        finally:
            self._open_nodes = outer


def _output_name(builder: str, port: str) -> str:
    """Frontend's Python names some outputs otherwise than its JSON, and `Graph` uses those names as keys."""
    if builder in _ONE_UNNAMED_OUTPUT.split():
        return "OUT_0"
    if builder == "rmsnorm_backward" and port != "DX":
        return port.capitalize()
    return {"DWeight": "dweight"}.get(port, port.replace("Amax_d", "amax_d"))


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def only_output(node: Node, dim: Sequence[int] | None = None) -> Tensor:
    (tensor,) = node.outputs.values()
    return tensor if dim is None else tensor.set_dim(dim)


def outputs_of(node: Node, ports: str) -> list[Any]:
    """A list of fixed length, with None for each output that the node does not have."""
    return [node.outputs.get(port) for port in ports.split()]
