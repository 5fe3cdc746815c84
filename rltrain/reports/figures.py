"""Draws learning curves: a figure for each env, as PNG and PDF."""

import itertools
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rltrain.reports.curves import AXES, Curve
from rltrain.reports.groups import Notify
from rltrain.reports.metrics import COST
from rltrain.reports.text import counted, natural_order, printable
from rltrain.runs.folder import folder_name
from rltrain.runtime.storage import replacing

# Okabe and Ito's colours, which readers with a colour deficiency can tell apart, without the
# yellow. Markers tell the lines apart in grey print, and dashes once the colours repeat.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "osD^vPX<>"
_DASHES = ("-", "--", "-.")
_REST: dict[str, Any] = {"color": "#BBBBBB", "linewidth": 0.6, "zorder": 1}
_LIMIT: dict[str, Any] = {"linestyle": ":", "linewidth": 1.3}
_MOST_NAMED = 10  # more lines with bands cannot be read
_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600}
_WIDTH = 7.0  # inches: a page's text
_LEGEND_CHARACTERS = 104  # in one line of that width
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


def write_figures(folder: Path, curves: list[Curve], notify: Notify) -> list[str]:
    """Returns the files' names, without their endings."""
    stems: list[str] = []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for env, figure in draw_figures(curves):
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


def draw_figures(curves: list[Curve]) -> Iterator[tuple[str, Figure]]:
    by_env: dict[str, list[Curve]] = {}
    for curve in curves:
        by_env.setdefault(curve.group.env, []).append(curve)
    named = {env: _labels(own)[:_MOST_NAMED] for env, own in by_env.items()}
    everywhere = set(itertools.chain(*named.values()))
    for env, own in by_env.items():
        # A group looks the same in every figure, while there are looks enough.
        shared = len(everywhere) <= len(_COLOURS) * len(_DASHES)
        order = sorted(everywhere if shared else named[env], key=natural_order)
        yield env, _figure(env, own, {label: _style(order.index(label)) for label in named[env]})


def _labels(curves: list[Curve]) -> list[str]:
    return list(dict.fromkeys(curve.group.label for curve in curves))


def _style(index: int) -> dict[str, Any]:
    dashes, colour = divmod(index, len(_COLOURS))
    marker = _MARKERS[index % len(_MARKERS)]
    return {"color": _COLOURS[colour], "linestyle": _DASHES[dashes], "marker": marker}


def _figure(env: str, curves: list[Curve], styles: Styles) -> Figure:
    metrics = sorted({curve.metric for curve in curves}, key=lambda metric: metric == COST)
    figure = Figure(layout="constrained")
    grid = figure.subplots(len(metrics), len(AXES), sharex="col", sharey="row", squeeze=False)
    longest = max((curve.points.x[-1] for curve in curves if curve.axis == "time"), default=0)
    unit = "hours" if longest > 7200 else "minutes" if longest > 300 else "seconds"
    for metric, row in zip(metrics, grid, strict=True):
        own = [curve for curve in curves if curve.metric == metric]
        for axis, axes in zip(AXES, row, strict=True):
            for curve in reversed(own):  # the leader on top
                if curve.axis == axis:
                    _draw(axes, curve, _SECONDS[unit] if axis == "time" else 1, styles)
            if metric == COST:
                _draw_limits(axes, own, styles)
        kind = {"eval": "evaluation", "train": "training"}[own[0].source]
        name = f"{kind} {metric.name}" if metric.field else metric.tag
        row[0].set_ylabel(textwrap.fill(printable(name), 32))
    steps, time = grid[-1]
    steps.set(xlabel="env steps", xlim=(0, None))
    time.set(xlabel=f"training time ({unit})", xlim=(0, None))
    steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    steps.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=True))
    title = textwrap.fill(printable(env), 80)
    figure.suptitle(title, fontsize=10)
    text_lines = _add_legend(figure, curves, styles) + title.count("\n")
    figure.set_size_inches(_WIDTH, 0.75 + 2.0 * len(metrics) + 0.16 * text_lines)
    return figure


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


def _draw_limits(axes: Axes, curves: list[Curve], styles: Styles) -> None:
    """A limit has its group's colour, or is grey if groups share it."""
    for limit in {curve.group.cost_limit for curve in curves}:
        if limit is not None:
            labels = _labels([curve for curve in curves if curve.group.cost_limit == limit])
            colour = styles.get(labels[0], _REST)["color"] if len(labels) == 1 else "#555555"
            axes.axhline(limit, color=colour, **_LIMIT)


def _add_legend(figure: Figure, curves: list[Curve], styles: Styles) -> int:
    """Returns its height in lines of text."""
    runs = {curve.group.label: curve.points.runs[-1] for curve in reversed(curves)}
    entries = [(f"{label} (n={runs[label]})", style) for label, style in styles.items()]
    if rest := len(runs) - len(styles):
        entries.append((counted(rest, "other group"), _REST))
    if any(curve.metric == COST and curve.group.cost_limit is not None for curve in curves):
        entries.append(("cost limit", {"color": "#555555", **_LIMIT}))
    texts = [textwrap.fill(printable(text), _LEGEND_CHARACTERS - 24) for text, _ in entries]
    columns = max(1, min(5, len(texts), _LEGEND_CHARACTERS // (max(map(len, texts)) + 10)))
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
