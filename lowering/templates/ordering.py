"""What the templates that sort, scan and count share: a thread's place in a row, and steps taken together."""

from collections.abc import Callable, Sequence
from functools import reduce

from cutlass import Int32, Int64, cute

from ...dialects.kernel import WARP, ordering
from . import tracing
from .evaluator import Evaluator, Lanes, Point
from .tracing import Launch, Memory, Template, Value, emit, lesser, raw, select, when

Combine = Callable[[Value, Value], Value]


def integer_type(bits: int) -> Value:
    return tracing.scalar_type(f"i{bits}")


def compare(relation: str, left: Value, right: Value) -> Value:
    predicate = tracing.arith.CmpIPredicate[relation]
    return tracing.arith.cmpi(predicate, raw(left), raw(right))


def combiner(name: str) -> Combine:
    return lambda left, right: emit(f"arith.{name}", raw(left).type, left, right)


def words_of(value: Value) -> list[Value]:
    """The 32-bit words of a number, from the lowest."""
    whole, word = integer_type(raw(value).type.width), integer_type(32)
    bits = raw(value) if raw(value).type == whole else emit("arith.bitcast", whole, value)
    if whole == word:
        return [bits]
    shifted = (emit("arith.shrui", whole, bits, tracing.constant(shift, whole)) for shift in range(0, whole.width, 32))
    return [emit("arith.trunci", word, each) for each in shifted]


def from_words(words: Sequence[Value], kind: Value) -> Value:
    whole = integer_type(kind.width)
    bits = raw(words[0])
    if len(words) > 1:
        wide = (emit("arith.extui", whole, word) for word in words)
        placed = (emit("arith.shli", whole, each, tracing.constant(32 * n, whole)) for n, each in enumerate(wide))
        bits = reduce(combiner("ori"), placed)
    return bits if kind == whole else emit("arith.bitcast", kind, bits)


def warp_instruction(text: str, *operands: Value) -> Value:
    """One with a 32-bit result, which all lanes run."""
    numbers = [raw(Int32(each) if isinstance(each, int) else each) for each in operands]
    return tracing.ptx(text, ",".join(["=r", *"r" * len(numbers)]), integer_type(32), *numbers, in_place=True)


def shuffle(mode: str, value: Value, lane: Value) -> Value:
    text = f"shfl.sync.{mode}.b32 $0, $1, $2, {0 if mode == 'up' else WARP - 1}, -1;"
    return from_words([warp_instruction(text, word, lane) for word in words_of(value)], raw(value).type)


def steps_below(count: int) -> list[int]:
    """1, 2, 4, ..."""
    return [1 << step for step in range((count - 1).bit_length())]


def thread_index() -> Int32:
    return Int32(cute.arch.thread_idx()[0])


def block_index() -> Int64:
    return Int64(cute.arch.block_idx()[0])


def store_all(body: Evaluator, points: Sequence[tuple[Point, Value]], lanes: int = 1) -> None:
    """Runs the body's stores at each point whose condition holds. All loads come first, so that they overlap."""
    prepared = [[body.prepare_store(op, point) for op in body.stores] for point, _ in points]
    for (_, inside), outcomes in zip(points, prepared, strict=True):
        with when(inside):
            for op, outcome in zip(body.stores, outcomes, strict=True):
                body.store(op, *outcome, lanes=lanes)


def column_at(column: Value, columns: Value, lanes: int = 1) -> Lanes:
    """Past the row's end it repeats the last one, so loads need no branch."""
    return Lanes(raw(Int64(lesser(column, columns - lanes))), lanes)


def scan_threads(
    value: Value, combine: Combine, identity: Value, row_threads: int, threads: int
) -> tuple[Value, Value]:
    """Each thread's value combined over the earlier threads of its row, and over all of them."""
    thread, width = thread_index(), min(row_threads, WARP)
    lane = thread & (width - 1)
    for distance in steps_below(width):
        value = select(lane >= distance, combine(shuffle("up", value, distance), value), value)
    before = select(lane >= 1, shuffle("up", value, 1), identity) if width > 1 else identity
    if row_threads <= WARP:
        return before, shuffle("idx", value, thread | (width - 1)) if width > 1 else value
    warps, warp = row_threads // WARP, thread >> 5
    totals = Memory.shared(raw(value).type, threads // WARP)
    with when(lane == WARP - 1):
        totals.store(warp, value)
    cute.arch.sync_threads()
    own = totals.load((warp & -warps) + (lane & (warps - 1)))
    cute.arch.sync_threads()  # before a next round writes there
    earlier, total = scan_threads(own, combine, identity, warps, threads)
    return combine(shuffle("idx", earlier, warp & (warps - 1)), before), total


class RowsTemplate(Template):
    def __init__(self, op: ordering.RowsOp, chained: bool) -> None:
        super().__init__(chained)
        self.kernel = op

    def bodies(self, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> list[Evaluator]:
        return [Evaluator(self.kernel, region.block, addresses, sizes) for region in self.kernel.regions]


class SharedRowsTemplate(RowsTemplate):
    """A block takes several rows, or one."""

    def __init__(self, op: ordering.SharedRowsOp, chained: bool) -> None:
        super().__init__(op, chained)
        self.row_threads, self.rows_per_block = op.row_threads, op.threads // op.row_threads

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        return Launch(tracing.ceil_div(sizes[0], self.rows_per_block), self.kernel.threads)

    def place(self, rows: Int64) -> tuple[Value, Value, Int32]:
        """This thread's row, held inside the tensor; whether it was; and its number among the row's threads."""
        row_in_block, part = tracing.divide(thread_index(), self.row_threads)
        row = block_index() * self.rows_per_block + Int64(row_in_block)
        return raw(lesser(row, rows - 1)), row < rows, part
