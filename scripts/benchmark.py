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

Figures = dict[str, float]


@dataclass(frozen=True)
class Workload:
    algo: str
    env: str
    envs: int
    overrides: str  # for rltrain
    peer_settings: dict[str, object]  # the same, in Stable-Baselines3's names
    steps: int  # of the peers and of eager rltrain; the first eighth is warm-up
    compiled_steps: int = 0  # more, so that it takes about as long

    def words(self) -> list[str]:
        chosen = [f"algo={self.algo}", f"env={self.env}", f"env.num_envs={self.envs}"]
        return [*chosen, *self.overrides.split()]


PLAIN = "preset=none eval.episodes=0"


def ppo(env: str, compiled_steps: int) -> Workload:
    ours = "algo.rollout_steps=256 algo.batch_size=64 algo.epochs=10 network.hidden=[64,64]"
    theirs = {"n_steps": 256, "batch_size": 64, "n_epochs": 10}
    network = {"policy_kwargs": {"net_arch": [64, 64]}}
    return Workload("ppo", env, 8, f"{PLAIN} {ours}", theirs | network, 32_768, compiled_steps)


def off_policy(algo: str, batch: int, hidden: list[int], steps: int, compiled: int) -> Workload:
    ours = (
        f"{PLAIN} algo.batch_size={batch} algo.warmup_steps=100 algo.updates_per_step=1 "
        f"network.hidden={str(hidden).replace(' ', '')} log.every=200"
    )
    theirs = {"batch_size": batch, "learning_starts": 100, "policy_kwargs": {"net_arch": hidden}}
    return Workload(algo, "Pendulum-v1", 1, ours, theirs, steps, compiled)


WORKLOADS = {
    "ppo-cartpole": ppo("CartPole-v1", compiled_steps=163_840),
    "ppo-hopper": ppo("Hopper-v5", compiled_steps=65_536),
    "td3-small": off_policy("td3", 64, [64, 32], steps=3_200, compiled=16_000),
    "sac-pendulum": off_policy("sac", 256, [256, 256], steps=1_600, compiled=3_200),
}

# The README's first command, against the RL Baselines3 Zoo's settings, which its preset shares.
FIRST_RUN = Workload(
    "ppo",
    "CartPole-v1",
    8,
    "",
    {
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": {"falling_from": 1e-3},
        "clip_range": {"falling_from": 0.2},
    },
    steps=100_000,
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
        words = [*workload.words(), f"dir={folder}", *overrides]
        figures, _ = measure([sys.executable, "-m", "rltrain", "device=cpu", *words], cache)
        with Path(folder, "metrics.csv").open() as file:
            marks = [(int(row["step"]), float(row["time"])) for row in csv.DictReader(file)]
    return figures | {"steps/s": steady_speed(marks, workload)}


def run_peer(peer: str, workload: Workload) -> Figures:
    job = {
        "module": PEERS[peer],
        "algo": workload.algo,
        "env": workload.env,
        "envs": workload.envs,
        "steps": workload.steps,
    }
    request = json.dumps(job | {"settings": workload.peer_settings})
    figures, output = measure([sys.executable, str(PEER_SCRIPT), request])
    return figures | {"steps/s": steady_speed(json.loads(output.splitlines()[-1]), workload)}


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
    compiled = f"steps={work.compiled_steps}", "device.compile=true"
    eager = f"steps={work.steps}", "device.compile=false"
    run_rltrain(work, cache, compiled[1], f"steps={work.steps // 4}")  # fills the cache
    contenders = {
        "rltrain": lambda: run_rltrain(work, cache, *compiled),
        "rltrain, eager": lambda: run_rltrain(work, cache, *eager),
        **{peer: lambda peer=peer: run_peer(peer, work) for peer in peers},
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
        **{peer: lambda peer=peer: run_peer(peer, FIRST_RUN) for peer in peers},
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
