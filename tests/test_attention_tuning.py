"""Tuning attention, with a stopwatch in place of the GPU."""

import pytest
import torch
from test_tuning import file, pins, records_in, stopwatch  # noqa: F401

from cudnnc.frontends import cli, cudnn
from cudnnc.lowering.tuning import trials, tuner
from cudnnc.passes.engines.knobs import ENGINE_IDS
from cudnnc.runtime import driver

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the stopwatch's engines are not cuDNN's")


def graph(is_float8):
    kind = cudnn.data_type
    made = cudnn.pygraph(io_data_type=kind.FP8_E4M3 if is_float8 else kind.HALF, cudnn_version="9.19.0", sm_version=90)
    operands = [made.tensor([1, heads, 200, 64]) for heads in (4, 2, 2)]
    operands += [made.tensor([1], data_type=kind.FLOAT) for _ in range(6 * is_float8)]
    outputs = (made.sdpa_fp8 if is_float8 else made.sdpa)(*operands, use_causal_mask=True, generate_stats=True)
    for output in outputs:
        output.set_output(True)
    return made


@pytest.mark.parametrize("is_float8", [False, True])
@pytest.mark.parametrize("winner", ["attention", "cudnn"])
def test_the_fastest_leads_the_plans(winner, is_float8, stopwatch, file, tmp_path, monkeypatch):  # noqa: F811
    jobs, run_jobs = [], tuner.run_jobs
    monkeypatch.setattr(tuner, "run_jobs", lambda *given: jobs.extend(given[2]) or run_jobs(*given))
    stopwatch.judge = lambda plan: 1.0 if bool(pins(plan)) == (winner == "cudnn") else 9.0
    (tmp_path / "g.json").write_text(repr(graph(is_float8)))
    module = cli.read_source(tmp_path / "g.json").module
    cli.pipeline.tune_module(module, cli.Options(), driver.Gpu(0, "a stopwatch", "sm90", 132))
    (record,) = records_in(file)
    assert record["candidates"] > 4 and (record["engine_id"] == ENGINE_IDS["attention"]) == (winner == "attention")
    (first,) = graph(is_float8).explain().dispatches
    assert (first.template or first.engine) == winner
    expected = trials.references(jobs[0]["reference"], trials.arguments_for(jobs[0], torch.device("cpu")))
    assert len(expected) == 2 + 2 * is_float8 and all(each.float().isfinite().all() for each, _ in expected)
