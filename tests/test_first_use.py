"""Child processes, and the check that an unproven kernel must pass."""

import json
import math
import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from attention_kernels import GRAPHS, IN_SUITE, VARIANTS, attention_kernels, variant
from simulator import launch
from suite import CASES
from suite.attention import attend, padding, qkv
from suite.cases import rand
from test_templates import kernels_in, kernels_of
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.dialects import cudnn, kernel, text
from cudnnc.dialects.dispatch import ChoiceOp, DispatchOp
from cudnnc.dialects.target import Target
from cudnnc.frontends import fx
from cudnnc.lowering import pipeline
from cudnnc.lowering.builds import Kernels
from cudnnc.lowering.cache import first_use_case
from cudnnc.lowering.reference.attention_tiles import run_by_tiles
from cudnnc.lowering.reference.cases import case_for
from cudnnc.lowering.reference.kernels import run_kernel
from cudnnc.runtime import cases, children, driver, first_use, load
from cudnnc.runtime.errors import DeclinedError, DeclinedWarning, RunError
from cudnnc.runtime.executable import Executable
from cudnnc.runtime.kernels import KernelBinary
from cudnnc.runtime.program import Program

SERVER = """
import os, time
def serve(settings):
    def work(job):
        print("noise")
        time.sleep(job.get("sleep", 0))
        if "exit" in job:
            os._exit(job["exit"])
        return {"value": settings / job.get("by", 1), "process": os.getpid()}
    return work
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "server.py").write_text(SERVER)
    monkeypatch.syspath_prepend(tmp_path)
    return "server:serve"


def test_a_job_that_hangs_dies_or_raises_costs_only_itself(server):
    jobs = [{}, {"by": 2}, {"sleep": 600}, {"exit": 9}, {"by": 0}, {"by": 4}]
    first, second, hung, died, raised, last = children.run_jobs(server, 8, jobs, seconds=3)
    assert [each["value"] for each in (first, second, last)] == [8, 4, 2] and first["process"] == second["process"]
    assert "time limit of 3 s" in hung["fault"] and "status 9" in died["fault"] and "ZeroDivision" in raised["error"]
    for outcome in (first, last):
        with pytest.raises(ProcessLookupError):
            os.kill(outcome["process"], 0)


def test_a_child_that_cannot_start_says_why():
    with pytest.raises(RunError, match="did not start: ModuleNotFoundError"):
        list(children.run_jobs("nowhere:serve", None, [1], seconds=1))


def outcome_of(op, case, run=run_kernel):
    contents = [cases.content(buffer, number).copy() for number, buffer in enumerate(case["buffers"])]
    tensors = [
        torch.tensor(each).view(getattr(torch, b["dtype"])) for each, b in zip(contents, case["buffers"], strict=True)
    ]
    run(op, tensors, case["sizes"])
    return [tensor.view(torch.uint8).numpy().view(own.dtype) for tensor, own in zip(tensors, contents, strict=True)]


WITH_GEMM = [name for name, case in CASES.items() if "gemm" in (case.engines or ()) and "family" not in case.options]


@pytest.mark.parametrize("name", WITH_GEMM)
def test_every_epilogue_has_a_case_that_one_wrong_element_fails(name):
    for op in kernels_of(name, kind=kernel.AnyGemm, target="sm100"):
        case = json.loads(json.dumps(case_for(op)))
        outcome = outcome_of(op, case)
        first = op.parts[0]
        assert (first.computed or case["sizes"][3] > first.stages * first.tile_k) and cases.difference(
            case, outcome
        ) is None
        outcome[-1][0] = ~outcome[-1][0] if outcome[-1].itemsize == 1 else np.iinfo(outcome[-1].dtype).max
        assert "in 1 elements" in cases.difference(case, outcome)


@pytest.mark.toolchain
@pytest.mark.parametrize("name", ["float8-quantized", "quantized-odd-e4m3", "transposed_result"])
def test_the_simulated_kernel_passes_its_case(name):
    (op,) = kernels_of(name, kind=kernel.GemmOp, target="sm100")
    case = case_for(op)
    assert cases.difference(case, outcome_of(op, case, lambda *given: launch.run(*given, "sm100"))) is None


@pytest.mark.parametrize("name", VARIANTS)
def test_each_attention_has_a_case_that_a_swap_of_two_keys_fails(name):
    op = variant(name, "sm120")
    case = json.loads(json.dumps(first_use_case(op)))
    (batch, heads, queries, keys), tiling = case["sizes"][:4], op.tiling
    jobs = batch * heads // op.pack * math.ceil(queries / tiling.positions) * case["sizes"][6]
    assert jobs > 1 == case["sm_count"] and keys > 2 * op.tile_n and (op.whole or keys % op.tile_n)
    assert cases.difference(case, outcome_of(op, case, run_by_tiles)) is None

    def with_keys_swapped(op, tensors, sizes):
        down = sizes[op.strides_of(1)][2]
        pairs = tensors[1][: len(tensors[1]) // (2 * down) * 2 * down].view(-1, 2, down)
        pairs.copy_(pairs.flip(1))
        run_by_tiles(op, tensors, sizes)

    assert "wrong result" in cases.difference(case, outcome_of(op, case, with_keys_swapped))


@pytest.mark.parametrize("name", IN_SUITE[::12])
def test_the_suites_attention_has_cases(name):
    assert not any("missing" in first_use_case(op) for op in attention_kernels(name, "sm100"))


@pytest.mark.parametrize("length", [4096, 65536])
def test_the_case_of_a_large_attention_is_small(length):
    """The shorter length is also a row's stride."""
    with FakeTensorMode():
        inputs = *qkv(4, 32, length, length, 128, 8), torch.empty(4, 1, length, length, dtype=torch.bool)
        (op,) = kernels_in(
            partial(attend, enable_gqa=True), inputs, kernel.AttentionOp, target="sm100", prefer="attention"
        )
    case = first_use_case(op)
    assert max(buffer["count"] for buffer in case["buffers"]) < 2**22 and len(json.dumps(case)) < 2**19


