"""What follows a matrix product elementwise, and so could run in its kernel."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from xdsl.ir import Operation, SSAValue

from ..dialects import cudnn
from .domain import Domain, anchor_of, is_amax, pin_all

_MOST_STEPS_TO_PRODUCT = 32


@dataclass(frozen=True)
class Epilogue:
    """The matrix products a few elementwise steps before some values. Each step comes after what it reads."""

    products: list[cudnn.AnyMatmul]
    steps: list[Operation]

    @cached_property
    def latest(self) -> cudnn.AnyMatmul:
        """The one whose kernel would compute the values."""
        return reduce(lambda one, other: other if one.is_before_in_block(other) else one, self.products)

    @cached_property
    def domain(self) -> Domain:
        return pin_all(Domain.around(self.latest), self.steps)

    @property
    def own_steps(self) -> list[Operation]:
        """Those that follow the latest product."""
        return [step for step in self.steps if step.results[0] in self.domain.pinned]


def epilogue_before(values: Sequence[SSAValue]) -> Epilogue | None:
    """The nearest steps count, since a residual stream leads back to every product of a model."""
    near: dict[Operation, None] = {}
    pending = deque(value.owner for value in values)
    while pending and len(near) < _MOST_STEPS_TO_PRODUCT:
        if isinstance(op := pending.popleft(), cudnn.PointwiseOp | cudnn.BijectiveViewOp) and op not in near:
            near[op] = None
            pending += (value.owner for value in op.operands)
    products: dict[cudnn.AnyMatmul, None] = {}
    steps: dict[Operation, None] = {}

    def visit(values: Iterable[SSAValue]) -> None:
        for source in (value.owner for value in values):
            if isinstance(source, cudnn.AnyMatmul):
                products[source] = None
            elif isinstance(source, Operation) and source in near and source not in steps:
                visit(source.operands)
                steps[source] = None

    visit(values)
    return Epilogue([*products], [*steps]) if products else None


def is_amax_of_product(op: Operation) -> bool:
    return is_amax(op) and epilogue_before(op.operands) is not None


def branches_of(ops: Sequence[Operation]) -> list[list[Operation]]:
    """The ops of a GEMM's dispatch, in sets whose products never meet. Free ops may be in several."""
    products: dict[Operation, frozenset[Operation]] = {}
    sets: list[frozenset[Operation]] = []
    for op in (op for op in ops if op.results):
        own = frozenset([op] if isinstance(op, cudnn.AnyProduct) else ())
        sources = (value.owner for value in op.operands)
        own = products[op] = own.union(*(products.get(s, ()) for s in sources if isinstance(s, Operation)))
        if own and not any(own <= each for each in sets):
            sets = [*(each for each in sets if not each & own), own.union(*(each for each in sets if each & own))]
    branches: list[list[Operation]] = []
    for each in sets:
        needed: set[object] = {op for op, own in products.items() if own & each}
        for op in reversed(products):
            needed.update(value.owner for value in op.operands if op in needed)
        branches.append([op for op in products if op in needed])
    return sorted(branches, key=lambda branch: ops.index(anchor_of(branch) or branch[0]))


def partner_of(ops: Collection[Operation]) -> int:
    """The widest distance at which a GEMM's ops exchange the columns of its products, or 0."""
    exchanges = ((op, epilogue_before(op.operands)) for op in ops if isinstance(op, cudnn.ExchangeOp))
    return max((op.distance for op, found in exchanges if found and found.latest in ops), default=0)


def pointwise_after(op: Operation) -> set[Operation]:
    """The pointwise ops a few elementwise steps after this one."""
    seen: set[Operation] = set()
    nearest = [op]
    while nearest and len(seen) < _MOST_STEPS_TO_PRODUCT:
        users = dict.fromkeys(use.operation for step in nearest for use in step.results[0].uses)
        nearest = [user for user in users if isinstance(user, cudnn.PointwiseOp | cudnn.ViewOp) and user not in seen]
        seen.update(nearest)
    return {step for step in seen if isinstance(step, cudnn.PointwiseOp)}


def meet(ops: Iterable[Operation]) -> bool:
    """Whether some pointwise op needs them all."""
    return bool(set[Operation].intersection(*map(pointwise_after, ops)))
