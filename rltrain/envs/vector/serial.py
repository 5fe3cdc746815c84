"""Steps several envs one after another in this process.

Gymnasium's own vector does not copy an episode's last observation, and takes an info's dtype from
the first env that reports it. Both corrupt training silently.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.envs.masks import MaskSource
from rltrain.envs.restore import own_state
from rltrain.envs.vector.interface import NEXT_EPISODE, Outcome, allocate_outcome, episode_seed
from rltrain.envs.wrappers.adapters import OLD_API
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations
from rltrain.spaces.observations import MASK, Arrays


class SerialEnvs:
    def __init__(
        self,
        envs: Sequence[gym.Env],
        cost_key: str = "cost",
        privileged: Sequence[str] = (),
        action_mask: str | bool = "auto",
        notify: Callable[[str], None] = lambda notice: None,
        first_number: int = 0,
    ) -> None:
        """`first_number` is what messages call `envs[0]`."""
        self.envs, self.count, self.device = envs, len(envs), None
        self._cost_key, self._first_number = cost_key, first_number
        self._keys = [0] * self.count  # of the episodes that the envs are in
        self.actions = describe_actions(envs[0].action_space)
        observations = describe_observations(envs[0].observation_space, notify, privileged)
        self._masks = MaskSource(
            action_mask, envs[0], observations, self.actions, lambda: self._start(0)[1]
        )
        self.observations = self._masks.observations
        self._shapes_checked = False
        self.write_to(allocate_outcome(self.observations, self.count))

    def write_to(self, outcome: Outcome) -> None:
        self._outcome, self._costs = replace(outcome, cost=None), outcome.cost
        parts = {key: p for key, p in self.observations.parts.items() if p.path is not None}
        self._next_obs = [(part.pick, outcome.next_obs[key]) for key, part in parts.items()]

    def reset(self, seeds: Sequence[int]) -> Arrays:
        self._keys = list(seeds)
        for index in range(self.count):
            self._reset(index)
        return self._outcome.obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> Outcome:
        outcome = self._outcome
        outcome.last_infos = {}
        if outcome.cost is not None:
            outcome.cost[:] = 0.0
        own_actions = self.actions.for_envs(actions)
        for index in range(self.count) if only is None else only:
            try:
                result = self.envs[index].step(own_actions[index])
            except BadInput:
                raise
            except Exception as error:
                raise RunFailure(f"{self._name(index)} raised an error in step().") from error
            try:
                self._store(index, *result)
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                raise RunFailure(
                    f"{self._name(index)}'s step() should return (observation, reward, terminated, "
                    f"truncated, info), with an observation in its space and with numbers for the "
                    f"reward and any info[{self._cost_key!r}]. It returned {result!r:.300}"
                    f" ({error})."
                ) from None
        for key, rows in outcome.obs.items():
            if only is None:
                rows[:] = outcome.next_obs[key]
            else:
                rows[only] = outcome.next_obs[key][only]
        for index in outcome.last_infos:
            self._keys[index] += NEXT_EPISODE
            self._reset(index)
        return outcome

    def own_states(self) -> list[Any]:
        """For each env, the state that it offers, or None."""
        return [own_state.read(env) for env in self.envs]

    def load_own_states(self, states: Sequence[Any]) -> None:
        for env, state in zip(self.envs, states, strict=True):
            if state is not None:
                own_state.load(env, state)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _store(
        self, index: int, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        outcome = self._outcome
        if not self._shapes_checked:  # once: a row of another shape may broadcast silently
            self.observations.flatten(obs)
            self._shapes_checked = True
        for pick, rows in self._next_obs:
            rows[index] = pick(obs)
        row = slice(index, index + 1)  # slower than an index, but takes an array of one number
        outcome.reward[index if isinstance(reward, float) else row] = reward
        outcome.terminated[index if terminated is False else row] = terminated
        outcome.truncated[index if truncated is False else row] = truncated
        if self._cost_key in info:
            outcome.cost = costs = self._costs
            assert costs is not None
            costs[row] = info[self._cost_key]
        if terminated or truncated:
            outcome.last_infos[index] = dict(info)
        if self._masks.outside:  # an env need not have one when it has terminated
            mask = terminated or self._masks.read_row(self.envs[index], info)
            outcome.next_obs[MASK][index] = mask

    def _reset(self, index: int) -> None:
        obs, info = self._start(index)
        for key, row in self.observations.flatten(obs).items():
            self._outcome.obs[key][index] = row[0]
        if self._masks.outside:
            self._outcome.obs[MASK][index] = self._masks.read_row(self.envs[index], info)

    def _start(self, index: int) -> tuple[Any, dict[str, Any]]:
        try:
            result = self.envs[index].reset(seed=episode_seed(self._keys[index]))
        except BadInput:
            raise
        except Exception as error:
            raise RunFailure(f"{self._name(index)} raised an error in reset().") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise BadInput(f"The env's reset() should return (observation, info). {OLD_API}")
        return result

    def _name(self, index: int) -> str:
        return f"Env {self._first_number + index}"
