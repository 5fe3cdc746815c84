"""Brings envs back to mid-episode, by playing their episodes again."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from rltrain.envs.vector.interface import NEXT_EPISODE, CannotRestore, Envs, Outcome
from rltrain.errors import RunFailure
from rltrain.spaces.observations import Arrays

_TRIM_EVERY = 256  # steps
_NOT_REPEATED = (
    "the env did not repeat its episode from the same seed and actions. "
    "It should draw only from self.np_random, or offer state_dict() and load_state_dict()"
)


class SingleEnvs(Envs, Protocol):
    """Envs whose `reset` takes the keys of episodes, and whose `step` obeys `only`."""

    def own_states(self) -> list[Any]: ...

    def load_own_states(self, states: Sequence[Any]) -> None: ...


class JournaledEnvs:
    """A `VectorEnv` that notes the actions of the episodes that are under way."""

    def __init__(self, envs: SingleEnvs, longest: int) -> None:
        """Episodes beyond `longest` steps are not played again. With 0, none is."""
        self.envs, self._longest = envs, longest
        self.count, self.device = envs.count, envs.device
        self.observations, self.actions = envs.observations, envs.actions
        self._keys: list[int] = []
        self._obs: Arrays = {}
        self._log: list[np.ndarray] = []  # the latest steps of all envs
        self._now, self._began = 0, [0] * envs.count
        self._returns = np.zeros(envs.count)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        self._keys, self._log = list(seeds), []
        self._now, self._began, self._returns[:] = 0, [0] * self.count, 0.0
        self._obs = self.envs.reset(seeds)
        return self._obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> Outcome:
        outcome = self.envs.step(actions, only)
        self._log.append(actions.copy())
        self._returns += outcome.reward
        self._now += 1
        for env in outcome.last_infos:
            self._keys[env] += NEXT_EPISODE
            self._began[env], self._returns[env] = self._now, 0.0
        if self._now % _TRIM_EVERY == 0:
            self._log = self._actions_needed()
        return outcome

    def state_dict(self) -> dict[str, Any]:
        states, ages = self.envs.own_states(), [self._now - began for began in self._began]
        replayed = [age for age, state in zip(ages, states, strict=True) if state is None]
        if replayed and not self._longest:
            raise CannotRestore("env.replay_actions is false")
        if max(replayed, default=0) > self._longest:
            raise CannotRestore(f"an episode was longer than env.replay_limit={self._longest:_}")
        log = np.array(
            [] if all(own and own["whole"] for own in states) else self._actions_needed()
        )
        return {"keys": self._keys, "ages": ages, "actions": log, "own": states} | {
            "obs": self._obs,
            "returns": self._returns,
        }

    def restore(self, state: dict[str, Any]) -> Arrays:
        replayed = [env for env, own in enumerate(state["own"]) if own is None]
        if replayed and not self._longest:
            raise CannotRestore("env.replay_actions is false")
        self.reset(state["keys"])
        self._replay_under_wrappers(state)
        self.envs.load_own_states(state["own"])
        try:
            returns = self._returns_of_playing(replayed, state)
        except RunFailure as error:  # an action may be illegal in an episode that went otherwise
            raise CannotRestore(_NOT_REPEATED) from error
        if not np.array_equal(returns[replayed], state["returns"][replayed]):
            raise CannotRestore(_NOT_REPEATED)
        for key, rows in self._obs.items():
            if not np.array_equal(rows[replayed], state["obs"][key][replayed]):
                raise CannotRestore(_NOT_REPEATED)
            rows[:] = state["obs"][key]
        self._log, self._began = list(state["actions"]), [-age for age in state["ages"]]
        self._returns[:] = state["returns"]
        return self._obs

    def close(self) -> None:
        self.envs.close()

    def _replay_under_wrappers(self, state: dict[str, Any]) -> None:
        """A wrapper's state may leave out the env inside it. Or it may be all that restores it."""
        states = [own if own and not own["whole"] else None for own in state["own"]]
        short = [age <= len(state["actions"]) for age in state["ages"]]
        if self._longest and (wrapped := [e for e, own in enumerate(states) if own and short[e]]):
            self.envs.load_own_states(states)  # such as a level, which the reset then uses
            self.reset(state["keys"])
            try:
                self._returns_of_playing(wrapped, state)
            except (RunFailure, CannotRestore):
                self.reset(state["keys"])

    def _returns_of_playing(self, replayed: list[int], state: dict[str, Any]) -> np.ndarray:
        returns = np.zeros(self.count)
        for steps_left, actions in zip(
            range(len(state["actions"]), 0, -1), state["actions"], strict=True
        ):
            if playing := [env for env in replayed if state["ages"][env] >= steps_left]:
                outcome = self.envs.step(actions, playing)
                returns[playing] += outcome.reward[playing]
                if outcome.last_infos:
                    raise CannotRestore(_NOT_REPEATED)
        return returns

    def _actions_needed(self) -> list[np.ndarray]:
        steps = min(self._now - min(self._began), self._longest)
        return self._log[-steps:] if steps else []
