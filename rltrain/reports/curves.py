"""Learning curves, pooled over the seeds of each group."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltrain.errors import BadInput
from rltrain.reports.catalogue import StoredRun
from rltrain.reports.comparison import Ranking
from rltrain.reports.groups import Group, Notify
from rltrain.reports.metrics import COST, Metric, Source
from rltrain.reports.statistics import mean_interval
from rltrain.runs.tables import write_rows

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
    group: Group
    metric: Metric
    source: Source
    axis: str  # one of AXES
    points: Points


def default_source(ranking: Ranking, metric: Metric, notify: Notify) -> Source:
    """Evaluations, unless only training episodes give each group a line."""
    standings = [standing for each in ranking.values() for standing in each]
    lacking = [each.group for each in standings if not _has_line(each.runs, "eval.csv", "step")]
    if not lacking or not all(
        _has_line(each.runs, "metrics.csv", metric.tag) for each in standings
    ):
        return "eval"
    notify(
        f"The curves show training episodes, because {lacking[0].label} on {lacking[0].env} "
        "has under two evaluations. curve=eval overrides that."
    )
    return "train"


def pooled_curves(ranking: Ranking, metric: Metric, source: Source, notify: Notify) -> list[Curve]:
    """Those of `metric`, and of cost in each env that has one; leaders first."""
    curves = []
    for standings in ranking.values():
        for standing in standings:
            group = standing.group
            has_cost = standing.cost is not None or group.cost_limit is not None
            for shown in dict.fromkeys([metric, COST] if has_cost else [metric]):
                histories = list(_histories(standing.runs, shown, source, notify))
                for column, axis in enumerate(AXES):
                    lines = [h[:, [column, -1]] for h in histories if np.isfinite(h[0, column])]
                    if lines:
                        curves.append(Curve(group, shown, source, axis, pool(lines)))
    return curves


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
    write_rows(path, [row for curve in curves for row in _points(curve)])


def _points(curve: Curve) -> Iterator[dict[str, Any]]:
    names = {"env": curve.group.env, "label": curve.group.label, "metric": curve.metric.name}
    names |= {"curve": curve.source, "axis": curve.axis}
    for numbers in zip(*(column.tolist() for column in curve.points), strict=True):
        point = zip(Points._fields, numbers, strict=True)
        yield names | {name: None if math.isnan(number) else number for name, number in point}


def _has_line(runs: list[StoredRun], file: str, column: str) -> bool:
    for run in runs:
        with suppress(BadInput):  # the file is named when its curve is read
            if len(run.numbers(file, column)) > 1:
                return True
    return False


def _histories(
    runs: list[StoredRun], metric: Metric, source: Source, notify: Notify
) -> Iterator[np.ndarray]:
    for run in runs:
        try:
            yield _history(run, metric, source, notify)
        except BadInput as error:
            notify(f"{error} The run is left out of the {metric.name} curves.")


def _history(run: StoredRun, metric: Metric, source: Source, notify: Notify) -> np.ndarray:
    """Rows of step, time and value. The time is NaN if it is lost."""
    if source == "train" or not metric.field:
        return _columns(run, "metrics.csv", "step", "time", metric.tag)
    steps, values = _columns(run, "eval.csv", "step", metric.field).T
    if steps[-1] < run.info["step"]:
        notify(f"{run.path / 'eval.csv'} ends early, at step {steps[-1]:,.0f}.")
    try:
        times = np.interp(steps, *_columns(run, "metrics.csv", "step", "time").T)
    except BadInput as error:
        notify(f"{error} The run is left out of the curves against time.")
        times = np.full_like(steps, np.nan)
    return np.stack([steps, times, values], axis=1)


def _columns(run: StoredRun, file: str, *names: str) -> np.ndarray:
    """In the order of the steps, with the last row of each."""
    rows = run.numbers(file, *names)[::-1]
    if not len(rows):
        raise BadInput(f"{run.path / file} holds no {names[-1]}.")
    return rows[np.unique(rows[:, 0], return_index=True)[1]]
