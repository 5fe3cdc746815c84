import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import (
    QUICK,
    SENDS_SIGNALS,
    column,
    finish,
    info,
    rows,
    start,
    toy,
    wait_until,
)
from tests.stored_runs import stored_run

ENDLESS = "env=CartPole-v1", *QUICK, "steps=1e8", "device.compile=false", "dir=run"


def logged_steps():
    return column("run/metrics.csv", "step") if Path("run/metrics.csv").exists() else []


def test_a_moved_run_resumes_from_any_working_directory(cli, monkeypatch):
    cli(toy("Reach"), *QUICK, "dir=run")
    Path("elsewhere").mkdir()
    shutil.move("run", "elsewhere/moved")
    monkeypatch.chdir("elsewhere/moved/checkpoints")
    cli("resume", "..", "steps=192")
    assert info("..")["resumes"][0]["exact"]
    assert column("../metrics.csv", "time") == sorted(column("../metrics.csv", "time"))


def test_changes_apply_and_are_recorded(cli):
    cli("env=CartPole-v1", *QUICK, "algo.lr={start:0.006,end:0}", "dir=run")
    result = cli("resume", "run", "steps=192", "algo.clip_range=0.5")
    assert "schedules are stretched" in result.err
    rates = column("run/metrics.csv", "train/lr")
    assert rates == pytest.approx([0.006, 0.004, 0.002, 0.003, 0.002, 0.001])
    assert column("run/metrics.csv", "train/clip_range") == [0.2] * 3 + [0.5] * 3
    (resume,) = info("run")["resumes"]
    assert resume["changes"] == {"steps": [96, 192], "algo.clip_range": [0.2, 0.5]}
    assert "already finished" in cli("resume", "run").err


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("seed=1", "seed cannot change"),
        ("network.hidden=[8]", "network.hidden cannot change"),
        ("env=Acrobot-v1", "env.id cannot change"),
        ("algo.normalize_obs=false", "algo.normalize_obs cannot change"),
        ("preset=ppo/Acrobot-v1", "preset cannot change"),
        ("algo.lr=0.1", "raise steps"),
        ("steps=32", "raise steps"),
    ],
)
def test_a_change_that_cannot_apply_is_refused(cli, word, cause):
    stored_run("run")
    before = info("run"), Path("run/config.yaml").read_text()
    assert cause in cli("resume", "run", word, expect=2).err
    assert (info("run"), Path("run/config.yaml").read_text()) == before


def test_a_damaged_checkpoint_falls_back_and_the_records_follow(cli):
    cli("env=CartPole-v1", *QUICK, "checkpoint.every=32", "dir=run")
    max(Path("run/checkpoints").iterdir()).write_bytes(b"PK")
    result = cli("resume", "run", "steps=128")
    assert "is damaged; going on from 000000000064.pt" in result.err
    assert logged_steps() == [32, 64, 96, 128]
    assert column("run/eval.csv", "step") == [128]
    assert torch.load("run/best.pt")["origin"]["step"] == 128
    for path in Path("run/checkpoints").iterdir():
        path.write_bytes(b"")
    assert "Every checkpoint" in cli("resume", "run", "steps=160", expect=2).err


def test_a_run_from_a_newer_format_is_refused(cli):
    stored_run("run")
    Path("run/run.json").write_text(json.dumps(info("run") | {"format_version": 99}))
    assert "Upgrade rltrain" in cli("resume", "run", expect=2).err


@pytest.mark.parametrize(
    "how",
    [
        *(pytest.param(name, marks=SENDS_SIGNALS) for name in ("SIGINT", "SIGTERM", "SIGUSR1")),
        "stop",
    ],
)
def test_a_stop_saves_and_the_run_goes_on(cli, how):
    status = 75 if how == "stop" else 128 + signal.Signals[how]
    process = start(*ENDLESS)
    wait_until(logged_steps, process)
    assert "Another process" in cli("resume", "run", expect=2).err
    Path("run/stop").touch() if how == "stop" else process.send_signal(signal.Signals[how])
    result = finish(process)
    assert result.status == status
    assert "rltrain resume run" in result.out
    assert info("run")["status"] == "stopped"
    assert not Path("run/stop").exists()
    end = info("run")["step"] + 64
    assert f"Resuming at step {end - 64:,}" in cli("resume", "run", f"steps={end}").err
    assert logged_steps() == list(range(32, end + 1, 32))


def test_the_same_line_serves_a_job_and_its_requeue(cli):
    assert finish(start(*ENDLESS, "resume=auto", "time_limit=0.1s")).status == 75
    assert "Resuming" in cli(*ENDLESS, "resume=auto", "steps=64").err
    assert info("run")["status"] == "finished"


@pytest.mark.parametrize("every", ["160", "1h"])
def test_a_killed_run_resumes_with_unbroken_records(cli, every):
    process = start(*ENDLESS, f"checkpoint.every={every}")
    wait_until(lambda: len(logged_steps()) > 7, process)
    process.kill()
    finish(process)
    end = int(logged_steps()[-1]) + 64
    cli("resume", "run", f"steps={end}")
    assert logged_steps() == list(range(32, end + 1, 32))
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/kl")
    assert [event.step for event in events] == logged_steps()
    steps = column("run/episodes.csv", "step")
    assert steps == sorted(steps)


def test_a_run_without_its_checkpoints_is_not_overwritten(cli):
    stored_run("run")
    shutil.rmtree("run/checkpoints")
    before = Path("run/last.pt").read_bytes(), rows("run/episodes.csv")
    assert "are gone" in cli("resume", "run", "steps=128", expect=2).err
    assert (Path("run/last.pt").read_bytes(), rows("run/episodes.csv")) == before


@SENDS_SIGNALS
def test_ctrl_c_saves_even_when_it_has_ended_the_pipe():
    process = start(*ENDLESS, "eval.every=32")
    wait_until(logged_steps, process)
    process.stdout.close()
    process.stderr.close()
    lines = len(logged_steps())
    wait_until(lambda: len(logged_steps()) > lines + 1, process)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert info("run")["step"] - logged_steps()[-1] in (0, 32)  # 32 if it cut an evaluation short


@SENDS_SIGNALS
def test_a_stop_cuts_the_final_evaluation_short_and_a_resume_makes_it_up(cli):
    words = "eval.every=0", "eval.env.kwargs.endless=true", "eval.length_cap=1e9", "dir=run"
    process = start(toy("SlowToEvaluate"), *QUICK, *words)
    wait_until(Path("evaluating").exists, process)
    process.terminate()
    assert finish(process).status == 143
    cli("resume", "run", "eval.length_cap=5")
    assert info("run")["final_evaluation"]["return_mean"] == 5
    assert logged_steps() == [32, 64, 96]
