"""The sets of ops that will each be one dispatch."""

from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from .domain import Domain
from .engines import Verdict


@dataclass(eq=False)
class Group:
    anchor: Operation
    verdict: Verdict
    domain: Domain | None
    rank: float
    """A group reads only from groups of lower rank, so joining one never closes a cycle."""
    ops: dict[Operation, None] = field(default_factory=dict[Operation, None])
    reads: dict[SSAValue, None] = field(default_factory=dict[SSAValue, None])
    """Values in memory, or views of them."""

    @property
    def is_gemm(self) -> bool:
        return self.verdict.engine.name == "gemm"


class Grouping:
    def __init__(self, block: Block) -> None:
        self.groups: dict[Group, None] = {}
        """Those that an anchor opened, in order."""
        self.home: dict[SSAValue, Group] = {}
        self.stored: set[SSAValue] = set()
        self.order = {op: position for position, op in enumerate(block.ops)}

    def can_wait(self, group: Group) -> bool:
        """Whether it is a GEMM that nothing reads yet, so that its rank may rise."""
        return group.is_gemm and group in self.groups and self.stored.isdisjoint(self._values_of(group))

    def absorb(self, group: Group, other: Group) -> None:
        group.anchor = min(group.anchor, other.anchor, key=self.order.__getitem__)
        group.ops, group.reads = group.ops | other.ops, group.reads | other.reads
        self.home |= dict.fromkeys(self._values_of(other), group)
        del self.groups[other]

    def _values_of(self, group: Group) -> list[SSAValue]:
        return [value for op in group.ops for value in op.results if self.home.get(value) is group]
