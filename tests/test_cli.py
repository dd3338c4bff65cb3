"""The `cudnnc` command."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from suite.cases import rand, weight

from cudnnc.frontends import cli
from cudnnc.runtime import load

EXAMPLE = Path(__file__).parents[1] / "examples" / "linear_gelu.mlir"


@pytest.fixture
def cudnnc(capsys):
    def run(*arguments):
        try:
            status = cli.main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def exported(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Softmax(-1))
    torch.export.save(torch.export.export(model, (torch.randn(4, 16),)), tmp_path / "model.pt2")
    return tmp_path / "model.pt2", model


@pytest.mark.parametrize(("target", "engine"), [("sm90", "cutedsl"), ("sm100", "cutedsl"), ("sm80", "cudnn")])
def test_explain_as_json(target, engine, cudnnc):
    status, out, _ = cudnnc("explain", EXAMPLE, "--target", target, "--json")
    (dispatch,) = json.loads(out)["dispatches"]
    assert (status, dispatch["engine"], dispatch["name"]) == (0, engine, "matmul_bias_gelu")
    assert dispatch["refusals"] and dispatch["location"].endswith("linear_gelu.mlir:8")


def test_a_file_from_windows_reads_like_a_clean_one(cudnnc, tmp_path):
    (path := tmp_path / "My Graph.MLIR").write_text(EXAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert cudnnc("explain", path)[1].replace(str(path), "") == cudnnc("explain", EXAMPLE)[1].replace(str(EXAMPLE), "")


def test_compile_writes_an_artifact(cudnnc, exported, tmp_path):
    for source, weights in ((EXAMPLE, 0), (exported[0], 2)):
        assert cudnnc("compile", source, "--strict", "-o", tmp_path / "out.cudnnc")[0] == 0
        artifact = load(tmp_path / "out.cudnnc")
        assert artifact.program.kernels and len(artifact.weight_positions) == weights


def test_run_a_graph_on_given_inputs(cudnnc, tmp_path):
    torch.save(inputs := [rand(5, 768), weight(3072, 768), rand(1, 3072)], tmp_path / "in.pt")
    status, out, _ = cudnnc("run", EXAMPLE, "--inputs", tmp_path / "in.pt", "-o", tmp_path / "out.pt")
    assert status == 0 and ("reference executor" in out) != torch.cuda.is_available()
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), F.gelu(F.linear(*inputs)), atol=0.02, rtol=0.02)


def test_run_an_exported_program(cudnnc, exported, tmp_path):
    path, model = exported
    torch.save(x := torch.randn(4, 16), tmp_path / "in.pt")
    assert cudnnc("run", path, "--inputs", tmp_path / "in.pt", "-o", tmp_path / "out.pt")[0] == 0
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), model(x))


def test_run_on_random_inputs_of_a_chosen_size(cudnnc):
    assert "bfloat16[3, 3072]" in cudnnc("run", EXAMPLE, "--size", "rows=3")[1]


BAD_FILES = {
    "missing.mlir": (None, "No such file"),
    "empty.mlir": (b"", "error"),
    "cut.mlir": (EXAMPLE.read_bytes()[:-60], "cut.mlir:9"),
    "wide.mlir": (EXAMPLE.read_text().encode("utf-16"), "not UTF-8"),
    "shapes.mlir": (EXAMPLE.read_bytes().replace(b"[3072, 768]", b"[3072, 700]"), "shapes.mlir:8: cudnn.matmul"),
    "cut.pt2": (b"PK\x03\x04", "cut short"),
    "model.onnx": (b"", "only .mlir and .pt2"),
}


@pytest.mark.parametrize("command", ["explain", "compile", "run"])
@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gives_status_1_and_a_message(command, name, cudnnc, tmp_path):
    content, message = BAD_FILES[name]
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, _, error = cudnnc(command, tmp_path / name)
    assert status == 1 and message in error
    assert not list(tmp_path.glob("*.cudnnc"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "COMMAND"),
        (("explain",), 2, "file"),
        (("run", EXAMPLE, "--size", "rows"), 2, "s0=128"),
        (("run", EXAMPLE, "--size", "batch=2"), 1, "are: rows"),
        (("run", EXAMPLE, "--size", "rows=0"), 1, "from 1 to"),
        (("run", EXAMPLE, "--inputs", EXAMPLE), 1, "torch.save"),
        (("explain", EXAMPLE, "--target", "h100"), 1, "unsupported"),
        (("compile", EXAMPLE, "-o", EXAMPLE), 1, "is the input"),
    ],
)
def test_bad_arguments(arguments, status, message, cudnnc):
    got, _, error = cudnnc(*arguments)
    assert got == status and message in error


def test_doctor_names_what_is_missing(cudnnc, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    status, out, _ = cudnnc("doctor")
    assert "missing  linker" in out and "Not ready for building" in out and "ok       cuDNN    9." in out
    assert ("no GPU" in out) == bool(status) != torch.cuda.is_available()
