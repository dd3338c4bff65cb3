"""The files that the command line compiles."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import cudnn, text
from ..dialects.errors import CompileError, InvalidError, UnsupportedError
from .console import read_text


@dataclass(frozen=True)
class Source:
    module: ModuleOp
    results: Any
    """What a call returns, in the form that `runtime.artifact.assemble` takes."""
    weights: dict[int, Any] = field(default_factory=dict[int, Any])
    """Tensors, by their position among the graph's arguments."""


def read_source(path: Path) -> Source:
    if (suffix := path.suffix.lower()) == ".pt2":
        return _exported_program(path)
    if suffix not in (".mlir", ".json"):
        raise UnsupportedError(f"{path}: only .mlir and .pt2 files, and cuDNN Frontend's .json, can be compiled")
    module = (import_json if suffix == ".json" else text.parse)(read_text(str(path)), str(path))
    end = cudnn.function_of(module).regions[0].walk(reverse=True)
    count = next((len(op.operands) for op in end if isinstance(op, cudnn.ReturnOp)), 0)
    return Source(module, "value" if count == 1 else {"tuple": ["value"] * count})


def import_json(content: str, source: str) -> ModuleOp:
    """Imports a graph in cuDNN Frontend's JSON. `source` leads every error."""
    from .cudnn import importer, json_format

    description = json_format.read(content, source)
    try:
        return importer.import_graph(description).module
    except CompileError as error:
        raise type(error)(f"{source}: {error}") from None


def _exported_program(path: Path) -> Source:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise InvalidError(f"{path} is not a file that torch.export.save wrote, or is cut short")
    import torch

    from .fx.exported import FlatProgram

    try:
        program = torch.export.load(path)
    except Exception as error:  # torch raises whatever its readers do
        raise InvalidError(f"{path} could not be loaded as an exported program: {error}") from None
    flat = FlatProgram(program)
    imported = flat.inference_graph()
    return Source(imported.module, flat.result_structure(imported.results), flat.stored_arguments(imported))
