"""Backend graphs and our tables of cuDNN's constants, against the real library and its header. No GPU is needed."""

import re
import subprocess
import sys
from importlib import metadata

import pytest
import torch
import torch.nn.functional as F
from suite import CASES
from suite.attention import qkv

from cudnnc.dialects.backend import BACKEND, DescriptorOp
from cudnnc.frontends import fx
from cudnnc.runtime import cudnn_engines, cudnn_plans, cudnn_tables
from cudnnc.runtime.errors import DeclinedError
from cudnnc.runtime.program import Binding


def backend_graphs(function, inputs, **options):
    plan = fx.compile(function, inputs, build=False, **options)._inference.compiled.program.plan
    return [callee for callee in Binding(plan, []).resolve(plan["callees"]).values() if callee["kind"] == "backend"]


ON_CUDNN = [
    name
    for name, case in CASES.items()
    if "cudnn" in (case.engines or ()) or name.startswith(("conv", "attention_pad", "linear-cudnn-1"))
]


@pytest.mark.parametrize("name", [name for name in ON_CUDNN if not re.search("matmul|f64", name)])
def test_cudnn_finalizes_the_graph(name):
    case = CASES[name]
    graphs = backend_graphs(case.function, case.inputs(), **case.options)
    assert graphs
    for graph in graphs:
        assert cudnn_engines.operation_graph(graph["descriptors"]).pointer


def test_cudnn_really_checks_what_it_finalizes():
    (graph,) = backend_graphs(F.scaled_dot_product_attention, qkv(1, 2, 16, 16, 32), prefer="cudnn")
    graph["descriptors"][0]["attributes"]["DIMENSIONS"][-1] += 8
    with pytest.raises(DeclinedError, match="MATMUL"):
        cudnn_engines.operation_graph(graph["descriptors"])


def header_constants():
    wheels = (
        wheel for name in ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13") for wheel in metadata.distributions(name=name)
    )
    header = next(wheels).locate_file("nvidia/cudnn/include/cudnn_graph.h").read_text()
    return {
        name: int(value) for name, value in re.findall(r"CUDNN_(\w+)\s*(?:CUDNN_DEPRECATED_ENUM)?\s*=\s*(\d+)", header)
    }


def test_the_tables_agree_with_the_header():
    ours = {f"BACKEND_{name}_DESCRIPTOR": value for name, value in cudnn_tables.DESCRIPTORS.items()}
    ours |= {f"TYPE_{name}": value for name, (value, _) in cudnn_tables.TYPES.items()}
    ours |= {prefix + name: value for prefix, values in cudnn_tables.ENUMS.values() for name, value in values.items()}
    ours |= {
        f"ATTR_{kind.replace('BACKWARD', 'BWD').replace('NORM_FORWARD', 'NORM_FWD')}_{name}": value
        for kind, table in cudnn_tables.ATTRIBUTES.items()
        for name, (value, _) in table.items()
    }
    header = header_constants()
    assert ours == {name: header.get(name) for name in ours}


def test_the_runtime_knows_every_name_of_the_dialect():
    for op in (op for op in BACKEND.operations if issubclass(op, DescriptorOp)):
        names = {*op.ports, *op.optional_ports, *op.declared_params()} - {
            "symbol",
            "given_ports",
            "value",
            "table",
            "workspace",
        }
        assert {name.upper() for name in names} <= set(
            cudnn_tables.ATTRIBUTES[op.name.removeprefix("backend.").upper()]
        )


def test_an_erratum_is_checked_against_the_loaded_library():
    inputs = qkv(1, 2, 1, 16, 32)
    refusals = [
        r for d in fx.explain(F.scaled_dot_product_attention, *inputs, target="sm100").dispatches for r in d.refusals
    ]
    assert any("one query is corrupt" in refusal for refusal in refusals)
    (graph,) = backend_graphs(F.scaled_dot_product_attention, inputs, target="sm100", cudnn="9.24.1")
    graph["errata"][0][:2] = ["9.0.0", "10.0.0"]
    with pytest.raises(DeclinedError, match="one query is corrupt"):
        cudnn_plans.plan_for(graph, 0)


def test_f32_convolutions_round_to_tf32_only_where_torch_allows_it():
    def is_exact():
        (graph,) = backend_graphs(F.conv2d, (torch.randn(1, 8, 9, 9), torch.randn(8, 8, 3, 3)))
        return graph["exact_f32"]

    assert is_exact()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert not is_exact()


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("", "no libcudnn.so.9 under CUDNN_PATH"),
        ("c._open = lambda: type('', (), {'cudnnGetVersion': lambda: 90300})", "cuDNN 9.3.0 is loaded"),
    ],
)
def test_a_missing_or_old_cudnn_is_named(setup, message, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDNN_PATH", str(tmp_path))
    code = f"from cudnnc.runtime import cudnn_library as c\n{setup}\nc.library()"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert message in error and "9.11 or later" in error and "pip install" in error
