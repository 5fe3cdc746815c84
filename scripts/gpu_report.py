"""Runs the GPU tests and the GPU benchmark, and writes a report, in under ten minutes.

    pip install -e ".[dev]"
    python scripts/gpu_report.py [REPORT.md]

A part that outlasts its time is cut off, and the report holds what it printed until then.
Exits with 1 if a part failed or was cut off, and with 2 if there is no CUDA GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from rltrain.runs import provenance

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Part:
    title: str
    arguments: Sequence[str]  # for Python
    seconds: float  # it also gets what the parts before it have left over


def _tests(selection: str) -> list[str]:
    return ["-m", "pytest", "-m", "gpu", "-k", selection, "-v", "--tb=short"]


def _benchmark(workload: str) -> list[str]:
    return ["scripts/benchmark.py", workload, "--device", "cuda", "--repeats", "1", "--peers"]


PARTS = (
    Part("Tests of eager code and plain CUDA graphs", _tests("not fused"), 150),
    Part("Benchmark: ppo-cartpole", _benchmark("ppo-cartpole"), 70),
    Part("Benchmark: sac-pendulum", _benchmark("sac-pendulum"), 90),
    Part("Benchmark: ppo-pong", _benchmark("ppo-pong"), 90),
    Part("Benchmark: large-update", _benchmark("large-update"), 70),
    Part("Tests of graphs over torch.compile", _tests("fused"), 100),
)


def run_part(part: Part, deadline: float) -> tuple[str, str]:
    """Run `part` until it ends or the monotonic `deadline` comes. Gives its outcome and output."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, *part.arguments],
            cwd=ROOT,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        try:
            status = process.wait(max(deadline - time.monotonic(), 0))
            outcome = f"failed with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            outcome = "cut off"
            for member in (*psutil.Process(process.pid).children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
        output.seek(0)
        return outcome, output.read().strip()


def write_report(path: Path, machine: dict[str, object], parts: Sequence[Part]) -> bool:
    """Run the parts, adding each to the report as it ends. Gives whether all of them passed."""
    deadline, outcomes = time.monotonic(), []
    with path.open("w", encoding="utf-8") as report:
        facts = "".join(f"- {name}: {value}\n" for name, value in machine.items())
        print(f"# rltrain on a GPU\n\n{facts}", file=report, flush=True)
        for part in parts:
            started, deadline = time.monotonic(), deadline + part.seconds
            outcome, output = run_part(part, deadline)
            outcomes.append(outcome)
            heading = f"{part.title}: {outcome}, after {time.monotonic() - started:.0f} s"
            print(f"## {heading}\n\n````\n{output}\n````\n", file=report, flush=True)
            print(heading, file=sys.stderr)
    return set(outcomes) == {"passed"}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("report", nargs="?", type=Path, default=Path("gpu-report.md"))
    path = parser.parse_args().report
    if not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA GPU here")
    if path.is_dir() or not path.parent.is_dir():
        parser.error(f"cannot write {path}. Name a file in a folder that exists")
    machine = provenance.hardware(torch.device("cuda")) | provenance.versions()
    passed = write_report(path, machine | {"cuda": torch.version.cuda}, PARTS)
    print(f"Wrote {path}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
