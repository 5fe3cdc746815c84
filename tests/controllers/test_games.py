"""Controllers as opponents, as teams and in matches."""

import json
import shutil
from pathlib import Path

import pytest

from tests.controllers.naming import OWN, own, scores
from tests.helpers import NO_TRIAL, QUICK, game, info
from tests.training.test_exact_resume import assert_exact, resumed_and_unbroken

NIM = game("Nim"), NO_TRIAL


def test_it_is_asked_only_at_its_turns_as_a_player_and_as_the_opponent(cli):
    words = own("MovesInTurn"), *NIM, f"env.opponent={own('MovesInTurn')}", "env.kwargs.fewest=1"
    played = scores(cli, *words, "episodes=40", "env.num_envs=3")
    assert 0 < played["win_rate"] == pytest.approx(1 - played["loss_rate"])


@pytest.mark.parametrize(("name", "boxes"), [("own_target", False), ("own_box", True)])
def test_each_role_has_its_own_spaces(cli, name, boxes):
    words = game("Unlike"), f"env.kwargs.boxes={boxes}", NO_TRIAL, "episodes=3"
    assert scores(cli, own(name), *words)["return_mean"] == 5
    assert scores(cli, "random", *words)["return_mean"] < 4


def test_a_forbidden_move_names_the_opponent_and_the_agent(cli):
    words = *QUICK, *NIM, f"env.opponent={own('always_three')}"
    error = cli(*words, expect=1).err
    assert "always_three gave the action 3 at step" in error
    assert "of player_" in error
    assert "the action mask forbids it" in error


def test_a_match_of_controllers_alone(cli):
    words = own("perfect_nim"), own("one_stone"), "random", *NIM, "env.kwargs.fewest=11"
    pairs = json.loads(cli("match", *words, "episodes=39", "--json").out)
    assert [pair["wins"] + pair["losses"] for pair in pairs] == [40] * 3
    assert pairs[0]["wins"] == 40  # it starts from a winning pile, or is left one
    assert pairs[1]["first_rating"] > pairs[1]["second_rating"]
    assert "a single agent" in cli("match", own("swing"), "random", "env=Pendulum-v1", expect=2).err


def test_ppo_learns_to_exploit_a_controller_and_outranks_it(cli):
    learning = "steps=4000", "env.num_envs=16", "algo.batch_size=64", "algo.lr=0.02"
    cli(*QUICK, *NIM, f"env.opponent={own('one_stone')}", *learning, "dir=run")
    assert info("run")["env_files"][-1]["path"] == str(OWN)
    assert scores(cli, "run", "episodes=40")["win_rate"] > 0.9
    stronger = f"env.opponent={own('perfect_nim')}"
    assert scores(cli, "run", "episodes=40", stronger)["win_rate"] < 0.6
    (pair,) = json.loads(cli("match", own("one_stone"), "run", "episodes=40", "--json").out)
    assert (pair["first"], pair["losses"] > 30) == (own("one_stone"), True)


def test_an_opponent_with_state_resumes_exactly(cli):
    resumed_and_unbroken(cli, *NIM, f"env.opponent={own('MovesInTurn')}")
    assert_exact()


def test_a_lone_policy_file_does_not_run_its_opponent(cli):
    pytest.importorskip("pettingzoo")
    code = "open('ran', 'w').close()\ndef bot(obs): return obs['action_mask'].argmax()\n"
    Path("bot.py").write_text(code)
    cli(*QUICK, "env=classic/tictactoe-v3", "env.opponent=./bot.py:bot", "dir=run")
    shutil.copy("run/last.pt", "policy.pt")
    Path("bot.py").write_text(f"{code}# changed, so that it is imported anew\n")
    Path("ran").unlink()
    assert "bot.py:bot, which is code" in cli("eval", "policy.pt", expect=2).err
    cli("eval", "policy.pt", "env.opponent=random", "episodes=2")
    cli("match", "policy.pt", "random", "episodes=2")
    assert not Path("ran").exists()
    cli("eval", "policy.pt", "trust_code=true", "episodes=2")
    assert Path("ran").exists()


@pytest.mark.slow
def test_ppo_beats_a_scripted_player_at_noughts_and_crosses(cli):
    pytest.importorskip("pettingzoo")
    cli("env=classic/tictactoe-v3", f"env.opponent={own('noughts')}", "dir=run")
    pairs = json.loads(cli("match", "run", own("noughts"), "random", "episodes=400", "--json").out)
    assert pairs[0]["wins"] > 3 * pairs[0]["losses"]
    assert pairs[0]["first_rating"] > pairs[2]["first_rating"] > pairs[2]["second_rating"]
