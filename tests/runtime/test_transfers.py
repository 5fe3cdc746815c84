"""What crosses between the host and a training device. The meta device stands in for a GPU."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rltrain.runtime import devices


def _to_host(kwargs):
    return str((kwargs or {}).get("device")) == "cpu"


class Crossings(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            self.counts["reads"] += 1
            return 0
        if op is torch.ops.aten.copy_.default and args[1].is_meta and not args[0].is_meta:
            self.counts["reads"] += 1
            return args[0]
        if op is torch.ops.aten._to_copy.default and args[0].is_meta and _to_host(kwargs):
            self.counts["reads"] += 1
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        result = op(*args, **(kwargs or {}))  # any other read of a meta tensor raises
        if op in (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default):
            source = args[1] if op is torch.ops.aten.copy_.default else args[0]
            self.counts["uploads"] += result.is_meta and not source.is_meta
        return result


@pytest.fixture
def crossings_in_a_round(build, monkeypatch):
    monkeypatch.setattr(devices, "training_device", lambda options: torch.device("meta"))

    def count(*words, planted=lambda algorithm: None):
        with Crossings():
            trainer = build(*words).trainer
        for _ in range(2):  # the first is an off-policy algorithm's warm-up
            rollout, _ = trainer.collector.collect()
            with Crossings() as updating:
                trainer.algorithm.update(rollout, 0.0)
                planted(trainer.algorithm)
        with Crossings() as sending:
            trainer.replica.sync()
        assert sending.counts["reads"] == 1
        return updating.counts

    return count


@pytest.mark.parametrize(
    ("words", "more"),
    [
        (["env=CartPole-v1", "network=lstm", "algo.context_length=2"], "algo.epochs=4"),
        (["env=Pendulum-v1", "algo.squash=true", "algo.target_kl=0.01"], "algo.epochs=4"),
        (["algo=sac", "env=Pendulum-v1", "algo.rollout_steps=1"], "algo.updates_per_step=3"),
        (["algo=fast_td3", "env=Pendulum-v1", "algo.rollout_steps=1"], "algo.updates_per_step=4"),
        (["algo=dqn", "env=CartPole-v1", "algo.rollout_steps=1"], "algo.updates_per_step=3"),
    ],
)
def test_updates_read_nothing_and_more_of_them_upload_no_more(crossings_in_a_round, words, more):
    words = words if words[0].startswith("env") else [*words, "algo.warmup_steps=2"]
    few, many = crossings_in_a_round(*words), crossings_in_a_round(*words, more)
    assert few["reads"] == many["reads"] == 0
    assert few["uploads"] == many["uploads"] <= 5


def test_a_planted_read_is_counted(crossings_in_a_round):
    counts = crossings_in_a_round("env=CartPole-v1", planted=lambda ppo: bool(ppo.actor_learns))
    assert counts["reads"] == 1
