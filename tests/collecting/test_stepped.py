import pytest
import torch
from torch.testing import assert_close

from tests.helpers import toy

COLUMNS = (
    "obs",
    "next_obs",
    "sample",
    "log_prob",
    "reward",
    "terminated",
    "truncated",
    "episode_start",
)


@pytest.mark.parametrize("network", ["auto", "lstm"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_two_short_rollouts_equal_one_long_one(build, env, network):
    words = f"env={env}", f"network={network}", "env.max_episode_steps=11"
    short = build(*words, "algo.rollout_steps=15").trainer.collector
    long_rollout = build(*words, "algo.rollout_steps=30").trainer.collector.collect()
    long_episodes = long_rollout.episodes
    episodes = []
    for half in (slice(0, 15), slice(15, 30)):
        rollout = short.collect()
        ended = rollout.episodes
        episodes += ended
        for name in COLUMNS:
            value = getattr(long_rollout, name)
            expected = {"obs": value["obs"][half]} if isinstance(value, dict) else value[half]
            assert_close(getattr(rollout, name), expected, rtol=0, atol=0)
    assert episodes == long_episodes
    assert len(episodes) >= 4


def test_a_rollout_is_raw_and_exact(build):
    words = "env.max_episode_steps=3", "algo.rollout_steps=5", "algo.gamma=0.5"
    rollout = build(toy("Counter"), *words).trainer.collector.collect()
    episodes = rollout.episodes
    assert rollout.obs["obs"][:, 0, 0].tolist() == [0, 1, 2, 0, 1]
    assert rollout.next_obs["obs"][:, 0, 0].tolist() == [1, 2, 3, 1, 2]
    assert rollout.truncated[:, 0].tolist() == [False, False, True, False, False]
    assert rollout.episode_start[:, 0].tolist() == [True, False, False, True, False]
    assert not rollout.terminated.any()
    scores = {"step": 6, "return": 3, "length": 3, "discounted_return": 1.75}
    assert episodes == [scores | {"env": 0}, scores | {"env": 1}]


@pytest.mark.parametrize("squash", ["true", "false"])
def test_the_stored_sample_is_from_before_the_clip_or_tanh(build, squash):
    collector = build(toy("Reach"), f"algo.squash={squash}").trainer.collector
    assert torch.any(collector.collect().sample.abs() > 1)
