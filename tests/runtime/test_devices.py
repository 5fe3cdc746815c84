import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rltrain.runtime import devices
from rltrain.runtime.devices import DeviceOptions
from rltrain.training.learner import measure_work
from tests.helpers import QUICK, info, rows, train_rounds, weights
from tests.simulated_gpu.cases import FRAMES

AUTO = DeviceOptions(
    inference="auto", training="auto", compile="auto", precision="fp32", threads="auto"
)


def test_two_devices_give_the_run_of_one(cli):
    words = "env=Pendulum-v1", *QUICK, "env.max_episode_steps=10"
    cli(*words, "dir=one")
    cli(*words, "dir=two", "device.inference=cpu:0")
    assert info("two")["resolved"]["inference"] == "cpu:0"
    assert rows("one/episodes.csv") == rows("two/episodes.csv")
    assert rows("one/eval.csv") == rows("two/eval.csv")
    assert_close(weights("one"), weights("two"), rtol=0, atol=0)


def test_weights_and_normalisers_cross_in_one_copy(build):
    trainer = build("env=Pendulum-v1", "device.inference=cpu:0").trainer
    trainer.algorithm.update(trainer.collector.collect(), 0.0)
    trained, acting = trainer.algorithm.model.actor, trainer.replica.module
    assert not torch.equal(trained.head.log_std, acting.head.log_std)
    operations = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            operations.append(op)
            return op(*args, **(kwargs or {}))

    with Spy():
        trainer.replica.sync()
    assert operations.count(torch.ops.aten.copy_.default) == 1
    assert_close(acting.state_dict(), trained.state_dict(), check_dtype=False)


def test_the_work_of_a_step_counts_each_use_of_a_weight(build):
    """By hand, for the Nature CNN on 84 x 84 x 4, which the actor and the critic each have."""
    words = "env.frame_stack=4", "network.shared=false", "network.orthogonal=false"
    model = build(FRAMES, *words, "network.hidden=[]").trainer.algorithm.model
    cnn = 20 * 20 * 32 * 8 * 8 * 4 + 9 * 9 * 64 * 4 * 4 * 32 + 7 * 7 * 64 * 3 * 3 * 64 + 3136 * 512
    work = measure_work(model, torch.device("cpu"), envs=8, batch_size=32)
    assert work.acting == 8 * (cnn + 512 * 2)
    assert work.update == pytest.approx(32 * 2 * cnn, rel=1e-3)


@pytest.mark.parametrize(("asked", "threads"), [("", 8), ("3", 3), ("2,1", 2), ("64", 8), ("x", 8)])
def test_auto_threads_follow_the_update_and_omp_num_threads(build, monkeypatch, asked, threads):
    monkeypatch.setattr(devices, "cores_of_rank", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert build("env=CartPole-v1").resolved["threads"] == 1
    large = "network.hidden=[256,256]", "algo.batch_size=256", "algo.rollout_steps=128"
    assert (
        build("env=CartPole-v1", *large, "network.orthogonal=false").resolved["threads"] == threads
    )
    assert build("env=CartPole-v1", "device.threads=5").resolved["threads"] == 5


def test_a_resume_reuses_devices_only_where_they_exist():
    earlier = {"training": "cpu:0", "inference": "cpu", "threads": 1}
    assert devices.reusing(AUTO, earlier) == AUTO.model_copy(update=earlier)
    assert devices.reusing(AUTO, earlier | {"training": "cuda:99"}) == AUTO


def test_bf16_changes_only_the_rounding(build):
    trainers = [build("env=Pendulum-v1", f"device.precision={p}").trainer for p in ("fp32", "bf16")]
    for trainer in trainers:
        train_rounds(trainer, 1)
    full, half = (trainer.algorithm.take_metrics()["value_loss"] for trainer in trainers)
    assert half != full
    assert half == pytest.approx(full, rel=0.05)
