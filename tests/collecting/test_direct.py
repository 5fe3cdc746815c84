"""Rounds that are scored in bulk. The oracle is the collector's own loop, a step at a time."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from rltrain.compile.compiler import Program
from rltrain.data.episodes import EpisodeTally
from rltrain.errors import RunFailure
from tests.helpers import mixed, toy

IRREGULAR = f"env={__file__}:Irregular"
CASES = {
    "short episodes": ["env=CartPole-v1", "env.num_envs=3", "network=lstm"],
    "rounds without an end": ["env=Pendulum-v1", "env.num_envs=1", "env.max_episode_steps=40"],
    "ends on a round's last step": [toy("Counter"), "env.max_episode_steps=8"],
    "odd steps among plain ones": [IRREGULAR, "env.num_envs=3", "network.shared=true"],
}


class Irregular(gym.Env):
    """Now and then it reports a cost, or gives its results in a type that needs converting."""

    observation_space = gym.spaces.Box(-9, 9, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        kind, reward = self.np_random.integers(30), self.np_random.normal()
        obs = action + self.np_random.normal(size=2)
        action[:] = 0  # it is the env's to change
        obs = {0: obs.tolist(), 1: torch.tensor(obs, requires_grad=True)}.get(kind, obs)
        reward = {2: np.array([reward]), 3: 7, 4: np.float32(reward)}.get(kind, reward)
        return obs, reward, kind == 5, kind == 6, {"cost": 0.5} if kind == 7 else {}


def collector_of(built):
    acting = "Acting.explore_kernel", "DirectCollector.act_and_store"
    built.compiler.programs[:] = [p for p in built.compiler.programs if p.name in acting]
    built.compiler.compile()
    return built.trainer.collector


def state_of(collector):
    """In lists and numbers, which `==` compares."""
    return tree_map_only(torch.Tensor, torch.Tensor.tolist, collector.state_dict())


@pytest.mark.parametrize("name", CASES)
def test_a_direct_round_is_the_round_of_single_steps_bit_for_bit(build, monkeypatch, name):
    built = build(*CASES[name])
    direct = collector_of(built)
    assert built.compiler.checks == {"DirectCollector.act_and_store": "passed"}
    monkeypatch.setattr("rltrain.training.build.can_collect_directly", lambda *run: False)
    stepped, ended = collector_of(build(*CASES[name])), []
    for _ in range(20):  # past the step at which the journal is trimmed
        expected, actual = stepped.collect(), direct.collect()
        assert_close(vars(actual), vars(expected), rtol=0, atol=0)
        assert actual.episodes == expected.episodes
        assert state_of(direct) == state_of(stepped)
        ended += expected.episodes
    assert len(ended) >= 8
    assert ("cost" in ended[-1]) == (IRREGULAR in CASES[name])


@given(arrays(float, st.tuples(st.integers(1, 40), st.integers(1, 3)), elements=st.floats(-9, 9)))
def test_scoring_in_bulk_rounds_as_scoring_each_step_does(rewards):
    each, bulk = (EpisodeTally(rewards.shape[1], 1, gamma=0.9) for _ in range(2))
    for _ in range(2):
        for reward in rewards:
            each.add(reward, None)
        bulk.add_steps(rewards)
    assert bulk.state_dict() == each.state_dict()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("step", r"Env 0 raised an error in step\(\)"),
        ("obs", "At step 8, env 0 gave NaN or infinity in its observation"),
        ("reward", "At step 8, env 0 gave NaN or infinity in its reward"),
    ],
)
def test_a_fault_in_a_plain_step_is_reported(build, monkeypatch, fault, message):
    monkeypatch.setattr(Program, "is_compiled", lambda self: True)
    built = build(toy("Faulty"), f"env.kwargs.fault={fault}", "env.kwargs.at=4", "env.workers=0")
    with pytest.raises(RunFailure, match=message):
        built.trainer.collector.collect()


@pytest.mark.parametrize(
    "words",
    [
        ["env=CartPole-v1", "env.frame_stack=2"],
        ["env=CartPole-v1", "algo.rollout_steps=4", "algo.batch_size=8"],
        ["env=Pendulum-v1", "algo.pink_noise=true"],
        ["algo=sac", "env=Pendulum-v1", "algo.rollout_steps=16"],  # it has a warm-up
        mixed("vector", "discrete"),  # a mask in the info
    ],
)
def test_other_runs_go_a_step_at_a_time(build, words):
    names = [program.name for program in build(*words).compiler.programs]
    assert "Acting.explore_kernel" in names
    assert "DirectCollector.act_and_store" not in names
