"""Whether ops form a chain: rows, some products of them, and one more product of what those give."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.sizes import Size, product
from ...dialects.tensor import tensor_of
from ..domain import is_anchor
from ..rewriting import returned

_PROLOGUE, _MIDDLE, _EPILOGUE = range(3)
_REDUCING = (cudnn.ReduceOp, cudnn.SoftmaxOp, cudnn.NormOp)


@dataclass(frozen=True)
class Chain:
    block: Block
    firsts: tuple[cudnn.MatmulOp, ...]
    second: cudnn.MatmulOp
    reductions: tuple[cudnn.RowOp, ...]
    """Those of the prologue, which all have one shape."""

    @property
    def products(self) -> tuple[cudnn.MatmulOp, ...]:
        return (*self.firsts, self.second)

    @property
    def extents(self) -> tuple[Size, Size, Size, Size]:
        """m, k, hidden and n."""
        *rows, n = self.second.output.shape
        return product(rows), self.firsts[0].depth, self.second.depth, n

    def bodies(self) -> list[set[Operation]]:
        """The ops that each computes."""
        return [*map(_ops_behind, (self.firsts[0].operands[:1], self.second.operands[:1], returned(self.block)))]


def _ops_behind(values: Sequence[SSAValue]) -> set[Operation]:
    """As far back as the sums of a product."""
    pending, found = [*values], set[Operation]()
    while pending:
        if isinstance(op := pending.pop().owner, Operation) and op not in found:
            found.add(op)
            pending += op.operands[2:] if isinstance(op, cudnn.MatmulOp) else op.operands
    return found


def chain_in(block: Block) -> Chain | None:
    """Whatever follows from a reduction or a product must stay in its row and column, and within its body."""
    products = [op for op in block.ops if isinstance(op, cudnn.MatmulOp)]
    if len(products) < 2 or not all(map(_has_one_weight, products)):
        return None
    chain = Chain(block, tuple(products[:-1]), products[-1], tuple(op for op in block.ops if isinstance(op, _REDUCING)))
    m, k, hidden, _ = chain.extents
    rows = chain.firsts[0].operands[0]
    if any(op.operands[0] is not rows or op.output.shape[-1] != hidden for op in chain.firsts):
        return None
    shapes = {(op.inputs[0].shape, op.axes) for op in chain.reductions}
    along_rows = (axes == (len(shape) - 1,) and (product(shape[:-1]), shape[-1]) == (m, k) for shape, axes in shapes)
    if len(shapes) > 1 or not all(along_rows):
        return None
    bodies: dict[SSAValue, int] = {}
    for op in list(block.ops)[:-1]:
        held = [operand for operand in op.operands if operand in bodies]
        within = {bodies[operand] for operand in held}
        if isinstance(op, cudnn.MatmulOp):
            body = _EPILOGUE if op is chain.second else _MIDDLE
            fits = within <= {body - 1} and bodies.keys().isdisjoint(op.operands[1:])
        elif isinstance(op, _REDUCING):
            body, fits = _PROLOGUE, within <= {_PROLOGUE} and bodies.keys().isdisjoint(op.operands[1:])
        elif held:
            body, fits = min(within), len(within) == 1 and all(_keeps_places(op, each, min(within)) for each in held)
        elif is_anchor(op):
            return None
        else:
            continue
        if not fits:
            return None
        bodies[op.results[0]] = body
    is_linked = chain.second.operands[0] in bodies and product(tensor_of(rows).shape[:-1]) == m
    return chain if is_linked and all(bodies.get(value) == _EPILOGUE for value in returned(block)) else None


def _has_one_weight(op: cudnn.MatmulOp) -> bool:
    """Then its batches are only more rows."""
    return isinstance(op.operands[1], BlockArgument) and product(op.inputs[1].shape[:-2]) == 1


def _keeps_places(op: Operation, operand: SSAValue, body: int) -> bool:
    """Only what a reduction gave may be stretched, and only along its row."""
    old, new = tensor_of(operand).shape, tensor_of(op.results[0]).shape
    if isinstance(op, cudnn.ReshapeOp):
        return old[-1:] == new[-1:]
    stays = old == new or (body == _PROLOGUE and old == (*new[:-1], 1))
    return stays and isinstance(op, cudnn.PointwiseOp | cudnn.BroadcastOp)
