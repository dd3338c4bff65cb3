"""What every GEMM family shares: the host code, and the warps' roles.

The first warpgroup feeds the others. Its first warp loads by TMA, and the consumer warps run the epilogue.
"""

from collections.abc import Sequence
from typing import Any

from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ...dialects import kernel
from ...dialects.tilings import consumer_registers
from . import prologue, tracing
from .blocks import Block, Described, MainLoop
from .consumer import consume_tiles
from .epilogue import amax_buffers
from .evaluator import Evaluator
from .loader import load_tiles
from .schedulers import GroupScheduler
from .tracing import Launch, Template, lesser, when
from .warpgroups import GROUP_THREADS, GROUP_WARPS

_REGISTERS = 512
"""Of one thread from each warpgroup, together. They are handed out in eights."""
_WORKING_REGISTERS = 44
"""What a consumer needs beside its accumulators and side loads."""
_GATHERING_REGISTERS, _COMPUTING_REGISTERS = 72, 152
_SEARCHING_REGISTERS = 40


class GemmTemplate(Template):
    main_loop: Any
    """Makes a `MainLoop` of a `Block`."""

    def __init__(self, op: kernel.AnyGemm, chained: bool) -> None:
        super().__init__(chained)
        self.whole, self.op = op, op.parts[0]

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        tiling, parts = self.op.tiling, [*kernel.arguments_of_parts(self.whole, addresses, sizes)]
        described = tuple(Described.of(*part) for part in parts)
        jobs = sum((each.schedule.jobs for each in described), Int32(0))
        return Launch(
            (lesser(jobs, sm_count // tiling.cluster) if tiling.is_persistent else jobs) * tiling.cluster,
            GROUP_THREADS + tiling.consumer_warps * kernel.WARP,
            extra=described,
            shared_bytes=tiling.shared_bytes,
            cluster=tiling.cluster,
            blocks_per_sm=1,
            cleared=[own[buffer] for op, own, _ in parts for buffer in amax_buffers(op)],
        )

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        parts = kernel.arguments_of_parts(self.whole, addresses, sizes)
        block = Block([(*part, own) for part, own in zip(parts, extra, strict=True)])
        loop: MainLoop = self.main_loop(block)
        with when(block.warp == 0):
            for atom in (atom for described in extra for atom in described.atoms()):
                cpasync.prefetch_descriptor(atom)
        with when(block.warp == 1):
            for ring in loop.rings:
                ring.initialise()
        block.synchronise(relaxed=True)
        loop.prepare()
        self.await_previous_kernel()
        if isinstance(block.scheduler, GroupScheduler):
            block.scheduler.read_offsets(addresses[self.op.factor_buffers], block.warp)
        held = _WORKING_REGISTERS + self.op.tiling.accumulator_registers + loop.fragment_registers
        feeder_registers = max(loop.feeder_registers, self._feeder_registers(held))
        groups = self.op.tiling.consumer_warps // GROUP_WARPS
        registers = consumer_registers(groups, feeder_registers)

        def feed() -> None:
            cute.arch.setmaxregister_decrease(feeder_registers)
            with when(block.warp == 0):
                load_tiles(block, loop.ring)
            if self.op.computed:
                with when(block.warp >= prologue.FIRST_WARP):
                    body = Evaluator(self.op, self.op.regions[1].block, addresses, sizes)
                    prologue.Prologue(self.op, body, block.scheduler, loop.ring, block.stages[0]).run()
            loop.issue()
            if self.op.splits > 1:
                block.synchronise()

        def consume() -> None:
            cute.arch.setmaxregister_increase(registers)
            consume_tiles(loop, registers - held)

        tracing.either(block.warp < GROUP_WARPS, feed, consume)
        loop.finish()

    def _feeder_registers(self, held: int) -> int:
        """A prologue that computes takes what the consumers can spare."""
        if not self.op.computed:
            is_plain = not self.op.groups and not self.op.tiling.reductions and len(self.whole.parts) == 1
            return 0 if is_plain and self.op.products == 1 else _SEARCHING_REGISTERS
        spare = range(_GATHERING_REGISTERS, min(_REGISTERS - 8 - 2 * held, _COMPUTING_REGISTERS) + 1, 16)
        return _GATHERING_REGISTERS if prologue.gathered_load(self.op) or not spare else spare[-1]
