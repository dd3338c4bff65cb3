"""Control flow, vectors and memory on the MLIR values that CuTeDSL traces, and the entry that every kernel has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, cast

import cutlass
from cutlass import Int32, Int64, cute

Value = Any
"""An MLIR value, or a CuTeDSL number."""

# CuTeDSL's MLIR bindings fill these modules when they load, so a type checker sees nothing in them.
ir: Any = import_module("cutlass._mlir.ir")
arith, cf, cute_ir, cute_nvgpu, llvm, scf, vector = (
    cast(Any, import_module(f"cutlass._mlir.dialects.{name}"))
    for name in ("arith", "cf", "cute", "cute_nvgpu", "llvm", "scf", "vector")
)

GLOBAL, SHARED = 1, 3
_DYNAMIC_INDEX = -(2**31)
_EXTREMES = {"arith.maximumf": "max.NaN.f32 $0, $1, $2;", "arith.minimumf": "min.NaN.f32 $0, $1, $2;"}
"""CuTeDSL would make four instructions of each."""


def raw(value: Value) -> Value:
    return value.ir_value() if isinstance(value, cutlass.Numeric) else value


def scalar_type(name: str) -> Any:
    return ir.Type.parse(name)


def byte_width(kind: Any) -> int:
    return kind.width // 8


def lanes_of(value: Value) -> int:
    return value.type.shape[0] if isinstance(value.type, ir.VectorType) else 1


def element_type(value: Value) -> Any:
    return value.type.element_type if isinstance(value.type, ir.VectorType) else value.type


def with_lanes(kind: Any, lanes: int) -> Any:
    return kind if lanes == 1 else ir.VectorType.get([lanes], kind)


def constant(number: float, kind: Any) -> Value:
    return arith.constant(kind, int(number) if isinstance(kind, ir.IntegerType) else float(number))


def emit(name: str, kind: Any, *operands: Value, **attributes: Any) -> Value:
    if name in _EXTREMES and str(element_type(raw(operands[0]))) == "f32":
        lanes = zip(*(unpack(raw(operand)) for operand in operands), strict=True)
        return pack([ptx(_EXTREMES[name], "=f,f,f", scalar_type("f32"), *lane) for lane in lanes])
    return ir.Operation.create(name, results=[kind], operands=[raw(v) for v in operands], attributes=attributes).result


def splat(value: Value, lanes: int) -> Value:
    return value if lanes_of(value) == lanes else vector.broadcast(with_lanes(value.type, lanes), value)


def pack(values: Sequence[Value]) -> Value:
    items = [raw(value) for value in values]
    return items[0] if len(items) == 1 else vector.from_elements(with_lanes(items[0].type, len(items)), items)


def unpack(value: Value) -> list[Value]:
    return [value] if lanes_of(value) == 1 else [vector.extract(value, [], [lane]) for lane in range(lanes_of(value))]


def select(condition: Value, chosen: Value, other: Value) -> Value:
    return emit("arith.select", raw(chosen).type, condition, chosen, other)


def lesser(left: Value, right: Value) -> Value:
    return type(left)(emit("arith.minsi", raw(left).type, left, type(left)(right)))


def greater(left: Value, right: Value) -> Value:
    return type(left)(emit("arith.maxsi", raw(left).type, left, type(left)(right)))


def choose(condition: Value, chosen: Value, other: Value) -> Int32:
    return Int32(select(cutlass.Boolean(condition), Int32(chosen), Int32(other)))


def ceil_div(count: Value, step: Value) -> Value:
    return quotient(count + (step - 1), step)


def quotient(left: Value, right: Value) -> Value:
    """For numbers that are not negative, which spares the sign corrections of `//`."""
    return type(left)(emit("arith.divui", raw(left).type, left, type(left)(right)))


def divide(left: Value, right: Value) -> tuple[Value, Value]:
    whole = quotient(left, right)
    return whole, left - whole * right


def ptx(text: str, constraints: str, kind: Any, *operands: Value, in_place: bool = False) -> Value:
    """Inline PTX. Without a result type it is there for its effect. `in_place` keeps it from moving into a branch."""
    return llvm.inline_asm(
        kind, [raw(operand) for operand in operands], text, constraints, has_side_effects=in_place or kind is None
    )


def ptx_results(text: str, kinds: Sequence[str], *operands: Value) -> list[Value]:
    """Inline PTX on 32-bit registers, with several results. It stays in place, as a warp's instruction must."""
    types, values = [*map(scalar_type, kinds)], [*map(raw, operands)]
    letters = ["r" if isinstance(kind, ir.IntegerType) else "f" for kind in (*types, *(v.type for v in values))]
    constraints = ",".join(f"={letter}" if n < len(types) else letter for n, letter in enumerate(letters))
    results = llvm.inline_asm(llvm.StructType.get_literal(types), values, text, constraints, has_side_effects=True)
    return [llvm.extractvalue(kind, results, [position]) for position, kind in enumerate(types)]


