"""`cudnnc repro`: writes each distinct graph in a Frontend log as a `.mlir` file."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from ..dialects import text
from ..dialects.errors import CompileError, InvalidError
from ..runtime import container
from .console import report_error
from .sources import import_json

_GRAPH_START = re.compile(r'\{\s*"(?:context"\s*:\s*\{|json_version"|gid")')
_SERIAL_NUMBER = re.compile(r'"gid"\s*:\s*\d+')


def run(log: Path, folder: Path) -> int:
    logged, written, failures = set[str](), set[str](), 0
    for line, graph in _graphs(log):
        if (key := _digest(_SERIAL_NUMBER.sub("", graph))) in logged:
            continue
        logged.add(key)
        try:
            module = text.show(import_json(graph, f"{log}:{line}")) + "\n"
            if (name := f"graph_{_digest(module)}.mlir") not in written:
                written.add(name)
                print(f"{log}:{line}: {_save(folder / name, module.encode())}")
        except CompileError as error:
            report_error(error)
            failures += 1
    if not logged:
        raise InvalidError(
            f"{log} holds no graph on a line of its own. A log is the uncompressed text that a program writes under "
            "CUDNN_FRONTEND_LOG_INFO=1 and CUDNN_FRONTEND_LOG_FILE=PATH; the other commands take a .json file as it is"
        )
    return int(failures > 0)


def _digest(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _save(path: Path, content: bytes) -> str:
    if path.exists():
        if path.read_bytes() != content:
            raise InvalidError(f"{path} exists and holds something else; move it, or name another folder with -o")
        return f"{path} is there already"
    path.parent.mkdir(parents=True, exist_ok=True)
    with container.replacing(path) as file:
        file.write(content)
    return f"wrote {path}"


def _graphs(log: Path) -> Iterator[tuple[int, str]]:
    """Each graph's line number and text, whole or not."""
    with log.open("rb") as file:
        for number, raw in enumerate(file, 1):
            # Processes that share one of Frontend's logs leave runs of NUL, and write into each other's lines.
            line = raw.replace(b"\0", b"").decode(errors="replace").rstrip()
            starts = [match.start() for match in _GRAPH_START.finditer(line)]
            if not starts and '"json_version"' in line and '"nodes"' in line:
                yield number, line
            for start, end in zip(starts, [*starts[1:], None], strict=False):
                if graph := _graph_at_start(line[start:end]):
                    yield number, graph


def _graph_at_start(rest: str) -> str | None:
    """Leaves out what follows the graph, and the JSON of other programs."""
    try:
        document, end = json.JSONDecoder().raw_decode(rest)
    except (ValueError, RecursionError):
        return rest  # the reader says what is wrong with it
    return rest[:end] if document.keys() & {"json_version", "nodes"} else None
