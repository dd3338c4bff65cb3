"""Handles, and what else a program makes before its graphs."""

import ctypes
import json
import sys
from dataclasses import dataclass

from ...runtime import cudnn_library, driver
from ...runtime.cudnn_library import Descriptor
from ...runtime.errors import MissingDependencyError
from .errors import as_frontend_errors


@dataclass(slots=True, eq=False)
class Handle:
    """A device and a stream. The runtime keeps cuDNN's own handles, one for each thread, so this needs no GPU."""

    device: int | None
    stream: int = 0


def local_device() -> int | None:
    """The current one, or None where there is no GPU."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.current_device()
    try:
        return driver.current_device()
    except MissingDependencyError:
        return None


def create_handle() -> Handle:
    return Handle(local_device())


def destroy_handle(handle: Handle) -> None:
    """A handle owns nothing."""


def set_stream(handle: Handle | int, stream: int) -> None:
    """An integer is a `cudnnHandle_t` that was made elsewhere."""
    if isinstance(handle, Handle):
        handle.stream = int(getattr(stream, "cuda_stream", stream) or 0)
    else:
        cudnn_library.check(cudnn_library.library().cudnnSetStream(handle, stream), "cudnnSetStream")


def get_stream(handle: Handle | int) -> int:
    if isinstance(handle, Handle):
        return handle.stream
    stream = ctypes.c_void_p()
    cudnn_library.check(cudnn_library.library().cudnnGetStream(handle, ctypes.byref(stream)), "cudnnGetStream")
    return stream.value or 0


def backend_version_string() -> str:
    with as_frontend_errors():
        return cudnn_library.version_text()


def backend_version() -> int:
    major, minor, patch = map(int, backend_version_string().split("."))
    return major * 10000 + minor * 100 + patch


def get_last_error_string() -> str:
    return cudnn_library.last_error()


class device_properties:
    """cuDNN's description of a GPU, which stands for that GPU where there is none."""

    def __init__(self, text: str) -> None:
        try:
            self.sm_version = int(json.loads(text)["deviceVer"]) // 10
        except (ValueError, KeyError, TypeError):
            raise ValueError("device properties are the JSON that their serialize() gave, with a 'deviceVer'") from None
        self._text = text

    def serialize(self) -> str:
        return self._text


def create_device_properties(device_id: int | str = 0) -> device_properties:
    if isinstance(device_id, str):
        return device_properties(device_id)
    with as_frontend_errors():
        driver.api()
        described = Descriptor("DEVICEPROP", DEVICE_ID=device_id).finalize()
        return device_properties(described.text("JSON_REPRESENTATION").decode())


class kernel_cache:
    """Lets cuDNN reuse a kernel for other shapes. Our own kernels take sizes at run time, and are cached on disk."""

    def __init__(self) -> None:
        self._descriptor: Descriptor | None = None
        self._saved = b""

    def for_graph(self, operations: Descriptor) -> Descriptor:
        if self._descriptor is None:
            earlier = {"JSON_REPRESENTATION": self._saved} if self._saved else {}
            self._descriptor = Descriptor("KERNEL_CACHE", OPERATION_GRAPH=operations, **earlier).finalize()
        return self._descriptor

    def serialize(self) -> str:
        with as_frontend_errors():
            return (self._descriptor.text("JSON_REPRESENTATION") if self._descriptor else self._saved).decode() or "{}"

    def deserialize(self, json_cache: str) -> None:
        if self._descriptor or self._saved:
            raise RuntimeError("this kernel cache is in use; deserialize into a new one")
        self._saved = b"" if json_cache == "{}" else json_cache.encode()


def create_kernel_cache() -> kernel_cache:
    return kernel_cache()
