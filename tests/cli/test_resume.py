import copy
import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from rltrain.runs.storage import load_tensors, save_tensors
from tests.helpers import (
    BRIEF,
    QUICK,
    column,
    finish,
    info,
    rows,
    small,
    start,
    toy,
    train_rounds,
    wait_until,
    weights,
)

ENDLESS = "env=CartPole-v1", *QUICK, "steps=1e8", "device.compile=false", "dir=run"


def logged_steps():
    return column("run/metrics.csv", "step") if Path("run/metrics.csv").exists() else []


@pytest.mark.parametrize(
    "words",
    [
        (toy("Reach"), "algo.squash=true", "algo.entropy_weight=0.1"),
        ("algo=sac", "env=Pendulum-v1", "algo.n_step=3", "algo.buffer_size=16"),
        ("algo=fast_td3", "env=Pendulum-v1", "algo.updates_per_step=0.7"),
        ("algo=td3", "env=Pendulum-v1"),
        ("algo=dqn", "env=CartPole-v1", "algo.target_every=16"),
    ],
)
def test_a_restored_learner_goes_on_exactly_as_the_original(build, words):
    original, restored = build(*words).trainer, build(*words, "seed=9").trainer
    train_rounds(original, 3)
    save_tensors(Path("state.pt"), "checkpoint", original.algorithm.state.state_dict())
    restored.algorithm.state.load_state_dict(load_tensors(Path("state.pt"), "checkpoint"))
    rollout, _ = original.collector.collect()
    results = []
    for algorithm in (original.algorithm, restored.algorithm):
        algorithm.update(rollout, 0.5)
        results.append(copy.deepcopy([algorithm.model.state_dict(), algorithm.take_metrics()]))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    "own",
    [
        [toy("Constant"), "algo.entropy_weight=0.1"],
        [toy("Constant"), "algo=dqn", "algo.epsilon=0.5", "algo.target_every=24"],
        [toy("Effort"), "algo=fast_td3", "algo.noise.kind=ou", "log.every=32"],
        [toy("Effort"), "algo=sac"],
    ],
)
def test_a_resumed_run_equals_an_unbroken_one_where_the_env_has_no_state(cli, own):
    words = *small(*own), *BRIEF, "env.kwargs.terminate_after=4"
    cli(*words, "steps=192", "dir=unbroken")
    cli(*words, "dir=run")
    shutil.move("run", "moved")
    cli("resume", "moved", "steps=192")
    assert_close(weights("moved"), weights("unbroken"), rtol=0, atol=0)
    assert rows("moved/episodes.csv") == rows("unbroken/episodes.csv")
    assert column("moved/metrics.csv", "time") == sorted(column("moved/metrics.csv", "time"))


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
    cli("env=CartPole-v1", *QUICK, "dir=run")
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
    cli("env=CartPole-v1", *QUICK, "dir=run")
    Path("run/run.json").write_text(json.dumps(info("run") | {"format_version": 99}))
    assert "Upgrade rltrain" in cli("resume", "run", expect=2).err


@pytest.mark.parametrize(
    ("how", "status"),
    [("SIGINT", 130), ("SIGTERM", 143), ("SIGUSR1", 128 + signal.SIGUSR1), ("stop", 75)],
)
def test_a_stop_saves_and_the_run_goes_on(cli, how, status):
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
    cli("env=CartPole-v1", *QUICK, "dir=run")
    shutil.rmtree("run/checkpoints")
    before = Path("run/last.pt").read_bytes(), rows("run/episodes.csv")
    assert "are gone" in cli("resume", "run", "steps=128", expect=2).err
    assert (Path("run/last.pt").read_bytes(), rows("run/episodes.csv")) == before


def test_ctrl_c_saves_even_when_it_has_ended_the_pipe():
    process = start(*ENDLESS, "eval.every=32")
    wait_until(logged_steps, process)
    process.stdout.close()
    process.stderr.close()
    lines = len(logged_steps())
    wait_until(lambda: len(logged_steps()) > lines + 1, process)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert info("run")["step"] == logged_steps()[-1]


def test_a_stop_cuts_the_final_evaluation_short_and_a_resume_makes_it_up(cli):
    words = "eval.every=0", "eval.env.kwargs.endless=true", "eval.length_cap=1e9", "dir=run"
    process = start(toy("SlowToEvaluate"), *QUICK, *words)
    wait_until(Path("evaluating").exists, process)
    process.terminate()
    assert finish(process).status == 143
    cli("resume", "run", "eval.length_cap=5")
    assert info("run")["final_evaluation"]["return_mean"] == 5
    assert logged_steps() == [32, 64, 96]
