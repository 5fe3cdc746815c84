import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltrain.maths.returns import generalized_advantages, running_returns


def lambda_return(rewards, next_values, terminated, truncated, gamma, weight):
    """The definition: a geometric mix of the n-step returns, up to the episode's or data's end."""
    ends = np.flatnonzero(terminated | truncated)
    horizon = ends[0] + 1 if len(ends) else len(rewards)
    total = 0.0
    for n in range(1, horizon + 1):
        n_step = sum(gamma**k * rewards[k] for k in range(n))
        n_step += 0.0 if terminated[n - 1] else gamma**n * next_values[n - 1]
        total += weight ** (n - 1) * (1 if n == horizon else 1 - weight) * n_step
    return total


@given(st.integers(0, 999), st.integers(1, 20), st.floats(0, 1), st.floats(0, 1))
def test_advantages_are_lambda_returns_minus_values(seed, steps, gamma, weight):
    random = np.random.default_rng(seed)
    rewards, values, next_values = random.normal(size=(3, steps, 2))
    terminated, truncated = random.random((2, steps, 2)) < 0.2
    for t in range(steps - 1):  # inside an episode, a step leads to the next step's observation
        next_values[t] = np.where(terminated[t] | truncated[t], next_values[t], values[t + 1])

    tensors = map(torch.tensor, (rewards, values, next_values, terminated, truncated))
    advantages = generalized_advantages(*tensors, gamma=gamma, gae_lambda=weight)

    for t, env in np.ndindex(steps, 2):
        future = (x[t:, env] for x in (rewards, next_values, terminated, truncated))
        expected = lambda_return(*future, gamma, weight) - values[t, env]
        assert advantages[t, env].item() == pytest.approx(expected, abs=1e-9)


def test_advantages_refuse_shapes_that_would_broadcast():
    flat, flags = torch.zeros(3, 2), torch.zeros(3, 2, dtype=torch.bool)
    with pytest.raises(ValueError, match="one shape"):
        generalized_advantages(flat, flat[:, :1], flat, flags, flags, gamma=1, gae_lambda=1)


def test_running_returns_restart_with_the_episode():
    starts = torch.tensor([[True, False], [False, False], [True, False]])
    returns = running_returns(torch.ones(3, 2), starts, torch.tensor([7.0, 10.0]), 0.9)
    assert returns[:, 0].tolist() == pytest.approx([1, 1.9, 1])
    assert returns[:, 1].tolist() == pytest.approx([10, 10, 10])
