"""Compiles deep-learning graphs for NVIDIA GPUs."""

import argparse
import json
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from ..dialects.errors import InvalidError
from ..lowering import pipeline
from ..lowering.builds import build_recorded
from ..lowering.cache import KernelCache
from ..lowering.pipeline import Options
from ..passes.engines import ENGINES
from ..runtime import artifact
from . import repro
from .console import exit_status, report_error
from .doctor import diagnose
from .sources import read_source


def _options(given: argparse.Namespace) -> Options:
    return Options.of({name: getattr(given, name) for name in ("target", "cudnn", "strict", "prefer", "tuning")})


def _explain(given: argparse.Namespace) -> int:
    report = pipeline.partition(read_source(given.file).module, _options(given))
    print(json.dumps(report.as_json(), indent=2) if given.json else report)
    return 0


def _compile(given: argparse.Namespace) -> int:
    output = given.output or given.file.with_suffix(".cudnnc")
    if output.resolve() == given.file.resolve():
        raise InvalidError(f"{output} is the input; name another output with -o")
    source = read_source(given.file)
    compiled = pipeline.compile_module(source.module, _options(given))
    artifact.save(output, compiled.program, source.weights, source.results)
    print(f"wrote {output} for {compiled.report.target}, with {len(compiled.program.kernels)} kernel(s)")
    return 0


def _run(given: argparse.Namespace) -> int:
    from . import trial

    return trial.run(given.file, _options(given), given.inputs, given.output, dict(given.size))


def _tune(given: argparse.Namespace) -> int:
    from . import tune

    return tune.run(given.file, _options(given))


def _repro(given: argparse.Namespace) -> int:
    return repro.run(given.log, given.output or given.log.parent / f"{given.log.stem}_graphs")


def _build(given: argparse.Namespace) -> int:
    cache = KernelCache(given.cache) if given.cache else KernelCache()
    if given.cache and not given.cache.is_dir():
        raise InvalidError(f"there is no folder {given.cache}")
    wanted = cache.wanted()
    failures = [*filter(None, build_recorded(cache, wanted))]
    for error in {str(error): error for error in failures}.values():
        report_error(error)
    print(f"built {len(wanted) - len(failures)} of {len(wanted)} recorded kernel(s) in {cache.folder}")
    return int(bool(failures))


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not like s0=128")
    return name, int(value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cudnnc", description=__doc__)
    parser.add_argument("--version", action="version", version=f"cudnnc {metadata.version('cudnnc')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    compiling = argparse.ArgumentParser(add_help=False)
    compiling.add_argument(
        "file", type=Path, help="a .mlir graph, cuDNN Frontend's .json, or a .pt2 from torch.export.save"
    )
    compiling.add_argument("--target", help="such as sm90 or sm100; by default the file's own, or else sm90")
    compiling.add_argument("--cudnn", metavar="VERSION", help="the cuDNN to gate on, such as 9.19.0")
    compiling.add_argument("--strict", action="store_true", help="fail rather than fall back to ATen")
    compiling.add_argument("--prefer", choices=ENGINES, help="give this engine whatever it accepts")
    compiling.add_argument(
        "--tuning", metavar="FILE", help="the tuning records; by default CUDNNC_TUNING, or the cache's"
    )

    explain = commands.add_parser("explain", parents=[compiling], help="show which engine gets what, and why")
    explain.add_argument("--json", action="store_true")
    explain.set_defaults(command=_explain)

    compile_ = commands.add_parser("compile", parents=[compiling], help="write a .cudnnc artifact; needs no GPU")
    compile_.add_argument("-o", "--output", type=Path, help="by default, the file's name with .cudnnc")
    compile_.set_defaults(command=_compile)

    run = commands.add_parser("run", parents=[compiling], help="call a graph or a .cudnnc artifact once")
    run.add_argument("--inputs", type=Path, help="a list of tensors from torch.save; by default, seeded random ones")
    run.add_argument("--size", type=_size, action="append", default=[], metavar="SYMBOL=N", help="for random inputs")
    run.add_argument("-o", "--output", type=Path, help="save the results with torch.save")
    run.set_defaults(command=_run)

    tune = commands.add_parser("tune", parents=[compiling], help="time each dispatch's candidates, and record the best")
    tune.set_defaults(command=_tune)

    repro_ = commands.add_parser("repro", help="write each distinct graph in a cuDNN Frontend log as a .mlir file")
    repro_.add_argument("log", type=Path, help="written under CUDNN_FRONTEND_LOG_INFO and CUDNN_FRONTEND_LOG_FILE")
    repro_.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="by default, the log's name with _graphs")
    repro_.set_defaults(command=_repro)

    build = commands.add_parser("build", help="build the kernels that a machine without a compiler recorded")
    build.add_argument("cache", nargs="?", type=Path, help="by default, CUDNNC_CACHE_DIR")
    build.set_defaults(command=_build)

    commands.add_parser("doctor", help="check the GPU, cuDNN and the toolchain").set_defaults(
        command=lambda _: diagnose()
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    return exit_status(lambda: given.command(given))


if __name__ == "__main__":
    raise SystemExit(main())
