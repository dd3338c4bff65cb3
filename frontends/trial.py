"""`cudnnc run`: calls a program once, on given or random inputs."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..dialects.errors import InvalidError
from ..lowering import pipeline, reference
from ..lowering.examples import random_arguments
from ..lowering.pipeline import Options
from ..runtime import container, driver, load
from ..runtime.artifact import Model
from ..runtime.executable import Executable
from ..runtime.program import Binding, Json
from .fx.graphs import for_device
from .sources import read_source


def run(path: Path, options: Options, inputs: Path | None, output: Path | None, sizes: Mapping[str, int]) -> int:
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    function, plan, weights = _artifact(path) if path.suffix.lower() == ".cudnnc" else _compiled(path, options, device)
    arguments = _read_inputs(inputs) if inputs else _random_inputs(plan, weights, sizes)
    try:
        results = function(*tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), arguments))
        results = tree_map_only(torch.Tensor, torch.Tensor.cpu, results)
    except (IndexError, torch.AcceleratorError) as error:
        raise InvalidError(f"the program stopped on these inputs: {str(error).splitlines()[0]}") from None
    print(f"ran on {driver.gpu(0).name if device.type == 'cuda' else 'the reference executor, since there is no GPU'}")
    for number, result in enumerate(tree_leaves(results)):
        print(f"  result {number}: {_summary(result)}")
    if output:
        with container.replacing(output) as file:
            torch.save(results, file)
    return 0


def _artifact(path: Path) -> tuple[Callable[..., Any], Json, set[int]]:
    artifact = load(path)
    driver.api()
    return artifact, artifact.program.plan, artifact.weight_positions


def _compiled(path: Path, options: Options, device: torch.device) -> tuple[Callable[..., Any], Json, set[int]]:
    source = read_source(path)
    options = replace(for_device(options, device), build=device.type == "cuda")
    compiled = pipeline.compile_module(source.module, options)
    executable = Executable(compiled.program, reference.cpu_launchers(compiled.module), device)
    weights = {position: weight.to(device) for position, weight in source.weights.items()}
    return Model(executable, weights, source.results), compiled.program.plan, set(weights)


def _read_inputs(path: Path) -> list[Any]:
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError):
        raise InvalidError(f"{path} is not a tensor or a list of tensors that torch.save wrote") from None
    return list(loaded) if isinstance(loaded, list | tuple) else [loaded]


def _random_inputs(plan: Json, weights: set[int], sizes: Mapping[str, int]) -> list[Any]:
    hints = {symbol["name"]: symbol["hint"] for symbol in plan["symbols"]}
    if unknown := sizes.keys() - hints.keys():
        raise InvalidError(f"there is no symbol {unknown.pop()}; the program's are: {', '.join(hints) or 'none'}")
    arguments = Binding(plan, list((hints | dict(sizes)).values())).arguments
    return random_arguments([each for n, each in enumerate(arguments) if n not in weights], torch.device("cpu"))


def _summary(result: Any) -> str:
    if not isinstance(result, torch.Tensor):
        return repr(result)
    described = f"{str(result.dtype).removeprefix('torch.')}{list(result.shape)}"
    if not result.numel() or result.is_complex():
        return described
    values = result.double()
    return f"{described}, min {values.min():.6g}, mean {values.mean():.6g}, max {values.max():.6g}"
