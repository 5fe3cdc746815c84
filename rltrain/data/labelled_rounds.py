"""The latest rounds with a teacher's action for each step: DAgger's growing data set."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rltrain.runtime.memory import sparing_zeros
from rltrain.runtime.transfer import savable_part
from rltrain.spaces.observations import Layout, corner


@dataclass(frozen=True)
class LabelledWindows:
    """`W` windows of `context` steps of one env each. Rows are `[context * W]` and time-major."""

    obs: dict[str, Tensor]  # raw
    labels: Tensor
    weights: Tensor  # 0 for padding and absent rows
    starts: Tensor  # `[context, W]`: the row is the first of its episode
    carry: Tensor  # `[W, size]`: the student's memory before the window, when that was played


class LabelledRounds:
    """A ring of rounds of `steps` by `envs`. Each round is cut into windows of `context` steps."""

    def __init__(
        self,
        rounds: int,
        steps: int,
        envs: int,
        context: int,
        obs: Mapping[str, Layout],
        label: Layout,
        carry_size: int,
        device: torch.device,
    ) -> None:
        self._rounds, self._steps, self._envs, self._context = rounds, steps, envs, context
        self._cuts, self._added = math.ceil(steps / context), 0

        def column(shape: Any, dtype: torch.dtype, length: int = steps) -> Tensor:
            return sparing_zeros([rounds, length, envs, *shape], dtype, device)

        self._obs = {key: column(*layout) for key, layout in obs.items()}
        self._labels, self._weights = column(*label), column([], torch.float32)
        self._starts = column([], torch.bool)
        self._carries = column([carry_size], torch.float32, self._cuts)
        self._filled = torch.ones((), dtype=torch.int64, device=device)  # rounds

    def add(
        self,
        obs: Mapping[str, Tensor],
        labels: Tensor,
        starts: Tensor,
        present: Tensor | None,
        carries: Tensor | None,
    ) -> None:
        """Put a round, `[T, N, ...]`, where the oldest was. `carries` are before each step."""
        place, self._added = self._added % self._rounds, self._added + 1
        for key, column in self._obs.items():
            column[place] = obs[key]
        self._labels[place], self._starts[place] = labels, starts
        self._weights[place] = torch.ones_like(starts) if present is None else present
        if carries is not None:
            self._carries[place] = carries[:: self._context]
        self._filled.fill_(min(self._added, self._rounds))

    def windows(self, draws: Tensor) -> LabelledWindows:
        """A window for each of these random integers, all equally likely. Runs compiled."""
        envs, steps, in_a_round = self._envs, self._steps, self._cuts * self._envs
        chosen = draws % (self._filled.clamp(1, self._rounds) * in_a_round)
        first = chosen % in_a_round // envs * self._context
        times = first + torch.arange(self._context, device=draws.device)[:, None]
        rows = (chosen // in_a_round * steps + times.clamp(max=steps - 1)) * envs + chosen % envs
        flat, has_memory = rows.flatten(), self._carries.numel() > 0
        return LabelledWindows(
            obs={key: column.flatten(0, 2)[flat] for key, column in self._obs.items()},
            labels=self._labels.flatten(0, 2)[flat],
            weights=self._weights.flatten()[flat] * (times < steps).flatten(),
            starts=self._starts.flatten()[rows],
            carry=self._carries.flatten(0, 2)[chosen] if has_memory else self._carries,
        )

    def state_dict(self) -> dict[str, Any]:
        filled = [savable_part(column[: self._added]) for column in self._columns()]
        return {"added": self._added, "columns": filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._added = state["added"]
        for column, saved in zip(self._columns(), state["columns"], strict=True):
            column[corner(saved.shape)] = saved
        self._filled.fill_(min(self._added, self._rounds))

    def _columns(self) -> list[Tensor]:
        columns = *self._obs.values(), self._labels, self._weights, self._starts, self._carries
        return [column for column in columns if column.numel()]
