"""Installed outside the checkout, from a wheel and from a git URL, cudnnc compiles and runs a model."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.toolchain

ROOT = Path(__file__).parents[1]
SOURCES = ["dialects", "passes", "lowering", "runtime", "frontends", "pyproject.toml", "README.md", "LICENSE"]
PIP = [sys.executable, "-m", "pip", "--quiet"]
USE = """
import sys, torch
model, x = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.GELU()).bfloat16(), torch.randn(4, 16).bfloat16()
with torch.no_grad():
    compiled = torch.compile(model, backend="cudnnc", options={"strict": True})
    torch.testing.assert_close(compiled(x), model(x), atol=0.02, rtol=0.02)
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("cudnnc.")), sep="\\n")
"""


def run(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_works(way, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    if way == "wheel":
        run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            run("git", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*PIP, "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)
    shutil.rmtree(source)
    environment = os.environ | {"PYTHONPATH": str(site), "CUDNNC_CACHE_DIR": str(tmp_path / "cache")}
    used = run(sys.executable, "-c", USE, cwd=tmp_path, env=environment).splitlines()
    assert len(used) > 50 and all(path.startswith(str(site)) for path in used)
    assert list(tmp_path.glob("cache/kernels/*.kernel"))
    assert "matmul_bias_gelu" in run(
        site / "bin" / "cudnnc", "explain", ROOT / "examples" / "linear_gelu.mlir", env=environment
    )
