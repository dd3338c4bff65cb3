"""Level 2: the graph cut into dispatches, each given to an engine. Views stay between them and cost nothing.

Level 3 keeps this structure, with each dispatch replaced by a call of a kernel, a backend graph or an ATen program.
"""

from collections.abc import Iterator

from xdsl.ir import Block, Dialect
from xdsl.traits import IsolatedFromAbove, NoTerminator

from .cudnn import OutputOp, ReturnOp, TensorOp
from .op import FLAG, SIZE, TEXT, Kind, Op, Param, one_of, traits
from .syntax import Value
from .tensor import is_known, tensor_of

ENGINES = ("gemm", "chain", "attention", "cudnn", "matmul", "loop", "ordering", "aten")


def _is_knob(value: Value) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], int)


KNOBS = Kind[tuple[str, int]]("a name and an integer", _is_knob).tuple()


_KNOWN = "takes and returns tensors of known shape and dtype"


class WorkOp(Op):
    """Reads tensors in memory and writes others."""

    variadic = True
    result_count = None
    in_place = Param(FLAG, False)
    """Whether the first result is the first operand's memory, changed."""

    def check(self) -> None:
        self.require(all(map(is_known, (*self.operands, *self.results))), _KNOWN)
        self.require(
            not self.in_place or bool(self.operands and self.results), "'in_place' needs an operand and a result"
        )


class IsolatedOp(WorkOp):
    """Each region takes the operands as arguments and returns the results."""

    traits = traits(IsolatedFromAbove())

    def check(self) -> None:
        super().check()
        for region in self.regions:
            end = region.block.last_op
            self.require(isinstance(end, ReturnOp), "each region must end in cudnn.return")
            assert end is not None
            for outer, inner in ((self.operands, region.block.args), (self.results, end.operands)):
                self.require(all(map(is_known, inner)), _KNOWN)
                sides = [[(t.shape, t.dtype) for t in map(tensor_of, values)] for values in (outer, inner)]
                self.require(
                    sides[0] == sides[1], "a region's arguments and returns must match the operands and results"
                )
            for op in region.block.ops:
                self.require(all(map(is_known, op.results)), "needs the shape and dtype of every value inside it")


class DispatchOp(IsolatedOp):
    """Graph ops that one engine runs in one go. `refusals` says why other engines did not get them."""

    name = "dispatch.region"
    region_names = ("body",)
    engine = Param(one_of(ENGINES))
    label = Param(TEXT)
    knobs = Param(KNOBS, ())
    refusals = Param(TEXT.tuple(), ())
    whole = Param(FLAG, False)
    """Whether this is an entire graph for cuDNN, with the dtypes and strides that it declared inside."""
    bits = Param(FLAG, False)
    """Whether its booleans in memory are packed eight to a byte, as cuDNN's norms take and give their masks."""

    @property
    def tensor_ops(self) -> Iterator[TensorOp]:
        return (op for op in self.block.ops if isinstance(op, TensorOp))


class ChoiceOp(IsolatedOp):
    """Ways to compute the same results. The runtime takes the first whose dispatches can all run."""

    name = "dispatch.choice"
    region_names = ("alternative",)
    repeats_region = True

    def check(self) -> None:
        super().check()
        for region in self.regions:
            for value in region.block.last_op.operands if region.block.last_op else ():
                self.require(isinstance(value.owner, OutputOp), "an alternative returns what cudnn.output makes")


class CalleeOp(Op):
    """A top-level definition that calls refer to. Equal layers share one."""

    traits = traits(IsolatedFromAbove(), NoTerminator())
    result_count = 0
    has_symbol = True

    @property
    def buffer_count(self) -> int:
        raise NotImplementedError


class CallOp(WorkOp):
    """Runs a callee on the operands' and the results' memory, in that order."""

    name = "dispatch.call"
    has_symbol = True
    label = Param(TEXT)
    sizes = Param(SIZE.tuple(), ())


def blocks_within(block: Block) -> Iterator[Block]:
    """The block, and the alternatives of its choices."""
    yield block
    for op in list(block.ops):
        if isinstance(op, ChoiceOp):
            for region in op.regions:
                yield from blocks_within(region.block)


DISPATCH = Dialect("dispatch", [DispatchOp, ChoiceOp, CallOp])
