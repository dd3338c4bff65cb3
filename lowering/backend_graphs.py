"""Lowers a dispatch to cuDNN's descriptors."""

from ..dialects import backend, cudnn
from ..dialects.backend import NORMS
from ..dialects.dispatch import DispatchOp
from ..dialects.dtypes import BF16, F32
from ..dialects.target import Target
from ..passes.domain import anchor_of
from ..passes.engines.backend import preferred_order
from ..passes.engines.errata import errata_for
from .backend_attention import lower_attention
from .backend_edges import Edge, EdgeGraph, Settings, computed_in
from .backend_pointwise import lower_pointwise
from .calls import Lowered

_POOL_MODES = {"max": "MAXPOOL", "average": "AVGPOOL_INCLUDE_PADDING", "average_inside": "AVGPOOL_EXCLUDE_PADDING"}
_CONVOLUTIONS = {
    cudnn.ConvOp: backend.ConvolutionOperationOp,
    cudnn.ConvDataGradientOp: backend.ConvolutionDataOperationOp,
    cudnn.ConvFilterGradientOp: backend.ConvolutionFilterOperationOp,
}
_NORM_OPERANDS = {
    **{"source": "xdesc", "loss": "dydesc", "momentum": "exp_avg_factor_desc"},
    **{"running_mean": "input_running_mean_desc", "running_variance": "input_running_var_desc"},
}
_NORM_RESULTS = {
    **{"y": "ydesc", "d_source": "dxdesc", "d_scale": "dscale_desc", "d_bias": "dbias_desc"},
    **{"running_mean": "output_running_mean_desc", "running_variance": "output_running_var_desc"},
}
"""All others are their name and `_desc`."""


def lower_backend(dispatch: DispatchOp, target: Target) -> Lowered:
    ops = list(dispatch.tensor_ops)
    anchor = anchor_of(ops) or ops[-1]
    assert isinstance(anchor, cudnn.TensorOp)
    order = preferred_order(anchor) if anchor.output.rank >= 3 else (0, 1, 2)
    graph = EdgeGraph(dispatch, order, dispatch.whole and not any(isinstance(op, cudnn.AttentionOp) for op in ops))
    residual = _residual_after(anchor)
    for op in (op for op in ops if op is not residual):
        if isinstance(op, cudnn.ProductOp | cudnn.ConvGradientOp):
            _product(graph, op, residual if op is anchor else None)
        elif isinstance(op, cudnn.GroupedMatmulOp):
            _grouped_matmul(graph, op)
        elif isinstance(op, cudnn.PoolOp):
            _pool(graph, op)
        elif isinstance(op, cudnn.AttentionOp):
            lower_attention(graph, op, target)
        elif isinstance(op, cudnn.NormalizationOp):
            _norm(graph, op)
        elif isinstance(op, cudnn.ReduceOp):
            graph.reduce(op.mode, graph.read(op.operands[0]), graph.write(op.result))
        else:
            lower_pointwise(graph, op)
    errata = tuple(
        (
            *(".".join(map(str, version)) for version in versions),
            f"{erratum.fault} ({erratum.source})",
            *(erratum.engines(op, target) if erratum.engines else ()),
        )
        for op in ops
        for erratum in errata_for(op, target)
        for versions in erratum.versions
    )
    exact = any(
        isinstance(op, cudnn.ProductOp | cudnn.ConvGradientOp) and op.inputs[0].dtype == F32 and not op.tf32
        for op in ops
    )
    block, operands = graph.descriptors()
    settings = {"exact_f32": exact, "errata": errata, "knobs": dispatch.knobs}
    return Lowered(
        backend.GraphOp.make((), (), [block], buffers=len(operands) + len(dispatch.results), **settings), operands
    )


def _residual_after(op: cudnn.TensorOp) -> cudnn.PointwiseOp | None:
    """cuDNN has precompiled kernels for a convolution plus a residual plus a bias, but only in that order."""
    user = op.result.get_user_of_unique_use()
    if isinstance(op, cudnn.ConvOp) and op.port("bias") and isinstance(user, cudnn.PointwiseOp) and user.mode == "add":
        return user if all(tensor.shape == op.output.shape for tensor in user.inputs) else None
    return None


