import os
import re
import signal
import threading
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from torch.testing import assert_close

from rltrain.envs.checks.worker_count import Helpers
from rltrain.training import envs
from tests.fault_envs import Drift
from tests.helpers import (
    KILLED,
    QUICK,
    SENDS_SIGNALS,
    faulty,
    finish,
    info,
    mixed,
    rows,
    start,
    toy,
    wait_until,
    weights,
)

ONE_WORKER = *QUICK, "env.workers=1", "eval.episodes=0", "checkpoint.every=32", "dir=run"


@pytest.mark.parametrize(
    "words",
    [
        [*mixed("image grid", "multi", "method"), "algo.cost_limit=1", "env.tasks=[{},{}]"],
        [toy("Reporter"), "env.log_keys=[note,depth]"],
    ],
)
def test_workers_change_no_result(cli, words):
    for workers in (0, 3):
        cli(
            *words,
            *QUICK,
            "env.num_envs=4",
            f"env.workers={workers}",
            "eval.env.workers=0",
            f"dir={workers}",
        )
    assert_close(weights("0"), weights("3"), rtol=0, atol=0)
    assert rows("0/episodes.csv") == rows("3/episodes.csv")
    assert not [
        child
        for child in psutil.Process().children()
        if "rltrain.envs.vector.worker" in child.cmdline()
    ]


def test_with_auto_the_trainer_steps_a_share_of_the_envs(cli, monkeypatch):
    words = toy("Reporter"), "env.log_keys=[note,depth]", *QUICK, "env.num_envs=3"
    cli(*words, "env.workers=0", "dir=alone")
    monkeypatch.setattr(envs, "helpers_for", lambda *_: Helpers(1, with_trainer=True))
    assert "x 3 in this process and 1 worker" in cli(*words, "steps=48", "dir=run").err
    assert "not exactly" not in cli("resume", "run", "steps=96").err
    assert_close(weights("run"), weights("alone"), rtol=0, atol=0)
    assert rows("run/episodes.csv") == rows("alone/episodes.csv")


def test_an_error_in_the_trainers_share_shows_its_cause(cli, monkeypatch):
    monkeypatch.setattr(envs, "helpers_for", lambda *_: Helpers(1, with_trainer=True))
    result = cli(faulty("Doomed"), "env.kwargs.fault=raise", *QUICK, "eval.episodes=0", expect=1)
    assert "ZeroDivisionError: the maze has no exit" in result.err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "ZeroDivisionError: the maze has no exit"),
        ("die", f"worker of env 0 to 1 died in a round, with .*{KILLED}"),
        ("hang", "hung in a round for longer than env.timeout=2s"),
    ],
)
def test_a_workers_fault_ends_the_run_with_its_cause(cli, fault, cause):
    words = faulty("Doomed"), f"env.kwargs.fault={fault}", "env.timeout=2s"
    assert re.search(cause, cli(*words, *ONE_WORKER, expect=1).err)
    assert (info("run")["status"], info("run")["step"]) == ("failed", 64)
    Path("mended").touch()
    cli("resume", "run", "env.workers=0")


def test_a_hung_worker_does_not_outlive_a_killed_trainer():
    process = start(faulty("Doomed"), "env.kwargs.fault=hang", *ONE_WORKER)
    wait_until(Path("doomed").exists, process)
    (worker,) = psutil.Process(process.pid).children()
    assert "torch" not in "".join(region.path for region in worker.memory_maps())
    process.kill()
    finish(process)  # the worker holds the pipes too
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


@SENDS_SIGNALS
def test_a_signal_to_every_process_of_a_job_is_a_clean_stop(cli):
    process = start(faulty("Drift"), *ONE_WORKER, "steps=1e8", "device.compile=false")
    wait_until(Path("run/last.pt").exists, process)
    for pid in (psutil.Process(process.pid).children()[0].pid, process.pid):
        os.kill(pid, signal.SIGUSR2)
    assert finish(process).status == 128 + signal.SIGUSR2
    cli("resume", "run", f"steps={info('run')['step'] + 32}", "env.workers=0")
    assert info("run")["resumes"][0]["exact"]


def test_a_success_that_is_no_number_is_read_as_in_process(cli):
    cli(faulty("Undecided"), *QUICK, "env.workers=1", "eval.episodes=0", "dir=run")
    assert {row["success"] for row in rows("run/episodes.csv")} == {"0"}


def test_auto_does_without_workers_that_cannot_find_the_env(cli, monkeypatch):
    lock = threading.Lock()  # which cannot be sent to another process
    spec = gym.envs.registration.EnvSpec("Local-v0", lambda: lock and Drift())
    monkeypatch.setitem(gym.registry, "Local-v0", spec)
    monkeypatch.setattr(envs, "helpers_for", lambda *_: Helpers(1, with_trainer=True))
    cli("env=Local-v0", *QUICK, "dir=run")
    assert info("run")["resolved"]["workers"] == 0
