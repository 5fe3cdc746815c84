import copy
import csv
import functools
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml

from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.overrides import for_hydra
from rltrain.envs.vector.serial import SerialEnvs
from rltrain.training.config import read_config
from tests.forking import Forked

ROOT = Path(__file__).parents[1]
TOYS = ROOT / "tests" / "toy_envs.py"
FEATURES = ROOT / "tests" / "feature_envs.py"
HISTORY = [f"network.{key}=true" for key in ("start_flag", "previous_action", "previous_reward")]

NO_TRIAL = "env.isolate=false"  # saves starting a process for each run of a toy env

# Rounds of 32 steps. The classic rates do not fall, so a run can be compared with a longer one.
SMALL = (
    *("preset=ppo/classic", "env.num_envs=2", "algo.rollout_steps=16", "algo.batch_size=16"),
    *("algo.epochs=2", "network.hidden=[16]", "device=cpu", NO_TRIAL),
)
# Rounds of 8 steps.
SMALL_OFF_POLICY = (
    *("preset=none", "env.num_envs=2", "algo.rollout_steps=4", "algo.batch_size=16", "device=cpu"),
    *("algo.warmup_steps=8", "algo.buffer_size=4000", "network.hidden=[16,16]"),
    *("network.critic_hidden=null", NO_TRIAL),
)
# Rounds of 4 updates.
SMALL_OFFLINE = (
    *("preset=none", "algo.rollout_steps=4", "algo.batch_size=16", "network.hidden=[16,16]"),
    *("device=cpu", NO_TRIAL),
)
OFFLINE = {"algo=bc", "algo=iql", "algo=td3_bc"}
ON_POLICY = "algo=ppo", "algo=calm"  # the second is the docs' variant
SMALL_DISTILL = "preset=none", *(word for word in SMALL[1:] if "epochs" not in word), "algo.reuse=2"
BRIEF = ("steps=96", "eval.episodes=2", "eval.final_episodes=3", "log.every=32")
QUICK = (*SMALL, *BRIEF)
KILLED = "status 15" if sys.platform == "win32" else "SIGKILL"  # what psutil's kill looks like
STARTED = []  # the processes of the current test
MAKES_LINKS = pytest.mark.posix("makes a symbolic link, which takes a privilege on Windows")
SENDS_SIGNALS = pytest.mark.posix("sends a signal to another process")


@dataclass
class Result:
    status: int
    out: str
    err: str


def small(*words):
    """`words` over the small settings of the algorithm that they name."""
    off_policy = any(word.startswith("algo=") and word not in ON_POLICY for word in words)
    if "algo=distill" in words:
        return (*SMALL_DISTILL, *words)
    if OFFLINE & set(words):
        return (*SMALL_OFFLINE, *words)
    if "algo=sac" in words:
        return ("preset=sac/classic", *SMALL_OFF_POLICY[1:], *words)
    return (*(SMALL_OFF_POLICY if off_policy else SMALL), *words)


def toy(name):
    return f"env={TOYS}:{name}"


def mixed(parts, actions, mask=None):
    """The env of `feature_envs.py` that has any spaces. Discrete actions get a mask by default."""
    mask = ("info" if actions != "box" else "none") if mask is None else mask
    kwargs = {"parts": f"[{','.join(parts.split())}]", "actions": actions, "mask": mask}
    return [feature("Mixed"), *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def faulty(name):
    return f"env={ROOT / 'tests' / 'fault_envs.py'}:{name}"


def trait(name):
    return f"env={ROOT / 'tests' / 'trait_envs.py'}:{name}"


def feature(name):
    return f"env={FEATURES}:{name}"


def game(name):
    return f"env={ROOT / 'tests' / 'game_envs.py'}:{name}"


def replay_env(name):
    return f"env={ROOT / 'tests' / 'replay_envs.py'}:{name}"


def set_env(name):
    return f"env={ROOT / 'tests' / 'set_envs.py'}:{name}"


def items(form="stacked", chosen=True):
    """The env of `set_envs.py` whose set has any form."""
    words = [set_env("Items" if chosen else "Unchosen"), f"env.kwargs.form={form}"]
    words += ["env.sets={things:held}"] if form == "padded" else ["env.max_items=6"]
    return [*words, f"env.action_of={'obs' if form == 'root' else 'things'}"] if chosen else words


def serial(envs, **arguments):
    """These env objects as a vector, with the default settings."""
    return SerialEnvs(envs, compose("env=CartPole-v1").run.env, **arguments)


def compose(*words):
    reads_variables = any("${" in word for word in words)
    return read_config(_values(words) if reads_variables else copy.deepcopy(_known_values(words)))


def _values(words):
    overrides = [for_hydra(word, sweeping=False) for word in words]
    return Composer(overrides).values(overrides)


_known_values = functools.cache(_values)


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return [float(row[name]) for row in rows(path) if row[name]]


def info(folder):
    return json.loads(Path(folder, "run.json").read_text(encoding="utf-8"))


def stored_config(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text(encoding="utf-8"))


def weights(folder, name="last"):
    return torch.load(Path(folder, f"{name}.pt"), weights_only=True)["weights"]


def start(*words, module="rltrain", fresh=sys.platform != "linux", **options):
    """rltrain as a real process. Unless it is `fresh`, it is a fork, which saves its imports."""
    if fresh:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        STARTED.append(subprocess.Popen([sys.executable, "-m", module, *words], **pipes, **options))
    else:
        STARTED.append(Forked(module, words, **options))
    return STARTED[-1]


def finish(process):
    out, err = process.communicate(timeout=400)
    return Result(process.returncode, out, err)


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def train_rounds(trainer, count):
    """Train as the loop does, without records, evaluations or checkpoints."""
    trainer.replica.sync()
    with mock.patch.object(trainer, "reporter"):
        for _ in range(count):
            trainer.train_one_round()
