import json
import shutil
from pathlib import Path

import pytest

from tests.cli.sweeps.helpers import SWEEP, jobs, statuses
from tests.helpers import info, rows


def test_a_moved_sweep_finishes_what_is_stopped_or_never_started(cli, monkeypatch):
    words = "env.kwargs.fate=live,stop,meet", r"env.kwargs.note='\${HOME}'", "env.log_keys=[note]"
    result = cli(*SWEEP, *words, "steps=64", expect=75)
    assert statuses(result) == ["finished", "stopped", "not started"]
    assert "rltrain resume sweep" in result.out
    shutil.move("sweep", "moved")
    Path("mended").touch()  # which the envs find, since they run where the sweep started
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert statuses(cli("resume", "../moved")) == ["finished"] * 3
    assert not list(Path().iterdir())
    assert rows("../moved/env.kwargs.fate=meet,seed=0/episodes.csv")[0]["note"] == "${HOME}"


@pytest.mark.slow
def test_changes_reach_every_job_or_none(cli):
    cli(*SWEEP, "seed=1,2", "time_limit=0.001s", expect=75)
    assert jobs() == []
    assert "Did you mean steps?" in cli("resume", "sweep", "stepz=64", expect=2).err
    cli("resume", "sweep", "steps=64", "jobs=2")
    assert "seed cannot change" in cli("resume", "sweep", "seed=5", expect=2).err
    cli("resume", "sweep", "steps=96")
    assert [info(f"sweep/{job}")["step"] for job in jobs()] == [96, 96]


@pytest.mark.slow
def test_jobs_that_failed_or_were_killed_run_again(cli):
    cli(*SWEEP, "env.kwargs.fate=raise,die,stillborn", "jobs=2", expect=1)
    Path("mended").touch()
    assert statuses(cli("resume", "sweep")) == ["finished"] * 3


def test_the_list_of_jobs_has_a_version_and_older_sweeps_have_no_list(cli):
    cli(*SWEEP)
    file = Path("sweep/sweep.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    assert "Upgrade rltrain" in cli("resume", "sweep", expect=2).err
    file.unlink()
    assert statuses(cli("resume", "sweep")) == ["finished"]
