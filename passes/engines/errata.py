"""Cases that cuDNN accepts and gets wrong. The runtime checks each against the library that it has loaded."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.sizes import bounds
from ...dialects.target import Target

Version = tuple[int, int, int]


@dataclass(frozen=True)
class Erratum:
    fault: str
    source: str
    archs: tuple[str, ...]
    versions: tuple[tuple[Version, Version], ...]
    """Each range holds its first version, and not its second."""
    applies: Callable[[Operation], bool]


def _may_have_one_query(op: Operation) -> bool:
    return isinstance(op, cudnn.SdpaOp) and bounds(op.output.shape[2])[0] <= 1


ERRATA = (
    Erratum(
        "attention with one query is corrupt",
        "pytorch/pytorch#193893",
        ("sm100", "sm103", "sm110"),
        (((9, 19, 0), (9, 24, 1)), ((9, 24, 2), (9, 25, 1))),
        _may_have_one_query,
    ),
)


def errata_for(op: Operation, target: Target) -> list[Erratum]:
    """Those that cover the op on this architecture, under any version."""
    return [erratum for erratum in ERRATA if target.arch in erratum.archs and erratum.applies(op)]
