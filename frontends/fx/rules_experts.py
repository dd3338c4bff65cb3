"""Rules for grouped products, in which each run of rows has a matrix of its own."""

from typing import Any

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import F32
from ...dialects.tensor import tensor_of
from ...passes.composites.products import expert_of_rows
from .rules import Site, need, rule


def _grouped(s: Site, a: SSAValue, b: SSAValue, ends: SSAValue | None, **options: Any) -> SSAValue:
    """With a batch axis. PyTorch leaves the rows after the last end unwritten; here they are the last group's."""
    ranks = tensor_of(a).rank, tensor_of(b).rank
    if ranks == (3, 3):
        return s.b.op(cudnn.MatmulOp, a, b, **options)
    need(ranks == (2, 3) and ends, "its groups do not divide the rows of its first operand")
    assert ends
    offsets = s.b.reshape(ends, (tensor_of(ends).numel, 1, 1))
    return s.b.op(cudnn.GroupedMatmulOp, s.b.with_rank(a, 3), b, offsets, ends=True, **options)


@rule("_grouped_mm")
def _grouped_matmul(
    s: Site, a: SSAValue, b: SSAValue, offs: SSAValue | None = None, bias: Any = None, out_dtype: Any = None
) -> SSAValue:
    need(bias is None, "it has a bias")
    return s.b.reshape(_grouped(s, a, b, offs, into=s.out.dtype), s.out.shape)


@rule("_scaled_grouped_mm.default")
def _scaled_grouped_matmul(
    s: Site,
    a: SSAValue,
    b: SSAValue,
    scale_a: SSAValue,
    scale_b: SSAValue,
    offs: SSAValue | None = None,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> SSAValue:
    need(bias is None and scale_result is None, "it has a bias, or a scale for its result")
    need(tensor_of(scale_a).dtype == tensor_of(scale_b).dtype == F32, "its scales are for blocks")
    value = _grouped(s, a, b, offs, into=F32, fast_sums=use_fast_accum)
    (batch, rows, columns), experts = tensor_of(value).shape, tensor_of(b).shape[0]
    by_column = s.b.reshape(scale_b, (experts, 1, columns))
    if isinstance(op := value.owner, cudnn.GroupedMatmulOp):
        by_column = s.b.take(by_column, {0: expert_of_rows(s.b, op.operands[2], rows, experts, ends=True)})
    value = s.b.pointwise("mul", value, s.b.reshape(scale_a, (batch, rows, 1)))
    return s.b.reshape(s.b.pointwise("mul", value, by_column, into=s.out.dtype), s.out.shape)
