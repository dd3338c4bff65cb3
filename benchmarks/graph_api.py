"""Times the same `pygraph` programs on cuDNN Frontend and on cudnnc: GPU time, host time of `execute`, and building.

    python benchmarks/graph_api.py [NAME ...] [--plans]

Without a GPU it only builds the kernels, into CUDNNC_CACHE_DIR.
"""

import argparse
import time
from contextlib import suppress
from functools import partial

import torch
from timing import wall_us

from cudnnc.frontends import cudnn as ours
from cudnnc.lowering.tuning.timing import captured, interleaved_us

BF16, F32, E4M3 = torch.bfloat16, torch.float32, torch.float8_e4m3fn
CHANNELS_LAST, BY_TOKEN, TRANSPOSED = (0, 2, 3, 1), (0, 2, 1, 3), (0, 2, 1)


class Program:
    """One graph on one library. Inputs are drawn once, and shared through `arrays`."""

    def __init__(self, library, arrays):
        self.library, self.arrays, self.pack, self.handle = library, arrays, {}, library.create_handle()
        kind, self.unchecked = library.data_type, []
        self.graph = library.pygraph("benchmark", kind.BFLOAT16, kind.FLOAT, kind.FLOAT, self.handle)

    def input(self, *shape, dtype=BF16, order=None, values=None, by_value=False):
        if len(self.pack) == len(self.arrays):
            device = "cpu" if by_value else "cuda" if torch.cuda.is_available() else "meta"
            array = torch.empty_permuted(shape, order or tuple(range(len(shape))), dtype=dtype, device=device)
            self.arrays.append(array.copy_(torch.randn(shape, device=device) * 0.25 if values is None else values))
        array = self.arrays[len(self.pack)]
        tensor = self.graph.tensor(shape, array.stride(), dtype, is_pass_by_value=by_value)
        self.pack[tensor] = array
        return tensor

    def epsilon(self):
        return self.input(1, 1, 1, 1, dtype=F32, values=torch.tensor(1e-5), by_value=True)

    def describe(self, workload):
        outputs = workload(self, self.graph)
        self.outputs = [tensor.set_output(True) for tensor in (outputs if isinstance(outputs, list) else [outputs])]
        return self

    def build_offline(self, index):
        self.graph.create_execution_plans()
        self.graph.select_plan(index).serialize(as_bytes=True)

    def allocate(self):
        dtypes = {self.library.data_type.FLOAT: F32, self.library.data_type.FP8_E4M3: E4M3}
        for tensor in self.outputs + self.unchecked:
            dtype = dtypes.get(tensor.get_data_type(), BF16)
            self.pack[tensor] = torch.empty_strided(tensor.get_dim(), tensor.get_stride(), dtype=dtype, device="cuda")
        self.workspace = torch.empty(max(self.graph.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")
        return self

    def on_current_stream(self):
        self.library.set_stream(handle=self.handle, stream=torch.cuda.current_stream().cuda_stream)
        self.graph.execute(self.pack, self.workspace, self.handle)


def weights(p, k, n, **more):
    return p.input(1, k, n, order=TRANSPOSED, **more)


def matmul(m, n, k, p, g):
    return g.matmul(p.input(1, m, k), weights(p, k, n))


def linear_gelu(m, n, k, p, g):
    return g.gelu(g.bias(matmul(m, n, k, p, g), p.input(1, 1, n)))


def swiglu(m, n, k, p, g):
    a = p.input(1, m, k)
    return g.mul(g.swish(g.matmul(a, weights(p, k, n))), g.matmul(a, weights(p, k, n)))


def int8_weights(m, n, k, p, g):
    narrow = weights(p, k, n, dtype=torch.int8, values=torch.randint(-8, 8, (1, k, n), dtype=torch.int8))
    return g.matmul(p.input(1, m, k), g.identity(narrow).set_data_type(BF16))


def gated(rows, width, p, g):
    return g.mul(g.swish(p.input(1, rows, width)), p.input(1, rows, width))


def with_f32(first, *others):
    return [first, *(tensor.set_data_type(F32) for tensor in others)]


def layernorm(rows, width, p, g):
    operands = p.input(rows, width, 1, 1), p.input(1, width, 1, 1), p.input(1, width, 1, 1), p.epsilon()
    return with_f32(*g.layernorm(*operands, p.library.norm_forward_phase.TRAINING))


def rmsnorm_backward(rows, width, p, g):
    operands = p.input(rows, width, 1, 1), p.input(rows, width, 1, 1), p.input(1, width, 1, 1)
    return g.rmsnorm_backward(*operands, p.input(rows, 1, 1, 1, dtype=F32), has_dbias=False)[:2]


def batchnorm_relu(n, c, size, p, g):
    x, (scale, bias, mean, variance) = (
        p.input(n, c, size, size, order=CHANNELS_LAST),
        (p.input(1, c, 1, 1, dtype=F32, order=CHANNELS_LAST) for _ in range(4)),
    )
    y, *statistics = g.batchnorm(x, scale, bias, mean, variance, p.epsilon(), p.epsilon())
    return with_f32(g.relu(y), *statistics)


def conv_relu(n, c, size, p, g):
    x, w, b = (p.input(*shape, order=CHANNELS_LAST) for shape in ((n, c, size, size), (c, c, 3, 3), (1, c, 1, 1)))
    return g.relu(g.bias(g.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1]), b))


