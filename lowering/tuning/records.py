"""The tuning file, and the pass that gives each dispatch the engine and the knobs that it holds."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cudnn, legality
from ...dialects.dispatch import DispatchOp
from ...dialects.errors import CompileError, InvalidError, UnsupportedError
from ...dialects.legality import Level
from ...dialects.sizes import hint
from ...dialects.target import Target, target_of
from ...dialects.tensor import tensor_of
from ...passes.alternatives import alone, recompiled
from ...passes.engines import Gate
from ...passes.engines.knobs import dispatch_knobs, engine_named, overridden
from ...passes.rewriting import erase, returned
from ...runtime import container
from ...runtime.kernels import cache_folder
from ...runtime.program import Json
from ..dispatches import lower_alone

FORMAT = 1


def key_of(dispatch: DispatchOp, target: Target) -> str:
    """Of the target, the ops, and the tensors with the sizes that symbols first had. No name counts, nor any choice."""
    numbers: dict[SSAValue, int] = {value: number for number, value in enumerate(dispatch.block.args)}
    parts: list[object] = [target.arch, target.family]
    for tensor in map(tensor_of, (*dispatch.operands, *dispatch.results)):
        parts.append([str(tensor), [*map(hint, (*tensor.shape, *tensor.layout))], tensor.align])
    for op in dispatch.block.walk():
        numbers |= {result: len(numbers) + result.index for result in op.results}
        settings = {name: str(value) for name, value in op.properties.items() if name != "refusals"}
        parts.append([op.name, [*map(numbers.get, op.operands)], settings, [str(tensor_of(v)) for v in op.results]])
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


class TuningFile:
    """`{"format": 1, "records": {key: record}}`. Only a record's `engine_id`, `knobs` and `cudnn` are read."""

    def __init__(self, path: str = "") -> None:
        self.path = Path(path or os.environ.get("CUDNNC_TUNING") or cache_folder() / "tuning.json")
        self.is_named = bool(path)

    def read(self) -> dict[str, Json]:
        try:
            content = json.loads(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise InvalidError(f"the tuning file cannot be read: {error}") from None
        except ValueError as error:
            raise InvalidError(f"{self.path} is not JSON ({error}); mend it, or delete it and tune again") from None
        match content:
            case {"format": int(number), "records": dict(records)} if number == FORMAT:
                return records
            case {"format": int(number)} if number > FORMAT:
                raise UnsupportedError(
                    f"{self.path} has format {number}, and this cudnnc reads {FORMAT}; upgrade cudnnc"
                )
            case _:
                raise InvalidError(f"{self.path} is no tuning file: it needs a 'format' of {FORMAT}, and 'records'")

    def add(self, key: str, record: Json) -> None:
        """Processes may share the file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            content = json.dumps({"format": FORMAT, "records": self.read() | {key: record}}, indent=2)
            with container.replacing(self.path.resolve()) as file:
                file.write(f"{content}\n".encode())
        finally:
            os.close(folder)


def dispatches_of(module: ModuleOp) -> Iterator[DispatchOp]:
    return (op for op in list(cudnn.function_of(module).block.ops) if isinstance(op, DispatchOp))


def is_tuned(module: ModuleOp, records: Mapping[str, Json]) -> bool:
    return any(key_of(dispatch, target_of(module)) in records for dispatch in dispatches_of(module))


def configured(dispatch: DispatchOp, target: Target, engine: str, knobs: Mapping[str, int]) -> Block:
    """The dispatch's work on this engine, with whatever that needs around it."""
    block = alone(dispatch) if engine == dispatch.engine else recompiled(dispatch, Gate(target, engine))
    own = [op for op in block.ops if isinstance(op, DispatchOp) and op.engine == engine]
    if len(own) != 1:
        raise UnsupportedError(f"{engine} does not take it as one dispatch", dispatch)
    own[0].knobs = tuple(overridden(own[0].knobs, knobs).items())
    return block


def _choice_in(record: object, target: Target) -> tuple[str, dict[str, int]]:
    """Another version of cuDNN numbers its engines otherwise, and chooses for itself."""
    match record:
        case {"engine_id": int(engine_id), "knobs": dict(knobs), **rest} if all(type(v) is int for v in knobs.values()):
            is_stale = engine_named(engine_id) == "cudnn" and rest.get("cudnn") != target.cudnn
            return engine_named(engine_id), {} if is_stale else dispatch_knobs(engine_id, knobs)
        case _:
            raise InvalidError("it needs an integer 'engine_id', and 'knobs' with an integer for each name")


@dataclass(frozen=True)
class ApplyTuningPass(ModulePass):
    """Gives each dispatch that the tuning file knows its engine and its knobs."""

    name = "apply-tuning"
    file: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        legality.require(op, Level.DISPATCH, self.name, layouts=True)
        file, target = TuningFile(self.file), target_of(op)
        if file.is_named and not file.path.exists():
            raise InvalidError(f"there is no tuning file {file.path}")
        records = file.read()
        for dispatch in dispatches_of(op) if records else ():
            if (key := key_of(dispatch, target)) in records:
                try:
                    block = configured(dispatch, target, *_choice_in(records[key], target))
                    lower_alone(block, op)
                except CompileError as error:
                    if isinstance(error, UnsupportedError) and records[key].get("cudnn", target.cudnn) != target.cudnn:
                        continue
                    raise InvalidError(
                        f"{file.path}: the record {key} cannot be used: {error.rule}", dispatch
                    ) from None
                _inline(block, dispatch)


def _inline(block: Block, dispatch: DispatchOp) -> None:
    for argument, operand in zip(block.args, dispatch.operands, strict=True):
        argument.replace_all_uses_with(operand)
    for old, output in zip(dispatch.results, returned(block), strict=True):
        assert isinstance(output.owner, cudnn.OutputOp)
        old.replace_all_uses_with(output.owner.operands[0])
    for op in list(block.ops):
        op.detach()
        if isinstance(op, cudnn.OutputOp | cudnn.ReturnOp):
            op.drop_all_references()
        elif dispatch.parent:
            dispatch.parent.insert_op_before(op, dispatch)
    erase(dispatch)
