import os
import signal
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

from tests.cli.sweeps.helpers import SWEEP, TUNE, jobs, mock_slurm, on_ray, pids, statuses
from tests.helpers import column, finish, info, rows, start, wait_until

needs_submitit = pytest.mark.skipif(not find_spec("submitit"), reason="needs the slurm extra")
needs_optuna = pytest.mark.skipif(not find_spec("optuna"), reason="needs the optuna extra")
needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

SEARCH = *TUNE, "hydra/sweeper/sampler=grid", "env.kwargs.reward=1,2,3"


@pytest.fixture
def mock_cluster(monkeypatch):
    return mock_slurm(monkeypatch)


@pytest.mark.parametrize(
    ("group", "choice", "extra"),
    [
        ("launcher", "submitit_slurm", "slurm"),
        ("launcher", "ray", "ray"),
    ],
)
def test_a_missing_extra_gets_its_install_command(cli, monkeypatch, group, choice, extra):
    Plugins.instance()
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"][group], f"{choice}.yaml", False)
    error = cli(*SWEEP, f"hydra/{group}={choice}", expect=2).err
    assert f'pip install ".[{extra}]"' in error


@needs_submitit
@pytest.mark.posix("submitit runs on POSIX alone")
def test_slurm_gets_an_array_and_a_resume_goes_there_too(cli, mock_cluster):
    words = *SWEEP, "seed=1,2,3", "hydra/launcher=submitit_slurm", "hydra.launcher.partition=long"
    assert "could not submit" in cli(*words, "jobs=2", expect=1).err
    cli("resume", "sweep", expect=1)
    for line in ("--array=0-2%2", "--partition=long"):
        assert mock_cluster.read_text().count(line) == 2
    Path("sbatch").unlink()
    assert "has no sbatch" in cli(*words, expect=2).err


@needs_submitit
@pytest.mark.posix("submitit runs on POSIX alone")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGUSR2", "SIGTERM"])
def test_a_preempted_job_saves_and_goes_on_in_its_folder(name):
    process = start(*SWEEP, "steps=1e8", "hydra/launcher=submitit_local")
    _preempt(process, signal.Signals[name])
    Path("sweep/seed=0/stop").touch()
    assert finish(process).status == 75
    run = info("sweep/seed=0")
    assert jobs() == ["seed=0"]
    assert [resume["step"] > 0 for resume in run["resumes"]] == [True]
    assert column("sweep/seed=0/metrics.csv", "step") == list(range(32, run["step"] + 1, 32))
    (log,) = Path("sweep/.submitit").glob("*/*.out")
    assert ("Requeued job" in log.read_text()) == (name == "SIGUSR2")


@needs_submitit
@pytest.mark.posix("submitit runs on POSIX alone")
@pytest.mark.slow
def test_a_job_that_is_killed_under_submitit_is_named(cli):
    result = cli(*SWEEP, "hydra/launcher=submitit_local", "env.kwargs.fate=die,live", expect=1)
    assert statuses(result) == ["failed", "finished"]
    assert "killed by SIGKILL" in result.err


@needs_optuna
def test_hydras_basic_launcher_runs_a_search_in_this_process(cli):
    cli(*SEARCH, "hydra/launcher=basic", "trials=1", "reruns=0")
    assert (column("sweep/trials.csv", "score"), pids()) == ([1], [os.getpid()])


@needs_submitit
@needs_optuna
@pytest.mark.posix("submitit runs on POSIX alone")
def test_slurm_gets_a_worker_for_each_job_of_a_search(cli, mock_cluster):
    words = "hydra/launcher=submitit_slurm", "hydra.launcher.partition=long", "jobs=3"
    assert "could not submit" in cli(*SEARCH, *words, expect=1).err
    assert "--array=0-2%3" in mock_cluster.read_text()
    cli("resume", "sweep", "hydra/launcher=processes", "jobs=1", "trials=1", "reruns=0")
    assert column("sweep/trials.csv", "score") == [1]


@needs_submitit
@needs_optuna
@pytest.mark.posix("submitit runs on POSIX alone")
@pytest.mark.slow
def test_workers_share_a_search_and_take_over_from_one_that_is_killed():
    words = "env.kwargs.fate=hang", "reruns=1", "rerun_seeds=1"
    process = start(*SEARCH, *words, "hydra/launcher=submitit_local", "jobs=2")
    wait_until(lambda: len(pids()) == 2, process)
    Path("mended").touch()
    first, second = map(psutil.Process, pids())
    _submitits_task(first.pid).kill()
    first.kill()
    second.kill()  # this fails its trial, since its worker lives
    result = finish(process)
    assert sorted(row["status"] for row in rows("sweep/trials.csv")) == [
        "failed",
        *["finished"] * 2,
    ]
    assert len(jobs("sweep/reruns")) == 2
    assert "trial 3 of 3 finished" in result.err


@needs_submitit
@needs_optuna
@pytest.mark.posix("submitit runs on POSIX alone")
@pytest.mark.slow
def test_a_preempted_worker_saves_and_goes_on_with_its_trial():
    process = start(*SEARCH, "steps=1e8", "hydra/launcher=submitit_local")
    _preempt(process, signal.SIGUSR2)
    Path("sweep/stop").touch()
    assert finish(process).status == 75
    (run,) = jobs()
    assert [resume["step"] > 0 for resume in info(f"sweep/{run}")["resumes"]] == [True]
    assert not Path("sweep/stop").exists()


@needs_ray
@pytest.mark.slow
def test_a_sweep_runs_on_ray():
    result = on_ray(*SWEEP, "env.kwargs.fate=raise,live")
    assert result.status == 1, result.err
    assert statuses(result) == ["failed", "finished"]


@needs_ray
@needs_optuna
@pytest.mark.slow
def test_a_search_runs_on_ray():
    result = on_ray(*SEARCH, "env.kwargs.fate=meet", "jobs=2", "reruns=1", "rerun_seeds=1")
    assert result.status == 0, result.err
    assert column("sweep/trials.csv", "score") == [1, 2, 3]
    assert "Best: trial 3, with return 3 on fresh seeds" in result.out


def _preempt(process, number):
    """Signal the one job while it trains, and wait until it trains again.

    Its id in `pids` is no sign of that, since a spare env takes steps while the run is built.
    """

    def starts():
        return len(list(Path("sweep").glob("*/tensorboard/*[0-9]")))

    wait_until(starts, process)
    _submitits_task(pids()[0]).send_signal(number)
    wait_until(lambda: starts() == 2, process)


def _submitits_task(pid):
    return next(p for p in psutil.Process(pid).parents() if "submitit.core._submit" in p.cmdline())
