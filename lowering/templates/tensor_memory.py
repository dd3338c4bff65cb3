"""sm100's tensor memory: a block's allocation, and how a warp moves 16 lanes of it to and from its registers.

Warp `w` of a block reaches only the 32 lanes from `32 * (w % 4)` on.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cutlass import Float32, Int32, cute

from .tracing import SHARED, Memory, Value, ptx, ptx_results, scalar_type, when

LANE_SHIFT = 16
"""An address has the lane in its upper half, and the column in its lower."""
ISSUING_WARP = 1
SUMS, PAIRS = "16x256b", "16x128b"
"""As a warp-level MMA has them: 32-bit sums, and the pairs of a 16-bit left factor."""
_REGISTERS = {SUMS: 4, PAIRS: 2}
"""Of a thread in one repetition of the shape, which covers twice as many columns."""
_MOST_REGISTERS = 64


def fence(side: str) -> None:
    """Orders tcgen05's work "before" or "after" a barrier."""
    ptx(f"tcgen05.fence::{side}_thread_sync;", "~{memory}", None)


class Allocation:
    """The issuing warp makes it and frees it. `word` is in shared memory, and all threads `meet`."""

    def __init__(self, word: Any, columns: int, warp: Int32, meet: Callable[[], None], paired: bool = False) -> None:
        self._word, self._columns = cute.recast_ptr(word, dtype=Int32), columns
        self._warp, self._meet, self._paired = warp, meet, paired

    def make(self) -> None:
        with when(self._warp == ISSUING_WARP):
            cute.arch.sync_warp()
            cute.arch.alloc_tmem(self._columns, self._word, self._paired)
            cute.arch.relinquish_tmem_alloc_permit(self._paired)
        self._synchronise()

    def free(self) -> None:
        self._synchronise()
        with when(self._warp == ISSUING_WARP):
            cute.arch.dealloc_tmem(self.pointer(), self._columns, self._paired)

    def pointer(self) -> Any:
        return cute.arch.retrieve_tmem_ptr(Float32, 16, self._word)

    def address(self) -> Int32:
        return Int32(Memory.at(Int32(self._word.toint()), scalar_type("i32"), SHARED).load(0))

    def _synchronise(self) -> None:
        cute.arch.sync_warp()
        fence("before")
        self._meet()
        fence("after")


def _runs(shape: str, count: int) -> Iterator[tuple[int, str, str]]:
    """Each instruction's first column, its shape with a repetition that is a power of two, and its registers."""
    first = 0
    while first < count:
        length = min(2 ** ((count - first).bit_length() - 1), _MOST_REGISTERS)
        registers = ", ".join(f"${number}" for number in range(first, first + length))
        yield 2 * first, f"sync.aligned.{shape}.x{length // _REGISTERS[shape]}.b32", f"{{{registers}}}"
        first += length


def load_sums(address: Int32, count: int) -> list[Value]:
    """So many for each thread. One statement holds the wait, so that no use can move before it."""
    columns, forms, registers = zip(*_runs(SUMS, count), strict=True)
    loads = (f"tcgen05.ld.{form} {registers[n]}, [${count + n}]; " for n, form in enumerate(forms))
    text = f"{''.join(loads)}tcgen05.wait::ld.sync.aligned;"
    return ptx_results(text, ["f32"] * count, *(address + column for column in columns))


def store(shape: str, address: Int32, words: Sequence[Value]) -> None:
    """`await_stores` must follow."""
    columns, forms, registers = zip(*_runs(shape, len(words)), strict=True)
    text = " ".join(f"tcgen05.st.{form} [${len(words) + n}], {registers[n]};" for n, form in enumerate(forms))
    constraints = ("f," if shape == SUMS else "r,") * len(words) + "r," * len(columns)
    ptx(text, constraints + "~{memory}", None, *words, *(address + column for column in columns))


def await_stores() -> None:
    ptx("tcgen05.wait::st.sync.aligned;", "~{memory}", None)
