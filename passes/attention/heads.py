"""Keys and values that repeat fewer heads become those heads."""

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.tensor import tensor_of
from .axes import Placed, finest, new_axes


def shared_heads(b: GraphBuilder, op: cudnn.SdpaOp) -> dict[str, SSAValue]:
    """The new `k` and `v`, or nothing. Only a repeat of each head in its place is what the op means by sharing."""
    k, v = op.operands[1:3]
    if op.is_ragged or tensor_of(k).shape[1] != tensor_of(v).shape[1]:
        return {}
    (heads,) = new_axes(tensor_of(k).shape[1:2])
    sources: dict[str, tuple[Placed, Placed]] = {}
    for port, value in (("k", k), ("v", v)):
        batch, _, keys, depth = new_axes(tensor_of(value).shape)
        whole = Placed(value, (batch, heads, keys, depth))
        sources[port] = (whole, whole.above_views())
    kept = finest(heads)
    while kept and not any(source.varies_along(kept[-1:]) for _, source in sources.values()):
        kept = kept[:-1]
    if kept == finest(heads):
        return {}
    return {
        port: source.viewed_as(b, (whole.axes[0], kept, *whole.axes[2:])) for port, (whole, source) in sources.items()
    }
