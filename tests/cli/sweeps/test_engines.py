import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

from tests.cli.sweeps.helpers import SWEEP, TUNE, jobs, pids, statuses
from tests.helpers import Result, column, finish, info, rows, start, wait_until

needs_submitit = pytest.mark.skipif(not find_spec("submitit"), reason="needs the slurm extra")
needs_optuna = pytest.mark.skipif(not find_spec("optuna"), reason="needs the optuna extra")
needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

SEARCH = *TUNE, "hydra/sweeper/sampler=grid", "env.kwargs.reward=1,2,3"


@pytest.fixture
def mock_cluster(monkeypatch, tmp_path):
    """A cluster that takes no job. Returns the file in which it keeps the scripts."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("sbatch", "srun"):
        Path(name).write_text('#!/bin/sh\n/bin/cat "$1" >> scripts\nexit 1\n')
        Path(name).chmod(0o755)
    return Path("scripts")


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
    wait_until(pids, process)
    _submitits_task(pids()[0]).send_signal(signal.Signals[name])
    wait_until(lambda: len(pids()) == 2, process)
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
    wait_until(pids, process)
    _submitits_task(pids()[0]).send_signal(signal.SIGUSR2)
    wait_until(lambda: len(pids()) == 2, process)
    Path("sweep/stop").touch()
    assert finish(process).status == 75
    (run,) = jobs()
    assert [resume["step"] > 0 for resume in info(f"sweep/{run}")["resumes"]] == [True]
    assert not Path("sweep/stop").exists()


@needs_ray
@pytest.mark.slow
def test_a_sweep_runs_on_ray():
    result = _on_ray(*SWEEP, "env.kwargs.fate=raise,live")
    assert result.status == 1, result.err
    assert statuses(result) == ["failed", "finished"]


@needs_ray
@needs_optuna
@pytest.mark.slow
def test_a_search_runs_on_ray():
    result = _on_ray(*SEARCH, "env.kwargs.fate=meet", "jobs=2", "reruns=1", "rerun_seeds=1")
    assert result.status == 0, result.err
    assert column("sweep/trials.csv", "score") == [1, 2, 3]
    assert "Best: trial 3, with return 3 on fresh seeds" in result.out


def _submitits_task(pid):
    return next(p for p in psutil.Process(pid).parents() if "submitit.core._submit" in p.cmdline())


def _on_ray(*command):
    # Ray probes the clouds' metadata addresses as it starts, unless it finds this file. So it
    # only ever starts with the file, and with no network but loopback.
    Path("ray_bootstrap_config.yaml").write_text("{}\n")
    offline = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*offline, "true"], check=False).returncode:
        pytest.skip("needs a loopback-only network namespace")
    settings = "{num_cpus:2,include_dashboard:false,_node_ip_address:127.0.0.1}"
    words = "hydra/launcher=ray", f"++hydra.launcher.ray.init={settings}"
    done = subprocess.run(
        [*offline, sys.executable, "-m", "rltrain", *command, *words],
        env=os.environ | {"HOME": str(Path.cwd()), "RAY_USAGE_STATS_ENABLED": "0"},
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    return Result(done.returncode, done.stdout, done.stderr)
