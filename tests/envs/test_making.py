import shutil
from pathlib import Path

import pytest

from tests.helpers import QUICK, TOYS, column, info, toy


@pytest.mark.parametrize(
    "words",
    [
        ["env=CartPole-v1", "env.max_episode_steps=4"],
        ["env=Blackjack-v1"],
        ["env=FrozenLake-v1", "env.kwargs.map_name=8x8", "env.max_episode_steps=4"],
        [  # each of its resets loads the game again
            *("env=ALE/Pong-v5", "env.kwargs.obs_type=ram", "env.max_episode_steps=4"),
            *("env.num_envs=1", "algo.rollout_steps=4", "steps=4", "eval.final_episodes=1"),
        ],
        ["env=gymnasium.envs:CartPole-v1", "env.max_episode_steps=4"],
        ["env=tests.toy_envs:short_cartpole", "env.kwargs.limit=4"],
        [toy("Constant"), "env.kwargs.terminate_after=4"],
        [toy("Constant"), "env.max_episode_steps=4"],
    ],
)
def test_every_form_of_id_trains(cli, words):
    cli(*QUICK, "steps=32", *words, "eval.env.num_envs=1", "dir=run")
    assert 1 <= max(column("run/episodes.csv", "length")) <= 4


@pytest.mark.parametrize("folder", ["my envs", "a=b,c", "é [1] (x)", "it's ~%20", "../up"])
def test_odd_paths_work_for_envs_and_runs(cli, tmp_path, monkeypatch, folder):
    (tmp_path / "cwd" / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "cwd")
    shutil.copy(TOYS, Path(folder, "maze.py"))
    cli(f"env=./{folder}/maze.py:Reach", *QUICK, "steps=32", f"dir={folder}/run")
    run = Path(folder, "run").resolve()
    monkeypatch.chdir(tmp_path)
    cli("resume", str(run), "steps=64")
    assert info(run)["step"] == 64
    assert "over 2 episodes" in cli("eval", str(run), "episodes=2").out


def test_a_tilde_is_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("home").mkdir()
    shutil.copy(TOYS, "home/maze.py")
    cli("env=~/maze.py:Reach", *QUICK, "dir=~/run")
    assert info("home/run")["status"] == "finished"


def test_an_env_file_imports_its_neighbours_and_a_later_edit_is_reported(cli):
    Path("envs").mkdir()
    shutil.copy(TOYS, "envs/neighbour_of_maze.py")
    Path("envs/maze.py").write_text("from neighbour_of_maze import Reach\n", encoding="utf-8-sig")
    cli("env=envs/maze.py:Reach", *QUICK, "dir=run")
    assert "has changed" not in cli("eval", "run").err
    Path("envs/maze.py").write_text("from neighbour_of_maze import Reach  # edited\n")
    assert "maze.py has changed" in cli("eval", "run").err
    assert "maze.py has changed" in cli("resume", "run", "steps=128").err


def test_a_run_follows_its_env_file_to_a_new_place(cli):
    Path("before").mkdir()
    shutil.copy(TOYS, "before/maze.py")
    cli("env=before/maze.py:Reach", *QUICK, "dir=run")
    Path("before").rename("after")
    assert "cannot change" in cli("resume", "run", "env=after/maze.py:Secret", expect=2).err
    cli("resume", "run", "steps=128", "env=after/maze.py:Reach")


def test_an_env_that_changes_its_kwargs_changes_no_others(cli):
    cli(toy("Hoarder"), "env.kwargs.goals=[0]", *QUICK, "dir=run")
    cli("run/config.yaml", "dir=again")
    assert set(column("again/episodes.csv", "return")) == {2}


def test_each_env_of_a_sweep_imports_its_own_neighbours(cli):
    for reward in (1, 100):
        Path(f"pays{reward}").mkdir()
        Path(f"pays{reward}/pay.py").write_text(f"REWARD = {reward}")
        Path(f"pays{reward}/maze.py").write_text(
            "from pay import REWARD\nfrom tests.toy_envs import Constant\n"
            "def make(): return Constant(REWARD, 1)"
        )
    table = cli("-m", "env=pays1/maze.py:make,pays100/maze.py:make", *QUICK).out.splitlines()
    assert [float(line.split()[-1]) for line in table[1:3]] == [1, 100]


def test_a_second_run_in_one_process_sees_an_edit_of_its_env_file(cli):
    for reward in (1, 20):
        code = (
            "from gymnasium import make as base, wrappers\n"
            f"make = lambda: wrappers.TransformReward(base('CartPole-v1', 1), lambda _: {reward})"
        )
        Path("edited.py").write_text(code)
        cli("env=./edited.py:make", *QUICK, f"dir={reward}")
        assert info(str(reward))["final_evaluation"]["return_mean"] == reward
