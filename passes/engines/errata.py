"""Cases that cuDNN accepts and gets wrong. The runtime checks each against the library that it has loaded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.sizes import bounds, hint
from ...dialects.target import Target
from .limits import is_unified

Version = tuple[int, int, int]


@dataclass(frozen=True)
class Erratum:
    fault: str
    source: str
    archs: tuple[str, ...]
    versions: tuple[tuple[Version, Version], ...]
    """Each range holds its first version, and not its second."""
    applies: Callable[[Operation], bool]
    engines: Callable[[Any, Target], tuple[int, ...]] | None = None
    """The ids of the only engines that have the fault, in the op's kind of graph."""

    def covers(self, target: Target) -> bool:
        return any(first <= target.cudnn_version < after for first, after in self.versions)


def _may_have_one_query(op: Operation) -> bool:
    return isinstance(op, cudnn.SdpaOp) and bounds(op.output.shape[2])[0] <= 1


def _may_lack_keys(op: cudnn.AttentionOp) -> bool:
    """Under one tensor of lengths, such a sequence has no rows in a ragged result."""
    keys, all_ragged = op.port("kv_lengths"), all(op.port(f"{name}_offsets") for name in op.result_names)
    is_harmless = op.has_keys or (keys is op.port("q_lengths") and all_ragged)
    return op.inputs[0].dtype.is_half and bool(keys) and not is_harmless


def _is_ragged_with_uneven_heads(op: Operation) -> bool:
    if not isinstance(op, cudnn.SdpaBackwardOp) or not op.is_ragged:
        return False
    return hint(op.inputs[0].shape[3]) > 192 and 64 < hint(op.inputs[2].shape[3]) <= 128


EMPTY_SEQUENCES = (
    Erratum(
        "a sequence without keys leaves its outputs unwritten",
        "NVIDIA/cudnn-frontend#943",
        ("sm90",),
        (((9, 0, 0), (9, 25, 0)),),
        lambda op: isinstance(op, cudnn.SdpaOp) and _may_lack_keys(op),
        lambda op, target: (9,) if is_unified(op, target) else (2,),
    ),
    Erratum(
        "a sequence without keys leaves dk and dv unwritten",
        "NVIDIA/cudnn-frontend#943",
        ("sm90",),
        (((9, 0, 0), (9, 25, 0)),),
        lambda op: isinstance(op, cudnn.SdpaBackwardOp) and _may_lack_keys(op) and not op.is_ragged,
    ),
)

ERRATA = (
    Erratum(
        "attention with one query is corrupt",
        "pytorch/pytorch#193893",
        ("sm100", "sm103", "sm110"),
        (((9, 19, 0), (9, 24, 1)), ((9, 24, 2), (9, 25, 1))),
        _may_have_one_query,
    ),
    *EMPTY_SEQUENCES,
    Erratum(
        "ragged gradients are wrong for head dims above 192 with values of 72 to 128",
        "cuDNN Frontend 1.35.1",
        ("sm90",),
        (((9, 0, 0), (9, 25, 1)),),
        _is_ragged_with_uneven_heads,
        lambda op, target: (6,),
    ),
)


def errata_for(op: Operation, target: Target) -> list[Erratum]:
    """Those that cover the op on this architecture, under any version."""
    return [erratum for erratum in ERRATA if target.arch in erratum.archs and erratum.applies(op)]


def known_faults(op: Operation, target: Target) -> Iterator[str]:
    """Those that rule out all of the target's cuDNN."""
    for erratum in errata_for(op, target):
        if not erratum.engines and erratum.covers(target):
            yield f"in {target.cudnn} on {target.arch}, {erratum.fault} ({erratum.source})"