def biased_and_masked(q, k, v, bias, visible):
    return (q @ k.mT + bias).masked_fill(~visible, -math.inf).softmax(-1) @ v


def ways_of_attention(module):
    """For each way, the engine that has the whole attention."""
    pipeline.partition(module, pipeline.Options(target="sm120", prefer="attention"))
    (choice,) = (op for op in module.walk() if isinstance(op, ChoiceOp) and op.regions[0].ops.first.engine != "loop")
    ways = ([op.parent_op() for op in region.walk() if isinstance(op, cudnn.SdpaOp)] for region in choice.regions)
    return [next((op.engine for op in way if isinstance(op, DispatchOp)), None) for way in ways]


def test_cudnn_comes_before_the_form_that_stores_the_scores(monkeypatch):
    """The gate gives this one blocks, and moves its bias into the region."""
    imported, compile_module = [], pipeline.partition
    monkeypatch.setattr(pipeline, "partition", lambda m, *rest: imported.append(m.clone()) or compile_module(m, *rest))
    inputs = *qkv(2, 2, 600, 600, 64), rand(2, 600, 600), padding([500, 20], 600)
    (op,) = kernels_in(biased_and_masked, inputs, kernel.AttentionOp, target="sm120", prefer="attention")
    assert not op.does_nothing("cells")
    assert ways_of_attention(imported[0])[:3] == ["attention", "cudnn", None]


def test_attention_without_parts_still_has_cudnn():
    assert ways_of_attention(text.parse(GRAPHS["ragged"])) == ["attention", "cudnn"]


def test_what_a_stored_case_draws_never_changes():
    buffer = {"bytes": 1, "count": 12, "palette": [*range(10)], "repeats": [4, 2, 3]}
    assert cases.content(buffer, 1).tolist() == [5, 8, 9, 5, 5, 0, 0, 5, 5, 8, 9, 5]


def test_the_example_is_no_part_of_a_kernel():
    from cudnnc.lowering.dispatches import anonymous_text

    ops = [kernels_in(F.linear, (rand(m, 64), rand(64, 64)), kernel.GemmOp, target="sm120")[0] for m in (30, 40)]
    assert ops[0].example != ops[1].example and anonymous_text(ops[0]) == anonymous_text(ops[1])


@pytest.fixture
def no_verdicts(monkeypatch, tmp_path):
    monkeypatch.setattr(first_use, "_faults", {})
    monkeypatch.setattr(first_use, "cache_folder", lambda: tmp_path)
    return tmp_path / "verdicts"


def test_verdicts_are_kept_for_each_kernel_gpu_and_driver(no_verdicts, monkeypatch):
    asked, outcomes = [], {"good": {}, "bad": {"fault": "it hung"}, "unlucky": {"error": "out of memory"}}
    monkeypatch.setattr(driver, "version", lambda: "13.0")
    monkeypatch.setattr(
        first_use, "run_jobs", lambda _, __, jobs, ___: [asked.append(j["name"]) or outcomes[j["name"]] for j in jobs]
    )
    good, bad, unlucky = (KernelBinary(name, "sm120", {}, name.encode(), {"sizes": []}) for name in outcomes)
    gpu = driver.Gpu(0, "one", "sm120", 1)
    for _ in range(2):  # as two processes
        first_use._faults.clear()
        first_use.check([good, bad, unlucky, replace(bad, name="proven", case=None)], gpu)
        first_use.require_passed(good, gpu)
        for binary, reason in ((bad, "it hung"), (unlucky, "out of memory")):
            with pytest.raises(DeclinedError, match=reason):
                first_use.require_passed(binary, gpu)
    first_use.check([good], replace(gpu, name="another"))
    monkeypatch.setattr(driver, "version", lambda: "13.1")
    first_use.check([good], gpu)
    assert asked == ["good", "bad", "unlucky", "unlucky", "good", "good"]


