"""Gets kernels: from the cache, or built here, or built side by side in child processes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ..dialects import kernel, legality
from ..dialects.errors import CompileError, ToolchainError
from ..dialects.target import Target
from ..runtime.children import Outcome, run_jobs
from ..runtime.kernels import KernelBinary
from . import toolchain
from .cache import KernelCache, key_of

T = TypeVar("T")
_MOST_WORKERS = 16
_SECONDS_TO_BUILD = 300


class Kernels:
    """Finds each kernel in the cache, or builds it, or records that it is wanted."""

    def __init__(self, target: Target) -> None:
        self.target, self.cache = target, KernelCache()
        self.binaries: dict[str, KernelBinary] = {}
        self.keys: dict[str, str] = {}
        self.failures: dict[str, ToolchainError] = {}

    def obtain(self, op: kernel.KernelOp) -> bool:
        key = self.keys[op.symbol] = key_of(op, self.target)
        if key not in self.binaries and key not in self.failures:
            legality.verify_callee(op)
            try:
                self.binaries[key] = self.cache.load(key) or self.cache.build(op, self.target)
            except ToolchainError as error:
                self.failures[key] = error
                self.cache.record(op, self.target)
        return key in self.binaries

    def obtain_all(self, ops: Iterable[kernel.KernelOp]) -> None:
        """A kernel that fails stays in `failures`, and is not tried again."""
        by_key = {key_of(op, self.target): op for op in ops}
        missing = [key for key in by_key if key not in self.binaries and not self.cache.load(key)]
        paths = [self.cache.record(by_key[key], self.target) for key in missing]
        for key, failure in zip(missing, build_recorded(self.cache, paths), strict=True):
            self.failures |= {key: failure} if failure else {}
        for op in by_key.values():
            self.obtain(op)


def with_progress(items: Iterable[T], what: str, total: int) -> Iterable[T]:
    """A bar on the terminal, if there is one."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, what, total, console=console, transient=True, disable=not console.is_terminal)


def build_recorded(cache: KernelCache, paths: Sequence[Path]) -> Iterator[ToolchainError | None]:
    """For each file under `wanted/`, why it was not built."""
    if lack := toolchain.lack():
        yield from [lack] * len(paths)
        return
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    outcomes = run_jobs(f"{__name__}:serve", str(cache.folder), [*map(str, paths)], _SECONDS_TO_BUILD, workers)
    for outcome in with_progress(outcomes, "building kernels", len(paths)):
        yield next(map(ToolchainError, outcome.values()), None)


def serve(folder: str) -> Callable[[str], Outcome]:
    """In a child."""
    cache = KernelCache(Path(folder))

    def build(path: str) -> Outcome:
        try:
            cache.build_recorded(Path(path))
        except CompileError as error:
            return {"refusal": str(error)}
        return {}

    return build
