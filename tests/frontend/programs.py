"""Seeded random programs for the graph API. Each is built on our graph, and can be replayed on Frontend's."""

import math
import random
from enum import Enum

from cudnnc.frontends import cudnn

TYPES = cudnn.data_type
FLOATS = (TYPES.HALF, TYPES.BFLOAT16, TYPES.FLOAT)
STEPS = {}
"""For each builder, a function that adds it to a program."""


class Program:
    def __init__(self, seed, builders):
        self.random = random.Random(seed)
        io = self.pick(*FLOATS)
        self.settings = {
            "io_data_type": io,
            "intermediate_data_type": self.pick(TYPES.FLOAT, TYPES.FLOAT, None),
            "compute_data_type": TYPES.FLOAT,
        }
        self.graph, self.calls, self.results, self.read = cudnn.pygraph(**self.settings), [], [], set()
        for builder in builders:
            STEPS[builder](self, builder)
        for result in self.results:
            if result not in self.read:
                self.call(result, "set_output", True)

    def __str__(self):
        lines = [
            f"{made} = {getattr(target, 'uid', 'graph')}.{method}{arguments}{keywords or ''}"
            for target, method, arguments, keywords, made in self.calls
        ]
        return "\n".join([str(self.settings), *lines])

    def replay(self, library, graph_class):
        """The other library's graph, and its tensor for each of ours."""
        twins = {}

        def translated(value):
            if isinstance(value, Enum):
                return getattr(getattr(library, type(value).__name__), value.name)
            if isinstance(value, list | tuple):
                return type(value)(map(translated, value))
            if isinstance(value, dict):
                return {key: translated(each) for key, each in value.items()}
            return twins[value] if isinstance(value, cudnn.Tensor) else value

        graph = graph_class(**translated(self.settings))
        for target, method, arguments, keywords, made in self.calls:
            theirs = getattr(twins.get(target, graph), method)(*translated(arguments), **translated(keywords))
            for own, twin in zip(listed(made), listed(theirs), strict=True):
                assert (own is None) == (twin is None), f"{method} gives {made}, and in Frontend {theirs}"
                twins.update({own: twin} if own else {})
        return graph, twins

    def call(self, target, method, *arguments, **keywords):
        made = getattr(target, method)(*arguments, **keywords)
        self.calls.append((target, method, arguments, keywords, made))
        return made

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def sizes(self, count, choices=(1, 2, 3, 4, 8, 8, 16)):
        return [self.pick(*choices) for _ in range(count)]

    def broadcast(self, dim):
        return [self.pick(1, size) for size in dim]

    def strides(self, dim, order=None, may_skip=True):
        """Row-major, channels last or shuffled, and now and then with gaps. `order` is from the slowest axis."""
        axes = list(range(len(dim)))
        order = order or self.pick(axes, [0, *axes[2:], 1], self.random.sample(axes, len(axes)))
        strides, step, gap = [0] * len(dim), 1, 16 if may_skip and self.chance(0.15) else 0
        for axis in reversed(order):
            strides[axis], step = step, step * (dim[axis] + gap)
        return strides

    def input(self, dim, data_type=None, order=None):
        return self.call(self.graph, "tensor", dim, self.strides(dim, order), data_type)

    def packed(self, dim, data_type=TYPES.FLOAT):
        return self.call(self.graph, "tensor", dim, data_type=data_type)

    def like(self, tensor, data_type=None):
        """cuDNN's norms want one layout for all tensors of one shape."""
        return self.call(self.graph, "tensor", tensor.get_dim(), tensor.get_stride(), data_type)

    def number(self, rank):
        return self.call(self.graph, "tensor", [1] * rank, data_type=TYPES.FLOAT, is_pass_by_value=True)

    def earlier(self, fits):
        """Mostly the last result that fits, which makes chains, and else any, which makes them fork and join."""
        fitting = [result for result in self.results if result.get_data_type() in FLOATS and fits(result.get_dim())]
        return self.pick(fitting[-1], fitting[-1], self.pick(*fitting)) if fitting else None

    def source(self, *ranks):
        tensor = self.earlier(lambda dim: len(dim) in ranks) or self.input(
            self.sizes(self.pick(*ranks)), self.pick(None, None, None, *FLOATS)
        )
        return tensor, tensor.get_dim()

    def with_dims(self, tensor):
        """Some of Frontend's builders read an operand's dims at once, and crash if those are still to be inferred."""
        dim, strides = tensor.get_dim(), tensor.get_stride()
        return self.call(self.call(tensor, "set_dim", dim), "set_stride", strides)

    def operand(self, dim):
        return self.earlier(lambda own: own == dim) or self.input(dim)

    def node(self, builder, *arguments, dim=None, data_type=None, is_plain=False, **keywords):
        """Adds it, and declares some of what could be inferred. A plain result stays virtual, with no strides."""
        made = self.call(self.graph, builder, *arguments, **keywords)
        given = (*arguments, *keywords.values(), *keywords.get("inputs", ()))
        self.read.update(each for each in given if isinstance(each, cudnn.Tensor))
        if dim:
            self.call(made, "set_dim", dim)
        for position, result in enumerate(listed(made)):
            if result:
                self.results.append(result)
                if own := data_type[position] if data_type else self.pick(*[None] * 9, *FLOATS):
                    self.call(result, "set_data_type", own)
                if not is_plain:
                    self.declare(result, builder)
        return made

    def declare(self, result, builder):
        if self.chance(0.25):
            self.call(result, "set_output", True)
        if self.chance(0.1):
            dim = result.get_dim()
            self.call(result, "set_dim", dim)
            self.call(
                result,
                "set_stride",
                self.strides(dim, self.rows() if "sdpa" in builder else None, builder != "reshape"),
            )

    def rows(self):
        return self.pick([0, 1, 2, 3], [0, 2, 1, 3], [2, 0, 1, 3])


