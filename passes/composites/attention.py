"""Attention as graph ops: the last resort, which stores the scores."""

import math

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.cudnn.attention import MASK_BLOCK
from ...dialects.dtypes import BF16, BOOL, F32, I32, I64, DType, accumulator
from ...dialects.sizes import Size, Sizes
from ...dialects.tensor import tensor_of
from .attention_steps import AttentionSteps

_LENGTHS = {"q": "q_lengths", "o": "q_lengths", "d_o": "q_lengths", "k": "kv_lengths", "v": "kv_lengths"}


def decompose(b: GraphBuilder, op: cudnn.AttentionOp) -> dict[str, SSAValue]:
    steps = GraphSteps(b, op)
    steps.forward() if isinstance(op, cudnn.SdpaOp) else steps.backward()
    return steps.results


class GraphSteps(AttentionSteps[SSAValue]):
    def __init__(self, b: GraphBuilder, op: cudnn.AttentionOp) -> None:
        super().__init__(op)
        self.b, self.given, self.wide = b, op.named_operands, accumulator(op.inputs[0].dtype)
        self.results: dict[str, SSAValue] = {}

    def operand(self, port: str, transposed: bool = False) -> SSAValue:
        """Padding may hold anything, NaN included, so it is selected away."""
        value = self._out_of_pages(port) if f"{port}_pages" in self.given else self.given[port]
        if port == "stats":  # under +inf, all weights of a row without keys are 0
            value = self.b.pointwise("where", self.b.pointwise("eq", value, -math.inf), math.inf, value)
            value = self._within("q_lengths", value, math.inf)
        elif port in _LENGTHS:
            value = self._within(_LENGTHS[port], value, 0.0)
        return self.transposed(value) if transposed else value

    def _within(self, lengths: str, value: SSAValue, fill: float) -> SSAValue:
        if lengths not in self.given:
            return value
        inside = self.b.pointwise("lt", self.b.iota(tensor_of(value).shape[2], 2, 4), self.given[lengths], compute=I64)
        return self.b.pointwise("where", inside, value, fill)

    def _out_of_pages(self, port: str) -> SSAValue:
        b, size, key = self.b, self.tensors[port].shape[2], self.b.iota(self.op.key_count, 2, 4)
        page = b.take(self.given[f"{port}_pages"], {2: b.pointwise("floor_divide", key, size)})
        return b.take(
            self.given[port], {0: self._within("kv_lengths", page, 0), 2: b.pointwise("remainder", key, size)}
        )

    def result(self, name: str, value: SSAValue) -> None:
        self.results[name] = value

    def number(self, value: float | Size, dtype: DType = F32) -> SSAValue:
        return self.b.constant(value, self.wide if dtype == F32 else dtype, (1, 1, 1, 1))

    def table(self, values: list[float]) -> SSAValue:
        head, chosen = self.b.iota(len(values), 1, 4), self.number(values[0])
        for position, value in enumerate(values[1:], 1):
            chosen = self.b.pointwise("where", self.b.pointwise("eq", head, position), value, chosen)
        return chosen

    def apply(self, mode: str, *operands: SSAValue, into: DType | None = None) -> SSAValue:
        return self.b.pointwise(mode, *operands, compute=self._compute(mode, operands, into), into=into)

    def _compute(self, mode: str, operands: tuple[SSAValue, ...], into: DType | None) -> DType:
        if into == BOOL and all(tensor_of(operand).dtype.kind != "float" for operand in operands):
            return BOOL if mode == "bitwise_and" else I32
        return I32 if into == I32 else self.wide

    def position(self, scores: SSAValue, axis: int, compute: DType) -> SSAValue:
        return self.b.iota(self.op.score_shape[axis], axis, 4)

    def reduce(self, mode: str, value: SSAValue, shape: Sizes) -> SSAValue:
        b, own = self.b, tensor_of(value).shape
        if shape[1] not in (1, own[1]):
            return b.reshape(b.reduce(mode, b.reshape(value, (*shape[:2], own[1] // shape[1], *own[2:])), [2]), shape)
        axes = [axis for axis in range(4) if shape[axis] != own[axis]]
        return b.reduce("max", b.pointwise("abs", value), axes) if mode == "amax" else b.reduce(mode, value, axes)

    def product(self, left: SSAValue, right: SSAValue, **lengths: str) -> SSAValue:
        """The heads that share the right factor become rows of one product."""
        b, (batch, heads, rows, depth), shared = self.b, tensor_of(left).shape, tensor_of(right)
        dtype = BF16 if self.is_float8 else shared.dtype
        grouped = b.reshape(b.cast(left, dtype), (batch, shared.shape[1], heads // shared.shape[1] * rows, depth))
        finishes = isinstance(self.op, cudnn.SdpaOp) and "k" in lengths and not self.is_float8
        outcome = b.op(
            cudnn.MatmulOp, grouped, b.cast(right, dtype), into=self.op.output.dtype if finishes else self.wide
        )
        return b.reshape(outcome, (batch, heads, rows, shared.shape[3]))

    def transposed(self, value: SSAValue) -> SSAValue:
        return self.b.transpose(value)

    def narrowed(self, value: SSAValue, dtype: DType) -> SSAValue:
        """The products are in bf16, so nothing is gained by rounding further."""
        dtype = BF16 if dtype.is_float8 else dtype
        if isinstance(value.owner, cudnn.SoftmaxOp):
            return self.b.changed(value.owner, [dtype]).result
        return self.b.cast(value, dtype)

    def modified(self, region: int, *scores: SSAValue) -> SSAValue:
        block = self.op.regions[region].block
        copies: dict[SSAValue, SSAValue] = dict(zip(block.args, (*scores, *self.op.unnamed_operands), strict=True))
        *ops, end = block.ops
        for op in ops:
            self.b.insert(op.clone(copies))
        return self.b.cast(copies[end.operands[0]], self.wide)

    def restricted(self, scores: SSAValue) -> SSAValue:
        b, (queries, keys) = self.b, self.op.score_shape[2:]
        if mask := self.given.get("mask"):
            fill = self.op.fill if isinstance(self.op, cudnn.SdpaOp) else -math.inf
            scores = self.apply("where", mask, scores, self.number(fill))
        if bits := self.given.get("block_mask"):
            row, column = (
                b.pointwise("floor_divide", b.iota(n, axis, 4), MASK_BLOCK) for axis, n in ((2, queries), (3, keys))
            )
            byte = b.take(bits, {2: row, 3: b.pointwise("floor_divide", column, 8)})
            scores = self.hide(
                b.pointwise(
                    "bitwise_and", b.pointwise("bitwise_right_shift", byte, b.pointwise("remainder", column, 8)), 1
                ),
                scores,
            )
        return scores

    def softmax(self, scores: SSAValue) -> SSAValue:
        b, f, sink = self.b, self.b.pointwise, self.given.get("sink")
        assert isinstance(self.op, cudnn.SdpaOp)
        if not sink and {"stats", "max", "sum_exp"}.isdisjoint(self.op.outputs):
            return b.op(cudnn.SoftmaxOp, scores, axes=(3,), safe=self.op.safe)
        largest = b.reduce("max", scores, [3])
        largest = f("maximum", sink, largest) if sink else largest
        shift = f("where", f("eq", largest, -math.inf), 0.0, largest)
        weights = f("exp", f("sub", scores, shift))
        total = b.reduce("sum", weights, [3])
        total = f("add", total, f("exp", f("sub", sink, shift))) if sink else total
        stats = self._within("q_lengths", f("add", shift, f("log", total)), -math.inf)
        self.results |= {"max": largest, "sum_exp": total, "stats": stats}
        return f("div", weights, f("where", f("eq", total, 0.0), 1.0, total) if self.op.safe else total)

    def drawn_mask(self) -> SSAValue:
        raise AssertionError("only cuDNN draws dropout's mask")

    def sink_gradient(self, total: SSAValue) -> SSAValue:
        return self.b.pointwise("neg", total)
