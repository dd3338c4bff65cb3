"""The errors that compiling raises. Each names the op, the user's source line and the rule broken."""

from xdsl.dialects.builtin import FileLineColLoc, NameLoc
from xdsl.ir import Attribute, Operation


def describe_location(location: Attribute) -> str:
    """`file:line (node)`, or as much of it as is known."""
    if isinstance(location, FileLineColLoc):
        return f"{location.filename.data}:{location.line.data}"
    if isinstance(location, NameLoc):
        line = describe_location(location.location)
        return f"{line} ({location.desc.data})" if line else location.desc.data
    return ""


class CompileError(Exception):
    """Anything that stops a compile."""

    def __init__(self, rule: str, op: Operation | None = None) -> None:
        self.rule, self.op_name = rule, op.name if op else None
        parts = [describe_location(op.location), op.name] if op else []
        super().__init__(": ".join([*filter(None, parts), rule]))


class InvalidError(CompileError):
    """The input has no meaning, on any target."""


class UnsupportedError(CompileError):
    """The input is well formed, but cannot be compiled for this target under these options."""


class ToolchainError(CompileError):
    """A kernel cannot be built on this machine."""


class FallbackWarning(UserWarning):
    """Work goes to a slower engine than the one that was chosen for it."""
