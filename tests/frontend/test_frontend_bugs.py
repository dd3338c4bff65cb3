"""Two of Frontend's bugs: attention's undeclared outputs were refused, and its unified op took fp32."""

import pytest
import torch

from cudnnc.frontends import cudnn

from .harness import FLOAT, Case, assert_close, new_graph

HALF, FP8 = cudnn.data_type.HALF, cudnn.data_type.FP8_E4M3
AUTO, UNIFIED = cudnn.attention_implementation.AUTO, cudnn.attention_implementation.UNIFIED
Q, KV, STATS = [2, 4, 16, 128], [2, 2, 32, 128], [2, 4, 16, 1]
DIMS = {"O": Q, "Stats": STATS, "dQ": Q, "dK": KV, "dV": KV}

any_precision = pytest.mark.parametrize("dtype", [HALF, FP8], ids=["half", "fp8"])
any_output = pytest.mark.parametrize("port", DIMS)


def bhsd(dim):
    return [dim[1] * dim[2] * dim[3], dim[2] * dim[3], dim[3], 1]


def bshd(dim):
    return [dim[1] * dim[2] * dim[3], dim[3], dim[1] * dim[3], 1]


def attention(port, dtype):
    """The graph that has this output, and its outputs by port. Its inputs are BSHD."""
    graph = new_graph(dtype)
    q, k, v, o, d_o = (graph.tensor(dim, bshd(dim)) for dim in (Q, KV, KV, Q, Q))
    stats, scale = graph.tensor(STATS, data_type=FLOAT), graph.tensor([1] * 4, data_type=FLOAT)
    if port in ("O", "Stats"):
        ports, builder = ("O", "Stats"), graph.sdpa_fp8 if dtype is FP8 else graph.sdpa
        results = builder(q, k, v, *[scale] * (6 if dtype is FP8 else 0), generate_stats=True)
    else:
        ports, builder = ("dQ", "dK", "dV"), graph.sdpa_fp8_backward if dtype is FP8 else graph.sdpa_backward
        results = builder(q, k, v, o, d_o, stats, *[scale] * (12 if dtype is FP8 else 0))
    return graph, {name: result.set_output(True) for name, result in zip(ports, results, strict=False)}


def layouts(outputs):
    return {port: (tensor.get_dim(), tensor.get_stride()) for port, tensor in outputs.items()}


@any_precision
@pytest.mark.parametrize("port", ["O", "dQ"], ids=["forward", "backward"])
def test_undeclared_outputs_are_packed_bhsd(port, dtype):
    graph, outputs = attention(port, dtype)
    graph.validate()
    assert layouts(outputs) == {name: (DIMS[name], bhsd(DIMS[name])) for name in outputs}
    assert [each.get_data_type() for each in outputs.values()] == [FLOAT if n == "Stats" else dtype for n in outputs]
    graph.create_execution_plans()
    graph.check_support()


@any_precision
@any_output
def test_a_declared_layout_survives_exactly(port, dtype):
    graph, outputs = attention(port, dtype)
    dim = DIMS[port]
    with_gaps = bshd([*dim[:3], dim[3] + 16])
    outputs[port].set_dim(dim).set_stride(with_gaps)
    graph.build_operation_graph()
    graph.create_execution_plans()
    assert layouts(outputs) == {name: (DIMS[name], with_gaps if name == port else bhsd(DIMS[name])) for name in outputs}


@any_precision
@any_output
@pytest.mark.parametrize("part", ["dim", "stride"])
def test_half_a_layout_is_an_error(port, dtype, part):
    graph, outputs = attention(port, dtype)
    outputs[port].set_dim(DIMS[port]) if part == "dim" else outputs[port].set_stride(bhsd(DIMS[port]))
    with pytest.raises(ValueError, match=rf"\b{port.lower()} must declare both its dims and its strides, or neither"):
        graph.validate()


@any_precision
@pytest.mark.parametrize("port", ["O", "dQ", "dK", "dV"])
def test_a_last_stride_other_than_1_is_an_error(port, dtype):
    graph, outputs = attention(port, dtype)
    outputs[port].set_dim(DIMS[port]).set_stride([2 * stride for stride in bhsd(DIMS[port])])
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=f"the last stride of {port.lower()} must be 1, not 2"):
        graph.validate()


@any_precision
@pytest.mark.parametrize("port", ["O", "dQ"], ids=["forward", "backward"])
def test_validating_twice_changes_nothing(port, dtype):
    graph, outputs = attention(port, dtype)
    graph.validate()
    before = layouts(outputs), graph.key(), repr(graph)
    graph.validate()
    assert (layouts(outputs), graph.key(), repr(graph)) == before
    outputs[port].set_output(False).set_output(True)  # nothing that was inferred may now count as declared
    graph.validate()
    graph.build_operation_graph()
    assert (layouts(outputs), graph.key(), repr(graph)) == before


@pytest.mark.parametrize("port", "QKVO")
@pytest.mark.parametrize("is_default", [False, True], ids=["declared", "by default"])
def test_unified_attention_refuses_fp32_and_names_the_port(port, is_default):
    graph = new_graph(FLOAT if is_default else HALF)
    dtypes = dict.fromkeys("QKVO", HALF) | {port: None if is_default else FLOAT}
    q, k, v = (graph.tensor(Q, data_type=dtypes[name]) for name in "QKV")
    o, _ = graph.sdpa(q, k, v, generate_stats=False, implementation=UNIFIED)
    o.set_output(True).set_data_type(dtypes["O"])
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=f"cannot compute fp32, which {port} is"):
        graph.validate()


@pytest.mark.parametrize("wide", ["QKVO", *"QKVO"])
def test_under_auto_fp32_is_really_computed(wide):
    case = Case(FLOAT)
    dtypes = {port: torch.float32 if port in wide else torch.float16 for port in "QKVO"}
    q, k, v = (torch.randn(2, 2, 24, 32).to(dtypes[port]) for port in "QKV")
    o, _ = case.graph.sdpa(*map(case.input, (q, k, v)), attn_scale=0.25, generate_stats=False, implementation=AUTO)
    wanted = (0.25 * q.double() @ k.double().mT).softmax(-1) @ v.double()
    # With 16-bit operands the weights may be rounded to 16 bits; with none, TF32 would be off by thousands of steps.
    assert_close(case.outcomes(o.set_data_type(dtypes["O"])), wanted, ulps={"QKVO": 32, "O": 4 * 2**13}.get(wide, 2))
