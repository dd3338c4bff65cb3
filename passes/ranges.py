"""What the ops that made an integer tensor prove about its elements."""

from xdsl.ir import SSAValue

from ..dialects import cudnn
from ..dialects.dtypes import BOOL, saturation_range
from ..dialects.sizes import bounds
from ..dialects.tensor import tensor_of

_MOST_STEPS = 12


def range_of(value: SSAValue, steps: int = _MOST_STEPS) -> tuple[int, int]:
    """The lowest and the highest number that an element can be."""
    dtype = tensor_of(value).dtype
    lowest, highest = (0, 1) if dtype == BOOL else map(int, saturation_range(dtype))
    found = _before_wrapping(value, steps - 1) if steps else None
    return found if found and lowest <= found[0] <= found[1] <= highest else (lowest, highest)


def _before_wrapping(value: SSAValue, steps: int) -> tuple[int, int] | None:
    match op := value.owner:
        case cudnn.SortOp() if value is op.results[1]:
            return 0, bounds(op.length)[1] - 1
        case cudnn.ReduceOp() if op.mode in ("argmax", "argmin"):
            return 0, bounds(op.inputs[0].numel // op.output.numel)[1] - 1 if op.output.numel != 0 else 0
        case cudnn.ConstantOp(value=int() as number):
            return number, number
        case cudnn.SortOp() | cudnn.GatherOp() | cudnn.ViewOp() if op.inputs[0].dtype == tensor_of(value).dtype:
            return range_of(op.operands[0], steps)
        case cudnn.PointwiseOp() if op.compute_dtype.kind in ("int", "bool") and op.mode in _FOLLOWED_MODES:
            if all(each.dtype.kind != "float" and each.dtype.bytes <= op.compute_dtype.bytes for each in op.inputs):
                return _of_mode(op.mode, *(range_of(operand, steps) for operand in op.operands))
            return None
        case _:
            return None


_FOLLOWED_MODES = ("cast", "minimum", "maximum", "remainder")


def _of_mode(mode: str, first: tuple[int, int], second: tuple[int, int] = (0, 0)) -> tuple[int, int] | None:
    if mode == "remainder":
        return (0, second[1] - 1) if second[0] > 0 else None
    if mode == "cast":
        return first
    pick = min if mode == "minimum" else max
    return pick(first[0], second[0]), pick(first[1], second[1])


def without_renaming(value: SSAValue) -> SSAValue:
    """The integers from which reshapes and lossless casts made these: the same numbers, in the same order."""
    while isinstance(op := value.owner, cudnn.ReshapeOp | cudnn.PointwiseOp):
        if isinstance(op, cudnn.PointwiseOp):
            if op.mode != "cast" or {op.inputs[0].dtype.kind, op.compute_dtype.kind, op.output.dtype.kind} != {"int"}:
                break
            if range_of(op.operands[0]) != range_of(value) or op.compute_dtype != op.inputs[0].dtype:
                break
        value = op.operands[0]
    return value
