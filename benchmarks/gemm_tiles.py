"""Times every tile of the GEMM template beside cuBLAS.

The cost model in passes/engines/gemm.py is fitted to its output. Without a GPU it only builds the kernels.
"""

import argparse
import json
from dataclasses import asdict
from functools import partial

import torch
import torch.nn.functional as F
from timing import captured, interleaved_us
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.frontends import fx
from cudnnc.passes.engines.gemm import TILES

EPILOGUES = {
    "none": lambda x, w, b: F.linear(x, w),
    "gelu": lambda x, w, b: F.gelu(F.linear(x, w, b)),
    "bias": F.linear,
}


class Layer(torch.nn.Module):
    def __init__(self, epilogue):
        super().__init__()
        self.function = EPILOGUES[epilogue]

    def forward(self, x, w, b):
        return self.function(x, w, b)


def operands(m, n, k, device):
    x, w, b = (torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in ((m, k), (n, k), (n,)))
    return x, w * k**-0.5, b


def any_size(epilogue):
    """One program for all sizes whose rows are multiples of 16 bytes."""
    m, n, k = torch.export.Dim("m", min=2), 8 * torch.export.Dim("n", min=2), 8 * torch.export.Dim("k", min=2)
    shapes = ({0: m, 1: k}, {0: n, 1: k}, {0: n})
    with FakeTensorMode():
        examples = operands(512, 256, 128, "cpu")
    return torch.export.export(Layer(epilogue), examples, dynamic_shapes=shapes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", help="such as 2048x768x768, for M, N and K")
    parser.add_argument("--epilogue", choices=EPILOGUES, default="none")
    parser.add_argument("--knobs", type=json.loads, help="a JSON list of knob sets to time instead of all tiles")
    parser.add_argument("--milliseconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    program, variants = any_size(options.epilogue), options.knobs or [asdict(tile) for tile in TILES]
    compiled = [fx.compile(program, strict=True, knobs={"gemm": knobs}) for knobs in variants]
    for shape in options.shapes if torch.cuda.is_available() else ():
        inputs = operands(*map(int, shape.split("x")), "cuda")
        expected = EPILOGUES[options.epilogue](*inputs)
        calls = [partial(function, *inputs) for function in (EPILOGUES[options.epilogue], *compiled)]
        for call in calls:
            torch.testing.assert_close(call(), expected, atol=0.05, rtol=0.02)
        times = interleaved_us(dict(enumerate(map(captured, calls))), options.rounds, options.milliseconds)
        for knobs, us in zip(["eager", *variants], times.values(), strict=True):
            print(
                json.dumps({"shape": shape, "epilogue": options.epilogue, "knobs": knobs, "us": round(us, 2)}),
                flush=True,
            )


if __name__ == "__main__":
    main()
