"""Reads and writes modules of any level as text."""

import contextvars
from io import StringIO

from xdsl.context import Context
from xdsl.dialects import arith, builtin, math
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException

from .backend import BACKEND
from .cudnn import CUDNN
from .dispatch import DISPATCH
from .errors import InvalidError
from .kernel import KERNEL
from .plan import PLAN
from .scalar import SCALAR


def context() -> Context:
    loaded = Context()
    for dialect in (builtin.Builtin, arith.Arith, math.Math, CUDNN, DISPATCH, SCALAR, KERNEL, BACKEND, PLAN):
        loaded.load_dialect(dialect)
    return loaded


def parse(text: str, name: str = "<text>") -> builtin.ModuleOp:
    """The module is not verified yet."""
    try:
        return contextvars.Context().run(Parser(context(), text, name).parse_module)
    except (ParseError, VerifyException) as error:
        raise InvalidError(str(error).rstrip()) from None
    except RecursionError:
        raise InvalidError(f"{name}: regions or lists are nested too deeply") from None


def show(op: Operation, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_debuginfo=locations).print_op(op)
    return stream.getvalue()
