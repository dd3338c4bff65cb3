"""Traces a kernel op's template with CuTeDSL and exports the object file. This needs no GPU."""

import importlib
import platform
from pathlib import Path

from cutlass import Int32, Int64, cute
from cutlass.base_dsl.version_info import CUDA_VERSION

from ...dialects import kernel, scalar
from ...dialects.target import Target

_ARCH_SPECIFIC_FROM = 90


def cuda_major() -> int:
    return CUDA_VERSION.major


def export_object(
    op: kernel.KernelOp, template: tuple[str, str], target: Target, name: str, path: Path, keep: str = ""
) -> None:
    """`template` names a module of this package and its class. `keep` lists what to leave beside it: "ptx", "cubin"."""
    modern = target.capability >= _ARCH_SPECIFIC_FROM
    traced = getattr(importlib.import_module(f".{template[0]}", __package__), template[1])(op, chained=modern)
    options = [f"--gpu-arch sm_{target.capability}{'a' if modern else ''}", "--enable-tvm-ffi"]
    options += ["--enable-assertions"] if any(isinstance(inner, scalar.CheckOp) for inner in op.walk()) else []
    options += [*(f"--keep-{form}" for form in keep.split()), f"--dump-dir {path.parent}"] if keep else []
    addresses, sizes = (tuple(Int64(0) for _ in range(count)) for count in (len(op.buffers), op.sizes))
    stream = cute.runtime.make_fake_stream()
    compiled = cute.compile(traced.entry(name), addresses, sizes, Int32(0), stream, options=" ".join(options))
    portable = "x86-64" if platform.machine() == "x86_64" else "generic"
    compiled.export_to_c(str(path), function_name=name, export_only_tvm_ffi_symbols=True, host_cpu=portable)
