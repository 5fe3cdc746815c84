"""Statistics over seeds. Each value is one run's score."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats  # type: ignore[import-untyped]

ENOUGH_SEEDS = 5  # with fewer, a bootstrap interval is much too narrow
_LEVEL = 0.05

Verdict = Literal["clear", "unclear", "too few seeds"]


def interquartile_mean(values: ArrayLike) -> float:
    return float(stats.trim_mean(values, 0.25))


def mean_interval(values: ArrayLike, resamples: int = 10_000) -> np.ndarray:
    """The 95% percentile bootstrap interval of the mean: `[runs, ...]` to `[2, ...]`.

    The same values give the same interval, in any order. It needs two runs.
    """
    values = np.sort(np.asarray(values, dtype=float), axis=0)
    found = stats.bootstrap(
        [values], np.mean, n_resamples=resamples, method="percentile", random_state=0
    )
    return np.clip(found.confidence_interval, values[0], values[-1])  # against rounding


def student_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval of the mean. One value gives none."""
    if len(values) < 2:
        return None
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return [float(np.mean(values) - margin), float(np.mean(values) + margin)]


def mann_whitney(first: list[float], second: list[float]) -> tuple[float, Verdict]:
    """The chance that a run of `first` is above a run of `second`, with a tie as half, and
    whether a two-sided Mann-Whitney test finds `first` above."""
    # Even with every run of one above every run of the other, p is no lower than this.
    lowest_p = 2 / math.comb(len(first) + len(second), len(first))
    if len({*first, *second}) == 1:
        chance, p = 0.5, 1.0
    else:
        test = stats.mannwhitneyu(first, second)
        chance, p = float(test.statistic) / (len(first) * len(second)), test.pvalue
    if lowest_p > _LEVEL or min(len(first), len(second)) == 1:
        return chance, "too few seeds"
    return chance, "clear" if p <= _LEVEL and chance > 0.5 else "unclear"
