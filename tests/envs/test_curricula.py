"""What an env keeps between episodes: `env.schedule`, and what a resume may claim."""

import pytest

from rltrain.envs.restore.checksums import differing, doubt_about, state_checksums
from rltrain.envs.wrappers.adapters import StandardStep
from rltrain.runs.migrations import _upgraded_envs
from tests.helpers import QUICK, column, info, rows, trait
from tests.training.test_exact_resume import assert_exact, resumed_and_unbroken
from tests.trait_envs import SIMULATOR, Levels, OneSimulator

RISING = "env.schedule.slope={start:-1,end:2,fraction:0.5}"


def test_each_episode_starts_with_the_schedules_value_and_evaluation_with_its_end(cli):
    cli(trait("Slope"), RISING, *QUICK, "dir=run")
    for episode in rows("run/episodes.csv"):
        began = int(episode["step"]) - 2 * 5
        assert float(episode["return"]) == pytest.approx(min(-1 + 3 * began / 48, 2))
    assert info("run")["final_evaluation"]["return_mean"] == pytest.approx(2)
    assert "return 7" in cli("eval", "run", "episodes=1", "env.schedule.slope=7").out


def test_a_schedule_reaches_the_envs_of_a_vector_env(cli):
    cli(trait("vector_of"), "env.kwargs={name:Slope,mode:NextStep}", RISING, *QUICK, "dir=run")
    assert column("run/episodes.csv", "return")[:4:2] == pytest.approx([-1, -1 + 3 * 10 / 48])


def test_a_schedule_for_an_attribute_that_the_env_lacks_is_refused(cli):
    assert "Did you mean slope?" in cli(trait("Slope"), "env.schedule.slop=1", *QUICK, expect=2).err


@pytest.mark.parametrize("on_resume", [[], ["env.workers=1"]])
def test_a_schedule_resumes_exactly(cli, on_resume):
    resumed_and_unbroken(
        cli, trait("Slope"), "env.schedule.slope={start:1,end:9}", on_resume=on_resume
    )
    assert_exact()


def test_a_level_that_a_replay_cannot_show_is_not_claimed_to_be_restored(cli):
    assert "perhaps not exactly" in resumed_and_unbroken(cli, trait("Levels"))
    (resume,) = info("resumed")["resumes"]
    assert not resume["exact"]
    assert "Levels.level" in resume["why_not"]
    assert "state_dict()" in resume["why_not"]


@pytest.mark.parametrize("env", ["SavedLevels", "SavedDays"])
def test_a_state_that_holds_only_the_level_resumes_exactly(cli, env):
    resumed_and_unbroken(cli, trait(env))
    assert_exact()


def test_marks_see_globals_and_nested_values_but_not_their_types(monkeypatch):
    env, shared = Levels(), OneSimulator()
    env.bank = {"scores": [1.0, 2]}
    before = state_checksums(env) | state_checksums(shared)
    env.bank = {"scores": (1, 2.0)}
    assert state_checksums(env) | state_checksums(shared) == before
    env.bank = {"scores": (1, 3)}
    monkeypatch.setitem(SIMULATOR, "time", 77)
    after = state_checksums(env) | state_checksums(shared)
    assert differing(before, after) == ["Levels.bank", "OneSimulator.SIMULATOR"]


def test_an_attribute_that_is_none_equals_one_that_was_never_set():
    """PettingZoo's games set one so in their first episode."""
    env = Levels()
    before, env.skipped = state_checksums(env), None
    assert differing(before, state_checksums(env)) == []
    env.skipped = 0
    assert differing(before, state_checksums(env)) == ["Levels.skipped"]


def test_a_checkpoint_without_checksums_vouches_only_for_stock_envs():
    assert doubt_about(None, [{}]) is None
    assert doubt_about(None, [state_checksums(Levels())])


def test_a_change_to_our_own_wrapper_casts_no_doubt_on_a_checkpoint():
    env = Levels()
    marks = state_checksums(StandardStep(env, "cost"))
    assert marks == state_checksums(env)
    stored = {"obs": {"obs": [0]}, "ages": [0], "marks": [marks | {"StandardStep.OLD_API": 17}]}
    assert doubt_about(_upgraded_envs(stored)["checksums"], [marks]) is None
    assert "Levels.old" in doubt_about([marks | {"Levels.old": 1}], [marks])
