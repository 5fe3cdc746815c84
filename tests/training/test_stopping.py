"""Stops in the middle of an evaluation, behind a hung env, and by a dropped connection."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import rltrain
from rltrain.envs.vector import worker_handles
from rltrain.runtime import hangs
from rltrain.system import signals
from rltrain.training.evaluator import Evaluator
from rltrain.training.trainer import Trainer
from tests.helpers import QUICK, SENDS_SIGNALS, STARTED, column, info, toy, wait_until, weights
from tests.training.test_exact_resume import results

ENVS = Path(__file__).with_name("interrupting_envs.py")
SIGNALLING = f"env={ENVS}:Signalling", *QUICK, "eval.every=32", "eval.env.num_envs=1"


@pytest.fixture(autouse=True)
def _no_curve(monkeypatch):
    monkeypatch.setattr("rltrain.training.runner.draw_curve", lambda *_: None)


@pytest.fixture
def on_hang_up():
    """Sets what SIGHUP does when the run starts."""
    before = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("at", "step", "evaluated"), [(3, 32, []), (13, 64, [32]), (23, 96, [32, 64])]
)
def test_a_stop_ends_an_evaluation_and_the_resume_is_exact(cli, at, step, evaluated):
    words = [word.replace(":Signalling", ":SignallingInAll") for word in SIGNALLING]
    words += f"eval.env.kwargs.at={at}", "log.every=1000"
    cli(*words, "dir=unbroken")
    Path("signal").write_text("SIGTERM")
    cli(*words, "dir=run", expect=143)
    assert (info("run")["step"], column("run/eval.csv", "step")) == (step, evaluated)
    Path("signal").unlink()
    cli("resume", "run")
    assert results("run") == results("unbroken")
    for name in ("last", "best"):
        assert_close(weights("run", name), weights("unbroken", name), rtol=0, atol=0)


def test_a_kill_in_the_last_save_leaves_each_step_once_in_tensorboard(cli, monkeypatch):
    def save_unless_logged(trainer):
        if trainer.reporter.logged_step == trainer.total_steps:
            raise KeyboardInterrupt
        save(trainer)

    save = Trainer.save
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "save", save_unless_logged)
        cli(*SIGNALLING, "dir=run", expect=130)
    cli("resume", "run")
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/kl")
    assert [event.step for event in events] == column("run/metrics.csv", "step") == [32, 64, 96]


def test_the_time_limit_ends_an_endless_evaluation(cli, monkeypatch):
    class Clock:
        monotonic = staticmethod(time.monotonic)

        def time(self):
            return 1e12 if Path("evaluating").exists() else 0

    monkeypatch.setattr("rltrain.runtime.stopping.time", Clock())
    words = "eval.every=32", "eval.env.kwargs.endless=true", "eval.length_cap=1e9", "dir=run"
    cli(toy("SlowToEvaluate"), *QUICK, *words, "time_limit=1h", expect=75)
    Path("evaluating").unlink()
    assert "without a new step" in cli("resume", "run", "time_limit=1h", expect=75).err
    cli("resume", "run", "eval.length_cap=5")
    assert column("run/eval.csv", "step") == [32, 64, 96]


@pytest.mark.posix("has SIGHUP")
def test_a_hang_up_saves_but_not_under_nohup(cli, on_hang_up):
    Path("signal").write_text("SIGHUP")
    on_hang_up(lambda *_: None)
    assert "Stopped by SIGHUP" in cli(*SIGNALLING, "env.kwargs.at=20", "dir=a", expect=129).out
    assert info("a")["step"] == 64
    on_hang_up(signal.SIG_IGN)
    assert "Finished" in cli(*SIGNALLING, "env.kwargs.at=20", "dir=b").out
    signals.handle_stop_signals(print, [signal.SIGHUP])  # as a sweep's job does
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


@pytest.mark.posix("opens a pseudo-terminal")
def test_a_run_whose_terminal_closes_is_saved():
    ours, theirs = os.openpty()
    words = "env=CartPole-v1", *QUICK, "steps=1e8", "device.compile=false", "dir=run"
    process = subprocess.Popen(
        [sys.executable, "-m", "rltrain", *words],
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    STARTED.append(process)
    os.close(theirs)
    wait_until(lambda: b"steps/s" in os.read(ours, 4096), process)
    os.close(ours)
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 129
    assert (info("run")["status"], info("run")["step"] > 0) == ("stopped", True)


@pytest.mark.parametrize(
    ("where", "words", "status"),
    [
        pytest.param("step", ["env.workers=1", "env.kwargs.trainer={}"], 143, marks=SENDS_SIGNALS),
        ("state_dict", ["env.workers=1"], 75),
        ("step", [], 75),
    ],
)
def test_a_stop_gives_up_on_a_hung_env(cli, monkeypatch, where, words, status):
    monkeypatch.setattr(hangs, "LEAST_PATIENCE", 0.3)
    monkeypatch.setattr(worker_handles, "_SECONDS_TO_CLOSE", 0)
    words = [f"env={ENVS}:Stuck", *QUICK, *(word.format(os.getpid()) for word in words)]
    words += [f"env.kwargs.where={where}", "eval.episodes=0", "checkpoint.every=32", "dir=run"]
    before = psutil.Process().children()
    result = cli(*words, expect=status)
    assert "has not answered" in result.err
    step = 96 if where == "state_dict" else 64  # there the round was whole
    assert f"at step {step}, and saved" in result.out
    assert set(psutil.Process().children()) <= set(before)
    assert f"Resuming at step {step}" in cli("resume", "run", "env.workers=0").err
    assert info("run")["status"] == "finished"


def test_steps_raised_in_the_file_apply_to_a_run_that_fell_short_of_its_goal(cli):
    cli("env=CartPole-v1", *QUICK, "eval.every=32", "eval.stop_at=400", "dir=run")
    assert "has already finished" in cli("resume", "run").err
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("\nsteps: 96\n", "\nsteps: 128\n"))
    cli("resume", "run")
    assert info("run")["step"] == 128


def test_a_run_that_longer_rounds_took_past_its_steps_can_be_finished(cli, monkeypatch):
    rltrain.train("env=CartPole-v1", *QUICK, "dir=run", callback=lambda row: False)
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "evaluate", mock.Mock(side_effect=KeyboardInterrupt))
        cli("resume", "run", "algo.rollout_steps=48", expect=130)
    assert (info("run")["status"], info("run")["step"]) == ("stopped", 128)
    cli("resume", "run")
    assert (info("run")["status"], info("run")["step"]) == ("finished", 128)
