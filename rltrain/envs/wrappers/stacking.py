"""Frame stacking, as Gymnasium's `FrameStackObservation` does it, for a whole vector at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rltrain.envs.vector.interface import Outcome, VectorEnv
from rltrain.spaces.observations import Arrays, as_tensor, zeros


class StackedEnvs:
    """A `VectorEnv` that shows the latest frames of each part, oldest first.

    An episode's first frame also stands for those before it.
    """

    def __init__(self, envs: VectorEnv, frames: int) -> None:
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

    def reset(self, seeds: Sequence[int]) -> Arrays:
        obs = self._envs.reset(seeds)
        for key, stack in self._stacks.items():
            stack[:] = obs[key][:, None]
        return obs | self._stacks

    def step(self, actions: Any, only: Sequence[int] | None = None) -> Outcome:
        outcome = self._envs.step(actions, only)
        ended = outcome.starting()
        for key, stack in self._stacks.items():
            moved = self._next_stacks[key]
            moved[:, :-1], moved[:, -1] = stack[:, 1:], outcome.next_obs[key]
            stack[:] = moved
            if ended:
                stack[ended] = outcome.obs[key][ended][:, None]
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
