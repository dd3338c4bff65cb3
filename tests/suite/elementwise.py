import math

import torch
import torch.nn.functional as F

from .cases import BF16, F16, F32, F64, case, channels_last, rand, randint

UNARY = [torch.exp, torch.exp2, torch.expm1, torch.sin, torch.cos, torch.tan, torch.tanh, torch.erf, torch.sigmoid]
UNARY += [F.silu, F.gelu, lambda x: F.gelu(x, approximate="tanh"), torch.floor, torch.ceil, torch.round, torch.trunc]
UNARY += [torch.neg, torch.abs, torch.relu, torch.sign, torch.square, lambda x: x**3, lambda x: x.clamp(-0.3, 0.7)]
POSITIVE = [
    torch.log,
    torch.log2,
    torch.log10,
    torch.log1p,
    torch.sqrt,
    torch.rsqrt,
    torch.reciprocal,
    lambda x: x**1.7,
]
BINARY = [torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.atan2, torch.lt, torch.ne]
BINARY += [lambda x, y: torch.add(x, y, alpha=0.3), lambda x, y: torch.where(x > y, x, 0.1), lambda x, y: 1 - x / 3]
INTEGER = [
    torch.add,
    torch.mul,
    torch.floor_divide,
    torch.remainder,
    torch.bitwise_and,
    torch.bitwise_xor,
    torch.maximum,
]
INTEGER += [torch.ge, torch.logical_and, lambda x, y: ~x - y.abs(), lambda x, y: x / y]


def stacked(functions):
    """One kernel for all, with each function judged by itself."""
    return lambda *inputs: torch.stack([function(*inputs).to(inputs[0].dtype) for function in functions]).unbind()


def special_values(dtype):
    return lambda: (torch.tensor([math.nan, 0.0, -0.0, 1e-30, 30, -30, 6e4, -6e4]).to(dtype),)


for dtype in (BF16, F16, F32, F64):
    name = str(dtype)[6:]
    case(f"unary-{name}", stacked(UNARY), lambda d=dtype: (rand(5, 104, dtype=d, scale=2),))
    case(f"positive-{name}", stacked(POSITIVE), lambda d=dtype: (rand(5, 104, dtype=d).abs() + 0.01,))
    case(f"binary-{name}", stacked(BINARY), lambda d=dtype: (rand(5, 104, dtype=d), rand(104, dtype=d)))
    case(
        f"special_values-{name}",
        stacked([F.gelu, F.silu, torch.sigmoid, torch.relu, torch.tanh, lambda x: x.clamp(max=1)]),
        special_values(dtype),
    )
