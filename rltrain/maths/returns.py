"""Returns and advantages. Every tensor is time-major: `[T, N]`."""

import torch
from torch import Tensor


def accumulate(terms: Tensor, decays: Tensor) -> Tensor:
    """Solve `x[t] = terms[t] + decays[t] * x[t - 1]`, from `x[-1] = 0`.

    Each pass doubles the span of steps that an entry covers, so it takes log2(T) of them.
    """
    if terms.shape != decays.shape:
        raise ValueError(f"terms {terms.shape} and decays {decays.shape} differ in shape")
    span = 1
    while span < len(terms):
        terms = torch.cat([terms[:span], terms[span:] + decays[span:] * terms[:-span]])
        decays = torch.cat([decays[:span], decays[span:] * decays[:-span]])
        span *= 2
    return terms


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """GAE (Schulman et al., 2016). `next_values[t]` is of the observation that step t led to.

    delta[t] = rewards[t] + gamma * next_values[t] * (not terminated[t]) - values[t]
    A[t] = delta[t] + gamma * gae_lambda * A[t + 1] * (not terminated[t] and not truncated[t])
    """
    if len({x.shape for x in (rewards, values, next_values, terminated, truncated)}) > 1:
        raise ValueError("rewards, values and flags should all have one shape")
    deltas = rewards + gamma * torch.where(terminated, 0.0, next_values) - values
    decays = (~(terminated | truncated)).to(deltas.dtype) * (gamma * gae_lambda)
    return accumulate(deltas.flip(0), decays.flip(0)).flip(0)


def running_returns(
    rewards: Tensor,
    episode_start: Tensor,
    before: Tensor,
    gamma: float,
    present: Tensor | None = None,
) -> Tensor:
    """`G[t] = rewards[t] + gamma * G[t - 1] * (not episode_start[t])`, from `G[-1] = before`.

    A step that is not `present` adds no reward and no discount.
    """
    continues = (~episode_start).to(rewards.dtype)
    decays = continues * gamma
    if present is not None:
        rewards, decays = rewards.where(present, 0.0), decays.where(present, continues)
    return accumulate(torch.cat([rewards[:1] + decays[:1] * before, rewards[1:]]), decays)
