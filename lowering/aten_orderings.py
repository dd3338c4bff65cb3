"""Sorts, scans and counts as ATen calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from xdsl.ir import Operation

from ..dialects import cudnn
from ..dialects.cudnn.ordering import NAN_BITS, ordinal_bits
from ..dialects.dtypes import BOOL, I32, I64, accumulator, widest_accumulator

if TYPE_CHECKING:
    from .aten_programs import AtenProgram, Ref


def _ordinal(p: AtenProgram, op: cudnn.OrdinalOp, x: Ref) -> list[Ref]:
    dtype, own = op.inputs[0].dtype, op.output.dtype
    if dtype.kind != "float":
        return [x]
    x = p.to(x, accumulator(dtype))
    magnitude = p.call("view.dtype", p.call("abs", x), own)
    signed = p.call("where.self", p.call("lt.Scalar", x, 0), p.call("neg", magnitude), magnitude)
    signed = p.call("masked_fill.Scalar", signed, p.call("isnan", x), NAN_BITS[own])
    return [p.call("bitwise_right_shift.Tensor_Scalar", signed, 8 * own.bytes - ordinal_bits(dtype))]


def _sort(p: AtenProgram, op: cudnn.SortOp, x: Ref) -> list[Ref]:
    dtype = op.inputs[0].dtype
    x = p.to(x, I32 if dtype == BOOL else accumulator(dtype))
    order = p.call("argsort.stable", x, stable=True, dim=op.axis, descending=op.descending)
    indices = p.call("slice.Tensor", order, op.axis, 0, op.kept)
    return [p.call("gather", x, op.axis, indices), indices]


def _scan(p: AtenProgram, op: cudnn.ScanOp, x: Ref) -> list[Ref]:
    wide = widest_accumulator(op.inputs[0].dtype, op.output.dtype)
    return [p.call(f"cum{op.mode}", p.to(x, wide), op.axis)]


def _histogram(p: AtenProgram, op: cudnn.BinsOp, keys: Ref) -> Ref:
    keys = p.to(keys, I64)
    bins = p.call("clamp", keys, 0, op.bins - 1)
    counted = p.to(p.call("eq.Tensor", bins, keys), I32)
    return p.call("scatter_add", p.number(0, I32, op.rows_of(op.bins)), op.axis, bins, counted)


def _distribute(p: AtenProgram, op: cudnn.DistributeOp, keys: Ref, *others: Ref) -> list[Ref]:
    order, sizes = p.call("argsort.stable", keys, stable=True, dim=op.axis), _histogram(p, op, keys)
    moved = [p.call("gather", payload, op.axis, order) for payload in others[: len(op.unnamed_operands)]]
    return [p.call("argsort", order, op.axis), sizes, p.call("cumsum", sizes, op.axis), *moved]


ORDERING_RULES: dict[type[Operation], Callable[..., list[Ref]]] = {
    cudnn.OrdinalOp: _ordinal,
    cudnn.SortOp: _sort,
    cudnn.ScanOp: _scan,
    cudnn.HistogramOp: lambda p, op, keys: [_histogram(p, op, keys)],
    cudnn.DistributeOp: _distribute,
}
