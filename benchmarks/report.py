"""Runs the tests and some benchmarks on this GPU, and writes all that they say to one file."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from cudnnc.runtime.kernels import cache_folder

ROOT = Path(__file__).resolve().parents[1]
STEPS = {
    "The machine": "-m cudnnc.frontends.cli doctor",
    "Tests": "-m pytest -q -n auto --maxprocesses 8 --tb=short --show-capture=no -rf -o faulthandler_timeout=300",
    "Benchmarks": "benchmarks/run.py gemm_large gemm_small gemm_odd linear_gelu fp8 fp8_rows --peers eager",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("report.md"))
    output, sections, failed = parser.parse_args().output, [], False
    for title, command in STEPS.items():
        print(f"{title}: python {command}", flush=True)
        ran = subprocess.run([sys.executable, *command.split()], cwd=ROOT, capture_output=True, text=True)
        sections.append((f"{title}: {'failed' if ran.returncode else 'passed'}", ran.stdout + ran.stderr))
        failed |= bool(ran.returncode)
    verdicts = [json.loads(path.read_bytes()) for path in sorted(cache_folder().glob("verdicts/*.json"))]
    faults = [f"{each['kernel']} on {each['gpu']}: {each['fault']}" for each in verdicts if each["fault"]]
    sections.append(
        (f"First-use checks: {len(verdicts) - len(faults)} passed, {len(faults)} failed", "\n".join(faults))
    )
    output.write_text("".join(f"## {title}\n\n````\n{text.strip()}\n````\n\n" for title, text in sections), "utf-8")
    print("\n".join(title for title, _ in sections), f"Wrote {output}", sep="\n")
    return int(failed or bool(faults))


if __name__ == "__main__":
    raise SystemExit(main())
