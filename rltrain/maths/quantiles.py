"""Quantile regression, and cutting off the top of a distribution."""

import torch
from torch import Tensor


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
