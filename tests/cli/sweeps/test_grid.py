import json
import os
from pathlib import Path

import pytest

from tests.cli.sweeps.helpers import SWEEP, jobs, pids, statuses
from tests.helpers import KILLED, QUICK, info, rows, toy


@pytest.mark.draws_curve
def test_a_job_equals_the_same_run_alone(cli):
    words = "env=CartPole-v1", *QUICK, "device.threads=1"
    result = cli(*words, "seed=2", "-m", "algo.lr=0.01,0.02", "jobs=2", "dir=my [sweep]")
    assert jobs("my [sweep]") == ["algo.lr=0.01,seed=2", "algo.lr=0.02,seed=2"]
    assert statuses(result) == ["finished"] * 2
    assert "no effect" not in result.err
    assert Path("my [sweep]/multirun.yaml").exists()
    assert Path("my [sweep]/algo.lr=0.01,seed=2/curve.png").exists()
    cli(*words, "seed=2", "algo.lr=0.02", "dir=alone")
    for name in ("config.yaml", "episodes.csv", "last.pt"):
        in_sweep = Path("my [sweep]/algo.lr=0.02,seed=2", name)
        assert in_sweep.read_bytes() == Path("alone", name).read_bytes()


def test_jobs_run_side_by_side_in_processes_of_their_own(cli):
    large = "network.hidden=[600,600]", "algo.epochs=1"  # alone, it would take every core
    cli(*SWEEP, *large, "env.kwargs.fate=meet", "seed=1,2", "jobs=2")
    assert len(set(pids()) - {os.getpid()}) == 2
    assert info("sweep/seed=1")["resolved"]["threads"] <= max(os.cpu_count() // 2, 1)


def test_envs_and_files_can_be_swept_into_a_new_folder(cli):
    Path("slow.yaml").write_text("algo: {lr: 0.001}")
    Path("fast.yaml").write_text("algo: {lr: 0.1}")
    cli("-m", "slow.yaml", "fast.yaml", f"{toy('Reach')},CartPole-v1", *QUICK, "jobs=2")
    (sweep,) = Path("runs").iterdir()
    envs = "CartPole-v1", "toy_envs.py_Reach"
    assert jobs(sweep) == [f"{file},env={env},seed=0" for file in ("fast", "slow") for env in envs]
    assert [info(sweep / job)["label"] for job in jobs(sweep)] == ["fast", "fast", "slow", "slow"]


def test_a_job_that_raises_or_is_killed_stops_no_other(cli):
    result = cli(*SWEEP, "env.kwargs.fate=raise,die,stillborn,live", expect=1)
    assert statuses(result) == ["failed", "failed", "failed", "finished"]
    errors = [line for line in result.err.splitlines() if line.startswith("Error in env.kwargs")]
    causes = {"raise": "has no exit", "die": KILLED, "stillborn": "status 3"}
    for line, (fate, cause) in zip(errors, causes.items(), strict=True):
        assert f"fate={fate},seed=0" in line
        assert cause in line


def test_more_seeds_run_only_the_new_jobs(cli):
    cli(*SWEEP, "seed=1")
    assert "already holds a run" in cli(*SWEEP, "seed=1,2", expect=2).err
    assert "holds a sweep" in cli(*SWEEP[1:], expect=2).err
    result = cli(*SWEEP, "seed=1,2", "resume=auto")
    assert "seed=1 has already finished" in result.err
    assert (jobs(), len(pids())) == (["seed=1", "seed=2"], 2)
    assert list(json.loads(Path("sweep/sweep.json").read_text())["jobs"]) == jobs()


def test_values_that_look_alike_get_folders_of_their_own(cli):
    cli(*SWEEP, "env.kwargs.note=../a,.._a", "env.log_keys=[note]", "jobs=2")
    assert {rows(f"sweep/{job}/episodes.csv")[0]["note"] for job in jobs()} == {"../a", ".._a"}


def test_hydras_own_settings_work(cli, caplog):
    caplog.set_level("INFO")
    Path("grid.yaml").write_text(
        "hydra:\n"
        "  sweeper: {params: {env.kwargs.reward: '3,4'}, max_batch_size: 1}\n"
        "  job: {env_set: {NOTE: 'seed ${seed}'}}\n"
        "  callbacks: {log: {_target_: hydra.experimental.callbacks.LogJobReturnCallback}}\n"
    )
    cli(*SWEEP, "grid.yaml", "env.log_keys=[note]")
    assert jobs() == ["env.kwargs.reward=3,seed=0", "env.kwargs.reward=4,seed=0"]
    assert rows(f"sweep/{jobs()[0]}/episodes.csv")[0]["note"] == "seed 0"
    assert "Succeeded with return value: 4.0" in caplog.text


def test_a_batch_ends_before_the_next_starts(cli):
    lines = cli(*SWEEP, "seed=1,2", "jobs=2", "hydra.sweeper.max_batch_size=1").err.splitlines()
    events = [line.split()[0] for line in lines if line.startswith(("Running ", "1 of 1: "))]
    assert events == ["Running", "1", "Running", "1"]
    assert "max_batch_size?" in cli(*SWEEP, "+hydra.sweeper.max_batch=1", expect=2).err


def test_hydras_basic_launcher_runs_the_jobs_in_this_process(cli):
    result = cli(*SWEEP, "hydra/launcher=basic", "env.kwargs.fate=raise,live", expect=1)
    assert (statuses(result), pids()) == (["failed", "finished"], [os.getpid()])
