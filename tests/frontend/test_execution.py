"""Variant packs, handles and streams."""

import threading
from importlib.util import find_spec

import pytest
import torch

from cudnnc.frontends import cudnn
from cudnnc.runtime.direct import DirectCall

from .harness import DEVICE, Case, assert_close, on_device, poisoned
from .test_plans import convolutions, gated, linear

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
EACH = pytest.mark.parametrize("make", [linear, gated, convolutions])


def ready(case):
    """The variant pack and the workspace."""
    workspace = torch.empty(case.graph.get_workspace_size() + 16, dtype=torch.uint8, device=DEVICE)
    case.keep_kernels(case.graph)
    return case.feeds | {case.output: poisoned(case.output)}, workspace


def check(case, pack):
    assert_close({"the plan": [pack[case.output].cpu()]}, case.expected, ulps=8)


@pytest.mark.parametrize("key", [cudnn.Tensor.get_uid, cudnn.Tensor.get_name])
def test_a_tensor_is_found_by_uid_and_by_name(key):
    pack, workspace = ready(case := linear())
    case.graph.execute({key(tensor): array for tensor, array in pack.items()} | {999: None}, workspace)
    check(case, pack)


def test_arrays_in_the_order_of_their_uids():
    pack, workspace = ready(case := linear())
    case.graph.execute(list(pack.values()), workspace, tensor_uids=[tensor.get_uid() for tensor in pack])
    check(case, pack)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("form", [OnlyDLPack, pytest.param(torch.Tensor.data_ptr, marks=needs_gpu)])
def test_any_dlpack_object_or_address(form):
    pack, workspace = ready(case := gated())
    case.graph.execute({tensor: form(array) for tensor, array in pack.items()}, form(workspace))
    check(case, pack)


def test_arrays_given_to_a_builder_stay_bound():
    case, x = Case(), torch.randn(4, 64).half()
    y = case.graph.mul(on_device(x), torch.tensor(3.0))
    assert_close(case.outcomes(y), 3 * x.double())


@pytest.mark.skipif(not find_spec("jax") or DEVICE == "cpu", reason="needs JAX and a GPU")
def test_tensor_like_takes_another_library(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax.numpy as jnp

    tensor = cudnn.pygraph().tensor_like(jnp.ones((3, 8), jnp.bfloat16))
    assert (tensor.dim, tensor.stride, tensor.data_type) == ([3, 8], [8, 1], cudnn.data_type.BFLOAT16)


def test_a_number_by_value_is_read_on_every_call():
    case, x = Case(), torch.randn(1, 1, 4, 64).half()
    factor, y = case.number(0.0), case.input(x)
    y = case.graph.mul(y, factor).set_output(True)
    case.keep_kernels(case.graph)
    for value in (2.0, -3.0, 0.5):
        for given in (case.feeds[factor].fill_(value), value):
            case.graph.execute(case.feeds | {factor: given, y: (result := poisoned(y))})
            assert torch.equal(result.cpu(), x * value)


def test_outputs_may_take_the_place_of_inputs():
    """The first output is written before the second is computed."""
    case, data = Case(), torch.randn(2, 64, 256).half()
    a, b = case.input(data[:1]), case.input(data[1:])
    total, difference = (op(a, b).set_output(True) for op in (case.graph.add, case.graph.sub))
    assert len(case.graph.explain().dispatches) == 2
    case.keep_kernels(case.graph)
    case.graph.execute(case.feeds | {total: case.feeds[a], difference: case.feeds[b]})
    assert torch.equal(torch.cat([case.feeds[a], case.feeds[b]]).cpu(), torch.stack([data.sum(0), data[0] - data[1]]))


@needs_gpu
@EACH
def test_misaligned_arrays_are_copied(make):
    def shifted(array):
        memory = torch.zeros(array.numel() + 2, dtype=array.dtype, device=DEVICE)
        return memory[1:].as_strided(array.shape, array.stride(), 1).copy_(array)

    pack, workspace = ready(case := make())
    case.graph.execute(pack, workspace)
    pack = {tensor: shifted(array) for tensor, array in ready(case)[0].items()}
    case.graph.execute(pack, workspace)
    check(case, pack)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda array: None, "lacks 'tensor_0' .uid 1."),
        (lambda array: array[:, :50].clone(), "reaches over 12288 bytes, and its array has 6400"),
        (lambda array: [1, 2], "needs a DLPack object or an address"),
        (lambda array: 2.0, "needs an array or an address"),
        (lambda array: 7, "no address"),
        pytest.param(torch.Tensor.cpu, "some tensors are on the CPU", marks=needs_gpu),
    ],
)
def test_a_bad_pack_is_refused(spoil, message):
    pack, workspace = ready(case := linear())
    first = next(iter(pack))
    with pytest.raises(ValueError, match=message):
        case.graph.execute(pack | {first: spoil(pack[first])}, workspace)


@needs_gpu
@pytest.mark.parametrize("size", [None, 16])
def test_a_short_workspace_is_refused(size):
    pack, _ = ready(case := gated())
    with pytest.raises(ValueError, match="workspace"):
        case.graph.execute(pack, size and torch.empty(size, dtype=torch.uint8, device=DEVICE))


