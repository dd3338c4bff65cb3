"""What fuses around a matmul. Each goal comes with a small size, an odd one, and another spelling."""

from functools import partial

import torch
import torch.nn.functional as F
from workloads import gemm, rand, weight, workload

workload("gemm_skinny", 1.1, m=16, n=14336, k=4096)(gemm)
workload("gemm_skinny_small", m=1, n=1024, k=2048)(gemm)
workload("gemm_skinny_odd", m=23, n=5003, k=3000)(gemm)


@workload("gemm_skinny_spelled")
def matmul_by_columns(device):
    return (lambda x, w: torch.einsum("bsk,kn->bsn", x, w)), (rand(device, 4, 2, 11008), rand(device, 11008, 4096))


@workload("swiglu_odd", m=3001, n=2824, k=1000)
@workload("swiglu_small", m=8, n=3072, k=1024)
@workload("swiglu_wide", 1.05, m=8192, n=14336, k=4096)
@workload("swiglu_narrow", 1.25, m=16384, n=3072, k=1024)
def swiglu(device, m, n, k):
    def f(x, gate, up):
        return F.silu(F.linear(x, gate)) * F.linear(x, up)

    return f, (rand(device, m, k), weight(device, n, k), weight(device, n, k))


@workload("swiglu_spelled")
def packed_geglu(device):
    def f(x, w, b):
        up, gate = F.linear(x, w, b).chunk(2, -1)
        return up * F.gelu(gate)

    return f, (rand(device, 2, 4096, 640), weight(device, 5120, 640), rand(device, 5120))


@workload("qkv_decode", tokens=4)
@workload("qkv_prefill", tokens=2048)
def qkv(device, tokens):
    def f(x, *weights):
        return [F.linear(x, w) for w in weights]

    return f, (rand(device, tokens, 2048), *(weight(device, n, 2048) for n in (2048, 512, 512)))


@workload("maxsim_odd", queries=333, pages=777, tokens=1030)
@workload("maxsim_small", queries=32, pages=100, tokens=180)
@workload("maxsim", 2.5, queries=1024, pages=1000, tokens=1024)
def maxsim(device, queries, pages, tokens):
    """Late-interaction retrieval: one query against many pages."""

    def f(query, docs):
        return torch.einsum("qd,ntd->nqt", query, docs).amax(-1).float().sum(-1)

    return f, (weight(device, queries, 128), rand(device, pages, tokens, 128))


@workload("maxsim_spelled")
def maxsim_by_columns(device):
    def f(query, docs):
        return (docs @ query.T).max(1).values.sum(1, dtype=torch.float32)

    return f, (weight(device, 512, 128), rand(device, 1000, 512, 128))


@workload("kmeans_odd", points=100003, count=1001, width=200)
@workload("kmeans_small", points=2000, count=256, width=64)
@workload("kmeans_assign", 2.5, points=262144, count=4096, width=128)
def kmeans(device, points, count, width):
    def f(x, centres):
        return (centres.float().square().sum(-1) - 2 * (x @ centres.T).float()).argmin(-1)

    return f, (rand(device, points, width), rand(device, count, width))


@workload("kmeans_spelled")
def nearest_by_columns(device):
    def f(x, centres):
        return ((centres @ x.T).float() - 0.5 * (centres.float() ** 2).sum(1, keepdim=True)).max(0)

    return f, (rand(device, 65536, 128), rand(device, 2048, 128))


def route(x, router, top_k):
    share, expert = F.linear(x, router).float().softmax(-1).topk(top_k)
    share = (share / share.sum(-1, keepdim=True)).to(x.dtype)
    by_expert, order = expert.flatten().sort()
    ends = torch.histc(by_expert.float(), len(router), 0, len(router) - 1).cumsum(0, dtype=torch.int32)
    return share, order, ends


@workload("moe_odd", tokens=1001, experts=60, top_k=4, width=2048, hidden=1408)
@workload("moe_small", tokens=64, experts=8, top_k=2, width=512, hidden=1024)
@workload("moe_decode", 1.4, tokens=8)
@workload("moe_prefill", 1.3, tokens=8192)
def moe(device, tokens, experts=128, top_k=8, width=2048, hidden=768):
    """By default, one expert layer of Qwen3-30B-A3B."""

    def f(x, router, gate_up, down):
        share, order, ends = route(x, router, top_k)
        gate, up = torch._grouped_mm(x[order // top_k], gate_up.mT, ends).chunk(2, -1)
        y = torch._grouped_mm(F.silu(gate) * up, down.mT, ends) * share.flatten()[order, None]
        return y[order.argsort()].view(-1, top_k, width).sum(1)

    shapes = (experts, width), (experts, 2 * hidden, width), (experts, width, hidden)
    return f, (rand(device, tokens, width), *(weight(device, *shape) for shape in shapes))


@workload("moe_spelled")
def interleaved_moe(device):
    """Weights as gpt-oss stores them."""

    def f(x, router, gate_up, down):
        share, order, ends = route(x, router, 4)
        both = torch._grouped_mm(x.index_select(0, order // 4), gate_up, ends)
        gate, up = both[:, ::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        y = torch._grouped_mm((up + 1) * gate * torch.sigmoid(1.702 * gate), down, ends)
        inverse = torch.empty_like(order).index_put((order,), torch.arange(len(order), device=x.device))
        return (y[inverse].view(-1, 4, 2880) * share[..., None]).sum(1)

    weights = (rand(device, 32, 2880, n, scale=0.02) for n in (5760, 2880))
    return f, (rand(device, 2048, 2880), weight(device, 32, 2880), *weights)


@workload("qkv_rotary")
def qkv_rotary(device):
    def f(x, cos, sin, *weights):
        q, k, v = (F.linear(x, w).unflatten(-1, (-1, 128)).transpose(1, 2) for w in weights)
        return *(h * cos + torch.cat([-h[..., 64:], h[..., :64]], -1) * sin for h in (q, k)), v

    tables, weights = rand(device, 2, 2048, 128), (weight(device, n, 2048) for n in (4096, 1024, 1024))
    return f, (rand(device, 2, 2048, 2048), *tables, *weights)


@workload("norm_between")
def norm_between(device):
    def f(x, out, residual, gain, up):
        h = residual + F.linear(x, out)
        return h, F.linear(F.rms_norm(h, gain.shape, gain, 1e-6), up)

    r, w = partial(rand, device), partial(weight, device)
    return f, (r(8192, 1024), w(1024, 1024), r(8192, 1024), r(1024), w(2048, 1024))
