"""Times the torch envs beside Gymnasium's on one core: collecting, and solving CartPole.

python scripts/benchmark_torch_envs.py
"""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark_bound import built_from, config_of, seconds_of

RLTRAIN = sys.executable, "-m", "rltrain"
PAIRS = [("TorchCartPole", "CartPole-v1"), ("TorchPendulum", "Pendulum-v1")]
ONE_CORE = ["algo=ppo", "device=cpu", "device.threads=1", "env.workers=0"]
ENVS, ROLLOUT_STEPS, SEEDS = 256, 32, range(101, 106)


def collected_in_a_second(env: str, compiled: bool = True) -> float:
    """Acting, stepping, storing and scoring, with a 64-64 policy that has not learned."""
    sizes = f"env.num_envs={ENVS}", f"algo.rollout_steps={ROLLOUT_STEPS}"
    config = config_of([*ONE_CORE, f"env={env}", "preset=ppo/classic", "eval.episodes=0", *sizes])
    with built_from(config) as built:
        if compiled:
            built.compiler.compile()
        collect = built.trainer.collector.collect
        return statistics.median(ENVS * ROLLOUT_STEPS / seconds_of(collect) for _ in range(3))


def solved(env: str, seed: int) -> tuple[float, float]:
    """The seconds that the preset trains for, and the final policy's mean return."""
    with tempfile.TemporaryDirectory() as folder:
        words = f"env={env}", f"seed={seed}", "eval.episodes=0", f"dir={folder}"
        subprocess.run([*RLTRAIN, *ONE_CORE, *words], check=True, capture_output=True)
        with Path(folder, "metrics.csv").open() as file:
            *_, last = csv.DictReader(file)
        scores = subprocess.check_output([*RLTRAIN, "eval", folder, "episodes=100", "--json"])
    return float(last["time"]), json.loads(scores)["return_mean"]


def main() -> None:
    for ours, gymnasiums in PAIRS:
        print(
            f"{ours} collects {collected_in_a_second(ours):,.0f} steps/s, and "
            f"{collected_in_a_second(ours, compiled=False):,.0f} eagerly. "
            f"{gymnasiums} collects {collected_in_a_second(gymnasiums):,.0f}.",
            flush=True,
        )
    for env in PAIRS[0]:
        seconds, returns = zip(*(solved(env, seed) for seed in SEEDS), strict=True)
        print(
            f"{env} trains for {statistics.median(seconds):.2f} s ({min(seconds):.2f} to "
            f"{max(seconds):.2f}), and scores {', '.join(f'{x:.1f}' for x in returns)}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
