"""`cudnnc tune`."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..dialects.errors import UnsupportedError
from ..lowering import pipeline
from ..lowering.pipeline import Options
from ..lowering.tuning.records import TuningFile
from ..passes.engines.knobs import engine_named
from ..runtime import cudnn_library, driver
from ..runtime.errors import MissingDependencyError
from ..runtime.kernels import cache_folder
from .console import report_error
from .sources import read_source


def run(path: Path, options: Options) -> int:
    module = read_source(path).module
    try:
        gpu = driver.gpu(driver.current_device())
        version = cudnn_library.version_text()
        options = replace(options, target=options.target or gpu.arch, cudnn=options.cudnn or version)
    except MissingDependencyError:
        gpu = None
    summary = pipeline.tune_module(module, options, gpu)
    table = Table("Dispatch", "Operands", "Engine", "Untuned, us", "Tuned, us", "Turned down", box=None)
    for record in summary.records:
        cells = (record["dispatch"], record["operands"], engine_named(record["engine_id"]))
        figures = (record["untuned_microseconds"] or "failed", record["microseconds"], len(record["turned_down"]))
        table.add_row(*(Text(str(cell)) for cell in (*cells, *figures)))
    if summary.records:
        Console().print(table)
    for reason in summary.unfinished:
        report_error(UnsupportedError(reason))
    print(f"{TuningFile(options.tuning).path}: {len(summary.records)} new record(s), {summary.known} there already")
    if summary.built and not summary.records and not summary.unfinished:
        print(f"built {summary.built} candidate(s). To time them, copy {cache_folder()} to the GPU, and tune again")
    return int(bool(summary.unfinished))
