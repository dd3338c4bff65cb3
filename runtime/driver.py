"""The little that the runtime asks of the CUDA driver itself."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from .errors import MissingDependencyError, RunError

_thread = threading.local()


@cache
def api() -> Any:
    from cuda.bindings import driver  # pyright: ignore[reportAttributeAccessIssue]

    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        fix = "install NVIDIA's driver, version 525 or later, or run on CPU tensors with the reference executor"
        raise MissingDependencyError(f"no GPU: the CUDA driver, libcuda.so.1, was not found; {fix}") from None
    if status:
        raise MissingDependencyError(
            f"no GPU: the CUDA driver answers {status.name}; check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return driver


def call(function: str, *arguments: Any) -> Any:
    status, *results = getattr(api(), function)(*arguments)
    if status:
        raise RunError(f"{function} failed with {status.name}")
    return results[0] if results else None


def version() -> str:
    number = call("cuDriverGetVersion")
    return f"{number // 1000}.{number % 1000 // 10}"


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    arch: str
    sm_count: int


@cache
def gpu(index: int) -> Gpu:
    device = call("cuDeviceGet", index)
    names = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    kinds = (getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") for name in names)
    major, minor, sm_count = (call("cuDeviceGetAttribute", kind, device) for kind in kinds)
    return Gpu(index, call("cuDeviceGetName", 128, device).split(b"\0")[0].decode(), f"sm{major}{minor}", sm_count)


@cache
def _primary_context(index: int) -> Any:
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", index))


def bind_context(index: int) -> None:
    """A thread that has made no CUDA call yet has no context, and cuDNN needs one."""
    if getattr(_thread, "device", None) != index:
        call("cuCtxSetCurrent", _primary_context(index))
        _thread.device = index


def is_capturing(stream: int) -> bool:
    return bool(call("cuStreamIsCapturing", stream))


def current_device() -> int:
    """That of the thread's context, which PyTorch and the CUDA runtime set, or else the first."""
    status, device = api().cuCtxGetDevice()
    return 0 if status else int(device)


class DeviceMemory:
    """An allocation of our own, for the few constants that no caller provides."""

    def __init__(self, content: bytes) -> None:
        self._free, self.address = api().cuMemFree, 0
        self.address = int(call("cuMemAlloc", len(content)))
        call("cuMemcpyHtoD", self.address, content, len(content))
        call("cuStreamSynchronize", 0)  # the copy may return before it is done

    def __del__(self) -> None:
        if self.address:
            self._free(self.address)


@contextmanager
def temporary(size: int, stream: int) -> Iterator[int]:
    """The address of memory that lives from here to the end of the block, in the stream's order."""
    address = int(call("cuMemAllocAsync", size, stream))
    try:
        yield address
    finally:
        call("cuMemFreeAsync", address, stream)