def unproven():
    return {"family": "sm120"} if not torch.cuda.is_available() or driver.gpu(0).arch == "sm90" else {}


def unproven_kernel_of(compiled):
    return next((key, own) for key, own in compiled._inference.compiled.program.kernels.items() if own.case)


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["wrong result", "time limit"])
def test_a_bad_kernel_is_turned_down_and_the_call_is_still_right(fault, options, device, no_verdicts, monkeypatch):
    x, w = rand(200, 128).to(device), rand(128, 96).to(device)
    right, other = (
        fx.compile(lambda x, w, f=f: f(x @ w), (x, w), **options | unproven()) for f in (torch.relu, torch.neg)
    )
    if device == "cpu":
        pytest.skip("built its kernels, and needs a GPU to run them")
    key, binary = unproven_kernel_of(right)
    if fault == "wrong result":
        bad = replace(unproven_kernel_of(other)[1], case=binary.case)
    else:  # some ten seconds of batches that all share their matrices
        first = len(kernel.GemmOp.leading_sizes)
        batch_strides = range(first + 1, first + 6, 2)
        sizes = [0 if position in batch_strides else size for position, size in enumerate(binary.case["sizes"])]
        bad = replace(binary, case=binary.case | {"sizes": [2_000_000, *sizes[1:]]})
        monkeypatch.setattr(first_use, "TIME_LIMIT", 2)
    program = right._inference.compiled.program
    with pytest.warns(DeclinedWarning, match=f"failed its first-use check.*{fault}"):
        (result,) = Executable(Program(program.plan, {**program.kernels, key: bad}))([x, w])
    torch.testing.assert_close(result, (x @ w).relu())
    assert fault in json.loads(next(no_verdicts.iterdir()).read_text())["fault"]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::cudnnc.runtime.errors.DeclinedWarning")
def test_an_artifact_carries_its_cases(on_gpu, device, no_verdicts, tmp_path):
    x, w = rand(200, 128).to(device), rand(128, 96).to(device)
    on_gpu(lambda x, w: (x @ w).relu(), x, w, **unproven()).save(tmp_path / "a.cudnnc")
    torch.testing.assert_close(load(tmp_path / "a.cudnnc")(x, w), (x @ w).relu())
    assert [json.loads(path.read_text())["fault"] for path in no_verdicts.iterdir()] == [None]


@pytest.mark.gpu
@pytest.mark.parametrize("name", VARIANTS)
def test_each_attention_passes_its_first_use_check(name, device, no_verdicts):
    arch, family = driver.gpu(0).arch if device == "cuda" else "sm90", unproven().get("family", "")
    if not (target := Target(arch, borrowed=family)).family:
        pytest.skip("needs a GPU that has an attention template")
    kernels = Kernels(target)
    assert kernels.obtain(variant(name, arch, family)), kernels.failures
    if device == "cpu":
        pytest.skip("built its kernels, and needs a GPU to run them")
    (binary,) = kernels.binaries.values()
    first_use.require_passed(binary, driver.gpu(0))
    assert [json.loads(path.read_text())["fault"] for path in no_verdicts.iterdir()] == [None]


@pytest.mark.gpu
def test_an_attention_that_fails_its_check_leaves_the_call_right(options, device, no_verdicts):
    q, k, v = (each.to(device) for each in qkv(1, 2, 150, 150, 64))
    right, other = (
        fx.compile(partial(attend, scale=scale), (q, k, v), prefer="attention", **options | unproven())
        for scale in (0.125, 0.25)
    )
    if device == "cpu":
        pytest.skip("built its kernels, and needs a GPU to run them")
    (key, binary), program = unproven_kernel_of(right), right._inference.compiled.program
    bad = replace(unproven_kernel_of(other)[1], case=binary.case)
    with pytest.warns(DeclinedWarning, match="failed its first-use check.*wrong result"):
        (result,) = Executable(Program(program.plan, {**program.kernels, key: bad}))([q, k, v])
    torch.testing.assert_close(result, attend(q, k, v, scale=0.125), atol=0.01, rtol=0.02)
