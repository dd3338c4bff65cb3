"""Small edits that several passes make."""

from collections.abc import Iterable, Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure

from ..dialects import cudnn
from ..dialects.tensor import Declared, TensorType


def retype(value: SSAValue, tensor: Declared) -> SSAValue:
    """The value that takes this one's place."""
    return Rewriter.replace_value_with_new_type(value, TensorType(tensor))


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def erase_unused(block: Block) -> None:
    for op in reversed(list(block.ops)):
        removable = not op.effects if isinstance(op, cudnn.AtenOp) else op.has_trait(Pure)
        if removable and not any(result.uses for result in op.results):
            erase(op)


def views_above(value: SSAValue) -> tuple[SSAValue, list[cudnn.ViewOp]]:
    """The value that this one is a view of, and the views from there to here."""
    views: list[cudnn.ViewOp] = []
    while isinstance(value.owner, cudnn.ViewOp):
        views.append(value.owner)
        value = value.owner.operands[0]
    return value, views[::-1]


def readers_through_views(value: SSAValue) -> Iterator[Operation]:
    for user in (use.operation for use in value.uses):
        yield from readers_through_views(user.result) if isinstance(user, cudnn.ViewOp) else [user]


def isolate(ops: Iterable[Operation], arguments: Sequence[SSAValue], results: Sequence[SSAValue]) -> Block:
    """A block that takes `arguments`, holds copies of `ops` and returns `results`."""
    block = Block(arg_types=[argument.type for argument in arguments])
    copies: dict[SSAValue, SSAValue] = dict(zip(arguments, block.args, strict=True))
    block.add_ops([op.clone(copies) for op in ops])
    block.add_op(cudnn.ReturnOp.make([copies[result] for result in results]))
    return block


def returned(block: Block) -> Sequence[SSAValue]:
    assert block.last_op is not None
    return block.last_op.operands
