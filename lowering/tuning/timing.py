"""How the tuner and the benchmarks time work on the GPU."""

import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

K = TypeVar("K")
Replay = Callable[[], object]
_LARGER_THAN_L2 = 256 << 20
_FLUSH_US = 70


def captured(call: Replay) -> Replay:
    """One replay of the call as a CUDA graph, which holds no host cost."""
    for _ in range(2):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def gpu_us(replay: Replay, milliseconds: float = 100) -> float:
    """The median time of a replay, with the L2 cache flushed before each."""
    flush = torch.empty(_LARGER_THAN_L2 // 4, dtype=torch.int32, device="cuda")

    def sample(count: int) -> float:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            flush.zero_()
            start.record()
            replay()
            end.record()
        torch.cuda.synchronize()
        return statistics.median(1e3 * start.elapsed_time(end) for start, end in events)

    return sample(max(int(1e3 * milliseconds / (sample(5) + _FLUSH_US)), 5))


def interleaved_us(replays: Mapping[K, Replay], rounds: int = 5, milliseconds: float = 100) -> dict[K, float]:
    """Power throttling drifts, so the contenders take turns; each gets the median of its rounds."""
    times: dict[K, list[float]] = {name: [] for name in replays}
    for _ in range(rounds):
        for name, replay in replays.items():
            times[name].append(gpu_us(replay, milliseconds))
    return {name: statistics.median(samples) for name, samples in times.items()}
