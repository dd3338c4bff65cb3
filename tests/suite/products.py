import torch
import torch.nn.functional as F

from .cases import BF16, F16, F32, F64, case, rand, randint, weight


def linear(m, n, k, dtype=BF16):
    return lambda: (rand(m, k, dtype=dtype), weight(n, k, dtype=dtype), rand(n, dtype=dtype))


def linear_gelu(x, w, b):
    return F.gelu(F.linear(x, w, b))


for engine in ("gemm", "cudnn", "matmul"):
    for dtype in (BF16, F16):
        case(f"linear_gelu-{engine}-{str(dtype)[6:]}", linear_gelu, linear(200, 136, 72, dtype), engine, prefer=engine)
    for m, n, k in [(1, 64, 64), (65, 1, 40), (129, 7, 64), (47, 64, 7), (3, 50257, 16), (5, 24, 50257), (9, 9, 1)]:
        case(f"linear-{engine}-{m}x{n}x{k}", F.linear, linear(m, n, k), prefer=engine)
    for a_t in (False, True):
        for b_t in (False, True):
            case(
                f"bmm-{engine}-{'t' if a_t else 'n'}{'t' if b_t else 'n'}",
                torch.bmm,
                lambda a_t=a_t, b_t=b_t: (
                    rand(3, 88, 200).mT if a_t else rand(3, 200, 88),
                    rand(3, 152, 88).mT if b_t else rand(3, 88, 152),
                ),
                engine,
                prefer=engine,
            )
    case(
        f"shared_batch-{engine}",
        lambda a, b: torch.bmm(a.expand(5, -1, -1), b),
        lambda: (rand(1, 72, 64), rand(5, 64, 40)),
        prefer=engine,
    )
    case(
        f"residual-{engine}",
        lambda x, w, b, r: (F.linear(x, w, b) + r).relu(),
        lambda: (rand(3, 50, 64), weight(96, 64), rand(96), rand(3, 50, 96)),
        prefer=engine,
    )
    case(
        f"odd_rows-{engine}",
        lambda x, w: x[:, :64] @ w[:, :64].T,
        lambda: (rand(70, 65), weight(48, 65)),
        prefer=engine,
    )


def tile_case(family, number, **knobs):
    """Several waves of tiles, more K tiles than stages, and edges on every axis."""
    case(
        f"tile-{family}-{'-'.join(f'{name}={value}' for name, value in knobs.items())}",
        lambda a, b, c: torch.baddbmm(c, a, b),
        lambda: (
            *((rand(9, 600, 648).mT, rand(9, 600, 552)) if number % 2 else (rand(9, 648, 600), rand(9, 552, 600).mT)),
            rand(552),
        ),
        "gemm",
        family=family,
        knobs={"gemm": knobs},
    )


CLUSTERS = [{"cluster_m": m, "cluster_n": n} for m, n in [(1, 1), (2, 1), (1, 2)]]
TILES = [(128, 256, 0), (128, 192, 0), (128, 128, 0), (128, 96, 0), (128, 64, 0), (256, 128, 0)]
TILES += [(128, 192, 1), (128, 128, 1), (64, 256, 1), (64, 128, 1), (64, 64, 1), (64, 32, 1)]
for number, (m, n, pingpong) in enumerate(TILES):
    for turn, cluster in enumerate(CLUSTERS):
        tile_case("sm90", number + turn, tile_m=m, tile_n=n, pingpong=pingpong, **cluster)
for number, (m, n) in enumerate([(2, 2), (2, 2), (4, 1), (1, 4)]):
    tile_case("sm90", number, tile_m=128, tile_n=128 + 32 * number, pingpong=0, cluster_m=m, cluster_n=n)
for number, (m, n) in enumerate([(192, 192), (192, 144), (128, 48), (128, 112), (256, 176), (192, 96)]):
    tile_case("sm90", number, tile_m=m, tile_n=n, pingpong=0, **CLUSTERS[number % 3])
for number, family in enumerate(["sm90", "sm90", "sm100", "sm120"]):
    tile_case(family, number, tile_m=128, tile_n=128, swap=1, **({"pingpong": number} if number < 2 else {}))