for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64):
    low = 0 if dtype == torch.uint8 else -100
    case(
        f"integer-{str(dtype)[6:]}",
        stacked(INTEGER[:-1]),
        lambda d=dtype, low=low: (randint(100, 96, low=low, dtype=d), randint(9, 96, low=low // 12, dtype=d) | 1),
    )

case("true_divide", INTEGER[-1], lambda: (randint(100, 33), randint(9, 33, low=1)), "loop")
case(
    "booleans",
    lambda a, b: (a & ~b, a + b, a == b, a.float() * 2),
    lambda: (randint(2, 7, 9).bool(), randint(2, 9).bool()),
)
case("mixed_dtypes", lambda x, y, i: x * y + i, lambda: (rand(6, 16), rand(16, dtype=F32), randint(5, 6, 1)), "loop")
case("scalar_tensors", lambda x, s: (x * s, s + 1), lambda: (rand(6, 16), rand(dtype=F32)))
case("explicit_cast_rounds", lambda x: (x.to(BF16).float() - x).ne(0).any(), lambda: (rand(64, dtype=F32),))
case("compared_with_a_number", lambda x: x == 0.1, lambda: (torch.tensor([0.1, 0.2], dtype=BF16),), "loop")
case(
    "truncating_casts",
    lambda x: (x.int(), x.long(), x.bool(), x.abs().to(torch.uint8)),
    lambda: (rand(50, dtype=F32, scale=9),),
)
for length in (1, 47, 63, 64, 65, 127, 129, 200, 4099):
    case(f"length-{length}", lambda x, y: x * y + 1, lambda n=length: (rand(n), rand(n)), "loop")

case("transposed", lambda x, y: x.T + y, lambda: (rand(40, 24), rand(24, 40)), "loop")
case("own_transpose", lambda x: (y := x.exp()) + y.T, lambda: (rand(24, 24),))
case("channels_last", lambda x, b: x + b[:, None, None], lambda: (channels_last(rand(2, 16, 5, 7)), rand(16)), "loop")
case(
    "to_channels_last", lambda x: x.contiguous(memory_format=torch.channels_last), lambda: (rand(2, 16, 5, 7),), "loop"
)
case("reshaped_transpose", lambda x: x.transpose(0, 1).reshape(6, 20) * 2, lambda: (rand(3, 5, 8),), "loop")
case("strided_slices", lambda x: x[1:, ::2] * x[:-1, 1::2], lambda: (rand(9, 32),), "loop")
case("offset_slice", lambda x: x[:, 3:19] + 1, lambda: (rand(9, 32),), "loop")
case("stride_zero", lambda x, y: x + y, lambda: (rand(1, 16).expand(5, 16), rand(5, 16)), "loop")
case("split", lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1], lambda: (rand(7, 64),), "loop")
case(
    "rope",
    lambda q, c, s: q * c + torch.cat([-q[..., 16:], q[..., :16]], -1) * s,
    lambda: (rand(2, 9, 3, 32).transpose(1, 2), rand(9, 32), rand(9, 32)),
    "loop",
)
case("uneven_cat", lambda x, y: torch.cat([x, y, x[:, :0], x], 1), lambda: (rand(4, 5), rand(4, 6)), "loop")
case("pad", lambda x: F.pad(x, (2, 1, -1, 3), value=1.5), lambda: (rand(3, 6, 5),), "loop")
case("flip_roll_repeat", lambda x: x.flip(1).roll(2, 0).repeat(2, 3), lambda: (rand(5, 8),))
case("triangle", lambda x: x.tril(1) + torch.arange(2, 20, 2, device=x.device), lambda: (rand(9, 9),), "loop")
case(
    "constants",
    lambda x: (torch.zeros_like(x), x.new_full((3,), 2.5), x + torch.tensor([1.0, 2.0], device=x.device)),
    lambda: (rand(4, 2),),
)
case("long_chain", lambda x: [x := x * 0.99 + 0.01 for _ in range(150)][-1], lambda: (rand(64, dtype=F32),))

case("embedding", lambda t, i: F.embedding(i, t) * 2, lambda: (rand(50, 64), randint(50, 3, 7)), "loop")
case("gather", lambda x, i: x.gather(1, i), lambda: (rand(6, 20), randint(20, 5, 9)), "loop")
case(
    "negative_indices",
    lambda x, i, j: (x[i, :, j], x[:, i, j]),
    lambda: (rand(5, 6, 7), randint(5, 3, 1, low=-5), randint(7, 4, low=-7)),
)
case(
    "index_select",
    lambda x, i: x.index_select(1, i),
    lambda: (rand(4, 9, 16), randint(9, 5, dtype=torch.int32)),
    "loop",
)
case("padded_gather", lambda t, i: F.pad(t[i], (0, 0, 2, 2)), lambda: (rand(9, 16), randint(9, 5)), "loop")
case(
    "index_put",
    lambda x, i, v: x.index_put((i,), v),
    lambda: (rand(9, 16), torch.randperm(9)[:4], rand(4, 16)),
    "loop loop",
)
case("scatter_add", lambda x, i, v: x.scatter_add(0, i, v), lambda: (rand(5, 12), randint(5, 30, 12), rand(30, 12)))
case("histogram", lambda i: i.new_zeros(8).index_add(0, i, torch.ones_like(i)), lambda: (randint(8, 999),), "loop loop")
case(
    "scatter_from_itself",
    lambda x, i: (y := x * 2).index_put((i,), y[:3]),
    lambda: (rand(6, 8), torch.tensor([2, 0, 1])),
)
case("empty", lambda x: (x + 1, x.sum(0), x.sum(1)), lambda: (rand(0, 8),))


def assigned(x, y):
    x = x.clone()
    x[1:, ::2] = y
    x[0] += 1
    return x


case("slice_assignment", assigned, lambda: (rand(5, 16), rand(4, 8)))
case("many_parts", lambda x: torch.cat([x[:, n : n + 2] * n for n in range(40)], 1), lambda: (rand(3, 48),))
case("to_channels_first", lambda x: x.relu().contiguous(), lambda: (channels_last(rand(2, 24, 4, 12)),), "loop")
case("transposed_copy", lambda x: x.T.contiguous(), lambda: (rand(48, 50, dtype=F32),), "loop")
