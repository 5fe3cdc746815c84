"""TD3+BC follows its critics only as far as the data's actions differ in like states."""

import numpy as np
import pytest

from rltrain.algorithms.td3_bc import action_spread
from rltrain.datasets.loading import load_data
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations
from tests.datasets.envs import Dose, named, play
from tests.helpers import info, small


def dosed(noise, episodes=30):
    random = np.random.default_rng(0)
    return play(Dose(), lambda obs, _: 20 + 60 * obs + random.uniform(-noise, noise), episodes)


def score(cli, arrays):
    np.savez("data.npz", **arrays)
    words = named("Dose"), "data=data.npz", "steps=1500", "algo.lr=3e-3", "algo.rollout_steps=100"
    cli(*small("algo=td3_bc"), *words, "eval.every=0", "eval.final_episodes=5", "dir=run")
    return info("run")["final_evaluation"]["return_mean"]


@pytest.mark.parametrize(
    "rewards",
    [
        np.arange(300) == 9,
        pytest.param(np.random.default_rng(0).normal(size=300), marks=pytest.mark.slow),
    ],
)
def test_perfect_demonstrations_are_imitated_whatever_the_rewards(cli, rewards):
    assert score(cli, dosed(0) | {"rewards": rewards}) > -10  # an error of 1 in a dose of 50


@pytest.mark.parametrize("noise", [0, 5, 20])
def test_the_spread_is_that_of_the_noise_in_the_actions(noise):
    np.savez("data.npz", **dosed(noise))
    spaces = (
        describe_observations(Dose.observation_space, print),
        describe_actions(Dose.action_space),
    )
    spread = action_spread(load_data("data.npz", *spaces, print), *spaces)
    assert spread.item() == pytest.approx(max(0.9 * noise / 50 - 0.02, 0), rel=0.15)
