"""Wrappers of a vector of envs that add to its observations: task, mask, frames and history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.errors import BadInput
from rltrain.spaces.actions import Actions, BoxActions, NestedActions
from rltrain.spaces.observations import (
    MASK,
    PREVIOUS_ACTION,
    PREVIOUS_REWARD,
    START,
    TASK,
    Arrays,
    Part,
    as_tensor,
    blank,
    corner,
    task_part,
    zeros,
)
from rltrain.spaces.sets import BadItems, allowed_items


class _Adding:
    """What the four share. They are `envs`, whose observations have gained or changed `parts`."""

    def __init__(self, envs: VectorEnv, parts: dict[str, Part]) -> None:
        self._envs, self.core = envs, envs.core
        self.count, self.actions, self.device = envs.count, envs.actions, envs.device
        self.observations = envs.observations.plus(parts)
        self._added = self._zeros(parts)  # those parts, to act on

    def arrays(self) -> Arrays:
        return self._envs.arrays() | self._added

    def close(self) -> None:
        self._envs.close()

    def _own(self, values: Any) -> Any:
        """`values` in the form that the envs give: an array, or a tensor on their device."""
        return values if self.device is None else as_tensor(values, self.device)

    def _zeros(self, parts: dict[str, Part]) -> Arrays:
        return {key: zeros(self.count, part, self.device) for key, part in parts.items()}


class TaskEnvs(_Adding):
    """A `VectorEnv` in which env i plays task `i % tasks`, and observes that number."""

    def __init__(self, envs: VectorEnv, tasks: int, first_number: int = 0) -> None:
        super().__init__(envs, {TASK: task_part(tasks)})
        self._added[TASK][:] = (first_number + np.arange(envs.count)) % tasks

    def reset(self, seeds: Sequence[int]) -> Arrays:
        return self._envs.reset(seeds) | self._added

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        result = self._envs.step(actions, only)
        return replace(result, obs=result.obs | self._added, next_obs=result.next_obs | self._added)

    def state_dict(self) -> dict[str, Any]:
        return self._envs.state_dict()

    def restore(self, state: dict[str, Any]) -> Arrays:
        return self._envs.restore(state) | self._added


class ItemMaskEnvs(_Adding):
    """A `VectorEnv` whose action mask also forbids the rows of a set that hold no item."""

    def __init__(self, envs: VectorEnv, items_mask: str) -> None:
        parts, self._items_mask = envs.observations.parts, items_mask
        shape = parts[items_mask].shape
        mask = parts.get(
            MASK, Part(path=None, kind="mask", shape=shape, dtype="bool", implied=True)
        )
        super().__init__(envs, {MASK: mask})
        self._next = self._zeros({MASK: mask})

    def reset(self, seeds: Sequence[int]) -> Arrays:
        return self._masked(self._envs.reset(seeds), self._added)

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        result = self._envs.step(actions, only)
        obs = self._masked(result.obs, self._added)
        return replace(result, obs=obs, next_obs=self._masked(result.next_obs, self._next))

    def state_dict(self) -> dict[str, Any]:
        return self._envs.state_dict()

    def restore(self, state: dict[str, Any]) -> Arrays:
        return self._masked(self._envs.restore(state), self._added)

    def _masked(self, obs: Arrays, own: Arrays) -> Arrays:
        own[MASK][:] = allowed_items(obs[self._items_mask]) & obs.get(MASK, True)
        is_checked = MASK in obs and own is self._added and self.device is None
        if is_checked and (obs[MASK].any(1) & ~own[MASK].any(1)).any():
            raise BadItems(
                "The env's action mask allows only actions beyond its items, and under "
                "env.action_of each action is an item. For an action such as waiting, add an "
                "item that stands for it."
            )
        return obs | own


class StackedEnvs(_Adding):
    """A `VectorEnv` that shows the latest frames of each part, oldest first.

    It stacks as Gymnasium's `FrameStackObservation` does, for the whole vector at once.
    `padding` stands for the frames before an episode: its first (`reset`), `zero`, or for some
    keys a frame's numbers, and zeros for the others.
    """

    def __init__(
        self, envs: VectorEnv, frames: int, padding: str | Mapping[str, list[float]] = "reset"
    ) -> None:
        parts = {
            key: part.stacked(frames)
            for key, part in envs.observations.parts.items()
            if part.kind not in ("mask", "task")
        }
        super().__init__(envs, parts)
        self._stacks, self._next_stacks = self._added, self._zeros(parts)
        before = {} if padding == "reset" else _padding(parts, padding)
        self._padding = {key: self._own(frame) for key, frame in before.items()}

    def reset(self, seeds: Sequence[int]) -> Arrays:
        obs = self._envs.reset(seeds)
        for key in self._stacks:
            self._start(key, slice(None), obs)
        return obs | self._stacks

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        result = self._envs.step(actions, only)
        ended = result.starting()
        for key, stack in self._stacks.items():
            moved = self._next_stacks[key]
            moved[:, :-1], moved[:, -1] = stack[:, 1:], result.next_obs[key]
            stack[:] = moved
            if ended:
                self._start(key, ended, result.obs)
        next_obs = result.next_obs | self._next_stacks
        return replace(result, obs=result.obs | self._stacks, next_obs=next_obs)

    def state_dict(self) -> dict[str, Any]:
        return {"envs": self._envs.state_dict(), "stacks": self._stacks}

    def restore(self, state: dict[str, Any]) -> Arrays:
        for key, saved in state["stacks"].items():
            self._stacks[key][:] = self._own(blank(self.observations.parts[key]))
            self._stacks[key][corner(saved.shape)] = self._own(saved)
        return self._envs.restore(state["envs"]) | self._stacks

    def _start(self, key: str, envs: Any, obs: Arrays) -> None:
        self._stacks[key][envs] = obs[key][envs][:, None]
        if key in self._padding:
            self._stacks[key][envs, :-1] = self._padding[key]


def _padding(parts: dict[str, Part], padding: Any) -> Arrays:
    given, frames = {} if padding == "zero" else dict(padding), {}
    for key, part in parts.items():
        frame = np.zeros(part.frame_shape, part.dtype)
        if np.size(given.get(key, ())) == frame.size:
            frame.flat[:] = given.pop(key)
        elif part.start:  # 0 may be none of its choices
            frame.flat[:] = part.start
        frames[key] = frame
    if given:
        sizes = ", ".join(f"{key}: {np.prod(part.frame_shape)}" for key, part in parts.items())
        raise BadInput(
            f"env.frame_padding.{next(iter(given))} should be a flat list with the numbers of one "
            f"frame of that part. The parts have so many: {sizes}."
        )
    return frames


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


class HistoryEnvs(_Adding):
    """A `VectorEnv` that adds the start flag, the previous action or reward: those in `keys`."""

    def __init__(self, envs: VectorEnv, keys: Collection[str]) -> None:
        parts = history_parts(keys, envs.actions)
        super().__init__(envs, parts)
        self._first = {key: self._own(first_value(key, part)) for key, part in parts.items()}
        self._now, self._next = self._added, self._zeros(parts)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        for key, rows in self._now.items():
            rows[:] = self._first[key]
        return self._envs.reset(seeds) | self._now

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        result = self._envs.step(actions, only)
        latest = {START: 0, PREVIOUS_ACTION: actions, PREVIOUS_REWARD: self._own(result.reward)}
        starting = result.starting()
        for key, rows in self._now.items():
            rows[:] = self._next[key][:] = latest[key]
            if starting:
                rows[starting] = self._first[key]
        return replace(result, obs=result.obs | self._now, next_obs=result.next_obs | self._next)

    def state_dict(self) -> dict[str, Any]:
        return {"envs": self._envs.state_dict(), "history": self._now}

    def restore(self, state: dict[str, Any]) -> Arrays:
        for key, saved in state["history"].items():
            self._now[key][:] = self._own(saved)
        return self._envs.restore(state["envs"]) | self._now
