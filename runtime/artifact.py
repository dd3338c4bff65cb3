"""A `.cudnnc` file: a plan, its kernels and its weights."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import container
from .errors import ArgumentError
from .kernels import KernelBinary
from .program import Json, Program

if TYPE_CHECKING:
    import torch

    from .executable import Executable


def save(path: str | os.PathLike[str], program: Program, weights: Mapping[int, "torch.Tensor"], results: Any) -> None:
    """`weights` are arguments by position. `results` is the shape of what a call returns; see `assemble`."""
    import torch

    files: dict[str, bytes | memoryview] = {f"kernels/{key}": kernel.library for key, kernel in program.kernels.items()}
    stored: dict[str, Json] = {}
    for position, weight in weights.items():
        flat = weight.detach().cpu().contiguous().reshape(-1)
        files[f"weights/{position}"] = flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy().data
        stored[str(position)] = {"shape": list(weight.shape), "strides": list(weight.stride())}
    kernels = {key: kernel.manifest() for key, kernel in program.kernels.items()}
    container.write(
        Path(path), "artifact", {"plan": program.plan, "kernels": kernels, "weights": stored, "results": results}, files
    )


def assemble(structure: Any, values: Iterator[Any]) -> Any:
    """A structure is "value", {"constant": c}, {"tuple" | "list": [structures]} or {"dict": [[key, structure]]}."""
    match structure:
        case {"constant": constant}:
            return constant
        case {"tuple": items}:
            return tuple(assemble(item, values) for item in items)
        case {"list": items}:
            return [assemble(item, values) for item in items]
        case {"dict": entries}:
            return {key: assemble(item, values) for key, item in entries}
        case _:
            return next(values)


class Artifact:
    """Call it with the model's inputs, on a GPU. Its weights move there on the first call."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        manifest, self._files = container.read(Path(path), "artifact")
        kernels = {
            key: KernelBinary(**entry, library=self._files[f"kernels/{key}"])
            for key, entry in manifest["kernels"].items()
        }
        self.program = Program(manifest["plan"], kernels)
        self._stored: dict[int, Json] = {int(position): entry for position, entry in manifest["weights"].items()}
        self._results = manifest["results"]
        self._weights: dict[torch.device, dict[int, torch.Tensor]] = {}

    @property
    def weight_positions(self) -> set[int]:
        """Which of the plan's arguments the file holds."""
        return set(self._stored)

    @cached_property
    def _executable(self) -> "Executable":
        import torch

        from .executable import Executable

        return Executable(
            self.program,
            device=torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None,
        )

    def __call__(self, *inputs: Any) -> Any:
        import torch

        count = len(self.program.plan["arguments"])
        if len(inputs) != count - len(self._stored):
            raise ArgumentError(f"the artifact takes {count - len(self._stored)} input(s), and got {len(inputs)}")
        devices = [value.device for value in inputs if isinstance(value, torch.Tensor)]
        weights = self._weights_on(max(devices, key=lambda device: device.type == "cuda", default=torch.device("cuda")))
        given = iter(inputs)
        arguments = [weights[position] if position in weights else next(given) for position in range(count)]
        return assemble(self._results, iter(self._executable(arguments)))

    def _weights_on(self, device: "torch.device") -> dict[int, "torch.Tensor"]:
        import torch

        if device not in self._weights:
            loaded: dict[int, torch.Tensor] = {}
            for position, entry in self._stored.items():
                dtype, data = (
                    getattr(torch, self.program.plan["arguments"][position]["dtype"]),
                    self._files[f"weights/{position}"],
                )
                loaded[position] = weight = torch.empty_strided(
                    entry["shape"], entry["strides"], dtype=dtype, device=device
                )
                if data:
                    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in entry["strides"])
                    weight[once].copy_(torch.frombuffer(bytearray(data), dtype=dtype).view(entry["shape"])[once])
            self._weights[device] = loaded
        return self._weights[device]


def load(path: str | os.PathLike[str]) -> Artifact:
    """An artifact holds native code, so load only those that you trust."""
    return Artifact(path)
