"""Brings envs back to mid-episode, by playing their episodes again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltrain.envs.restore.checksums import doubt_about
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import NEXT_EPISODE, CannotRestore, Core, StepResult
from rltrain.envs.vector.serial import SerialEnvs
from rltrain.errors import RunFailure
from rltrain.spaces.observations import Arrays, corner

_TRIM_EVERY = 256  # steps
_BY_ENV = "keys", "progress", "ages", "own", "checksums"  # the lists in a state
_NOT_REPEATED = (
    "the env did not repeat its episode from the same seed and actions. It should draw only from "
    "self.np_random. If it keeps a level or the like between episodes, use env.schedule for that, "
    "or offer state_dict() and load_state_dict()"
)


class JournaledEnvs:
    """A `VectorEnv` that notes the actions of the episodes that are under way."""

    absent_rows = False

    def __init__(self, envs: SerialEnvs, options: EnvOptions) -> None:
        self.envs = envs
        self._longest = options.replay_limit if options.replay_actions else 0  # steps to replay
        self.count, self.device = envs.count, envs.device
        self.observations, self.actions = envs.observations, envs.actions
        self.core: Core = self
        self.doubt: str | None = None
        self._seeds: list[int] = []  # of the episodes under way, before `episode_seed` mixes them
        self._progress: list[float] = []  # of the schedule, when each episode began
        self._obs: Arrays = {}
        self._actions: list[np.ndarray] = []  # the latest steps of all envs
        self._now, self._began = 0, [0] * envs.count
        self._returns = np.zeros(envs.count)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        """Start an episode for each seed. Any other envs show a copy of the first."""
        seeds, progress = list(seeds), [self.envs.progress] * len(seeds)
        if not (
            self._seeds and not self._now and (seeds, progress) == (self._seeds, self._progress)
        ):
            self._restart(seeds, progress)  # else they are at that start already
        return self._obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        """Step the envs, and note the actions."""
        result = self.envs.step(actions, only)
        self._actions.append(actions.copy())
        self._returns = self._returns + result.reward
        self._now += 1
        if not self._now % _TRIM_EVERY:
            self._actions = self._actions_needed()
        for env in result.last_infos:
            self._seeds[env] += NEXT_EPISODE
            self._progress[env] = self.envs.progress
            self._began[env], self._returns[env] = self._now, 0.0
        return result

    def arrays(self) -> Arrays:
        return self.envs.obs

    def advance(self, progress: float) -> None:
        """Move the schedule, for the episodes that start from now."""
        self.envs.progress = progress

    def rewind(self) -> None:
        """Make the envs again, if they have been played and may remember it."""
        if self._now:
            self.envs.rewind()

    def state_dict(self) -> dict[str, Any]:
        """Each episode's seed and actions or its env's own state, and checksums of the envs."""
        states, ages = self.envs.own_states(), [self._now - began for began in self._began]
        replayed = [age for age, state in zip(ages, states, strict=True) if state is None]
        if replayed and not self._longest:
            raise CannotRestore("env.replay_actions is false")
        if max(replayed, default=0) > self._longest:
            raise CannotRestore(f"an episode was longer than env.replay_limit={self._longest:_}")
        episodes = {"keys": self._seeds, "progress": self._progress, "ages": ages, "own": states}
        checks = {"obs": self._obs, "returns": self._returns, "checksums": self.envs.checksums()}
        return episodes | checks | {"actions": np.array(self._actions_needed())}

    def restore(self, state: dict[str, Any]) -> Arrays:
        """Go back to mid-episode. Sets `doubt` if anything in an env may not have come back."""
        self._restore(state, replay_under=[bool(own and not own["whole"]) for own in state["own"]])
        self.doubt = doubt_about(state["checksums"], self.envs.checksums())
        if self.doubt and self._longest and state["checksums"] and all(state["own"]):
            # Such a state may hold only a level, and leave the episode to a replay.
            self._restore(state, replay_under=[True] * self.count)
            self.doubt = doubt_about(state["checksums"], self.envs.checksums())
        return self._obs

    def close(self) -> None:
        self.envs.close()

    def _restart(self, seeds: list[int], progress: list[float]) -> None:
        self._seeds, self._progress, self._actions = list(seeds), list(progress), []
        self._now, self._began, self._returns[:] = 0, [0] * self.count, 0.0
        self._obs = self.envs.reset(seeds, progress)
        for rows in self._obs.values():
            rows[len(seeds) :] = rows[0]

    def _restore(self, state: dict[str, Any], replay_under: list[bool]) -> None:
        replayed = [env for env, own in enumerate(state["own"]) if own is None]
        if replayed and not self._longest:
            raise CannotRestore("env.replay_actions is false")
        starts = state["keys"], state["progress"]
        self._restart(*starts)
        self._replay_under_states(state, starts, replay_under)
        self.envs.load_own_states(state["own"])
        try:
            returns = self._returns_of_playing(replayed, state)
        except RunFailure as error:  # an action may be illegal in an episode that went otherwise
            raise CannotRestore(_NOT_REPEATED) from error
        if not np.array_equal(returns[replayed], state["returns"][replayed]):
            raise CannotRestore(_NOT_REPEATED)
        for key, rows in self._obs.items():
            saved = state["obs"][key]
            rows = rows[corner(saved.shape)]  # a resume may raise env.max_items
            if not np.array_equal(rows[replayed], saved[replayed], equal_nan=True):
                raise CannotRestore(_NOT_REPEATED)
            rows[:] = saved
        self._actions, self._now = list(state["actions"]), max(state["ages"])
        self._began = [self._now - age for age in state["ages"]]
        self._returns[:] = state["returns"]

    def _replay_under_states(self, state: dict[str, Any], starts: Any, which: list[bool]) -> None:
        """A wrapper's state may leave out the env inside it. Or it may be all that restores it."""
        states = [own if wanted else None for own, wanted in zip(state["own"], which, strict=True)]
        short = [age <= len(state["actions"]) for age in state["ages"]]
        if self._longest and (wrapped := [e for e, own in enumerate(states) if own and short[e]]):
            self.envs.load_own_states(states)  # such as a level, which the reset then uses
            self._restart(*starts)
            try:
                self._returns_of_playing(wrapped, state)
            except (RunFailure, CannotRestore):
                self._restart(*starts)

    def _returns_of_playing(self, replayed: list[int], state: dict[str, Any]) -> np.ndarray:
        returns = np.zeros(self.count)
        for steps_left, actions in zip(
            range(len(state["actions"]), 0, -1), state["actions"], strict=True
        ):
            if playing := [env for env in replayed if state["ages"][env] >= steps_left]:
                result = self.envs.step(actions, playing)
                returns[playing] += result.reward[playing]
                if result.last_infos:
                    raise CannotRestore(_NOT_REPEATED)
        return returns

    def _actions_needed(self) -> list[np.ndarray]:
        steps = min(self._now - min(self._began), self._longest)
        return self._actions[-steps:] if steps else []


def joined(states: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One state from those of several vectors, as if one vector held all of their envs."""
    longest = max((state["actions"] for state in states), key=len)

    def padded(state: dict[str, Any]) -> np.ndarray:
        actions = np.zeros((len(longest), len(state["ages"]), *longest.shape[2:]), longest.dtype)
        if len(state["actions"]):
            actions[-len(state["actions"]) :] = state["actions"]
        return actions

    return {name: [each for state in states for each in state[name]] for name in _BY_ENV} | {
        "obs": {key: np.concatenate([x["obs"][key] for x in states]) for key in states[0]["obs"]},
        "returns": np.concatenate([state["returns"] for state in states]),
        "actions": np.concatenate(list(map(padded, states)), 1),
    }


def part(state: dict[str, Any], envs: range) -> dict[str, Any]:
    """The state of some of a vector's envs."""
    own, actions = slice(envs.start, envs.stop), state["actions"]
    return {name: state[name] and state[name][own] for name in _BY_ENV} | {
        "obs": {key: rows[own] for key, rows in state["obs"].items()},
        "returns": state["returns"][own],
        "actions": actions[:, own] if len(actions) else actions,
    }
