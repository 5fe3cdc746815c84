import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rltrain.networks.heads import Bounds
from rltrain.spaces.actions import describe_actions


def env_actions(space, unit):
    actions = describe_actions(space)
    return actions.for_envs(Bounds(actions)(torch.tensor(unit)).numpy())


@given(
    st.floats(-100, 100),
    st.floats(1, 100),
    st.sampled_from([(), (1,), (2, 3)]),
    st.sampled_from([np.float16, np.float32, np.float64, np.int32]),
    st.floats(-1e6, 1e6),
)
def test_actions_are_inside_any_box(low, width, shape, dtype, unit):
    space = spaces.Box(dtype(low), dtype(low + width), shape, dtype)
    (action,) = env_actions(space, [[unit] * space.low.size])
    assert (action.shape, action.dtype) == (shape, dtype)
    assert space.contains(action)


def test_each_bounded_range_is_stretched_and_the_others_only_moved():
    largest = np.finfo(np.float32).max
    low, high = np.float32([0, -10, 0, -np.inf, -largest]), np.float32([3, 30, np.inf, 2, largest])
    actions = env_actions(spaces.Box(low, high), [[-1.0] * 5, [0.5] * 5, [7.0] * 5])
    expected = [[0, -10, 0, 0, -1], [2.25, 20, 1.5, 1.5, 0.5], [3, 30, 8, 2, 7]]
    np.testing.assert_array_equal(actions, expected)


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_samples_follow_the_distribution(build, env):
    head = build(f"env={env}", "algo.initial_log_std=-1").trainer.algorithm.model.actor.head
    noise = torch.from_numpy(head.draw_noise(np.random.default_rng(0), [20_000]))
    with torch.no_grad():
        distribution = head(torch.full((20_000, 16), 40.0))
        samples = distribution.sample(noise).numpy().ravel()
    if env == "Acrobot-v1":
        expected = distribution.log_probs[0].double().softmax(-1).numpy() * 20_000
        assert np.ptp(expected) > 1_000
        assert stats.chisquare(np.bincount(samples), expected).pvalue > 0.001
    else:
        normal = stats.norm(distribution.mean[0, 0].item(), np.exp(-1))
        assert stats.kstest(samples, normal.cdf).pvalue > 0.001
