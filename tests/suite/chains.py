"""Narrow products in a row. A GPU has about 8,500 rows in flight for each group of a block."""

import math

import torch
import torch.nn.functional as F

from .cases import BF16, F16, case, rand, randint, weight


def layers(rows, k, hidden, n, dtype=BF16):
    shapes = [(*rows, k), (hidden, k), (hidden,), (n, hidden), (n,)]
    return lambda: tuple((weight if place % 2 else rand)(*shape, dtype=dtype) for place, shape in enumerate(shapes))


def mlp(x, w1, b1, w2, b2, activation=F.gelu):
    return F.linear(activation(F.linear(x, w1, b1)), w2, b2)


def block(gamma, beta, x, *layers):
    return x + mlp(F.layer_norm(x, x.shape[-1:], gamma, beta), *layers)


def block_inputs(rows, width, hidden, dtype=BF16):
    return lambda: (rand(width, dtype=dtype), rand(width, dtype=dtype), *layers(rows, width, hidden, width, dtype)())


def gated(x, gamma, gate, up, down):
    wide = x.float()
    y = (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * gamma
    return x + (F.silu(y @ gate) * F.linear(y, up)) @ down


def gated_inputs():
    return rand(150, 128), rand(128), rand(128, 344, scale=0.1), weight(344, 128), rand(344, 128, scale=0.05)


def sum_then_block(x, skip, *layers):
    total = x + skip
    return total + mlp(F.rms_norm(total, total.shape[-1:], eps=1e-6), *layers, lambda h: h.relu().square())


def by_hand(x, *layers):
    return mlp((x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt(), *layers)


def with_poison():
    x, *rest = layers((70,), 40, 72, 24)()
    x[3, 39], x[69, 0] = math.nan, math.inf
    return x, *rest


def chained(name, function, inputs, **options):
    case(f"chain-{name}", function, inputs, "chain", prefer="chain", **options)


chained("block", block, block_inputs((3, 67), 96, 384))
chained("float16", block, block_inputs((130,), 72, 104, F16))
chained("gated", gated, gated_inputs)
chained("sum_first", sum_then_block, lambda: (rand(90, 64), *layers((90,), 64, 256, 64)()))
case("chain-odd_widths", mlp, layers((65,), 3, 77, 10), "loop loop chain", prefer="chain")  # the weights are padded
chained("norm_by_hand", by_hand, layers((2, 33), 64, 96, 64))
chained("widest", mlp, layers((1,), 256, 264, 256))
chained("columns_first", lambda x, a, b: (x @ a).relu() @ b, lambda: (rand(160, 77).T, rand(160, 24), rand(24, 200)))
chained("poison", lambda *given: mlp(*given, torch.tanh), with_poison)
chained(  # padding would be infinite on both sides
    "no_padding_leaks",
    lambda x, a, b: (x.reciprocal() @ a).reciprocal() @ b,
    lambda: tuple(rand(*shape).abs() + 1 for shape in ((33, 40), (40, 72), (72, 8))),
)
chained(
    "side_inputs",
    lambda ids, table, mask, a, b: (y := ((table[ids].softmax(-1) @ a) * mask) @ b, y.float().exp().T.contiguous()),
    lambda: (randint(9, 100), rand(9, 48), rand(100, 80), rand(48, 80), rand(80, 56, scale=0.1)),
)
for family, chunk, groups, stages in [
    ("", 32, 4, 2),
    ("", 64, 3, 3),
    ("", 96, 2, 2),
    ("", 128, 1, 2),
    ("sm120", 32, 2, 2),
]:
    case(  # several rounds for each block, of which the last leaves some groups idle
        f"tile-chain-{family or 'own'}-{chunk}-{groups}-{stages}",
        block,
        block_inputs((132 * 64 * groups + 9001,), 32, 264),
        "chain",
        prefer="chain",
        knobs={"chain": {"chunk": chunk, "groups": groups, "stages": stages}},
        **({"family": family} if family else {}),
    )
case("tile-chain-sm120-gated", gated, gated_inputs, "chain", prefer="chain", family="sm120")

case(  # the epilogue cannot have the norm's outcome
    "chain-norm_is_residual",
    lambda x, *layers: (y := F.layer_norm(x, (64,))) + mlp(y, *layers),
    layers((64,), 64, 64, 64),
    "loop chain",
    prefer="chain",
)
case(
    "chain-norm_of_columns",
    lambda x, *layers: mlp(x.softmax(0), *layers),
    layers((64,), 64, 64, 64),
    "loop chain",
    prefer="chain",
)
case(
    "unchained-hidden_returned",
    lambda x, w1, b1, w2, b2: (h := F.linear(x, w1, b1).relu(), F.linear(h, w2, b2)),
    layers((64,), 64, 64, 64),
    "gemm gemm",
    prefer="chain",
)
case(
    "unchained-hidden_transposed",
    lambda *given: mlp(*given, lambda h: h.relu().T),
    layers((64,), 64, 64, 64),
    "gemm gemm",
    prefer="chain",
)
