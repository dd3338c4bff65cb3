"""The suite runs on the GPU if there is one, and else on the reference executor."""

import math
import os
from importlib.util import find_spec

import pytest
import torch

from cudnnc.frontends import fx
from cudnnc.runtime import executable


def pytest_addoption(parser):
    parser.addoption(
        "--build-kernels",
        action="store_true",
        help="without a GPU, also build every kernel into CUDNNC_CACHE_DIR, for a GPU machine that has no compiler",
    )

    parser.addoption("--family", default="", help="sm120 runs that family's GEMM on sm90")


def pytest_configure(config):
    if config.option.build_kernels:
        os.environ["CUDNNC_TESTS_BUILD_KERNELS"] = "1"
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available() and not item.config.option.build_kernels:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("toolchain") and not find_spec("cutlass"):
        pytest.skip("needs CuTeDSL")


@pytest.fixture
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def options(request):
    given = request.config.option
    return {"strict": True, "build": torch.cuda.is_available() or given.build_kernels, "family": given.family}


@pytest.fixture
def on_gpu(options):
    """Compiles for a test that needs a GPU. Without one, that fills the cache and ends the test."""

    def compile_first(function, *examples, **more):
        compiled = fx.compile(function, examples, **options | more)
        if not torch.cuda.is_available():
            pytest.skip("built its kernels, and needs a GPU to run them")
        return compiled

    return compile_first


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDNNC_TUNING", str(tmp_path / "tuning.json"))
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class PoisoningTorch:
    """Stands in for torch in the runtime, so that outputs and the arena start as NaN."""

    def __getattr__(self, name):
        return getattr(torch, name)

    def empty(self, *args, **kwargs):
        return torch.empty(*args, **kwargs).fill_(0xFF)

    def empty_strided(self, *args, **kwargs):
        tensor = torch.empty_strided(*args, **kwargs)
        flat = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1])
        flat.fill_(math.nan if tensor.is_floating_point() else 1)
        return tensor


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    monkeypatch.setattr(executable, "torch", PoisoningTorch())
