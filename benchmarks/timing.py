"""Wall time. GPU time is taken as the tuner takes it, by `cudnnc.lowering.tuning.timing`."""

import time

import torch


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
