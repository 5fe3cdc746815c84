"""Times td3-small with a nearly empty replay and with a full one of a million steps.

    python scripts/benchmark_replay.py

Random warm-up steps fill the replay, so both runs learn with the same code. It also prints the
size of the saved replay against that of the raw data.
"""

import csv
import statistics
import sys
import tempfile
from pathlib import Path

import torch
from benchmark import measure
from workloads import WORKLOADS

SIZE, LEARNING_STEPS, REPEATS = 1_000_000, 16_000, 3
RAW_BYTES_PER_STEP = 3 * 4 + 4 + 4 + 2  # observation, action, reward and two flags


def rltrain(*words: str) -> None:
    measure([sys.executable, "-m", "rltrain", *words])


def speed_after(folder: Path, start: int) -> float:
    with (folder / "metrics.csv").open() as file:
        marks = [(int(row["step"]), float(row["time"])) for row in csv.DictReader(file)]
    first, *_, last = (mark for mark in marks if mark[0] >= start + LEARNING_STEPS // 8)
    return (last[0] - first[0]) / (last[1] - first[1])


def main() -> None:
    words = [*WORKLOADS["td3-small"].words(), "device=cpu", "device.compile=true"]
    with tempfile.TemporaryDirectory() as scratch:
        filled = {"nearly empty": 1_000, "full": SIZE}
        speeds: dict[str, list[float]] = {name: [] for name in filled}
        for name, steps in filled.items():
            filling = f"steps={steps}", f"algo.warmup_steps={steps}", "algo.rollout_steps=1000"
            rltrain(*words, f"algo.buffer_size={SIZE}", *filling, f"dir={scratch}/{name}")
        for repeat in range(REPEATS):
            for name, steps in filled.items():
                start, folder = steps + repeat * LEARNING_STEPS, Path(scratch, name)
                rltrain(
                    "resume", str(folder), f"steps={start + LEARNING_STEPS}", "algo.rollout_steps=1"
                )
                speeds[name].append(speed_after(folder, start))
        checkpoint = torch.load(max(Path(scratch, "full", "checkpoints").iterdir()))
    for name, values in speeds.items():
        middle, low, high = statistics.median(values), min(values), max(values)
        print(f"{name}: {middle:,.0f} steps/s ({low:,.0f} to {high:,.0f})")
    rings = checkpoint["state"]["algorithm"]["experience"]["replay"]["rings"].values()
    print(
        f"size: {sum(r.nbytes for r in rings) / (SIZE * RAW_BYTES_PER_STEP):.2f} times the raw data"
    )


if __name__ == "__main__":
    main()
