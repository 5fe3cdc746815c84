"""What workers and a sweep's jobs get from their parent, however they are started."""

import os
import sys
from pathlib import Path

import pytest

from rltrain.system import children
from tests.cli.sweeps.helpers import SWEEP, statuses
from tests.helpers import QUICK, faulty, rows

REPORTING = faulty("Nosy"), "env.log_keys=[OMP_NUM_THREADS,OPENBLAS_NUM_THREADS]", "eval.episodes=0"


def threads(folder):
    row = rows(Path(folder, "episodes.csv"))[0]
    return row["OMP_NUM_THREADS"], row["OPENBLAS_NUM_THREADS"]


def test_a_worker_gets_one_thread_unless_the_user_has_set_a_number(cli, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    cli(*REPORTING, *QUICK, "env.workers=1", "dir=run")
    assert threads("run") == ("1", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    cli("-m", *REPORTING, *QUICK, "env.workers=1", "dir=sweep")
    assert threads("sweep/seed=0") == ("3", "3")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every test of a sweep spawns")
def test_a_sweep_works_without_forking_as_on_macos(cli, monkeypatch):
    monkeypatch.setattr(children, "START_METHOD", "spawn")
    Path("random.py").write_text("raise ImportError('the working directory came first')")
    result = cli(*SWEEP, "env.kwargs.fate=stop", "steps=64", expect=75)
    assert statuses(result) == ["stopped"]
    assert "[seed=0] rltrain: ppo" in result.err


def test_workers_share_memory_through_a_plain_file_as_on_macos(cli, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    for workers in (0, 1):
        cli(faulty("Drift"), *QUICK, "eval.episodes=0", f"env.workers={workers}", f"dir={workers}")
    assert rows("0/episodes.csv") == rows("1/episodes.csv")
