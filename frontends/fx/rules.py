"""The registry of translation rules, and what a rule gets to work with."""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx
from xdsl.ir import SSAValue

from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import DTYPES, DType
from ...dialects.errors import UnsupportedError
from ...dialects.tensor import Tensor, tensor_of

Rule = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[Any, Rule] = {}
"""By overload, or by packet for all of its overloads."""

_BY_TORCH_DTYPE = {getattr(torch, dtype.torch_name): dtype for dtype in DTYPES.values()}
_SEEN_IN_THE_RESULT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


class Untranslated(Exception):
    """Why a node goes to ATen."""


def rule(names: str) -> Callable[[RuleT], RuleT]:
    """`names` are ATen's, such as "add.Tensor", or "add" for all overloads, or "prims::iota"."""

    def register(function: RuleT) -> RuleT:
        for name in names.split():
            namespace, _, local = name.rpartition("::")
            RULES[operator.attrgetter(local)(getattr(torch.ops, namespace or "aten"))] = function
        return function

    return register


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _BY_TORCH_DTYPE:
        raise UnsupportedError(f"has no dtype {dtype}")
    return _BY_TORCH_DTYPE[dtype]


def need(holds: object, reason: str) -> None:
    if not holds:
        raise Untranslated(reason)


@dataclass(frozen=True)
class Site:
    """One node that is being translated."""

    b: GraphBuilder
    node: fx.Node
    describe: Callable[[torch.Tensor, bool], Tensor]
    """An example's shape and dtype, and its strides if asked."""

    @property
    def out(self) -> Tensor:
        """The shape and dtype of the node's first result, as PyTorch inferred them."""
        return self.outs[0]

    @property
    def outs(self) -> list[Tensor]:
        example = self.node.meta["val"]
        return [self.describe(each, False) for each in (example if isinstance(example, list | tuple) else [example])]

    def example(self, position: int) -> Any:
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, fx.Node) else argument

    def uses(self, position: int) -> bool:
        if not isinstance(self.node.meta.get("val"), list | tuple):
            return True
        return any(
            user.target is not operator.getitem or (user.args[1] == position and user.users) for user in self.node.users
        )

    def apply(self, function: Rule, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        """A rule must name every argument that the node has, but for those that only shape the result."""
        kept = {name: value for name, value in named.items() if name not in _SEEN_IN_THE_RESULT}
        try:
            inspect.signature(function).bind(self, *arguments, **kept)
        except TypeError:
            raise Untranslated("this overload has no graph form yet") from None
        return function(self, *arguments, **kept)


def axis_of(value: SSAValue, dim: int) -> int:
    return dim % max(tensor_of(value).rank, 1)
