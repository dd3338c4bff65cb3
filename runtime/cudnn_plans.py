"""Transcribes a backend graph into cuDNN's descriptors, plans it, and runs it."""

import ctypes
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from . import cudnn_library
from .cudnn_library import Descriptor, Handle, check
from .cudnn_tables import ENUMS
from .errors import DeclinedError, RunError

_NOTES = ENUMS["NUMERICAL_NOTE"][1]
_LOSSY = {_NOTES[name] for name in ("REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD")}
_ROUNDS_F32 = {_NOTES["TENSOR_CORE"], _NOTES["DOWN_CONVERT_INPUTS"]}
_LARGEST_OFFSET = 2**31 - 1
_PLANS_KEPT = 512
_PACKS_KEPT = 32


def operation_graph(descriptors: Sequence[Mapping[str, Any]], handle: Handle | None = None) -> Descriptor:
    """Without a handle this needs no GPU."""
    made: list[Descriptor] = []
    for entry in descriptors:
        attributes = dict(entry["attributes"]) | {name: made[number] for name, number in entry["links"].items()}
        if attributes.pop("VALUE", None) is not None:
            attributes["IS_BY_VALUE"] = True
        made.append(Descriptor(entry["type"], **attributes).finalize())
    operations = [descriptor for descriptor in made if descriptor.kind.startswith("OPERATION_")]
    return Descriptor("OPERATIONGRAPH", OPS=operations, **({"HANDLE": handle} if handle else {})).finalize()


def engine_configs(graph: Descriptor, exact_f32: bool) -> Iterator[Descriptor]:
    """In the order of cuDNN's heuristics, without those that would break the numerics contract."""
    banned = _LOSSY | _ROUNDS_F32 if exact_f32 else _LOSSY
    for mode in ("A", "FALLBACK"):
        try:
            heuristic = Descriptor("ENGINEHEUR", OPERATION_GRAPH=graph, MODE=mode).finalize()
        except DeclinedError:
            if mode == "FALLBACK":
                raise
            continue
        for config in heuristic.descriptors("RESULTS", "ENGINECFG", heuristic.count("RESULTS")):
            (engine,) = config.descriptors("ENGINE", "ENGINE")
            if banned.isdisjoint(engine.numbers("NUMERICAL_NOTE", 16)):
                yield config


def _refuse_known_faults(graph: Mapping[str, Any], tensors: list[Mapping[str, Any]]) -> None:
    for first, after, fault in graph["errata"]:
        if tuple(map(int, first.split("."))) <= cudnn_library.version() < tuple(map(int, after.split("."))):
            raise DeclinedError(f"in this version of cuDNN, {fault}")
    for tensor in (tensor for tensor in tensors if not tensor.get("IS_VIRTUAL")):
        if (
            sum((size - 1) * stride for size, stride in zip(tensor["DIMENSIONS"], tensor["STRIDES"], strict=True))
            > _LARGEST_OFFSET
        ):
            raise DeclinedError("a tensor reaches past the 32-bit offsets of cuDNN's kernels")


class BackendPlan:
    def __init__(self, graph: Mapping[str, Any], device: int) -> None:
        tensors = [entry["attributes"] for entry in graph["descriptors"] if entry["type"] == "TENSOR"]
        _refuse_known_faults(graph, tensors)
        self.device, self._lock = device, threading.Lock()
        self._plan = self._first_that_builds(graph, cudnn_library.handle(device))
        (self.workspace,) = self._plan.numbers("WORKSPACE_SIZE")
        numbers = {tensor["UNIQUE_ID"]: ctypes.c_float(tensor["VALUE"]) for tensor in tensors if "VALUE" in tensor}
        self._packs = lru_cache(_PACKS_KEPT)(partial(_variant_pack, numbers))

    @staticmethod
    def _first_that_builds(graph: Mapping[str, Any], handle: Handle) -> Descriptor:
        refusal = DeclinedError("no engine takes this graph")
        for config in engine_configs(operation_graph(graph["descriptors"], handle), graph["exact_f32"]):
            try:
                return Descriptor("EXECUTION_PLAN", HANDLE=handle, ENGINE_CONFIG=config).finalize()
            except DeclinedError as error:
                refusal = error
        raise refusal

    def execute(self, addresses: tuple[int, ...], workspace: int, stream: int) -> None:
        try:
            pack, handle = self._packs(addresses, workspace), cudnn_library.handle(self.device).on(stream)
            with self._lock:
                status = cudnn_library.library().cudnnBackendExecute(handle.pointer, self._plan.pointer, pack.pointer)
            check(status, "cudnnBackendExecute")
        except DeclinedError as error:
            raise RunError(f"cuDNN failed to run a plan that it had built: {error}") from None


def _variant_pack(numbers: Mapping[int, ctypes.c_float], addresses: tuple[int, ...], workspace: int) -> Descriptor:
    """Numbers are passed by their addresses on the host."""
    ids, pointers = [*range(len(addresses)), *numbers], [*addresses, *map(ctypes.addressof, numbers.values())]
    return Descriptor("VARIANT_PACK", UNIQUE_IDS=ids, DATA_POINTERS=pointers, WORKSPACE=workspace).finalize()


@lru_cache(_PLANS_KEPT)
def _plan_for(text: str, device: int) -> BackendPlan | str:
    try:
        return BackendPlan(json.loads(text), device)
    except DeclinedError as error:
        return str(error)


def plan_for(graph: Mapping[str, Any], device: int) -> BackendPlan:
    """Equal graphs share one plan, and one refusal."""
    outcome = _plan_for(json.dumps(graph), device)
    if isinstance(outcome, str):
        raise DeclinedError(outcome)
    return outcome
