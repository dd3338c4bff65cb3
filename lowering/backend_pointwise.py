"""Pointwise ops as cuDNN's, in a dispatch or in a modifier of attention's scores."""

from xdsl.ir import Operation

from ..dialects import cudnn
from ..dialects.backend import ACTIVATIONS
from ..dialects.dtypes import BOOL, F32, I32
from .backend_edges import EdgeGraph

_BETAS = {"elu": "elu_alpha", "softplus": "softplus_beta", "silu": "swish_beta"}


def lower_pointwise(graph: EdgeGraph, op: Operation) -> None:
    """Numbers need nothing until they are read."""
    if isinstance(op, cudnn.PointwiseOp):
        operands = list(op.operands)
        if op.mode in ("add", "mul") and operands[0] not in graph.computed and operands[1] in graph.computed:
            operands.reverse()  # cuDNN looks for the chain in the first operand
        edges = [graph.read(operand) for operand in operands]
        # In booleans, attention would take a logical op on masks for its own padding, and then find no engine.
        on_masks = op.compute_dtype == BOOL and all(edge.tensor.dtype == BOOL for edge in edges)
        in_modifier = isinstance(op.parent_op(), cudnn.AttentionOp)
        compute = F32 if on_masks and in_modifier else op.compute_dtype
        graph.pointwise(op.mode, *edges, out=graph.write(op.result), compute=compute)
    elif isinstance(op, cudnn.ActivationOp):
        clips = {"relu_lower_clip": op.lower, "relu_upper_clip": op.upper, "relu_lower_clip_slope": op.slope}
        settings = clips if op.mode == "relu" else {_BETAS[op.mode]: op.beta} if op.mode in _BETAS else {}
        mode = f"{ACTIVATIONS[op.mode]}_{'BWD' if op.port('loss') else 'FWD'}"
        graph.pointwise(
            mode, *[graph.read(operand) for operand in op.operands], out=graph.write(op.result), compute=F32, **settings
        )
    elif isinstance(op, cudnn.PositionOp):
        source, compute = graph.read(op.operands[0]), I32 if op.output.dtype.kind == "int" else F32
        axis = op.axis + len(source.shape) - op.output.rank
        graph.pointwise("GEN_INDEX", source, out=graph.write(op.result), compute=compute, axis=axis)
