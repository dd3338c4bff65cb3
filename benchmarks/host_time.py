"""Times one small GEMM through each interface, back to back from Python, where the host is the bottleneck."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from timing import wall_us
from workloads import WORKLOADS

from cudnnc.frontends import fx
from cudnnc.runtime import load


@torch.no_grad()
def main():
    function, args = WORKLOADS["gemm_tiny"].build("cuda")
    compiled = fx.compile(function, args, strict=True)
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(Path(folder, "gemm.cudnnc"))
        artifact = load(Path(folder, "gemm.cudnnc"))
    interfaces = {
        "eager": function,
        "torch.compile, Inductor": torch.compile(function),
        "torch.compile, cudnnc": torch.compile(function, backend="cudnnc", options={"strict": True}),
        "fx.compile": compiled,
        "artifact": artifact,
    }
    for name, call in interfaces.items():
        print(f"{name:<26}{min(wall_us(partial(call, *args), 1000) for _ in range(5)):6.1f} us")


if __name__ == "__main__":
    main()
