"""The numerical suite: cases that every engine runs, and the contract that judges them."""

from . import (
    attention,
    attention_by_hand,
    chains,
    elementwise,
    flash,
    flex,
    fusions,
    narrow,
    ordering,
    products,
    rows,
    windows,
)
from .cases import CASES

__all__ = [
    "CASES",
    "attention",
    "attention_by_hand",
    "chains",
    "elementwise",
    "flash",
    "flex",
    "fusions",
    "narrow",
    "ordering",
    "products",
    "rows",
    "windows",
]
