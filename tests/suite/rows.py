import math

import torch
import torch.nn.functional as F

from .cases import BF16, F16, F32, F64, case, channels_last, rand, randint


def add_rmsnorm(x, residual, gain):
    total = x + residual
    return F.rms_norm(total, gain.shape, gain, 1e-6), total


def spelled_out_rmsnorm(x, gain):
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


for width in (1, 7, 64, 200, 384, 1001, 1280, 4096, 5120, 16384, 50257):
    case(f"softmax-{width}", lambda x: (x / 0.7).softmax(-1), lambda n=width: (rand(5, n, scale=3),), "loop")
    case(
        f"layer_norm-{width}",
        lambda x, g, b: F.layer_norm(x, g.shape, g, b),
        lambda n=width: (rand(5, n) + 3, rand(n), rand(n)),
        "loop",
    )
for dtype in (BF16, F16, F32, F64):
    name = str(dtype)[6:]
    case(
        f"add_rmsnorm-{name}",
        add_rmsnorm,
        lambda d=dtype: (rand(33, 1024, dtype=d), rand(33, 1024, dtype=d), rand(1024, dtype=d)),
        "loop",
    )
    case(f"log_softmax-{name}", lambda x: x.log_softmax(-1), lambda d=dtype: (rand(9, 300, dtype=d, scale=5),), "loop")

case("spelled_out_rmsnorm", spelled_out_rmsnorm, lambda: (rand(3, 11, 256), rand(256)), "loop")
case(
    "spelled_out_softmax",
    lambda x: (e := (x - x.amax(-1, keepdim=True)).exp()) / e.sum(-1, keepdim=True),
    lambda: (rand(9, 96, dtype=F32),),
    "loop",
)
case("softmax_over_the_other_axis", lambda x: x.softmax(0), lambda: (rand(64, 64),), "loop")
case(
    "softmax_of_nothing_is_nan",
    lambda x, m: x.masked_fill(m, -math.inf).softmax(-1),
    lambda: (rand(8, 8), (torch.arange(8) >= 4)[:, None]),
    "loop",
)
case(
    "softmax_under_a_finite_fill",
    lambda x, m: x.masked_fill(m, -3e38).softmax(-1),
    lambda: (rand(8, 8), (torch.arange(8) >= 4)[:, None]),
    "loop",
)
case("softmax_widening", lambda x: x.softmax(-1, dtype=F32), lambda: (rand(9, 128),), "loop")
case("layer_norm_of_two_axes", lambda x: F.layer_norm(x, (6, 16)), lambda: (rand(5, 6, 16),), "loop")
case("layer_norm_far_from_zero", lambda x: F.layer_norm(x, (512,)), lambda: (rand(5, 512, dtype=F32) + 1000,), "loop")
case("group_norm", lambda x, g, b: F.silu(F.group_norm(x, 4, g, b)), lambda: (rand(2, 16, 6, 6), rand(16), rand(16)))
case("normalize", lambda x: F.normalize(x), lambda: (rand(9, 384),), "loop")
case("variance", lambda x: (x.var(1), x.std(0, correction=0)), lambda: (rand(20, 48, dtype=F32),))
case(
    "reductions",
    lambda x: (x.sum(1), x.mean((0, 2)), x.amax(0), x.min(), x.max(2).values, x[..., :3].prod(2)),
    lambda: (rand(6, 10, 24),),
)
case(
    "integer_reductions",
    lambda i: (i.sum(), i.amin(1), (i > 3).sum(0), (i > 7).any(1), (i >= 0).all()),
    lambda: (randint(9, 40, 70, dtype=torch.int32),),
)
case(
    "maximum_keeps_nan",
    lambda x: x.index_fill(1, torch.tensor([5], device=x.device), math.nan).amax(1),
    lambda: (rand(3, 64),),
    strict=False,
)
case("column_sums", lambda x: x.sum(0), lambda: (rand(3000, 72),), "loop")
case(
    "mean_of_channels_last", lambda x: x.mean((2, 3), keepdim=True), lambda: (channels_last(rand(3, 64, 7, 7)),), "loop"
)
case(
    "masked_mean",
    lambda x, m: (x * m[..., None]).sum(1) / m.sum(1, keepdim=True),
    lambda: (rand(4, 9, 32), randint(2, 4, 9) | (torch.arange(9) == 0)),
)
case("many_rows", lambda x: x.softmax(-1), lambda: (rand(70000, 8),), "loop")
case("cross_entropy", F.cross_entropy, lambda: (rand(12, 50, dtype=F32), randint(50, 12)))
case("softmax_plus_its_transpose", lambda x: (h := x * 2).softmax(-1) + h.T, lambda: (rand(24, 24),), "loop")
case(
    "two_reductions_of_one_sum",
    lambda x, y: ((h := x + y).amax(1), h.mean(1), h),
    lambda: (rand(9, 64), rand(9, 64)),
    "loop",
)
case("long_sum", lambda x: (x.sum(), x.amax(), x.mean(1)), lambda: (rand(3, 300001, dtype=F32) - 5,))
case("long_columns", lambda x: (x.mean(0), x.amin(0)), lambda: (rand(5001, 24) + 5,))
case("long_integer_maximum", lambda i: i.amax(), lambda: (randint(-5, 200003, low=-1000),), "loop loop")


