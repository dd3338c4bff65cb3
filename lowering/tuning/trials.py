"""What the tuner's child process does: it checks candidates against the reference at their real sizes, and times them.

A job has the `reference` plan, the `plans` to try, the `block_scales` among their arguments, the `coarsest` float
dtype that the work passes through, and how many `rounds` to time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...runtime.children import Outcome
from ...runtime.errors import DeclinedError
from ...runtime.executable import Executable
from ...runtime.program import Binding, Json, Program
from ..cache import KernelCache
from ..examples import random_arguments
from .timing import captured, interleaved_us

_MILLISECONDS = 10
_STEPS = 4
"""How far a result may lie from the reference, in steps of the coarsest dtype at the result's size."""
_FINEST_STEP = 2**-12
"""Long sums in f32 differ by their order."""
_SHARE_OF_TIES = 1e-3


def disagreement(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], step: float) -> str | None:
    """A comparison's outcome may differ where its operands are nearly equal."""
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if result.is_floating_point():
            own = max(_STEPS * step, _STEPS * _FINEST_STEP, torch.finfo(result.dtype).eps)
            result, wanted = result.float(), wanted.float()
            size = wanted.nan_to_num(0, 0, 0).square().mean().sqrt().item()
            wrong = int((~result.isclose(wanted, own, own * size if math.isfinite(size) else 0, True)).sum())
        else:
            wrong = int((result != wanted).sum())
            wrong *= wrong > _SHARE_OF_TIES * result.numel()
        if wrong:
            return f"it gave a wrong result, in {wrong} elements of result {number}"
    return None


def _loaded(plan: Json) -> Executable:
    """Without first-use checks, for which this trial stands."""
    keys = (callee["key"] for callee in plan["callees"].values() if callee["kind"] == "kernel")
    found = {key: KernelCache().load(key) for key in keys}
    return Executable(Program(plan, {key: replace(binary, case=None) for key, binary in found.items() if binary}))


def _poison_free_memory(expected: Sequence[torch.Tensor]) -> None:
    """The allocator hands the same memory out again, where the last candidate's right answer would still lie."""
    for spoilt in [
        torch.empty(each.untyped_storage().nbytes(), dtype=torch.uint8, device=each.device) for each in expected
    ]:
        spoilt.fill_(0xFF)


class _Trials:
    def __init__(self, device: torch.device) -> None:
        self.device, self.reference = device, None
        self.arguments: list[Any] = []
        self.expected: list[torch.Tensor] = []

    def __call__(self, job: Json) -> Outcome:
        if job["reference"] != self.reference:
            self.arguments, self.expected, plan = [], [], job["reference"]
            binding = Binding(plan, [symbol["hint"] for symbol in plan["symbols"]])
            self.arguments = random_arguments(binding.arguments, self.device, job["block_scales"])
            self.expected, self.reference = _loaded(plan)(self.arguments), plan
            torch.cuda.synchronize()
        calls = [partial(_loaded(plan), self.arguments) for plan in job["plans"]]
        try:
            for call in calls:
                _poison_free_memory(self.expected)
                if wrong := disagreement(call(), self.expected, torch.finfo(getattr(torch, job["coarsest"])).eps):
                    return {"wrong": wrong}
            times = interleaved_us(dict(enumerate(map(captured, calls))), job["rounds"], _MILLISECONDS)
        except DeclinedError as error:
            return {"declined": str(error)}
        except torch.AcceleratorError as error:
            return {"fault": f"it faulted: {str(error).splitlines()[0]}"}
        return {"microseconds": [*times.values()]}


def serve(device: int) -> Callable[[Json], Outcome]:
    torch.cuda.set_device(device)
    torch.backends.fp32_precision = "ieee"  # pyright: ignore[reportAttributeAccessIssue]
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # pyright: ignore[reportAttributeAccessIssue]
    return _Trials(torch.device("cuda", device))
