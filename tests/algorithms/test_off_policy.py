"""The off-policy updates against independent arithmetic."""

import copy

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.testing import assert_close

from rltrain.data.replay import Batch
from tests.helpers import train_rounds

PENDULUM = "env=Pendulum-v1", "env.max_episode_steps=5", "algo.n_step=2", "algo.tau=0.3"
RATES = "algo.lr=0.01", "algo.critic_lr=0.02", "algo.optimizer.epsilon=1e-4"


def shadow(built, textbook_update):
    """After each of the algorithm's steps, the textbook's has to have reached the same weights."""
    algorithm, calls = built.trainer.algorithm, []
    for program in built.compiler.programs[:-2]:

        def both(step=program.function):
            calls.append(textbook_update(algorithm.experience.batch(), len(calls) + 1))
            step()
            for ours, theirs in calls[-1]:
                assert_close(
                    list(ours.parameters()), list(theirs.parameters()), rtol=1e-3, atol=1e-4
                )

        program.code = both
    train_rounds(built.trainer, 3)
    assert len(calls) >= 4


def adam(module, lr):
    optimizer = torch.optim.Adam(module.parameters(), lr, eps=1e-4)

    def descend(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return descend


def soften(target, online, tau=0.3):
    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
        slow.data = (1 - tau) * slow.data + tau * fast.data


@pytest.mark.parametrize(("name", "delay", "noise"), [("td3", 2, 0.2), ("ddpg", 1, 0.0)])
def test_td3_and_ddpg_match_a_textbook_update(build, name, delay, noise):
    built = build(f"algo={name}", *PENDULUM, *RATES, "algo.target_noise_clip=0.1")
    td3 = built.trainer.algorithm
    online, target = copy.deepcopy(td3.model), copy.deepcopy(td3.model)
    learn_actor, learn_critics = adam(online.actor, 0.01), adam(online.critic, 0.02)

    def act(model, obs):
        return model.actor.head.mean(model.actor.body(obs)).tanh()

    def update(batch, number):
        with torch.no_grad():
            action = act(target, batch.next_obs) + (noise * td3.smoothing).clamp(-0.1, 0.1)
            future = target.critic(batch.next_obs, action.clamp(-1, 1))[..., 0].amin(0)
        values, goal = (
            online.critic(batch.obs, batch.sample),
            batch.reward + batch.discount * future,
        )
        learn_critics(sum(nn.functional.mse_loss(q[:, 0], goal) for q in values))
        if number % delay == 0:
            learn_actor(-online.critic(batch.obs, act(online, batch.obs)).mean())
            soften(target, online)
        targets = (td3.target.module, target.actor), (td3.critics.target.module, target.critic)
        return (td3.model, online), *targets

    shadow(built, update)


def test_sac_matches_a_textbook_update(build):
    built = build("algo=sac", *PENDULUM, *RATES, "algo.temperature=0.5")
    sac = built.trainer.algorithm
    online, target = copy.deepcopy(sac.model), copy.deepcopy(sac.model.critic)
    log_alpha = nn.ParameterList([torch.tensor([0.5]).log()])
    learn_actor, learn_critics = adam(online.actor, 0.01), adam(online.critic, 0.02)
    learn_alpha = adam(log_alpha, 0.01)

    def act(obs, noise):
        head, features = online.actor.head, online.actor.body(obs)
        std = (-1.5 + 3.5 * head.spread(features).tanh()).exp()
        normal = distributions.Normal(head.mean(features), std)
        action = (normal.loc + std * noise).tanh()
        squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
        return action, squashed.log_prob(action).sum(-1)

    def update(batch, number):
        with torch.no_grad():
            alpha = log_alpha[0].exp()
            action, next_log_prob = act(batch.next_obs, sac.next_noise)
            future = target(batch.next_obs, action)[..., 0].amin(0) - alpha * next_log_prob
        values = online.critic(batch.obs, batch.sample.tanh())
        goal = batch.reward + batch.discount * future
        learn_critics(sum(nn.functional.mse_loss(q[:, 0], goal) for q in values))
        action, log_prob = act(batch.obs, sac.noise)
        learn_actor((alpha * log_prob - online.critic(batch.obs, action)[..., 0].amin(0)).mean())
        learn_alpha(-(log_alpha[0] * (next_log_prob - 1)).mean())
        soften(target, online.critic)
        return (
            (sac.model, online),
            (sac.critics.target.module, target),
            (sac.temperature, log_alpha),
        )

    shadow(built, update)


@pytest.mark.parametrize("double", [True, False])
def test_dqn_matches_a_textbook_update(build, double):
    words = "algo.lr=0.05", "algo.optimizer.epsilon=1e-4", "algo.updates_per_step=2"
    built = build("algo=dqn", "env=CartPole-v1", *words, f"algo.double_q={double}")
    dqn = built.trainer.algorithm
    online, target = copy.deepcopy(dqn.model.actor), copy.deepcopy(dqn.model.actor)
    learn = adam(online, 0.05)

    def q(actor, obs):
        return actor.head.logits(actor.body(obs))

    def update(batch, number):
        with torch.no_grad():
            best = q(online if double else target, batch.next_obs).argmax(1, keepdim=True)
            goal = batch.reward + batch.discount * q(target, batch.next_obs).gather(1, best)[:, 0]
        taken = q(online, batch.obs).gather(1, batch.sample[:, None])[:, 0]
        learn(nn.functional.smooth_l1_loss(taken, goal))
        return [(dqn.model.actor, online)]

    shadow(built, update)


def test_dqns_target_moves_only_at_its_period(build):
    trainer = build("algo=dqn", "env=CartPole-v1", "algo.target_every=24").trainer
    online, target = trainer.algorithm.model.actor, trainer.algorithm.target.module
    in_step = []
    for _ in range(6):
        train_rounds(trainer, 1)
        in_step.append(torch.equal(online.head.logits.bias, target.head.logits.bias))
    assert in_step == [True, False, True, False, False, True]


@pytest.mark.parametrize(
    ("reduction", "means"), [("min", [0.25]), ("mean", [1.25]), ("none", [2.25, 0.25])]
)
def test_categorical_targets_are_whole_distributions(build, reduction, means):
    words = "algo.critic.atoms=21", f"algo.critic.target_reduction={reduction}"
    critics = build("algo=sac", "env=Pendulum-v1", *words).trainer.algorithm.critics
    head = critics.target.module.head
    head.weight.zero_()
    head.bias.fill_(-100)
    head.bias[0, 0, 12] = head.bias[1, 0, [4, 12]] = 0  # all at 2; half at -6 and half at 2
    obs, one = {"obs": torch.zeros(1, 3)}, torch.ones(1)
    targets = critics.targets(Batch(obs, one, one, 0.5 * one, obs), one[None], bonus=0.5)[:, 0]
    assert (targets @ torch.arange(-10.0, 11)).tolist() == pytest.approx(means)
    assert targets[-1, 8] > 0  # -6 has moved to -1.75, where a mean alone would put nothing


@pytest.mark.parametrize("name", ["td3", "sac"])
@pytest.mark.parametrize(("delay", "per_step"), [(1, 1), (1, 3), (2, 3), (3, 0.5), (2, 0.1)])
def test_the_actor_is_updated_once_for_each_delay(build, name, delay, per_step):
    words = f"algo.actor_delay={delay}", f"algo.updates_per_step={per_step}", "algo.warmup_steps=20"
    trainer = build(f"algo={name}", "env=Pendulum-v1", *words).trainer
    rounds = 10 if per_step < 1 else 4
    train_rounds(trainer, rounds)
    updates = round((8 * rounds - 20) / 2 * per_step)
    assert trainer.algorithm.critics.optimizer.steps == updates
    assert trainer.algorithm.optimizer.steps == updates // delay


@pytest.mark.parametrize(
    ("word", "direction"),
    [
        ("algo.target_entropy=5", 1),
        ("algo.target_entropy=-50", -1),
        ("algo.learn_temperature=false", 0),
    ],
)
def test_the_temperature_rises_when_entropy_is_below_its_target(build, word, direction):
    trainer = build("algo=sac", "env=Pendulum-v1", word).trainer
    train_rounds(trainer, 3)
    assert np.sign(trainer.algorithm.temperature["log"].item()) == direction


def test_replay_holds_raw_values_and_each_step_is_counted_once(build):
    trainer = build("algo=fast_td3", "env=Pendulum-v1").trainer
    train_rounds(trainer, 5)
    algorithm = trainer.algorithm
    stored = algorithm.experience.replay.state_dict()["rings"]["obs.obs"][:20].flatten(0, 1)
    assert_close(stored[:, :2].norm(dim=1), torch.ones(40))
    (normalizer,) = algorithm.model.actor.normalizer.parts
    assert normalizer.moments.count == 40
    assert_close(normalizer.moments.mean[0].float(), stored.mean(0))
    sampled = normalizer.inverse(algorithm.experience.batch().obs["obs"])
    assert_close(sampled[:, :2].norm(dim=1), torch.ones(16))
