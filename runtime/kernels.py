"""A built kernel, and how it is loaded."""

import os
import platform
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from .errors import ArtifactError, MissingDependencyError

_loaded: dict[str, Callable[..., Any]] = {}
"""Never unloaded, since a captured CUDA graph may still launch any of them."""


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CUDNNC_CACHE_DIR") or home / "cudnnc")


@cache
def _installed_ffi() -> str:
    return metadata.version("apache-tvm-ffi")


@dataclass(frozen=True)
class KernelBinary:
    name: str
    arch: str
    toolchain: dict[str, str]
    library: bytes
    """A shared library that exports `name(addresses, sizes, sm_count, stream)` through tvm-ffi."""
    case: dict[str, Any] | None = None
    """What it must pass before its first use on a GPU; see `cases`."""

    def manifest(self) -> dict[str, Any]:
        return {"name": self.name, "arch": self.arch, "toolchain": self.toolchain, "case": self.case}

    def mismatch(self) -> str | None:
        """Why this machine cannot load the library, if it cannot."""
        if self.toolchain["machine"] != platform.machine():
            return f"was built on {self.toolchain['machine']}, and this machine is {platform.machine()}"
        if self.toolchain["tvm_ffi"].split(".")[:2] != _installed_ffi().split(".")[:2]:
            return f"was built with apache-tvm-ffi {self.toolchain['tvm_ffi']}, and {_installed_ffi()} is installed"
        return None

    def function(self) -> Callable[..., Any]:
        if self.name not in _loaded:
            import tvm_ffi

            if problem := self.mismatch():
                raise ArtifactError(f"the kernel {self.name} {problem}; compile it again")
            _load_cuda_runtime(self.toolchain["cuda"])
            with tempfile.NamedTemporaryFile(prefix="cudnnc-", suffix=".so") as file:
                file.write(self.library)
                file.flush()
                _loaded[self.name] = tvm_ffi.load_module(file.name).get_function(self.name)
        return _loaded[self.name]


@cache
def _load_cuda_runtime(major: str) -> None:
    """A kernel's library leaves the CUDA runtime's symbols undefined, so they must be global."""
    import ctypes

    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    package = "nvidia-cuda-runtime" + ("-cu12" if major == "12" else "")
    try:
        ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path, ctypes.RTLD_GLOBAL)
    except DynamicLibNotFoundError:
        raise MissingDependencyError(
            f"the CUDA runtime, libcudart.so.{major}, was not found: pip install {package}"
        ) from None
