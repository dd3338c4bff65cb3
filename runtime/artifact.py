"""A `.cudnnc` file: a plan, its kernels and its weights."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import container, driver
from .errors import ArgumentError, ArtifactError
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
        case "value":
            return next(values)
        case {"constant": constant}:
            return constant
        case {"tuple": items}:
            return tuple(assemble(item, values) for item in items)
        case {"list": items}:
            return [assemble(item, values) for item in items]
        case {"dict": entries}:
            return {key: assemble(item, values) for key, item in entries}
        case _:
            raise ArtifactError(f"{structure!r} describes no result")


class Model:
    """A plan with its weights, called with the remaining arguments."""

    def __init__(self, executable: "Executable", weights: Mapping[int, "torch.Tensor"], results: Any) -> None:
        self._executable, self._results = executable, results
        self._arguments = [weights.get(position) for position in range(len(executable.program.plan["arguments"]))]
        self._open = [position for position, weight in enumerate(self._arguments) if weight is None]

    def __call__(self, *inputs: Any) -> Any:
        if len(inputs) != len(self._open):
            raise ArgumentError(f"the model takes {len(self._open)} input(s), and got {len(inputs)}")
        arguments = self._arguments.copy()
        for position, value in zip(self._open, inputs, strict=True):
            arguments[position] = value
        return assemble(self._results, iter(self._executable(arguments)))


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
        self._models: dict[torch.device | None, Model] = {}

    @property
    def weight_positions(self) -> set[int]:
        """Which of the plan's arguments the file holds."""
        return set(self._stored)

    def __call__(self, *inputs: Any) -> Any:
        device = next((value.device for value in inputs if getattr(value, "is_cuda", False)), None)
        if device not in self._models:
            self._models[device] = self._model_on(device)
        return self._models[device](*inputs)

    def _model_on(self, device: "torch.device | None") -> "Model":
        import torch

        from .executable import Executable

        driver.api()
        device = device or torch.device("cuda", torch.cuda.current_device())
        return Model(Executable(self.program, device=device), dict(self._weights_on(device)), self._results)

    def _weights_on(self, device: "torch.device") -> Iterator[tuple[int, "torch.Tensor"]]:
        import torch

        for position, entry in self._stored.items():
            dtype = getattr(torch, self.program.plan["arguments"][position]["dtype"])
            weight = torch.empty_strided(entry["shape"], entry["strides"], dtype=dtype, device=device)
            if data := self._files[f"weights/{position}"]:
                once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in entry["strides"])
                weight[once].copy_(torch.frombuffer(bytearray(data), dtype=dtype).view(entry["shape"])[once])
            yield position, weight


def load(path: str | os.PathLike[str]) -> Artifact:
    """An artifact holds native code, so load only those that you trust."""
    return Artifact(path)
