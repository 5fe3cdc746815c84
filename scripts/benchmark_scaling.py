"""Shows how time and memory grow with the number of envs, with the replay, and over a long run.

python scripts/benchmark_scaling.py
"""

import csv
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from workloads import WORKLOADS

LONG_RUN = 1_000_000  # steps: ten times those of CartPole's preset


def train(
    *words: str, workload: str = "ppo-cartpole"
) -> tuple[list[tuple[int, float]], list[float]]:
    """The step and the time at each log, and the megabytes in use while it trained."""
    with tempfile.TemporaryDirectory() as folder:
        metrics, words = Path(folder, "metrics.csv"), (*WORKLOADS[workload].words(), *words)
        command = [sys.executable, "-m", "rltrain", *words, "device=cpu", f"dir={folder}"]
        process, memory = psutil.Popen(command, stdout=subprocess.DEVNULL), []
        while process.poll() is None:
            if metrics.exists() and not Path(folder, "last.pt").exists():
                memory.append(process.memory_info().rss / 1e6)
            time.sleep(0.2)
        with metrics.open() as file:
            return [(int(r["step"]), float(r["time"])) for r in csv.DictReader(file)], memory


def microseconds(marks: list[tuple[int, float]]) -> float:
    return 1e6 * (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def main() -> None:
    for envs in (8, 80, 800):
        steps = max(3 * 256 * envs, 100_000)
        marks, _ = train(f"env.num_envs={envs}", f"algo.batch_size={8 * envs}", f"steps={steps}")
        print(f"{envs} envs: {microseconds(marks):.0f} µs a step", flush=True)
    for size in (100_000, 1_000_000):  # the warm-up fills the replay
        filled = f"algo.buffer_size={size}", f"algo.warmup_steps={size}", "log.every=2000"
        rounds = "env.num_envs=4", "algo.updates_per_step=4", f"steps={size + 20_000}"
        marks, memory = train(*filled, *rounds, workload="td3-small")
        learning = [mark for mark in marks if mark[0] > size]
        print(
            f"a full replay of {size:,} steps: {microseconds(learning):.0f} µs a step, "
            f"{statistics.median(memory[-10:]):.1f} MB",
            flush=True,
        )
    marks, memory = train(f"steps={LONG_RUN}")
    for name, tenth in {"second": 1, "last": 9}.items():
        own_marks, own_memory = (
            series[tenth * len(series) // 10 : (tenth + 1) * len(series) // 10]
            for series in (marks, memory)
        )
        print(
            f"the {name} tenth of {LONG_RUN:,} steps: {microseconds(own_marks):.0f} µs a step, "
            f"{statistics.median(own_memory):.1f} MB"
        )


if __name__ == "__main__":
    main()
