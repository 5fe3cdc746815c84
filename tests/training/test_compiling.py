"""Whether a run is compiled, what it says when it cannot be, and what a resume keeps."""

import json
import shutil
from pathlib import Path

import pytest
from torch.testing import assert_close

import rltrain
from rltrain.compile import self_check
from rltrain.compile.native import building
from rltrain.compile.native.operations import OPERATIONS
from rltrain.networks.encoders import Flatten
from rltrain.training.compiling import wants_compiling
from tests.helpers import QUICK, ROOT, info, weights
from tests.user_modules import Thawing

LONG_ENOUGH = (
    *("env=CartPole-v1", *QUICK, "steps=1000", "algo.rollout_steps=500", "algo.batch_size=500"),
    "dir=run",
)


def test_auto_compiles_all_but_tiny_runs_and_keeps_its_choice_on_resume():
    assert not wants_compiling("auto", 999, {})
    assert wants_compiling("auto", 1_000, {})
    assert not wants_compiling("auto", 1_000, {"compile": False})


def test_compiling_needs_no_program_and_leaves_no_file(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    cli(*LONG_ENOUGH)
    assert info("run")["resolved"]["compile"] is True
    assert set(info("run")["resolved"]["native_checks"].values()) == {"passed"}
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.fixture(params=["cannot be traced", "failed (OSError: no memory", "differed from eager"])
def obstacle(request, monkeypatch):
    def refuse(recording):
        raise OSError("no memory may be executed")

    if request.param == "cannot be traced":
        monkeypatch.setattr(Flatten, "forward", lambda self, x: x if x.sum() > 0 else -x)
    elif request.param == "differed from eager":
        monkeypatch.setitem(OPERATIONS, "copy", OPERATIONS["ones_like"])
    else:
        monkeypatch.setattr(building, "build", refuse)
    return request.param


def test_auto_says_why_it_trains_eagerly(cli, obstacle):
    (notice,) = (line for line in cli(*LONG_ENOUGH).err.splitlines() if "eagerly" in line)
    assert obstacle in notice
    assert info("run")["resolved"]["native_checks"].get("PPO.learn_from_minibatch") != "passed"


def test_true_is_an_error_where_it_cannot_compile(cli, obstacle):
    result = cli("env=CartPole-v1", *QUICK, "device.compile=true", expect=2)
    assert obstacle in result.err.splitlines()[-1]
    assert not Path("runs").exists()


def test_a_few_trials_that_rounding_tips_do_not_fail_the_check(cli, monkeypatch):
    trial, tipped = self_check._trial, [{(0, 0): self_check._Part(False, 0.0)}] * 4
    monkeypatch.setattr(self_check, "_trial", lambda *x: tipped.pop() if tipped else trial(*x))
    cli("env=CartPole-v1", *QUICK, "device.compile=true", "dir=run")
    assert not tipped
    assert set(info("run")["resolved"]["native_checks"].values()) == {"passed"}


def test_a_resume_reuses_the_checks(cli, monkeypatch):
    with monkeypatch.context() as patch:  # a fault that only the update meets
        patch.setitem(OPERATIONS, "tanh_backward", OPERATIONS["mul"])
        cli(*LONG_ENOUGH)
    checks = info("run")["resolved"]["native_checks"]
    assert [name for name, outcome in checks.items() if outcome == "failed"] == [next(iter(checks))]
    monkeypatch.setattr(self_check, "compare", pytest.fail)
    assert "differed from eager" in cli("resume", "run", "steps=2000").err
    assert info("run")["resolved"]["native_checks"] == checks


def test_the_check_changes_nothing_in_a_run(cli, monkeypatch):
    cli(*LONG_ENOUGH)
    monkeypatch.setattr(self_check, "compare", lambda *x, **named: self_check.CheckResult.PASSED)
    cli(*LONG_ENOUGH, "dir=unchecked")
    assert_close(weights("run"), weights("unchecked"), rtol=0, atol=0)


@pytest.mark.parametrize("stop", [96, 160, 192], ids=["before", "at", "after"])
def test_a_late_change_falls_back_at_once_and_a_resume_stays_exact(monkeypatch, capsys, stop):
    body = "network.actor_body._target_=tests.user_modules.Thawing"
    words = "env=CartPole-v1", *QUICK, body, "steps=256", "eval.episodes=0"

    def train(folder, *more, stop=None):
        def callback(metrics):
            monkeypatch.setattr(Thawing, "frozen", metrics["step"] < 160)
            return metrics["step"] != stop

        if "resume=auto" not in more:
            monkeypatch.setattr(Thawing, "frozen", True)
        rltrain.train(*words, "device.compile=true", f"dir={folder}", *more, callback=callback)

    train("unbroken")
    assert "Thawing.frozen has changed" in " ".join(capsys.readouterr().err.split())
    train("eager", "device.compile=false")
    assert_close(weights("unbroken"), weights("eager"))
    train("run", stop=stop)
    train("run", "resume=auto")
    assert [resume["step"] for resume in info("run")["resumes"]] == [stop]
    assert_close(weights("run"), weights("unbroken"), rtol=0, atol=0)


@pytest.mark.parametrize(("body", "is_exact"), [("Residual", True), ("Counting", False)])
def test_a_resume_says_if_a_modules_python_state_is_lost(cli, body, is_exact):
    module = f"network.actor_body._target_=tests.user_modules.{body}"
    cli("env=CartPole-v1", *QUICK, module, "dir=run")
    assert ("Counting.calls" in cli("resume", "run", "steps=128").err) != is_exact
    assert info("run")["resumes"][0]["exact"] == is_exact


def test_eval_repeats_a_compiled_runs_final_evaluation_to_the_last_digit(cli):
    cli(*LONG_ENOUGH, "env=Pendulum-v1", "env.max_episode_steps=50")
    assert "Acting.play_kernel" in info("run")["resolved"]["native_checks"]
    scores = json.loads(cli("eval", "run", "episodes=3", "--json").out)
    assert scores["return_mean"] == info("run")["final_evaluation"]["return_mean"]


def test_a_run_of_the_earlier_compiler_goes_on_with_one_notice(cli):
    shutil.copytree(ROOT / "tests/fixtures/format-1/ppo-compiled", "run")
    assert "rounded differently" in cli("resume", "run", "steps=96").err
    assert "rounded differently" not in cli("resume", "run", "steps=128").err
    assert [resume["exact"] for resume in info("run")["resumes"]] == [False, True]
    assert info("run")["resolved"]["compile"] is True
