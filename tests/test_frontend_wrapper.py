"""`cudnn.Graph` and the decorators."""

import weakref

import pytest
import torch
import tvm_ffi
from frontend.harness import Case

from cudnnc.frontends import cudnn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TYPES = {"io_data_type": torch.float16, "intermediate_data_type": torch.float32, "compute_data_type": torch.float32}


def rand(*shape):
    return torch.randn(shape, dtype=torch.float16, device=DEVICE)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0.02, check_dtype=False)


def linear(**options):
    """The graph, its example arrays and its output."""
    examples = a, b, bias = rand(1, 16, 32), rand(1, 32, 16).requires_grad_(), rand(1, 1, 16)
    with cudnn.Graph(**TYPES, **options) as graph:
        y = graph.bias(graph.matmul(a, B=b, name="mm"), bias=bias).set_output(True).set_name("y")
    return graph, examples, y


@pytest.mark.parametrize("handle", [None, "auto", cudnn.create_handle], ids=["none", "auto", "own"])
def test_a_positional_call(handle):
    graph, examples, _ = linear(
        handle=handle() if callable(handle) else handle, inputs=["mm::0", "mm::B", "bias.0::bias"], outputs=["y"]
    )
    a, b, bias = map(torch.randn_like, examples)
    close(graph(a, b, bias), a @ b + bias)
    with pytest.raises(ValueError, match=r"takes 3 argument\(s\), but got 2"):
        graph(a, b)


def test_the_order_can_be_set_by_example_arrays_tensors_and_uids():
    graph, (a, b, bias), y = linear()
    with pytest.raises(ValueError, match="set_io_tuples"):
        graph(a, b, bias)
    for output in (y, y.get_uid(), "bias.0::OUT_0"):
        graph.set_io_tuples([bias, b, a], [output])
        close(graph(bias, b, a), a @ b + bias)


def test_a_dict_gets_the_outputs_that_it_lacks():
    graph, (a, b, bias), y = linear()
    arrays = {"mm::A": a, "mm::B": b, "bias.0::bias": bias}
    graph(arrays | {y: (own := rand(1, 16, 16))})
    close(own, a @ b + bias)
    assert graph(arrays) is arrays and torch.equal(arrays["bias.0::OUT_0"], own)
    with pytest.raises(RuntimeError, match="no array for 'mm::B'"):
        graph({"mm::A": a, "bias.0::bias": bias})


def test_a_host_scalar_goes_by_value_and_outputs_lie_with_the_other_inputs():
    x, scale, epsilon = rand(4, 1, 32), rand(1, 1, 32), torch.full((1, 1, 1), 0.5)
    ports = {"inputs": ["n::epsilon", "n::input", "n::scale"], "outputs": ["n::Y", "n::INV_VARIANCE"]}
    with cudnn.Graph(**TYPES, **ports) as graph:
        phase = cudnn.norm_forward_phase.TRAINING
        for output in graph.rmsnorm(input=x, scale=scale, epsilon=epsilon, norm_forward_phase=phase, name="n"):
            output.set_output(True)
    y, inverse = graph(epsilon * 4, x, scale)
    close(inverse, (x.float().square().mean(-1, keepdim=True) + 2).rsqrt())
    close(y, x * inverse * scale)


def test_an_example_stands_for_one_tensor_and_is_not_kept_alive():
    x = rand(1, 4, 8)
    with cudnn.Graph(**TYPES, inputs=["cat::inputs::0", "mul.0::b"], outputs=["cat::OUT_0"]) as graph:
        doubled = graph.mul(x, graph.tensor_like(x)).set_data_type(torch.float16)
        graph.concatenate(axis=1, inputs=[x, doubled], name="cat").set_output(True)
    Case.keep_kernels(graph)
    close(graph(x, torch.full_like(x, 2)), torch.cat([x, x * 2], 1))
    example = weakref.ref(x)
    del x
    assert example() is None


def test_arrays_of_another_library():
    array = tvm_ffi.from_dlpack(x := rand(2, 8))
    with cudnn.Graph(**TYPES, inputs=[array], outputs=["neg.0::OUT_0"]) as graph:
        graph.neg(array).set_output(True)
    assert torch.equal(graph(array), -x)


def test_the_caller_can_own_the_workspace():
    graph, (a, b, bias), y = linear(workspace_alloc=False)
    graph.set_io_tuples([a, b, bias], [y])
    with pytest.raises(RuntimeError, match="workspace="):
        graph(a, b, bias)
    workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=DEVICE)
    close(graph(a, b, bias, workspace=workspace), a @ b + bias)


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ("mm::A", [], "inputs must be a list"),
        (["mm::X"], [], r"inputs\[0\] \('mm::X'\) is not in the graph, whose ports are mm::A"),
        (["mm::A", "mm::0"], [], r"inputs\[1\] \('mm::0'\) is listed twice"),
        (["mm::A"], ["mm::C"], r"outputs\[0\] \('mm::C'\) is virtual"),
        (["mm::A", "mm::B", "bias.0::bias"], [], "'y' is not virtual, so it must be among"),
    ],
)
def test_a_bad_order_is_refused(inputs, outputs, message):
    with pytest.raises(ValueError, match=message):
        linear()[0].set_io_tuples(inputs, outputs)


def test_the_block_owns_the_life_cycle():
    with pytest.raises(ValueError, match="a node called 'r' already"), cudnn.Graph(**TYPES) as graph:
        graph.relu(graph.relu(rand(2, 8), name="r"), name="r")
    with pytest.raises(RuntimeError, match="only after its `with` block"):
        graph({})
    with pytest.raises(RuntimeError, match="only once"), graph:
        pass
    for method in ("validate", "build", "execute", "deselect_engines"):
        with pytest.raises(RuntimeError, match=f"use a pygraph to call {method}"):
            getattr(graph, method)


def test_jit_builds_once_under_a_cache():
    @cudnn.jit(heur_modes=cudnn.heur_mode.A)
    @cudnn.graph_cache(key_fn=lambda x: x.shape)
    def negation(x):
        with cudnn.graph(cudnn.create_handle()) as (graph, tensors):
            tensors += [graph.tensor_like(x)]
            tensors += [graph.neg(tensors[0]).set_output(True)]
            return graph, tensors

    x, y = rand(2, 8), rand(2, 8)
    graph, uids = negation(x)
    graph.execute(dict(zip(uids, (x, y), strict=True)), torch.empty(graph.get_workspace_size(), device=DEVICE))
    assert torch.equal(y, -x) and negation(y) == (graph, uids)
    assert negation.__wrapped__.__wrapped__(x)[0] is not graph


def test_the_cache_drops_its_oldest_entry():
    calls = []
    remember = cudnn.graph_cache(lambda key: key, maxsize=2)(calls.append)
    for key in "abacba":
        remember(key)
    assert "".join(calls) == "abca"
