"""The file format of artifacts and cache entries: a zip with a versioned index of their SHA-256 sums."""

import hashlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .errors import ArtifactError

FORMAT = 1
_COMPRESS_UP_TO = 1 << 20
"""Larger files are weights, which hardly shrink."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, whatever happens to this process."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, kind: str, manifest: Mapping[str, Any], files: Mapping[str, bytes | memoryview]) -> None:
    with replacing(path) as file:
        pack(file, kind, manifest, files)


def pack(file: BinaryIO, kind: str, manifest: Mapping[str, Any], files: Mapping[str, bytes | memoryview]) -> None:
    members = {"manifest.json": json.dumps(manifest).encode(), **files}
    index = {
        "kind": kind,
        "format": FORMAT,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in members.items()},
    }
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in {"index.json": json.dumps(index).encode(), **members}.items():
            method = zipfile.ZIP_DEFLATED if len(data) <= _COMPRESS_UP_TO else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), data, method)


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    with path.open("rb") as file:
        return unpack(file, str(path), kind)


def unpack(file: BinaryIO, source: str, kind: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    try:
        with zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read("index.json"))
            if index["kind"] != kind:
                raise ArtifactError(f"{source} holds a cudnnc {index['kind']}, not a cudnnc {kind}")
            if index["format"] != FORMAT:
                raise ArtifactError(
                    f"{source} has format {index['format']}, and this cudnnc reads format {FORMAT}; upgrade cudnnc"
                )
            files = {name: archive.read(name) for name in index["sha256"]}
        if damaged := [
            name for name, data in files.items() if hashlib.sha256(data).hexdigest() != index["sha256"][name]
        ]:
            raise ArtifactError(f"{source} is damaged: the checksum of {damaged[0]} differs; build or copy it again")
        return json.loads(files.pop("manifest.json")), files
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        TypeError,
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
    ) as error:
        raise ArtifactError(f"{source} is damaged, or is no cudnnc {kind}: {error}") from None
