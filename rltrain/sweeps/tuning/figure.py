"""`search.png`: the history of a search, which keys mattered, and the reruns."""

import itertools
import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import optuna
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from rltrain.reports.text import printable
from rltrain.runtime.storage import replacing
from rltrain.sweeps.tuning.leaderboard import Leaderboard, Rerun

_BLUE, _RED, _GREY = "#0072B2", "#D55E00", "#999999"
_DOTS: dict[TrialState, dict[str, Any]] = {
    TrialState.PRUNED: {"color": _GREY, "mfc": "none", "label": "pruned, at its last evaluation"},
    TrialState.COMPLETE: {"color": _BLUE, "label": "finished"},
}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 5,
    "text.parse_math": False,
    "text.usetex": False,
}
_FEWEST_TO_WEIGH = 10  # trials; the keys' importance rests on the best tenth of them
_MOST_KEYS = 15

_Edge = tuple[float, float]


def draw_search(path: Path, board: Leaderboard, trials: list[FrozenTrial]) -> None:
    """Draw the search, of which at least one trial has finished."""
    scored = [each for each in trials if each.state in _DOTS and each.value is not None]
    name = printable(board.plan.objective.name)
    # The warnings are of missing glyphs, and of Optuna's experiments.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        lower_leads = board.plan.objective.lower_leads
        weights, edge = importances(scored, lower_leads), edge_of_the_axis(scored, lower_leads)
        reruns = board.reruns() if board.winner() else []
        rows = [["history", "reruns" if reruns else "history"], *[["keys", "key"]] * bool(weights)]
        figure = Figure(figsize=(10, 0.4 + 3.3 * len(rows)), dpi=130, layout="constrained")
        panels = figure.subplot_mosaic(rows)  # type: ignore[arg-type]
        _history(panels["history"], board, scored, edge, name)
        figure.legend(loc="outside lower center", ncols=5, frameon=False)
        if reruns:
            _reruns(panels["reruns"], reruns, name)
        if weights:
            _keys(panels["keys"], weights)
            _one_key(panels["key"], next(iter(weights)), scored, edge, name)
        with replacing(path) as file:
            figure.savefig(file, format="png")


def importances(trials: list[FrozenTrial], lower_leads: bool) -> dict[str, float]:
    """Each key's share in what sets the best trials apart, largest first. Empty if too few.

    Optuna would weigh only the few that finished. So all are ranked, by how far they came and
    then by their score, and it weighs the ranks.
    """
    if len(trials) < _FEWEST_TO_WEIGH:
        return {}

    def merit(trial: FrozenTrial) -> tuple[float, float]:
        came = trial.last_step if trial.state is TrialState.PRUNED else float("inf")
        return came or 0, (trial.value or 0) * (-1 if lower_leads else 1)

    merits = sorted(set(map(merit, trials)))
    study = optuna.create_study(direction="maximize")
    for each in trials:
        rank = merits.index(merit(each))
        study.add_trial(
            create_trial(params=each.params, distributions=each.distributions, value=rank)
        )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator()
    shared = [key for key in trials[-1].params if all(key in each.params for each in trials)]
    if len(merits) == 1 or not shared:
        return {}
    return optuna.importance.get_param_importances(study, evaluator=evaluator, params=shared)


def edge_of_the_axis(trials: list[FrozenTrial], lower_leads: bool) -> _Edge:
    """The lowest and the highest score that are drawn where they are.

    Trials that were pruned early can score so badly that all finished ones would lie on a line.
    Then the axis ends behind the finished trials and the best third of the pruned ones.
    """
    sign = 1 if lower_leads else -1
    finished, pruned = (
        sorted(sign * (each.value or 0) for each in trials if each.state is state)
        for state in (TrialState.COMPLETE, TrialState.PRUNED)
    )
    kept = [*finished, *pruned[: len(pruned) // 3 + 1]]
    best, worst = min(kept), max(kept)
    if not (pruned and best < worst and pruned[-1] - best > 3 * (worst - best)):
        return -math.inf, math.inf
    edge = worst + 0.1 * (worst - best)
    return (-math.inf, edge) if lower_leads else (-edge, math.inf)


def _history(
    axes: Axes, board: Leaderboard, scored: list[FrozenTrial], edge: _Edge, name: str
) -> None:
    _dots(axes, scored, edge, [board.trials[each.number].number for each in scored])
    places = {trial.number: place for place, trial in enumerate(board.ranked)}
    numbers = sorted(places)
    leaders = itertools.accumulate((places[number] for number in numbers), min)
    best = [board.ranked[place].score or 0 for place in leaders]
    last = board.trials[-1].number
    axes.step([*numbers, last], [*best, best[-1]], _BLUE, where="post", lw=1, label="best so far")
    if failed := [each.number for each in board.trials if each.status == "failed"]:
        at_the_bottom = axes.get_xaxis_transform()
        axes.plot(
            failed, [0.02] * len(failed), "x", c=_RED, transform=at_the_bottom, label="failed"
        )
    axes.set(title="The trials", xlabel="trial", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _reruns(axes: Axes, reruns: list[Rerun], name: str) -> None:
    for place, rerun in enumerate(reruns):
        colour, count = _BLUE if rerun.trial else _RED, len(rerun.scores)
        spread = [place + 0.3 * ((at + 0.5) / count - 0.5) for at in range(count)]
        axes.plot(spread, list(rerun.scores.values()), "o", color=colour, alpha=0.6)
        if rerun.mean is not None:
            axes.hlines(rerun.mean, place - 0.3, place + 0.3, color=colour)
    axes.set_xticks(range(len(reruns)), [each.label.replace(" ", "\n") for each in reruns])
    axes.set(title="On fresh seeds: each run, and their mean", ylabel=name)


def _keys(axes: Axes, weights: dict[str, float]) -> None:
    shown = list(weights)[:_MOST_KEYS][::-1]
    axes.barh(list(map(_label, shown)), [weights[key] for key in shown], color=_BLUE, height=0.6)
    axes.set(title="Which keys mattered", xlabel="share of the importance (PED-ANOVA)")


def _one_key(axes: Axes, key: str, scored: list[FrozenTrial], edge: _Edge, name: str) -> None:
    distribution = scored[-1].distributions[key]
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        _dots(axes, scored, edge, [choices.index(each.params[key]) for each in scored])
        axes.set_xticks(range(len(choices)), [_label(str(each)) for each in choices])
    else:
        _dots(axes, scored, edge, [each.params[key] for each in scored])
        if getattr(distribution, "log", False):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")  # matplotlib's own writes maths
            low, high = axes.get_xlim()  # a range of less than a decade may have no major tick
            axes.xaxis.set_minor_formatter("{x:g}" if high < 10 * low else "")
    axes.set(title="The key that mattered most", xlabel=_label(key), ylabel=name)


def _dots(axes: Axes, trials: list[FrozenTrial], edge: _Edge, positions: list[Any]) -> None:
    low, high = edge
    every = [(x, t.value or 0, t.state) for x, t in zip(positions, trials, strict=True)]
    for state, style in _DOTS.items():
        if dots := [(x, y) for x, y, own in every if own is state and low <= y <= high]:
            axes.plot(*zip(*dots, strict=True), "o", **style)
    if beyond := [(x, min(max(y, low), high)) for x, y, _ in every if not low <= y <= high]:
        style = _DOTS[TrialState.PRUNED] | {"label": "pruned, off the scale"}
        axes.plot(*zip(*beyond, strict=True), "^" if high < math.inf else "v", **style)


def _label(text: str) -> str:
    text = printable(text.lstrip("+"))
    return text if len(text) <= 30 else f"…{text[-29:]}"
