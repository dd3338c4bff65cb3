"""What the tuner's child process does: it checks candidates against the reference at their real sizes, and times them.

A job has the `reference` plan, the `plans` to try, the `roles` of some of their arguments, the `coarsest` float dtype
that the work passes through, and how many `rounds` to time.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...runtime.arguments import memory_of
from ...runtime.aten import AtenProgram
from ...runtime.children import Outcome
from ...runtime.direct import span_of
from ...runtime.errors import DeclinedError
from ...runtime.executable import Executable
from ...runtime.program import Binding, Json, Program
from ..cache import KernelCache
from ..examples import random_arguments
from .timing import captured, interleaved_us

_MILLISECONDS = 10
_STEPS = 4
_FINEST_STEP = 2**-12
"""Long sums in f32 differ by their order."""
_SHARE_OF_TIES = 1e-3
_SCALE_OF_ONE = 127


def arguments_for(job: Json, device: torch.device) -> list[Any]:
    """A product's sums stay near 1, as a model's do, so that no epilogue makes much of a rounding."""
    plan = job["reference"]
    arguments = random_arguments(Binding.at_hints(plan).arguments, device)
    for position, role in job["roles"]:
        memory = memory_of(arguments[position])
        if isinstance(role, float):
            memory.mul_(role)
        elif role == "pairs":
            memory.view(torch.uint8).random_()
        elif memory.dtype == torch.float8_e4m3fn:
            memory.copy_(memory.float().abs())
        else:
            memory.view(torch.uint8).add_(_SCALE_OF_ONE)
    return arguments


def references(plan: Json, arguments: Sequence[Any]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each result as ATen gives it, and as it is with no rounding to 16 bits anywhere."""
    ((step,),), binding = plan["steps"], Binding.at_hints(plan)
    (launch,) = binding.resolve(step["launches"])
    program, count = plan["callees"][launch["callee"]]["program"], len(launch["buffers"]) - len(plan["returns"])
    inputs = [arguments[buffer["base"]] for buffer in launch["buffers"][:count]]
    device = max((each.device for each in inputs), key=lambda each: each.type == "cuda")
    widened = [each.float() if each.dtype in (torch.float16, torch.bfloat16) else each for each in inputs]
    plain = AtenProgram(program).evaluate(inputs, launch["sizes"], device)
    wide = AtenProgram(re.sub('"b?float16"', '"float32"', program)).evaluate(widened, launch["sizes"], device)
    return [*zip(plain, wide, strict=True)]


def disagreement(
    results: Sequence[torch.Tensor], expected: Sequence[Sequence[torch.Tensor]], step: float
) -> str | None:
    """An element may be twice as far off as ATen's worst, and a few steps more. Some integers may sit on a tie."""
    for number, (result, pair) in enumerate(zip(results, expected, strict=True)):
        got, (plain, wide) = result.float(), (each.float() for each in pair)
        errors, sizes = (each.nan_to_num(0, 0, 0).abs() for each in (plain - wide, wide))
        margin, ties = 2 * errors.max(), _SHARE_OF_TIES * got.numel()
        if result.dtype == torch.bool:
            margin, ties = 0, ties + 2 * errors.sum()
        elif result.is_floating_point():
            relative = max(_STEPS * step, _STEPS * _FINEST_STEP, torch.finfo(result.dtype).eps)
            margin, ties = margin + relative * (sizes + sizes.mean()), 0
        agrees = ((got - wide).abs() <= margin) | (got == plain) | (got.isnan() & plain.isnan())
        if (wrong := int((~agrees).sum())) > ties:
            return f"it gave a wrong result, in {wrong} elements of result {number}"
    return None


def _loaded(plan: Json) -> Executable:
    """Without first-use checks, for which this trial stands."""
    keys = (callee["key"] for callee in plan["callees"].values() if callee["kind"] == "kernel")
    found = {key: KernelCache().load(key) for key in keys}
    return Executable(Program(plan, {key: replace(binary, case=None) for key, binary in found.items() if binary}))


def _poison_free_memory(plan: Json, device: torch.device) -> None:
    """The allocator hands the same memory out again, where the last candidate's right answer would still lie."""
    outputs = Binding.at_hints(plan).outputs
    for spoilt in [torch.empty(span_of(output), dtype=torch.uint8, device=device) for output in outputs]:
        spoilt.fill_(0xFF)


class _Trials:
    def __init__(self, device: torch.device) -> None:
        self.device, self.reference = device, None
        self.arguments: list[Any] = []
        self.expected: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __call__(self, job: Json) -> Outcome:
        if job["reference"] != self.reference:
            self.arguments, self.expected = [], []
            self.arguments = arguments_for(job, self.device)
            self.expected, self.reference = references(job["reference"], self.arguments), job["reference"]
            torch.cuda.synchronize()
        calls = [partial(_loaded(plan), self.arguments) for plan in job["plans"]]
        try:
            for call in calls:
                _poison_free_memory(job["reference"], self.device)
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
