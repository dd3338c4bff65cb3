"""Finds libcudnn, and wraps its descriptors and handles."""

import ctypes
import os
import threading
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from .cudnn_tables import ATTRIBUTES, DESCRIPTORS, ENUMS, TYPES
from .errors import DeclinedError, MissingDependencyError

OLDEST = (9, 11, 0)
_SONAME = "libcudnn.so.9"
_FIX = 'pip install "cudnnc[cu13]", or "cudnnc[cu12]" beside a PyTorch for CUDA 12, or set CUDNN_PATH'
_POINTER, _INT, _INT64 = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
_SIGNATURES = {
    "cudnnCreate": [_POINTER],
    "cudnnGetStream": [_POINTER, _POINTER],
    "cudnnSetStream": [_POINTER, _POINTER],
    "cudnnBackendCreateDescriptor": [_INT, _POINTER],
    "cudnnBackendDestroyDescriptor": [_POINTER],
    "cudnnBackendFinalize": [_POINTER],
    "cudnnBackendSetAttribute": [_POINTER, _INT, _INT, _INT64, _POINTER],
    "cudnnBackendGetAttribute": [_POINTER, _INT, _INT, _INT64, _POINTER, _POINTER],
    "cudnnBackendExecute": [_POINTER, _POINTER, _POINTER],
    "cudnnGetLastErrorString": [_POINTER, ctypes.c_size_t],
}


def _open() -> ctypes.CDLL:
    """The one that the process has loaded, else that of CUDNN_PATH, else the wheel's."""
    try:
        return ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
    except OSError:
        pass
    if root := os.environ.get("CUDNN_PATH"):
        places = [Path(root, folder, _SONAME) for folder in ("lib", "lib64", ".")]
    else:
        wheels = (
            wheel for name in ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12") for wheel in metadata.distributions(name=name)
        )
        places = [Path(str(wheel.locate_file(f"nvidia/cudnn/lib/{_SONAME}"))) for wheel in wheels]
    if (path := next(filter(Path.exists, places), None)) is None:
        where = f"under CUDNN_PATH={root}" if root else "in the process or in a wheel"
        raise MissingDependencyError(f"cuDNN 9.11 or later is needed, and there is no {_SONAME} {where}; {_FIX}")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise MissingDependencyError(f"cuDNN 9.11 or later is needed, and it did not load: {error}; {_FIX}") from None


@cache
def library() -> ctypes.CDLL:
    loaded = _open()
    if (found := _version_of(loaded)) < OLDEST:
        raise MissingDependencyError(
            f"cuDNN {'.'.join(map(str, found))} is loaded, and 9.11 or later is needed; {_FIX}"
        )
    for name, arguments in _SIGNATURES.items():
        getattr(loaded, name).argtypes = arguments
    return loaded


def _version_of(loaded: ctypes.CDLL) -> tuple[int, int, int]:
    number = loaded.cudnnGetVersion()
    return number // 10000, number // 100 % 100, number % 100


def version() -> tuple[int, int, int]:
    return _version_of(library())


def version_text() -> str:
    return ".".join(map(str, version()))


