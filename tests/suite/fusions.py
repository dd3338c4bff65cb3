"""What fuses around a matmul. Each case runs on sm90's main loop, and on sm120's."""

import torch
import torch.nn.functional as F

from .cases import F16, F32, case, rand, randint, weight


def fusion(name, function, inputs, engines="gemm", **knobs):
    """Knobs are for sm90."""
    case(
        f"fused-{name}",
        function,
        inputs,
        engines,
        **({"knobs": {"gemm": knobs}, "family": "sm90"} if knobs else {}),
    )
    if not knobs:
        case(f"fused-{name}-sm120", function, inputs, engines, family="sm120")


def gated(m, n, k, **kind):
    return lambda: (rand(m, k, **kind), weight(n, k, **kind), weight(n, k, **kind))


def swiglu(x, gate, up):
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def packed_geglu(x, w, b):
    gate, up = F.linear(x, w, b).chunk(2, -1)
    return up * F.gelu(gate)


def interleaved_glu(x, w, b):
    y = x @ w + b
    gate, up = y[..., ::2].clamp(max=7), y[..., 1::2].clamp(-7, 7)
    return (up + 1) * gate * torch.sigmoid(1.702 * gate)


def swiglu_gradient(dy, down, gate, up):
    dh, sigmoid = dy @ down, gate.sigmoid()
    return dh * up * sigmoid * (1 + gate * (1 - sigmoid)), dh * F.silu(gate)


fusion("swiglu", swiglu, gated(700, 328, 200))
fusion("swiglu-odd", swiglu, gated(131, 77, 72, dtype=F16))
fusion("swiglu-few-rows", swiglu, gated(5, 520, 1096))
fusion("swiglu-columns-contiguous", lambda x, g, u: swiglu(x, g.T, u.T), lambda: (rand(200, 72), *rand(2, 72, 136)))
fusion(
    "swiglu-mixed-layouts", lambda x, g, u: swiglu(x, g, u.T), lambda: (rand(90, 64), *weight(2, 64, 64)), "gemm gemm"
)
fusion("swiglu-saved", lambda x, g, u: (a := x @ g.T, b := x @ u.T, F.relu(a).square() * b), gated(300, 136, 72))
fusion(
    "three-products", lambda x, w: (x @ w[0]).tanh() * (x @ w[1]) + x @ w[2], lambda: (rand(300, 72), rand(3, 72, 200))
)
fusion("packed", packed_geglu, lambda: (rand(3, 90, 72), weight(2 * 136, 72), rand(2 * 136)))
fusion(
    "packed-by-view",
    lambda x, w: (y := F.linear(x, w).view(200, 2, 80))[:, 0] * y[:, 1].sigmoid(),
    lambda: (rand(200, 72), weight(160, 72)),
)
fusion("interleaved", interleaved_glu, lambda: (rand(300, 72), rand(72, 2 * 168, scale=0.2), rand(2 * 168)))
fusion("interleaved-rows", interleaved_glu, lambda: (rand(300, 72), weight(2 * 168, 72).T, rand(2 * 168)))
fusion("swiglu-gradient", swiglu_gradient, lambda: (rand(200, 72), rand(72, 136), rand(200, 136), rand(200, 136)))
for knobs in ({"cluster_m": 2}, {"cluster_n": 2}, {"pingpong": 1, "tile_n": 96}):
    tile = {"tile_m": 128, "tile_n": 128, "pingpong": 0, "cluster_m": 1} | knobs
    fusion(f"swiglu-{next(iter(knobs))}", swiglu, gated(2200, 1400, 328), **tile)


def qkv(x, q, k, v, b):
    return F.linear(x, q, b) * 0.125, F.linear(x, k).float(), F.linear(x, v).relu()


for rows in (3, 1500):
    fusion(f"qkv-{rows}", qkv, lambda m=rows: (rand(m, 1096), *(weight(n, 1096) for n in (1024, 200, 77)), rand(1024)))
fusion("dependent-products", lambda x, w, v: (y := x @ w, x @ v + y.flip(0)), gated(64, 64, 64), "gemm gemm")

for m, n, k in [(1, 1000, 4104), (16, 4100, 1024), (31, 200, 2000), (100, 136, 8200)]:
    fusion(
        f"few-rows-{m}",
        lambda x, w, b: F.linear(x, w, b).relu(),
        lambda s=(m, n, k): (rand(s[0], s[2]), weight(*s[1:]), rand(s[1])),
    )
