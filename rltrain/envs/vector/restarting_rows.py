"""`env.restarts` for a batched env: a row that gives NaN is reset alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltrain.envs.restarts import Restarts
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.interface import StepResult
from rltrain.errors import BadInput, EnvFailure, Notify
from rltrain.spaces.observations import all_finite, as_array


class RestartingRows(BatchedEnvs):
    """For an env whose `reset` takes Gymnasium's `options={"reset_mask": rows}`."""

    def __init__(
        self, env: Any, options: EnvOptions, context: EnvContext, notify: Notify, restarts: Restarts
    ) -> None:
        if not getattr(env, "metadata", {}).get("reset_mask"):
            raise BadInput(
                "env.restarts needs a vector env that can reset one row alone. Let its reset() "
                "take options={'reset_mask': rows}, and say so with metadata = {'reset_mask': "
                "True}. Or name a factory that makes a single env."
            )
        super().__init__(env, options, context, notify)
        self.absent_rows, self._restarts, self._most_restarts = True, restarts, options.restarts

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        result = super().step(actions, only)
        if result.present is None:
            result.present = np.ones(self.count, bool)
        while failed := self._not_finite(result):  # a new episode may start with NaN too
            for row in failed:
                failure = EnvFailure(f"Row {row} of the vector env gave NaN or infinity.")
                self._restarts.add(failure, self._most_restarts)
            self._reset_rows(failed, result)
        return result

    def _not_finite(self, result: StepResult) -> list[int]:
        rows = np.zeros(self.count, bool)
        obs, next_obs = map(self.observations.without_padding, (result.obs, result.next_obs))
        for column in (*obs.values(), *next_obs.values(), result.reward, result.cost):
            if column is not None and not all_finite(column):
                rows |= ~np.isfinite(as_array(column)).reshape(self.count, -1).all(1)
        return np.flatnonzero(rows).tolist()

    def _reset_rows(self, rows: list[int], result: StepResult) -> None:
        mask = np.isin(np.arange(self.count), rows)
        try:
            returned = self.env.reset(seed=None, options={"reset_mask": mask})
        except Exception as error:
            raise EnvFailure("The vector env raised an error in reset().") from error
        for key, fresh in self.reader.observe(*returned).items():
            result.obs[key][rows] = fresh[rows]
        result.break_off(rows)
        if result.cost is not None:
            result.cost[rows] = 0.0
        self._resetting = self._resetting & ~mask
        if result.many_ends:
            result.many_ends.ended[rows] = False
        for row in rows:
            result.last_infos.pop(row, None)
            self._log.clear(row)
