"""Integer expressions for sizes, strides and indices.

A `Size` is a plain `int` or a polynomial over atoms, kept in one canonical form so that equal texts mean equal values.
A remainder has no atom: `x % m` is `x - m * (x // m)`, which cancels when a reshape's indices meet its strides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

LARGEST_SYMBOL = 2**31 - 1


@dataclass(frozen=True)
class Symbol:
    """A size that is known at run time. `hint` is a typical value, which guides choices that affect only speed."""

    name: str
    divisor: int = 1
    lower: int = 1
    upper: int = LARGEST_SYMBOL
    hint: int = 1024

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Index:
    """A position inside a kernel: `0 <= index < extent`."""

    name: str
    extent: Size

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class FloorDiv:
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"floordiv({self.left}, {self.right})"


@dataclass(frozen=True)
class Max:
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"max({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Index | FloorDiv | Max
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """A sum of `coefficient * monomial` that is not a constant, with the terms of highest degree first."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def _text(self) -> str:
        products = [
            "*".join(map(str, atoms if factor == 1 and atoms else (factor, *atoms))) for atoms, factor in self.terms
        ]
        return " + ".join(products).replace("+ -", "- ")

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __add__(self, other: Size) -> Size:
        return from_terms([*self.terms, *terms(other)])

    def __mul__(self, other: Size) -> Size:
        return from_terms((tuple(sorted(a + b, key=str)), x * y) for a, x in self.terms for b, y in terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)


Size: TypeAlias = int | Expr
Sizes: TypeAlias = tuple[Size, ...]


def of(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Expr):
        return size.terms
    return (((), size),) if size else ()


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Size:
    merged: dict[Monomial, int] = {}
    for monomial, factor in parts:
        merged[monomial] = merged.get(monomial, 0) + factor
    kept = [term for term in merged.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return merged.get((), 0)
    return Expr(tuple(sorted(kept, key=lambda term: (-len(term[0]), [str(atom) for atom in term[0]]))))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def dot(left: Iterable[Size], right: Iterable[Size]) -> Size:
    result: Size = 0
    for a, b in zip(left, right, strict=True):
        result = result + a * b
    return result


def round_up(size: Size, multiple: int) -> Size:
    return size if divisor(size) % multiple == 0 else (size + (multiple - 1)) // multiple * multiple


def power_of_two_above(count: int) -> int:
    """The first that is not below the count."""
    return 1 << max(count - 1, 0).bit_length()


def maximum(left: Size, right: Size) -> Size:
    if at_least(left, right):
        return left
    if at_least(right, left):
        return right
    return of(Max(*sorted((left, right), key=str)))


def minimum(left: Size, right: Size) -> Size:
    return left + right - maximum(left, right)


def leaves(size: Size) -> Iterator[Symbol | Index]:
    for monomial, _ in terms(size):
        for atom in monomial:
            if isinstance(atom, Symbol | Index):
                yield atom
            else:
                yield from leaves(atom.left)
                yield from leaves(atom.right)


def has_index(size: Size) -> bool:
    return any(isinstance(leaf, Index) for leaf in leaves(size))


def substitute(size: Size, replace: Callable[[Symbol | Index], Size | None]) -> Size:
    """Put `replace(leaf)` in the place of each leaf for which it is not None."""

    def rebuild(atom: Atom) -> Size:
        if isinstance(atom, Symbol | Index):
            value = replace(atom)
            return of(atom) if value is None else value
        left, right = substitute(atom.left, replace), substitute(atom.right, replace)
        return left // right if isinstance(atom, FloorDiv) else maximum(left, right)

    return size if isinstance(size, int) else _map_terms(size, lambda atom, _: rebuild(atom))


def hint(size: Size) -> int:
    """The value at every symbol's typical value."""
    value = substitute(size, lambda leaf: leaf.hint if isinstance(leaf, Symbol) else 0)
    assert isinstance(value, int)
    return value


def divisor(size: Size) -> int:
    """The largest number that is known to divide the size; 0 for the size 0, which every number divides."""
    return math.gcd(
        *(factor * math.prod(a.divisor for a in atoms if isinstance(a, Symbol)) for atoms, factor in terms(size))
    )


def bounds(size: Size) -> tuple[int, int]:
    """An interval that holds every value that the size can take."""
    low = high = 0
    for monomial, factor in terms(size):
        corners = [factor]
        for atom in monomial:
            ends = _atom_bounds(atom)
            corners = [corner * end for corner in (min(corners), max(corners)) for end in ends]
        low, high = low + min(corners), high + max(corners)
    return low, high


def at_least(left: Size, right: Size) -> bool:
    """Whether `left >= right` is proved. False says nothing."""
    difference = left - right
    if isinstance(difference, int):
        return difference >= 0
    if bounds(difference)[0] >= 0:
        return True
    if any(_atom_bounds(atom)[0] < 0 for monomial, _ in difference.terms for atom in monomial):
        return False
    lowest = _map_terms(difference, lambda atom, factor: _index_end(atom, upper=factor < 0))
    shifted = _map_terms(lowest, lambda atom, _: of(atom) + _atom_bounds(atom)[0])
    return all(factor >= 0 for _, factor in terms(shifted))


def _map_terms(size: Size, rebuild: Callable[[Atom, int], Size]) -> Size:
    products = (factor * product(rebuild(atom, factor) for atom in monomial) for monomial, factor in terms(size))
    return from_terms(term for part in products for term in terms(part))


def _index_end(atom: Atom, upper: bool) -> Size:
    """A bound on a non-negative atom that mentions no index."""
    if isinstance(atom, Index):
        return atom.extent - 1 if upper else 0
    return _atom_bounds(atom)[upper] if has_index(of(atom)) else of(atom)


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.lower, atom.upper
    if isinstance(atom, Index):
        return 0, max(bounds(atom.extent)[1] - 1, 0)
    left, right = bounds(atom.left), bounds(atom.right)
    if isinstance(atom, Max):
        return max(left[0], right[0]), max(left[1], right[1])
    corners = [a // max(b, 1) for a in left for b in right]
    return min(corners), max(corners)


def _divide_term(monomial: Monomial, factor: int, by: tuple[Monomial, int]) -> Size | None:
    rest = list(monomial)
    for atom in by[0]:
        if atom not in rest:
            return None
        rest.remove(atom)
    return None if factor % by[1] else from_terms([(tuple(rest), factor // by[1])])


def _floor_divide(numerator: Size, denominator: Size) -> Size:
    """Long division by a positive denominator; what is left over becomes an atom unless it is proved small."""
    if denominator == 0:
        raise ZeroDivisionError("a size is divided by zero")
    quotient: Size = 0
    rest = numerator
    leading = terms(denominator)[0]
    while step := next(filter(None, (_divide_term(*term, leading) for term in terms(rest))), None):
        quotient, rest = quotient + step, rest - step * denominator
    if at_least(rest, 0) and at_least(denominator - 1, rest):
        return quotient
    if len(terms(denominator)) > 1:
        quotient, rest = 0, numerator
    common = math.gcd(*(factor for _, factor in (*terms(rest), *terms(denominator))))
    rest, denominator = (
        from_terms((atoms, factor // common) for atoms, factor in terms(x)) for x in (rest, denominator)
    )
    match terms(rest):
        case [((FloorDiv() as inner,), 1)]:
            return quotient + inner.left // (inner.right * denominator)
        case _ if isinstance(rest, int) and isinstance(denominator, int):
            return quotient + rest // denominator
        case _:
            return quotient + of(FloorDiv(rest, denominator))
