"""What stands in for the training envs and their collector when a run learns from data alone."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rltrain.data.episodes import Episode
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.datasets.contents import DataSet
from rltrain.datasets.loading import load_data
from rltrain.datasets.minari_files import MASK_INFO, MinariFiles
from rltrain.envs.finding import lending
from rltrain.envs.making import make_envs
from rltrain.envs.spec import names_atari
from rltrain.envs.vector.interface import VectorEnv
from rltrain.runtime.transfer import HOST
from rltrain.training.config import Config

Notify = Callable[[str], None]


class Pacer:
    """Takes the collector's place. Its rounds have no envs, and each step is an update."""

    restarted = False

    def __init__(self, rollout_steps: int) -> None:
        self.step, self.seconds = 0, {"envs": 0.0}
        self.inexact: str | None = None
        empty = RolloutBuffer(rollout_steps, 0, {}, ([], torch.float32), 0, HOST, False)
        self._round = empty.upload()

    def collect(self, progress: float = 0.0) -> tuple[Rollout, list[Episode]]:
        """An empty round, `[rollout_steps, 0]`, in which no episode ends."""
        self.step += len(self._round.reward)
        return self._round, []

    def needs_the_policy(self) -> bool:
        """Never: only evaluations act."""
        return False

    def state_dict(self) -> dict[str, Any]:
        """The number of updates."""
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a saved number of updates."""
        self.step = state["step"]


class _SpacesOnly(gym.Env):
    """An env with a Minari data set's spaces and kind of mask, which cannot be stepped."""

    def __init__(self, files: MinariFiles) -> None:
        self.observation_space, self.action_space = files.observation_space, files.action_space
        self._mask = files.first_mask()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.observation_space.sample(), {} if self._mask is None else {
            MASK_INFO: self._mask
        }


def closed_envs(config: Config, notify: Notify) -> VectorEnv:
    """One env that has been closed again, for its spaces. Without a simulator, the data's."""
    changes: dict[str, Any] = {"num_envs": 1, "workers": 0, "isolate": False}
    with ExitStack() as cleanup:
        if not config.needs_env():
            files = MinariFiles(str(config.run.data))
            stand_in = cleanup.enter_context(lending(lambda: _SpacesOnly(files)))
            changes |= {"id": stand_in, "kwargs": {}, "wrappers": [], "schedule": {}}
        env = config.run.env.model_copy(update=changes)
        envs = make_envs(env, HOST, config.run.network.history(), notify)
        return cleanup.enter_context(closing(envs))


def env_row(config: Config) -> dict[str, str]:
    """The banner's row about the env."""
    use = "for evaluation alone" if config.run.eval.episodes else "not played"
    return {"env": f"{config.run.env.id}, {use}; steps counts updates"}


def data_of(config: Config, envs: VectorEnv, notify: Notify) -> DataSet | None:
    """The run's `data`, checked against `envs`, with its rewards clipped if theirs are."""
    name, env = config.run.data, config.run.env
    if name is None:
        return None
    data = load_data(name, envs.observations, envs.actions, notify)
    shows_screens = names_atari(env.id) and env.kwargs.get("obs_type") != "ram"
    if shows_screens and env.kwargs.get("clip_rewards", True):
        return replace(data, rewards=np.sign(data.rewards))
    return data
