"""SIGKILLs runs at random moments, and checks that each resumes to the unbroken result.

    python scripts/kill_test.py [--kills 300] [--seed 0]

A run is killed and resumed until it finishes. Then its weights, records and scores have to equal
those of a run that was left alone, bit for bit; otherwise this exits 1. It needs `fork`.
"""

import argparse
import csv
import gc
import json
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rltrain.cli.main import main as rltrain_main

COMMON = (
    "preset=none device=cpu device.threads=1 network.hidden=[16] env.num_envs=4 env.workers=0 "
    "env.max_episode_steps=37 steps=2048 log.every=128 checkpoint.every=192 eval.every=512 "
    "eval.episodes=2 eval.final_episodes=2 eval.env.workers=0 device.compile=false"
)
COMPILED = "device.compile=true"
PPO = "algo=ppo algo.rollout_steps=16 algo.epochs=2 algo.batch_size=32"
REPLAY = "algo.batch_size=16 algo.warmup_steps=128 algo.updates_per_step=0.05 algo.buffer_size=1000"
SAC = f"algo=sac env=Pendulum-v1 network.critic_hidden=[16] {REPLAY}"
RUNS = {
    "PPO": f"{PPO} env=CartPole-v1",
    "PPO, compiled": f"{PPO} env=CartPole-v1 {COMPILED}",
    "PPO, LSTM": f"{PPO} env=PendulumNoVel-v1 network=lstm network.memory_size=8",
    "PPO, actors that ask": f"{PPO} env=CartPole-v1 env.workers=2",
    "PPO, actors that act": f"{PPO} env=CartPole-v1 env.workers=2 env.frame_stack=2 {COMPILED}",
    "PPO, overlap": f"{PPO} env=CartPole-v1 env.workers=1 algo.overlap=true {COMPILED}",
    "PPO, a torch env": f"{PPO} env=TorchCartPole env.max_episode_steps=null {COMPILED}",
    "SAC, stretches": f"{SAC} {COMPILED}",
    "SAC, 1 worker": f"{SAC} env.workers=1",
    "SAC, overlap": f"{SAC} algo.overlap=true",
    "SAC, torch stretches": f"{SAC} env=TorchPendulum env.max_episode_steps=null {COMPILED}",
    "DQN": f"algo=dqn env=CartPole-v1 env.frame_stack=2 {REPLAY}",
}
# What a kill waits for, and how often. Left to the clock alone, few would hit a short write.
AIMS = {"start": 1, "training": 6, "checkpoint": 2, "another file": 1}
PARTIAL_FILES = {"checkpoint": "checkpoints/.*.partial", "another file": ".*.partial"}


