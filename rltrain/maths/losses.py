"""Losses as pure functions. Each gives a loss for every row, and the caller takes the mean."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """The mean of `values`, whose last axis has `weights`. Only their proportions matter.

    With None, all rows count alike. If all weights are 0, so is the mean.
    """
    if weights is None:
        return values.mean()
    return (weights * values).mean() / weights.mean().clamp(min=1e-30)


def squared_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """`(predictions - targets)^2`, element by element."""
    return (predictions - targets).square()


def huber_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """`d^2 / 2` for a distance `d` up to 1, and `d - 1/2` beyond it, element by element."""
    return huber_loss(predictions, targets.expand_as(predictions), reduction="none")


def cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    """`-sum(probabilities * log(softmax(logits)))`, over the last axis."""
    return -(probabilities * logits.log_softmax(-1)).sum(-1)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """PPO's policy loss: `-min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A)`.

    `ratio` is an action's probability now, over its probability when it was taken.
    """
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def clipped_value_error(values: Tensor, old: Tensor, targets: Tensor, clip: Tensor) -> Tensor:
    """The squared error, which has no gradient once a value is `clip` nearer its target than `old`.

    `max((values - targets)^2, (old + clamp(values - old, -clip, clip) - targets)^2)`
    """
    held = old + (values - old).clamp(-clip, clip)
    return torch.maximum(squared_error(values, targets), squared_error(held, targets))


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """`ratio - 1 - log(ratio)`. Its mean over the old policy's actions is KL(old || new)."""
    return log_ratio.exp() - 1 - log_ratio


def soft_policy_loss(log_probs: Tensor, values: Tensor, temperature: Tensor | float) -> Tensor:
    """SAC's actor loss for actions that the policy has just drawn: `temperature * log_prob - Q`."""
    return temperature * log_probs - values


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """`errors^2`, weighted by `expectile` where they are positive and by the rest elsewhere.

    For `errors = values - guess`, the best guess rises from their mean to their largest as
    `expectile` goes from 0.5 to 1.
    """
    return (expectile - (errors < 0).float()).abs() * errors.square()


ERRORS = {"squared": squared_error, "huber": huber_error}  # by their names in the config
