"""The text form of the plain values that ops and types carry: numbers, sizes, dtypes, strings and lists."""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from . import sizes
from .dtypes import DTYPES, DType
from .sizes import Expr, Size, Symbol

Value: TypeAlias = "bool | int | float | str | Expr | DType | tuple[Value, ...] | None"

DECLARED_SYMBOLS: ContextVar[Mapping[str, Symbol]] = ContextVar("DECLARED_SYMBOLS")
"""The symbols of the function that was parsed last. They stay in scope for the callees that follow it."""

WORDS: dict[str, Value] = {"none": None, "true": True, "false": False, "inf": math.inf, "nan": math.nan, **DTYPES}
FUNCTIONS = ("floordiv", "max")

_LARGEST_INTEGER = 2**128
"""Far above any size or constant, and far below what a float cannot hold."""


def print_value(printer: Printer, value: Value) -> None:
    if isinstance(value, tuple):
        with printer.in_square_brackets():
            printer.print_list(value, lambda item: print_value(printer, item))
    elif isinstance(value, str):
        printer.print_string_literal(value)
    elif isinstance(value, float) and "e" in repr(value) and "." not in repr(value):
        printer.print_string(repr(value).replace("e", ".0e"))  # MLIR's lexer needs the point
    else:
        printer.print_string(str(value).lower() if value is None or isinstance(value, bool) else repr(value))


def parse_value(parser: AttrParser) -> Value:
    items = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_value(parser))
    if items is not None:
        return tuple(items)
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    total = _parse_product(parser)
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total = _as_size(parser, total) + _as_size(parser, _parse_product(parser)) * (1 if sign == "+" else -1)
    if isinstance(total, int | Expr) and any(abs(factor) > _LARGEST_INTEGER for _, factor in sizes.terms(total)):
        parser.raise_error("an integer is too large; write it as a float")
    return total


def parse_size(parser: AttrParser) -> Size:
    return _as_size(parser, parse_value(parser))


def parse_sizes(parser: AttrParser) -> tuple[Size, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_size(parser)))


def print_entries(printer: Printer, entries: Mapping[str, Value]) -> None:
    def print_entry(name: str) -> None:
        printer.print_string(f"{name} = ")
        print_value(printer, entries[name])

    with printer.in_braces():
        printer.print_list(entries, print_entry)


def parse_entries(parser: AttrParser) -> dict[str, Value]:
    """An optional `{name = value, ...}`."""
    entries: dict[str, Value] = {}

    def parse_entry() -> None:
        name = parser.parse_identifier()
        if name in entries:
            parser.raise_error(f"'{name}' is given twice")
        parser.parse_punctuation("=")
        entries[name] = parse_value(parser)

    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_entry)
    return entries


def _as_size(parser: AttrParser, value: Value) -> Size:
    if isinstance(value, bool) or not isinstance(value, int | Expr):
        parser.raise_error(f"expected an integer or a size, not {value!r}")
    return value


def _parse_product(parser: AttrParser) -> Value:
    result = _parse_factor(parser)
    while parser.parse_optional_punctuation("*"):
        result = _as_size(parser, result) * _as_size(parser, _parse_factor(parser))
    return result


def _parse_factor(parser: AttrParser) -> Value:
    if parser.parse_optional_punctuation("-"):
        value = _parse_factor(parser)
        return -value if isinstance(value, float) else -_as_size(parser, value)
    if (number := parser.parse_optional_number()) is not None:
        return number
    word = parser.expect(parser.parse_optional_identifier, "expected a value")
    if word in WORDS:
        return WORDS[word]
    if word in FUNCTIONS:
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_size(parser))
        if len(operands) != 2:
            parser.raise_error(f"{word} takes two sizes")
        if word == "floordiv" and min(sizes.bounds(operands[1])[1], sizes.hint(operands[1])) <= 0:
            parser.raise_error("floordiv takes a positive divisor")
        return operands[0] // operands[1] if word == "floordiv" else sizes.maximum(*operands)
    if (symbol := DECLARED_SYMBOLS.get({}).get(word)) is None:
        parser.raise_error(
            f"'{word}' is no dtype and no declared symbol; declare one as in `cudnn.graph @main<{word}>`"
        )
    return sizes.of(symbol)


@dataclass(frozen=True, eq=False)
class Exact:
    """A value compared by its text, which keeps 1, 1.0 and True apart, and 0.0 from -0.0."""

    value: Value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Exact) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@irdl_attr_definition
class ValueAttr(Data[Exact]):
    name = "cudnn.value"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Exact:
        with parser.in_angle_brackets():
            return Exact(parse_value(parser))

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_value(printer, self.data.value)
