import pytest
from torch.testing import assert_close

from tests.helpers import QUICK, info, rows, toy, train_rounds

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        [toy("Signpost")],
        [toy("Reach"), "algo.squash=true"],
        ["algo=sac", "env=Pendulum-v1"],
        ["algo=td3", "env=Pendulum-v1", "algo.buffer_on=host"],
        ["algo=fast_td3", "env=TorchPendulum", "device.precision=fp32"],
        ["algo=dqn", "env=CartPole-v1"],
    ],
)
def test_a_graph_equals_eager(build, words, fuse):
    eager, graphed = (build(*words, "device=cuda") for _ in range(2))
    graphed.compiler.compile(fuse)
    for built in (eager, graphed):
        train_rounds(built.trainer, 4)
    states = (built.trainer.algorithm.model.state_dict() for built in (eager, graphed))
    assert_close(*states, rtol=1e-3, atol=2e-5)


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
