"""Several tasks in one vector: the task's number becomes a part of the observation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.spaces.observations import TASK, Arrays, task_part


class TaskEnvs:
    """A `VectorEnv` over `envs`, in which env i plays task `i % tasks`."""

    def __init__(self, envs: VectorEnv, tasks: int) -> None:
        self._envs, self.core = envs, envs.core
        self._task = {TASK: np.arange(envs.count) % tasks}
        self.observations = envs.observations.plus({TASK: task_part(tasks)})
        self.count, self.actions, self.device = envs.count, envs.actions, envs.device

    def reset(self, seeds: Sequence[int]) -> Arrays:
        return self._envs.reset(seeds) | self._task

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        outcome = self._envs.step(actions, only)
        return replace(
            outcome, obs=outcome.obs | self._task, next_obs=outcome.next_obs | self._task
        )

    def state_dict(self) -> dict[str, Any]:
        return self._envs.state_dict()

    def restore(self, state: dict[str, Any]) -> Arrays:
        return self._envs.restore(state) | self._task

    def close(self) -> None:
        self._envs.close()
