import math

import torch

from .cases import BF16, F16, F32, F64, case, rand, randint


def name_of(dtype):
    return str(dtype)[6:]


def tied(*shape, dtype):
    """Many equal elements, among them the dtype's extremes."""
    if dtype == torch.bool:
        return randint(2, *shape, dtype=dtype)
    if dtype.is_floating_point:
        x, special = rand(*shape, dtype=dtype), [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, 1e-7]
    else:
        limits = torch.iinfo(dtype)
        x, special = randint(limits.max, *shape, low=limits.min, dtype=dtype), [limits.min, limits.max, 0, 1]
    special = torch.tensor(special, dtype=dtype)
    return x.where(torch.rand(shape) < 0.7, special[randint(len(special), *shape)])


def distinct(*shape, dtype=F32):
    """PyTorch's top-k breaks ties as it likes."""
    return (torch.rand(shape).argsort(-1) - shape[-1] // 2).to(dtype)


def both_ways(x, dim=-1):
    return *x.sort(dim=dim, stable=True), *x.sort(dim=dim, stable=True, descending=True)


def route(logits, k):
    experts = logits.shape[-1]
    share, expert = logits.float().softmax(-1).topk(k)
    share = (share / share.sum(-1, keepdim=True)).to(logits.dtype)
    by_expert, order = expert.flatten().sort(stable=True)
    ends = torch.histc(by_expert.float(), experts, 0, experts - 1).cumsum(0, dtype=torch.int32)
    return share, order, ends, order.argsort()


def route_and_unsort(logits, rows):
    top, expert = logits.topk(4)
    counts = torch.histc(expert.float(), 32, 0, 31)
    by_expert, order = expert.flatten().sort(stable=True)
    return top.softmax(-1), counts, by_expert, torch.empty_like(rows).index_copy_(0, order, rows)


def route_by_groups(logits, bias):
    scores = logits.sigmoid()
    groups = (scores + bias).view(-1, 8, 8)
    kept = torch.zeros_like(groups[..., 0]).scatter(1, groups.topk(2)[0].sum(-1).topk(3)[1], 1)
    expert = groups.masked_fill(kept[..., None] == 0, -math.inf).flatten(1).topk(6)[1]
    share = scores.gather(1, expert)
    return share / share.sum(-1, keepdim=True), expert


for tokens, experts, k, kernels in [(8, 128, 8, 2), (1, 8, 2, 2), (77, 60, 4, 2), (1201, 128, 8, 3), (700, 384, 8, 3)]:
    case(
        f"route-{tokens}x{experts}",
        lambda x, k=k: route(x, k),
        lambda t=tokens, e=experts: ((distinct(t, e) / 32).to(BF16 if e < 256 else F32),),
        " ".join(["ordering"] * kernels),
    )
case("route_and_unsort", route_and_unsort, lambda: (distinct(9, 32) / 8, rand(36, 16)), "ordering ordering loop loop")
case("route_by_groups", route_by_groups, lambda: (rand(9, 64, dtype=F32), rand(64, dtype=F32)))

for dtype, length in [(BF16, 7), (F16, 3000), (F32, 100), (F32, 4096), (F64, 700), (torch.int64, 33), (torch.int16, 1)]:
    case(
        f"sort-{name_of(dtype)}-{length}", both_ways, lambda d=dtype, n=length: (tied(5, n, dtype=d),), "ordering " * 2
    )
for dtype, shape in [(BF16, (2, 9001)), (F32, (5000,)), (torch.int8, (3, 5000)), (torch.bool, (70,))]:
    case(f"sort_by_counting-{name_of(dtype)}", both_ways, lambda d=dtype, s=shape: (tied(*s, dtype=d),))
case("sort_by_counting-int64", lambda x: x.sort(stable=True), lambda: (tied(2100, dtype=torch.int64),))
case("sort_several_tiles", lambda x: x.sort(stable=True), lambda: (tied(65, 9001, dtype=torch.uint8),))
case("sort_many_rows", lambda x: x.sort(stable=True), lambda: (tied(4100, 40, dtype=F32),), "ordering")
case("sort_another_axis", lambda x: both_ways(x[1:, :, ::2], 1), lambda: (tied(4, 37, 6, dtype=F32),))
case("sort_long_columns", lambda x: x.sort(dim=0, stable=True), lambda: (tied(4200, 2, dtype=torch.int16),))
case("sort_keeps_the_zeros", lambda x: 1 / x.sort(stable=True)[0], lambda: (tied(3, 50, dtype=F32),), "ordering")
case("sort_rounds_its_keys", lambda x, y: (x + y).argsort(stable=True), lambda: (rand(3, 400), rand(400)), "ordering")
case("sort_of_nothing", lambda x, y: (*x.sort(), *y.sort(), *y[None].topk(0)), lambda: (rand(3, 0), rand()))
case("ranks", lambda x: x.argsort(stable=True).argsort(), lambda: (rand(3, 50),), "ordering loop loop")

for length, k in [(5, 5), (32, 1), (500, 32), (500, 33), (3000, 7), (50257, 50)]:
    case(
        f"topk-{k}_of_{length}",
        lambda x, k=k: (*x.topk(k), *x.topk(k, largest=False)),
        lambda n=length: (distinct(3, n),),
    )
case("topk-float64", lambda x: x.topk(5, 0), lambda: (distinct(6, 90, dtype=F64).T,), "ordering")
case("topk_with_nan", lambda x: (x.topk(9)[0], x.topk(9, largest=False)[0]), lambda: (tied(4, 70, dtype=BF16),))

for dtype, length in [(BF16, 64), (F32, 1001), (F64, 5), (F32, 12288), (F32, 70001)]:
    case(f"cumsum-{name_of(dtype)}-{length}", lambda x: x.cumsum(-1), lambda d=dtype, n=length: (rand(3, n, dtype=d),))
case("cumsum_of_a_mask", lambda m: (m.cumsum(-1) - 1) * m, lambda: (randint(2, 5, 77, dtype=torch.bool),), "ordering")
case("cumsum_of_columns", lambda x: x.cumsum(0), lambda: (randint(9, 37, 1100, dtype=torch.int32),), "ordering")
case("cumsum_wraps", lambda x: x.cumsum(1, dtype=torch.int8), lambda: (randint(99, 2, 40000),))
case("cumprod", lambda x: x.cumprod(1), lambda: (1 + rand(4, 30, 3, dtype=F32) / 8,), "ordering")
case(
    "nucleus",
    lambda x: (top := x.softmax(-1).sort(descending=True)[0]).cumsum(-1) - top,
    lambda: (rand(3, 300, dtype=F32),),
)

for name, length, arguments in [
    ("short", 100, (7, -1, 2)),
    ("long", 20001, (64, -2, 2)),
    ("wide", 999, (16384, -2, 2)),
]:
    case(f"histc-{name}", lambda x, a=arguments: torch.histc(x, *a), lambda n=length: (tied(n, dtype=F32),))
case("histc_of_its_own_range", lambda x: (torch.histc(x, 10), torch.histc(x * 0, 3)), lambda: (rand(9, 31, dtype=F32),))
case(
    "histc_of_whole_numbers", lambda i: torch.histc(i.float(), 9, -3, 5), lambda: (randint(9, 300, low=-9),), "ordering"
)
case("sorted_twice", lambda i: i.sort()[0].sort(stable=True), lambda: (randint(9, 50, dtype=torch.uint8),))
