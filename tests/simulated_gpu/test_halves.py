"""Atari's halves take turns with a GPU. The oracle is the same run with all games in step."""

import pytest
from torch.testing import assert_close

from rltrain.collecting import halves
from rltrain.collecting.acting import Acting
from rltrain.envs.vector.atari import _Games
from tests.helpers import train_rounds
from tests.simulated_gpu import simulated

BREAKOUT = "env=ALE/Breakout-v5", "env.num_envs=3", "env.max_episode_steps=9", "device=cuda"
TINY = "env.kwargs.img_height=36", "env.kwargs.img_width=36", "network.cnn_features=8"


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_one_half_steps_while_the_other_is_acted_for_and_no_result_changes(
    build, monkeypatch, algo
):
    stepping, seen, results = set(), [], []
    send, receive, explore = _Games.send, _Games.receive, Acting.explore
    monkeypatch.setattr(_Games, "send", lambda games, x: stepping.add(games) or send(games, x))
    monkeypatch.setattr(_Games, "receive", lambda games: stepping.remove(games) or receive(games))
    monkeypatch.setattr(Acting, "explore", lambda *x: seen.append(len(stepping)) or explore(*x))
    for cores in (2, 1):
        monkeypatch.setattr(halves, "cores_of_rank", lambda cores=cores: cores)
        with simulated():
            trainer = build(f"algo={algo}", *BREAKOUT, *TINY, "eval.episodes=0").trainer
            train_rounds(trainer, 2)
            seen.clear()
            rollout = trainer.collector.collect()
            columns = rollout.obs["obs"], rollout.next_obs["obs"], rollout.sample, rollout.reward
            head = trainer.algorithm.model.actor.head
            flags = rollout.truncated, rollout.episode_start, head.logits.weight
            results.append(([x.detach().cpu() for x in (*columns, *flags)], rollout.episodes[:]))
        steps = len(rollout.reward)
        assert seen == ([0] * steps if cores == 2 else [0] + [1] * (2 * steps - 1))
    assert_close(results[0][0], results[1][0], rtol=0, atol=0)
    assert results[0][1] == results[1][1] != []
