"""Launches a long plan as one CUDA graph, once it has been called twice with the same addresses."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from . import driver
from .program import Call, Launcher

SHORTEST_PLAN = 4
GRAPHS_KEPT = 8

_captured_by_users: set[Launcher] = set()
"""A user's CUDA graph may launch these for as long as the process lives, so their cuDNN plans are never freed."""


class _Graph:
    def __init__(self, launchers: Sequence[Launcher], call: Call) -> None:
        api = driver.api()
        self._destroy, self.executable = api.cuGraphExecDestroy, None
        stream = driver.call("cuStreamCreate", api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        driver.call("cuStreamBeginCapture", stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            recording = replace(call, stream=int(stream))
            for launcher in launchers:
                launcher.run(recording)
        finally:
            graph = driver.call("cuStreamEndCapture", stream)
            driver.call("cuStreamDestroy", stream)
        self.executable = driver.call("cuGraphInstantiate", graph, 0)
        driver.call("cuGraphDestroy", graph)

    def __del__(self) -> None:
        if self.executable is not None:
            self._destroy(self.executable)  # the driver waits for launches in flight


class Replayer:
    def __init__(self, launchers: Sequence[Launcher]) -> None:
        self._launchers, kinds = launchers, {launcher.kind for launcher in launchers}
        self._replays = len(launchers) >= SHORTEST_PLAN and "aten" not in kinds
        self._replays = self._replays and not any(launcher.reads_host for launcher in launchers)
        self._minds_capture = self._replays or "backend" in kinds
        self._seen: OrderedDict[tuple[Any, ...], _Graph | None] = OrderedDict()
        self._lock = threading.Lock()

    def launch(self, call: Call, replay: bool = True) -> None:
        if self._minds_capture and driver.is_capturing(call.stream):
            _captured_by_users.update(self._launchers)
        elif self._replays and replay and self._replayed(call):
            return
        for launcher in self._launchers:
            launcher.run(call)

    def _replayed(self, call: Call) -> bool:
        key = tuple(call.addresses)
        with self._lock:
            if key not in self._seen:
                self._seen[key] = None
                if len(self._seen) > GRAPHS_KEPT:
                    self._seen.popitem(last=False)
                return False
            self._seen.move_to_end(key)
            graph = self._seen[key] = self._seen[key] or _Graph(self._launchers, call)
            driver.call("cuGraphLaunch", graph.executable, call.stream)
        return True
