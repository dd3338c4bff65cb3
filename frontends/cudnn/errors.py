"""Frontend's exception types, and ours turned into them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...dialects.cudnn import SdpaBackwardOp, SdpaOp
from ...dialects.errors import CompileError, InvalidError
from ...runtime.errors import ArgumentError, DeclinedError, RunError


class cudnnGraphNotSupportedError(Exception):
    """The graph is well formed, and no engine can run it."""


class RefusedKnobsError(cudnnGraphNotSupportedError, RuntimeError):
    """Programs that search among knobs catch one or the other, by the version of Frontend they were written for."""


class InvalidAttentionError(cudnnGraphNotSupportedError, ValueError):
    """Frontend calls many of these unsupported, and programs then fall back on another attention."""


@contextmanager
def as_frontend_errors() -> Iterator[None]:
    """An invalid graph or variant pack is a ValueError, and a failure of the machine a RuntimeError."""
    try:
        yield
    except (InvalidError, ArgumentError) as error:
        is_attention = isinstance(error, InvalidError) and error.op_name in (SdpaOp.name, SdpaBackwardOp.name)
        raise (InvalidAttentionError if is_attention else ValueError)(str(error)) from None
    except (CompileError, DeclinedError) as error:
        raise cudnnGraphNotSupportedError(str(error)) from None
    except RunError as error:
        raise RuntimeError(str(error)) from None
