"""The critic's pass over a round, where it is compiled. The oracle is the eager model."""

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import feature, train_rounds

LARGE = "env.num_envs=4", "algo.rollout_steps=256", "algo.batch_size=512", "algo.epochs=1"
PASS = "Advantages.pass_over_round"


@pytest.mark.parametrize("words", [["env=CartPole-v1"], [feature("Toll"), "algo.cost_limit=1"]])
def test_it_follows_the_weights_and_the_normaliser(build, words):
    built = build(*LARGE, *words)
    built.compiler.programs[:] = [each for each in built.compiler.programs if each.name == PASS]
    built.compiler.compile()
    assert built.compiler.checks == {PASS: "passed"}
    train_rounds(built.trainer, 2)

    ppo, rollout = built.trainer.algorithm, built.trainer.collector.collect()
    with torch.no_grad():
        rows = {key: part.flatten(0, 1) for key, part in rollout.obs.items()}
        expected = ppo.model.value(ppo.model.actor.normalizer(rows))
    rewards = torch.zeros(*rollout.reward.shape, expected.shape[1])
    assert_close(ppo.estimator.estimate(rollout, rewards).values, expected)


@pytest.mark.parametrize("words", [[], [*LARGE, "network.shared=true"]])
def test_it_is_not_built_for_a_small_round_or_where_acting_gives_the_features(build, words):
    assert PASS not in [each.name for each in build("env=CartPole-v1", *words).compiler.programs]
