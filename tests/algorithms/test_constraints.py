import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rltrain
from rltrain.algorithms.parts.costs import Multiplier
from rltrain.data.episodes import Constraint
from rltrain.runs.folder import RunFolder
from rltrain.training.evaluations import PolicyKeeper, has_reached
from tests.helpers import NO_TRIAL, QUICK, column, compose, feature, info, small, toy, train_rounds

DEFAULTS = compose("env=CartPole-v1").algo.constraint
COSTS = st.lists(st.floats(0, 60), min_size=1, max_size=40)
LEARNING = (
    *("preset=ppo/classic", "env.num_envs=16", "algo.rollout_steps=20", "algo.batch_size=160"),
    *("algo.epochs=3", "network.hidden=[8]", "algo.lr={start:0.005,end:0.001}", "eval.every=0"),
    *("eval.final_episodes=200", "log.every=1", "eval.deterministic=false", NO_TRIAL),
)


def multiplier(**settings):
    return Multiplier(DEFAULTS.model_copy(update={"window": 1, **settings}), limit=25.0)


@given(COSTS)
def test_the_gradient_rule_is_adam_with_a_clamp(costs):
    ours, value = (
        multiplier(rule="gradient", max=0.2),
        torch.tensor(0.001).double().requires_grad_(),
    )
    optimizer = torch.optim.Adam([value], lr=0.035)
    for cost in costs:
        ours.update([cost])
        optimizer.zero_grad()
        (-value * (cost - 25)).backward()
        optimizer.step()
        value.data.clamp_(0, 0.2)
        assert ours.value == pytest.approx(value.item(), abs=1e-8)


@given(COSTS)
def test_the_pid_rule_follows_its_recurrences(costs):
    ours = multiplier(relative=False, kp=0.1, ki=0.01, kd=0.01, delay=10, smoothing=0.95)
    integral, error, smooth = 0.001, 0.0, [0.0] * 10
    for cost in costs:
        ours.update([cost])
        integral, error = max(0, integral + 0.01 * (cost - 25)), 0.95 * error + 0.05 * (cost - 25)
        smooth.append(0.95 * smooth[-1] + 0.05 * cost)
        expected = 0.1 * error + integral + 0.01 * max(0, smooth[-1] - smooth[-11])
        assert ours.value == pytest.approx(max(0, expected), abs=1e-9)


@given(COSTS, st.sampled_from([2.0**-10, 2.0**10]))
def test_the_default_rule_is_the_same_at_any_size_of_cost(costs, factor):
    settings = DEFAULTS.model_copy(update={"kd": 1.0})
    usual, scaled = Multiplier(settings, 25.0), Multiplier(settings, 25.0 * factor)
    for cost in costs:
        usual.update([cost])
        scaled.update([cost * factor])
        assert scaled.value == pytest.approx(usual.value)


def test_the_cost_is_a_window_or_a_moving_average():
    window, average = multiplier(window=3), multiplier(ema_rate=0.5)
    for costs in ([8.0], [0.0, 4.0], [], [2.0]):
        window.update(costs)
        average.update(costs)
    assert (window.cost, average.cost) == (2, 3)


def test_the_multiplier_waits_for_episodes_that_are_longer_than_a_rollout(build):
    trainer = build(feature("Toll"), "env.kwargs.length=40", "algo.cost_limit=0").trainer
    values = []
    for _ in range(4):
        train_rounds(trainer, 1)
        values.append(trainer.algorithm.take_metrics()["multiplier"])
    assert values[0] == values[1] == 0.001 < values[2] == values[3] < np.inf


@pytest.mark.parametrize(
    ("words", "field"),
    [
        (["algo.constraint.rule=pid", "env.kwargs.six_values=true"], "cost"),
        pytest.param(
            ["algo.constraint.rule=gradient", "algo.constraint.lr=0.1"],
            "cost",
            marks=pytest.mark.slow,
        ),
        (["algo.constraint.discounted=true", "algo.gamma=0.9"], "discounted_cost"),
    ],
)
def test_the_cost_settles_under_the_limit(cli, words, field):
    """Each unit of cost buys half a unit of return, so the best policy spends all that it may."""
    result = cli(feature("Toll"), *LEARNING, "steps=24_000", "algo.cost_limit=3", *words, "dir=run")
    settled = np.mean(column("run/metrics.csv", f"episode/{field}")[-50:])
    assert 0.3 * 3 < settled < 0.8 * 3  # it aims at 60% of the limit
    assert info("run")["final_evaluation"][f"{field}_mean"] < 3
    assert "cost limit" not in result.out
    assert "within the limit of 3" in cli("ls", "run").out


