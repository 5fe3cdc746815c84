"""Normalisers of observations and rewards, with statistics for each task.

Only `update` changes them, never a forward pass. Where there is one task, `tasks` is None.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rltrain.config.options import Count, Options, Positive, Share, Switch
from rltrain.data.rollout import Rollout
from rltrain.maths.moments import merge_moments
from rltrain.maths.returns import running_returns
from rltrain.runtime import ranks
from rltrain.spaces.observations import TASK, Observations, Part

VARIANCE_FLOOR = 1e-8
_LARGEST_GRID = 16 * 16 * 3  # numbers


class NormalizerOptions(Options):
    """The `algo.obs_normalizer` section."""

    center: bool
    images: Switch
    clip: Positive | None
    ema_rate: Share
    freeze_after: Count | None

    def covers(self, part: Part) -> bool:
        """Whether the part is normalised. A small grid's bytes are often codes far below 255."""
        is_grid = math.prod(part.frame_shape) <= _LARGEST_GRID and part.brightest == 255
        wanted = is_grid if self.images == "auto" else self.images
        return part.kind == "box" or (part.kind == "image" and wanted)


def of_task(table: Tensor, tasks: Tensor | None) -> Tensor:
    """The table's entry for each row's task, or its only entry."""
    return table[0 if tasks is None else tasks]


class RunningMoments(nn.Module):
    """The mean and variance of all that each task has seen on any rank, merged exactly.

    With an `ema_rate`, each batch weighs at least that much: an exponential moving average.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        tasks: int = 1,
        ema_rate: float = 0.0,
        freeze_after: int | None = None,
    ) -> None:
        super().__init__()
        self._ema_rate = ema_rate
        self._freeze_after = freeze_after or torch.inf
        self.register_buffer("count", torch.zeros(tasks, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(tasks, *shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(tasks, *shape, dtype=torch.float64))

    def update(
        self, values: Tensor, tasks: Tensor | None = None, present: Tensor | None = None
    ) -> None:
        """Merge the rows that are `present`. It and `tasks` have the leading axes of `values`."""
        mean, variance = (x.view(len(self.count), -1) for x in (self.mean, self.variance))
        batch = values.reshape(-1, mean.shape[1]).to(mean.dtype)
        member = _membership(tasks, len(self.count), len(batch), batch)
        if present is not None:
            batch, member = batch.where(present.reshape(-1, 1), 0.0), member * present.flatten()
        counts = ranks.total(member.sum(1)) * (self.count.sum() < self._freeze_after)
        averaging = member / counts.clamp(min=1)[:, None]
        batch_mean = ranks.total(averaging @ batch)
        batch_variance = ranks.total(averaging @ (batch - member.T @ batch_mean).square())
        share = (counts / (self.count + counts)).clamp(min=self._ema_rate)
        merged = merge_moments(mean, variance, batch_mean, batch_variance, share[:, None])
        for old, new in zip((mean, variance), merged, strict=True):
            old.copy_(torch.where(counts[:, None] > 0, new, old))
        self.count.add_(counts)

    def reach(self, other: "RunningMoments") -> None:
        """Widen until the values that `other` has seen lie within about three deviations."""
        variance = (other.variance + (other.mean - self.mean).square()) / 9
        is_learning = self.count.sum() < self._freeze_after
        self.variance.copy_(self.variance.maximum(variance * is_learning))


class BoxNormalizer(nn.Module):
    """Centres, scales and clips one part of the observation by its running moments."""

    clip: Tensor

    def __init__(self, shape: Sequence[int], options: NormalizerOptions, tasks: int = 1) -> None:
        super().__init__()
        self.moments = RunningMoments(shape, tasks, options.ema_rate, options.freeze_after)
        self._center = options.center
        self.register_buffer("clip", torch.tensor(options.clip or torch.inf), persistent=False)

    def forward(self, values: Tensor, tasks: Tensor | None = None) -> Tensor:
        if self._center:
            values = values - self._mean(tasks)
        return (values / self._deviation(tasks)).clamp(-self.clip, self.clip)

    def inverse(self, normalized: Tensor, tasks: Tensor | None = None) -> Tensor:
        """Undoes `forward` for values that it did not clip."""
        values = normalized * self._deviation(tasks)
        return values + self._mean(tasks) if self._center else values

    def update(self, values: Tensor, obs: Mapping[str, Tensor], present: Tensor | None) -> None:
        """Count the part's `values` in those of the observations `obs` that are `present`."""
        self.moments.update(values, obs.get(TASK), present)

    def _mean(self, tasks: Tensor | None) -> Tensor:
        return self._of_task(self.moments.mean.float(), tasks)

    def _deviation(self, tasks: Tensor | None) -> Tensor:
        return self._of_task((self.moments.variance.float() + VARIANCE_FLOOR).sqrt(), tasks)

    def _of_task(self, table: Tensor, tasks: Tensor | None) -> Tensor:
        return of_task(table, tasks)


