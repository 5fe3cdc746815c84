"""Times rltrain and its peers on the same work, and prints the ratios as Markdown tables.

    pip install ".[benchmark]"
    python scripts/benchmark.py [--device cuda] [WORKLOAD...]

Every measurement is a process of its own, and the contenders take turns. Run nothing beside it.
RLtools needs g++ and OpenBLAS (libopenblas-dev on Debian).
"""

import argparse
import csv
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from workloads import FIRST_RUN, LARGE_UPDATE, UPDATES_PER_STEP, WAITING, WORKLOADS, Workload

# The module that each needs. "release" is rltrain's latest release, taken from this clone.
PEERS = {"release": "pip", "sb3": "stable_baselines3", "sbx": "sbx", "rltools": "rltools"}
RELEASE = "99bb949"
MOST_SLOW_TURNS = 3  # of SB3, SBX and the upper bound, which would take half of the time
FEWEST_GPU_STEPS = 12_288  # so that a timing lasts for seconds
SCRIPTS = Path(__file__).parent

Figures = dict[str, float]


def measure(
    command: list[str], variables: dict[str, str] | None = None, one_core: bool = False
) -> tuple[Figures, str]:
    """The whole process's time and peak memory, and its standard output."""
    command = (
        ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command] if one_core else command
    )
    environment = os.environ | (variables or {})
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return {"seconds": seconds, "peak MB": megabytes}, output.read()


def script(name: str, *words: str) -> list[str]:
    return [sys.executable, str(SCRIPTS / name), *words]


def steady_speed(marks: list[tuple[int, float]], workload: Workload) -> float:
    """`marks` holds the step and the time at the ends of rounds."""
    (first_step, first_time), *_, (last_step, last_time) = (
        mark for mark in marks if mark[0] >= workload.steps // 8
    )
    return (last_step - first_step) / (last_time - first_time)


def take_turns(
    contenders: dict[str, Callable[[], Figures]], repeats: int
) -> dict[str, list[Figures]]:
    results = defaultdict(list)
    for repeat in range(repeats):
        for name, run in contenders.items():
            if repeat >= MOST_SLOW_TURNS and name in ("sb3", "sbx"):
                continue
            print(f"{name}, run {repeat + 1} of {repeats}", file=sys.stderr)
            results[name].append(run())
    return results


def print_table(title: str, results: dict[str, list[Figures]], figure: str) -> None:
    def median(name: str, key: str) -> float:
        return statistics.median(run[key] for run in results[name])

    peers, digits = [name for name in results if name in PEERS], int(figure == "seconds")
    rows = [[title, f"{figure}: median (range)", *(f"ratio to {p}" for p in peers), "peak MB"]]
    rows.append(["---"] * len(rows[0]))
    for name, runs in results.items():
        values = [run[figure] for run in runs]
        middle, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
        ratios = [f"{median(name, figure) / median(peer, figure):.2f}" for peer in peers]
        rows.append(
            [name, f"{middle} ({low} to {high})", *ratios, f"{median(name, 'peak MB'):.0f}"]
        )
    print("".join(f"| {' | '.join(row)} |\n" for row in rows), flush=True)


