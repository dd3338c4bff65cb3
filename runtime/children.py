"""Runs jobs in child processes under a time limit, so that a hang or a fault costs one job and never the caller.

An entry is `module:function`. The child calls it once with the settings, and what that returns with each job.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .errors import RunError

Outcome = dict[str, Any]
"""What the job returned, or else a "fault" if it hung or ended its process, or an "error" if it raised."""

START_SECONDS = 120


class _Child:
    def __init__(self, entry: str, settings: Any) -> None:
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, entry, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        if failure := self.ask(None, START_SECONDS):
            self.stop()
            raise RunError(f"a child process did not start: {failure.get('fault') or failure['error']}")

    def ask(self, job: Any, seconds: float) -> Outcome:
        process, overdue = self._process, threading.Event()
        assert process.stdin and process.stdout
        timer = threading.Timer(seconds, lambda: (overdue.set(), process.kill()))
        timer.start()
        try:
            if job is not None:
                process.stdin.write(json.dumps(job).encode() + b"\n")
                process.stdin.flush()
            answer = process.stdout.readline()
        except BrokenPipeError:
            answer = b""
        finally:
            timer.cancel()
        if overdue.is_set():
            return {"fault": f"it ran past its time limit of {seconds:g} s"}
        if answer.endswith(b"\n"):
            return json.loads(answer)
        self._errors.seek(0)
        return {"fault": f"its process ended with status {process.wait()}: {self._errors.read()[-300:].strip()}"}

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._errors.close()


def run_jobs(entry: str, settings: Any, jobs: Sequence[Any], seconds: float, workers: int = 1) -> Iterator[Outcome]:
    """In the jobs' order. After a fault or an error the next job gets a new process, since CUDA's errors stick."""
    own, started = threading.local(), list[_Child]()

    def run(job: Any) -> Outcome:
        if getattr(own, "child", None) is None:
            own.child = _Child(entry, settings)
            started.append(own.child)
        outcome = own.child.ask(job, seconds)
        if "fault" in outcome or "error" in outcome:
            started.remove(own.child)
            own.child = own.child.stop()
        return outcome

    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(run, jobs)
    finally:
        pool.shutdown(cancel_futures=True)
        for child in started:
            child.stop()


def _serve(entry: str, settings: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for an answer

    def answer(outcome: Outcome) -> None:
        print(json.dumps(outcome), file=answers, flush=True)

    try:
        module, _, function = entry.partition(":")
        work = getattr(importlib.import_module(module), function)(json.loads(settings))
        answer({})
        for line in sys.stdin:
            answer(work(json.loads(line)))
    except Exception as error:  # the parent reports it
        answer({"error": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    _serve(*sys.argv[1:])
