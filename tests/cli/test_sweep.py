import signal
from pathlib import Path

from tests.helpers import QUICK, finish, info, rows, start, toy, wait_until


def jobs(folder):
    return sorted(path.parent.name for path in Path(folder).glob("*/run.json"))


def test_a_job_equals_the_same_run_alone(cli):
    result = cli("env=CartPole-v1", "seed=1,2", "-m", "algo.lr=0.01,0.02", *QUICK, "dir=my [sweep]")
    names = [f"algo.lr={lr},seed={seed}" for lr in (0.01, 0.02) for seed in (1, 2)]
    assert jobs("my [sweep]") == names
    assert result.out.count("finished") == 4
    cli("env=CartPole-v1", "seed=2", "algo.lr=0.02", *QUICK, "dir=alone")
    assert rows(f"my [sweep]/{names[3]}/episodes.csv") == rows("alone/episodes.csv")


def test_envs_and_files_can_be_swept_into_a_new_folder(cli):
    Path("slow.yaml").write_text("algo: {lr: 0.001}")
    Path("fast.yaml").write_text("algo: {lr: 0.1}")
    cli("-m", "slow.yaml", "fast.yaml", f"{toy('Reach')},CartPole-v1", *QUICK)
    (sweep,) = Path("runs").iterdir()
    assert [info(sweep / job)["label"] for job in jobs(sweep)] == ["fast", "fast", "slow", "slow"]


def test_a_failed_job_stops_no_other(cli):
    words = toy("Faulty"), "env.kwargs.fault=init,step,none", *QUICK, "dir=sweep"
    table = cli("-m", *words, expect=1).out.splitlines()
    assert [line.split()[1] for line in table[1:4]] == ["failed", "failed", "finished"]


def test_more_seeds_run_only_the_new_jobs(cli):
    words = "-m", "env=CartPole-v1", *QUICK, "dir=sweep"
    cli(*words, "seed=1")
    assert "already holds a run" in cli(*words, "seed=1,2", expect=2).err
    result = cli(*words, "seed=1,2", "resume=auto")
    assert "seed=1 has already finished" in result.err
    assert jobs("sweep") == ["seed=1", "seed=2"]


def test_the_sweepers_own_parameters_work(cli):
    Path("grid.yaml").write_text("hydra: {sweeper: {params: {seed: '3,4'}}}")
    cli("-m", "grid.yaml", "env=CartPole-v1", *QUICK, "dir=sweep")
    assert jobs("sweep") == ["seed=3", "seed=4"]


def test_ctrl_c_saves_the_running_job_and_starts_no_other():
    words = "env=CartPole-v1", *QUICK, "steps=1e8", "device.compile=false", "seed=1,2", "dir=sweep"
    process = start("-m", *words)
    wait_until(Path("sweep/seed=1/metrics.csv").exists, process)
    process.send_signal(signal.SIGINT)
    result = finish(process)
    assert result.status == 130
    assert "stopped" in result.out
    assert "not started" in result.out
