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
    ReturnScale,
    RewardNormalizer,
    RunningMoments,
)
from rltrain.spaces.observations import TASK
from tests.helpers import mixed


def update(normalizer, steps):
    normalizer.update(steps, steps.reward)


def summary(moments):
    return [moments.count.item(), moments.mean.item(), moments.variance.item()]


def rollout(rewards, starts):
    return SimpleNamespace(
        present=None, obs={}, reward=torch.tensor(rewards), episode_start=torch.tensor(starts)
    )


@given(st.sets(st.integers(1, 7)))
def test_four_zeros_and_four_tens_have_variance_25_however_they_are_split(cuts):
    moments = RunningMoments([])
    for batch in torch.tensor([0.0] * 4 + [10.0] * 4).tensor_split(sorted(cuts)):
        moments.update(batch)
    assert summary(moments) == pytest.approx([8, 5, 25])


@given(st.integers(0, 999), st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_merged_moments_are_numpys(seed, sizes):
    values = np.random.default_rng(seed).normal(1e4, 0.1, (sum(sizes), 2, 3))
    moments = RunningMoments([3])
    for batch in torch.tensor(values).split(sizes):
        moments.update(batch)
    np.testing.assert_allclose(moments.mean[0], values.mean((0, 1)))
    np.testing.assert_allclose(moments.variance[0], values.var((0, 1)), rtol=1e-6)


def test_a_moving_average_weighs_the_newest_batch_by_its_rate():
    moments = RunningMoments([], ema_rate=0.25)
    moments.update(torch.zeros(1000))
    moments.update(torch.tensor([8.0]))
    assert summary(moments)[1:] == pytest.approx([2, np.var([0, 0, 0, 8])])


def test_frozen_moments_stand_still():
    moments = RunningMoments([], freeze_after=4)
    for batch in ([0.0, 0.0], [2.0, 2.0], [50.0, 90.0]):
        moments.update(torch.tensor(batch))
    assert summary(moments) == [4, 1, 1]


@pytest.mark.parametrize(("center", "expected"), [(True, [-1, 1, 3]), (False, [0, 2, 3])])
def test_it_centres_clips_and_inverts_without_changing(center, expected):
    options = NormalizerOptions(
        center=center, images=False, clip=3.0, ema_rate=0.0, freeze_after=None
    )
    normalizer, values = BoxNormalizer([], options), torch.tensor([0.0, 10.0, 500.0])
    normalizer.moments.update(values[:2])
    assert normalizer(values).tolist() == pytest.approx(expected)
    assert_close(normalizer.inverse(normalizer(values[:2])), values[:2])
    assert normalizer.moments.count == 2


def test_rewards_are_divided_by_the_deviation_of_every_envs_running_return():
    normalizer = RewardNormalizer(ReturnScale(), envs=2, gamma=0.9, clip=None)
    update(normalizer, rollout([[1.0, 0.0]], [[True, True]]))
    update(normalizer, rollout([[1.0, 4.0], [1.0, 0.0]], [[False, False], [True, False]]))
    deviation = np.std([1, 1.9, 1, 0, 4, 3.6])
    assert normalizer(torch.tensor(2.0)).item() == pytest.approx(2 / deviation)


@pytest.mark.parametrize("reward", [0.0, 1.0, -1e6])
@pytest.mark.parametrize("one_step_episodes", [True, False])
def test_constant_rewards_stay_bounded_even_without_a_clip(reward, one_step_episodes):
    normalizer = RewardNormalizer(ReturnScale(), envs=1, gamma=0.9, clip=None)
    update(normalizer, rollout([[reward]] * 50, [[one_step_episodes]] * 50))
    assert normalizer(torch.tensor(reward)).abs() <= 10.001


@given(st.integers(0, 999))
def test_each_task_has_its_own_moments(seed):
    random = np.random.default_rng(seed)
    tasks = random.integers(2, size=30)
    values = random.normal(size=(30, 2)) * 1000.0 ** tasks[:, None]
    moments = RunningMoments([2], tasks=3)
    for rows in np.array_split(np.arange(30), 11):
        moments.update(torch.tensor(values[rows]), torch.tensor(tasks[rows]))
    for task in (0, 1):
        np.testing.assert_allclose(moments.mean[task], values[tasks == task].mean(0))
        np.testing.assert_allclose(moments.variance[task], values[tasks == task].var(0))
    assert moments.variance[2].tolist() == [1, 1]


def test_two_envs_on_one_task_both_count_and_other_tasks_do_not():
    normalizer = RewardNormalizer(ReturnScale(tasks=2), envs=3, gamma=0.9)
    steps = rollout([[1.0, 500.0, 3.0], [1.0, -500.0, 0.0]], [[True] * 3, [False] * 3])
    steps.obs[TASK] = torch.tensor([[0, 1, 0]] * 2)
    update(normalizer, steps)
    assert normalizer.scale.divisor.tolist() == pytest.approx([np.std([1, 1.9, 3, 2.7]), 275])


@pytest.mark.parametrize(("terminated", "largest_return"), [(False, 10), (True, 1)])
def test_the_largest_return_fits_and_counts_on_through_time_limits(terminated, largest_return):
    normalizer = RewardNormalizer(ReturnScale(), envs=1, gamma=0.9, clip=None, largest_value=2.0)
    steps = rollout([[-1.0]] * 50, [[True]] * 50)
    steps.terminated = torch.full((50, 1), terminated)
    for _ in range(3):
        update(normalizer, steps)
    assert normalizer.scale.divisor.item() == pytest.approx(largest_return / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("words", "normalized"),
    [
        (mixed("image", "discrete"), 1),
        (mixed("screen", "discrete"), 0),
        ([*mixed("image", "discrete"), "network.encoders.image=torch.nn.Flatten"], 0),
    ],
    ids=["a grid", "a screen", "a grid for the user's encoder"],
)
def test_auto_normalises_only_a_small_grid(build, words, normalized):
    model = build(*words, "algo.obs_normalizer.images=auto").trainer.algorithm.model
    assert len(model.actor.normalizer.parts) == normalized
