"""Evaluates a scalar body at all of its points at once. It also checks what the body claims about its accesses."""

import math
from collections.abc import Callable, Sequence

import torch
from xdsl.dialects import arith, builtin
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import scalar
from ...dialects.dtypes import saturation_range
from ...dialects.tensor import VECTOR_BYTES
from ...runtime.arguments import memory_of

_DTYPES = {
    **{"i1": torch.bool, "i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64},
    **{"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64},
}
_RENAMED: dict[str, Callable[..., torch.Tensor]] = {
    **{
        "addf": torch.add,
        "addi": torch.add,
        "subf": torch.sub,
        "subi": torch.sub,
        "mulf": torch.mul,
        "muli": torch.mul,
    },
    **{"divf": torch.div, "negf": torch.neg, "absf": torch.abs, "powf": torch.pow, "roundeven": torch.round},
    **{"maximumf": torch.maximum, "minimumf": torch.minimum, "maxsi": torch.maximum, "minsi": torch.minimum},
    **{"maxnumf": torch.fmax, "minnumf": torch.fmin},
    **{"andi": torch.bitwise_and, "ori": torch.bitwise_or, "xori": torch.bitwise_xor},
    **{"select": torch.where, "fma": lambda a, b, c: torch.addcmul(c, a, b)},
    "remf": lambda a, b: torch.fmod(a.double(), b.double()),  # in f32, PyTorch's overflows at large ratios
    **{"shli": torch.bitwise_left_shift, "shrsi": torch.bitwise_right_shift},
    "remsi": lambda a, b: torch.fmod(a, b.masked_fill(b == 0, 1)),
    **dict.fromkeys(("divsi", "divui"), lambda a, b: torch.div(a, b.masked_fill(b == 0, 1), rounding_mode="trunc")),
}
_CONVERSIONS = ("extf", "truncf", "extsi", "trunci", "sitofp", "uitofp")
_REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "add": torch.sum,
    "mul": torch.prod,
    "max": torch.amax,
    "min": torch.amin,
}


def flat_memory(tensor: torch.Tensor) -> torch.Tensor:
    """From the tensor's first element to its last, in the type that loads give."""
    flat = memory_of(tensor)
    return flat.view(torch.int8) if tensor.element_size() == 1 else flat


def saturating_integers(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    bounds = torch.iinfo(dtype)
    return values.double().nan_to_num(0).clamp(bounds.min, math.nextafter(bounds.max + 1, 0)).to(dtype)


def grid(*extents: int) -> list[torch.Tensor]:
    return [
        torch.arange(extent).view([-1 if a == axis else 1 for a in range(len(extents))])
        for axis, extent in enumerate(extents)
    ]


def _leading_to(values: Sequence[SSAValue], ops: Sequence[Operation]) -> list[Operation]:
    needed = set(values)
    for op in reversed(ops):
        needed.update(op.operands if needed.intersection(op.results) else ())
    return [op for op in ops if needed.intersection(op.results)]


class BodyRunner:
    def __init__(self, buffers: Sequence[torch.Tensor], sizes: Sequence[int], lanes: int, span: int = 0) -> None:
        """A reduction takes `span` points together, or else the whole row."""
        self.memory, self.sizes, self.lanes = [flat_memory(buffer) for buffer in buffers], sizes, lanes
        self.span = span

    def points(self, extents: Sequence[int]) -> list[torch.Tensor]:
        return grid(*extents)

    def typed(self, value: SSAValue, content: torch.Tensor) -> torch.Tensor:
        return content.to(_DTYPES[str(value.type)])

    def run(
        self, block: Block, extents: Sequence[int], *extra: torch.Tensor, only: slice | None = None
    ) -> list[torch.Tensor]:
        """Returns what the body yields, at every point. With `only`, it computes nothing but that part of it."""
        assert all(extents), "an empty launch is an error on the GPU"
        assert extents[-1] % self.lanes == 0, "the lanes must divide the last extent"
        values: dict[SSAValue, torch.Tensor] = dict(zip(block.args, [*self.points(extents), *extra], strict=True))
        *ops, end = block.ops
        yielded = list(end.operands)[only or slice(None)]
        ops = _leading_to(yielded, ops) if only else ops
        last_use = {operand: op for op in (*ops, end) for operand in op.operands}
        for op in ops:
            operands = [values[operand] for operand in op.operands]
            if isinstance(op, scalar.StoreOp):
                self._store(op, *operands, extents=extents)
            else:
                outcome = self.typed(op.results[0], self._apply(op, operands, extents))
                values[op.results[0]] = outcome.view([1] * len(extents)) if outcome.dim() == 0 else outcome
            for operand in {operand for operand in op.operands if last_use[operand] is op}:
                del values[operand]
        return [values[each].expand(*extents) for each in yielded]

    def _apply(self, op: Operation, operands: list[torch.Tensor], extents: Sequence[int]) -> torch.Tensor:
        name = op.name.partition(".")[2]
        match op:
            case scalar.SizeOp():
                return torch.tensor(self.sizes[op.slot])
            case arith.ConstantOp(value=builtin.IntegerAttr() | builtin.FloatAttr() as constant):
                return torch.tensor(
                    constant.value.data, dtype=torch.float64 if isinstance(constant, builtin.FloatAttr) else torch.int64
                )
            case scalar.LoadOp():
                self._check_access(op, operands[0])
                return self.memory[op.buffer][operands[0]]
            case scalar.ImmediateOp():
                return self.memory[op.buffer][0]
            case arith.BitcastOp():
                return operands[0].view(_DTYPES[str(op.result.type)])
            case scalar.UniformOp():
                vectors = operands[0].expand(*operands[0].shape[:-1], extents[-1]).unflatten(-1, (-1, self.lanes))
                assert vectors.eq(vectors[..., :1]).all(), "the lanes of a scalar.uniform differ"
                return operands[0]
            case scalar.NarrowOp():
                within = operands[0].clamp(*saturation_range(op.dtype))
                return within.to(getattr(torch, op.dtype.torch_name)).view(torch.int8)
            case scalar.CheckOp():
                if not operands[0].all():
                    raise IndexError(op.message)
                return operands[1]
            case scalar.ReduceOp():
                return self._reduce(op.combine, operands[0].expand(*operands[0].shape[:-1], extents[-1]))
            case arith.CmpiOp() | arith.CmpfOp():
                names = (
                    arith.CMPI_COMPARISON_OPERATIONS
                    if isinstance(op, arith.CmpiOp)
                    else arith.CMPF_COMPARISON_OPERATIONS
                )
                relation = names[op.predicate.value.data]
                holds = getattr(torch, relation[-2:])(*operands)
                return holds & (operands[0] >= 0) if relation == "ult" else holds
            case _ if name == "extui":
                return operands[0].view(torch.uint8)
            case _ if name == "fptosi":  # as the GPU does it
                return saturating_integers(operands[0], _DTYPES[str(op.results[0].type)])
            case _ if name in _CONVERSIONS:
                return operands[0]
            case _:
                return (_RENAMED.get(name) or getattr(torch, name))(*operands)

    def _reduce(self, combine: str, values: torch.Tensor) -> torch.Tensor:
        reduce = getattr(torch, combine) if combine in scalar.ONE_PASS else _REDUCTIONS[combine[:3]]
        parts, offset = values.split(self.span or values.shape[-1], -1), self.span * combine.startswith("arg")
        if len(parts) == 1:
            return reduce(values, -1, keepdim=True)
        outcomes = [reduce(part, -1, keepdim=True) + number * offset for number, part in enumerate(parts)]
        return torch.cat([outcome.expand_as(part) for outcome, part in zip(outcomes, parts, strict=True)], -1)

    def _store(self, op: scalar.StoreOp, offset: torch.Tensor, value: torch.Tensor, extents: Sequence[int]) -> None:
        self._check_access(op, offset)
        value = value.max() if op.combine == "amax" else value
        adds = op.combine == "atomic_add"
        offset, value = (
            (offset.expand(*extents), value.expand(*extents)) if adds else torch.broadcast_tensors(offset, value)
        )
        self.memory[op.buffer].index_put_((offset,), value, accumulate=adds)

    def _check_access(self, op: scalar.MemoryOp, offset: torch.Tensor) -> None:
        memory = self.memory[op.buffer]
        assert offset.min() >= 0 and offset.max() < len(memory), f"{op.name} leaves buffer {op.buffer}"
        if op.access == "lanes" or (op.access == "uniform" and offset.shape[-1] == 1):
            return
        self.check_vectors(op, op.access, offset.unflatten(-1, (-1, self.lanes)))

    def check_vectors(self, op: scalar.MemoryOp, access: str, vectors: torch.Tensor) -> None:
        memory, lanes = self.memory[op.buffer], vectors.shape[-1]
        first, step = vectors[..., :1], int(access == "vector")
        assert torch.equal(vectors, first + step * torch.arange(lanes)), f"the offsets of {op.name} are not {access}"
        width = min(lanes * memory.element_size(), VECTOR_BYTES)
        assert not step or not ((memory.data_ptr() + first * memory.element_size()) % width).any(), (
            f"{op.name} is misaligned"
        )
