"""Times a round of 1 and of 64 actors, each with an env that sleeps, and reads their memory.

python scripts/benchmark_actors.py
"""

import re
import statistics
import time
from pathlib import Path

import psutil
from benchmark_bound import built_from, config_of
from workloads import PLAIN, WAITING

ROUNDS = 5


def measure(actors: int) -> tuple[float, float]:
    """The median seconds for collecting a round, and the largest peak of an actor's megabytes."""
    words = f"env={WAITING}:Sleeper env.num_envs={actors} env.workers={actors} device=cpu"
    with built_from(config_of([*words.split(), PLAIN["ppo"], "eval.episodes=0"])) as built:
        built.compiler.compile()
        built.trainer.collector.collect()  # in which the actors load their code
        times = []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            built.trainer.collector.collect()
            times.append(time.perf_counter() - started)
        return statistics.median(times), max(map(peak_megabytes, psutil.Process().children()))


def peak_megabytes(process: psutil.Process) -> float:
    """With the libraries that it shares with other processes. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def main() -> None:
    (one, _), (many, megabytes) = measure(1), measure(64)
    print(
        f"A round takes {one:.2f} s with 1 actor, and {many:.2f} s with 64: {many / one:.2f} times."
    )
    print(f"An actor's peak memory is {megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
