import pytest

from rltrain.cli.commands import check
from rltrain.reports import env_check
from tests.helpers import faulty, feature


@pytest.fixture
def brief(monkeypatch):
    """Building each algorithm, and playing on for long, take most of a check's time."""
    monkeypatch.setattr(check, "_fitting_algorithms", lambda env, config_dir: [])
    monkeypatch.setattr(env_check, "_STEPS", 200)
    monkeypatch.setattr(env_check, "_SIDE_BY_SIDE_STEPS", 50)


def test_a_faulty_env_still_gets_the_algorithms_that_fit(cli):
    out = cli("check", faulty("Flawed"), "env.kwargs.flaw=seed", expect=1).out
    assert "Algorithms that fit: dqn, fast_sac, ppo, rainbow, sac, tqc\n" in out


def test_a_sound_env_is_described(cli, tmp_path):
    out = cli("check", "env=Pendulum-v1", "algo=sac").out
    assert "15 at random, of length 200 (200 to 200)" in out
    assert "Algorithms that fit: ddpg, fast_sac, fast_td3, flash_sac, ppo, sac, td3, tqc\n" in out
    assert out.endswith("sac builds with these settings.\nFound no fault.\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env", "fault"),
    [
        ([faulty("Flawed"), "env.kwargs.flaw=outside"], "the observation lies outside its space"),
        (
            [faulty("Flawed"), "env.kwargs.flaw=undefined"],
            "reward holds NaN or infinity, at step 15",
        ),
        ([faulty("Flawed"), "env.kwargs.flaw=seed"], "ignores its seed"),
        ([faulty("Flawed"), "env.kwargs.flaw=endless"], "has no time limit"),
        ([faulty("Reseeding")], "draws from a global generator"),
        ([feature("Stuck")], "mask allows no action"),
    ],
)
@pytest.mark.usefixtures("brief")
def test_each_fault_is_named_alone(cli, env, fault):
    out = cli("check", *env, expect=1).out
    assert fault in out
    assert out.endswith("Found 1 fault.\n")


@pytest.mark.usefixtures("brief")
def test_the_same_env_without_a_flaw_passes(cli):
    assert "info keys     height\n" in cli("check", faulty("Flawed"), "env.kwargs.flaw=none").out


@pytest.mark.parametrize("env", ["env=TorchPendulum", faulty("Curriculum")])
@pytest.mark.usefixtures("brief")
def test_batched_and_stateful_envs_pass(cli, env):
    assert "Found no fault" in cli("check", env).out


@pytest.mark.usefixtures("brief")
def test_what_cannot_train_is_bad_input(cli):
    assert "old Gym API" in cli("check", feature("OldReset"), expect=2).err
    assert "ppo" in cli("check", "env=CartPole-v1", "algo=td3", expect=2).err
    assert "Name an env" in cli("check", expect=2).err
