"""What lowering one dispatch gives."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ..dialects.dispatch import CalleeOp
from ..dialects.sizes import Sizes


class Lowered(NamedTuple):
    callee: CalleeOp
    operands: Sequence[SSAValue]
    sizes: Sizes = ()
