"""Scores the defaults on envs that others wrote, with no preset and no key but `steps`.

    pip install ".[box2d,mujoco]" stable-baselines3
    pip install minigrid popgym flappy-bird-gymnasium gymnasium-robotics bsuite
    python scripts/defaults.py [--half first] [--algo ppo] [--seeds 1,2,3] ENTRANT...

An ENTRANT is `today`, `release` (the defaults of rltrain 0.1.0), `sb3` (Stable-Baselines3's), or
keys to try, as in "algo.lr=1e-3 algo.epochs=4". Tune on the first half only. The second is there
to judge the result. Stop it at any time: the same command goes on where it was.
"""

import argparse
import contextlib
import io
import json
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gymnasium as gym
import numpy as np
from scipy.stats import trim_mean

import rltrain

RANDOM, SB3 = "random", "sb3"
KEYS = {  # by entrant and algorithm
    "today": {"ppo": "", "sac": ""},
    "release": {"ppo": "preset=ppo/classic", "sac": "preset=sac/classic"},
}
EVALUATIONS = 5  # in each run
KEPT = 0.95  # of the best evaluation's score
NAMES = {"today": "rltrain", "release": "rltrain 0.1.0", SB3: "Stable-Baselines3"}
COLOURS = "#0072B2", "#56B4E9", "#E69F00", "#009E73"


@dataclass(frozen=True)
class Task:
    id: str
    best: float  # the best known return, by any algorithm and budget
    source: str  # of that
    ppo: int  # steps
    sac: int = 0  # 0 leaves it out
    episodes: int = 100  # of the final evaluation
    kwargs: dict[str, Any] = field(default_factory=dict)
    limit: int | None = None  # for an env that has no time limit

    @property
    def name(self) -> str:
        return self.id.rpartition(":")[2]

    @property
    def label(self) -> str:
        """The name without its package and version, over two lines if it is long."""
        name = re.sub(r"^(MiniGrid|popgym)-|-v\d+$", "", self.name)
        return re.sub(r"(?<=.{11})(?=[A-Z])", "\n", name, count=1)

    def make(self) -> gym.Env:
        if self.name == "Catch":
            return Catch()
        return gym.make(self.id, max_episode_steps=self.limit, **self.kwargs)


OURS, ZOO, OPTIMAL = "a run of rltrain", "RL Baselines3 Zoo", "the most that the rules allow"
HALVES = {
    "first": [
        Task("Acrobot-v1", -73.5, ZOO, 200_000, episodes=50),
        Task("Pendulum-v1", -142.9, OURS, 200_000, 10_000),
        Task("Taxi-v4", 7.93, OPTIMAL, 300_000),
        Task("LunarLander-v3", 268.0, OURS, 300_000, episodes=40),
        Task("HalfCheetah-v5", 9535, ZOO, 300_000, 30_000, episodes=10),
        Task("minigrid:MiniGrid-DoorKey-5x5-v0", 0.965, OPTIMAL, 80_000, episodes=40),
        Task(f"{__file__}:Catch", 1.0, OPTIMAL, 50_000),
        Task(
            "gymnasium_robotics:PointMaze_UMaze-v3",
            *(1.0, OPTIMAL, 150_000, 20_000, 50),
            kwargs={"continuing_task": False},
        ),
    ],
    "second": [
        Task("CartPole-v1", 500, OPTIMAL, 200_000, episodes=50),
        Task("FrozenLake8x8-v1", 0.913, OPTIMAL, 300_000, episodes=300),
        Task("LunarLanderContinuous-v3", 272.0, OURS, 300_000, 30_000, episodes=40),
        Task("Reacher-v5", -4.9, OURS, 200_000, 10_000),
        Task("Hopper-v5", 3441, OURS, 200_000, 30_000, episodes=20),
        Task("minigrid:MiniGrid-LavaGapS5-v0", 0.95, OPTIMAL, 80_000),
        Task("popgym:popgym-HigherLowerEasy-v0", 0.507, f"{OPTIMAL} without memory", 100_000),
        Task(
            "flappy_bird_gymnasium:FlappyBird-v0",
            *(123.4, OPTIMAL, 300_000, 0, 50),
            kwargs={"use_lidar": False},
            limit=1000,
        ),
    ],
}


