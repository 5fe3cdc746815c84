"""An anchor holds an actor near where it started, and still lets it learn."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rltrain
from tests.helpers import column, small

BANDIT = f"env={__file__}:Slope"
RUN = (
    *("steps=6000", "env.num_envs=8", "algo.updates_per_step=1", "algo.batch_size=32"),
    *("algo.lr={start:0.01,end:0}", "algo.actor_wait=1200", "algo.actor_delay=1"),
    *("eval.episodes=0", "log.every=600", "device.compile=true", "env.workers=0"),
)
NO_ENTROPY = "algo.temperature=0", "algo.learn_temperature=false"
ONE = np.ones(1, np.float32)


class Slope(gym.Env):
    """One step, whose reward is `offset + scale * action`."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, scale=1.0, offset=0.0, discrete=False):
        self.scale, self.offset = scale, offset
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ONE, {}

    def step(self, action):
        return ONE, self.offset + self.scale * float(np.sum(action)), True, False, {}


def action_of(folder):
    """The likeliest action, or the chance of the second choice."""
    policy = rltrain.load(folder)
    with torch.no_grad():
        distribution = policy.model.actor.distribution({"obs": torch.ones(1, 1)})
    if hasattr(distribution, "log_probs"):
        return distribution.log_probs.exp()[0, 1].item()
    return policy.act(ONE, deterministic=True).item()


def moved(cli, algo, *words):
    """How far a run moves the action from where it starts."""
    words = *small(f"algo={algo}"), BANDIT, *RUN, *words
    cli(*words, "steps=8", "device.compile=false", "dir=start")
    cli(*words, "dir=run")
    return action_of("run") - action_of("start")


@pytest.mark.parametrize("scale", [0.1, 5.0])
def test_the_actor_settles_at_the_slack_whatever_the_rewards_scale(cli, scale):
    held = "algo.anchor=true", "algo.anchoring.slack=0.2", "algo.anchoring.rate=0"
    assert moved(cli, "td3", *held, f"env.kwargs.scale={scale}") == pytest.approx(0.2, abs=0.01)
    assert column("run/metrics.csv", "train/anchor_distance")[-1] == pytest.approx(0.2, abs=0.01)


def test_the_chances_of_choices_settle_at_the_slack_whatever_the_rewards_offset(cli):
    held = "algo.anchor=true", "algo.anchoring.slack=0.2", "algo.anchoring.rate=0"
    env = "env.kwargs.discrete=true", "env.kwargs.offset=3"
    assert moved(cli, "sac", *held, *env, *NO_ENTROPY) == pytest.approx(0.2, abs=0.02)


def test_a_lasting_gain_drags_the_anchor_along(cli):
    """600 updates, each of which moves the anchor by 0.025 of a slack of 0.02."""
    assert 0.2 < moved(cli, "td3", "algo.anchor=true", "algo.anchoring.rate=0.025") < 0.4
