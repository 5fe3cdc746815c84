"""FlashSAC's networks and update, against torch's own layers."""

import copy
import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.testing import assert_close

from rltrain.errors import BadInput
from rltrain.maths.ensembles import project
from rltrain.networks.residual import BatchNorm, ResidualTrunk, batch_statistics
from tests.helpers import info, small, toy, train_rounds

FLASH = "algo=flash_sac", "env=Pendulum-v1", "eval.episodes=0", "env.workers=0"


def test_a_trunk_equals_torchs_layers_with_either_statistics():
    torch.manual_seed(0)
    trunk, inputs = ResidualTrunk(3, [4], members=(2,)), 5 + 3 * torch.randn(9, 3)
    norms = [nn.BatchNorm1d(size, momentum=0.01) for size in (3, 16, 4)]
    first, widen, narrow = (w[1] for w in trunk.parameters() if w.shape[-2] > 1)

    def oracle(training):
        before, wide, after = (norm.train(training) for norm in norms)
        stream = before(inputs) @ first
        stream = stream + after(wide(stream @ widen).relu() @ narrow).relu()
        return nn.functional.rms_norm(stream, [4], eps=1e-6)

    with batch_statistics(trunk):
        assert_close(trunk(inputs)[1], oracle(True))
    assert_close(trunk(inputs)[1], oracle(False))


def test_weights_keep_their_lengths_while_they_learn(build):
    trainer = build(*FLASH, "algo.lr=0.05").trainer
    model = trainer.algorithm.model
    before = copy.deepcopy(model)
    train_rounds(trainer, 2)
    for (name, now), was in zip(model.named_parameters(), before.parameters(), strict=True):
        assert not torch.equal(now, was), name
    for trunk in (model.actor.body.mlp, model.critic.members):
        for norm in (layer for layer in trunk.modules() if isinstance(layer, BatchNorm)):
            squares = (norm.weight**2 + norm.bias**2).mean(-1)
            assert_close(squares, torch.ones_like(squares))
    lengths = [model.actor.head.mean.weight.norm(dim=1), model.critic.head.weight.norm(dim=1)]
    for own in (*lengths, model.critic.members.layers[1].weight.norm(dim=1)):
        assert_close(own, torch.ones_like(own))
    assert trainer.algorithm.constants.current["entropy"] == pytest.approx(-0.478, abs=1e-3)


def test_the_critics_learn_the_lower_distribution_from_one_joint_batch(build):
    trainer = build(*FLASH, "algo.temperature=0.3", "algo.learn_temperature=false").trainer
    train_rounds(trainer, 2)
    flash = trainer.algorithm
    flash.take_metrics()
    batch, online = flash.experience.batch(), copy.deepcopy(flash.model.critic)
    target = copy.deepcopy(flash.critics.target.module)
    with torch.no_grad(), batch_statistics(online), batch_statistics(target):
        policy = flash.model.actor.distribution(batch.next_obs)
        sample = policy.sample(flash.next_noise)
        obs = {"obs": torch.cat([batch.obs["obs"], batch.next_obs["obs"]])}
        actions = torch.cat([batch.sample, sample]).tanh()
        future = target(obs, actions)[:, 16:].softmax(-1)
        lower = future[(future @ target.critic_head.atoms).argmin(0), range(16)]
        soft = target.critic_head.atoms - 0.3 * policy.log_prob(sample)[:, None]
        wanted = project(lower, batch.reward[:, None] + batch.discount[:, None] * soft, 5.0)
        losses = [nn.functional.cross_entropy(own[:16], wanted) for own in online(obs, actions)]
    flash.learn_critics_only()
    assert flash.take_metrics()["critic_loss"] == pytest.approx(np.mean(losses), rel=1e-5)


def test_noise_is_held_for_k_steps_with_a_chance_of_one_over_k_squared(build):
    exploration = build(*FLASH, "algo.noise_hold=4").trainer.algorithm.exploration
    noises = [exploration.noise(np.zeros(2, bool), 0.0)[0, 0] for _ in range(3000)]
    holds = Counter(len(list(run)) for _, run in itertools.groupby(noises))
    expected = np.array([1, 1 / 4, 1 / 9, 1 / 16])
    expected *= holds.total() / expected.sum()
    assert stats.chisquare([holds[k] for k in (1, 2, 3, 4)], expected).pvalue > 0.01


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("network.hidden=[8,16]", "all the same width"),
        ("network.layer_norm=true", "Leave out network.layer_norm"),
        ("env=CartPole-v1", "needs continuous actions"),
    ],
)
def test_what_it_cannot_do_is_refused(build, word, cause):
    with pytest.raises(BadInput, match=cause):
        build(*FLASH, word)


@pytest.mark.slow
@pytest.mark.parametrize(("lr", "learns"), [(0.003, True), (0, False)])
def test_it_learns_joints_with_ranges_of_their_own(cli, lr, learns):
    words = toy("Reach"), f"algo.lr={lr}", "algo.critic_lr=0.003", "algo.batch_size=64"
    sizes = "env.num_envs=4", "network.hidden=[16]", "steps=5000", "eval.every=0"
    cli(*small("algo=flash_sac", *words, *sizes), "dir=run")
    score = info("run")["final_evaluation"]["return_mean"]
    assert score > -0.07 if learns else score < -0.15
