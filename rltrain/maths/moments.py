"""Means and variances."""

import torch
from torch import Tensor


def merge_moments(
    mean: Tensor, variance: Tensor, other_mean: Tensor, other_variance: Tensor, share: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance of a mixture in which the other population has weight `share`."""
    gap = other_mean - mean
    mixed = (1 - share) * variance + share * other_variance
    return mean + share * gap, mixed + share * (1 - share) * gap.square()


def standardize(values: Tensor, weights: Tensor) -> Tensor:
    """Zero mean and unit deviation under `weights`, which sum to 1.

    A single sample has no spread to divide by, and is returned as it is.
    """
    centred = values - (weights * values).sum()
    deviation = (weights * centred.square()).sum().sqrt()
    return torch.where((weights > 0).sum() > 1, centred / (deviation + 1e-8), values)


def explained_variance(predictions: Tensor, targets: Tensor) -> Tensor:
    """1 for perfect predictions, 0 for a constant guess, and 0 where the targets do not vary."""
    spread = targets.var(correction=0)
    return torch.where(spread > 0, 1 - (targets - predictions).var(correction=0) / spread, 0.0)
