"""Warp-level MMA, and the loads of its factors from shared memory."""

from collections.abc import Sequence

from ...dialects import kernel
from ...dialects.tilings import MMA_BYTES
from .fragments import SUMS_PER_MMA
from .tracing import Value, ptx_results

_PTX_TYPES = {"f16": "f16", "bf16": "bf16", "f8e4m3": "e4m3", "f8e5m2": "e5m2", "u8": "e2m1"}
_FORMS = {
    "mxfp8": "m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.{}.{}.f32.ue8m0",
    "nvfp4": "m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.{}.{}.f32.ue4m3",
}


def mma(
    op: kernel.GemmOp | kernel.ChainOp | kernel.AttentionOp,
    sums: Sequence[Value],
    a: Sequence[Value],
    b: Sequence[Value],
    scales: Sequence[Value] = (),
    byte: int = 0,
) -> list[Value]:
    """16 by 8 sums, over 32 bytes of K. Block scales start at `byte` in the words of each quad's first lanes."""
    plain = f"m16n8k{MMA_BYTES // op.factor_dtypes[0].bytes}.row.col.f32.{{}}.{{}}.f32"
    form = _FORMS.get(getattr(op, "scaling", ""), plain).format(*(_PTX_TYPES[dtype.name] for dtype in op.factor_dtypes))
    operands = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
    operands += f", $14, {{{byte}, 0}}, $15, {{{byte}, 0}}" if scales else ""
    return ptx_results(f"mma.sync.aligned.{form} {operands};", ["f32"] * SUMS_PER_MMA, *a, *b, *sums, *scales)


def load_matrices(address: Value, k_major: bool) -> list[Value]:
    """Four of 8 by 8, each from the rows that eight lanes point at."""
    text = f"ldmatrix.sync.aligned.m8n8.x4{'' if k_major else '.trans'}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
    return ptx_results(text, ["i32"] * 4, address)
