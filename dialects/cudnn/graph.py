"""The graph itself, the ways in which values leave it, and the op that stands for an ATen call."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, fields
from typing import Self, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure

from ..errors import InvalidError
from ..op import DTYPE, FLAG, NATURAL, SIZE, TEXT, Kind, Op, Param, one_of, parse_arguments, print_arguments, traits
from ..sizes import Size, Symbol, at_least, terms
from ..syntax import DECLARED_SYMBOLS, FUNCTIONS, WORDS, Value, parse_entries, print_entries
from ..tensor import SizeType, TensorType, is_known, may_overlap, tensor_of
from .base import TensorOp
from .elementwise import ByValueOp

_SYMBOL_FACTS = [field.name for field in fields(Symbol)[1:]]


def _is_symbol(row: Value) -> bool:
    return isinstance(row, tuple) and [type(entry) for entry in row] == [str] + [int] * len(_SYMBOL_FACTS)


class FunctionOp(Op):
    """The one top-level op that holds a computation: `@name<symbols>(arguments) attributes {...} { body }`."""

    traits = traits(IsolatedFromAbove())
    result_count = 0
    region_names = ("body",)
    has_symbol = True
    symbol_table = Param(Kind[Value]("a symbol", _is_symbol).tuple(), ())
    assumes = Param(SIZE.tuple(), ())
    """Sizes that the computation takes to be 0 or more. A call that makes one negative is refused."""
    by_value = Param(NATURAL.tuple(), ())
    """The arguments that are one number in the host's memory."""

    @property
    def symbols(self) -> list[Symbol]:
        return [Symbol(*row) for row in self.symbol_table]  # pyright: ignore

    @symbols.setter
    def symbols(self, symbols: Sequence[Symbol]) -> None:
        self.symbol_table = tuple(astuple(symbol) for symbol in symbols)

    def argument_sizes(self) -> list[tuple[int, str, int, Size]]:
        """(argument, "value" or "shape" or "strides", axis, size) for each size that a call reveals."""
        found: list[tuple[int, str, int, Size]] = []
        for position, argument in enumerate(self.block.args):
            if isinstance(argument.type, SizeType):
                found.append((position, "value", 0, argument.type.data))
            elif isinstance(argument.type, TensorType):
                for part, values in (("shape", argument.type.data.shape), ("strides", argument.type.data.strides)):
                    found += [(position, part, axis, size) for axis, size in enumerate(values or ())]
        return sorted(found, key=lambda entry: entry[1] == "strides")

    def symbol_sources(self) -> dict[str, tuple[int, str, int, int, int]]:
        """For each symbol: (argument, part, axis, factor, constant) of a size that is `factor * symbol + constant`."""
        sources: dict[str, tuple[int, str, int, int, int]] = {}
        for position, part, axis, size in self.argument_sizes():
            match terms(size):
                case [((Symbol(name=name),), factor)]:
                    sources.setdefault(name, (position, part, axis, factor, 0))
                case [((Symbol(name=name),), factor), ((), constant)]:
                    sources.setdefault(name, (position, part, axis, factor, constant))
                case _:
                    pass
        return sources

    def check(self) -> None:
        self.require(isinstance(self.block.last_op, ReturnOp), "must end in cudnn.return")
        for position, argument in enumerate(self.block.args):
            shaped = isinstance(argument.type, TensorType) and argument.type.data.shape is not None
            self.require(shaped or isinstance(argument.type, SizeType), f"argument {position} needs a shape")
        self.require(all(n < len(self.block.args) for n in self.by_value), "'by_value' lists positions of arguments")
        sources = self.symbol_sources()
        names = [symbol.name for symbol in self.symbols]
        for symbol in self.symbols:
            self.require(names.count(symbol.name) == 1, f"{symbol} is declared twice")
            sane = symbol.lower <= symbol.hint <= symbol.upper and symbol.divisor >= 1
            self.require(sane, f"{symbol} needs lower <= hint <= upper, and a divisor from 1 up")
            self.require(symbol.name in sources, f"no argument has a size from which {symbol} can be read")

    def print(self, printer: Printer) -> None:
        def print_symbol(symbol: Symbol) -> None:
            printer.print_string(symbol.name)
            plain = Symbol(symbol.name)
            if facts := {n: getattr(symbol, n) for n in _SYMBOL_FACTS if getattr(symbol, n) != getattr(plain, n)}:
                printer.print_string(" ")
                print_entries(printer, facts)

        printer.print_string(" ")
        printer.print_symbol_name(self.symbol)
        if self.symbols:
            with printer.in_angle_brackets():
                printer.print_list(self.symbols, print_symbol)
        print_arguments(printer, self.block)
        if params := {name: value for name, value in self.params.items() if name != "symbol_table"}:
            printer.print_string("attributes ")
            print_entries(printer, params)
            printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_symbol() -> Symbol:
            name, entries = parser.parse_identifier(), parse_entries(parser)
            facts = {key: value for key, value in entries.items() if key in _SYMBOL_FACTS and type(value) is int}
            if name in WORDS or name in FUNCTIONS or facts != entries:
                parser.raise_error(f"a symbol has a name of its own, and the integers {', '.join(_SYMBOL_FACTS)}")
            bare = Symbol(name, **facts)
            return Symbol(name, **{"hint": min(max(bare.hint, bare.lower), bare.upper), **facts})

        name = parser.parse_symbol_name().data
        symbols = parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, parse_symbol) or []
        DECLARED_SYMBOLS.set({symbol.name: symbol for symbol in symbols})
        arguments = parse_arguments(parser)
        entries = parse_entries(parser) if parser.parse_optional_keyword("attributes") else {}
        op = cls.create(regions=[parser.parse_region(arguments)])
        for key, value in entries.items():
            op.set_param(key, value)
        op.symbol, op.symbols = name, symbols
        return op


