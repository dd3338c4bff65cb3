"""The last things that are done to the scores, as a list: each adds a tensor, hides some scores, or does both."""

import math
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ...dialects.cudnn.attention import HIDING_DEPTH
from ...dialects.dtypes import F32, DType
from ...dialects.tensor import tensor_of
from .conditions import FALSE, Conditions, Conjuncts, as_mask
from .numbers import constant_factor, is_widening, number_in, rounded, spacing
from .scores import ONE, Step, applied

_ABSORBED_SPACING = 32
"""A sum whose floats are this far apart no longer shows a score."""


@dataclass(frozen=True)
class Term:
    visible: Conjuncts = ()
    fill: float = -math.inf
    """What is added to the other scores, or without an addend what takes their place."""
    addend: SSAValue | None = None
    rest: SSAValue | None = None
    """What the addend is at the visible scores, unless that is 0."""
    sum_dtype: DType = F32

    @property
    def selects(self) -> bool:
        return self.addend is None

    @property
    def replaces_scores(self) -> bool:
        return self.selects or spacing(self.fill, self.sum_dtype) >= _ABSORBED_SPACING


class Terms:
    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.operands, self.b = conditions, conditions.operands, conditions.operands.b

    def peeled(self, step: Step) -> tuple[Step, list[Term]]:
        """The function that comes before the terms, and the terms in their order."""
        inner = [operand for operand in step.operands if isinstance(operand, Step)]
        if len(inner) != 1 or not step.mode:
            return step, []
        place = step.operands.index(inner[0])
        others = [operand for operand in step.operands if isinstance(operand, SSAValue)]
        base, terms = self.peeled(inner[0])
        if step.mode in ("add", "sub") and (step.mode, place) != ("sub", 1):
            addend = others[0] if step.mode == "add" else self.b.pointwise("neg", others[0], compute=F32)
            return base, terms + self.of_addend(addend, step.written_dtype)
        if step.mode == "where" and place and (fill := number_in(others[1])) is not None and fill < 0:
            return base, [*terms, Term(self.conditions.of_truth(others[0], place == 1), fill)]
        moved = [self._moved_behind(term, step) for term in terms]
        if not terms or not all(moved):
            return step, []
        operands = tuple(base if operand is inner[0] else operand for operand in step.operands)
        return replace(step, operands=operands), [term for term in moved if term]

    def _moved_behind(self, term: Term, step: Step) -> Term | None:
        """A mask may wait until the scores have been scaled or rounded."""
        factor = constant_factor(step.mode, step.operands)
        if term.rest or not (factor or (step.mode == "cast" and step.dtype.is_half)):
            return None
        fill = rounded(term.fill * (factor[1] if factor else 1), step.dtype)
        if fill is None or not (term.selects or factor):
            return term if term.fill == -math.inf else None
        addend = term.addend and factor and self.b.pointwise("mul", term.addend, factor[1], compute=F32)
        return replace(term, fill=fill, addend=addend, sum_dtype=F32)

    def of_addend(self, value: SSAValue, sum_dtype: DType, steps: int = 4) -> list[Term]:
        value = self.operands.smallest(value)
        value = value if tensor_of(value).dtype.kind == "float" else self.b.cast(value, F32)
        numbers = self.conditions.numbers(value)
        if numbers == FALSE:
            return []
        is_mask = numbers and len(numbers) == 2 and max(numbers) == 0 and min(numbers) <= -HIDING_DEPTH
        if numbers and is_mask and (visible := self.conditions.conjuncts(value, FALSE)) is not None:
            return [Term(visible, min(numbers), value, None, sum_dtype)]
        opened = self.operands.opened(value) if steps else None
        if opened and opened.op.output.dtype == opened.op.compute_dtype and opened.op.mode == "where":
            for side in (1, 2):
                fill = number_in(opened.operands[3 - side])
                if fill is not None and fill <= -HIDING_DEPTH and rounded(fill, opened.op.output.dtype) == fill:
                    visible = self.conditions.of_truth(opened.operands[0], side == 1)
                    return [Term(visible, fill, value, opened.operands[side], sum_dtype)]
        elif opened and (opened.op.mode == "add" or is_widening(opened.op)):
            parts = [term for each in opened.operands for term in self.of_addend(each, sum_dtype, steps - 1)]
            if any(term.visible for term in parts):
                return parts
        return [Term(addend=value, rest=value)]

    def applied(self, step: Step, term: Term) -> Step:
        """Puts a term back."""
        if term.addend:
            return applied("add", step, term.addend)
        mask = as_mask(self.b, term.visible)
        return applied("where", mask, step, self.b.constant(term.fill, F32, ONE)) if mask else step
