"""Makes each kind of launch ready, so that a call only adds addresses."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING

from . import first_use
from .aten import AtenProgram
from .driver import Gpu
from .errors import RunError
from .kernels import KernelBinary
from .program import Call, Json, Launcher

if TYPE_CHECKING:
    import torch

    from .cudnn_plans import BackendPlan

_ARGUMENTS_KEPT = 32
_BITS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}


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
    if callee["kind"] == "aten":
        return on_tensors(AtenProgram(callee["program"]).run, launch, "aten")
    if callee["kind"] == "backend":
        from .cudnn_plans import plan_for

        return on_cudnn(plan_for(callee, gpu.index), launch)
    if callee["key"] not in kernels:
        raise RunError(f"the kernel for {launch['label']} was not built; compile without build=False")
    return on_kernel(kernels[callee["key"]], launch, gpu)


def _addresses_for(launch: Json) -> Callable[[Sequence[int]], tuple[int, ...]]:
    places = [(buffer["base"], buffer["offset"]) for buffer in launch["buffers"]]
    if len(places) > 1 and not any(offset for _, offset in places):
        return itemgetter(*(base for base, _ in places))
    return lambda addresses: tuple([addresses[base] + offset for base, offset in places])


def on_cudnn(plan: "BackendPlan", launch: Json) -> Launcher:
    addresses_of = _addresses_for(launch)

    def execute(call: Call) -> None:
        plan.execute(addresses_of(call.addresses), call.workspace, call.stream)

    return Launcher(execute, "backend", plan.workspace, _reads_host(launch))


def on_kernel(kernel: KernelBinary, launch: Json, gpu: Gpu, share: int | None = None) -> Launcher:
    """`share` is how many SMs it may take. A cluster needs two."""
    import tvm_ffi

    first_use.require_passed(kernel, gpu)
    sm_count = max(share or gpu.sm_count, 2)
    function, sizes, addresses_of = kernel.function(), tvm_ffi.convert(launch["sizes"]), _addresses_for(launch)
    converted = lru_cache(_ARGUMENTS_KEPT)(tvm_ffi.convert)
    numbers = [(n, _BITS[buffer["bytes"]]) for n, buffer in enumerate(launch["buffers"]) if buffer["by_value"]]

    def start(call: Call) -> None:
        function(converted(addresses_of(call.addresses)), sizes, sm_count, call.stream)

    def start_with_numbers(call: Call) -> None:
        addresses = list(addresses_of(call.addresses))
        for position, bits in numbers:
            addresses[position] = bits.from_address(addresses[position]).value
        function(converted(tuple(addresses)), sizes, sm_count, call.stream)

    return Launcher(start_with_numbers if numbers else start, "kernel", reads_host=bool(numbers))


def _reads_host(launch: Json) -> bool:
    return any(buffer["by_value"] for buffer in launch["buffers"])
