"""Times every tile of the GEMM template beside eager PyTorch, which runs cuBLAS.

The cost model in passes/engines/gemm_costs.py is fitted to its output. Without a GPU it only builds the kernels.
"""

import argparse
import json
from functools import partial

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.dialects import cudnn
from cudnnc.dialects.target import Target
from cudnnc.frontends import fx
from cudnnc.frontends.fx.exported import FlatProgram
from cudnnc.lowering.tuning.timing import captured, interleaved_us
from cudnnc.passes.engines import ENGINES


def scaled(x, w, b, fast=False):
    return torch._scaled_mm(x, w.T, b, b, out_dtype=torch.bfloat16, use_fast_accum=fast)


KINDS = {
    "plain": lambda x, w, b: F.linear(x, w),
    "gelu": lambda x, w, b: F.gelu(F.linear(x, w, b)),
    "bias": F.linear,
    "fp8": scaled,
    "fp8_fast": partial(scaled, fast=True),
}


class Layer(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.function = KINDS[kind]

    def forward(self, x, w, b):
        return self.function(x, w, b)


def operands(kind, m, n, k, device):
    x, w, b = (torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in ((m, k), (n, k), (n,)))
    if kind.startswith("fp8"):
        return x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn), torch.full((), k**-0.25, device=device)
    return x, w * k**-0.5, b


def any_size(kind):
    """One program for all sizes whose rows are multiples of 16 bytes."""
    step = 16 if kind.startswith("fp8") else 8
    m, n, k = torch.export.Dim("m", min=2), step * torch.export.Dim("n", min=2), step * torch.export.Dim("k", min=2)
    with FakeTensorMode():
        examples = operands(kind, 8192, 8192, 8192, "cpu")
    shapes = ({0: m, 1: k}, {0: n, 1: k}, {0: n} if examples[2].dim() else None)
    return torch.export.export(Layer(kind), examples, dynamic_shapes=shapes)


def all_tiles(program, target):
    product = next(op for op in FlatProgram(program).inference_graph().module.walk() if isinstance(op, cudnn.MatmulOp))
    return [dict(offer.knobs) for offer in ENGINES["gemm"].offers(product, target, ())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", help="such as 2048x768x768, for M, N and K")
    parser.add_argument("--kind", choices=KINDS, default="plain")
    parser.add_argument("--target", default="sm90")
    parser.add_argument("--family", default="", help="sm120 runs that family's tiles on sm90")
    parser.add_argument("--knobs", type=json.loads, help="a JSON list of knob sets to time instead of all tiles")
    parser.add_argument("--milliseconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    program, settings = any_size(options.kind), {"target": options.target, "family": options.family, "strict": True}
    variants = options.knobs or all_tiles(program, Target(options.target, borrowed=options.family))
    compiled = [fx.compile(program, knobs={"gemm": knobs}, **settings) for knobs in variants]
    for shape in options.shapes if torch.cuda.is_available() else ():
        inputs = operands(options.kind, *map(int, shape.split("x")), "cuda")
        expected = KINDS[options.kind](*inputs)
        calls = [partial(function, *inputs) for function in (KINDS[options.kind], *compiled)]
        for call in calls:
            torch.testing.assert_close(call(), expected, atol=0.05, rtol=0.02)
        times = interleaved_us(dict(enumerate(map(captured, calls))), options.rounds, options.milliseconds)
        for knobs, us in zip(["eager", *variants], times.values(), strict=True):
            print(json.dumps({"shape": shape, "kind": options.kind, "knobs": knobs, "us": round(us, 2)}), flush=True)


if __name__ == "__main__":
    main()