for tile_m, rows, splits in [(64, 16, 1), (64, 32, 3), (64, 0, 8), (128, 0, 4), (128, 48, 2)]:
    fusion(
        f"split-{tile_m}-{rows}-{splits}",
        lambda a, b, c: (y := torch.baddbmm(c, a, b), y.abs().max()),
        lambda: (rand(2, 150, 300), rand(2, 300, 200), rand(200)),
        "loop gemm loop",
        **{"tile_m": tile_m, "tile_n": 64, "pingpong": int(tile_m == 64), "rows": rows, "splits": splits},
    )


def scores(m, n, k=72):
    """Small whole numbers, whose sums are exact and often tie."""
    return lambda: tuple(randint(3, rows, k, low=-2).bfloat16() for rows in (m, n))


def kmeans(x, centres):
    return (centres.float().square().sum(-1) - 2 * (x @ centres.T).float()).argmin(-1)


def maxsim(query, docs):
    return torch.einsum("qd,ntd->nqt", query, docs).amax(-1).float().sum(-1)


def with_specials(x, w, bias):
    return (y := (x @ w.T).float() * -1 + bias).argmax(-1), y.argmin(-1), y.amax(-1), y.logsumexp(-1)


def specials():
    """Rows of NaN, of infinities and of zeros with both signs."""
    (x, w), bias = scores(4500, 200)(), torch.zeros(4500, 200)
    x[:8], bias[1, [150, 77]], bias[2], bias[3, [199, 9]], bias[4, :130], bias[5, 1::2] = (
        0,
        torch.nan,
        -torch.inf,
        torch.inf,
        -torch.inf,
        -0.0,
    )
    return x, w, bias


fusion("kmeans", kmeans, scores(17000, 333), "loop gemm")
fusion("kmeans-in-parts", kmeans, scores(300, 20001), "loop gemm loop")
fusion("maxsim", maxsim, lambda: (weight(300, 128), rand(50, 328, 128)), "gemm loop")
fusion("specials", with_specials, specials)
fusion("best-with-index", lambda x, w: tuple((x @ w.T).max(1)), scores(17000, 200, 200))
fusion(
    "logsumexp",
    lambda x, w: F.linear(x, w).float().logsumexp(-1),
    lambda: (rand(300, 136), rand(20001, 136)),
    "gemm loop",
)
fusion(
    "row-norms",
    lambda x, w: F.linear(x, w).float().square().mean(-1).sqrt(),
    lambda: (rand(9, 2000, 328), weight(250, 328)),
)
fusion(
    "column-sums",
    lambda x, w, b: F.linear(x, w, b).relu().sum((0, 1), dtype=F32),
    lambda: (rand(7, 3000, 72), weight(300, 72), rand(300)),
    "gemm loop",
)
fusion("column-argmax", lambda x, w: (x @ w.T).argmax(0), scores(200, 17000))
fusion("counts", lambda x, w: (x @ w.T > 0).sum(1), scores(17000, 200))
fusion(
    "squared-error",
    lambda x, w, y: (x @ w.T - y).float().square().sum(),
    lambda: (*scores(17000, 200)(), rand(17000, 200)),
    "gemm loop",
)
fusion("stored-and-reduced", lambda x, w: (y := x @ w.T, y.amin(1)), scores(17000, 200))
fusion("kmeans-256-rows", kmeans, scores(40000, 700, 128), "loop gemm", tile_m=256, tile_n=128, cluster_m=1)
fusion("kmeans-cluster", kmeans, scores(40000, 700, 128), "loop gemm", tile_m=128, tile_n=64, cluster_m=2)

fusion(
    "gathered-rows",
    lambda t, i, w: F.linear(t[i], w),
    lambda: (rand(50, 200), randint(50, 700, low=-50), weight(136, 200)),
)
fusion(
    "prologue",
    lambda x, s, w: F.linear((x * s).relu().bfloat16(), w),
    lambda: (rand(16500, 200, dtype=F32), rand(200), weight(72, 200)),
)


def ends_of(*counts):
    return torch.tensor(counts).cumsum(0, dtype=torch.int32)


def grouped(x, w, ends):
    """PyTorch has no float64 form."""
    if x.dtype == torch.float64:
        return torch.cat([rows @ own for rows, own in zip(x.tensor_split(ends[:-1].tolist()), w, strict=True)])
    return torch._grouped_mm(x, w, ends)


