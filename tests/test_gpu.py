"""What only a GPU can show: streams, capture, threads and very large tensors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from suite.cases import rand, weight
from suite.contract import on

from cudnnc.frontends import fx
from cudnnc.runtime import ArgumentError, ArtifactError, RunError, load
from cudnnc.runtime.errors import DeclinedWarning

pytestmark = pytest.mark.gpu


def block(x, w):
    """Long enough to be replayed as a CUDA graph, with both our kernels and cuDNN's."""
    heads = F.linear(F.layer_norm(x, (64,)), w).unflatten(-1, (2, 32)).transpose(1, 2)
    mixed = F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)
    return F.layer_norm(F.conv1d(mixed.mT, w[..., None]).mT + x, (64,))


def inputs(length=40):
    return rand(2, length, 64), weight(64, 64)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=0.06, rtol=0.03)


def test_replays_see_new_values_and_give_fresh_outputs(on_gpu):
    compiled = on_gpu(block, *inputs())
    x, w = on("cuda", inputs())
    kept = []
    for step in range(12):
        x.normal_()
        x = x.clone() if step % 5 == 4 else x
        result = compiled(x, w)
        assert_close(result, block(x, w))
        kept += [(result, result.clone())] if step % 4 == 3 else []
        del result
    assert all(torch.equal(result, copy) for result, copy in kept)


def test_two_streams_at_once(on_gpu):
    compiled = on_gpu(block, *inputs())
    work = [(torch.cuda.Stream(), on("cuda", inputs())) for _ in range(2)]
    compiled(*work[0][1])
    torch.cuda.synchronize()
    results = {}
    for _ in range(20):
        for stream, (x, w) in work:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(200_000)  # a launch on any other stream would read x too early
                results[stream] = compiled(x.neg_(), w)
    torch.cuda.synchronize()
    for stream, arguments in work:
        assert_close(results[stream], block(*arguments))


def test_a_captured_graph_survives_a_larger_plan(on_gpu, options):
    larger = fx.compile(block, inputs(300), **options)
    compiled = on_gpu(block, *inputs())
    x, w = on("cuda", inputs())
    compiled(x, w)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compiled(x, w)
    del compiled
    larger(*on("cuda", inputs(300)))
    x.normal_()
    graph.replay()
    assert_close(result, block(x, w))


def test_planning_during_a_capture_is_refused(on_gpu):
    compiled = on_gpu(block, *inputs())
    x, w = on("cuda", inputs())
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RunError, match="before capturing"):
        compiled(x + 1, w)


def test_fresh_threads_share_one_plan(on_gpu):
    compiled = on_gpu(block, *inputs())
    work = [on("cuda", inputs()) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda arguments: [compiled(*arguments) for _ in range(30)][-1], work))
    for result, arguments in zip(results, work, strict=True):
        assert_close(result, block(*arguments))


def test_rows_past_32_bit_offsets(on_gpu):
    def function(x):
        return F.rms_norm(x, (512,), eps=1e-6)

    compiled = on_gpu(function, torch.empty(4194305, 512, dtype=torch.float16))
    x = torch.randn(4194305, 512, dtype=torch.float16, device="cuda")
    assert_close(compiled(x)[-1000:], function(x[-1000:]))


@pytest.mark.parametrize("prefer", ["attention", "cudnn"])
def test_keys_past_32_bit_offsets(prefer, on_gpu):
    def function(q, store):
        k = store.transpose(0, 1)[:, None]
        return F.scaled_dot_product_attention(q, k, k)

    compiled = on_gpu(
        function,
        *(torch.empty(shape, dtype=torch.float16) for shape in ((700, 1, 2, 128), (24000, 700, 128))),
        prefer=prefer,
    )
    q, store = (
        torch.randn(shape, dtype=torch.float16, device="cuda") for shape in ((700, 1, 2, 128), (24000, 700, 128))
    )
    store[-1] = q[:, 0, 0] * 2  # the key that lies furthest decides the first query's result
    with pytest.warns(DeclinedWarning, match="32-bit") if prefer == "cudnn" else nullcontext():
        result = compiled(q, store)
    assert_close(result[-2:], function(q[-2:], store[:, -2:].contiguous()))


@pytest.mark.parametrize("prefer", ["gemm", "matmul", "cudnn", "attention"])
def test_a_batch_past_the_grid_limit(prefer, on_gpu):
    def function(x):
        return F.scaled_dot_product_attention(x, x, x @ x.mT @ x * 0.05)

    compiled = on_gpu(function, x := rand(65536, 1, 8, 16, scale=0.5), prefer=prefer)
    assert_close(compiled(x.cuda())[-9:], function(x[-9:].cuda()))


def test_an_artifact_for_another_gpu_is_refused(on_gpu, tmp_path):
    on_gpu(lambda x, y: x + y, rand(8), rand(8), target="sm80", family="").save(tmp_path / "other.cudnnc")
    with pytest.raises(ArtifactError, match="compiled for sm80"):
        load(tmp_path / "other.cudnnc")(rand(8).cuda(), rand(8).cuda())


def test_tensors_on_two_devices_are_refused(on_gpu):
    with pytest.raises(ArgumentError, match="argument 1 is on cpu"):
        on_gpu(lambda x, y: x + y, rand(8), rand(8))(rand(8).cuda(), rand(8))


def test_an_index_out_of_range_stops_the_kernel(on_gpu, tmp_path):
    on_gpu(F.embedding, torch.tensor([0, 4]), rand(5, 8)).save(tmp_path / "lookup.cudnnc")
    torch.save([torch.tensor([0, 5]), rand(5, 8)], tmp_path / "inputs.pt")
    command = [sys.executable, "-m", "cudnnc.frontends.cli", "run", "lookup.cudnnc", "--inputs", "inputs.pt"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 1 and "index out of range" in ran.stderr + ran.stdout and "Traceback" not in ran.stderr
