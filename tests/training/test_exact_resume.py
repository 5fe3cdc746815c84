"""A run that goes on from a checkpoint equals one that was never interrupted, bit for bit."""

import shutil
from pathlib import Path

import pytest
from torch.testing import assert_close

from rltrain.training.evaluations import Evaluations
from tests.helpers import HISTORY, faulty, feature, game, info, mixed, rows, small, weights

RUN = (
    *("steps=192", "checkpoint.every=96", "checkpoint.keep=9", "log.every=64", "eval.every=64"),
    *(
        "eval.episodes=1",
        "eval.final_episodes=1",
        "eval.length_cap=20",
        "algo.lr={start:3e-3,end:0}",
    ),
)
COMPILED = "device.compile=true"
SELF_PLAY = game("Nim"), "env.opponent=self", "env.pool.every=32", "env.pool.size=3"
SHORT = "env.max_episode_steps=29"
CLOCKS = ("time", "speed/")


def resumed_and_unbroken(cli, *words, on_resume=()):
    """The copy loses its last checkpoint, like a run that was killed before it."""
    cli(*small(*words), *RUN, "dir=unbroken")
    shutil.copytree("unbroken", "resumed")
    Path("resumed/checkpoints/000000000192.pt").unlink()
    Path("resumed/run.json").write_text(
        Path("resumed/run.json").read_text().replace('"finished"', '"running"')
    )
    notices = cli("resume", "resumed", *on_resume).err
    assert "Resuming at step 96" in notices
    return notices


def results(folder):
    metrics = rows(f"{folder}/metrics.csv")
    metrics = [{k: v for k, v in row.items() if not k.startswith(CLOCKS)} for row in metrics]
    return rows(f"{folder}/episodes.csv"), rows(f"{folder}/eval.csv"), metrics


def assert_exact():
    assert info("resumed")["resumes"][0]["exact"]
    for name in ("last", "best"):
        assert_close(weights("resumed", name), weights("unbroken", name), rtol=0, atol=0)
    assert results("resumed") == results("unbroken")
    assert int(results("resumed")[0][-1]["step"]) > 96


@pytest.mark.parametrize(
    "words",
    [
        ["env=CartPole-v1"],
        ["env=PendulumNoVel-v1", SHORT, "network=lstm", "algo.context_length=5", *HISTORY],
        [feature("Toll"), "algo.cost_limit=2", "env.kwargs.length=7"],
        [*mixed("image grid", "multi"), "network=gru", "env.frame_stack=2", "algo.cost_limit=0"],
        ["algo=sac", "env=Pendulum-v1", SHORT, "algo.n_step=3", "algo.buffer_size=50"],
        ["algo=td3", "env.tasks=[Pendulum-v1,Pendulum-v1]", SHORT, "algo.noise.kind=ou"],
        ["algo=fast_td3", "env=TorchPendulum", "env.kwargs.episode_steps=29", *HISTORY],
        ["algo=dqn", "env=CartPole-v1", "env.frame_stack=3", "algo.target_every=24"],
        [faulty("Curriculum"), "env.max_episode_steps=13", "env.replay_actions=false"],
        ["env=CartPole-v1", f"env.wrappers=[{faulty('Counted').removeprefix('env=')}]"],
        ["env=CartPole-v1", "network=lstm", COMPILED],
        ["algo=td3", "env=Pendulum-v1", SHORT, COMPILED],
        [game("Shifts"), "network=gru", "env.frame_stack=2", *HISTORY],
        ["algo=sac", game("Unlike"), "env.kwargs.boxes=true", "algo.n_step=2"],
        [*SELF_PLAY, "network=gru", COMPILED],
        ["algo=dqn", *SELF_PLAY, "env.kwargs.fewest=1"],
        [feature("Toll"), "algo.cost_limit=2", "network=gru", "algo.overlap=true", SHORT],
    ],
    ids=" ".join,
)
def test_every_algorithm_and_feature_resumes_exactly(cli, words):
    resumed_and_unbroken(cli, *words)
    assert_exact()


@pytest.mark.parametrize(
    ("env", "package"),
    [
        ("LunarLander-v3", "Box2D"),
        ("BipedalWalker-v3", "Box2D"),
        ("Hopper-v5", "mujoco"),
        ("Ant-v5", "mujoco"),
    ],
)
def test_physics_engines_resume_exactly(cli, env, package):
    pytest.importorskip(package)
    resumed_and_unbroken(cli, f"env={env}", SHORT)
    assert_exact()


@pytest.mark.parametrize("env", ["Drift", "Curriculum"])
def test_a_run_without_workers_resumes_exactly_with_them(cli, env):
    resumed_and_unbroken(cli, faulty(env), on_resume=["env.workers=2"])
    assert info("resumed")["resolved"]["workers"] == 2
    assert_exact()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([faulty("Unseeded")], "did not repeat its episode"),
        ([faulty("Drift"), "env.replay_limit=7"], "longer than env.replay_limit=7"),
        ([faulty("Curriculum"), "env.kwargs.keepsake=true"], "Path is not plain data"),
        (["algo=dqn", faulty("Robot"), "env.replay_actions=false"], "replay_actions is false"),
    ],
)
def test_what_cannot_be_exact_starts_new_episodes_and_says_so(cli, words, cause):
    assert cause in resumed_and_unbroken(cli, *words)
    (resume,) = info("resumed")["resumes"]
    assert not resume["exact"]
    assert cause in resume["why_not"]
    later = [row for row in rows("resumed/episodes.csv") if int(row["step"]) > 96]
    assert [(row["step"], row["length"]) for row in later[:2]] == [("136", "20")] * 2


def test_without_action_replay_an_env_takes_no_step_beyond_those_trained_on(cli):
    words = faulty("Robot"), "env.replay_actions=false", "eval.episodes=0", "dir=run"
    cli(*small(*words), "steps=96")
    cli("resume", "run", "steps=128")
    assert len(Path("moves").read_text()) == 128


def test_a_row_that_is_logged_right_after_a_resume_has_the_schedules_of_its_step(cli, monkeypatch):
    words = *small("algo=dqn", "env=CartPole-v1"), *RUN
    cli(*words, "dir=unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(Evaluations, "run_final", lambda *arguments: 1 / 0)
        cli(*words, "dir=resumed", expect=1)
    assert "Resuming at step 192" in cli("resume", "resumed").err
    assert_exact()
