"""The tuner, its records, and what later compiles make of them."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from suite import CASES
from suite.cases import channels_last, rand, weight

from cudnnc.dialects.errors import InvalidError, UnsupportedError
from cudnnc.frontends import cli, cudnn, fx
from cudnnc.frontends.fx import graphs
from cudnnc.lowering import builds
from cudnnc.lowering.tuning import candidates, trials, tuner
from cudnnc.lowering.tuning.records import TuningFile
from cudnnc.runtime import driver

GRAPH = """cudnn.graph @main(%x: !cudnn.tensor<[256, 128], bf16>, %w: !cudnn.tensor<[128, 192], bf16>) {
  %h = cudnn.matmul(%x, %w) : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%h) {mode = "relu"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}"""


def layer(x, w):
    return F.softplus(x @ w)


def operands(device="cpu", rows=256):
    return rand(rows, 128).to(device), weight(192, 128).T.to(device)


@pytest.fixture
def file():
    return Path(os.environ["CUDNNC_TUNING"])


def records_in(file):
    return list(json.loads(file.read_text())["records"].values())


@pytest.fixture
def stopwatch(monkeypatch):
    """Stands in for the GPU and the compiler. Set `judge` to give each plan its outcome."""

    class Stopwatch:
        jobs = 0

        def judge(self, plan):
            return 5.0

        def run_jobs(self, entry, device, jobs, seconds):
            for job in jobs:
                self.jobs += 1
                verdicts = [self.judge(plan) for plan in job["plans"]]
                yield next((each for each in verdicts if isinstance(each, dict)), {"microseconds": verdicts})

    watch = Stopwatch()
    monkeypatch.setattr(tuner, "run_jobs", watch.run_jobs)
    monkeypatch.setattr(builds.Kernels, "obtain_all", lambda *_: None)
    monkeypatch.setattr(builds.Kernels, "obtain", lambda self, op: self.keys.setdefault(op.symbol, op.symbol))
    monkeypatch.setattr(graphs, "_gpu_of", lambda _: driver.Gpu(0, "a stopwatch", "sm90", 132))
    monkeypatch.setattr(candidates, "_cudnn_knobs", lambda *_: [{"ENGINE": 3, "TILE_SIZE": 2}])
    return watch


def pins(plan):
    return [callee["knobs"] for callee in plan["callees"].values() if callee["kind"] == "backend"]


def choices(report):
    return [(each.template or each.engine, each.knobs) for each in report.dispatches]


def test_the_fastest_is_recorded_and_later_compiles_use_it(stopwatch, file):
    stopwatch.judge = lambda plan: 1.0 if any(pins(plan)) else 5.0
    result = torch.compile(layer, backend="cudnnc", mode="max-autotune")(*(inputs := operands()))
    torch.testing.assert_close(result, layer(*inputs), atol=0.02, rtol=0.02)
    (record,) = records_in(file)
    expected = {"engine_id": 3, "knobs": {"TILE_SIZE": 2}, "microseconds": 1.0, "untuned_microseconds": 5.0}
    assert record.items() >= expected.items()
    assert choices(fx.explain(layer, *inputs))[0] == ("cudnn", {"ENGINE": 3, "TILE_SIZE": 2})
    assert choices(fx.explain(layer, *inputs, cudnn="9.40.0"))[0] == ("cudnn", {})
    for other in ({"target": "sm100"}, {"prefer": "gemm"}, {"cudnn": "9.10.0"}):
        assert choices(fx.explain(layer, *inputs, **other))[0][0] == "gemm"
    assert choices(fx.explain(layer, *operands(rows=512)))[0][0] == "gemm"
    jobs = stopwatch.jobs
    fx.compile(layer, inputs, autotune=True)
    assert stopwatch.jobs == jobs


def test_candidates_that_fail_are_recorded_as_such_and_never_win(stopwatch, file):
    seen, failures = [], [{"wrong": "it gave a wrong result"}, {"fault": "it ran past its time limit"}]

    def judge(plan):
        seen.extend([] if plan in seen else [plan])
        return [*failures, 7.0, 2.0, *[9.0] * 20][seen.index(plan)]

    stopwatch.judge = judge
    compiled = fx.compile(layer, operands(), autotune=True)
    (record,) = records_in(file)
    assert [each["reason"] for each in record["turned_down"]] == [
        reason for each in failures for reason in each.values()
    ]
    assert (record["microseconds"], record["untuned_microseconds"]) == (2.0, None)
    assert compiled.report.dispatches[0].knobs["tile_n"] == record["knobs"]["TILE_N"]


def test_with_no_candidate_left_nothing_is_recorded(stopwatch, file):
    stopwatch.judge = lambda plan: {"error": "out of memory"}
    with pytest.warns(UserWarning, match="not tuned: .*out of memory"):
        fx.compile(layer, operands(), autotune=True)
    assert not file.exists()


def test_symbolic_sizes_convolutions_and_large_loops_are_tuned(stopwatch, file):
    def network(x, w, v):
        y = F.conv2d(x, w).relu()
        return y.flatten(2).mT.softmax(-1) @ v

    inputs = channels_last(rand(8, 16, 66, 66)), channels_last(weight(64, 16, 3, 3)), weight(8, 64).T
    exported = torch.export.export(
        fx.api._Function(network), inputs, dynamic_shapes=(({0: torch.export.Dim("b", max=99)}, None, None),)
    )
    stopwatch.judge = lambda plan: 1 + hash(json.dumps(plan)) % 100
    compiled = fx.compile(exported, autotune=True, strict=True)
    assert len(records_in(file)) == 3 and all(record["candidates"] > 1 for record in records_in(file))
    smaller = (inputs[0][:3], *inputs[1:])
    torch.testing.assert_close(compiled(*smaller), network(*smaller), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("name", ["interleaved", "qkv-3", "kmeans-in-parts", "rotated_halves", "gathered-rows", "norm"])
def test_fused_products_stay_right_when_tuned(name, stopwatch, file):
    case, times = CASES[f"fused-{name}"], itertools.count(10_000, -1)
    stopwatch.judge = lambda plan: float(next(times))
    inputs = case.inputs()
    tuned, untuned = (
        fx.compile(case.function, inputs, autotune=True),
        fx.compile(case.function, inputs, build=False, prefer="gemm"),
    )
    assert any(record["candidates"] > 1 for record in records_in(file))
    assert [d.knobs for d in tuned.report.dispatches] != [d.knobs for d in untuned.report.dispatches]
    torch.testing.assert_close(tuned(*inputs), untuned(*inputs), atol=0.05, rtol=0.02)


def test_a_record_serves_the_graph_api_too(stopwatch, file, tmp_path):
    def graph():
        made = cudnn.pygraph(io_data_type=cudnn.data_type.HALF, cudnn_version="9.19.0", sm_version=90)
        made.matmul(made.tensor([1, 16, 14336]), made.tensor([1, 14336, 4096])).set_output(True)
        return made

    assert graph().explain().dispatches[0].template == "gemm"
    (tmp_path / "g.json").write_text(repr(graph()))
    stopwatch.judge = lambda plan: 1.0 if pins(plan) else 9.0
    tuner_module = cli.read_source(tmp_path / "g.json").module
    cli.pipeline.tune_module(tuner_module, cli.Options(), driver.Gpu(0, "a stopwatch", "sm90", 132))
    assert graph().explain().dispatches[0].engine == "cudnn"


@pytest.fixture
def tuned(stopwatch, file):
    fx.compile(layer, operands(), autotune=True)
    return json.loads(file.read_text())


def test_a_file_may_be_edited_shipped_and_saved_by_windows(tuned, tmp_path):
    ((key, _),) = tuned["records"].items()
    content = json.dumps({"format": 1, "records": {key: {"engine_id": 30000, "knobs": {"TILE_N": 96}}}}, indent=1)
    (tmp_path / "shipped.json").write_bytes(content.replace("\n", "\r\n").encode("utf-8-sig"))
    assert fx.explain(layer, *operands(), tuning=str(tmp_path / "shipped.json")).dispatches[0].knobs["tile_n"] == 96
    with pytest.raises(InvalidError, match="there is no tuning file"):
        fx.explain(layer, *operands(), tuning=str(tmp_path / "absent.json"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"knobs": {"TILE_N": 33}}, "multiples of 16"),
        ({"knobs": {"TILE_X": 1}}, "has no knob TILE_X"),
        ({"knobs": {"TILE_N": "64"}}, "an integer for each name"),
        ({"engine_id": 31000}, "there is no engine 31000"),
        ({"engine_id": 30002, "knobs": {}}, "loop does not take it"),
    ],
)
def test_a_bad_record_is_named(change, message, tuned, file):
    ((key, record),) = tuned["records"].items()
    file.write_text(json.dumps(tuned | {"records": {key: record | change}}))
    with pytest.raises(InvalidError, match=f"tuning.json: the record {key} cannot be used: .*{message}"):
        fx.explain(layer, *operands())


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        ("{", InvalidError, "is not JSON"),
        ("[]", InvalidError, "is no tuning"),
        ('{"format": 2}', UnsupportedError, "upgrade"),
    ],
)
def test_a_bad_file_is_refused_and_kept(content, error, message, stopwatch, file):
    file.write_text(content)
    with pytest.raises(error, match=message):
        fx.compile(layer, operands(), autotune=True)
    assert file.read_text() == content


def test_writers_lose_none_of_each_others_records(file):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: TuningFile().add(str(number), {}), range(40)))
    assert len(records_in(file)) == 40


EPILOGUES = {
    "plain": lambda y: y,
    "exp": lambda y: (4 * y).exp(),
    "sin": lambda y: (20 * y).sin(),
    "int8": lambda y: (y * 30).round().clamp(-127, 127).to(torch.int8),
    "mask": lambda y: y > 0.5,
    "fp8": lambda y: y.to(torch.float8_e4m3fn),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_a_trial_passes_the_right_result_and_fails_one_with_a_row_out_of_place(name, stopwatch, monkeypatch):
    jobs = []
    monkeypatch.setattr(tuner, "run_jobs", lambda *given: jobs.extend(given[2]) or stopwatch.run_jobs(*given))
    compiled = fx.compile(lambda x, w: EPILOGUES[name](x @ w), operands(), autotune=True)
    job = json.loads(json.dumps(jobs[0]))
    arguments = trials.arguments_for(job, torch.device("cpu"))
    expected, step = trials.references(job["reference"], arguments), torch.finfo(torch.bfloat16).eps
    result = compiled(*arguments)
    assert trials.disagreement([result], expected, step) is None
    result.view(torch.uint8)[8:16] = result.view(torch.uint8)[:8]
    assert "wrong result" in trials.disagreement([result], expected, step)


@pytest.fixture
def few_candidates(monkeypatch):
    monkeypatch.setattr(candidates, "MOST_TILES", 3)
    monkeypatch.setattr(candidates, "MOST_CUDNN_ENGINES", 2)


def test_the_command_builds_anywhere_and_times_on_a_gpu(few_candidates, file, tmp_path, capsys):
    (tmp_path / "g.mlir").write_text(GRAPH)
    assert cli.main(["tune", str(tmp_path / "g.mlir")]) == 0
    if not torch.cuda.is_available():
        assert "candidate(s). To time them, copy" in capsys.readouterr().out and not file.exists()
        return
    (record,) = records_in(file)
    assert record["candidates"] >= 5 and record["microseconds"] <= record["untuned_microseconds"]
    assert not record["turned_down"] and cli.main(["run", str(tmp_path / "g.mlir"), "--strict"]) == 0


@pytest.mark.gpu
def test_a_wrong_candidate_is_turned_down_on_the_gpu(few_candidates, on_gpu, device, file, monkeypatch):
    """The untuned choice gets another function's kernel."""
    inputs, listed = operands(device), tuner.candidates
    other = fx.compile(lambda x, w: -(x @ w), inputs, strict=True)._inference.compiled.program

    def with_a_wrong_one(*given):
        first, *others = listed(*given)
        callees = {name: callee | {"key": next(iter(other.kernels))} for name, callee in first.plan["callees"].items()}
        return [replace(first, plan=first.plan | {"callees": callees}), *others]

    monkeypatch.setattr(tuner, "candidates", with_a_wrong_one)
    compiled = on_gpu(lambda x, w: (x @ w).relu(), *inputs, autotune=True)
    (record,) = records_in(file)
    assert record["untuned_microseconds"] is None and "wrong result" in record["turned_down"][0]["reason"]
    torch.testing.assert_close(compiled(*inputs), (inputs[0] @ inputs[1]).relu())
