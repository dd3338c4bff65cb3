"""Level 4: memory and ordered launches. Nothing is left to decide but which alternative of a step can run."""

from collections.abc import Sequence

from xdsl.ir import BlockArgument, Dialect, SSAValue
from xdsl.traits import NoTerminator

from .cudnn import FunctionOp
from .dispatch import CalleeOp
from .op import NATURAL, SIZE, TEXT, Op, Param, one_of, traits
from .sizes import at_least
from .tensor import is_known, tensor_of


class ProgramOp(FunctionOp):
    """Each call takes `arena` bytes for the tensors that pass between its steps."""

    name = "plan.program"
    arena = Param(SIZE, 0)


class BufferOp(Op):
    """A tensor with a place in memory."""

    def check(self) -> None:
        self.require(is_known(self.result) and tensor_of(self.result).strides is not None, "needs a complete type")


class OutputOp(BufferOp):
    """Fresh memory from the caller's allocator."""

    name = "plan.output"


class TemporaryOp(BufferOp):
    """`offset` bytes into the arena, or into the scratch memory of the alternative that holds this op."""

    name = "plan.temporary"
    space = Param(one_of(["arena", "scratch"]))
    offset = Param(SIZE)

    def check(self) -> None:
        super().check()
        owner = self.parent_op()
        room = owner.arena if isinstance(owner, ProgramOp) else owner.scratch if isinstance(owner, AlternativeOp) else 0
        self.require((self.space == "arena") == isinstance(owner, ProgramOp), "only an alternative has scratch memory")
        self.require(not at_least(-1, self.offset), f"starts before the {self.space}")
        self.require(
            not at_least(self.offset + tensor_of(self.result).span_bytes, room + 1), f"ends past the {self.space}"
        )


class ViewOp(BufferOp):
    """Other sizes and strides on the same memory, from `offset` elements further on."""

    name = "plan.view"
    ports = ("base",)
    offset = Param(SIZE, 0)

    def check(self) -> None:
        super().check()
        base = self.operands[0]
        self.require(
            is_known(base) and isinstance(base.owner, BufferOp) != isinstance(base, BlockArgument), "views a buffer"
        )


class LaunchOp(Op):
    """Runs a callee. It writes the last `writes` buffers."""

    name = "plan.launch"
    variadic = True
    result_count = 0
    has_symbol = True
    label = Param(TEXT)
    writes = Param(NATURAL)
    sizes = Param(SIZE.tuple(), ())

    @property
    def written(self) -> Sequence[SSAValue]:
        return self.operands[len(self.operands) - self.writes :]

    def check(self) -> None:
        self.require(all(map(is_known, self.operands)), "takes buffers")
        self.require(self.writes <= len(self.operands), "writes more buffers than it has")


class AlternativeOp(Op):
    """Launches that can run if cuDNN builds a plan for each backend graph among them."""

    name = "plan.alternative"
    traits = traits(NoTerminator())
    result_count = 0
    region_names = ("body",)
    scratch = Param(SIZE, 0)

    def check(self) -> None:
        self.require(isinstance(self.parent_op(), StepOp), "belongs in a plan.step")


class StepOp(Op):
    """Runs the first of its alternatives that can run."""

    name = "plan.step"
    traits = traits(NoTerminator())
    result_count = 0
    region_names = ("body",)

    def check(self) -> None:
        ops = list(self.block.ops)
        self.require(
            bool(ops) and all(isinstance(op, AlternativeOp) for op in ops), "holds one plan.alternative or more"
        )


class AtenOp(CalleeOp):
    """ATen calls as JSON, in the form that `runtime.aten` documents."""

    name = "plan.aten"
    buffers = Param(NATURAL)
    program = Param(TEXT)

    @property
    def buffer_count(self) -> int:
        return self.buffers


PLAN = Dialect("plan", [ProgramOp, OutputOp, TemporaryOp, ViewOp, LaunchOp, AlternativeOp, StepOp, AtenOp])
