"""Action distributions that take their noise as an argument, so that they can be compiled.

Samples are `[B]` indices or `[B, size]` vectors; log-probabilities and entropies are `[B]`.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import softplus

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    def sample(self, noise: Tensor) -> Tensor:
        """The sample for `noise`, which is `[B, size]`. Zero noise gives the mode."""

    def log_prob(self, sample: Tensor) -> Tensor: ...

    def entropy(self, noise: Tensor) -> Tensor:
        """Exact where there is a formula, and otherwise estimated from `noise`."""


@dataclass(frozen=True)
class Categorical:
    """Takes Gumbel noise."""

    log_probs: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        return (self.log_probs + noise).argmax(-1)

    def log_prob(self, sample: Tensor) -> Tensor:
        # Unlike gather's, this gradient needs no scatter, which does not repeat on a GPU.
        choices = torch.arange(self.log_probs.shape[-1], device=sample.device)
        return torch.where(choices == sample.unsqueeze(-1), self.log_probs, 0.0).sum(-1)

    def entropy(self, noise: Tensor) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


@dataclass(frozen=True)
class Gaussian:
    """Diagonal. Takes standard normal noise."""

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


def _log_tanh_slope(u: Tensor) -> Tensor:
    """The sum of log(1 - tanh(u)^2), in a form that stays finite for large u."""
    return (2 * (math.log(2) - u - softplus(-2 * u))).sum(-1)
