"""What the attention template computes even where `cells` do not fit the mask, as those of a drawn case do not.

It visits a tile if any of its cells matters, and masks all of it if any is masked. The values must be finite.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from ...dialects import kernel
from ...dialects.cudnn.attention import CELL, IS_MASKED, MATTERS
from .attention import Entry, run_entry
from .bodies import grid


class _TiledEntry(Entry):
    seeing = 0.0

    def body(
        self, name: str, extents: Sequence[int], *extra: torch.Tensor, lanes: int = 1, only: slice | None = None
    ) -> list[torch.Tensor]:
        found = super().body(name, extents, *extra, lanes=lanes, only=only)
        if name == "mask":
            matters, is_masked = self._of_tiles(*extents)
            return [torch.where(is_masked, found[0], extra[0]).masked_fill(~matters, -math.inf)]
        if name == "row" and found:
            self.seeing = float((extra[1] > 0).float().mean())
        return [torch.full_like(found[0], MATTERS | IS_MASKED)] if name in ("cells", "present") else found

    def _of_tiles(self, heads: int, queries: int, keys: int) -> list[torch.Tensor]:
        """Each bit of the cells, for every score."""
        (cells,) = super().body("cells", (heads, math.ceil(queries / CELL), math.ceil(keys / CELL)))
        (head, row, column), tile = grid(heads, queries, keys), (self.op.pack, self.op.tiling.positions, self.op.tile_n)
        bits = (cells[:, head, row // CELL, column // CELL] & bit for bit in (MATTERS, IS_MASKED))
        padding = (0, -keys % tile[2], 0, -queries % tile[1])
        tiles = (F.max_pool3d(F.pad(each.float(), padding), tile) > 0 for each in bits)
        return [each[:, head // tile[0], row // tile[1], column // tile[2]] for each in tiles]


def run_by_tiles(op: kernel.AttentionOp, buffers: Sequence[torch.Tensor], sizes: Sequence[int]) -> float:
    """Returns the share of queries that see a key, in the batch entry where it is largest."""
    entries = [_TiledEntry(op, buffers, sizes, entry) for entry in range(sizes[0])]
    for entry in entries:
        run_entry(op, entry, *sizes[1:6])
    return max(entry.seeing for entry in entries)
