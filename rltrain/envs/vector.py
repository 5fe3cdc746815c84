"""Steps several envs together.

Gymnasium's own vector does not copy an episode's last observation, and takes an info's dtype from
the first env that reports it. Both corrupt training silently.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch

from rltrain.envs.spaces import (
    Actions,
    Arrays,
    Observations,
    describe_actions,
    describe_observations,
)
from rltrain.errors import BadInput, RunFailure


@dataclass(slots=True)
class Outcome:
    """One step of every env. The arrays are valid until the next step."""

    next_obs: Arrays  # what the step led to: an episode's true last observation if it ended
    obs: Arrays  # what to act on now: the first observation of a new episode if it ended
    reward: np.ndarray
    cost: np.ndarray | None  # None until an env has reported one
    terminated: np.ndarray
    truncated: np.ndarray
    last_infos: dict[int, dict[str, Any]]  # by env, for the episodes that ended


class VectorEnv(Protocol):
    """Envs that reset in the same step in which their episode ends."""

    count: int
    observations: Observations
    actions: Actions
    device: torch.device | None  # of its observations and actions, if they are tensors

    def reset(self, seeds: Sequence[int]) -> Arrays: ...

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> Outcome:
        """With `only`, the other envs may be left alone, and their results mean nothing."""

    def close(self) -> None: ...


class SerialEnvs:
    """A `VectorEnv` that steps its envs one after another in this process."""

    def __init__(
        self,
        envs: Sequence[gym.Env],
        cost_key: str = "cost",
        privileged: Sequence[str] = (),
        notify: Callable[[str], None] = lambda notice: None,
    ) -> None:
        self._envs = envs
        self._cost_key = cost_key
        self.count = len(envs)
        self.device: torch.device | None = None
        self.observations = describe_observations(envs[0].observation_space, notify, privileged)
        self.actions = describe_actions(envs[0].action_space)
        self._outcome = Outcome(
            next_obs=self.observations.allocate(self.count),
            obs=self.observations.allocate(self.count),
            reward=np.zeros(self.count),
            cost=None,
            terminated=np.zeros(self.count, bool),
            truncated=np.zeros(self.count, bool),
            last_infos={},
        )
        self._shapes_checked = False
        parts = self.observations.parts
        self._next_obs = [(parts[key].pick, rows) for key, rows in self._outcome.next_obs.items()]

    def reset(self, seeds: Sequence[int]) -> Arrays:
        for index, seed in zip(range(self.count), seeds, strict=True):
            self._reset(index, seed)
        return self._outcome.obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> Outcome:
        outcome = self._outcome
        outcome.last_infos = {}
        if outcome.cost is not None:
            outcome.cost[:] = 0.0
        own_actions = self.actions.for_envs(actions)
        for index in range(self.count) if only is None else only:
            try:
                result = self._envs[index].step(own_actions[index])
            except Exception as error:
                raise RunFailure(f"Env {index} raised an error in step().") from error
            try:
                self._store(index, *result)
            except (LookupError, TypeError, ValueError) as error:
                raise RunFailure(
                    f"Env {index}'s step() should return (observation, reward, terminated, "
                    f"truncated, info), with an observation in its space and with numbers for the "
                    f"reward and any info[{self._cost_key!r}]. It returned {result!r:.300}"
                    f" ({error})."
                ) from None
        for key, rows in outcome.obs.items():
            rows[:] = outcome.next_obs[key]
        for index in outcome.last_infos:
            self._reset(index, None)
        return outcome

    def close(self) -> None:
        for env in self._envs:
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
        row = slice(index, index + 1)  # unlike an index, it also takes an array of one number
        outcome.reward[row] = reward
        outcome.terminated[row] = terminated
        outcome.truncated[row] = truncated
        if self._cost_key in info:
            if outcome.cost is None:
                outcome.cost = np.zeros(self.count)
            outcome.cost[row] = info[self._cost_key]
        if terminated or truncated:
            outcome.last_infos[index] = dict(info)

    def _reset(self, index: int, seed: int | None) -> None:
        try:
            result = self._envs[index].reset(seed=seed)
        except Exception as error:
            raise RunFailure(f"Env {index} raised an error in reset().") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise BadInput("The env's reset() should return (observation, info), as in Gymnasium.")
        for key, row in self.observations.flatten(result[0]).items():
            self._outcome.obs[key][index] = row[0]
