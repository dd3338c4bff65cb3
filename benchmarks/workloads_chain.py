"""MLPs that are narrow enough for their hidden tensor to stay on chip."""

import torch
import torch.nn.functional as F
from workloads import rand, weight, workload


@workload("narrow_mlp_odd", rows=70001, width=136, hidden=520)
@workload("narrow_mlp_small", rows=3136, width=64, hidden=256)
@workload("narrow_mlp", 3.0, rows=401408, width=96, hidden=384)
def narrow_mlp(device, rows, width, hidden):
    """The first-stage MLP of Swin-T at batch 128."""

    def f(x, gamma, beta, w1, b1, w2, b2):
        return x + F.linear(F.gelu(F.linear(F.layer_norm(x, (width,), gamma, beta), w1, b1)), w2, b2)

    layers = weight(device, hidden, width), rand(device, hidden), weight(device, width, hidden), rand(device, width)
    return f, (rand(device, rows, width), rand(device, width), rand(device, width), *layers)


@workload("narrow_mlp_gated", batch=48, length=2000, width=128, hidden=344)
def narrow_mlp_gated(device, batch, length, width, hidden):
    def f(x, gamma, gate, up, down):
        wide = x.float()
        y = (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * gamma
        return x + (F.silu(y @ gate) * (y @ up)) @ down

    matrices = (rand(device, k, n, scale=k**-0.5) for k, n in ((width, hidden), (width, hidden), (hidden, width)))
    return f, (rand(device, batch, length, width), rand(device, width), *matrices)
