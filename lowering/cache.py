"""The kernel cache: a folder of files named by content, which can be copied between machines and shared by processes.

kernels/KEY.kernel    a built kernel
wanted/KEY.mlir       a kernel that was needed where it could not be built
verdicts/HASH.json    the outcome of a first-use check
tuning.json           the tuning records, unless another file is named
"""

import ast
import hashlib
import inspect
import warnings
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ..dialects import kernel, scalar, text, tilings
from ..dialects.errors import InvalidError, ToolchainError
from ..dialects.legality import verify_callee
from ..dialects.target import Target, target_of
from ..runtime import container
from ..runtime.errors import ArtifactError
from ..runtime.kernels import KernelBinary, cache_folder
from ..runtime.program import Json
from . import toolchain
from .dispatches import anonymous_text

_TEMPLATE_FOLDER = Path(__file__).parent / "templates"


@cache
def _sources(module: str) -> frozenset[Path]:
    """A template's file, and the files of all templates that it imports."""
    path = _TEMPLATE_FOLDER / f"{module}.py"
    imports = [
        node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ImportFrom) and node.level == 1
    ]
    names = {node.module or alias.name for node in imports for alias in node.names}
    return frozenset({path}).union(*map(_sources, names))


@cache
def _source_digest(module: str, kind: type[kernel.KernelOp]) -> str:
    """Read as text, since line ends differ between checkouts."""
    paths = [
        *sorted(_sources(module) | _sources("build")),
        *(Path(inspect.getfile(each)) for each in (kind, kernel.KernelOp, scalar, tilings)),
    ]
    return hashlib.sha256(b"\0".join(path.read_text(encoding="utf-8").encode() for path in paths)).hexdigest()


def key_of(op: kernel.KernelOp, target: Target) -> str:
    content = "\0".join([anonymous_text(op), target.arch, _source_digest(toolchain.template_of(op)[0], type(op))])
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def first_use_case(op: kernel.FamilyOp) -> Json:
    """The reference needs PyTorch, which a cache that only loads does without."""
    from .reference import attention_cases, cases, chain_cases

    if isinstance(op, kernel.AttentionOp):
        return attention_cases.attention_case_for(op)
    return chain_cases.chain_case_for(op) if isinstance(op, kernel.ChainOp) else cases.case_for(op)


@dataclass(frozen=True)
class KernelCache:
    folder: Path = field(default_factory=cache_folder)

    def load(self, key: str) -> KernelBinary | None:
        """An entry that is damaged, or that this machine's toolchain could not run, is a miss."""
        try:
            manifest, files = container.read(self.folder / "kernels" / f"{key}.kernel", "kernel")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ArtifactError as error:
            warnings.warn(f"ignoring a cache entry: {error}", stacklevel=2)
            return None
        binary = KernelBinary(**manifest, library=files["library"])
        return binary if binary.mismatch() is None else None

    def build(self, op: kernel.KernelOp, target: Target) -> KernelBinary:
        key = key_of(op, target)
        label = "".join(c if c.isascii() and c.isalnum() else "_" for c in op.symbol.rpartition("_")[0])
        binary = toolchain.build(op, target, f"cudnnc_{label[:48]}_{key[:8]}")
        if isinstance(op, kernel.FamilyOp) and op.family not in tilings.PROVEN_FAMILIES:
            binary = replace(binary, case=first_use_case(op))
        try:
            container.write(
                self._made("kernels") / f"{key}.kernel", "kernel", binary.manifest(), {"library": binary.library}
            )
            (self.folder / "wanted" / f"{key}.mlir").unlink(missing_ok=True)
        except OSError as error:
            warnings.warn(
                f"a kernel was built but not kept; set CUDNNC_CACHE_DIR to a folder with room: {error}", stacklevel=2
            )
        return binary

    def record(self, op: kernel.KernelOp, target: Target) -> Path:
        module, path = ModuleOp([op.clone()]), self._made("wanted") / f"{key_of(op, target)}.mlir"
        target.attach(module)
        with container.replacing(path) as file:
            file.write(text.show(module).encode())
        return path

    def wanted(self) -> list[Path]:
        return sorted(self.folder.glob("wanted/*.mlir"))

    def build_recorded(self, path: Path) -> None:
        """Another process may have built it meanwhile."""
        if self.load(path.stem):
            path.unlink(missing_ok=True)
            return
        module = text.parse(path.read_text(encoding="utf-8", errors="replace"), str(path))
        op, target = module.body.block.first_op, target_of(module)
        if not isinstance(op, kernel.KernelOp):
            raise InvalidError(f"{path} holds no kernel; delete it")
        verify_callee(op)
        if key_of(op, target) != path.stem:
            raise ToolchainError(
                f"{path} was recorded by another version of cudnnc; install the same one on both machines"
            )
        self.build(op, target)

    def _made(self, name: str) -> Path:
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name
