"""Merges the dispatches of narrow products in a row into one, where that is estimated to be faster."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cudnn
from ..dialects.builder import GraphBuilder
from ..dialects.dispatch import DispatchOp
from ..dialects.target import Target
from .engines import ENGINES, Gate, offer_for
from .engines.base import PLAIN_FLOPS, Offer, roofline_seconds
from .rewriting import erase, readers_through_views, returned, views_above

_MOST_PROLOGUE_DEPTH = 3


def merge_chains(block: Block, gate: Gate, label_of: Callable[[Iterable[Operation]], str]) -> None:
    engine = ENGINES["chain"]
    if engine.name in gate.without or gate.prefer not in ("", engine.name):
        return
    order = {op: position for position, op in enumerate(block.ops)}
    for last in (op for op in order if isinstance(op, DispatchOp) and op.engine == "gemm"):
        candidates = ([*sorted(earlier, key=order.__getitem__), last] for earlier in _candidates(last))
        for members in filter(_is_closed, candidates):
            operands, body = _merged(members)
            ops = list(body.ops)[:-1]
            if not isinstance(offer := engine.offer(ops[0], gate.target), Offer):
                continue
            apart = sum(_seconds(member, gate.target) for member in members)
            if apart <= offer.seconds and not gate.prefer:
                last.refusals = (*last.refusals, f"chain: {_comparison(offer.seconds, apart)}")
                break
            reason = "chain is preferred" if gate.prefer else _comparison(apart, offer.seconds)
            params = {
                "engine": engine.name,
                "label": label_of(ops),
                "knobs": offer.knobs,
                "refusals": (f"gemm: {reason}",),
            }
            _replace(members, DispatchOp.make(operands, last.result_types, [body], **params))
            break


def _comparison(slower: float, faster: float) -> str:
    return f"estimated at {slower * 1e6:.1f} us, against {faster * 1e6:.1f} us"


def _seconds(dispatch: DispatchOp, target: Target) -> float:
    return max(offer_for(dispatch, target).seconds, roofline_seconds(dispatch, target, PLAIN_FLOPS))


def _rows_of(dispatch: DispatchOp) -> set[SSAValue]:
    """The operands that its left factors are made of."""
    needed = {op.operands[0] for op in dispatch.tensor_ops if isinstance(op, cudnn.MatmulOp)}
    for op in reversed(dispatch.block.ops):
        needed.update(op.operands if needed.intersection(op.results) else ())
    return {outer for outer, inner in zip(dispatch.operands, dispatch.block.args, strict=True) if inner in needed}


def _producers(values: Iterable[SSAValue], engine: str) -> set[DispatchOp]:
    ops = (views_above(value)[0].owner for value in values)
    return {op for op in ops if isinstance(op, DispatchOp) and op.engine == engine and not op.in_place}


def _candidates(last: DispatchOp) -> Iterator[set[DispatchOp]]:
    """The dispatches that might join this one. A gate may stand in a dispatch of its own."""
    if firsts := _producers(_rows_of(last), "gemm"):
        rows = {value for first in firsts for value in _rows_of(first)}
        others = _producers((operand for first in firsts for operand in first.operands), "gemm")
        firsts |= {other for other in others if _rows_of(other) == rows}
        yield from _with_prologues(firsts, rows, _MOST_PROLOGUE_DEPTH)


def _with_prologues(members: set[DispatchOp], values: Iterable[SSAValue], depth: int) -> Iterator[set[DispatchOp]]:
    """The longest first. A norm that is written by hand may take several row kernels."""
    if depth and (earlier := _producers(values, "loop") - members):
        yield from _with_prologues(members | earlier, (value for op in earlier for value in op.operands), depth - 1)
    yield members


def _is_closed(members: Sequence[DispatchOp]) -> bool:
    """Whether only the last one's results are needed elsewhere."""
    return all(
        reader in members for op in members[:-1] for result in op.results for reader in readers_through_views(result)
    )


def _merged(members: Sequence[DispatchOp]) -> tuple[list[SSAValue], Block]:
    """The operands and the body of a dispatch that does all their work."""
    body, operands, inside = Block(), list[SSAValue](), dict[SSAValue, SSAValue]()
    for member in members:
        for operand, argument in zip(member.operands, member.block.args, strict=True):
            root, views = views_above(operand)
            if root.owner in members:
                body.add_ops([view.clone(inside) for view in views if view.result not in inside])
            elif operand not in inside:
                inside[operand] = body.insert_arg(operand.type, len(operands))
                operands.append(operand)
            inside[argument] = inside[operand]
        body.add_ops([op.clone(inside) for op in member.tensor_ops])
        inside.update(zip(member.results, [inside[value] for value in returned(member.block)], strict=True))
    body.add_op(cudnn.ReturnOp.make([inside[result] for result in members[-1].results]))
    return operands, body


def _replace(members: Sequence[DispatchOp], chain: DispatchOp) -> None:
    GraphBuilder(members[-1]).insert(chain)
    for old, new in zip(members[-1].results, chain.results, strict=True):
        old.replace_all_uses_with(new)
    for member in reversed(members):
        _erase_with_views(member)


def _erase_with_views(op: Operation) -> None:
    for view in {use.operation for result in op.results for use in result.uses}:
        _erase_with_views(view)
    erase(op)
