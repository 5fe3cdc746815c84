"""Choosing among an ensemble's values, and distributions of values as atoms or quantiles."""

from typing import Literal

import torch
from torch import Tensor

Reduction = Literal["min", "mean", "subset_min"]
_MASS_UNIT = 2**30


def member_weights(values: Tensor, reduction: Reduction, in_subset: Tensor) -> Tensor:
    """Weights, `[E, B]`, under which the sum of `values` over members is their reduction.

    The same weights reduce whole distributions. `in_subset` is a mask over the members.
    """
    if reduction == "mean":
        return torch.full_like(values, 1 / len(values))
    if reduction == "subset_min":
        values = torch.where(in_subset[:, None], values, torch.inf)
    members = torch.arange(len(values), device=values.device)
    return (members[:, None] == values.argmin(0)).to(values.dtype)


def random_subset(draws: Tensor, size: int) -> Tensor:
    """A mask of the `size` members whose random `draws` are lowest."""
    return (draws[:, None] > draws).sum(1) < size


def project(probs: Tensor, atoms: Tensor, bound: Tensor | float) -> Tensor:
    """Move masses at `atoms` onto as many evenly spaced atoms in [-bound, bound].

    Each mass is split linearly between its two neighbours (Bellemare et al., 2017).
    The last dimension is the atoms'; `atoms` broadcasts over `probs`.
    """
    last = probs.shape[-1] - 1
    position = ((atoms / bound + 1) * (last / 2)).clamp(0, last).expand_as(probs)
    below = position.long().clamp(0, last - 1)
    # Whole numbers add up the same in any order, so a GPU's scatter repeats.
    mass = (probs * _MASS_UNIT).round()
    upper = (mass * (position - below)).int()
    total = torch.zeros_like(upper).scatter_add(-1, below, mass.int() - upper)
    return total.scatter_add(-1, below + 1, upper).to(probs.dtype) / _MASS_UNIT


def quantile_loss(quantiles: Tensor, values: Tensor, masses: Tensor) -> Tensor:
    """The quantile Huber loss (Dabney et al., 2018), averaged over the quantiles.

    `quantiles`, `[..., N]`, estimate the levels `(i + 1/2) / N` of the distribution that has
    `masses` at `values`, each `[..., M]`. The result is `[...]`.
    """
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device).to(quantiles.dtype) + 0.5) / count
    with torch.no_grad():
        errors = values[..., None] - quantiles[..., None, :]
        weights = masses[..., None] * torch.where(errors < 0, 1 - levels, levels)
        clipped = errors.clamp(-1, 1)
        losses = (weights * clipped * (errors - clipped / 2)).sum(-2)
        slopes = -(weights * clipped).sum(-2)
    # The gradient is written out, so that no table of all pairs is kept for a backward pass.
    return (losses + slopes * (quantiles - quantiles.detach())).mean(-1)


def without_top(values: Tensor, masses: Tensor, share: float) -> Tensor:
    """The `masses` at `values`, after the highest `share` is cut off and the rest rescaled.

    The last axis is one distribution, whose values need not be in order.
    """
    order = torch.arange(values.shape[-1], device=values.device)
    others, own = values[..., None], values[..., None, :]
    is_above = (others > own) | ((others == own) & (order[:, None] > order))
    above = torch.where(is_above, masses[..., None], 0.0).sum(-2)
    return (above + masses - share).clamp(min=0).minimum(masses) / (1 - share)
