import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rltrain
from rltrain.compile.recording import record
from rltrain.compile.trace import events_in
from rltrain.runtime.seeds import Seeds
from tests.feature_envs import Cue, Mixed
from tests.helpers import HISTORY, NO_TRIAL, QUICK, SMALL, feature, info, mixed

LEARNING = (
    *("preset=ppo/classic", "env.num_envs=16", "algo.rollout_steps=16", "algo.batch_size=128"),
    *("algo.epochs=4", "algo.lr=0.005", "network.hidden=[16]", "network.memory_size=16"),
    *("algo.context_length=8", "eval.every=0", "device.compile=false", NO_TRIAL),
)


@pytest.mark.parametrize(
    ("network", "learns"),
    [("lstm", True), pytest.param("gru", True, marks=pytest.mark.slow), ("mlp", False)],
)
def test_a_cue_is_remembered_and_an_mlp_stays_at_chance(cli, network, learns):
    cli(feature("Cue"), f"network={network}", *LEARNING, "steps=4000", "dir=run")
    score = info("run")["final_evaluation"]["return_mean"]
    assert score > 0.95 if learns else score < 0.65

    policy, env, right = rltrain.load("run"), Cue(), 0
    for seed in range(20):
        (obs, _), ended = env.reset(seed=seed), False
        policy.reset()
        while not ended:
            obs, reward, ended, *_ = env.step(policy.act(obs))
        right += reward
    assert (right == 20) == learns


def test_stacked_frames_remember_the_cue_too(cli):
    cli(feature("Cue"), "env.frame_stack=4", *LEARNING, "steps=4000", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_an_lstm_with_a_cost_limit_learns_a_task_that_needs_both(cli, continuous):
    """Waiting pays 0.2 for a cost of 1, three times. So the best return at a cost of 1 is 1.2."""
    task = feature("Cue"), "env.kwargs.bribe=0.2", f"env.kwargs.continuous={continuous}"
    words = *task, *LEARNING, "network=lstm", "eval.final_episodes=400", "eval.deterministic=false"
    steps = f"steps={40_000 if continuous else 16_000}", "algo.lr={start:0.005,end:0.0005}"
    steps += ("algo.entropy_weight=0.02",)  # else it may settle on showing the cue all along
    cli(*words, *steps, "algo.cost_limit=1", "dir=both")
    cli(*words, "steps=5000", "dir=free")
    both, free = (info(run)["final_evaluation"] for run in ("both", "free"))
    assert both["cost_mean"] < 1.25
    assert both["return_mean"] - 0.2 * both["cost_mean"] > 0.9  # the share of right answers
    assert free["cost_mean"] > 2


@pytest.mark.parametrize("shared", [False, True])
def test_values_are_those_of_each_episode_read_from_its_start(build, shared):
    """So a truncation's last observation gets the carry from before the reset, and only once."""
    words = "network=lstm", f"network.shared={shared}", "algo.rollout_steps=5", "algo.gae_lambda=0"
    words += "env.max_episode_steps=4", "env.num_envs=1", "network.orthogonal=false"
    trainer = build("env=Pendulum-v1", *words).trainer
    ppo, episode = trainer.algorithm, []

    def value(history):
        obs, starts = {"obs": torch.stack(history)}, torch.zeros(len(history), 1, dtype=torch.bool)
        obs = ppo.model.actor.normalizer(obs)
        carries = ppo.model.remember(obs, torch.zeros(1, ppo.model.carry_size), starts)
        return ppo.model.value(obs, carries)[-1]

    for _ in range(3):
        rollout = trainer.collector.collect()
        estimates = ppo.estimator.estimate(rollout, torch.zeros(5, 1, 1))
        for t in range(5):
            episode = [*episode * (not rollout.episode_start[t]), rollout.obs["obs"][t, 0].clone()]
            after = value([*episode, rollout.next_obs["obs"][t, 0]])
            assert_close(estimates.values[t], value(episode))
            assert_close(estimates.advantages[t], 0.99 * after - value(episode))


@pytest.mark.parametrize("actions", ["discrete", "multi", "box"])
def test_a_loaded_policy_acts_as_the_evaluation_did(cli, actions):
    """The envs add the history in training, and the policy keeps its own afterwards."""
    words = "network=gru", *HISTORY, "network.orthogonal=false", "eval.final_episodes=6"
    cli(*mixed("vector", actions), *QUICK, *words, "dir=run")
    policy, returns = rltrain.load("run"), []
    env = Mixed(actions=actions, mask="none" if actions == "box" else "info")
    for seed in Seeds(0).integers(6, "final evaluation"):
        (obs, step_info), reward, ends = env.reset(seed=seed % 2**31), None, []
        policy.reset()
        returns.append(0)
        while not any(ends):
            before = policy.value(obs, reward=reward), policy.features(obs, reward=reward)
            np.testing.assert_equal(before[1], policy.features(obs, reward=reward))
            action = policy.act(obs, reward=reward, action_mask=step_info.get("action_mask"))
            obs, reward, *ends, step_info = env.step(action)
            returns[-1] += reward
    assert np.mean(returns) == pytest.approx(
        info("run")["final_evaluation"]["return_mean"], abs=1e-4
    )


def test_the_code_does_not_grow_with_the_context(build):
    def lines(context):
        words = f"algo.context_length={context}", "algo.rollout_steps=128", "algo.batch_size=256"
        step = build("env=CartPole-v1", "network=lstm", *words).compiler.programs[0].function
        return len(list(events_in(record(step).trace)))

    assert lines(128) == pytest.approx(lines(4), abs=5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([*SMALL, "network=lstm", "algo.context_length=17"], "longer than a rollout"),
        (["algo=dqn", "network=gru", "algo.context_length=5"], "a multiple of"),
    ],
)
def test_what_cannot_work_is_refused(cli, words, cause):
    assert cause in cli("env=CartPole-v1", *words, expect=2).err
