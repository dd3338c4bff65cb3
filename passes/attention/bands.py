"""Finds the bounds on a key's distance from its query among a mask's conjuncts, and a key that every row sees."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...dialects import cudnn
from ...dialects.sizes import Size, Sizes, at_least
from .conditions import Conjunct, Conjuncts
from .formulas import Formulas, linear_parts, point_in


@dataclass(frozen=True)
class Band:
    """The `left`, `right` and `anchor` of an attention with scores of this shape."""

    shape: Sizes
    left: int | None = None
    right: int | None = None
    anchor: str = "start"

    @staticmethod
    def of(op: cudnn.SdpaOp) -> "Band":
        return Band(op.score_shape, op.left, op.right, op.anchor)

    @property
    def params(self) -> dict[str, int | str | None]:
        return {"left": self.left, "right": self.right, "anchor": self.anchor}

    @property
    def shift(self) -> Size:
        """The key that the first query stands on."""
        return self.shape[3] - self.shape[2] if self.anchor == "end" else 0

    def within(self, margin: Size) -> "Band | None":
        """The part of the band in which a formula is 0 or more, if that is a band."""
        if at_least(margin, 0):
            return self
        if not (parts := linear_parts(margin, 4)):
            return None
        (batch, head, query, key), rest = parts
        if batch or head or not key or (query != -key and self.shape[2] != 1):
            return None
        reach = (rest + self.shift * key) // abs(key)
        if not isinstance(reach, int) or reach < 0:
            return None
        side = "left" if key > 0 else "right"
        return replace(self, **{side: reach if (old := getattr(self, side)) is None else min(old, reach)})

    def keys_of_every_row(self) -> Iterator[Size]:
        """Formulas for keys that provably exist and lie in the band."""
        query, (queries, keys) = point_in(self.shape)[2], self.shape[2:]
        for key in dict.fromkeys((0, query + keys - queries, query, keys - 1)):
            ahead = key - query - self.shift
            reaches = ((self.left, ahead), (self.right, -ahead))
            margins = [key, keys - 1 - key, *(reach + distance for reach, distance in reaches if reach is not None)]
            if all(at_least(margin, 0) for margin in margins):
                yield key


def open_conjuncts(formulas: Formulas, conjuncts: Conjuncts, shape: Sizes, key: Size | None = None) -> Conjuncts:
    """Those that are not proved to hold at every key, or else at this one."""
    point = point_in(shape)
    point = point if key is None else (*point[:3], key)
    return tuple(each for each in conjuncts if not formulas.holds(each.value, point, each.wanted))


def every_row_sees_a_key(formulas: Formulas, conjuncts: Conjuncts, band: Band) -> bool:
    return any(not open_conjuncts(formulas, conjuncts, band.shape, key) for key in band.keys_of_every_row())


def narrowed(formulas: Formulas, conjuncts: Conjuncts, band: Band) -> tuple[Band, Conjuncts]:
    """The band that says as many of the conjuncts as it can, and the others."""
    margins = {each: formulas.margins(each.value, point_in(band.shape), each.wanted) for each in conjuncts}

    def anchored(band: Band) -> tuple[Band, Conjuncts]:
        others: list[Conjunct] = []
        for conjunct, own in margins.items():
            smaller = None if own is None else band
            for margin in own or ():
                smaller = smaller and smaller.within(margin)
            band, others = (smaller, others) if smaller else (band, [*others, conjunct])
        return band, tuple(others)

    is_free = band.left is None and band.right is None
    choices = [anchored(replace(band, anchor=anchor)) for anchor in (("start", "end") if is_free else (band.anchor,))]
    return min(choices, key=lambda choice: (len(choice[1]), choice[0].right != 0))
