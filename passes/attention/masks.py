"""Sorts what is done to an attention's scores into its scale, region, bias, mask and band."""

import math
from dataclasses import replace
from functools import reduce

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.attention import HIDING_DEPTH
from ...dialects.dtypes import F32
from ...dialects.tensor import tensor_of
from .bands import Band, every_row_sees_a_key, narrowed, open_conjuncts
from .conditions import Conditions, Conjuncts, as_mask, joined
from .formulas import Formulas
from .operands import Operands
from .scores import Step, read_region, with_region, without_scale
from .terms import Term, Terms


def has_plain_rows(op: cudnn.SdpaOp) -> bool:
    """Whether the shapes say which keys a row has, and the region, bias, mask and band say all that befalls them."""
    return op.is_plain and not op.alibi and op.inputs[0].dtype.bytes <= 4


def may_hide_keys(step: Step) -> bool:
    """Whether a function of the scores reads a tensor that could lower some keys as far as a mask does."""
    return any(tensor_of(value).shape[3] != 1 for value in step.tensors())


def with_analysed_masks(b: GraphBuilder, op: cudnn.SdpaOp, formulas: Formulas) -> cudnn.SdpaOp | None:
    """An op that means the same. None if there is nothing to analyse."""
    if not has_plain_rows(op) or op.port("blocks") or not (op.regions or op.port("bias") or op.port("mask")):
        return None
    if op.dropout or (last := read_region(b, op)) is None:  # only cuDNN draws dropout, and may refuse another form
        return None
    reader, band = Terms(Conditions(Operands(b, formulas))), Band.of(op)
    base, terms = reader.peeled(last)
    if bias := op.port("bias"):
        terms += reader.of_addend(bias, F32)
    if mask := op.port("mask"):
        terms.append(Term(reader.conditions.of_truth(mask), op.fill))
    terms = [each for term in terms for each in _without_truths(term, formulas, band)]
    if _hide_for_good(terms, base, formulas, band):
        terms = [replace(term, fill=-math.inf) for term in terms]
    terms, hidden = _without_infinite_masks(terms)
    band, visible = narrowed(formulas, hidden, band)
    fill = -math.inf
    if not visible:
        terms, visible, fill = _without_finite_mask(terms, base)
    terms, bias = _without_bias(b, terms, keeps_whole=not op.regions)
    last, factor = without_scale(reduce(reader.applied, terms, base))
    return with_region(
        b, op, last, scale=op.scale * factor, bias=bias, mask=as_mask(b, visible), fill=fill, **band.params
    )


def _without_truths(term: Term, formulas: Formulas, band: Band) -> list[Term]:
    if visible := open_conjuncts(formulas, term.visible, band.shape):
        return [replace(term, visible=visible)]
    return _rest_of(term)


def _rest_of(term: Term) -> list[Term]:
    return [Term(addend=term.rest, rest=term.rest)] if term.rest else []


def _hide_for_good(terms: list[Term], base: Step, formulas: Formulas, band: Band) -> bool:
    """Whether finite fills are as good as -inf: every row keeps a score that nothing has lowered."""
    if may_hide_keys(base) or any(term.rest or term.fill > -HIDING_DEPTH for term in terms):
        return False
    return every_row_sees_a_key(formulas, joined(*(term.visible for term in terms)), band)


def _without_infinite_masks(terms: list[Term]) -> tuple[list[Term], Conjuncts]:
    """They may wait until the end, unless a finite fill would take the place of their -inf."""
    start = max((n + 1 for n, term in enumerate(terms) if term.selects and term.fill != -math.inf), default=0)
    kept, hidden = terms[:start], list[Conjuncts]()
    for term in terms[start:]:
        is_infinite = term.visible and term.fill == -math.inf
        kept += _rest_of(term) if is_infinite else [term]
        hidden += [term.visible] if is_infinite else []
    return kept, joined(*hidden)


def _without_finite_mask(terms: list[Term], base: Step) -> tuple[list[Term], Conjuncts, float]:
    """An additive mask is a selection only if it is alone, since a key that two of them hide lies twice as low."""
    if len(terms) == 1 and terms[0].visible and terms[0].replaces_scores and not may_hide_keys(base):
        return _rest_of(terms[0]), terms[0].visible, terms[0].fill
    start = len(terms)
    while start and terms[start - 1].selects and terms[start - 1].fill == terms[-1].fill:
        start -= 1
    last = terms[start:]
    return terms[:start], joined(*(term.visible for term in last)), last[0].fill if last else -math.inf


def _without_bias(b: GraphBuilder, terms: list[Term], keeps_whole: bool) -> tuple[list[Term], SSAValue | None]:
    """Of the last addends, the one that is most like a mask. Those that came as one bias stay one."""
    start = max((n + 1 for n, term in enumerate(terms) if term.selects), default=0)
    addends = [term.addend for term in terms[start:] if term.addend]
    if not addends:
        return terms, None
    if keeps_whole:
        return terms[:start], reduce(lambda x, y: b.op(cudnn.PointwiseOp, x, y, mode="add"), addends)
    ranks = [(tensor_of(value).shape[3] != 1, tensor_of(value).shape[1] == 1, n) for n, value in enumerate(addends)]
    place = max(ranks)[2]
    return [*terms[: start + place], *terms[start + place + 1 :]], addends[place]
