"""Times cudnnc, with strict on, beside its peers. Without a GPU it only builds the kernels, into CUDNNC_CACHE_DIR."""

import argparse
import json
from contextlib import nullcontext
from functools import partial

import torch
import workloads_chain
import workloads_fusions
import workloads_routing
import workloads_rows
from peers import COMPILERS, peer_calls
from rich.console import Console
from rich.table import Table
from timing import wall_us
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS

from cudnnc.frontends import fx
from cudnnc.lowering.tuning.timing import captured, interleaved_us

assert all((workloads_chain, workloads_fusions, workloads_routing, workloads_rows)), "they fill WORKLOADS"
LAYERS = [name for name, workload in WORKLOADS.items() if workload.kind not in ("bert", "resnet50")]


def kernels_of(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    on_gpu = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    return [(event.name, event.device_time) for event in on_gpu]


def peak_mb(call):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def distance(got, expected):
    """For indices, the share that differs. Eager rounds its scores, and so picks a few others."""
    if not got.is_floating_point():
        return (got != expected).float().mean()
    return (got.float() - expected.float()).norm() / expected.float().norm()


def contenders(name, peers):
    """Each is compiled, and ours is checked."""
    torch.manual_seed(0)
    workload = WORKLOADS[name]
    function, args = workload.build("cuda")
    ours = partial(torch.compile(function, dynamic=False, backend="cudnnc", options={"strict": True}), *args)
    for got, expected in zip(tree_leaves(ours()), tree_leaves(function(*args)), strict=True):
        assert (error := distance(got, expected)) < 0.03, f"{name} is {error:.3f} off eager"
    calls = {"cudnnc": ours, **peer_calls(peers, workload.kind, function, args)}
    for call in calls.values():
        call()
    return calls


def measure(name, calls, milliseconds):
    gpu = interleaved_us({peer: captured(call) for peer, call in calls.items()}, milliseconds=milliseconds)
    return {
        "name": name,
        "card": torch.cuda.get_device_name(),
        "gpu_us": {peer: round(us, 1) for peer, us in gpu.items()},
        "wall_us": {peer: round(wall_us(call), 1) for peer, call in calls.items()},
        "peak_mb": {peer: round(peak_mb(call), 1) for peer, call in calls.items()},
        "kernels": [],
    }, calls["cudnnc"]


def show(rows):
    table = Table(
        "workload", "cudnnc", "peers", "speed-up", "goal", "launches", "wall", title=f"GPU us on {rows[0]['card']}"
    )
    for row in rows:
        peers, goal = dict(row["gpu_us"]), WORKLOADS[row["name"]].goal
        ours = peers.pop("cudnnc")
        listed = ", ".join(f"{peer} {us}" for peer, us in peers.items())
        cells = (ours, listed, f"{min(peers.values()) / ours:.2f}x", f"{goal}x" if goal else "", len(row["kernels"]))
        table.add_row(row["name"], *map(str, cells), str(row["wall_us"]["cudnnc"]))
    Console(width=150).print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=LAYERS, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", default="eager,inductor,frontend", help=f"of {', '.join(COMPILERS)}, frontend")
    parser.add_argument("--milliseconds", type=float, default=100, help="the length of each of five rounds")
    parser.add_argument("--json", type=argparse.FileType("a"), help="append every figure to this file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit = 8 * len(WORKLOADS)  # sizes of one workload share their code
    rows = []
    for name in options.names:
        if not torch.cuda.is_available():
            with FakeTensorMode() if name in LAYERS else nullcontext():
                report = fx.compile(*WORKLOADS[name].build("cpu"), strict=True).report
            print(f"{name}: built {len(report.dispatches)} dispatch(es); there is no GPU to time them on")
            continue
        rows.append(measure(name, contenders(name, options.peers.split(",")), options.milliseconds))
    for row, call in rows:  # last, since the profiler slows every later launch
        row["kernels"] = kernels_of(call)
        if options.json:
            print(json.dumps(row), file=options.json, flush=True)
    if rows:
        show([row for row, _ in rows])


if __name__ == "__main__":
    main()
