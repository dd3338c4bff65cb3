"""Run with `lit tests/lit`; `cudnn-opt` and `filecheck` are taken from PATH."""

import shlex
import sys
from pathlib import Path

from lit.formats import ShTest

config = globals()["config"]  # lit provides it
here = Path(__file__).resolve().parent
root = here.parents[1]

config.name = "cudnnc"
config.test_format = ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(here)
config.test_exec_root = str(root / "build" / "lit")
config.substitutions += [
    ("%exits", shlex.join([sys.executable, str(here / "exits.py")])),
    ("%examples", shlex.quote(str(root / "examples"))),
]
