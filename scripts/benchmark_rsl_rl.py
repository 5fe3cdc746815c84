"""Trains mjlab's cartpole with rltrain and with rsl_rl at equal settings, and draws both curves.

    pip install ".[mjlab]"
    python scripts/benchmark_rsl_rl.py [--dir runs/rsl_rl] [--figure docs/rsl-rl.png]

The two train at the same time, each on a core of its own, and swap cores from seed to seed. Both
are measured in the simulator's own step(), and their policies play the same new episodes.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np

TASK, ENVS, ROUNDS, STEPS_A_ROUND = "Mjlab-Cartpole-Balance", 256, 100, 32
SEEDS, TEST_SEED, TEST_ENVS = (101, 102, 103), 7, 50


def make_env(count: int, seed: int):
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    config = load_env_cfg(TASK)
    config.scene.num_envs, config.seed = count, seed
    return ManagerBasedRlEnv(config, "cpu")


def train_rltrain(seed: int, folder: Path):
    import rltrain

    settings = f"env.num_envs={ENVS}", f"steps={ROUNDS * STEPS_A_ROUND * ENVS}", "eval.episodes=0"
    machine = "device=cpu", "device.threads=1", f"seed={seed}", f"dir={folder}"
    critic = "env.privileged=[critic]", "network.critic_reads=privileged"
    rltrain.train(f"env=mjlab:{TASK}", "preset=ppo/mjlab-cartpole", *critic, *settings, *machine)
    policy = rltrain.load(folder, checkpoint="last")
    return lambda obs: policy.act_batch({"actor": obs["actor"].numpy()})


def train_rsl_rl(seed: int, folder: Path):
    from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_rl_cfg
    from tensordict import TensorDict

    settings = asdict(load_rl_cfg(TASK)) | {"seed": seed, "logger": "tensorboard"}
    env = RslRlVecEnvWrapper(make_env(ENVS, seed))
    runner = MjlabOnPolicyRunner(env, settings, str(folder), "cpu")
    runner.learn(ROUNDS, init_at_random_ep_len=True)
    policy = runner.get_inference_policy("cpu")
    return lambda obs: policy(TensorDict(obs, batch_size=[TEST_ENVS])).detach()


TRAINERS = {"rltrain": train_rltrain, "rsl_rl": train_rsl_rl}


def measure(trainer: str, seed: int, folder: Path) -> None:
    """Train in this process. The time is from the imports' end to the trained policy."""
    import mjlab.tasks
    import torch

    torch.set_num_threads(1)
    simulator, rewards = mjlab.envs.ManagerBasedRlEnv, []
    step = simulator.step

    def watched(env, actions):
        result = step(env, actions)
        rewards.append(result[1].mean().item() * env.max_episode_length)
        return result

    simulator.step, started = watched, time.perf_counter()
    act = TRAINERS[trainer](seed, folder)
    seconds, curve = time.perf_counter() - started, np.reshape(rewards, (ROUNDS, -1)).mean(1)
    env = make_env(TEST_ENVS, TEST_SEED)
    obs = env.reset(seed=TEST_SEED)[0]
    rewards.clear()
    for _ in range(env.max_episode_length):  # the task's episodes end only at their time limit
        obs = env.step(torch.as_tensor(act(obs)))[0]
    result = {"seconds": seconds, "score": np.mean(rewards), "curve": curve.tolist()}
    folder.with_suffix(".json").write_text(json.dumps(result), encoding="utf-8")


def train_side_by_side(seed: int, folder: Path) -> None:
    cores, processes = sorted(os.sched_getaffinity(0)), []
    for place, trainer in enumerate(TRAINERS):
        own = folder / f"{trainer}-{seed}"
        if not own.with_suffix(".json").exists():
            core = ["taskset", "-c", str(cores[(place + seed) % len(cores)])]
            command = [*core, sys.executable, __file__, "--dir", str(own), "--only", trainer]
            processes.append(subprocess.Popen([*command, str(seed)], stdout=subprocess.DEVNULL))
    if any([process.wait() for process in processes]):  # noqa: C419 (each has to be waited for)
        sys.exit("A trainer failed.")


def report(folder: Path, picture: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.3), dpi=160, layout="constrained")
    axes = figure.subplots()
    print("| trainer | return | seeds | seconds | seeds |\n|---|---|---|---|---|")
    for trainer, colour in zip(TRAINERS, ("#0072B2", "#E69F00"), strict=True):
        files = [folder / f"{trainer}-{seed}.json" for seed in SEEDS]
        runs = [json.loads(file.read_text(encoding="utf-8")) for file in files]
        cells = [trainer]
        for name, form in (("score", ".2f"), ("seconds", ".0f")):
            values = [run[name] for run in runs]
            cells += [format(np.mean(values), form), "; ".join(format(x, form) for x in values)]
        print(f"| {' | '.join(cells)} |")
        curves, rounds = np.array([run["curve"] for run in runs]), np.arange(1, ROUNDS + 1)
        axes.plot(rounds, curves.mean(0), color=colour, label=trainer)
        axes.fill_between(rounds, curves.min(0), curves.max(0), color=colour, alpha=0.2, lw=0)
    axes.set(title=TASK, xlabel=f"rounds of {STEPS_A_ROUND} steps of {ENVS} envs")
    axes.set(ylabel="training reward in 1,000 steps")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="mean and range of three seeds", frameon=False, loc="lower right")
    figure.savefig(picture)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dir", type=Path, default=Path("runs/rsl_rl"))
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--only", nargs=2, metavar=("TRAINER", "SEED"), help="one run, in --dir")
    flags = parser.parse_args()
    if flags.only:
        measure(flags.only[0], int(flags.only[1]), flags.dir)
        return
    flags.dir.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS:
        train_side_by_side(seed, flags.dir)
    report(flags.dir, flags.figure or flags.dir / "curves.png")


if __name__ == "__main__":
    main()
