"""Imports run one way, and the light entry points stay light."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "dialects": set(),
    "runtime": set(),
    "passes": {"dialects"},
    "lowering": {"dialects", "passes", "runtime"},
    "frontends": {"dialects", "passes", "lowering", "runtime"},
}


def imported_folders(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not (node.module or "").startswith("cudnnc"), f"{path} must use relative imports"
            if node.level > len(package):
                yield from (node.module.split(".")[0] if node.module else alias.name for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    found = {name for path in (ROOT / folder).rglob("*.py") for name in imported_folders(path)}
    assert found <= MAY_IMPORT[folder] | {folder}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import cudnnc.runtime", {"torch", "cutlass", "xdsl", "cudnnc.dialects"}),
        (
            "from cudnnc.frontends.opt import main; main(['examples/linear_gelu.mlir', '-p', 'compile'])",
            {"torch", "cutlass"},
        ),
        (
            "from cudnnc.frontends import cudnn; g = cudnn.pygraph(io_data_type=cudnn.data_type.HALF); "
            "x = g.tensor([1, 64, 64]); g.matmul(x, x).set_output(True); g.build_operation_graph(); g.explain()",
            {"torch", "cutlass"},
        ),
        ("from cudnnc.frontends.cli import main; main(['explain', 'examples/linear_gelu.mlir'])", {"torch", "cutlass"}),
    ],
)
def test_nothing_is_imported_before_it_is_needed(code, absent):
    ran = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert not absent & set(ran.stdout.splitlines()[-1].split())


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    inits = (path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("__init__.py"))
    assert set(listed) == {".".join(["cudnnc", *path.relative_to(ROOT).parts[:-1]]) for path in inits}
