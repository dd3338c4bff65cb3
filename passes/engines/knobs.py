"""The public names of our engines and their knobs, which plans and tuning records share. Neither ever changes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...dialects.errors import InvalidError

CUDNN_CHOOSES = -1
ENGINE_IDS = {"gemm": 30000, "matmul": 30001, "loop": 30002, "chain": 30003, "attention": 30004}
"""cuDNN's ids lie below 10000, and Frontend's own engines take the next 20000."""


class Knob(NamedTuple):
    public_name: str
    lowest: int
    highest: int
    stride: int


TEMPLATE_KNOBS: dict[str, dict[str, Knob]] = {
    "gemm": {
        "tile_m": Knob("TILE_M", 64, 256, 64),
        "tile_n": Knob("TILE_N", 16, 256, 16),
        "pingpong": Knob("PINGPONG", 0, 1, 1),
        "cluster_m": Knob("TILE_CGA_M", 1, 4, 1),
        "cluster_n": Knob("TILE_CGA_N", 1, 4, 1),
        "stages": Knob("STAGES", 2, 16, 1),
        "slabs": Knob("SLABS", 0, 4, 1),
        "group": Knob("SWIZZLE", 1, 64, 1),
        "tile_k": Knob("TILEK", 32, 128, 32),
        "paired": Knob("PAIRED", 0, 1, 1),
        "rows": Knob("TILE_ROWS", 0, 48, 16),
        "swap": Knob("SWAP_AB", 0, 1, 1),
        "splits": Knob("SPLIT_K_SLC", 1, 8, 1),
    },
    "chain": {
        "chunk": Knob("TILE_N", 32, 256, 32),
        "groups": Knob("TILE_ROWS", 1, 4, 1),
        "stages": Knob("STAGES", 2, 16, 1),
        "pingpong": Knob("PINGPONG", 0, 1, 1),
    },
    "attention": {
        "pack": Knob("PACK_GQA", 1, 64, 1),
        "groups": Knob("TILE_ROWS", 1, 4, 1),
        "tile_n": Knob("TILE_N", 16, 256, 16),
        "stages": Knob("STAGES", 2, 8, 1),
        "q_stages": Knob("SLABS", 1, 4, 1),
        "holds_q": Knob("RESIDENT", 0, 1, 1),
        "pingpong": Knob("PINGPONG", 0, 1, 1),
        "staged": Knob("STAGED", 0, 1, 1),
        "splits": Knob("SPLIT_KV", 1, 256, 1),
        "counts": Knob("SCHED_POLICY", 0, 1, 1),
    },
    "matmul": {"tile": Knob("TILE_SIZE", 64, 128, 64)},
    "ordering": {},
    "loop": {
        "threads": Knob("BLOCK_SIZE", 32, 1024, 32),
        "lanes": Knob("LANES", 1, 16, 1),
        "row_threads": Knob("ROW_THREADS", 1, 1024, 1),
        "unroll": Knob("UNROLL", 1, 16, 1),
        "resident": Knob("RESIDENT", 0, 1, 1),
        "across": Knob("ACROSS", 0, 1, 1),
        "row_lanes": Knob("ROW_LANES", 1, 16, 1),
        "cluster": Knob("TILE_CGA_N", 1, 8, 1),
        "staged": Knob("STAGED", 0, 1, 1),
    },
}


_PLAIN_TILE = {"cluster_m": 1, "cluster_n": 1, "paired": 0, "rows": 0, "splits": 1, "swap": 0}


def overridden(chosen: Iterable[tuple[str, int]], given: Mapping[str, int]) -> dict[str, int]:
    """What the cost model chose to go with its own tile is dropped where another tile is given."""
    has_tile = "tile_m" in given or "tile_n" in given
    return {name: _PLAIN_TILE.get(name, value) if has_tile else value for name, value in chosen} | dict(given)


def engine_named(engine_id: int) -> str:
    if engine_id < min(ENGINE_IDS.values()):
        return "cudnn"
    if engine_id not in ENGINE_IDS.values():
        ours = ", ".join(f"{number} ({name})" for name, number in ENGINE_IDS.items())
        raise InvalidError(f"there is no engine {engine_id}; ours are {ours}")
    return next(name for name, own in ENGINE_IDS.items() if own == engine_id)


def public_record(engine: str, knobs: Mapping[str, int]) -> tuple[int, dict[str, int]]:
    """A dispatch names cuDNN's engine by the knob ENGINE, and its other knobs as cuDNN does."""
    if engine == "cudnn":
        return knobs.get("ENGINE", CUDNN_CHOOSES), {name: value for name, value in knobs.items() if name != "ENGINE"}
    return ENGINE_IDS[engine], {TEMPLATE_KNOBS[engine][name].public_name: int(value) for name, value in knobs.items()}


def dispatch_knobs(engine_id: int, knobs: Mapping[str, int]) -> dict[str, int]:
    """The inverse of `public_record`."""
    if (engine := engine_named(engine_id)) == "cudnn":
        return {**knobs} if engine_id == CUDNN_CHOOSES else {"ENGINE": engine_id, **knobs}
    names = {knob.public_name: name for name, knob in TEMPLATE_KNOBS[engine].items()}
    if foreign := [name for name in knobs if name not in names]:
        raise InvalidError(f"engine {engine_id} ({engine}) has no knob {foreign[0]}")
    return {names[name]: value for name, value in knobs.items()}


def typed_knobs(engine: str, knobs: Mapping[str, int]) -> dict[str, int]:
    """With a bool for each flag. The template judges the values together."""
    typed: dict[str, int] = {}
    for name, value in knobs.items():
        if name not in TEMPLATE_KNOBS[engine]:
            raise InvalidError(f"{engine} has no knob '{name}'; it has {', '.join(TEMPLATE_KNOBS[engine])}")
        knob = TEMPLATE_KNOBS[engine][name]
        is_flag = knob.highest == 1
        if not isinstance(value, int) or value < min(knob.lowest, 1):
            raise InvalidError(f"the knob '{name}' cannot be {value!r}")
        typed[name] = bool(value) if is_flag else value
    return typed
