"""Between a batched env's own values and ours: flat copies, on its device, of checked shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rltrain.envs.masks import MaskSource
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector import columns
from rltrain.errors import BadInput
from rltrain.runtime.transfer import HOST, Staged, downloaded
from rltrain.spaces.actions import Actions
from rltrain.spaces.nesting import nested_batch
from rltrain.spaces.observations import (
    MASK,
    Arrays,
    Observations,
    OddMask,
    Part,
    as_mask,
    without_tensors,
)

Info = Mapping[str, Any]


class BatchReader:
    def __init__(
        self,
        env: Any,
        options: EnvOptions,
        shown: Observations,
        actions: Actions,
        raw: Any,
        info: Info,
    ) -> None:
        """`raw` and `info` are of a reset. They show the env's device, and where any mask is."""
        self._env, self._count, self._actions = env, options.num_envs, actions
        first = self._pick(next(iter(shown.parts.values())), raw)
        self.device = first.device if isinstance(first, torch.Tensor) else None
        self._masks = MaskSource(options.action_mask, env, shown, actions, lambda: info)
        self.observations = self._masks.observations
        self._has_odd_mask: torch.Tensor | None = None
        self._ended = Staged([self._count], torch.bool, self.device or HOST)

    def observe(self, raw: Any, info: Info) -> Arrays:
        """`flatten`, with the action mask wherever the env keeps it."""
        obs = self.flatten(raw)
        if self._masks.outside:
            obs[MASK] = self._as_mask(self._masks.read(self._env, info))
            shape = self._count, *self.observations.parts[MASK].shape
            self._check_shape("action mask", obs[MASK], shape)
        return obs

    def flatten(self, raw: Any) -> Arrays:
        """Copies of the parts of the env's observations."""
        batch = {}
        for key, part in self.observations.own_parts().items():
            values = self._pick(part, raw)
            batch[key] = self._as_mask(values) if key == MASK else self.as_ours(values, part.dtype)
            self._check_shape(f"observation {key!r}", batch[key], (self._count, *part.shape))
        return batch

    def _pick(self, part: Part, raw: Any) -> Any:
        try:
            return part.pick(raw)
        except (LookupError, TypeError):
            raise BadInput(f"The vector env's observations lack the part {part.path}.") from None

    def as_ours(self, values: Any, dtype: str) -> Any:
        """A copy, as a tensor on the env's device if the env uses tensors."""
        if self.device is None:
            return np.array(without_tensors(values), dtype)
        return torch.as_tensor(values).detach().to(self.device, getattr(torch, dtype), copy=True)

    def _as_mask(self, values: Any) -> Any:
        """A compiled step cannot raise, so tensors leave a flag for `check_masks`."""
        if self.device is None or not isinstance(values, torch.Tensor):
            values = as_mask(without_tensors(values))
        elif values.dtype != torch.bool:
            if self._has_odd_mask is None:
                self._has_odd_mask = values.new_zeros([], dtype=torch.bool)
            self._has_odd_mask.logical_or_(((values < 0) | ~values.isfinite()).any())
        return self.as_ours(values, "bool")

    def check_masks(self) -> None:
        if self._has_odd_mask is not None and self._has_odd_mask:
            raise OddMask.holding("a number that is negative or not finite")

    def column(self, name: str, values: Any, dtype: type) -> np.ndarray:
        try:
            column: np.ndarray = np.array(without_tensors(values), dtype)
        except (TypeError, ValueError):
            raise BadInput(f"The vector env's {name} should be a number for each env.") from None
        self._check_shape(name, column, (self._count,))
        return column

    def _check_shape(self, name: str, values: Any, shape: tuple[int, ...]) -> None:
        if tuple(values.shape) != shape:
            raise BadInput(
                f"The vector env's {name} has shape {tuple(values.shape)}. "
                f"With {self._count} envs it should have shape {shape}."
            )

    def nested(self, actions: Any) -> Any:
        """A copy of flat actions, in the form that the env takes."""
        return nested_batch(self._actions, actions, self.as_ours)

    def with_final_rows(self, obs: Arrays, final: Any, ended: np.ndarray) -> Arrays:
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):  # by env
            last = columns.copied(obs)
            for env in np.flatnonzero(ended).tolist():
                for key, row in self.observations.flatten(final[env]).items():
                    last[key][env] = self.as_ours(row[0], str(row.dtype))
        else:
            last = self.flatten(final)
        if self._masks.outside:  # the env only tells that of the new episode
            last[MASK] = obs[MASK] | True
        return self.with_rows(last, obs, ended)

    def with_rows(self, new: Arrays, old: Arrays, rows: np.ndarray) -> Arrays:
        if self.device is None:
            return columns.with_rows(new, old, rows)
        self._ended.array[:] = rows
        self._ended.upload(wait=False)  # the next step's download comes before it is written again
        return columns.with_rows(new, old, self._ended.tensor)

    def on_the_host(self, results: Any) -> Any:
        """Nested `results`, in which each number or column on a GPU has become an array."""
        if not self.device or self.device.type == "cpu":
            return results

        def is_small(x: Any) -> bool:
            return isinstance(x, torch.Tensor) and x.device.type != "cpu" and x.ndim <= 1

        small: list[torch.Tensor] = []
        columns.mapped(lambda x: small.append(x) if is_small(x) else None, results)
        arrays = iter(downloaded(small))
        return columns.mapped(lambda x: next(arrays) if is_small(x) else x, results)
