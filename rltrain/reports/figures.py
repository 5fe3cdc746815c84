"""Draws learning curves and scores: a figure for each env, as PNG and PDF."""

import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rltrain.reports.catalogue import Notify
from rltrain.reports.comparison import Ranking, Standing
from rltrain.reports.curves import Curve, has_cost
from rltrain.reports.looks import assigned, remember, remembered
from rltrain.reports.metrics import Metric
from rltrain.reports.statistics import mean_interval
from rltrain.reports.text import counted, printable
from rltrain.runs.folder import folder_name
from rltrain.runtime.storage import replacing

# Okabe and Ito's colours, which readers with a colour deficiency can tell apart, without the
# yellow. Markers tell the lines apart in grey print, and dashes once the colours repeat.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "osD^vPX<>"
_DASHES = ("-", "--", "-.")
_LOOKS = len(_COLOURS) * len(_DASHES)
_REST: dict[str, Any] = {"color": "#BBBBBB", "linewidth": 0.6, "zorder": 1}
_LIMIT: dict[str, Any] = {"linestyle": ":", "linewidth": 1.3}
# Baselines are grey, so that they take no group's colour. Their dashes tell them apart.
_BASELINE: dict[str, Any] = {"color": "#444444", "linewidth": 1.0, "zorder": 1.5}
_BASELINE_DASHES = ((0, (6, 3)), (0, (2, 2)), (0, (6, 2, 1, 2)), (0, (12, 3)), (0, (3, 6)))
_MOST_NAMED = 10  # more lines with bands cannot be read
_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600}
_WIDTH = 7.0  # inches: a page's text
_COLUMN_WIDTH = 3.4  # of a figure with one panel in a row: one of a page's two columns
_LEGEND_CHARACTERS = 104  # in one line across the page
_STYLE: Any = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}

Styles = dict[str, dict[str, Any]]  # of the groups that the legend names, in its order


@dataclass(frozen=True)
class Plot:
    """All that the figure of one env shows."""

    env: str
    standings: list[Standing]  # the leader first
    curves: list[Curve]
    metrics: list[Metric]  # a row of panels for each
    columns: list[str]  # step, time or scores
    baselines: list[Standing] = field(default_factory=list)  # the best first

    def shows_cost(self) -> bool:
        return any(metric == metric.cost() for metric in self.metrics)


def plan_plots(
    ranking: Ranking, metric: Metric, curves: list[Curve], panels: Sequence[str]
) -> list[Plot]:
    """A plot for each env that has anything to show in `panels`, where `cost` adds a row."""
    columns = [name for name in panels if name != "cost"]
    plots = []
    for env, ranked in ranking.items():
        standings = [each for each in ranked if not each.group.is_baseline]
        baselines = [each for each in ranked if each.group.is_baseline]
        shows_cost = "cost" in panels and any(map(has_cost, standings))
        metrics = list(dict.fromkeys([metric, metric.cost()] if shows_cost else [metric]))
        own = [each for each in curves if each.group.env == env and each.metric in metrics]
        if "scores" not in columns:  # a damaged file may have left a row or a group no line
            metrics = [each for each in metrics if any(curve.metric == each for curve in own)]
            standings = [each for each in standings if any(c.group is each.group for c in own)]
        if metrics:
            plots.append(Plot(env, standings, own, metrics, columns, baselines))
    return plots


def write_figures(folder: Path, plots: list[Plot], notify: Notify) -> list[str]:
    """Write each plot as PNG and PDF. Returns the files' names, without their endings."""
    stems: list[str] = []
    looks = _looks(plots, remembered(folder))
    remember(folder, looks)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for env, figure in draw_figures(plots, looks):
            stem = f"curves-{folder_name(env)[:60]}"
            stems.append(f"{stem}-{len(stems) + 1}" if stem in stems else stem)
            with replacing(folder / f"{stems[-1]}.png") as file:
                figure.savefig(file, format="png", dpi=300)
            figure.set_layout_engine("none")  # laying out is most of the work
            with replacing(folder / f"{stems[-1]}.pdf") as file:
                figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    if any("Glyph" in str(warning.message) for warning in caught):
        notify("The font lacks some letters of the labels. Set font.family in a matplotlibrc file.")
    return stems