@contextmanager
def when(condition: Value) -> Iterator[None]:
    if condition is True:
        yield
        return
    with ir.InsertionPoint(scf.IfOp(raw(condition)).then_block):
        yield
        scf.YieldOp([])


def either(condition: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    cutlass.if_generate(condition, then, otherwise)


def loop(
    start: Value, stop: Value, step: Value, state: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`state = body(index, *state)` for each index, not unrolled. The index has the type of `stop`."""
    number = type(stop)

    def like_state(values: Sequence[Value]) -> list[Value]:
        return [
            type(old)(new) if isinstance(old, cutlass.Numeric) else new for old, new in zip(state, values, strict=True)
        ]

    op = scf.ForOp(*(raw(number(bound)) for bound in (start, stop, step)), [raw(value) for value in state])
    op.attributes["loop_annotation"] = cutlass.LoopUnroll(count=1)
    with ir.InsertionPoint(op.body):
        following = body(number(op.induction_variable), *like_state(op.inner_iter_args))
        scf.YieldOp([raw(value) for value in following])
    return like_state(op.results)


def repeat(
    state: Sequence[Value], body: Callable[..., Sequence[Value]], between: Callable[..., None] = lambda *_: None
) -> list[Value]:
    """`again, *state = body(*state)`, at least once, with `between(*state)` before each further time.

    The state is CuTeDSL numbers.
    """
    kinds, types = [type(each) for each in state], [raw(each).type for each in state]
    op = scf.WhileOp(types, [*map(raw, state)])
    before, after = op.before.blocks.append(*types), op.after.blocks.append(*types)
    with ir.InsertionPoint(before):
        again, *following = body(*(kind(each) for kind, each in zip(kinds, before.arguments, strict=True)))
        scf.ConditionOp(raw(again), [*map(raw, following)])
    with ir.InsertionPoint(after):
        between(*(kind(each) for kind, each in zip(kinds, after.arguments, strict=True)))
        scf.YieldOp(after.arguments)
    return [kind(each) for kind, each in zip(kinds, op.results, strict=True)]


class Variable:
    """A register that a branch or a loop may change."""

    def __init__(self, first: Value) -> None:
        self._kind = type(first)
        self._held = cute.make_rmem_tensor(1, self._kind)
        self.set(first)

    def get(self) -> Value:
        return self._held[0]

    def set(self, value: Value) -> None:
        self._held[0] = self._kind(value)


@dataclass(frozen=True)
class Memory:
    """Elements of one type, from one address on."""

    pointer: Value
    kind: Any

    @staticmethod
    def at(address: Value, kind: Any, space: int = GLOBAL) -> "Memory":
        return Memory(llvm.inttoptr(llvm.PointerType.get(space), raw(address)), kind)

    @staticmethod
    def shared(kind: Any, count: int) -> "Memory":
        return Memory(cute.arch.alloc_smem(cutlass.Int8, count * byte_width(kind), alignment=16).llvm_ptr, kind)

    def address(self, offset: Value) -> Value:
        index = raw(Int32(offset) if isinstance(offset, int) else offset)
        return llvm.getelementptr(
            self.pointer.type, self.pointer, [index], [_DYNAMIC_INDEX], self.kind, no_wrap_flags="None"
        )

    def load(self, offset: Value, lanes: int = 1) -> Value:
        return llvm.load(with_lanes(self.kind, lanes), self.address(offset), alignment=self._alignment(lanes))

    def store(self, offset: Value, value: Value) -> None:
        llvm.store(value, self.address(offset), alignment=self._alignment(lanes_of(value)))

    def atomic_add(self, offset: Value, value: Value) -> None:
        operator = llvm.AtomicBinOp.add if isinstance(self.kind, ir.IntegerType) else llvm.AtomicBinOp.fadd
        llvm.atomicrmw(operator, self.address(offset), value, llvm.AtomicOrdering.monotonic, syncscope="device")

    def atomic_max(self, offset: Value, bits: Value) -> None:
        llvm.atomicrmw(
            llvm.AtomicBinOp.umax, self.address(offset), bits, llvm.AtomicOrdering.monotonic, syncscope="device"
        )

    def _alignment(self, lanes: int) -> int:
        return min(lanes * byte_width(self.kind), 16)


@dataclass(frozen=True)
class Launch:
    """How a template starts its kernel. `extra` holds what its host code made for it."""

    blocks: Value
    threads: int
    extra: tuple[Any, ...] = ()
    shared_bytes: int | None = None
    cluster: int = 1
    blocks_per_sm: int = 0
    cleared: Sequence[Int64] = ()
    """The addresses of 32-bit words that a small kernel zeroes first."""
    finish: tuple[Value, int] | None = None
    """The blocks and threads of a second kernel, which runs `Template.finish`."""


class Template:
    """Every kernel is called as `kernel(addresses, sizes, sm_count, stream)`."""

    def __init__(self, chained: bool) -> None:
        self.chained = chained
        """Whether the GPU has programmatic dependent launch."""

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        raise NotImplementedError

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        raise NotImplementedError

    def finish(self, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> None:
        raise NotImplementedError

    def await_previous_kernel(self) -> None:
        """Comes before any access to global memory. The next kernel may start its own preparations from here on."""
        if self.chained:
            cute.arch.griddepcontrol_wait()
            cute.arch.griddepcontrol_launch_dependents()

    def entry(self, name: str) -> Callable[..., None]:
        @cute.kernel(preprocess=False)
        def kernel(addresses: Any, sizes: Any, extra: Any) -> None:
            self.device(addresses, sizes, *extra)

        @cute.kernel(preprocess=False)
        def clear(addresses: Any) -> None:
            self.await_previous_kernel()
            for address in addresses:
                Memory.at(address, scalar_type("i32")).store(0, raw(Int32(0)))

        @cute.kernel(preprocess=False)
        def finish(addresses: Any, sizes: Any) -> None:
            self.await_previous_kernel()
            self.finish(addresses, sizes)

        @cute.jit(preprocess=False)
        def launch(addresses: Any, sizes: Any, sm_count: Int32, stream: Any) -> None:
            config = self.host(addresses, sizes, sm_count)
            if config.cleared:
                clear(config.cleared).launch(grid=[1, 1, 1], block=[1, 1, 1], use_pdl=self.chained, stream=stream)
            kernel(addresses, sizes, config.extra).launch(
                grid=[Int32(config.blocks), 1, 1],
                block=[config.threads, 1, 1],
                cluster=[config.cluster, 1, 1] if config.cluster > 1 else None,
                smem=config.shared_bytes,
                min_blocks_per_mp=config.blocks_per_sm,
                preferred_smem_carveout=50 if config.blocks_per_sm > 1 else None,  # else CuTeDSL asks a GPU
                use_pdl=self.chained,
                stream=stream,
            )
            if config.finish:
                grid, block = ([count, 1, 1] for count in config.finish)
                finish(addresses, sizes).launch(grid=grid, block=block, use_pdl=self.chained, stream=stream)

        for each, prefix in ((kernel, name), (clear, f"{name}_clear"), (finish, f"{name}_finish")):
            each.set_name_prefix(prefix, remove_cutlass_symbol=True, keep_mangled_name=False)
        return launch
