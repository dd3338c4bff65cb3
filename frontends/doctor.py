"""`cudnnc doctor`: what this machine has, and how to get what it lacks."""

import subprocess
from collections.abc import Callable
from importlib import metadata

from ..dialects.errors import CompileError
from ..dialects.target import Target
from ..lowering import toolchain
from ..lowering.cache import KernelCache
from ..runtime import cudnn_library, driver
from ..runtime.errors import MissingDependencyError, RunError


def _gpus() -> str:
    gpus = [driver.gpu(index) for index in range(driver.call("cuDeviceGetCount"))]
    listed = ", ".join(f"{gpu.name} ({Target(gpu.arch).arch}, {gpu.sm_count} SMs)" for gpu in gpus)
    return f"{listed}; the driver supports CUDA {driver.version()}"


def _torch() -> str:
    try:
        import torch
    except ImportError:
        raise MissingDependencyError('PyTorch is not installed: pip install "torch>=2.11"') from None
    if torch.version.cuda is None:
        raise MissingDependencyError(
            f"PyTorch {torch.__version__} is a CPU build, which compiles but cannot run on a GPU; install a CUDA build"
        )
    return f"{torch.__version__}, for CUDA {torch.version.cuda}"


def _cudnn() -> str:
    version = cudnn_library.version_text()
    cudnn_library.load_companions()
    return version


def _linker() -> str:
    path = toolchain.linker()
    banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout.partition("\n")[0]
    return f"{path}, {banner}"


def _cache() -> str:
    folder = KernelCache().folder
    built, wanted = (len(list(folder.glob(pattern))) for pattern in ("kernels/*.kernel", "wanted/*.mlir"))
    return f"{folder}: {built} kernel(s)" + (f", and {wanted} waiting for `cudnnc build`" if wanted else "")


# Torch comes before cuDNN, since the cuDNN that it loads is the one that a plan would use.
_CHECKS: list[tuple[str, str, Callable[[], str]]] = [
    ("CuTeDSL", "building kernels", toolchain.dsl_version),
    ("linker", "building kernels", _linker),
    ("GPU", "running on a GPU", _gpus),
    ("PyTorch", "running on a GPU", _torch),
    ("cuDNN", "running on a GPU", _cudnn),
    ("cache", "", _cache),
]


def diagnose() -> int:
    """The status is 1 only if this machine can neither build kernels nor run them."""
    print(f"cudnnc {metadata.version('cudnnc')}")
    blocked: set[str] = set()
    for name, purpose, check in _CHECKS:
        try:
            print(f"  ok       {name:<8} {check()}")
        except (CompileError, RunError) as error:
            print(f"  missing  {name:<8} {error}")
            blocked.add(purpose)
    purposes = [purpose for purpose in dict.fromkeys(purpose for _, purpose, _ in _CHECKS) if purpose]
    for purpose in purposes:
        print(f"{'Not ready' if purpose in blocked else 'Ready'} for {purpose}.")
    return int(blocked.issuperset(purposes))
