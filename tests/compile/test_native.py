"""Whole runs on native code, against the same runs in eager torch."""

import pytest
import torch
from torch.testing import assert_close

from rltrain.config.nesting import leaves
from tests.helpers import HISTORY, mixed, replay_env, toy, train_rounds

BUSY = ("algo.entropy_weight=0.01", "algo.batch_size=12", "algo.optimizer.weight_decay=0.1")
DISCRETE = (toy("Signpost"), *BUSY, "algo.kl_stops_critic=true")
CONTINUOUS = (toy("Reach"), *BUSY, "algo.squash=true", "network.shared=true")


OFF_POLICY = (
    "env=Pendulum-v1",
    "algo.n_step=3",
    "algo.optimizer.epsilon=1e-4",
    "algo.buffer_size=20",
)


def tensors_in(state):
    return {name: value for name, value in leaves(state) if isinstance(value, torch.Tensor)}


@pytest.mark.parametrize(
    "words",
    [
        DISCRETE,
        (*DISCRETE, "algo.target_kl=1e-4", "algo.lr=0.003"),
        CONTINUOUS,
        (*CONTINUOUS, "device.training=cpu:0", "algo.lr={start:0.003,end:0}", "steps=128"),
        ("algo=fast_td3", *OFF_POLICY),
        ("algo=sac", *OFF_POLICY, "algo.critic.target_reduction=subset_min", "algo.critic.count=4"),
        ("env=CartPole-v1", "network=lstm", *HISTORY),
        (*mixed("image grid", "multi"), "network=gru", "algo.cost_limit=1"),
        ("algo=td3", *OFF_POLICY),
        ("algo=fast_sac", *OFF_POLICY),
        ("algo=flash_sac", *OFF_POLICY, "network.hidden=[8]", "algo.lr=1e-4"),
        ("algo=dqn", *OFF_POLICY, "env=CartPole-v1"),
        ("algo=rainbow", *OFF_POLICY, replay_env("Bits"), "algo.hindsight=true"),
        ("algo=tqc", *OFF_POLICY, replay_env("Bits"), "network=gru", "algo.cost_limit=0"),
    ],
)
def test_compiled_equals_eager_within_rounding(build, words):
    eager, compiled = build(*words), build(*words)
    compiled.compiler.compile()
    assert all(program.code != program.function for program in compiled.compiler.programs)
    assert set(compiled.compiler.checks.values()) == {"passed"}
    states, metrics = [], []
    for built in (eager, compiled):
        train_rounds(built.trainer, 4)
        metrics.append(built.trainer.algorithm.take_metrics())
        states.append(tensors_in(built.trainer.algorithm.state.state_dict()))
    assert_close(*states, rtol=1e-3, atol=2e-5)
    assert metrics[1] == pytest.approx(metrics[0], rel=1e-3, abs=1e-5)


def test_compiled_ratio_is_one_without_learning(build):
    built = build(*CONTINUOUS, "algo.lr=0", "algo.clip_range=1e-4")
    built.compiler.compile()
    train_rounds(built.trainer, 3)
    assert built.trainer.algorithm.take_metrics()["clip_fraction"] == 0


def test_compiled_code_refuses_a_non_finite_gradient(build):
    built = build(*CONTINUOUS)
    built.compiler.compile()
    ppo = built.trainer.algorithm
    ppo.prepare(built.trainer.collector.collect())
    ppo.returns.fill_(torch.nan)
    before = ppo.actor_optimizer.weights.clone(), ppo.critic_optimizer.weights.clone()
    ppo.run_epochs()
    assert_close(
        (ppo.actor_optimizer.weights, ppo.critic_optimizer.weights), before, rtol=0, atol=0
    )
