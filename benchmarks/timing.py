"""How everything here is timed."""

import statistics
import time

import torch

_LARGER_THAN_L2 = 256 << 20


def captured(call):
    """One replay of the call as a CUDA graph, which holds no host cost."""
    for _ in range(2):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def gpu_us(replay, milliseconds=100):
    """The median time of a replay, with the L2 cache flushed before each."""
    flush = torch.empty(_LARGER_THAN_L2 // 4, dtype=torch.int32, device="cuda")

    def sample(count):
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            flush.zero_()
            start.record()
            replay()
            end.record()
        torch.cuda.synchronize()
        return statistics.median(1e3 * start.elapsed_time(end) for start, end in events)

    return sample(max(int(1e3 * milliseconds / (sample(5) + 70)), 5))


def interleaved_us(replays, rounds=5, milliseconds=100):
    """Power throttling drifts, so the contenders take turns; each gets the median of its rounds."""
    times = {name: [] for name in replays}
    for _ in range(rounds):
        for name, replay in replays.items():
            times[name].append(gpu_us(replay, milliseconds))
    return {name: statistics.median(samples) for name, samples in times.items()}


def wall_us(call, repeats=50):
    """The mean of back-to-back calls from Python, which is what a user gets."""
    for _ in range(5):
        call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / repeats
