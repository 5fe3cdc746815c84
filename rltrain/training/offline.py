"""A run's recorded data, and the schedule and spaces of a run that learns from nothing else."""

from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rltrain.collecting.interface import Inexact
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.datasets.checking import EnvFacts, check_scale
from rltrain.datasets.contents import DataSet
from rltrain.datasets.guessing import fit_within
from rltrain.datasets.loading import is_npz, load_data, open_data
from rltrain.datasets.minari_files import MASK_INFO
from rltrain.envs.finding import lending
from rltrain.envs.making import make_envs
from rltrain.envs.spec import EnvOptions, names_atari
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import BadInput, Notify, RunFailure
from rltrain.networks.actor_critic import Architecture
from rltrain.runtime.transfer import HOST
from rltrain.training.config import NO_ENV, Config
from rltrain.training.envs import known_traits

_ONE_HERE = {"num_envs": 1, "workers": 0, "isolate": False}


class OfflineSchedule:
    """The `Collector` of a run without training envs. Its rounds only make updates due."""

    def __init__(self, updates: int) -> None:
        """Each round has so many `updates`, and `step` counts them."""
        self.step, self.seconds = 0, {"envs": 0.0}
        self.inexact: Inexact | None = None
        self._round = RolloutBuffer(updates, 0, {}, ([], torch.float32), 0, HOST, False).upload()

    def begin_round(self, progress: float) -> bool:
        return False

    def collect(self, progress: float = 0.0) -> Rollout:
        """A round of no envs, `[updates, 0]`."""
        self.step += len(self._round.reward)
        return self._round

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
    """An env with a data set's spaces and kind of mask, which cannot be stepped."""

    def __init__(self, data: str) -> None:
        files = open_data(data)
        (self.observation_space, self.action_space), self._mask = files.spaces(), files.first_mask()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.observation_space.sample(), {} if self._mask is None else {
            MASK_INFO: self._mask
        }


def closed_envs(config: Config, notify: Notify) -> VectorEnv:
    """One env that has been closed again, for its spaces. Without a simulator, the data's."""
    changes, data = dict[str, Any](_ONE_HERE), str(config.run.data)
    with ExitStack() as cleanup:
        if not config.needs_env():
            stand_in = cleanup.enter_context(lending(lambda: _SpacesOnly(data)))
            changes |= {"id": stand_in, "kwargs": {}, "wrappers": [], "schedule": {}}
        env = config.run.env.model_copy(update=changes)
        envs = make_envs(env, HOST, config.run.network.history(), notify)
        if is_npz(data) and not config.needs_env():
            notify(f"Without an env, the actions are those that the data spans: {envs.actions}.")
        return cleanup.enter_context(closing(envs))


def data_of(config: Config, envs: VectorEnv, notify: Notify) -> DataSet | None:
    """The run's `data`, checked against `envs`, with its rewards clipped if theirs are."""
    name, env = config.run.data, config.run.env
    if name is None:
        return None
    shows_screens = names_atari(env.id) and env.kwargs.get("obs_type") != "ram"
    frameskip = env.kwargs.get("frameskip", 4) if shows_screens else None
    with ExitStack() as cleanup:
        sample, raw = _sample_env(config, cleanup)
        limit = env.max_episode_steps
        if isinstance(raw, gym.Env) and raw.has_wrapper_attr("_max_episode_steps"):
            limit = raw.get_wrapper_attr("_max_episode_steps")
        facts = EnvFacts(limit, frameskip, trusts_flags=not config.run.check_data)
        data = load_data(name, envs.observations, envs.actions, notify, facts)
        if sample:
            space = (
                raw.observation_space if isinstance(raw, gym.Env) else raw.single_observation_space
            )
            check_scale(data, space, sample, notify)
    if config.run.check_data:
        config.algo.check_data(data)
    if shows_screens and env.kwargs.get("clip_rewards", True):
        return replace(data, rewards=np.sign(data.rewards))
    return data


def _sample_env(config: Config, cleanup: ExitStack) -> tuple[VectorEnv | None, Any]:
    """One more env to check the data against, if there can be one, and the env as it was made."""
    env, made = config.run.env, list[Any]()

    def keep(raw: Any) -> Any:
        made.append(raw)
        return raw

    is_wanted = config.run.check_data and config.needs_env()
    if is_wanted and (config.algo.offline or known_traits(env).allow_neighbours()):
        with suppress(RunFailure):
            envs = make_envs(env.model_copy(update=_ONE_HERE), HOST, wrap=keep)
            return cleanup.enter_context(closing(envs)), made[0]
    return None, None


def architecture_in(env: EnvOptions, own: Architecture, origin: Mapping[str, Any]) -> Architecture:
    """What a policy needs of `env`. If it has known no env, its actions need only fit in there."""
    if origin["env"]["id"] != NO_ENV:
        return own
    if env.id == NO_ENV:
        raise BadInput("The policy has learned from data without an env. Name one with env=.")
    with closing(make_envs(env.model_copy(update=_ONE_HERE), HOST)) as envs:
        fits = fit_within(own.actions, envs.actions)
        return own.model_copy(update={"actions": envs.actions}) if fits else own