def experts(x, order, gate_up, down, ends, share):
    gate, up = grouped(x[order // 2], gate_up.mT, ends).chunk(2, -1)
    return grouped(F.silu(gate) * up, down.mT, ends) * share[order, None]


def expert_inputs(*counts):
    rows, count = sum(counts), len(counts)
    weights = rand(count, 2 * 136, 200, scale=0.07), rand(count, 200, 136, scale=0.1)
    return lambda: (rand(rows // 2, 200), torch.randperm(rows), *weights, ends_of(*counts), rand(rows))


fusion("experts", experts, expert_inputs(0, 300, 1, 0, 0, 128, 17, 1100, 0), "gemm gemm")
fusion("experts-few-rows", experts, expert_inputs(*[0, 1, 2, 0, 0, 0, 1] * 10), "gemm gemm")
fusion(
    "experts-interleaved",
    lambda x, w, ends: (y := grouped(x, w, ends))[:, ::2].sigmoid() * y[:, 1::2],
    lambda: (rand(500, 72), rand(4, 72, 2 * 88), ends_of(100, 0, 333, 67)),
)


def rotated_halves(q, cos, sin):
    first, second = q.chunk(2, -1)
    return q * cos + torch.cat([-second, first], -1) * sin


def half_tables(q, cos, sin):
    (a, b), (cos, sin) = q.chunk(2, -1), (table.chunk(2, -1)[0] for table in (cos, sin))
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def rotated_neighbours(q, cos, sin):
    return q * cos + torch.stack([-q[..., 1::2], q[..., ::2]], -1).flatten(-2) * sin


def rotary(rotate):
    def project(x, q, k, v, b, cos, sin):
        heads = [F.linear(x, *w).unflatten(-1, (-1, cos.shape[-1])).transpose(1, 2) for w in ((q, b), (k,), (v,))]
        return rotate(heads[0], cos, sin), rotate(heads[1], cos, sin), heads[2]

    return project


for rotate, width, tokens in [(rotated_halves, 128, 150), (half_tables, 64, 3), (rotated_neighbours, 40, 150)]:
    fusion(
        rotate.__name__,
        rotary(rotate),
        lambda d=width, s=tokens: (
            rand(2, s, 72),
            *(weight(h * d, 72) for h in (5, 2, 2)),
            rand(5 * d),
            *rand(2, s, d),
        ),
    )


def by_hand(h, gain):
    wide = h.float()
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(h.dtype)


def norm_between(norm):
    def layer(x, out, residual, gain, gate, up):
        h = residual + F.linear(x, out)
        return h, swiglu(norm(h, gain), gate, up)

    return layer


def norm_inputs(rows, width, **kind):
    shapes = (rows, 64), (width, 64), (rows, width), (width,), (64, width), (64, width)
    return lambda: tuple(rand(*shape, scale=0.3, **kind) for shape in shapes)


fusion("norm", norm_between(lambda h, gain: F.rms_norm(h, gain.shape, gain, 1e-6)), norm_inputs(5000, 712), "gemm gemm")
fusion("norm-by-hand", norm_between(by_hand), norm_inputs(16000, 200), "gemm gemm")
fusion("norm-float16", norm_between(by_hand), norm_inputs(16000, 200, dtype=F16), "gemm loop gemm")


def packed_rotary(x, w, cos, sin):
    q, k, v = (part.unflatten(-1, (-1, 32)) for part in F.linear(x, w).split([128, 64, 64], -1))
    return rotated_halves(q, cos, sin), rotated_halves(k, cos, sin), v * 2


def interleaved_and_another(x, w, v):
    return F.silu((y := x @ w)[:, ::2]) * y[:, 1::2] * F.linear(x, v)


fusion("packed-rotary", packed_rotary, lambda: (rand(150, 72), weight(256, 72), *rand(2, 150, 1, 32)))
fusion("shared-weights", lambda a, b, x: F.silu(a @ x) * (b @ x), lambda: (*weight(2, 200, 72), rand(72, 136)))
case("interleaved_and_another", interleaved_and_another, lambda: (rand(90, 72), rand(72, 80), weight(40, 72)))
case(
    "square_among_siblings",
    lambda x, w, v: (F.linear(x, w), x @ x, x @ v),
    lambda: (rand(1, 32, 64)[..., ::2], weight(96, 32), weight(2, 32).mT),
)
