"""The tiles that each family offers. A tile's width is that of its MMA, which its products share."""

from dataclasses import replace
from functools import cache
from typing import Any

from ...dialects.tilings import Tiling

Tile = dict[str, Any]


def _split(tiles: list[Tile], counts: tuple[int, ...] = (2, 3, 4, 8)) -> list[Tile]:
    return [tile | {"splits": count, "slabs": 1} for tile in tiles for count in counts]


def _clustered(tiles: list[Tile], *more: tuple[int, int]) -> list[Tile]:
    return [tile | {"cluster_m": m, "cluster_n": n} for m, n in ((1, 1), (2, 1), (1, 2), *more) for tile in tiles]


def _few_rows(widths: tuple[int, ...], **tile: Any) -> list[Tile]:
    short = [tile | {"tile_n": n, "rows": rows, "slabs": 1} for rows in (16, 32) for n in widths]
    return [*short, *_split(short)]


_TILES: dict[str, list[Tile]] = {
    "sm90": [
        {"tile_m": 128, "tile_n": 32},
        {"tile_m": 64, "tile_n": 32, "pingpong": True},
        *_clustered([{"tile_m": 128, "tile_n": n} for n in (64, 96, 128, 160, 192, 224, 256)], (2, 2)),
        *_clustered([{"tile_m": 128, "tile_n": n} for n in (48, 80, 112, 144, 176, 208, 240)]),
        *_clustered([{"tile_m": 192, "tile_n": n, "slabs": 1} for n in range(96, 193, 16)]),
        *_clustered([{"tile_m": 256, "tile_n": n} for n in (96, 112, 128, 144, 160, 176, 192)]),
        *_clustered([{"tile_m": 64, "tile_n": n, "pingpong": True} for n in (64, 96, 128, 192, 256)], (2, 2)),
        *_clustered([{"tile_m": 128, "tile_n": n, "pingpong": True} for n in (64, 96, 128, 160, 192)]),
        *_few_rows((32, 64, 128, 192), tile_m=64, pingpong=True),
        *_split([{"tile_m": 64, "tile_n": n, "pingpong": True} for n in (32, 64, 128)]),
        *_split([{"tile_m": 128, "tile_n": n} for n in (64, 96, 128, 192)], (2, 3, 4, 8)),
    ],
    "sm100": [
        *({"tile_m": 128, "tile_n": n, "cluster_m": 2, "paired": True} for n in (64, 128, 192, 256)),
        *({"tile_m": 128, "tile_n": n} for n in (64, 128, 192, 256)),
        *({"tile_m": 128, "tile_n": n, "cluster_n": 2} for n in (64, 128, 256)),
        *_few_rows((64, 128, 192), tile_m=128),
        *_split([{"tile_m": 128, "tile_n": n} for n in (64, 128)], (2, 4, 8)),
    ],
    "sm120": [
        *(
            {"tile_m": m, "tile_n": n, "row_bytes": row_bytes, "slabs": 1}
            for m, n in ((128, 128), (128, 64), (64, 128), (64, 64), (128, 192), (64, 192), (64, 256))
            for row_bytes in (128, 64)
        ),
        *_few_rows((64, 128, 192), tile_m=64),
        *_split([{"tile_m": 64, "tile_n": 64}]),
    ],
}
_PROMOTING_TILES: list[Tile] = [
    *({"tile_m": 128, "tile_n": n} for n in (32, 64, 96, 128, 160, 192)),
    *({"tile_m": 128, "tile_n": n, "cluster_m": 2} for n in (128, 192)),
    *({"tile_m": 256, "tile_n": 128, "cluster_n": count} for count in (1, 2)),
    *({"tile_m": 64, "tile_n": n, "pingpong": True} for n in (32, 64, 128)),
    *_few_rows((32, 64, 128), tile_m=64, pingpong=True),
]


@cache
def tilings_for(form: Tiling) -> tuple[Tiling, ...]:
    tiles, tilings = _PROMOTING_TILES if form.promotes else _TILES[form.family], list[Tiling]()
    for tile in (dict(tile) for tile in tiles if tile["tile_n"] % form.products == 0):
        tile |= {"tile_k": tile.pop("row_bytes", 128) // form.element_bytes, "tile_n": tile["tile_n"] // form.products}
        tilings.append(replace(form, **tile | ({} if form.slabs else {"slabs": 0})).with_most_stages())
    return tuple(tiling for tiling in tilings if not any(tiling.problems()))
