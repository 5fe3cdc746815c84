"""Choosing among an ensemble's values, and projecting distributions of values."""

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
