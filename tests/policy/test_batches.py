"""`policy.act_batch` and `policy.save`."""

import gymnasium as gym
import numpy as np
import pytest

import rltrain
from rltrain.errors import BadInput
from tests.feature_envs import Mixed
from tests.helpers import HISTORY, QUICK, mixed


def test_each_row_has_its_own_memory(cli):
    cli("env=Pendulum-v1", *QUICK, "network=lstm", *HISTORY, "algo.lr=0.02", "dir=run")
    together, alone = rltrain.load("run"), [rltrain.load("run") for _ in range(3)]
    envs = gym.make_vec("Pendulum-v1", 3)
    obs, reward = envs.reset(seed=0)[0], np.zeros(3)
    for step in range(6):
        if step == 3:
            together.reset([False, True, False])
            alone[1].reset()
        actions = together.act_batch(obs, reward=reward)
        expected = [own.act(obs[n], reward=reward[n]) for n, own in enumerate(alone)]
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        obs, reward, *_ = envs.step(actions)
    with pytest.raises(BadInput, match="remembers 3 rows"):
        together.act_batch(obs[:2], reward=reward[:2])


def test_a_batch_of_dicts_with_masks_as_a_vector_env_gives_it(cli):
    cli(*mixed("vector pair", "multi"), *QUICK, "algo.lr=0.02", "dir=run")
    policy = rltrain.load("run")
    envs = gym.vector.SyncVectorEnv([lambda: Mixed(["vector", "pair"], "multi", "info")] * 4)
    obs, info = envs.reset(seed=0)
    actions = policy.act_batch(obs, action_mask=info["action_mask"])
    assert envs.action_space.contains(actions)
    each = gym.vector.utils.iterate(envs.observation_space, obs)
    for action, own, mask in zip(actions, each, info["action_mask"], strict=True):
        np.testing.assert_array_equal(action, policy.act(own, action_mask=mask))


def test_a_saved_policy_is_one_that_commands_read(cli):
    cli("env=CartPole-v1", *QUICK, "dir=run")
    rltrain.load("run").save("my files/é.pt")
    words = "episodes=3", "--json"
    assert cli("eval", "my files/é.pt", *words).out == cli("eval", "run/last.pt", *words).out
    with pytest.raises(BadInput, match="is a folder"):
        rltrain.load("run").save("run")