class ItemNormalizer(BoxNormalizer):
    """Has one set of moments for all rows and frames of a set's part, and counts only its items."""

    steps: Tensor

    def __init__(self, part: Part, options: NormalizerOptions, tasks: int = 1) -> None:
        assert part.items
        super().__init__(
            part.item().shape, options.model_copy(update={"freeze_after": None}), tasks
        )
        self._mask, self._freeze_after = part.items.mask, options.freeze_after or torch.inf
        self._for_items = ..., *[None] * (1 + bool(part.stack))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def update(self, values: Tensor, obs: Mapping[str, Tensor], present: Tensor | None) -> None:
        held = obs[self._mask] > 0
        if present is None:
            present = held.new_ones(held.shape[: 1 - len(self._for_items)])
        held = held & present[self._for_items] & (self.steps < self._freeze_after)
        tasks = obs[TASK][self._for_items].expand_as(held) if TASK in obs else None
        self.moments.update(values, tasks, held)
        self.steps.add_(ranks.total(present.sum()))

    def _of_task(self, table: Tensor, tasks: Tensor | None) -> Tensor:
        return of_task(table, None if tasks is None else tasks[self._for_items])


class ObservationNormalizer(nn.Module):
    """Normalises Box parts, unless it has no options. Images and bits become floats up to 1.

    The padding of a set becomes 0, whatever it held.
    """

    def __init__(self, observations: Observations, options: NormalizerOptions | None) -> None:
        super().__init__()
        self._brightest = {
            key: part.brightest
            for key, part in observations.parts.items()
            if part.kind in ("image", "binary", "links")
        }
        self._masks = {key: x.items.mask for key, x in observations.parts.items() if x.items}
        tasks = observations.tasks()
        self._by_key = {
            key: ItemNormalizer(part, options, tasks)
            if part.items
            else BoxNormalizer(part.shape, options, tasks)
            for key, part in observations.parts.items()
            if options and options.covers(part)
        }
        self.parts = nn.ModuleList(self._by_key.values())  # a ModuleDict refuses keys with dots

    def forward(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        parts, tasks = self._by_key, obs.get(TASK)
        scaled = self._scaled(obs)
        seen = {key: parts[key](x, tasks) if key in parts else x for key, x in scaled.items()}
        for key in (key for key in self._masks if key in obs):
            held = obs[self._masks[key]] > 0
            held = held[..., *[None] * (seen[key].ndim - held.ndim)]
            seen[key] = held.float() if key == self._masks[key] else torch.where(held, seen[key], 0)
        return seen

    def inverse(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From normalised observations back to raw ones, for values that were not clipped."""
        parts, tops, tasks = self._by_key, self._brightest, obs.get(TASK)
        scaled = {k: parts[k].inverse(x, tasks) if k in parts else x for k, x in obs.items()}
        return {key: x * tops[key] if key in tops else x for key, x in scaled.items()}

    def update(self, obs: Mapping[str, Tensor], present: Tensor | None = None) -> None:
        """Count raw observations, or only those in the rows that are `present`."""
        for key, part in self._by_key.items():
            part.update(self._scaled({key: obs[key]})[key], obs, present)

    def cover(self, key: str, other: str) -> None:
        """Make the scale of one part fit the values of another too."""
        if key in self._by_key:
            self._by_key[key].moments.reach(self._by_key[other].moments)

    def _scaled(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tops = self._brightest
        return {key: x.float() / tops[key] if key in tops else x for key, x in obs.items()}


class ReturnScale(nn.Module):
    """What is known about the size of each task's returns. It belongs with the critic's weights."""

    peak: Tensor
    divisor: Tensor
    unit: Tensor  # what a value of 1 is worth in the env's units

    def __init__(self, tasks: int = 1) -> None:
        super().__init__()
        self.moments = RunningMoments([], tasks)
        self.register_buffer("peak", torch.zeros(tasks))
        self.register_buffer("divisor", torch.ones(tasks))
        self.register_buffer("unit", torch.ones(tasks))


class RewardNormalizer(nn.Module):
    """Divides rewards by the deviation of the envs' running discounted returns.

    With a `largest_value`, it divides by enough to keep every return seen so far within that.
    """

    returns: Tensor
    unbroken_returns: Tensor  # carried through time limits, as values are
    clip: Tensor

    def __init__(
        self,
        scale: ReturnScale,
        envs: int,
        gamma: float,
        clip: float | None = None,
        largest_value: float | None = None,
    ) -> None:
        super().__init__()
        self.scale, self._gamma, self._largest_value = scale, gamma, largest_value
        self.register_buffer("returns", torch.zeros(envs))
        self.register_buffer("unbroken_returns", torch.zeros(envs))
        self.register_buffer("clip", torch.tensor(clip or torch.inf), persistent=False)

    def update(self, rollout: Rollout, rewards: Tensor) -> None:
        """Count a round's present rows. `rewards` are the rollout's rewards, or its costs."""
        tasks, scale, present = rollout.obs.get(TASK), self.scale, rollout.present
        starts = rollout.episode_start if present is None else rollout.episode_start & present
        returns = running_returns(rewards, starts, self.returns, self._gamma, present)
        self.returns.copy_(returns[-1])
        scale.moments.update(returns, tasks, present)
        # Returns that hardly vary would blow rewards up, and the clip would then flatten them.
        floor = scale.moments.mean.abs() / 10
        if self._largest_value:
            self._update_peak(rollout, rewards, tasks)
            floor = floor.maximum(scale.peak / self._largest_value)
        scale.divisor.copy_((scale.moments.variance + VARIANCE_FLOOR).sqrt().maximum(floor))

    def forward(self, rewards: Tensor, tasks: Tensor | None = None) -> Tensor:
        return (rewards / of_task(self.scale.divisor, tasks)).clamp(-self.clip, self.clip)

    def _update_peak(self, rollout: Rollout, rewards: Tensor, tasks: Tensor | None) -> None:
        present = rollout.present
        ended = rollout.terminated if present is None else rollout.terminated & present
        restarts, peak = torch.cat([torch.zeros_like(ended[:1]), ended[:-1]]), self.scale.peak
        returns = running_returns(rewards, restarts, self.unbroken_returns, self._gamma, present)
        self.unbroken_returns.copy_(returns[-1] * ~ended[-1])
        returns = returns if present is None else returns * present
        member = _membership(tasks, len(peak), returns.numel(), returns)
        peak.copy_(peak.maximum(ranks.largest((member * returns.abs().flatten()).amax(1))))


def _membership(tasks: Tensor | None, count: int, rows: int, like: Tensor) -> Tensor:
    """`[count, rows]`: 1 where the row is of the task."""
    if tasks is None:
        return like.new_ones(1, rows)
    return (torch.arange(count, device=like.device)[:, None] == tasks.flatten()).to(like.dtype)
