"""Times the GEMM template, untuned, beside cuBLAS on seeded random shapes. Without a GPU it only builds the kernels."""

import argparse
import json
import math
import random
import statistics
from functools import partial

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from workloads import rand, weight

from cudnnc.frontends import fx
from cudnnc.lowering.tuning.timing import captured, interleaved_us


def random_shapes(seed, count):
    """Log-uniform: M from 1, and N and K from 256 in multiples of 8, all up to 16384."""
    draw = random.Random(seed)

    def size(lowest, step):
        return round(math.exp(draw.uniform(math.log(lowest), math.log(16384))) / step) * step

    return [(size(1, 1), size(256, 8), size(256, 8)) for _ in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--milliseconds", type=float, default=10)
    options, ratios = parser.parse_args(), []
    for m, n, k in random_shapes(options.seed, options.count):
        if not torch.cuda.is_available():
            with FakeTensorMode():
                fx.compile(F.linear, (rand("cpu", m, k), weight("cpu", n, k)), strict=True, prefer="gemm")
            continue
        inputs = rand("cuda", m, k), weight("cuda", n, k)
        ours, eager = (
            partial(f, *inputs) for f in (fx.compile(F.linear, inputs, strict=True, prefer="gemm"), F.linear)
        )
        torch.testing.assert_close(ours(), eager(), atol=0.05, rtol=0.02)
        us = interleaved_us({"cudnnc": captured(ours), "cublas": captured(eager)}, milliseconds=options.milliseconds)
        ratios.append(us["cublas"] / us["cudnnc"])
        print(json.dumps({"shape": [m, n, k], **{name: round(time, 2) for name, time in us.items()}}), flush=True)
    if ratios:
        print(
            f"of cuBLAS's speed: {statistics.geometric_mean(ratios):.3f} in geometric mean, {min(ratios):.3f} at least"
        )


if __name__ == "__main__":
    main()
