"""Attention. One warp decides which tiles of keys each tile of queries visits, and the warpgroups follow its notes.

A step multiplies the queries by one tile of keys, and the weights of the step before by their values. Steps run on from
one tile of queries to the next, so short sequences leave no gap. While one group weighs, another has the tensor cores.
"""

from collections.abc import Sequence
from typing import Any

from cutlass import Int32, Int64, cute

from ...dialects import kernel
from . import tracing
from .attention_block import Block
from .attention_consumer import Consumer
from .attention_float8 import Transposer
from .attention_loader import Loader
from .attention_loop import MainLoop
from .attention_matrices import matrices_of
from .attention_results import JOINING_THREADS, join_parts, joining_blocks
from .attention_schedule import Schedule
from .attention_sm100 import Sm100Loop
from .tracing import Launch, Template, when
from .warpgroups import GROUP_THREADS, GROUP_WARPS


class AttentionTemplate(Template):
    def __init__(self, op: kernel.AttentionOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        op = self.op
        return Launch(
            Schedule(op, sizes).blocks(sm_count),
            (op.groups + 1) * GROUP_THREADS,
            extra=([matrix.describe(addresses) for matrix in matrices_of(op, sizes)],),
            shared_bytes=op.tiling.shared_bytes,
            blocks_per_sm=1,
            cleared=[addresses[buffer] for buffer in (*op.maxima, *[-1] * op.counts)],
            finish=(joining_blocks(op, sizes), JOINING_THREADS) if op.split_lanes else None,
        )

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (described,) = self.op, extra
        block = Block(op, addresses, sizes)
        loop = (Sm100Loop if op.tiling.has_issuer else MainLoop)(block)
        with when(block.warp == 0):
            for atom, _ in described:
                cute.nvgpu.cpasync.prefetch_descriptor(atom)
        rings = [block.ring, block.q_ring] + ([Transposer(block).ring] if op.float8 else [])
        for number, ring in enumerate(rings, 1):
            with when(block.warp == number):
                ring.initialise()
        loop.begin()
        self.await_previous_kernel()

        def feed() -> None:
            if op.groups > 1:
                cute.arch.setmaxregister_decrease(op.tiling.feeder_registers)
            with when(block.warp == 0):
                Loader(block, described).run()
            loop.issue()
            if op.float8:
                Transposer(block).run()

        def consume() -> None:
            if op.groups > 1:
                cute.arch.setmaxregister_increase(op.tiling.registers)
            Consumer(block, loop).run()

        tracing.either(block.warp < GROUP_WARPS, feed, consume)
        loop.end()

    def finish(self, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> None:
        join_parts(self.op, addresses, sizes)