class GraphOp(FunctionOp):
    """`io_dtype` is for arguments and returned values that have no dtype, and `intermediate_dtype` for all others."""

    name = "cudnn.graph"
    io_dtype = Param(DTYPE.optional(), None)
    intermediate_dtype = Param(DTYPE.optional(), None)
    convention = Param(one_of(["eager", "frontend"]), "eager")
    """Whose rules give strides to the results that declare none: PyTorch's, or cuDNN Frontend's."""

    def check(self) -> None:
        super().check()
        on_host = {self.block.args[position] for position in self.by_value}
        readers = (TensorOp, ReturnOp, OutputOp, AliasOp, WriteOp, AtenOp)
        for op in (op for op in self.block.ops if isinstance(op, readers)):
            reads = not on_host.isdisjoint(op.operands)
            op.require(
                reads == isinstance(op, ByValueOp), "cudnn.by_value, and nothing else, reads a 'by_value' argument"
            )
            if self.convention == "frontend" and isinstance(op, TensorOp):
                for position, result in enumerate(op.result_types):
                    op.check_declaration(position, cast(TensorType, result).data)


class ReturnOp(Op):
    """Ends a graph or a region. Every tensor that a graph returns is fresh, unless `cudnn.alias` made it."""

    name = "cudnn.return"
    traits = traits(IsTerminator())
    variadic = True
    result_count = 0


class SizeOp(Op):
    """A size to return. `cudnn.size() : !cudnn.size<2*s0>`"""

    name = "cudnn.size"
    traits = traits(Pure())

    def check(self) -> None:
        self.require(isinstance(self.result.type, SizeType), "returns a !cudnn.size")


class OutputOp(Op):
    """A fresh copy of a value, with the strides that the result declares. Only returned or aliased.

    The copy is free where the value's producer can write those strides itself.
    """

    name = "cudnn.output"
    traits = traits(Pure())
    ports = ("value",)

    def check(self) -> None:
        self.require(all(isinstance(v.type, TensorType) for v in (*self.operands, self.result)), "copies a tensor")
        self.require(all(isinstance(use.operation, ReturnOp | AliasOp) for use in self.result.uses), "is only returned")
        if is_known(self.operands[0]) and isinstance(self.result.type, TensorType):
            value, output = tensor_of(self.operands[0]), self.result.type.data
            fits = output.shape in (None, value.shape) and output.dtype in (None, value.dtype)
            shape = value.shape if output.shape is None else output.shape
            self.require(fits, f"copies {value} as {output.dtype or '*'}{list(shape)}")