def attention(batch, tokens, p, g, padded=False):
    q, k, v = (p.input(batch, heads, tokens, 128, order=BY_TOKEN) for heads in (16, 4, 4))
    lengths = p.input(batch, 1, 1, 1, dtype=torch.int32, values=torch.tensor(tokens)) if padded else None
    padding = {"use_padding_mask": padded, "seq_len_q": lengths, "seq_len_kv": lengths}
    return g.sdpa(q, k, v, attn_scale=0.09, use_causal_mask=True, generate_stats=False, **padding)[0]


def ragged_attention(batch, tokens, p, g, one_length):
    """Every sequence is full."""
    operands = [p.input(batch, 16, tokens, 128, order=BY_TOKEN) for _ in range(3)]
    offsets = p.input(
        batch + 1, 1, 1, 1, dtype=torch.int64, values=torch.arange(batch + 1).view(-1, 1, 1, 1) * tokens * 2048
    )
    lengths = [p.input(batch, 1, 1, 1, dtype=torch.int32, values=torch.tensor(tokens)) for _ in range(2 - one_length)]
    padding = {"use_padding_mask": True, "seq_len_q": lengths[0], "seq_len_kv": lengths[-1]}
    o, _ = g.sdpa(*operands, attn_scale=0.09, use_causal_mask=True, generate_stats=False, **padding)
    for tensor in (*operands, o.set_dim(operands[0].get_dim()).set_stride(operands[0].get_stride())):
        tensor.set_ragged_offset(offsets)
    return o


def float8_attention(batch, queries, keys, p, g, dim=128, causal=True):
    shapes = (16, queries), (4, keys), (4, keys)
    operands = [p.input(batch, *shape, dim, dtype=E4M3, order=BY_TOKEN) for shape in shapes]
    scales = [p.input(1, 1, 1, 1, dtype=F32, values=torch.tensor(each)) for each in (4, 4, 4, 1 / 256, 256, 16)]
    o, _, *maxima = g.sdpa_fp8(*operands, *scales, attn_scale=dim**-0.5, use_causal_mask=causal, generate_stats=False)
    for each in maxima:
        each.set_output(True).set_dim([1] * 4).set_stride([1] * 4).set_data_type(p.library.data_type.FLOAT)
    o.set_dim(operands[0].get_dim()).set_stride(operands[0].get_stride())
    p.unchecked = maxima
    return o.set_data_type(p.library.data_type.FP8_E4M3)


