"""What cudnnc is measured against: PyTorch's own ways to run the same code, and an expert's rewrites.

A rewrite takes a workload's arguments and sizes, does the set-up that their values do not change, and returns the call.
"""

from functools import partial
from importlib.util import find_spec

import torch
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention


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


def frontend_linear_gelu(x, w, b, **_):
    out = x.new_empty(1, len(x), len(w))
    return frontend(lambda g, x, w, b: g.gelu(g.bias(g.matmul(x, w), b)), out, x[None], w[None].mT, b[None, None])


def frontend_conv_residual(x, w, b, skip, **_):
    def describe(g, x, w, b, skip):
        return g.relu(g.bias(g.add(g.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1]), skip), b))

    return frontend(describe, torch.empty_like(skip), x, w, b.view(1, 1, 1, -1).permute(0, 3, 1, 2), skip)


def frontend_sdpa(q, k, v, ports=None, **options):
    ports = {"q": q, "k": k, "v": v, **(ports or {})}

    def describe(graph, *tensors):
        named = dict(zip(ports, tensors, strict=True))
        return graph.sdpa(**named, generate_stats=False, attn_scale=q.shape[3] ** -0.5, **options)[0]

    batch, heads, queries, _ = q.shape
    return frontend(describe, q.new_empty(batch, queries, heads, v.shape[3]).transpose(1, 2), *ports.values())


def frontend_padded(q, k, v, lengths):
    """It is given the lengths for nothing, where the other contenders read a mask or a position."""
    keys = lengths.int().expand(len(q)).contiguous().view(-1, 1, 1, 1)
    ports = {"seq_len_q": torch.full_like(keys, q.shape[2]), "seq_len_kv": keys}
    return frontend_sdpa(q, k, v, ports, use_padding_mask=True)


def frontend_encoder(q, k, v, mask=None, **_):
    return frontend_sdpa(q, k, v) if mask is None else frontend_padded(q, k, v, mask.sum(1))


def frontend_sinks(q, k, v, sinks, length, window, **_):
    band = {"sliding_window_length": window} if window < length else {}
    return frontend_sdpa(q, k, v, {"sink_token": sinks.float().view(1, -1, 1, 1)}, use_causal_mask=True, **band)


tuned = partial(torch.compile, dynamic=False, mode="max-autotune-no-cudagraphs")


def blocks_of(visible, q, k, create=create_block_mask):
    return create(lambda b, h, i, j: visible(i, j), None, None, q.shape[2], k.shape[2], device=q.device)


def flex(q, k, v, visible=None, then=None, **options):
    """`visible(i, j)` masks the scores, and `then(out, lse)` finishes the result."""
    if visible:  # uncompiled, it holds several integers for each score
        create = torch.compile(create_block_mask) if q.shape[2] * k.shape[2] > 2**28 else create_block_mask
        options["block_mask"] = blocks_of(visible, q, k, create)

    def attend(q, k, v):
        out, aux = flex_attention(q, k, v, enable_gqa=True, return_aux=AuxRequest(lse=True), **options)
        return then(out, aux.lse) if then else out

    return partial(tuned(attend), q, k, v)


def flex_softcap(q, k, v, scale, cap, **_):
    return flex(q, k, v, lambda i, j: j <= i, scale=scale, score_mod=lambda s, *_: torch.tanh(s / cap) * cap)


def flex_sinks(q, k, v, sinks, window, **_):
    def rescale(out, lse):
        return (out * (lse - sinks[:, None]).sigmoid()[..., None]).to(out.dtype)

    return flex(q, k, v, lambda i, j: (j <= i) & (i - j < window), rescale)


def flex_pair_bias(q, k, v, pair, padding, gate, **_):
    def biased(s, b, h, i, j):
        return s + pair[0, h, i, j] + padding[b, 0, 0, j]

    return flex(q, k, v, then=lambda out, _: out * gate.sigmoid(), score_mod=biased)


def flex_documents(q, k, v, document, **_):
    def attend(q, k, v, document):
        blocks = blocks_of(lambda i, j: (document[i] == document[j]) & (j <= i), q, k)
        return flex_attention(q, k, v, block_mask=blocks)

    return partial(tuned(attend), q, k, v, document)


def flex_decode(q, k, v, tokens, keys, **_):
    return flex(q, k, v, (lambda i, j: j <= i + (keys - tokens)) if tokens > 1 else None)


def flex_static_cache(q, k, v, position, **_):
    def attend(q, k, v, position):
        return flex_attention(q, k, v, block_mask=blocks_of(lambda i, j: j <= position[i], q, k), enable_gqa=True)

    return partial(tuned(attend), q, k, v, position)


COMPILERS = {
    "eager": lambda function: function,
    "inductor": partial(torch.compile, dynamic=False),
    "autotune": tuned,
}
REWRITES = {
    "flex": {
        "attn_softcap": flex_softcap,
        "attn_sinks": flex_sinks,
        "attn_pair_bias": flex_pair_bias,
        "attn_documents": flex_documents,
        "attn_decode": flex_decode,
        "attn_static_cache": flex_static_cache,
    },
    "frontend": {
        "linear_gelu": frontend_linear_gelu,
        "conv_residual": frontend_conv_residual,
        "attn_causal": lambda *qkv, **_: frontend_sdpa(*qkv, use_causal_mask=True),
        "attn_encoder": frontend_encoder,
        "attn_sinks": frontend_sinks,
        "attn_decode": lambda *qkv, tokens, **_: frontend_sdpa(*qkv, use_causal_mask_bottom_right=tokens > 1),
        "attn_static_cache": lambda q, k, v, position, **_: frontend_padded(q, k, v, position + 1),
    },
}
PEERS = [*COMPILERS, *REWRITES]


def peer_call(name, workload, function, args):
    """None where a peer has no rewrite of the workload, or is not installed."""
    if name in COMPILERS:
        return partial(COMPILERS[name](function), *args)
    if workload.kind not in REWRITES[name] or (name == "frontend" and not find_spec("cudnn")):
        return None
    return REWRITES[name][workload.kind](*args, **workload.build.keywords)
