"""A graph as Frontend describes it: tensors, and nodes with the tags, ports and attributes of its JSON.

`pygraph` and the JSON reader both make one. It holds no rule; `importer` turns it into IR, which has them all.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from . import enums
from .data_types import as_data_type
from .enums import tensor_reordering


class Inferred(NamedTuple):
    dim: list[int]
    stride: list[int]
    data_type: enums.data_type | None


class Tensor:
    """The `declared_` fields hold what the caller said. `dim`, `stride` and `data_type` fall back on inference."""

    def __init__(self, graph: Description, name: str = "", uid: int | None = None, is_virtual: bool = False) -> None:
        self._is_spare = graph.is_planned
        """Such a tensor can only serve other graphs."""
        self.graph, self.name, self.is_virtual = graph, name or f"tensor_{len(graph.tensors)}", is_virtual
        self.declared_dim: list[int] = []
        self.declared_stride: list[int] = []
        self.declared_type: enums.data_type | None = None
        self.is_pass_by_value = False
        self.pass_by_value: float | None = None
        """The value of a scalar that carries its own."""
        self.scalar_type: enums.scalar_type | None = None
        self.ragged_offset: Tensor | None = None
        self.ragged_offset_multiplier = self.alignment_value = 1
        self.reordering_type = tensor_reordering.NONE
        self.uid, self.uid_assigned = graph.free_uid(), False
        graph.tensors[self.uid] = self
        if uid is not None:
            self.set_uid(uid)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, uid={self.uid})"

    @property
    def dim(self) -> list[int]:
        return list(self.declared_dim or self.graph.inferred(self).dim)

    @dim.setter
    def dim(self, value: Iterable[int]) -> None:
        self.set_dim(value)

    @property
    def stride(self) -> list[int]:
        return list(self.declared_stride or self.graph.inferred(self).stride)

    @stride.setter
    def stride(self, value: Iterable[int]) -> None:
        self.set_stride(value)

    @property
    def data_type(self) -> enums.data_type:
        default = None if self.is_virtual else self.graph.io_data_type
        return self.declared_type or self.graph.inferred(self).data_type or default or enums.data_type.NOT_SET

    @data_type.setter
    def data_type(self, value: Any) -> None:
        self.set_data_type(value)

    def _change(self) -> None:
        if not self._is_spare:
            self.graph.change(f"change the tensor {self.name!r}")

    def _set(self, name: str, value: object) -> Self:
        if getattr(self, name) != value:
            self._change()
            setattr(self, name, value)
        return self

    def set_uid(self, uid: int) -> Self:
        """A tensor that had this uid without asking for it gets another."""
        uid, tensors = operator.index(uid), self.graph.tensors
        if (holder := tensors.get(uid)) is not self:
            if holder and (holder.uid_assigned or self._is_spare):
                raise ValueError(f"the uid {uid} cannot go to {self.name!r}, since {holder.name!r} has it")
            self._change()
            if holder:
                holder.uid = self.graph.free_uid()
                tensors[holder.uid] = holder
            del tensors[self.uid]
            self.uid, tensors[uid] = uid, self
        self.uid_assigned = True
        return self

    def set_output(self, value: bool) -> Self:
        return self._set("is_virtual", not value)

    def set_is_virtual(self, value: bool) -> Self:
        return self._set("is_virtual", bool(value))

    def set_name(self, name: str) -> Self:
        return self._set("name", name)

    def set_dim(self, dim: Iterable[int]) -> Self:
        return self._set("declared_dim", [*map(operator.index, dim)])

    def set_stride(self, stride: Iterable[int]) -> Self:
        return self._set("declared_stride", [*map(operator.index, stride)])

    def set_data_type(self, dtype: Any) -> Self:
        return self._set("declared_type", as_data_type(dtype))

    def set_is_pass_by_value(self, value: bool) -> Self:
        return self._set("is_pass_by_value", bool(value))

    def set_ragged_offset(self, ragged_offset: Tensor | None) -> Self:
        return self._set("ragged_offset", ragged_offset)

    def set_ragged_offset_multiplier(self, multiplier: int) -> Self:
        return self._set("ragged_offset_multiplier", operator.index(multiplier))

    def set_reordering_type(self, reordering_type: tensor_reordering | None) -> Self:
        return self._set("reordering_type", reordering_type or tensor_reordering.NONE)

    def set_alignment_value(self, value: int) -> Self:
        """A promise about the tensor's values, which no engine here needs."""
        return self._set("alignment_value", value)

    def get_uid(self) -> int:
        return self.uid

    def get_name(self) -> str:
        return self.name

    def get_dim(self) -> list[int]:
        return self.dim

    def get_stride(self) -> list[int]:
        return self.stride

    def get_data_type(self) -> enums.data_type:
        return self.data_type

    def get_is_virtual(self) -> bool:
        return self.is_virtual

    def get_is_pass_by_value(self) -> bool:
        return self.is_pass_by_value

    def get_reordering_type(self) -> tensor_reordering:
        return self.reordering_type

    def get_ragged_offset_multiplier(self) -> int:
        return self.ragged_offset_multiplier


@dataclass(eq=False)
class Node:
    tag: str
    name: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    attributes: dict[str, Any]
    """Numbers, flags, lists and the names of enumerators. One that is unset is absent."""
    modifiers: dict[str, Modifier] = field(default_factory=dict[str, "Modifier"])
    """Attention's `score_mod` and `score_mod_bprop`."""


@dataclass(eq=False)
class Modifier:
    """The nodes that a callback added between its argument and its result."""

    argument: Tensor
    nodes: list[Node]
    result: Tensor


@dataclass(eq=False)
class Description:
    name: str = ""
    io_data_type: enums.data_type | None = None
    intermediate_data_type: enums.data_type | None = None
    compute_data_type: enums.data_type | None = None
    sm_count: int | None = None
    is_dynamic_shape_enabled: bool = False
    is_override_shape_enabled: bool = False
    nodes: list[Node] = field(default_factory=list[Node])
    tensors: dict[int, Tensor] = field(default_factory=dict[int, Tensor])
    """By uid."""
    is_planned: bool = False
    known: dict[Tensor, Inferred] | None = None
    """What the last import inferred, unless the graph has changed since."""
    _last_uid: int = 0

    def change(self, doing: str) -> None:
        if self.is_planned:
            raise RuntimeError(f"cannot {doing}, since the graph has been planned; build another graph")
        self.known = None

    def free_uid(self) -> int:
        self._last_uid += 1
        while self._last_uid in self.tensors:
            self._last_uid += 1
        return self._last_uid

    def inferred(self, tensor: Tensor) -> Inferred:
        """Empty while the graph is too incomplete to tell."""
        from .importer import infer_what_is_known

        if self.known is None:
            infer_what_is_known(self)
        return (self.known or {}).get(tensor, Inferred([], [], None))

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for modifier in node.modifiers.values():
                yield from modifier.nodes
