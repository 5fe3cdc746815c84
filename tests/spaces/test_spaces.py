"""Every kind of observation and action, masks, wrappers and frame stacks."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions
from torch.testing import assert_close

import rltrain
from rltrain.envs.making import make_envs
from rltrain.envs.vector.interface import NEXT_EPISODE, episode_seed
from rltrain.errors import BadInput
from rltrain.networks.encoders import CNN, OneHot
from rltrain.spaces.describing import describe_observations
from rltrain.spaces.observations import MASK
from tests.feature_envs import PARTS, Mixed
from tests.helpers import BRIEF, QUICK, column, compose, feature, info, mixed, small, toy

LEARNING = "steps=2500", "eval.every=0", "env.num_envs=8", "algo.batch_size=64", "algo.lr=0.003"
NETWORK = compose("env=CartPole-v1").run.network


def part_of(space):
    return describe_observations(space, print).parts["obs"]


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), "image"),
        (spaces.Box(0, 255, (84, 84), np.uint8), "image"),
        (spaces.Box(0, 1, (3, 64, 64)), "image"),
        (spaces.Box(0, 1, (10, 10, 4), bool), "image"),
        (spaces.Box(0, 255, (4, 128), np.uint8), "box"),
        (spaces.Box(-1, 1, (2, 5, 5)), "box"),
        (spaces.Box(-np.inf, np.inf, (3, 64, 64)), "box"),
    ],
)
def test_images_are_told_from_other_boxes(space, kind):
    assert part_of(space).kind == kind


@pytest.mark.parametrize("side", [5, 21, 40])
def test_a_cnn_sees_the_same_in_either_channel_order(side):
    images, outputs = torch.rand(2, 3, side, side + 2), []
    for shown in (images, images.permute(0, 2, 3, 1)):
        torch.manual_seed(0)
        cnn = CNN(part_of(spaces.Box(0, 255, shown.shape[1:], np.uint8)), NETWORK)
        outputs.append(cnn(shown))
    assert_close(*outputs)
    assert_close(outputs[0], cnn.layers(images))


def test_one_hot_codes_match_gymnasiums():
    space = PARTS["grid"]
    space.seed(0)
    samples = [space.sample() for _ in range(9)]
    codes = OneHot(part_of(space))(torch.tensor(np.array(samples)))
    np.testing.assert_array_equal(codes, [spaces.flatten(space, sample) for sample in samples])


@pytest.mark.parametrize(
    "words",
    [
        ["algo=ppo"],
        pytest.param(
            ["algo=ppo", "env.kwargs.shape=[1,36,36]", "algo.lr=3e-4", "steps=1000"],
            marks=pytest.mark.slow,
        ),
        ["algo=dqn", "steps=1200", "env.frame_stack=2"],
        pytest.param(
            ["algo=sac", "env.kwargs.continuous=true", "steps=1000", "algo.temperature=0.02"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_cnn_learns_what_the_image_shows(cli, words):
    cli(feature("Spot"), *small(words[0], *LEARNING, *words[1:]), "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > 0.8


@pytest.mark.parametrize("actions", ["multi", pytest.param("binary", marks=pytest.mark.slow)])
def test_each_of_several_discrete_actions_is_learned(cli, actions):
    cli(
        feature("Lock"),
        f"env.kwargs.actions={actions}",
        *small(*LEARNING, "algo.lr=0.02"),
        "dir=run",
    )
    assert column("run/metrics.csv", "episode/return")[-1] > 0.75
    assert info("run")["final_evaluation"]["return_mean"] > 0.95


def test_masked_probabilities_and_entropy_match_torch_on_the_allowed_values(build):
    head = build(
        *mixed("vector", "multi"), "network.orthogonal=false"
    ).trainer.algorithm.model.actor.head
    features, allowed = torch.randn(1, 16), [[1], [0, 2], [0, 1, 3], [0, 1]]
    mask = torch.tensor([[0, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1]]).bool()
    ours, logits = head(features, mask), head.logits(features).view(4, 4)
    theirs = [distributions.Categorical(logits=logits[i, own]) for i, own in enumerate(allowed)]
    assert_close(ours.entropy(None)[0], sum(each.entropy() for each in theirs))
    last = torch.tensor([[own[-1] for own in allowed]])
    assert_close(ours.log_prob(last)[0], sum(each.logits[-1] for each in theirs))
    (gradient,) = torch.autograd.grad(ours.entropy(None).sum(), head.logits.bias)
    assert gradient.view(4, 4).ne(0).sum(1).tolist() == [0, 2, 3, 2]


@pytest.mark.parametrize("where", ["obs", "info", "method"])
@pytest.mark.parametrize("words", [["algo=ppo", "network=lstm"], ["algo=dqn", "env.frame_stack=2"]])
def test_an_env_that_raises_on_a_forbidden_action_trains(cli, words, where):
    words = *mixed("vector", "discrete", where), *small(*words), *BRIEF, "steps=32"
    assert "an action mask" in cli(*words).err
    assert "AssertionError" in cli(*words, "env.action_mask=false", expect=1).err


def test_a_forbidden_action_counts_in_no_maximum(build):
    dqn = build(
        "algo=dqn", *mixed("vector", "discrete"), "algo.gamma=1", "algo.lr=0"
    ).trainer.algorithm
    dqn.experience.replay._rings["kind"].fill_(1)
    dqn.experience.replay._rings[f"obs.{MASK}"][..., :3] = True
    for actor in (dqn.model.actor, dqn.target.module):
        actor.head.logits.weight.data.zero_()
        actor.head.logits.bias.data.copy_(torch.tensor([0, 0.5, 0, 1000]))
    dqn.learn()
    assert dqn.take_metrics()["loss"] == 0.5**3  # the Huber loss of a target of 0.5 for action 0


def test_a_policy_needs_and_obeys_the_mask(cli):
    cli(*mixed("vector", "discrete"), *QUICK, "dir=run")
    policy, (obs, _) = rltrain.load("run"), Mixed().reset(seed=0)
    assert [policy.act(obs, deterministic=False, action_mask=row) for row in np.eye(4)] == [
        -1,
        0,
        1,
        2,
    ]
    for mask in (None, [0] * 4, [1] * 3):
        with pytest.raises(BadInput, match="action_mask"):
            policy.act(obs, action_mask=mask)


def test_a_mask_that_allows_nothing_is_an_error(cli):
    assert "allows no action" in cli(feature("Stuck"), *QUICK, expect=1).err


def test_stacked_frames_match_gymnasiums():
    options = compose("env=CartPole-v1", "env.frame_stack=3", "env.num_envs=1").run.env
    ours, key = make_envs(options, torch.device("cpu")), 5
    theirs = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 3)
    np.testing.assert_array_equal(ours.reset([key])["obs"][0], theirs.reset(seed=key)[0])
    for _ in range(30):
        outcome, (obs, _, ended, *_) = ours.step(np.ones(1, int)), theirs.step(1)
        np.testing.assert_array_equal(outcome.next_obs["obs"][0], obs)
        if ended:
            key += NEXT_EPISODE
            obs, _ = theirs.reset(seed=episode_seed(key, 31))
        np.testing.assert_array_equal(outcome.obs["obs"][0], obs)
    assert key > 2 * NEXT_EPISODE


def test_wrappers_apply_in_order_and_a_lone_policy_does_not_run_them(cli):
    bonus = "{_target_:tests.user_modules.Bonus,amount:2}"
    clip = "{_target_:gymnasium.wrappers.ClipReward,max_reward:2.5}"
    cli(
        toy("Constant"),
        "env.max_episode_steps=2",
        f"env.wrappers=[{bonus},{clip}]",
        *QUICK,
        "dir=run",
    )
    assert info("run")["final_evaluation"]["return_mean"] == 5
    assert "trust_code" in cli("eval", "run/last.pt", toy("Constant"), expect=2).err
    assert '"return_mean": 5.0' in cli("eval", "run/last.pt", "trust_code=true", "--json").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["algo=sac", *mixed("vector", "multi")], "or Discrete actions. Use algo=ppo."),
        (["algo=dqn", *mixed("vector", "binary")], "not MultiBinary(1, 3). Use algo=ppo."),
        (["env=CartPole-v1", "network=cnn"], "needs an image"),
        (["env=CartPole-v1", "env.action_mask=legal"], "neither a key"),
        (["env=Pendulum-v1", "env.action_mask=legal"], "for discrete actions"),
        (
            ["env=CartPole-v1", "env.wrappers=[gymnasium.wrappers.TimeLimt]"],
            "Did you mean TimeLimit",
        ),
        (["env=CartPole-v1", "env.wrappers=[gymnasium.wrappers.TimeLimit]"], "max_episode_steps"),
        (["env=TorchPendulum", "env.wrappers=[gymnasium.Wrapper]"], "for single envs"),
        ([feature("OldReset")], "old Gym API"),
        ([toy("Faulty"), "env.kwargs.fault=old_api"], "old Gym API"),
    ],
)
def test_what_cannot_work_is_refused(cli, words, cause):
    assert cause in cli(*small(*words), *BRIEF, expect=2).err
