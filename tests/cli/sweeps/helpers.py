import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import QUICK, Result

WITNESS = f"env={Path(__file__).with_name('envs.py')}:Witness"
SWEEP = "-m", WITNESS, *QUICK, "steps=32", "device.compile=false", "dir=sweep"
TUNE = "tune", *SWEEP[1:]


def jobs(folder="sweep"):
    return sorted(path.parent.name for path in Path(folder).glob("*/run.json"))


def pids():
    return [int(path.name) for path in Path("pids").glob("*")]


def statuses(result):
    """The closing table's second column."""
    lines = result.out.splitlines()
    heading = next((line for line in lines if line.startswith("job ")), None)
    assert heading, result.err
    column = slice(heading.index("status"), heading.index("status") + len("not started"))
    return [
        line[column].strip()
        for line in lines
        if "seed=" in line[: column.start] and line[column.start - 2 : column.start] == "  "
    ]


def study(folder="sweep", name="rltrain"):
    """A search's study, opened as the docs say."""
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    storage = JournalStorage(JournalFileBackend(f"{folder}/study.log"))
    return optuna.load_study(study_name=name, storage=storage)


def mock_slurm(monkeypatch):
    """A cluster that takes no job. Returns the file in which it keeps the scripts."""
    monkeypatch.setenv("PATH", str(Path.cwd()))
    for name in ("sbatch", "srun"):
        Path(name).write_text('#!/bin/sh\n/bin/cat "$1" >> scripts\nexit 1\n')
        Path(name).chmod(0o755)
    return Path("scripts")


def on_ray(*command):
    """The result of the command on a Ray of its own."""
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
