"""Loads of memory that is read once. Its lines leave the L2 cache first, and so push nothing else out."""

from cutlass import Boolean, Int64

from ...dialects.tensor import VECTOR_BYTES
from .tracing import Memory, Value, byte_width, llvm, pack, ptx, scalar_type, select, unpack, with_lanes

_WORD_BYTES = 4
_EVICT_FIRST, _EVICT_NORMAL = 0x12F0000000000000, 0x1000000000000000


def evict_first_if(is_read_once: Value = True) -> Int64:
    """The operand that `.L2::cache_hint` takes."""
    return Int64(select(Boolean(is_read_once), Int64(_EVICT_FIRST), Int64(_EVICT_NORMAL)))


class StreamedMemory(Memory):
    def load(self, offset: Value, lanes: int = 1) -> Value:
        width = byte_width(self.kind)
        if lanes * width == 1:  # inline PTX has no register for one byte
            return super().load(offset)
        start, count = Memory(self.address(offset), self.kind), min(lanes, VECTOR_BYTES // width)
        pieces = [_load(start.address(first), count * width) for first in range(0, lanes, count)]
        return pack(
            [element for bits in pieces for element in unpack(llvm.bitcast(with_lanes(self.kind, count), bits))]
        )


def _load(pointer: Value, size: int) -> Value:
    words, bits = -(-size // _WORD_BYTES), 8 * min(size, _WORD_BYTES)
    word, results = scalar_type(f"i{bits}"), ", ".join(f"${number}" for number in range(words))
    vector = f".v{words}" if words > 1 else ""
    text = f"ld.global.L2::cache_hint{vector}.b{bits} {{{results}}}, [${words}], ${words + 1};"
    constraints = ",".join(["=r" if bits == 32 else "=h"] * words + ["l", "l"])
    kind = llvm.StructType.get_literal([word] * words) if words > 1 else word
    loaded = ptx(text, constraints, kind, llvm.ptrtoint(scalar_type("i64"), pointer), evict_first_if(), in_place=True)
    return pack([llvm.extractvalue(word, loaded, [number]) for number in range(words)]) if words > 1 else loaded
