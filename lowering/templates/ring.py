"""A ring of buffers between a producer and its consumers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cutlass import Int32, cute

from .tracing import Value, divide, loop, ptx, select, when


class Position(NamedTuple):
    stage: Int32
    phase: Int32

    @staticmethod
    def first() -> "Position":
        return Position(Int32(0), Int32(0))

    def through(
        self, start: Value, stop: Value, step: Value, body: Callable[[Any, "Position"], "Position"]
    ) -> "Position":
        """A loop whose body moves on from here."""
        return Position(*loop(start, stop, step, self, lambda index, *at: body(index, Position(*at))))


def _wait(barrier: Any, phase: Int32) -> None:
    """CuTeDSL's own wait goes to sleep between tries, which costs a small GEMM 4%."""
    spin = "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }"
    ptx(spin, "r,r,~{memory}", None, Int32(barrier.toint()), phase)


class Ring:
    """A stage is full once its bytes have arrived, and empty after so many `releases`, from all of the cluster.

    Beside TMA, so many `writers` may fill it, each a thread that then arrives. With `has_readers`, threads
    load from it themselves, and not only the tensor cores.
    """

    def __init__(
        self, barriers: Any, stages: int, releases: int, cluster: int, writers: int = 0, has_readers: bool = False
    ) -> None:
        self.has_readers = has_readers
        self.full, self.empty = barriers, barriers + stages
        self.stages, self.releases, self.cluster, self.writers = stages, releases, cluster, writers

    def initialise(self) -> None:
        with cute.arch.elect_one():
            for stage in range(self.stages):
                cute.arch.mbarrier_init(self.full + stage, 1 + self.writers)
                cute.arch.mbarrier_init(self.empty + stage, self.releases)
        cute.arch.mbarrier_init_fence()

    def next(self, at: Position) -> Position:
        wraps = at.stage == self.stages - 1
        return Position(Int32(select(wraps, Int32(0), at.stage + 1)), Int32(select(wraps, at.phase ^ 1, at.phase)))

    def skip(self, at: Position, count: Value) -> Position:
        laps, stage = divide(at.stage + count, self.stages)
        return Position(stage, at.phase ^ (laps & 1))

    def await_empty(self, at: Position) -> None:
        _wait(self.empty + at.stage, at.phase ^ 1)

    def expect(self, at: Position, size: Value) -> None:
        with cute.arch.elect_one():
            cute.arch.mbarrier_arrive_and_expect_tx(self.full + at.stage, size)

    def await_full(self, at: Position) -> None:
        _wait(self.full + at.stage, at.phase)
        if self.writers:  # a thread cannot fence its own asynchronous copies before it arrives
            cute.arch.fence_proxy("async.shared", space="cta")

    def release(self, stage: Int32) -> None:
        if self.has_readers:  # an arrival does not wait for loads, and TMA could overtake them
            cute.arch.fence_proxy("async.shared", space="cta")
            cute.arch.sync_warp()
        lane = Int32(cute.arch.lane_idx())
        with when(lane < self.cluster):
            cute.arch.mbarrier_arrive(self.empty + stage, lane if self.cluster > 1 else None)

    def drain(self, at: Position) -> None:
        """A block must outlive the releases that its neighbour sends it."""
        for _ in range(self.stages if self.cluster > 1 else 0):
            self.await_empty(at)
            at = self.next(at)
