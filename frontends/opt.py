"""`cudnn-opt`: runs passes on a module and prints the outcome."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ..dialects import legality, text
from ..dialects.errors import CompileError
from ..lowering.pipeline import PASSES
from .console import exit_status, read_text, report_error
from .sources import import_json

_SEPARATOR = "// -----"


def _describe(kind: type[ModulePass]) -> str:
    options = ",".join(option.name for option in fields(kind))
    return f"  {kind.name}{f'{{{options}}}' if options else ''}\n      {kind.__doc__}"


def _pipeline(spec: str) -> tuple[ModulePass, ...]:
    spec = re.sub(r"=([0-9]+(?:\.[0-9]+){2,})", r'="\1"', spec)  # xDSL's lexer takes a bare version for a bad float
    try:
        return PassPipeline.parse_spec({name: lambda kind=kind: kind for name, kind in PASSES.items()}, spec).passes
    except (ArgSpecParseError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{error}; the passes are {', '.join(PASSES)}") from None


def _parser() -> argparse.ArgumentParser:
    passes = "\n".join(map(_describe, PASSES.values()))
    parser = argparse.ArgumentParser(
        "cudnn-opt",
        description=__doc__,
        epilog=f"passes:\n{passes}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "file", nargs="?", default="-", help="a .mlir file, or cuDNN Frontend's .json; by default, standard input"
    )
    parser.add_argument(
        "-p", "--passes", type=_pipeline, default=(), help="such as 'simplify' or 'compile{target=sm100}'"
    )
    parser.add_argument("-o", "--output", type=Path, help="write here instead of to standard output")
    parser.add_argument(
        "--split-input-file", action="store_true", help=f"treat each part between lines of '{_SEPARATOR}' by itself"
    )
    parser.add_argument("--print-debuginfo", action="store_true", help="print each op's location")
    return parser


def _parse(content: str, file: str) -> ModuleOp:
    is_json = re.match(r"[\s\ufeff]*\{(?!-#)", content) if file == "-" else file.lower().endswith(".json")
    return (import_json if is_json else text.parse)(content, "<stdin>" if file == "-" else file)


def _run(options: argparse.Namespace) -> int:
    source = read_text(options.file)
    parts = re.split(f"(?m)^{_SEPARATOR}$", source) if options.split_input_file else [source]
    shown: list[str] = []
    lines_before = 0
    for part in parts:
        try:
            module = _parse("\n" * lines_before + part, options.file)
            legality.verify(module)
            for step in options.passes:
                step.apply(text.context(), module)
                legality.verify(module)
            shown.append(text.show(module, options.print_debuginfo) + "\n")
        except CompileError as error:
            report_error(error)
        lines_before += part.count("\n")
    failed = len(shown) < len(parts)
    if options.output is None:
        print(f"{_SEPARATOR}\n".join(shown), end="")
    elif not failed:
        options.output.write_text(f"{_SEPARATOR}\n".join(shown), encoding="utf-8")
    return int(failed)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    return exit_status(lambda: _run(options))
