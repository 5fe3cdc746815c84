"""What crosses between the host and the GPU, and how often the host waits."""

import time
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from rltrain.compile.compiler import PASSED
from rltrain.runtime import optimizer, transfer
from tests.helpers import column, info, small, train_rounds
from tests.simulated_gpu import simulated
from tests.simulated_gpu.cases import CASES, GAMES, PENDULUM


def counts_of_a_round(build, *arguments, compiled=False):
    """Of the learning from one round, after any warm-up. The round's own upload is not in it."""
    with simulated() as gpu:
        built = build(*arguments)
        if compiled:
            built.compiler.compile()
        trainer = built.trainer
        train_rounds(trainer, 1)
        rollout = trainer.collector.collect()
        with gpu.counting() as counts:
            trainer.algorithm.update(rollout, 0.0)
    return counts


@pytest.mark.parametrize("name", GAMES)
def test_a_game_reads_back_which_rows_count_once_a_round(build, name):
    words = *CASES[name], "device=cuda"
    few, many = (counts_of_a_round(build, *words, f"algo.epochs={n}") for n in (1, 3))
    assert many["kernels"] > few["kernels"]
    assert (many["downloads"], many["host reads"]) == (few["downloads"], few["host reads"])


def test_hindsight_asks_the_env_once_for_each_update(build):
    words = *CASES["hindsight"], "device=cuda"
    few, many = (counts_of_a_round(build, *words, f"algo.updates_per_step={n}") for n in (1, 2))
    assert (many["downloads"] - few["downloads"], many["host reads"]) == (4, 0)  # 4 steps a round


@pytest.mark.parametrize(
    ("name", "more", "graphs"),
    [("ppo", "algo.epochs=3", 4), ("dqn", "algo.updates_per_step=3", 10)],
)
def test_another_update_is_another_graph_and_no_more_transfers(build, name, more, graphs):
    words = *CASES[name], "device=cuda"
    few, many = (counts_of_a_round(build, *words, *x, compiled=True) for x in ([], [more]))
    assert many["graph replays"] - few["graph replays"] == graphs
    assert (many["uploads"], many["waits"]) == (few["uploads"], few["waits"])


def plant(monkeypatch, fault):
    """Put `fault` into every algorithm's update."""
    step = optimizer.Adam.step

    def faulty_step(self, gradient, *rest, **named):
        fault(gradient)
        return step(self, gradient, *rest, **named)

    monkeypatch.setattr(optimizer.Adam, "step", faulty_step)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_planted_host_read_fails(build_case, cli, monkeypatch, name):
    plant(monkeypatch, lambda gradient: gradient.sum().item())
    assert counts_of_a_round(build_case, name, "cuda", "cpu")["host reads"] > 0
    with simulated():
        result = cli(*small(*CASES[name]), "device=cuda", "device.compile=true", expect=2)
    assert "back to Python" in result.err


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_planted_cpu_tensor_fails(build_case, monkeypatch, name):
    plant(monkeypatch, lambda gradient: gradient * torch.ones(len(gradient)))
    train_rounds(build_case(name, "cpu", "cpu").trainer, 2)  # no test on a CPU would notice
    with pytest.raises(RuntimeError, match="same device"):
        counts_of_a_round(build_case, name, "cuda", "cpu")


def test_a_step_of_acting_on_the_gpu_is_one_graph_and_one_wait(build):
    with simulated() as gpu:
        built = build("env=CartPole-v1", "device=cuda")
        built.compiler.compile()
        with gpu.counting() as counts:
            built.trainer.collector.collect()
    assert counts["graph replays"] == 16
    assert counts["waits"] == 16 + 1  # the last is for the round's upload


def test_weights_cross_once_a_round_but_not_in_the_warm_up(build):
    with simulated() as gpu:
        trainer = build(*CASES["ddpg"], "device=split", "algo.warmup_steps=22").trainer
        trainer.reporter.add_round = lambda *row: None
        downloads = []
        for _ in range(4):
            with gpu.counting() as counts:
                trainer.train_one_round()
            downloads.append(counts["downloads"])
    assert downloads == [0, 1, 1, 1]  # the third round's last step is the policy's first


