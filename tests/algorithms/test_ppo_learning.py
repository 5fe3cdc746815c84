"""What PPO learns, each time beside a control that should not."""

import numpy as np
import pytest

import rltrain
from tests.helpers import SMALL, column, info, rows, toy

FAST = (*SMALL, "algo.lr={start:0.02,end:0}", "algo.batch_size=32", "eval.every=0")


def final_return(cli, *words):
    cli(*FAST, "env.num_envs=8", "algo.batch_size=64", "algo.epochs=4", *words, "dir=run")
    return info("run")["final_evaluation"]["return_mean"]


@pytest.mark.parametrize(
    ("words", "value"),
    [
        (["env.max_episode_steps=1"], 2.5),
        (["env.max_episode_steps=8"], 2.5),
        (["env.kwargs.terminate_after=1"], 1),
        (["env.kwargs.terminate_after=1", "env.max_episode_steps=1"], 1),
        (["env.max_episode_steps=8", "algo.reward_scale=0.1"], 2.5),
        (["env.max_episode_steps=8", "algo.normalize_reward=true"], 2.5),
        (["env.kwargs.terminate_after=1", "algo.normalize_reward=true"], 1),
    ],
)
def test_time_limits_bootstrap_and_terminations_do_not(cli, words, value):
    plain = "algo.normalize_obs=false", "algo.normalize_reward=false", "eval.episodes=0"
    short = "algo.gamma=0.6", "algo.rollout_steps=8", "algo.epochs=3", "steps=400"
    cli(toy("Constant"), *FAST, *plain, *short, *words, "dir=run")
    assert rltrain.load("run").value(np.ones(1)) == pytest.approx(value, rel=0.02)


def test_a_truncation_reads_the_last_observation_and_not_the_next_start(build):
    words = "env.max_episode_steps=2", "algo.normalize_reward=false", "algo.gamma=0.5"
    trainer = build(toy("Counter"), *words).trainer
    ppo = trainer.algorithm
    ppo.model.value = lambda obs, carries: 100 * obs["obs"].clamp(min=0)
    ppo.prepare(trainer.collector.collect())
    assert ppo.returns.view(16, 2)[1::2].flatten().tolist() == pytest.approx([1 + 0.5 * 200] * 16)


@pytest.mark.parametrize(("normalize", "learns"), [("true", True), ("false", False)])
def test_a_dict_with_a_far_off_dial_needs_the_observation_normaliser(cli, normalize, learns):
    words = "env.kwargs.offset=1000", f"algo.normalize_obs={normalize}", "steps=6000"
    score = final_return(
        cli, toy("Signpost"), *words, "algo.entropy_weight=0.1", "network.activation=relu"
    )
    assert score == 1 if learns else score < 0.8


@pytest.mark.parametrize(
    ("words", "learns"),
    [
        (["algo.squash=false"], True),
        pytest.param(["algo.squash=true"], True, marks=pytest.mark.slow),
        (["algo.lr=0", "steps=128"], False),
    ],
)
def test_joints_with_ranges_of_their_own_are_learned(cli, words, learns):
    score = final_return(cli, toy("Reach"), "steps=6000", *words)
    assert score > -0.05 if learns else score < -0.15


@pytest.mark.parametrize(("normalize", "learns"), [("true", True), ("false", False)])
def test_huge_rewards_need_the_reward_normaliser(cli, normalize, learns):
    words = "env.kwargs.reward=1e5", "env.kwargs.terminate_after=3", "algo.gamma=1", "steps=3000"
    final_return(
        cli, toy("Constant"), *words, "algo.gae_lambda=1", f"algo.normalize_reward={normalize}"
    )
    assert (rltrain.load("run").value(np.ones(1)) == pytest.approx(2e5, rel=0.1)) == learns


@pytest.mark.usefixtures("full_builds")
def test_cartpole_is_solved_compiled_and_the_same_command_repeats(cli):
    words = "algo=ppo", "env=CartPole-v1", "device=cpu"
    cli(*words, "dir=a")
    assert info("a")["resolved"]["compile"] is True
    assert info("a")["final_evaluation"]["episodes"] == 100
    assert info("a")["final_evaluation"]["return_mean"] >= 495
    assert column("a/episodes.csv", "return")[0] < 100
    rltrain.train(*words, "dir=b", callback=lambda metrics: metrics["step"] < 10_000)
    assert len(again := rows("b/episodes.csv")) > 100
    assert again == rows("a/episodes.csv")[: len(again)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("env", "least"), [("CartPole-v1", 495), ("Pendulum-v1", -200), ("Acrobot-v1", -90)]
)
def test_the_presets_reach_their_scores(cli, env, least, seed):
    cli("algo=ppo", f"env={env}", f"seed={seed}", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] >= least
