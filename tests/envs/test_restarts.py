"""Envs that fail: what is saved, `env.timeout` and `env.restarts`."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import rltrain
from rltrain.envs.vector import workers
from tests.helpers import QUICK, ROOT, column, faulty, info, rows, small, weights

ENVS = ROOT / "tests" / "envs" / "failing_envs.py"
CLOCK = f"env={ENVS}:Clock"
NO_EVALUATION = "eval.episodes=0"


@pytest.fixture(autouse=True)
def _workers_find_the_tests(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def failing(fault, at=25):
    return CLOCK, f"env.kwargs.fault={fault}", f"env.kwargs.at={at}", "env.timeout=1s"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "the simulator went away"),
        ("exit", "SystemExit"),
        ("nan", "NaN or infinity in its reward"),
        ("hang", "hung for longer than env.timeout=1s"),
    ],
)
def test_a_fault_in_the_trainers_process_saves_the_last_whole_round(cli, fault, cause):
    words = *QUICK, NO_EVALUATION, "env.workers=0"
    message = cli(*failing(fault, at=40), *words, "dir=run", expect=1).err
    assert cause in message
    assert "saved at step 64" in message
    assert "env.restarts" in message
    cli(CLOCK, *words, "steps=64", "dir=sound")
    assert_close(weights("run"), weights("sound"), rtol=0, atol=0)
    assert rows("run/episodes.csv") == rows("sound/episodes.csv")
    assert "Resuming at step 64, but not exactly" in cli("resume", "run").err
    assert info("run")["status"] == "finished"


def test_a_fault_in_an_evaluation_loses_nothing_and_the_resume_is_exact(cli):
    words = faulty("Drift"), *QUICK, "eval.every=64"
    cli(*words, f"eval.env.wrappers=[{ENVS}:FailsOnce]", "dir=run", expect=1)
    assert "Resuming at step 64." in cli("resume", "run").err
    cli(*words, "dir=sound")
    assert_close(weights("run"), weights("sound"), rtol=0, atol=0)
    assert rows("run/eval.csv") == rows("sound/eval.csv")


def test_eval_ends_an_env_that_hangs(cli):
    cli(CLOCK, *QUICK, NO_EVALUATION, "dir=run")
    words = "episodes=1", "env.kwargs={fault:hang,at:2}", "env.timeout=0.5s"
    assert "env.timeout=0.5s" in cli("eval", "run", *words, expect=1).err


def assert_no_step_spans_a_break(collector, rounds=3):
    """Each step of a Clock adds 1 to its age. The next row goes on from there, or starts anew."""
    names = "present", "terminated", "truncated", "episode_start", "reward"
    parts, episodes = [], []
    for _ in range(rounds):
        rollout = collector.collect()
        columns = rollout.obs["obs"], rollout.next_obs["obs"], *(getattr(rollout, x) for x in names)
        parts.append([each.clone() for each in columns])
        episodes += rollout.episodes
    obs, next_obs, present, terminated, truncated, starts, reward = map(
        torch.cat, zip(*parts, strict=True)
    )
    assert torch.equal((next_obs - obs)[present].unique(dim=0), torch.tensor([[1.0, 0.0]]))
    assert torch.equal(starts[present], obs[..., 0][present] == 0)
    goes_on = (present & ~terminated & ~truncated)[:-1]
    assert torch.equal(goes_on, (present & ~starts)[1:])
    assert torch.equal(next_obs[:-1][goes_on], obs[1:][goes_on])
    assert (reward[present] == 1).all()
    assert {(episode["return"], episode["length"]) for episode in episodes} == {(10.0, 10)}
    assert len(episodes) == terminated.sum()
    return (~present).nonzero()[:, 0].tolist()


@pytest.mark.parametrize(
    ("fault", "way"),
    [("die", "compiled"), ("hang", "compiled"), ("nan", "served"), ("raise", "in step")],
)
def test_a_failed_env_is_made_anew_and_no_step_spans_the_break(build, fault, way):
    built = build(*failing(fault), "env.workers=auto", "env.restarts=1", NO_EVALUATION)
    collector = built.trainer.collector
    if way == "compiled":
        built.compiler.programs[:] = [collector.acting.program]
        built.compiler.compile()
    elif way == "in step":
        collector._have_actors = lambda: False
    assert assert_no_step_spans_a_break(collector) == [24]
    assert built.trainer.restarts.count == 1


@pytest.mark.parametrize(
    "fault", ["blind", pytest.param("orphan", marks=pytest.mark.posix("forks"))]
)
def test_the_envs_that_share_a_failed_worker_start_anew_too(build, fault):
    built = build(
        *failing(fault), "env.timeout=null", "env.workers=1", "env.restarts=1", NO_EVALUATION
    )
    assert assert_no_step_spans_a_break(built.trainer.collector) == [24, 24]


def test_one_row_of_a_batched_env_is_reset_alone(build, cli):
    words = f"env={ENVS}:Clocks", "env.restarts=1", NO_EVALUATION, "env.replay_actions=false"
    assert assert_no_step_spans_a_break(build(*words).trainer.collector) == [24]
    refusal = cli(*small(*words), "env.kwargs.resets_rows=false", expect=2).err
    assert "reset one row alone" in refusal


def test_a_replay_holds_no_step_across_the_break(build):
    words = "algo=dqn", *failing("raise", at=7), "env.restarts=1", "algo.n_step=3", NO_EVALUATION
    trainer = build(*words, "env.workers=1", "algo.batch_size=512").trainer
    for _ in range(5):
        trainer.algorithm.update(trainer.collector.collect(), 0.0)
    batch = trainer.algorithm.experience.sampler.sample()
    age, name = (batch.next_obs["obs"] - batch.obs["obs"]).T
    assert trainer.restarts.count == 1
    assert set(age.tolist()) == {1, 2, 3}
    assert not name.any()


def test_a_game_is_made_anew(cli):
    cli(f"env={ENVS}:BrokenShifts", *QUICK, NO_EVALUATION, "env.restarts=1", "dir=run")
    assert column("run/metrics.csv", "episode/restarts") == [0, 1, 1]


def test_an_evaluation_plays_another_episode_in_place_of_a_broken_one(cli):
    cli(CLOCK, *QUICK, NO_EVALUATION, "dir=run")
    words = "episodes=2", "length_cap=10", "env.kwargs={fault:die,at:7}", "env.restarts=1"
    result = cli("eval", "run", *words, "--json")
    assert "Restart 1 of 1" in result.err
    assert json.loads(result.out).items() >= {"return_mean": 10, "length_mean": 10}.items()


def test_restarts_are_counted_over_a_resume_and_a_simulator_may_be_down_a_while(cli, monkeypatch):
    pauses = []
    monkeypatch.setattr(workers.time, "sleep", pauses.append)
    Path("down").touch()
    words = *failing("raise"), *QUICK, NO_EVALUATION, "env.workers=1", "dir=run"
    assert "not back yet" in cli(*words, "env.restarts=2").err
    assert 1 in pauses
    assert column("run/metrics.csv", "episode/restarts") == [0, 2, 2]
    Path("failed").unlink()
    assert "It has had 2 restarts" in cli("resume", "run", "steps=192", expect=1).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [([CLOCK, "env.workers=0"], "in workers"), (["env=ALE/Pong-v5"], "cannot make one game anew")],
)
def test_restarts_are_refused_where_they_cannot_work(cli, words, cause):
    assert cause in cli(*words, *QUICK, "env.restarts=1", expect=2).err


def test_a_curriculum_goes_on_from_the_checkpoint_before_a_fault(cli):
    words = *failing("raise", at=55), f"env={ENVS}:Levels", *QUICK, NO_EVALUATION, "steps=192"
    cli(*words, "env.log_keys=[level]", "checkpoint.every=64", "dir=run", expect=1)
    assert info("run")["step"] == 96
    assert "is from step 64" in cli("resume", "run").err
    levels = [int(float(x["level"])) for x in rows("run/episodes.csv") if int(x["step"]) > 96]
    assert levels[0] == 5  # the episode after the fourth, which was under way at step 64


def test_faults_that_follow_from_the_seed_resume_exactly_and_keep_to_the_schedule(cli):
    words = f"env={ENVS}:Levels", "env.kwargs.unlucky=true", "env.restarts=9", *QUICK
    words = *words, "env.schedule.speed={start:0,end:1}", "env.log_keys=[speed]", NO_EVALUATION
    cli(*words, "steps=192", "dir=unbroken")
    rltrain.train(*words, "steps=192", "dir=run", callback=lambda row: row["step"] < 64)
    cli("resume", "run")
    restarts = column("run/metrics.csv", "episode/restarts")
    assert restarts[1] < restarts[-1]
    assert rows("run/episodes.csv") == rows("unbroken/episodes.csv")
    assert_close(weights("run"), weights("unbroken"), rtol=0, atol=0)
    for episode in rows("run/episodes.csv"):
        assert float(episode["speed"]) == pytest.approx((int(episode["step"]) - 20) / 192)


def test_a_resume_may_turn_restarts_on_while_a_round_waits(cli):
    words = faulty("Drift"), *QUICK, NO_EVALUATION, "algo.overlap=true", "env.workers=1"
    cli(*words, "env.restarts=1", "dir=unbroken")
    rltrain.train(*words, "dir=run", callback=lambda row: False)
    cli("resume", "run", "env.restarts=1")
    assert_close(weights("run"), weights("unbroken"), rtol=0, atol=0)
