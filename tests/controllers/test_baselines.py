"""`compare baselines=`, and the looks that groups keep."""

import json
from pathlib import Path

import pytest
from scipy import stats

from rltrain.reports import figures
from tests.controllers.naming import PENDULUM, own, scores
from tests.helpers import QUICK, info, rows
from tests.stored_runs import stored_run, strict_json

SWING = own("swing")


@pytest.fixture
def drawn(monkeypatch):
    """The figures of each comparison. Saving them would take a second."""
    kept, draw = [], figures.draw_figures

    def keep(*arguments):
        kept.extend(figure for _, figure in draw(*arguments))
        return ()

    monkeypatch.setattr(figures, "draw_figures", keep)
    return kept


def table(cli, *words):
    return {row["label"]: row for row in strict_json(cli("compare", *words, "--json").out)}


def test_a_baseline_is_paired_with_each_run_and_drawn(cli, drawn):
    runs = [f"runs/{seed}" for seed in (1, 2, 3)]
    for seed, run in enumerate(runs, 1):
        cli(*PENDULUM, *QUICK, "eval.env.kwargs.g=3", f"seed={seed}", f"dir={run}")
    rows_by_name = table(cli, "runs", f"baselines=[random,{SWING},runs/1]")
    assert rows_by_name.keys() == {"ppo", "random", SWING, "runs/1"}
    ours = [info(run)["final_evaluation"]["return_mean"] for run in runs]
    theirs = [
        scores(cli, SWING, *PENDULUM, "env.kwargs.g=3", f"seed={seed}", "episodes=3")["return_mean"]
        for seed in (1, 2, 3)
    ]
    assert (rows_by_name[SWING]["scores"], rows_by_name[SWING]["baseline"]) == (theirs, True)
    assert rows_by_name["runs/1"]["scores"][0] == pytest.approx(ours[0])
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    expected = {"mean": (low + high) / 2, "ci_low": low, "ci_high": high}
    assert rows_by_name["ppo"]["differences"][SWING] == pytest.approx(expected)
    (written,) = (row for row in rows("runs/comparison/table.csv") if row["label"] == "ppo")
    assert float(written[f"minus {SWING}: ci_low"]) == pytest.approx(low)
    levels = [line.get_ydata()[0] for line in drawn[0].axes[0].lines]
    assert pytest.approx(sum(theirs) / 3) in levels
    assert "against" in drawn[0].legends[0].get_texts()[0].get_text()

    cli("eval", "runs", "label=heavy", "env.kwargs.g=20", "episodes=2")
    heavy = scores(cli, SWING, *PENDULUM, "env.kwargs.g=20", "seed=1", "episodes=2")
    labelled = table(cli, "runs", f"baselines={SWING}", "curve=heavy")
    assert labelled[SWING]["scores"][0] == heavy["return_mean"]

    cli(*PENDULUM, *QUICK, "seed=1", "label=earth", "dir=earth")
    split = table(cli, "ppo=runs", "earth", "baselines=[random]")
    assert split.keys() == {"ppo", "earth", "random (as for ppo)", "random (as for earth)"}
    gap = split["earth"]["mean"] - split["random (as for earth)"]["mean"]
    assert split["earth"]["differences"]["random"]["mean"] == pytest.approx(gap)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["baselines=[random,random]"], "differ from each other"),
        (["baselines=[./gone.py:f]"], "does not exist"),
        (["baselines=[random]", "metric=train/kl"], "only evaluated"),
    ],
)
def test_bad_baselines(cli, words, cause):
    assert cause in cli("compare", str(stored_run("run")), *words, expect=2).err


def test_a_group_keeps_its_colour_in_other_comparisons(cli, drawn):
    for score, name in enumerate("abc"):
        stored_run(name, -score, settings={"label": name})

    def colours(*words):
        cli("compare", *words)
        return [handle.get_color() for handle in drawn[-1].legends[0].legend_handles]

    b, c = colours("b", "c", "out=first")
    assert colours("c", "out=second") == [c]
    a, *others = colours("a", "b", "c", "out=third")
    assert others == [b, c]
    assert a not in others
    for file in Path().glob("*/looks.json"):
        file.write_text(json.dumps(["damaged"]))
    assert colours("c", "out=second") == [b]  # the first colour
