"""Learning curves, pooled over the seeds of each group."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rltrain.errors import BadInput
from rltrain.reports.catalogue import Notify, StoredRun
from rltrain.reports.comparison import Ranking, Standing
from rltrain.reports.groups import Group
from rltrain.reports.metrics import Metric
from rltrain.reports.statistics import mean_interval
from rltrain.runs.csv_files import write_rows
from rltrain.runs.labelled import read_result

AXES = ("step", "time")
_MOST_POINTS = 200
_RESAMPLES = 1_000


class Points(NamedTuple):
    """Its fields are the columns of curves.csv."""

    x: np.ndarray
    mean: np.ndarray
    ci_low: np.ndarray  # NaN where there is one run
    ci_high: np.ndarray
    runs: np.ndarray
    runs_ended: np.ndarray  # of `runs`, those that had finished before the point


@dataclass(frozen=True)
class Curve:
    """A group's line in one panel."""

    group: Group
    metric: Metric
    source: str  # eval, train, or the label of a kept result
    axis: str  # one of AXES
    points: Points


def default_source(ranking: Ranking, metric: Metric, notify: Notify) -> str:
    """Evaluations, unless only training episodes give each group a line."""
    standings = [standing for each in ranking.values() for standing in each]
    lacking = [each.group for each in standings if all(map(_was_evaluated_once, each.runs))]
    if not lacking or not all(_has_training_line(each.runs, metric) for each in standings):
        return "eval"
    notify(
        f"The curves show training episodes, because {lacking[0].label} on {lacking[0].env} "
        "has under two evaluations. curve=eval overrides that."
    )
    return "train"


def pooled_curves(ranking: Ranking, metric: Metric, source: str, notify: Notify) -> list[Curve]:
    """Those of `metric`, and of cost in each env that has one; leaders first."""
    curves = []
    for standings in ranking.values():
        for standing in standings:
            group = standing.group
            for shown in dict.fromkeys([metric, metric.cost()] if has_cost(standing) else [metric]):
                histories = list(_histories(standing.runs, shown, source, notify))
                for column, axis in enumerate(AXES):
                    lines = [h[:, [column, -1]] for h in histories if np.isfinite(h[0, column])]
                    if lines:
                        curves.append(Curve(group, shown, source, axis, pool(lines)))
    return curves


def has_cost(standing: Standing) -> bool:
    return standing.cost is not None or standing.group.cost_limit is not None


def pool(lines: list[np.ndarray]) -> Points:
    """Each run is a `[points, 2]` array of rising x, and y.

    The curve starts once every run has a value, except that a run which takes over twice as long
    as the median to get one joins later. A run that has finished keeps its last value: dropping it
    would leave only the slow learners of an `eval.stop_at` sweep.
    """
    lines = sorted(lines, key=lambda line: line[0, 0])
    starts, ends = np.array([line[[0, -1], 0] for line in lines]).T
    x = np.unique(np.concatenate([line[:, 0] for line in lines]))
    x = x[x >= starts[starts <= 2 * starts[(len(lines) - 1) // 2]].max(initial=x[0])]
    if len(x) > _MOST_POINTS:
        x = np.linspace(x[0], x[-1], _MOST_POINTS)
    values = np.stack([np.interp(x, *line.T) for line in lines])
    runs = np.searchsorted(starts, x, side="right")
    mean, band = np.empty(len(x)), np.full((2, len(x)), np.nan)
    for count in np.unique(runs):
        part = runs == count
        mean[part] = values[:count, part].mean(axis=0)
        if count > 1:
            band[:, part] = mean_interval(values[:count, part], _RESAMPLES)
    return Points(x, mean, band[0], band[1], runs, np.searchsorted(np.sort(ends), x))


def write_points(path: Path, curves: list[Curve]) -> None:
    """Write `curves.csv`."""
    rows = []
    for curve in curves:
        names = {"env": curve.group.env, "label": curve.group.label, "metric": curve.metric.name}
        names |= {"curve": curve.source, "axis": curve.axis}
        for numbers in zip(*(column.tolist() for column in curve.points), strict=True):
            point = zip(Points._fields, numbers, strict=True)
            rows.append(names | {name: None if math.isnan(x) else x for name, x in point})
    write_rows(path, rows)


def _was_evaluated_once(run: StoredRun) -> bool:
    """Or never. A file that has lost its rows is no sign of that, and is named with its curve."""
    try:
        steps = run.numbers("eval.csv", "step")[:, 0].tolist()
        if run.doubt_about("eval.csv", "step"):
            return False
    except BadInput:
        return False
    return steps == ([run.info["step"]] if run.info.get("final_evaluation") else [])


def _has_training_line(runs: list[StoredRun], metric: Metric) -> bool:
    for run in runs:
        try:
            if len(run.numbers("metrics.csv", metric.tag)) > 1:
                return True
        except BadInput:  # the file is named when its curve is read
            return True
    return False


def _histories(
    runs: list[StoredRun], metric: Metric, source: str, notify: Notify
) -> Iterator[np.ndarray]:
    for run in runs:
        try:
            yield _history(run, metric, source, notify)
        except BadInput as error:
            notify(f"{error} The run is left out of the {metric.name} curves.")


def _history(run: StoredRun, metric: Metric, source: str, notify: Notify) -> np.ndarray:
    """Rows of step, time and value. The time is NaN if it is lost."""
    if source == "train" or not metric.field:
        return _columns(run, "metrics.csv", notify, "time", metric.tag)
    if metric.label:
        result, value = read_result(run.path, metric.label), metric.final(run)
        if result is None or value is None:
            raise BadInput(f"{run.path} has no {metric.describe()}.")
        steps, values = np.array([[result.step], [value]], dtype=float)
    else:
        steps, values = _columns(run, "eval.csv", notify, metric.field).T
    try:
        times = np.interp(steps, *_columns(run, "metrics.csv", notify, "time").T)
    except BadInput as error:
        notify(f"{error} The run is left out of the curves against time.")
        times = np.full_like(steps, np.nan)
    return np.stack([steps, times, values], axis=1)


def _columns(run: StoredRun, file: str, notify: Notify, *names: str) -> np.ndarray:
    """The steps and these columns, with the last row of each step."""
    rows, end = run.numbers(file, "step", *names)[::-1], run.info["step"]
    if not len(rows):
        cause = run.doubt_about(file, *names)
        lacking = names[-1] if len(run.numbers(file, "step")) else "rows"
        raise BadInput(cause or f"{run.path / file} holds no {lacking}.")
    if doubt := run.doubt_about(file, *names):
        notify(doubt)
    elif rows[0, 0] < end and (last := run.numbers(file, "step")[-1, 0]) < end:
        notify(f"{run.path / file} ends early, at step {last:,.0f}.")
    return rows[np.unique(rows[:, 0], return_index=True)[1]]
