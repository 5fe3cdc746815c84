"""Named scalars that cross between Python and a compiled step."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rltrain.errors import RunFailure
from rltrain.maths.schedules import Schedule, Scheduled, value_at
from rltrain.runtime.transfer import Staged


class Hyperparameters:
    """Numbers and schedules held as tensors, so that compiled code serves every value."""

    def __init__(self, device: torch.device, **values: Scheduled) -> None:
        self._values = values
        self._staged = Staged([len(values)], torch.float32, device)
        self._views = dict(zip(values, self._staged.tensor.unbind(), strict=True))
        self._has_schedule = any(isinstance(value, Schedule) for value in values.values())
        self._set(0.0)

    def __getitem__(self, name: str) -> Tensor:
        return self._views[name]

    def advance(self, progress: float) -> None:
        """Set each value for `progress`, the share of the run that is done."""
        if self._has_schedule:
            self._set(progress)

    def _set(self, progress: float) -> None:
        self.current = {name: value_at(value, progress) for name, value in self._values.items()}
        self._staged.array[:] = list(self.current.values())
        self._staged.upload()


class Averages:
    """Means of metrics that are summed on the device and read back only when logged or saved.

    Reading a loss that is not finite raises, so a diverged run never replaces a checkpoint.
    """

    def __init__(self, device: torch.device, names: Iterable[str]) -> None:
        self._names = list(names)
        self._sums = torch.zeros(len(self._names) + 1, device=device)  # the last is the count

    def add(self, **values: Tensor) -> None:
        row = [values[name].detach().float() for name in self._names]
        self._sums.add_(torch.stack([*row, torch.ones_like(row[0])]))

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        *sums, count = self._read()
        self._sums.zero_()
        return {name: s / count for name, s in zip(self._names, sums, strict=True) if count}

    def state_dict(self) -> dict[str, Any]:
        return dict(zip([*self._names, "count"], self._read(), strict=True))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums.copy_(torch.tensor([state.get(name, 0.0) for name in [*self._names, "count"]]))

    def _read(self) -> list[float]:
        sums = self._sums.tolist()
        for name, total in zip(self._names, sums, strict=False):
            if name.endswith("loss") and not math.isfinite(total):
                raise RunFailure(
                    f"Training diverged: train/{name} is {total}. Resume with a lower algo.lr, "
                    "or start again with algo.normalize_obs and algo.normalize_reward."
                )
        return sums