def listed(made):
    return made if isinstance(made, list) else [made]


def step(builders):
    return lambda function: STEPS.update(dict.fromkeys(builders.split(), function))


@step(
    "abs ceil cos elu erf exp floor gelu gelu_approx_tanh identity log logical_not neg reciprocal rsqrt sigmoid sin "
    "softplus sqrt tan tanh relu leaky_relu swish gen_index"
)
def _(p, builder):
    x, dim = p.source(2, 3, 4, 5)
    settings = {
        "relu": p.pick({}, {"lower_clip": 0.5, "upper_clip": 6.0}),
        "leaky_relu": {"negative_slope": 0.1},
        "swish": p.pick({}, {"swish_beta": 1.5}),
        "gen_index": {"axis": p.random.randrange(len(dim))},
    }
    p.node(builder, x, **settings.get(builder, {}))


@step(
    "add add_square div mul sub logical_and logical_or max min mod pow bias scale binary_select "
    "cmp_eq cmp_neq cmp_gt cmp_ge cmp_lt cmp_le"
)
def _(p, builder):
    x, dim = p.source(2, 3, 4, 5)
    wider = [size if size > 1 else p.pick(1, 4) for size in dim]
    others = [p.pick(dim, dim, p.broadcast(dim), wider, p.broadcast(wider)) for _ in range(2)]
    operands = [x, *map(p.operand, others[: 2 if builder == "binary_select" else 1])]
    p.node(builder, *p.random.sample(operands, len(operands)))


@step(
    "relu_backward leaky_relu_backward tanh_backward sigmoid_backward elu_backward gelu_backward "
    "gelu_approx_tanh_backward softplus_backward swish_backward"
)
def _(p, builder):
    x, dim = p.source(2, 3, 4, 5)
    settings = {"negative_slope": 0.1} if builder == "leaky_relu_backward" else {}
    p.node(builder, *p.random.sample([x, p.operand(dim)], 2), **settings)


@step("matmul")
def _(p, builder):
    x, (*batch, rows, columns) = p.source(3, 3, 4)
    batch = [p.pick(1, size if size > 1 else 2) for size in batch]
    if p.chance(0.7):
        p.node(builder, x, p.operand([*batch, columns, *p.sizes(1)]))
    else:
        p.node(builder, p.operand([*batch, *p.sizes(1), rows]), x)


@step("moe_grouped_matmul")
def _(p, builder):
    tokens = p.earlier(lambda dim: len(dim) == 3 and dim[0] == 1) or p.input([1, 16, 8], order=[0, 1, 2])
    (_, rows, depth), experts = tokens.get_dim(), p.pick(1, 2, 4)
    weights, offsets = p.input([experts, depth, 8], order=[0, 2, 1]), p.packed([experts, 1, 1], TYPES.INT32)
    mode, routing = p.pick("NONE", "GATHER", "SCATTER"), {}
    if mode == "GATHER":
        routing = {"token_index": p.packed([1, 2 * rows, 1], TYPES.INT32)}
    elif mode == "SCATTER":
        routing = {port: p.packed([1, rows, 1], TYPES.INT32) for port in ("token_index", "token_ks")} | {"top_k": 1}
    p.node(builder, tokens, weights, offsets, mode=cudnn.moe_grouped_matmul_mode[mode], **routing)


