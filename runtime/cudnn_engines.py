"""Transcribes a backend graph into cuDNN's descriptors, and lists the engines and knobs that cuDNN has for it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from . import cudnn_library
from .cudnn_library import Descriptor, Handle
from .cudnn_tables import ENUMS
from .errors import DeclinedError

Json = Mapping[str, Any]
SUPPLIED = ("VALUE", "TABLE", "WORKSPACE")
"""A tensor's attributes that are for the runtime, and not for cuDNN."""

FIRST_ID = 1
"""cuDNN's norms take a tensor whose id is 0 for a missing one."""

_LOSSY = {"REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD"}
_ROUNDS_F32 = {"TENSOR_CORE", "DOWN_CONVERT_INPUTS"}
_LARGEST_OFFSET = 2**31 - 1
_MOST_KNOBS = len(ENUMS["KNOB_TYPE"][1])
_heuristic_b = threading.Lock()
"""That one is not safe for threads."""


def operation_graph(descriptors: Sequence[Json], handle: Handle | None = None, dynamic: bool = False) -> Descriptor:
    """Without a handle this needs no GPU."""
    made: list[Descriptor] = []
    for entry in descriptors:
        attributes = {name: value for name, value in entry["attributes"].items() if name not in SUPPLIED}
        attributes |= {name: made[number] for name, number in entry["links"].items()}
        attributes |= {"UNIQUE_ID": attributes["UNIQUE_ID"] + FIRST_ID} if entry["type"] == "TENSOR" else {}
        attributes |= {"IS_BY_VALUE": True} if "VALUE" in entry["attributes"] else {}
        made.append(Descriptor(entry["type"], **attributes).finalize())
    settings = ({"HANDLE": handle} if handle else {}) | ({"IS_DYNAMIC_SHAPE_ENABLED": True} if dynamic else {})
    operations = [descriptor for descriptor in made if descriptor.kind.startswith("OPERATION_")]
    return Descriptor("OPERATIONGRAPH", OPS=operations, **settings).finalize()


class KnobRange(NamedTuple):
    name: str
    lowest: int
    highest: int
    stride: int


class Config:
    """An engine with a value for each of its knobs."""

    def __init__(self, descriptor: Descriptor, implied_notes: set[str]) -> None:
        self.descriptor, (self._engine,) = descriptor, descriptor.descriptors("ENGINE", "ENGINE")
        (self.engine,) = self._engine.numbers("GLOBAL_INDEX")
        self.numerical_notes = set(self._engine.names("NUMERICAL_NOTE", 16)) | implied_notes

    @cached_property
    def behavior_notes(self) -> set[str]:
        return set(self._engine.names("BEHAVIOR_NOTE", 16))

    @cached_property
    def knobs(self) -> dict[str, int]:
        choices = self.descriptor.descriptors("KNOB_CHOICES", "KNOB_CHOICE", _MOST_KNOBS)
        return {choice.names("KNOB_TYPE")[0]: choice.numbers("KNOB_VALUE")[0] for choice in choices}