def draw_figures(
    plots: list[Plot], known: Mapping[str, int] | None = None
) -> Iterator[tuple[str, Figure]]:
    """`known` has the looks that groups have had before."""
    looks = _looks(plots, known or {})
    for plot in plots:
        # If there are more groups than looks, two in one figure may have the same.
        labels = _named(plot)
        own = assigned(labels, {label: looks[label] for label in labels}, _LOOKS)
        yield plot.env, _figure(plot, {label: _style(own[label]) for label in labels})


def _named(plot: Plot) -> list[str]:
    return [each.group.label for each in plot.standings[:_MOST_NAMED]]


def _looks(plots: list[Plot], known: Mapping[str, int]) -> dict[str, int]:
    return assigned({label for plot in plots for label in _named(plot)}, known, _LOOKS)


def _style(index: int) -> dict[str, Any]:
    dashes, colour = divmod(index, len(_COLOURS))
    marker = _MARKERS[index % len(_MARKERS)]
    return {"color": _COLOURS[colour], "linestyle": _DASHES[dashes], "marker": marker}


def _figure(plot: Plot, styles: Styles) -> Figure:
    figure = Figure(layout="constrained")
    shape = len(plot.metrics), len(plot.columns)
    grid = figure.subplots(*shape, sharex="col", sharey="row", squeeze=False)
    longest = max((curve.points.x[-1] for curve in plot.curves if curve.axis == "time"), default=0)
    unit = "hours" if longest > 7200 else "minutes" if longest > 300 else "seconds"
    for metric, row in zip(plot.metrics, grid, strict=True):
        own = [curve for curve in plot.curves if curve.metric == metric]
        for column, axes in zip(plot.columns, row, strict=True):
            if column == "scores":
                _draw_scores(axes, plot.standings, metric, styles)
            for curve in reversed(own):  # the leader on top
                if curve.axis == column:
                    _draw(axes, curve, _SECONDS[unit] if column == "time" else 1, styles)
            if metric == metric.cost():
                _draw_limits(axes, plot.standings, styles)
            _draw_baselines(axes, plot.baselines, metric)
        source = own[0].source if own and plot.columns != ["scores"] else "eval"
        row[0].set_ylabel(_axis_name(metric, source))
    for column, axes in zip(plot.columns, grid[-1], strict=True):
        _describe_x_axis(axes, column, unit, plot.metrics[0])
    width = _WIDTH if len(plot.columns) > 1 else _COLUMN_WIDTH
    title = textwrap.fill(printable(plot.env), round(80 * width / _WIDTH))
    figure.suptitle(title, fontsize=10)
    text_lines = _add_legend(figure, plot, styles, width) + title.count("\n")
    figure.set_size_inches(width, 0.75 + 2.0 * len(plot.metrics) + 0.16 * text_lines)
    return figure


def _axis_name(metric: Metric, source: str) -> str:
    if metric.label:
        name = f"{metric.name} ({metric.label})"
    elif metric.field:
        name = f"{'training' if source == 'train' else 'evaluation'} {metric.name}"
    else:
        name = metric.tag
    lines = textwrap.wrap(printable(name), 32)
    return "\n".join([*lines, "(lower is better)"] if metric.better == "lower" else lines)


def _describe_x_axis(axes: Axes, column: str, unit: str, metric: Metric) -> None:
    if column == "step":
        axes.set(xlabel="env steps", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=True))
    elif column == "time":
        axes.set(xlabel=f"training time ({unit})", xlim=(0, None))
    else:
        scores = "runs" if metric.label else "final scores"
        axes.set(xlabel=f"{scores}, mean, 95% interval", xticks=[])


def _draw_scores(axes: Axes, standings: list[Standing], metric: Metric, styles: Styles) -> None:
    """For each group a dot for each run, and to their right the mean with its interval."""
    for place, standing in enumerate(standings):
        if not (scores := [x for run in standing.runs if (x := metric.final(run)) is not None]):
            continue
        style = styles.get(standing.group.label, _REST)
        colour, spread = style["color"], place + np.linspace(-0.25, -0.05, len(scores))
        axes.plot(spread, scores, ".", color=colour, alpha=0.5, markersize=5, markeredgewidth=0)
        axes.plot(place + 0.1, np.mean(scores), style.get("marker", "."), color=colour, ms=5)
        if len(scores) > 1:
            axes.vlines(place + 0.1, *mean_interval(scores), color=colour)
    axes.set_xlim(-0.6, len(standings) - 0.5)


