"""Frame stacking, as Gymnasium's `FrameStackObservation` does it, for a whole vector at once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.errors import BadInput
from rltrain.spaces.observations import Arrays, Part, as_tensor, zeros


class StackedEnvs:
    """A `VectorEnv` that shows the latest frames of each part, oldest first.

    `padding` stands for the frames before an episode: its first (`reset`), `zero`, or for some
    keys a frame's numbers, and zeros for the others.
    """

    def __init__(
        self, envs: VectorEnv, frames: int, padding: str | Mapping[str, list[float]] = "reset"
    ) -> None:
        self._envs, self.core = envs, envs.core
        self.count, self.actions, self.device = envs.count, envs.actions, envs.device
        parts = {
            key: part.model_copy(update={"shape": [frames, *part.shape], "stack": frames})
            for key, part in envs.observations.parts.items()
            if part.kind not in ("mask", "task")
        }
        self.observations = envs.observations.plus(parts)
        self._stacks, self._next_stacks = (
            {key: zeros(self.count, part, self.device) for key, part in parts.items()}
            for _ in range(2)
        )
        self._padding = {} if padding == "reset" else _padding(parts, padding, self.device)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        obs = self._envs.reset(seeds)
        for key in self._stacks:
            self._start(key, slice(None), obs)
        return obs | self._stacks

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        outcome = self._envs.step(actions, only)
        ended = outcome.starting()
        for key, stack in self._stacks.items():
            moved = self._next_stacks[key]
            moved[:, :-1], moved[:, -1] = stack[:, 1:], outcome.next_obs[key]
            stack[:] = moved
            if ended:
                self._start(key, ended, outcome.obs)
        next_obs = outcome.next_obs | self._next_stacks
        return replace(outcome, obs=outcome.obs | self._stacks, next_obs=next_obs)

    def state_dict(self) -> dict[str, Any]:
        return {"envs": self._envs.state_dict(), "stacks": self._stacks}

    def restore(self, state: dict[str, Any]) -> Arrays:
        for key, saved in state["stacks"].items():
            self._stacks[key][:] = saved if self.device is None else as_tensor(saved, self.device)
        return self._envs.restore(state["envs"]) | self._stacks

    def close(self) -> None:
        self._envs.close()

    def _start(self, key: str, envs: Any, obs: Arrays) -> None:
        self._stacks[key][envs] = obs[key][envs][:, None]
        if key in self._padding:
            self._stacks[key][envs, :-1] = self._padding[key]


def _padding(parts: dict[str, Part], padding: Any, device: Any) -> Arrays:
    given, frames = {} if padding == "zero" else dict(padding), {}
    for key, part in parts.items():
        frame = np.zeros(part.frame_shape, part.dtype)
        if np.size(given.get(key, ())) == frame.size:
            frame.flat[:] = given.pop(key)
        elif part.start:  # 0 may be none of its choices
            frame.flat[:] = part.start
        frames[key] = frame if device is None else as_tensor(frame, device)
    if given:
        sizes = ", ".join(f"{key}: {np.prod(part.frame_shape)}" for key, part in parts.items())
        raise BadInput(
            f"env.frame_padding.{next(iter(given))} should be a flat list with the numbers of one "
            f"frame of that part. The parts have so many: {sizes}."
        )
    return frames
