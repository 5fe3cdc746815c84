from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rltrain.networks.normalizers import (
    BoxNormalizer,
    NormalizerOptions,
    RewardNormalizer,
    RunningMoments,
)


def rollout(rewards, starts):
    return SimpleNamespace(reward=torch.tensor(rewards), episode_start=torch.tensor(starts))


@given(st.sets(st.integers(1, 7)))
def test_four_zeros_and_four_tens_have_variance_25_however_they_are_split(cuts):
    moments = RunningMoments([])
    for batch in torch.tensor([0.0] * 4 + [10.0] * 4).tensor_split(sorted(cuts)):
        moments.update(batch)
    assert [moments.count, moments.mean, moments.variance] == pytest.approx([8, 5, 25])


@given(st.integers(0, 999), st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_merged_moments_are_numpys(seed, sizes):
    values = np.random.default_rng(seed).normal(1e4, 0.1, (sum(sizes), 2, 3))
    moments = RunningMoments([3])
    for batch in torch.tensor(values).split(sizes):
        moments.update(batch)
    np.testing.assert_allclose(moments.mean, values.mean((0, 1)))
    np.testing.assert_allclose(moments.variance, values.var((0, 1)), rtol=1e-6)


def test_a_moving_average_weighs_the_newest_batch_by_its_rate():
    moments = RunningMoments([], ema_rate=0.25)
    moments.update(torch.zeros(1000))
    moments.update(torch.tensor([8.0]))
    assert [moments.mean, moments.variance] == pytest.approx([2, np.var([0, 0, 0, 8])])


def test_frozen_moments_stand_still():
    moments = RunningMoments([], freeze_after=4)
    for batch in ([0.0, 0.0], [2.0, 2.0], [50.0, 90.0]):
        moments.update(torch.tensor(batch))
    assert [moments.count, moments.mean, moments.variance] == [4, 1, 1]


@pytest.mark.parametrize(("center", "expected"), [(True, [-1, 1, 3]), (False, [0, 2, 3])])
def test_it_centres_clips_and_inverts_without_changing(center, expected):
    options = NormalizerOptions(center=center, clip=3.0, ema_rate=0.0, freeze_after=None)
    normalizer, values = BoxNormalizer([], options), torch.tensor([0.0, 10.0, 500.0])
    normalizer.moments.update(values[:2])
    assert normalizer(values).tolist() == pytest.approx(expected)
    assert_close(normalizer.inverse(normalizer(values[:2])), values[:2])
    assert normalizer.moments.count == 2


def test_rewards_are_divided_by_the_deviation_of_every_envs_running_return():
    normalizer = RewardNormalizer(envs=2, gamma=0.9, clip=None)
    normalizer.update(rollout([[1.0, 0.0]], [[True, True]]))
    normalizer.update(rollout([[1.0, 4.0], [1.0, 0.0]], [[False, False], [True, False]]))
    deviation = np.std([1, 1.9, 1, 0, 4, 3.6])
    assert normalizer(torch.tensor(2.0)).item() == pytest.approx(2 / deviation)


@pytest.mark.parametrize("reward", [0.0, 1.0, -1e6])
@pytest.mark.parametrize("one_step_episodes", [True, False])
def test_constant_rewards_stay_bounded_even_without_a_clip(reward, one_step_episodes):
    normalizer = RewardNormalizer(envs=1, gamma=0.9, clip=None)
    normalizer.update(rollout([[reward]] * 50, [[one_step_episodes]] * 50))
    assert normalizer(torch.tensor(reward)).abs() <= 10.001