@needs_gpu
@EACH
@pytest.mark.parametrize("with_handle", [False, True])
def test_capture_on_the_stream_of_the_handle_or_of_torch(make, with_handle):
    (pack, workspace), handle, captured = ready(case := make()), cudnn.create_handle(), torch.cuda.CUDAGraph()
    case.graph.execute(pack, workspace)
    with torch.cuda.graph(captured):
        cudnn.set_stream(handle, torch.cuda.current_stream().cuda_stream)
        case.graph.execute(pack, workspace, handle if with_handle else None)
    del case.graph
    pack[case.output].zero_()
    captured.replay()
    check(case, pack)


@needs_gpu
@EACH
def test_a_cuda_graph_is_populated_and_updated(make):
    from cuda.bindings import driver

    (pack, workspace), (_, graph) = ready(case := make()), driver.cuGraphCreate(0)
    case.graph.populate_cuda_graph(None, pack, workspace, int(graph))
    _, instance = driver.cuGraphInstantiate(graph, 0)
    for _ in range(2):
        assert not driver.cuGraphLaunch(instance, 0)[0]
        check(case, pack)
        pack = ready(case)[0]
        case.graph.update_cuda_graph(None, pack, workspace, int(graph))
        assert not driver.cuGraphExecUpdate(instance, graph)[0]


@needs_gpu
@EACH
def test_fresh_threads_share_a_graph(make):
    case = make()
    calls = [ready(case) for _ in range(4)]
    threads = [threading.Thread(target=case.graph.execute, args=call) for call in calls]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    for pack, _ in calls:
        check(case, pack)


def test_a_tensor_of_another_graph_can_be_an_operand():
    other, case, x = linear(), Case(), torch.randn(4, 64).half()
    other.graph.create_execution_plans()
    foreign = other.graph.tensor_like(x).set_name("spare")
    case.feeds[foreign] = on_device(x)
    assert_close(case.outcomes(case.graph.neg(foreign)), -x.double())


@pytest.mark.parametrize("as_bits", [True, False])
def test_a_mask_beside_a_norm_is_bits_unless_its_array_holds_bool(as_bits):
    case, x = Case(), torch.randn(64, 256, 1, 1).half()
    scale, bias = (case.input(torch.full((1, 256, 1, 1), value).half()) for value in (1.0, 0.0))
    y, *statistics = case.graph.layernorm(
        case.input(x), scale, bias, case.number(1e-5), cudnn.norm_forward_phase.TRAINING
    )
    y = case.graph.relu(y, lower_clip=0.0, upper_clip=6.0)
    above, below = case.graph.cmp_gt(y, case.number(0.0)), case.graph.cmp_lt(y, case.number(6.0))
    mask = case.graph.logical_and(*(each.set_data_type(torch.bool) for each in (above, below))).set_data_type(
        torch.bool
    )
    outputs = [each.set_output(True) for each in (y, *(each.set_data_type(torch.float32) for each in statistics), mask)]
    pack = {output: poisoned(output) for output in outputs}
    pack |= {mask: torch.ones(64, 32, dtype=torch.uint8, device=DEVICE)} if as_bits else {}
    workspace = torch.empty(case.graph.get_workspace_size(), dtype=torch.uint8, device=DEVICE)
    case.graph.execute(case.feeds | pack, workspace)
    found = (pack[mask].cpu()[..., None] >> torch.arange(8) & 1).bool() if as_bits else pack[mask].cpu()
    assert torch.equal(found.flatten(), pack[y].cpu().flatten() > 0)
    case.keep_kernels(case.graph.select_plan(case.graph.get_execution_plan_count() - 1))


def test_what_reads_an_output_sees_it_rounded():
    case, x = Case(torch.bfloat16), torch.randn(2, 8, 64).bfloat16()
    first = case.input(x[:1])
    total = case.graph.add(first, case.input(x[1:]))
    rest = case.graph.sub(total, first).set_data_type(torch.float32)
    for plan, (stored, read) in case.outcomes(total, rest).items():
        assert plan == "cudnn" or torch.equal(read, stored.float() - x[:1].float())


IN_PLACE = {
    "pointwise": (lambda graph, x, w: graph.relu(graph.add(x, w)), False),
    "a product": (lambda graph, x, w: graph.relu(graph.matmul(x, w)), True),
    "a prologue": (lambda graph, x, w: graph.matmul(graph.neg(x).set_data_type(torch.float16), w), None),
    "its own transpose": (lambda graph, x, w: graph.add(graph.add(x, graph.transpose(x, [0, 2, 1])), w), True),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_output_may_lie_on_an_input(name):
    """It is copied unless each element is read only to write the same element."""
    (build, is_copied), case = IN_PLACE[name], Case()
    x, w = (case.input(torch.randn(1, 384, 384).half() / 8) for _ in range(2))
    y = build(case.graph, x, w).set_output(True).set_dim([1, 384, 384]).set_stride([384 * 384, 384, 1])
    (expected,) = next(iter(case.outcomes(y).values()))
    case.graph.build_plan_at_index(0)
    shared = case.feeds[x].clone()
    case.graph.execute(case.feeds | {x: shared, y: shared}, torch.empty(1 << 23, device=DEVICE))
    assert torch.equal(shared.cpu(), expected)
    for plan in case.graph._plans.all()[:2] if is_copied is not None else ():
        staged = DirectCall(plan.build(), 0, ())._to_stage([1 << 20, 1 << 30, 1 << 20], 1 << 40)
        assert staged == ({0} if is_copied else set()), plan.name
