"""`.cudnnc` files."""

import json
import subprocess
import sys
import zipfile

import pytest
import torch
from suite.cases import rand

from cudnnc.dialects import text
from cudnnc.frontends import fx
from cudnnc.lowering import reference
from cudnnc.runtime import ArtifactError, MissingDependencyError, container, load
from cudnnc.runtime.artifact import Model
from cudnnc.runtime.executable import Executable


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = torch.nn.Conv2d(8, 16, 3), torch.nn.BatchNorm2d(16), torch.nn.Linear(16, 10)
        self.norm.running_mean.normal_()
        self.to(torch.bfloat16, memory_format=torch.channels_last).eval()

    def forward(self, x):
        features = self.norm(self.conv(x)).relu().mean((2, 3))
        return {"logits": self.head(features), "more": (features * torch.arange(16), None)}


@pytest.fixture
def saved(tmp_path):
    """The file, the compiled module, an input of a new size, and what eager makes of it. All are made on the CPU."""
    model, shapes = Net(), ({0: torch.export.Dim("batch")},)
    compiled = fx.compile(torch.export.export(model, (rand(2, 8, 9, 9),), dynamic_shapes=shapes), strict=True)
    compiled.save(tmp_path / "net.cudnnc")
    x = rand(5, 8, 9, 9)
    with torch.no_grad():
        return tmp_path / "net.cudnnc", compiled, x, model(x)


def test_an_artifact_holds_the_plan_the_kernels_and_the_weights(saved):
    path, compiled, x, expected = saved
    artifact, module = load(path), text.parse(text.show(compiled._inference.compiled.module))
    assert artifact.program.kernels == compiled._inference.compiled.program.kernels
    weights = dict(artifact._weights_on(torch.device("cpu")))
    model = Model(Executable(artifact.program, reference.cpu_launchers(module)), weights, artifact._results)
    torch.testing.assert_close(model(x), expected, atol=0.02, rtol=0.02)


RUN = """
import sys, torch
from cudnnc.runtime import load
x, expected = torch.load(sys.argv[2])
torch.testing.assert_close(load(sys.argv[1])(x.cuda()), expected, atol=0.02, rtol=0.02, check_device=False)
print(*sys.modules)
"""


@pytest.mark.gpu
def test_an_artifact_runs_without_xdsl_and_cutlass(saved):
    path, _, *case = saved
    if not torch.cuda.is_available():
        pytest.skip("built its kernels, and needs a GPU to run them")
    torch.save(case, path.with_suffix(".pt"))
    ran = subprocess.run([sys.executable, "-c", RUN, path, path.with_suffix(".pt")], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert not {"xdsl", "cutlass", "cudnnc.lowering"} & set(ran.stdout.split())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_named(saved):
    path, _, x, _ = saved
    with pytest.raises(MissingDependencyError, match="no GPU"):
        load(path)(x)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def later_format(members):
    members["index.json"] = json.dumps(json.loads(members["index.json"]) | {"format": 2})


DAMAGE = {
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:-30]), "damaged"),
    "empty": (lambda path: path.write_bytes(b""), "damaged"),
    "changed": (
        lambda path: rewritten(path, lambda members: members.update({"weights/0": b"12"})),
        "checksum of weights/0",
    ),
    "incomplete": (lambda path: rewritten(path, lambda members: members.pop("weights/0")), "damaged"),
    "later": (lambda path: rewritten(path, later_format), "format 2.*upgrade"),
    "another kind": (lambda path: container.write(path, "kernel", {}, {}), "not a cudnnc artifact"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_bad_file_is_refused(name, tmp_path):
    damage, message = DAMAGE[name]
    container.write(path := tmp_path / "bad.cudnnc", "artifact", {}, {"weights/0": b"01"})
    damage(path)
    with pytest.raises(ArtifactError, match=message):
        load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="full"), container.replacing(path) as file:
        file.write(b"new")
        raise OSError("the disk is full")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
