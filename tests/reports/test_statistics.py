import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrain.reports.statistics import interquartile_mean, mann_whitney, mean_interval

SCORES = st.lists(st.integers(-5, 5).map(float), min_size=1, max_size=9)


def test_the_interval_is_that_of_all_possible_resamples_for_scores_and_for_curves():
    values = np.random.default_rng(1).lognormal(size=(6, 3)) * [1, 10, -100]
    means = values[list(itertools.product(range(6), repeat=6))].mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975], axis=0)
    interval = mean_interval(values)
    assert (abs(interval - [low, high]) < 0.025 * (high - low)).all()
    assert mean_interval(values[:, 1]) == pytest.approx(interval[:, 1])


@given(SCORES.filter(lambda scores: len(scores) > 1))
def test_the_interval_holds_the_mean_whatever_the_order(scores):
    low, high = mean_interval(scores, 1000)
    assert min(scores) <= low <= np.mean(scores) <= high <= max(scores)
    assert mean_interval(scores[::-1], 1000).tolist() == [low, high]


@given(SCORES)
def test_the_interquartile_mean_drops_a_quarter_at_each_end(scores):
    cut = len(scores) // 4
    middle = sorted(scores)[cut : len(scores) - cut]
    assert interquartile_mean(scores) == pytest.approx(sum(middle) / len(middle))


@given(SCORES, SCORES)
def test_the_chance_is_the_share_of_pairs_won(first, second):
    wins = [(a > b) + (a == b) / 2 for a, b in itertools.product(first, second)]
    assert mann_whitney(first, second)[0] == pytest.approx(np.mean(wins))


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ([9, 9, 9], [1, 1, 1], "too few seeds"),  # luck does this one time in ten
        ([99], list(range(60)), "too few seeds"),
        ([6, 7, 8, 9], [1, 2, 3, 4], "clear"),
        ([3.5, 7, 8, 9], [1, 2, 3, 4], "unclear"),
        ([5] * 5, [5] * 5, "unclear"),
        ([*range(9), 999], list(range(20, 30)), "unclear"),  # one lucky seed lifts the mean
    ],
)
def test_verdicts(first, second, verdict):
    assert mann_whitney(first, second)[1] == verdict
