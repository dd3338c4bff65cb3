"""Runs cuDNN Frontend's own Python tests against Frontend and against cudnnc, and compares the outcomes.

    python benchmarks/frontend_suite.py CHECKOUT [--share 0.15] [--only frontend|cudnnc] [-k EXPRESSION]

CHECKOUT is a clone of NVIDIA/cudnn-frontend. The tests need a GPU, pytest-xdist and looseversion. This file is also
the pytest plugin that draws the sample and writes down the outcomes.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

GROUPS = {
    "first tier": """matmul_bias_relu silu_and_mul layernorm rmsnorm instancenorm batchnorm conv_fprop wgrads
        conv_genstats conv_reduction conv_bias apply_rope""",
    "test_mhas_v2": "mhas_v2",
    "matmul fuzzer": "matmul_fuzzer",
    "convolution fuzzer": "conv_fuzzer",
    "flexible SDPA": "flexible_sdpa flexible_sdpa_bprop",
    "caching and serialization": "sdpa_with_caching sdpa_fp8_serialization kernel_cache deviceless_aot_compilation",
    "MoE and slice": "moe_grouped_matmul slice",
}
GROUP_OF = {f"test_{name}.py": group for group, names in GROUPS.items() for name in names.split()}
SAMPLED = ("test_mhas_v2.py", "test_matmul_fuzzer.py", "test_conv_fuzzer.py")
STAND_IN = "import sys\nfrom cudnnc.frontends import cudnn\nsys.modules[__name__] = cudnn\n"


def pytest_collection_modifyitems(items):
    if share := os.environ.pop("SUITE_SHARE", None):  # taken out, so that a test's own child process runs in full
        drawn = (random.Random(item.nodeid).random() < float(share) for item in items)
        items[:] = [item for item, kept in zip(items, drawn, strict=True) if kept or item.path.name not in SAMPLED]


def pytest_runtest_logreport(report):
    if "PYTEST_XDIST_WORKER" not in os.environ and (report.when == "call" or not report.passed):
        detail = "" if report.passed else f"{report.longreprtext[-1500:]}\n{report.capstdout[-2500:]}"
        row = {"test": report.nodeid, "outcome": report.outcome, "seconds": report.duration, "detail": detail}
        with open(os.environ["SUITE_OUTCOMES"], "a") as file:
            print(json.dumps(row), file=file)


def run(side, given, outcomes):
    outcomes.write_text("")
    with tempfile.TemporaryDirectory() as folder:
        if side == "cudnnc":
            Path(folder, "cudnn.py").write_text(STAND_IN)
        path = os.pathsep.join(filter(None, [folder, str(Path(__file__).resolve().parent), os.getenv("PYTHONPATH")]))
        settings = {"PYTHONPATH": path, "SUITE_SHARE": str(given.share), "SUITE_OUTCOMES": str(outcomes.resolve())}
        options = ["-p", Path(__file__).stem, "-q", "--tb=short", "-n", str(given.workers), "-k", given.k]
        with outcomes.with_suffix(".log").open("w") as log:
            command = [sys.executable, "-m", "pytest", *options, "--max-worker-restart=50", *GROUP_OF]
            subprocess.run(command, cwd=given.checkout / "test/python", env=os.environ | settings, stdout=log)
    return {row["test"]: row["outcome"] for row in map(json.loads, outcomes.read_text().splitlines())}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--share", type=float, default=0.15, help="of test_mhas_v2 and of the fuzzers")
    parser.add_argument("--only", choices=["frontend", "cudnnc"])
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=Path("."), help="where each side's outcomes and log go")
    parser.add_argument("-k", default="")
    given = parser.parse_args()
    sides = [given.only] if given.only else ["frontend", "cudnnc"]
    outcomes = {side: run(side, given, given.output / f"{side}.jsonl") for side in sides}
    print(f"| Tests: passed, skipped, failed | {' | '.join(sides)} |\n|---|{'---|' * len(sides)}")
    for group in GROUPS:
        counts = [Counter(o for t, o in outcomes[s].items() if GROUP_OF[t.split("::")[0]] == group) for s in sides]
        print(
            f"| {group} | {' | '.join(', '.join(str(c[o]) for o in ('passed', 'skipped', 'failed')) for c in counts)} |"
        )
    passes = [{test for test, outcome in outcomes[side].items() if outcome == "passed"} for side in sides]
    for test in (lost := sorted(passes[0] - passes[-1])):
        print(f"passes only against Frontend: {test}")
    return int(bool(lost) or not passes[-1])


if __name__ == "__main__":
    raise SystemExit(main())
