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
from peers import PEERS, REWRITES, peer_call
from rich.console import Console
from rich.table import Table
from timing import wall_us
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS
from workloads_attention import TOO_LONG_FOR_TORCH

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


def checked(call, expected, who):
    for got, wanted in zip(tree_leaves(call()), tree_leaves(expected), strict=True):
        assert (error := distance(got.view_as(wanted), wanted)) < 0.03, f"{who} is {error:.3f} off eager"
    return call


def contenders(name, peers):
    """Each is compiled. Ours and the rewrites are checked, and a peer that fails is left out with its reason."""
    torch.manual_seed(0)
    workload = WORKLOADS[name]
    function, args = workload.build("cuda")
    if name in TOO_LONG_FOR_TORCH:
        expected, peers = TOO_LONG_FOR_TORCH[name](function, *args), [peer for peer in peers if peer in REWRITES]
    else:
        expected = function(*args)
    ours = partial(torch.compile(function, dynamic=False, backend="cudnnc", options={"strict": True}), *args)
    calls = {"cudnnc": checked(ours, expected, name)}
    for peer in peers:
        try:
            if call := peer_call(peer, workload, function, args):
                call()
                calls[peer] = checked(call, expected, "it") if peer in REWRITES else call
        except Exception as error:
            print(f"{name}: {peer} is left out. {type(error).__name__}: {str(error)[:300]}", flush=True)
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
        speed_up = f"{min(peers.values()) / ours:.2f}x" if peers else ""
        cells = (ours, listed, speed_up, f"{goal}x" if goal else "", len(row["kernels"]))
        table.add_row(row["name"], *map(str, cells), str(row["wall_us"]["cudnnc"]))
    Console(width=150).print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=LAYERS, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", default="eager,inductor,flex,frontend", help=f"of {', '.join(PEERS)}")
    parser.add_argument("--milliseconds", type=float, default=100, help="the length of each of five rounds")
    parser.add_argument("--json", type=argparse.FileType("a"), help="append every figure to this file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    peers = [peer for peer in options.peers.split(",") if peer]
    if unknown := set(peers) - set(PEERS):
        parser.error(f"there is no peer {unknown.pop()}")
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
        rows.append(measure(name, contenders(name, peers), options.milliseconds))
        torch.cuda.empty_cache()  # the peers' captured graphs leave their pools behind
    for row, call in rows:  # last, since the profiler slows every later launch
        row["kernels"] = kernels_of(call)
        if options.json:
            print(json.dumps(row), file=options.json, flush=True)
    if rows:
        show([row for row, _ in rows])


if __name__ == "__main__":
    main()
