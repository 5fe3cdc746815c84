import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import torch

import rltrain
from rltrain.errors import BadInput
from rltrain.runtime.seeds import Seeds
from tests.helpers import QUICK, info, toy
from tests.toy_envs import Reach, Signpost


def test_a_policy_file_alone_replays_the_final_evaluation(cli):
    cli("env=Pendulum-v1", *QUICK, "algo.lr=0.05", "eval.final_episodes=1", "dir=run")
    expected = info("run")["final_evaluation"]["return_mean"]
    shutil.move("run/last.pt", "policy.pt")
    shutil.rmtree("run")

    policy, env = rltrain.load("policy.pt"), gym.make("Pendulum-v1")
    obs, _ = env.reset(seed=Seeds(0).integers(1, "final evaluation")[0] % 2**31)
    policy.reset()
    total = 0.0
    for _ in range(200):
        obs, reward, *_ = env.step(policy.act(obs))
        total += reward
    assert total == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("env", [Signpost(), Reach()])
def test_actions_are_in_the_space_and_sampled_only_on_request(cli, env):
    cli(toy(type(env).__name__), *QUICK, "dir=run")
    obs, _ = env.reset(seed=0)

    def actions(**options):
        policy = rltrain.load("run", checkpoint="best", seed=1)
        drawn = [policy.act(obs, **options) for _ in range(20)]
        assert all(map(env.action_space.contains, drawn))
        return list(map(str, drawn))

    assert len(set(actions())) == 1
    assert len(set(actions(deterministic=False))) > 1
    assert actions(deterministic=False) == actions(deterministic=False)


def test_a_wrong_observation_is_refused(cli):
    cli("env=CartPole-v1", *QUICK, "dir=run")
    with pytest.raises(BadInput, match=r"shape \(2, 4\)"):
        rltrain.load("run").act([[0] * 4] * 2)


def test_loading_leaves_torchs_generator_alone(cli):
    cli("env=CartPole-v1", *QUICK, "dir=run")
    before = torch.get_rng_state()
    rltrain.load("run")
    assert torch.equal(torch.get_rng_state(), before)


class Payload:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_a_pickled_object_is_never_run():
    torch.save({"format": "rltrain-policy", "format_version": 1, "weights": Payload()}, "bad.pt")
    with pytest.raises(BadInput, match="not an rltrain policy"):
        rltrain.load("bad.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"format": "rltrain-policy", "format_version": 99}, "Upgrade rltrain"),
        ({"format": "rltrain-policy", "format_version": 1}, "whole policy"),
        ({"format": "rltrain-checkpoint", "format_version": 1}, "not an rltrain policy"),
        (torch.zeros(3), "not an rltrain policy"),
    ],
)
def test_other_files_get_a_clear_error(contents, cause):
    torch.save(contents, "other.pt")
    with pytest.raises(BadInput, match=cause):
        rltrain.load("other.pt")
