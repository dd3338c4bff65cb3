"""What lowering one dispatch gives."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ..dialects.dispatch import CalleeOp
from ..dialects.sizes import Sizes
from ..dialects.tensor import Tensor


class Lowered(NamedTuple):
    callee: CalleeOp
    operands: Sequence[SSAValue]
    sizes: Sizes = ()
    scratch: Sequence[Tensor] = ()
    """Memory that the callee takes after its results, and that nothing reads afterwards."""
