"""Adds up the sums of blocks that share a tile's K, always in the order of their ranks, so every run has the same bits.

Each warp of the tile is finished by one block of the cluster, into whose shared memory the others write.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

from cutlass import Float32, Int32, cute

from ...dialects.kernel import WARP
from . import tracing
from .fragments import Share
from .tracing import SHARED, Memory, Value, ptx

_VECTOR = 4
_REGISTER_BYTES = 4 * WARP


class PartialSums:
    def __init__(self, share: Share, pointer: Any, rank: Int32) -> None:
        self.share, self.rank, self.splits = share, rank, share.op.splits
        slot, self.owner = tracing.divide(share.place, self.splits)
        self.part_bytes = len(share.registers) * _REGISTER_BYTES
        own = Int32(cute.arch.lane_idx()) * (4 * _VECTOR)
        self.first = Int32(pointer.toint()) + slot * (self.splits * self.part_bytes) + own

    def send(self, sum_in: Callable[[int], Value]) -> None:
        here = self.first + self.rank * self.part_bytes
        there = Int32(ptx("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", Int32.mlir_type, here, self.owner))
        for first in self.share.registers[::_VECTOR]:
            text = f"st.shared::cluster.v4.f32 [$0+{first * _REGISTER_BYTES}], {{$1, $2, $3, $4}};"
            ptx(text, "r,f,f,f,f,~{memory}", None, there, *map(sum_in, range(first, first + _VECTOR)))

    def totals(self) -> Callable[[int], Value]:
        """In the owner, once the cluster has met."""
        parts = [Memory.at(self.first + n * self.part_bytes, Float32.mlir_type, SHARED) for n in range(self.splits)]

        @cache
        def vector(number: int) -> list[Value]:
            loaded = [part.load(number * _VECTOR * WARP, _VECTOR) for part in parts]
            return tracing.unpack(reduce(lambda a, b: tracing.emit("arith.addf", a.type, a, b), loaded))

        return lambda register: vector(register // _VECTOR)[register % _VECTOR]
