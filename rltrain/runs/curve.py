"""`curve.png`: a run's returns against its steps."""

import warnings
from pathlib import Path

import numpy as np

from rltrain.runs.csv_files import read_numbers
from rltrain.runtime.storage import replacing

_WINDOW = 100
_MOST_POINTS = 4_000


def draw_curve(folder: Path, title: str) -> None:
    from matplotlib.figure import Figure  # slow to import, and only needed at the end
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(8, 4.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    steps, returns = read_numbers(folder / "episodes.csv", ["step", "return"]).T
    if len(steps):
        shown = slice(None, None, len(steps) // _MOST_POINTS + 1)
        axes.plot(steps[shown], returns[shown], ".", ms=3, alpha=0.25, label="training episodes")
        # Of the episodes that end in one step, only the last has that step's whole mean.
        ends = np.flatnonzero(np.diff(steps, append=np.inf))
        ends = ends[:: len(ends) // _MOST_POINTS + 1]
        axes.plot(steps[ends], _trailing_mean(returns)[ends], "C0", label="mean of the last 100")
    steps, returns = read_numbers(folder / "eval.csv", ["step", "return_mean"]).T
    if len(steps):
        axes.plot(steps, returns, "C1o-", ms=4, label="evaluation")
    if axes.lines:
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="env steps", ylabel="return", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    with replacing(folder / "curve.png") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks
        figure.savefig(file, format="png")


def _trailing_mean(values: np.ndarray) -> np.ndarray:
    sums = np.convolve(values, np.ones(_WINDOW))[: len(values)]
    return sums / np.minimum(np.arange(1, len(values) + 1), _WINDOW)
