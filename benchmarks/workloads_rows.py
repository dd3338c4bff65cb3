"""Wide rows, column reductions, and the norms of images."""

import torch
import torch.nn.functional as F
from workloads import rand, workload


def image(device, shape, channels_last):
    n, c, h, w = shape
    return rand(device, n, h, w, c).permute(0, 3, 1, 2) if channels_last else rand(device, n, c, h, w)


@workload("softmax_wide_few", rows=4, width=262144)
@workload("softmax_wide_odd", rows=777, width=100003)
@workload("softmax_wide_small", rows=48, width=32000)
@workload("softmax_wide", 1.9, rows=1024, width=131072)
def softmax_wide(device, rows, width):
    return (lambda x: (x / 0.7).softmax(-1)), (rand(device, rows, width),)


@workload("softmax_wide_spelled", rows=1024, width=131072)
def spelled_softmax(device, rows, width):
    def softmax(x):
        weights = (x - x.amax(-1, keepdim=True)).exp()
        return weights / weights.sum(-1, keepdim=True)

    return softmax, (rand(device, rows, width),)


@workload("log_softmax_vocabulary", rows=2048, width=151936)
def log_softmax(device, rows, width):
    return (lambda x: x.log_softmax(-1)), (rand(device, rows, width),)


@workload("layer_norm_odd", rows=8191, width=4099)
@workload("layer_norm_wide", rows=1024, width=65536)
def layer_norm(device, rows, width):
    inputs = rand(device, rows, width), rand(device, width), rand(device, width)
    return (lambda x, g, b: F.layer_norm(x, g.shape, g, b)), inputs


@workload("groupnorm_silu_planes_small", shape=(2, 320, 64, 64), channels_last=False)
@workload("groupnorm_silu_planes", shape=(4, 256, 256, 256), channels_last=False)
@workload("groupnorm_silu_odd", shape=(3, 320, 97, 131))
@workload("groupnorm_silu_small", shape=(2, 128, 32, 32))
@workload("groupnorm_silu", 2.0, shape=(4, 256, 256, 256))
def groupnorm_silu(device, shape, channels_last=True):
    inputs = image(device, shape, channels_last), rand(device, shape[1]), rand(device, shape[1])
    return (lambda x, g, b: F.silu(F.group_norm(x, 32, g, b))), inputs


@workload("groupnorm_silu_spelled", shape=(4, 256, 256, 256))
def spelled_groupnorm(device, shape):
    def normalise(x, skip, g, b):
        grouped = (x + skip).float().unflatten(1, (32, -1))
        centred = grouped - grouped.mean((2, 3, 4), keepdim=True)
        normal = centred * (centred.square().mean((2, 3, 4), keepdim=True) + 1e-5).rsqrt()
        return F.silu(normal.flatten(1, 2) * g[:, None, None] + b[:, None, None]).to(x.dtype)

    images = image(device, shape, True), image(device, shape, True)
    return normalise, (*images, rand(device, shape[1]), rand(device, shape[1]))


@workload("instance_norm_planes", shape=(16, 64, 128, 128), channels_last=False)
@workload("instance_norm", shape=(16, 64, 128, 128))
def instance_norm(device, shape, channels_last=True):
    inputs = image(device, shape, channels_last), rand(device, shape[1]), rand(device, shape[1])
    return (lambda x, g, b: F.instance_norm(x, weight=g, bias=b).relu()), inputs


@workload("batch_norm_planes_small", shape=(64, 512, 7, 7), channels_last=False)
@workload("batch_norm_planes", shape=(64, 256, 56, 56), channels_last=False)
@workload("batch_norm_small", shape=(32, 512, 7, 7))
@workload("batch_norm", shape=(64, 256, 56, 56))
def batch_norm(device, shape, channels_last=True):
    inputs = image(device, shape, channels_last), rand(device, shape[1]), rand(device, shape[1])
    return (lambda x, g, b: F.batch_norm(x, None, None, g, b, training=True).relu()), inputs


@workload("column_sums_odd", rows=9001, width=3001)
@workload("column_sums_small", rows=2048, width=768)
@workload("column_sums_narrow", rows=400000, width=128)
@workload("column_sums", rows=16384, width=4096)
def column_sums(device, rows, width):
    return (lambda x: x.sum(0)), (rand(device, rows, width),)


@workload("combine_experts_small", tokens=64)
@workload("combine_experts", tokens=8192)
def combine_experts(device, tokens):
    inputs = rand(device, 8 * tokens, 2048), torch.randperm(8 * tokens, device=device)
    return (lambda y, index: y[index].view(-1, 8, 2048).sum(1)), inputs


@workload("transpose_odd", rows=5001, width=3003)
@workload("transpose", rows=8192, width=8192)
def transpose(device, rows, width):
    return (lambda x: x.T.contiguous()), (rand(device, rows, width),)
