"""Signals to a real sweep."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from tests.cli.sweeps.helpers import SWEEP, jobs, pids, statuses
from tests.helpers import SENDS_SIGNALS, finish, info, start, wait_until

ENDLESS = (
    *SWEEP,
    "steps=1e8",
    "seed=1,2,3",
    "jobs=2",
    "env.workers=0",
)  # auto would step an env early


def started(*words):
    process = start(*words, start_new_session=True)
    wait_until(lambda: len(pids()) == 2, process)
    return process


def wait_for_the_end_of(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 45  # a hanging env gives up after 60 s
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@SENDS_SIGNALS
@pytest.mark.parametrize(
    ("send", "number"),
    [
        ("killpg", signal.SIGINT),
        pytest.param("killpg", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("kill", signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
def test_a_signal_saves_the_running_jobs_and_starts_no_other(cli, send, number):
    process = started(*ENDLESS)
    assert "Another process" in cli("resume", "sweep", expect=2).err
    getattr(os, send)(process.pid, number)
    result = finish(process)
    assert result.status == 128 + number
    assert statuses(result) == ["stopped", "stopped", "not started"]
    assert "Traceback" not in result.err
    assert all(any(Path("sweep", job, "checkpoints").iterdir()) for job in jobs())


@pytest.mark.parametrize("fate", ["live", pytest.param("hang", marks=pytest.mark.slow)])
def test_no_process_outlives_a_killed_sweep(fate):
    process = started(*ENDLESS, f"env.kwargs.fate={fate}")
    family = psutil.Process(process.pid).children(recursive=True)
    assert set(pids()) <= {member.pid for member in family}
    process.kill()
    wait_for_the_end_of(family)
    finish(process)
    saved = [info(f"sweep/{job}")["status"] == "stopped" for job in jobs()]
    assert saved == [fate == "live"] * 2


@pytest.mark.slow
@SENDS_SIGNALS
def test_a_second_ctrl_c_ends_jobs_that_hang():
    process = started(*ENDLESS, "env.kwargs.fate=hang")
    family = psutil.Process(process.pid).children(recursive=True)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(1)
    assert finish(process).status == 130
    wait_for_the_end_of(family)
