"""Attention, step by step. One emitter makes graph ops of the steps, and another cuDNN's descriptors.

cuDNN recognises attention by this very sequence, operand order and dtypes included, so equal forms will not do.
"""

import math
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from ...dialects import cudnn
from ...dialects.dtypes import BOOL, F32, I32, DType
from ...dialects.sizes import Size, Sizes, hint

V = TypeVar("V")
_ONE = (1, 1, 1, 1)


def alibi_slopes(heads: int) -> list[float]:
    """A geometric series for the largest power of two, and for the other heads every other term of the next series."""
    whole = 1 << (heads.bit_length() - 1)
    return [2 ** (-8 * (head + 1 if head < whole else head - whole + 0.5) / whole) for head in range(heads)]


class AttentionSteps(ABC, Generic[V]):
    """Values are f32, or f64 for f64 operands, unless a step says otherwise."""

    def __init__(self, op: cudnn.AttentionOp) -> None:
        self.op, self.tensors = op, op.tensors
        self.is_float8 = self.tensors["q"].dtype.is_float8

    @abstractmethod
    def operand(self, port: str, transposed: bool = False) -> V:
        """Keys and values come out of their pages."""

    @abstractmethod
    def result(self, name: str, value: V) -> None: ...

    @abstractmethod
    def number(self, value: float | Size, dtype: DType = F32) -> V: ...

    @abstractmethod
    def table(self, values: list[float]) -> V:
        """One number for each head."""

    @abstractmethod
    def apply(self, mode: str, *operands: V, into: DType | None = None) -> V: ...

    @abstractmethod
    def position(self, scores: V, axis: int, compute: DType) -> V: ...

    @abstractmethod
    def reduce(self, mode: str, value: V, shape: Sizes) -> V:
        """`mode` is "sum" or "amax". Heads may be summed in groups."""

    @abstractmethod
    def product(self, left: V, right: V, **lengths: str) -> V:
        """`lengths` says which of "q" and "kv" bounds each of `m`, `n` and `k`."""

    @abstractmethod
    def transposed(self, value: V) -> V: ...

    @abstractmethod
    def narrowed(self, value: V, dtype: DType) -> V: ...

    @abstractmethod
    def modified(self, region: int, *scores: V) -> V: ...

    @abstractmethod
    def softmax(self, scores: V) -> V:
        """Also gives the op's statistics."""

    @abstractmethod
    def drawn_mask(self) -> V: ...

    def restricted(self, scores: V) -> V:
        """Under the masks that are tensors. They come first, since their fill may be finite."""
        return scores

    def staged(self, value: V, name: str) -> V:
        """A partial result of the half-precision gradient, which cuDNN keeps in its workspace."""
        return value

    def sink_gradient(self, total: V) -> V:
        """cuDNN supplies the minus sign by itself."""
        return total

    def _scaled(self, value: V, *ports: str) -> V:
        for port in (port for port in ports if port in self.tensors):
            value = self.apply("mul", value, self.operand(port))
        return value

    def _attention_scale(self, value: V) -> V:
        """One multiplication, unless both kinds of scale are given."""
        skips_constant = "scale_by" in self.tensors and self.op.scale == 1
        return self._scaled(
            value if skips_constant else self.apply("mul", value, self.number(self.op.scale)), "scale_by"
        )

    def _amax(self, name: str, value: V) -> None:
        if name in self.op.outputs:
            self.result(name, self.reduce("amax", value, _ONE))

    def hide(self, visible: V, scores: V) -> V:
        return self.apply("where", visible, scores, self.number(-math.inf))

    def _scores(self, q: V, keys: V) -> tuple[V, V]:
        """What `score_mod` takes, and the scores before any mask."""
        op = self.op
        plain = self._scaled(self._attention_scale(self.product(q, keys, m="q", n="kv")), "descale_q", "descale_k")
        scores = self.modified(0, plain) if op.regions else plain
        if "bias" in self.tensors:
            scores = self.apply("add", scores, self.operand("bias"))
        if op.alibi:
            row, column = (self.position(scores, axis, I32) for axis in (2, 3))
            slopes = self.table(alibi_slopes(hint(op.score_shape[1])))
            scores = self.apply("add", scores, self.apply("mul", self.apply("sub", column, row, into=I32), slopes))
        return plain, scores

    def masked(self, scores: V) -> V:
        op, padded = self.op, "q_lengths" in self.tensors
        queries, keys = op.score_shape[2:]
        scores = self.restricted(scores)
        if padded and op.masks_padding:
            axes = ((2, "q_lengths"), (3, "kv_lengths"))
            within = [
                self.apply("lt", self.position(scores, a, I32), self.operand(port), into=BOOL) for a, port in axes
            ]
            scores = self.hide(self.apply("bitwise_and", *within, into=BOOL), scores)
        at_end = op.anchor == "end"
        if op.right is not None and not (at_end and queries == 1 and op.left is None):
            row, column = (self.position(scores, axis, F32) for axis in (2, 3))
            if at_end:
                row = self.apply("add", row, self.operand("kv_lengths") if padded else self.number(keys, I32), into=I32)
                row = self.apply(
                    "sub", row, self.operand("q_lengths") if padded else self.number(queries, I32), into=I32
                )
            if op.right:
                row = self.apply("add", row, self.number(op.right, I32), into=I32)
            scores = self.hide(self.apply("ge", row, column, into=BOOL), scores)
        if op.left is not None:
            row, column = (self.position(scores, axis, F32) for axis in (2, 3))
            if at_end and padded:
                column = self.apply("add", column, self.number(op.left + 1, I32), into=I32)
                column = self.apply("sub", column, self.operand("kv_lengths"), into=I32)
                column = self.apply("add", column, self.operand("q_lengths"), into=I32)
            else:
                column = self.apply("add", column, self.number(op.left + 1 + (queries - keys if at_end else 0)))
            scores = self.hide(self.apply("gt", column, row, into=BOOL), scores)
        return scores

    def _dropout(self) -> tuple[V, V] | None:
        """The mask and the scale."""
        if self.op.dropout:
            return self.drawn_mask(), self.number(1 / (1 - self.op.dropout))
        return (self.operand("keep"), self.operand("keep_scale")) if "keep" in self.tensors else None

    def _finish(self, name: str, value: V, *descales: str) -> None:
        value = self._scaled(value, *descales)
        self._amax(f"amax_{name}", value)
        self.result(name, self._scaled(value, f"scale_{name}"))

    def forward(self) -> None:
        _, scores = self._scores(self.operand("q"), self.operand("k", transposed=True))
        weights = self.softmax(self.masked(scores))
        dropout = self._dropout() or ()
        for factor in dropout if self.op.dropout else reversed(dropout):
            weights = self.apply("mul", weights, factor)
        self._amax("amax_s", weights)
        weights = self.narrowed(self._scaled(weights, "scale_s"), self.tensors["q"].dtype)
        self._finish("o", self.product(weights, self.operand("v"), m="q", k="kv"), "descale_s", "descale_v")

    def backward(self) -> None:
        op, dtype = self.op, self.tensors["q"].dtype
        q, keys, d_o, stats = (
            self.operand("q"),
            self.operand("k", transposed=True),
            self.operand("d_o"),
            self.operand("stats"),
        )
        dropout = self._dropout()
        delta = self._row_terms(d_o, stats, dropout)

        plain, scores = self._scores(q, keys)
        shifted = (
            self.apply("sub", self.masked(scores), stats)
            if self.is_float8
            else self.masked(self.apply("sub", scores, stats))
        )
        weights = kept = self.apply("exp", shifted)
        for factor in dropout or ():
            kept = self.apply("mul", kept, factor)
        kept = self.narrowed(self._scaled(kept, "scale_s"), dtype) if self.is_float8 else kept
        self._key_gradient("dv", self.narrowed(self.transposed(kept), dtype), d_o, "descale_s", "descale_d_o")

        gradient = self._scaled(
            self.product(d_o, self.operand("v", transposed=True), m="q", n="kv"), "descale_d_o", "descale_v"
        )
        gradient = self.apply("mul", gradient, dropout[0]) if dropout else gradient
        gradient = self.apply("mul", self.apply("sub", gradient, delta), weights)
        gradient = self.apply("mul", gradient, dropout[1]) if dropout else gradient
        if "d_bias" in op.outputs:
            self.result("d_bias", self.reduce("sum", gradient, self.tensors["bias"].shape))
        gradient = self._attention_scale(self.modified(1, gradient, plain) if len(op.regions) > 1 else gradient)
        if self.is_float8:
            self._amax("amax_dp", gradient)
            dtype = self.tensors["d_o"].dtype
            gradient = self.narrowed(self._scaled(gradient, "scale_dp"), dtype)
        self._key_gradient("dk", self.narrowed(self.transposed(gradient), dtype), q, "descale_dp", "descale_q")
        dq = self.product(gradient, self.transposed(keys), m="q", k="kv")
        self._finish("dq", dq if self.is_float8 else self.staged(dq, "dq"), "descale_dp", "descale_k")

    def _row_terms(self, d_o: V, stats: V, dropout: tuple[V, V] | None) -> V:
        """Each row's sum of `d_o * o`, without dropout's scale."""
        total = self.reduce("sum", self.apply("mul", d_o, self.operand("o")), self.tensors["stats"].shape)
        total = self._scaled(total, "descale_d_o", "descale_o")
        if "d_sink" in self.op.outputs:
            share = self.apply("mul", self.apply("exp", self.apply("sub", self.operand("sink"), stats)), total)
            self.result("d_sink", self.sink_gradient(self.reduce("sum", share, self.tensors["sink"].shape)))
        if dropout and not self.op.dropout:
            total = self.apply("div", total, dropout[1])
        elif dropout or not self.is_float8 or "sink" in self.tensors:
            total = self.apply("mul", total, self.number(1 - self.op.dropout))
        return total if self.is_float8 else self.staged(total, "stats")

    def _key_gradient(self, name: str, left: V, right: V, *descales: str) -> None:
        gradient, shape = self.product(left, right, m="kv", k="q"), self.tensors[name[1:]].shape
        if shape[1] != self.op.score_shape[1]:
            gradient = self.reduce("sum", gradient if self.is_float8 else self.staged(gradient, name), shape)
        self._finish(name, gradient, *descales)
