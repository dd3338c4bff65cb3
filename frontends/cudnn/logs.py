"""Frontend's log, which `CUDNN_FRONTEND_LOG_INFO` and `CUDNN_FRONTEND_LOG_FILE` turn on together."""

import os
import re
import sys
import warnings

from . import json_format
from .description import Description


def enabled() -> bool:
    level = re.match(r"\s*\+?0*[1-9]", os.environ.get("CUDNN_FRONTEND_LOG_INFO", ""))  # above zero, by C's atoi
    return bool(level and os.environ.get("CUDNN_FRONTEND_LOG_FILE"))


def graph(description: Description) -> None:
    if enabled():
        _append(f"{json_format.write(description)}\n")


def info(text: str) -> None:
    if enabled():
        _append("".join(f"[cudnnc] INFO: {line}\n" for line in text.splitlines()))


def _append(lines: str) -> None:
    destination = os.environ["CUDNN_FRONTEND_LOG_FILE"]
    if destination in ("stdout", "stderr"):
        print(lines, end="", file=getattr(sys, destination), flush=True)
        return
    try:
        with open(destination, "ab", buffering=0) as file:  # one write, so that no other process's falls inside it
            file.write(lines.encode(errors="backslashreplace"))
    except OSError as error:
        warnings.warn(f"CUDNN_FRONTEND_LOG_FILE cannot be written: {error}", stacklevel=1)
