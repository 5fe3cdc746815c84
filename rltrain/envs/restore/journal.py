"""Brings envs back to mid-episode, by playing their episodes again."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from rltrain.data.episodes import added_in_order
from rltrain.envs.restore.checksums import StateChecksums, doubt_about
from rltrain.envs.vector.interface import NEXT_EPISODE, CannotRestore, Core, Envs, StepResult
from rltrain.envs.vector.serial import SerialEnvs
from rltrain.errors import RunFailure
from rltrain.spaces.observations import Arrays

_TRIM_EVERY = 256  # steps
_NOT_REPEATED = (
    "the env did not repeat its episode from the same seed and actions. It should draw only from "
    "self.np_random. If it keeps a level or the like between episodes, use env.schedule for that, "
    "or offer state_dict() and load_state_dict()"
)


class SingleEnvs(Envs, Protocol):
    """Envs whose `reset` takes the keys of episodes, and whose `step` obeys `only`."""

    progress: float  # of `env.schedule`, for the episodes that start from now

    def reset(self, seeds: Sequence[int], progress: Sequence[float] = ()) -> Arrays: ...

    def own_states(self) -> list[Any]: ...

    def load_own_states(self, states: Sequence[Any]) -> None: ...

    def checksums(self) -> list[StateChecksums]: ...

    def rewind(self) -> None: ...


class JournaledEnvs:
    """A `VectorEnv` that notes the actions of the episodes that are under way."""

    absent_rows = False

    def __init__(self, envs: SingleEnvs, longest: int) -> None:
        """Episodes beyond `longest` steps are not played again. With 0, none is."""
        self.envs, self._longest = envs, longest
        self.count, self.device = envs.count, envs.device
        self.observations, self.actions = envs.observations, envs.actions
        self.core: Core = self
        self.doubt: str | None = None
        self._keys: list[int] = []
        self._progress: list[float] = []  # of the schedule, when each episode began
        self._obs: Arrays = {}
        self._log: list[np.ndarray] = []  # the latest steps of all envs
        self._now, self._began = 0, [0] * envs.count
        self._returns = np.zeros(envs.count)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        """Start an episode for each seed. Any other envs show a copy of the first."""
        keys, progress = list(seeds), [self.envs.progress] * len(seeds)
        if not (self._keys and not self._now and (keys, progress) == (self._keys, self._progress)):
            self._restart(keys, progress)  # else they are at that start already
        return self._obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        """Step the envs, and note the actions."""
        return self._note(actions, self.envs.step(actions, only))

    def plain_rows(self) -> np.ndarray | None:
        """The array of observations, if the envs offer `step_while_plain`."""
        return self.envs.plain_rows() if isinstance(self.envs, SerialEnvs) else None

    def step_while_plain(
        self, act: Callable[[], np.ndarray], actions: np.ndarray
    ) -> tuple[np.ndarray, StepResult | None]:
        """As that of `SerialEnvs`, with a row of rewards for each plain step.

        `actions` has a row for each step that may be taken, which `act` fills.
        """
        assert isinstance(self.envs, SerialEnvs)
        flat, result = self.envs.step_while_plain(act, len(actions))
        rewards = np.array(flat, float).reshape(-1, self.count)
        if flat:
            self._log.extend(actions[: len(rewards)].copy())
            self._returns = added_in_order(self._returns, rewards)
            self._count_steps(len(rewards))
        return rewards, result and self._note(actions[len(rewards)], result)

    def advance(self, progress: float) -> None:
        """Move the schedule, for the episodes that start from now."""
        self.envs.progress = progress

    def rewind(self) -> None:
        """Make the envs again, if they have been played and may remember it."""
        if self._now:
            self.envs.rewind()

    def state_dict(self) -> dict[str, Any]:
        """Each episode's key and actions or its env's own state, and checksums to check them by."""
        states, ages = self.envs.own_states(), [self._now - began for began in self._began]
        replayed = [age for age, state in zip(ages, states, strict=True) if state is None]
        if replayed and not self._longest:
            raise CannotRestore("env.replay_actions is false")
        if max(replayed, default=0) > self._longest:
            raise CannotRestore(f"an episode was longer than env.replay_limit={self._longest:_}")
        episodes = {"keys": self._keys, "progress": self._progress, "ages": ages, "own": states}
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

    def _note(self, actions: np.ndarray, result: StepResult) -> StepResult:
        self._log.append(actions.copy())
        self._returns = self._returns + result.reward
        self._count_steps(1)
        for env in result.last_infos:
            self._keys[env] += NEXT_EPISODE
            self._progress[env] = self.envs.progress
            self._began[env], self._returns[env] = self._now, 0.0
        return result

    def _count_steps(self, steps: int) -> None:
        self._now += steps
        if self._now % _TRIM_EVERY < steps:
            self._log = self._actions_needed()

    def _restart(self, keys: list[int], progress: list[float]) -> None:
        self._keys, self._progress, self._log = list(keys), list(progress), []
        self._now, self._began, self._returns[:] = 0, [0] * self.count, 0.0
        self._obs = self.envs.reset(keys, progress)
        for rows in self._obs.values():
            rows[len(keys) :] = rows[0]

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
            if not np.array_equal(rows[replayed], state["obs"][key][replayed]):
                raise CannotRestore(_NOT_REPEATED)
            rows[:] = state["obs"][key]
        self._log, self._now = list(state["actions"]), max(state["ages"])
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
        return self._log[-steps:] if steps else []
