"""The numerical suite: cases that every engine runs, and the contract that judges them."""

from . import attention, chains, elementwise, flash, flex, fusions, narrow, ordering, products, rows, windows
from .cases import CASES

__all__ = [
    "CASES",
    "attention",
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
