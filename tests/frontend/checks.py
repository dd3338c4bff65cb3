"""Data and comparisons that the tests of single operations share."""

import pytest
import torch

from cudnnc.frontends import cudnn
from cudnnc.frontends.cudnn.description import Node, Tensor

from .harness import Case, assert_close

UNSUPPORTED = cudnn.cudnnGraphNotSupportedError
F32_ULPS = 32
"""For sums in any order, and for the GPU's approximate roots and exponentials."""
TF32_ULPS = 2 * 2**13
"""TF32 lacks 13 of f32's bits."""


def normal(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype)


def integers(*shape, low=-128, high=128, dtype=torch.int8):
    return torch.randint(low, high, shape, dtype=dtype)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def column_major(tensor):
    return tensor.mT.contiguous().mT


def add_node(case, tag, given, ports):
    """For the nodes that only Frontend's JSON and C++ have."""
    description = case.graph.description
    outputs = {port: Tensor(description, port, is_virtual=True) for port in ports.split()}
    description.nodes.append(Node(tag, tag.lower(), given, outputs, {}))
    return list(outputs.values())


def check(case, expected, ulps=2, f32_ulps=F32_ULPS):
    """`expected` maps each output to its values. Integers and booleans must be exact."""
    outcomes = case.outcomes(*expected)
    for position, (output, wanted) in enumerate(expected.items()):
        own = {f"{output.name} on {plan}": [results[position]] for plan, results in outcomes.items()}
        is_wide = output.get_data_type() in (cudnn.data_type.FLOAT, cudnn.data_type.DOUBLE)
        assert_close(own, wanted.detach(), ulps=f32_ulps if is_wide else ulps)
    return outcomes


def check_exactly(case, expected):
    return check(case, expected, ulps=0, f32_ulps=0)


def assert_refused(build, error, words):
    """`build` takes the graph and a maker of inputs, and returns the outputs of a node that it names "culprit"."""
    graph = Case().graph

    def tensor(*dim, dtype=torch.float16, **more):
        return graph.tensor(dim, data_type=dtype, **more)

    outputs = build(graph, tensor)
    for output in filter(None, outputs if isinstance(outputs, list) else [outputs]):
        output.set_output(True)
    with pytest.raises(error, match=words) as caught:
        graph.build()
    assert "culprit" in str(caught.value)
