"""Evaluates a scalar body while CuTeDSL traces a template. Every template uses it, and none generates source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

from cutlass import Int64
from xdsl.dialects import arith, builtin
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import kernel, scalar
from . import tracing
from .tracing import Memory, Value, cf, emit, ir, lanes_of, pack, raw, scalar_type, splat, unpack

_APPROXIMATE = {
    "math.exp2": ("ex2.approx.ftz.f32 $0, $1;", "=f,f"),
    "math.tanh": ("tanh.approx.f32 $0, $1;", "=f,f"),
    "arith.divf": ("div.approx.ftz.f32 $0, $1, $2;", "=f,f,f"),
}


@dataclass(frozen=True)
class Lanes:
    """Neighbouring values of the last index, from `first` on."""

    first: Value
    count: int

    @property
    def all(self) -> Value:
        return self.first if self.count == 1 else pack([Int64(self.first) + lane for lane in range(self.count)])


@dataclass(frozen=True, eq=False)
class Point:
    """A body's arguments. Points that share an argument's object share what is computed from it alone."""

    arguments: tuple[Value, ...]
    first_lane_only: bool = False

    @cached_property
    def first_lane(self) -> "Point":
        return Point(self.arguments, first_lane_only=True)

    def argument(self, position: int) -> Value:
        held = self.arguments[position]
        if isinstance(held, Lanes):
            return held.first if self.first_lane_only else held.all
        return held


class Evaluator:
    def __init__(self, op: kernel.KernelOp, block: Block, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> None:
        kinds = [scalar_type(str(scalar.stored_type(dtype))) for dtype in op.buffers]
        self.memory = [Memory.at(address, kind) for address, kind in zip(addresses, kinds, strict=True)]
        self.addresses, self.sizes, self._arguments = addresses, sizes, block.args
        self._may_call = not hasattr(op, "family")
        """An assertion's message takes a call, which costs a tensor-core kernel a stack and serialises its wgmma."""
        self.stores = [inner for inner in block.ops if isinstance(inner, scalar.StoreOp)]
        self.reductions = [inner for inner in block.ops if isinstance(inner, scalar.ReduceOp)]
        self.loads = [inner for inner in block.ops if isinstance(inner, scalar.LoadOp)]
        self.yielded: Sequence[SSAValue] = block.last_op.operands if block.last_op else ()
        self.needs: dict[SSAValue, tuple[int, ...]] = {argument: (argument.index,) for argument in block.args}
        """The arguments that each value depends on."""
        row = [argument.index for argument in block.args if argument.type == builtin.i64][:-1]
        for inner in (inner for inner in block.ops if inner.results):
            needed = row if isinstance(inner, scalar.ReduceOp) else {a for v in inner.operands for a in self.needs[v]}
            self.needs[inner.results[0]] = tuple(sorted(needed))
        self._known: dict[tuple[object, ...], tuple[Value, Point]] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a loop or a branch, whose values cannot be used after it."""
        outer = dict(self._known)
        yield
        self._known = outer

    def assign(self, value: SSAValue, point: Point, outcome: Value) -> None:
        self._known[self._key(value, point)] = (outcome, point)  # holding the point keeps its ids from being reused

    def value(self, wanted: SSAValue, point: Point) -> Value:
        """A vector, or one scalar if all lanes agree."""
        pending = [(wanted, point)]
        while pending:
            value, at = pending[-1]
            if self._key(value, at) in self._known:
                pending.pop()
            elif isinstance(value, BlockArgument):
                self.assign(value, at, at.argument(value.index))
            else:
                op = value.owner
                assert isinstance(op, Operation)
                operands = [(operand, self._operand_point(op, at)) for operand in op.operands]
                if missing := [entry for entry in operands if self._key(*entry) not in self._known]:
                    pending += reversed(missing)
                else:
                    self.assign(
                        value, at, self._apply(op, at, [self._known[self._key(*entry)][0] for entry in operands])
                    )
        return self._known[self._key(wanted, point)][0]

    def preload(self, points: Sequence[Point]) -> None:
        """Starts the loads whose places follow from the indices alone."""
        by_index = [
            load for load in self.loads if all(self._arguments[n].type == builtin.i64 for n in self.needs[load.result])
        ]
        for point, load in product(points, by_index):
            self.value(load.result, point)

    @property
    def plain_loads(self) -> list[scalar.LoadOp]:
        """Those that may be prefetched anywhere: none, if the body checks an index."""
        return [] if any(isinstance(value.owner, scalar.CheckOp) for value in self.needs) else self.loads

    def prefetch(self, loads: Sequence[scalar.LoadOp], points: Sequence[Point], level: str) -> None:
        """Into the cache "L1" or "L2"."""
        for point, load in product(points, loads):
            address = self.memory[load.buffer].address(self.value(load.operands[0], point.first_lane))
            tracing.ptx(f"prefetch.global.{level} [$0];", "l", None, address)

    def yields(self, *arguments: Value) -> list[Value]:
        """At one point."""
        point = Point(tuple(map(raw, arguments)))
        return [self.value(each, point) for each in self.yielded]

    def prepare_store(self, op: scalar.StoreOp, point: Point) -> tuple[Value, Value]:
        """The offset and the value, for `store`."""
        return self.value(op.operands[0], self._operand_point(op, point)), self.value(op.operands[1], point)

    def store(self, op: scalar.StoreOp, offset: Value, value: Value, lanes: int) -> None:
        memory = self.memory[op.buffer]
        if op.access == "vector":
            memory.store(offset, splat(value, lanes))
            return
        for place, element in zip(unpack(splat(offset, lanes)), unpack(splat(value, lanes)), strict=True):
            (memory.atomic_add if op.combine == "atomic_add" else memory.store)(place, element)

    def _key(self, value: SSAValue, point: Point) -> tuple[object, ...]:
        arguments = [point.arguments[position] for position in self.needs[value]]
        narrowed = point.first_lane_only and any(isinstance(held, Lanes) and held.count > 1 for held in arguments)
        return (value, narrowed, *map(id, arguments))

    def _operand_point(self, op: Operation, point: Point) -> Point:
        needs_one = isinstance(op, scalar.UniformOp) or (isinstance(op, scalar.MemoryOp) and op.access != "lanes")
        return point.first_lane if needs_one and not point.first_lane_only else point

    def _apply(self, op: Operation, point: Point, operands: list[Value]) -> Value:
        kind = scalar_type(str(op.results[0].type))
        if isinstance(op, scalar.SizeOp):
            return raw(self.sizes[op.slot])
        if isinstance(op, scalar.ImmediateOp):
            bits = raw(self.addresses[op.buffer])
            bits = bits if kind.width == 64 else emit("arith.trunci", scalar_type(f"i{kind.width}"), bits)
            return bits if bits.type == kind else emit("arith.bitcast", kind, bits)
        if isinstance(op, arith.ConstantOp):
            assert isinstance(op.value, builtin.IntegerAttr | builtin.FloatAttr)
            return tracing.constant(op.value.value.data, kind)
        if isinstance(op, scalar.LoadOp):
            return self._load(op, point, operands[0])
        if isinstance(op, scalar.UniformOp):
            return operands[0]
        if isinstance(op, scalar.NarrowOp):
            return _narrow(operands[0], op.dtype.name.removeprefix("f8"))
        if isinstance(op, scalar.CheckOp):
            holds = reduce(lambda a, b: emit("arith.andi", a.type, a, b), unpack(operands[0]))
            if self._may_call:
                cf.assert_(holds, op.message)
            else:
                with tracing.when(emit("arith.xori", holds.type, holds, tracing.constant(1, holds.type))):
                    tracing.ptx("trap;", "~{memory}", None)
            return operands[1]
        lanes = max(map(lanes_of, operands))
        operands = [splat(operand, lanes) for operand in operands]
        if isinstance(op, arith.ExtFOp) and op.input.type == builtin.bf16 and lanes % 2 == 0:
            return _widen(operands[0])
        flags = op.properties.get("fastmath")
        if isinstance(flags, arith.FastMathFlagsAttr) and flags.data and op.name in _APPROXIMATE:
            return pack(
                [tracing.ptx(*_APPROXIMATE[op.name], kind, *lane) for lane in zip(*map(unpack, operands), strict=True)]
            )
        attributes = {}
        if isinstance(op, arith.CmpiOp | arith.CmpfOp):
            attributes["predicate"] = ir.IntegerAttr.get(scalar_type("i64"), op.predicate.value.data)
        return emit(op.name, tracing.with_lanes(kind, lanes), *operands, **attributes)

    def _load(self, op: scalar.LoadOp, point: Point, offset: Value) -> Value:
        memory = self.memory[op.buffer]
        if op.access == "vector" and not point.first_lane_only:
            return memory.load(offset, next(held.count for held in point.arguments if isinstance(held, Lanes)))
        return pack([memory.load(place) for place in unpack(offset)])


def _widen(value: Value) -> Value:
    """bf16 to f32. ptxas would take two instructions for the upper half of each word."""
    words = unpack(tracing.llvm.bitcast(tracing.with_lanes(scalar_type("i32"), lanes_of(value) // 2), value))
    halves = ("shl.b32 $0, $1, 16;", "and.b32 $0, $1, 0xffff0000;")
    return pack([tracing.ptx(text, "=f,r", scalar_type("f32"), word) for word in words for text in halves])


def _narrow(value: Value, form: str) -> Value:
    """One instruction converts two, and puts its first operand in the upper byte."""
    lanes, byte = unpack(value), scalar_type("i8")
    text, narrowed = f"cvt.rn.satfinite.{form}x2.f32 $0, $1, $2;", list[Value]()
    for pair in (lanes[start : start + 2] for start in range(0, len(lanes), 2)):
        both = tracing.ptx(text, "=h,f,f", scalar_type("i16"), pair[-1], pair[0])
        narrowed += unpack(tracing.llvm.bitcast(tracing.with_lanes(byte, 2), both))[: len(pair)]
    return pack(narrowed)
