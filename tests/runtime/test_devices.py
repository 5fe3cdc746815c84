import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rltrain.runtime import devices
from rltrain.runtime.devices import DeviceOptions
from tests.helpers import QUICK, info, rows, train_rounds, weights

AUTO = DeviceOptions(
    inference="auto", training="auto", compile="auto", precision="fp32", threads="auto"
)
CPU, GPU = torch.device("cpu"), torch.device("cuda:0")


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
    trainer.algorithm.update(trainer.collector.collect()[0], 0.0)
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


def test_auto_learns_on_a_gpu_and_acts_there_only_for_large_networks(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert devices.training_device(AUTO) == GPU
    assert devices.inference_device(AUTO, GPU, work=5_000 * 8) == CPU
    assert devices.inference_device(AUTO, GPU, work=1_700_000 * 8) == GPU


def test_auto_threads_follow_the_size_of_the_update(build):
    assert build("env=CartPole-v1").threads == 1
    large = "network.hidden=[256,256]", "algo.batch_size=256", "algo.rollout_steps=128"
    assert build("env=CartPole-v1", *large).threads == devices.available_cores()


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