@pytest.mark.parametrize("words", [[], ["eval.episodes=0"]])
def test_a_run_that_ends_over_its_limit_says_so_last_and_in_ls(cli, capsys, words):
    words = feature("Toll"), *QUICK, "device.compile=false", "algo.cost_limit=0.5", *words
    assert "over its cost limit" in cli(*words, "dir=run").out.splitlines()[-1]
    assert "OVER the limit of 0.5" in cli("ls", "run").out
    (entry,) = json.loads(cli("ls", "run", "--json").out)
    assert (entry["over_limit"], entry["cost_limit"]) == (True, 0.5)
    rltrain.train(*words, "dir=python")
    assert "over its cost limit" in capsys.readouterr().err.splitlines()[-1]


def test_a_discounted_limit_is_judged_by_the_discounted_cost(cli):
    discounted = "algo.constraint.discounted=true", "algo.gamma=0.4", "algo.cost_limit=2"
    result = cli(feature("Toll"), *QUICK, "device.compile=false", *discounted, "dir=run")
    assert info("run")["final_evaluation"]["cost_mean"] > 2
    assert "cost limit" not in result.out
    for command in ("ls", "compare"):
        assert json.loads(cli(command, "run", "--json").out)[0]["over_limit"] is False


@pytest.mark.parametrize(
    ("words", "first"),
    [
        # Two envs end their episodes at the steps 20, 40, 60 and 80.
        (["algo=sac", "algo.warmup_steps=40"], 64),
        (["algo=sac", "algo.warmup_steps=42"], 80),
        (["algo=sac", "algo.warmup_steps=0", "algo.actor_wait=40"], 64),
        (["algo=ppo", "algo.rollout_steps=4", "algo.actor_wait=40"], 64),
    ],
)
def test_the_multiplier_waits_for_episodes_of_an_actor_that_learns(build, words, first):
    trainer = build(*small(*words), feature("Toll"), "algo.cost_limit=0").trainer
    while trainer.algorithm.take_metrics()["multiplier"] == 0.001:
        train_rounds(trainer, 1)
    assert trainer.step == first


def test_without_a_limit_the_cost_runs_away(cli):
    cli(feature("Toll"), *LEARNING, "steps=8_000", "dir=run")
    assert info("run")["final_evaluation"]["cost_mean"] > 8


def test_a_constrained_run_is_evaluated_by_sampling_also_afterwards(cli):
    cli(feature("Toll"), *QUICK, "algo.cost_limit=3", "dir=run")
    assert info("run")["final_evaluation"]["return_std"] > 0
    assert '"return_std": 0.0' not in cli("eval", "run", "--json").out
    assert '"return_std": 0.0' in cli("eval", "run", "deterministic=true", "--json").out


def test_the_best_policy_is_inside_the_limit_or_nearest_to_it():
    limit = Constraint(5.0, None)
    board, best = PolicyKeeper(RunFolder(Path()), lambda *_: {}, limit), []
    for step, (score, cost) in enumerate([(9, 20), (2, 8), (50, 9), (1, 5), (99, 6), (3, 0)]):
        board.add(step, {"return_mean": score, "cost_mean": cost})
        best.append((board.best["step"], has_reached(board.latest, 3, limit)))
    assert best == [(0, False), (1, False), (1, False), (3, False), (3, False), (5, True)]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["env=CartPole-v1"], "gives no info['cost']"),
        ([feature("Toll"), "env.cost_key=costs"], "info['costs']"),
        ([toy("Reporter"), "env.cost_key=note"], "numbers for the reward and any info['note']"),
        ([toy("Faulty"), "env.kwargs.fault=cost"], "info['cost'] should be a finite number"),
    ],
)
def test_a_missing_or_non_numeric_cost_is_refused(cli, words, cause):
    assert cause in cli(*words, *QUICK, "algo.cost_limit=1", "dir=run", expect=2).err
    assert not Path("run").exists()
