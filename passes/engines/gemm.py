"""The tensor-core GEMM template: what it takes, and which tiles each family has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, U8
from ...dialects.kernel import LARGEST_EXTENT
from ...dialects.sizes import hint, product
from ...dialects.target import Target
from ...dialects.tilings import SHARED_BYTES, Tiling
from ..domain import is_amax
from .base import LAUNCH_SECONDS, Capabilities, Engine, Knobs, Offer, work_of
from .gemm_costs import estimate_seconds
from .layout_rules import AlignedRows, LayoutRule, Packed

BAND_ROWS = 2048
"""How many rows of A the tiles of one wave share in L2."""
BLOCK_SCALES_FROM = 100

_TILES: dict[str, list[dict[str, Any]]] = {
    "sm90": [
        *({"tile_m": 128, "tile_n": n} for n in (32, 64, 96, 128, 160, 192, 256)),
        *({"tile_m": 64, "tile_n": n, "pingpong": True} for n in (32, 64, 128, 192, 256)),
        *({"tile_m": 128, "tile_n": n, "pingpong": True} for n in (64, 96, 128, 160, 192)),
        *({"tile_m": 128, "tile_n": n, "pingpong": n < 256, "cluster_m": 2} for n in (256, 128, 192)),
    ],
    "sm100": [
        *({"tile_m": 128, "tile_n": n, "cluster_m": 2, "paired": True} for n in (64, 128, 192, 256)),
        *({"tile_m": 128, "tile_n": n} for n in (64, 128, 192, 256)),
        *({"tile_m": 128, "tile_n": n, "cluster_n": 2} for n in (64, 128, 256)),
    ],
    "sm120": [
        {"tile_m": m, "tile_n": n, "row_bytes": row_bytes, "slabs": 1}
        for m, n in ((128, 128), (128, 64), (64, 128), (64, 64), (128, 192))
        for row_bytes in (128, 64)
    ],
}
_PROMOTING_TILES: list[dict[str, Any]] = [
    *({"tile_m": 128, "tile_n": n} for n in (32, 64, 96, 128, 160, 192)),
    *({"tile_m": 128, "tile_n": n, "cluster_m": 2} for n in (128, 192)),
    *({"tile_m": 256, "tile_n": 128, "cluster_n": count} for count in (1, 2)),
    *({"tile_m": 64, "tile_n": n, "pingpong": True} for n in (32, 64, 128)),
]
_KNOBS = ("tile_m", "tile_n", "tile_k", "cluster_m", "cluster_n", "slabs")
_OWN_KNOBS = {"sm90": ("pingpong",), "sm100": ("paired",), "sm120": ()}


class GemmEngine(Engine):
    name = "gemm"
    capabilities = Capabilities(
        ops=(cudnn.MatmulOp, cudnn.ScaledMatmulOp), dtypes=(BF16, F16, F8E4M3, F8E5M2, U8), families=tuple(SHARED_BYTES)
    )

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        assert isinstance(anchor, cudnn.AnyMatmul)
        if isinstance(anchor, cudnn.ScaledMatmulOp) and target.capability < BLOCK_SCALES_FROM:
            yield f"has block scales on sm100 and sm120, and the target is {target.arch}"
        if isinstance(anchor, cudnn.MatmulOp) and anchor.inputs[0].dtype == U8:
            yield "multiplies no integers"
        if anchor.output.rank > 3:
            yield "takes one batch axis; run simplify first"
        if any(hint(size) > LARGEST_EXTENT for size in (*anchor.output.shape, anchor.depth)):
            yield f"takes sizes up to {LARGEST_EXTENT}"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        return self.offers(anchor, target, fused)[0]

    def offers(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> list[Offer]:
        assert isinstance(anchor, cudnn.AnyMatmul)
        *batch, m, n = anchor.output.shape
        problem = (hint(product(batch)), hint(m), hint(n), hint(anchor.depth))
        work = sum(map(work_of, fused)) + len(anchor.given_ports)
        offers = (
            Offer(LAUNCH_SECONDS + estimate_seconds(tiling, *problem, work, target.typical_sms), _knobs_of(tiling))
            for tiling in tilings_for(anchor, target)
        )
        return sorted(offers, key=lambda offer: offer.seconds)

    def fuses(self, anchor: Operation, op: cudnn.TensorOp, chained: SSAValue) -> bool:
        return not isinstance(op, cudnn.RowOp) or (is_amax(op) and op.output.dtype == F32)

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        if op is not anchor or (position >= 2 and not isinstance(anchor, cudnn.ScaledMatmulOp)):
            return None
        return factor_rule(anchor, position) if position < 2 else Packed(((0, 1, 2, 3),))


def factor_rule(anchor: Operation, position: int) -> AlignedRows:
    """The first fast axis is K, and for 8-bit elements the only one."""
    assert isinstance(anchor, cudnn.AnyMatmul)
    row, column = anchor.output.rank - 2, anchor.output.rank - 1
    fast = (row, column) if position else (column, row)
    return AlignedRows(fast=fast[: anchor.inputs[0].dtype.bytes], shared=tuple(range(row)))


def form_of(anchor: cudnn.AnyMatmul, target: Target) -> Tiling:
    """What the op and the target decide. The tile is any."""
    assert target.family
    dtype, scaling = anchor.inputs[0].dtype, anchor.scaling if isinstance(anchor, cudnn.ScaledMatmulOp) else None
    promotes = target.family == "sm90" and dtype.is_float8 and not anchor.params.get("fast_sums")
    return Tiling(target.family, dtype.bytes, 128, 128, 128 // dtype.bytes, scaling=scaling, promotes=promotes)


def tilings_for(anchor: cudnn.AnyMatmul, target: Target) -> list[Tiling]:
    form, tilings = form_of(anchor, target), list[Tiling]()
    for tile in map(dict, _PROMOTING_TILES if form.promotes else _TILES[form.family]):
        tile["tile_k"] = tile.pop("row_bytes", 128) // form.element_bytes
        tilings.append(replace(form, **tile).with_most_stages())
    return [tiling for tiling in tilings if not any(tiling.problems())]


def _knobs_of(tiling: Tiling) -> Knobs:
    return tuple((name, getattr(tiling, name)) for name in (*_KNOBS, *_OWN_KNOBS[tiling.family]))
