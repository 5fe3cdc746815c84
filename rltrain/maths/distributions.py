"""Action distributions that take their noise as an argument, so that they can be compiled.

Samples are `[B]` indices or `[B, size]` vectors; log-probabilities and entropies are `[B]`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import softplus

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def pick(table: Tensor, columns: Tensor) -> Tensor:
    """One entry of each row. Gather's gradient would be a scatter, which a GPU does not repeat."""
    choices = torch.arange(table.shape[-1], device=columns.device)
    return torch.where(choices == columns.unsqueeze(-1), table, 0.0).sum(-1)


class Distribution(Protocol):
    """What a head gives for a batch of observations."""

    def sample(self, noise: Tensor) -> Tensor:
        """The sample for `noise`, which is `[B, size]`. Zero noise gives the mode."""

    def log_prob(self, sample: Tensor) -> Tensor:
        """The log-probability, or log-density, of each row's sample."""

    def entropy(self, noise: Tensor) -> Tensor:
        """Exact where there is a formula, and otherwise estimated from `noise`."""


@dataclass(frozen=True)
class Categorical:
    """One choice among several. It takes Gumbel noise."""

    log_probs: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        return (self.log_probs + noise).argmax(-1)

    def log_prob(self, sample: Tensor) -> Tensor:
        return pick(self.log_probs, sample)

    def entropy(self, noise: Tensor) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


@dataclass(frozen=True)
class MultiCategorical:
    """Independent choices. The `log_probs` of `each` are `[B, choices, values]`."""

    each: Categorical

    def sample(self, noise: Tensor) -> Tensor:
        return self.each.sample(noise.unflatten(1, self.each.log_probs.shape[1:]))

    def log_prob(self, sample: Tensor) -> Tensor:
        return self.each.log_prob(sample).sum(-1)

    def entropy(self, noise: Tensor) -> Tensor:
        return self.each.entropy(noise).sum(-1)


@dataclass(frozen=True)
class Gaussian:
    """Independent normal numbers. It takes standard normal noise."""

    mean: Tensor
    log_std: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def log_prob(self, sample: Tensor) -> Tensor:
        distance = (sample - self.mean) * (-self.log_std).exp()
        return (-0.5 * distance.square() - self.log_std - _LOG_ROOT_TWO_PI).sum(-1)

    def entropy(self, noise: Tensor) -> Tensor:
        return (self.log_std + (0.5 + _LOG_ROOT_TWO_PI)).expand_as(self.mean).sum(-1)


@dataclass(frozen=True)
class SquashedGaussian:
    """The distribution of `tanh(u)` for a Gaussian `u`.

    Its samples are `u` itself, because tanh saturates and could not be undone.
    """

    base: Gaussian

    def sample(self, noise: Tensor) -> Tensor:
        return self.base.sample(noise)

    def log_prob(self, sample: Tensor) -> Tensor:
        return self.base.log_prob(sample) - _log_tanh_slope(sample)

    def entropy(self, noise: Tensor) -> Tensor:
        return self.base.entropy(noise) + _log_tanh_slope(self.base.sample(noise))


@dataclass(frozen=True)
class SideBySide:
    """Independent distributions, whose samples and noise lie side by side in float32 vectors."""

    parts: Sequence[Distribution]
    sample_sizes: Sequence[int]
    noise_sizes: Sequence[int]

    def sample(self, noise: Tensor) -> Tensor:
        own = zip(self.parts, noise.split(list(self.noise_sizes), 1), strict=True)
        return torch.column_stack([part.sample(its).to(noise.dtype) for part, its in own])

    def log_prob(self, sample: Tensor) -> Tensor:
        own = zip(self.parts, sample.split(list(self.sample_sizes), 1), strict=True)
        return torch.stack([part.log_prob(_as_taken_by(part, its)) for part, its in own]).sum(0)

    def entropy(self, noise: Tensor) -> Tensor:
        own = zip(self.parts, noise.split(list(self.noise_sizes), 1), strict=True)
        return torch.stack([part.entropy(its) for part, its in own]).sum(0)


def _as_taken_by(part: Distribution, columns: Tensor) -> Tensor:
    """A single choice has no axis of its own. Choices may stay floats, since `pick` compares."""
    return columns[:, 0] if isinstance(part, Categorical) else columns


class _PointMass:
    """A policy that does not choose at random: its noise is exploration from outside."""

    def log_prob(self, sample: Tensor) -> Tensor:
        return torch.zeros(sample.shape[0], device=sample.device)

    def entropy(self, noise: Tensor) -> Tensor:
        return torch.zeros(len(noise), device=noise.device)


@dataclass(frozen=True)
class Deterministic(_PointMass):
    """One action in [-1, 1]. Its noise is added to it, and the sum is clipped to that range."""

    action: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        return (self.action + noise).clamp(-1, 1)


@dataclass(frozen=True)
class Greedy(_PointMass):
    """Takes the allowed action of the highest value.

    A row of positive noise explores: it takes the allowed action of the highest noise instead.
    """

    values: Tensor
    allowed: Tensor | None = None
    outputs: Tensor | None = None  # `[B, actions, any]`, where a value sums up several numbers

    def sample(self, noise: Tensor) -> Tensor:
        scores = torch.where(noise > 0, noise, self.values)
        if self.allowed is not None:
            scores = torch.where(self.allowed, scores, -torch.inf)
        return scores.argmax(-1)

    def outputs_of(self, actions: Tensor) -> Tensor:
        """The `outputs` for one action of each row, or without any its value, as `[B, 1]`."""
        if self.outputs is None:
            return pick(self.values, actions)[:, None]
        return pick(self.outputs.mT, actions[:, None])


def _log_tanh_slope(u: Tensor) -> Tensor:
    """The sum of log(1 - tanh(u)^2), in a form that stays finite for large u."""
    return (2 * (math.log(2) - u - softplus(-2 * u))).sum(-1)


def parameters_of(distribution: Distribution) -> Tensor:
    """`[B, any]`: all that `kl_divergence` needs of it. Raises `TypeError` for other kinds."""
    match distribution:
        case Gaussian(mean, log_std):
            return torch.cat([mean, log_std.expand_as(mean)], 1)
        case Categorical(log_probs):
            return log_probs.flatten(1)
        case SquashedGaussian(inner) | MultiCategorical(inner):
            return parameters_of(inner)
        case SideBySide(parts):
            return torch.cat([parameters_of(part) for part in parts], 1)
    raise TypeError(type(distribution).__name__)


def kl_divergence(old: Tensor, new: Distribution) -> Tensor:
    """KL(old || new) for each row. `old` is `parameters_of` a distribution of the same form."""
    match new:
        case Gaussian(mean, log_std):
            old_mean, old_log_std = old.chunk(2, 1)
            shift, narrowing = (mean - old_mean) * (-log_std).exp(), old_log_std - log_std
            return (((2 * narrowing).expm1() + shift.square()) / 2 - narrowing).sum(1)
        case Categorical(log_probs):
            return (old.exp() * (old - log_probs.flatten(1))).sum(1)
        case SquashedGaussian(inner) | MultiCategorical(inner):
            return kl_divergence(old, inner)
        case SideBySide(parts):
            own = old.split([parameters_of(part).shape[1] for part in parts], 1)
            return torch.stack(list(map(kl_divergence, own, parts))).sum(0)
    raise TypeError(type(new).__name__)