@dataclass(frozen=True)
class Benchmark:
    device: str
    peers: list[str]
    repeats: int
    eager: bool
    scratch: Path

    def compare_speed(self, name: str) -> None:
        work = WORKLOADS[name]
        steps = max(work.compiled_steps, FEWEST_GPU_STEPS * (self.device == "cuda"))
        compiled = "device.compile=true", f"steps={steps}"
        contenders = {"rltrain": partial(self.run_rltrain, work, *compiled)}
        if self.eager:
            eager = "device.compile=false", f"steps={work.steps}"
            contenders["rltrain, eager"] = partial(self.run_rltrain, work, *eager)
        if work.overlaps:
            contenders["rltrain, overlap"] = partial(contenders["rltrain"], "algo.overlap=true")
        if "rltools" in self.peers and work.rltools_settings and shutil.which("taskset"):
            contenders["rltrain, one core"] = partial(contenders["rltrain"], one_core=True)
        computes = str(WAITING) not in work.env  # else the release takes minutes
        if "release" in self.peers and computes:
            contenders["release"] = partial(self.run_rltrain, work, *compiled, release=True)
        print_table(name, take_turns(contenders | self.peers_for(work), self.repeats), "steps/s")
        if self.device == "cpu" and computes:
            command = script("benchmark_bound.py", name)
            runs = [json.loads(measure(command)[1]) for _ in range(self.repeats)[:MOST_SLOW_TURNS]]
            bound = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            print(
                f"Compiling takes {bound['build']:.2f} s. "
                f"The upper bound is {1 / (bound['envs'] + bound['products']):,.0f} steps/s: "
                f"{1e6 * bound['envs']:,.0f} µs a step in envs, and {1e6 * bound['products']:,.0f} "
                f"in products at {bound['rate'] / 1e9:.0f} GFLOPS.\n",
                flush=True,
            )

    def compare_first_run(self) -> None:
        def on_a_bare_machine() -> Figures:
            empty = tempfile.mkdtemp(dir=self.scratch)
            return self.run_rltrain(FIRST_RUN, variables={"HOME": empty, "PATH": empty})

        contenders = {"rltrain": on_a_bare_machine} | self.peers_for(FIRST_RUN)
        print_table("first-run", take_turns(contenders, self.repeats), "seconds")

    def compare_beside_other_work(self) -> None:
        work = WORKLOADS["sac-pendulum"]
        run = partial(self.run_rltrain, work, "device.compile=true", f"steps={work.compiled_steps}")
        contenders = {"rltrain": run, "device.threads=1": partial(run, "device.threads=1")}
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                results = take_turns(contenders, self.repeats)
            finally:
                busy.kill()
        print_table("sac-pendulum beside a busy process", results, "steps/s")
        print_table("its whole process", results, "seconds")

    def time_large_update(self) -> None:
        def run() -> Figures:
            steps = f"steps={LARGE_UPDATE.steps}"
            figures = self.run_rltrain(LARGE_UPDATE, steps, "device.compile=true")
            return figures | {"µs": 1e6 * LARGE_UPDATE.envs / figures["steps/s"] / UPDATES_PER_STEP}

        print_table("large-update", take_turns({"rltrain": run}, self.repeats), "µs")

    def peers_for(self, work: Workload) -> dict[str, Callable[[], Figures]]:
        peers = {p: partial(self.run_peer, p, work) for p in self.peers if p in work.peers}
        if "rltools" in self.peers and work.rltools_settings:
            return peers | {"rltools": partial(self.run_rltools, work)}
        return peers

    @cached_property
    def release_folder(self) -> str:
        """The release, installed apart from today's code."""
        source = f"git+{SCRIPTS.resolve().parent.as_uri()}@{RELEASE}"
        folder = str(self.scratch / "release")
        measure([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, source])
        return folder

    def run_rltrain(
        self,
        workload: Workload,
        *overrides: str,
        release: bool = False,
        one_core: bool = False,
        variables: dict[str, str] | None = None,
    ) -> Figures:
        device = "device=cpu" if self.device == "cpu" else "device.training=cuda"
        variables = {"PYTHONPATH": self.release_folder} if release else variables
        with tempfile.TemporaryDirectory() as folder:
            words = [*workload.words(), device, f"dir={folder}", *overrides]
            figures, _ = measure(
                [sys.executable, "-P", "-m", "rltrain", *words], variables, one_core
            )
            with Path(folder, "metrics.csv").open() as file:
                marks = [(int(row["step"]), float(row["time"])) for row in csv.DictReader(file)]
        return figures | {"steps/s": steady_speed(marks, workload)}

    def run_rltools(self, workload: Workload) -> Figures:
        job = {
            "algo": workload.algo.upper(),
            "env": workload.env,
            "round_steps": workload.envs * workload.peer_settings.get("n_steps", 1),
            "settings": workload.rltools_settings,
        }
        return self.run_script("benchmark_rltools.py", job, workload)

    def run_peer(self, peer: str, workload: Workload) -> Figures:
        job = {
            "trainer": workload.peers[peer].format(algo=workload.algo.upper()),
            "env": workload.env,
            "envs": workload.envs,
            "steps": workload.steps * workload.agents,
            "policy": workload.peer_policy,
            "settings": workload.peer_settings | {"device": self.device},
        }
        return self.run_script("benchmark_peer.py", job, workload)

    def run_script(self, name: str, job: dict[str, object], workload: Workload) -> Figures:
        figures, output = measure(script(name, json.dumps(job)))
        marks = [(step // workload.agents, at) for step, at in json.loads(output.splitlines()[-1])]
        return figures | {"steps/s": steady_speed(marks, workload)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    on_any_device = [*WORKLOADS, "first-run"]
    by_default = {"cpu": [*on_any_device, "busy"], "cuda": [*on_any_device, "large-update"]}
    names = [*on_any_device, "busy", "large-update"]
    parser.add_argument("workloads", nargs="*", help=f"from: {', '.join(names)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--eager", action="store_true", help="also time device.compile=false")
    flags = parser.parse_args()
    if unknown := set(flags.workloads) - set(names):
        parser.error(f"unknown workload {unknown.pop()}. Choose from: {', '.join(names)}")
    if "large-update" in flags.workloads and flags.device == "cpu":
        parser.error("large-update would take hours on a CPU. Add --device cuda")
    if flags.repeats < 1:
        parser.error("--repeats should be 1 or more")
    if flags.peers is None:
        flags.peers = list(PEERS) if flags.device == "cpu" else ["sb3", "sbx"]
    for peer in flags.peers:
        if importlib.util.find_spec(PEERS[peer]) is None:
            parser.error(f'{peer} is not installed. Run pip install ".[benchmark]", or set --peers')
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(flags.device, flags.peers, flags.repeats, flags.eager, Path(scratch))
        for name in flags.workloads or by_default[flags.device]:
            if name == "first-run":
                benchmark.compare_first_run()
            elif name == "busy":
                benchmark.compare_beside_other_work()
            elif name == "large-update":
                benchmark.time_large_update()
            else:
                benchmark.compare_speed(name)


if __name__ == "__main__":
    main()
