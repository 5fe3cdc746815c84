"""Two real ranks, with gloo on loopback."""

import copy
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from rltrain.runtime.seeds import Seeds
from tests.helpers import (
    ROOT,
    SENDS_SIGNALS,
    column,
    finish,
    info,
    rows,
    small,
    start,
    wait_until,
    weights,
)
from tests.runtime.rank_checks import WORDS

RUN = (
    *("steps=384", "checkpoint.every=192", "checkpoint.keep=9", "eval.every=128", "log.every=64"),
    *("eval.episodes=1", "eval.final_episodes=1", "env.max_episode_steps=29", "dir=run"),
)
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "PYTHONPATH": str(ROOT),
}


def torchrun(module, *words):
    place = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    words = *place, "-m", module, *words
    return [start(*words, module="torch.distributed.run", env=os.environ | LOOPBACK)]


def two_ranks(module, *words):
    """Started with torchrun's variables, but as forks, which need not import torch."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    job = os.environ | LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    job |= {"TORCHELASTIC_RUN_ID": "test", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    return [start(*words, module=module, env=job | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]


def succeed(processes):
    """All that they have printed."""
    results = [finish(process) for process in processes]
    printed = "".join(result.out + result.err for result in results)
    assert not any(result.status for result in results), printed
    return printed


def test_ranks_share_no_env_seed():
    seeds = [Seeds(seed, rank).integers(64, "envs", 0) for seed in (0, 1) for rank in (0, 1, 2)]
    assert len(set().union(*seeds)) == 6 * 64


def test_two_ranks_hold_identical_weights_and_match_one_process_on_the_joined_batch(build):
    trainer, rounds, history = build(*WORDS, "env.num_envs=4").trainer, [], []
    for _ in range(3):
        rounds.append(copy.deepcopy(trainer.collector.collect()))
        trainer.algorithm.update(rounds[-1], 0.0)
        history.append(copy.deepcopy(trainer.algorithm.model.state_dict()))
    torch.save(rounds, "rounds.pt")
    succeed(two_ranks("tests.runtime.rank_checks", "."))
    first, second = (torch.load(f"rank{number}.pt") for number in (0, 1))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first[0], history, rtol=1e-3, atol=1e-4)
    assert first[1] == trainer.algorithm.actor_optimizer.steps < 18  # the KL target has stopped it
    assert first[2] == 25


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (torchrun, ["algo=fast_sac", "env=Pendulum-v1", "algo.updates_per_step=0.5"]),
        (two_ranks, ["env=CartPole-v1", "device.compile=true"]),
    ],
)
def test_a_run_resumes_exactly_with_as_many_ranks_and_is_refused_with_fewer(cli, launch, words):
    assert succeed(launch("rltrain", *small(*words), *RUN)).count("Finished 384 steps") == 1
    assert {row["env"] for row in rows("run/episodes.csv")} == {"0", "1", "2", "3"}
    parts = (torch.load(f"run/checkpoints/000000000384.{name}") for name in ("pt", "rank1"))
    assert_close(*(part["state"]["algorithm"]["model"] for part in parts), rtol=0, atol=0)

    shutil.copytree("run", "resumed")
    Path("resumed/checkpoints/000000000384.rank1").write_bytes(b"cut short")
    Path("resumed/run.json").write_text(
        Path("run/run.json").read_text().replace("finished", "running")
    )
    assert "torchrun --nproc-per-node 2" in cli("resume", "resumed", expect=2).err
    assert "Resuming at step 192." in succeed(two_ranks("rltrain", "resume", "resumed"))
    assert_close(weights("resumed"), weights("run"), rtol=0, atol=0)
    for name in ("episodes", "eval"):
        assert rows(f"resumed/{name}.csv") == rows(f"run/{name}.csv")


ENDLESS = (
    *(*small("env=CartPole-v1"), *RUN),
    *("steps=1e8", "device.compile=false", "checkpoint.every=0.2s", "eval.episodes=0"),
)


def assert_both_parts_are_saved(status):
    assert info("run")["status"] == status
    assert Path(f"run/checkpoints/{info('run')['step']:012d}.rank1").exists()


@SENDS_SIGNALS
def test_a_signal_to_one_rank_stops_both():
    leader, other = two_ranks("rltrain", *ENDLESS)
    wait_until(Path("run/last.pt").exists, leader)
    other.terminate()
    assert (finish(leader).status, finish(other).status) == (143, 143)
    assert_both_parts_are_saved("stopped")
    assert info("run")["step"] == column("run/metrics.csv", "step")[-1]


def test_a_dead_rank_ends_the_job():
    leader, other = two_ranks("rltrain", *ENDLESS)
    wait_until(Path("run/last.pt").exists, leader)
    other.kill()
    result = finish(leader)
    assert (result.status, "lost contact with another" in result.err) == (1, True)
    assert_both_parts_are_saved("failed")


@pytest.mark.slow
def test_two_ranks_solve_cartpole():
    succeed(
        torchrun("rltrain", "env=CartPole-v1", "env.num_envs=4", "algo.batch_size=128", "dir=run")
    )
    assert info("run")["resolved"]["compile"]
    assert info("run")["final_evaluation"]["return_mean"] >= 475
