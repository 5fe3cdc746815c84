"""Plays a policy's episodes, and keeps all that happens in them."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rltrain.collecting.playing import Entrant
from rltrain.config.secrets import hidden
from rltrain.datasets.loading import NO_SETS_IN_DATA
from rltrain.datasets.writing import Episode
from rltrain.envs.agents.rows import games_of
from rltrain.envs.making import make_envs
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import StepResult, episode_seed
from rltrain.errors import BadInput, Notify
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.transfer import HOST
from rltrain.spaces.describing import leaves
from rltrain.spaces.observations import MASK, Arrays, as_array
from rltrain.spaces.raw import nested
from rltrain.training.envs import known_traits, require_same_spaces

_MOST_ENVS = 8  # each holds an unfinished episode in memory
_OF_ONE_AGENT = "A data set is of one agent, so a PettingZoo env cannot be recorded."


class _RawObservations(gym.Wrapper):
    """Keeps what a single env shows, before we stack frames, drop text or round to float32."""

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self.first = deepcopy(result[0])
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.latest = deepcopy(result[0])
        return result


class Recorder:
    """Plays episodes on envs of its own, each from its own seed. Close `envs` afterwards."""

    def __init__(self, entrant: Entrant, options: EnvOptions, episodes: int) -> None:
        if len(options.specs()) > 1:
            raise BadInput("A data set is of one env, so a policy of env.tasks cannot be recorded.")
        if entrant.needs and entrant.needs.agents:
            raise BadInput(_OF_ONE_AGENT)
        self._options, self._episodes, self._watched = options, episodes, list[Any]()
        alone = options.isolate is True or not known_traits(options).allow_neighbours()
        few = {"num_envs": 1 if alone else min(episodes, _MOST_ENVS), "workers": 0}
        few["isolate"] = False  # the recording needs each observation as the env gives it
        history = entrant.history()
        self.envs = make_envs(options.model_copy(update=few), HOST, history, wrap=self._watch)
        self._entrant, self._is_single = entrant, isinstance(self._watched[0], _RawObservations)

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """Those of the recorded observations and actions. Raises if the policy does not fit."""
        require_same_spaces(self.envs, self._entrant.needs)
        if games_of(self.envs):
            raise BadInput(_OF_ONE_AGENT)
        env, parts = self._watched[0], self.envs.observations.parts
        if any(part.needs_padding for part in parts.values()):
            raise BadInput(NO_SETS_IN_DATA)
        if self._is_single:
            return env.observation_space, env.action_space
        shapes = {
            tuple(path): leaf.shape for path, leaf in leaves(env.single_observation_space, [])
        }
        own = (part for part in parts.values() if part.path is not None)
        if shapes != {tuple(part.path or ()): tuple(part.shape) for part in own}:
            raise BadInput(
                "A batched env is recorded only with numeric observations, and without "
                "env.frame_stack. Name a single env of the same spaces with env=."
            )
        return env.single_observation_space, env.single_action_space

    def spec(self) -> EnvSpec | None:
        """What Minari needs to make the env again, if it is a registered one without wrappers."""
        (own,) = self._options.specs()
        known = gym.registry.get(own.id)
        if not (known and isinstance(known.entry_point, str) and self._is_single) or own.wrappers:
            return None
        if "${oc.env:" in repr(own.kwargs) or hidden(own.kwargs, "env.kwargs") != own.kwargs:
            return None  # a data set is passed on, and Minari could not fill in the secret
        limit = own.max_episode_steps or known.max_episode_steps
        return replace(known, kwargs=known.kwargs | own.kwargs, max_episode_steps=limit)

    def play(
        self,
        seeds: Seeds,
        deterministic: bool,
        length_cap: int,
        stop: Callable[[], object],
        notify: Notify,
    ) -> Iterator[Episode]:
        """Yield each episode as it ends, until there are enough or `stop` gives a true value."""
        envs, generator = self.envs, seeds.generator("recording noise")
        acting = self._entrant.playing(envs, HOST, notify)
        starts = seeds.integers(self._episodes + envs.count, "recording")
        for first in range(0, self._episodes, envs.count):
            acting.forget()
            obs = envs.reset(starts[first : min(first + envs.count, self._episodes)])
            wanted = range(min(envs.count, self._episodes - first))
            playing = {env: self._start(env, starts[first + env], obs) for env in wanted}
            while playing:
                if stop():
                    return
                actions = acting.play(obs, list(playing), generator, deterministic)
                taken = envs.actions.for_envs(as_array(actions))
                result = envs.step(actions, only=list(playing))
                obs = result.obs
                for env, episode in list(playing.items()):
                    if result.guessed is None or not result.guessed[env]:  # else it led nowhere
                        self._add_step(episode, env, taken[env], result)
                    if env in result.last_infos:
                        episode.terminated = bool(result.terminated[env])
                        episode.truncated = bool(result.truncated[env])
                        yield playing.pop(env)
                    elif len(episode.rewards) == length_cap:
                        episode.truncated = True
                        yield playing.pop(env)

    def _watch(self, env: Any) -> Any:
        self._watched.append(_RawObservations(env) if isinstance(env, gym.Env) else env)
        return self._watched[-1]

    def _start(self, env: int, seed: int, obs: Arrays) -> Episode:
        episode = Episode(episode_seed(seed, self._options.seed_bits) if self._is_single else None)
        self._add_observation(episode, env, obs, "first")
        return episode

    def _add_step(self, episode: Episode, env: int, action: Any, result: StepResult) -> None:
        episode.actions.append(action)
        episode.rewards.append(float(result.reward[env]))
        self._add_observation(episode, env, result.next_obs, "latest")

    def _add_observation(self, episode: Episode, env: int, obs: Arrays, which: str) -> None:
        if self._is_single:
            episode.observations.append(getattr(self._watched[env], which))
        else:
            parts = self.envs.observations.own_parts().items()
            own = ((part.path or [], np.array(as_array(obs[key])[env])) for key, part in parts)
            episode.observations.append(nested(own))
        if MASK in obs and self.envs.observations.parts[MASK].path is None:
            episode.masks.append(np.array(as_array(obs[MASK])[env]))
