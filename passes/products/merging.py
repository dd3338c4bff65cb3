"""When the groups of several products become one, and what an epilogue has room for."""

from copy import copy

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.tilings import MOST_PRODUCTS
from ..domain import is_anchor
from ..engines.gemm import MOST_REDUCTIONS
from ..epilogues import epilogue_before, partner_of
from ..groups import Group, Grouping
from ..rewriting import views_above
from .operands import are_alike, are_siblings, has_contiguous_rows, interleaved_source

MOST_BRANCHES = 4


def merge_siblings(grouping: Grouping, group: Group, op: Operation) -> None:
    """Takes in the earlier products of the same A that the op needs at its points, if nothing reads them yet."""
    others = dict.fromkeys(grouping.home[operand] for operand in op.operands if operand in grouping.home)
    for other in (other for other in others if group.is_gemm and other.rank < group.rank and grouping.can_wait(other)):
        ops, a = [*other.ops, *group.ops], group.anchor.operands[0]
        products = [*filter(is_anchor, ops)]
        if len(products) > MOST_PRODUCTS or not all(are_siblings(group.anchor, each) for each in products):
            continue
        if partner_of(ops) or any(each.operands[1].owner in ops for each in products):  # or interleaved weights
            continue
        assert group.domain and other.domain
        domain = copy(group.domain)
        domain.pinned = group.domain.pinned | other.domain.pinned
        if domain.position(op) is not None and (a in other.reads) == (a in group.reads):
            group.domain = domain
            grouping.absorb(group, other)
            _load_interleaved(group, products)


def _load_interleaved(group: Group, products: list[Operation]) -> None:
    """TMA cannot load every other element of a contiguous axis."""
    if (source := interleaved_source(products)) and has_contiguous_rows(source):
        for weights in (product.operands[1] for product in products):
            assert isinstance(weights.owner, Operation)
            group.ops[weights.owner] = group.reads.pop(weights)
        group.reads[source] = None


def share_launches(grouping: Grouping) -> None:
    """Products of one A that never meet, such as Q, K and V, still take one launch and fill its waves together."""
    shared: dict[SSAValue, list[list[Group]]] = {}
    for group in sorted(filter(_is_plain, grouping.groups), key=lambda group: group.rank):
        sets = shared.setdefault(group.anchor.operands[0], [])
        sources = (grouping.home.get(views_above(value)[0]) for value in group.reads)
        latest = max((source.rank for source in sources if source), default=-1)
        able = (own for own in sets if own[0].rank > latest and are_alike(own[0].anchor, group.anchor))
        if own := next((own for own in able if len(own) < MOST_BRANCHES), None):
            own.append(group)
            group.rank = own[0].rank
        else:
            sets.append([group])
    for first, *others in (own for sets in shared.values() for own in sets):
        for other in others:
            grouping.absorb(first, other)


def _is_plain(group: Group) -> bool:
    is_matmul = group.is_gemm and isinstance(group.anchor, cudnn.MatmulOp)
    return is_matmul and group.anchor.operands[0] in group.reads and sum(map(is_anchor, group.ops)) == 1


def has_room(group: Group, op: Operation) -> bool:
    """An epilogue has a few reductions over the same columns, and one product's sums at one other column."""
    if isinstance(op, cudnn.ReducePartsOp):
        lengths = [inner.length for inner in (*group.ops, op) if isinstance(inner, cudnn.ReducePartsOp)]
        return group.is_gemm and len(lengths) <= MOST_REDUCTIONS and len(set(lengths)) == 1
    if isinstance(op, cudnn.ExchangeOp):
        products = sum(isinstance(inner, cudnn.AnyMatmul) for inner in group.ops)
        return group.is_gemm and products == 1 and not partner_of(group.ops) and bool(epilogue_before(op.operands))
    return True
