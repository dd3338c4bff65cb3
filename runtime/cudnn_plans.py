"""Builds one of cuDNN's plans for a backend graph, and runs it."""

import ctypes
import json
import struct
import threading
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from . import cudnn_library
from .cudnn_engines import FIRST_ID, Config, Engines, Json
from .cudnn_library import Descriptor, check
from .driver import DeviceMemory
from .errors import DeclinedError, RunError

_PLANS_KEPT = 512
_PACKS_KEPT = 32
_ALIGNMENT = 256


class _Supplies:
    """The tensors that are no buffers of the call: numbers on the host, tables, and parts of the workspace."""

    def __init__(self, graph: Json) -> None:
        self.workspace, self._held = 0, list[Any]()
        self._fixed: dict[int, int] = {}
        self._offsets: dict[int, int] = {}
        for tensor in (entry["attributes"] for entry in graph["descriptors"] if entry["type"] == "TENSOR"):
            if "VALUE" in tensor:
                self._held.append(
                    (ctypes.c_float if tensor["DATA_TYPE"] == "FLOAT" else ctypes.c_int32)(tensor["VALUE"])
                )
                self._fixed[tensor["UNIQUE_ID"]] = ctypes.addressof(self._held[-1])
            elif "TABLE" in tensor:
                self._held.append(DeviceMemory(struct.pack(f"{len(tensor['TABLE'])}f", *tensor["TABLE"])))
                self._fixed[tensor["UNIQUE_ID"]] = self._held[-1].address
            elif "WORKSPACE" in tensor:
                self._offsets[tensor["UNIQUE_ID"]] = self.workspace
                self.workspace += -(-tensor["WORKSPACE"] // _ALIGNMENT) * _ALIGNMENT

    def variant_pack(self, addresses: tuple[int, ...], workspace: int) -> Descriptor:
        places = dict(enumerate(addresses)) | self._fixed | {n: workspace + start for n, start in self._offsets.items()}
        pointers = {"UNIQUE_IDS": [n + FIRST_ID for n in places], "DATA_POINTERS": list(places.values())}
        return Descriptor("VARIANT_PACK", **pointers, WORKSPACE=workspace + self.workspace).finalize()


class BackendPlan:
    def __init__(self, graph: Json, device: int, config: Config | None = None, **source: Any) -> None:
        """Builds from a config, with a `KERNEL_CACHE` if there is one, or else from a `JSON_REPRESENTATION`."""
        self.device, self.config, self._lock = device, config, threading.Lock()
        source |= {"ENGINE_CONFIG": config.descriptor} if config else {}
        self._plan = Descriptor("EXECUTION_PLAN", HANDLE=cudnn_library.handle(device), **source).finalize()
        supplies = _Supplies(graph)
        self.workspace = supplies.workspace + self._plan.numbers("WORKSPACE_SIZE")[0]
        self._packs = lru_cache(_PACKS_KEPT)(supplies.variant_pack)
        self._execute = cudnn_library.library().cudnnBackendExecute

    def saved(self) -> bytes:
        """With the kernels that cuDNN compiled for it."""
        return self._plan.text("JSON_REPRESENTATION")

    def execute(self, addresses: tuple[int, ...], workspace: int, stream: int) -> None:
        try:
            pack, handle = self._packs(addresses, workspace), cudnn_library.handle(self.device).on(stream)
            with self._lock:
                status = self._execute(handle.pointer, self._plan.pointer, pack.pointer)
            if status:
                check(status, "cudnnBackendExecute")
        except DeclinedError as error:
            raise RunError(f"cuDNN failed to run a plan that it had built: {error}") from None


def first_that_builds(engines: Engines, configs: Iterable[Config]) -> BackendPlan:
    refusal = DeclinedError("no engine takes this graph")
    for config in configs:
        try:
            return BackendPlan(engines.graph, engines.device, config)
        except DeclinedError as error:
            refusal = error
    raise refusal


@lru_cache(_PLANS_KEPT)
def _plan_for(text: str, device: int) -> BackendPlan | str:
    try:
        engines = Engines(json.loads(text), device)
        return first_that_builds(engines, engines.wanted())
    except DeclinedError as error:
        return str(error)


def plan_for(graph: Json, device: int) -> BackendPlan:
    """Equal graphs share one plan, and one refusal."""
    outcome = _plan_for(json.dumps(graph), device)
    if isinstance(outcome, str):
        raise DeclinedError(outcome)
    return outcome