class Catch(gym.Env):
    """bsuite's catch, which has dm_env's interface."""

    observation_space, action_space = gym.spaces.Box(0, 1, (10, 5)), gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        from bsuite.environments import catch

        super().reset(seed=seed)
        self._game = catch.Catch(seed=int(self.np_random.integers(2**31)))
        return self._game.reset().observation, {}

    def step(self, action: Any) -> Any:
        step = self._game.step(int(action))
        return step.observation, step.reward, step.last(), False, {}


def play(task: Task, act: Any) -> float:
    """The mean return of a function from observations to actions."""
    env, total = task.make(), 0.0
    for episode in range(task.episodes):
        (obs, _), ended = env.reset(seed=10_000 + episode), False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, ended = total + float(reward), terminated or truncated
    return total / task.episodes


def run_random(task: Task) -> dict[str, float]:
    space = task.make().action_space
    space.seed(0)
    return {"final": play(task, lambda obs: space.sample())}


def run_sb3(task: Task, algo: str, seed: int) -> dict[str, float]:
    """One env, as SB3 makes by default. It takes no text, so MiniGrid's image is flattened."""
    import stable_baselines3
    import torch

    def seen(obs: Any) -> Any:
        return obs["image"].astype(np.float32).ravel() if is_grid else obs

    torch.set_num_threads(1)
    env, is_grid = task.make(), task.id.startswith("minigrid")
    if is_grid:
        space = gym.spaces.Box(0, 255, [np.prod(env.observation_space["image"].shape)])
        env = gym.wrappers.TransformObservation(env, seen, space)
    is_dict = isinstance(env.observation_space, gym.spaces.Dict)
    started = time.process_time()
    model = getattr(stable_baselines3, algo.upper())(
        "MultiInputPolicy" if is_dict else "MlpPolicy", env, seed=seed, device="cpu"
    ).learn(getattr(task, algo))
    seconds = time.process_time() - started
    final = play(task, lambda obs: model.predict(seen(obs), deterministic=True)[0][()])
    return {"final": final, "seconds": seconds}


def run_rltrain(task: Task, algo: str, seed: int, keys: str, folder: Path) -> dict[str, float]:
    steps = getattr(task, algo)
    words = [f"algo={algo}", f"env={task.id}", f"steps={steps}", f"seed={seed}"]
    words += [] if "preset=" in keys else ["preset=none"]
    words += [f"env.kwargs.{key}={value}" for key, value in task.kwargs.items()]
    words += [f"env.max_episode_steps={task.limit or 'null'}", f"dir={folder}", "resume=auto"]
    words += [f"eval.every={steps // EVALUATIONS}", f"eval.final_episodes={task.episodes}"]
    words += ["device=cpu", "device.threads=1", "env.workers=0", "env.isolate=false"]
    started = time.process_time()
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        info = rltrain.train(*words, *keys.split()).info
    return {
        "final": info["final_evaluation"]["return_mean"],
        "best": info["best_evaluation"]["return_mean"],
        "seconds": time.process_time() - started,
    }


def result_file(task: Task, entrant: str, algo: str, seed: int, root: Path) -> Path:
    own = RANDOM if entrant == RANDOM else f"{algo}-{quote(entrant, safe='')[-200:]}"
    return root / own.replace("%", "_") / f"{task.name}-{0 if entrant == RANDOM else seed}.json"


def measure(task: Task, entrant: str, algo: str, seed: int, file: Path) -> None:
    """Writes one run's scores and seconds of processor time."""
    if entrant == RANDOM:
        found = run_random(task)
    elif entrant == SB3:
        found = run_sb3(task, algo, seed)
    else:
        keys = KEYS[entrant][algo] if entrant in KEYS else entrant
        found = run_rltrain(task, algo, seed, keys, file.with_suffix(""))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(found), encoding="utf-8")


