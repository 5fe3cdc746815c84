"""Normalisers of observations and rewards. Only `update` changes them, never a forward pass."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rltrain.data.rollout import Rollout
from rltrain.envs.spaces import Observations
from rltrain.maths.moments import merge_moments
from rltrain.maths.returns import running_returns
from rltrain.options import Count, Options, Positive, Share

_VARIANCE_FLOOR = 1e-8


class NormalizerOptions(Options):
    center: bool
    clip: Positive | None
    ema_rate: Share
    freeze_after: Count | None


class RunningMoments(nn.Module):
    """The mean and variance of all that it has seen, merged exactly.

    With an `ema_rate`, each batch weighs at least that much: an exponential moving average.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(
        self, shape: Sequence[int], ema_rate: float = 0.0, freeze_after: int | None = None
    ) -> None:
        super().__init__()
        self._ema_rate = ema_rate
        self._freeze_after = freeze_after or torch.inf
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, values: Tensor) -> None:
        """`values` may have any leading dimensions."""
        batch = values.reshape(-1, *self.mean.shape).to(self.mean.dtype)
        live = self.count < self._freeze_after
        share = (len(batch) / (self.count + len(batch))).clamp(min=self._ema_rate) * live
        mean, variance = merge_moments(
            self.mean, self.variance, batch.mean(0), batch.var(0, correction=0), share
        )
        self.mean.copy_(mean)
        self.variance.copy_(variance)
        self.count.add_(live * len(batch))


class BoxNormalizer(nn.Module):
    clip: Tensor

    def __init__(self, shape: Sequence[int], options: NormalizerOptions) -> None:
        super().__init__()
        self.moments = RunningMoments(shape, options.ema_rate, options.freeze_after)
        self._center = options.center
        self.register_buffer("clip", torch.tensor(options.clip or torch.inf), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        if self._center:
            values = values - self.moments.mean.float()
        return (values / self._deviation()).clamp(-self.clip, self.clip)

    def inverse(self, normalized: Tensor) -> Tensor:
        """Undoes `forward` for values that it did not clip."""
        values = normalized * self._deviation()
        return values + self.moments.mean.float() if self._center else values

    def _deviation(self) -> Tensor:
        return (self.moments.variance.float() + _VARIANCE_FLOOR).sqrt()


class ObservationNormalizer(nn.Module):
    """Normalises the Box parts of an observation; without options, nothing."""

    def __init__(self, observations: Observations, options: NormalizerOptions | None) -> None:
        super().__init__()
        parts = observations.parts.items()
        self._by_key = {
            key: BoxNormalizer(part.shape, options)
            for key, part in parts
            if options and part.kind == "box"
        }
        self.parts = nn.ModuleList(self._by_key.values())  # a ModuleDict refuses keys with dots

    def forward(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {**obs, **{key: part(obs[key]) for key, part in self._by_key.items()}}

    def inverse(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {**obs, **{key: part.inverse(obs[key]) for key, part in self._by_key.items()}}

    def update(self, obs: Mapping[str, Tensor]) -> None:
        for key, part in self._by_key.items():
            part.moments.update(obs[key])


class RewardNormalizer(nn.Module):
    """Divides rewards by the deviation of the envs' running discounted returns."""

    returns: Tensor

    def __init__(self, envs: int, gamma: float, clip: float | None) -> None:
        super().__init__()
        self._gamma = gamma
        self._clip = clip or torch.inf
        self.moments = RunningMoments([])
        self.register_buffer("returns", torch.zeros(envs))

    def update(self, rollout: Rollout) -> None:
        returns = running_returns(rollout.reward, rollout.episode_start, self.returns, self._gamma)
        self.moments.update(returns)
        self.returns.copy_(returns[-1])

    def divisor(self) -> Tensor:
        # Returns that hardly vary would blow rewards up, and the clip would then flatten them.
        floor = self.moments.mean.abs() / 10
        return (self.moments.variance + _VARIANCE_FLOOR).sqrt().maximum(floor).float()

    def forward(self, rewards: Tensor) -> Tensor:
        return (rewards / self.divisor()).clamp(-self._clip, self._clip)