def paged_decode(batch, keys, page, p, g):
    count = batch * keys // page
    q, pools = p.input(batch, 32, 1, 128), [p.input(count, 8, page, 128, order=BY_TOKEN) for _ in range(2)]
    table = p.input(batch, 1, keys // page, 1, dtype=torch.int32, values=torch.randperm(count).view(batch, 1, -1, 1))
    lengths = (p.input(batch, 1, 1, 1, dtype=torch.int32, values=torch.tensor(each)) for each in (1, keys))
    settings = dict(zip(("seq_len_q", "seq_len_kv"), lengths, strict=True))
    settings |= {f"paged_attention_{name}_table": table for name in "kv"} | {"paged_attention_max_seq_len_kv": keys}
    return g.sdpa(q, *pools, attn_scale=0.09, use_padding_mask=True, generate_stats=False, **settings)[0]


def attention_backward(batch, tokens, p, g):
    operands = (p.input(batch, heads, tokens, 128, order=BY_TOKEN) for heads in (16, 4, 4, 16, 16))
    stats = p.input(batch, 16, tokens, 1, dtype=F32, values=torch.tensor(8.0))
    return g.sdpa_backward(*operands, stats, attn_scale=0.09, use_causal_mask=True)


WORKLOADS = {
    "swiglu": partial(swiglu, 8192, 14336, 4096),
    "swiglu_odd": partial(swiglu, 1000, 2816, 1024),
    "matmul_large": partial(matmul, 8192, 14336, 4096),
    "matmul_small": partial(matmul, 128, 256, 256),
    "matmul_few_rows": partial(matmul, 16, 4096, 14336),
    "matmul_odd": partial(matmul, 3001, 5001, 1001),
    "linear_gelu": partial(linear_gelu, 16384, 3072, 768),
    "linear_gelu_small": partial(linear_gelu, 77, 384, 384),
    "int8_weights": partial(int8_weights, 4096, 4096, 4096),
    "int8_weights_few_rows": partial(int8_weights, 16, 4096, 4096),
    "gated": partial(gated, 8192, 14336),
    "gated_small": partial(gated, 64, 1024),
    "layernorm": partial(layernorm, 16384, 4096),
    "layernorm_small": partial(layernorm, 77, 768),
    "rmsnorm_backward": partial(rmsnorm_backward, 16384, 4096),
    "batchnorm_relu": partial(batchnorm_relu, 128, 256, 28),
    "conv_relu": partial(conv_relu, 128, 128, 28),
    "conv_relu_small": partial(conv_relu, 1, 64, 14),
    "attention": partial(attention, 4, 4096),
    "attention_small": partial(attention, 1, 128),
    "attention_padded": partial(attention, 4, 4096, padded=True),
    "attention_ragged": partial(ragged_attention, 4, 4096, one_length=True),
    "attention_ragged_two_lengths": partial(ragged_attention, 4, 4096, one_length=False),
    "attention_paged_decode": partial(paged_decode, 32, 4096, 16),
    "attention_float8": partial(float8_attention, 4, 4096, 4096),
    "attention_float8_unmasked": partial(float8_attention, 4, 4096, 4096, causal=False),
    "attention_float8_small": partial(float8_attention, 1, 128, 128),
    "attention_float8_odd": partial(float8_attention, 3, 1000, 1000, dim=64),
    "attention_float8_decode": partial(float8_attention, 32, 1, 8192, causal=False),
    "attention_backward": partial(attention_backward, 4, 4096),
}
HOST_BOUND_US = 15
"""Below this GPU time, back-to-back calls measure the host."""


def built(library, arrays, workload, index=None):
    start, program = time.perf_counter(), Program(library, arrays).describe(workload)
    if index is None:
        program.graph.build([library.heur_mode.A, library.heur_mode.FALLBACK])
    else:
        program.graph.create_execution_plans()
        program.graph.select_plan(index).build_plans()
    program.seconds = time.perf_counter() - start
    return program.allocate()


def other_plans(workload, arrays):
    """The first of each kind."""
    graph = Program(ours, arrays).describe(workload).graph
    graph.create_execution_plans()
    names = [graph.get_plan_name_at_index(index) for index in range(graph.get_execution_plan_count())]
    return {
        index: name
        for index, name in enumerate(names)
        if not (name.startswith("eng") and names[index - 1][:3] == "eng" and index)
    }


def host_us(program):
    call = partial(program.graph.execute, program.pack, program.workspace, program.handle)
    program.library.set_stream(handle=program.handle, stream=torch.cuda.current_stream().cuda_stream)
    return min(wall_us(call, 1000) for _ in range(5))


def compare(name, with_plans):
    import cudnn as frontend

    arrays, programs = [], {}
    programs["cudnnc"] = built(ours, arrays, WORKLOADS[name])
    with suppress(frontend.cudnnGraphNotSupportedError):
        programs["frontend"] = built(frontend, arrays, WORKLOADS[name])
    for index, plan in other_plans(WORKLOADS[name], arrays).items() if with_plans else ():
        with suppress(ours.cudnnGraphNotSupportedError):
            programs[f"plan {index}, {plan[:60]}"] = built(ours, arrays, WORKLOADS[name], index)
    replays = {side: captured(program.on_current_stream) for side, program in programs.items()}
    results = [[program.pack[tensor].float() for tensor in program.outputs] for program in programs.values()]
    for mine, theirs in (pair for other in results[1:] for pair in zip(results[0], other, strict=True)):
        assert (mine - theirs).norm() <= (0.07 if "float8" in name else 0.01) * theirs.norm(), (
            f"the results of {name} differ"
        )
    times = interleaved_us(replays, milliseconds=30)
    dispatches = programs["cudnnc"].graph.explain().dispatches
    print(f"{name}: {' + '.join(f'{d.template or d.engine} {d.name}' for d in dispatches)}")
    for side, program in programs.items():
        host = f", host {host_us(program):.1f} us" if max(times.values()) < HOST_BOUND_US else ""
        print(f"    {side}: GPU {times[side]:.1f} us{host}, built in {program.seconds:.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--plans", action="store_true", help="also time the first plan of each kind")
    given = parser.parse_args()
    for name in given.names:
        if torch.cuda.is_available():
            compare(name, given.plans)
        else:
            for index in other_plans(WORKLOADS[name], []):
                Program(ours, []).describe(WORKLOADS[name]).build_offline(index)


if __name__ == "__main__":
    main()
