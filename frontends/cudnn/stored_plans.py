"""A built plan as bytes: a container with its data, its kernels, and the plans that cuDNN built."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from io import BytesIO

from xdsl.dialects.builtin import ModuleOp

from ...dialects import text
from ...dialects.target import Target
from ...runtime import container, cudnn_library
from ...runtime.cudnn_plans import BackendPlan
from ...runtime.kernels import KernelBinary
from ...runtime.program import Json
from .enums import knob_type
from .knobs import Record
from .packs import Slot
from .plans import Lowered, Machine, Plan

_KIND = "plan"


def _record_data(record: Record) -> list[object]:
    engine, knobs = record
    return [
        engine,
        [*map(_record_data, knobs)] if isinstance(knobs, Sequence) else {int(k): v for k, v in knobs.items()},
    ]


def _record_from(data: list[object]) -> Record:
    match data:
        case [int(engine), dict(knobs)]:
            return engine, {knob_type(int(key)): value for key, value in knobs.items()}
        case _:
            return data[0], [*map(_record_from, data[1])]  # pyright: ignore


def save(plan: Plan, slots: Sequence[Slot], include_kernels: bool) -> bytes:
    """A plan that was made without its GPU gets every kernel now, since which it will need is not known."""
    lowered = plan.lowered
    for name in lowered.kernels if include_kernels and plan.machine.gpu is None else ():
        lowered.binary(name)
    binaries = lowered.binaries if include_kernels else {}
    files: dict[str, bytes | memoryview] = {f"kernels/{key}": binary.library for key, binary in binaries.items()}
    files |= {f"cudnn/{name}": built.saved() for name, built in plan.backend_plans.items()}
    manifest = {
        "name": plan.name,
        "record": _record_data(plan.record),
        "notes": [*map(sorted, plan.notes())],
        "target": asdict(lowered.target),
        "packs_booleans": lowered.packs_booleans,
        "slots": [*map(asdict, slots)],
        "plan": lowered.plan,
        "kernels": {key: binary.manifest() for key, binary in binaries.items()},
    }
    container.pack(stream := BytesIO(), _KIND, manifest, files | {"plan.mlir": text.show(lowered.module).encode()})
    return stream.getvalue()


class _Unpacked(Lowered):
    """The IR is parsed only to build a missing kernel, or for the reference executor."""

    def __init__(self, manifest: Json, files: dict[str, bytes]) -> None:
        self._text, self.plan, self.target = files["plan.mlir"].decode(), manifest["plan"], Target(**manifest["target"])
        self.packs_booleans = manifest["packs_booleans"]
        self.binaries = {
            key: KernelBinary(**entry, library=files[f"kernels/{key}"]) for key, entry in manifest["kernels"].items()
        }

    @cached_property
    def module(self) -> ModuleOp:  # pyright: ignore[reportIncompatibleVariableOverride]
        return text.parse(self._text, "the serialized plan")


class StoredPlan(Plan):
    """It holds native code, so load only what you trust."""

    def __init__(self, data: bytes, machine_for: Callable[[int], Machine]) -> None:
        self._manifest, self._files = container.unpack(BytesIO(data), "the serialized plan", _KIND)
        self._lowered, self.name = _Unpacked(self._manifest, self._files), self._manifest["name"]
        self.slots = [Slot(**slot) for slot in self._manifest["slots"]]
        super().__init__(machine_for(self._lowered.target.capability))

    @property
    def lowered(self) -> Lowered:
        return self._lowered

    @property
    def record(self) -> Record:
        return _record_from(self._manifest["record"])

    def notes(self) -> tuple[set[str], set[str]]:
        numerical, behavior = self._manifest["notes"]
        return set(numerical), set(behavior)

    def backend_plan(self, name: str, callee: Json, device: int) -> BackendPlan:
        """Another version of cuDNN has other engines, and plans again."""
        if cudnn_library.version() != self._lowered.target.cudnn_version:
            return super().backend_plan(name, callee | {"knobs": {}}, device)
        if saved := self._files.get(f"cudnn/{name}"):
            return BackendPlan(callee, device, JSON_REPRESENTATION=saved)
        return super().backend_plan(name, callee, device)