def interquartile_mean(scores: np.ndarray) -> tuple[float, float, float]:
    """Of `[tasks, seeds]`, with its 95% interval by a bootstrap of the seeds within each task."""
    picks = np.random.default_rng(0).integers(scores.shape[1], size=(10_000, *scores.shape))
    resampled = np.take_along_axis(scores[None], picks, 2).reshape(len(picks), -1)
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    return trim_mean(scores, 0.25, axis=None), low, high


def draw(path: Path, tasks: list[Task], scores: dict[str, np.ndarray]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 3.6), dpi=160, layout="constrained")
    each, whole = figure.subplots(1, 2, sharey=True, width_ratios=[len(tasks), 1.5])
    for place, (entrant, own) in enumerate(scores.items()):
        colour, shift = COLOURS[place % len(COLOURS)], 0.24 * (place - (len(scores) - 1) / 2)
        places = np.arange(len(tasks)) + shift
        each.bar(places, own.mean(1), 0.22, color=colour, label=NAMES.get(entrant, entrant))
        each.plot(places, own, "k.", ms=3)
        middle, low, high = interquartile_mean(own)
        whole.bar(shift, middle, 0.22, color=colour)
        whole.vlines(shift, low, high, "k", lw=1)
    each.set_xticks(range(len(tasks)), [task.label for task in tasks], size=8)
    whole.set_xticks([0], ["interquartile mean,\nwith its 95% interval"], size=7)
    each.set_ylabel("score: 0 is random play, 1 the best known", size=9)
    for axes in (each, whole):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("entrants", nargs="*", default=["today", "release"], metavar="ENTRANT")
    parser.add_argument("--half", choices=HALVES, default="first")
    parser.add_argument("--algo", choices=["ppo", "sac"], default="ppo")
    parser.add_argument("--seeds", default="1,2,3", help="sb3 gets only the first")
    parser.add_argument("--dir", type=Path, default=Path("runs/defaults"))
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    tasks = [task for task in HALVES[flags.half] if getattr(task, flags.algo)]
    seeds = [int(seed) for seed in flags.seeds.split(",")]
    root = flags.dir.absolute()
    files = {
        (task.name, entrant, seed): result_file(task, entrant, flags.algo, seed, root)
        for task in tasks
        for entrant in (RANDOM, *flags.entrants)
        for seed in (seeds[:1] if entrant in (RANDOM, SB3) else seeds)
    }
    by_name = {task.name: task for task in tasks}
    with ProcessPoolExecutor(flags.jobs, max_tasks_per_child=1) as pool:
        runs = [
            pool.submit(measure, by_name[name], entrant, flags.algo, seed, file)
            for (name, entrant, seed), file in files.items()
            if not file.exists()
        ]
    for run in runs:
        run.result()  # raises what went wrong

    def field_of(entrant: str, name: str) -> np.ndarray:
        own = [file for key, file in files.items() if key[1] == entrant]
        values = [json.loads(file.read_bytes()).get(name, np.nan) for file in own]
        return np.reshape(values, (len(tasks), -1))

    floor, scores = field_of(RANDOM, "final"), {}
    span = np.array([[task.best] for task in tasks]) - floor
    for entrant in flags.entrants:
        scores[entrant] = own = (field_of(entrant, "final") - floor) / span
        best, seconds = (field_of(entrant, "best") - floor) / span, field_of(entrant, "seconds")
        print(
            "{}: interquartile mean {:.3f} ({:.3f} to {:.3f})".format(
                entrant, *interquartile_mean(own)
            )
        )
        if entrant != SB3:
            kept = (own >= KEPT * best).sum()
            print(f"  {kept} of {own.size} runs end with {KEPT:.0%} of their best evaluation")
        for task, row, spent in zip(tasks, own, seconds, strict=True):
            print(f"  {task.name:<28} {' '.join(f'{x:5.2f}' for x in row)} {spent.mean():5.0f} s")
    draw(flags.dir / f"{flags.algo}-{flags.half}.png", tasks, scores)


if __name__ == "__main__":
    main()
