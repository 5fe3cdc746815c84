"""SIGKILLs runs at random moments, and checks that each resumes to the unbroken result.

    python scripts/kill_test.py [--kills 50] [--seed 0]

Each run is killed several times, half of them while a checkpoint is being written. It exits 1 if
any result differs.
"""

import argparse
import csv
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

import rltrain.cli.commands.train  # noqa: F401 (loaded once here, so that the forked runs start at once)
from rltrain.cli.main import main as rltrain_main

COMMON = (
    "preset=none device.compile=false network.hidden=[32] eval.episodes=2 eval.final_episodes=2"
)
SCHEDULE = "eval.every=512 log.every=128 checkpoint.every=256 env.num_envs=4 steps=3072"
ON_POLICY = "algo.rollout_steps=16 algo.epochs=2"
OFF_POLICY = "algo.batch_size=32 algo.warmup_steps=128 algo.updates_per_step=0.25"
RUNS = [
    f"algo=ppo env=CartPole-v1 {ON_POLICY}",
    f"algo=ppo env=PendulumNoVel-v1 network=lstm network.memory_size=8 {ON_POLICY}",
    f"algo=sac env=Pendulum-v1 {OFF_POLICY}",
    f"algo=dqn env=CartPole-v1 env.frame_stack=2 {OFF_POLICY}",
    f"algo=td3 env=Pendulum-v1 {OFF_POLICY}",
]


def start(words: list[str], folder: Path) -> multiprocessing.process.BaseProcess:
    def train() -> None:
        with folder.with_suffix(".log").open("a") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        sys.exit(rltrain_main([*words, f"dir={folder}", "resume=auto"]))

    process = multiprocessing.get_context("fork").Process(target=train)
    process.start()
    return process


def train_to_the_end(words: list[str], folder: Path) -> None:
    process = start(words, folder)
    process.join()
    if process.exitcode:
        sys.exit(folder.with_suffix(".log").read_text())


def kill_once(words: list[str], folder: Path, delay: float, in_a_save: bool) -> str | None:
    """When the kill came, or None if the run finished first."""

    def half_written() -> set[tuple[Path, int]]:
        try:
            return {(p, p.stat().st_mtime_ns) for p in folder.glob("checkpoints/.*.partial")}
        except FileNotFoundError:
            return set()

    stale, process = half_written(), start(words, folder)
    process.join(delay)
    while in_a_save and process.is_alive() and not half_written() - stale:
        time.sleep(0.0005)
    process.kill()
    process.join()
    if process.exitcode == 0:
        return None
    if process.exitcode != -9:
        sys.exit(folder.with_suffix(".log").read_text())
    return "in the middle of a save" if half_written() - stale else "elsewhere"


def result_of(folder: Path) -> list[object]:
    """Everything that the run leaves, except times."""
    result: list[object] = []
    for name in ("episodes", "eval", "metrics"):
        with (folder / f"{name}.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                result.append(
                    {k: v for k, v in row.items() if not k.startswith(("time", "speed/"))}
                )
    for name in ("last", "best"):
        weights = torch.load(folder / f"{name}.pt", weights_only=True)["weights"]
        result.append({key: tensor.numpy().tobytes() for key, tensor in weights.items()})
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    generator, kills, differing = random.Random(flags.seed), Counter[str](), 0
    with tempfile.TemporaryDirectory() as name:
        for number, run in enumerate(RUNS):
            words, unbroken = f"{COMMON} {SCHEDULE} {run}".split(), Path(name, str(number))
            started = time.monotonic()
            train_to_the_end(words, unbroken)
            seconds = time.monotonic() - started
            while kills.total() < flags.kills * (number + 1) / len(RUNS):
                folder = Path(tempfile.mkdtemp(dir=name), "run")
                while kills.total() < flags.kills * (number + 1) / len(RUNS):
                    delay, in_a_save = generator.uniform(0, seconds / 2), generator.random() < 0.5
                    if not (moment := kill_once(words, folder, delay, in_a_save)):
                        break
                    kills[moment] += 1
                train_to_the_end(words, folder)
                same = result_of(folder) == result_of(unbroken)
                differing += not same
                print(f"{'equal' if same else 'DIFFERENT'} after kill {kills.total()}: {run}")
    print(f"{kills.total()} kills, {dict(kills)}; {differing} runs differ")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
