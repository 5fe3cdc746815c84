"""What `auto` chooses on a machine with a GPU, and what a run does to torch's settings."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import rltrain
from rltrain.compile.cuda_graph import GraphedFunction
from rltrain.compile.recording import record
from rltrain.errors import BadInput
from rltrain.runtime import devices, ranks
from rltrain.runtime.devices import gpu_arithmetic
from tests.helpers import ROOT, info, small
from tests.simulated_gpu import simulated
from tests.simulated_gpu.cases import FRAMES, PENDULUM

SHORT = "steps=32", "eval.episodes=0", "dir=run"
# Atari's frames and network. It has 1.7 million weights, and takes 9 million multiply-adds.
LIKE_ATARI = "algo=dqn", FRAMES, "env.num_envs=1"
LIKE_ATARI = *LIKE_ATARI, "env.frame_stack=4", "algo.buffer_size=50", "network.orthogonal=false"
WIDE = "algo=sac", *PENDULUM, "network.hidden=[256,256]", "algo.batch_size=256"


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(devices, "cores_of_rank", lambda: 8)


@pytest.mark.parametrize(
    ("words", "training", "inference"),
    [
        (["env=CartPole-v1", "network.hidden=[64,64]", "algo.batch_size=256"], "cpu", "cpu"),
        (WIDE, "cuda", "cpu"),
        (LIKE_ATARI, "cuda", "cuda"),
        (["env=TorchPendulum"], "cuda", "cuda"),
        (["env=CartPole-v1", "device.precision=tf32"], "cuda", "cpu"),
        (["env=CartPole-v1", "device.inference=cuda"], "cuda", "cuda"),
    ],
)
def test_auto_chooses_by_the_work_of_a_step(build, words, training, inference):
    with simulated():
        built = build(*words, "device=auto")
    assert [built.resolved[key][:4] for key in ("training", "inference")] == [training, inference]
    assert ("gpu" in built.banner_rows) == (training == "cpu")


def test_the_banner_says_why_the_gpu_is_idle_and_the_run_is_that_of_a_cpu(cli):
    with simulated() as gpu:
        banner = cli(*small("env=CartPole-v1"), "device=auto", *SHORT).err
    assert "are faster on the CPU. device=cuda uses it" in banner
    assert not gpu.counts
    assert "device=cuda" not in cli(*small("env=CartPole-v1"), *SHORT, "dir=cpu").err
    assert Path("run/episodes.csv").read_text() == Path("cpu/episodes.csv").read_text()


def test_a_first_try_on_the_cpu_does_not_change_the_initial_weights(build):
    with simulated():
        models = (build(*WIDE, f"device={d}").trainer.algorithm.model for d in ("auto", "cuda"))
        first, second = ([x.cpu() for x in model.parameters()] for model in models)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.usefixtures("eight_cores")
def test_a_cnn_that_acts_on_the_cpu_gets_its_cores(build):
    with simulated():
        assert build(*LIKE_ATARI, "device=split").resolved["threads"] == 8
        assert build(*WIDE, "device=split").resolved["threads"] == 1


@pytest.mark.parametrize("change", ["steps=72", "device.threads=1"])
def test_a_run_that_the_release_put_on_a_gpu_stays_there(cli, change):
    shutil.copytree(ROOT / "tests/fixtures/format-1/fast_td3", "run")
    config, stored = Path("run/config.yaml"), info("run")
    text = config.read_text().replace("training: cpu", "training: auto")
    config.write_text(text.replace("inference: cpu", "inference: auto"))
    assert all(f"{key}: auto" in config.read_text() for key in ("training", "precision"))
    stored["resolved"] |= {"training": "cuda:0", "precision": "fp32"}  # on a GPU without bf16
    Path("run/run.json").write_text(json.dumps(stored))
    with simulated():
        cli("resume", "run", "steps=72", "eval.episodes=0", change)
    assert info("run")["resolved"].items() >= stored["resolved"].items()


@pytest.mark.parametrize(("capability", "precision"), [((9, 0), "bf16"), ((7, 0), "fp32")])
def test_bf16_is_kept_on_resume_where_the_gpu_has_it(cli, capability, precision):
    with simulated():
        cli(*small("env=CartPole-v1"), "device=cuda", "device.precision=auto", *SHORT)
    with simulated(capability=capability):
        cli("resume", "run", "steps=64")
    assert info("run")["resolved"]["precision"] == precision


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_every_rank_says_when_there_are_more_ranks_than_gpus(monkeypatch, rank):
    monkeypatch.setattr(ranks, "on_this_machine", lambda: (rank, 3))
    with simulated(count=2), pytest.raises(BadInput, match=r"3 ranks .* --nproc-per-node 2"):
        devices.checked_device("device.training", "cuda")
    with simulated(count=3):
        assert devices.checked_device("device.training", "cuda").index == rank


def test_on_resume_each_rank_returns_to_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(ranks, "on_this_machine", lambda: (1, 2))
    options = devices.DeviceOptions(**dict.fromkeys(devices.DeviceOptions.model_fields, "auto"))
    with simulated(count=2):
        kept = devices.reusing(options, {"training": "cuda:0", "inference": "cpu"})
        assert not devices.may_leave_the_gpu_idle(kept, None)
        assert devices.training_device(kept) == torch.device("cuda:1")


def settings():
    return {
        "tf32": (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32),
        "repeats": (
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.deterministic,
        ),
        "times kernels": torch.backends.cudnn.benchmark,
        "threads": torch.get_num_threads(),
    }


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_a_gpu_run_sets_torchs_arithmetic_and_puts_it_back(monkeypatch, precision):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before, during = settings(), {}
    words = *small("env=CartPole-v1"), *SHORT, "device=cuda", f"device.precision={precision}"
    with simulated():
        rltrain.train(*words, callback=lambda _: during.update(settings()))
    assert during["tf32"] == (precision == "tf32",) * 2
    assert during["repeats"] == (True, True)
    assert not during["times kernels"]
    assert settings() == before


@pytest.mark.parametrize(("dtype", "slow_kernel"), [(torch.float32, True), (torch.int32, False)])
def test_a_graph_takes_the_deterministic_scatter_only_for_floats(dtype, slow_kernel):
    with simulated() as gpu, gpu_arithmetic("fp32"):
        x, index = torch.ones(3, dtype=dtype, device="cuda"), torch.zeros(3, device="cuda").long()
        GraphedFunction(record(lambda: x.copy_(x.scatter_add(0, index, x))), fuse=False)()
        assert x.tolist() == [4, 1, 1]
        assert torch.are_deterministic_algorithms_enabled()
    assert (torch.ops.aten.scatter_add.default, slow_kernel) in gpu.captured


def test_the_projection_of_categorical_critics_keeps_its_fast_scatter(build):
    with simulated() as gpu:
        build("algo=fast_td3", *PENDULUM, "device=cuda").compiler.compile()
    assert [slow for op, slow in gpu.captured if "scatter" in op.name()] == [False]


def test_a_cpu_run_leaves_torchs_arithmetic_alone():
    before, during = settings(), {}
    rltrain.train(*small("env=CartPole-v1"), *SHORT, callback=lambda _: during.update(settings()))
    assert during == before == settings()


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_a_caller_may_have_used_either_of_torchs_interfaces(precision):
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    with gpu_arithmetic("fp32"):  # for the other tests' sake
        torch.set_float32_matmul_precision("medium")
        with gpu_arithmetic(precision):
            assert matmul.allow_tf32 == (precision == "tf32")
        assert torch.get_float32_matmul_precision() == "medium"
    with gpu_arithmetic("fp32"):
        matmul.fp32_precision = conv.fp32_precision = "tf32"
        with gpu_arithmetic(precision):
            assert matmul.allow_tf32 == (precision == "tf32")
        assert matmul.fp32_precision == conv.fp32_precision == "tf32"