def test_an_evaluation_in_the_warm_up_sees_the_latest_normaliser(cli):
    words = *small("algo=sac", *PENDULUM), "algo.warmup_steps=99", "algo.normalize_obs=true"
    words = *words, "steps=24", "eval.episodes=1", "eval.final_episodes=1"
    for every in (0, 8):
        cli(*words, f"eval.every={every}", f"dir=cpu{every}")
        with simulated():
            cli(*words, f"eval.every={every}", "device=split", f"dir=split{every}")
        scores = (column(f"{run}{every}/eval.csv", "return_mean") for run in ("cpu", "split"))
        assert next(scores) == next(scores)


def test_the_update_time_includes_the_wait_for_the_gpu(build, monkeypatch):
    with simulated(), monkeypatch.context() as patch:
        trainer, seconds, late = build("env=CartPole-v1", "device=cuda").trainer, {}, []
        patch.setattr(torch.cuda, "synchronize", lambda device: late.append(1000))
        patch.setattr("rltrain.training.trainer.perf_counter", lambda: time.time() + sum(late))
        patch.setattr(trainer.reporter, "add_round", lambda *row: seconds.update(row[-1]))
        trainer.train_one_round()
    assert seconds["update"] >= 1000


@pytest.mark.parametrize("free", [0, 10**9])
def test_a_replay_that_the_host_has_no_room_for_is_saved_in_pieces(cli, monkeypatch, free):
    monkeypatch.setattr(transfer, "free_bytes", lambda device: free)
    monkeypatch.setattr(transfer, "PIECE_BYTES", 4096)
    words = "algo=sac", *PENDULUM, "env.num_envs=64", "algo.rollout_steps=16", "steps=1024"
    words = *small(*words), "algo.warmup_steps=1024", "eval.episodes=0", "device.compile=false"
    cli(*words, "dir=cpu")
    with simulated() as gpu:
        cli(*words, "device=split", "dir=gpu")
    assert (gpu.largest_download <= 4096) == (free == 0)

    name = f"checkpoints/{info('gpu')['step']:012d}.pt"
    saved = (torch.load(f"{run}/{name}")["state"]["algorithm"] for run in ("cpu", "gpu"))
    assert_close(*(state["experience"]["replay"] for state in saved), rtol=0, atol=0)
    assert [path.name for path in Path("gpu/checkpoints").iterdir()] == [Path(name).name]


@pytest.mark.parametrize("name", ["ppo", "sac"])
@pytest.mark.parametrize("overlap", [True, False])
def test_with_overlap_the_envs_step_while_the_update_is_still_queued(build, name, overlap):
    """A GPU works through its queue until the host waits for it."""
    with simulated() as gpu:
        built = build(*CASES[name], "device=split", f"algo.overlap={overlap}", "eval.episodes=0")
        trainer, at_update, at_steps = built.trainer, [], []
        trainer.compiler.programs[:] = [x for x in trainer.compiler.programs if "learn" in x.name]
        built.compiler.compile(checks={each.name: PASSED for each in built.compiler.programs})
        train_rounds(trainer, 3)
        update, step = trainer.algorithm.update, trainer.collector.envs.step

        def noting(call, notes):
            def noted(*arguments):
                result = call(*arguments)
                notes.append((gpu.counts["graph replays"], gpu.counts["waits"]))
                return result

            return noted

        trainer.algorithm.update = noting(update, at_update)
        trainer.collector.envs.step = noting(step, at_steps)
        replays = gpu.counts["graph replays"]
        train_rounds(trainer, 2)
    assert at_update[0][0] > replays
    assert at_steps.count(at_update[0]) == (len(at_steps) // 2 if overlap else 0)
