"""Prints the time and the extra memory that saving a full replay of a million steps takes.

python scripts/benchmark_saving.py
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import torch

from rltrain.data.replay import Replay
from rltrain.data.rollout import RolloutBuffer
from rltrain.runtime.storage import save_tensors

SIZE, ENVS, ROLLOUT_STEPS = 1_000_000, 100, 100
LAYOUTS = {"obs": ([105], torch.float32)}, ([8], torch.float32)  # those of Ant-v5
DEFAULT_INTERVAL = 300  # seconds between checkpoints


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main() -> None:
    cpu = torch.device("cpu")
    replay = Replay(SIZE, ENVS, *LAYOUTS, (), cpu)
    rollout = RolloutBuffer(ROLLOUT_STEPS, ENVS, *LAYOUTS, 0, cpu, from_tensors=False).upload()
    rollout.next_obs["obs"].normal_()
    for _ in range(SIZE // (ENVS * ROLLOUT_STEPS) + 1):
        replay.add(rollout)
    with tempfile.TemporaryDirectory(dir=".") as folder:  # on the disk that runs would use
        before, started, path = peak_megabytes(), time.perf_counter(), Path(folder, "replay.pt")
        save_tensors(path, "checkpoint", replay.state_dict())
        seconds, megabytes = time.perf_counter() - started, path.stat().st_size / 1e6
    print(
        f"{megabytes:.0f} MB in {seconds:.2f} s, or {seconds / DEFAULT_INTERVAL:.2%} "
        "of a run's time. "
        f"Peak memory rose from {before:.0f} to {peak_megabytes():.0f} MB."
    )


if __name__ == "__main__":
    main()