@cache
def load_companions() -> None:
    """cuDNN opens these by name when it plans, and aborts the process if cuBLASLt is not there."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    for name in ("cublasLt", "nvrtc"):
        try:
            load_nvidia_dynamic_lib(name)
        except DynamicLibNotFoundError:
            raise MissingDependencyError(
                f"cuDNN {'.'.join(map(str, version()))} needs lib{name}, which was not found; {_FIX}"
            ) from None


def last_error() -> str:
    """Reading it clears it."""
    detail = ctypes.create_string_buffer(1024)
    library().cudnnGetLastErrorString(detail, len(detail))
    return detail.value.decode(errors="replace")


def check(status: int, doing: str) -> None:
    if status:
        raise DeclinedError(f"{doing} gave status {status}: {last_error() or 'no detail'}")


class Descriptor:
    """Keeps alive the descriptors that it refers to."""

    def __init__(self, kind: str, **attributes: Any) -> None:
        self.kind, self.pointer, self._held = kind, _POINTER(), list(attributes.values())
        self._destroy = library().cudnnBackendDestroyDescriptor
        check(
            library().cudnnBackendCreateDescriptor(DESCRIPTORS[kind], ctypes.byref(self.pointer)), f"creating a {kind}"
        )
        for name, value in attributes.items():
            self._set(name, value if isinstance(value, list | tuple | bytes) else [value])

    def __del__(self) -> None:
        if self.pointer:
            self._destroy(self.pointer)

    def finalize(self) -> Self:
        check(library().cudnnBackendFinalize(self.pointer), f"finalizing a {self.kind}")
        return self

    def _set(self, name: str, values: Sequence[Any]) -> None:
        number, kind = ATTRIBUTES[self.kind][name]
        array = _array(kind, values)
        check(
            library().cudnnBackendSetAttribute(self.pointer, number, TYPES[kind][0], len(values), array),
            f"setting {name}",
        )

    def count(self, name: str) -> int:
        return self._get(name, 0, None)

    def numbers(self, name: str, most: int = 1) -> list[int]:
        array = (TYPES[ATTRIBUTES[self.kind][name][1]][1] * most)()
        return array[: self._get(name, most, array)]

    def names(self, name: str, most: int = 1) -> list[str]:
        """An enumerator that is newer than our tables is given by its number."""
        known = {number: text for text, number in ENUMS[ATTRIBUTES[self.kind][name][1]][1].items()}
        return [known.get(number, str(number)) for number in self.numbers(name, most)]

    def text(self, name: str) -> bytes:
        array = ctypes.create_string_buffer(self.count(name) + 1)
        self._get(name, len(array), array)
        return array.value

    def descriptors(self, name: str, kind: str, most: int = 1) -> list["Descriptor"]:
        """cuDNN fills descriptors that the caller has made."""
        made = [Descriptor(kind) for _ in range(most)]
        for descriptor in made:
            descriptor._held.append(self)
        return made[: self._get(name, most, _array("BACKEND_DESCRIPTOR", made))] if most else []

    def _get(self, name: str, most: int, array: Any) -> int:
        (number, kind), found = ATTRIBUTES[self.kind][name], _INT64()
        status = library().cudnnBackendGetAttribute(
            self.pointer, number, TYPES[kind][0], most, ctypes.byref(found), array
        )
        check(status, f"reading {name}")
        return found.value


def _array(kind: str, values: Sequence[Any]) -> Any:
    if kind in ENUMS:
        values = [int(value) if value.isdecimal() else ENUMS[kind][1][value] for value in values]
    elif kind == "FRACTION":
        values = [(value, 1) for value in values]
    elif kind in ("BACKEND_DESCRIPTOR", "HANDLE"):
        values = [value.pointer for value in values]
    return values if isinstance(values, bytes) else (TYPES[kind][1] * len(values))(*values)


class Handle:
    def __init__(self) -> None:
        self.pointer, self._stream = _POINTER(), 0
        load_companions()
        check(library().cudnnCreate(ctypes.byref(self.pointer)), "cudnnCreate")

    def on(self, stream: int) -> Self:
        if stream != self._stream:
            check(library().cudnnSetStream(self.pointer, stream), "cudnnSetStream")
            self._stream = stream
        return self


class _Loan:
    """A thread's handles. They go back to the pool when it ends, since destroying one synchronises the device."""

    def __init__(self) -> None:
        self.handles: dict[int, Handle] = {}
        self._pool = _idle

    def __del__(self) -> None:
        for device, own in self.handles.items():
            self._pool.setdefault(device, []).append(own)


_idle: dict[int, list[Handle]] = {}
_thread = threading.local()


def handle(device: int) -> Handle:
    """One for each thread and device."""
    if not hasattr(_thread, "loan"):
        _thread.loan = _Loan()
    handles = _thread.loan.handles
    if device not in handles:
        try:
            handles[device] = _idle.get(device, []).pop()
        except IndexError:
            handles[device] = Handle()
    return handles[device]
