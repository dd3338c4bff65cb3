"""Warpgroups, and the named barriers at which they meet and take turns."""

from collections.abc import Iterator
from contextlib import contextmanager

from cutlass import Int32, cute

from ...dialects.kernel import WARP
from ...dialects.kernel.chain import MOST_GROUPS
from .tracing import choose, when

GROUP_WARPS = 4
GROUP_THREADS = GROUP_WARPS * WARP
_OWN_BARRIERS, _TURN_BARRIERS = 1, 1 + MOST_GROUPS
"""The first of each kind. Every group has its own."""


class Turns:
    """With `pingpong`, the groups start their products one after another, and so work in each other's shadow."""

    def __init__(self, group: Int32, groups: int, pingpong: bool) -> None:
        self.group, self.is_last, self.pingpong = group, group == groups - 1, pingpong

    def begin(self) -> None:
        if self.pingpong:
            with when(self.is_last):
                self._pass_on()

    @contextmanager
    def own(self) -> Iterator[None]:
        if self.pingpong:
            cute.arch.barrier(barrier_id=_TURN_BARRIERS + self.group, number_of_threads=2 * GROUP_THREADS)
        yield
        if self.pingpong:
            self._pass_on()

    def meet(self) -> None:
        """All threads of this group."""
        cute.arch.barrier(barrier_id=_OWN_BARRIERS + self.group, number_of_threads=GROUP_THREADS)

    def _pass_on(self) -> None:
        following = choose(self.is_last, 0, self.group + 1)
        cute.arch.barrier_arrive(barrier_id=_TURN_BARRIERS + following, number_of_threads=2 * GROUP_THREADS)
