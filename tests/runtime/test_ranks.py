"""Two real ranks under torchrun, with gloo on loopback."""

import copy
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from torch.testing import assert_close

from rltrain.runtime.seeds import Seeds
from tests.helpers import ROOT, column, finish, info, rows, small, wait_until, weights
from tests.runtime.rank_checks import WORDS

RUN = (
    *("steps=384", "checkpoint.every=192", "checkpoint.keep=9", "eval.every=128", "log.every=64"),
    *("eval.episodes=1", "eval.final_episodes=1", "env.max_episode_steps=29", "dir=run"),
)


def torchrun(*words):
    place = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *place, "-m", *words],
        env=os.environ
        | {
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "PYTHONPATH": str(ROOT),
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def succeed(*words):
    result = finish(torchrun(*words))
    assert result.status == 0, result.err
    return result


def test_ranks_share_no_env_seed():
    seeds = [Seeds(seed, rank).integers(64, "envs", 0) for seed in (0, 1) for rank in (0, 1, 2)]
    assert len(set().union(*seeds)) == 6 * 64


def test_two_ranks_hold_identical_weights_and_match_one_process_on_the_joined_batch(build):
    trainer, rounds, history = build(*WORDS, "env.num_envs=4").trainer, [], []
    for _ in range(3):
        rounds.append(copy.deepcopy(trainer.collector.collect()[0]))
        trainer.algorithm.update(rounds[-1], 0.0)
        history.append(copy.deepcopy(trainer.algorithm.model.state_dict()))
    torch.save(rounds, "rounds.pt")
    succeed("tests.runtime.rank_checks", ".")
    first, second = (torch.load(f"rank{number}.pt") for number in (0, 1))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first[0], history, rtol=1e-3, atol=1e-4)
    assert first[1] == trainer.algorithm.actor_optimizer.steps < 18  # the KL target has stopped it
    assert first[2] == 25


@pytest.mark.parametrize(
    "words",
    [
        ["algo=fast_sac", "env=Pendulum-v1"],
        ["env=CartPole-v1", "device.compile=true"],
    ],
)
def test_a_run_resumes_exactly_with_as_many_ranks_and_is_refused_with_fewer(cli, words):
    assert succeed("rltrain", *small(*words), *RUN).out.count("Finished 384 steps") == 1
    assert {row["env"] for row in rows("run/episodes.csv")} == {"0", "1", "2", "3"}
    parts = (torch.load(f"run/checkpoints/000000000384.{name}") for name in ("pt", "rank1"))
    assert_close(*(part["state"]["algorithm"]["model"] for part in parts), rtol=0, atol=0)

    shutil.copytree("run", "resumed")
    Path("resumed/checkpoints/000000000384.rank1").write_bytes(b"cut short")
    Path("resumed/run.json").write_text(
        Path("run/run.json").read_text().replace("finished", "running")
    )
    assert "torchrun --nproc-per-node 2" in cli("resume", "resumed", expect=2).err
    assert "Resuming at step 192." in succeed("rltrain", "resume", "resumed").err
    assert_close(weights("resumed"), weights("run"), rtol=0, atol=0)
    for name in ("episodes", "eval"):
        assert rows(f"resumed/{name}.csv") == rows(f"run/{name}.csv")


@pytest.mark.parametrize(("how", "status"), [("terminate", "stopped"), ("kill", "failed")])
def test_a_signal_to_one_rank_stops_both_and_a_dead_one_ends_the_job(how, status):
    words = "steps=1e8", "device.compile=false", "checkpoint.every=0.2s", "eval.episodes=0"
    process = torchrun("rltrain", *small("env=CartPole-v1"), *RUN, *words)
    wait_until(Path("run/last.pt").exists, process)
    both = psutil.Process(process.pid).children()
    getattr(next(rank for rank in both if rank.environ()["RANK"] == "1"), how)()
    assert finish(process).status != 0
    assert not any(rank.is_running() for rank in both)
    assert info("run")["status"] == status
    assert Path(f"run/checkpoints/{info('run')['step']:012d}.rank1").exists()
    assert how == "kill" or info("run")["step"] == column("run/metrics.csv", "step")[-1]


@pytest.mark.slow
def test_two_ranks_solve_cartpole():
    succeed("rltrain", "env=CartPole-v1", "env.num_envs=4", "algo.batch_size=128", "dir=run")
    assert info("run")["resolved"]["compile"]
    assert info("run")["final_evaluation"]["return_mean"] >= 475
