"""What a game's episodes are scored with, against what the game is known to give."""

import json

import numpy as np
import pytest

from tests.helpers import QUICK, column, game, rows

TEAMS = "env.teams=[[player_0,player_2],[player_1,player_3]]"


def episodes_of(build, *words):
    return build(*words, "eval.episodes=0").trainer.collector.collect().episodes


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([game("Turns"), "env.kwargs.fault=never cleared"], "reward of 2, but its rewards"),
        ([game("Turns"), "env.kwargs.fault=never added"], "reward of 0, but its rewards"),
        ([game("Turns"), "env.kwargs.fault=paid late"], "player_0 gets a reward of 5 while"),
        ([game("Crew"), "env.kwargs.late=reward"], "hand_0 gets a reward of 1 while"),
        ([game("Crew"), "env.kwargs={late:reward,stays:true}"], "hand_0 gets a reward of 1 while"),
        ([game("Crew"), "env.kwargs={late:cost,stays:true}"], "hand_0 gets a cost of 1 while"),
        ([game("Sides"), "env.teams=[[player_0],[player_1]]"], "player_2 is in 0 of"),
        ([game("Sides"), "env.teams=[[player],[player_1]]"], "player_1 is in 2 of"),
        ([game("Sides"), "env.teams=[[player]]"], "two or more teams"),
        ([game("Sides"), "env.teams=[[playr_0],[player_1]]"], "Did you mean player_0?"),
        (["env=CartPole-v1", TEAMS], "env.teams is for a PettingZoo env"),
    ],
)
def test_what_cannot_be_scored_is_refused(cli, words, cause):
    assert cause in cli(*QUICK, *words, expect=2).err


@pytest.mark.parametrize("stays", [False, True])
def test_every_number_is_the_mean_over_the_agents_that_took_part(build, stays):
    words = game("Crew"), f"env.kwargs.stays={stays}", "env.log_keys=[cost:sum,time,time:mean]"
    first, *_ = episodes_of(build, *words, "algo.gamma=0.5", "algo.cost_limit=5")
    discounted = np.mean([sum(0.5**step for step in range(steps)) for steps in (2, 6)])
    expected = dict.fromkeys(["return", "cost", "cost:sum", "time"], 4)
    expected |= dict.fromkeys(["discounted_return", "discounted_cost"], discounted)
    expected |= {"time:mean": (1.5 + 3.5) / 2, "success": 1}
    assert {name: first[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["env.kwargs.wins=hand_1"], 1),  # hand 0 has left by then
        (["env.kwargs.wins=hand_0"], 0),
        (["env.kwargs.wins=hand_1", "env.max_episode_steps=4"], 1),
        (["env.kwargs.wins=hand_1", "env.max_episode_steps=1"], 0),  # both are still there
    ],
)
def test_success_is_that_of_all_who_stayed_longest(build, words, expected):
    first, *_ = episodes_of(build, game("Crew"), *words)
    assert first["success"] == expected
    assert not [name for name in first if name.startswith("@")]


@pytest.mark.parametrize(("opponent", "expected"), [("null", {3}), ("random", {2, 4})])
def test_in_turns_the_cost_is_of_the_same_agents_as_the_return(build, opponent, expected):
    episodes = episodes_of(build, game("Turns"), f"env.opponent={opponent}")
    assert {(own["return"], own["cost"]) for own in episodes} == {(x, x) for x in expected}


def test_a_resume_in_mid_episode_keeps_each_agents_columns(cli):
    words = game("Crew"), *QUICK, "env.log_keys=[cost:sum,time]", "algo.cost_limit=5"
    cli(*words, "steps=32", "dir=run")
    cli("resume", "run", "steps=64")
    assert {(x["cost"], x["cost:sum"], x["time"]) for x in rows("run/episodes.csv")} == {
        ("4.0",) * 3
    }


@pytest.mark.parametrize(
    "words",
    [
        ["env.opponent=random"],
        ["env.opponent=random", "env.learners=[player_2]", TEAMS],
        ["env.opponent=self", TEAMS],
    ],
    ids=["no teams", "a partner that does not learn", "teams"],
)
def test_a_partner_is_no_rival(build, words):
    episodes = episodes_of(build, game("Sides"), "env.log_keys=[own,best]", *words)
    assert all(own["loss"] == (own["own"] < own["best"]) for own in episodes)
    assert all(own["win"] == (own["return"] > own["opponent_return"]) for own in episodes)
    assert all(any(own[end] for own in episodes) for end in ("win", "draw", "loss"))


def test_the_agents_of_a_team_learn_together(build):
    collector = build(game("Sides"), TEAMS, "env.opponent=self", "env.num_envs=1").trainer.collector
    assert collector.collect().obs["@task"][:2].flatten(1).tolist() == [[0, 2], [1, 3]]


def test_equals_keep_their_rating_among_many_sides(cli):
    words = game("Sides"), "env.kwargs={players:4,sides:4,numbers:1000}", "env.opponent=self"
    cli(*QUICK, *words, "steps=320", "dir=run")
    assert np.mean(column("run/episodes.csv", "win")) == pytest.approx(1 / 4, abs=0.07)
    assert column("run/episodes.csv", "rating")[-1] == pytest.approx(1200, abs=60)
    (pair,) = json.loads(cli("match", "run", "random", "episodes=400", "--json").out)
    assert pair["first_rating"] == pytest.approx(1200, abs=20)


def test_a_match_shows_each_sides_return(cli):
    cli(*QUICK, game("Stakes"), "env.opponent=self", "dir=run")
    always = "episodes=400", "deterministic=true"
    (pair,) = json.loads(cli("match", "random", "run", *always, "--json").out)
    # The policy keeps to one move: rock wins 2 and loses 1, paper 1 and 1, and scissors 1 and 2.
    totals = [won * pair["losses"] - lost * pair["wins"] for won, lost in ((2, 1), (1, 1), (1, 2))]
    assert round(pair["second_return"] * 400) in totals
    assert pair["first_return"] == pytest.approx(-pair["second_return"])
    low, high = pair["first_return_interval"]
    assert 0.15 < high - low < 0.3
    assert "first's return" in cli("match", "run", "random", "episodes=2").out
