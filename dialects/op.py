"""The base of every op of ours: typed parameters, named operands, and one syntax for all levels.

%y = dialect.op @symbol(%a, %b, port = %c) {parameter = value} : type region(%argument: type) { ... }
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, overload

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, OpTraits, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import OpTrait

from .dtypes import DType
from .errors import InvalidError
from .sizes import Expr, Size
from .syntax import Exact, Value, ValueAttr, parse_entries, print_entries

T = TypeVar("T")


class Kind(Generic[T]):
    """The values that a parameter accepts."""

    def __init__(self, wording: str, accepts: Callable[[Value], bool]) -> None:
        self.wording, self.accepts = wording, accepts

    def tuple(self) -> Kind[tuple[T, ...]]:
        return Kind(f"a list, each {self.wording}", lambda v: isinstance(v, tuple) and all(map(self.accepts, v)))

    def optional(self) -> Kind[T | None]:
        return Kind(f"{self.wording} or none", lambda v: v is None or self.accepts(v))


def one_of(names: Iterable[str]) -> Kind[str]:
    choices = tuple(names)
    return Kind(f"one of {', '.join(choices)}", lambda v: v in choices)


FLAG = Kind[bool]("true or false", lambda v: isinstance(v, bool))
INTEGER = Kind[int]("an integer", lambda value: type(value) is int)
NATURAL = Kind[int]("an integer from 0 up", lambda v: type(v) is int and v >= 0)
POSITIVE = Kind[int]("an integer from 1 up", lambda v: type(v) is int and v >= 1)
NUMBER = Kind[int | float]("a number", lambda v: isinstance(v, int | float))
SIZE = Kind[Size]("a size", lambda v: type(v) is int or isinstance(v, Expr))
TEXT = Kind[str]("a string", lambda v: isinstance(v, str))
DTYPE = Kind[DType]("a dtype", lambda v: isinstance(v, DType))


class Param(Generic[T]):
    """A plain value that an op carries. It is required unless it has a default."""

    def __init__(self, kind: Kind[T], *default: T) -> None:
        self.kind, self.default = kind, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: Op, owner: type) -> T: ...
    def __get__(self, op: Op | None, owner: type) -> Self | T:
        if op is None:
            return self
        stored = op.properties.get(self.name)
        return self.default[0] if stored is None else cast(T, cast(ValueAttr, stored).data.value)

    def __set__(self, op: Op, value: T) -> None:
        exact = Exact(cast(Value, value))
        if self.default and exact == Exact(cast(Value, self.default[0])):
            op.properties.pop(self.name, None)
        else:
            op.properties[self.name] = ValueAttr(exact)


def traits(*items: OpTrait) -> OpTraits:
    return OpTraits(lambda: items)


class Op(Operation):
    traits = traits()

    ports: ClassVar[tuple[str, ...]] = ()
    """The operands that are always there."""
    optional_ports: ClassVar[tuple[str, ...]] = ()
    """Operands that may follow, by name."""
    variadic: ClassVar[bool] = False
    """Whether any number of unnamed operands may come between the two."""
    result_count: ClassVar[int | None] = 1
    region_names: ClassVar[tuple[str, ...]] = ()
    repeats_region: ClassVar[bool] = False
    omits_regions: ClassVar[bool] = False
    """Whether the last regions, or all, may be left out."""
    has_symbol: ClassVar[bool] = False

    symbol = Param(TEXT, "")
    given_ports = Param(TEXT.tuple(), ())

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        blocks: Sequence[Block] = (),
        /,
        **arguments: Any,
    ) -> Self:
        """`arguments` holds parameters and optional operands; an operand that is None is left out."""
        given = {name: value for name in cls.optional_ports if (value := arguments.pop(name, None)) is not None}
        op = cls.create(operands=[*operands, *given.values()], result_types=types, regions=[Region(b) for b in blocks])
        op.given_ports = tuple(given)
        for name, value in arguments.items():
            op.set_param(name, value)
        return op

    @classmethod
    @cache
    def declared_params(cls) -> Mapping[str, Param[Any]]:
        fields = {name: field for base in reversed(cls.__mro__) for name, field in vars(base).items()}
        return {name: field for name, field in fields.items() if isinstance(field, Param)}

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that differ from their defaults, in a fixed order."""
        hidden = ("symbol", "given_ports")
        names = dict.fromkeys([*self.declared_params(), *self.properties])
        stored = ((name, self.properties.get(name)) for name in names if name not in hidden)
        return {name: value.data.value for name, value in stored if isinstance(value, ValueAttr)}

    def set_param(self, name: str, value: Value) -> None:
        if name in self.declared_params():
            setattr(self, name, value)
        else:
            self.properties[name] = ValueAttr(Exact(value))

    def port(self, name: str) -> SSAValue | None:
        return self.named_operands.get(name)

    @property
    def named_operands(self) -> dict[str, SSAValue]:
        optional = self.operands[len(self.operands) - len(self.given_ports) :]
        return dict(zip(self.ports, self.operands, strict=False)) | dict(zip(self.given_ports, optional, strict=True))

    @property
    def unnamed_operands(self) -> Sequence[SSAValue]:
        return self.operands[len(self.ports) : len(self.operands) - len(self.given_ports)]

    def port_at(self, position: int) -> str:
        """Empty for an unnamed operand."""
        return [*self.ports, *[""] * len(self.unnamed_operands), *self.given_ports][position]

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    @property
    def block(self) -> Block:
        return self.regions[0].block

    def require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InvalidError(rule, self)

    def check(self) -> None:
        """Raise `InvalidError` if the op, whose form is right, has no meaning."""

    def check_form(self) -> None:
        declared = self.declared_params()
        for name, stored in (*self.properties.items(), *self.attributes.items()):
            if name not in declared or name in self.attributes or not isinstance(stored, ValueAttr):
                known = ", ".join(name for name in declared if name not in Op.declared_params()) or "none"
                raise InvalidError(f"has no parameter '{name}'; its parameters are: {known}", self)
            if not declared[name].kind.accepts(value := stored.data.value):
                raise InvalidError(f"'{name}' must be {declared[name].kind.wording}, not {value!r}", self)
        for name, param in declared.items():
            self.require(bool(param.default) or name in self.properties, f"needs the parameter '{name}'")
        for name in self.given_ports:
            self.require(
                name in self.optional_ports and self.given_ports.count(name) == 1, f"cannot take '{name}' here"
            )
        named = len(self.ports) + len(self.given_ports)
        if len(self.operands) < named or (len(self.operands) > named and not self.variadic):
            raise InvalidError(f"takes the operands ({', '.join(self.ports)}), but has {len(self.operands)}", self)
        self.require(self.result_count in (None, len(self.results)), f"has {self.result_count} result type(s)")
        self.require(self.has_symbol == bool(self.symbol), "needs an @name" if self.has_symbol else "takes no @name")
        counted = bool(self.regions) if self.repeats_region else len(self.regions) == len(self.region_names)
        counted = counted or (self.omits_regions and len(self.regions) < len(self.region_names))
        if not counted or any(len(region.blocks) != 1 for region in self.regions):
            raise InvalidError(f"has the regions ({', '.join(self.region_names)}), of one block each", self)

    def print(self, printer: Printer) -> None:
        if self.symbol:
            printer.print_string(" ")
            printer.print_symbol_name(self.symbol)
        labels = [""] * (len(self.operands) - len(self.given_ports)) + [f"{name} = " for name in self.given_ports]

        def print_operand(position: int) -> None:
            printer.print_string(labels[position])
            printer.print_operand(self.operands[position])

        with printer.in_parens():
            printer.print_list(range(len(labels)), print_operand)
        if params := self.params:
            printer.print_string(" ")
            print_entries(printer, params)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for position, region in enumerate(self.regions):
            printer.print_string(f" {self.region_names[0 if self.repeats_region else position]}")
            print_arguments(printer, region.block)
            printer.print_region(region, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        symbol = parser.parse_optional_symbol_name()
        given: list[str] = []

        def parse_operand() -> SSAValue:
            if label := parser.parse_optional_identifier():
                parser.parse_punctuation("=")
                given.append(label)
            elif given:
                parser.raise_error("named operands come last")
            operand = parser.parse_unresolved_operand()
            if operand.index >= len(defined := parser.ssa_values.get(operand.operand_name, ())):
                parser.raise_error(f"%{operand.operand_name} is not defined before this use", operand.span)
            return defined[operand.index]

        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_operand)
        entries = parse_entries(parser)
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions: list[Region] = []
        for name in cls.region_names:
            if not cls.omits_regions:
                parser.parse_keyword(name)
            elif not parser.parse_optional_keyword(name):
                break
            regions.append(parser.parse_region(parse_arguments(parser)))
        while cls.repeats_region and parser.parse_optional_keyword(cls.region_names[0]):
            regions.append(parser.parse_region(parse_arguments(parser)))
        op = cls.create(operands=operands, result_types=types, regions=regions)
        op.symbol, op.given_ports = symbol.data if symbol else "", tuple(given)
        for name, value in entries.items():
            op.set_param(name, value)
        return op


def print_arguments(printer: Printer, block: Block) -> None:
    with printer.in_parens():
        printer.print_list(block.args, printer.print_block_argument)
    printer.print_string(" ")


def parse_arguments(parser: Parser) -> list[Parser.Argument]:
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)


def location_here(parser: Parser) -> FileLineColLoc:
    source = parser.lexer.input
    return FileLineColLoc(StringAttr(source.name), IntAttr(source.content.count("\n", 0, parser.pos) + 1), IntAttr(0))
