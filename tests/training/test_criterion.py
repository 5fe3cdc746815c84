"""`eval.metric` and `eval.better`, in an env whose profit falls as its return rises."""

from pathlib import Path

import pytest

from rltrain.data.episodes import Constraint
from rltrain.training.criterion import Criterion
from tests.controllers.naming import own, scores
from tests.helpers import QUICK, column, info

MARKET = f"env={own('Market')}", *QUICK, "env.log_keys=[profit,fee]", "eval.every=32", "steps=160"
MARKET = *MARKET, "algo.lr=0.01"


def best_step(folder):
    return info(folder)["best_evaluation"]["step"]


def test_best_follows_the_metric_also_after_a_resume_changes_it(cli):
    cli(*MARKET, "dir=return")
    cli(*MARKET, "eval.metric=profit", "dir=profit")
    cli(*MARKET, "eval.metric=profit", "eval.better=lower", "dir=lower")
    profits = column("profit/eval.csv", "profit_mean")
    assert profits == sorted(profits, reverse=True)
    assert [best_step(run) for run in ("return", "profit", "lower")] == [160, 32, 160]
    assert scores(cli, "profit", "checkpoint=best", "episodes=1")["profit_mean"] == profits[0]
    cli("resume", "profit", "eval.metric=return", "steps=192")
    assert best_step("profit") == 192


def test_stop_at_reads_the_metric_in_its_direction(cli):
    cli(*MARKET, "dir=whole")
    goal = column("whole/eval.csv", "profit_mean")[2]
    cli(*MARKET, "eval.metric=profit", "eval.better=lower", f"eval.stop_at={goal}", "dir=run")
    assert info("run")["step"] == 96
    assert "has already finished" in cli("resume", "run").err


def test_the_order_of_evaluations():
    def order(criterion, limit, *evaluations):
        given = [{"return_mean": at, **own} for at, own in enumerate(evaluations)]
        return [
            own["return_mean"] for own in sorted(given, key=lambda x: criterion.merit(x, limit))
        ]

    profits = {"profit_mean": -5}, {}, {"profit_mean": float("nan")}, {"profit_mean": -9}
    assert order(Criterion("profit"), None, *profits) == [1, 2, 3, 0]
    assert order(Criterion("cost"), None, {}, {"cost_mean": 1}, {"cost_mean": 2}) == [2, 1, 0]
    costly = {"success_rate": 0.1, "cost_mean": 0}, {"success_rate": 1, "cost_mean": 2}
    assert order(Criterion("success"), Constraint(1, None), *costly) == [1, 0]


def test_a_metric_that_is_not_reported(cli):
    assert "'env.log_keys=[gain]'" in cli(*MARKET, "eval.metric=gain", expect=2).err
    assert "eval.metric=win" in cli(*MARKET, "eval.metric=win", expect=2).err
    result = cli(*MARKET, "eval.metric=success", "eval.stop_at=0", "dir=run")
    assert "no number for eval.metric=success" in result.err
    assert info("run")["step"] == 160


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], ("fee", True)),
        (["better=higher"], ("fee", False)),
        (["metric=profit"], ("profit", False)),
    ],
)
def test_tune_follows_them_unless_its_own_keys_say_otherwise(words, expected):
    pytest.importorskip("optuna")
    from rltrain.cli.hydra.search import plan_search
    from rltrain.cli.hydra.sweep import read_sweep
    from rltrain.sweeps.folder import SweepFolder

    words = "tune", *MARKET, "eval.metric=fee", "eval.better=lower", *words
    objective = plan_search(read_sweep(words), words, SweepFolder(Path("sweep"))).objective
    assert (objective.name, objective.lower_leads) == expected
