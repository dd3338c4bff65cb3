from functools import partial

import torch.nn.functional as F

from .cases import BF16, F16, F32, F64, case, channels_last, rand, weight


def image(n, c, k, size=9, window=3, groups=1, dtype=BF16, layout=channels_last):
    return lambda: (
        layout(rand(n, c, size, size, dtype=dtype)),
        layout(weight(k, c // groups, window, window, dtype=dtype)),
        rand(k, dtype=dtype),
    )


def conv_residual(x, w, b):
    return F.relu(F.conv2d(x, w, b, padding=1) + x)


def conv_batch_norm(x, w, gain, bias, mean, variance):
    return F.relu(F.batch_norm(F.conv2d(x, w, stride=2, padding=1), mean, variance, gain, bias))


for engine in ("cudnn", "matmul"):
    add = partial(case, prefer=engine)
    for dtype in (BF16, F16):
        add(f"conv_residual-{engine}-{str(dtype)[6:]}", conv_residual, image(2, 32, 32, dtype=dtype), engine)
    add(f"conv_f32-{engine}", conv_residual, image(2, 16, 16, dtype=F32))
    add(
        f"conv_batch_norm-{engine}",
        conv_batch_norm,
        lambda: (*image(2, 16, 24)()[:2], rand(24), rand(24), rand(24), rand(24).abs() + 0.5),
    )
    add(f"conv_channels_first-{engine}", conv_residual, image(2, 16, 16, layout=lambda x: x))
    add(f"conv_stem-{engine}", partial(F.conv2d, stride=2, padding=3), image(2, 3, 16, size=20, window=7))
    add(f"conv_one_channel-{engine}", F.conv2d, image(3, 1, 1))
    add(f"conv_one_pixel-{engine}", F.conv2d, image(3, 16, 8, size=1, window=1))
    add(
        f"conv_groups-{engine}",
        partial(F.conv2d, padding=(2, 1), dilation=(2, 1), groups=2),
        image(2, 16, 32, groups=2),
    )
    add(f"conv_depthwise-{engine}", partial(F.conv2d, padding=1, groups=16), image(2, 16, 16, groups=16))
    add(f"conv_silu_scaled-{engine}", lambda x, w, b: 0.5 * F.silu(F.conv2d(x, w, b)), image(2, 16, 16), engine)
    add(
        f"conv1d-{engine}",
        lambda x, w, b: F.gelu(F.conv1d(x, w, b, stride=2, padding=1)),
        lambda: (rand(2, 16, 21), weight(8, 16, 3), rand(8)),
    )
    add(f"conv3d-{engine}", F.conv3d, lambda: (rand(1, 8, 4, 5, 6), weight(8, 8, 2, 3, 3), rand(8)))
case("conv_f64", conv_residual, image(1, 4, 4, dtype=F64, layout=lambda x: x), "matmul")

POOLS = {
    "max": partial(F.max_pool2d, kernel_size=3, stride=2, padding=1),
    "max_ceil": partial(F.max_pool2d, kernel_size=3, stride=2, ceil_mode=True),
    "average": partial(F.avg_pool2d, kernel_size=3, stride=2, padding=1),
    "average_inside": partial(F.avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=False),
}
for engine in ("cudnn", "loop"):
    for name, pool in POOLS.items():
        case(
            f"pool_{name}-{engine}",
            pool,
            lambda: (channels_last(rand(2, 16, 10, 10, dtype=F16) - 2),),
            engine,
            prefer=engine,
        )
    case(f"pool_channels_first-{engine}", POOLS["max"], lambda: (rand(2, 3, 9, 9, dtype=F32),), prefer=engine)
case("pool_dilated", partial(F.max_pool2d, kernel_size=2, dilation=2), lambda: (rand(2, 3, 9, 9),), "loop")
case(
    "pool_wide", partial(F.avg_pool2d, kernel_size=7), lambda: (channels_last(rand(2, 16, 14, 14)),), "loop cudnn loop"
)
case("pool_of_relu", lambda x: POOLS["max"](x.relu() * 2), lambda: (channels_last(rand(2, 16, 10, 10)),))
