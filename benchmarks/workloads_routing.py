"""Routing tokens to experts, and sorts and scans in general."""

import torch
from workloads import rand, workload


@workload("route_odd", tokens=3001, experts=60, k=4)
@workload("route_small", tokens=200, experts=128, k=8)
@workload("route_prefill", tokens=8192, experts=128, k=8)
@workload("route_decode", tokens=8, experts=128, k=8)
def route(device, tokens, experts, k):
    """What an expert layer does between its router's product and its experts'."""

    def f(logits):
        share, expert = logits.float().softmax(-1).topk(k)
        share = (share / share.sum(-1, keepdim=True)).to(logits.dtype)
        by_expert, order = expert.flatten().sort()
        ends = torch.histc(by_expert.float(), experts, 0, experts - 1).cumsum(0, dtype=torch.int32)
        return share, order, ends, order.argsort()

    return f, (distinct(device, tokens, experts).bfloat16() / 32,)


@workload("route_softmax_last")
def route_softmax_last(device):
    """As GPT-OSS spells it."""

    def f(logits):
        top, expert = logits.topk(4)
        order = expert.flatten().argsort()
        return top.softmax(-1), order, torch.histc(expert.float(), 32, 0, 31).cumsum(0, dtype=torch.int32)

    return f, (distinct(device, 4096, 32).bfloat16() / 8,)


def distinct(device, rows, length):
    """PyTorch's top-k breaks ties as it likes, so its indices could not be compared."""
    return torch.rand(rows, length, device=device).argsort(-1).float()


@workload("topk_vocabulary_batch", rows=64, length=151936, k=50)
@workload("topk_vocabulary", rows=1, length=151936, k=50)
def topk(device, rows, length, k):
    return (lambda x: tuple(x.topk(k))), (distinct(device, rows, length),)


@workload("sort_long", rows=1, length=1 << 22)
@workload("sort_vocabulary", rows=8, length=151936)
@workload("sort_rows", rows=1024, length=3000)
@workload("sort_short_rows", rows=32768, length=100)
def sort(device, rows, length):
    return (lambda x: tuple(x.sort(stable=True))), (torch.randn(rows, length, device=device),)


@workload("cumsum_long", shape=(1 << 24,), axis=0)
@workload("cumsum_columns", shape=(4096, 4096), axis=0)
@workload("cumsum_rows", shape=(4096, 4096), axis=1)
def cumsum(device, shape, axis):
    return (lambda x: x.cumsum(axis)), (rand(device, *shape).float(),)