def _draw(axes: Axes, curve: Curve, unit: float, styles: Styles) -> None:
    points, style = curve.points, styles.get(curve.group.label)
    x, band = points.x / unit, (points.ci_low, points.ci_high)
    if style is None:
        axes.plot(x, points.mean, marker="." if len(x) == 1 else None, **_REST)
        return
    # A few markers, counted from the end so that a lone point has one.
    marked = list(range(len(x) - 1, -1, -(len(x) // 7 + 1)))
    axes.plot(x, points.mean, markevery=marked, **style)
    if len(x) == 1:
        axes.vlines(x, *band, color=style["color"], alpha=0.5)
    else:
        alpha = 0.18 if len(styles) <= 5 else 0.1
        axes.fill_between(x, *band, color=style["color"], alpha=alpha, linewidth=0)


def _baseline_style(place: int) -> dict[str, Any]:
    return _BASELINE | {"linestyle": _BASELINE_DASHES[place % len(_BASELINE_DASHES)]}


def _draw_baselines(axes: Axes, baselines: list[Standing], metric: Metric) -> None:
    """A level line at each one's mean, in the band of its interval."""
    for place, standing in enumerate(baselines):
        if scores := [x for run in standing.runs if (x := metric.final(run)) is not None]:
            axes.axhline(float(np.mean(scores)), **_baseline_style(place))
        if len(scores) > 1:
            axes.axhspan(*mean_interval(scores), color=_BASELINE["color"], alpha=0.1, linewidth=0)


def _draw_limits(axes: Axes, standings: list[Standing], styles: Styles) -> None:
    """A limit has its group's colour, or is grey if groups share it."""
    for limit in {each.group.cost_limit for each in standings}:
        if limit is not None:
            labels = [each.group.label for each in standings if each.group.cost_limit == limit]
            colour = styles.get(labels[0], _REST)["color"] if len(labels) == 1 else "#555555"
            axes.axhline(limit, color=colour, **_LIMIT)


def _gap(standing: Standing, baselines: list[Standing]) -> str:
    """A group's difference from the best baseline."""
    names = (each.runs[0].algo for each in baselines)
    best = next((name for name in names if name in standing.differences), None)
    return f": {standing.differences[best]} against {best}" if best else ""


def _add_legend(figure: Figure, plot: Plot, styles: Styles, width: float) -> int:
    """Returns its height in lines of text."""
    runs = {each.group.label: len(each.runs) for each in plot.standings}
    if plot.columns != ["scores"]:
        runs |= {curve.group.label: curve.points.runs[-1] for curve in reversed(plot.curves)}
    gaps = {each.group.label: _gap(each, plot.baselines) for each in plot.standings}
    entries = [(f"{label} (n={runs[label]}){gaps[label]}", x) for label, x in styles.items()]
    entries += [(x.group.label, _baseline_style(at)) for at, x in enumerate(plot.baselines)]
    if rest := len(runs) - len(styles):
        entries.append((counted(rest, "other group"), _REST))
    has_limit = any(each.group.cost_limit is not None for each in plot.standings)
    if has_limit and plot.shows_cost():
        entries.append(("cost limit", {"color": "#555555", **_LIMIT}))
    characters = round(_LEGEND_CHARACTERS * width / _WIDTH)
    texts = [textwrap.fill(printable(text), characters * 10 // 13) for text, _ in entries]
    columns = max(1, min(5, len(texts), characters // (max(map(len, texts)) + 10)))
    legend = figure.legend(
        [Line2D([], [], **style) for _, style in entries],
        ["-"] * len(entries),  # matplotlib would drop a label that starts with an underscore
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        handlelength=3,
    )
    for placeholder, text in zip(legend.get_texts(), texts, strict=True):
        placeholder.set_text(text)
    return -(-sum(text.count("\n") + 1 for text in texts) // columns)
