"""Runs a backend graph as the runtime would hand it to cuDNN."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...dialects.backend import DATA_TYPES
from ...dialects.dtypes import saturation_range
from .backend_operations import OPERATIONS, Operation
from .bodies import grid

Json = Mapping[str, Any]
_DTYPES = {name: dtype for dtype, name in DATA_TYPES.items()}


def run_backend(descriptors: Sequence[Json], buffers: Sequence[torch.Tensor]) -> None:
    """Of each buffer, only the address counts."""
    graph = _Graph(descriptors, buffers)
    for entry in (entry for entry in descriptors if entry["type"].startswith("OPERATION_")):
        graph.run(entry)


class _Graph:
    def __init__(self, descriptors: Sequence[Json], buffers: Sequence[torch.Tensor]) -> None:
        self.descriptors, self.buffers = descriptors, buffers
        self.held: dict[int, torch.Tensor] = {}
        self.steps: dict[int, list[str]] = {}
        """For each tensor, the modes of the pointwise operations that led to its first operands, the last one first."""
        self.is_attention = (
            any(entry["attributes"].get("MODE") == "EXP" for entry in descriptors)
            and sum(entry["type"] == "OPERATION_MATMUL" for entry in descriptors) > 1
        )

    def run(self, entry: Json) -> None:
        links, settings = dict(entry["links"]), dict(entry["attributes"])
        for port, number in entry["links"].items():
            if self.descriptors[number]["type"] != "TENSOR":
                settings |= self.descriptors[links.pop(port)]["attributes"]
        tensors = {port: self.descriptors[number]["attributes"] for port, number in links.items()}
        shapes, strides = ({port: own[part] for port, own in tensors.items()} for part in ("DIMENSIONS", "STRIDES"))
        earlier = self.steps.get(links.get("XDESC", -1), [])
        operation = Operation(
            settings, shapes, strides, lambda port: self.read(links[port]), self.is_attention, earlier
        )
        for port, outcome in OPERATIONS[entry["type"].removeprefix("OPERATION_")](operation).items():
            if port in links:
                self.write(links[port], outcome)
                self.steps[links[port]] = [settings.get("MODE", ""), *earlier]

    def read(self, number: int) -> torch.Tensor:
        """In f64."""
        described = self.descriptors[number]["attributes"]
        if number in self.held:
            return self.held[number].double()
        if "VALUE" in described or "TABLE" in described:
            numbers = torch.tensor(described.get("TABLE") or described["VALUE"], dtype=torch.float32)
            return numbers.double().view(described["DIMENSIONS"])
        dense = torch.zeros(described["DIMENSIONS"], dtype=torch.float64)
        if described["DATA_TYPE"] == "BOOLEAN":
            memory, places = self._bits(described)
            return (memory[places // 8] >> places % 8 & 1).double()
        for part, memory in self._parts(number, dense):
            part.copy_(memory)
        return dense

    def write(self, number: int, outcome: torch.Tensor) -> None:
        described = self.descriptors[number]["attributes"]
        dtype, outcome = _DTYPES[described["DATA_TYPE"]], outcome.expand(described["DIMENSIONS"]).double()
        if dtype.kind == "int" or dtype.is_float8:
            outcome = outcome if dtype.is_float8 else outcome.round().nan_to_num()
            outcome = outcome.clamp(*map(float, saturation_range(dtype)))
        self.held[number] = outcome.to(getattr(torch, dtype.torch_name))
        if described.get("IS_VIRTUAL") or "WORKSPACE" in described:
            return
        if described["DATA_TYPE"] == "BOOLEAN":
            memory, places = self._bits(described)
            memory.zero_().index_put_((places // 8,), (self.held[number].long() << places % 8).byte(), accumulate=True)
        else:
            for part, memory in self._parts(number, self.held[number]):
                memory.copy_(part)

    def _bits(self, described: Json) -> tuple[torch.Tensor, torch.Tensor]:
        """The bytes that hold booleans, and the number of each element's bit."""
        axes = zip(grid(*described["DIMENSIONS"]), described["STRIDES"], strict=True)
        places = sum((position * stride for position, stride in axes), torch.tensor(0))
        return self.buffers[described["UNIQUE_ID"]].as_strided([int(places.max()) // 8 + 1], [1]).view(
            torch.uint8
        ), places

    def _parts(self, number: int, dense: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each part of a tensor with its place in memory: all of it, or one for each ragged sequence."""
        described, links = self.descriptors[number]["attributes"], self.descriptors[number]["links"]
        buffer, strides = self.buffers[described["UNIQUE_ID"]], described["STRIDES"]
        assert buffer.dtype == getattr(torch, _DTYPES[described["DATA_TYPE"]].torch_name)
        assert (
            described.get("IS_BY_VALUE")
            or buffer.storage_offset() * buffer.element_size() % described["BYTE_ALIGNMENT"] == 0
        )
        if not links:
            yield dense, buffer.as_strided(dense.shape, strides)
            return
        offsets, axis = self.read(links["RAGGED_OFFSET_DESC"]).long().flatten().tolist(), 2 if strides[3] == 1 else 3
        for entry, start, end in zip(dense, offsets, offsets[1:], strict=False):
            rows = entry.narrow(axis - 1, 0, min(max(end - start, 0) // strides[axis], dense.shape[axis]))
            yield rows, buffer.as_strided(rows.shape, strides[1:], buffer.storage_offset() + start)
