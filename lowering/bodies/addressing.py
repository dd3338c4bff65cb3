"""Index arithmetic and memory access in a body. Every size becomes a run-time argument, and every index is 64 bits."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects import scalar, sizes
from ...dialects.sizes import Atom, FloorDiv, Index, Monomial, Size, Sizes
from ...dialects.tensor import VECTOR_BYTES, Tensor
from .scalars import Scalars

_SHORT_BITS = 31


@dataclass(frozen=True)
class Guards:
    """What must hold for an element to be needed. Where it does not, loads read the first elements and checks pass."""

    non_negative: Sizes = ()

    def within(self, position: Size, extent: Size) -> "Guards":
        unproved = (limit for limit in (position, extent - 1 - position) if not sizes.at_least(limit, 0))
        return Guards((*self.non_negative, *unproved))


@dataclass
class Arguments:
    """What the bodies of one kernel are called with."""

    buffers: list[Tensor]
    sizes: list[Size] = field(default_factory=list[Size])


class Body(Scalars):
    def __init__(
        self,
        arguments: Arguments,
        extents: Sizes,
        lanes: int = 1,
        extra: Sequence[Attribute] = (),
        row_lanes: int = 1,
        pitch: Size | None = None,
    ) -> None:
        """`row_lanes` and `pitch` are those of `kernel.loop`."""
        super().__init__(Block(arg_types=[*[builtin.i64] * len(extents), *extra]))
        self.arguments, self.lanes = arguments, lanes
        self._indices = [Index(f"#a{position}", extent) for position, extent in enumerate(extents)]
        self.indices: Sizes = tuple(0 if index.extent == 1 else sizes.of(index) for index in self._indices)
        self._atoms: dict[Atom, SSAValue] = dict(zip(self._indices, self.block.args, strict=False))
        self._emitted: dict[Size, SSAValue] = {}
        self._aliases: dict[Atom, Size] = {}
        self.varying.update(self.block.args[len(extents) - 1 :])
        self._is_skewed, skew = pitch is not None, self.indices[0] * (pitch or 0)
        self._columns = _Direction(self._indices[-1], lanes, self._atoms, self.varying, skew)
        self._rows = _Direction(self._indices[0], row_lanes, self._atoms, {self.block.args[0]})

    def add(self, op: Operation) -> SSAValue:
        value = super().add(op)
        if value.owner is op and self._rows.varying.intersection(op.operands):
            self._rows.varying.add(value)
        return value

    def define(self, point: Sizes, values: Sizes) -> None:
        """Say what the indices of a domain's point are, in terms of this body's."""
        for name, value in zip(point, values, strict=True):
            self._aliases.update(dict.fromkeys(sizes.leaves(name), value))

    def resolve(self, size: Size) -> Size:
        return sizes.substitute(size, self._aliases.get)

    def computed_index(self, value: SSAValue, extent: Size) -> Size:
        """An index that comes from data, as a term for other indices to use."""
        known = next((atom for atom, held in self._atoms.items() if held is value), None)
        index = known or Index(f"#d{len(self._atoms)}", extent)
        self._atoms[index] = value
        return sizes.of(index)

    def index(self, size: Size) -> SSAValue:
        return self._emit(self.resolve(size))

    def run_time(self, size: Size) -> SSAValue:
        """A number that the kernel is called with."""
        self.arguments.sizes.append(size)
        return self.add(scalar.SizeOp.make((), [builtin.i64], slot=len(self.arguments.sizes) - 1))

    def holds(self, guards: Guards) -> SSAValue | None:
        condition = None
        for limit in guards.non_negative:
            part = self.compare("ge", self.index(limit), 0)
            part = self._uniform(part) if self._columns.has_one_sign(self.resolve(limit)) else part
            if self._rows.count > 1 and self._rows.has_one_sign(self.resolve(limit)):
                self._rows.varying.discard(part)
            condition = part if condition is None else self.op("andi", condition, part)
        return condition

    def load(self, buffer: int, index: Sizes, guards: Guards) -> SSAValue:
        tensor = self.arguments.buffers[buffer]
        offset = self.resolve(sizes.dot(index, tensor.layout))
        address, access = self._emit(offset), self._columns.access(offset, tensor)
        row_access = self._row_access(offset, tensor)
        if offset != 0 and (needed := self.holds(guards)):
            access = "lanes" if needed in self.varying or self._is_skewed else access
            row_access = "lanes" if needed in self._rows.varying else row_access
            along = self._columns if access == "vector" else self._rows if row_access == "vector" else None
            lane = self.op("andi", self._atoms[along.index], along.count - 1) if along else 0
            address = self.select(needed, address, lane)
        claims = {"buffer": buffer, "access": access, "row_access": row_access}
        value = self.add(scalar.LoadOp.make([address], [scalar.stored_type(tensor.dtype)], **claims))
        for direction, claim in ((self._columns, access), (self._rows, row_access)):
            if claim == "uniform":
                direction.varying.discard(value)
        return self.from_stored(value, tensor.dtype)

    def store(self, buffer: int, index: Sizes, value: SSAValue, combine: str = "set") -> None:
        tensor = self.arguments.buffers[buffer]
        offset = self.resolve(sizes.dot(index, tensor.layout))
        found = {"access": self._columns.access(offset, tensor), "row_access": self._row_access(offset, tensor)}
        claims = {name: claim for name, claim in found.items() if claim == "vector" and combine == "set"}
        operands = [self._emit(offset), self.to_stored(value, tensor.dtype)]
        self.block.add_op(scalar.StoreOp.make(operands, buffer=buffer, combine=combine, **claims))

    def finish(self, *yielded: SSAValue) -> Block:
        self.block.add_op(scalar.YieldOp.make(yielded))
        for op in reversed(list(self.block.ops)):
            if op.results and not op.results[0].uses:
                self.block.erase_op(op)
        return self.block

    def _row_access(self, offset: Size, tensor: Tensor) -> str:
        """No access has vectors both ways."""
        access = self._rows.access(offset, tensor) if self._rows.count > 1 else "lanes"
        return "lanes" if access == "vector" == self._columns.access(offset, tensor) else access

    def _uniform(self, value: SSAValue) -> SSAValue:
        if value in self.varying and self.lanes > 1:
            value = self.add(scalar.UniformOp.make([value], [value.type]))
        self.varying.discard(value)
        return value

    def _emit(self, size: Size) -> SSAValue:
        if size not in self._emitted:
            total = None
            for atoms, factor in _by_index(size):
                factors = [self._atom(atom) for atom in atoms]
                factors += [] if atoms and factor == 1 else [self.run_time(factor)]
                term = factors[0]
                for other in factors[1:]:
                    term = self.op("muli", term, other)
                total = term if total is None else self.op("addi", total, term)
            self._emitted[size] = total or self.constant(0, builtin.i64)
        return self._emitted[size]

    def _atom(self, atom: Atom) -> SSAValue:
        if atom not in self._atoms:
            assert isinstance(atom, FloorDiv), atom
            value = self._quotient(atom)
            self._atoms[atom] = self._uniform(value) if self._columns.atom_step(atom) == 0 else value
        return self._atoms[atom]

    def _quotient(self, atom: FloorDiv) -> SSAValue:
        """A division takes dozens of instructions and a branch. A 31-bit numerator takes a product and a shift."""
        left, right = self._emit(atom.left), atom.right
        if not sizes.at_least(atom.left, 0):
            return self.floor_divide(left, self.run_time(right))
        if not isinstance(right, int) or max(sizes.bounds(atom.left)[1], right) >> _SHORT_BITS:
            return self.op("divui", left, self.run_time(right))
        shift = _SHORT_BITS + (right - 1).bit_length()
        return self.op("shrsi", self.op("muli", left, self.run_time(-(-(1 << shift) // right))), self.run_time(shift))


@dataclass(frozen=True)
class _Direction:
    """An index of which a thread takes `count` neighbouring values, and what those lanes have in common."""

    index: Index
    count: int
    atoms: dict[Atom, SSAValue]
    varying: set[SSAValue]
    skew: Size = 0
    """Added to the index of a first lane, it gives a multiple of `count`."""

    def access(self, offset: Size, tensor: Tensor) -> str:
        step = self.step(offset)
        width = min(self.count * tensor.dtype.bytes, VECTOR_BYTES)
        aligned = tensor.align % width == 0 and self._first_lane_divisor(offset) * tensor.dtype.bytes % width == 0
        if step == 0:
            return "uniform"
        return "vector" if step == 1 and aligned and self.count > 1 else "lanes"

    def step(self, size: Size) -> Size | None:
        """How much a size grows from one lane to the next, if that is the same for all."""
        total: Size = 0
        for atoms, factor in _by_index(size):
            steps = [self.atom_step(atom) for atom in atoms]
            if any(step != 0 for step in steps):
                if steps != [1]:
                    return None
                total += factor
        return total

    def atom_step(self, atom: Atom) -> Size | None:
        if isinstance(atom, FloorDiv):
            step = self.step(atom.left)
            whole = math.gcd(self._first_lane_divisor(atom.left), sizes.divisor(atom.right)) % self.count == 0
            return 0 if step == 0 or (step == 1 and whole) else None
        return 1 if atom == self.index else None if self.atoms[atom] in self.varying else 0

    def has_one_sign(self, limit: Size) -> bool:
        step = self.step(limit)
        return step == 0 or (step in (1, -1) and self._first_lane_divisor(limit + (step == -1)) % self.count == 0)

    def _first_lane_divisor(self, size: Size) -> int:
        terms = _by_index(size if self.skew == 0 else size - (self.step(size) or 0) * self.skew)
        return math.gcd(
            *(sizes.divisor(factor) * (self.count if self.index in atoms else 1) for atoms, factor in terms)
        )


def _by_index(size: Size) -> list[tuple[Monomial, Size]]:
    """A size as a sum of `indices * factor`, in an order that does not depend on the sizes in it."""
    factors: dict[Monomial, Size] = {}
    for monomial, factor in sizes.terms(size):
        indices = tuple(atom for atom in monomial if sizes.has_index(sizes.of(atom)))
        rest = sizes.from_terms([(tuple(atom for atom in monomial if atom not in indices), factor)])
        factors[indices] = factors.get(indices, 0) + rest

    def place(atom: Atom) -> tuple[list[str], int]:
        return sorted(re.findall(r"#\w+", str(atom))), sizes.hint(atom.right) if isinstance(atom, FloorDiv) else 0

    return sorted(factors.items(), key=lambda entry: (not entry[0], [place(atom) for atom in entry[0]]))


def coefficients(size: Size, indices: Sizes) -> list[Size] | None:
    """The factor of each index, if the size is a sum of their multiples and nothing else."""
    parts = {sizes.from_terms([(atoms, 1)]): factor for atoms, factor in _by_index(size)}
    found = [parts.pop(index, 0) for index in indices]
    return None if parts else found
