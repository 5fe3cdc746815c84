"""Named scalars that cross between Python and a compiled step."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.tape import Setting
from rltrain.errors import BadInput, RunFailure
from rltrain.maths.schedules import Schedule, Scheduled, value_at
from rltrain.runtime.migrations import upgraded_averages
from rltrain.runtime.transfer import Staged

_SPARE_METRICS = 64


class Hyperparameters:
    """Numbers and schedules held as tensors, so that compiled code serves every value."""

    def __init__(self, device: torch.device, **values: Scheduled) -> None:
        self._values = values
        self._staged = Staged([len(values)], torch.float32, device)
        self._views = dict(zip(values, self._staged.tensor.unbind(), strict=True))
        self._has_schedule = any(isinstance(value, Schedule) for value in values.values())
        self._setting = Setting([self._staged.array])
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
        self._setting.note()


class Averages:
    """Means of metrics that are summed on the device and read back only when logged or saved.

    Reading a loss that is not finite raises, so a diverged run never replaces a checkpoint.
    """

    def __init__(self, device: torch.device, names: Iterable[str] = ()) -> None:
        """`names` come first in the logs. Any other metric joins them when it is first added."""
        self._slots = {name: slot for slot, name in enumerate(names)}
        # A compiled function holds on to these, so they cannot grow.
        self._totals = torch.zeros(2, len(self._slots) + _SPARE_METRICS, device=device)
        self._sums, self._counts = self._totals.unbind()
        self._runs: dict[tuple[str, ...], list[tuple[slice, list[str]]]] = {}

    def add(self, **values: Tensor) -> None:
        """Count one value of each metric, a tensor without dimensions. This can run compiled."""
        for slots, names in self._runs_of(tuple(values)):
            self._sums[slots].add_(torch.stack([values[name].detach().float() for name in names]))
            self._counts[slots].add_(1)

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        state = self.state_dict()
        self._totals.zero_()
        return {name: state["sums"][name] / n for name, n in state["counts"].items() if n}

    def state_dict(self) -> dict[str, Any]:
        """Each metric's sum and count."""
        sums, counts = (dict(zip(self._slots, row, strict=False)) for row in self._totals.tolist())
        for name, total in sums.items():
            if name.endswith("loss") and not math.isfinite(total):
                raise RunFailure(
                    f"Training diverged: train/{name} is {total}. Resume with a lower algo.lr, "
                    "or start again with algo.normalize_obs and algo.normalize_reward."
                )
        return {"sums": sums, "counts": counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = upgraded_averages(state)
        self._totals.zero_()
        for name, total in state["sums"].items():
            self._totals[:, self._slot(name)] = torch.tensor([total, state["counts"][name]])

    def _runs_of(self, names: tuple[str, ...]) -> list[tuple[slice, list[str]]]:
        """The names in runs of neighbouring slots, each of which takes one addition."""
        if names not in self._runs:
            runs: list[tuple[slice, list[str]]] = []
            for slot, name in sorted((self._slot(name), name) for name in names):
                follows = runs and runs[-1][0].stop == slot
                before, earlier = runs.pop() if follows else (slice(slot, slot), [])
                runs.append((slice(before.start, slot + 1), [*earlier, name]))
            self._runs[names] = runs
        return self._runs[names]

    def _slot(self, name: str) -> int:
        if name not in self._slots and len(self._slots) == len(self._sums):
            raise BadInput(
                f"Averages has room for {_SPARE_METRICS} metrics beyond its `names`, and {name} "
                "is one too many. List it in `names`."
            )
        return self._slots.setdefault(name, len(self._slots))
