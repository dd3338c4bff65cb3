"""Makes each kind of launch ready, so that a call only adds addresses."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .aten import AtenProgram
from .driver import Gpu
from .errors import RunError
from .kernels import KernelBinary
from .program import Call, Json, Launcher

if TYPE_CHECKING:
    import torch


def tensor_at(buffer: Json, owners: Sequence["torch.Tensor"]) -> "torch.Tensor":
    import torch

    owner, dtype = owners[buffer["base"]], getattr(torch, buffer["dtype"])
    start = (owner.storage_offset() * owner.element_size() + buffer["offset"]) // dtype.itemsize
    return owner.new_empty(0, dtype=dtype).set_(owner.untyped_storage(), start, buffer["shape"], buffer["strides"])


def on_tensors(
    run: Callable[[list["torch.Tensor"], list[int], "torch.device"], None], launch: Json, kind: str
) -> Launcher:
    def launch_on_tensors(call: Call) -> None:
        run([tensor_at(buffer, call.owners) for buffer in launch["buffers"]], launch["sizes"], call.owners[-1].device)

    return Launcher(launch_on_tensors, kind)


def on_gpu(gpu: Gpu, kernels: Mapping[str, KernelBinary], callee: Json, launch: Json) -> Launcher:
    places = [(buffer["base"], buffer["offset"]) for buffer in launch["buffers"]]
    if callee["kind"] == "aten":
        return on_tensors(AtenProgram(callee["program"]).run, launch, "aten")
    if callee["kind"] == "backend":
        from .cudnn_plans import plan_for

        plan = plan_for(callee, gpu.index)

        def execute(call: Call) -> None:
            plan.execute(tuple(call.addresses[base] + offset for base, offset in places), call.workspace, call.stream)

        return Launcher(execute, "backend", plan.workspace)
    if callee["key"] not in kernels:
        raise RunError(f"the kernel for {launch['label']} was not built; compile without build=False")
    return _kernel(kernels[callee["key"]].function(), places, launch["sizes"], gpu.sm_count)


def _kernel(function: Callable[..., Any], places: list[tuple[int, int]], sizes: list[int], sm_count: int) -> Launcher:
    import tvm_ffi

    converted = tvm_ffi.convert(sizes)

    def launch(call: Call) -> None:
        addresses = call.addresses
        function([addresses[base] + offset for base, offset in places], converted, sm_count, call.stream)

    return Launcher(launch, "kernel")
