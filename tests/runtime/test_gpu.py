import numpy as np
import pytest
from torch.testing import assert_close

import rltrain
from tests.algorithms.test_combinations import covering_cases, words_of
from tests.helpers import HISTORY, QUICK, info, mixed, rows, small, toy, train_rounds
from tests.training.test_exact_resume import SHORT, assert_exact, resumed_and_unbroken

pytestmark = pytest.mark.gpu


def eager_and_graphed(build, words, fuse):
    """The weights after four rounds each way."""
    eager, graphed = (build(*words, "device=cuda") for _ in range(2))
    graphed.compiler.compile(fuse)
    assert graphed.compiler.fused == fuse, graphed.compiler.not_fused
    for built in (eager, graphed):
        train_rounds(built.trainer, 4)
    return [built.trainer.algorithm.model.state_dict() for built in (eager, graphed)]


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        [toy("Signpost")],
        [toy("Reach"), "algo.squash=true"],
        ["algo=sac", "env=Pendulum-v1"],
        ["algo=td3", "env=Pendulum-v1", "algo.buffer_on=host"],
        ["algo=fast_td3", "env=TorchPendulum", "device.precision=fp32"],
        ["algo=dqn", "env=CartPole-v1", "env.frame_stack=3"],
        ["env=CartPole-v1", "network=lstm", "algo.context_length=4"],
        mixed("screen", "discrete"),
    ],
    ids=" ".join,
)
def test_a_graph_equals_eager(build, words, fuse):
    assert_close(*eager_and_graphed(build, words, fuse), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("case", covering_cases(), ids=lambda case: " ".join(case.values()))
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
def test_a_gpu_run_resumes_exactly(cli, words):
    resumed_and_unbroken(cli, *words, "device.compile=true")
    assert_exact()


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


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_cartpole_is_solved_and_repeats(cli, device):
    for folder in ("a", "b"):
        cli("env=CartPole-v1", f"device={device}", "device.compile=true", f"dir={folder}")
    assert info("a")["resolved"]["training"] == "cuda:0"
    assert info("a")["final_evaluation"]["return_mean"] >= 495
    assert rows("a/episodes.csv") == rows("b/episodes.csv")


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_a_gpu_run_resumes_on_the_cpu(cli, precision):
    words = "device=cuda", "device.compile=true", f"device.precision={precision}"
    cli("env=CartPole-v1", *QUICK, *words, "dir=run")
    cli("resume", "run", "steps=160", "device=cpu", "device.precision=fp32", "device.compile=false")
    assert info("run")["step"] == 160
