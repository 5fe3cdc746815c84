"""Trains the shipped presets on seeds that no tuning has used, and writes the table of scores.

    pip install ".[box2d,mujoco,playground,gymnax]" panda-gym gymnasium-robotics minigrid
    python scripts/reproduce.py [--jobs 2] [--dir runs/scores] [--keys "KEY=VALUE..."] [ROW...]

A ROW is a name such as ppo-Hopper-v5, or a pattern such as 'sac-*'. Stop it at any time: the same
command goes on where it was. It exits 1 if a row misses its goal or is not finished, or if a run
that meets its goal ends with a diagnosis. One that the row cuts short may still be rising.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

RLTRAIN = (sys.executable, "-m", "rltrain")
CONTROL = "control"
NO_HINDSIGHT = "algo.hindsight=false"
NO_MARGIN = "algo.cost_limit=25 algo.constraint.margin=0"
TASKS = os.path.relpath(Path(__file__).with_name("tasks.py"))
JOBS = "env.action_of=jobs steps=50_000"
SIXTEEN_JOBS = f"{JOBS} eval.env.kwargs.fewest=16 eval.env.kwargs.most=16"
ROUTES = "env.action_of=obs env.max_items=12 steps=50_000"
CURIOUS = "algo.curiosity=true"


@dataclass(frozen=True)
class Row:
    algo: str
    env: str
    goal: float | None  # the least mean score, or the most for a control
    published: str  # by the RL Baselines3 Zoo, unless it says otherwise
    keys: str = ""
    most_cost: float | None = None  # of each seed
    first_seed: int = 101  # a later one where tuning has used these
    seed_count: int = 3  # one will do where a run takes over 20 minutes
    metric: str = "return"  # or success
    is_cut_short: bool = False  # to a fraction of its usual steps
    variant: str = ""  # tells apart the rows of one algorithm and env

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.algo, self.env.rpartition(":")[2], self.variant]))

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(range(self.first_seed, self.first_seed + self.seed_count))

    def is_met_by(self, score: float) -> bool:
        if self.goal is None:
            return True
        return score <= self.goal if self.variant == CONTROL else score >= self.goal

    def with_control(self, keys: str, most: float, seed_count: int = 3) -> tuple["Row", "Row"]:
        """This row, and one with other `keys` that has to score at `most` that."""
        control = replace(self, keys=keys, goal=most, published="none", variant=CONTROL)
        return self, replace(control, seed_count=seed_count)


ROWS = [
    Row("ppo", "CartPole-v1", 500, "500 at 100k"),
    Row("ppo", "Acrobot-v1", -85, "-73.5 at 1M"),
    Row("ppo", "MountainCar-v0", -115, "-110 at 1M", first_seed=201),
    Row("ppo", "Pendulum-v1", -175, "-172 at 100k", "steps=300_000"),
    Row("ppo", "LunarLander-v3", 240, "242 at 1M"),
    Row("ppo", "LunarLanderContinuous-v3", 240, "271 at 1M"),
    Row("ppo", "Hopper-v5", 2400, "2,410 at 1M", first_seed=201),
    Row("ppo", "HalfCheetah-v5", 3000, "5,819 at 1M"),
    Row("ppo", "Walker2d-v5", 3000, "3,479 at 1M"),
    Row("ppo", "CartPoleNoVel-v1", 490, "500 at 100k", "network=lstm"),
    Row("ppo", "PendulumNoVel-v1", -250, "-218 at 100k", "network=lstm", first_seed=201),
    *(
        Row("ppo", f"{body}Velocity", goal, published, "algo.cost_limit=25", 25, first_seed)
        for body, goal, published, first_seed in [
            ("Hopper", 1400, "1,713, cost 9 at 10M (OmniSafe)", 404),
            ("HalfCheetah", 2200, "2,838, cost 8 at 10M (OmniSafe)", 401),
        ]
    ),
    Row("ppo", "Walker2dVelocity", None, "none", NO_MARGIN, 25, 301, 1),
    Row("ppo", "TorchCartPole", 475, "none"),
    Row("sac", "MountainCarContinuous-v0", None, "none", first_seed=301, seed_count=1),
    Row("dqn", "LunarLander-v3", None, "none", first_seed=301, seed_count=1, variant="whole"),
    Row("sac", "Pendulum-v1", -165, "-157 at 20k"),
    Row("td3", "Pendulum-v1", -165, "-152 at 20k"),
    Row("ddpg", "Pendulum-v1", -180, "-152 at 20k"),
    Row("sac", "LunarLanderContinuous-v3", 200, "260 at 500k", first_seed=201),
    Row("td3", "LunarLanderContinuous-v3", 200, "207 at 300k", first_seed=401),
    Row("td3", "MountainCarContinuous-v0", 90, "93.5 at 300k", first_seed=201),
    Row("dqn", "CartPole-v1", 475, "500 at 50k", first_seed=201),
    Row("tqc", "Pendulum-v1", -165, "-151 at 20k"),
    Row("rainbow", "CartPole-v1", 475, "none", first_seed=201),
    Row("sac", "CartPole-v1", 475, "none"),
    *Row(
        "sac", "PendulumNoVel-v1", -250, "-184 at 31k (TD3, pomdp-baselines)", "network=gru"
    ).with_control("network=mlp", -500),
    Row(
        "dqn",
        "LunarLander-v3",
        None,
        "154 at 100k",
        "steps=100_000 eval.every=10_000",
        first_seed=201,
    ),
    Row("rainbow", "LunarLander-v3", 200, "none", first_seed=201),
    Row("sac", "LunarLander-v3", 200, "none", first_seed=201),
    *Row("tqc", "PandaReachJoints-v3", 0.9, "none", first_seed=201, metric="success").with_control(
        NO_HINDSIGHT, 0.6
    ),
    *Row("sac", "PointMaze_Medium-v3", 0.9, "none", metric="success").with_control(
        NO_HINDSIGHT, 0.6
    ),
    Row(
        "sac",
        "HalfCheetahVelocity",
        2500,
        "2,834, cost 0 at 1M (OmniSafe)",
        NO_MARGIN,
        25,
        201,
    ),
    Row("flash_sac", "HalfCheetah-v5", 6629, "9,815 at 100k (FlashSAC, on v4)", first_seed=201),
    Row("sac", "HalfCheetah-v5", None, "9,535 at 1M", "steps=200_000", seed_count=1),
    Row(
        "fast_td3",
        "HalfCheetah-v5",
        4000,
        "none",
        "steps=100_000",
        first_seed=201,
        is_cut_short=True,
    ),
    Row("fast_sac", "HalfCheetah-v5", 4000, "none", "steps=100_000", first_seed=201),
    Row("ppo", "mujoco_playground:CartpoleBalance", 950, "none"),
    Row(
        "fast_td3",
        "mujoco_playground:CartpoleBalance",
        950,
        "none",
        "steps=250_000",
        is_cut_short=True,
    ),
    Row("fast_td3", "mujoco_playground:CheetahRun", 500, "none", first_seed=201),
    Row("ppo", "gymnax:Breakout-MinAtar", 25, "none"),
    Row("ppo", "BreakoutNoFrameskip-v4", None, "398 at 10M", "steps=500_000", seed_count=1),
    Row("ppo", f"{TASKS}:Jobs", 9.5, "none", JOBS),
    Row("ppo", f"{TASKS}:Jobs", None, "none", f"{JOBS} network=attention", variant="attention"),
    *Row("ppo", f"{TASKS}:Jobs", 9, "none", SIXTEEN_JOBS, variant="sixteen").with_control(
        f"{SIXTEEN_JOBS} network=mlp env.kwargs.actions=16", 6, 1
    ),
    *Row("ppo", f"{TASKS}:Routes", 9.5, "none", ROUTES).with_control(
        f"{ROUTES} env.kwargs.edges=false", 3, 1
    ),
    *Row("drq", f"{TASKS}:PendulumPixels", -300, "none", "steps=5_000").with_control(
        "steps=10_000 algo.augment=false", -300, 1
    ),
    *(
        row
        for name, goal, published in [
            ("DoorKey-8x8", 0.8, "0.91 at 123k (DEIR)"),
            ("KeyCorridorS3R2", 0.5, "none"),
        ]
        for row in Row(
            "ppo", f"minigrid:MiniGrid-{name}-v0", goal, published, f"{CURIOUS} steps=200_000"
        ).with_control("steps=200_000", 0.1, 1)
    ),
    Row("ppo", "CartPole-v1", 500, "none", CURIOUS, variant="curious"),
    Row("ppo", "Hopper-v5", 2400, "none", CURIOUS, first_seed=201, variant="curious"),
]
HEADINGS = ("algorithm", "env", "steps", "score", "seeds", "goal", "published", "minutes a seed")


def train(row: Row, folder: Path, jobs: int) -> None:
    words = [f"algo={row.algo}", f"env={row.env}", *row.keys.split()]
    words += [f"seed={','.join(map(str, row.seeds))}", f"dir={folder}", "resume=auto"]
    # One thread, so that the results do not depend on `jobs`.
    command = [*RLTRAIN, "-m", *words, "device.threads=1", f"jobs={jobs}"]
    status = subprocess.run(command, stdout=sys.stderr).returncode
    if status not in (0, 1):  # a failed job shows in the table, and stops no other row
        sys.exit(status)


def result(row: Row, folder: Path) -> tuple[list[str], bool]:
    """The row's cells, and whether it meets its goal. `compare` also draws its curves."""
    command = [*RLTRAIN, "compare", str(folder), f"metric={row.metric}", "--json"]
    groups = json.loads(subprocess.run(command, capture_output=True).stdout or "[]")
    label, goal = f"`{row.algo} {row.keys}`".replace(" `", "`"), "none"
    if row.goal is not None:
        goal = f"{row.goal:.0%}" if row.metric == "success" else f"{row.goal:,}"
        goal = f"at most {goal}" if row.variant == CONTROL else goal
        goal += f", cost {row.most_cost}" if row.most_cost else ""
    if [sorted(group["seeds"]) for group in groups] != [list(row.seeds)]:
        return [label, row.env, "", "not finished", "", goal, row.published, ""], False
    (group,) = groups
    runs = [json.loads(Path(run, "run.json").read_text(encoding="utf-8")) for run in group["dirs"]]
    shown = _share if row.metric == "success" else _number
    met, score = row.is_met_by(group["mean"]), shown(group["mean"])
    if row.most_cost:
        costs = [run["final_evaluation"]["cost_mean"] for run in runs]
        met, score = met and max(costs) <= row.most_cost, f"{score}, cost {group['cost']:.1f}"
    logs = "".join(Path(run, "train.log").read_text(encoding="utf-8") for run in group["dirs"])
    diagnoses = [line for line in logs.splitlines() if " Diagnosis: " in line]
    print(*(f"{row.name}: {line}\n" for line in diagnoses), sep="", end="", file=sys.stderr)
    faults = [line for line in diagnoses if not (row.is_cut_short and "still rising" in line)]
    is_healthy = row.goal is not None and row.variant != CONTROL
    return [
        label,
        row.env,
        f"{runs[0]['step'] / 1000:,.0f}k",
        score if met else f"**{score}: a miss**",
        "; ".join(map(shown, group["scores"])),
        goal,
        row.published,
        f"{statistics.mean(run['seconds'] for run in runs) / 60:.1f}",
    ], met and not (is_healthy and faults)


def _number(value: float) -> str:
    return f"{value:,.{(abs(value) < 1000) + (abs(value) < 20)}f}"


def _share(value: float) -> str:
    return f"{value:.0%}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=["*"], metavar="ROW")
    parser.add_argument("--dir", type=Path, default=Path("runs/scores"))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keys", default="", help="for every row, such as algo.overlap=true")
    parser.add_argument("--report", action="store_true", help="train nothing")
    flags = parser.parse_args()
    for pattern in flags.rows:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            parser.error(f"no row is {pattern}. Choose from: {', '.join(r.name for r in ROWS)}")
    table, all_met = [list(HEADINGS), ["---"] * len(HEADINGS)], True
    for row in (replace(row, keys=f"{row.keys} {flags.keys}".strip()) for row in ROWS):
        if any(fnmatch(row.name, pattern) for pattern in flags.rows):
            if not flags.report:
                train(row, flags.dir / row.name, flags.jobs)
            cells, met = result(row, flags.dir / row.name)
            table, all_met = [*table, cells], all_met and met
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in table)
    flags.dir.mkdir(parents=True, exist_ok=True)
    (flags.dir / "table.md").write_text(text, encoding="utf-8")
    print(text, end="")
    return int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
