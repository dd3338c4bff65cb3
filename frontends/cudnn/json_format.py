"""Frontend's structural JSON: what `repr(graph)` shows and its log holds."""

from .json_reader import read
from .json_writer import write

__all__ = ["read", "write"]
