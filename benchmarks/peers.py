"""What cudnnc is measured against: PyTorch's own ways to run the same code, and rewrites for cuDNN Frontend."""

from functools import partial
from importlib.util import find_spec

import torch


def frontend(describe, out, *inputs):
    """Builds `describe(graph, *tensors)` with Frontend's first heuristic choice."""
    import cudnn

    kind, handle = cudnn.data_type, cudnn.create_handle()
    graph = cudnn.pygraph(
        io_data_type=kind.BFLOAT16, intermediate_data_type=kind.FLOAT, compute_data_type=kind.FLOAT, handle=handle
    )
    tensors = [graph.tensor_like(tensor) for tensor in inputs]
    result = describe(graph, *tensors).set_output(True).set_dim(out.shape).set_stride(out.stride())
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    pack = dict(zip([*tensors, result], [*inputs, out], strict=True))
    workspace = torch.empty(max(graph.get_workspace_size(), 1), device="cuda", dtype=torch.uint8)

    def call():
        cudnn.set_stream(handle=handle, stream=torch.cuda.current_stream().cuda_stream)
        graph.execute(pack, workspace, handle=handle)
        return out

    return call


def frontend_linear_gelu(x, w, b):
    out = x.new_empty(1, len(x), len(w))
    return frontend(lambda g, x, w, b: g.gelu(g.bias(g.matmul(x, w), b)), out, x[None], w[None].mT, b[None, None])


def frontend_conv_residual(x, w, b, skip):
    def describe(g, x, w, b, skip):
        return g.relu(g.bias(g.add(g.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1]), skip), b))

    return frontend(describe, torch.empty_like(skip), x, w, b.view(1, 1, 1, -1).permute(0, 3, 1, 2), skip)


COMPILERS = {
    "eager": lambda function: function,
    "inductor": partial(torch.compile, dynamic=False),
    "autotune": partial(torch.compile, dynamic=False, mode="max-autotune-no-cudagraphs"),
}
REWRITES = {"linear_gelu": frontend_linear_gelu, "conv_residual": frontend_conv_residual}


def peer_calls(names, kind, function, args):
    calls = {name: partial(COMPILERS[name](function), *args) for name in names if name in COMPILERS}
    if "frontend" in names and kind in REWRITES and find_spec("cudnn"):
        calls["frontend"] = REWRITES[kind](*args)
    return calls
