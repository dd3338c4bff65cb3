"""Records that replay a plan: an engine's id, and its knobs in the public vocabulary."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...dialects.dispatch import DispatchOp
from ...dialects.errors import InvalidError
from ...runtime.cudnn_engines import Config
from .enums import is_frontend_knob_type, knob_type

CUDNN_CHOOSES = -1
FIRST_OWN_ENGINE = 30000
"""cuDNN's ids lie below 10000, and Frontend's own engines take the next 20000."""
ENGINE_IDS = {"gemm": 30000, "matmul": 30001, "loop": 30002}
SPLIT = 30100
"""In place of knobs, it has one record for each dispatch."""

Record = tuple[int, Mapping[knob_type, int] | Sequence["Record"]]


class knob(NamedTuple):
    type: knob_type
    min_value: int
    max_value: int
    stride: int


TEMPLATE_KNOBS: dict[str, dict[str, knob]] = {
    "gemm": {
        "tile_m": knob(knob_type.TILE_M, 64, 256, 64),
        "tile_n": knob(knob_type.TILE_N, 32, 256, 32),
        "pingpong": knob(knob_type.PINGPONG, 0, 1, 1),
        "cluster_m": knob(knob_type.TILE_CGA_M, 1, 2, 1),
        "cluster_n": knob(knob_type.TILE_CGA_N, 1, 2, 1),
        "stages": knob(knob_type.STAGES, 2, 8, 1),
        "slabs": knob(knob_type.SLABS, 1, 4, 1),
        "group": knob(knob_type.SWIZZLE, 1, 64, 1),
    },
    "matmul": {"tile": knob(knob_type.TILE_SIZE, 64, 128, 64)},
    "loop": {
        "threads": knob(knob_type.BLOCK_SIZE, 32, 1024, 32),
        "lanes": knob(knob_type.LANES, 1, 16, 1),
        "row_threads": knob(knob_type.ROW_THREADS, 1, 1024, 1),
        "unroll": knob(knob_type.UNROLL, 1, 16, 1),
        "resident": knob(knob_type.RESIDENT, 0, 1, 1),
        "across": knob(knob_type.ACROSS, 0, 1, 1),
    },
}


def engine_named(engine_id: int) -> str:
    if engine_id < FIRST_OWN_ENGINE:
        return "cudnn"
    if engine_id not in ENGINE_IDS.values():
        raise InvalidError(
            f"there is no engine {engine_id}; ours are {', '.join(f'{n} ({name})' for name, n in ENGINE_IDS.items())}"
        )
    return next(name for name, own in ENGINE_IDS.items() if own == engine_id)


def backend_record(config: Config) -> Record:
    """A knob that is newer than the vocabulary is left to cuDNN."""
    known = knob_type.__members__
    return config.engine, {known[name]: value for name, value in config.knobs.items() if name in known}


def record_of(dispatch: DispatchOp) -> Record:
    knobs = dict(dispatch.knobs)
    if dispatch.engine == "cudnn":
        return knobs.pop("ENGINE", CUDNN_CHOOSES), {knob_type[name]: value for name, value in knobs.items()}
    return ENGINE_IDS[dispatch.engine], {
        TEMPLATE_KNOBS[dispatch.engine][name].type: int(value) for name, value in knobs.items()
    }


def knobs_by_name(engine_id: int, knobs: Mapping[Any, int]) -> dict[str, int]:
    """By cuDNN's names or by the template's. Keys are `knob_type`s or their integers."""
    engine, given = engine_named(engine_id), {knob_type(int(key)): int(value) for key, value in knobs.items()}
    if engine == "cudnn":
        names = {each: each.name for each in given if not is_frontend_knob_type(each)}
    else:
        names = {each.type: name for name, each in TEMPLATE_KNOBS[engine].items()}
    if foreign := [each.name for each in given if each not in names]:
        raise InvalidError(f"engine {engine_id} ({engine}) has no knob {foreign[0]}")
    return {names[each]: value for each, value in given.items()}
