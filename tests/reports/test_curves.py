"""Pooling curves, and drawing them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rltrain.reports.catalogue import find_runs
from rltrain.reports.comparison import rank
from rltrain.reports.curves import pool, pooled_curves
from rltrain.reports.figures import draw_figures, plan_plots
from rltrain.reports.groups import group_runs
from rltrain.reports.metrics import RETURN
from tests.stored_runs import stored_group, stored_run


def line(*points):
    return np.array(points, dtype=float)


def figures(folder, panels=("step", "time", "cost")):
    ranking = rank(group_runs(find_runs(folder), print), RETURN, print)
    curves = pooled_curves(ranking, RETURN, "eval", print)
    return dict(draw_figures(plan_plots(ranking, RETURN, curves, panels)))


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_finished_run_keeps_its_last_value_and_a_late_one_joins():
    points = pool([line((1, 0), (2, 8)), line((1, 2), (3, 4), (5, 6)), line((5, 10))])
    assert points.x.tolist() == [1, 2, 3, 5]
    assert points.mean.tolist() == [1, 5.5, 6, 8]
    assert (points.runs.tolist(), points.runs_ended.tolist()) == ([2, 2, 2, 3], [0, 0, 1, 1])
    assert (points.ci_low[0], points.ci_high[0]) == (0, 2)


def test_runs_that_start_about_together_make_no_false_slope():
    points = pool([line((2.0, 0)), line((2.1, 10))])
    assert (points.x.tolist(), points.mean.tolist()) == ([2.1], [5])


@given(st.lists(st.integers(1, 500), min_size=1, max_size=4))
def test_runs_on_one_line_pool_to_it_whatever_their_intervals(intervals):
    steps = [np.append(np.arange(every, 1000, every), 1000) for every in intervals]
    points = pool([np.stack([x, 3.0 * x], axis=1) for x in steps])
    assert_allclose(points.mean, 3 * points.x)
    assert (points.x[-1], points.runs[-1]) == (1000, len(intervals))
    assert len(points.x) <= 200
    assert (np.isnan(points.ci_low) == (points.runs == 1)).all()


def test_many_groups_stay_apart_and_keep_their_look_across_envs(tmp_path):
    for index in range(12):
        stored_run(f"a{index}", index, settings={"label": f"_g{index}"})
    stored_run("b", settings={"label": "_g7", "env.id": "Other-v0"})
    drawn = figures(tmp_path)
    assert legend(drawn["CartPole-v1"]) == [
        *(f"_g{index} (n=1)" for index in range(11, 1, -1)),
        "2 other groups",
    ]
    many, (one,) = (
        [(each.get_color(), each.get_linestyle()) for each in figure.legends[0].legend_handles]
        for figure in drawn.values()
    )
    assert len(set(many)) == 11
    assert one == many[4]


def test_cost_has_panels_of_its_own_with_the_limit(tmp_path):
    run = stored_run("run", settings={"algo.cost_limit": 0}, final={"cost_mean": 4})
    (run / "eval.csv").write_text("step,return_mean,cost_mean\n32,1,9\n96,2,4\n")
    (figure,) = figures(tmp_path).values()
    assert "cost limit" in legend(figure)
    for axes in figure.axes[2:]:
        assert [list(each.get_ydata()) for each in axes.lines] == [[9, 4], [0, 0]]
    assert [axes.get_ylabel() for axes in figure.axes[::2]] == [
        "evaluation return",
        "evaluation cost",
    ]


def test_the_panels_are_those_that_were_chosen(tmp_path):
    stored_group("a", [1, 2, 6], settings={"label": "a"}, final={"cost_mean": 4})
    (figure,) = figures(tmp_path, ["scores", "step"]).values()
    scores, steps = figure.axes
    assert [list(each.get_ydata()) for each in scores.lines] == [[1, 2, 6], [3]]
    assert steps.get_xlabel() == "env steps"
    (narrow,) = figures(tmp_path, ["time"]).values()
    assert narrow.get_figwidth() < figure.get_figwidth() / 2
