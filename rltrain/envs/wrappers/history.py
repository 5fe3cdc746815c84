"""The start flag, the previous action and the previous reward, as parts of the observation."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.spaces.actions import Actions, BoxActions, NestedActions
from rltrain.spaces.observations import (
    PREVIOUS_ACTION,
    PREVIOUS_REWARD,
    START,
    Arrays,
    Part,
    as_tensor,
    zeros,
)


def history_parts(keys: Collection[str], actions: Actions) -> dict[str, Part]:
    if isinstance(actions, BoxActions | NestedActions):
        action = Part(path=None, kind="box", shape=[actions.width], dtype="float32")
    else:
        choices, start = np.ravel(actions.choices).tolist(), np.ravel(actions.start).tolist()
        shape = list(np.shape(actions.choices))
        action = Part(
            path=None, kind="discrete", shape=shape, dtype="int64", choices=choices, start=start
        )
    parts = {
        START: Part(path=None, kind="binary", shape=[], dtype="uint8"),
        PREVIOUS_ACTION: action,
        PREVIOUS_REWARD: Part(path=None, kind="box", shape=[], dtype="float32"),
    }
    return {key: part for key, part in parts.items() if key in keys}


def first_value(key: str, part: Part) -> np.ndarray:
    """At an episode's start. A discrete action is then none of its choices."""
    value = np.subtract(part.start, 1).reshape(part.shape) if part.start else key == START
    return np.full(part.shape, value, part.dtype)


class HistoryEnvs:
    """A `VectorEnv` that adds the parts with the given keys."""

    def __init__(self, envs: VectorEnv, keys: Collection[str]) -> None:
        self._envs, self.core = envs, envs.core
        self.count, self.actions, self.device = envs.count, envs.actions, envs.device
        parts = history_parts(keys, envs.actions)
        self.observations = envs.observations.plus(parts)
        self._first = {key: self._own(first_value(key, part)) for key, part in parts.items()}
        self._now, self._next = (
            {key: zeros(self.count, part, self.device) for key, part in parts.items()}
            for _ in range(2)
        )

    def reset(self, seeds: Sequence[int]) -> Arrays:
        for key, rows in self._now.items():
            rows[:] = self._first[key]
        return self._envs.reset(seeds) | self._now

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        outcome = self._envs.step(actions, only)
        latest = {START: 0, PREVIOUS_ACTION: actions, PREVIOUS_REWARD: self._own(outcome.reward)}
        for key, rows in self._now.items():
            rows[:] = self._next[key][:] = latest[key]
            if outcome.last_infos or outcome.present is not None:
                rows[outcome.starting()] = self._first[key]
        return replace(outcome, obs=outcome.obs | self._now, next_obs=outcome.next_obs | self._next)

    def state_dict(self) -> dict[str, Any]:
        return {"envs": self._envs.state_dict(), "history": self._now}

    def restore(self, state: dict[str, Any]) -> Arrays:
        for key, saved in state["history"].items():
            self._now[key][:] = self._own(saved)
        return self._envs.restore(state["envs"]) | self._now

    def close(self) -> None:
        self._envs.close()

    def _own(self, values: Any) -> Any:
        return values if self.device is None else as_tensor(values, self.device)
