"""Envs as people write them give the right score, or a refusal that names the way out."""

import json
from pathlib import Path

import pytest
from torch.testing import assert_close

from rltrain.envs.checks import trials
from rltrain.envs.checks.traits import EnvTraits, try_out
from rltrain.envs.single import make_serial
from rltrain.reports.env_check import check_env
from tests.helpers import QUICK, column, compose, info, rows, trait, weights

TRIED = *QUICK, "env.isolate=auto", "eval.env.num_envs=1"
AS_RELEASED = "env.force_trial=true", "env.isolate=false", "env.running_normalizers=allow"


def final_return(folder="run"):
    return info(folder)["final_evaluation"]["return_mean"]


def eval_return(cli, *words):
    return json.loads(cli("eval", "run", *words, "--json").out)["return_mean"]


@pytest.mark.parametrize(
    "words",
    [[], ["env.workers=2", "eval.env.workers=1"], ["env.tasks=[{},{}]"], ["eval.video=true"]],
    ids=" ".join,
)
def test_every_reset_is_played(cli, words):
    if "eval.video=true" in words:
        pytest.importorskip("av")
    cli(trait("Diary"), *QUICK, "eval.env.num_envs=2", "eval.every=32", *words, "dir=run")
    cli("eval", "run", "episodes=3")
    diaries = [file.read_text() for file in Path().glob("diary-*")]
    assert len(diaries) >= 6
    assert [diary for diary in diaries if "RR" in diary or diary.endswith("R")] == []


@pytest.mark.parametrize("env", ["Days", "SavedDays"])
def test_no_scenario_is_skipped_and_each_evaluation_starts_from_the_first(cli, env):
    cli(trait(env), *TRIED, "env.num_envs=1", "eval.every=32", "dir=run")
    assert column("run/episodes.csv", "return") == pytest.approx(range(19))
    assert column("run/eval.csv", "return_mean") == pytest.approx([0.5] * 3)
    assert final_return() == pytest.approx(1)
    several = cli("eval", "run", "episodes=4", "env.num_envs=2").err
    assert f"keeps {env}.day" in several
    assert "repeat each other" in several


@pytest.mark.parametrize(
    ("env", "traits"),
    [
        ("Walk", EnvTraits()),
        ("Dice", EnvTraits()),
        ("OneSimulator", EnvTraits(shares_state=True)),
        ("Days", EnvTraits(remembers=["Days.day"])),
        ("Levels", EnvTraits(remembers=["Levels.episodes"])),
        ("Licensed", EnvTraits(only_one=True)),
    ],
)
def test_a_trial_tells_the_habits_apart(env, traits):
    options = compose(trait(env)).run.env
    assert try_out(lambda: make_serial(options, range(1), print), 64, 60) == traits


def test_instances_that_share_a_simulator_get_a_process_each(cli):
    assert "a process of its own" in cli(trait("OneSimulator"), *TRIED, "dir=run").err
    assert set(column("run/episodes.csv", "length")) == {5}
    assert final_return() == 5


def test_check_names_what_instances_share():
    findings = check_env(compose(trait("OneServer")).run.env)
    assert "share state" in findings.faults["shared"]
    assert "even from another process" in findings.faults["shared"]


def test_instances_that_share_a_server_are_refused_or_take_turns(cli, monkeypatch):
    monkeypatch.setattr(trials, "traits_of", lambda options: EnvTraits(True, True))
    assert "env.num_envs=1" in cli(trait("OneServer"), *TRIED, expect=2).err
    cli(trait("OneServer"), *TRIED, "env.num_envs=1", "eval.every=32", "dir=run")
    assert set(column("run/episodes.csv", "length")) == {5}


def test_a_released_run_keeps_its_shared_simulator_with_a_notice(cli):
    assert "scores are wrong" in cli(trait("OneSimulator"), *QUICK, *AS_RELEASED, "dir=run").err
    assert info("run")["resolved"]["workers"] == 0


def test_evaluation_takes_turns_on_the_only_instance_and_changes_no_result(cli):
    words = *QUICK, "env.num_envs=1", "eval.every=16"
    assert "takes turns" in cli(trait("Licensed"), *words, "dir=run").err
    cli(trait("Unlicensed"), *words, "dir=control")
    assert rows("run/episodes.csv") == rows("control/episodes.csv")
    assert rows("run/eval.csv") == rows("control/eval.csv")
    assert_close(weights("run"), weights("control"), rtol=0, atol=0)
    assert eval_return(cli, "episodes=3") == pytest.approx(final_return())
    cli("resume", "run", "steps=128")
    assert info("run")["resumes"][0]["exact"]


def test_more_instances_than_can_exist_get_a_hint(cli):
    assert "env.num_envs=1" in cli(trait("Licensed"), *QUICK, expect=2).err
    assert not Path("licence").exists()


@pytest.mark.parametrize(
    ("words", "key"),
    [
        ([trait("Walk"), "env.wrappers=[gymnasium.wrappers.NormalizeObservation]"], "obs"),
        ([trait("Walk"), f"env.wrappers=[{trait('Whitened')[4:]}]"], "obs"),
        ([trait("scaled"), "env.kwargs.kind=NormalizeReward"], "reward"),
        ([trait("gymnasium_vector"), "env.kwargs={mode:NextStep,kind:normalized}"], "reward"),
    ],
)
def test_running_normalizers_are_refused_but_kept_by_a_released_run(cli, words, key):
    assert f"algo.normalize_{key}=true" in cli(*words, *QUICK, expect=2).err
    old = *AS_RELEASED, "env.replay_actions=false"
    assert "its scores mislead" in cli(*words, *QUICK, *old).err


def test_seeds_fit_a_signed_integer_unless_the_run_is_a_released_one(cli):
    cli(trait("SeedIsReward"), *QUICK, "dir=new")
    cli(trait("SeedIsReward"), *QUICK, "env.seed_bits=32", "env.replay_actions=false", "dir=old")
    new, old = (column(f"{run}/episodes.csv", "return") for run in ("new", "old"))
    assert max(old) >= 2**31
    assert new == [seed % 2**31 for seed in old]


@pytest.mark.parametrize(
    "words",
    [
        [trait("modernised"), "env.max_episode_steps=9"],
        [trait("Seedless"), f"env.wrappers=[{trait('Modernised')[4:]}]", "env.max_episode_steps=9"],
        [trait("Priced"), "env.kwargs.cost={fuel:1,toll:2}"],
        [trait("Priced"), "env.kwargs.cost=null"],
        [trait("Priced"), "env.kwargs.cost=[1,2]"],
    ],
)
def test_adapters_and_costs_that_are_no_number_train(cli, words):
    cli(*words, *QUICK, "dir=run")
    assert final_return() == 5
    assert "cost" not in rows("run/episodes.csv")[0]


def test_a_constrained_run_needs_a_number_for_its_cost(cli):
    words = trait("Priced"), "env.kwargs.cost={fuel:1}", "algo.cost_limit=1"
    assert "numbers for the reward and any info['cost']" in cli(*words, *QUICK, expect=2).err


def test_tensors_with_gradients_are_read_as_numbers(cli):
    cli(trait("Differentiable"), *QUICK, "env.log_keys=[depth]", "dir=run")
    episode = rows("run/episodes.csv")[0]
    assert [float(episode[name]) for name in ("return", "cost", "depth")] == [5, 10, 3]
