"""What the agents of a game store, against what the game is known to give."""

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import QUICK, game, rows, weights


def steps_of(rollout, row):
    """The stored steps of one row: the observation, the reward, the next one, and the flags."""
    (key,) = (key for key in rollout.obs if not key.startswith("@") and key != "action_mask")
    columns = rollout.obs[key], rollout.reward, rollout.next_obs[key]
    columns += rollout.terminated, rollout.truncated
    present = rollout.present[:, row].bool()
    return list(zip(*(own[present, row].tolist() for own in columns), strict=True))


def collect(build, *words):
    rollout = build(*words, "eval.episodes=0").trainer.collector.collect()
    return rollout, rollout.episodes


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_one_agent_trains_as_the_gymnasium_env_does(cli, env):
    cli(*QUICK, f"env={env}", "env.max_episode_steps=17", "dir=plain")
    cli(*QUICK, game("Solo"), f"env.kwargs.name={env}", "dir=game")
    assert rows("game/episodes.csv") == rows("plain/episodes.csv")
    assert_close(weights("game"), weights("plain"), atol=1e-5, rtol=1e-4)


def test_an_agent_ends_by_its_own_flags_and_stores_nothing_while_it_is_out(build):
    rollout, episodes = collect(build, game("Shifts"), "env.num_envs=1", "algo.rollout_steps=10")
    done = [([0, 0], 1, [0, 1], False, False), ([0, 1], 2, [0, 2], True, False)]
    cut = [([1, t], 11 + t, [1, t + 1], False, t == 2) for t in range(3)]
    late = [([2, t], 21 + t, [2, t + 1], t == 4, False) for t in range(2, 5)]
    assert [steps_of(rollout, row) for row in range(3)] == [done * 2, cut * 2, late * 2]
    assert [(own["step"], own["length"], own["return"]) for own in episodes] == [
        (step, 5, pytest.approx((3 + 36 + 72) / 3)) for step in (5, 10)
    ]


@pytest.mark.parametrize("mask", ["info", "observation"])
@pytest.mark.parametrize("opponent", ["null", "random", "self"])
def test_what_arrives_between_turns_belongs_to_the_last_move(build, opponent, mask):
    words = game("Nim"), "env.kwargs.toll=0.125", f"env.kwargs.mask={mask}"
    rollout, _ = collect(build, *words, f"env.opponent={opponent}", "algo.rollout_steps=64")
    ends, takes = [], rollout.sample[:, 0].flatten()[rollout.present[:, 0].bool()] + 1
    for take, step in zip(takes.tolist(), steps_of(rollout, 0), strict=True):
        before, reward, after, terminated, truncated = step
        answer = before - take - after  # the stones that the other player took
        outcome = 0 if after else -1 if answer else 1
        assert answer in ((1, 2, 3) if before > take else (0,))
        assert (reward, terminated, truncated) == (outcome - answer / 8, after == 0, False)
        ends.append(outcome)
    assert set(ends) == {-1, 0, 1}
    assert set(rollout.obs["@task"].flatten().tolist()) == {0, 1}


def test_a_time_limit_truncates_the_player_who_waits(build):
    words = game("Nim"), "env.kwargs.fewest=11", "env.max_episode_steps=3", "env.opponent=random"
    rollout, episodes = collect(build, *words)
    assert not rollout.terminated.any()
    assert int(rollout.truncated.sum()) == len(episodes) > 4
    assert all(episode["draw"] for episode in episodes)


def test_learners_keep_their_seats(build):
    words = game("Unlike"), "env.opponent=random", "env.learners=[large]"
    rollout, episodes = collect(build, *words)
    assert torch.equal(rollout.obs["@task"][0], torch.tensor([1, 2, 1, 2]))
    assert all("return/small" not in episode for episode in episodes)


def test_workers_change_no_result(cli):
    words = game("Nim"), *QUICK, "env.opponent=self", "env.pool.every=32"
    cli(*words, "dir=serial")
    cli(*words, "env.workers=2", "dir=workers")
    assert rows("workers/episodes.csv") == rows("serial/episodes.csv")
    assert_close(weights("workers"), weights("serial"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["env=CartPole-v1", "env.opponent=self"], "is for a PettingZoo env"),
        ([game("Solo"), "env.opponent=self"], "has no agent to play"),
        ([game("Nim"), "env.opponent=slef"], "should be self, random, a run"),
        ([game("Nim"), "env.learners=[player_0]"], "needs someone to play"),
        ([game("Nim"), "env.opponent=random", "env.learners=[playr_0]"], "player_0"),
        ([game("Nim"), "env.central_critic=true"], "needs the env's state()"),
        ([game("Mismatched")], "may differ only if"),
    ],
)
def test_bad_input(cli, words, cause):
    assert cause in cli(*QUICK, *words, expect=2).err


def test_a_game_that_drops_the_losers_reward_is_stopped(cli):
    assert "its last reward is lost" in cli(*QUICK, game("Forgetful"), expect=1).err
