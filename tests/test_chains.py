"""Products in a row: when they become one kernel, what stands behind it, and that it builds."""

import json
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from suite.cases import BF16, rand
from suite.chains import block, block_inputs, layers, mlp
from suite.contract import assert_meets_contract, exact, on
from test_first_use import outcome_of
from test_templates import frame_sizes, kernels_in, kernels_of, ptx_of
from test_tuning import file, records_in, stopwatch  # noqa: F401
from torch._subclasses.fake_tensor import FakeTensorMode

from cudnnc.dialects import kernel
from cudnnc.dialects.errors import InvalidError
from cudnnc.frontends import cudnn, fx
from cudnnc.lowering.reference.chain_cases import chain_case_for
from cudnnc.runtime import cases


def templates_of(report):
    return [dispatch.template for dispatch in report.dispatches]


@pytest.mark.parametrize(
    ("rows", "width", "chains"), [(401408, 96, True), (50000, 64, True), (200, 256, False), (401408, 264, False)]
)
def test_the_estimate_decides(rows, width, chains):
    with FakeTensorMode():
        report = fx.explain(block, *block_inputs((rows,), width, 4 * width)())
    assert templates_of(report) == (["chain"] if chains else ["loop", "gemm", "gemm"])


def test_one_kernel_serves_any_rows_and_hidden_width(device, options):
    compiled = torch.compile(mlp, backend="cudnnc", options=options | {"prefer": "chain"})
    for number, (rows, hidden) in enumerate([(70, 128), (3, 64), (200, 328)]):
        x, w1, b1, w2, _ = inputs = on(device, layers((rows,), 64, hidden, 32)())
        for tensor, axis in ((x, 0), (w1, 0), (b1, 0), (w2, 1)):
            torch._dynamo.mark_dynamic(tensor, axis)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_meets_contract(compiled(*inputs), mlp(*inputs), exact(mlp, on(device, inputs, torch.float64)))


def test_packed_gates_chain():
    def packed(x, both, down):
        gate, up = F.linear(x, both).chunk(2, -1)
        return F.linear(F.gelu(gate) * up, down)

    (op,) = kernels_in(packed, (rand(100, 64), rand(256, 64), rand(64, 128)), prefer="chain")
    assert op.firsts == 2


def test_the_graph_api_chains():
    kind = cudnn.data_type
    graph = cudnn.pygraph(
        io_data_type=kind.BFLOAT16, intermediate_data_type=kind.BFLOAT16, compute_data_type=kind.FLOAT
    )
    x, w, v = (
        graph.tensor_like(torch.empty(shape, dtype=BF16)) for shape in [(4, 9000, 64), (1, 64, 256), (1, 256, 64)]
    )
    graph.matmul(graph.relu(graph.matmul(x, w)), v).set_output(True)
    assert templates_of(graph.explain()) == ["chain"]


def test_knobs_that_do_not_fit_are_refused():
    with pytest.raises(InvalidError, match="registers"):
        kernels_of("chain-widest", knobs={"chain": {"groups": 4}})


def test_a_chain_is_tuned(stopwatch, file):  # noqa: F811
    seen = []
    stopwatch.judge = lambda plan: (
        seen.extend([] if plan in seen else [plan]) or (2.0 if seen.index(plan) == 2 else 9.0)
    )
    inputs = layers((30000,), 32, 128, 32)()
    untuned, tuned = (fx.compile(mlp, inputs, autotune=each).report.dispatches for each in (False, True))
    assert records_in(file)[0]["microseconds"] == 2.0 and tuned[0].template == "chain"
    assert tuned[0].knobs != untuned[0].knobs


def test_an_unproven_family_has_the_separate_kernels_behind_it():
    compiled = fx.compile(block, block_inputs((100,), 64, 128)(), target="sm120", prefer="chain", build=False)
    (step,) = compiled._inference.compiled.program.plan["steps"]
    assert [len(way["launches"]) for way in step[:2]] == [1, 3]


@pytest.mark.parametrize("name", ["chain-block", "chain-gated", "chain-odd_widths", "chain-side_inputs"])
def test_a_case_fails_for_one_wrong_element(name):
    (op,) = kernels_of(name, kind=kernel.ChainOp, target="sm100")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        case = json.loads(json.dumps(chain_case_for(op)))
    outcome = outcome_of(op, case)
    stores_columns_first = name == "chain-side_inputs"
    assert (case["sizes"][1] > op.stages * op.chunk) != stores_columns_first and cases.difference(case, outcome) is None
    outcome[-1][0] = np.iinfo(outcome[-1].dtype).max
    assert "in 1 elements" in cases.difference(case, outcome)


@pytest.mark.toolchain
@pytest.mark.parametrize(("arch", "instruction"), [("sm90", "wgmma"), ("sm100", "mma.sync"), ("sm120", "mma.sync")])
def test_each_family_builds_it_without_spills(arch, instruction, tmp_path):
    with FakeTensorMode():
        (op,) = kernels_in(block, block_inputs((401408,), 96, 384)(), kernel.ChainOp, target=arch, prefer="chain")
    ptx = ptx_of(op, arch, tmp_path, "ptx cubin")
    assert f".target sm_{arch[2:]}a" in ptx and instruction in ptx
    assert set(frame_sizes(next(tmp_path.glob("*.cubin")).read_bytes())) == {0}
