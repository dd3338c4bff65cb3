"""A graph's ranked plans, the caller's filters on them, and the walk to the first that builds."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...dialects.errors import CompileError, FallbackWarning, InvalidError, ToolchainError, UnsupportedError
from ...runtime.errors import DeclinedError
from .plans import Plan

Filter = Callable[[Plan], bool]
"""Whether a plan may be used."""


class PlanList:
    """Plans are drawn from the ranking only as far as they are looked at."""

    def __init__(self, filters: Iterable[tuple[str, Filter]] = ()) -> None:
        self._drawn: list[Plan] = []
        self._rest: Iterator[Plan] = iter(())
        self.filters = list(filters)
        self.selected: Plan | None = None
        self.is_pinned = False

    def extend(self, plans: Iterator[Plan]) -> None:
        self._drawn, self._rest = self.all(), plans

    def __iter__(self) -> Iterator[Plan]:
        position = 0
        while position < len(self._drawn) or self._draw():
            yield self._drawn[position]
            position += 1

    def _draw(self) -> bool:
        plan = next(self._rest, None)
        self._drawn += [plan] if plan else []
        return plan is not None

    def all(self) -> list[Plan]:
        return list(self)

    def drawn(self, index: int) -> Any:
        """The plan if it has been looked at, which a launch can afford to ask."""
        return self._drawn[index] if 0 <= index < len(self._drawn) else None

    def at(self, index: int) -> Plan:
        for position, plan in enumerate(self):
            if position == index:
                return plan
        raise InvalidError(f"there is no plan {index}; the graph has {len(self._drawn)}")

    def require_allowed(self, plan: Plan) -> None:
        for what, allows in self.filters:
            if not allows(plan):
                raise UnsupportedError(f"is ruled out by {what}")

    def built(self, plan: Plan) -> Plan:
        self.require_allowed(plan)
        plan.build()
        return plan

    def first(self, attempt: Callable[[Plan], object], refusals: list[str]) -> Plan:
        """The first plan that survives the attempt. `refusals` are the reasons for the plans that are not listed."""
        failures: dict[str, str] = {}
        unbuilt: ToolchainError | None = None
        for plan in [self.selected] if self.is_pinned and self.selected else self:
            try:
                attempt(plan)
            except (CompileError, DeclinedError) as error:
                failures.setdefault(str(error), plan.name)
                unbuilt = error if isinstance(error, ToolchainError) else unbuilt
                continue
            if unbuilt:
                warnings.warn(
                    f"a faster plan needs a kernel, and {unbuilt}. {plan.name} runs instead",
                    FallbackWarning,
                    stacklevel=4,
                )
            return plan
        reasons = [*dict.fromkeys(refusals), *(f"{name}: {failure}" for failure, name in failures.items())]
        raise UnsupportedError(
            "no plan can run this graph:" + "".join(f"\n  {reason}" for reason in reasons or ["none was created"])
        )
