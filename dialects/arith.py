"""xDSL's `arith` dialect, with an op of MLIR's that it lacks."""

from xdsl.dialects import arith
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import Pure


@irdl_op_definition
class RemfOp(arith.FloatingPointLikeBinaryOperation):
    """C's `fmod`, which is exact."""

    name = "arith.remf"
    traits = traits_def(Pure())


ARITH = Dialect("arith", [*arith.Arith.operations, RemfOp], [*arith.Arith.attributes])
