"""Frontend's exception types, and ours turned into them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...dialects.errors import CompileError, InvalidError
from ...runtime.errors import ArgumentError, DeclinedError, RunError


class cudnnGraphNotSupportedError(Exception):
    """The graph is well formed, and no engine can run it."""


class RefusedKnobsError(cudnnGraphNotSupportedError, RuntimeError):
    """Programs that search among knobs catch one or the other, by the version of Frontend they were written for."""


@contextmanager
def as_frontend_errors() -> Iterator[None]:
    """An invalid graph or variant pack is a ValueError, and a failure of the machine a RuntimeError."""
    try:
        yield
    except (InvalidError, ArgumentError) as error:
        raise ValueError(str(error)) from None
    except (CompileError, DeclinedError) as error:
        raise cudnnGraphNotSupportedError(str(error)) from None
    except RunError as error:
        raise RuntimeError(str(error)) from None
