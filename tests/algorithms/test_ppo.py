"""PPO's update against independent arithmetic."""

import copy
import itertools

import pytest
import torch
from torch import distributions, nn
from torch.testing import assert_close

from tests.helpers import mixed, toy, train_rounds


def textbook_loss(model, obs, samples, old_log_probs, advantages, returns):
    obs, advantages = model.actor.normalizer(obs), advantages[:, 0]
    features = model.actor.body(obs)
    head = model.actor.head
    if samples.is_floating_point():
        normal = distributions.Normal(head.mean(features), head.log_std.exp())
        policy = distributions.Independent(normal, 1)
    else:
        policy = distributions.Categorical(logits=head.logits(features))
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    ratio = (policy.log_prob(samples) - old_log_probs).exp()
    limited = torch.where(advantages > 0, ratio.clamp(max=1.02), ratio.clamp(min=0.98))
    value_loss = nn.functional.mse_loss(model.value(obs), returns)
    return -(limited * advantages).mean() + 0.7 * value_loss - 0.05 * policy.entropy().mean()


@pytest.mark.parametrize("shared", ["false", "true"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_padded_minibatches_match_a_textbook_update(build, env, shared):
    settings = (
        "algo.batch_size=12 algo.clip_range=0.02 algo.value_weight=0.7 algo.entropy_weight=0.05 "
        "algo.lr=0.01 algo.critic_lr=0.003"
    )
    built = build(f"env={env}", f"network.shared={shared}", *settings.split())
    ppo, program = built.trainer.algorithm, built.compiler.programs[0]
    twin = copy.deepcopy(ppo.model)
    groups = [
        {"params": list(twin.actor.parameters()), "lr": 0.01},
        {"params": list(twin.critic.parameters()), "lr": 0.003},
    ]
    optimizer, seen = torch.optim.Adam(groups, eps=1e-5), []

    def both():
        rows = ppo.minibatch_rows[ppo.minibatch_rows >= 0]
        seen.extend(rows.tolist())
        columns = (x[rows] for x in (ppo.samples, ppo.log_probs, ppo.advantages, ppo.returns))
        optimizer.zero_grad()
        textbook_loss(twin, {"obs": ppo.obs["obs"][rows]}, *columns).backward()
        for group in groups:
            nn.utils.clip_grad_norm_(group["params"], 0.5)
        optimizer.step()
        program.function()
        assert_close(list(ppo.model.parameters()), list(twin.parameters()), rtol=1e-4, atol=1e-5)

    program.code = both
    train_rounds(built.trainer, 1)
    assert sorted(seen) == sorted([*range(32)] * 2)
    assert ppo.take_metrics()["clip_fraction"] > 0.1


@pytest.mark.parametrize("words", [mixed("image vector", "box"), mixed("screen", "discrete")])
def test_the_features_from_acting_give_the_values_of_a_second_pass(build, words):
    trainer = build(*words).trainer
    train_rounds(trainer, 1)
    rollout, estimator = trainer.collector.collect(), trainer.algorithm.estimator
    rewards = rollout.reward[..., None]
    kept, again = (estimator.estimate(rollout, rewards, f) for f in (rollout.features, None))
    assert rollout.features is not None
    assert again.values.std() > 1e-4
    assert_close((kept.values, kept.advantages), (again.values, again.advantages))


SPACES = [
    [toy("Signpost")],
    ["env=CartPole-v1"],
    [toy("Reach")],
    [toy("Reach"), "algo.squash=true"],
]
NO_LEARNING = "algo.clip_range=1e-4", "algo.initial_log_std=1", "network.orthogonal=false"


@pytest.mark.parametrize(
    ("space", "normalize", "inference"),
    list(itertools.product(SPACES, ["true", "false"], ["cpu", "cpu:0"])),
)
def test_the_ratio_is_one_without_learning(build, space, normalize, inference):
    """No sample is clipped at 1e-4, so none is further than that from 1."""
    words = [f"algo.normalize_{what}={normalize}" for what in ("obs", "reward")]
    words += [f"device.inference={inference}", "algo.lr=0", "algo.batch_size=12"]
    trainer = build(*space, *NO_LEARNING, *words).trainer
    train_rounds(trainer, 3)
    assert trainer.algorithm.take_metrics()["clip_fraction"] == 0


def test_the_ratio_check_catches_a_normaliser_that_moves_too_early(build):
    trainer = build("env=CartPole-v1", *NO_LEARNING, "algo.lr=0").trainer
    rollout = trainer.collector.collect()
    trainer.algorithm.model.actor.normalizer.update(rollout.obs)
    trainer.algorithm.update(rollout, 0.0)
    assert trainer.algorithm.take_metrics()["clip_fraction"] > 0.5


@pytest.mark.parametrize("stops_critic", [False, True])
def test_the_kl_target_stops_the_actor_before_the_step_that_passes_it(build, stops_critic):
    words = "network.shared=true algo.target_kl=0.002 algo.lr=0.01 algo.epochs=15"
    built = build("env=CartPole-v1", *words.split(), f"algo.kl_stops_critic={stops_critic}")
    ppo, program, history = built.trainer.algorithm, built.compiler.programs[0], []

    def actor_state():
        return copy.deepcopy([ppo.model.actor.body.state_dict(), ppo.actor_optimizer.state_dict()])

    def watched():
        before = actor_state()
        program.function()
        history.append((ppo.take_metrics()["kl"], before))

    program.code = watched
    train_rounds(built.trainer, 1)
    first = next(index for index, (kl, _) in enumerate(history) if kl > 0.003)
    assert 0 < first < 29
    assert ppo.actor_optimizer.steps == first
    assert_close(actor_state(), history[first][1], rtol=0, atol=0)
    assert ppo.critic_optimizer.steps == (first if stops_critic else 30)
    train_rounds(built.trainer, 1)
    assert ppo.actor_optimizer.steps > first


def test_the_gate_alone_stops_the_critic(build):
    """A GPU never leaves the loop early."""
    ppo = build(
        "env=CartPole-v1", "algo.target_kl=1", "algo.kl_stops_critic=true"
    ).trainer.algorithm
    ppo.actor_learns.fill_(False)
    ppo.learn_from_minibatch()
    assert ppo.critic_optimizer.steps == 0


def test_a_minibatch_of_one_still_learns(build):
    trainer = build("env=CartPole-v1", "algo.batch_size=1").trainer
    train_rounds(trainer, 1)
    assert trainer.algorithm.actor_optimizer.steps == 64
    assert trainer.algorithm.take_metrics()["grad_norm"] > 0


@pytest.mark.parametrize(("squash", "settles"), [("true", True), ("false", False)])
def test_the_entropy_bonus_cannot_widen_a_squashed_policy_for_ever(build, squash, settles):
    words = "algo.entropy_weight=1000", "algo.lr=0.03", "algo.initial_log_std=1"
    trainer = build(toy("Reach"), f"algo.squash={squash}", *words).trainer
    train_rounds(trainer, 25)
    assert (trainer.algorithm.model.actor.head.log_std < 0.3).all() == settles


@pytest.mark.parametrize(("spread", "expected"), [(3.0, 1.0), (0.01, 0.2)])
def test_advantages_are_not_scaled_up_from_below_their_floor(build, spread, expected):
    ppo = build("env=CartPole-v1", "algo.advantage_floor=0.05").trainer.algorithm
    ppo.advantages[:, 0] = 7 + spread * torch.tensor([-1.0, 1.0]).repeat(16)
    found = ppo._advantages_of(torch.arange(32), torch.ones(32))
    assert found[:2].tolist() == pytest.approx([-expected, expected], rel=1e-3)
