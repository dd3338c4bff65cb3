"""Records that replay a plan, in Frontend's form: an engine's id, and its knobs by `knob_type`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...dialects.dispatch import DispatchOp
from ...dialects.errors import InvalidError
from ...passes.engines.knobs import TEMPLATE_KNOBS, dispatch_knobs, engine_named, public_record
from ...runtime.cudnn_engines import Config
from .enums import is_frontend_knob_type, knob_type

SPLIT = 30100
"""In place of knobs, it has one record for each dispatch."""

Record = tuple[int, Mapping[knob_type, int] | Sequence["Record"]]


class knob(NamedTuple):
    type: knob_type
    min_value: int
    max_value: int
    stride: int


def template_knobs(engine: str) -> list[knob]:
    return [knob(knob_type[name], *bounds) for name, *bounds in TEMPLATE_KNOBS[engine].values()]


def _by_type(engine_id: int, knobs: Mapping[str, int]) -> Record:
    """A knob that is newer than the vocabulary is left to cuDNN."""
    known = knob_type.__members__
    return engine_id, {known[name]: value for name, value in knobs.items() if name in known}


def backend_record(config: Config) -> Record:
    return _by_type(config.engine, config.knobs)


def record_of(dispatch: DispatchOp) -> Record:
    return _by_type(*public_record(dispatch.engine, dict(dispatch.knobs)))


def knobs_by_name(engine_id: int, knobs: Mapping[Any, int]) -> dict[str, int]:
    """As a dispatch has them. Keys are `knob_type`s or their integers."""
    given = {knob_type(int(key)): int(value) for key, value in knobs.items()}
    if engine_named(engine_id) == "cudnn" and (foreign := [*filter(is_frontend_knob_type, given)]):
        raise InvalidError(f"engine {engine_id} (cudnn) has no knob {foreign[0].name}")
    return dispatch_knobs(engine_id, {each.name: value for each, value in given.items()})
