"""What the rule for a tag sees of a node: its operands as IR values, and its attributes with their types checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from xdsl.ir import SSAValue

from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import BF16, F32, DType, promote
from ...dialects.errors import InvalidError, UnsupportedError
from ...dialects.op import INTEGER, Kind, one_of
from ...dialects.sizes import Sizes
from ...dialects.tensor import Tensor as Typed
from ...passes.conventions import inherited_strides
from .data_types import DTYPES
from .description import Node, Tensor
from .enums import data_type

if TYPE_CHECKING:
    from .scopes import Scope

T = TypeVar("T")

Rule = Callable[["Site"], Mapping[str, SSAValue] | SSAValue]
"""Gives a value for each output port, or the value for the only one."""

RULES: dict[str, Rule] = {}


def rule(tags: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(tags.split(), function))
        return function

    return register


class ScaledFactor(NamedTuple):
    """What a dequantized tensor was made of. Its blocks run along `axis`."""

    axis: int
    elements: SSAValue
    scales: SSAValue
    atoms: Sizes
    """The shape that `cudnn.scaled_matmul` wants of the scales."""


class Site:
    def __init__(self, node: Node, scope: Scope) -> None:
        self.node, self.scope, self.b = node, scope, GraphBuilder(scope.block)
        self.unread = dict(node.inputs)
        self.unread_attributes = dict(node.attributes)
        self.strides: dict[str, Sizes] = {}
        """For outputs that declare none, where the last op's convention would give others."""
        self.dtypes: dict[str, DType] = {}
        """For outputs that declare none, in place of the graph's default."""
        self.ragged: set[Tensor] = set()
        """The ragged tensors that the rule has dealt with."""

    def invalid(self, problem: str) -> NoReturn:
        raise InvalidError(f"{self.node.name}: {self.node.tag}: {problem}")

    def unsupported(self, problem: str) -> NoReturn:
        raise UnsupportedError(f"{self.node.name}: {self.node.tag}: {problem}")

    def tensor(self, port: str) -> Tensor:
        self.unread.pop(port, None)
        return self.node.inputs.get(port) or self.invalid(f"the input '{port}' is missing")

    def output(self, port: str) -> Tensor:
        return self.node.outputs.get(port) or self.invalid(f"the output '{port}' is missing")

    def value(self, port: str, rank: int = 0) -> SSAValue:
        """With leading axes of size 1 up to `rank`. A scalar gets exactly that rank."""
        tensor = self.tensor(port)
        if self.scope.is_encoded(tensor):
            self.unsupported(f"'{port}' is packed or reordered, and only block-scale operations take that")
        return self.scope.value(tensor, rank, self)

    def optional(self, port: str, rank: int = 0) -> SSAValue | None:
        return self.value(port, rank) if port in self.node.inputs else None

    def shape(self, port: str) -> tuple[int, ...]:
        return tuple(self.scope.inferred(self.tensor(port), self).dim)

    def layout(self, port: str) -> Sizes:
        return tuple(self.scope.inferred(self.tensor(port), self).stride)

    def strides_like(self, port: str) -> Sizes:
        """For an output that takes after this input."""
        return inherited_strides(self.shape(port), Typed(self.shape(port), F32, self.layout(port)))

    def declared_dim(self, port: str) -> tuple[int, ...]:
        dim = tuple(self.output(port).declared_dim)
        if not dim:
            self.invalid(f"the dims of the output '{port}' cannot be inferred; set them")
        if min(dim) < 0:
            self.invalid(f"the output '{port}' is declared as {list(dim)}, and no size can be negative")
        return dim

    def output_dtype(self, port: str) -> DType | None:
        """Its own, or else the graph's default for it."""
        return DTYPES.get(self.scope.type_of(self.output(port)) or data_type.NOT_SET)

    def attribute(self, name: str, kind: Kind[T], *default: T) -> T:
        if name not in self.node.attributes:
            return default[0] if default else self.invalid(f"'{name}' is missing")
        self.unread_attributes.pop(name, None)
        value: Any = _tuples(self.node.attributes[name])
        return value if kind.accepts(value) else self.invalid(f"'{name}' must be {kind.wording}, not {value!r}")

    def choice(self, name: str, choices: Mapping[str, T], *default: str) -> T:
        return choices[self.attribute(name, one_of(choices), *default)]

    def axis(self, rank: int, *default: int) -> int:
        """A negative one counts from the end."""
        axis = self.attribute("axis", INTEGER, *default)
        return axis % rank if -rank <= axis < rank else self.invalid(f"'axis' must lie within the rank, {rank}")

    @property
    def compute_type(self) -> data_type:
        """The node's, or else the graph's."""
        graph = self.scope.description.compute_data_type or data_type.NOT_SET
        return self.choice("compute_data_type", data_type.__members__, graph.name)

    @property
    def compute(self) -> DType | None:
        return DTYPES.get(self.compute_type)


def common_dtype(*dtypes: DType) -> DType:
    """As `promote`, but integers do not go into a float that is too short for them."""
    dtype = promote(*dtypes)
    integer_bytes = max((each.bytes for each in dtypes if each.kind == "int"), default=0)
    if dtype.kind != "float" or not integer_bytes:
        return dtype
    if integer_bytes > 1:
        return promote(dtype, F32)
    return BF16 if dtype.is_float8 else dtype


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
