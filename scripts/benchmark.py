"""Times rltrain and its peers on the same work, and prints the ratios as a Markdown table.

    pip install ".[benchmark]"
    python scripts/benchmark.py ppo-cartpole first-run

Every measurement is a process of its own, and the contenders take turns. Run nothing beside it.
"""

import argparse
import csv
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PEERS = {"sb3": "stable_baselines3", "sbx": "sbx"}
PEER_SCRIPT = Path(__file__).with_name("benchmark_peer.py")
WARM_UP_STEPS = 4_096
PEER_STEPS = 32_768  # for the peers and for eager rltrain
COMPILED_STEPS = 163_840  # about as long in seconds

Figures = dict[str, float]


@dataclass(frozen=True)
class Workload:
    env: str
    overrides: str  # for rltrain
    peer_settings: dict[str, object]  # the same, in Stable-Baselines3's names


def ppo_workload(env: str) -> Workload:
    return Workload(
        env,
        "algo=ppo env.num_envs=8 algo.rollout_steps=256 algo.batch_size=64 algo.epochs=10 "
        "network.hidden=[64,64] preset=none eval.episodes=0",
        {
            "n_steps": 256,
            "batch_size": 64,
            "n_epochs": 10,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    )


WORKLOADS = {"ppo-cartpole": ppo_workload("CartPole-v1"), "ppo-hopper": ppo_workload("Hopper-v5")}

# The README's first command, against the RL Baselines3 Zoo's settings, which its preset shares.
FIRST_RUN = Workload(
    "CartPole-v1",
    "algo=ppo",
    {
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": {"falling_from": 1e-3},
        "clip_range": {"falling_from": 0.2},
    },
)


def measure(command: list[str], cache: Path | None = None) -> tuple[Figures, str]:
    """The whole process's time and peak memory, and its standard output."""
    environment = os.environ | ({"RLTRAIN_CACHE": str(cache)} if cache else {})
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


def run_rltrain(workload: Workload, cache: Path, *overrides: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        words = [*workload.overrides.split(), f"env={workload.env}", f"dir={folder}", *overrides]
        figures, _ = measure([sys.executable, "-m", "rltrain", "device=cpu", *words], cache)
        with Path(folder, "metrics.csv").open() as file:
            marks = [(int(row["step"]), float(row["time"])) for row in csv.DictReader(file)]
    return figures | {"steps/s": steady_speed(marks)}


def run_peer(peer: str, workload: Workload, steps: int) -> Figures:
    job = {"module": PEERS[peer], "env": workload.env, "steps": steps}
    request = json.dumps(job | {"settings": workload.peer_settings})
    figures, output = measure([sys.executable, str(PEER_SCRIPT), request])
    return figures | {"steps/s": steady_speed(json.loads(output.splitlines()[-1]))}


def steady_speed(marks: list[tuple[int, float]]) -> float:
    """`marks` holds the step and the time at the ends of rounds."""
    (first_step, first_time), *_, (last_step, last_time) = (
        mark for mark in marks if mark[0] >= WARM_UP_STEPS
    )
    return (last_step - first_step) / (last_time - first_time)


def take_turns(
    contenders: dict[str, Callable[[], Figures]], repeats: int
) -> dict[str, list[Figures]]:
    results = defaultdict(list)
    for repeat in range(repeats):
        for name, run in contenders.items():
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


def compare_speed(name: str, peers: list[str], repeats: int, cache: Path) -> None:
    work = WORKLOADS[name]
    compiled = f"steps={COMPILED_STEPS}", "device.compile=true"
    eager = f"steps={PEER_STEPS}", "device.compile=false"
    run_rltrain(work, cache, compiled[1], f"steps={2 * WARM_UP_STEPS}")  # fills the cache
    contenders = {
        "rltrain": lambda: run_rltrain(work, cache, *compiled),
        "rltrain, eager": lambda: run_rltrain(work, cache, *eager),
        **{peer: lambda peer=peer: run_peer(peer, work, PEER_STEPS) for peer in peers},
    }
    print_table(name, take_turns(contenders, repeats), "steps/s")


def compare_first_run(peers: list[str], repeats: int, scratch: Path) -> None:
    caches: list[Path] = []

    def cold() -> Figures:
        caches.append(Path(tempfile.mkdtemp(dir=scratch)))
        return run_rltrain(FIRST_RUN, caches[-1])

    contenders = {
        "rltrain, empty cache": cold,
        "rltrain, warm cache": lambda: run_rltrain(FIRST_RUN, caches[-1]),
        **{peer: lambda peer=peer: run_peer(peer, FIRST_RUN, 100_000) for peer in peers},
    }
    print_table("first-run", take_turns(contenders, repeats), "seconds")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=[*WORKLOADS, "first-run"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats should be 1 or more")
    for peer in arguments.peers:
        if importlib.util.find_spec(PEERS[peer]) is None:
            parser.error(f'{peer} is not installed. Run pip install ".[benchmark]", or set --peers')
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.workloads:
            if name == "first-run":
                compare_first_run(arguments.peers, arguments.repeats, Path(scratch))
            else:
                compare_speed(name, arguments.peers, arguments.repeats, Path(scratch))


if __name__ == "__main__":
    main()
