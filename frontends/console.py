"""What both command-line tools share: reading text, and turning errors into a message and an exit status."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from ..dialects.errors import CompileError, InvalidError, UnsupportedError
from ..runtime.errors import RunError

USER_ERRORS = (CompileError, RunError, OSError)


def read_text(path: str) -> str:
    try:
        return sys.stdin.read() if path == "-" else Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}); save it as UTF-8"
        ) from None


def report_error(error: Exception) -> None:
    kind = {InvalidError: "invalid: ", UnsupportedError: "unsupported: "}.get(type(error), "")
    print(f"error: {kind}{error}", file=sys.stderr)


def exit_status(work: Callable[[], int]) -> int:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        return work()
    except USER_ERRORS as error:
        report_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
