"""Reads and writes modules of any level as text."""

import contextvars
from io import StringIO

from xdsl.context import Context
from xdsl.dialects import builtin, math
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError

from .arith import ARITH
from .backend import BACKEND
from .cudnn import CUDNN
from .dispatch import DISPATCH
from .errors import InvalidError, describe_location
from .kernel import KERNEL
from .op import location_here
from .plan import PLAN
from .scalar import SCALAR


def context() -> Context:
    loaded = Context()
    for dialect in (builtin.Builtin, ARITH, math.Math, CUDNN, DISPATCH, SCALAR, KERNEL, BACKEND, PLAN):
        loaded.load_dialect(dialect)
    return loaded


class _LocatingParser(Parser):
    """xDSL records only a written `loc(...)`. Every other op gets its own line, for errors to name."""

    def parse_operation(self) -> Operation:
        location = location_here(self)
        op = super().parse_operation()
        if isinstance(op.location, builtin.UnknownLoc):
            op.location = location
        return op


def parse(text: str, name: str = "<text>") -> builtin.ModuleOp:
    """The module is not verified yet."""
    parser = None
    try:
        parser = _LocatingParser(context(), text, name)
        start = location_here(parser)
        module = contextvars.Context().run(parser.parse_module)
    except ParseError as error:
        raise InvalidError(str(error).rstrip()) from None
    except RecursionError:
        raise InvalidError(f"{name}: regions or lists are nested too deeply") from None
    except Exception as error:  # xDSL builds literals and its own ops while it parses, and lets their errors through
        where = describe_location(location_here(parser)) if parser else name
        raise InvalidError(f"{where}: cannot be parsed: {str(error) or type(error).__name__}") from None
    if isinstance(module.location, builtin.UnknownLoc):
        module.location = start
    return module


def show(op: Operation, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_debuginfo=locations).print_op(op)
    return stream.getvalue()