for number, n in enumerate((64, 128, 192, 256)):
    for turn, cluster in enumerate([*CLUSTERS, CLUSTERS[1]]):
        tile_case("sm100", number + turn, tile_n=n, paired=int(turn == 3), **cluster)
# Those of 128 rows give each warp the part of the tile that it has on sm100.
for number, (m, n) in enumerate([(64, 64), (64, 128), (128, 64), (128, 128), (128, 192), (128, 256)]):
    for turn, k in enumerate((32, 64) if n < 256 else (32,)):
        tile_case("sm120", number + turn, tile_m=m, tile_n=n, tile_k=k)

for dtype in (F32, F64):
    case(f"linear_gelu-{str(dtype)[6:]}", linear_gelu, linear(130, 70, 300, dtype), "matmul")
case(
    "addmm_scaled",
    lambda c, a, b: torch.addmm(c, a, b, alpha=0.5, beta=0.5),
    lambda: (rand(64, 64), rand(64, 64), rand(64, 64)),
    "gemm",
)
case(
    "addmm_ignores_nan",
    lambda c, a, b: torch.addmm(c * torch.nan, a, b, beta=0),
    lambda: (rand(8, 8), rand(8, 8), rand(8, 8)),
    "gemm",
)
case("bias_along_rows", lambda a, b, c: a @ b + c[:, None], lambda: (rand(64, 64), rand(64, 64), rand(64)), "gemm")
case(
    "rounded_then_biased",
    lambda a, b, c: (a @ b).to(BF16) + c,
    lambda: (rand(40, 50, dtype=F32), rand(50, 30, dtype=F32), rand(30, dtype=F32)),
    "matmul",
)
case(
    "two_results", lambda x, w, b: (y := F.linear(x, w, b), F.silu(y).float(), y > 0.25e9), linear(150, 192, 64), "gemm"
)
case("transposed_result", lambda x, w, b: F.linear(x, w, b).T.contiguous(), linear(150, 72, 64), "gemm")
case(
    "swiglu",
    lambda x, g, u: F.silu(F.linear(x, g)) * F.linear(x, u),
    lambda: (rand(100, 64), weight(128, 64), weight(128, 64)),
    "gemm",
)
case(
    "chained",
    lambda x, w, v: F.linear(F.linear(x, w).relu(), v),
    lambda: (rand(100, 64), weight(50, 64), weight(24, 50)),
)
case("gram", lambda x: x @ x.T, lambda: (rand(100, 64),), "gemm")
case(
    "split_heads", lambda x, w, b: F.linear(x, w, b).view(4, 25, 3, 32).transpose(1, 2) * 2, linear(100, 96, 64), "gemm"
)
case("four_axes", lambda a, b: a @ b, lambda: (rand(2, 3, 20, 16), rand(2, 1, 16, 24)))
case(
    "gathered_bias",
    lambda x, w, t, i: x @ w + t[i],
    lambda: (rand(70, 64), rand(64, 48), rand(9, 48), randint(9, 70)),
    "gemm",
)
case("shifted_residual", lambda x, w: x @ w + F.pad(x, (0, 0, 1, -1)), lambda: (rand(100, 64), rand(64, 64)), "gemm")
case(
    "gathered_from_one_on",
    lambda x, w, t, i: x @ w + F.embedding(i - 1, t),
    lambda: (rand(70, 64), rand(64, 48), rand(9, 48), randint(9, 70, low=1)),
    "gemm",
)
case("column_with_unit_strides", lambda a, b: a @ b, lambda: (rand(33, 16), rand(16).as_strided((16, 1), (1, 1))))
case("no_depth", F.linear, linear(5, 8, 0))
case("no_rows", F.linear, linear(0, 8, 16))
case("factor_as_residual", lambda x, w: x.T @ w + x.T, lambda: (rand(64, 64), rand(64, 64)), "gemm")
case("large_f32", F.linear, linear(1500, 1700, 1030, F32), "matmul")
case(
    "unaligned_rows",
    lambda a, b, c: (y := torch.baddbmm(c, a, b), y.float() * 2),
    lambda: (rand(5, 700, 64), rand(5, 1004, 64).mT, rand(1004)),
    "gemm",
)
case("odd_vocabulary", F.linear, linear(1100, 5027, 64), "gemm")
