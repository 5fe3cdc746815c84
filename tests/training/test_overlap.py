"""`algo.overlap`. The oracle plays each round by hand with the weights of the round before."""

import copy

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import QUICK, rows, train_rounds, weights

OVERLAP = "algo.overlap=true"


@pytest.mark.parametrize(
    "words",
    [["env=CartPole-v1", "network=gru"], ["algo=sac", "env=Pendulum-v1", "algo.n_step=2"]],
)
def test_each_round_is_played_with_the_weights_of_one_round_before(build, words):
    rounds = 4
    words = *words, f"steps={rounds * (8 if 'algo=sac' in words else 32)}", "eval.episodes=0"
    words = *words, "algo.lr={start:0.01,end:0}"
    overlapping, by_hand = (
        build(*words, OVERLAP).trainer,
        build(*words, "device.training=cpu:0").trainer,
    )
    train_rounds(overlapping, rounds)

    waiting = None
    for number in range(rounds + 1):
        by_hand.replica.sync()
        if waiting:
            by_hand.algorithm.update(waiting, (number - 1) / rounds)
        if number < rounds:
            waiting = copy.deepcopy(by_hand.collector.collect(number / rounds))
    learned = overlapping.algorithm.model.state_dict()
    assert_close(learned, by_hand.algorithm.model.state_dict(), rtol=0, atol=0)

    in_turns = build(*words).trainer
    train_rounds(in_turns, rounds)
    assert not all(
        map(torch.equal, learned.values(), in_turns.algorithm.model.state_dict().values())
    )


def test_actors_play_during_the_update_and_change_no_result(cli):
    words = "env=CartPole-v1", *QUICK, OVERLAP, "device.compile=true", "eval.env.workers=0"
    assert "saves no time" in cli(*words, "env.workers=0", "dir=alone").err
    assert "saves no time" not in cli(*words, "env.workers=1", "dir=actors").err
    assert_close(weights("actors"), weights("alone"), rtol=0, atol=0)
    assert rows("actors/episodes.csv") == rows("alone/episodes.csv")
    for change in ("algo.overlap=false", "algo.rollout_steps=8"):
        assert "cannot change" in cli("resume", "actors", "steps=192", change, expect=2).err