def hand_written_variance(x):
    return (x - x.mean(1, keepdim=True)).square().mean(1)


def group_norm_silu(x, g, b):
    """Eager's result keeps channels last on the CPU only."""
    return F.silu(F.group_norm(x, 4, g, b)).contiguous()


def batch_norm(x, g, b, mean, variance):
    mean, variance = mean.clone(), variance.clone()
    return F.batch_norm(x, mean, variance, g, b, training=True).relu(), mean, variance


def quantized_rmsnorm(x, residual, gain):
    normal, total = add_rmsnorm(x.float(), residual.float(), gain.float())
    scale = normal.abs().amax(-1, keepdim=True) / 127
    return normal / scale, scale, total


def image(*shape, last=True, dtype=BF16, mean=3):
    x = rand(*shape, dtype=dtype) + mean
    return channels_last(x) if last else x, rand(shape[1], dtype=dtype), rand(shape[1], dtype=dtype)


def loop_knobs(**knobs):
    return {"knobs": {"loop": knobs}}


case("wide-softmax", lambda x: (x / 0.7).softmax(-1), lambda: (rand(2, 131072, scale=3),), "loop")
case("wide-beyond_shared_memory", lambda x: x.log_softmax(-1), lambda: (rand(2, 200001, dtype=F32),), "loop")
case("wide-f64", lambda x: x.softmax(-1), lambda: (rand(3, 20001, dtype=F64),), "loop")
case("wide-padded_rows", lambda x: x[:, :20001].log_softmax(-1), lambda: (rand(3, 20008),), "loop")
case("wide-one_row", lambda x: F.pad(x, (3, 2)).softmax(-1), lambda: (rand(1, 20002),), "loop")
case("wide-quantized", quantized_rmsnorm, lambda: (rand(3, 20003), rand(3, 20003), rand(20003)), "loop")
case("wide-cross_entropy", F.cross_entropy, lambda: (rand(3, 20001, dtype=F32), randint(20001, 3)))
case(
    "wide-cluster_in_registers",
    lambda x: x.softmax(-1),
    lambda: (rand(5, 1003),),
    "loop",
    **loop_knobs(cluster=4, row_threads=32, threads=64, unroll=1),
)
case("columns-softmax", lambda x: x.softmax(0), lambda: (rand(4099, 24),), "loop")
case("columns-odd", lambda x: x.amax(0), lambda: (rand(2050, 37),), "loop")
case("columns-integers", lambda i: i.sum(0), lambda: (randint(99, 3000, 20, dtype=torch.int32),), "loop")
case(
    "columns-bias_gradient", lambda g, y: (g * (y > 0)).sum((0, 1)), lambda: (rand(3, 70, 96), rand(3, 70, 96)), "loop"
)
case(
    "columns-combine_experts",
    lambda y, index, w: (y[index].view(-1, 8, 64) * w[..., None]).sum(1),
    lambda: (rand(40, 64), randint(40, 40), rand(5, 8)),
    "loop",
)
case("tiles-transpose", lambda x, y: (x.T + y).contiguous(), lambda: (rand(72, 200), rand(200, 72)), "loop")
case("tiles-odd", lambda x: x.mT.contiguous(), lambda: (rand(3, 37, 50, dtype=F32),), "loop")
for last in (True, False):
    form = "channels_last" if last else "planes"
    case(f"group_norm-{form}", group_norm_silu, lambda last=last: image(2, 40, 9, 7, last=last), "loop")
    case(
        f"instance_norm-{form}",
        lambda x, g, b: F.instance_norm(x, weight=g, bias=b),
        lambda last=last: image(2, 16, 10, 12, last=last),
    )
    case(
        f"batch_norm-{form}",
        batch_norm,
        lambda last=last: (*image(6, 24, 7, 7, last=last, dtype=F32), rand(24, dtype=F32), rand(24, dtype=F32).abs()),
    )
case("parts-group_norm", group_norm_silu, lambda: image(1, 32, 257, 131, dtype=F32, mean=1000), "loop loop loop")
case("parts-variance", hand_written_variance, lambda: (rand(2, 600011, dtype=F32) + 1000,), "loop loop")
