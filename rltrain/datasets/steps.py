"""A data set's steps as tensors, from which compiled functions take their batches."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.data.batch import Batch
from rltrain.datasets.contents import DataSet
from rltrain.errors import BadInput
from rltrain.runtime.memory import format_bytes, free_bytes
from rltrain.spaces.observations import Observations

_NUMBERS_AT_ONCE = 2**22  # of observations, when all of them are gone through


class RecordedSteps:
    """Steps by their number, from 0 to `count`. All but `in_chunks` can run compiled.

    Its state is a hash of the data, so that a checkpoint is small and a resume sees a change.
    """

    def __init__(
        self, data: DataSet, observations: Observations, samples: Tensor, device: torch.device
    ) -> None:
        """`samples` has a row for each step: its action, in the form that the learner reads."""
        if device.type != "cpu" and (size := bytes_needed(data)) > (free := free_bytes(device)):
            raise BadInput(
                f"data={data.name} needs {format_bytes(size)}, but {device} has "
                f"{format_bytes(free)} free. Use fewer episodes, or device=cpu."
            )
        tensor = partial(torch.as_tensor, device=device)
        self._name, self._digest, self.count = data.name, data.digest(), len(data.rewards)
        episodes, ends = data.episode_of_steps(), data.lengths.cumsum()
        self.samples, self.rewards = samples.to(device), tensor(data.rewards)
        self.age = tensor(np.arange(self.count) - (ends - data.lengths)[episodes])  # 0 at a start
        self.left = tensor(ends[episodes] - np.arange(self.count))  # 1 at an episode's last step
        self.terminates = tensor(data.terminated[episodes]) & (self.left == 1)
        self._rows = tensor(data.rows_of_steps())
        self._obs = {key: tensor(rows) for key, rows in data.obs.items()}
        self._unstacked = {
            key: part.stack
            for key, part in observations.parts.items()
            if list(data.obs[key].shape[1:]) != part.shape
        }
        self._row_size = sum(int(np.prod(part.shape)) for part in observations.parts.values())

    def observe(self, steps: Tensor, later: Tensor | int = 0) -> dict[str, Tensor]:
        """The raw observations that come `later` steps after those that `steps` start from."""
        rows, obs = self._rows[steps] + later, {}
        for key, values in self._obs.items():
            own = rows
            if frames := self._unstacked.get(key):  # the first frame stands for those before it
                back = torch.arange(frames - 1, -1, -1, device=rows.device)
                own = rows[:, None] - back.minimum((self.age[steps] + later)[:, None])
            obs[key] = values[own]
        return obs

    def transitions(self, steps: Tensor, gamma: Tensor, n_step: int) -> Batch:
        """The batch that starts at `steps`. A return stops after `n_step`, or with its episode."""
        taken = self.left[steps].clamp(max=n_step)
        reward, discount = self.rewards[steps], gamma.expand(len(steps))
        for later in range(1, n_step):
            paid = self.rewards[(steps + later).clamp(max=self.count - 1)]
            reward = reward + torch.where(taken > later, discount * paid, 0.0)
            discount = torch.where(taken > later, discount * gamma, discount)
        return Batch(
            obs=self.observe(steps),
            sample=self.samples[steps],
            reward=reward,
            discount=torch.where(self.terminates[steps + taken - 1], 0.0, discount),
            next_obs=self.observe(steps, taken),
        )

    def in_chunks(self, steps: Tensor | None = None) -> Iterator[dict[str, Tensor]]:
        """The observations of `steps`, by default all, in pieces that take little memory."""
        steps = torch.arange(self.count, device=self._rows.device) if steps is None else steps
        return map(self.observe, steps.split(max(_NUMBERS_AT_ONCE // self._row_size, 1)))

    def state_dict(self) -> dict[str, Any]:
        return {"digest": self._digest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Raises `BadInput` if the checkpoint was made with other data."""
        if state["digest"] != self._digest:
            raise BadInput(
                f"data={self._name} has changed since the run started. Restore it, or name a copy "
                "of the old data with data=. To go on with the new data, start a run with "
                "init_from."
            )


def bytes_needed(data: DataSet) -> int:
    """The memory that `RecordedSteps` takes on a device."""
    beside = 29 * len(data.rewards)  # the reward, a flag and three numbers of each step
    return sum(rows.nbytes for rows in (*data.obs.values(), data.actions)) + beside
