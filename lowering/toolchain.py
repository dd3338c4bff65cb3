"""Builds a kernel into a shared library, or says which tool is missing and how to get it."""

import os
import platform
import shutil
import subprocess
import tempfile
import threading
from importlib import metadata
from pathlib import Path

from ..dialects import kernel
from ..dialects.errors import ToolchainError
from ..dialects.target import Target
from ..runtime.kernels import KernelBinary

DSL = "nvidia-cutlass-dsl"
DSL_SERIES = (4, 9)
_INSTALL_DSL = f'pip install "{DSL}>=4.9.1,<4.10"'

_tracing = threading.Lock()


def template_of(op: kernel.KernelOp) -> tuple[str, str]:
    """The module in `templates`, and the class in it."""
    if isinstance(op, kernel.ordering.RowsOp):
        name = op.name.removeprefix("kernel.")
        return name if isinstance(op, kernel.ordering.SharedRowsOp) else "counting", f"{name.title()}Template"
    if isinstance(op, kernel.AnyGemm):
        return f"gemm_{op.family}", f"{op.family.title()}Gemm"
    if isinstance(op, kernel.AttentionOp):
        return "attention", "AttentionTemplate"
    if isinstance(op, kernel.ChainOp):
        return "chain", "ChainTemplate"
    return ("loop", "LoopTemplate") if isinstance(op, kernel.LoopOp) else ("matmul", "MatmulTemplate")


def dsl_version() -> str:
    """Read from the package's metadata, which is much faster than importing it."""
    try:
        version = metadata.version(DSL)
    except metadata.PackageNotFoundError:
        raise ToolchainError(
            f"CuTeDSL is not installed, and building kernels needs version 4.9: {_INSTALL_DSL}"
        ) from None
    if tuple(version.split(".")[:2]) != tuple(map(str, DSL_SERIES)):
        raise ToolchainError(f"CuTeDSL {version} is installed, and building kernels needs version 4.9: {_INSTALL_DSL}")
    return version


def linker() -> str:
    wanted = os.environ.get("CC", "cc")
    if (path := shutil.which(wanted)) is None:
        raise ToolchainError(
            f"the linker {wanted!r} was not found; install gcc or clang, of any version, or set CC to one"
        )
    return path


def lack() -> ToolchainError | None:
    """Why this machine can build no kernel at all."""
    try:
        dsl_version()
        linker()
    except ToolchainError as error:
        return error
    return None


def build(op: kernel.KernelOp, target: Target, name: str) -> KernelBinary:
    version, link = dsl_version(), linker()
    if isinstance(op, kernel.FamilyOp) and op.family != target.family:
        raise ToolchainError(f"is a template of the {op.family} family, and the target is {target.arch}", op)
    from .templates import build as tracer

    with tempfile.TemporaryDirectory(prefix="cudnnc-") as folder:
        objects, library = Path(folder, "kernel.o"), Path(folder, "kernel.so")
        try:
            with _tracing:
                tracer.export_object(op, template_of(op), target, name, objects)
        except Exception as error:
            raise ToolchainError(f"CuTeDSL {version} could not build this kernel: {error}", op) from error
        cuda = tracer.cuda_major()
        support = metadata.distribution(DSL).locate_file(
            f"nvidia_cutlass_dsl/cu{cuda}/lib/libcuda_dialect_runtime_static.a"
        )
        linked = subprocess.run(
            [link, "-shared", "-s", "-o", library, objects, str(support)], capture_output=True, text=True
        )
        if linked.returncode:
            raise ToolchainError(f"the linker {link} failed: {linked.stderr.strip()}", op)
        tools = {
            "cutedsl": version,
            "cuda": str(cuda),
            "tvm_ffi": metadata.version("apache-tvm-ffi"),
            "machine": platform.machine(),
        }
        return KernelBinary(name, target.arch, tools, library.read_bytes())
