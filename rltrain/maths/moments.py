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


def weighted_moments(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean and mean square of each column, `[2, columns]`. Zero weights give zeros.

    Unlike variances, these can be averaged over batches. They need float64 to keep a small spread.
    """
    values = values.to(torch.float32 if values.device.type == "mps" else torch.float64)
    weights = weights.to(values.dtype)[:, None]
    total = weights.sum().clamp(min=1e-30)
    return (torch.stack([values, values.square()]) * weights / total).sum(1)


def standardize(
    values: Tensor, moments: Tensor, samples: Tensor, floor: Tensor | float = 0.0
) -> Tensor:
    """Zero mean and unit deviation, or less than that if the deviation is below `floor`.

    One sample has no spread, and is returned as it is.
    """
    mean, mean_square = moments.unbind()
    deviation = (mean_square - mean.square()).clamp(min=0).sqrt().to(values.dtype).clamp(min=floor)
    return torch.where(samples > 1, (values - mean.to(values.dtype)) / (deviation + 1e-8), values)


def explained_variance(predictions: Tensor, targets: Tensor) -> Tensor:
    """1 for perfect predictions, 0 for a constant guess, and 0 where the targets do not vary."""
    spread = targets.var(correction=0)
    return torch.where(spread > 0, 1 - (targets - predictions).var(correction=0) / spread, 0.0)
