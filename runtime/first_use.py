"""A kernel of a family that the project has never run is used only once it has passed its case on this GPU."""

import base64
import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from . import container, driver
from .children import Outcome, run_jobs
from .errors import DeclinedError, RunError
from .kernels import KernelBinary, cache_folder
from .program import Json

TIME_LIMIT = 20.0
_faults: dict[Path, str | None] = {}


def _verdict_file(kernel: KernelBinary, gpu: driver.Gpu) -> Path:
    digest = hashlib.sha256(kernel.library + f"{gpu.name}\0{driver.version()}".encode()).hexdigest()
    return cache_folder() / "verdicts" / f"{digest[:32]}.json"


def check(kernels: Iterable[KernelBinary], gpu: driver.Gpu) -> None:
    """All that have no verdict yet, in one child process. What was not the kernel's doing is not kept on disk."""
    waiting: dict[Path, KernelBinary] = {}
    for kernel in (kernel for kernel in kernels if kernel.case):
        if (path := _verdict_file(kernel, gpu)) not in _faults:
            try:
                _faults[path] = json.loads(path.read_bytes())["fault"]
            except (OSError, ValueError, KeyError, TypeError):
                waiting[path] = kernel
    jobs = [kernel.manifest() | {"library": base64.b64encode(kernel.library).decode()} for kernel in waiting.values()]
    try:
        outcomes = list(run_jobs(f"{__name__}:serve", gpu.index, jobs, TIME_LIMIT))
    except RunError as error:
        outcomes = [{"error": str(error)}] * len(jobs)
    for (path, kernel), outcome in zip(waiting.items(), outcomes, strict=True):
        _faults[path] = f"it could not be run: {outcome['error']}" if "error" in outcome else outcome.get("fault")
        if "error" not in outcome:
            _keep(path, {"kernel": kernel.name, "gpu": gpu.name, "driver": driver.version(), "fault": _faults[path]})


def require_passed(kernel: KernelBinary, gpu: driver.Gpu) -> None:
    check([kernel], gpu)
    if kernel.case and (fault := _faults[_verdict_file(kernel, gpu)]):
        raise DeclinedError(f"the kernel {kernel.name} failed its first-use check on {gpu.name}: {fault}")


def _keep(path: Path, verdict: Json) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with container.replacing(path) as file:
            file.write(json.dumps(verdict, indent=2).encode())
    except OSError as error:
        warnings.warn(f"a verdict was not kept; set CUDNNC_CACHE_DIR to a folder with room: {error}", stacklevel=1)


def serve(device: int) -> Callable[[Json], Outcome]:
    """In the child."""
    sys.modules.setdefault("torch", None)  # pyright: ignore[reportArgumentType]  # or tvm-ffi would spend seconds on it
    driver.bind_context(device)
    return _try


def _try(job: Json) -> Outcome:
    import tvm_ffi

    from . import cases

    kernel = KernelBinary(library=base64.b64decode(job.pop("library")), **job)
    if "missing" in (case := job["case"]):
        return {"fault": f"it has no case: {case['missing']}"}
    contents = [cases.content(buffer, number) for number, buffer in enumerate(case["buffers"])]
    memories = [driver.DeviceMemory(content.tobytes()) for content in contents]
    addresses = [
        int(content.view(f"i{content.itemsize}")[0]) if buffer.get("by_value") else memory.address
        for buffer, content, memory in zip(case["buffers"], contents, memories, strict=True)
    ]
    launch = partial(kernel.function(), tvm_ffi.convert(addresses), tvm_ffi.convert(case["sizes"]), case["sm_count"], 0)
    try:
        launch()
        driver.call("cuCtxSynchronize")
    except (RunError, RuntimeError) as error:
        return {"fault": f"it faulted: {error}"}
    for content, memory in zip(contents, memories, strict=True):
        driver.call("cuMemcpyDtoH", content, memory.address, content.nbytes)
    return {"fault": fault} if (fault := cases.difference(case, contents)) else {}