class Engines:
    """cuDNN's engines for one graph on one device. `sm_count` asks for plans that leave the other SMs free."""

    def __init__(self, graph: Json, device: int, sm_count: int | None = None, dynamic: bool = False) -> None:
        self.graph, self.device = graph, device
        self._faulty, self._notes = _faulty_engines(graph), _implied_notes(graph["descriptors"])
        self._share = {"SM_COUNT_TARGET": sm_count} if sm_count else {}
        self.operations = operation_graph(graph["descriptors"], cudnn_library.handle(device), dynamic)

    @property
    def count(self) -> int:
        return self.operations.numbers("ENGINE_GLOBAL_COUNT")[0]

    def _engine(self, engine: int) -> Descriptor:
        return Descriptor("ENGINE", OPERATION_GRAPH=self.operations, GLOBAL_INDEX=engine, **self._share).finalize()

    def knob_ranges(self, engine: int) -> list[KnobRange]:
        fields = ("MINIMUM_VALUE", "MAXIMUM_VALUE", "STRIDE")
        knobs = self._engine(engine).descriptors("KNOB_INFO", "KNOB_INFO", _MOST_KNOBS)
        return [KnobRange(knob.names("TYPE")[0], *(knob.numbers(field)[0] for field in fields)) for knob in knobs]

    def configured(self, engine: int, knobs: Mapping[str, int]) -> Config:
        if engine in self._faulty:
            raise DeclinedError(f"with engine {engine} of this version of cuDNN, {self._faulty[engine]}")
        if unknown := [name for name in knobs if not name.isdecimal() and name not in ENUMS["KNOB_TYPE"][1]]:
            raise DeclinedError(f"cuDNN has no knob {unknown[0]}")
        choices = [
            Descriptor("KNOB_CHOICE", KNOB_TYPE=name, KNOB_VALUE=value).finalize() for name, value in knobs.items()
        ]
        settings = {"KNOB_CHOICES": choices} if choices else {}
        return Config(Descriptor("ENGINECFG", ENGINE=self._engine(engine), **settings).finalize(), self._notes)

    def ranked(self, modes: Sequence[str]) -> Iterator[Config]:
        """In the order of the heuristics. Raises the last mode's refusal if none of them offers anything."""
        offered, refusal = False, DeclinedError("no engine takes this graph")
        for mode in modes:
            try:
                with _heuristic_b if mode == "B" else threading.Lock():
                    heuristic = Descriptor(
                        "ENGINEHEUR", OPERATION_GRAPH=self.operations, MODE=mode, **self._share
                    ).finalize()
                    results = heuristic.descriptors("RESULTS", "ENGINECFG", heuristic.count("RESULTS"))
            except DeclinedError as error:
                refusal = error
                continue
            for config in (Config(result, self._notes) for result in results):
                rounds = self.graph["exact_f32"] and not _ROUNDS_F32.isdisjoint(config.numerical_notes)
                if config.engine not in self._faulty and not rounds:
                    offered = True
                    yield config
        if not offered:
            raise refusal

    def wanted(self) -> Iterator[Config]:
        """The one that the graph names, or else the ranked ones that keep the numerics contract."""
        if knobs := dict(self.graph["knobs"]):
            return iter([self.configured(knobs.pop("ENGINE", 0), knobs)])
        return (config for config in self.ranked(("A", "FALLBACK")) if _LOSSY.isdisjoint(config.numerical_notes))


def _implied_notes(descriptors: Sequence[Json]) -> set[str]:
    """cuDNN rounds an f32 matmul to TF32 also in an engine that does not say so."""
    factors = (descriptors[entry["links"]["ADESC"]] for entry in descriptors if entry["type"] == "OPERATION_MATMUL")
    return {"TENSOR_CORE"} if any(factor["attributes"]["DATA_TYPE"] == "FLOAT" for factor in factors) else set()


def _faulty_engines(graph: Json) -> dict[int, str]:
    """With their faults. Raises if all are."""
    faulty: dict[int, str] = {}
    for first, after, fault, *engines in graph["errata"]:
        if tuple(map(int, first.split("."))) <= cudnn_library.version() < tuple(map(int, after.split("."))):
            if not engines:
                raise DeclinedError(f"in this version of cuDNN, {fault}")
            faulty |= dict.fromkeys(engines, fault)
    for entry in (entry for entry in graph["descriptors"] if entry["type"] == "TENSOR"):
        tensor = entry["attributes"]
        reach = sum((size - 1) * stride for size, stride in zip(tensor["DIMENSIONS"], tensor["STRIDES"], strict=True))
        if (
            reach > _LARGEST_OFFSET and not tensor.get("IS_VIRTUAL") and not entry["links"]
        ):  # ragged offsets are 64 bits wide
            raise DeclinedError("a tensor reaches past the 32-bit offsets of cuDNN's kernels")
    return faulty
