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

from tests.cli.sweeps.helpers import SWEEP, jobs, pids, statuses
from tests.helpers import Result, column, finish, info, start, wait_until

needs_submitit = pytest.mark.skipif(not find_spec("submitit"), reason="needs the slurm extra")


@pytest.mark.parametrize(
    ("group", "choice", "extra"),
    [
        ("launcher", "submitit_slurm", "slurm"),
        ("launcher", "ray", "ray"),
        ("sweeper", "optuna", "optuna"),
    ],
)
def test_a_missing_extra_gets_its_install_command(cli, monkeypatch, group, choice, extra):
    Plugins.instance()
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"][group], f"{choice}.yaml", False)
    error = cli(*SWEEP, f"hydra/{group}={choice}", expect=2).err
    assert f'pip install "rltrain[{extra}]"' in error


@needs_submitit
@pytest.mark.posix("submitit runs on POSIX alone")
def test_slurm_gets_an_array_and_a_resume_goes_there_too(cli, monkeypatch, tmp_path):
    words = *SWEEP, "seed=1,2,3", "hydra/launcher=submitit_slurm", "hydra.launcher.partition=long"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "has no sbatch" in cli(*words, expect=2).err
    for name in ("sbatch", "srun"):  # a cluster that keeps the script and takes no job
        Path(name).write_text('#!/bin/sh\n/bin/cat "$1" >> scripts\nexit 1\n')
        Path(name).chmod(0o755)
    assert "could not submit" in cli(*words, "jobs=2", expect=1).err
    cli("resume", "sweep", expect=1)
    for line in ("--array=0-2%2", "--partition=long"):
        assert Path("scripts").read_text().count(line) == 2


@needs_submitit
@pytest.mark.posix("submitit runs on POSIX alone")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGUSR2", "SIGTERM"])
def test_a_preempted_job_saves_and_goes_on_in_its_folder(name):
    process = start(*SWEEP, "steps=1e8", "hydra/launcher=submitit_local")
    wait_until(pids, process)
    task = next(
        p for p in psutil.Process(pids()[0]).parents() if "submitit.core._submit" in p.cmdline()
    )
    task.send_signal(signal.Signals[name])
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


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_a_sweep_runs_on_ray(tmp_path):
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
        [*offline, sys.executable, "-m", "rltrain", *SWEEP, *words, "env.kwargs.fate=raise,live"],
        env=os.environ | {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"},
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    result = Result(done.returncode, done.stdout, done.stderr)
    assert result.status == 1, result.err
    assert statuses(result) == ["failed", "finished"]