class Run:
    """A run's folder, and the process that trains in it."""

    def __init__(self, words: list[str], folder: Path) -> None:
        self.words, self.folder = [*words, f"dir={folder}", "resume=auto"], folder
        self.output = folder.with_suffix(".log")

    def finish(self) -> tuple[float, float]:
        """Train to the end. Returns the seconds that starting and training took."""
        launched = time.monotonic()
        self._start()
        self._wait_until(self._is_training)
        started = time.monotonic()
        self._end()
        return started - launched, time.monotonic() - started

    def kill(self, aim: str, delay: float) -> str | None:
        """Start or resume, and kill. Returns what the kill hit, or None if the run had finished."""
        self._start()
        if aim != "start":
            self._wait_until(self._is_training)
        self._process.join(delay)
        if aim in PARTIAL_FILES:
            self._wait_until(lambda: self._is_writing(aim))
        self._process.kill()
        self._end()
        with suppress(FileNotFoundError):
            if self._info()["status"] == "finished":
                return None
        hits = [name for name in PARTIAL_FILES if self._is_writing(name)]
        return f"writing {hits[0]}" if hits else "training" if self._is_training() else "start"

    def result(self) -> dict[str, object]:
        """Everything that the run leaves, except times."""
        info = self._info()
        result = {key: info[key] for key in ("status", "final_evaluation", "best_evaluation")}
        result["exact"] = all(resume["exact"] for resume in info["resumes"])
        for path in self.folder.glob("*.csv"):  # a kept copy would mean a false alarm
            with path.open(newline="") as file:
                rows = [row.items() for row in csv.DictReader(file)]
            result[path.name] = [[cell for cell in row if not _is_a_time(cell[0])] for row in rows]
        events = EventAccumulator(str(self.folder / "tensorboard")).Reload()
        tags = [tag for tag in events.Tags()["scalars"] if not _is_a_time(tag)]
        result["tensorboard"] = {t: [(e.step, e.value) for e in events.Scalars(t)] for t in tags}
        for name in ("last.pt", "best.pt"):
            weights = torch.load(self.folder / name, weights_only=True)["weights"]
            result[name] = {key: tensor.numpy().tobytes() for key, tensor in weights.items()}
        return result

    def _start(self) -> None:
        def train() -> None:
            with self.output.open("a") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            sys.exit(rltrain_main(self.words))

        self._before = {name: self._stamps(name) for name in ("train.log", *PARTIAL_FILES.values())}
        self._process: BaseProcess = multiprocessing.get_context("fork").Process(target=train)
        self._process.start()

    def _end(self) -> None:
        self._process.join()
        if self._process.exitcode not in (0, -signal.SIGKILL):
            sys.exit(self.output.read_text())

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while self._process.is_alive() and not condition():
            time.sleep(0.0005)

    def _is_training(self) -> bool:
        return self._stamps("train.log") != self._before["train.log"]

    def _is_writing(self, name: str) -> bool:
        return bool(self._stamps(PARTIAL_FILES[name]) - self._before[PARTIAL_FILES[name]])

    def _stamps(self, pattern: str) -> set[tuple[Path, int]]:
        try:
            return {(path, path.stat().st_mtime_ns) for path in self.folder.glob(pattern)}
        except FileNotFoundError:
            return set()

    def _info(self) -> dict:
        return json.loads((self.folder / "run.json").read_text())


def _is_a_time(name: str) -> bool:
    return name.startswith(("time", "speed/"))


def warm_up(folder: Path) -> None:
    """Do the imports here, lazy ones too, so that each forked run starts at once."""
    words = f"{COMMON} {RUNS['PPO, compiled']} steps=64 dir={folder}".split()
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        rltrain_main(words)
    gc.freeze()


def kill_many(
    words: list[str], count: int, generator: random.Random, scratch: Path
) -> tuple[Counter[str], list[bool]]:
    """What each of `count` kills hit, and for each run whether it equals the unbroken one."""

    def new_run() -> Run:
        return Run(words, Path(tempfile.mkdtemp(dir=scratch), "run"))

    unbroken, hits, equal = new_run(), Counter[str](), []
    starting, training = unbroken.finish()
    expected = unbroken.result()
    while hits.total() < count:
        run = new_run()
        while hits.total() < count:
            (aim,) = generator.choices(list(AIMS), list(AIMS.values()))
            delay = generator.uniform(0, starting if aim == "start" else training / 3)
            if not (hit := run.kill(aim, delay)):
                break
            hits[hit] += 1
        run.finish()
        found = run.result()
        equal.append(found == expected)
        if differing := [key for key in found | expected if found.get(key) != expected.get(key)]:
            print(f"A run differs in {', '.join(differing)}:\n{run.output.read_text()}", flush=True)
    return hits, equal


def main() -> int:
    """Kill each kind of run equally often, and print the counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    generator, all_hits, all_equal = random.Random(flags.seed), Counter[str](), []
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it would tell of each resume
    torch.set_num_threads(1)  # a pool of threads would not survive the fork
    with tempfile.TemporaryDirectory() as scratch:
        warm_up(Path(scratch, "warm"))
        for number, (name, run) in enumerate(RUNS.items(), 1):
            count = flags.kills * number // len(RUNS) - all_hits.total()
            hits, equal = kill_many(f"{COMMON} {run}".split(), count, generator, Path(scratch))
            print(f"{name}: {count} kills, {sum(equal)} of {len(equal)} runs equal", flush=True)
            all_hits, all_equal = all_hits + hits, all_equal + equal
    print(f"{all_hits.total()} kills: {dict(all_hits.most_common())}")
    print(f"{sum(all_equal)} of {len(all_equal)} runs equal the unbroken one")
    return int(not all(all_equal))


if __name__ == "__main__":
    sys.exit(main())
