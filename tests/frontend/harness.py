"""Runs a graph through each kind of plan that it has: whole on cuDNN, split, and on our kernels alone."""

import math
import os

import torch

from cudnnc.frontends import cudnn
from cudnnc.frontends.cudnn.data_types import TORCH_NAMES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FLOAT = cudnn.data_type.FLOAT


def new_graph(io=cudnn.data_type.HALF, **more):
    """Without a GPU it is for a cuDNN that has the errata, whichever is installed."""
    more = ({"cudnn_version": "9.19.0"} if DEVICE == "cpu" else {}) | more
    return cudnn.pygraph(io_data_type=io, intermediate_data_type=FLOAT, compute_data_type=FLOAT, **more)


def on_device(tensor):
    """A copy with the same strides, gaps included."""
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=DEVICE)
    whole = [tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()]
    memory = tensor.as_strided(whole, [1]).to(DEVICE, copy=True)
    return copy.set_(memory.untyped_storage(), 0, tensor.shape, tensor.stride())


class Case:
    """A graph, and the data of its inputs."""

    def __init__(self, io=cudnn.data_type.HALF, record=None, **more):
        """With a `record`, only its plan runs."""
        self.graph, self.feeds, self.record = new_graph(io, **more), {}, record

    def input(self, data, **declared):
        """`data` is a CPU tensor. `declared` replaces arguments of `pygraph.tensor`."""
        tensor = self.graph.tensor(**{"dim": data.shape, "stride": data.stride(), "data_type": data.dtype} | declared)
        self.feeds[tensor] = data if tensor.is_pass_by_value else on_device(data)
        return tensor

    def number(self, value, dtype=torch.float32, rank=4):
        return self.input(torch.full([1] * rank, value, dtype=dtype), is_pass_by_value=True)

    def outcomes(self, *outputs, buffers=None):
        """For each kind of plan, its name and the outputs on the CPU. `buffers` gives the likes of some outputs."""
        graph, found = self.graph, {}
        for output in outputs:
            output.set_output(True)
        graph.create_execution_plan(*self.record) if self.record else graph.create_execution_plans()
        for index in range(graph.get_execution_plan_count()):
            name = graph.get_plan_name_at_index(index)
            kind = "cudnn" if name.startswith("eng") else name
            if kind not in found and self._builds(index, may_decline=kind == "cudnn"):
                results = [poisoned(output, (buffers or {}).get(output)) for output in outputs]
                workspace = torch.full([graph.get_workspace_size()], 0xFF, dtype=torch.uint8, device=DEVICE)
                graph.execute(self.feeds | dict(zip(outputs, results, strict=True)), workspace)
                found[kind] = [result.cpu() for result in results]
        assert found, "no plan ran"
        return found

    def _builds(self, index, may_decline):
        try:
            self.graph.build_plan_at_index(index)
        except cudnn.cudnnGraphNotSupportedError:
            if may_decline:
                return False
            raise
        self.keep_kernels(self.graph)
        return True

    @staticmethod
    def keep_kernels(graph):
        """For a GPU machine that has no compiler."""
        if os.environ.get("CUDNNC_TESTS_BUILD_KERNELS") and DEVICE == "cpu":
            graph.serialize(as_bytes=True)


def poisoned(output, like=None):
    if like is None:
        dtype = getattr(torch, TORCH_NAMES[output.get_data_type()])
        like = torch.empty_strided(output.get_dim(), output.get_stride(), dtype=dtype)
    buffer = on_device(like)
    buffer.untyped_storage().fill_(0xFF if buffer.is_floating_point() else 1)
    return buffer


def assert_close(outcomes, *expected, ulps=4):
    """Within so many steps of each output's dtype at the size of the expected values, which are in f64."""
    for plan, results in outcomes.items():
        for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            step = torch.finfo(result.dtype).eps if result.is_floating_point() else 0
            finite = wanted[wanted.isfinite()].double()
            size = math.sqrt(finite.square().mean()) if finite.numel() else 0
            torch.testing.assert_close(
                result.double(),
                wanted.double(),
                rtol=ulps * step,
                atol=ulps * step * size,
                equal_nan=True,
                msg=lambda text, label=f"{plan}, output {position}": f"{label}: {text}",
            )