@step("conv_fprop conv_dgrad conv_wgrad")
def _(p, builder):
    x, (batch, channels, *extents) = p.source(3, 4, 4, 5)
    count, groups = len(extents), p.pick(1, 1, 2 - channels % 2)
    stride, dilation, taps = p.sizes(count, (1, 2)), p.sizes(count, (1, 1, 2)), p.sizes(count, (1, 2, 3))
    reach = [(tap - 1) * step + 1 for tap, step in zip(taps, dilation, strict=True)]
    window, filters = {"stride": stride, "dilation": dilation}, groups * p.pick(1, 4)
    if builder == "conv_dgrad":
        weights, window = p.operand([channels, filters // groups, *taps]), window | {"padding": [0] * count}
        image = [(n - 1) * s + r + p.random.randrange(s) for n, s, r in zip(extents, stride, reach, strict=True)]
        p.node(builder, x, weights, dim=p.pick(None, [batch, filters, *image]), **window)
        return
    low, high = ([max(r - n, p.pick(0, 1)) for r, n in zip(reach, extents, strict=True)] for _ in range(2))
    window |= {"padding": low} if low == high else {"pre_padding": low, "post_padding": high}
    weights = [filters, channels // groups, *taps]
    if builder == "conv_fprop":
        p.node(builder, x, p.operand(weights), **window)
    else:
        loss = [(n + a + b - r) // s + 1 for n, a, b, r, s in zip(extents, low, high, reach, stride, strict=True)]
        p.node(builder, x, p.operand([batch, filters, *loss]), dim=weights, **window)


def by_channel(p, dim):
    strides = [math.prod(dim[1:]), 1, *(dim[1] * math.prod(dim[axis + 1 :]) for axis in range(2, len(dim)))]
    return p.call(p.graph, "tensor", dim, strides, TYPES.FLOAT)


def norm_operands(p, builder):
    """The input, and the dims of the scale and of the statistics."""
    x, dim = p.source(4, 5) if builder.startswith(("batch", "instance", "gen")) else p.source(2, 3, 3, 4)
    ones, split = [1] * len(dim), p.random.randrange(1, len(dim))
    if builder.startswith(("layer", "rms", "ada")):
        scale = ones[:split] + dim[split:]
        statistics = [1 if own > 1 else size for size, own in zip(dim, scale, strict=True)]
        return x, [dim[0] if builder.startswith("ada") else 1, *scale[1:]], statistics
    return x, [1, dim[1], *ones[2:]], [dim[0] if builder.startswith("instance") else 1, dim[1], *ones[2:]]


@step("layernorm adalayernorm rmsnorm instancenorm")
def _(p, builder):
    x, scale, _ = norm_operands(p, builder)
    gain = p.input(scale) if p.chance(0.3) else p.packed(scale, None)
    bias = None if builder == "rmsnorm" and p.chance(0.5) else p.like(gain)
    phase = cudnn.norm_forward_phase[p.pick("TRAINING", "TRAINING", "INFERENCE")]
    p.node(builder, x, gain, bias, p.number(len(scale)), norm_forward_phase=phase)


@step("batchnorm batchnorm_inference")
def _(p, builder):
    x, scale, _ = norm_operands(p, builder)
    numbers = [p.number(len(scale)) for _ in range(2 if builder == "batchnorm" else 0)]
    p.node(builder, x, *(by_channel(p, scale) for _ in range(4)), *numbers)


@step("genstats")
def _(p, builder):
    p.node(builder, norm_operands(p, builder)[0])


@step("layernorm_backward adalayernorm_backward rmsnorm_backward instancenorm_backward batchnorm_backward")
def _(p, builder):
    x, scale, statistics = norm_operands(p, builder)
    is_rms = builder.startswith("rms")
    saved = [p.packed(statistics) for _ in range(1 if is_rms else 2)]
    settings = {"has_dbias": p.chance(0.5)} if is_rms else {}
    gain = by_channel(p, scale) if builder.startswith(("batch", "instance")) else p.input(scale)
    *_, d_bias = p.node(builder, p.like(x) if p.chance(0.8) else p.operand(x.get_dim()), x, gain, *saved, **settings)
    if builder.startswith("ada"):  # Frontend infers nothing for a virtual one, and crashes if that is read
        p.call(d_bias, "set_output", True)


@step("reduction")
def _(p, builder):
    x, dim = p.source(3, 4, 5)
    p.node(builder, x, mode=p.pick(*list(cudnn.reduction_mode)[1:]), dim=p.broadcast(dim))


@step("reshape")
def _(p, builder):
    x, dim = p.source(2, 3, 4, 5)
    if 1 + sum((size - 1) * stride for size, stride in zip(dim, x.get_stride(), strict=True)) != math.prod(dim):
        x = p.packed(dim, None)  # a view of memory with gaps has no meaning, and we refuse it
    p.node(builder, x, dim=p.pick(p.random.sample(dim, len(dim)), [1, math.prod(dim[:-1]), dim[-1]]))


@step("concatenate")
def _(p, builder):
    x, dim = p.source(3, 4)
    axis = p.random.randrange(len(dim))
    sizes = p.sizes(p.pick(1, 2))
    *others, whole = ([*dim[:axis], size, *dim[axis + 1 :]] for size in (*sizes, dim[axis] + sum(sizes)))
    p.node(builder, inputs=[x, *map(p.operand, others)], axis=axis, dim=whole)


@step("slice")
def _(p, builder):
    x, dim = p.source(3, 4)
    starts = [p.random.randrange(size) for size in dim]
    slices = [slice(a, p.random.randint(a + 1, size), p.pick(1, 1, 2)) for a, size in zip(starts, dim, strict=True)]
    p.node(builder, p.with_dims(x), slices, data_type=[None])


@step("transpose")
def _(p, builder):
    x, dim = p.source(3, 4)
    p.node(builder, p.with_dims(x), p.random.sample(range(len(dim)), len(dim)), data_type=[None])


@step("rope rope_backward")
def _(p, builder):
    x = p.earlier(lambda dim: len(dim) == 4 and dim[3] % 2 == 0) or p.input([*p.sizes(3), 16], order=p.rows())
    p.node(builder, x, p.packed([x.get_dim()[2], 1, 1, x.get_dim()[3]]))


@step("block_scale_quantize")
def _(p, builder):
    dim, axis = [2, 64, 128], p.pick(1, 2)
    settings = {"block_size": 32, "axis": axis, "transpose": p.chance(0.5)}
    p.node(builder, p.node("neg", p.input(dim)), data_type=[TYPES.FP8_E4M3, TYPES.FLOAT], **settings)


@step("block_scale_dequantize")
def _(p, builder):
    x, descale = p.input([2, 8, 64], TYPES.FP8_E4M3), p.input([2, 8, 2], TYPES.FLOAT)
    p.node("neg", p.node(builder, x, descale, block_size=[1, 32], is_plain=True))


@step("moe_grouped_matmul_bwd")
def _(p, builder):
    loss, tokens = (p.input([1, 16, size], order=[0, 1, 2]) for size in p.sizes(2, (8, 16)))
    p.node(builder, loss, tokens, p.packed([p.pick(2, 4), 1, 1], TYPES.INT32))


@step("sdpa sdpa_backward sdpa_fp8 sdpa_fp8_backward")
def _(p, builder):
    is_float8, is_backward = "fp8" in builder, "backward" in builder
    own = TYPES.FP8_E4M3 if is_float8 else p.pick(TYPES.HALF, TYPES.BFLOAT16)
    batch, shared, group = p.sizes(3, (1, 2, 3))
    heads, (queries, keys) = shared * group, sorted(p.sizes(2, (2, 8, 40)))
    depth, width = (128, 128) if is_float8 and is_backward else p.sizes(2, (16, 64, 128))
    dims = [[batch, heads, queries, depth], [batch, shared, keys, depth], [batch, shared, keys, width]]
    dims += [[batch, heads, queries, width]] * 2 if is_backward else []
    operands = [p.input(dim, own, p.rows()) for dim in dims]
    if not is_float8 and p.chance(0.3):
        operands[0] = p.with_dims(p.node("neg", operands[0], data_type=[own], is_plain=True))
    operands += [p.packed([batch, heads, queries, 1])] if is_backward else []
    operands += [p.packed([1] * 4) for _ in range((12 if is_backward else 6) if is_float8 else 0)]
    settings = {"attn_scale": 0.125, "use_causal_mask": p.chance(0.5)}
    settings |= {} if is_backward else {"generate_stats": p.chance(0.6)}
    if p.chance(0.3):
        lengths = {side: p.packed([batch, 1, 1, 1], TYPES.INT32) for side in ("seq_len_q", "seq_len_kv")}
        settings |= lengths | {"use_padding_mask": True}
    if not is_float8 and p.chance(0.3):
        settings["bias"] = p.packed([1, heads, queries, keys], own)
    rows = [own if is_float8 else p.pick(own, None)] * (3 if is_backward else 1)
    statistics, maxima = [] if is_backward else [None], [TYPES.FLOAT] * 4  # Frontend has no rule for the maxima
    p.node(builder, *operands, data_type=[*rows, *statistics, *maxima], **settings)
