"""`env.log_keys` for a vector env that steps all of its envs itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rltrain.data.episodes import FIELDS
from rltrain.envs.logged import InfoLog
from rltrain.envs.vector import columns
from rltrain.envs.vector.interface import Outcome


class BatchLog(InfoLog):
    """Reads the info of all envs at once."""

    def __init__(self, keys: Sequence[str], count: int) -> None:
        super().__init__(keys, count)
        self._is_on = bool(keys)

    def read(self, info: Mapping[str, Any], outcome: Outcome) -> None:
        """Count a step, and put the columns of each episode that ended in its last info."""
        if not self._is_on:
            return
        now = columns.numbers(info, self._count) if self.totalled else {}
        found = dict(entry for name in self.totalled for entry in self._under(now, name))
        for env, last in outcome.last_infos.items():  # `info` may be of its next episode already
            for values in found.values():
                values[env] = np.nan
            for name, value in self.to_total(last).items():
                number = columns.as_cost(value)
                values = found.setdefault(name, np.full(self._count, np.nan))
                values[env] = np.nan if number is None else number
        for name, values in found.items():
            absent = False if outcome.present is None else ~outcome.present
            self.add(name, np.where(absent, np.nan, values))
        for env, last in outcome.last_infos.items():
            last[FIELDS] = self.finish(env, last)

    @staticmethod
    def _under(values: dict[str, np.ndarray], name: str) -> list[tuple[str, np.ndarray]]:
        return [(own, x) for own, x in values.items() if f"{own}.".startswith(f"{name}.")]
