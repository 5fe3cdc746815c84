"""`match`, `eval`, `check`, `export` and `policy.act` for runs with several agents."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrain
from tests.game_envs import Unlike
from tests.helpers import QUICK, game, info

SELF_PLAY = (*QUICK, game("Nim"), "env.opponent=self")


def test_a_match_swaps_seats(cli):
    cli(*SELF_PLAY, "dir=run")
    first_wins = "env.kwargs.fewest=1", "env.kwargs.most=11"
    (pair,) = json.loads(cli("match", "random", "run", "episodes=40", "--json").out)
    assert (pair["first"], pair["second"]) == ("random", "run")
    assert (pair["wins"] + pair["losses"], pair["draws"]) == (40, 0)
    assert pair["wins_interval"][0] < pair["wins"] / 40 < pair["wins_interval"][1]

    one_stone = "env.kwargs.fewest=1", "env.kwargs.most=1"  # whoever starts wins
    cli(*SELF_PLAY, *one_stone, "dir=forced")
    words = "match", "forced/last.pt", "forced", "random", "episodes=10", "trust_code=true"
    pairs = json.loads(cli(*words, "--json").out)
    assert [(own["wins"], own["losses"]) for own in pairs] == [(5, 5)] * 3
    assert "different envs" in cli("match", "run", "forced", expect=2).err
    assert "rating" in cli("match", "run", "random", *first_wins, "episodes=4").out


def test_what_a_match_refuses(cli):
    cli("env=CartPole-v1", *QUICK, "dir=single")
    cli(*SELF_PLAY, "dir=run")
    assert "Name 2 to" in cli("match", "run", expect=2).err
    assert "rltrain compare" in cli("match", "single", "random", expect=2).err
    assert "trust_code" in cli("match", "run/last.pt", "random", expect=2).err
    assert "a single agent" in cli(*QUICK, game("Nim"), "env.opponent=single", expect=2).err


def test_a_game_cannot_be_recorded(cli):
    pytest.importorskip("minari")
    cli(*SELF_PLAY, "dir=run")
    assert "one agent" in cli("record", "run", "out=data", expect=2).err


def test_eval_repeats_the_final_evaluation_and_takes_another_opponent(cli):
    cli(*SELF_PLAY, "eval.final_episodes=30", "dir=run")
    final = info("run")["final_evaluation"]
    scores = json.loads(cli("eval", "run", "episodes=30", "--json").out)
    assert all(scores[key] == final[key] for key in ("win_rate", "length_mean"))
    other = json.loads(cli("eval", "run", "episodes=30", "env.opponent=self", "--json").out)
    assert other["win_rate"] + other["loss_rate"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "agents"), [("Unlike", "1 x small, 2 x large"), ("Nim", "2 x player, turn by turn")]
)
def test_check_names_the_agents(cli, monkeypatch, name, agents):
    monkeypatch.setattr("rltrain.reports.env_check._STEPS", 100)
    assert agents in cli("check", game(name)).out


@pytest.mark.parametrize("boxes", [False, True])
def test_each_agent_acts_in_its_own_spaces_and_so_does_the_export(cli, boxes):
    cli(game("Unlike"), f"env.kwargs.boxes={boxes}", *QUICK, "algo.lr=0.05", "dir=run")
    assert "small_0, large_0, large_1" in cli("export", "run", "format=pt2").out
    policy, exported = rltrain.load("run"), torch.export.load("run/last.pt2").module()
    env = Unlike(boxes)
    for seed in range(6):
        obs, _ = env.reset(seed)
        together = policy.act_batch(list(obs.values()), agent=list(obs))
        for task, (agent, own) in enumerate(obs.items()):
            action, size = policy.act(own, agent=agent), len(own)
            assert env.action_space(agent).contains(action)
            np.testing.assert_allclose(together[task], action, atol=1e-5)
            padded = torch.from_numpy(np.pad(own, (0, 4 - size)))[None]
            given = exported(padded, torch.tensor([task]))[0].numpy()
            np.testing.assert_allclose(given[:size] if boxes else given, action, atol=1e-5)
    with pytest.raises(rltrain.errors.BadInput, match="Say who acts"):
        policy.act(obs["small_0"])


def test_a_game_is_filmed(cli):
    av = pytest.importorskip("av")
    cli(game("Unlike"), *QUICK, "dir=run")
    cli("eval", "run", "episodes=1", "video=game.mp4")
    with av.open(str(Path("game.mp4"))) as video:
        shades = [frame.to_ndarray(format="rgb24").mean() for frame in video.decode(video=0)]
    assert shades == pytest.approx([0, 50, 100, 150, 200, 250], abs=5)
