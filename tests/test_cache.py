"""The kernel cache, and what happens where a kernel cannot be built."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from suite import CASES
from suite.cases import rand, weight
from suite.contract import assert_meets_contract, exact, on

from cudnnc.dialects.errors import FallbackWarning, ToolchainError
from cudnnc.frontends import cli, fx
from cudnnc.lowering import toolchain
from cudnnc.runtime import container

EXAMPLE = Path(__file__).parents[1] / "examples" / "linear_gelu.mlir"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDNNC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def dsl(monkeypatch):
    """Sets the version of CuTeDSL that seems to be installed; None is none."""

    def pretend(version):
        def lookup(name, real=metadata.version):
            if name == toolchain.DSL and version is None:
                raise metadata.PackageNotFoundError(name)
            return version if name == toolchain.DSL else real(name)

        monkeypatch.setattr(toolchain.metadata, "version", lookup)

    return pretend


def layer(x, w):
    return F.linear(F.layer_norm(x, x.shape[-1:]), w)


def recorded(function, *inputs):
    with pytest.raises(ToolchainError):
        fx.compile(function, inputs, strict=True)
    return {path.name for path in Path(cli.KernelCache().folder).glob("wanted/*.mlir")}


@pytest.mark.parametrize(
    ("version", "message"), [(None, "CuTeDSL is not installed"), ("4.3.5", "CuTeDSL 4.3.5 is installed")]
)
def test_strict_names_the_missing_compiler_after_recording_every_miss(version, message, dsl, cache):
    dsl(version)
    with pytest.raises(ToolchainError, match=rf"2 kernel.*{message}.*version 4.9: pip install.*cudnnc build"):
        fx.compile(layer, (rand(8, 64), weight(64, 64)), strict=True)
    assert len(list(cache.glob("wanted/*.mlir"))) == 2


def test_a_missing_linker_is_named(dsl, monkeypatch):
    dsl("4.9.1")
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(ToolchainError, match="linker 'no-such-cc' was not found; install gcc"):
        fx.compile(torch.relu, (rand(8),), strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "residual-gemm",
        "add_rmsnorm-bfloat16",
        "rope",
        "index_put",
        "conv_batch_norm-cudnn",
        "attention_f32",
        "pool_average_inside-loop",
    ],
)
def test_without_a_compiler_aten_serves_with_a_warning(name, dsl, device):
    dsl(None)
    case, inputs = CASES[name], on(device, CASES[name].inputs())
    with pytest.warns(FallbackWarning, match="CuTeDSL is not installed"):
        compiled = fx.compile(case.function, inputs, **case.options)
    assert_meets_contract(
        compiled(*inputs), case.function(*inputs), exact(case.function, on(device, inputs, torch.float64))
    )


def test_equal_layers_and_other_lengths_share_kernels(dsl):
    dsl(None)
    first = recorded(layer, rand(24, 64), weight(64, 64))
    assert recorded(lambda x, w, v: layer(layer(x, w), v), rand(31, 64), weight(64, 64), weight(64, 64)) == first
    assert recorded(layer, rand(24, 64).half(), weight(64, 64).half()) > first


@pytest.mark.toolchain
def test_build_compiles_what_was_recorded_and_then_no_compiler_is_needed(dsl, cache, monkeypatch):
    inputs, real = (rand(8, 64), weight(64, 64)), metadata.version(toolchain.DSL)
    dsl(None)
    assert len(recorded(layer, *inputs)) == 2
    dsl(real)
    assert cli.main(["build"]) == 0
    assert not list(cache.glob("wanted/*"))
    monkeypatch.setenv("CUDNNC_CACHE_DIR", str(cache.rename(cache.with_name("copied"))))
    dsl(None)
    assert len(fx.compile(layer, inputs, strict=True)._inference.compiled.program.kernels) == 2


@pytest.mark.toolchain
def test_entries_that_are_damaged_or_for_another_machine_are_built_again(cache):
    def library():
        (kernel,) = fx.compile(torch.relu, (rand(8),), strict=True)._inference.compiled.program.kernels.values()
        return kernel.library

    assert library().startswith(b"\x7fELF")
    (entry,) = cache.glob("kernels/*")
    entry.write_bytes(entry.read_bytes()[:-100])
    with pytest.warns(UserWarning, match="damaged"):
        assert library().startswith(b"\x7fELF")
    manifest, _ = container.read(entry, "kernel")
    manifest["toolchain"]["machine"] = "riscv64"
    container.write(entry, "kernel", manifest, {"library": b"not for us"})
    assert library().startswith(b"\x7fELF")


@pytest.mark.toolchain
def test_eight_processes_share_one_empty_cache(cache, tmp_path):
    commands = [
        [sys.executable, "-m", cli.__name__, "compile", EXAMPLE, "--strict", "-o", tmp_path / f"{n}.cudnnc"]
        for n in range(8)
    ]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE) for command in commands]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [(b"", 0)] * 8
    (entry,) = cache.glob("kernels/*")
    assert container.read(entry, "kernel")[1]["library"].startswith(b"\x7fELF")
