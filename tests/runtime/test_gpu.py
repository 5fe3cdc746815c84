"""Tests that need a real CUDA GPU. `scripts/gpu_report.py` runs them."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rltrain
from rltrain.runtime import transfer
from tests.algorithms.test_combinations import CASES as PAIRS
from tests.algorithms.test_combinations import words_of
from tests.helpers import HISTORY, QUICK, info, mixed, rows, small, train_rounds
from tests.simulated_gpu.cases import CASES
from tests.training.test_exact_resume import SHORT, assert_exact, resumed_and_unbroken

pytestmark = pytest.mark.gpu


@pytest.fixture
def plain_graphs(monkeypatch):
    """Even a short run is captured, and without `torch.compile`, which takes half a minute."""
    monkeypatch.setattr("rltrain.training.compiling.wants_compiling", lambda *arguments: True)


def eager_and_graphed(build, words, fuse):
    """The weights after four rounds each way."""
    eager, graphed = (build(*words, "device=cuda", "device.precision=fp32") for _ in range(2))
    graphed.compiler.compile(fuse)
    assert graphed.compiler.fused == fuse, graphed.compiler.not_fused
    for built in (eager, graphed):
        train_rounds(built.trainer, 4)
    return [built.trainer.algorithm.model.state_dict() for built in (eager, graphed)]


@pytest.mark.parametrize("name", CASES)
def test_a_graph_equals_eager(build, name):
    assert_close(*eager_and_graphed(build, CASES[name], False), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("name", ["ppo", "fast_td3", "memory", "images and masks"])
def test_a_fused_graph_equals_eager(build, name):
    assert_close(*eager_and_graphed(build, CASES[name], True), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("case", PAIRS, ids=lambda case: " ".join(case.values()))
def test_plain_graphs_of_every_pair_of_features_equal_eager(build, case):
    assert_close(*eager_and_graphed(build, words_of(case), False), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("words", [["env=Pendulum-v1"], mixed("screen vector", "multi")])
def test_ppo_learns_the_same_on_a_gpu_as_on_the_cpu(build, words):
    both = build(*words, "device=cpu"), build(*words, "device=split")
    for built in both:
        train_rounds(built.trainer, 3)
    states = (built.trainer.algorithm.model.state_dict() for built in both)
    assert_close(*states, rtol=1e-3, atol=5e-5, check_device=False)


@pytest.mark.parametrize(
    "words",
    [
        ["env=PendulumNoVel-v1", SHORT, "network=lstm", *HISTORY, "device=cuda"],
        ["algo=sac", "env=Pendulum-v1", SHORT, "algo.buffer_size=50", "device=split"],
        ["algo=fast_td3", "env=TorchPendulum", "env.kwargs.episode_steps=29", "device=cuda"],
        ["algo=dqn", "env=CartPole-v1", "algo.buffer_on=host", "device=cuda"],
    ],
    ids=" ".join,
)
@pytest.mark.usefixtures("plain_graphs")
def test_a_gpu_run_resumes_exactly(cli, words):
    resumed_and_unbroken(cli, *words)
    assert info("resumed")["resolved"]["compile"]
    assert_exact()


def test_a_replay_is_saved_whole_through_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(transfer, "free_bytes", lambda device: 0)
    ring = torch.rand(transfer.PIECE_BYTES // 4, 3, device="cuda")
    assert torch.equal(transfer.on_the_host([ring[1:]], tmp_path)[0], ring[1:].cpu())


def test_a_cpu_run_resumes_on_a_gpu_and_its_policy_loads_on_the_cpu(cli):
    cli(*small("algo=sac", "env=Pendulum-v1"), "steps=96", "eval.episodes=0", "dir=run")
    cli("resume", "run", "steps=160", "device=cuda")
    assert info("run")["resolved"]["training"] == "cuda:0"
    assert abs(rltrain.load("run").act(np.array([0.6, 0.8, -1.0], np.float32))) <= 2


@pytest.mark.parametrize("device", ["cuda", "split"])
def test_the_ratio_is_one_without_learning(build, device):
    built = build("env=Pendulum-v1", f"device={device}", "algo.lr=0", "algo.clip_range=1e-4")
    built.compiler.compile()
    train_rounds(built.trainer, 3)
    assert built.trainer.algorithm.take_metrics()["clip_fraction"] == 0


@pytest.mark.parametrize("device", ["split", pytest.param("cuda", id="cuda-fused")])
def test_cartpole_is_solved_and_repeats(cli, device):
    compiling = "true" if device == "cuda" else "auto"
    for folder in ("a", "b"):
        cli("env=CartPole-v1", f"device={device}", f"device.compile={compiling}", f"dir={folder}")
    assert info("a")["resolved"]["training"] == "cuda:0"
    assert info("a")["final_evaluation"]["return_mean"] >= 495
    assert rows("a/episodes.csv") == rows("b/episodes.csv")


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.usefixtures("plain_graphs")
def test_a_gpu_run_resumes_on_the_cpu(cli, precision):
    words = "device=cuda", f"device.precision={precision}"
    cli("env=CartPole-v1", *QUICK, *words, "dir=run")
    cli("resume", "run", "steps=160", "device=cpu", "device.precision=fp32", "device.compile=false")
    assert info("run")["step"] == 160
