"""A body that runs for every score, so that each instruction counts. Its outcome is about to be rounded to 16 bits."""

import math
from collections.abc import Sequence

from xdsl.dialects import arith, builtin
from xdsl.ir import Attribute, Block, SSAValue

from ...dialects import scalar
from ...dialects.kernel.attention import LONGEST
from ...dialects.sizes import bounds
from .addressing import Body
from .modes import LOG2_E
from .scalars import Scalar

_TAME, _DEEPEST = 2.0**60, 6


def _number_in(value: Scalar) -> float | None:
    if not isinstance(value, SSAValue):
        return value
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, builtin.FloatAttr):
        return op.value.value.data
    return None


def factor_of(value: SSAValue) -> tuple[SSAValue, float]:
    """The value as another, times a number."""
    if isinstance(op := value.owner, arith.MulfOp) and (number := _number_in(op.rhs)) is not None:
        return op.lhs, number
    return value, 1.0


class ScoreBody(Body):
    """Constant factors are multiplied out, divisions are approximate, and positions have 32 bits."""

    approximates_tanh = False

    def retype(self, value: SSAValue, kind: Attribute) -> SSAValue:
        return super().retype(self._shortened(value)[0] if kind == builtin.f32 else value, kind)

    def compare(self, relation: str, left: Scalar, right: Scalar) -> SSAValue:
        return super().compare(relation, *self._shortened(*self._values((left, right))))

    def _shortened(self, *values: SSAValue) -> Sequence[SSAValue]:
        if all(value.type == builtin.i64 and self._magnitude(value) < 2**31 for value in values):
            return [self.op("trunci", value, to=builtin.i32) for value in values]
        return values

    def _magnitude(self, value: SSAValue, depth: int = _DEEPEST) -> float:
        """A bound on an integer that positions and sizes make."""
        match op := value.owner:
            case Block():
                return LONGEST
            case scalar.SizeOp():
                size = self.arguments.sizes[op.slot]
                return abs(size) if isinstance(size, int) else max(map(abs, bounds(size)))
            case arith.ConstantOp(value=builtin.IntegerAttr() as number):
                return abs(number.value.data)
            case arith.AddiOp() | arith.SubiOp() | arith.MaxSIOp() | arith.MinSIOp() if depth:
                parts = [self._magnitude(operand, depth - 1) for operand in op.operands]
                return sum(parts) if isinstance(op, arith.AddiOp | arith.SubiOp) else max(parts)
            case _:
                return math.inf

    def op(self, name: str, *operands: Scalar, to: Attribute | None = None, approximate: bool = False) -> SSAValue:
        values = self._values(operands)
        if values[0].type != builtin.f32 or to is not None:
            return super().op(name, *values, to=to, approximate=approximate)
        numbers = [number if number and 1 / _TAME < abs(number) < _TAME else None for number in map(_number_in, values)]
        if name == "divf" and numbers[1]:
            return self.op("mulf", values[0], 1 / numbers[1])
        if name == "mulf" and any(numbers):
            number, (other, factor) = numbers[1] or numbers[0] or 1.0, factor_of(values[numbers[1] is None])
            if 1 / _TAME < abs(factor) < _TAME:
                return other if number * factor == 1 else super().op("mulf", other, number * factor)
        if name == "exp":
            return super().op("exp2", self.op("mulf", values[0], LOG2_E), approximate=True)
        is_rough = name == "divf" or (name == "tanh" and self.approximates_tanh)
        return super().op(name, *values, approximate=approximate or is_rough)