class AliasOp(Op):
    """A returned tensor that shares the memory of an argument or of an output, `offset` elements into it.

    cudnn.alias(%x) {offset = 4} : !cudnn.tensor<[2], f32, strides [1]>
    """

    name = "cudnn.alias"
    traits = traits(Pure())
    ports = ("base",)
    offset = Param(SIZE, 0)

    def check(self) -> None:
        base = self.operands[0]
        owned = isinstance(base, BlockArgument) or isinstance(base.owner, OutputOp)
        self.require(owned and isinstance(base.type, TensorType), "aliases a tensor argument or a cudnn.output")
        self.require(all(isinstance(use.operation, ReturnOp) for use in self.result.uses), "is only returned")
        self.require(is_known(self.result) and tensor_of(self.result).strides is not None, "needs a complete type")
        # An argument may itself be a view of more memory, so only an output's extent is known.
        if isinstance(base.owner, OutputOp) and is_known(base) and tensor_of(base).strides is not None:
            whole, part = tensor_of(base), tensor_of(self.result)
            end = self.offset * whole.dtype.bytes + part.span_bytes
            outside = at_least(-1, self.offset) or at_least(end, whole.span_bytes + 1)
            self.require(part.numel == 0 or not outside, f"reaches outside the output {whole}")


class WriteOp(Op):
    """When the graph returns, the argument holds the value. All reads of the argument see what it held before."""

    name = "cudnn.write"
    ports = ("argument", "value")
    result_count = 0

    def check(self) -> None:
        argument, value = self.operands
        tensors = all(isinstance(operand.type, TensorType) for operand in self.operands)
        self.require(isinstance(argument, BlockArgument) and tensors, "writes a tensor to a tensor argument")
        writers = [use for use in argument.uses if isinstance(use.operation, WriteOp) and use.index == 0]
        self.require(len(writers) == 1, "an argument is written once")
        if is_known(argument) and is_known(value):
            old, new = tensor_of(argument), tensor_of(value)
            self.require((old.shape, old.dtype) == (new.shape, new.dtype), f"cannot write {new} to {old}")
            self.require(old.strides is None or not may_overlap(old.shape, old.strides), "the argument overlaps itself")


class AtenOp(Op):
    """A call that PyTorch runs. In the JSON `arguments`, `{"value": n}` is operand n and `{"size": n}` is `sizes[n]`.

    cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\\"value\\": 0}, 1], {}]"}
    """

    name = "cudnn.aten"
    variadic = True
    result_count = None
    target = Param(TEXT)
    arguments = Param(TEXT)
    picks = Param(NATURAL.tuple(), (0,))
    """Which of the call's results the op's results are."""
    sizes = Param(SIZE.tuple(), ())
    layouts = Param(SIZE.tuple().optional().tuple(), ())
    """The strides that each operand must have, or none for any."""
    effects = Param(FLAG, False)
    """Whether the call must stay, and keep its place among such calls, as one that draws random numbers must."""
    reason = Param(TEXT, "")
    """Why the importer did not translate the call."""

    def check(self) -> None:
        self.require(all(map(is_known, self.results)), "needs the shape and dtype of every result")
        self.require(all(isinstance(operand.type, TensorType) for operand in self.operands), "takes tensors")
        self.require(len(self.layouts) in (0, len(self.operands)), "'layouts' has one entry per operand")
        for operand, strides in zip(self.operands, self.layouts, strict=False):
            if strides is not None and is_known(operand):
                tensor = tensor_of(operand)
                self.require(
                    len(strides) == tensor.rank, f"the layout {list(strides)} does not have the rank of {tensor}"
                )
        self.require(len(self.picks) == len(self.results), "'picks' has one entry per result")
        self.require(self.target.count(".") == 2, "'target' is namespace.name.overload")

        def check_reference(entry: dict[str, object]) -> dict[str, object]:
            for key, count in (("value", len(self.operands)), ("size", len(self.sizes))):
                if list(entry) == [key]:
                    self.require(
                        type(entry[key]) is int and entry[key] in range(count), f"there is no {key} {entry[key]}"
                    )
            return entry

        try:
            match json.loads(self.arguments, object_hook=check_reference):
                case [list(), dict()]:
                    pass
                case _:
                    raise InvalidError(
                        "'arguments' is a list of positional arguments and an object of named ones", self
                    )
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"'arguments' is not JSON: {error}", self) from None


def function_of(module: ModuleOp) -> FunctionOp:
    functions = [op for op in module.ops if isinstance(op, FunctionOp)]
    if len(functions) != 1:
        culprit = functions[1] if functions else module
        raise InvalidError(f"a module holds one cudnn.graph, and this one has {len(functions)}", culprit)
    return functions[0]