def _product(graph: EdgeGraph, op: cudnn.ProductOp | cudnn.ConvGradientOp, residual: cudnn.PointwiseOp | None) -> None:
    is_shared = graph.dispatch.whole and op.operands[0] is not op.operands[1]  # cuDNN knows a gated pair by that
    left, right = map(graph.read if is_shared else graph.fresh, op.operands[:2])
    bias = op.port("bias")
    out = graph.virtual(op.output.shape) if bias else graph.write(op.result)
    if isinstance(op, cudnn.WindowOp):
        _convolution(graph, op, left, right, out)
    else:
        graph.matmul(left, right, out)
    if residual:
        other = graph.read(next(v for v in residual.operands if v is not op.result))
        out = graph.pointwise("add", out, other, out=graph.virtual(out.shape))
    if bias:
        graph.pointwise("add", out, graph.read(bias), out=graph.write((residual or op).result))


def _convolution(graph: EdgeGraph, op: cudnn.WindowOp, *edges: Edge) -> None:
    kind = next(kind for own, kind in _CONVOLUTIONS.items() if isinstance(op, own))
    settings = {"comp_type": computed_in(op.inputs[0].dtype), "conv_mode": "CROSS_CORRELATION"}
    window = {
        "pre_paddings": op.pad_low,
        "post_paddings": op.pad_high,
        "dilations": op.dilation,
        "filter_strides": op.stride,
    }
    described = Settings(backend.ConvolutionOp, {**settings, "spatial_dims": len(op.stride), **window})
    graph.add(kind, alpha=1.0, beta=0.0, **dict(zip(kind.ports, (described, *edges), strict=True)))


def _grouped_matmul(graph: EdgeGraph, op: cudnn.GroupedMatmulOp) -> None:
    kind, mode = backend.GroupedMatmulOperationOp, ("NONE", "GATHER", "SCATTER")[len(op.given_ports)]
    operands = dict(zip((*kind.ports[:3], *kind.optional_ports), map(graph.read, op.operands), strict=False))
    settings = {
        "mode": mode,
        "math_prec": computed_in(op.inputs[0].dtype),
        "top_k": op.top_k if mode == "SCATTER" else None,
    }
    graph.add(kind, output_desc=graph.write(op.result), **operands, **settings)


def _pool(graph: EdgeGraph, op: cudnn.PoolOp) -> None:
    op.require(op.output.dtype != BF16, "run gate before lowering to cuDNN")
    settings = {
        "mode": _POOL_MODES[op.mode],
        "comp_type": "FLOAT",
        "nan_propagation": "PROPAGATE_NAN",
        "padding_mode": "NEG_INF_PAD" if op.mode == "max" else "ZERO_PAD",
        "spatial_dims": len(op.window),
        "window_dims": op.window,
        "pre_paddings": op.pad_low,
        "post_paddings": op.pad_high,
        "strides": op.stride,
    }
    edges = {"xdesc": graph.read(op.operands[0]), "ydesc": graph.write(op.result)}
    graph.add(backend.ResampleOperationOp, desc=Settings(backend.ResampleOp, settings), alpha=1.0, beta=0.0, **edges)


def _norm(graph: EdgeGraph, op: cudnn.NormalizationOp) -> None:
    edges = {_NORM_OPERANDS.get(name, f"{name}_desc"): graph.read(value) for name, value in op.named_operands.items()}
    edges |= {_NORM_RESULTS.get(name, f"{name}_desc"): graph.write(value) for name, value in op.named_results.items()}
    if isinstance(op, cudnn.NormalizeOp):
        graph.add(
            backend.NormOperationOp, mode=NORMS[op.kind], phase="TRAINING" if op.outputs else "INFERENCE", **edges
        )
    else:
        graph.add(backend.NormBackwardOperationOp, mode=NORMS[op.kind], **edges)
