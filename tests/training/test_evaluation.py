import pytest
import torch
from torch.testing import assert_close

from rltrain.collecting.acting import Acting
from rltrain.envs.restore.journal import JournaledEnvs
from rltrain.runtime.seeds import Seeds
from rltrain.training.evaluator import Evaluator
from tests.helpers import QUICK, column, compose, info, rows, serial, toy, weights
from tests.toy_envs import Constant


def test_short_episodes_do_not_crowd_out_long_ones(build):
    envs = JournaledEnvs(
        serial([Constant(terminate_after=n) for n in (1, 100)]), compose("env=CartPole-v1").run.env
    )
    actor = build(toy("Constant")).trainer.algorithm.model.actor
    acting = Acting(actor, envs, torch.device("cpu"))
    scores = Evaluator(envs, acting, Seeds(0), True, 1000, None, print).evaluate(2, final=False)
    assert scores == {"episodes": 2, "return_mean": 50.5, "return_std": 49.5, "length_mean": 50.5}


@pytest.mark.parametrize("deterministic", ["true", "false"])
def test_periodic_starts_repeat_and_the_final_ones_are_fresh(build, deterministic):
    words = "env=Pendulum-v1", "env.max_episode_steps=5", f"eval.deterministic={deterministic}"
    evaluator = build(*words).trainer.evaluations.evaluator
    first = evaluator.evaluate(3, final=False)
    assert evaluator.evaluate(3, final=True) != first
    assert evaluator.evaluate(3, final=False) == first


def test_the_episodes_do_not_depend_on_how_many_envs_play_them(build):
    words = "env=Pendulum-v1", "env.max_episode_steps=5"
    narrow, wide = (
        build(*words, f"eval.env.num_envs={n}").trainer.evaluations.evaluator for n in (2, 5)
    )
    assert narrow.evaluate(5, final=True) == pytest.approx(wide.evaluate(5, final=True))


def test_an_endless_episode_is_cut_with_a_notice(cli):
    result = cli(toy("Constant"), *QUICK, "eval.length_cap=40", "dir=run")
    assert "cut at 40 steps" in result.err
    assert info("run")["final_evaluation"]["return_mean"] == 40


def test_a_held_out_env_overrides_single_kwargs(cli):
    training = "env.kwargs.terminate_after=2", "env.kwargs.reward=3"
    cli(toy("Constant"), *QUICK, *training, "eval.env.kwargs.terminate_after=5", "dir=run")
    assert set(column("run/episodes.csv", "return")) == {6}
    assert column("run/eval.csv", "return_mean") == [15]


def test_watching_a_run_does_not_change_it(cli):
    words = "env=CartPole-v1", *QUICK, "steps=320"
    cli(*words, "dir=quiet", "eval.episodes=0", "log.every=1000")
    cli(*words, "dir=busy", "eval.every=32", "eval.deterministic=false", "checkpoint.every=32")
    assert rows("quiet/episodes.csv") == rows("busy/episodes.csv")
    assert_close(weights("quiet"), weights("busy"), rtol=0, atol=0)
    cli(*words, "dir=other", "seed=1")
    assert rows("quiet/episodes.csv") != rows("other/episodes.csv")


def test_stop_at_finishes_the_run_early(cli):
    cli("env=CartPole-v1", *QUICK, "eval.every=32", "eval.stop_at=5", "dir=run")
    assert (info("run")["status"], info("run")["step"]) == ("finished", 32)
    assert column("run/eval.csv", "episodes") == [2]
    cli("resume", "run", "eval.stop_at=null")
    assert info("run")["step"] == 96


def test_an_episode_that_the_cap_cuts_still_has_its_logged_keys(cli):
    words = "env=FrozenLake-v1", "env.kwargs.desc=[SF,FF]", "env.log_keys=[prob:sum]"
    result = cli(*QUICK, *words, "eval.length_cap=6", "dir=run")
    assert "cut at 6 steps" in result.err
    assert info("run")["final_evaluation"]["prob:sum_mean"] == pytest.approx(6 / 3)
