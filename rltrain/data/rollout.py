"""One round of experience, raw and exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.data.episodes import Episode, Totals
from rltrain.runtime.transfer import BatchedTransfer, Staged
from rltrain.spaces.observations import Layout


@dataclass(frozen=True)
class Rollout:
    """Time-major tensors, `[T, N, ...]`, on the training device. Valid until the next round.

    A row is one step of one env. Where `present` is false the row is absent: no step was taken,
    and its other fields may hold anything. Absent rows lie between two episodes of their env.
    """

    obs: dict[str, Tensor]
    next_obs: dict[str, Tensor]  # where an episode ends, its true last observation
    sample: Tensor  # the policy's own draw, before any clip, tanh or rescaling
    log_prob: Tensor
    reward: Tensor
    cost: Tensor
    terminated: Tensor
    truncated: Tensor
    episode_start: Tensor  # `obs` is the first of its episode
    carry: Tensor | None = None  # the actor's memory before the first step, `[N, size]`
    episodes: list[Episode] = field(default_factory=list)  # those that ended in this round
    host_truncated: np.ndarray | None = None  # `truncated`, readable without waiting for a GPU
    features: Tensor | None = None  # the actor's of `obs`, if they are all that the critic reads
    present: Tensor | None = None  # None if no row can be absent
    totals: Totals = field(default_factory=dict)  # of what the envs log, and of unlisted episodes

    def at_step(self, t: int) -> "Rollout":
        """Step `t` as a round of its own, in views."""
        rest = "carry", "episodes", "totals"
        columns = {name: x for name, x in vars(self).items() if x is not None and name not in rest}

        def row(x: Any) -> Any:
            return (
                {key: row(part) for key, part in x.items()} if isinstance(x, dict) else x[t : t + 1]
            )

        return Rollout(**row(columns), episodes=self.episodes, totals=self.totals)

    def patched(self) -> "Rollout":
        """The rollout with harmless values in its absent rows, so that networks can read them all.

        Each becomes a terminated episode of one step and no reward, with the observation and
        sample of a present row. It should still get no weight in a loss.
        """
        if (present := self.present) is None:
            return self
        donor = present.flatten().int().argmax()[None]

        def patch(column: Tensor) -> Tensor:
            filler = column.flatten(0, 1)[donor]
            filler = torch.where(present.any(), filler, torch.zeros_like(filler))
            return torch.where(
                present.view(*present.shape, *[1] * (column.ndim - 2)), column, filler
            )

        truncated = self.truncated & present
        return replace(
            self,
            obs={key: patch(part) for key, part in self.obs.items()},
            next_obs={key: patch(part) for key, part in self.next_obs.items()},
            sample=patch(self.sample),
            log_prob=patch(self.log_prob),
            reward=self.reward.where(present, 0.0),
            cost=self.cost.where(present, 0.0),
            terminated=self.terminated | ~present,
            truncated=truncated,
            host_truncated=truncated.numpy(force=True),
            episode_start=self.episode_start | ~present,
            carry=None if self.carry is None else self.carry.where(present[0, :, None], 0.0),
            features=None if self.features is None else patch(self.features),
        )

    @property
    def bootstrap_rows(self) -> Tensor:
        """The flat rows whose `next_obs` is not the `obs` of the step after."""
        flags = self.truncated.numpy() if self.host_truncated is None else self.host_truncated
        rows = np.flatnonzero(np.concatenate([flags[:-1], np.ones_like(flags[:1])]))
        return torch.from_numpy(rows).to(self.truncated.device)


class RolloutBuffer:
    """The arrays that the collector fills."""

    def __init__(
        self,
        steps: int,
        envs: int,
        obs: Mapping[str, Layout],
        sample: Layout,
        carry_size: int,
        device: torch.device,
        from_tensors: bool,
        feature_size: int = 0,
        absent_rows: bool = False,
    ) -> None:
        """With `from_tensors`, observations and samples never pass through the host."""
        columns: list[Staged] = []

        def column(shape: Sequence[int], dtype: torch.dtype, via_host: bool = True) -> Staged:
            columns.append(Staged([steps, envs, *shape], dtype, device, via_host))
            return columns[-1]

        self.steps = steps
        self.obs = {key: column(*layout, not from_tensors) for key, layout in obs.items()}
        self.next_obs = {key: column(*layout, not from_tensors) for key, layout in obs.items()}
        self.sample = column(*sample, not from_tensors)
        self.log_prob = column([], torch.float32, not from_tensors)
        self.reward = column([], torch.float32)
        self.cost, self.has_cost = Staged([steps, envs], torch.float32, device), False
        self.terminated = column([], torch.bool)
        self.truncated = column([], torch.bool)
        self.episode_start = column([], torch.bool)
        self.present = column([], torch.bool) if absent_rows else None
        self._always_sent = BatchedTransfer(columns)
        self.carry = torch.zeros(envs, carry_size, device=device) if carry_size else None
        shape = steps, envs, feature_size
        self.features = torch.zeros(shape, device=device) if feature_size else None
        self.episodes: list[Episode] = []
        self.totals: Totals = {}
        self._rollout = Rollout(
            obs={key: staged.tensor for key, staged in self.obs.items()},
            next_obs={key: staged.tensor for key, staged in self.next_obs.items()},
            sample=self.sample.tensor,
            log_prob=self.log_prob.tensor,
            reward=self.reward.tensor,
            cost=self.cost.tensor,
            terminated=self.terminated.tensor,
            truncated=self.truncated.tensor,
            episode_start=self.episode_start.tensor,
            carry=self.carry,
            episodes=self.episodes,
            totals=self.totals,
            host_truncated=self.truncated.array,
            features=self.features,
            present=None if self.present is None else self.present.tensor,
        )

    def arrays(self) -> dict[Any, Any]:
        """The columns to fill, by name. Those of the observations are named like `("obs", KEY)`."""
        named: dict[Any, Any] = {name: x for name, x in vars(self).items() if isinstance(x, Staged)}
        for name in ("obs", "next_obs"):
            named |= {(name, key): column for key, column in getattr(self, name).items()}
        return {name: column.array for name, column in named.items()}

    def cut_before_absent_rows(self) -> None:
        """Truncate each episode that an absent row has broken off, so that it bootstraps there."""
        assert self.present
        present, terminated = self.present.array, self.terminated.array
        self.truncated.array[:-1] |= present[:-1] & ~present[1:] & ~terminated[:-1]

    def upload(self) -> Rollout:
        """Send the round to the training device. Every call returns the same `Rollout`."""
        self._always_sent.upload()
        if self.has_cost:
            self.cost.upload()
        return self._rollout
